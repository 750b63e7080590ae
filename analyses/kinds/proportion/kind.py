"""Quasi-binomial regression. `y` is a `ProportionOutcome`, and a prediction is one trial's probability."""

from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from fitbrief.analyses.core.encoder import Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.frequencies import sum_rows
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import ProportionOutcome
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices, Points
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.count.evaluator import estimate_observed_expected
from fitbrief.analyses.kinds.count.fitter import PILOT_N_ITER_NO_CHANGE, PILOT_TERMS
from fitbrief.analyses.kinds.leakage import detect_numeric_leak
from fitbrief.analyses.kinds.likelihood_base import (
    MIN_ROWS_PER_COEFFICIENT,
    LikelihoodEvaluator,
    LikelihoodFitter,
)
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.estimators import fit_rate_booster
from fitbrief.analyses.procedures.models import Model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood
from fitbrief.analyses.solvers.likelihoods.quasi_binomial import (
    QuasiBinomial,
    compute_binomial_deviance,
    estimate_variance_inflation,
)
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.stepwise import fit_forward_path
from fitbrief.analyses.validation.calibration import (
    Calibration,
    fit_calibration_line,
    has_varying_predictions,
    summarise_calibration,
)
from fitbrief.analyses.validation.metrics import (
    Metric,
    compute_weighted_auc_contributions,
    estimate_concordance,
    estimate_mean,
    estimate_positive_mean,
    estimate_skill_score,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_intervals import fit_laplace_interval
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MIN_PROBABILITY = 1e-12
# Poisson boosting has no upper limit, and a probability of 1 has an infinite loss
MIN_BOOSTED_PROBABILITY = 1e-6
MAX_PILOT_COLUMNS = 300


@dataclass(frozen=True)
class ProportionCoding(OutcomeCoding):
    def encode(self, table: Table, name: str) -> Floats:
        events, trials = table[name], table[self.target.trials]
        # A row with no trials and no events has no information, so it is coded as missing.
        return ProportionOutcome(np.where((trials == 0) & (events == 0), np.nan, events), trials).to_array()


def _to_log_odds(probability: Floats) -> Floats:
    return np.asarray(logit(np.clip(probability, MIN_PROBABILITY, 1 - MIN_PROBABILITY)))


def _compute_pooled_proportion(y: Floats, sample_weight: Floats | None = None) -> float:
    """Return total events over total trials, weighted by `sample_weight`."""
    events, trials = (np.average(field, weights=sample_weight) for field in ProportionOutcome.from_array(y))
    return float(events / trials)


def _compute_absolute_error(y: Floats, probability: Floats) -> Floats:
    """Return |events / trials - `probability`| for each row."""
    return np.asarray(np.abs(ProportionOutcome.from_array(y).proportion - probability))


def _compute_pearson_residuals(y: Floats, probability: Floats, dispersion: float) -> Floats:
    events, trials = ProportionOutcome.from_array(y)
    variance = dispersion * trials * np.maximum(probability * (1 - probability), MIN_PROBABILITY)
    return np.asarray((events - trials * probability) / np.sqrt(variance))


def _estimate_observed_expected(predictions: PredictionSet) -> Estimate:
    """Return the ratio of observed events to expected events (probability times trials), with its interval."""
    return estimate_observed_expected(
        replace(
            predictions, predicted=predictions.predicted * ProportionOutcome.from_array(predictions.y).trials
        )
    )


def _estimate_pooled_proportion(predictions: PredictionSet) -> Estimate:
    """Return total events over total trials, with the interval of a ratio estimator."""
    (events, trials), proportion = (
        ProportionOutcome.from_array(predictions.y),
        _compute_pooled_proportion(predictions.y, predictions.sample_weight),
    )
    estimate = estimate_mean(
        proportion + (events - proportion * trials) / predictions.compute_mean(trials), predictions
    )
    return Estimate(value=proportion, low=max(estimate.low, 0), high=min(estimate.high, 1))


def _compute_auc_contributions(y: Floats, probability: Floats, sample_weight: Floats | None) -> Floats:
    """Return each row's contribution to the AUC over individual trials."""
    weights = np.ones(len(y)) if sample_weight is None else sample_weight / sample_weight.mean()
    outcome = ProportionOutcome.from_array(y)
    contributions = compute_weighted_auc_contributions(
        outcome.proportion, probability, outcome.trials * weights
    )
    return np.asarray(contributions.mean() + (contributions - contributions.mean()) / weights)


def _estimate_auc(predictions: PredictionSet) -> Estimate:
    """Return the AUC over single trials, with rows as the independent units."""
    proportion = _compute_pooled_proportion(predictions.y, predictions.frequencies)
    return estimate_concordance(
        _compute_auc_contributions,
        predictions,
        4
        * predictions.sum_rows(ProportionOutcome.from_array(predictions.y).trials)
        * proportion
        * (1 - proportion),
    )


def _fit_calibration_line(predictions: PredictionSet) -> tuple[Estimate, Estimate]:
    """Return the calibration intercept and slope on the log odds, at the dispersion of these rows about that line."""
    if not (has_varying_predictions(predictions) and 0 < _compute_pooled_proportion(predictions.y) < 1):
        return UNDEFINED, UNDEFINED
    (events, trials), log_odds = (
        ProportionOutcome.from_array(predictions.y),
        _to_log_odds(predictions.predicted),
    )
    binomial = QuasiBinomial(events, trials, sample_weight=predictions.frequencies)
    fitted = expit(fit_model(log_odds[:1].T, binomial).state.eta[0])
    dispersion = estimate_variance_inflation(events, trials, fitted, 2, predictions.frequencies)

    def make_likelihood(y: Floats, sample_weight: Floats | None = None) -> QuasiBinomial:
        return QuasiBinomial(*ProportionOutcome.from_array(y), dispersion, sample_weight=sample_weight)

    return fit_calibration_line(predictions, make_likelihood, log_odds)


def _compute_null_design_effects(y: Floats, frequencies: Floats | None = None) -> Floats:
    """Return each row's variance over the binomial one, for one probability and one correlation between trials."""
    events, trials = ProportionOutcome.from_array(y)
    proportions = np.full(len(y), _compute_pooled_proportion(y, frequencies))
    excess = estimate_variance_inflation(events, trials, proportions, 1, frequencies) - 1
    correlation = excess and excess / (sum_rows(trials**2, frequencies) / sum_rows(trials, frequencies) - 1)
    return 1 + correlation * (trials - 1)


class ProportionEncoder(Encoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        return study.outcome.trials is not None

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        if not study.outcome.trials:
            raise InputError(
                f'--kind proportion needs --trials COL, the number of trials that "{study.outcome.column}" counts '
                "events out of. If that is unknown, use --kind regression."
            )
        columns = [table.get_column(name) for name in (study.outcome.column, study.outcome.trials)]
        for column in (column for column in columns if column.kind != "number"):
            raise InputError(
                f'Events and trials are numbers, but "{column.name}" holds {column.kind}s. '
                f'If those are stray words, add --numeric "{column.name}".'
            )
        return ProportionCoding(target=Target(trials=columns[1].name))

    def check_outcome(self, y: Floats, name: str) -> None:
        (events, trials), trials_name = ProportionOutcome.from_array(y), self.settings.target.trials
        if invalid_count := np.count_nonzero((trials < 0) | (trials % 1 != 0)):
            raise InputError(
                f'A number of trials is a whole number, zero or more, but "{trials_name}" is not in {invalid_count:,} '
                "of the rows. For a time or an area, use --exposure in place of --trials."
            )
        if invalid_count := np.count_nonzero((events < 0) | (events % 1 != 0)):
            raise InputError(
                f'With --trials the outcome is a whole number of events, zero or more, but "{name}" is not in '
                f'{invalid_count:,} of the rows. If it is a proportion, multiply it by "{trials_name}" first.'
            )
        if invalid_count := np.count_nonzero(events > trials):
            raise InputError(
                f'"{name}" has more events than "{trials_name}" has trials in {invalid_count:,} of the rows. '
                "--trials is the total, events included. Correct those rows, or use --exposure if one trial can "
                "have several events."
            )

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        events, trials = ProportionOutcome.from_array(y)
        rarer_count = min(sum_rows(events, frequencies), sum_rows(trials - events, frequencies))
        return int(rarer_count), "training trials have the rarer outcome"

    def can_fit(self, y: Floats) -> bool:
        return 0 < _compute_pooled_proportion(y) < 1

    def to_scalar_outcome(self, y: Floats) -> Floats:
        return ProportionOutcome.from_array(y).proportion

    def compute_null_residuals(self, y: Floats, frequencies: Floats | None = None) -> Floats:
        """Return Pearson residuals, whose variance does not depend on the trials, as permutation tests require."""
        events, trials = ProportionOutcome.from_array(y)
        scales = np.sqrt(trials * _compute_null_design_effects(y, frequencies))
        return np.asarray((events - trials * _compute_pooled_proportion(y, frequencies)) / scales)[None]

    def compute_null_information(self, y: Floats) -> Floats:
        return ProportionOutcome.from_array(y).trials / _compute_null_design_effects(y)

    def make_imputation_covariates(self, y: Floats) -> Floats:
        events, trials = ProportionOutcome.from_array(y)
        return np.array([events / trials, logit((events + 0.5) / (trials + 1)), np.log(trials)])

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        """Detect a leak of the proportion, or a column that counts the events or the trials without one."""
        (events, trials), observed_mask = ProportionOutcome.from_array(y), ~np.isnan(x)
        if not is_label and observed_mask.any() and np.ptp(x[observed_mask]):
            if (x == events)[observed_mask].all():
                return "copy"
            if (x == trials - events)[observed_mask].all():
                return "transform"
        return detect_numeric_leak(x, self.to_scalar_outcome(y), is_label)


class ProportionFitter(LikelihoodFitter):
    link = "logit"
    prediction_type = "number"
    likelihood_class = QuasiBinomial

    def make_likelihood(self, y: Floats, sample_weight: Floats | None = None) -> QuasiBinomial:
        return QuasiBinomial(
            *ProportionOutcome.from_array(y), self.settings.target.dispersion, sample_weight=sample_weight
        )

    def resolve_target(self, training_set: TrainingSet) -> Target:
        """Return the target with the dispersion of the full model, or of a forward search's if that is too large."""
        X, (events, trials) = training_set.X, ProportionOutcome.from_array(training_set.y)
        max_column_count = len(X) / (
            1.5 if self.settings.analysis.prespecified else MIN_ROWS_PER_COEFFICIENT / 2
        )
        if X.shape[1] > min(max_column_count, MAX_PILOT_COLUMNS):
            null_dispersion = estimate_variance_inflation(
                events, trials, np.full(len(X), _compute_pooled_proportion(training_set.y)), 1
            )
            path = fit_forward_path(
                X,
                QuasiBinomial(events, trials, null_dispersion, sample_weight=training_set.sample_weight),
                max_terms=min(PILOT_TERMS, len(X) // MIN_ROWS_PER_COEFFICIENT),
                groups=training_set.term_of_column,
                forced=training_set.forced_term_indices,
                n_iter_no_change=PILOT_N_ITER_NO_CHANGE,
            )
            is_selected = path.used_coefficients[int(path.bic.argmin())] != 0
            X = X[:, path.used_columns[is_selected]]
        fit = fit_model(X, QuasiBinomial(events, trials, sample_weight=training_set.sample_weight))
        dispersion = estimate_variance_inflation(
            events, trials, expit(fit.state.eta[0]), 1 + int((~fit.aliased).sum())
        )
        return replace(self.settings.target, dispersion=dispersion)

    def make_additive_target(self, training_set: TrainingSet) -> RowLikelihood:
        return self.make_likelihood(training_set.y, training_set.sample_weight)

    def make_scoring_targets(self, training_set: TrainingSet) -> list[RowLikelihood]:
        return [self.make_likelihood(training_set.y, training_set.sample_weight)]

    def fit_benchmark_model(self, training_set: TrainingSet) -> Model:
        return fit_rate_booster(training_set)

    def fit_estimator(
        self, estimator: Any, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> None:
        events, trials = ProportionOutcome.from_array(y)
        weights = trials if sample_weight is None else trials * sample_weight
        estimator.fit(X, events / trials, sample_weight=weights / weights.mean())

    def predict_estimator(
        self, estimator: Any, X: Floats, table: Table, row_indices: Indices | slice
    ) -> Floats:
        predicted = super().predict_estimator(estimator, X, table, row_indices)
        return np.clip(predicted, MIN_BOOSTED_PROBABILITY, 1 - MIN_BOOSTED_PROBABILITY)

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_binomial_deviance(*ProportionOutcome.from_array(y), _to_log_odds(predicted))


class ProportionEvaluator(LikelihoodEvaluator):
    skill_metric = "deviance_explained"
    path_metric = "mae"  # a small fold's own null deviance is too noisy to divide by

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        """Return a confidence interval for the probability, from the quasi-likelihood's curvature."""
        model, sample = evidence.formula_models[model_name], evidence.data.sample
        X, y = model.formula.encode(sample.table), sample.y
        score, weights = QuasiBinomial(
            *ProportionOutcome.from_array(y), self.settings.target.dispersion
        ).compute_unit_derivatives(model.formula.compute_eta(X))
        interval = fit_laplace_interval(
            model.formula,
            X,
            evidence.data.row_count,
            model.ridge_penalty,
            evidence.get_risk_reference(model_name),
            weights=weights,
            clusters=(sample.groups, score + weights),  # it subtracts `weights` to get residuals
            sample_weight=sample.sample_weight,
            survey=sample.survey,
        )
        return self.add_level_variance(interval, evidence, model_name)

    def _compute_null_loss(self, y: Floats, sample_weight: Floats | None) -> Floats:
        """Return each row's loss when the pooled proportion is predicted."""
        return self.fitter.compute_loss(y, np.full(len(y), _compute_pooled_proportion(y, sample_weight)))

    def _estimate_deviance_explained(self, predictions: PredictionSet) -> Estimate:
        loss = predictions.compute_row_scores(self.fitter.compute_loss)
        return estimate_skill_score(
            loss, self._compute_null_loss(predictions.y, predictions.sample_weight), predictions, 0.95
        )

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "deviance_explained": Metric(self._estimate_deviance_explained, higher_is_better=True),
            "mae": Metric(partial(estimate_positive_mean, _compute_absolute_error)),
            "auc": Metric(_estimate_auc, higher_is_better=True),
            "observed_expected": Metric(_estimate_observed_expected, ideal=1),
            "calibration_slope": Metric(lambda predictions: _fit_calibration_line(predictions)[1], ideal=1),
        }

    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        return np.asarray(np.average(_compute_absolute_error(y, predicted), axis=1, weights=sample_weight))

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        """Return the calibration, in which every trial counts equally."""
        calibration = summarise_calibration(
            self.to_calibration_scale(predictions),
            *_fit_calibration_line(predictions),
            lambda row_indices: _estimate_pooled_proportion(predictions[row_indices]),
        )
        return replace(
            calibration,
            mean_predicted=float(
                np.average(
                    predictions.predicted.mean(axis=0),
                    weights=ProportionOutcome.from_array(predictions.y).trials * predictions.weights,
                )
            ),
            mean_observed=_compute_pooled_proportion(predictions.y, predictions.sample_weight),
        )

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        return {name: self.metrics[name](predictions) for name in ("observed_expected", "mae")}

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        (events, trials), probability = (
            ProportionOutcome.from_array(predictions.y),
            predictions.predicted.mean(axis=0),
        )
        rescaled = np.minimum(
            probability * predictions.compute_mean(events) / predictions.compute_mean(probability * trials),
            1 - MIN_BOOSTED_PROBABILITY,
        )
        return {"observed_expected": _compute_pearson_residuals(predictions.y, rescaled, 1)}

    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        return Points.from_rows(
            predictions.predicted[0],
            self.encoder.to_scalar_outcome(predictions.y),
            predictions.representative_indices,
        ), np.empty(0)

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        probability = predictions.predicted[0]
        return Points.from_rows(
            probability,
            _compute_pearson_residuals(predictions.y, probability, self.settings.target.dispersion),
            predictions.representative_indices,
        )
