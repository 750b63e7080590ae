"""Calibration intercept and slope, binned calibration, and the lowess calibration curve."""

from collections.abc import Callable

import numpy as np

from fitbrief.analyses.core.disclosure import find_safe_cut_indices, round_range
from fitbrief.analyses.core.records import (
    UNDEFINED,
    Estimate,
    Floats,
    Points,
    Real,
    Record,
    round_for_plot,
)
from fitbrief.analyses.core.weighted import compute_weighted_mean, select_weights
from fitbrief.analyses.inference.covariance import compute_fit_covariance
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.smoothing import fit_lowess

MAX_BINS = 10
ROWS_PER_BIN = 20
MAX_SMOOTHED_ROWS = 5000
CURVE_POINT_COUNT = 30
ACCEPTABLE_SLOPE_RANGE = (0.8, 1.25)


class CalibrationBin(Record):
    predicted: Real
    observed: Estimate


class Calibration(Record):
    """`intercept`, `slope`, `mean_error` and `max_error` are val.prob's Intercept, Slope, Eavg and Emax in rms."""

    intercept: Estimate
    slope: Estimate
    mean_predicted: Real
    mean_observed: Real
    mean_error: Real
    max_error: Real
    bins: list[CalibrationBin]
    in_the_large: Estimate | None = None  # for risks: the intercept with the slope fixed at 1

    @property
    def is_poor(self) -> bool:
        """Whether the slope is outside ACCEPTABLE_SLOPE_RANGE and its interval excludes 1."""
        is_out_of_range = not ACCEPTABLE_SLOPE_RANGE[0] <= self.slope.value <= ACCEPTABLE_SLOPE_RANGE[1]
        return is_out_of_range and (self.slope.low > 1 or self.slope.high < 1)


def has_varying_predictions(predictions: PredictionSet) -> bool:
    """Return whether predictions vary within any fold. A baseline's predictions vary only between folds."""
    folds = np.zeros(len(predictions.y)) if predictions.folds is None else predictions.folds[0]
    return any(np.ptp(predictions.predicted[0][folds == k], axis=0).max() > 1e-12 for k in np.unique(folds))


