"""Order statistics and quantiles in which a value of weight k counts as k copies."""

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.records import Floats, Indices


def repeat_by_frequency(indices: Indices, frequencies: Indices | None) -> Indices:
    """Return `indices` with each repeated `frequencies` times, or once if that is None."""
    return indices if frequencies is None else indices.repeat(frequencies)


def sort_with_weights(values: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats | None]:
    """Return `values` sorted along the last axis, NaNs last, and their entries of the vector `sample_weight`."""
    if sample_weight is None:
        return np.sort(values), None
    order = values.argsort()
    return np.take_along_axis(values, order, -1), sample_weight[order]


def select_order_statistics(sorted_values: Floats, ranks: ArrayLike, weights: Floats | None) -> Floats:
    """Return the values at the zero-based integer `ranks` along the last axis of `sorted_values`.

    `weights` has the shape of `sorted_values`. A fractional cumulative weight is rounded to the nearest rank.
    """
    indices = np.asarray(ranks, np.intp)
    if weights is not None:
        # One search serves all columns, because each starts where the cumulative weight of the last one ends.
        cumulative = weights.cumsum().reshape(weights.shape)
        starts = np.arange(0, weights.size, weights.shape[-1]).reshape(*weights.shape[:-1], 1)
        targets = cumulative[..., :1] - weights[..., :1] + indices + 0.5
        indices = cumulative.ravel().searchsorted(targets, "right") - starts
        last_indices = np.maximum((~np.isnan(sorted_values)).sum(axis=-1, keepdims=True) - 1, 0)
        indices = np.minimum(indices, last_indices)
    return np.take_along_axis(sorted_values, indices, -1)


def compute_sorted_quantiles(sorted_values: Floats, levels: ArrayLike, weights: Floats | None) -> Floats:
    """Return the quantiles at `levels` along the last axis of `sorted_values`, ignoring the trailing NaNs.

    For integer `weights` they equal `np.quantile` of the repeated values. Levels 0 and 1 give the extremes.
    """
    levels, observed_mask = np.asarray(levels, float), ~np.isnan(sorted_values)
    totals = (observed_mask if weights is None else observed_mask * weights).sum(axis=-1, keepdims=True)
    positions = np.maximum(totals - 1, 0) * levels
    ranks = np.concatenate([np.floor(positions), np.ceil(positions)], axis=-1)
    below, above = np.split(select_order_statistics(sorted_values, ranks, weights), 2, axis=-1)
    quantiles = below + (above - below) * (positions % 1)
    if weights is not None:
        quantiles[..., levels == 0] = sorted_values[..., :1]
        quantiles[..., levels == 1] = np.fmax.reduce(sorted_values, axis=-1, keepdims=True)
    return np.asarray(quantiles)
