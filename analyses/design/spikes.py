"""Detection of a point mass at one end of a numeric column."""

import numpy as np

from fitbrief.analyses.core.records import Floats

MIN_OTHER_VALUES = 12  # needed to assess a gap
NEIGHBOUR_COUNT = 5  # distinct values beside a gap, whose spacing gives the column's resolution
MIN_SPIKE_ROWS, MIN_SPIKE_FRACTION, MIN_SPIKE_DISTINCT = 4, 0.005, 10
MIN_SPIKE_HEIGHT_RATIO = 3  # times as many rows as its neighbours have
MIN_SPIKE_GAP = 0.25  # of the other values' interquartile range


def detect_spikes(sorted_columns: Floats) -> Floats:
    """Return each column's point mass (a frequent extreme value, separated from the rest by a gap), or NaN if none.

    `sorted_columns` has shape (column_count, row_count), and is sorted along axis 1 with NaNs last.
    """
    counts = (~np.isnan(sorted_columns)).sum(axis=1)
    proportional_counts = np.ceil(MIN_SPIKE_FRACTION * counts)
    min_spike_counts = np.maximum(MIN_SPIKE_ROWS, proportional_counts).astype(np.intp)
    spike_values, column_indices = np.full(len(sorted_columns), np.nan), np.arange(len(sorted_columns))
    usable = counts >= min_spike_counts + MIN_OTHER_VALUES
    for side, end_indices, inner_indices in (
        (-1, 0 * counts, min_spike_counts - 1),
        (1, counts - 1, counts - min_spike_counts),
    ):
        candidate_indices = np.flatnonzero(usable & np.isnan(spike_values))
        candidate_indices = candidate_indices[
            sorted_columns[column_indices[candidate_indices], end_indices[candidate_indices]]
            == sorted_columns[candidate_indices, inner_indices[candidate_indices]]
        ]
        candidate_indices = candidate_indices[
            (np.diff(sorted_columns[candidate_indices], axis=1) > 0).sum(axis=1) >= MIN_SPIKE_DISTINCT
        ]
        for j in candidate_indices.tolist():
            if _is_spike(side * sorted_columns[j, : counts[j]][::side]):
                spike_values[j] = sorted_columns[j, end_indices[j]]
    return spike_values


def _is_spike(x: Floats) -> bool:
    """Return whether the maximum of the sorted values `x` is a point mass."""
    other_count = int(np.searchsorted(x, x[-1]))
    gap = x[-1] - x[other_count - 1]
    if gap < MIN_SPIKE_GAP * (x[3 * other_count // 4] - x[other_count // 4]):
        return False
    run_starts = np.flatnonzero(np.diff(x[:other_count]))[-NEIGHBOUR_COUNT:] + 1
    is_frequent = (
        len(x) - other_count >= MIN_SPIKE_HEIGHT_RATIO * (other_count - run_starts[0]) / NEIGHBOUR_COUNT
    )
    return bool(is_frequent and gap > x[other_count - 1] - x[run_starts[0]])
