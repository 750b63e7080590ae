"""Proximal Newton steps for several penalties at once.

Each finds the z that minimises (z - x)ᵀH(z - x) / 2 - negative_gradient·(z - x) + Σ l1 |z| + l2 |z|² / 2, summed over
groups. `x` and `pull` are penalties x groups x predictors, and `l1` and `l2` penalties x groups. H is one
matrix for each penalty, or one for them all.
"""

from copy import copy

import numpy as np
from scipy.linalg import blas, lapack

from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask, compute_damped_cholesky
from fitbrief.analyses.solvers.penalised.active_set import (
    MIN_RIDGE,
    GramHessian,
    find_kkt_violations,
    get_active_signs,
    minimise_quadratic,
    update_signs,
)

# Signs are exchanged this many times for all penalties together; any unconverged are then solved singly.
BULK_EXCHANGES = 10
# ADMM stops when the primal residual is below this fraction of the step, or its square is below the absolute
# tolerance.
ADMM_RELATIVE_TOLERANCE, ADMM_ABSOLUTE_TOLERANCE = 0.05, 1e-13
# Rounds diverge, and would overflow, where rounding error has left H indefinite. Columns are standardised.
ADMM_DIVERGENT_GAP = 1e12
MAX_ROUNDS = 200
RELAXATION = 1.5
# Limits of a group's ADMM penalty parameter rho, relative to its curvature.
MIN_RELATIVE_RHO, MAX_RELATIVE_RHO = 1e-6, 1.0
# Single precision is not trusted with a variance inflation above this.
MAX_FLOAT32_VIF = 1e4
# A product of matrices first copies them, so a few rows times a large one are quicker singly.
MAX_SYMV_ROWS, MIN_SYMV_SIZE = 8, 200
MAX_POLISHES = 10
TINY = 1e-150


def compute_group_norms(x: Floats) -> Floats:
    """Return the Euclidean norms of x over its last axis."""
    return np.abs(x[..., 0]) if x.shape[-1] == 1 else np.asarray(np.sqrt(np.einsum("...k,...k", x, x)))


