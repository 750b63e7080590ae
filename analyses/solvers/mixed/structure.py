"""The sparse design matrix of random effects, and the linear system for their conditional modes.

As in lme4, the effects are `factor @ u` with spherical u, so a variance of zero needs no special case.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag, lapack

from fitbrief.analyses.solvers.linalg import Floats, Indices, compute_damped_cholesky


@dataclass(frozen=True)
class RandomTerm:
    """A grouping factor, whose clusters each have one correlated effect per column of `covariates`."""

    cluster_indices: Indices  # shape (rows,), consecutive from 0
    covariates: Floats  # shape (rows, effects); the first column is 1

    @cached_property
    def cluster_count(self) -> int:
        return int(self.cluster_indices.max()) + 1

    @property
    def width(self) -> int:
        """The number of random effects per cluster."""
        return int(self.covariates.shape[1])


class RandomDesign:
    """The matrix Z of `terms`, stored as each row's nonzero `values` and their `column_indices`.

    The term with the most effects takes the first columns, because its part of ZᵀWZ is eliminated blockwise.
    """

    def __init__(self, terms: Sequence[RandomTerm]) -> None:
        self.terms = terms
        sizes = np.array([term.cluster_count * term.width for term in terms])
        order = np.argsort(-sizes, kind="stable")
        starts = (np.cumsum(sizes[order]) - sizes[order])[np.argsort(order)]
        self.leading_term, self.column_count = terms[int(order[0])], int(sizes.sum())
        self.block_column_count = int(sizes.max())
        self.values = np.hstack([term.covariates for term in terms])
        self.column_indices = np.hstack(
            [
                start + term.cluster_indices[:, None] * term.width + np.arange(term.width)
                for start, term in zip(starts, terms, strict=True)
            ]
        )
        # The free entries of the block-diagonal Cholesky factor of the terms' covariances.
        self.factor_mask = block_diag(*(np.tri(term.width) for term in terms)) > 0

    def make_factor(self, entries: Floats) -> Floats:
        """Return the block-diagonal, lower triangular matrix with `entries` at `factor_mask`."""
        factor = np.zeros(self.factor_mask.shape)
        factor[self.factor_mask] = entries
        return factor

    @cached_property
    def term_slices(self) -> list[slice]:
        """Each term's columns of `values`."""
        stops = np.cumsum([term.width for term in self.terms]).tolist()
        return [slice(stop - term.width, stop) for stop, term in zip(stops, self.terms, strict=True)]

    @cached_property
    def pair_indices(self) -> Indices:
        """For each pair of a row's nonzeros, its index in the packed storage of a symmetric matrix like ZᵀWZ.

        The storage is the diagonal blocks, the border and the dense corner, in that order. Both orders of a
        pair in the border have the same index.
        """
        block_count, width = self.block_column_count, self.leading_term.width
        dense_count = self.column_count - block_count
        first, second = self.column_indices[:, :, None], self.column_indices[:, None, :]
        low, high = np.minimum(first, second), np.maximum(first, second)
        outside_blocks = np.where(
            low < block_count, low * dense_count + high, first * dense_count + second
        ) + block_count * (width - 1)
        return np.asarray(np.where(high < block_count, first * width + second % width, outside_blocks))

    def multiply(self, loadings: Floats, effects: Floats) -> Floats:
        """Return A @ `effects`, where A has the sparsity of Z and the nonzeros `loadings`."""
        return np.asarray(np.einsum("nk,nk...->n...", loadings, effects[self.column_indices]))

    def multiply_transposed(self, loadings: Floats, row_values: Floats) -> Floats:
        """Return Aᵀ @ `row_values` for a vector `row_values`, with A as in `multiply`."""
        products = (loadings * row_values[:, None]).ravel()
        return np.asarray(np.bincount(self.column_indices.ravel(), products, self.column_count), float)


