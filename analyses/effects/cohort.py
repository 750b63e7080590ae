"""The cohort of an effect report: the rows with an exposure and an outcome, and the columns that the study names."""

import re
from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.exclusions import apply_exclusions
from fitbrief.analyses.cohort.preparation import PreparedCohort, prepare_cohort
from fitbrief.analyses.cohort.small_cells import pool_rare_levels
from fitbrief.analyses.core.audit import File
from fitbrief.analyses.core.compatibility import check_compatibility
from fitbrief.analyses.core.dataset import select_subtable
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.encoder import AMBIGUOUS_LEAK
from fitbrief.analyses.core.frequencies import count_rows, sum_rows
from fitbrief.analyses.core.name_resolution import factorise_column, get_level_index, resolve_column_names
from fitbrief.analyses.core.options import Analysis
from fitbrief.analyses.core.records import Finding, Indices, caution, note
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.training import MAX_REPEATED_ROWS
from fitbrief.data.boolean_labels import find_affirmative_level
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MAX_EXPOSURE_LEVELS = 12
MAX_NUMERIC_ARMS = 6  # distinct values of a randomised numeric exposure that are taken as arms
MAX_DESCRIBED_COLUMNS, MAX_DESCRIBED_LEVELS = 10, 6  # of Table 1 without an adjustment set
# The cohort's findings whose sentences are about validating predictions, with their counterparts here.
REWORDED_FINDINGS = frozendict(
    leak="effect_leak",
    time_order="effect_series",
    dependent_rows="effect_clusters",
    censored="effect_censored",
)
OMITTED_FINDINGS = ("separation", "rows_lost", "other_outcomes")
# Only sets the direction of a contrast, which every sentence states.
CONTROL_NAME_PATTERN = re.compile(
    r"(?i)placebo|control|sham|usual|standard|untreated|unexposed|^(ctrl|cont|obs|none|never)\b"
)


@dataclass(frozen=True)
class EffectCohort:
    prepared: PreparedCohort
    exposure: str
    adjusted_for: tuple[str, ...]
    baseline: Table  # the columns of Table 1, in the analysed rows
    subgroups: Table
    # by level: rows after exclusions, and those without an outcome
    eligible_counts: dict[str, tuple[int, int]]
    rows_without_exposure: int
    findings: list[Finding]


def prepare_effect_cohort(study: Study, table: Table, files: dict[str, File]) -> EffectCohort:
    """Select the rows and columns of `table` for the study's `effect`.

    No column is transformed or dropped automatically. Raise InputError if the exposure cannot be analysed.
    """
    check_compatibility(study)
    options = study.analysis
    name, outcome = table.get_column(options.effect or "").name, table.get_column(study.outcome.column).name
    adjusted_for, subgroups = (
        resolve_column_names(table, names or ()) for names in (options.adjust, options.subgroups)
    )
    _check_roles(study, table, name, adjusted_for, subgroups)
    eligible = apply_exclusions(table, study.exclude, strict=True)[0]
    lacks_outcome = np.isnan(table[outcome])
    described = adjusted_for or _choose_described_columns(study, table, name)
    table, reference, findings = _encode_exposure(
        study, table, name, np.flatnonzero(eligible & ~lacks_outcome)
    )
    lacks_exposure, levels = np.isnan(table[name]), table.get_column(name).levels
    eligible_counts = {
        level: (
            count_rows(mask := eligible & (table[name] == k), table.frequencies),
            count_rows(mask & lacks_outcome, table.frequencies),
        )
        for k, level in enumerate(levels)
    }
    table[outcome][lacks_exposure] = np.nan  # an exposure is never imputed
    terms = (name, *adjusted_for)
    transform = "none" if study.predictors.transform == "auto" else study.predictors.transform
    # A trial analyses everyone with an outcome, however few covariates are missing.
    missing = (
        "impute" if options.randomised and study.predictors.missing == "auto" else study.predictors.missing
    )
    prepared = prepare_cohort(
        replace(
            study,
            predictors=replace(
                study.predictors, include=terms, force=terms, transform=transform, missing=missing
            ),
            analysis=Analysis(
                random=options.random,
                random_slope=options.random_slope,
                prespecified=True,
                seed=options.seed,
                subgroups=tuple(dict.fromkeys((*described, *subgroups))),
            ),
        ),
        table,
        files,
        is_effect_report=True,
    )
    detected_features = ["entry"] if prepared.audit.design.get_column("entry") else []
    check_compatibility(study, prepared.settings.kind, *detected_features)
    prepared = _repeat_rows_for_imputation(_drop_missing_exposure(prepared, name))
    settings, extra_columns, data = prepared.settings, prepared.cohort.subgroups, prepared.cohort.train
    extra_names = [column.name for column in extra_columns.columns]
    extra_columns = pool_rare_levels(extra_columns, extra_names, data.row_indices, data.person_indices, ())[0]
    # The robust Poisson model is consistent under any overdispersion, so only a mixed model tests for it.
    settings = replace(
        settings.with_predictors(as_typed=terms),
        analysis=replace(options, prespecified=True),
        target=replace(settings.target, theta=settings.target.theta if settings.random_factors else None),
        references=settings.references | ({name: reference} if reference else {}),
    )
    rows_without_exposure = count_rows(eligible & lacks_exposure, table.frequencies)
    audit = replace(
        prepared.audit,
        target=settings.target,
        design=prepared.audit.design.assign_role(name, "effect", "declared"),
        rows_without_outcome=prepared.audit.rows_without_outcome - rows_without_exposure,
        labels={c.name: c.label for c in extra_columns.columns if c.label} | prepared.audit.labels,
        units={c.name: c.unit for c in extra_columns.columns if c.unit} | prepared.audit.units,
    )
    findings += [
        caution(REWORDED_FINDINGS[f.code], **f.evidence) if f.code in REWORDED_FINDINGS else f
        for f in prepared.findings
        # A baseline value of the outcome is a sound covariate, however closely it correlates.
        if f.code not in OMITTED_FINDINGS and f.evidence.get("how") != AMBIGUOUS_LEAK
    ]
    return EffectCohort(
        replace(prepared, settings=settings, audit=audit, findings=findings),
        name,
        adjusted_for,
        select_subtable(extra_columns, data.row_indices, list(dict.fromkeys((*described, *subgroups)))),
        select_subtable(extra_columns, data.row_indices, subgroups),
        eligible_counts,
        rows_without_exposure,
        findings,
    )


