"""Logistic regression."""

from copy import replace
from functools import partial
from typing import ClassVar

import numpy as np
from scipy.special import logit

from fitbrief.analyses.core.encoder import Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices, Points, round_for_plot
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.weighted import compute_weighted_mean
from fitbrief.analyses.inference.sample_size import (
    DEFAULT_R2_FRACTION,
    compute_binary_sample_sizes,
    compute_max_cox_snell_r2,
)
from fitbrief.analyses.kinds.classification.outcome_encoding import read_binary_coding
from fitbrief.analyses.kinds.classification.separation import has_perfect_ranking, report_separation
from fitbrief.analyses.kinds.classification.thresholds import classify_out_of_fold
from fitbrief.analyses.kinds.default_fitter import DefaultFitter
from fitbrief.analyses.kinds.leakage import detect_binary_leak
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.links import LogitLink
from fitbrief.analyses.model.points import collapse_to_total, expand_interval
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.validation.calibration import (
    Calibration,
    compute_binned_residuals,
    fit_calibration_line,
    has_varying_predictions,
    summarise_calibration,
)
from fitbrief.analyses.validation.curves import compute_roc_curve
from fitbrief.analyses.validation.decisions import (
    Decisions,
    compute_decision_metrics,
    estimate_sensitivity_specificity,
)
from fitbrief.analyses.validation.evaluator import Evaluator
from fitbrief.analyses.validation.mean_calibration import (
    compute_ratio_adjusted_residuals,
    estimate_calibration_in_the_large,
    estimate_observed_expected_ratio,
)
from fitbrief.analyses.validation.metrics import (
    ConcordanceFunction,
    Metric,
    compute_auc,
    compute_auc_contributions,
    compute_squared_error,
    estimate_auc,
    estimate_positive_mean,
    estimate_proportion,
    estimate_score_proportion,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_intervals import fit_laplace_interval
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.table import Table


def compute_log_loss(y: Floats, risk: Floats) -> Floats:
    """Return each row's negative Bernoulli log-likelihood of the 0/1 outcome `y` under `risk`."""
    return -np.log(np.maximum(np.where(y == 1, risk, 1 - risk), 1e-15))


def is_correct(y: Floats, risk: Floats) -> Floats:
    """Return 1.0 where `risk`, thresholded at 0.5, matches `y`, and 0.0 otherwise."""
    return np.asarray((risk >= 0.5) == (y == 1), float)


def to_log_odds(predictions: PredictionSet) -> Floats:
    """Return the logit of the predicted risks, clipped to stay finite, with shape (repeats, rows)."""
    return np.asarray(logit(np.clip(predictions.predicted, 1e-12, 1 - 1e-12)))


def _estimate_log_odds_offset(predictions: PredictionSet) -> Estimate:
    """Return calibration-in-the-large: the logistic intercept with the predicted log odds as an offset."""
    return estimate_calibration_in_the_large(predictions, LogitLink(), 1, is_bernoulli=True)


def make_laplace_interval(
    evidence: ModelComparison, name: str, weights: Floats | None = None, events: Floats | None = None
) -> Interval:
    """Return intervals for the risks of the final model `name`, by a Laplace approximation.

    `weights` are the working weights of the rows of `Dataset.sample`; by default, the binomial ones.
    `events` replaces their outcomes.
    """
    model, data = evidence.formula_models[name], evidence.data
    sample = data.sample
    X = model.formula.encode(sample.table)
    subjects = (
        sample.groups,
        evidence.encoder.to_scalar_outcome(sample.y) if events is None else events,
    )
    make_interval = partial(
        fit_laplace_interval,
        row_count=data.row_count,
        weights=weights,
        clusters=subjects,
        sample_weight=sample.sample_weight,
        survey=data.survey,
    )
    if model.formula.points:
        totals = (X @ model.formula.points)[:, None]
        interval = make_interval(collapse_to_total(model.formula), totals)
        interval = replace(interval, bias=(model.misfit.offset, model.misfit.slope))
        return expand_interval(interval.add_variance(model.misfit.variance), model.formula, X)
    return make_interval(
        model.formula, X, ridge_penalty=model.ridge_penalty, reference=evidence.get_risk_reference(name)
    )


def fit_logistic_calibration(predictions: PredictionSet) -> tuple[Estimate, Estimate]:
    """Return the logistic calibration intercept and slope; undefined for constant data or perfect ranking."""
    # Predictions that separate the classes have no finite calibration slope.
    if not (has_varying_predictions(predictions) and np.ptp(predictions.y)) or has_perfect_ranking(
        predictions.y, predictions.predicted
    ):
        return UNDEFINED, UNDEFINED
    return fit_calibration_line(predictions, Binomial, to_log_odds(predictions))


def calibrate_risks(predictions: PredictionSet) -> Calibration:
    """Return the calibration of predicted risks against 0/1 outcomes."""
    calibration = summarise_calibration(
        predictions,
        *fit_logistic_calibration(predictions),
        lambda row_indices: estimate_proportion(predictions.y[row_indices], predictions[row_indices]),
    )
    return replace(calibration, in_the_large=_estimate_log_odds_offset(predictions))


class ClassificationEncoder(Encoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        return True  # the fallback: its error message explains how to dichotomise the outcome

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        return read_binary_coding(study.outcome, table, row_indices)

    def get_fold_strata(self, y: Floats) -> Floats:
        return y

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        return min(
            count_rows(y == value, frequencies) for value in (0, 1)
        ), "training rows have the rarer outcome"

    def count_events(self, y: Floats, frequencies: Floats | None = None) -> int:
        return count_rows(y == 1, frequencies)

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        return detect_binary_leak(x, y, is_label)


class ClassificationFitter(DefaultFitter):
    likelihood_class = Binomial
    link = "logit"
    prediction_type = "risk"

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_log_loss(y, predicted)


class ClassificationEvaluator(Evaluator):
    path_metric = "auc"
    skill_metric = "auc"
    null_skill = 0.5
    calibration_scale = "risk"
    risk_dependent_metrics = ("sensitivity", "specificity")
    section_findings: ClassVar = {"final": report_separation}

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        return self.add_level_variance(make_laplace_interval(evidence, model_name), evidence, model_name)

    def compute_required_sample_sizes(
        self, evidence: ModelComparison, parameter_count: int
    ) -> tuple[float, dict[str, int]]:
        max_r2 = compute_max_cox_snell_r2(
            event_rate := compute_weighted_mean(evidence.data.y, evidence.data.sample_weight)
        )
        loglik_gain = evidence.mean_losses["baseline"] - evidence.mean_losses[evidence.recommended]
        r2 = (
            min(1 - np.exp(-2 * loglik_gain), 0.99 * max_r2)
            if evidence.has_signal
            else DEFAULT_R2_FRACTION * max_r2
        )
        return r2, compute_binary_sample_sizes(parameter_count, r2, event_rate)

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "auc": Metric(estimate_auc, higher_is_better=True),
            "brier": Metric(partial(estimate_positive_mean, compute_squared_error)),
            "log_loss": Metric(partial(estimate_positive_mean, compute_log_loss)),
            "accuracy": Metric(partial(estimate_score_proportion, is_correct), higher_is_better=True),
            "calibration_slope": Metric(
                lambda predictions: fit_logistic_calibration(predictions)[1], ideal=1
            ),
            "calibration_in_the_large": Metric(_estimate_log_odds_offset, ideal=0),
            "observed_expected": Metric(estimate_observed_expected_ratio, ideal=1),
        }

    @property
    def concordance_function(self) -> ConcordanceFunction:
        return compute_auc_contributions

    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        return np.array([compute_auc(y, risk, sample_weight) for risk in predicted])

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        return calibrate_risks(predictions)

    def evaluate_decisions(self, evidence: ModelComparison) -> tuple[PredictionSet, Decisions]:
        threshold, positive_rates = classify_out_of_fold(evidence)
        predictions = replace(evidence.scored, predicted_positive=positive_rates)
        return predictions, compute_decision_metrics(predictions, self.settings.analysis, threshold)

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        estimates = estimate_sensitivity_specificity(predictions) | {"auc": estimate_auc(predictions)}
        if not predictions.y.all():  # as in a tumour's stage, where the ratio is above 1 whatever the model
            estimates["observed_expected"] = estimate_observed_expected_ratio(predictions)
        return estimates

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        scores = {"observed_expected": compute_ratio_adjusted_residuals(predictions)}
        if (positive_rates := predictions.predicted_positive) is None:
            return scores
        class_by_metric = {"sensitivity": 1, "specificity": 0}
        return scores | {
            name: np.where(predictions.y == class_value, positive_rates, np.nan)
            for name, class_value in class_by_metric.items()
        }

    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        """Return the ROC curve, and the normalised histogram of predicted risks in each class."""
        classes = [predictions[predictions.y == class_value] for class_value in (0, 1)]
        histograms = [
            np.histogram(c.predicted[0], 20, (0, 1), weights=c.weights)[0] / c.row_count for c in classes
        ]
        curve = compute_roc_curve(predictions.y, predictions.ranking_scores, predictions.sample_weight)
        return curve, round_for_plot(histograms)

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return compute_binned_residuals(predictions)
