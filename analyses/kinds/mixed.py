"""The fitters and evaluators of the kinds of outcome that can have random effects."""

from copy import replace

import numpy as np
from scipy.special import stdtrit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import CountOutcome, ProportionOutcome
from fitbrief.analyses.core.random_factors import is_nested
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.mixed_df import count_between_df
from fitbrief.analyses.kinds.classification.kind import ClassificationEvaluator, ClassificationFitter
from fitbrief.analyses.kinds.count.evaluator import CountEvaluator
from fitbrief.analyses.kinds.count.fitter import OVERDISPERSION_THRESHOLD, CountFitter
from fitbrief.analyses.kinds.default_fitter import DefaultFitter
from fitbrief.analyses.kinds.proportion.kind import ProportionEvaluator, ProportionFitter
from fitbrief.analyses.kinds.regression.kind import RegressionEvaluator, RegressionFitter
from fitbrief.analyses.model.intervals import DEFAULT_LEVEL, Interval
from fitbrief.analyses.model.random_effects import marginalise_eta
from fitbrief.analyses.procedures.mixed import MixedModel, MixedProblem
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import FitError, Fitter, Procedure, TrainingSet
from fitbrief.analyses.solvers.mixed.responses import Response
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.evaluator import Evaluator
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.data.errors import InputError

MAX_EFFECTS_PER_CLUSTER = 6
MAX_DENSE_EFFECTS = 1500  # outside the largest factor; the solver's cost is cubic in them
ETA_STEP = 1e-4
# With fewer rows, estimating the coefficients adds over half again to the squared error of an unpenalised fit.
MIN_ROWS_PER_COEFFICIENT, ALWAYS_ALLOWED_COEFFICIENTS = 3, 10


class MixedFitter(DefaultFitter):
    """Fits the full model with the random effects of `settings.random_factors`."""

    def make_response(self, y: Floats) -> Response:
        """Return the outcome `y` with its conditional distribution, for the mixed-model solver."""
        raise NotImplementedError

    def make_training_problem(self, training_set: TrainingSet) -> MixedProblem:
        """Return the problem of all candidate terms, with each row repeated by its frequency."""
        frequencies = 1 if training_set.frequencies is None else training_set.frequencies
        rows = np.repeat(np.arange(len(training_set.y)), frequencies)
        is_linear = self.likelihood_class.is_least_squares
        return MixedProblem(
            self.settings.random_factors,
            training_set.design_spec.features,
            training_set.X[rows],
            self.make_response(training_set.y[rows]),
            training_set.data,
            training_set.row_indices[rows],
            not is_linear and fit_model(training_set.X, training_set.likelihood).separated,
            is_approximate=not training_set.is_full_data,
        )

    def make_problem(
        self, model: FormulaModel, X: Floats, data: Dataset, row_indices: Indices
    ) -> MixedProblem:
        """Return the problem of the terms of `model`, whose design matrix at `row_indices` of `data` is `X`."""
        features, response = model.formula.without_exposure.features, self.make_response(data.y[row_indices])
        return MixedProblem(
            self.settings.random_factors, features, X, response, data, row_indices, model.separated
        )

    def resolve_target(self, training_set: TrainingSet) -> Target:
        self.check_identifiable(training_set)
        return super().resolve_target(training_set)

    def check_identifiable(self, training_set: TrainingSet) -> None:
        """Raise InputError if the rows cannot determine the model, or it is too large to fit."""
        max_coefficients = max(len(training_set.y) / MIN_ROWS_PER_COEFFICIENT, ALWAYS_ALLOWED_COEFFICIENTS)
        if training_set.X.shape[1] > max_coefficients or not self.select_procedures(training_set.data)[0]:
            raise InputError(
                f"A mixed model is fitted with all its predictors, and {training_set.X.shape[1]:,} coefficients are "
                f"too many for {len(training_set.data):,} rows. Use --drop, or replace --random by --group to select "
                "among them."
            )
        problem = self.make_training_problem(training_set)
        response, X = problem.response, problem.X[:, problem.estimable_columns]
        # With one effect a row, a count or several trials still show extra variation. One number or class does not.
        needs_replicates = response.family == "gaussian" or (
            response.family == "binomial" and response.size.max() == 1
        )
        sizes = [term.cluster_count * term.width for term in problem.terms]
        for factor, term, size in zip(problem.factors, problem.terms, sizes, strict=True):
            if term.width > MAX_EFFECTS_PER_CLUSTER or (
                size >= len(X) and (needs_replicates or term.width > 1)
            ):
                raise InputError(
                    f'--random "{factor.name}" has {term.cluster_count:,} clusters with {term.width} random '
                    f"effect{'s' * (term.width > 1)} each, for {len(X):,} rows. There must be more rows than effects, "
                    f"and at most {MAX_EFFECTS_PER_CLUSTER} effects a cluster. "
                    + (
                        "Leave a --random-slope out."
                        if term.width > 1
                        else "Leave that column out of --random."
                    )
                )
            if needs_replicates and is_nested(term.cluster_indices, response.y):
                raise InputError(
                    f'The outcome never varies within a cluster of "{factor.name}", so the variance between '
                    "clusters cannot be told from that within. Use --group in place of --random."
                )
            if count_between_df(X, term)[0] < 1:
                raise InputError(
                    f'The predictors that are constant within "{factor.name}" distinguish all of its '
                    f"{term.cluster_count:,} clusters, so no variance between them is left. Use --drop on some."
                )
        if (dense_count := sum(sizes) - max(sizes)) > MAX_DENSE_EFFECTS:
            raise InputError(
                f"Beside the largest, the --random columns have {dense_count:,} effects, and at most "
                f"{MAX_DENSE_EFFECTS:,} can be fitted. Leave a --random or a --random-slope out."
            )

    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        procedures, skip_reasons = super().select_procedures(data)
        return dict.fromkeys(procedures.keys() & {"full"}, self.fit_full_model), skip_reasons

    def fit_full_model(self, training_set: TrainingSet) -> FormulaModel:
        problem = self.make_training_problem(training_set)
        if len(problem.estimable_columns) + 1 >= len(problem.X):
            raise FitError("too_many_parameters")
        if not problem.fit.converged:
            raise FitError("not_converged")
        formula = training_set.make_formula(problem.estimate[0], problem.estimate[1:])
        return MixedModel(
            formula
            if self.link == "identity"
            else replace(formula, random_effects=problem.sum_random_effects()),
            separated=problem.separated,
            components=problem.fit.components,
            slope_features=tuple(
                tuple(problem.features[j] for j in columns) for columns in problem.slope_columns
            ),
        )

    def refit_rows(self, model: FormulaModel, X: Floats, training_set: TrainingSet) -> CoefficientCovariance:
        problem = self.make_problem(model, X, training_set.data, training_set.row_indices)
        return problem.compute_coefficient_covariance()


