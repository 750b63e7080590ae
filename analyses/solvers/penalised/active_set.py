"""The elastic net for a quadratic loss, solved exactly by a primal-dual active-set method."""

from contextlib import suppress
from functools import cache
from typing import Protocol

import numpy as np
from scipy.linalg import blas, lapack

from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask, compute_damped_cholesky

# Always added to the ridge, so that a system with duplicate columns has a unique solution.
MIN_RIDGE = 1e-11
# A zero coefficient's gradient may exceed its penalty by this fraction, which is rounding error.
KKT_TOLERANCE = 1e-9
# Iteration limits of the primal-dual method and of its monotone fallback.
MAX_EXCHANGES = 8
MAX_DESCENTS = 2000
# A factor of at least this many columns is kept while fewer than this fraction of them change,
MIN_BORDER_COLUMNS, MAX_BORDER_FRACTION = 80, 0.2
# unless its pivots differ by this much, as removing a nearly aliased column would cancel most digits.
BORDER_CONDITION = 1e3
# Up to this many columns, a stack of systems is solved in one call, as call overhead would dominate.
MAX_STACKED_COLUMNS = 20


class Hessian(Protocol):
    """A positive semidefinite matrix H."""

    def multiply(self, x: Floats) -> Floats:
        """Return H x."""

    def solve(self, active: Mask, ridge: float, rhs: Floats) -> tuple[Floats, Floats]:
        """Return the x that is zero outside `active` and solves (H + `ridge` I) x = `rhs` inside it, and H x."""


class GramHessian:
    """H as a matrix.

    A solve factorises the a active columns, in O(a³). Later ones with the same ridge keep that
    factor, and meet the columns that have come or gone as a small border on it, in O(a²) each.
    """

    def __init__(self, matrix: Floats) -> None:
        self.matrix, self._ridge = matrix, np.nan
        self._borders: dict[int, Floats] = {}

    def multiply(self, x: Floats) -> Floats:
        """Return H x."""
        product: Floats = blas.dsymv(1.0, self.matrix.T, x, lower=1)
        return product

    def solve(self, active: Mask, ridge: float, rhs: Floats) -> tuple[Floats, Floats]:
        """Solve (H + `ridge` I) x = `rhs` on the `active` columns by bordered Cholesky; return x and H x."""
        changed = (active ^ self._base).nonzero()[0] if ridge == self._ridge else None
        if changed is None or len(changed) > self._border_room:
            self._factorise(active, ridge)
            changed = None
        x = np.zeros(len(rhs))
        if not len(self._columns):
            return x, x
        half = blas.dtrsv(self._factor, rhs[self._columns], lower=1)
        if changed is None or not len(changed):
            x[self._columns] = active_coef = blas.dtrsv(self._factor, half, lower=1, trans=1)
            return x, active_coef @ self._rows
        # A new column's unknown is its coefficient; a removed one's is the Lagrange multiplier that fixes it at zero.
        border, new = self._compute_border(changed), active[changed]
        rows = self.matrix.take(changed, 0)
        schur = rows.take(changed, 1) * (new[:, None] & new) - border @ border.T
        schur.ravel()[:: len(schur) + 1] += (ridge + MIN_RIDGE) * new
        unknowns, failed = lapack.dgesv(schur, rhs[changed] * new - border @ half)[2:]
        if failed:
            self._ridge = np.nan
            return self.solve(active, ridge, rhs)
        x[self._columns] = blas.dtrsv(self._factor, half - unknowns @ border, lower=1, trans=1)
        x[changed] = entered = unknowns * new
        return x, x[self._columns] @ self._rows + entered @ rows

    def _factorise(self, active: Mask, ridge: float) -> None:
        """Cache the Cholesky factor of the `active` block plus `ridge` I, as the base for bordered solves."""
        self._base, self._columns, self._ridge = active, active.nonzero()[0], ridge
        size = len(self._columns)
        self._rows = self.matrix.take(self._columns, 0)
        block = self._rows.take(self._columns, 1)
        block.ravel()[:: size + 1] += ridge + MIN_RIDGE
        self._factor, failed = lapack.dpotrf(block.T, lower=1, clean=0, overwrite_a=1)
        if failed:
            self._factor = compute_damped_cholesky(self.matrix[active][:, active] + ridge * np.eye(size))
        self._border_room, self._borders = 0.0, {}
        if size >= MIN_BORDER_COLUMNS:
            pivots = self._factor.diagonal()
            self._border_room = MAX_BORDER_FRACTION * size * (pivots.max() < BORDER_CONDITION * pivots.min())

    def _compute_border(self, changed: Indices) -> Floats:
        """Return each `changed` column's border vector, forward-solved with the base factor and cached."""
        for j in changed.tolist():
            if j not in self._borders:
                edge = self._columns == j if self._base[j] else self.matrix[j, self._columns]
                self._borders[j] = blas.dtrsv(self._factor, edge, lower=1)
        return np.array([self._borders[j] for j in changed.tolist()])


