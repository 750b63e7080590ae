"""What a formula with `points` implies: each column's answers, the possible totals, and their risks."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import ColumnSpec, DesignSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval


@dataclass(frozen=True)
class Answer:
    """A set of one column's values that all earn `points`. A range is (`low`, `high`], and may be infinite."""

    form: Literal["range", "levels", "spike", "missing"]
    points: int
    low: float = -np.inf
    high: float = np.inf
    levels: tuple[str, ...] = ()


def list_answers(formula: Formula, spec: ColumnSpec) -> list[Answer]:
    """Return the answers that partition the values of the input `spec`. A number's last is for a missing value."""
    is_term_feature = np.array([feature.term == spec.name for feature in formula.features])

    def compute_points(values: Sequence[float]) -> list[int]:
        X = formula.encode(formula.make_reference_table(len(values), {spec.name: values}))
        return list(map(int, X @ (is_term_feature * formula.points)))

    if spec.levels:
        level_points = dict(zip(spec.levels, compute_points(range(len(spec.levels))), strict=True))
        return [
            Answer("levels", points, levels=tuple(k for k in spec.levels if level_points[k] == points))
            for points in sorted(set(level_points.values()))
        ]
    conditions = (feature.parts[0] for feature in formula.features if feature.term == spec.name)
    cutoffs = sorted({condition.at for condition in conditions if condition.shape in ("over", "upto")})
    bands = list(pairwise([-np.inf, *cutoffs, np.inf]))
    # Any value in a band represents it, except the spike.
    values = [float(np.nextafter(high, low)) if high == spec.spike else high for low, high in bands]
    answers = [
        Answer("range", p, low, high) for p, (low, high) in zip(compute_points(values), bands, strict=True)
    ]
    if spec.spike is not None:
        answers.append(Answer("spike", compute_points([spec.spike])[0]))
    return [*answers, Answer("missing", compute_points([np.nan])[0])]


def list_totals(formula: Formula) -> list[int]:
    """Return every total that some combination of answers gives, ascending."""
    totals = {0}
    for spec in formula.inputs:
        answers = list_answers(formula, spec)
        totals = {total + answer.points for total in totals for answer in answers}
    return sorted(totals)


def collapse_to_total(formula: Formula) -> Formula:
    """Return `formula` for a design matrix whose only column is the total."""
    collapsed = formula.with_coefficients(
        formula.intercepts, formula.coefficient_matrix[:1] / formula.points[0]
    )
    return replace(collapsed, points=(1,)).with_design(DesignSpec(formula.inputs, formula.features[:1]))


def expand_interval(interval: Interval, formula: Formula, X: Floats) -> Interval:
    """Return `interval`, which was fitted to the totals of the design matrix `X`, for that matrix's columns."""
    assert interval.covariance is not None
    to_total = np.array([[1, *[0] * len(formula.points)], [0, *formula.points]])
    covariance, bias = to_total.T @ interval.covariance @ to_total, np.array(interval.bias) @ to_total
    return replace(interval, covariance=covariance, centre=X.mean(axis=0), bias=tuple(bias.tolist()))


def predict_totals(
    formula: Formula, interval: Interval, totals: Sequence[int]
) -> tuple[Floats, Floats, Floats]:
    """Return the risk and its bounds at each of `totals`. These depend on a design row only through its total."""
    points = np.array(formula.points)
    return interval.predict_with_bounds(formula, np.outer(totals, points / (points @ points)))
