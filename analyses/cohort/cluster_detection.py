"""Detection of clusters of dependent rows, which no split may separate."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.cohort.duplicates import find_connected_components, find_duplicate_groups
from fitbrief.analyses.cohort.identifiers import (
    MAX_COMPARISON_COLUMNS,
    MIN_GROUP_COUNT,
    MIN_ID_VALUES,
    count_placeholders,
)
from fitbrief.analyses.core.intraclass_correlation import (
    IntraclassCorrelation,
    compute_fractional_ranks,
    rank_columns,
    subsample_names,
)
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.column_heuristics import has_id_name
from fitbrief.data.numbers import format_number
from fitbrief.data.table import Table

PLACEHOLDER_IDS = {"unknown", "none", "anonymous", "tbd", "-1", "-9", "-99", "-999"}
MAX_GROUP_FRACTION = 0.25  # of the rows: with a larger one, folds cannot be even
ICC_ALPHA = 0.05


@dataclass(frozen=True)
class Grouping:
    groups: Indices  # each row's group index
    column: str | None = None  # the id column; None for detected duplicates
    placeholder_count: int = 0

    def compute_design_effect(self, y: Floats) -> float:
        """Return Kish's (1965) design effect, 1 + (mean group size - 1) × ICC of the ranks of `y`; 1 unless p
        < 0.01.
        """
        observed_mask = ~np.isnan(y)
        groups = np.unique(self.groups[observed_mask], return_inverse=True)[1]
        anova = IntraclassCorrelation.from_groups(groups, compute_fractional_ranks(y[observed_mask])[None])
        mean_group_size = np.bincount(groups)[groups].mean()
        return float(1 + (mean_group_size - 1) * anova.icc[0]) if anova.p_value[0] < 0.01 else 1.0


def group_by_column(table: Table, name: str) -> Grouping:
    """Group the rows by column `name`. A row with a missing or placeholder id forms its own group."""
    values, levels = table[name], table.get_column(name).levels
    distinct, group_indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    observed_indices = np.flatnonzero(~np.isnan(distinct))
    observed_indices = observed_indices[np.argsort(-counts[observed_indices], kind="stable")]
    dominant_count = count_placeholders(counts[observed_indices])
    # One large hospital among clinics is a real group. A placeholder stands among ids of a few rows each.
    if dominant_count and np.median(counts[observed_indices]) >= MIN_ID_VALUES and not has_id_name(name):
        dominant_count = 0
    repeated = observed_indices[counts[observed_indices] > 1].tolist()
    labels = {k: levels[int(distinct[k])] if levels else format_number(float(distinct[k])) for k in repeated}
    placeholders = [
        k for i, k in enumerate(repeated) if i < dominant_count or labels[k].lower() in PLACEHOLDER_IDS
    ]
    singleton_mask = np.isnan(values) | np.isin(group_indices, placeholders)
    group_indices[singleton_mask] = len(distinct) + np.arange(singleton_mask.sum())
    return Grouping(np.unique(group_indices, return_inverse=True)[1], name, len(placeholders))


def group_by_matched_set(table: Table, set_column: str, group_column: str | None) -> Grouping:
    """Group the rows by `set_column`, and join the sets that share a value of `group_column`."""
    sets = np.unique_inverse(table[set_column]).inverse_indices
    if group_column is None:
        return Grouping(sets, set_column)
    return Grouping(_merge_groupings(sets, group_by_column(table, group_column).groups), group_column)


def detect_grouping(table: Table, id_columns: Sequence[str], names: Sequence[str], y: Floats) -> Grouping:
    """Return a row grouping from the `id_columns`, or from duplicates in the predictors `names`.

    The id with the largest design effect on `y` comes first. Others are merged in while enough groups remain.
    """
    row_count = len(table.values)
    groupings = [
        candidate
        for candidate in (group_by_column(table, name) for name in id_columns)
        if candidate.groups.max() + 1 < row_count
    ]
    groupings.sort(key=lambda candidate: (-candidate.compute_design_effect(y), -candidate.groups.max()))
    # An id that repeats already accounts for rows that look alike.
    if not any(candidate.groups.max() < 0.9 * row_count for candidate in groupings):
        factors = [table[name] for name in names if len(table.get_column(name).levels) >= MIN_GROUP_COUNT]
        duplicate_groups = find_duplicate_groups(table, names)
        groupings += [
            Grouping(groups)
            for groups in duplicate_groups
            if not any(_is_equivalent_to_factor(x, groups) for x in factors)
        ]
    grouping = Grouping(np.arange(row_count))
    for candidate in groupings:
        is_first = grouping.groups.max() + 1 == row_count
        groups = candidate.groups if is_first else _merge_groupings(grouping.groups, candidate.groups)
        group_sizes = np.bincount(groups)
        if is_first and candidate.column:
            grouping = candidate
        elif len(group_sizes) >= MIN_GROUP_COUNT and group_sizes.max() <= MAX_GROUP_FRACTION * row_count:
            if not candidate.column and groups.max() < grouping.groups.max():
                grouping = Grouping(groups)
            elif candidate.column and candidate.compute_design_effect(y) > 1:
                grouping = Grouping(groups, grouping.column, grouping.placeholder_count)
    return grouping


def split_ids_by_centre(
    table: Table, grouping: Grouping, centre: str, other_names: Sequence[str]
) -> Grouping:
    """Return `grouping` nested within the column `centre` if ids are reused across centres; otherwise unchanged.

    Ids count as reused if an id's rows at different centres are correlated in none of the columns `other_names`.
    """
    centre_indices = np.unique(table[centre], return_inverse=True)[1]
    _, first_rows, nested_groups = np.unique(
        grouping.groups * (centre_indices.max() + 1) + centre_indices, True, True
    )
    multicentre_rows = first_rows[np.bincount(grouping.groups[first_rows])[grouping.groups[first_rows]] > 1]
    ids, id_indices = np.unique(grouping.groups[multicentre_rows], return_inverse=True)
    if len(ids) < MIN_GROUP_COUNT or np.isnan(table[centre]).any():
        return grouping
    comparison_names = subsample_names(
        [name for name in other_names if name not in (centre, grouping.column)], MAX_COMPARISON_COLUMNS
    )
    # Subtract centre means, because centre effects would mask the intraclass correlation.
    columns, centres = (
        rank_columns(table, comparison_names, multicentre_rows),
        np.unique(centre_indices[multicentre_rows], return_inverse=True)[1],
    )
    columns -= np.array([np.bincount(centres, x) / np.bincount(centres) for x in columns])[:, centres]
    is_correlated = IntraclassCorrelation.from_groups(id_indices, columns).p_value.min() < ICC_ALPHA / len(
        comparison_names
    )
    return grouping if is_correlated else replace(grouping, groups=nested_groups)


def _merge_groupings(first: Indices, second: Indices) -> Indices:
    """Return the finest grouping that splits no group of `first` or `second`."""
    components = find_connected_components(
        int(first.max() + second.max()) + 2, first, first.max() + 1 + second
    )
    return np.unique(components[first], return_inverse=True)[1]


def _is_equivalent_to_factor(factor: Floats, groups: Indices) -> bool:
    """Return whether `groups` nearly coincide with the levels of `factor`, as when a town's rows share its
    attributes.
    """
    levels = np.unique(factor, return_inverse=True)[1]
    pairs = np.unique(groups * (levels.max() + 1) + levels)
    return bool(len(pairs) <= 1.1 * (groups.max() + 1) <= 2 * (levels.max() + 1))
