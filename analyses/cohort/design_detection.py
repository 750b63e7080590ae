"""Detection of sampling designs that a study does not declare, so that no design column is used as a quantity."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.code_detection import (
    PSU_NAME,
    STRATUM_NAME,
    explain_cluster_codes,
    has_case_control_names,
    has_label_name,
    is_crossed_factor,
    is_nested_psu,
    is_numbered_cluster,
    measure_matching,
)
from fitbrief.analyses.cohort.frequency_detection import check_frequency_column
from fitbrief.analyses.cohort.identifiers import MIN_GROUP_COUNT, Partition, find_identifiers
from fitbrief.analyses.cohort.weight_detection import explain_sampling_weight
from fitbrief.analyses.core.compatibility import list_features
from fitbrief.analyses.core.intraclass_correlation import subsample_names
from fitbrief.analyses.core.name_resolution import factorise_column, resolve_column_names
from fitbrief.analyses.core.records import Finding, caution
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.kinds.classification.outcome_encoding import read_binary_coding
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

# Design columns come first or last in a wide table, and testing thousands of measurements would raise false alarms.
EDGE_COLUMN_COUNT = 50
PROBE_ROW_COUNT = 1000
MAX_PAIRED_COLUMNS = 12
MAX_CATEGORY_COUNT, MIN_ROWS_PER_CATEGORY = 20, 5
SURVEY_FEATURES = frozenset(("survey_weights", "survey_strata", "survey_psu"))
UNMATCHED_FEATURES = SURVEY_FEATURES | {"time", "strata", "exposure", "trials", "random", "weights"}


def _select_edge_columns(names: list[str]) -> list[str]:
    """Return the first and last `EDGE_COLUMN_COUNT` of `names`, without duplicates."""
    return list(dict.fromkeys(names[:EDGE_COLUMN_COUNT] + names[-EDGE_COLUMN_COUNT:]))


def _list_undeclared_columns(study: Study, table: Table) -> list[str]:
    """Return the candidate predictors about which the study says nothing."""
    candidates = CandidateColumns(study, table)
    declared_names = candidates.protected_names.union(
        resolve_column_names(table, study.predictors.include or ())
    )
    return _select_edge_columns([name for name in candidates.names if name not in declared_names])


def _is_integer_column(table: Table, name: str) -> bool:
    column, x = table.get_column(name), table[name]
    return column.kind == "number" and not any((part % 1 > 0).any() for part in (x[:PROBE_ROW_COUNT], x))


def _make_partitions(study: Study, table: Table, names: Sequence[str]) -> list[Partition]:
    """Return the partitions by the integer columns among `names` that have repeated values."""
    outcome = table.get_column(study.outcome.column).name
    other_names = CandidateColumns(study, table).names
    partitions = (
        Partition(table, name, outcome, other_names)
        for name in names
        if _is_integer_column(table, name) and not table.get_column(name).unit
    )
    return [
        partition for partition in partitions if partition.group_count > 1 and partition.mean_group_size >= 2
    ]


def detect_matched_sets(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Return the study with `strata` if every value of a column has cases and controls, beyond chance.

    A layout that assigns both classes to each block has the same property. A crossed factor shows such a layout, but
    no values tell a paired layout from matched pairs, so a name must say which it is. Raises InputError if it remains
    open, if some sets are incomplete, or if the study asks for a kind that ignores the sets.
    """
    outcome = study.outcome
    row_indices = np.flatnonzero(~np.isnan(table[outcome.column]))
    if list_features(study) & UNMATCHED_FEATURES or table.get_column(outcome.column).kind == "date":
        return study, []
    if outcome.kind and "positive" not in get_traits(outcome.kind).options:
        return study, []
    if not (outcome.positive or outcome.negative or len(np.unique(table[outcome.column][row_indices])) == 2):
        return study, []
    is_case = read_binary_coding(outcome, table, row_indices).encode(table, outcome.column)[row_indices]
    candidates = CandidateColumns(study, table)
    evidence_by_name = {
        name: evidence
        for name in _select_edge_columns(candidates.all_names)
        if (table.get_column(name).kind != "number" or _is_integer_column(table, name))
        and (evidence := measure_matching(table[name][row_indices], is_case))
    }
    if not evidence_by_name:
        return study, []
    # the others were matched on
    name = max(evidence_by_name, key=lambda name: evidence_by_name[name].set_count)
    if name in candidates.protected_names or candidates.exclusion_reasons.get(name) == "dropped":
        return study, []
    evidence = evidence_by_name[name]
    is_complete = evidence.mixed_count == evidence.set_count
    outcome_column = table.get_column(outcome.column)
    crossed_name = next(
        (
            other
            for other in _select_edge_columns(candidates.all_names)
            if is_crossed_factor(table[other][row_indices], table[name][row_indices], is_case)
        ),
        None,
    )
    is_proven = bool(outcome.kind and get_traits(outcome.kind).requires_sets) or (
        not (outcome.kind or crossed_name)
        and has_case_control_names(name, (outcome_column.name, *outcome_column.levels))
    )
    if not (is_proven and is_complete):
        raise InputError(
            f'"{name}" may be the matched sets of a case-control study: {evidence.mixed_count:,} of its '
            f'{evidence.set_count:,} values have both classes of "{outcome_column.name}", far more than chance allows. '
            + f'It may also be a factor of a balanced layout, as "{crossed_name}" seems to be. '
            * bool(crossed_name)
            + f'To compare within sets, add --strata "{name}"'
            f"{' --missing drop' * (not is_complete)}{' and leave --kind out' * bool(outcome.kind)}; "
            "ignoring real matching weakens every odds ratio. "
            f'If the design assigned "{outcome_column.name}", as it does a treatment or a visit, name the measured '
            f'column as the outcome, and add --effect "{outcome_column.name}". '
            f'To ignore the sets, add --drop "{name}". If it is a predictor, add --keep "{name}".'
        )
    return replace(study, outcome=replace(outcome, strata=name)), [caution("matched_sets", column=name)]


