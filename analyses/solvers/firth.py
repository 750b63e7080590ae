"""Firth's (1993) penalised logistic likelihood, loglik + log|information| / 2, whose maximum is always finite."""

from functools import cached_property

import numpy as np

from fitbrief.analyses.solvers.likelihoods.base import LikelihoodState
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.linalg import Floats, compute_damped_cholesky, generate_batches, solve_lower
from fitbrief.analyses.solvers.newton import NewtonResult, NewtonSolver

# Of a step's predicted gain. It is absolute, because convergence is slower than quadratic.
TOLERANCE = 5e-13
# A step changes a row's eta by at most this plus |eta|. A longer one can leave a rare level without information.
MAX_ROW_STEP_LENGTH = 3.0
# After a step that changes eta by less than this, the curvature has hardly changed, and its factor is kept.
MAX_REUSE_LENGTH = 0.01


class _FirthState(LikelihoodState):
    """The penalised likelihood. `curvature` is that of the data augmented by each row's leverage."""

    def __init__(self, unpenalised: LikelihoodState, basis: Floats) -> None:
        super().__init__(unpenalised.eta)
        self.unpenalised, self._basis = unpenalised, basis
        self._factor = compute_damped_cholesky(unpenalised.compute_information(basis))
        self._centred_mean = np.tanh(self.eta / 2) / 2
        self.loglik = unpenalised.loglik + np.log(self._factor.diagonal()).sum()

    @cached_property
    def _leverage(self) -> Floats:
        whitener, (width, row_count) = solve_lower(self._factor, np.eye(len(self._factor))), self._basis.shape
        batches = (whitener @ self._basis[:, rows] for rows in generate_batches(row_count, width))
        squared_norms: Floats = np.concatenate([np.einsum("ij,ij->j", batch, batch) for batch in batches])
        return self.unpenalised.curvature * squared_norms

    @cached_property
    def score(self) -> Floats:  # type: ignore[override]
        return np.asarray(self.unpenalised.score - self._leverage * self._centred_mean)

    @cached_property
    def curvature(self) -> Floats:
        return np.asarray(self.unpenalised.curvature + self._leverage * (0.25 - self._centred_mean**2))


class _FirthSolver(NewtonSolver):
    """Without the BFGS correction, the augmented curvature converges slowly under complete separation."""

    max_steps, bfgs_memory, detects_separation = 500, 5, False
    max_step_length = np.inf  # `choose_step_size` limits each row instead
    objective_error = 1e-6  # of the log determinant of an ill-conditioned information matrix
    state: _FirthState

    def evaluate(self, eta: Floats, nuisance: Floats) -> LikelihoodState:
        return _FirthState(self.likelihood.evaluate(eta), self.basis)

    def update_factor(self) -> bool:
        return 0 < self.length < MAX_REUSE_LENGTH or super().update_factor()

    def choose_step_size(self, eta_step: Floats) -> float:
        relative_lengths = np.abs(eta_step) / (MAX_ROW_STEP_LENGTH + np.abs(self.state.eta))
        return 1 / max(1, float(relative_lengths.max()))


def maximise_firth(likelihood: Binomial, basis: Floats, coef: Floats) -> NewtonResult:
    """Maximise the penalised likelihood from `coef`, at O(n k²) a step. The result's state is unpenalised."""
    solver = _FirthSolver(likelihood, basis, coef, _FirthState(likelihood.evaluate(coef.T @ basis), basis))
    solver.tolerance = TOLERANCE
    converged = solver.solve() is not None
    return NewtonResult(solver.coef, solver.state.unpenalised, converged, False)
