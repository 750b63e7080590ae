"""Missing value counts, the criterion for complete-case analysis, and filling within subjects."""

from collections.abc import Iterator, Sequence

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.grid import iter_column_chunks
from fitbrief.data.table import Table

MAX_DROPPED_FRACTION = 0.05  # of rows and of outcome information; above it, missing values are imputed


def generate_missing_masks(table: Table, names: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield missingness masks of shape (chunk_size, row_count) for successive chunks of the columns `names`."""
    column_indices = np.array([table.get_column_index(name) for name in names], np.intp)
    return (
        np.isnan(table.values.T[column_indices[chunk]])
        for chunk in iter_column_chunks(len(table.values), len(column_indices))
    )


def count_missing_by_row(table: Table, names: Sequence[str]) -> Indices:
    """Return each row's number of missing values in the columns `names`."""
    return sum(
        (block.sum(axis=0) for block in generate_missing_masks(table, names)),
        np.zeros(len(table.values), np.intp),
    )


def can_drop_incomplete_rows(incomplete_mask: np.ndarray, y: Floats) -> bool:
    """Return whether the rows in `incomplete_mask` are few, match the mean of `y`, and hold little of its variance."""
    centred, count = y - y.mean(), int(incomplete_mask.sum())
    has_mean_shift = abs(centred[incomplete_mask].sum()) > 2.5 * y.std() * np.sqrt(count)
    is_influential = count > 1 and np.sum(centred[incomplete_mask] ** 2) > 2 * MAX_DROPPED_FRACTION * np.sum(
        centred**2
    )
    return bool(incomplete_mask.mean() <= MAX_DROPPED_FRACTION and not (has_mean_shift or is_influential))


def fill_within_subjects(
    table: Table, names: Sequence[str], groups: Indices, outcome_names: Sequence[str]
) -> list[str]:
    """Fill, in place, the columns that are recorded once per subject, and return their names.

    Such a column has a value for most subjects, and its missing cells get the subject's first observed value.
    If `outcome_names` vary within a subject, the rows are visits, and only a column that is confined to first rows
    is filled: a later measurement must not predict an earlier outcome. Otherwise the value may be in any row, as in
    a laboratory export with one test per row, and a minority of subjects may have a retest.
    """
    _, first_rows, subject_indices, row_counts = np.unique_all(groups)
    is_later_row = np.arange(len(groups)) != first_rows[subject_indices]
    if is_later_row.mean() < 0.25:
        return []

    def find_source_rows(values: Floats) -> Indices:
        """Return, for each row, its subject's first row with an observed value, or the row itself if none."""
        observed_rows = np.flatnonzero(~np.isnan(values))
        sources = np.full(len(first_rows), len(values))
        np.minimum.at(sources, subject_indices[observed_rows], observed_rows)
        return np.where(
            sources[subject_indices] < len(values), sources[subject_indices], np.arange(len(values))
        )

    has_one_outcome = all(
        (np.isnan(y) | (y == y[find_source_rows(y)])).all() for y in (table[name] for name in outcome_names)
    )
    filled_names = []
    for name in names:
        is_missing = np.isnan(values := table[name])
        value_counts = np.bincount(subject_indices[~is_missing], minlength=len(first_rows))
        if not is_missing.any() or np.mean(value_counts > 0) <= 0.5:
            continue
        repeated_counts = value_counts[(row_counts > 1) & (value_counts > 0)]
        is_recorded_once = 2 * np.count_nonzero(repeated_counts == 1) > len(repeated_counts)
        if is_missing[is_later_row].all() or (has_one_outcome and is_recorded_once):
            source_rows = find_source_rows(values)[is_missing]
            values[is_missing] = values[source_rows]
            if name in table.limits:
                table.limits[name][is_missing] = table.limits[name][source_rows]
            filled_names.append(name)
    return filled_names
