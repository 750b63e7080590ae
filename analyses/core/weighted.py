"""Summary statistics under sampling or frequency weights. A `sample_weight` of None gives the unweighted statistic."""

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.order_statistics import compute_sorted_quantiles, sort_with_weights
from fitbrief.analyses.core.records import make_even_indices
from fitbrief.data.arrays import Floats, Indices


def select_weights(sample_weight: Floats | None, rows: np.ndarray | slice) -> Floats | None:
    """Return the weights of `rows` (indices, a mask or a slice) on the same scale, or None without weights."""
    return None if sample_weight is None else sample_weight[rows]


def compute_weighted_mean(values: ArrayLike, sample_weight: Floats | None) -> float:
    """Return the mean of `values`, weighted along the last axis and unweighted along any others."""
    if sample_weight is None:
        return float(np.asarray(values).mean())
    return float(np.mean(np.asarray(values) @ sample_weight) / sample_weight.sum())


def compute_weighted_variance(values: Floats, sample_weight: Floats | None) -> float:
    """Return the weighted mean squared deviation of `values` from their weighted mean."""
    return compute_weighted_mean((values - compute_weighted_mean(values, sample_weight)) ** 2, sample_weight)


def compute_weighted_quantiles(values: Floats, levels: ArrayLike, sample_weight: Floats | None) -> Floats:
    """Return the quantiles at `levels`: interpolated, or under sampling weights by the inverse CDF, as in svyquantile.

    Integer weights are frequencies.
    """
    if sample_weight is None:
        return np.asarray(np.quantile(values, np.asarray(levels, float)))
    if not (sample_weight % 1).any():
        sorted_values, frequencies = sort_with_weights(values, sample_weight)
        return compute_sorted_quantiles(sorted_values, np.ravel(levels), frequencies).reshape(
            np.shape(levels)
        )
    return np.asarray(
        np.quantile(values, np.asarray(levels, float), weights=sample_weight, method="inverted_cdf")
    )


def select_population_rows(sample_weight: Floats | None, row_count: int, max_count: int) -> Indices:
    """Return row indices on which an unweighted statistic describes the population.

    Without weights they are at most `max_count` evenly spaced rows. With weights they are a systematic sample of
    `max_count` with probabilities proportional to them, in which rows repeat.
    """
    if sample_weight is None:
        return make_even_indices(row_count, max_count)
    fractions = (np.arange(max_count) + 0.5) / max_count
    return np.asarray(sample_weight.cumsum().searchsorted(fractions * sample_weight.sum()))


def compute_weighting_effect(sample_weight: Floats | None) -> float:
    """Return Kish's design effect of unequal weights, which is at least 1: rows / effective sample size."""
    if sample_weight is None:
        return 1.0
    return float(len(sample_weight) * (sample_weight @ sample_weight) / sample_weight.sum() ** 2)
