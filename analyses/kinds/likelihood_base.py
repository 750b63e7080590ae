"""Base fitter and evaluator for count, survival, ordinal and multiclass outcomes, which share the likelihood
solvers.
"""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Finding, Floats, Indices, Points, Real, Record, caution
from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.inference.sample_size import DEFAULT_R2_FRACTION, compute_overfitting_sample_sizes
from fitbrief.analyses.kinds.default_fitter import DefaultFitter
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.additive import AdditiveModel, fit_curves, has_learned_curve, to_formula
from fitbrief.analyses.procedures.registry import PROCEDURES
from fitbrief.analyses.procedures.training import Procedure, TrainingDataGetter, TrainingSet
from fitbrief.analyses.solvers.additive.fitting import Fit, fit_penalised
from fitbrief.analyses.solvers.additive.selection import SearchResult
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, RowLikelihood
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.path import SelectionPath
from fitbrief.analyses.solvers.penalised.tuning import fit_penalty_path
from fitbrief.analyses.validation.evaluator import Evaluator
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet

ASSUMPTION_ALPHA = 0.05  # family-wise, divided among the terms (Bonferroni)
MAX_TESTED_COLUMNS = 60
MIN_ROWS_PER_COEFFICIENT, PRIOR_SD = (
    5,
    0.25,
)  # with fewer rows or events, standardised coefficients get this prior
MAX_ANTICIPATED_R2 = 0.85  # Riley's criteria hold only for an R² below the shrinkage that they aim at
EMPTY_PLOT_DATA = Points(x=np.empty(0), y=np.empty(0)), np.empty(0)


class AssumptionTest(Record):
    """P-values for proportional hazards or proportional odds. `broken` lists the terms that fail after
    Bonferroni correction.
    """

    p_value: Real  # of the global test
    terms: dict[str, Real]
    broken: list[str]

    @classmethod
    def from_p_values(cls, terms: list[str], p_values: Floats) -> AssumptionTest:
        """Build the record from `p_values`, which has one entry per term and a last for the global test."""
        term_p_values = dict(zip(terms, p_values[:-1].tolist(), strict=True))
        return cls(
            p_value=p_values[-1],
            terms=term_p_values,
            broken=[t for t in term_p_values if term_p_values[t] < ASSUMPTION_ALPHA / len(term_p_values)],
        )


def make_assumption_test_design(evidence: ModelComparison) -> tuple[Floats, Floats, Indices] | None:
    """Return the recommended formula's design matrix on the data's row sample, the outcomes, and each
    column's term index.

    Returns None if the formula has no columns or more than MAX_TESTED_COLUMNS.
    """
    formula, row_indices = evidence.formula, evidence.data.sample_indices
    if not 0 < len(formula.features) <= MAX_TESTED_COLUMNS:
        return None
    term_indices = np.array([formula.terms.index(feature.term) for feature in formula.features])
    return formula.encode(evidence.data.table, row_indices), evidence.data.y[row_indices], term_indices


def estimate_anticipated_r2(evidence: ModelComparison, loglik_gain: float, max_r2: float) -> float:
    """Return the Cox-Snell R² for Riley's sample size criteria, from the out-of-fold log-likelihood gain per row.

    It is capped below `max_r2`. Without a signal or a positive gain, it is a default fraction of `max_r2`.
    """
    return float(
        min(-np.expm1(-2 * loglik_gain), 0.99 * max_r2, MAX_ANTICIPATED_R2)
        if evidence.has_signal and loglik_gain > 0
        else DEFAULT_R2_FRACTION * max_r2
    )


def report_separation(evidence: ModelComparison) -> Iterator[Finding]:
    """Yield a caution if the final fit of the recommended model detected separation."""
    if evidence.formula_models[evidence.recommended].separated:
        yield caution("separation", model=evidence.recommended, by_chance=False, levels=[])


def fit_pilot_model(X: Floats, likelihood: Likelihood) -> tuple[Floats, Floats]:
    """Return (intercepts, coefficients) of an untuned fit of `likelihood` to `X`.

    Uses maximum likelihood, or ridge with a fixed normal prior if that does not converge or there are
    fewer than MIN_ROWS_PER_COEFFICIENT rows or events per coefficient. Coefficients have shape (columns,
    linear predictors).
    """
    effective_size, coefficient_count = likelihood.sample_size, X.shape[1] * likelihood.predictor_count
    if (
        effective_size >= MIN_ROWS_PER_COEFFICIENT * coefficient_count
        and (newton_result := fit_model(X, likelihood)).converged
    ):
        return newton_result.intercept, newton_result.coefficients
    prior_variance = PRIOR_SD**2 * min(1, effective_size / coefficient_count)
    penalty, is_costly = (
        1 / (prior_variance * likelihood.total_weight),
        likelihood.has_costly_information(X.shape[1]),
    )
    path = fit_penalty_path(X, likelihood, l1_ratio=0, penalties=[penalty], approximate=is_costly)
    return path.intercepts[0], path.coefficients[0]


def fit_pilot_coefficients(X: Floats, likelihood: Likelihood) -> Floats:
    """Return the coefficient vector of `fit_pilot_model`, for a likelihood with one linear predictor."""
    return fit_pilot_model(X, likelihood)[1]


