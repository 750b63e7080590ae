"""Mean outcome against mean prediction, overall and as a local linear curve. Both are one scalar per row."""

from copy import replace
from typing import Literal

import numpy as np
import scipy

from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.records import (
    UNDEFINED,
    Array,
    Estimate,
    Floats,
    Real,
    Record,
    round_for_plot,
)
from fitbrief.analyses.core.weighted import compute_weighted_variance
from fitbrief.analyses.model.links import Link
from fitbrief.analyses.validation.metrics import estimate_mean, estimate_proportion, estimate_ratio
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.smoothing import SMOOTHING_SPAN, fit_local_line

# The meaning of the scalar, respectively: event probability, the outcome itself, ordinal level index, or
# probability of the most likely class.
CalibrationScale = Literal["risk", "amount", "place", "confidence"]
PROBABILITY_SCALES = ("risk", "confidence")

ALPHA = 0.05
# Inflates a test set's standard errors before a caution is raised, as in cross-validation, because several
# tests share the 5% level. benchmarks/validation_alarms.py measures the false positive rate.
TEST_SET_SE_INFLATION = 1.3
ACCEPTABLE_RATIO_RANGE = (0.8, 1.25)
MAX_STANDARDISED_BIAS = 0.2  # standard deviations of the outcome: Cohen's small effect
CURVE_POINT_COUNT = 30
MIN_DISTINCT_PREDICTIONS = 5  # of the predictions, for a curve
MAX_SMOOTHED_ROWS = 40_000
EPSILON = 1e-12


class ConfidenceBand(Record):
    """A curve with its pointwise 95% interval."""

    x: Array
    y: Array
    low: Array
    high: Array


class MeanCalibration(Record):
    scale: CalibrationScale
    predicted: Real
    observed: Estimate
    off: bool  # the difference of the means is both large and significant
    smooth: ConfidenceBand | None


class MiscalibratedClass(Record):
    """A class whose mean predicted probability differs from its observed proportion."""

    level: str
    predicted: Real
    observed: Real


def compute_mean_calibration(
    predictions: PredictionSet,
    scale: CalibrationScale,
    overprediction_weight: float = 1.0,
    training_row_count: int = 0,
) -> MeanCalibration:
    """Return the mean prediction, the mean outcome, whether they differ materially, and the smooth
    calibration curve.

    `predictions` must be on the calibration `scale`. `training_row_count` is the model's training size, or
    0 to ignore the model's own sampling error.
    """
    y, is_probability = predictions.y, scale in PROBABILITY_SCALES
    mean_outcome = predictions.compute_mean(y)
    return MeanCalibration(
        scale=scale,
        predicted=predictions.compute_mean(predictions.predicted),
        # Pseudo-values can average a rounding error below zero.
        observed=estimate_proportion(y + np.clip(mean_outcome, 0, 1) - mean_outcome, predictions)
        if is_probability
        else estimate_mean(y, predictions),
        off=_is_miscalibrated(predictions, scale, overprediction_weight, training_row_count),
        smooth=fit_calibration_band(predictions, is_probability),
    )


def compute_se_inflation(predictions: PredictionSet, training_row_count: int = 0) -> float:
    """Return the factor on a test set's standard error in miscalibration tests; 1 for cross-validated `predictions`.

    It adds the sampling variance of a correct model fitted on `training_row_count` rows. That is capped at
    the test set's own variance, so that a large test set still detects a model fitted on few rows.
    """
    variance_ratio = min(predictions.row_count / training_row_count, 1) if training_row_count else 0
    return TEST_SET_SE_INFLATION * (1 + variance_ratio) ** 0.5 if predictions.folds is None else 1.0


def find_miscalibrated_class(
    predictions: PredictionSet, levels: tuple[str, ...], training_row_count: int = 0
) -> MiscalibratedClass | None:
    """Return the class in `levels` with the largest significant (Bonferroni) mean miscalibration, or None.

    A model can be calibrated in its top-class confidence and still overpredict one class.
    """
    miscalibrated = [
        MiscalibratedClass(
            level=level,
            predicted=one_class.compute_mean(one_class.predicted),
            observed=one_class.compute_mean(one_class.y),
        )
        for k, level in enumerate(levels)
        for one_class in [
            replace(predictions, y=1.0 * (predictions.y == k), predicted=predictions.predicted[..., k])
        ]
        if _is_miscalibrated(
            one_class, "risk", training_row_count=training_row_count, alpha=ALPHA / len(levels)
        )
    ]
    return max(
        miscalibrated, key=lambda one_class: abs(one_class.predicted - one_class.observed), default=None
    )


