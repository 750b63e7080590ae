"""Subset selection: a path of models of increasing size, and the stopping rule that selects one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypedDict

import numpy as np

from fitbrief.analyses.core.dataset import LARGE_CELL_COUNT, Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import Split
from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import FitError, Procedure, TrainingSet, select_within_one_se
from fitbrief.analyses.solvers.best_subset import fit_best_subset_path
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.path import SelectionPath
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

MAX_LINEAR_TERMS, MAX_TERMS = 150, 50
N_ITER_NO_CHANGE = 5  # on a large table, a likelihood search stops this many steps after BIC's minimum
BOOTSTRAP_N_ITER_NO_CHANGE = 2
# Within these limits, the full fit that bounds the path costs less than the steps that it saves.
MIN_TERMS_FOR_BOUND, MAX_COEFFICIENTS_FOR_BOUND = 15, 300


@dataclass(frozen=True)
class SubsetModel(FormulaModel):
    """The model at index `size` of a selection `path`."""

    design_spec: DesignSpec
    path: SelectionPath
    size: int
    design_effects: Floats  # of each term

    def get_shared_design(self) -> DesignSpec:
        return self.design_spec


@dataclass(frozen=True)
class ForwardModel(SubsetModel):
    """A model from forward selection, whose search can stop early."""

    def refit(self, training_set: TrainingSet, indices: Indices, procedure: Procedure) -> Model:
        """Rerun the search on `indices` up to the selected size, with the same design."""
        path = _make_forward_search(training_set)(
            training_set.X[indices], training_set.likelihood[indices], max_terms=self.size
        )
        if not path.converged[-1]:
            raise FitError("not_converged")
        return training_set.make_fold_model(path.intercepts[-1], _expand_coefficients(path, -1), indices)

    def make_bootstrap_procedure(self, procedure: Procedure, fold_models: Sequence[Model]) -> Procedure:
        return partial(select_forward, final_size=self.size)


def _expand_coefficients(path: SelectionPath, size: int) -> Floats:
    """Return the coefficients of the model at index `size` of `path`, with zeros for the unused columns."""
    coef = np.zeros((path.column_count, *path.used_coefficients.shape[2:]))
    coef[path.used_columns] = path.used_coefficients[size]
    return coef


def choose_stopping_rule(data: Dataset, settings: Settings) -> Literal["aic", "bic", "cv"]:
    """Return the configured stopping rule. "auto" is BIC, or cross-validation for wide data or the one-SE rule.

    BIC's penalty assumes far more subjects than candidates.
    """
    if settings.analysis.stop != "auto":
        return settings.analysis.stop
    return "cv" if settings.analysis.one_se or data.is_high_dimensional else "bic"


def _make_forward_search(training_set: TrainingSet) -> partial[SelectionPath]:
    """Return `fit_forward_path` with the study's terms.

    On a large table, score tests rule candidates out, and BIC orders the terms if it also stops the search. By AIC,
    factors with many levels would enter, at great cost, only to be cut off.
    """
    data = training_set.data
    orders_by_bic = data.is_large and choose_stopping_rule(data, training_set.settings) == "bic"
    return partial(
        fit_forward_path,
        approximate=data.is_large,
        criterion="bic" if orders_by_bic else "aic",
        **_get_term_options(training_set),
    )


def select_forward(training_set: TrainingSet, final_size: int | None = None) -> SubsetModel:
    """Run forward selection, and return the model that the stopping rule selects.

    A bootstrap sample passes the final model's `final_size`, and its search ends once no later step could be
    selected. On a large table, that size replaces tuning by cross-validation.
    """
    data, likelihood = training_set.data, training_set.likelihood
    limit = MAX_LINEAR_TERMS if likelihood.is_least_squares else MAX_TERMS
    max_terms = training_set.settings.analysis.max_terms or min(limit, likelihood.max_term_count)
    max_terms = max(max_terms, len(training_set.forced_term_indices))
    rule = choose_stopping_rule(data, training_set.settings)
    is_costly = data.row_count * data.parameter_count * likelihood.predictor_count > LARGE_CELL_COUNT
    is_shortened = is_costly if final_size is None else data.is_large
    search = _make_forward_search(training_set)
    if is_shortened and final_size is not None and rule == "cv":
        return _select_from_path(training_set, partial(search, max_terms=final_size), ForwardModel, "last")
    if is_shortened and rule != "aic" and not likelihood.is_least_squares:
        step_count = N_ITER_NO_CHANGE if final_size is None else BOOTSTRAP_N_ITER_NO_CHANGE
        search = partial(search, n_iter_no_change=step_count)
    elif (
        final_size is not None
        and rule == "bic"
        and not likelihood.is_least_squares
        and len(training_set.design_spec.terms) > MIN_TERMS_FOR_BOUND
    ):
        initial_path = search(training_set.X, likelihood, max_terms=max_terms, n_iter_no_change=1)
        max_terms = _compute_term_limit(training_set, initial_path, max_terms)
    return _select_from_path(training_set, partial(search, max_terms=max_terms), ForwardModel)


def _compute_term_limit(training_set: TrainingSet, initial_path: SelectionPath, max_terms: int) -> int:
    """Return the term count above which BIC is worse than the best on `initial_path`, even at the full
    model's likelihood.
    """
    linear_predictor_count = training_set.likelihood.predictor_count
    sample_size, forced_count = training_set.likelihood.sample_size, len(training_set.forced_term_indices)
    if training_set.X.shape[1] * linear_predictor_count > min(MAX_COEFFICIENTS_FOR_BOUND, sample_size / 2):
        return max_terms
    full_fit = fit_model(training_set.X, training_set.likelihood, firth=False)
    best_bic = np.where(
        initial_path.converged, training_set.criterion_penalties.add_to_path(initial_path).bic, np.inf
    )[forced_count:].min(initial=np.inf)
    best_bic -= np.minimum(training_set.criterion_penalties.bic, 0).sum()
    if full_fit.separated or not full_fit.converged:
        return max_terms
    return int(
        np.clip(
            ((best_bic + 2 * full_fit.loglik) / np.log(sample_size) - initial_path.df[0])
            / linear_predictor_count
            + 1,
            forced_count,
            max_terms,
        )
    )


def select_backward(training_set: TrainingSet) -> SubsetModel:
    """Run backward elimination, and return the model that the stopping rule selects."""
    return _select_from_path(training_set, partial(fit_backward_path, **_get_term_options(training_set)))


def select_best_subset(training_set: TrainingSet) -> SubsetModel:
    """Run best-subset selection for least squares, and return the model that the stopping rule selects."""
    rule: Literal["aic", "bic"] = (
        "aic" if choose_stopping_rule(training_set.data, training_set.settings) == "aic" else "bic"
    )
    return _select_from_path(
        training_set,
        partial(fit_best_subset_path, criterion=rule, **_get_term_options(training_set)),
    )


class _TermOptions(TypedDict):
    groups: Indices
    forced: Sequence[int]
    term_penalty: Floats


def _get_term_options(training_set: TrainingSet) -> _TermOptions:
    return {
        "groups": training_set.term_of_column,
        "forced": training_set.forced_term_indices,
        "term_penalty": compute_term_penalty(training_set),
    }


def compute_term_penalty(training_set: TrainingSet) -> Floats:
    """Return each term's additional log-likelihood penalty for clustering.

    Without it, a column that only identifies subjects would enter before a real but smaller effect.
    """
    uses_aic = choose_stopping_rule(training_set.data, training_set.settings) == "aic"
    penalties = training_set.criterion_penalties
    # An efficient survey design lowers the criteria's penalties, but the searches take only an increase.
    return np.maximum(penalties.aic if uses_aic else penalties.bic, 0) / 2


def _select_from_path(
    training_set: TrainingSet,
    search: Callable[[Floats, Any], SelectionPath],
    model_class: type[SubsetModel] = SubsetModel,
    rule: str = "",
) -> SubsetModel:
    """Run `search` and return the subset on its path that `rule` selects: "aic", "bic", "cv" or "last".

    The default is the study's stopping rule.
    """
    path = training_set.criterion_penalties.add_to_path(search(training_set.X, training_set.likelihood))
    allowed = path.converged & (
        np.arange(len(path.df)) >= min(len(training_set.forced_term_indices), len(path.df) - 1)
    )
    if not allowed.any():
        raise FitError("not_converged")
    rule = rule or choose_stopping_rule(training_set.data, training_set.settings)
    if rule == "last":
        size = int(np.flatnonzero(allowed)[-1])
    elif rule == "cv":
        losses = np.array(
            [
                _compute_test_losses(training_set, search, split, len(path.df))
                for split in training_set.inner_splits
            ]
        )
        score = np.where(allowed, losses.mean(axis=0), np.inf)
        size = int(score.argmin())
        if training_set.settings.analysis.one_se:
            size = select_within_one_se(score, losses.std(axis=0, ddof=1) / np.sqrt(len(losses)), size)
    else:
        size = int(np.where(allowed, getattr(path, rule), np.inf).argmin())
    formula = training_set.make_formula(path.intercepts[size], _expand_coefficients(path, size))
    return model_class(
        formula,
        training_set.design_spec,
        path,
        size,
        training_set.criterion_penalties.design_effects,
        separated=bool(path.separated[size]),
        selects_terms=True,
    )


def predict_path(
    path: SelectionPath, X: Floats, likelihood_class: type[Likelihood], size_count: int
) -> Floats:
    """Return predictions for `X` with shape (`size_count`, n). A shorter `path` repeats its last model."""
    return likelihood_class.compute_mean(
        path.predict_linear(X).T[np.minimum(np.arange(size_count), len(path.df) - 1)]
    )


def _compute_test_losses(
    training_set: TrainingSet, search: Callable[[Floats, Any], SelectionPath], split: Split, size_count: int
) -> Floats:
    """Run `search` on the training rows of `split`; return the mean test loss at each of `size_count` sizes."""
    train_indices, test_indices = split
    training_data = training_set.get_training_data(train_indices)
    X, y, weights = training_set.get_training_data(test_indices)
    predicted = training_set.fitter.predict_by_size(
        search(training_data[0], training_set.likelihood[train_indices]),
        size_count,
        X,
        y,
        lambda: training_data,
    )
    return np.asarray(
        np.average(training_set.fitter.make_loss(weights)(y, predicted), axis=1, weights=weights)
    )
