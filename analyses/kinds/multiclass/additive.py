"""Additive multinomial formula: basis functions are searched for each class, and one lasso is fitted to their union."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from fitbrief.analyses.core.disclosure import find_near_constant
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_fit import list_forced_terms
from fitbrief.analyses.kinds.likelihood_base import fit_pilot_model
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.additive import (
    AdditiveModel,
    choose_start,
    has_learned_curve,
    make_search_problem,
    to_formula,
)
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import Procedure, TrainingSet
from fitbrief.analyses.solvers.additive.multiclass import select_class_features
from fitbrief.analyses.solvers.additive.selection import AdditiveFit
from fitbrief.analyses.solvers.likelihoods.base import MAX_LOG_ODDS
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.likelihoods.ordinal import FixedCutpoints
from fitbrief.analyses.solvers.penalised.empirical_bayes import fit_empirical_bayes_lasso


@dataclass(frozen=True)
class MulticlassAdditiveModel(AdditiveModel):
    reuses_searches = True

    def make_bootstrap_procedure(self, procedure: Procedure, fold_models: Sequence[Model]) -> Procedure:
        """On a large table, refit the formulas of `fold_models`, whose searches stand for the choice of features."""
        formulas = [model.formula for model in fold_models if isinstance(model, FormulaModel)]
        return partial(_fit_bootstrap_sample, procedure=procedure, formulas=formulas)


def _fit_bootstrap_sample(
    training_set: TrainingSet, procedure: Procedure, formulas: Sequence[Formula]
) -> Model:
    """Run `procedure`; on a large table, refit one of `formulas`."""
    if not (training_set.data.is_large and formulas):
        return procedure(training_set)
    formula = choose_start(formulas, training_set)
    return FormulaModel(_fit_lasso(training_set, formula, (formula.intercepts, formula.coefficient_matrix)))


def _generate_class_targets(training_set: TrainingSet) -> Iterator[Floats]:
    """Yield, for each class, latent (lower, upper) bounds per row that encode a logistic loss with an offset.

    The offset fixes the other classes' linear predictors at a linear model's. In plain one-vs-rest, a
    class between two others would appear nonlinear even when the true model is linear.
    """
    classes, y = np.unique_inverse(training_set.y)
    weights = training_set.sample_weight
    intercepts, coef = fit_pilot_model(training_set.X, Multinomial(y, len(classes), sample_weight=weights))
    linear_predictors = np.vstack([np.zeros(len(y)), (training_set.X @ coef + intercepts).T])
    linear_predictors -= linear_predictors.mean(axis=0)
    largest = linear_predictors.max(axis=0)
    odds = np.exp((linear_predictors - largest).clip(min=-MAX_LOG_ODDS))
    for k in range(len(classes)):
        other_odds = np.delete(odds, k, axis=0).sum(axis=0)
        cutpoint = largest + np.log(other_odds) - np.average(linear_predictors[k], weights=weights)
        yield np.column_stack([np.where(y == k, cutpoint, -np.inf), np.where(y == k, np.inf, cutpoint)])


def fit_multiclass_additive(training_set: TrainingSet) -> MulticlassAdditiveModel:
    """Search for basis functions class by class, then fit a multinomial group lasso to their union."""
    data, (design_spec, problem) = training_set.data, make_search_problem(training_set)
    likelihoods = [
        FixedCutpoints(y, sample_weight=training_set.sample_weight)
        for y in _generate_class_targets(training_set)
    ]
    people = data.person_indices[training_set.row_indices]
    products = tuple(
        product
        for product in select_class_features(problem, likelihoods, data.is_large)
        if find_near_constant(problem.columns.encode([product])[0], people) is None
    )
    union = AdditiveFit(likelihoods[0], products, np.ones(len(products)), 0.0, np.empty(0))
    formula = _fit_lasso(training_set, to_formula(design_spec, union))
    return MulticlassAdditiveModel(formula, is_nonlinear=has_learned_curve(formula, training_set))


def _fit_lasso(
    training_set: TrainingSet, formula: Formula, start: tuple[Floats, Floats] | None = None
) -> Formula:
    """Return the features of `formula` with the coefficients of a group lasso, in which forced terms are free."""
    X, forced_names = training_set.encode(formula), list_forced_terms(training_set.settings)
    unpenalised = [j for j, feature in enumerate(formula.features) if feature.term in forced_names]
    intercepts, coef = fit_empirical_bayes_lasso(X, training_set.likelihood, unpenalised, start)
    return training_set.fitter.make_formula(
        formula, intercepts, coef, X, training_set.y, training_set.sample_weight
    )
