"""Maximum likelihood by Newton's method: the loop that every unpenalised and ridge fit goes through.

`basis` and `coef` are as in `basis.py`.
"""

import sys
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from fitbrief.analyses.solvers.basis import make_null_coef, make_weak_ridge
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.linalg import Floats, Mask, compute_damped_cholesky
from fitbrief.analyses.solvers.line_search import search_line

# Newton's method has converged when a step's predicted gain in log-likelihood is below this, per observation.
TOLERANCE = 1e-12
MAX_STEPS = 100
# A step changes eta by at most this plus the range of eta. A longer one can reach a region without curvature.
MAX_STEP_LENGTH = 5.0
# A step that changes eta by less than this is an ascent, whatever the rounding error of the log-likelihood.
SAFE_STEP_LENGTH = 0.01
LOGLIK_RELATIVE_ERROR = 1e-9
# Under separation a step changes some element of eta by about 1, however small its gain.
DIVERGENT_STEP_LENGTH = 0.5
# While steps stay long, a multinomial fit's remaining ascent is taken to be at most this multiple of a step's predicted
# gain, plus this margin for a plateau. On 7,600 steps of five real tables, the largest margin needed was 5.8.
DIVERGENT_GAIN_FACTOR, DIVERGENT_GAIN_MARGIN = 10.0, 10.0
# Information per observation below this, in any direction, means that the fitted probabilities there are 0 or 1.
MIN_INFORMATION = 1e-13
# A row whose unweighted score and curvature add up to less than this is predicted perfectly.
MIN_ROW_INFORMATION = 1e-7
# Towards a supremum, steps stay long and each gains 1 / e of the previous one. They are multiplied by EXTRAPOLATION
# once their predicted gain is below SMALL_GAIN, yet above SLOW_CONVERGENCE times the previous one.
EXTRAPOLATION, SMALL_GAIN, SLOW_CONVERGENCE = 4.0, 1.0, 0.2
# An estimated information matrix is kept once a step gains less than this per observation.
MAX_REUSE_GAIN = 0.002
# The estimate gets this ridge. A Cholesky pivot under the second value means possible separation.
ESTIMATE_DAMPING, MIN_ESTIMATE_PIVOT = 1e-3, 0.1
MAX_QUASI_NEWTON_STEPS = 30


def find_informative_rows(likelihood: Likelihood, state: LikelihoodState) -> Mask:
    """Return the mask, predictors x rows, of the rows that `state` does not predict perfectly."""
    threshold = MIN_ROW_INFORMATION * (1 if likelihood.sample_weight is None else likelihood.sample_weight)
    return np.asarray(state.curvature + np.abs(state.score) > threshold)


@dataclass(frozen=True)
class NewtonResult:
    """The last iterate. If `separated`, `loglik` is the supremum and `coef` is diverging."""

    coef: Floats
    state: LikelihoodState
    converged: bool
    separated: bool
    completely_separated: bool = False  # proved by `Likelihood.is_separated_by`
    loglik_bound: float = (
        np.inf
    )  # above the supremum, if the fit stopped because `min_loglik` was unattainable

    @property
    def loglik(self) -> float:
        """The last iterate's log-likelihood, or its supremum, 0, under complete separation."""
        return 0.0 if self.completely_separated else float(self.state.loglik)


def maximise_likelihood(
    likelihood: Likelihood,
    basis: Floats,
    coef: Floats | None = None,
    state: LikelihoodState | None = None,
    *,
    ridge: Floats | None = None,
    min_loglik: float = -np.inf,
    first_step: Floats | None = None,
) -> NewtonResult:
    """Maximise loglik - Σ ridge coef² / 2 by Newton's method with step halving, at O(n k²) a step.

    It starts from `coef`, whose `state` and `first_step` may be given, or else from the null model. It stops,
    unconverged, once `min_loglik` is unattainable. Where the information is costly, an estimate of it serves for as
    long as it can.
    """
    if coef is None:
        coef, state = make_null_coef(likelihood, len(basis)), likelihood.null
    state = state or likelihood.evaluate(coef.T @ basis)
    if not coef.size:
        return NewtonResult(coef, state, True, False)
    solver: NewtonSolver
    if likelihood.has_costly_information(len(basis)):
        solver = _EstimatedInformationSolver(likelihood, basis, coef, state, ridge)
        if result := solver.solve(min_loglik):
            return result
        coef, state, first_step = solver.coef, solver.state, None
    solver = NewtonSolver(likelihood, basis, coef, state, ridge)
    # A concave likelihood that still increases where eta is too large to compute with has no maximum either.
    return solver.solve(min_loglik, first_step) or NewtonResult(
        solver.coef, solver.state, False, ridge is None
    )


