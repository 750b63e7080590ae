"""Procedures without selection: the null model, the full model, and recalibration of an existing formula."""

import numpy as np

from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import FitError, TrainingSet
from fitbrief.analyses.solvers.model_fit import fit_model


def fit_null_model(training_set: TrainingSet) -> FormulaModel:
    """Fit the intercept-only model."""
    fit = fit_model(X := np.empty((len(training_set.y), 0)), training_set.likelihood)
    return FormulaModel(
        training_set.fitter.make_formula(
            DesignSpec((), ()), fit.intercept, fit.coefficients, X, training_set.y, training_set.sample_weight
        )
    )


def fit_full_model(training_set: TrainingSet) -> FormulaModel:
    """Fit all candidate terms without a penalty. Raise FitError if the model is saturated or does not converge."""
    if len(training_set.design_spec.features) + 1 >= training_set.row_count:
        raise FitError("too_many_parameters")
    fit = fit_model(training_set.X, training_set.likelihood)
    if not fit.converged:
        raise FitError("not_converged")
    return FormulaModel(training_set.make_formula(fit.intercept, fit.coefficients), separated=fit.separated)


def recalibrated(training_set: TrainingSet, formula: Formula) -> FormulaModel:
    """Refit the intercept and calibration slope of `formula` on `training_set`.

    In a multinomial model, each new linear predictor is a combination of all the old ones. A baseline hazard or
    cutpoints are re-estimated. Raise FitError on non-convergence or separation.
    """
    estimated_formula, class_count = formula.without_exposure, len(training_set.settings.target.levels)
    X = estimated_formula.encode(training_set.data.table, training_set.row_indices)
    # omit the linear predictor of competing events
    coef = (
        estimated_formula.coefficient_matrix if class_count else estimated_formula.coefficient_matrix[:, :1]
    )
    fit = training_set.fitter.refit_unpenalised(
        FormulaModel(estimated_formula),
        X @ coef,
        training_set.y,
        np.arange(len(X)),
        training_set.sample_weight,
    )
    intercepts, calibration_slopes = np.split(fit.estimate.reshape(coef.shape[1] + 1, -1), [1])
    if not fit.converged or fit.method in ("firth", "ridge") or not calibration_slopes.any():
        raise FitError("not_converged")
    estimate = np.vstack([intercepts, coef @ calibration_slopes]).ravel()
    return FormulaModel(
        training_set.fitter.with_estimate(
            estimated_formula, estimate, X, training_set.y, training_set.sample_weight
        ),
        is_rescaled=True,
    )
