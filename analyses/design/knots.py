"""Knot placement for restricted cubic splines."""

import numpy as np

from fitbrief.analyses.core.order_statistics import (
    compute_sorted_quantiles,
    select_order_statistics,
    sort_with_weights,
)
from fitbrief.analyses.core.records import Floats

KNOT_COUNT, OUTER_QUANTILE = 4, 0.05  # Harrell, Regression Modeling Strategies: quantiles from 0.05 to 0.95
MIN_TIED_FRACTION = 0.05  # of the values
SMALL_SAMPLE_SIZE, OUTER_KNOT_RANK = (
    100,
    5,
)  # in a smaller sample, the outer knots are the fifth values from the ends
MIN_KNOTS = 3


def choose_knots(x: Floats, sample_weight: Floats | None = None) -> tuple[float, ...]:
    """Return the knots that rms's rcs(x, 4) chooses, or quantiles of the distinct values if that gives fewer
    than three.

    The result is empty if `x` has fewer than four distinct values.
    """
    x, weights = sort_with_weights(x, sample_weight)
    distinct, starts = np.unique(x, return_index=True)
    if len(distinct) <= MIN_KNOTS:
        return ()
    weights = np.ones(len(x)) if weights is None else weights
    knots = (
        distinct[1:-1]
        if len(distinct) - 2 <= KNOT_COUNT
        else _choose_knots_with_ties(x, weights, distinct, np.add.reduceat(weights, starts) / weights.sum())
    )
    if len(knots) < MIN_KNOTS:
        knots = np.quantile(distinct, [0.1, 0.5, 0.9])
    return tuple(knots.tolist())


def _choose_knots_with_ties(x: Floats, weights: Floats, distinct: Floats, proportions: Floats) -> Floats:
    """Return knots for sorted `x`: one beside each heavily tied extreme, and the rest at quantiles of the
    other values.
    """
    is_tied_at_min, is_tied_at_max = (
        bool(proportions[end] >= MIN_TIED_FRACTION > proportions[1:-1].max()) for end in (0, -1)
    )
    kept_mask = (x > (distinct[1] if is_tied_at_min else -np.inf)) & (
        x < (distinct[-2] if is_tied_at_max else np.inf)
    )
    x, weights = x[kept_mask], weights[kept_mask]
    knot_count, size = KNOT_COUNT - is_tied_at_min - is_tied_at_max, round(weights.sum())
    levels = np.linspace(0.5 if knot_count == 2 else OUTER_QUANTILE, 1 - OUTER_QUANTILE, knot_count)
    knots = compute_sorted_quantiles(x, levels, weights)
    if len(np.unique(knots)) < min(knot_count, MIN_KNOTS):
        levels = np.linspace(OUTER_QUANTILE, 1 - OUTER_QUANTILE, 2 * knot_count)
        knots = compute_sorted_quantiles(x, levels, weights)
    if OUTER_KNOT_RANK <= size < SMALL_SAMPLE_SIZE:
        low, high = select_order_statistics(x, [OUTER_KNOT_RANK - 1, size - OUTER_KNOT_RANK], weights)
        if not is_tied_at_min:
            knots[0] = low
        if not is_tied_at_max:
            knots[knot_count - 1] = high
    return np.unique(np.r_[knots, [distinct[1]] * is_tied_at_min, [distinct[-2]] * is_tied_at_max])
