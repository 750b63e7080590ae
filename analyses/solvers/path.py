"""Shared structures of subset selection: terms, an incremental Cholesky factorisation and the selection path."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.basis import squeeze_predictors, unstandardise_coef
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.linalg import (
    ALIASING_TOLERANCE,
    Floats,
    Indices,
    Mask,
    Scaling,
    find_independent_columns,
    solve_lower,
)

# Log-likelihoods this close are equal up to rounding, and the earlier term is preferred.
TIE_TOLERANCE = 1e-8
# Computing Gram matrix rows one at a time costs about this many times more per row than the full product.
GRAM_SPEEDUP = 12


@dataclass(frozen=True)
class Step:
    """One model of a path, on standardised columns."""

    terms: tuple[int, ...]
    columns: Indices  # those not aliased
    coef: Floats  # any intercept and then `columns`, x predictors
    loglik: float
    separated: bool = False
    converged: bool = True


@dataclass(frozen=True)
class SelectionPath:
    """Models of growing size: index k is the one with k terms, and 0 the null model.

    Intercepts, coefficients and linear predictors have a last axis of predictors only if there are several.
    A separated step has the supremum of its likelihood as `loglik`, and the finite coefficients of `fit_model`.
    """

    terms: list[int]  # in order of first appearance
    subsets: tuple[tuple[int, ...], ...]
    loglik: Floats
    aic: Floats
    bic: Floats
    df: Indices  # parameters, with the intercepts, cutpoints or theta
    intercepts: Floats
    separated: Mask
    converged: Mask
    used_columns: Indices
    used_coefficients: Floats  # steps x used columns
    column_count: int

    @classmethod
    def from_steps(cls, steps: Sequence[Step], scaling: Scaling, likelihood: Likelihood) -> SelectionPath:
        """Return the path of `steps` in the original units, with AIC and BIC."""
        used, first = (
            np.unique(np.concatenate([step.columns for step in steps])),
            int(likelihood.has_intercept),
        )
        coef = np.zeros((len(steps), first + len(used), likelihood.predictor_count))
        for row, step in zip(coef, steps, strict=True):
            row[:first], row[first + used.searchsorted(step.columns)] = step.coef[:first], step.coef[first:]
        intercepts, slopes = unstandardise_coef(likelihood, scaling[used], coef)
        loglik = np.array([step.loglik for step in steps])
        df = np.array([step.coef.size + likelihood.nuisance_df for step in steps])
        return cls(
            terms=list(dict.fromkeys(chain.from_iterable(step.terms for step in steps))),
            subsets=tuple(step.terms for step in steps),
            loglik=loglik,
            aic=2 * df - 2 * loglik,
            bic=np.log(likelihood.sample_size) * df - 2 * loglik,
            df=df,
            intercepts=squeeze_predictors(intercepts),
            separated=np.array([step.separated for step in steps]),
            converged=np.array([step.converged for step in steps]),
            used_columns=used,
            used_coefficients=squeeze_predictors(slopes),
            column_count=len(scaling.centre),
        )

    @cached_property
    def coefficients(self) -> Floats:
        """Steps x columns, in original units; built on first use, as X may be very wide."""
        full = np.zeros((len(self.loglik), self.column_count, *self.intercepts.shape[1:]))
        full[:, self.used_columns] = self.used_coefficients
        return full

    def predict_linear(self, X: ArrayLike) -> Floats:
        """Return the linear predictors of X (rows x columns) at each step: rows x steps."""
        used = np.asarray(X, dtype=float)[:, self.used_columns]
        return np.asarray(np.tensordot(used, self.used_coefficients, (1, 1)) + self.intercepts)


class Terms:
    """The columns of each term, the forced terms, and each term's penalty in addition to its df."""

    def __init__(
        self, groups: ArrayLike | None, width: int, forced: Sequence[int], term_penalty: ArrayLike = 0
    ) -> None:
        self.column_terms = np.arange(width) if groups is None else np.asarray(groups, dtype=np.intp)
        if self.column_terms.shape != (width,) or (self.column_terms < 0).any():
            raise ValueError("groups must give each column a term number, counted from 0")
        self.sizes = np.bincount(self.column_terms)
        self.count = len(self.sizes)
        self.penalty = np.zeros(self.count) + np.asarray(term_penalty, float)
        if (self.penalty < 0).any():
            raise ValueError(f"term_penalty must be >= 0, got {self.penalty.min():g}")
        self._order = np.argsort(self.column_terms, kind="stable")
        self._ends = np.cumsum(self.sizes)
        self.singles = np.flatnonzero(self.sizes == 1)
        self.single_columns = self._order[self._ends[self.singles] - 1]
        self.factors: list[int] = np.flatnonzero(self.sizes > 1).tolist()
        self.forced = list(dict.fromkeys(int(term) for term in forced))
        if not all(0 <= term < self.count for term in self.forced):
            raise ValueError(f"forced terms must be from 0 to {self.count - 1}, not {self.forced}")

    def get_columns(self, *terms: int) -> Indices:
        """Return the column indices of `terms`, concatenated in order."""
        parts = [self._order[self._ends[term] - self.sizes[term] : self._ends[term]] for term in terms]
        return np.concatenate([self._order[:0], *parts])


