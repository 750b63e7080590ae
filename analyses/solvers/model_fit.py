"""One model's fit and covariance in original units, with finite estimates where the likelihood has no maximum."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.basis import (
    add_intercept,
    make_null_coef,
    make_weak_ridge,
    squeeze_predictors,
    unstandardise_coef,
)
from fitbrief.analyses.solvers.firth import maximise_firth
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import (
    Floats,
    Mask,
    compute_damped_cholesky,
    find_independent_columns,
    solve_lower,
    standardise_columns,
)
from fitbrief.analyses.solvers.newton import NewtonResult, maximise_likelihood, maximise_with_weak_ridge


@dataclass(frozen=True)
class Fit:
    """A fitted model in original units. Its parameters are the intercepts, then `coefficients.ravel()`.

    `intercept` and `coefficients` have a last axis of linear predictors only if there are several.
    """

    intercept: Any
    coefficients: Floats
    covariance: Floats  # of the parameters; zero for aliased columns
    aliased: Mask  # one per element of `coefficients.ravel()`
    separated: bool
    firth: bool
    converged: bool
    state: LikelihoodState  # each row's score and curvature, and the nuisance parameters
    _likelihood: Likelihood
    _columns: Floats  # the basis without its intercept
    _sensitivity: Floats  # the derivative of the parameters in the basis's score

    @property
    def loglik(self) -> float:
        """The log-likelihood at these coefficients, without any penalty."""
        return float(self.state.loglik)

    def compute_influence(self) -> Floats:
        """Return dfbeta, rows x parameters: the first-order effect of each row, including its weight."""
        basis = add_intercept(self._likelihood, self._columns)
        return np.asarray(self.state.compute_row_scores(basis).T @ self._sensitivity)


def fit_model(X: ArrayLike, likelihood: Likelihood, *, firth: bool | None = None) -> Fit:
    """Fit the columns of X (rows x columns) by maximum likelihood, in O(n p²) a Newton step.

    The columns are standardised and orthogonalised through their Gram matrix; one that is aliased with earlier
    ones gets coefficient 0. Least squares has a NaN covariance without residual degrees of freedom. A binomial
    fit uses Firth's method if `firth` is true, or if it is None and the data are separated; with `firth=False`
    separated data never converge. Other likelihoods ignore `firth`, and get a weak ridge under separation.
    """
    Z, scaling = standardise_columns(likelihood.check_design(X), sample_weight=likelihood.sample_weight)
    column_count, predictor_count = len(Z), likelihood.predictor_count
    kept, factor = find_independent_columns(likelihood.compute_gram(Z))
    if len(kept) < column_count:
        Z = Z[kept]
    first, dispersion, uses_firth = int(likelihood.has_intercept), 1.0, False
    # Row j of `transform` holds the standardised columns' coefficients in column j of the basis.
    identity = np.eye(first + len(kept))
    transform = identity.copy()
    transform[first:, first:] = solve_lower(factor, np.eye(len(kept)))
    if isinstance(likelihood, Gaussian):
        (result, dispersion), separated = _fit_least_squares(likelihood, Z, factor), False
        root, transform = transform / np.sqrt(likelihood.total_weight), identity
    else:
        basis, prior = add_intercept(likelihood, solve_lower(factor, Z)), np.zeros(len(transform))
        result = maximise_likelihood(likelihood, basis)
        separated = result.separated
        if isinstance(likelihood, Binomial):
            if uses_firth := separated if firth is None else firth:
                start = make_null_coef(likelihood, len(basis)) if separated else result.coef
                result = maximise_firth(likelihood, basis, start)
        elif separated:
            basis, transform = add_intercept(likelihood, Z), identity
            result, prior = (
                maximise_with_weak_ridge(likelihood, basis),
                make_weak_ridge(likelihood, len(basis)),
            )
        information = result.state.compute_expected_information(basis) + np.diag(
            prior.repeat(predictor_count)
        )
        root = (
            solve_lower(compute_damped_cholesky(information), np.eye(len(information)))
            if len(basis)
            else information
        )
        Z = basis[first:]

    to_original = np.zeros((len(transform), column_count + 1))
    intercepts, slopes = unstandardise_coef(likelihood, scaling[kept], transform.T)
    to_original[:, 0], to_original[:, kept + 1] = intercepts, slopes.T
    estimate = to_original.T @ result.coef
    covariance_root = root @ (
        np.kron(to_original, np.eye(predictor_count)) if predictor_count > 1 else to_original
    )
    aliased = np.ones(column_count, dtype=bool)
    aliased[kept] = False
    return Fit(
        intercept=float(estimate[0, 0]) if predictor_count == 1 else estimate[0],
        coefficients=squeeze_predictors(estimate[1:]),
        covariance=dispersion * (covariance_root.T @ covariance_root),
        aliased=aliased.repeat(predictor_count),
        separated=separated,
        firth=uses_firth,
        converged=result.converged and not result.separated,
        state=result.state,
        _likelihood=likelihood,
        _columns=Z,
        _sensitivity=root.T @ covariance_root,
    )


def _fit_least_squares(likelihood: Gaussian, Z: Floats, factor: Floats) -> tuple[NewtonResult, float]:
    """Solve the normal equations, whose Cholesky `factor` is given, with one step of iterative refinement.

    Returns the fit and the unbiased estimate of the residual variance.
    """
    coef, residual = np.zeros((1 + len(Z), 1)), likelihood.y - likelihood.mean
    coef[0] = likelihood.mean
    for _ in range(2):
        moments = Z @ likelihood.apply_weights(residual) / likelihood.total_weight
        step = solve_lower(factor, solve_lower(factor, moments), transposed=True)
        coef[1:, 0] += step
        residual -= step @ Z
    residual_df = likelihood.compute_residual_df(len(coef))
    variance = likelihood.sum_rows(residual**2) / residual_df if residual_df > 0 else np.nan
    return NewtonResult(coef, likelihood.evaluate((likelihood.y - residual)[None]), True, False), variance
