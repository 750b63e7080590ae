"""Proximal Newton steps, for a block of penalties at once.

On a small table the block is the whole path, which
starts from another fold's, and each penalty has its own information matrix. On a large one it is a short
stretch, extrapolated along the path, with a working set of columns and one matrix, kept while it serves.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask
from fitbrief.analyses.solvers.line_search import MAX_HALVINGS
from fitbrief.analyses.solvers.newton import MAX_STEPS, SAFE_STEP_LENGTH, NewtonResult
from fitbrief.analyses.solvers.penalised.active_set import KKT_TOLERANCE
from fitbrief.analyses.solvers.penalised.problem import find_entering_columns
from fitbrief.analyses.solvers.penalised.quadratic import (
    ActiveSetSolver,
    ADMMSolver,
    SinglePenaltySolver,
    SweepSolver,
    compute_group_norms,
    optimise_active_groups,
)

# A fit has converged when its objective is within this fraction of the null model's curvature from the minimum.
TOLERANCE = 1e-10
# An approximate fit has converged when its last step gains less than this in log-likelihood.
APPROXIMATE_TOLERANCE = 0.03
# A shared matrix is recomputed once a step's predicted gain exceeds this fraction of the previous one.
# The second fraction is for a table with so few cells or columns that the matrix costs little more than a step.
CONTRACTION, CHEAP_CONTRACTION = 0.3, 0.02
# Up to this many coefficients are all in the working set. Of more, those whose gradient is this near the penalty.
MAX_DENSE_COEFFICIENTS, WORKING_SET_MARGIN = 100, 0.85
# A small table has at most this many coefficients, and rows x coefficients.
MAX_SMALL_COEFFICIENTS, MAX_SMALL_CELLS = 64, 2**14
# A block's penalties span a factor whose logarithm is this times sqrt(rows / columns), up to a limit.
BLOCK_SPAN_FACTOR, MAX_BLOCK_SPAN = 0.27, 12.0
RIDGE_SPAN = 2.0  # one matrix serves ridge penalties within this factor of its own
BLOCK_CELLS = 2**16  # of a block's linear predictors
# Where in a block its shared matrix is computed: past the middle, as the initial values get less accurate.
INFORMATION_POSITION = 0.6
# Beyond this many rows x coefficients, products are in single precision, until that is ill-conditioned or a fit
# takes this many steps.
CHEAP_CELLS, MAX_FLOAT32_STEPS = 2**15, 20
# A block gets a new matrix anyway, unless there are this many coefficients for each of its penalties.
MIN_REUSE_COEFFICIENTS = 25
STEPS_BEFORE_REFINEMENT = 14  # steps, after which a group lasso's steps are refined


def compute_mean_curvature(likelihood: Likelihood, state: LikelihoodState) -> float:
    """Return the curvature per unit of weight, which is the scale of tolerances; 1 if it is zero."""
    return float(state.curvature.sum(axis=-1).mean()) / likelihood.total_weight or 1.0


def compute_block_span(sample_size: float, column_count: Indices | int) -> Floats:
    """Return the ratio that a block's penalties may span: less near saturation, where the path changes quickly."""
    rows_per_column = sample_size / np.maximum(column_count, 1)
    log_span = BLOCK_SPAN_FACTOR * np.sqrt(rows_per_column)
    capped_log_span = np.minimum(log_span, np.log(MAX_BLOCK_SPAN))
    return np.asarray(np.exp(capped_log_span))


@dataclass(frozen=True)
class _LineSearch:
    """The current iterates and their proposed steps, one row per penalty."""

    coef: Floats
    coef_step: Floats
    eta: Floats
    eta_step: Floats
    nuisance: Floats
    nuisance_step: Floats
    objective: Floats

    def __getitem__(self, mask: Mask) -> _LineSearch:
        return _LineSearch(**{name: value[mask] for name, value in vars(self).items()})


