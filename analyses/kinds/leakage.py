"""Heuristics that detect whether one column leaks a numeric or a binary outcome."""

import numpy as np
from scipy.special import gammaln

from fitbrief.analyses.core.encoder import AMBIGUOUS_LEAK, LEAKAGE_ALPHA, MIN_ROWS_PER_LEVEL, LeakCode
from fitbrief.analyses.core.intraclass_correlation import compute_correlation, compute_fractional_ranks
from fitbrief.analyses.core.records import Floats

MIN_PAIRS = 10
REMEASUREMENT_AGREEMENT = 0.97  # agreement in the outcome's own units: 1 - mean (x - y)² / variance of y
PERFECT_CORRELATION = 0.999
EXACT_CORRELATION = 0.99995  # differs from 1 only by rounding error
MIN_MONOTONE_VALUES = 50  # this many distinct values in the outcome's order imply a function of it
MIN_TREND_CORRELATION = 0.9  # the rank correlation of a series with time
MIN_STEP_CORRELATION = 0.95  # the rank correlation of two series' step ratios
MAX_TIED_FRACTION = 0.2  # rows tied at a boundary, as a fraction of those outside the largest bin


def detect_numeric_leak(x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
    """Return how the column `x` leaks the numeric outcome `y`, or None. Rows where `x` is NaN are ignored.

    Returns "copy" if `x` equals `y` up to rounding, "transform" if it is a monotone function of `y`, and
    "close" (suspected only) if it is nearly so or bins `y`. If `is_label`, `x` holds level codes and is
    tested only for being `y` in bins, which gives "transform".
    """
    x, y = x[~np.isnan(x)], y[~np.isnan(x)]
    if len(x) < MIN_PAIRS or np.ptp(x) == 0 or np.ptp(y) == 0:
        return None
    if is_label:
        return "transform" if _is_binned_outcome(x, y) else None
    pearson, spearman = (
        abs(compute_correlation(x, y)),
        abs(compute_correlation(compute_fractional_ranks(x), compute_fractional_ranks(y))),
    )
    is_remeasurement = np.mean((x - y) ** 2) <= (1 - REMEASUREMENT_AGREEMENT) * y.var()
    if pearson >= EXACT_CORRELATION or (
        spearman >= EXACT_CORRELATION and len(np.unique(x)) >= MIN_MONOTONE_VALUES
    ):
        return "copy" if is_remeasurement else "transform"
    is_highly_correlated = pearson >= PERFECT_CORRELATION or (
        spearman >= PERFECT_CORRELATION and len(x) >= 2 * MIN_PAIRS
    )
    if is_remeasurement or is_highly_correlated:
        return AMBIGUOUS_LEAK
    # Numbered bins of the outcome are indistinguishable from dose groups with a strong effect.
    return AMBIGUOUS_LEAK if _is_binned_outcome(x, y) else None


def has_only_common_trend(x: Floats, y: Floats) -> bool:
    """Whether the time series `x` tracks `y` because both trend, and not because it is a function of `y`.

    Any two steadily rising series have a rank correlation near 1. Only a smooth function also preserves the ratio of
    each step to the previous one.
    """
    if (
        abs(compute_correlation(compute_fractional_ranks(y), np.arange(len(y), dtype=float)))
        < MIN_TREND_CORRELATION
    ):
        return False
    absolute_differences = np.abs(np.diff([x, y]))
    nonzero_mask = (absolute_differences[:, 1:] > 0).all(axis=0) & (absolute_differences[:, :-1] > 0).all(
        axis=0
    )
    if nonzero_mask.sum() < max(MIN_PAIRS, len(y) / 2):
        return False
    x_ratios, y_ratios = (
        absolute_differences[:, 1:][:, nonzero_mask] / absolute_differences[:, :-1][:, nonzero_mask]
    )
    return (
        compute_correlation(compute_fractional_ranks(x_ratios), compute_fractional_ranks(y_ratios))
        < MIN_STEP_CORRELATION
    )


def _is_binned_outcome(x: Floats, y: Floats) -> bool:
    """Return whether the values of `x` are bins of `y`: sorted by `y`, each value of `x` forms one contiguous run."""
    _, level_indices, counts = np.unique(x, return_inverse=True, return_counts=True)
    minority_count = len(x) - counts.max()
    # A bin contains several outcome values. One outcome per value of `x` indicates a subject's repeated rows.
    if (
        len(x) < MIN_ROWS_PER_LEVEL * len(counts)
        or minority_count < MIN_ROWS_PER_LEVEL
        or len(np.unique(y)) < 2 * len(counts)
    ):
        return False
    # Rounding can put a boundary value into both bins, so ties are ordered by the bins' means.
    order = np.lexsort(((np.bincount(level_indices, y) / counts)[level_indices], y))
    boundary_mask, gaps = np.diff(level_indices[order]) != 0, np.diff(y[order])
    # as a log
    log_arrangement_count = gammaln(len(x) + 1) - gammaln(counts + 1).sum() - gammaln(len(counts) + 1)
    if boundary_mask.sum() >= len(counts) or -log_arrangement_count >= np.log(LEAKAGE_ALPHA):
        return False
    # If many rows tie at a boundary, as at a floor of zero, the levels overlap.
    tied_count = np.isin(y, y[order][1:][boundary_mask & (gaps == 0)]).sum()
    # Bin boundaries have typical gaps, whereas natural clusters are separated by the widest gaps.
    return bool(
        tied_count <= MAX_TIED_FRACTION * minority_count
        and np.median(gaps[boundary_mask]) <= gaps[~boundary_mask].max() * (1 + 1e-9)
    )


NEAR_PERFECT_AGREEMENT = 0.99
MIN_NONZERO_FRACTION = 0.9
MIN_ROWS_PER_CLASS = 20  # with fewer, a strong predictor may split the classes by luck
MAX_THRESHOLD_GAP = 0.1  # in standard deviations: natural classes that never overlap are further apart


def detect_binary_leak(x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
    """Return how the column `x` leaks the 0/1 outcome `y`, or None.

    Tests whether `x` is observed for only one class, determines the class, is zero for exactly one class,
    is almost perfectly correlated with `y`, or was thresholded to define `y`. If `is_label`, `x` holds
    level codes and only the first two tests apply.
    """
    observed_mask = ~np.isnan(x)
    for class_mask in (y == 1, y == 0):
        observed_in_class, observed_in_other = observed_mask[class_mask], observed_mask[~class_mask]
        # Missing for one class and commonly observed in the other, beyond chance.
        if (
            observed_in_other.mean() <= 1 - NEAR_PERFECT_AGREEMENT
            and (1 - observed_in_class.mean()) ** len(observed_in_other)
            < LEAKAGE_ALPHA
            > class_mask.mean() ** observed_in_class.sum()
        ):
            return "filled_for_one_class"
    x, y = x[observed_mask], y[observed_mask]
    if min(y.sum(), len(y) - y.sum()) < MIN_ROWS_PER_LEVEL:
        return None
    _, level_indices, counts = np.unique(x, return_inverse=True, return_counts=True)
    event_counts = np.bincount(level_indices, y)
    misclassified_count = np.minimum(event_counts, counts - event_counts).sum()
    separates_perfectly = misclassified_count <= 2 * (1 - NEAR_PERFECT_AGREEMENT) * min(
        y.sum(), len(y) - y.sum()
    )
    one_class_constant = any(np.ptp(x[y == value]) == 0 for value in (0, 1))
    is_categorical = len(counts) * MIN_ROWS_PER_LEVEL <= len(x) and (is_label or len(counts) == 2)
    if separates_perfectly and (is_categorical or one_class_constant):
        return "copy" if len(counts) == 2 else "determines_class"
    if is_label:
        return None
    if any(_is_zero_for_class(x[y == value], x[y != value]) for value in (0, 1)):
        return "zero_for_one_class"
    return (
        "transform"
        if abs(compute_correlation(x, y)) >= NEAR_PERFECT_AGREEMENT
        else "cut"
        if _is_thresholded(x, y)
        else None
    )


def is_grouping(x: Floats, y: Floats) -> bool:
    """Return whether `x` merges levels of `y`: each level index in `y` has one value of `x`, up to a few errors.

    Rows where `x` is NaN are ignored.
    """
    is_observed = ~np.isnan(x)
    _, value_indices, value_counts = np.unique(x[is_observed], return_inverse=True, return_counts=True)
    levels, level_indices = np.unique_inverse(y[is_observed])
    if not 1 < len(value_counts) < len(levels):
        return False
    counts = np.zeros((len(value_counts), len(levels)))
    np.add.at(counts, (value_indices, level_indices), 1)
    minority_count = value_counts.sum() - value_counts.max()
    error_count = value_counts.sum() - counts.max(axis=0).sum()
    return bool(
        minority_count >= MIN_ROWS_PER_LEVEL
        and error_count <= 2 * (1 - NEAR_PERFECT_AGREEMENT) * minority_count
    )


def _is_zero_for_class(class_values: Floats, other_values: Floats) -> bool:
    """Return whether `class_values` are all zero while `other_values` are varied and mostly nonzero."""
    has_many_values = len(np.unique(other_values)) >= MIN_ROWS_PER_CLASS
    return bool(
        len(class_values) >= MIN_ROWS_PER_CLASS
        and not class_values.any()
        and np.mean(other_values != 0) >= MIN_NONZERO_FRACTION
        and has_many_values
    )


def _is_thresholded(x: Floats, y: Floats) -> bool:
    """Whether the classes were defined by a threshold on x, as low birth weight is by birth weight."""
    lower, upper = sorted((x[y == 0], x[y == 1]), key=lambda class_values: float(class_values.mean()))
    if (gap := upper.min() - lower.max()) <= 0:
        return False
    resolution = np.median(np.diff(np.unique(x))) * (1 + 1e-9)  # of a score in whole points, say
    return bool(
        min(len(lower), len(upper)) >= MIN_ROWS_PER_CLASS
        and gap <= max(MAX_THRESHOLD_GAP * x.std(), resolution)
    )
