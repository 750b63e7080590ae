"""The geometry of a nomogram."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby, product
from math import prod

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.links import LogitLink
from fitbrief.analyses.model.partial_dependence import get_basis_functions, get_knots
from fitbrief.analyses.model.prediction import get_training_range
from fitbrief.analyses.prediction_tools.scales import (
    PositionFunction,
    Scale,
    compute_input_effect,
    compute_reference_eta,
    group_levels_by_effect,
    make_position_function,
)
from fitbrief.analyses.prediction_tools.ticks import generate_round_steps, list_multiples

MAX_AXIS_POINTS = 100  # of the nomogram's longest scale
MAX_TERMS = 10
MAX_LINES = 26  # that fit a page; a factor takes one for every three of its levels
CURVE_SAMPLE_COUNT = 401  # for locating a curve's turning points
MAX_MODERATOR_VALUES = 5  # values of a numeric moderator at which an interacting input's scale is drawn
MIN_OUTCOME_SCALE_FRACTION = 0.25  # of the total-points scale; a shorter one fits too few labels
NONLINEAR_SHAPES = ("above", "below", "over", "upto", "wave")


@dataclass(frozen=True)
class Axis:
    """One input's points in a nomogram: a scale per monotone segment, or the points of a factor's levels."""

    input: str
    fixed_values: dict[str, float | str]  # the values of the inputs that it interacts with
    scales: list[Scale]
    levels: dict[tuple[str, ...], float]
    spike: tuple[float, float] | None = None  # the spike value and its points
    # ranges whose points do not change
    flat_ranges: dict[tuple[float, float], float] = field(default_factory=dict)


@dataclass(frozen=True)
class Nomogram:
    axes: list[Axis]
    max_total_points: float  # points in total
    outcome: Scale  # positioned by total points
    cuts: dict[int, Scale] = field(default_factory=dict)  # P(grade >= k), keyed by the grade index k


def make_nomogram(formula: Formula, not_negative: bool = False) -> Nomogram | None:
    """Lay out the nomogram of `formula`; `not_negative` truncates the outcome scale at 0.

    Return None if it has several linear predictors or does not fit a page, if the outcome scale is too
    short to read, or if its only input has two levels.
    """
    # Predict a rate, because an exposure's scale would dominate the others. Strata get a scale like any factor.
    formula = replace(formula, strata="").without_exposure
    if formula.random_effects:  # the mean over them is not the inverse link of the total
        return None
    if formula.others or not 0 < len(formula.terms) <= MAX_TERMS:
        return None
    groups = _group_interacting_inputs(formula)
    if [[len(column_spec.levels) for column_spec in group] for group in groups] == [[2]]:
        return None
    line_counts = [
        max(len(primary.levels) / 3, 1 + (primary.spike is not None))
        * prod(len(_choose_moderator_values(i)) for i in moderators)
        for primary, *moderators in groups
    ]
    # A reader cannot interpolate between two scales across a moderator's knot.
    if sum(line_counts) > MAX_LINES or any(
        _get_input_knots(formula, column_spec, *NONLINEAR_SHAPES)
        for _, *moderators in groups
        for column_spec in moderators
    ):
        return None
    sign, curves, effect_ranges = formula.link_function.direction, [], []
    for primary, *moderators in groups:
        x = (
            np.arange(len(primary.levels), dtype=float)
            if primary.levels
            else _make_sample_grid(formula, primary)
        )
        combinations = [
            dict(zip((i.name for i in moderators), c, strict=True))
            for c in product(*map(_choose_moderator_values, moderators))
        ]
        all_values = x if primary.spike is None else np.r_[x, primary.spike]
        effects = sign * np.array(
            [
                compute_input_effect(formula, primary.name, fixed_values, all_values)
                for fixed_values in combinations
            ]
        )
        curves += [(primary, fixed_values, x, effects.min()) for fixed_values in combinations]
        effect_ranges.append((effects.min(), effects.max()))
    min_effects, max_effects = np.array(effect_ranges).T
    eta_per_point = sign * (max_effects - min_effects).max() / MAX_AXIS_POINTS
    eta_origin, max_total_points = (
        compute_reference_eta(formula) + sign * min_effects.sum(),
        (max_effects - min_effects).sum() / abs(eta_per_point),
    )

    axes = []
    for column_spec, fixed_values, x, min_effect in curves:
        to_position = make_position_function(
            partial(compute_input_effect, formula, column_spec.name, fixed_values),
            sign * min_effect,
            eta_per_point,
        )
        displayed_values = {
            name: _to_display_value(formula.get_column_spec(name), value)
            for name, value in fixed_values.items()
        }
        if column_spec.levels:
            axes.append(
                Axis(
                    column_spec.name,
                    displayed_values,
                    [],
                    group_levels_by_effect(column_spec, to_position(x)),
                )
            )
        else:
            spike = (
                None
                if column_spec.spike is None
                else (column_spec.spike, float(to_position(np.array([column_spec.spike]))[0]))
            )
            scales, flat_ranges = _split_monotone_segments(
                x,
                to_position,
                _is_integer_valued(column_spec),
                _get_input_knots(formula, column_spec, "over", "upto"),
            )
            axes.append(Axis(column_spec.name, displayed_values, scales, {}, spike, flat_ranges))
    if (
        sum(max(len(axis.scales) + bool(axis.flat_ranges), 1) for axis in axes) + len(formula.cutpoints)
        > MAX_LINES
    ):
        return None
    low, high = formula.link_function.compute_display_range(
        formula.invert(eta_origin + eta_per_point * np.linspace(0, max_total_points, CURVE_SAMPLE_COUNT))
    )
    low = max(low, 0) if not_negative else low
    outcome = Scale(
        low, high, make_position_function(formula.link_function.apply_link, eta_origin, eta_per_point)
    )
    grade_scales = {}
    for k, cutpoint in enumerate(formula.cutpoints, 1):
        probabilities = LogitLink().invert(
            eta_origin - cutpoint + eta_per_point * np.array([0, max_total_points])
        )
        grade_scales[k] = Scale(
            *LogitLink().compute_display_range(probabilities),
            make_position_function(LogitLink().apply_link, eta_origin - cutpoint, eta_per_point),
        )
    return (
        Nomogram(axes, max_total_points, outcome, grade_scales)
        if np.ptp(outcome.end_positions) >= MIN_OUTCOME_SCALE_FRACTION * max_total_points
        else None
    )


def _group_interacting_inputs(formula: Formula) -> list[list[ColumnSpec]]:
    """Return the connected components of inputs under interactions. The first of each is drawn as the scale."""
    groups = [{column_spec.name} for column_spec in formula.inputs]
    for names in (
        {basis_function.input for basis_function in f.parts} for f in formula.features if len(f.parts) > 1
    ):
        joined = set[str]().union(*(group for group in groups if group & names))
        groups = [joined, *(group for group in groups if not group & names)]
    members = (
        [column_spec for column_spec in formula.inputs if column_spec.name in group] for group in groups
    )
    return [
        sorted(
            column_specs,
            key=lambda i: (
                bool(i.levels),
                not (i.knots or _get_input_knots(formula, i, *NONLINEAR_SHAPES)),
                -len(i.levels),
            ),
        )
        for column_specs in members
    ]


def _get_input_knots(formula: Formula, column_spec: ColumnSpec, *shapes: str) -> list[float]:
    return get_knots(get_basis_functions(formula, column_spec.name), *shapes)


def _is_integer_valued(column_spec: ColumnSpec) -> bool:
    """Return whether the input appears to be a count or a code. One quartile may be interpolated between integers."""
    fractional_count = sum(value % 1 != 0 for value in (column_spec.q1, column_spec.median, column_spec.q3))
    return fractional_count <= 1 and all(
        value % 1 == 0
        for value in (
            *get_training_range(column_spec),
            4 * column_spec.q1,
            4 * column_spec.q3,
            2 * column_spec.median,
        )
    )


def _choose_moderator_values(column_spec: ColumnSpec) -> list[float]:
    """Return the values at which to chart an interacting input: level indices, or round values over its range."""
    if column_spec.levels:
        return [float(k) for k in range(len(column_spec.levels))]
    low, high = get_training_range(column_spec)
    step = next(
        generate_round_steps(
            max((high - low) / (MAX_MODERATOR_VALUES - 1), 1 if _is_integer_valued(column_spec) else 0)
        )
    )
    values = [low, *list_multiples(low + step / 2, high - step / 2, step).tolist(), high]
    return values if column_spec.spike is None else sorted([*values, column_spec.spike])


def _to_display_value(column_spec: ColumnSpec, value: float) -> float | str:
    return column_spec.levels[int(value)] if column_spec.levels else value


def _make_sample_grid(formula: Formula, column_spec: ColumnSpec) -> Floats:
    """Return ascending values over the input's training range, including its knots, at which to evaluate it."""
    low, high = get_training_range(column_spec)
    if _is_integer_valued(column_spec) and high - low < CURVE_SAMPLE_COUNT:
        return np.arange(low, high + 1, dtype=np.float64)  # so that turning points are integers too
    x = np.linspace(low, high, CURVE_SAMPLE_COUNT)
    if column_spec.log:
        x[1:-1] = (
            np.geomspace(low + column_spec.log_shift, high + column_spec.log_shift, CURVE_SAMPLE_COUNT)[1:-1]
            - column_spec.log_shift
        )
    above_steps = np.array(_get_input_knots(formula, column_spec, "over", "upto")) + 1e-9 * (high - low)
    knots = np.clip(
        np.r_[_get_input_knots(formula, column_spec, *NONLINEAR_SHAPES[:-1]), above_steps], low, high
    )
    return np.union1d(x[(np.abs(x[:, None] - knots) > 1e-6 * (high - low)).all(axis=1)], knots)


def _split_monotone_segments(
    x: Floats, to_position: PositionFunction, is_integer: bool, step_knots: Sequence[float]
) -> tuple[list[Scale], dict[tuple[float, float], float]]:
    """Return a scale per monotone segment of `x`, and the points of each flat range. None crosses one of
    `step_knots`.
    """
    scales, flat_ranges = [], {}
    for segment in filter(len, np.split(x, x.searchsorted(step_knots, "right"))):
        points, start = to_position(segment), 0
        for trend, run in groupby(np.sign(np.diff(points).round(11)).tolist() or [0]):
            end = min(start + len(list(run)), len(segment) - 1)
            if trend:
                scales.append(Scale(float(segment[start]), float(segment[end]), to_position, is_integer))
            else:
                flat_ranges[float(segment[start]), float(segment[end])] = float(points[start])
            start = end
    return scales, flat_ranges