class MixedRegressionFitter(MixedFitter, RegressionFitter):
    def make_response(self, y: Floats) -> Response:
        return Response("gaussian", y, np.ones(len(y)))


class MixedClassificationFitter(MixedFitter, ClassificationFitter):
    def make_response(self, y: Floats) -> Response:
        return Response("binomial", y, np.ones(len(y)))


class MixedProportionFitter(MixedFitter, ProportionFitter):
    def make_response(self, y: Floats) -> Response:
        events, trials = ProportionOutcome.from_array(y)
        return Response("binomial", events, trials)


class MixedCountFitter(MixedFitter, CountFitter):
    def make_response(self, y: Floats) -> Response:
        outcome = CountOutcome.from_array(y)
        return Response(
            "poisson" if self.settings.target.theta is None else "negative_binomial",
            outcome.count,
            outcome.exposure,
        )

    def resolve_target(self, training_set: TrainingSet) -> Target:
        """Return the target with `theta` set if a likelihood-ratio test rejects the Poisson mixed model."""
        self.check_identifiable(training_set)
        problem = self.make_training_problem(training_set)
        poisson, negative_binomial = (
            replace(problem, response=replace(problem.response, family=family)).fit
            for family in ("poisson", "negative_binomial")
        )
        is_overdispersed = poisson.objective - negative_binomial.objective > OVERDISPERSION_THRESHOLD
        theta = negative_binomial.components.dispersion**-2 if is_overdispersed else None
        return replace(self.settings.target, theta=theta)


def fit_marginal_risk_interval(evidence: ModelComparison, model: FormulaModel) -> Interval:
    """Return a t interval for the mean risk over new clusters, by the delta method in the fixed effects."""
    formula, data = model.formula, evidence.data
    assert formula.random_effects
    inference = evidence.fitter.compute_coefficient_covariance(model, data)
    X = formula.encode(data.table, data.sample_indices)
    eta, variance = formula.compute_eta(X), formula.random_effects.compute_variance(X, formula.features)
    below, above = (marginalise_eta(eta + step, variance, formula.link) for step in (-ETA_STEP, ETA_STEP))
    attenuation = float(np.mean(above - below)) / (2 * ETA_STEP)
    t = float(stdtrit(inference.df, (1 + DEFAULT_LEVEL) / 2))
    covariance = attenuation**2 * inference.covariance
    return Interval(form="logit", below=-t, above=t, covariance=covariance, centre=np.zeros(X.shape[1]))


class MixedClassificationEvaluator(ClassificationEvaluator):
    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        if (model := evidence.formula_models[model_name]).formula.random_effects:
            return fit_marginal_risk_interval(evidence, model)
        return super().fit_prediction_interval(evidence, model_name)


class MixedProportionEvaluator(ProportionEvaluator):
    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        if (model := evidence.formula_models[model_name]).formula.random_effects:
            return fit_marginal_risk_interval(evidence, model)
        return super().fit_prediction_interval(evidence, model_name)


MIXED_COMPONENTS: frozendict[str, tuple[type[Fitter], type[Evaluator]]] = frozendict(
    regression=(MixedRegressionFitter, RegressionEvaluator),
    classification=(MixedClassificationFitter, MixedClassificationEvaluator),
    count=(MixedCountFitter, CountEvaluator),
    proportion=(MixedProportionFitter, MixedProportionEvaluator),
)
