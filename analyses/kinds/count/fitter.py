"""Poisson or negative binomial regression. `y` is a `CountOutcome` as an array."""

from copy import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.order_statistics import compute_sorted_quantiles, sort_with_weights
from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec, DesignSpec, Feature, RowSelector
from fitbrief.analyses.kinds.count.encoder import make_count_likelihood
from fitbrief.analyses.kinds.count.rate_cap import fit_rate_cap
from fitbrief.analyses.kinds.likelihood_base import (
    LikelihoodFitter,
)
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.estimators import (
    fit_rate_booster,
)
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, RowLikelihood
from fitbrief.analyses.solvers.likelihoods.counts import (
    MAX_THETA,
    NegativeBinomial,
    Poisson,
    compute_count_deviance,
)
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.stepwise import fit_forward_path
from fitbrief.data.table import Table

# log-likelihood gain for a 1% test, with theta on its boundary
OVERDISPERSION_THRESHOLD = chdtri(1, 0.02) / 2
PILOT_TERMS, PILOT_N_ITER_NO_CHANGE = 30, 3
MIN_MEAN = 1e-12


def estimate_theta(y: Floats, mean: Floats, sample_weight: Floats | None = None) -> float | None:
    """Return the maximum-likelihood negative binomial theta of the counts in `y` given `mean`; None if not
    overdispersed.
    """
    theta = float(
        NegativeBinomial(CountOutcome.from_array(y).count, sample_weight=sample_weight)
        .evaluate_predictor(np.log(np.maximum(mean, MIN_MEAN)))
        .nuisance[0]
    )
    return theta if theta < MAX_THETA / 100 else None


class CountFitter(LikelihoodFitter):
    link = "log"
    prediction_type = "number"
    likelihood_class = Poisson  # or its subclass, where the counts are overdispersed

    def make_likelihood(self, y: Floats, sample_weight: Floats | None = None) -> Likelihood:
        count_class = Poisson if self.settings.target.theta is None else NegativeBinomial
        return make_count_likelihood(count_class, y, sample_weight)

    def resolve_target(self, training_set: TrainingSet) -> Target:
        """Return the target with `theta` set if a likelihood-ratio test on a forward search's terms rejects
        the Poisson.
        """
        path = fit_forward_path(
            training_set.X,
            make_count_likelihood(NegativeBinomial, training_set.y, training_set.sample_weight),
            max_terms=PILOT_TERMS,
            groups=training_set.term_of_column,
            forced=training_set.forced_term_indices,
            n_iter_no_change=PILOT_N_ITER_NO_CHANGE,
        )
        size = int(path.aic.argmin())
        is_selected = path.used_coefficients[size] != 0
        selected_columns = path.used_columns[is_selected]
        poisson_fit = fit_model(
            training_set.X[:, selected_columns],
            make_count_likelihood(Poisson, training_set.y, training_set.sample_weight),
        )
        is_overdispersed = path.loglik[size] - poisson_fit.loglik > OVERDISPERSION_THRESHOLD
        theta = (
            estimate_theta(
                training_set.y,
                np.exp(path.predict_linear(training_set.X)[:, size])
                * CountOutcome.from_array(training_set.y).exposure,
                training_set.sample_weight,
            )
            if is_overdispersed
            else None
        )
        return replace(self.settings.target, theta=theta)

    def make_formula(
        self,
        design_spec: DesignSpec,
        intercept: ArrayLike,
        coef: Floats,
        X: Floats,
        y: Floats,
        sample_weight: Floats | None = None,
    ) -> Formula:
        base_formula = super().make_formula(design_spec, intercept, coef, X, y, sample_weight)
        if not (name := self.settings.target.exposure):
            return base_formula
        exposures, weights = sort_with_weights(CountOutcome.from_array(y).exposure, sample_weight)
        low, q1, median, q3, high = compute_sorted_quantiles(
            exposures, np.linspace(0, 1, 5), weights
        ).tolist()
        return replace(
            base_formula,
            inputs=(*base_formula.inputs, ColumnSpec(name, low, q1, median, q3, high, log=True)),
            features=(*base_formula.features, Feature(name, (BasisFunction(name),))),
            coefficients=(*base_formula.coefficients, 1.0),
            exposure=name,
        )

    def adjust_predictions(self, model: Model, training_set: TrainingSet) -> Model:
        """Cap a formula's rate, unless it was prespecified, follows a series in time or has random effects."""
        if (
            not isinstance(model, FormulaModel)
            or not model.terms
            or model.formula.random_effects
            or self.settings.analysis.prespecified
            or training_set.data.cv_strategy.is_time_series
        ):
            return model
        formula = model.formula.without_exposure
        rates = np.maximum(formula.invert(formula.compute_eta(training_set.encode(formula))), MIN_MEAN)
        cap = fit_rate_cap(rates, CountOutcome.from_array(training_set.y), training_set.sample_weight)
        return replace(model, formula=replace(model.formula, cap=float(np.log(cap))))

    def predict_from_design(self, linear_formula: Formula, X: Floats, y: Floats) -> Floats:
        return super().predict_from_design(linear_formula, X, y) * CountOutcome.from_array(y).exposure

    def make_additive_target(self, training_set: TrainingSet) -> RowLikelihood:
        return NegativeBinomial(
            CountOutcome.from_array(training_set.y).count,
            np.log(CountOutcome.from_array(training_set.y).exposure),
            self.settings.target.theta,
            sample_weight=training_set.sample_weight,
        )

    def rank_terms(self, formula: Formula, X: Floats) -> list[str]:
        """Rank the terms by importance, omitting the exposure offset."""
        return [term for term in super().rank_terms(formula, X) if term != formula.exposure]

    def make_scoring_targets(self, training_set: TrainingSet) -> list[RowLikelihood]:
        return [make_count_likelihood(Poisson, training_set.y, training_set.sample_weight)]

    def fit_benchmark_model(self, training_set: TrainingSet) -> Model:
        return fit_rate_booster(training_set)

    def fit_estimator(
        self, estimator: Any, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> None:
        """Fit `estimator` in place to the rates, count / exposure, with the exposure as a factor of the weights."""
        outcome = CountOutcome.from_array(y)
        if self.settings.target.exposure:
            sample_weight = outcome.exposure * (1 if sample_weight is None else sample_weight)
            sample_weight = sample_weight / sample_weight.mean()
        super().fit_estimator(estimator, X, outcome.rate, sample_weight)

    def predict_estimator(self, estimator: Any, X: Floats, table: Table, row_indices: RowSelector) -> Floats:
        name, rates = (
            self.settings.target.exposure,
            super().predict_estimator(estimator, X, table, row_indices),
        )
        return rates * table[name][row_indices] if name else rates

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_count_deviance(
            CountOutcome.from_array(y).count, np.maximum(predicted, MIN_MEAN), self.settings.target.theta
        )
