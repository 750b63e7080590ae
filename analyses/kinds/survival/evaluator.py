"""Metrics, calibration and intervals of the predicted risk by a horizon."""

from collections.abc import Sequence
from copy import replace

import numpy as np

from fitbrief.analyses.core.frequencies import sum_rows
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Points
from fitbrief.analyses.core.weighted import compute_weighted_mean
from fitbrief.analyses.inference.sample_size import (
    compute_max_survival_r2,
    compute_risk_sample_size,
    compute_survival_sample_sizes,
)
from fitbrief.analyses.kinds.classification.kind import make_laplace_interval
from fitbrief.analyses.kinds.likelihood_base import LikelihoodEvaluator, estimate_anticipated_r2
from fitbrief.analyses.kinds.survival.calibration import to_log_cumulative_hazard
from fitbrief.analyses.kinds.survival.encoder import SurvivalEncoder
from fitbrief.analyses.kinds.survival.metrics import (
    estimate_survival_curve,
    get_outcome,
    make_cox,
    select_subjects,
)
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.links import HazardLink
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.calibration import (
    Calibration,
    compute_binned_residuals,
    summarise_calibration,
)
from fitbrief.analyses.validation.mean_calibration import (
    compute_ratio_adjusted_residuals,
    estimate_calibration_in_the_large,
)
from fitbrief.analyses.validation.metrics import ConcordanceFunction, Metric
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet


