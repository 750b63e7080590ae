"""Ridge and elastic-net paths for least squares, on standardised columns."""

import numpy as np
from scipy.linalg import lapack

from fitbrief.analyses.solvers.linalg import Floats, Mask
from fitbrief.analyses.solvers.penalised.active_set import (
    MAX_STACKED_COLUMNS,
    MIN_RIDGE,
    GramHessian,
    GramStack,
    Hessian,
    KernelHessian,
    minimise_quadratic,
)

# Woodbury's identity is faster once the active columns outnumber the rows by this factor.
MIN_KERNEL_RATIO = 1.1


class LinearLoss:
    """Half the mean squared error. `free` holds the unpenalised columns, orthogonal to all others."""

    def __init__(self, free: Floats, y: Floats, gram: Floats | None = None) -> None:
        self.gram = gram  # of all the columns, where they are always solved together
        self.null = free @ y / len(y)
        self.residual = y - self.null @ free

    def compute_residuals(self, Z: Floats, path: Floats) -> Floats:
        return np.asarray(self.residual - path[:, len(self.null) :] @ Z)

    def _compute_gram(self, Z: Floats) -> Floats:
        return Z @ Z.T / Z.shape[1] if self.gram is None else self.gram

    def fit_ridge_path(self, Z: Floats, l2: Floats) -> tuple[Floats, Mask]:
        """Every penalty from the smaller of the Gram and kernel matrices.

        Its tridiagonal form costs a quarter of its eigenvectors, and then a penalty costs O(p).
        """
        p, n = Z.shape
        wide = p > n
        matrix, right = (Z.T @ Z, self.residual) if wide else (n * self._compute_gram(Z), Z @ self.residual)
        solved = _solve_shifted(matrix, n * (l2 + MIN_RIDGE), right)
        slopes = solved @ Z.T if wide else solved
        return np.hstack([np.tile(self.null, (len(l2), 1)), slopes]), np.ones(len(l2), dtype=bool)

    def extend_path(self, Z: Floats, l1: Floats, l2: Floats, path: Floats, solved_count: int) -> Mask:
        """Fill `path` after its first `solved_count` rows, and return the convergence mask. Signs start by
        linear extrapolation.
        """
        p, n = Z.shape
        path[:, : len(self.null)] = self.null
        slopes, converged = path[:, len(self.null) :], np.ones(len(path), dtype=bool)
        linear = Z @ self.residual / n
        if p <= MAX_STACKED_COLUMNS:
            stack = GramStack(self._compute_gram(Z) + l2[solved_count:, None, None] * np.eye(p))
            right, l1_penalties = (
                np.tile(linear, (len(l1) - solved_count, 1)),
                np.outer(l1[solved_count:], np.ones(p)),
            )
            start = np.zeros_like(right) + slopes[solved_count - 1]
            slopes[solved_count:], _, converged[solved_count:] = stack.minimise(
                np.arange(len(right)), right, l1_penalties, start, is_path=True
            )
            return converged
        uses_kernel = l2[-1] > 0 and np.count_nonzero(slopes[solved_count - 1]) > MIN_KERNEL_RATIO * n
        H: Hessian = KernelHessian(Z) if uses_kernel else GramHessian(self._compute_gram(Z))
        before = max(solved_count - 2, 0)
        older, newer = (linear - H.multiply(slopes[k]) + slopes[k] for k in (before, solved_count - 1))
        for k in range(solved_count, len(path)):
            extrapolation = (l1[k] - l1[k - 1]) / (l1[k - 1] - l1[k - 2]) if k > 1 else 0.0
            guess = newer + extrapolation * (newer - older)
            signs = np.sign(guess) * (np.abs(guess) > l1[k])
            x, negative_gradient, converged[k] = minimise_quadratic(
                H, linear, np.full(p, l1[k]), l2[k], slopes[k - 1], signs
            )
            slopes[k], older, newer = x, newer, negative_gradient + x
        return converged


def _solve_shifted(matrix: Floats, shifts: Floats, right: Floats) -> Floats:
    """Return (matrix + shift I)⁻¹ right for each shift, as rows."""
    if len(right) == 1:
        return np.asarray(right / (matrix + shifts[:, None]))
    work = 64 * max(len(right), len(shifts))
    reflectors, diagonal, off_diagonal, scales, _ = lapack.dsytrd(
        matrix.T, lower=1, lwork=work, overwrite_a=1
    )
    reflectors = np.asfortranarray(reflectors[1:, :-1])

    def apply_reflectors(columns: Floats, direction: str) -> Floats:
        return np.vstack(
            [columns[:1], lapack.dormqr("L", direction, reflectors, scales, columns[1:], work)[0]]
        )

    right = apply_reflectors(right[:, None], "T")
    return apply_reflectors(
        np.hstack([lapack.dgtsv(off_diagonal, diagonal + s, off_diagonal, right)[3] for s in shifts]), "N"
    ).T