class NewtonSolver:
    """The iterate `coef` with its `state`, and the steps that improve it.

    A subclass whose information matrix is approximate sets `bfgs_memory`, and L-BFGS then corrects its steps.
    """

    max_steps, max_step_length, bfgs_memory = MAX_STEPS, MAX_STEP_LENGTH, 0
    detects_separation = True  # steps stay long as gains vanish, or the information is singular
    objective_error = 0.0  # absolute, in addition to LOGLIK_RELATIVE_ERROR
    factor: Floats  # the Cholesky factor of the objective's information

    def __init__(
        self,
        likelihood: Likelihood,
        basis: Floats,
        coef: Floats,
        state: LikelihoodState,
        ridge: Floats | None = None,
    ) -> None:
        self.likelihood, self.basis, self.coef, self.state = likelihood, basis, coef, state
        self.precision = None if ridge is None else np.repeat(ridge, coef.shape[1])
        self.tolerance = TOLERANCE * likelihood.sample_size
        self.gain = self.previous_gain = np.inf  # predicted, of the current and the previous step
        self.length = 0.0  # the current step's largest change in eta
        self.history: list[tuple[Floats, Floats]] = []
        self._previous: tuple[Floats, Floats] | None = None  # coefficients and gradient

    def solve(self, min_loglik: float = -np.inf, first_step: Floats | None = None) -> NewtonResult | None:
        """Take steps until they converge or `min_loglik` is unattainable; return None if they stall before."""
        checks_separation, step = self.detects_separation and self.precision is None, first_step
        for iteration in range(self.max_steps):
            if checks_separation and self.likelihood.is_separated_by(self.state.eta):
                return NewtonResult(self.coef, self.state, True, True, completely_separated=True)
            if iteration or step is None:
                gradient = self._update_gradient()
                if not self.update_factor():
                    break
                step = _compute_bfgs_step(self.factor, self.history, gradient).reshape(self.coef.shape)
                self.previous_gain = self.gain
                self.gain = float(gradient @ step.ravel() / 2 + self.state.nuisance_gain)
            eta_step = step.T @ self.basis
            self.length = float(np.abs(eta_step).max())
            if (bound := self._compute_loglik_bound(min_loglik, eta_step)) < min_loglik:
                return NewtonResult(self.coef, self.state, False, False, loglik_bound=bound)
            step_size = self.choose_step_size(eta_step)
            if not (step_size and self._take_step(step, eta_step, step_size)) and self.gain < np.inf:
                break
            if self.gain < self.tolerance:
                is_singular = (
                    self.factor.diagonal().min() ** 2 < MIN_INFORMATION * self.likelihood.sample_size
                )
                separated = checks_separation and bool(is_singular or self.length > DIVERGENT_STEP_LENGTH)
                return NewtonResult(self.coef, self.state, True, separated)
        return None

    def evaluate(self, eta: Floats, nuisance: Floats) -> LikelihoodState:
        """Return the objective's state at `eta`, without the ridge."""
        return self.likelihood.evaluate(eta, nuisance)

    def update_factor(self) -> bool:
        """Set `factor` for the current iterate, and return whether it is usable."""
        information = self.state.compute_information(self.basis)
        self.factor = compute_damped_cholesky(
            information if self.precision is None else information + np.diag(self.precision)
        )
        return True

    def choose_step_size(self, eta_step: Floats) -> float:
        """Return the multiple of the current step from which the line search starts, or 0 to stop."""
        min_gain = max(self.tolerance, SLOW_CONVERGENCE * self.previous_gain)
        is_slow = min_gain < self.gain < min(SMALL_GAIN, self.previous_gain)
        return EXTRAPOLATION if is_slow and self.length > DIVERGENT_STEP_LENGTH else 1.0

    def _update_gradient(self) -> Floats:
        """Return the objective's gradient, and add the last step and its change in gradient to `history`."""
        coef, gradient = self.coef.ravel(), (self.basis @ self.state.score.T).ravel()
        if self.precision is not None:
            gradient -= self.precision * coef
        if self.bfgs_memory and self._previous:
            step, change = coef - self._previous[0], self._previous[1] - gradient
            self.history = [*self.history, (step, change)][-self.bfgs_memory :] if step @ change > 0 else []
        self._previous = coef, gradient
        return np.asarray(gradient)

    def _compute_loglik_bound(self, min_loglik: float, eta_step: Floats) -> float:
        """Return the current step's upper bound of the log-likelihood; infinity if it has none below `min_loglik`.

        A step that changes eta by less than 1 gives a dual point whose gap is at most twice the predicted gain. That
        is a proof for the Poisson and logistic likelihoods, and an approximation for the others. With several
        predictors, one class is often separated and no step is that short, so a looser bound also applies.
        """
        loglik = float(self.state.loglik)
        if loglik + 2 * self.gain >= min_loglik:
            return np.inf
        if (
            self.length < 1
            or (np.abs(eta_step) * find_informative_rows(self.likelihood, self.state)).max() < 1
        ):
            return loglik + 2 * self.gain
        return (
            loglik + DIVERGENT_GAIN_FACTOR * self.gain + DIVERGENT_GAIN_MARGIN
            if len(eta_step) > 1
            else np.inf
        )

    def _compute_objective(self, coef: Floats, state: LikelihoodState) -> float:
        return float(
            state.loglik if self.precision is None else state.loglik - self.precision @ coef.ravel() ** 2 / 2
        )

    def _take_step(self, step: Floats, eta_step: Floats, step_size: float) -> bool:
        """Move by the longest halving of `step_size` that does not decrease the objective; return whether any does."""
        coef, state = self.coef, self.state
        nuisance_step = state.compute_nuisance_step(eta_step)
        length = max([self.length, *map(abs, nuisance_step.tolist())])
        if length >= self.max_step_length:
            step_size *= min(1, float(self.max_step_length + np.ptp(state.eta)) / length)
        error = self.objective_error + LOGLIK_RELATIVE_ERROR * (1 + abs(state.loglik))
        min_objective = (
            -sys.float_info.max if length < SAFE_STEP_LENGTH else self._compute_objective(coef, state) - error
        )

        def evaluate_step(size: float) -> tuple[float, tuple[Floats, LikelihoodState]]:
            trial = (
                coef + size * step,
                self.evaluate(state.eta + size * eta_step, state.nuisance + size * nuisance_step),
            )
            return self._compute_objective(*trial), trial

        if accepted := search_line(evaluate_step, 0.0, step_size, min_objective):
            self.coef, self.state = accepted.value
        return accepted is not None