def _estimate_attenuation_correction(
    linear_predictor: Floats, intercept: float, working: RowLikelihood, training_set: TrainingSet
) -> float:
    """Return the factor, at least 1, that undoes the attenuation from fitting curves with fixed cutpoints or
    baseline hazard.

    It is the slope on `linear_predictor` with those nuisance parameters free, divided by the slope with
    them fixed, so shrinkage from the penalty is preserved.
    """
    free_fit = fit_model(linear_predictor[:, None], training_set.likelihood)
    start = Fit(intercept, np.ones(1), intercept + linear_predictor)
    fixed_slope = fit_penalised(working, linear_predictor[None], 0, start=start).slopes[0]
    return (
        max(float(free_fit.coefficients[0] / fixed_slope), 1)
        if free_fit.converged and fixed_slope > 0
        else 1.0
    )


class LikelihoodFitter(DefaultFitter):
    def make_additive_target(self, training_set: TrainingSet) -> RowLikelihood:
        """Return the response and the row-separable loss on which additive curves are fitted."""
        raise NotImplementedError

    def fit_additive_formula(
        self, training_set: TrainingSet, starts: Sequence[SearchResult]
    ) -> tuple[Formula, list[SearchResult]]:
        """Fit additive curves with a linear model's baseline hazard, theta or cutpoints fixed, then refit
        those parameters.
        """
        working = self.make_additive_target(training_set)
        design_spec, model = fit_curves(training_set, [working], *starts)
        additive_formula = to_formula(design_spec, model)
        X = training_set.encode(additive_formula)
        coef = np.array(additive_formula.coefficients)
        if not self.likelihood_class.has_intercept and np.ptp(linear_predictor := X @ coef):
            coef *= _estimate_attenuation_correction(
                linear_predictor, additive_formula.intercept, working, training_set
            )
        formula = self.make_formula(
            additive_formula, additive_formula.intercept, coef, X, training_set.y, training_set.sample_weight
        )
        return formula, [model.search_result]

    def fit_additive_model(
        self, training_set: TrainingSet, starts: Sequence[SearchResult] = ()
    ) -> AdditiveModel:
        """Run the "curved" procedure: the additive formula, with whether it has any nonlinear term."""
        formula, searches = self.fit_additive_formula(training_set, starts)
        return AdditiveModel(
            formula, is_nonlinear=has_learned_curve(formula, training_set), search_results=tuple(searches)
        )

    def add_nuisance_parameters(
        self, linear_formula: Formula, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> Formula:
        """Return `linear_formula`, over the columns `X`, with the parameters that the solvers profile out
        (cutpoints, baseline hazard).
        """
        return linear_formula

    def predict_from_design(self, linear_formula: Formula, X: Floats, y: Floats) -> Floats:
        """Return the predictions of `linear_formula` for the design matrix `X`. `y` supplies only the exposure."""
        return linear_formula.link_function.predict_response(linear_formula.compute_linear_predictors(X))

    def make_formula(
        self,
        design_spec: DesignSpec,
        intercept: ArrayLike,
        coef: Floats,
        X: Floats,
        y: Floats,
        sample_weight: Floats | None = None,
    ) -> Formula:
        return self.add_nuisance_parameters(
            Formula.from_coefficients(intercept, coef, self.link), X, y, sample_weight
        ).with_design(design_spec)

    def predict_by_size(
        self,
        path: SelectionPath,
        size_count: int,
        X: Floats,
        y: Floats,
        get_training_data: TrainingDataGetter,
    ) -> Floats:
        (X_train, y_train, sample_weight), used_columns = get_training_data(), path.used_columns
        X_train, X = X_train[:, used_columns], X[:, used_columns]
        steps = zip(path.intercepts[:size_count], path.used_coefficients, strict=False)
        step_predictions = [
            self.predict_from_design(
                self.add_nuisance_parameters(
                    Formula.from_coefficients(*step, self.link), X_train, y_train, sample_weight
                ),
                X,
                y,
            )
            for step in steps
        ]
        return np.array(step_predictions)[np.minimum(np.arange(size_count), len(step_predictions) - 1)]

    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        selected, skip_reasons = super().select_procedures(data)
        if "curved" in (self.settings.analysis.requested_models or ["curved"]):
            selected = {
                name: procedure
                for name in PROCEDURES
                if (procedure := (selected | {"curved": self.fit_additive_model}).get(name))
            }
        return selected, skip_reasons


class LikelihoodEvaluator(Evaluator):
    section_findings: ClassVar = {"final": report_separation}

    def compute_required_sample_sizes(
        self, evidence: ModelComparison, parameter_count: int
    ) -> tuple[float, dict[str, int]]:
        """Return the overfitting criteria for a loss that is a deviance. A kind with another loss overrides this."""
        null_deviance, model_deviance = (
            evidence.mean_losses[name] / self.settings.target.dispersion
            for name in ("baseline", evidence.recommended)
        )
        max_r2 = float(-np.expm1(-null_deviance))
        r2 = estimate_anticipated_r2(evidence, (null_deviance - model_deviance) / 2, max_r2)
        return r2, compute_overfitting_sample_sizes(parameter_count, r2, max_r2)

    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        """Return empty plot data, because each of these kinds stores its plot in its own section."""
        return EMPTY_PLOT_DATA

    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        """Return each model's concordance. A kind without a `concordance_function` overrides this."""
        assert self.concordance_function
        contributions = [self.concordance_function(y, values, sample_weight) for values in predicted]
        return np.asarray(np.average(contributions, axis=1, weights=sample_weight))
