"""Partial dependence curves of a formula, and their segmentation into trends that the report describes."""

from collections.abc import Collection
from copy import replace
from functools import cache
from itertools import groupby
from typing import Literal

import numpy as np

from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.records import Floats, Indices, Real, Record
from fitbrief.analyses.core.weighted import compute_weighted_mean, select_weights
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, Product, TransformedColumns
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.links import Link
from fitbrief.data.table import Table

GRID_SIZE = 41
MAX_AVERAGED_ROWS = 2000
TAIL_FRACTION = 0.01  # fraction of rows omitted from each end of the plotted range
MIN_SEGMENT_FRACTION = 0.12  # of the curve's range: a segment that changes less is not described
MAX_FLAT_SLOPE = 0.25  # as a fraction of the curve's range divided by the range of x
MAX_LEVEL_RATIO = 1.25  # a segment with a larger ratio is not "level", whatever the curve's range
MIN_SLOPE_RATIO = 2.0  # ratio of slopes at which a monotone curve is described as two segments

Trend = Literal["rises", "falls", "level", "jumps", "drops", "steepens", "eases"]
STEP_TRENDS = ("jumps", "drops")


class CurveSegment(Record):
    """A segment of a curve with one `trend`, from the previous segment's `end` to this `end`.

    For "jumps" and "drops", the discontinuity is just above `end`.
    """

    trend: Trend
    end: float
    effect: Real = np.nan  # change across a "level" segment, on the reported scale


class PartialDependence:
    """Partial dependence of a formula's linear predictor, averaged over the given rows (Friedman, 2001).

    `sample_weight`, if given, has an element for each row of `table`.
    """

    def __init__(
        self, formula: Formula, table: Table, row_indices: Indices, sample_weight: Floats | None = None
    ) -> None:
        transformed = TransformedColumns(formula.inputs, table, row_indices)
        weights = select_weights(sample_weight, row_indices)
        self.formula, self.mean = (
            formula,
            cache(
                lambda basis_functions: compute_weighted_mean(transformed.encode([basis_functions]), weights)
            ),
        )

    def compute_effect(self, names: Collection[str], cases: Table) -> Floats:
        """Return the centred partial dependence on the inputs `names`, at their values in each row of `cases`."""
        transformed = TransformedColumns(
            (column_spec for column_spec in self.formula.inputs if column_spec.name in names), cases
        )
        total = np.zeros(transformed.row_count)
        for feature, coefficient in zip(self.formula.features, self.formula.coefficients, strict=True):
            if selected := tuple(
                basis_function for basis_function in feature.parts if basis_function.input in names
            ):
                remaining: Product = tuple(
                    basis_function for basis_function in feature.parts if basis_function.input not in names
                )
                total += (
                    coefficient
                    * (transformed.encode([selected])[0] - self.mean(selected))
                    * self.mean(remaining)
                )
        return total

    def make_marginal_formula(self, name: str) -> Formula:
        """Return the formula's terms in the input `name`, with the other factors of each product at their mean."""
        features, coefficients = [], []
        for feature, coefficient in zip(self.formula.features, self.formula.coefficients, strict=True):
            if selected := tuple(
                basis_function for basis_function in feature.parts if basis_function.input == name
            ):
                features.append(replace(feature, parts=selected))
                coefficients.append(
                    coefficient * self.mean(tuple(p for p in feature.parts if p.input != name))
                )
        return replace(self.formula, features=tuple(features), coefficients=tuple(coefficients))


def get_basis_functions(formula: Formula, name: str) -> list[BasisFunction]:
    """Return every basis function of the input `name` in the features of `formula`."""
    return [
        basis_function
        for feature in formula.features
        for basis_function in feature.parts
        if basis_function.input == name
    ]


def get_knots(basis_functions: Collection[BasisFunction], *shapes: str) -> list[float]:
    """Return the sorted distinct knots of the `basis_functions` whose shape is in `shapes`."""
    return sorted({basis_function.at for basis_function in basis_functions if basis_function.shape in shapes})


def make_grid(column_spec: ColumnSpec, basis_functions: Collection[BasisFunction], x: Floats) -> Floats:
    """Return the ascending values at which to plot a numeric input with the observed values `x`.

    The grid spans the central 98% of `x`, or all of it if a knot lies outside that, and includes each knot and both
    sides of each step. An integer input with a short range gets its integers.
    """
    knots, step_knots = (
        get_knots(basis_functions, "above", "below"),
        get_knots(basis_functions, "over", "upto"),
    )
    low, high = np.quantile(x, [TAIL_FRACTION, 1 - TAIL_FRACTION], method="nearest")
    if low == high or not all(low <= knot < high for knot in (*knots, *step_knots)):
        low, high = x.min(), x.max()
    low, high = np.clip(round_range(np.array([low, high])), column_spec.floor, column_spec.ceiling)
    if (x % 1 == 0).all() and high - low < GRID_SIZE:
        return np.arange(np.ceil(low), high + 0.5)
    above_steps = np.array(step_knots) + 1e-6 * (high - low)
    return np.unique(
        np.clip(np.r_[np.linspace(low, high, GRID_SIZE), knots, step_knots, above_steps], low, high)
    )