def _find_survey_codes(study: Study, table: Table, names: Sequence[str], is_survey: bool) -> dict[str, str]:
    """Return the columns that look like a survey's strata and PSUs, by flag. A stratum counts only in a survey."""
    partitions = _make_partitions(study, table, names)
    columns = {
        flag: partition.name
        for flag, pattern in (("--survey-strata", STRATUM_NAME), ("--survey-psu", PSU_NAME))
        for partition in reversed(partitions)
        if has_label_name(pattern, partition.name)
    }
    if is_survey and not columns:
        stratum_names = [p.name for p in partitions if p.group_count >= MIN_GROUP_COUNT and p.is_consecutive]
        for stratum in (
            p for p in partitions if p.name in subsample_names(stratum_names, MAX_PAIRED_COLUMNS)
        ):
            if psu := next((p for p in partitions if p is not stratum and is_nested_psu(p, stratum)), None):
                return {"--survey-strata": stratum.name, "--survey-psu": psu.name}
    return columns if is_survey or "--survey-psu" in columns else {}


def check_survey_columns(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Raise InputError if an undeclared column looks like a sampling weight, a survey's stratum or a PSU.

    The values cannot prove a weight, nor say whether the population or the sample is of interest.
    """
    names, features = _list_undeclared_columns(study, table), list_features(study)
    reasons = {
        name: reason
        for name in names
        if table.get_column(name).kind == "number"
        and not table.get_column(name).unit
        and (reason := explain_sampling_weight(name, table[name], table[study.outcome.column]))
    }
    weight = next(iter(reasons), None)
    if weight and "survey_weights" in features:
        drop_flags = " ".join(f'--drop "{name}"' for name in reasons)
        raise InputError(
            f'"{weight}" looks like another sampling weight: {reasons[weight]}. To leave it out, add {drop_flags}. '
            f'If it is a predictor, add --keep "{weight}".'
        )
    codes = _find_survey_codes(
        study,
        table,
        [name for name in names if name not in reasons],
        bool(weight or features & SURVEY_FEATURES),
    )
    columns = {"--survey-weights": weight} | codes if weight else codes
    columns = {flag: name for flag, name in columns.items() if flag[2:].replace("-", "_") not in features}
    if not columns:
        return study, []
    descriptions = {
        "--survey-weights": f"a sampling weight ({reasons.get(weight or '')})",
        "--survey-strata": "a survey's strata",
        "--survey-psu": "a survey's primary sampling units",
    }
    other_weights = list(reasons)[1:]
    raise InputError(
        "; ".join(f'"{name}" looks like {descriptions[flag]}' for flag, name in columns.items())
        + ". A column of the sampling design is no predictor. To describe the population, add "
        + " ".join(
            [
                *(f'{flag} "{name}"' for flag, name in columns.items()),
                *(f'--drop "{n}"' for n in other_weights),
            ]
        )
        + ". To describe only the sample, add "
        + " ".join(f'--drop "{name}"' for name in (*columns.values(), *other_weights))
        + ". If it is a predictor after all, add "
        + " ".join(f'--keep "{name}"' for name in columns.values())
        + "."
    )


def detect_numbered_clusters(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Return the study with `group` if a column that is not taken for an id provably numbers clusters.

    Otherwise a suspect column with few values becomes `categorical`, which is valid whether they are quantities,
    categories or clusters. Raises InputError if it has too many values for that.
    """
    if study.outcome.has_matched_sets:
        return study, []
    group_names = resolve_column_names(table, [study.data.group] if study.data.group else [])
    declared_names = {*group_names, *resolve_column_names(table, study.data.numeric)}
    names = [name for name in _list_undeclared_columns(study, table) if name not in declared_names]
    partitions = [
        partition
        for partition in _make_partitions(study, table, names)
        if is_numbered_cluster(partition) or explain_cluster_codes(partition)
    ]
    if not partitions:
        return study, []
    identifiers = find_identifiers(table, CandidateColumns(study, table).names, partitions[0].outcome)
    is_grouped = (
        study.data.group is not None
        or bool(list_features(study) & {"random", "validate_by", *SURVEY_FEATURES})
        or any(len(np.unique(table[name])) < len(table.values) for name in identifiers)
    )
    findings: list[Finding] = []
    for partition in (partition for partition in partitions if partition.name not in identifiers):
        name = partition.name
        if not is_grouped and is_numbered_cluster(partition):
            is_grouped = True
            study = replace(study, data=replace(study.data, group=name))
            findings.append(caution("numbered_clusters", column=name, count=partition.group_count))
        elif not (reason := explain_cluster_codes(partition)):
            continue
        elif (
            partition.group_count <= MAX_CATEGORY_COUNT and partition.mean_group_size >= MIN_ROWS_PER_CATEGORY
        ):
            study = replace(
                study, predictors=replace(study.predictors, categorical=(*study.predictors.categorical, name))
            )
            findings.append(caution("numbered_categories", column=name, count=partition.group_count))
        else:
            raise InputError(
                f'"{name}" looks like the number of a cluster or a category, and not a quantity: {reason}. '
                f'For clusters, such as herds or schools, add --random "{name}", or --group "{name}" only to keep '
                f'each in one fold. For categories, add --categorical "{name}". '
                f'If it is a quantity, add --keep "{name}".'
            )
    return study, findings


def convert_detected_categories(study: Study, declared_study: Study, table: Table) -> Table:
    """Return `table`, or a copy with a factor for each `categorical` column of `study` that `declared_study` lacks."""
    names = [n for n in study.predictors.categorical if n not in declared_study.predictors.categorical]
    if not names:
        return table
    values, columns = table.values.copy(order="F"), list(table.columns)
    for name in names:
        j = table.get_column_index(name)
        columns[j], level_indices = factorise_column(table, name)
        values[:, j] = np.where(level_indices >= 0, level_indices, np.nan)
    return replace(table, values=values, columns=tuple(columns))


UNDECLARED_DESIGN_DETECTORS = (
    check_frequency_column,
    detect_matched_sets,
    check_survey_columns,
    detect_numbered_clusters,
)
