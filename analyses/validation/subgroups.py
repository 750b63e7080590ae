"""Partition of rows into subgroups by a column, and a test for heterogeneity of performance across them."""

import numpy as np
from scipy.special import chdtrc

from fitbrief.analyses.core.disclosure import has_min_subjects
from fitbrief.analyses.core.order_statistics import compute_sorted_quantiles, sort_with_weights
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import compute_weighted_variance, select_weights
from fitbrief.analyses.validation.prediction_set import PredictionSet

NUMERIC_BIN_COUNT = 4  # a numeric column with more than MAX_DISCRETE_VALUES values is cut at quartiles
MAX_DISCRETE_VALUES = 8
MAX_SUBGROUPS = 25
MIN_SUBGROUP_ROWS = 10


def split_subgroups(
    x: Floats, predictions: PredictionSet, is_factor: bool, include_missing: bool
) -> list[Indices]:
    """Return the row indices of each subgroup of `x`: its most frequent values if discrete, else its quartile bins.

    With `include_missing`, the missing values of a discrete `x` form one more subgroup. Subgroups with too
    few rows or people in `predictions` are omitted.
    """
    is_observed = ~np.isnan(x)
    values, value_indices = np.unique_inverse(x[is_observed])
    counts = np.bincount(value_indices, select_weights(predictions.frequencies, is_observed))
    if is_factor or len(values) <= MAX_DISCRETE_VALUES:
        masks = [x == value for value in np.sort(values[np.argsort(-counts, kind="stable")[:MAX_SUBGROUPS]])]
        masks += [np.isnan(x)] * include_missing
    else:
        levels = np.arange(1, NUMERIC_BIN_COUNT + 1) / NUMERIC_BIN_COUNT
        sorted_values, frequencies = sort_with_weights(x, predictions.frequencies)
        bin_indices = compute_sorted_quantiles(sorted_values, levels, frequencies).searchsorted(x)
        masks = [bin_indices == k for k in range(NUMERIC_BIN_COUNT)]
    return [
        np.flatnonzero(mask)
        for mask in masks
        if predictions.count_rows(mask) >= MIN_SUBGROUP_ROWS
        and has_min_subjects(predictions.person_indices[mask])
    ]


def compute_heterogeneity_p_value(
    row_scores: Floats, subgroups: list[Indices], predictions: PredictionSet
) -> float:
    """Return the p-value of Cochran's Q test that the mean of `row_scores` is equal in all `subgroups` (row
    indices).

    NaN scores are ignored. Each mean's variance is the larger of the pooled and the cluster-robust estimate.
    """
    subgroups = [
        observed_indices
        for row_indices in subgroups
        if predictions.count_rows(observed_indices := row_indices[~np.isnan(row_scores[row_indices])])
        >= MIN_SUBGROUP_ROWS
    ]
    if len(subgroups) < 2:
        return 1.0
    pooled_indices = np.concatenate(subgroups)
    pooled_variance = compute_weighted_variance(
        row_scores[pooled_indices], select_weights(predictions.sample_weight, pooled_indices)
    )
    if not pooled_variance:
        return 1.0
    subsets = [(predictions[row_indices], row_scores[row_indices]) for row_indices in subgroups]
    means = np.array([subset.compute_mean(scores) for subset, scores in subsets])
    variances = np.array(
        [
            max(pooled_variance / subset.effective_row_count, subset.compute_standard_error(scores) ** 2)
            for subset, scores in subsets
        ]
    )
    variances *= predictions.se_inflation**2  # consistent with the reported intervals
    return float(
        chdtrc(
            len(subgroups) - 1, ((means - np.average(means, weights=1 / variances)) ** 2 / variances).sum()
        )
    )
