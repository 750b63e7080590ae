"""Performance metrics, with intervals, of risks at a horizon for censored outcomes.

A subject with several rows is scored once: its first row's prediction, against the time to its first event.
"""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass
from functools import wraps

import numpy as np

from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats
from fitbrief.analyses.inference.survival_curves import (
    SurvivalCurve,
    compute_censoring_weights,
    compute_pseudo_values,
)
from fitbrief.analyses.kinds.classification.kind import fit_logistic_calibration
from fitbrief.analyses.kinds.survival import calibration
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.validation import concordance
from fitbrief.analyses.validation.calibration import (
    fit_calibration_line,
    has_varying_predictions,
    make_fold_indicators,
)
from fitbrief.analyses.validation.metrics import (
    compute_weighted_auc_contributions,
    estimate_concordance,
    estimate_mean,
    estimate_proportion,
    estimate_ratio,
    estimate_skill_score,
)
from fitbrief.analyses.validation.prediction_set import PredictionSet

type HorizonEstimator = Callable[[HorizonMetrics, PredictionSet], Estimate]


def make_cox(outcome: SurvivalOutcome) -> Cox:
    """Return the cause-specific likelihood of the event: competing events count as censoring."""
    return Cox(outcome.select_cause(1).to_array(), sample_weight=outcome.sample_weight)


def estimate_survival_curve(outcome: SurvivalOutcome) -> SurvivalCurve:
    """Return the Kaplan-Meier and Aalen-Johansen estimates of `outcome`, over all strata."""
    return SurvivalCurve.from_observations(outcome.stop, outcome.status, outcome.entry, outcome.sample_weight)


def get_outcome(predictions: PredictionSet) -> SurvivalOutcome:
    return SurvivalOutcome.from_array(predictions.y, predictions.sample_weight)


def select_subjects(predictions: PredictionSet) -> PredictionSet:
    """Return one row of `predictions` per subject, so that no predictor value from after its entry is used."""
    outcome = get_outcome(predictions)
    return replace(predictions[outcome.first_row_indices], y=outcome.to_subjects().to_array())


def score_subjects(estimator: HorizonEstimator) -> HorizonEstimator:
    """Decorate `estimator` to receive `select_subjects(predictions)`; the estimate is undefined if there are none."""

    @wraps(estimator)
    def estimate(self: HorizonMetrics, predictions: PredictionSet) -> Estimate:
        subjects = select_subjects(predictions)
        return estimator(self, subjects) if len(subjects.y) else UNDEFINED

    return estimate