class PenalisedSystem:
    """The matrix H = AᵀWA + I, where A has the sparsity of `design` and the nonzeros `loadings`.

    The leading term's diagonal blocks are inverted in one batch, and their Schur complement is dense. With q leading
    and r other effects, the cost is O(rows + q r² + r³).
    """

    def __init__(self, design: RandomDesign, loadings: Floats, weights: Floats) -> None:
        self.design, self.loadings = design, loadings
        block_count, width = design.block_column_count, design.leading_term.width
        dense_count = design.column_count - block_count
        products = (loadings * weights[:, None])[:, :, None] * loadings[:, None, :]
        packed = np.bincount(
            design.pair_indices.ravel(),
            products.ravel(),
            block_count * width + design.column_count * dense_count,
        )
        blocks = packed[: block_count * width].reshape(-1, width, width) + np.eye(width)
        dense_columns = packed[block_count * width :].reshape(design.column_count, dense_count)
        border = dense_columns[:block_count] / 2  # each pair was counted in both orders
        self._block_inverses = 1 / blocks if width == 1 else np.linalg.inv(blocks)
        self.log_determinant = float((np.log(blocks) if width == 1 else np.linalg.slogdet(blocks)[1]).sum())
        self._eliminated_border, self._schur_factor = border, np.empty((0, 0))
        if dense_count:
            self._eliminated_border = self._solve_blocks(border)
            self._schur_factor = compute_damped_cholesky(
                dense_columns[block_count:] + np.eye(dense_count) - border.T @ self._eliminated_border
            )
            self.log_determinant += 2 * float(np.log(self._schur_factor.diagonal()).sum())

    def _solve_schur(self, right: Floats) -> Floats:
        """Return `right` multiplied by the inverse of the Schur complement."""
        return np.asarray(lapack.dpotrs(self._schur_factor, right, lower=True)[0]) if right.size else right

    def _solve_blocks(self, right: Floats) -> Floats:
        """Return `right` multiplied by the inverse of the system's block-diagonal part."""
        stacked = right.reshape(*self._block_inverses.shape[:2], -1)
        multiply = np.multiply if stacked.shape[1] == 1 else np.matmul
        return np.asarray(multiply(self._block_inverses, stacked)).reshape(right.shape)

    def solve(self, right: Floats) -> Floats:
        """Return H⁻¹ `right`, for a vector or a matrix."""
        leading, dense = right[: self.design.block_column_count], right[self.design.block_column_count :]
        dense = self._solve_schur(dense - self._eliminated_border.T @ leading)
        return np.concatenate([self._solve_blocks(leading) - self._eliminated_border @ dense, dense])

    def select_inverse(self) -> Floats:
        """Return the entries of H⁻¹ between each row's own effects, with shape (rows, nonzeros, nonzeros)."""
        schur_inverse = self._solve_schur(np.eye(len(self._schur_factor)))
        border = -self._eliminated_border @ schur_inverse
        shape = (*self._block_inverses.shape[:2], len(schur_inverse))
        blocks = self._block_inverses - border.reshape(shape) @ self._eliminated_border.reshape(shape).mT
        packed = np.concatenate([blocks.ravel(), border.ravel(), schur_inverse.ravel()])
        return np.asarray(packed[self.design.pair_indices])

    def solve_loadings(self) -> Floats:
        """Return H⁻¹a at the nonzeros of each row a of A."""
        return np.asarray(np.einsum("njk,nk->nj", self.select_inverse(), self.loadings))

    def residualise(self, columns: Floats, weights: Floats) -> tuple[Floats, Floats, Floats]:
        """Regress `columns` (rows, m) on A with the unit ridge penalty.

        Returns the effects (q + r, m), the residuals (rows, m), and the generalised Gram matrix
        `columns`ᵀ (W⁻¹ + AAᵀ)⁻¹ `columns`.
        """
        right = [self.design.multiply_transposed(self.loadings, weights * x) for x in columns.T]
        effects = self.solve(np.column_stack(right))
        residuals = columns - self.design.multiply(self.loadings, effects)
        return effects, residuals, (residuals.T * weights) @ residuals + effects.T @ effects
