"""Cox regression for the risk of an event by a horizon. `y` is a `SurvivalOutcome` as an array."""

from collections.abc import Callable
from copy import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.kinds.likelihood_base import (
    MAX_TESTED_COLUMNS,
    LikelihoodFitter,
    fit_pilot_coefficients,
)
from fitbrief.analyses.kinds.survival.competing_terms import select_competing_terms
from fitbrief.analyses.kinds.survival.encoder import SurvivalEncoder
from fitbrief.analyses.kinds.survival.hazards import (
    add_baseline_hazards,
    add_stratum_features,
    compute_poisson_exposure,
    fit_boosted_hazards,
    list_causes,
)
from fitbrief.analyses.kinds.survival.landmark import make_landmark_formula
from fitbrief.analyses.kinds.survival.metrics import make_cox
from fitbrief.analyses.kinds.survival.proportional_hazards import compute_proportional_hazards_test
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.importance import decompose_variance
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, RowLikelihood
from fitbrief.analyses.solvers.likelihoods.counts import Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox

# Strict, because ignoring later events costs precision where the hazards are in fact proportional.
EFFECT_CHANGE_ALPHA = 0.001
MIN_EVENTS_BY_HORIZON = 20  # to fit without the later events


class SurvivalFitter(LikelihoodFitter):
    encoder: SurvivalEncoder
    likelihood_class = Cox
    link = "hazard"
    prediction_type = "risk_by_horizon"

    def make_likelihood(self, y: Floats, sample_weight: Floats | None = None) -> Likelihood:
        return make_cox(self.encoder.get_fitted_outcome(y, sample_weight))

    def resolve_target(self, training_set: TrainingSet) -> Target:
        """Return the target with `is_time_varying` and `is_stopped` set.

        It is stopped if a score test shows that effects change after the horizon. Censoring there keeps its risks
        approximately right (van Houwelingen and Putter, 2015).
        """
        target, outcome = self.settings.target, SurvivalOutcome.from_array(training_set.y)
        if target.subject:
            _, first_indices, subjects, _ = np.unique_all(outcome.subject)
            first_rows = training_set.X[first_indices]
            target = replace(target, is_time_varying=not np.array_equal(training_set.X, first_rows[subjects]))
        early_event_count = outcome.censor_at(target.horizon).is_event.sum()
        if (
            self.settings.analysis.prespecified
            or not MIN_EVENTS_BY_HORIZON <= early_event_count < outcome.is_event.sum()
            or training_set.data.parameter_count > MAX_TESTED_COLUMNS
        ):
            return target
        X = training_set.X
        linear_predictor = X @ fit_pilot_coefficients(X, make_cox(outcome))
        p_values = compute_proportional_hazards_test(
            X, outcome, linear_predictor, training_set.term_of_column, target.horizon
        ).p
        if not (p_values < EFFECT_CHANGE_ALPHA / len(p_values)).any():
            return target
        return replace(
            target,
            is_stopped=True,
            other_horizons=tuple(time for time in target.other_horizons if time < target.horizon),
            omitted_horizons=tuple(time for time in target.other_horizons if time > target.horizon),
        )

    def select_required_terms(self, training_set: TrainingSet) -> list[int]:
        return select_competing_terms(training_set)

    def add_nuisance_parameters(
        self, linear_formula: Formula, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> Formula:
        """Add the baseline hazards and, for all competing events pooled, a cause-specific Cox model on the
        same columns.
        """
        target, coef = self.settings.target, np.array(linear_formula.coefficients)
        coefs, outcome = [coef], self.encoder.get_fitted_outcome(y, sample_weight)
        for competing_outcome in list_causes(outcome, max(target.horizons))[1:]:
            coefs.append(np.zeros(len(coef)))
            if coef.any():
                coefs[1][coef != 0] = fit_pilot_coefficients(X[:, coef != 0], make_cox(competing_outcome))
        return add_baseline_hazards(
            linear_formula.with_coefficients(np.zeros(len(coefs)), np.column_stack(coefs)),
            SurvivalOutcome.from_array(y, sample_weight),
            [X @ cause_coef for cause_coef in coefs],
            target,
        )

    def make_formula(
        self,
        design_spec: DesignSpec,
        intercept: ArrayLike,
        coef: Floats,
        X: Floats,
        y: Floats,
        sample_weight: Floats | None = None,
    ) -> Formula:
        formula = super().make_formula(design_spec, intercept, coef, X, y, sample_weight)
        return add_stratum_features(formula, self.settings.target)

    def adjust_predictions(self, model: Model, training_set: TrainingSet) -> Model:
        if not (self.settings.target.subject and isinstance(model, FormulaModel)):
            return model
        keep_ratios = model.is_rescaled or bool(model.formula.points)
        return replace(model, formula=make_landmark_formula(model.formula, training_set, keep_ratios))

    def predict_from_design(self, linear_formula: Formula, X: Floats, y: Floats) -> Floats:
        linear_predictors = linear_formula.compute_linear_predictors(X)
        if self.settings.target.strata:
            shifts = np.array([baseline.shifts for baseline in linear_formula.baselines])
            linear_predictors += shifts[SurvivalOutcome.from_array(y).stratum.astype(np.intp)]
        return linear_formula.link_function.predict_response(linear_predictors)

    def rank_terms(self, formula: Formula, X: Floats) -> list[str]:
        """Rank the terms, without the strata. With competing events, rank by the effect on the cumulative incidence."""
        if not formula.others:
            return [term for term in super().rank_terms(formula, X) if term != formula.strata]

        def predict_risk(X: Floats) -> Floats:
            return formula.link_function.predict_response(formula.compute_linear_predictors(X))

        risk, feature_terms = predict_risk(X), np.array([feature.term for feature in formula.features])

        means = X.mean(axis=0)
        contributions = np.array(
            [risk - predict_risk(np.where(feature_terms == term, means, X)) for term in formula.terms]
        ).reshape(-1, len(X))
        shares = decompose_variance(contributions - contributions.mean(axis=1, keepdims=True))
        return [formula.terms[k] for k in np.argsort(-shares, kind="stable")]

    def make_additive_target(self, training_set: TrainingSet) -> RowLikelihood:
        outcome = self.encoder.get_fitted_outcome(training_set.y, training_set.sample_weight)
        log_exposure = np.log(compute_poisson_exposure(training_set.X, outcome))
        return Poisson(outcome.is_event, log_exposure, sample_weight=outcome.sample_weight)

    def make_scoring_targets(self, training_set: TrainingSet) -> list[RowLikelihood]:
        """Return a Poisson target whose exposure is the null cumulative hazard: the event minus its
        martingale residual.
        """
        events = self.encoder.get_fitted_outcome(training_set.y).is_event
        exposure = events - training_set.null_residuals[0]
        log_exposure = np.log(exposure.clip(1e-9))
        return [Poisson(events, log_exposure, sample_weight=training_set.sample_weight)]

    def fit_benchmark_model(self, training_set: TrainingSet) -> Model:
        return fit_boosted_hazards(training_set)

    def fit_estimator(
        self, estimator: Any, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> None:
        """Fit `estimator` as a classifier of each subject's event by the horizon, with inverse probability of
        censoring weights.
        """
        outcome, metrics = SurvivalOutcome.from_array(y, sample_weight), self.encoder.horizon_metrics
        weights = metrics.compute_censoring_weights(subjects := outcome.to_subjects())
        weights = weights if subjects.sample_weight is None else weights * subjects.sample_weight
        estimator.fit(
            X[outcome.first_row_indices[weights > 0]],
            metrics.get_event_indicators(subjects)[weights > 0],
            sample_weight=weights[weights > 0],
        )

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return self.encoder.horizon_metrics.compute_brier_loss(y, predicted)

    def make_loss(self, sample_weight: Floats | None) -> Callable[[Floats, Floats], Floats]:
        """Return the Brier loss, whose censoring weights are estimated under `sample_weight`."""
        return partial(self.encoder.horizon_metrics.compute_brier_loss, sample_weight=sample_weight)
