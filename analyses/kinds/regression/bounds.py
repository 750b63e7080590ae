"""The floor and ceiling of a bounded outcome, detected from its values."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.weighted import (
    compute_weighted_mean,
    compute_weighted_quantiles,
    compute_weighted_variance,
)
from fitbrief.analyses.model.formula import Formula

MIN_ROWS_AT_LIMIT = 5
# An unbounded distribution that expects this many rows beyond a limit has none there with probability e^-3, or 5%.
MIN_EXPECTED_BEYOND = 3
SCALE_MAXIMA = (1.0, 100.0)  # proportions and percentages
TAIL_FRACTION = 0.05
LOG_ROUNDING = 1e-14  # so that exp(log(limit)) reaches the limit


@dataclass(frozen=True)
class OutcomeBounds:
    floor: float | None = None
    ceiling: float | None = None

    def clip_formula(self, formula: Formula) -> Formula:
        """Return `formula`, whose link is identity or log, with its sum limited to these bounds."""
        floor, cap = self.floor, self.ceiling
        if formula.link == "log":
            floor = float(np.log(floor)) - LOG_ROUNDING if floor else None
            cap = float(np.log(cap)) + LOG_ROUNDING if cap else None
        caps = [value for value in (cap, formula.cap) if value is not None]
        return replace(formula, floor=floor, cap=min(caps, default=None))


def find_bounds(
    y: Floats, groups: Indices, trending: bool = False, frequencies: Floats | None = None
) -> OutcomeBounds:
    """Return the limits at which the distribution of `y` is truncated.

    A limit is either an extreme value with a point mass, or the end of a standard scale: 0, 1 or 100. A `trending`
    series passes round numbers over time, so it gets no ceiling from a standard scale.
    """
    low, high = float(y.min()), float(y.max())
    if low == high:
        return OutcomeBounds()
    floor = low if _has_mass_at_maximum(-y, groups, frequencies) else None
    ceiling = high if _has_mass_at_maximum(y, groups, frequencies) else None
    if low >= 0 and ceiling is None and not trending:
        max_plausible_ceiling = 2 * high - compute_weighted_quantiles(y, 1 - TAIL_FRACTION, frequencies)
        ceiling = next(
            (
                scale_maximum
                for scale_maximum in SCALE_MAXIMA
                if high <= scale_maximum <= max_plausible_ceiling
                and _is_truncated_at(y, scale_maximum, frequencies)
            ),
            None,
        )
    if low >= 0 and floor is None and (ceiling is not None or _is_truncated_at(-y, 0, frequencies)):
        floor = 0.0
    return OutcomeBounds(floor, ceiling)


def _has_mass_at_maximum(y: Floats, groups: Indices, frequencies: Floats | None) -> bool:
    """Whether the counts of the two largest values, extrapolated geometrically, expect rows at a larger one."""
    values = np.unique(y)[-2:]
    inner_count, end_count = (count_rows(y == value, frequencies) for value in values)
    return bool(
        end_count >= MIN_ROWS_AT_LIMIT
        and end_count**2 / inner_count >= MIN_EXPECTED_BEYOND
        and count_distinct(groups[y == values[-1]]) >= MIN_CELL_SIZE
    )


def _is_truncated_at(y: Floats, limit: float, frequencies: Floats | None) -> bool:
    """Whether a normal distribution with the mean and variance of `y` expects rows above `limit`."""
    z = (compute_weighted_mean(y, frequencies) - limit) / compute_weighted_variance(y, frequencies) ** 0.5
    return bool(count_rows(np.arange(len(y)), frequencies) * ndtr(z) >= MIN_EXPECTED_BEYOND)