def find_first_best(scores: Floats) -> int:
    """Return the first index whose score is within `TIE_TOLERANCE` of the maximum."""
    return int((scores >= scores.max() - TIE_TOLERANCE).argmax())


class IncrementalBasis:
    """An incremental Cholesky factorisation of the Gram matrix, pivoted by the order of `add_columns` calls.

    Adding a column costs one product with Z, or O(k p) if the Gram matrix is precomputed.
    """

    def __init__(self, Z: Floats, terms: Terms, expected_rank: int, max_rank: int) -> None:
        self.Z, self.terms, self.max_rank = Z, terms, max_rank
        p, self.n = Z.shape
        expected_rank = max(min(expected_rank, max_rank, self.n), 0)
        self._gram = Z @ Z.T / self.n if p <= GRAM_SPEEDUP * expected_rank else None
        self._coordinates = np.empty((expected_rank, p))
        self._blocks = {term: self._compute_gram_block(terms.get_columns(term)) for term in terms.factors}
        self.variance = np.vecdot(Z, Z) / self.n  # of each column's residual
        self.columns: Indices = np.empty(0, dtype=np.intp)

    def _compute_gram_block(self, columns: Indices) -> tuple[Indices, Floats]:
        """Return `columns` and their Gram matrix divided by the row count."""
        block = self.Z[columns]
        return columns, block @ block.T / self.n

    @property
    def coordinates(self) -> Floats:
        """Every column in the model's orthonormal basis, rank x columns."""
        return self._coordinates[: len(self.columns)]

    def factorise_term(self, term: int) -> tuple[Indices, Floats]:
        """Return the term's columns that would add rank, and the Cholesky factor of their residuals' Gram matrix."""
        if term not in self._blocks:
            columns = self.terms.get_columns(term)
            columns = columns[self.variance[columns] > ALIASING_TOLERANCE]
            return columns, np.sqrt(self.variance[columns])[:, None]
        columns, block = self._blocks[term]
        inside = self.coordinates[:, columns]
        kept, factor = find_independent_columns(block - inside.T @ inside)
        return columns[kept], factor

    def add_columns(self, columns: Indices, factor: Floats) -> Floats:
        """Add the result of `factorise_term` to the basis, and return the new rows of `coordinates`."""
        products = self.Z[columns] @ self.Z.T / self.n if self._gram is None else self._gram[columns]
        rows = solve_lower(factor, products - self.coordinates[:, columns].T @ self.coordinates)
        rank = len(self.columns)
        if rank + len(rows) > len(self._coordinates):
            self._coordinates = np.pad(self._coordinates, ((0, rank + len(rows)), (0, 0)))
        self._coordinates[rank : rank + len(rows)] = rows
        self.columns = np.concatenate([self.columns, columns])
        self.variance -= np.einsum("ij,ij->j", rows, rows)
        self.variance[columns] = 0
        return rows

    def find_candidates(self, entered: list[int]) -> tuple[Indices, dict[int, tuple[Indices, Floats]]]:
        """Return the df that each term would add (0 if it would saturate the model), and each factor's
        `factorise_term`.
        """
        df = np.zeros(self.terms.count, dtype=np.intp)
        df[self.terms.singles] = self.variance[self.terms.single_columns] > ALIASING_TOLERANCE
        factors = {term: self.factorise_term(term) for term in self.terms.factors if term not in entered}
        for term, (columns, _) in factors.items():
            df[term] = len(columns)
        df[df > self.remaining_rank] = 0
        return df, {term: addition for term, addition in factors.items() if df[term]}

    @property
    def remaining_rank(self) -> int:
        """The number of columns that can be added before the model is saturated."""
        return max(self.max_rank - len(self.columns), 0)