def make_quantile_bins(values: Floats, bin_count: int, frequencies: Floats | None = None) -> list[np.ndarray]:
    """Return the row indices of up to `bin_count` quantile bins of `values`, with no bin of only one or two rows.

    Tied values stay in one bin, so that the result does not depend on row order.
    """
    order = np.argsort(values, kind="stable")
    counts = (
        np.arange(1, len(values) + 1) if frequencies is None else frequencies[order].cumsum().astype(np.intp)
    )
    sorted_values, bin_count = values[order], min(bin_count, int(counts[-1]))
    last_indices = counts.searchsorted(np.arange(1, bin_count + 1) * counts[-1] // bin_count)
    end_indices = sorted_values.searchsorted(sorted_values[last_indices], "right")
    return np.split(order, end_indices[find_safe_cut_indices(counts[end_indices - 1])[:-1]])


def _smooth_outcomes(predictions: PredictionSet) -> tuple[PredictionSet, Floats]:
    """Return at most MAX_SMOOTHED_ROWS rows by ascending first prediction, and their lowess-smoothed outcomes."""
    sample = predictions.take_sample(MAX_SMOOTHED_ROWS)
    sample = sample[np.argsort(sample.predicted[0])]
    return sample, fit_lowess(sample.predicted[0], sample.y, sample.sample_weight)


def compute_calibration_curve(predictions: PredictionSet) -> Points:
    """Return the lowess curve of outcome on risk, clipped to [0, 1], on an even grid over the central 95% of risks."""
    risk = predictions.predicted[0, predictions.representative_indices]
    x = np.linspace(*round_range(np.quantile(risk, [0.025, 0.975])), CURVE_POINT_COUNT)
    sample, smoothed = _smooth_outcomes(predictions)
    observed = np.interp(x, sample.predicted[0], smoothed)
    return Points(x=round_for_plot(x), y=round_for_plot(np.clip(observed, 0, 1)))


def compute_binned_residuals(predictions: PredictionSet) -> Points:
    """Return the mean first prediction and the mean residual in each of up to 50 of its quantile bins."""
    predicted, sample_weight = predictions.predicted[0], predictions.sample_weight
    bins = make_quantile_bins(
        predicted, min(int(np.sqrt(predictions.row_count)), 50), predictions.frequencies
    )
    y, predicted = (
        np.array([compute_weighted_mean(x[rows], select_weights(sample_weight, rows)) for rows in bins])
        for x in (predictions.y, predicted)
    )
    return Points(x=round_for_plot(predicted), y=round_for_plot(y - predicted))


def fit_calibration_line(
    predictions: PredictionSet, make_likelihood: Callable[..., Likelihood], linear_predictor: Floats
) -> tuple[Estimate, Estimate]:
    """Return the calibration intercept and slope, with 95% intervals, from regressing the outcome on
    `linear_predictor`.

    `linear_predictor` holds the predictions on the link scale, with shape (repeats, rows). Estimates are
    averaged over the repeats, and block folds get separate intercepts.
    """
    if (
        predictions.folds is not None and predictions.has_block_folds
    ):  # a constant-outcome fold does not inform the slope
        folds = predictions.folds[0]
        row_mask = np.isin(
            folds, [k for k in np.unique(folds) if np.ptp(predictions.y[folds == k], axis=0).any()] or folds
        )
        predictions, linear_predictor = predictions[row_mask], linear_predictor[:, row_mask]
    fold_indicators = make_fold_indicators(predictions)
    designs = [np.column_stack([repeat, *fold_indicators]) for repeat in linear_predictor]
    likelihood = (
        make_likelihood(predictions.y)
        if predictions.sample_weight is None
        else make_likelihood(
            predictions.y,
            sample_weight=predictions.weights,
        )
    )
    fits = [fit_model(design, likelihood) for design in designs]
    values = np.mean([[fit.intercept, fit.coefficients[0]] for fit in fits], axis=0)
    pairs = zip(designs, fits, strict=True)
    covariances = [
        compute_fit_covariance(fit, X, likelihood, predictions.groups, predictions.survey)[:2, :2]
        for X, fit in pairs
    ]
    half_widths = predictions.get_critical_value() * np.sqrt(np.diag(np.mean(covariances, axis=0)))
    intercept, slope = (
        Estimate(value=value, low=value - half_width, high=value + half_width)
        for value, half_width in zip(values, half_widths, strict=True)
    )
    return intercept if likelihood.has_intercept else UNDEFINED, slope


def make_fold_indicators(predictions: PredictionSet) -> list[Floats]:
    """Return centred indicator columns for every block fold but the first; an empty list for other folds."""
    folds = (
        predictions.folds[0] if predictions.folds is not None and predictions.has_block_folds else np.zeros(1)
    )
    return [
        (folds == k) - compute_weighted_mean(folds == k, predictions.frequencies)
        for k in np.unique(folds)[1:]
    ]


def compute_calibration(
    predictions: PredictionSet,
    make_likelihood: Callable[..., Likelihood],
    linear_predictor: Floats,
    estimate_observed: Callable[[Floats, PredictionSet], Estimate],
) -> Calibration:
    """Fit the calibration line on `linear_predictor` (repeats x rows), and return it with the binned calibration.

    `estimate_observed(y, predictions)` estimates one bin's mean outcome.
    """
    return summarise_calibration(
        predictions,
        *fit_calibration_line(predictions, make_likelihood, linear_predictor),
        lambda row_indices: estimate_observed(predictions.y[row_indices], predictions[row_indices]),
    )


def summarise_calibration(
    predictions: PredictionSet,
    intercept: Estimate,
    slope: Estimate,
    estimate_observed: Callable[[np.ndarray], Estimate],
) -> Calibration:
    """Return a Calibration with the given `intercept` and `slope`, quantile bins, and the lowess curve's
    absolute errors.

    `predictions.y` must be one scalar per row, whose mean the predictions estimate.
    `estimate_observed(row_indices)` estimates one bin's mean outcome.
    """
    predicted, bins = predictions.predicted[0], []
    for row_indices in make_quantile_bins(
        predicted, int(np.clip(predictions.row_count // ROWS_PER_BIN, 3, MAX_BINS)), predictions.frequencies
    ):
        bins.append(
            CalibrationBin(
                predicted=predictions[row_indices].compute_mean(predicted[row_indices]),
                observed=estimate_observed(row_indices),
            )
        )
    sample, smoothed = _smooth_outcomes(predictions)
    absolute_errors = np.abs(smoothed - sample.predicted[0])
    return Calibration(
        intercept=intercept,
        slope=slope,
        mean_predicted=predictions.compute_mean(predictions.predicted),
        mean_observed=predictions.compute_mean(predictions.y),
        mean_error=sample.compute_mean(absolute_errors),
        max_error=absolute_errors.max(),
        bins=bins,
    )
