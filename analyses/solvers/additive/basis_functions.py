"""The candidate basis functions of each column. They do not depend on the outcome."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_fit import list_basis_functions
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, Product, TransformedColumns
from fitbrief.analyses.design.periodic import detect_period, sort_calendar_levels

MAX_KNOTS = 14
ROWS_PER_KNOT = 15
TAIL_QUANTILE = 0.02  # a further knot this far from each end
MIN_ROWS_BEYOND_KNOT = 10
MAX_SINGLE_LEVELS = 30  # the most frequent; rarer levels enter only in pools
MIN_RATIO_FOR_LOG = 3.0  # max / min; over a smaller range, a log is nearly linear
HARMONICS = (1, 2)
PHASE_COUNT = 12  # per half period, which suffices, as a coefficient may be negative


class SortedSample:
    """Values in ascending order, with frequency weights. A rank counts each value as often as its weight."""

    def __init__(self, values: Floats, sample_weight: Floats | None) -> None:
        self.values = np.sort(values)
        self.weights = np.ones(len(values)) if sample_weight is None else sample_weight[np.argsort(values)]
        self._cumulative = np.concatenate([[0], self.weights.cumsum()])
        self.total_weight = float(self._cumulative[-1])

    def get_order_statistics(self, ranks: ArrayLike) -> Any:
        """Return the values at `ranks`, which count from 0 and are rounded down."""
        integer_ranks = np.floor(np.asarray(ranks, float))
        value_indices = np.searchsorted(self._cumulative[1:-1], integer_ranks, "right")
        return self.values[value_indices]

    def compute_cumulative_weight(self, limits: ArrayLike) -> Any:
        """Return the total weight of the values that are at most each of `limits`."""
        return self._cumulative[self.values.searchsorted(np.asarray(limits), "right")]


def is_nonlinear(product: Product) -> bool:
    """Return whether `product` is an interaction or a nonlinear function, rather than a linear term or an indicator."""
    return len(product) > 1 or product[0].is_nonlinear


def is_indicator(basis_function: BasisFunction) -> bool:
    return bool(basis_function.levels) or basis_function.spike or basis_function.shape == "blank"


def is_linear(basis_function: BasisFunction) -> bool:
    return not (is_indicator(basis_function) or basis_function.is_nonlinear)


def make_interaction(*parts: BasisFunction) -> Product:
    """Return the product of `parts` sorted by column name, so that equal products compare equal."""
    return tuple(sorted(parts, key=lambda basis_function: basis_function.input))


def make_candidates(
    columns: TransformedColumns, transform: str = "auto", sample_weight: Floats | None = None
) -> tuple[list[BasisFunction], list[BasisFunction]]:
    """Return the linear model's basis functions, and all candidates for the search, by column, shape and knot."""
    linear_terms: list[BasisFunction] = []
    candidates: list[BasisFunction] = []
    for name, column_spec in columns.inputs.items():
        x, column_terms, nonlinear_terms = columns.values[name], list[BasisFunction](), list[BasisFunction]()
        if column_spec.scores:
            column_terms = list_basis_functions(column_spec)
        elif column_spec.levels:
            column_terms = [
                *_make_level_indicators(column_spec, x, sample_weight),
                *_generate_calendar_ranges(column_spec),
            ]
        else:
            missing, spike = np.isnan(raw := columns.get_raw_column(name)), raw == column_spec.spike
            observed = ~(missing | spike)
            sample = SortedSample(x[observed], None if sample_weight is None else sample_weight[observed])
            missing_count = missing.sum() if sample_weight is None else sample_weight[missing].sum()
            if sample.total_weight and sample.values[0] < sample.values[-1]:
                column_terms, nonlinear_terms = _make_numeric_candidates(column_spec, sample, transform)
            column_terms += [BasisFunction(name, spike=True)] * (column_spec.spike is not None)
            column_terms += [BasisFunction(name, shape="blank")] * (
                min(float(missing_count), sample.total_weight) >= MIN_CELL_SIZE
            )
        linear_terms += column_terms + [
            BasisFunction(name, spline=k) for k in range(1, len(column_spec.knots) - 1)
        ]
        candidates += column_terms + nonlinear_terms
    return linear_terms, candidates


