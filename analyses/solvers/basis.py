"""The coefficients of a basis: standardised columns as rows, after a row of ones if the likelihood has an intercept.

`coef` is basis x predictors.
"""

from typing import Any

import numpy as np

from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.linalg import Floats, Scaling

# The standard deviations of the normal priors under separation. An intercept's only keeps an absent class's finite.
SLOPE_PRIOR_STD, INTERCEPT_PRIOR_STD = 2.5, 100.0


def add_intercept(likelihood: Likelihood, Z: Floats) -> Floats:
    """Return Z (columns x rows) with a leading row of ones, if `likelihood` has an intercept."""
    return np.vstack([np.ones(likelihood.row_count), Z]) if likelihood.has_intercept else Z


def make_null_coef(likelihood: Likelihood, width: int) -> Floats:
    """Return the null model's coefficients in a basis of `width` columns."""
    coef = np.zeros((width, likelihood.predictor_count))
    coef[: likelihood.has_intercept] = likelihood.null.eta[:, 0]
    return coef


def make_weak_ridge(likelihood: Likelihood, width: int) -> Floats:
    """Return the prior precision under separation of each of a basis's `width` columns."""
    return np.where(np.arange(width) < likelihood.has_intercept, INTERCEPT_PRIOR_STD, SLOPE_PRIOR_STD) ** -2.0


def unstandardise_coef(likelihood: Likelihood, scaling: Scaling, coef: Floats) -> tuple[Floats, Floats]:
    """Return intercepts and slopes in original units, from `coef` (... x basis x predictors).

    A likelihood without an intercept gets the one that centres its linear predictor.
    """
    first = int(likelihood.has_intercept)
    intercepts, slopes = scaling.unstandardise(coef[..., :first, :].sum(axis=-2), coef[..., first:, :].mT)
    return intercepts, slopes.mT


def squeeze_predictors(values: Floats) -> Any:
    """Return `values` without their last axis if there is only one linear predictor."""
    return values[..., 0][()] if values.shape[-1] == 1 else values