class KernelHessian:
    """H = Z Zᵀ / n, for a ridge with more active columns than rows: O(n³) by Woodbury's identity."""

    def __init__(self, Z: Floats) -> None:
        self.Z, self.n = Z, Z.shape[1]
        self._active = np.zeros(len(Z), dtype=bool)
        self._kernel = np.zeros((self.n, self.n), order="F")

    def multiply(self, x: Floats) -> Floats:
        """Return H x, with H = Z Zᵀ / n never formed."""
        return np.asarray(self.Z @ (x @ self.Z / self.n))

    def solve(self, active: Mask, ridge: float, rhs: Floats) -> tuple[Floats, Floats]:
        """Solve (H + `ridge` I) x = `rhs` on the `active` columns by the Woodbury identity; return x and H x."""
        for sign, changed in ((1, active > self._active), (-1, active < self._active)):
            if changed.any():
                blas.dsyrk(sign / self.n, self.Z[changed].T, 1.0, self._kernel, lower=1, overwrite_c=1)
        self._active, rhs = active, rhs * active
        shifted = self._kernel.copy(order="F")
        shifted.T.ravel()[:: self.n + 1] += ridge
        dual: Floats = lapack.dpotrs(compute_damped_cholesky(shifted), rhs @ self.Z / self.n, lower=1)[0]
        x = (rhs - self.Z @ dual) * active / ridge
        return x, self.multiply(x)


def find_kkt_violations(x: Floats, negative_gradient: Floats, l1: Floats, signs: Floats) -> Mask:
    """Return the mask of KKT violations: a sign opposite to `signs`, or a zero whose gradient exceeds `l1`."""
    return np.where(signs, x * signs * l1 < 0, np.abs(negative_gradient) > l1 * (1 + KKT_TOLERANCE))


def update_signs(signs: Floats, violated: Mask, negative_gradient: Floats) -> Floats:
    """Return `signs` with violated active entries zeroed, and violated zeros given the sign of `negative_gradient`."""
    return np.where(violated, np.sign(negative_gradient) * (signs == 0), signs)


def get_active_signs(x: Floats, l1: Floats) -> Floats:
    """Return the signs of x, with 1 where `l1` is 0, as an unpenalised coefficient is always active."""
    return np.where(l1, np.sign(x), 1.0)


def minimise_quadratic(
    H: Hessian, linear: Floats, l1: Floats, ridge: float, start: Floats, signs: Floats
) -> tuple[Floats, Floats, bool]:
    """Minimise xᵀ(H + ridge I)x / 2 - linear·x + l1·|x|. Returns x, linear - H x, and success.

    Given the signs, x solves a linear system. The primal-dual active-set method corrects all wrong
    signs at once, and from a good guess ends in one or two rounds. It can cycle, so after a few
    rounds a descent from `start` takes over, which cannot.
    """
    for _ in range(MAX_EXCHANGES):
        x, hessian_product = H.solve(signs != 0, ridge, linear - l1 * signs)
        negative_gradient = linear - hessian_product
        violated = find_kkt_violations(x, negative_gradient, l1, signs)
        if not violated.any():
            return x, negative_gradient, True
        signs = update_signs(signs, violated, negative_gradient)
    return _run_primal_descent(H, linear, l1, ridge, start)