def _drop_missing_exposure(prepared: PreparedCohort, name: str) -> PreparedCohort:
    """Drop, as incomplete, the rows whose exposure became missing in preparation: a code, or a level of two people."""
    data, subgroups, audit = prepared.cohort.train, prepared.cohort.subgroups, prepared.audit
    rows = np.flatnonzero(~np.isnan(data.table[name]))
    if len(np.unique(data.table[name][rows])) < 2:
        raise InputError(f'--effect "{name}" has one value in the usable rows. There is nothing to compare.')
    if len(rows) == len(data):
        return prepared
    kept = data.select_rows(rows)
    cohort = replace(
        prepared.cohort,
        train=kept,
        subgroups=select_subtable(subgroups, rows, [c.name for c in subgroups.columns]),
    )
    audit = replace(
        audit,
        rows_used=kept.row_count,
        rows_training=kept.row_count,
        subject_count=kept.subject_count,
        event_count=make_kind(prepared.settings).encoder.count_events(kept.y, kept.frequencies),
        rows_incomplete=audit.rows_incomplete + data.row_count - kept.row_count,
        cells_imputed=int(sum_rows(np.isnan(kept.table.values).sum(axis=1), kept.frequencies)),
    )
    return replace(prepared, cohort=cohort, audit=audit)


def _repeat_rows_for_imputation(prepared: PreparedCohort) -> PreparedCohort:
    """Return the cohort with a row per subject if it has frequencies and missing values, as each needs its own draw."""
    data, subgroups = prepared.cohort.train, prepared.cohort.subgroups
    if not (data.has_frequencies and prepared.audit.cells_imputed):
        return prepared
    if data.row_count > MAX_REPEATED_ROWS:
        raise InputError(
            f"The --adjust columns have missing values, which are imputed for up to {MAX_REPEATED_ROWS:,} subjects, "
            f"but --weights counts {data.row_count:,}. Add --missing drop, or give the missing values a level."
        )
    rows = data.sample_rows(data.row_count)
    subgroups = select_subtable(subgroups, rows, [column.name for column in subgroups.columns])
    return replace(
        prepared, cohort=replace(prepared.cohort, train=data.select_copies(rows), subgroups=subgroups)
    )