class SurvivalEvaluator(LikelihoodEvaluator):
    encoder: SurvivalEncoder
    path_metric = "c_index"
    skill_metric = "c_index"
    null_skill = 0.5
    calibration_scale = "risk"

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        data, formula = evidence.data, evidence.formula_models[model_name].formula
        sample = data.sample
        sample_weight = sample.sample_weight
        outcome = self.encoder.get_fitted_outcome(sample.y, sample_weight)
        rows = np.arange(len(outcome))
        if formula.current_coefficients:  # only first rows and first events inform such a formula's risks
            rows, outcome = outcome.first_row_indices, outcome.to_subjects()
        state = make_cox(outcome).evaluate_predictor(formula.predict_eta(sample.table, rows))
        events, residuals = np.zeros((2, len(sample)))
        events[rows] = outcome.is_event
        residuals[rows] = state.score[0] / (1 if outcome.sample_weight is None else outcome.sample_weight)
        risk_interval = make_laplace_interval(
            evidence, model_name, np.maximum(events - residuals, 1e-12), events
        )
        target, outcome = self.settings.target, self.encoder.get_fitted_outcome(data.y, data.frequencies)
        headline_variance, *other_variances = compute_baseline_variances(outcome, target.horizons)
        return replace(
            self.add_level_variance(risk_interval, evidence, model_name).add_variance(headline_variance),
            form="hazard",
            horizon_variances=tuple(
                (horizon, variance - headline_variance)
                for horizon, variance in zip(target.other_horizons, other_variances, strict=True)
            ),
        )

    def compute_required_sample_sizes(
        self, evidence: ModelComparison, parameter_count: int
    ) -> tuple[float, dict[str, int]]:
        predictions, target = select_subjects(evidence.scored), self.settings.target
        cox = make_cox(subjects := self.encoder.get_fitted_outcome(predictions.y, predictions.frequencies))
        fit = fit_model(to_log_cumulative_hazard(predictions.predicted[0])[:, None], cox)
        follow_up = np.minimum(subjects.stop, target.fitted_until) - np.maximum(subjects.entry, 0)
        event_fraction, mean_follow_up = (
            compute_weighted_mean(x, predictions.frequencies)
            for x in (subjects.is_event, np.maximum(follow_up, 0))
        )
        r2 = estimate_anticipated_r2(
            evidence,
            (fit.loglik - cox.null.loglik) / predictions.row_count,
            compute_max_survival_r2(event_fraction),
        )
        sample_sizes = compute_survival_sample_sizes(
            parameter_count,
            r2,
            event_fraction / mean_follow_up,
            mean_follow_up,
            target.horizon - target.start,
        )
        # That assumes a constant hazard, so it counts follow-up after the horizon. The reported risk does not, and
        # is no more precise than an uncensored proportion.
        risk = np.nan_to_num(self.estimate_observed_risk(predictions).value)
        return r2, sample_sizes | {
            "overall_risk": max(sample_sizes["overall_risk"], compute_risk_sample_size(risk))
        }

    @property
    def metrics(self) -> dict[str, Metric]:
        horizon_metrics = self.encoder.horizon_metrics
        return {
            "c_index": Metric(horizon_metrics.estimate_harrell_c, higher_is_better=True),
            "uno_c": Metric(horizon_metrics.estimate_uno_c, higher_is_better=True),
            "auc": Metric(horizon_metrics.estimate_auc, higher_is_better=True),
            "brier": Metric(horizon_metrics.estimate_brier_score),
            "scaled_brier": Metric(horizon_metrics.estimate_scaled_brier_score, higher_is_better=True),
            "observed_expected": Metric(horizon_metrics.estimate_observed_expected, ideal=1),
            "calibration_slope": Metric(horizon_metrics.estimate_calibration_slope, ideal=1),
            "calibration_in_the_large": Metric(self._estimate_calibration_in_the_large, ideal=0),
        }

    @property
    def concordance_function(self) -> ConcordanceFunction:
        return self.encoder.horizon_metrics.compute_harrell_contributions

    def to_calibration_scale(self, predictions: PredictionSet) -> PredictionSet:
        """Return one row per subject, with pseudo-values as `y`."""
        predictions = select_subjects(predictions)
        subjects, risk = get_outcome(predictions), predictions.predicted.mean(axis=0)
        return replace(
            predictions, y=self.encoder.horizon_metrics.compute_calibration_outcomes(subjects, risk)
        )

    def select_subjects(self, predictions: PredictionSet) -> PredictionSet:
        return select_subjects(predictions)

    def estimate_observed_risk(self, predictions: PredictionSet) -> Estimate:
        return self.encoder.horizon_metrics.estimate_observed_risk(predictions)

    def _estimate_calibration_in_the_large(self, predictions: PredictionSet) -> Estimate:
        return (
            estimate_calibration_in_the_large(self.to_calibration_scale(predictions), HazardLink(), 1)
            if self.encoder.horizon_metrics.is_risk_identified(get_outcome(predictions).to_subjects())
            else UNDEFINED
        )

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        """Return calibration with an Aalen-Johansen risk in each bin, and a smooth curve through pseudo-values."""
        predictions = select_subjects(predictions)
        return summarise_calibration(
            self.to_calibration_scale(predictions),
            UNDEFINED,
            self.encoder.horizon_metrics.estimate_calibration_slope(predictions),
            lambda row_indices: self.encoder.horizon_metrics.estimate_observed_risk(predictions[row_indices]),
        )

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        return {
            "c_index": self.encoder.horizon_metrics.estimate_harrell_c(predictions),
            "observed": self.encoder.horizon_metrics.estimate_observed_risk(predictions),
            "predicted": self.encoder.horizon_metrics.estimate_predicted_risk(predictions),
            "observed_expected": self.encoder.horizon_metrics.estimate_observed_expected(predictions),
        }

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        residuals, first_rows = (
            np.full(len(predictions.y), np.nan),
            get_outcome(predictions).first_row_indices,
        )
        residuals[first_rows] = compute_ratio_adjusted_residuals(self.to_calibration_scale(predictions))
        return {"observed_expected": residuals}

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return compute_binned_residuals(self.to_calibration_scale(predictions))


def compute_baseline_variances(outcome: SurvivalOutcome, horizons: Sequence[float]) -> list[float]:
    """Return, for each of `horizons`, the variance of the log baseline hazard beyond that of a fit's intercept.

    The intercept rests on all the events, and the Nelson-Aalen estimate at a horizon only on those before it.
    """
    curve, variances = estimate_survival_curve(outcome.to_subjects()), []
    for horizon in horizons:
        increments = curve.events / curve.at_risk * (curve.times <= horizon)
        variance = (increments / curve.at_risk).sum() / increments.sum() ** 2
        variances.append(max(float(variance - 1 / sum_rows(outcome.is_event, outcome.sample_weight)), 0.0))
    return variances