@dataclass(frozen=True)
class HorizonMetrics:
    """Outcome summaries and metrics at the horizon `time`. Harrell's C counts the events up to `max_event_time`.

    The argument `subjects` is an outcome with one row per subject.
    """

    time: float
    max_event_time: float = np.inf
    is_time_varying: bool = False  # the risks are from first values of predictors that change

    def get_event_indicators(self, subjects: SurvivalOutcome) -> Floats:
        """Return 1.0 for each row with the event by the horizon, and 0.0 otherwise."""
        return has_event_by_horizon(subjects.stop, subjects.status, self.time)

    def compute_censoring_weights(self, subjects: SurvivalOutcome) -> Floats:
        """Return inverse probability of observation weights, which are 0 for rows censored before the horizon."""
        return compute_censoring_weights(
            subjects.stop, subjects.status, self.time, subjects.entry, subjects.sample_weight
        )

    def compute_pseudo_values(self, subjects: SurvivalOutcome, values: Floats | None = None) -> Floats:
        """Return pseudo-values whose mean is the Aalen-Johansen risk, or the censoring-weighted mean of `values`."""
        return compute_pseudo_values(
            subjects.stop, subjects.status, self.time, subjects.entry, subjects.sample_weight, values
        )

    def compute_expected_contributions(self, subjects: SurvivalOutcome, risk: Floats) -> Floats:
        """Return contributions to the mean of `risk` in the population that the Aalen-Johansen risk describes.

        Left truncation over-samples survivors, so their risks are reweighted.
        """
        return self.compute_pseudo_values(subjects, risk) if subjects.is_left_truncated else risk

    def compute_calibration_outcomes(self, subjects: SurvivalOutcome, risk: Floats) -> Floats:
        """Return one value per subject whose conditional mean is `risk`, if that is calibrated."""
        selection_bias = risk - self.compute_expected_contributions(subjects, risk)
        return self.compute_pseudo_values(subjects) + selection_bias

    def is_risk_identified(self, subjects: SurvivalOutcome) -> bool:
        """Return whether some row enters before the horizon, and the last of those is not censored before it."""
        stop = np.where(subjects.entry < self.time, subjects.stop, -np.inf)
        last_time = stop.max(initial=-np.inf)
        return bool(last_time >= self.time or (last_time >= 0 and subjects.status[stop == last_time].all()))

    def compute_brier_loss(self, y: Floats, risk: Floats, sample_weight: Floats | None = None) -> Floats:
        """Return each row's censoring-weighted squared error of `risk`, which is 0 in a subject's later rows."""
        outcome, loss = SurvivalOutcome.from_array(y, sample_weight), np.zeros(risk.shape)
        subjects, rows = outcome.to_subjects(), outcome.first_row_indices
        if len(rows):
            weights = self.compute_censoring_weights(subjects) / np.average(
                outcome.is_first_row, weights=sample_weight
            )
            loss[..., rows] = compute_brier_contributions(
                self.get_event_indicators(subjects), risk[..., rows], weights
            )
        return loss

    def compute_harrell_contributions(
        self, y: Floats, risk: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        """Return per-row contributions to Harrell's C of `risk`. A subject's later rows have no influence."""
        outcome = SurvivalOutcome.from_array(y, sample_weight)
        subjects, rows = outcome.to_subjects(), outcome.first_row_indices
        if not len(rows):
            return np.full(len(y), np.nan)
        contributions = concordance.compute_harrell_contributions(
            subjects.stop,
            subjects.status,
            risk[rows],
            self.max_event_time,
            subjects.entry,
            subjects.sample_weight,
        )
        if len(rows) == len(y):
            return contributions
        row_contributions = np.full(len(y), np.average(contributions, weights=subjects.sample_weight))
        subject_fraction = np.average(outcome.is_first_row, weights=sample_weight)
        row_contributions[rows] += (contributions - row_contributions[rows]) / subject_fraction
        return row_contributions

    @score_subjects
    def estimate_observed_risk(self, predictions: PredictionSet) -> Estimate:
        """Return the Aalen-Johansen risk at the horizon with its interval; undefined if follow-up ends earlier."""
        if not self.is_risk_identified(subjects := get_outcome(predictions)):
            return UNDEFINED
        risk = predictions.compute_mean(contributions := self.compute_pseudo_values(subjects))
        return estimate_proportion(contributions + (np.clip(risk, 1e-15, 1 - 1e-15) - risk), predictions)

    @score_subjects
    def estimate_predicted_risk(self, predictions: PredictionSet) -> Estimate:
        """Return the mean predicted risk that is comparable with `estimate_observed_risk`."""
        subjects, risk = get_outcome(predictions), predictions.predicted.mean(axis=0)
        if subjects.is_left_truncated and self.is_risk_identified(subjects):
            risk = self.compute_expected_contributions(subjects, risk)
        return estimate_proportion(risk, predictions)

    @score_subjects
    def estimate_harrell_c(self, predictions: PredictionSet) -> Estimate:
        """Return Harrell's C with its interval."""
        event_count = predictions.sum_rows(get_outcome(predictions).censor_at(self.max_event_time).is_event)
        return estimate_concordance(self.compute_harrell_contributions, predictions, 4 * event_count)

    @score_subjects
    def estimate_uno_c(self, predictions: PredictionSet) -> Estimate:
        """Return Uno's censoring-weighted C, truncated at the horizon, with its interval."""

        def compute_contributions(y: Floats, risk: Floats, sample_weight: Floats | None = None) -> Floats:
            subjects = SurvivalOutcome.from_array(y)
            return concordance.compute_uno_contributions(
                subjects.stop, subjects.status, risk, self.time, subjects.entry, sample_weight
            )

        max_effective_size = 4 * predictions.sum_rows(self.get_event_indicators(get_outcome(predictions)))
        return estimate_concordance(compute_contributions, predictions, max_effective_size)

    @score_subjects
    def estimate_auc(self, predictions: PredictionSet) -> Estimate:
        """Return the censoring-weighted time-dependent AUC at the horizon, with its interval."""

        def compute_contributions(y: Floats, risk: Floats, sample_weight: Floats | None = None) -> Floats:
            subjects = SurvivalOutcome.from_array(y, sample_weight)
            weights = np.ones(len(y)) if sample_weight is None else sample_weight / sample_weight.mean()
            contributions = compute_weighted_auc_contributions(
                self.get_event_indicators(subjects), risk, weights * self.compute_censoring_weights(subjects)
            )
            return np.asarray(contributions.mean() + (contributions - contributions.mean()) / weights)

        event_count = predictions.sum_rows(self.get_event_indicators(get_outcome(predictions)))
        return estimate_concordance(
            compute_contributions, predictions, 4 * event_count * (1 - event_count / predictions.row_count)
        )

    def _compute_brier_contributions(self, subjects: SurvivalOutcome, risks: Floats) -> Floats:
        """Return contributions to the mean Brier score of `risks` (repeats x rows), allowing for estimated weights."""
        squared_errors = (self.get_event_indicators(subjects) - risks) ** 2
        return self.compute_pseudo_values(subjects, squared_errors.mean(axis=0))

    @score_subjects
    def estimate_brier_score(self, predictions: PredictionSet) -> Estimate:
        """Return the censoring-weighted Brier score at the horizon, with a log-normal interval."""
        contributions = self._compute_brier_contributions(get_outcome(predictions), predictions.predicted)
        score = predictions.compute_mean(contributions)
        return estimate_ratio(
            score, predictions.compute_standard_error(contributions) / max(score, 1e-300), predictions
        )

    @score_subjects
    def estimate_scaled_brier_score(self, predictions: PredictionSet) -> Estimate:
        """Return 1 - Brier score / null Brier score at the horizon, with its interval."""
        subjects = get_outcome(predictions)
        if not (weights := self.compute_censoring_weights(subjects) * predictions.weights).any():
            return UNDEFINED
        null_risk = np.average(self.get_event_indicators(subjects), weights=weights)
        return estimate_skill_score(
            self._compute_brier_contributions(subjects, predictions.predicted),
            self._compute_brier_contributions(subjects, np.full((1, 1), null_risk)),
            predictions,
            0.95,
        )

    @score_subjects
    def estimate_observed_expected(self, predictions: PredictionSet) -> Estimate:
        """Return observed / mean predicted risk. The log's standard error is the larger of 1 / sqrt(events)
        and the empirical one.
        """
        subjects = get_outcome(predictions)
        if not (
            self.is_risk_identified(subjects)
            and (event_count := predictions.sum_rows(self.get_event_indicators(subjects)))
        ):
            return UNDEFINED
        contributions = calibration.compute_ratio_contributions(
            self.compute_pseudo_values(subjects),
            self.compute_expected_contributions(subjects, predictions.predicted.mean(axis=0)),
            subjects.sample_weight,
        )
        if not (ratio := predictions.compute_mean(contributions)) > 0:
            return UNDEFINED
        log_standard_error = predictions.compute_standard_error(contributions) / ratio
        return estimate_ratio(ratio, max(event_count**-0.5, log_standard_error), predictions)

    @score_subjects
    def estimate_calibration_slope(self, predictions: PredictionSet) -> Estimate:
        """Return the calibration slope, by Cox regression up to the horizon.

        With competing events it is from pseudo-values. First values of changing predictors have no proportional
        hazards, so theirs is the logistic slope at the horizon, with censoring weights.
        """
        subjects = get_outcome(predictions)
        if not (has_varying_predictions(predictions) and self.get_event_indicators(subjects).any()):
            return UNDEFINED
        censored = subjects.censor_at(self.time)
        if (censored.status > 1).any():
            contributions = [
                calibration.compute_slope_contributions(
                    self.compute_calibration_outcomes(subjects, risk),
                    risk,
                    make_fold_indicators(predictions),
                    predictions.sample_weight,
                )
                for risk in predictions.predicted
            ]
            return estimate_mean(np.mean(contributions, axis=0), predictions)
        if self.is_time_varying:
            weights = self.compute_censoring_weights(subjects) * predictions.weights
            at_horizon = replace(predictions, y=self.get_event_indicators(subjects), sample_weight=weights)
            return fit_logistic_calibration(at_horizon[np.flatnonzero(weights)])[1]
        linear_predictors = calibration.to_log_cumulative_hazard(predictions.predicted)
        return fit_calibration_line(replace(predictions, y=censored.to_array()), Cox, linear_predictors)[1]


def has_event_by_horizon(time: Floats, status: Floats, horizon: float) -> Floats:
    """Return 1.0 where `status` is 1 and `time` <= `horizon`, and 0.0 otherwise."""
    return np.asarray((status == 1) & (time <= horizon), dtype=float)


def compute_brier_contributions(event: Floats, risk: Floats, weights: Floats) -> Floats:
    """Return each row's weighted squared error of `risk` against the 0/1 `event`."""
    return weights * (event - risk) ** 2