class BlockNewtonSolver:
    """Fills in `xs`, the b of `Likelihood.rotation` at each penalty. The first is the model `null`.

    That has the leading columns of `basis`, whose only penalty is the ridge `prior`.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        basis: Floats,
        null: NewtonResult,
        prior: Floats,
        l1_ratio: float,
        grid: Floats,
        is_approximate: bool,
    ) -> None:
        self.likelihood, self.n, self.rotation = likelihood, likelihood.row_count, likelihood.rotation
        self.total_weight = self.likelihood.total_weight
        self.grid, self.l1, self.l2 = grid, l1_ratio * grid, (1 - l1_ratio) * grid
        self.penalised, self.prior = (
            np.arange(len(basis)) >= len(prior),
            np.pad(prior, (0, len(basis) - len(prior))),
        )
        size = len(basis) * len(self.rotation)
        self.xs = np.zeros((len(grid), len(basis), len(self.rotation)))
        self.xs[:, : len(prior)] = null.coef @ np.linalg.inv(self.rotation)
        self.nuisances = np.tile(null.state.nuisance, (len(grid), 1))
        self.converged, self.is_approximate = np.full(len(grid), null.converged), is_approximate
        self.tolerance = (
            APPROXIMATE_TOLERANCE / self.total_weight
            if self.is_approximate
            else TOLERANCE * compute_mean_curvature(likelihood, null.state)
        )
        self.null_objective = (
            self.prior @ compute_group_norms(self.xs[0]) ** 2 / 2 - null.state.loglik / self.total_weight
        )
        narrow, cheap = size <= MAX_SMALL_COEFFICIENTS, size * self.n <= CHEAP_CELLS
        self.small = narrow and size * self.n <= MAX_SMALL_CELLS
        self.grouped = len(self.rotation) > 1 and l1_ratio > 0
        self.contraction = CHEAP_CONTRACTION if (narrow or cheap) and len(self.rotation) == 1 else CONTRACTION
        # Whether each penalty has its own system of equations.
        self.direct = narrow and not self.grouped and (cheap or l1_ratio < 1)
        self.basis = basis
        self.product_basis: Any = basis if cheap or self.direct else basis.astype(np.float32)
        self.working, self.working_basis = np.arange(0), self.product_basis[:0]
        self.H: Floats | None = None
        self.gradient_norms = compute_group_norms(
            self._compute_negative_gradient(self.product_basis, null.state.score[None])
        ).repeat(len(grid), axis=0)

    def _compute_negative_gradient(self, basis: Floats, scores: Floats) -> Floats:
        products = scores.astype(basis.dtype, copy=False).reshape(-1, self.n) @ basis.T
        return np.asarray(
            products.reshape(*scores.shape[:2], len(basis)).mT @ (self.rotation.T / self.total_weight)
        )

    def _compute_eta(self, x: Floats) -> Floats:
        """Return the linear predictors of the coefficients `x`, as penalties x predictors x rows."""
        slopes = (
            (x @ self.rotation)
            .mT.astype(self.working_basis.dtype, order="C")
            .reshape(-1, len(self.working_basis))
        )
        eta = (slopes @ self.working_basis).reshape(len(x), -1, self.n)
        return np.asarray(eta, None if self.is_approximate and self.likelihood.supports_float32 else float)

    def run(self, starts: tuple[Floats, Floats] | None) -> None:
        """`starts` are another fold's coefficients and nuisance parameters."""
        last, max_block_size = 0, max(BLOCK_CELLS // (self.n * len(self.rotation)), 1)
        while last < len(self.xs) - 1:
            block, older = np.arange(last + 1, len(self.xs))[:max_block_size], max(last - 2, 0)
            working_mask = (
                self.xs[last].any(axis=1)
                | ~self.penalised
                | (self.xs[0].size <= MAX_DENSE_COEFFICIENTS or not self.l1[0])
            )
            # Gradients are about linear in the penalty, which predicts the columns that will enter.
            extrapolation = (self.grid[block] - self.grid[last]) / (
                (self.grid[last] - self.grid[older]) or np.inf
            )
            gradient_norms = self.gradient_norms[last] + extrapolation[:, None] * (
                self.gradient_norms[last] - self.gradient_norms[older]
            )
            if not (starts and self.small):
                block = self._truncate_block(
                    block,
                    (working_mask | (gradient_norms > WORKING_SET_MARGIN * self.l1[block, None])).sum(axis=1),
                )
            self._predict_start(block, older, starts)
            self._solve(block, working_mask | self.xs[block].any(axis=(0, 2)), gradient_norms[: len(block)])
            last = int(block[-1])

    def _truncate_block(self, block: Indices, columns: Indices) -> Indices:
        """Return the leading grid indices of `block`, at least one, whose penalties are within the allowed ratio."""
        span = (
            np.asarray(MAX_BLOCK_SPAN)
            if self.small
            else compute_block_span(self.likelihood.sample_size, columns)
        )
        if not self.l1[0]:
            span = np.maximum(span, RIDGE_SPAN**2)
        elif self.l2[0] and not (self.direct or self.grouped):
            span = np.minimum(span, RIDGE_SPAN)
        within = np.logical_and.accumulate(self.grid[block] * span >= self.grid[block[0] - 1])
        return block[: max(within.sum(), 1)]

    def _predict_start(self, block: Indices, older: int, starts: tuple[Floats, Floats] | None) -> None:
        """Extrapolate from the last fit along `starts`, or linearly; no lasso coefficient changes sign."""
        last = block[0] - 1
        extrapolation = np.log(self.grid[block] / self.grid[last]) / (
            np.log(self.grid[last] / self.grid[older]) or np.inf
        )
        for k, parameters in enumerate((self.xs, self.nuisances)):
            if starts:
                change = starts[k][block] - starts[k][last]
            else:
                last_change = parameters[last] - parameters[older]
                change = np.multiply.outer(extrapolation, last_change)
            parameters[block] = parameters[last] + change
        if self.l1[0]:
            agree = np.vecdot(self.xs[block], starts[0][block] if starts else self.xs[last]) > 0
            self.xs[block] *= (agree | ~self.penalised)[..., None]

    def _solve(self, block: Indices, working_mask: Mask, gradient_norms: Floats) -> None:
        """Solve on the `working_mask` and the largest gradients, adding columns until the KKT conditions hold."""
        while len(block):
            near = find_entering_columns(
                gradient_norms[-1] * ~working_mask,
                WORKING_SET_MARGIN * self.l1[block[-1]],
                int(working_mask.sum()),
            )
            working_mask[near] = True
            if working_mask.sum() > working_mask[self.working].sum():
                self.working, self.working_basis, self.H = (
                    np.flatnonzero(working_mask),
                    self.product_basis[working_mask],
                    None,
                )
            scores = self._run_newton(block, gradient_norms[:, self.working] > self.l1[block, None])
            if len(self.working) == len(working_mask):
                return
            self.gradient_norms[block] = gradient_norms = compute_group_norms(
                self._compute_negative_gradient(self.product_basis, scores)
            )
            working_mask[self.working] = True
            missed = (gradient_norms * ~working_mask > self.l1[block, None] * (1 + KKT_TOLERANCE)).any(
                axis=1
            ) & self.converged[block]
            block, gradient_norms = block[missed], np.maximum.accumulate(gradient_norms[missed])

    def _compute_information(self, state: LikelihoodState) -> Floats:
        is_estimated = self.is_approximate and self.product_basis is not self.basis
        H = (state.estimate_information if is_estimated else state.compute_information)(self.working_basis)
        H, count = H.astype(self.working_basis.dtype, copy=False), len(self.rotation)
        rotation = self.rotation.astype(H.dtype)
        if count == 1:
            return np.asarray(H * (rotation**2 / self.total_weight))
        turned = (H.reshape(-1, count) @ (rotation.T / self.total_weight)).reshape(-1, count, H.shape[-1])
        return np.asarray((rotation @ turned).reshape(H.shape))

    def _make_step_solver(
        self, state: LikelihoodState, x: Floats, l1: Floats, l2: Floats, likely: Mask
    ) -> ActiveSetSolver | ADMMSolver:
        """Return the solver of the penalised quadratic subproblem at `state`, computing its Hessian if needed."""
        middle = int(len(x) * INFORMATION_POSITION)
        reference_slice = slice(None) if self.small else slice(middle, middle + 1)
        if self.H is None:
            uses_all_penalties = self.small or len(x) == 1
            self.H = self._compute_information(
                state
                if uses_all_penalties
                else self.likelihood.evaluate(state.eta[reference_slice], state.nuisance[reference_slice])
            )
        if self.direct:
            return ActiveSetSolver(self.H, l2)
        if len(x) == 1 and self.product_basis is self.basis and not self.grouped:
            return SinglePenaltySolver(self.H, l2)
        if self.grouped or not self.l1[0]:
            return ADMMSolver(self.H, l1[reference_slice], l2[reference_slice], x[reference_slice])
        entering = likely[middle] & (len(self.working) < len(self.basis))
        return SweepSolver(self.H, l2[reference_slice], (x[middle, :, 0] != 0) | (l1[middle] == 0) | entering)

    def _run_newton(self, block: Indices, likely: Mask) -> Floats:
        """Newton's method with step halving. Returns the scores from which the last steps were taken."""
        l1 = self.l1[block, None] * self.penalised[self.working]
        l2 = self.l2[block, None] * self.penalised[self.working] + self.prior[self.working]

        def evaluate_objective(x: Floats, eta: Floats, nuisance: Floats) -> tuple[LikelihoodState, Floats]:
            state, length = self.likelihood.evaluate(eta, nuisance), compute_group_norms(x)
            return state, np.vecdot(l1 + l2 * length / 2, length) - state.loglik / self.total_weight

        x, nuisance = self.xs[block[:, None], self.working], self.nuisances[block]
        state, value = evaluate_objective(x, self._compute_eta(x), nuisance)
        if (diverged := value > self.null_objective + self.tolerance).any():
            x[diverged], nuisance[diverged] = (
                self.xs[block[0] - 1, self.working],
                self.nuisances[block[0] - 1],
            )
            state, value = evaluate_objective(x, self._compute_eta(x), nuisance)
        scores, pending, before = (
            np.empty_like(state.score),
            np.arange(len(block)),
            np.full(len(block), np.inf),
        )
        if self.small or MIN_REUSE_COEFFICIENTS * len(block) > x[0].size:
            self.H = None
        model = None
        for count in range(MAX_STEPS):
            scores[pending], negative_gradient = (
                state.score,
                self._compute_negative_gradient(self.working_basis, state.score),
            )
            if self.H is None:
                before[:], model = np.inf, None
            if model is None or self.direct:
                model = self._make_step_solver(state, x, l1, l2, likely[pending] & (count == 0))
            z, solved = model.minimise(negative_gradient, l1, l2, x)
            if self.product_basis is not self.basis and (model.needs_float64 or count == MAX_FLOAT32_STEPS):
                self.product_basis, self.working_basis, self.H = self.basis, self.basis[self.working], None
                state, value = evaluate_objective(x, self._compute_eta(x), state.nuisance)
                continue
            if self.grouped and count >= STEPS_BEFORE_REFINEMENT and self.H is not None:
                z = np.array(
                    [
                        optimise_active_groups(
                            self.H[k % len(self.H)], negative_gradient[k], l1[k], l2[k], x[k], z[k]
                        )
                        for k in range(len(z))
                    ]
                )
            step = z - x
            gain = ((negative_gradient - l2[..., None] * x) * step).sum(axis=(1, 2)) - np.vecdot(
                l1, compute_group_norms(z) - compute_group_norms(x)
            )
            predicted_gain, eta_step = (
                np.abs(gain) / 2 + state.nuisance_gain / self.total_weight,
                self._compute_eta(step),
            )
            nuisance_step, done, rows = (
                state.compute_nuisance_step(eta_step),
                (predicted_gain < self.tolerance) & solved,
                block[pending],
            )
            self.xs[rows[:, None], self.working] = np.where(done[:, None, None], z, x)
            self.nuisances[rows] = state.nuisance + nuisance_step * done[:, None]
            self.converged[rows] = done & np.isfinite(value)
            if done.all():
                break
            is_slow = (((predicted_gain > self.contraction * before) | ~solved) & ~done).any()
            if is_slow or (self.small and not self.is_approximate):
                self.H = None
            elif self.small and self.H is not None:
                self.H = self.H[~done]
                model = model[~done] if isinstance(model, ADMMSolver) else None
            search = _LineSearch(x, step, state.eta, eta_step, state.nuisance, nuisance_step, value)
            before = predicted_gain
            if done.any():
                search, pending, l1, l2, before = (
                    search[~done],
                    pending[~done],
                    l1[~done],
                    l2[~done],
                    predicted_gain[~done],
                )
            for halvings in range(MAX_HALVINGS, -1, -1):
                x = search.coef + search.coef_step
                state, value = evaluate_objective(
                    x, search.eta + search.eta_step, search.nuisance + search.nuisance_step
                )
                worse = value > search.objective + self.tolerance
                if worse.any():
                    worse &= np.isinf(value) | (np.abs(search.eta_step).max(axis=(1, 2)) >= SAFE_STEP_LENGTH)
                if not worse.any():
                    break
                self.H = None
                for part in (search.coef_step, search.eta_step, search.nuisance_step):
                    part[worse] *= 0.5 if halvings > 1 else 0  # the last trial is the current iterate
        return scores