def _is_miscalibrated(
    predictions: PredictionSet,
    scale: CalibrationScale,
    overprediction_weight: float = 1.0,
    training_row_count: int = 0,
    alpha: float = ALPHA,
) -> bool:
    """Return whether the mean residual is both large and significant at `alpha`.

    Overpredictions are weighted by `overprediction_weight`, so that a model fitted with an asymmetric loss
    is tested under that loss.
    """
    y, predicted = predictions.y, predictions.predicted.mean(axis=0)
    costs, mean_predicted = (
        np.where(predicted > y, overprediction_weight, 1),
        predictions.compute_mean(predicted),
    )
    residuals = (y - predicted) * costs / predictions.compute_mean(costs)
    bias, standard_error = predictions.compute_mean(residuals), predictions.compute_standard_error(residuals)
    # With very few events the sample variance is near zero, so the binomial variance is a lower bound.
    if scale in PROBABILITY_SCALES:
        standard_error = max(
            standard_error,
            np.sqrt(predictions.compute_mean(predicted * (1 - predicted)) / predictions.effective_row_count),
        )
    has_ratio = scale in PROBABILITY_SCALES or (scale == "amount" and min(y.min(), predicted.min()) >= 0)
    is_ratio_acceptable = (
        ACCEPTABLE_RATIO_RANGE[0] * mean_predicted
        <= mean_predicted + bias
        <= ACCEPTABLE_RATIO_RANGE[1] * mean_predicted
    )
    outcome_sd = np.sqrt(compute_weighted_variance(y, predictions.sample_weight))
    is_large = abs(bias) > MAX_STANDARDISED_BIAS * outcome_sd or (has_ratio and not is_ratio_acceptable)
    return bool(
        is_large
        and abs(bias)
        > predictions.get_critical_value(1 - alpha)
        * standard_error
        * compute_se_inflation(predictions, training_row_count)
    )


def fit_calibration_band(predictions: PredictionSet, is_probability: bool) -> ConfidenceBand | None:
    """Return the local linear (tricube) regression of outcome on prediction, with a cluster-robust pointwise
    95% band.

    The band is clipped to [0, 1] if `is_probability`. Returns None with fewer than
    MIN_DISTINCT_PREDICTIONS distinct predictions.
    """
    predictions = predictions.take_sample(MAX_SMOOTHED_ROWS)
    y, predicted = predictions.y, predictions.predicted[0]
    if len(np.unique(predicted)) < MIN_DISTINCT_PREDICTIONS:
        return None
    x = np.linspace(*round_range(np.quantile(predicted, [0.025, 0.975])), CURVE_POINT_COUNT)
    fitted, standard_errors = np.empty((2, CURVE_POINT_COUNT))
    for k, grid_value in enumerate(x):
        offsets = predicted - grid_value
        half_width = 1.01 * max(np.quantile(np.abs(offsets), SMOOTHING_SPAN), np.unique(np.abs(offsets))[2])
        fitted[k], influence = fit_local_line(offsets, y, half_width, predictions.sample_weight)
        standard_errors[k] = len(y) * predictions.compute_standard_error(influence / predictions.weights)
    half_width = predictions.get_critical_value() * standard_errors
    estimate, low, high = np.clip(
        [fitted, fitted - half_width, fitted + half_width], *((0, 1) if is_probability else (None, None))
    )
    return ConfidenceBand(
        x=round_for_plot(x), y=round_for_plot(estimate), low=round_for_plot(low), high=round_for_plot(high)
    )


def estimate_observed_expected_ratio(predictions: PredictionSet) -> Estimate:
    """Return mean outcome / mean prediction with a 95% interval; UNDEFINED if an outcome is negative or a
    mean is not positive.
    """
    y, expected = predictions.y, predictions.predicted.mean(axis=0)
    mean_outcome, mean_expected = predictions.compute_mean(y), predictions.compute_mean(expected)
    if y.min() < 0 or not y.any() or mean_expected <= 0:
        return UNDEFINED
    return estimate_ratio(
        mean_outcome / mean_expected,
        predictions.compute_standard_error(y / mean_outcome - expected / mean_expected),
        predictions,
    )


def compute_ratio_adjusted_residuals(predictions: PredictionSet) -> Floats:
    """Return residuals from predictions rescaled by the overall observed/expected ratio.

    Their mean is zero in any subgroup that has the overall ratio.
    """
    expected = predictions.predicted.mean(axis=0)
    ratio = predictions.compute_mean(predictions.y) / max(predictions.compute_mean(expected), EPSILON)
    return np.asarray(predictions.y - expected * ratio)


def estimate_calibration_in_the_large(
    predictions: PredictionSet, link_function: Link, upper_bound: float = np.inf, is_bernoulli: bool = False
) -> Estimate:
    """Return the offset on the link scale that makes the mean prediction equal the mean outcome, with a 95%
    interval.

    Predictions lie between 0 and `upper_bound`. Returns UNDEFINED unless the mean outcome is strictly between them.
    If `is_bernoulli`, the offset is the intercept of a logistic regression on all repeats, as in rms's val.prob,
    and independent, unweighted rows get that model's standard error.
    """
    if not 0 < (mean_outcome := predictions.compute_mean(predictions.y)) < upper_bound - EPSILON:
        return UNDEFINED
    predicted = predictions.predicted if is_bernoulli else predictions.predicted.mean(axis=0, keepdims=True)
    linear_predictor = link_function.apply_link(np.clip(predicted, EPSILON, upper_bound - EPSILON))

    def predict(offset: float) -> Floats:
        return np.asarray(link_function.invert(linear_predictor + offset).mean(axis=0))

    shift = scipy.optimize.brentq(
        lambda offset: predictions.compute_mean(predict(offset)) - mean_outcome, -100, 100
    )
    step, row_count = 1e-5, predictions.row_count
    derivative = np.float64(predictions.compute_mean(predict(shift + step) - predict(shift - step))) / (
        2 * step
    )
    is_unweighted = predictions.sample_weight is None or predictions.has_frequencies
    if is_bernoulli and predictions.subject_count == row_count and is_unweighted:
        standard_error = 1 / np.sqrt(derivative * row_count)
    else:
        standard_error = predictions.compute_standard_error(predictions.y - predict(shift)) / derivative
    half_width = predictions.get_critical_value() * standard_error
    return Estimate(value=shift, low=shift - half_width, high=shift + half_width)