def _run_primal_descent(
    H: Hessian, linear: Floats, l1: Floats, ridge: float, start: Floats
) -> tuple[Floats, Floats, bool]:
    """Solve the problem of `minimise_quadratic` by a primal active-set method, each of whose steps descends."""
    x, signs = start, get_active_signs(start, l1)
    for _ in range(MAX_DESCENTS):
        target, hessian_product = H.solve(signs != 0, ridge, linear - l1 * signs)
        crossing = np.flatnonzero(target * signs * l1 < 0)
        if crossing.size:
            step_sizes = x[crossing] / (x[crossing] - target[crossing])
            x = x + step_sizes.min() * (target - x)
            stopped = crossing[step_sizes <= step_sizes.min()]
            x[stopped] = signs[stopped] = 0
            continue
        x, negative_gradient = target, linear - hessian_product
        violated = find_kkt_violations(x, negative_gradient, l1, signs)
        if not violated.any():
            return x, negative_gradient, True
        signs[violated] = np.sign(negative_gradient[violated])
    return x, linear - H.multiply(x), False


class GramStack:
    """A stack of matrices, each with a problem of its own."""

    def __init__(self, matrices: Floats) -> None:
        self.matrices = matrices
        self._get_hessian = cache(lambda k: GramHessian(matrices[k]))

    def _solve(self, matrix_indices: Indices, active: Mask, rhs: Floats) -> tuple[Floats, Floats]:
        """Solve H x = `rhs` on the `active` columns for each of `matrix_indices`; return the stacked x and H x."""
        if active.shape[1] <= MAX_STACKED_COLUMNS:
            matrices = self.matrices[matrix_indices]
            systems = matrices * (active[:, :, None] & active[:, None])
            np.einsum("kii->ki", systems)[:] += np.where(active, MIN_RIDGE, 1)
            with suppress(np.linalg.LinAlgError):
                x = np.linalg.solve(systems, (rhs * active)[..., None])
                return np.asarray(x[..., 0], float), (matrices @ x)[..., 0]
        x, hessian_product = np.empty_like(rhs), np.empty_like(rhs)
        for i, k in enumerate(matrix_indices.tolist()):
            x[i], hessian_product[i] = self._get_hessian(k).solve(active[i], 0.0, rhs[i])
        return x, hessian_product

    def minimise(
        self, matrix_indices: Indices, linear: Floats, l1: Floats, start: Floats, is_path: bool = False
    ) -> tuple[Floats, Floats, Mask]:
        """Run `minimise_quadratic` for the matrices at `matrix_indices`, one row each, with batched
        primal-dual steps.

        Collinear columns make those cycle. If the rows are successive penalties, `is_path`, such a row then descends
        from the previous one's solution.
        """
        x, negative_gradient, signs = np.empty_like(start), np.empty_like(start), get_active_signs(start, l1)
        pending, solved = np.arange(len(x)), np.ones(len(x), dtype=bool)
        for _ in range(MAX_EXCHANGES):
            x[pending], hessian_product = self._solve(
                matrix_indices[pending], signs != 0, linear[pending] - l1[pending] * signs
            )
            negative_gradient[pending] = linear[pending] - hessian_product
            violated = find_kkt_violations(x[pending], negative_gradient[pending], l1[pending], signs)
            if not (unsolved := violated.any(axis=1)).any():
                return x, negative_gradient, solved
            signs, pending = (
                update_signs(signs, violated, negative_gradient[pending])[unsolved],
                pending[unsolved],
            )
        for i in pending.tolist():
            H, initial = self._get_hessian(int(matrix_indices[i])), x[i - 1] if is_path and i else start[i]
            x[i], negative_gradient[i], solved[i] = _run_primal_descent(H, linear[i], l1[i], 0.0, initial)
        return x, negative_gradient, solved
