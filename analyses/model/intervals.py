"""Prediction intervals, and confidence intervals for individual predicted risks."""

from copy import replace
from typing import Literal

import numpy as np

from fitbrief.analyses.core.records import Array, Estimate, Floats, Record
from fitbrief.analyses.model.counts import compute_count_interval
from fitbrief.analyses.model.formula import Formula

ResidualIntervalForm = Literal["additive", "relative", "banded"]

DEFAULT_LEVEL = 0.9
COVERAGE_TOLERANCE, MAX_COVERAGE_SHORTFALL = 0.15, 0.03  # of the lower and the upper confidence limit


class Interval(Record):
    """The parameters of an interval around a prediction. Their meaning depends on `form`.

    - additive: prediction + `below` to prediction + `above`.
    - relative: prediction + |prediction| × `below` to prediction + |prediction| × `above`.
    - banded: additive, with offsets interpolated linearly between the (prediction, below, above) `knots`, and constant
      outside them.
    - logit, hazard: a confidence interval for a risk, from `below` to `above` standard errors of the linear predictor.
      The standard error comes from `covariance` (intercept, then features), or else is the constant `spread`.
      One bound then moves out by the linear function `bias`: the upper where that is positive, else the lower.
    - count: the central `level` interval of a negative binomial with dispersion `theta`, or of a Poisson if it is None.
    - grades: the central `level` interval of the predicted ordinal distribution.
    - classes: no interval; both bounds are the most probable class.
    """

    form: Literal[ResidualIntervalForm, "logit", "hazard", "count", "grades", "classes"]
    level: float = DEFAULT_LEVEL
    below: float = 0.0
    above: float = 0.0
    theta: float | None = None
    knots: tuple[tuple[float, float, float], ...] = ()
    # the training outcome was never negative, so the lower bound is clipped at 0
    not_negative: bool = False
    covariance: Array | None = None
    centre: Array | None = None  # subtracted from the features before `covariance` is applied
    spread: float = 0.0
    bias: tuple[float, ...] = ()  # the true linear predictor minus the formula's: intercept, then features
    coverage: Estimate | None = None  # cross-validated
    floor: float | None = None  # of a bounded outcome; the prediction and its interval are clipped to these
    ceiling: float | None = None
    # for each other horizon, what its baseline hazard adds to the variance of the headline's linear predictor
    horizon_variances: tuple[tuple[float, float], ...] = ()

    def at_horizon(self, horizon: float) -> Interval:
        """Return the interval of the risk by `horizon`, which must be in `horizon_variances`."""
        return self.add_variance(dict(self.horizon_variances)[horizon])

    def add_variance(self, variance: float) -> Interval:
        """Return this interval of a risk, with `variance` added to that of the intercept."""
        if self.covariance is None:
            return replace(self, spread=max(self.spread**2 + variance, 0.0) ** 0.5)
        covariance = self.covariance.copy()
        covariance[0, 0] += variance
        return replace(self, covariance=covariance)

    @property
    def has_verified_coverage(self) -> bool:
        """Whether cross-validated coverage is neither clearly below `level` nor possibly far below it."""
        return (
            self.coverage is not None
            and self.coverage.low >= self.level - COVERAGE_TOLERANCE
            and self.coverage.high >= self.level - MAX_COVERAGE_SHORTFALL
        )

    def compute_outcome_bounds(self, predicted: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper prediction bounds for each subject's outcome.

        `predicted` has shape (n,), or (n, levels) for the forms "grades" and "classes", whose bounds are level indices.
        """
        if self.form == "count":
            return compute_count_interval(predicted, self.theta or np.inf, self.level)
        if self.form == "grades":
            cumulative_probabilities = predicted.cumsum(axis=-1)[..., :-1]
            low, high = (
                (cumulative_probabilities < (1 + sign * self.level) / 2).sum(axis=-1) for sign in (-1, 1)
            )
            return np.asarray(low), np.asarray(high)
        if self.form == "classes":
            return predicted.argmax(axis=-1) * 1.0, predicted.argmax(axis=-1) * 1.0
        if self.form == "banded":
            knot_predictions, *knot_offsets = np.transpose(self.knots)
            low, high = (
                predicted + np.interp(predicted, knot_predictions, offsets) for offsets in knot_offsets
            )
        else:
            scale = np.abs(predicted) if self.form == "relative" else 1
            low, high = predicted + self.below * scale, predicted + self.above * scale
        if self.not_negative:
            lower_limit = np.minimum(predicted, 0)
            low = np.maximum(low, lower_limit)
        return self.clip_to_range(low), self.clip_to_range(high)

    def clip_to_range(self, values: Floats) -> Floats:
        """Return `values` clipped to [`floor`, `ceiling`], where those are set."""
        return (
            values
            if self.floor is None and self.ceiling is None
            else np.clip(values, self.floor, self.ceiling)
        )

    def predict_with_bounds(self, formula: Formula, X: Floats) -> tuple[Floats, Floats, Floats]:
        """Return (predictions, lower bounds, upper bounds) of `formula` for each row of the design matrix `X`."""
        linear_predictors, to_predictions = (
            formula.compute_linear_predictors(X),
            formula.link_function.predict_response,
        )
        predicted = self.clip_to_range(to_predictions(linear_predictors))
        if self.form not in ("logit", "hazard"):
            return predicted, *self.compute_outcome_bounds(predicted)
        standard_errors = np.full(len(X), self.spread)
        if self.covariance is not None and self.centre is not None:
            standard_errors = compute_standard_errors(X - self.centre, self.covariance)
        bias = self.bias[0] + X @ np.array(self.bias[1:]) if self.bias else 0.0
        is_first = np.arange(linear_predictors.shape[1]) == 0
        low_offsets = np.minimum(bias, 0) + self.below * standard_errors
        high_offsets = np.maximum(bias, 0) + self.above * standard_errors
        shifts = [np.outer(offsets, is_first) for offsets in (low_offsets, high_offsets)]
        low, high = (to_predictions(linear_predictors + shift) for shift in shifts)
        return predicted, low, high


def compute_standard_errors(centred: Floats, covariance: Floats) -> Floats:
    """Return the standard error of each row's linear predictor.

    `centred` is the centred design matrix (n, p), and `covariance` is (p + 1, p + 1) with the intercept first.
    """
    design = np.column_stack([np.ones(len(centred)), centred])
    quadratic_forms = ((design @ covariance) * design).sum(axis=1)
    variances = np.maximum(quadratic_forms, 0)
    return np.asarray(np.sqrt(variances))
