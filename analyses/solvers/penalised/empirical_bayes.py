"""An adaptive multinomial group lasso, whose penalties are estimated from the size of its coefficients.

It is for features that a search has already selected on the same rows, where cross-validation would be both
biased and slow. Under a multivariate Laplace prior, the most likely penalty on the norm of a feature's k
coefficients is k over the features' mean norm. Each feature gets k over the average of that mean and its own norm,
as under a generalised double Pareto prior, so that large effects are shrunk less.

Newton steps on the local quadratic approximation of the penalty alternate with those estimates. A step costs one
Cholesky factorisation, and an estimated information matrix until the fit is nearly stationary.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fitbrief.analyses.solvers.basis import add_intercept, make_null_coef, make_weak_ridge, unstandardise_coef
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.linalg import Floats, Mask, compute_damped_cholesky, standardise_columns
from fitbrief.analyses.solvers.line_search import search_line
from fitbrief.analyses.solvers.newton import MAX_REUSE_GAIN

MAX_STEPS = 40
# Of a step's gain in log-likelihood: in all, and per coefficient, for which sampling error alone accounts for 1/2.
TOLERANCE, COEFFICIENT_TOLERANCE = 0.1, 0.002
# Steps from zero overshoot for rare classes. So a cold start has a ridge of this much per observation, which each
# step divides by the factor, down to a unit normal prior.
INITIAL_RIDGE, RIDGE_FACTOR = 0.05, 5.0
MIN_NORM = 1e-6


def fit_empirical_bayes_lasso(
    X: Floats,
    likelihood: Likelihood,
    unpenalised: Sequence[int] = (),
    start: tuple[Floats, Floats] | None = None,
) -> tuple[Floats, Floats]:
    """Return the intercepts and the coefficients (columns x predictors) of X, in its original units.

    Parameters
    ----------
    X : ndarray
        Rows x columns. Each column is standardised, and its coefficients for all classes are one group.
    likelihood : Likelihood
        The classes and their weights.
    unpenalised : sequence of int
        Columns that get only the weak ridge that keeps a separated fit finite.
    start : tuple of ndarray, optional
        The intercepts and coefficients of a similar fit.
    """
    Z, scaling = standardise_columns(X, sample_weight=likelihood.sample_weight)
    columns = np.flatnonzero(scaling.factor)
    coef = make_null_coef(likelihood, 1 + len(columns))
    if start:
        coef = np.vstack(
            [start[0] + scaling.centre @ start[1], start[1][columns] / scaling.factor[columns, None]]
        )
    solver = _Solver(likelihood, Z[columns], np.r_[False, ~np.isin(columns, unpenalised)], coef)
    solver.run(is_warm=start is not None)
    coef = np.zeros((1 + len(Z), likelihood.predictor_count))
    coef[np.r_[0, columns + 1][solver.kept_indices]] = solver.coef
    return unstandardise_coef(likelihood, scaling, coef)


class _Solver:
    """Holds `coef`, the intercept and the columns at `kept_indices` that have not been shrunk to zero."""

    def __init__(self, likelihood: Likelihood, Z: Floats, is_penalised: Mask, coef: Floats) -> None:
        self.likelihood, self.is_penalised, self.coef = likelihood, is_penalised, coef
        self.basis: Any = add_intercept(likelihood, Z).astype(np.float32)
        self.kept_indices = np.arange(len(coef))
        self.to_contrasts = np.linalg.inv(likelihood.rotation)
        self.metric = self.to_contrasts @ self.to_contrasts.T  # of a group's squared norm

    def _evaluate(self, coef: Floats) -> LikelihoodState:
        return self.likelihood.evaluate(coef.T.astype(np.float32) @ self.basis)

    def _compute_norms(self, coef: Floats) -> Floats:
        return np.asarray(np.linalg.norm(coef @ self.to_contrasts, axis=1))

    def run(self, is_warm: bool) -> None:
        """Take steps until they gain less than the tolerance. Unless `is_warm`, the first ones are a ridge's."""
        state, size = self._evaluate(self.coef), self.likelihood.sample_size
        is_adaptive, gain, ridge = is_warm, np.inf, max(INITIAL_RIDGE * size, 1)
        tolerance = max(TOLERANCE, COEFFICIENT_TOLERANCE * self.coef.size)
        for _ in range(MAX_STEPS):
            if gain > MAX_REUSE_GAIN * size:
                information = state.estimate_information(self.basis)
            score = (self.basis @ state.score.T).astype(float)
            precision = make_weak_ridge(self.likelihood, len(self.coef))
            precision[self.is_penalised] = ridge
            if is_adaptive and self.is_penalised.any():
                norms = self._compute_norms(self.coef)[self.is_penalised].clip(min=MIN_NORM)
                penalties = 2 * len(self.metric) / (norms + norms.mean())
                precision[self.is_penalised] = penalties / norms
                if not (kept := self._find_nonzero_groups(information, score, penalties)).all():
                    self._keep_groups(kept)
                    indices = np.flatnonzero(kept.repeat(len(self.metric)))
                    information, state = information[np.ix_(indices, indices)], self._evaluate(self.coef)
                    score, precision = (self.basis @ state.score.T).astype(float), precision[kept]
            state, gain, is_shortened = self._take_step(state, information, score, precision)
            if is_adaptive and gain < tolerance:
                return
            is_adaptive, ridge = is_adaptive or ridge == 1, max(ridge / RIDGE_FACTOR, 1)
            gain = np.inf if is_shortened else gain

    def _find_nonzero_groups(self, information: Floats, score: Floats, penalties: Floats) -> Mask:
        """Return the mask of the groups to keep: the free ones, and those whose score at zero exceeds their penalty."""
        blocks = np.einsum("ikil->ikl", information.reshape(2 * self.coef.shape))
        scores_at_zero = (score + np.matvec(blocks, self.coef)) @ self.likelihood.rotation.T
        kept = np.ones(len(score), bool)
        kept[self.is_penalised] = np.linalg.norm(scores_at_zero[self.is_penalised], axis=1) > penalties
        return kept

    def _keep_groups(self, kept: Mask) -> None:
        self.coef, self.basis = self.coef[kept], self.basis[kept]
        self.is_penalised, self.kept_indices = self.is_penalised[kept], self.kept_indices[kept]

    def _take_step(
        self, state: LikelihoodState, information: Floats, score: Floats, precision: Floats
    ) -> tuple[LikelihoodState, float, bool]:
        """Take a Newton step under the ridge `precision`; return the state, the gain and whether it was halved."""

        def compute_objective(coef: Floats, state: LikelihoodState) -> float:
            return float(state.loglik - precision @ self._compute_norms(coef) ** 2 / 2)

        def evaluate(coef: Floats) -> tuple[float, tuple[Floats, LikelihoodState]]:
            return compute_objective(*(trial := (coef, self._evaluate(coef)))), trial

        hessian = information.astype(float)
        blocks = np.einsum("ikil->ikl", hessian.reshape(2 * self.coef.shape))
        blocks += precision[:, None, None] * self.metric
        gradient = (score - precision[:, None] * self.coef @ self.metric).ravel()
        step = lapack.dpotrs(compute_damped_cholesky(hessian), gradient, lower=1)[0]
        min_objective = compute_objective(self.coef, state) - TOLERANCE / 10
        if accepted := search_line(evaluate, self.coef, step.reshape(self.coef.shape), min_objective):
            self.coef, state = accepted.value
            return state, float(gradient @ step / 2), accepted.size < 1
        return state, 0.0, True