def _make_level_indicators(
    column_spec: ColumnSpec, codes: Floats, sample_weight: Floats | None
) -> list[BasisFunction]:
    """Return an indicator per frequent level (one if binary). With no reference level, shrinkage is towards
    the mean.
    """
    counts = np.bincount(codes.astype(np.intp), sample_weight, minlength=len(column_spec.levels))
    order = np.argsort(-counts, kind="stable")[:MAX_SINGLE_LEVELS]
    if len(counts) == 2:
        order = order[order != column_spec.levels.index(column_spec.reference)]
    return [
        BasisFunction(column_spec.name, (column_spec.levels[k],)) for k in order if counts[k] >= MIN_CELL_SIZE
    ]


def _generate_calendar_ranges(column_spec: ColumnSpec) -> Iterator[BasisFunction]:
    """Yield an indicator for each cyclic range of months or weekdays, up to half the period."""
    order = sort_calendar_levels(column_spec.levels)
    for length in range(2, len(order) // 2 + 1):
        for start in range(len(order)):
            yield BasisFunction(column_spec.name, (*order, *order)[start : start + length])


def _make_numeric_candidates(
    column_spec: ColumnSpec, sample: SortedSample, transform: str
) -> tuple[list[BasisFunction], list[BasisFunction]]:
    """Return a numeric column's linear and nonlinear candidate basis functions, as two lists."""
    values, count = sample.values, sample.total_weight
    std = np.sqrt((values - values @ sample.weights / count) ** 2 @ sample.weights / count)
    name, low = column_spec.name, min(values[0], np.inf if column_spec.floor is None else column_spec.floor)
    linear_terms = [BasisFunction(name, at=round_to_resolution(sample.get_order_statistics(count / 2), std))]
    if np.count_nonzero(np.diff(values)) < 2 or column_spec.knots:
        return linear_terms, []
    nonlinear_terms = []
    if transform == "log" and low > 0:
        linear_terms = [BasisFunction(name, shape="log")]
    elif transform != "none" and low >= 0 and values[-1] > MIN_RATIO_FOR_LOG * values[0]:
        zero_count = sample.compute_cumulative_weight(0)
        first_decile = max(
            sample.get_order_statistics(zero_count + (count - zero_count) / 10), values[values > 0][0]
        )
        nonlinear_terms.append(
            BasisFunction(name, shape="log", at=0.0 if low else -float(f"{first_decile:.1g}"))
        )
    knots = choose_knots(sample)
    nonlinear_terms += [BasisFunction(name, shape="above", at=at) for at in knots if values[0] < at]
    nonlinear_terms += [BasisFunction(name, shape="below", at=at) for at in knots if values[0] < at]
    nonlinear_terms += [BasisFunction(name, shape="over", at=at) for at in knots]
    if period := detect_period(name, values, sample.weights):
        for harmonic_period in (period / k for k in HARMONICS):
            peaks = sorted(
                {
                    round_to_resolution(
                        harmonic_period * k / (2 * PHASE_COUNT), harmonic_period / (2 * PHASE_COUNT)
                    )
                    for k in range(PHASE_COUNT)
                }
            )
            nonlinear_terms += [
                BasisFunction(name, shape="wave", at=at, period=harmonic_period) for at in peaks
            ]
    return linear_terms, nonlinear_terms


def round_to_resolution(value: float, resolution: float) -> float:
    """Round `value` to a multiple of the largest power of ten that is at most `resolution`."""
    return round(float(value), -math.floor(math.log10(resolution))) + 0.0  # no minus zero


def choose_knots(sample: SortedSample, density: int = 1) -> list[float]:
    """Return rounded knots near evenly spaced quantiles of `sample`, or its distinct values if there are few."""
    count = density * min(MAX_KNOTS, int(sample.total_weight // ROWS_PER_KNOT))
    knots = np.unique(sample.values)
    if len(knots) > count + 2:
        quantile_levels = np.r_[TAIL_QUANTILE, np.linspace(0, 1, count + 2)[1:-1], 1 - TAIL_QUANTILE]
        knots = np.unique(sample.get_order_statistics(quantile_levels * (sample.total_weight - 1)))
        if len(knots) > 1:
            gaps = np.diff(knots)
            nearest_gaps = np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]])
            rounded_knots = list(map(round_to_resolution, knots, nearest_gaps, strict=False))
            knots = np.unique(rounded_knots)
    count_below = sample.compute_cumulative_weight(knots)
    return list(
        knots[np.minimum(count_below, sample.total_weight - count_below) >= MIN_ROWS_BEYOND_KNOT].tolist()
    )
