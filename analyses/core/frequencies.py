"""Counts and samples of rows that each stand for several identical ones. `frequencies` of None means one each."""

import numpy as np

from fitbrief.analyses.core.records import Indices, make_even_indices
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.data.table import Table


def count_rows(rows: np.ndarray, frequencies: np.ndarray | None) -> int:
    """Return the total frequency of `rows`, which is a mask or an array of indices."""
    if frequencies is not None:
        return int(frequencies[rows].sum())
    return int(np.count_nonzero(rows)) if rows.dtype == bool else len(rows)


def sum_rows(values: np.ndarray, frequencies: np.ndarray | None) -> float:
    """Return the sum of `values`, each counted by its row's frequency."""
    return float(values.sum() if frequencies is None else values @ frequencies)


def sample_rows(row_indices: Indices, frequencies: np.ndarray | None, max_count: int) -> Indices:
    """Return at most `max_count` evenly spaced elements of `row_indices.repeat(frequencies)`.

    Time and memory do not depend on the frequencies' sum.
    """
    if frequencies is None:
        return row_indices[make_even_indices(len(row_indices), max_count)]
    positions = make_even_indices(int(frequencies.sum()), max_count)
    return row_indices[frequencies.cumsum().searchsorted(positions, "right")]


def select_representative_rows(table: Table, row_indices: Indices) -> Indices:
    """Return rows for a detector that takes no frequencies: `row_indices`, or a sample if `table` has frequencies."""
    if table.frequencies is None:
        return row_indices
    return sample_rows(row_indices, table.frequencies[row_indices], MAX_FOLD_ROWS)


def select_file_rows(table: Table, row_indices: Indices) -> Indices:
    """Return one of the sorted `row_indices` for each row of the file, whose parts would look like repeated visits."""
    if table.source_indices is None:
        return row_indices
    return row_indices[np.diff(table.source_indices[row_indices], prepend=-1) != 0]
