"""Linear algebra shared by the solvers: standardisation, alias detection and Cholesky factorisation."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.linalg import blas, lapack

from fitbrief.data.arrays import Floats as Floats
from fitbrief.data.arrays import Indices as Indices
from fitbrief.data.arrays import Mask as Mask

# A standard deviation below this fraction of the mean is rounding error.
CONSTANT_TOLERANCE = 1e-13
# A column is aliased when earlier ones leave less than this fraction of its variance.
ALIASING_TOLERANCE = 1e-10
# A residual variance above this fraction cannot be the rounding error of an aliased column.
INDEPENDENCE_THRESHOLD = 1e-4
# The rounding error of a mean product of standardised columns, with a safety margin.
GRAM_ERROR = 1e-14
# The element count of a batch that fits in a CPU core's cache.
BATCH_SIZE = 2**16


def check_sample_weight(sample_weight: ArrayLike | None, row_count: int) -> Floats | None:
    """Return `sample_weight` as `row_count` positive floats (None stays None), or raise ValueError."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=float)
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight must have shape ({row_count},), got {weights.shape}")
    if (invalid := ~(np.isfinite(weights) & (weights > 0))).any():
        raise ValueError(f"sample_weight must be finite and > 0, got {weights[invalid][0]:g}")
    return weights


def generate_batches(count: int, width: int, size: int = BATCH_SIZE, min_length: int = 16) -> Iterator[slice]:
    """Yield slices of `range(count)` that hold about `size` elements at `width` per index, and at least
    `min_length` indices.
    """
    step = max(size // max(width, 1), min_length)
    return (slice(start, start + step) for start in range(0, count, step))


@dataclass(frozen=True)
class Scaling:
    """Standardised = (original - centre) * factor. A constant column has factor 0."""

    centre: Floats
    factor: Floats

    @classmethod
    def from_moments(cls, centre: Floats, variance: Floats) -> Scaling:
        """Return the scaling for column means `centre` and `variance`; raise ValueError if a variance is not finite."""
        if not np.isfinite(variance).all():
            raise ValueError("X holds missing or infinite values")
        varies = variance > (CONSTANT_TOLERANCE * centre) ** 2
        return cls(centre, varies / np.sqrt(np.where(varies, variance, 1.0)))

    def unstandardise(self, intercepts: ArrayLike, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return `intercepts` and `coefficients` (columns last) in the original units."""
        coefficients = coefficients * self.factor
        return np.asarray(intercepts) - coefficients @ self.centre, coefficients

    def __getitem__(self, columns: Indices) -> Scaling:
        return Scaling(self.centre[columns], self.factor[columns])


def standardise_columns(
    X: Floats, rows: Indices | None = None, dtype: DTypeLike = float, *, sample_weight: Floats | None = None
) -> tuple[Floats, Scaling]:
    """Return the columns of `X[rows]` at weighted mean 0 and variance 1, as columns x rows, and their scaling.

    `sample_weight` has one weight for each of `rows`. The variance's divisor is the total weight.
    """
    proportions = None if sample_weight is None else sample_weight / sample_weight.sum()

    def average_rows(values: Floats) -> Floats:
        return np.asarray(values.mean(axis=1) if proportions is None else values @ proportions)

    n, p = len(X if rows is None else rows), X.shape[1]
    Z, mean, variance = np.empty((p, n), dtype), np.empty(p), np.empty(p)
    # Shifting by one of its own values makes a constant column exactly zero, and keeps the mean accurate.
    shift = X[0 if rows is None else rows[0]]
    by_rows = n > p and not X.flags.f_contiguous
    if by_rows:
        for part in generate_batches(n, p):
            Z[:, part] = ((X[part] if rows is None else X[rows[part]]) - shift).T
    for part in generate_batches(p, n, min_length=1):
        batch = Z[part]
        if not by_rows:
            batch_columns = X.T[part] if rows is None else X.T[part].take(rows, axis=1)
            np.subtract(batch_columns, shift[part, None], out=batch)
        mean[part] = average_rows(batch)
        batch -= mean[part, None].astype(dtype)
        variance[part] = average_rows(np.square(batch))
        batch *= Scaling.from_moments(shift[part] + mean[part], variance[part]).factor[:, None].astype(dtype)
    return Z, Scaling.from_moments(shift + mean, variance)


def find_independent_columns(gram: Floats) -> tuple[Indices, Floats]:
    """Return the indices of columns not aliased with earlier ones, and the lower Cholesky factor of their
    Gram matrix.

    `gram` holds the mean products of standardised columns, or of their residuals.
    """
    factor, failed = lapack.dpotrf(gram, lower=True)
    if not failed and (factor.diagonal() ** 2 > INDEPENDENCE_THRESHOLD).all():
        return np.arange(len(gram)), factor
    factor, inverse = np.zeros_like(gram, order="F"), np.zeros_like(gram, order="C")
    kept: list[int] = []
    for j in np.flatnonzero(gram.diagonal() > ALIASING_TOLERANCE).tolist():
        k = len(kept)
        residual = gram[j:, j] - factor[j:, :k] @ factor[j, :k]
        slopes = factor[j, :k] @ inverse[:k, :k]
        # The residual's rounding error grows with the column's coefficients on the earlier ones.
        if residual[0] > max(ALIASING_TOLERANCE, GRAM_ERROR * (slopes @ slopes)):
            factor[j:, k] = residual / np.sqrt(residual[0])
            inverse[k, :k], inverse[k, k] = -slopes / factor[j, k], 1 / factor[j, k]
            kept.append(j)
    return np.array(kept, dtype=np.intp), factor[kept, : len(kept)]


def compute_damped_cholesky(matrix: Floats) -> Floats:
    """Return the lower Cholesky factor of `matrix`, adding increasing diagonal jitter until it is positive definite."""
    factor: Floats
    factor, failed = lapack.dpotrf(matrix, lower=True)
    damping = 1e-16
    while failed:
        damping *= 10
        if damping > 1:
            raise FloatingPointError("a matrix that should be positive semidefinite is not")
        factor, failed = lapack.dpotrf(
            matrix + damping * max(matrix.trace(), 1) * np.eye(len(matrix)), lower=1
        )
    return factor


def solve_lower(factor: Floats, right: Floats, transposed: bool = False) -> Floats:
    """Return factor⁻¹ right, or factor⁻ᵀ right if `transposed`: SciPy's `solve_triangular` without its checks."""
    if not right.size:
        return right.copy()
    if len(factor) == 1:
        return np.asarray(right / factor[0, 0], dtype=float)
    # Solving from the right lets BLAS read a C-ordered matrix without a copy.
    flat = right.reshape(len(right), -1).T
    solved: Floats = blas.dtrsm(1.0, factor, flat, side=1, lower=True, trans_a=not transposed)
    return solved.T.reshape(right.shape)


def compute_weighted_gram(Z: Floats, weights: Floats) -> Floats:
    """Return Z diag(weights) Zᵀ, without a temporary of Z's size. Leading axes of `weights` are batch axes."""
    root = np.sqrt(weights).astype(Z.dtype, copy=False)[..., None, :]
    gram = np.zeros((*weights.shape[:-1], len(Z), len(Z)))
    for rows in generate_batches(Z.shape[1], min(len(Z), 32)):
        part = Z[:, rows] * root[..., rows]
        gram += part @ part.mT
    return gram