def round_breakpoint(value: float, x: Floats) -> float:
    """Round `value` to a twentieth of the range of `x` or finer, and to at least 2 digits if `x` is positive."""
    scale = min(np.ptp(x) / 2 or 1, abs(value) if x.min() > 0 and value else np.inf)
    return round(float(value), 1 - int(np.floor(np.log10(scale)))) + 0.0


def split_curve(
    x: Floats, effect: Floats, basis_functions: Collection[BasisFunction], link_function: Link
) -> list[CurveSegment]:
    """Split the curve (`x`, `effect`) into its main trends, from left to right; empty if it is constant.

    `basis_functions` supply the knots and steps, and `link_function` the scale on which effects are reported.
    """
    if not (effect_range := np.ptp(effect)):
        return []
    is_ratio = link_function.effect != "difference"
    max_level_range = min(
        MIN_SEGMENT_FRACTION * effect_range, np.log(MAX_LEVEL_RATIO) if is_ratio else np.inf
    )
    runs = _find_runs(x, effect, basis_functions)
    # Test a "level" run over its full described extent, which includes the small runs that were dropped.
    starts = [0, *(end for _, end in runs[:-1])]
    for index, ((trend, end), start) in enumerate(zip(runs, starts, strict=False)):
        if trend == "level":
            end = len(x) - 1 if index == len(runs) - 1 else end
            if np.ptp(effect[start : end + 1]) > max_level_range:
                trend = "rises" if effect[end] > effect[start] else "falls"
            runs[index] = trend, end
    knots, segments, start = get_knots(basis_functions, "above", "below", "over", "upto"), [], 0
    for trend, end in _merge_runs(runs):
        end_value = x[end - (trend in STEP_TRENDS)]
        change = (
            link_function.to_reported_scale(effect[[end]] - effect[start])[0] if trend == "level" else np.nan
        )
        segments.append(
            CurveSegment(
                trend=trend,
                end=end_value if end_value in knots else round_breakpoint(end_value, x),
                effect=change,
            )
        )
        start = end
    if len(segments) == 1 and segments[0].trend in ("rises", "falls") and len(x) > 2:
        return _split_at_slope_change(segments[0], x, effect, knots)
    return segments


def _find_runs(
    x: Floats, effect: Floats, basis_functions: Collection[BasisFunction]
) -> list[tuple[Trend, int]]:
    """Return the trend and the last index in `x` of each run that is large enough to describe."""
    effect_range, differences = np.ptp(effect), np.diff(effect)
    is_step = np.isin(
        np.arange(len(differences)), x.searchsorted(get_knots(basis_functions, "over", "upto"), "right") - 1
    )
    # A logarithm flattens on a linear axis but never levels off, so its slope is also measured on its own scale.
    scales = [x, *(np.log(x - knot) for knot in get_knots(basis_functions, "log") if x[0] > knot)]
    is_steep = np.any(
        [np.abs(differences / np.diff(u)) * np.ptp(u) > MAX_FLAT_SLOPE * effect_range for u in scales], axis=0
    )
    directions = np.where(differences > 0, "rises", "falls")
    trends = np.where(is_steep, directions, "level")
    trends = np.where(is_step & (len(x) > 2), np.where(differences > 0, "jumps", "drops"), trends)
    runs = []
    for trend, run in groupby(range(len(differences)), trends.tolist().__getitem__):
        indices = list(run)
        start, end = indices[0], indices[-1] + 1
        width_fraction, height_fraction = (
            (x[end] - x[start]) / np.ptp(x),
            abs(effect[end] - effect[start]) / effect_range,
        )
        if (width_fraction if trend == "level" else height_fraction) >= MIN_SEGMENT_FRACTION:
            runs.append((trend, start + 1 if trend in STEP_TRENDS else end))
    return _merge_runs(runs)


def _merge_runs(runs: list[tuple[Trend, int]]) -> list[tuple[Trend, int]]:
    """Merge adjacent runs with the same trend. Steps stay separate."""
    return [
        list(group)[-1] for _, group in groupby(runs, lambda run: run if run[0] in STEP_TRENDS else run[0])
    ]


def _split_at_slope_change(
    segment: CurveSegment, x: Floats, effect: Floats, knots: list[float]
) -> list[CurveSegment]:
    """Split a monotone `segment` where it is furthest from its chord, if the slopes differ by MIN_SLOPE_RATIO."""
    k = 1 + int(np.abs(effect - np.interp(x, x[[0, -1]], effect[[0, -1]]))[1:-1].argmax())
    left_slope, right_slope = np.abs(np.diff(effect[[0, k, -1]]) / np.diff(x[[0, k, -1]]))
    if max(left_slope, right_slope) < MIN_SLOPE_RATIO * min(left_slope, right_slope):
        return [segment]
    first = CurveSegment(trend=segment.trend, end=x[k] if x[k] in knots else round_breakpoint(x[k], x))
    return [first, CurveSegment(trend="steepens" if right_slope > left_slope else "eases", end=segment.end)]