class _EstimatedInformationSolver(NewtonSolver):
    """Steps from exact gradients and `estimate_information` in single precision, which is kept while it serves.

    They stop if the data may be separated, which takes exact matrices to show.
    """

    max_steps = bfgs_memory = MAX_QUASI_NEWTON_STEPS
    detects_separation = False

    @cached_property
    def _float32_basis(self) -> Any:
        return self.basis.astype(np.float32)

    @property
    def _is_slow(self) -> bool:
        return self.gain > SLOW_CONVERGENCE * self.previous_gain and self.length > DIVERGENT_STEP_LENGTH

    def update_factor(self) -> bool:
        if self._is_slow or self.gain > MAX_REUSE_GAIN * self.likelihood.sample_size:
            ridge = np.zeros(self.coef.size) if self.precision is None else self.precision
            information = self.state.estimate_information(self._float32_basis) + np.diag(
                ridge + ESTIMATE_DAMPING
            )
            self.factor, self.history = compute_damped_cholesky(information), []
        return self.precision is not None or bool(self.factor.diagonal().min() ** 2 >= MIN_ESTIMATE_PIVOT)

    def choose_step_size(self, eta_step: Floats) -> float:
        return 0.0 if self.precision is None and self._is_slow and self.gain < MIN_ESTIMATE_PIVOT else 1.0


def _compute_bfgs_step(factor: Floats, history: list[tuple[Floats, Floats]], gradient: Floats) -> Floats:
    """Return the L-BFGS step from the Cholesky `factor` of a Hessian and past (step, gradient change) pairs."""
    if not history:
        return np.asarray(lapack.dpotrs(factor, gradient, lower=True)[0])
    step, change = history[-1]
    curvature = step @ change
    projection = step @ gradient / curvature
    direction = _compute_bfgs_step(factor, history[:-1], gradient - projection * change)
    return np.asarray(direction + (projection - change @ direction / curvature) * step)


def maximise_with_weak_ridge(
    likelihood: Likelihood, basis: Floats, coef: Floats | None = None
) -> NewtonResult:
    """Return the posterior mode under `make_weak_ridge`, which is finite under separation, starting from `coef`."""
    return maximise_likelihood(likelihood, basis, coef, ridge=make_weak_ridge(likelihood, len(basis)))
