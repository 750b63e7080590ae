"""Ridge, lasso and elastic net, with the penalty tuned on inner folds."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import FitError, Procedure, TrainingSet, select_within_one_se
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.penalised.tuning import PenaltyCV, cross_validate_penalty, fit_penalty_path
from fitbrief.analyses.solvers.screening import screen_columns

L1_RATIOS = {"ridge": 0.0, "elastic_net": 0.5, "lasso": 1.0}
# On a large table, the tuning grid and the inner splits of any likelihood but least squares.
LARGE_PENALTY_COUNT, LARGE_SPLIT_COUNT = 25, 3
MIN_SUBJECTS_FOR_TWO_SPLITS = 4000  # with several classes; the two then test over 1,000 subjects
MAX_EXACT_COEFFICIENTS = 100
WARM_START_COUNT = 4  # penalties on the path to a sparse model's selected penalty


@dataclass(frozen=True)
class PenalisedModel(FormulaModel):
    """The model at `selected_index` of a cross-validated penalty path."""

    design_spec: DesignSpec
    tuning: PenaltyCV  # in the outcome's units, except for the penalties
    selected_index: int
    l1_ratio: float
    is_shrunk = True

    @property
    def ridge_penalty(self) -> float:
        return float(self.tuning.penalties[self.selected_index]) * (1 - self.l1_ratio)

    def get_shared_design(self) -> DesignSpec:
        return self.design_spec

    def refit(self, training_set: TrainingSet, indices: Indices, procedure: Procedure) -> Model:
        """Refit on `indices` at the selected penalty, with the same design."""
        return training_set.make_fold_model(
            *_fit_at_penalty(training_set, indices, self.penalty_path), indices
        )

    def make_bootstrap_procedure(self, procedure: Procedure, fold_models: Sequence[Model]) -> Procedure:
        return partial(_fit_bootstrap_sample, procedure=procedure, tuned=self.penalty_path)

    @property
    def penalty_path(self) -> _TunedPenalty:
        """A short path that ends at the selected penalty."""
        step_count = WARM_START_COUNT if self.l1_ratio else 1
        indices = self.selected_index - make_even_indices(self.selected_index + 1, step_count)[::-1]
        return _TunedPenalty(self.l1_ratio, self.tuning.penalties[indices])


class _TunedPenalty(NamedTuple):
    l1_ratio: float
    penalties: Floats


def _fit_at_penalty(
    training_set: TrainingSet, indices: Indices, tuned: _TunedPenalty
) -> tuple[Floats, Floats]:
    """Return the intercept and coefficients on `indices` into `training_set`, at the last of the `tuned` penalties."""
    X, forced = training_set.X, np.array(training_set.forced_column_indices, np.intp)
    columns = np.arange(X.shape[1])
    if keep_count := training_set.screened_column_count:
        columns = np.union1d(screen_columns(X, training_set.likelihood, [indices], keep_count)[0], forced)
    path = fit_penalty_path(
        X.T[columns].take(indices, axis=1).T,
        _make_scaled_likelihood(training_set)[indices],
        l1_ratio=tuned.l1_ratio,
        penalties=tuned.penalties,
        unpenalised=columns.searchsorted(forced).tolist(),
        approximate=_is_approximate(training_set),
    )
    if not path.converged[-1]:
        raise FitError("not_converged")
    coef, outcome_scale = (
        np.zeros((X.shape[1], *path.coefficients.shape[2:])),
        training_set.likelihood.outcome_scale,
    )
    coef[columns] = path.coefficients[-1] * outcome_scale
    return path.intercepts[-1] * outcome_scale, coef


def _fit_bootstrap_sample(training_set: TrainingSet, procedure: Procedure, tuned: _TunedPenalty) -> Model:
    """Run `procedure` on `training_set`; on a large table, fit at the `tuned` penalty instead."""
    if not training_set.data.is_large:
        return procedure(training_set)
    return FormulaModel(
        training_set.make_formula(*_fit_at_penalty(training_set, np.arange(len(training_set.y)), tuned))
    )


def _make_scaled_likelihood(training_set: TrainingSet) -> Likelihood:
    """Return the training likelihood of the outcome divided by its `outcome_scale`."""
    y = training_set.y / training_set.likelihood.outcome_scale
    return training_set.fitter.make_likelihood(y, training_set.sample_weight)


def _is_approximate(training_set: TrainingSet) -> bool:
    """Return whether penalised fits end at a statistical tolerance instead of a numerical one."""
    data, has_groups = training_set.data, training_set.likelihood.predictor_count > 1
    return data.is_large or has_groups or data.parameter_count > MAX_EXACT_COEFFICIENTS


def _count_large_splits(training_set: TrainingSet) -> int:
    """Return the number of inner splits that tune a penalty on a large table."""
    data = training_set.data
    has_costly_fits = training_set.likelihood.predictor_count > 1
    return 2 if has_costly_fits and data.subject_count >= MIN_SUBJECTS_FOR_TWO_SPLITS else LARGE_SPLIT_COUNT


def fit_penalised(training_set: TrainingSet, l1_ratio: float) -> PenalisedModel:
    """Fit an elastic net (`l1_ratio` 0 is ridge, 1 is lasso), with the penalty tuned on the inner splits.

    Forced terms are not penalised. Raise FitError if the solver does not converge.
    """
    outcome_scale = training_set.likelihood.outcome_scale
    end_at_best = not training_set.is_full_data  # only the final model's path is plotted
    penalty_count = training_set.likelihood.penalty_count
    is_shortened = training_set.data.is_large and not training_set.likelihood.is_least_squares
    try:
        cv = cross_validate_penalty(
            training_set.X,
            _make_scaled_likelihood(training_set),
            l1_ratio=l1_ratio,
            folds=training_set.inner_splits[-_count_large_splits(training_set) if is_shortened else 0 :],
            penalties=min(penalty_count, LARGE_PENALTY_COUNT) if is_shortened else penalty_count,
            unpenalised=training_set.forced_column_indices,
            screen=training_set.screened_column_count,
            end_at_best=end_at_best,
            stop_early=is_shortened or (end_at_best and not training_set.likelihood.is_least_squares),
            approximate=_is_approximate(training_set),
        )
    except FloatingPointError:
        raise FitError("not_converged") from None
    cv = replace(
        cv,
        coefficients=cv.coefficients * outcome_scale,
        intercepts=cv.intercepts * outcome_scale,
        cv_loss=np.where(cv.converged, cv.cv_loss * outcome_scale**2, np.inf),
        cv_se=cv.cv_se * outcome_scale**2,
    )
    selected_index = (
        select_within_one_se(cv.cv_loss, cv.cv_se, cv.best)
        if training_set.settings.analysis.one_se
        else cv.best
    )
    formula = training_set.make_formula(cv.intercepts[selected_index], cv.coefficients[selected_index])
    return PenalisedModel(
        formula, training_set.design_spec, cv, selected_index, l1_ratio, selects_terms=l1_ratio > 0
    )