class ActiveSetSolver:
    """Exact steps, for groups of one or no lasso: guess the signs, solve, and exchange those that are wrong."""

    needs_float64 = False  # true where single precision is insufficient
    exchanges = BULK_EXCHANGES

    def __init__(self, H: Floats, l2: Floats) -> None:
        self.H = H.repeat(len(l2) // len(H), axis=0)
        diagonal = np.einsum("kii->ki", self.H)
        # The minimum ridge is centred on x, so it damps the step and biases nothing.
        diagonal += l2.repeat(H.shape[-1] // l2.shape[1], axis=1) + MIN_RIDGE * (1 + diagonal)
        self._grams: dict[int, GramHessian] = {}

    def _solve(self, pending: Indices, active: Mask, rhs: Floats) -> tuple[Floats, Floats]:
        """Return a step and H times it, given H times it on the `active` columns and the step on the others."""
        H = self.H[pending]
        step = np.linalg.solve(np.where(active[..., None], H, np.eye(H.shape[-1])), rhs[..., None])
        return np.where(active, step[..., 0], rhs), (H @ step)[..., 0]

    def minimise(self, negative_gradient: Floats, l1: Floats, l2: Floats, x: Floats) -> tuple[Floats, Mask]:
        """Return the minimisers and their convergence mask."""
        shape, solved, pending = x.shape, np.ones(len(x), dtype=bool), np.arange(len(x))
        negative_gradient, x = (
            (negative_gradient - l2[..., None] * x).reshape(len(x), -1),
            x.reshape(len(x), -1),
        )
        l1, z = l1.repeat(shape[2], axis=1), np.empty_like(x)
        signs = get_active_signs(x, l1)
        for _ in range(self.exchanges):
            active = signs != 0
            try:
                step, hessian_product = self._solve(
                    pending, active, np.where(active, negative_gradient - l1 * signs, -x)
                )
            except np.linalg.LinAlgError:
                break
            z[pending] = solution = x + step
            wrong = find_kkt_violations(solution, negative_gradient - hessian_product, l1, signs)
            left = wrong.any(axis=1)
            if not left.any():
                return z.reshape(shape), solved
            signs = update_signs(signs, wrong, negative_gradient - hessian_product)[left]
            pending, x, negative_gradient, l1 = pending[left], x[left], negative_gradient[left], l1[left]
        self.needs_float64 = True
        for k, start, gradient_row, l1_penalty, guess in zip(
            pending.tolist(), x, negative_gradient, l1, signs, strict=True
        ):
            which = k % len(self.H)
            H = self._grams[which] = self._grams.get(which) or GramHessian(
                self.H[which].astype(float, copy=False)
            )
            z[k], _, solved[k] = minimise_quadratic(
                H, gradient_row + H.multiply(start), l1_penalty, 0.0, start, guess
            )
        return z.reshape(shape), solved


class SinglePenaltySolver(ActiveSetSolver):
    """The step solver for a single penalty, which reuses its Cholesky factor between steps."""

    exchanges = 0


class SweepSolver(ActiveSetSolver):
    """One H for all penalties, swept on the columns that are active at one of them (Goodnight, 1979).

    A step is then a product with that matrix, and a small system in the columns that have come or gone.
    """

    def __init__(self, H: Floats, l2: Floats, active: Mask) -> None:
        super().__init__(H, l2)
        self.base, size = active, int(active.sum())
        order = np.argsort(~active, kind="stable")
        swept = self.H[0].take(order, 0).take(order, 1)
        inverse, self.needs_float64 = _invert_symmetric(swept[:size, :size])
        slopes = inverse @ swept[:size, size:]
        swept[size:, size:] = swept[size:, :size] @ slopes - swept[size:, size:]
        swept[:size, :size], swept[:size, size:], swept[size:, :size] = inverse, -slopes, -slopes.T
        back = np.argsort(order)
        self.swept, self.sign = swept.take(back, 0).take(back, 1), np.where(active, 1.0, -1.0)

    def _solve(self, pending: Indices, active: Mask, rhs: Floats) -> tuple[Floats, Floats]:
        changed = active != self.base
        given = np.where(changed, 0, rhs).astype(self.swept.dtype)
        solution = _multiply_symmetric(given, self.swept)
        if (moved := changed.any(axis=0).nonzero()[0]).size:
            rows, residuals = self.swept.take(moved, 0), (rhs * self.sign - solution).take(moved, 1)
            block, multipliers = rows.take(moved, 1).astype(float), np.zeros(residuals.shape)
            for changed_indices, residual, multiplier in zip(
                changed.take(moved, 1), residuals, multipliers, strict=True
            ):
                if (changed_indices := changed_indices.nonzero()[0]).size:
                    multiplier[changed_indices], failed = lapack.dgesv(
                        block.take(changed_indices, 0).take(changed_indices, 1), residual[changed_indices]
                    )[2:]
                    if failed:
                        raise np.linalg.LinAlgError
            given[:, moved] += multipliers
            solution += multipliers.astype(rows.dtype) @ rows
        return np.where(active, np.where(self.base, solution, given), rhs), np.where(
            self.base, given, -solution
        )


def _invert_symmetric(matrix: Floats) -> tuple[Floats, bool]:
    """Return the inverse in the dtype of `matrix`, and whether it needs double precision."""
    if not matrix.size:
        return matrix.copy(), False
    potrf, potri = lapack.get_lapack_funcs(("potrf", "potri"), (matrix,))
    factor, failed = potrf(matrix.T, lower=1)
    if failed:
        factor = compute_damped_cholesky(matrix.astype(float)).astype(matrix.dtype)
    lower = potri(factor, lower=1, overwrite_c=1)[0]
    inverse = np.add(lower, lower.T, order="C")
    np.fill_diagonal(inverse, lower.diagonal())
    return inverse, bool(failed or (inverse.diagonal() * matrix.diagonal()).max() > MAX_FLOAT32_VIF)


def _multiply_symmetric(rows: Floats, symmetric: Floats) -> Floats:
    """Return `rows @ symmetric`, by BLAS symv for a few rows and a large matrix."""
    rows = rows.astype(symmetric.dtype, copy=False)
    if len(rows) > MAX_SYMV_ROWS or len(symmetric) < MIN_SYMV_SIZE:
        return np.asarray(rows @ symmetric)
    symv = blas.get_blas_funcs("symv", (symmetric,))
    return np.array([symv(1.0, symmetric.T, row) for row in rows])


class ADMMSolver:
    """The alternating direction method of multipliers: one inverse, whichever groups are active.

    A round is one matrix product for all penalties. Rounds converge fastest if a group's stiffness is the
    curvature of its penalty near x. Here `x`, `l1` and `l2` have one row for each matrix.
    """

    def __init__(self, H: Floats, l1: Floats, l2: Floats, x: Floats) -> None:
        scale = np.einsum("kii->ki", H).reshape(x.shape).mean(axis=2) + TINY
        self.rho = (
            np.clip(l1 / (compute_group_norms(x) + TINY), MIN_RELATIVE_RHO * scale, MAX_RELATIVE_RHO * scale)
            + l2
        )
        self.inverse = H.copy()
        np.einsum("kii->ki", self.inverse)[:] += self.rho.repeat(x.shape[2], axis=1)
        self.needs_float64 = False
        for matrix in self.inverse:
            matrix[:], is_ill_conditioned = _invert_symmetric(matrix)
            self.needs_float64 |= is_ill_conditioned

    def __getitem__(self, mask: Mask) -> ADMMSolver:
        """Return the solver of the matrices in `mask`."""
        subset = copy(self)
        subset.rho, subset.inverse = self.rho[mask], self.inverse[mask]
        return subset

    def minimise(self, negative_gradient: Floats, l1: Floats, l2: Floats, x: Floats) -> tuple[Floats, Mask]:
        """Return approximate minimisers, and the convergence mask."""
        rho, ridged = self.rho[..., None], l2[..., None] * x
        threshold, kept = l1 / self.rho, 1 / (1 + l2 / self.rho)
        net = negative_gradient - ridged
        state = x + (ridged + net * np.minimum(l1 / (compute_group_norms(net) + TINY), 1)[..., None]) / rho
        target = x + negative_gradient / rho
        for _ in range(MAX_ROUNDS):
            z = state * (kept * np.maximum(1 - threshold / (compute_group_norms(state) + TINY), 0))[..., None]
            step = z - x
            right = (rho * (target - state + 2 * step)).reshape(len(x), -1)
            solution = (
                _multiply_symmetric(right, self.inverse[0])
                if len(self.inverse) == 1
                else right[:, None] @ self.inverse
            )
            gap = solution.reshape(x.shape) - step
            gaps, steps = gap.reshape(len(x), -1), step.reshape(len(x), -1)
            squared_gaps = np.vecdot(gaps, gaps)
            if squared_gaps.max() > ADMM_DIVERGENT_GAP**2:
                self.needs_float64 = True
                return x, np.zeros(len(x), bool)
            solved = (
                squared_gaps <= ADMM_RELATIVE_TOLERANCE**2 * np.vecdot(steps, steps) + ADMM_ABSOLUTE_TOLERANCE
            )
            if solved.all():
                break
            state += RELAXATION * gap
        return z, solved


def optimise_active_groups(
    H: Floats, negative_gradient: Floats, l1: Floats, l2: Floats, x: Floats, z: Floats
) -> Floats:
    """Return z for one penalty after Newton steps on its active groups, dropping any that reaches zero.

    ADMM identifies those groups, but converges slowly along collinear directions.
    """

    def compute_objective(z: Floats) -> float:
        step, length = (z - x).ravel(), compute_group_norms(z)
        return float((H @ step / 2 - negative_gradient.ravel()) @ step + (l1 + l2 * length / 2) @ length)

    eye = np.eye(x.shape[1])
    for _ in range(MAX_POLISHES):
        active = z.any(axis=1) | (l1 == 0)
        length, l1_penalty, active_mask = (
            compute_group_norms(z[active])[:, None] + TINY,
            l1[active, None],
            active.repeat(len(eye)),
        )
        direction = z[active] / length
        slope = (negative_gradient - (H @ (z - x).ravel()).reshape(x.shape) - l2[:, None] * z)[
            active
        ] - l1_penalty * direction
        penalty_hessians = (l1_penalty / length)[..., None] * (
            eye - direction[..., None] * direction[:, None]
        )
        hessian = np.array(H[np.ix_(active_mask, active_mask)], float)
        diagonal_blocks = np.einsum("ikil->ikl", hessian.reshape(2 * direction.shape))
        diagonal_blocks += penalty_hessians + (l2[active, None, None] + MIN_RIDGE) * eye
        factor = compute_damped_cholesky(hessian)
        step = lapack.dpotrs(factor, slope.ravel(), lower=1)[0].reshape(slope.shape)
        inward = -np.vecdot(step, direction) / length[:, 0] * (l1_penalty[:, 0] > 0)
        step_size, trial = 1 / inward.max(initial=1), z.copy()
        trial[active] = (z[active] + step_size * step) * (inward < inward.max(initial=1))[:, None]
        if not compute_objective(trial) < compute_objective(z):
            break
        z = trial
        if step_size == 1:
            break
    return z