def _check_roles(
    study: Study, table: Table, name: str, adjusted_for: tuple[str, ...], subgroups: tuple[str, ...]
) -> None:
    """Raise InputError if the exposure `name`, the outcome, `adjusted_for` and `subgroups` have conflicting roles."""
    predictors, outcome = study.predictors, table.get_column(study.outcome.column).name
    for flag, names in (("--adjust", adjusted_for), ("--subgroup", subgroups)):
        for other in {name, outcome}.intersection(names):
            raise InputError(
                f'"{other}" is the {"exposure" if other == name else "outcome"}, so it cannot be in {flag}.'
            )
    if name == outcome:
        raise InputError(f'"{name}" is the outcome. Give the treatment or exposure as --effect.')
    if table.get_column(name).kind == "date":
        raise InputError(f'--effect "{name}" holds dates. Give a column of groups or of numbers.')
    if (slopes := resolve_column_names(table, study.analysis.random_slope)) and (
        slopes != (name,) or subgroups
    ):
        raise InputError(f'With --effect, --random-slope takes only "{name}", and no --subgroup.')
    paired = resolve_column_names(table, (n for pair in predictors.interactions for n in pair))
    if name in paired:
        raise InputError(f'For an interaction with "{name}", give the other column as --subgroup.')
    for other in resolve_column_names(
        table, (*predictors.spline_columns, *predictors.caps, *predictors.keep, *paired)
    ):
        if other not in (name, *adjusted_for):
            raise InputError(
                f'"{other}" is not in the adjustment set. Add --adjust "{other}", or remove its settings.'
            )
    for other in resolve_column_names(table, predictors.step):
        if other != name:
            raise InputError(
                f'An effect report gives only the effect of "{name}", so remove --step for "{other}".'
            )


def _choose_described_columns(study: Study, table: Table, exposure: str) -> tuple[str, ...]:
    """Return the first columns that are neither identifiers, nor dropped, nor the exposure or the outcome."""
    candidates = CandidateColumns(study, table)
    candidates.exclude_identifiers(
        table, table.get_column(study.data.group).name if study.data.group else None
    )
    names = (
        n
        for n in candidates.names
        if n != exposure and len(table.get_column(n).levels) <= MAX_DESCRIBED_LEVELS
    )
    return tuple(names)[:MAX_DESCRIBED_COLUMNS]


def _encode_exposure(
    study: Study, table: Table, name: str, row_indices: Indices
) -> tuple[Table, str, list[Finding]]:
    """Return `table` with the exposure as a factor unless it is continuous, its reference level, and findings."""
    options, (column, codes) = study.analysis, factorise_column(table, name)
    row_indices = row_indices[codes[row_indices] >= 0]
    counts = np.bincount(
        codes[row_indices], select_weights(table.frequencies, row_indices), len(column.levels)
    )
    level_count = int(np.count_nonzero(counts))
    declared = options.reference or next(
        (
            notes.reference
            for key, notes in study.columns.items()
            if key in table and table.get_column(key).name == name
        ),
        None,
    )
    has_step = bool(study.predictors.step)
    has_arms = options.randomised and level_count <= MAX_NUMERIC_ARMS and not has_step
    if not (table.get_column(name).levels or declared or has_arms) and level_count > 2:
        return table, "", []
    if has_step:
        raise InputError(f'"{name}" has levels, which are compared with a reference, so remove --step.')
    if level_count > MAX_EXPOSURE_LEVELS:
        remedy = (
            "Merge some of them" if table.get_column(name).levels else "Remove --reference, and set --step"
        )
        raise InputError(
            f'--effect "{name}" has {level_count:,} levels; at most {MAX_EXPOSURE_LEVELS} are compared. {remedy}.'
        )
    is_usable = counts >= MIN_CELL_SIZE
    levels = [level for level, usable in zip(column.levels, is_usable, strict=True) if usable]
    if len(levels) < 2:
        raise InputError(
            f'--effect "{name}" needs two values that each have at least {MIN_CELL_SIZE} rows with an outcome, '
            f"but it has {len(levels)}. There is nothing to compare."
        )
    reference = column.levels[get_level_index(column, declared)] if declared else _choose_reference(levels)
    if reference not in levels:
        raise InputError(
            f'Fewer than {MIN_CELL_SIZE} rows with an outcome have the --reference "{declared}". Choose another.'
        )
    table[name][:] = np.where((codes >= 0) & is_usable[codes], codes, np.nan)
    columns = tuple(column if c.name == name else c for c in table.columns)
    is_evident = declared or levels == ["0", "1"] or (len(levels) == 2 and find_affirmative_level(levels))
    findings = [] if is_evident else [note("effect_reference", column=name, reference=reference)]
    return replace(table, columns=columns), reference, findings


def _choose_reference(levels: list[str]) -> str:
    """Return the negative one of a yes/no pair, else the level that is named as a control, else the first."""
    if len(levels) == 2 and (affirmative := find_affirmative_level(levels)):
        return levels[levels[0] == affirmative]
    return next((level for level in levels if CONTROL_NAME_PATTERN.search(level)), levels[0])
