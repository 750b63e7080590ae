"""Metrics, calibration and prediction intervals of predicted counts."""

from copy import replace
from functools import partial

import numpy as np

from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Points
from fitbrief.analyses.kinds.count.fitter import MIN_MEAN, estimate_theta
from fitbrief.analyses.kinds.likelihood_base import LikelihoodEvaluator
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.links import LogLink
from fitbrief.analyses.validation.calibration import (
    Calibration,
    fit_calibration_line,
    has_varying_predictions,
    summarise_calibration,
)
from fitbrief.analyses.validation.mean_calibration import estimate_calibration_in_the_large
from fitbrief.analyses.validation.metrics import (
    Metric,
    estimate_mean,
    estimate_positive_mean,
    estimate_proportion,
    estimate_ratio,
    estimate_skill_score,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet


def estimate_observed_expected(predictions: PredictionSet) -> Estimate:
    """Return the ratio of total observed to total predicted counts, with a log-normal interval."""
    count, mean = CountOutcome.from_array(predictions.y).count, predictions.predicted.mean(axis=0)
    if not count.any():
        return UNDEFINED
    observed, expected = predictions.compute_mean(count), predictions.compute_mean(mean)
    standard_error = predictions.compute_standard_error(count / observed - mean / expected)
    relative_weights = 1 if predictions.has_frequencies else predictions.weights
    poisson_error = (
        predictions.compute_mean(relative_weights * count) / predictions.row_count
    ) ** 0.5 / observed
    return estimate_ratio(observed / expected, max(standard_error, poisson_error), predictions)


def _compute_absolute_error(y: Floats, mean: Floats, power: int = 1) -> Floats:
    """Return |count - `mean`| ** `power` for each row."""
    return np.asarray(np.abs(CountOutcome.from_array(y).count - mean) ** power)


class CountEvaluator(LikelihoodEvaluator):
    path_metric = "mae"
    skill_metric = "deviance_explained"

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        """Return a count interval whose theta is estimated out of fold, so that it includes prediction error."""
        predictions = evidence.validated[model_name].scored
        count_interval = Interval(
            form="count",
            theta=estimate_theta(predictions.y, predictions.predicted[0], predictions.sample_weight),
        )
        low, high = count_interval.compute_outcome_bounds(predictions.predicted)
        is_covered = (low <= CountOutcome.from_array(predictions.y).count) & (
            CountOutcome.from_array(predictions.y).count <= high
        )
        return replace(count_interval, coverage=estimate_proportion(is_covered.mean(axis=0), predictions))

    def _estimate_deviance_explained(self, predictions: PredictionSet) -> Estimate:
        y = predictions.y
        null_mean = (
            np.exp(self.fitter.make_likelihood(y, predictions.sample_weight).null.eta[0])
            * CountOutcome.from_array(y).exposure
        )
        return estimate_skill_score(
            predictions.compute_row_scores(self.fitter.compute_loss),
            self.fitter.compute_loss(y, null_mean),
            predictions,
            0.95,
        )

    def _fit_calibration_line(self, predictions: PredictionSet) -> tuple[Estimate, Estimate]:
        """Return the calibration intercept and slope on the log of the predicted rate."""
        log_rates = replace(
            predictions,
            predicted=np.log(
                np.maximum(predictions.predicted, MIN_MEAN) / CountOutcome.from_array(predictions.y).exposure
            ),
        )
        if not (has_varying_predictions(log_rates) and CountOutcome.from_array(predictions.y).count.any()):
            return UNDEFINED, UNDEFINED
        return fit_calibration_line(predictions, self.fitter.make_likelihood, log_rates.predicted)

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "mae": Metric(partial(estimate_positive_mean, _compute_absolute_error)),
            "rmse": Metric(
                partial(
                    estimate_positive_mean, partial(_compute_absolute_error, power=2), take_square_root=True
                )
            ),
            "deviance_explained": Metric(self._estimate_deviance_explained, higher_is_better=True),
            "observed_expected": Metric(estimate_observed_expected, ideal=1),
            "calibration_slope": Metric(
                lambda predictions: self._fit_calibration_line(predictions)[1], ideal=1
            ),
            "calibration_in_the_large": Metric(
                lambda predictions: estimate_calibration_in_the_large(
                    self.to_calibration_scale(predictions), LogLink()
                ),
                ideal=0,
            ),
        }

    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        return np.asarray(np.average(_compute_absolute_error(y, predicted), axis=1, weights=sample_weight))

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        counts = replace(predictions, y=CountOutcome.from_array(predictions.y).count)
        return summarise_calibration(
            counts,
            *self._fit_calibration_line(predictions),
            lambda row_indices: estimate_mean(counts.y[row_indices], counts[row_indices]),
        )

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        bias = estimate_mean(
            predictions.predicted.mean(axis=0) - CountOutcome.from_array(predictions.y).count, predictions
        )
        return {
            "mae": estimate_positive_mean(_compute_absolute_error, predictions),
            "bias": bias,
            "observed_expected": estimate_observed_expected(predictions),
        }

    def _compute_pearson_residuals(self, y: Floats, mean: Floats) -> Floats:
        mean = np.maximum(mean, MIN_MEAN)
        variance = mean + mean**2 / (self.settings.target.theta or np.inf)
        residuals = (CountOutcome.from_array(y).count - mean) / np.sqrt(variance)
        return np.asarray(residuals)

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        """Return Pearson residuals after rescaling by the overall ratio, so that uniform bias is not a
        subgroup difference.
        """
        overall_ratio = predictions.compute_mean(
            CountOutcome.from_array(predictions.y).count
        ) / predictions.compute_mean(predictions.predicted)
        return {
            "observed_expected": self._compute_pearson_residuals(
                predictions.y, overall_ratio * predictions.predicted
            ).mean(axis=0)
        }

    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        return Points.from_rows(
            predictions.predicted[0],
            CountOutcome.from_array(predictions.y).count,
            predictions.representative_indices,
        ), np.empty(0)

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return Points.from_rows(
            predictions.predicted[0],
            self._compute_pearson_residuals(predictions.y, predictions.predicted[0]),
            predictions.representative_indices,
        )
