"""Selection of the grouping that keeps subjects within one fold, and of the columns for subgroup analysis."""

import re
from collections.abc import Sequence
from copy import replace

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.cluster_detection import (
    Grouping,
    detect_grouping,
    group_by_column,
    group_by_matched_set,
    split_ids_by_centre,
)
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.frequencies import select_file_rows
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.inference.association import compute_between_level_variance
from fitbrief.data.column_heuristics import CENTRE_NAME, tokenise_name
from fitbrief.data.table import Table

DEFAULT_SUBGROUP_COUNT = 3
MAX_SUBGROUP_LEVELS = 8
DEMOGRAPHIC_NAME_PATTERN = re.compile(
    r"(?i)sex(?!u)|gender|(fe)?male|age(?!n)|race|ethnic|black|afam|minority"
)
MAX_COMPARED_COLUMNS = 200


def resolve_grouping(study: Study, table: Table, candidates: CandidateColumns) -> Grouping:
    """Return the row grouping that the study names, disables or leaves to detection. Excludes ids from `candidates`."""
    group_column = table.get_column(study.data.group).name if study.data.group else None
    if table.source_indices is not None:
        return _resolve_weighted_grouping(study, table, candidates)
    id_columns = candidates.exclude_identifiers(table, group_column)
    if study.outcome.has_matched_sets and study.outcome.strata:
        return group_by_matched_set(table, table.get_column(study.outcome.strata).name, group_column)
    if study.data.group is False:
        return Grouping(np.arange(len(table.values)))
    names, outcome = candidates.names, candidates.outcome
    grouping = (
        group_by_column(table, group_column)
        if group_column
        else detect_grouping(table, id_columns, () if study.data.weights else names, table[outcome])
    )
    if grouping.column:
        centres = [c.name for c in table.columns if CENTRE_NAME.match(tokenise_name(c.name))]
        for centre in resolve_column_names(table, filter(None, [study.analysis.validate_by])) or centres[:1]:
            grouping = split_ids_by_centre(table, grouping, centre, [outcome, *names])
    return grouping


def _resolve_weighted_grouping(study: Study, table: Table, candidates: CandidateColumns) -> Grouping:
    """Return the grouping of the file's own rows. Without an id column, each part is a group of its own."""
    assert table.source_indices is not None
    first_indices = select_file_rows(table, np.arange(len(table.values)))
    source_indices = np.unique_inverse(table.source_indices).inverse_indices
    file_table = select_subtable(table, first_indices, [column.name for column in table.columns])
    grouping = resolve_grouping(study, file_table, candidates)
    groups = grouping.groups[source_indices] if grouping.column else np.arange(len(source_indices))
    return replace(grouping, groups=groups)


def choose_subgroup_columns(study: Study, table: Table, training: Dataset) -> Sequence[str]:
    """Return the study's subgroup columns, or by default up to DEFAULT_SUBGROUP_COUNT columns with few levels.

    Demographic columns come first, then those most associated with the outcome.
    """
    if study.analysis.subgroups is not None:
        return resolve_column_names(table, study.analysis.subgroups)
    row_indices = training.sample_indices
    demographic_names = [
        name for name in training.names[:MAX_COMPARED_COLUMNS] if DEMOGRAPHIC_NAME_PATTERN.match(name)
    ]
    values_by_name = {
        name: training.table[name][row_indices] for name in (*demographic_names, *training.factors)
    }
    low_cardinality_names = [
        name for name in values_by_name if len(np.unique(values_by_name[name])) <= MAX_SUBGROUP_LEVELS
    ]
    y = training.compute_null_residuals(row_indices)[0]
    low_cardinality_names.sort(
        key=lambda name: (
            name not in demographic_names,
            -compute_between_level_variance(values_by_name[name], y),
        )
    )
    return low_cardinality_names[:DEFAULT_SUBGROUP_COUNT]
