"""Exact updates of a least-squares fit as stepwise selection adds or removes a term.

Both classes multiply the rows by the square roots of their weights, after which no formula needs the weights.
"""

from copy import replace

import numpy as np
from scipy.linalg import blas

from fitbrief.analyses.solvers.likelihoods.gaussian import PERFECT_FIT, Gaussian
from fitbrief.analyses.solvers.linalg import (
    ALIASING_TOLERANCE,
    Floats,
    Indices,
    compute_damped_cholesky,
    find_independent_columns,
    solve_lower,
)
from fitbrief.analyses.solvers.path import IncrementalBasis, Step, Terms, find_first_best

# An aliased column depends on another if its standardised coefficient on it is above rounding error.
MIN_DEPENDENCE = 1e-7
# The inverse is recomputed once a diagonal element has fallen to this proportion of its computed value.
MAX_CANCELLATION = 1e-4


class LeastSquaresForward:
    """A growing model. A step downdates every candidate's variance and covariance with y, in at most O(n p)."""

    def __init__(self, span: IncrementalBasis, likelihood: Gaussian) -> None:
        self.span, self.likelihood, self.mean_square = span, likelihood, likelihood.variance
        # The covariance of each column with the residual.
        self.covariance = span.Z @ likelihood.scale_rows(likelihood.y - likelihood.mean) / span.n
        self.coordinates = np.empty(0)  # of the fitted values, in the span's orthonormal basis

    @property
    def is_perfect(self) -> bool:
        """Whether the residual mean square is at most `PERFECT_FIT` times the outcome's variance."""
        return self.mean_square <= PERFECT_FIT * self.likelihood.variance

    def choose_term(self, df: Indices, factors: dict[int, tuple[Indices, Floats]]) -> int:
        """Return the term with the best AIC; `df` and `factors` are from `IncrementalBasis.find_candidates`."""
        terms = self.span.terms
        gain = np.zeros(terms.count)
        gain[terms.singles] = (self.covariance**2 / np.maximum(self.span.variance, ALIASING_TOLERANCE))[
            terms.single_columns
        ]
        for term, (columns, factor) in factors.items():
            gain[term] = np.square(solve_lower(factor, self.covariance[columns])).sum()
        loglik = self.likelihood.compute_loglik(self.mean_square - gain)
        return find_first_best(np.where(df > 0, loglik - df - terms.penalty, -np.inf))

    def add_term(self, term: int, columns: Indices, factor: Floats) -> None:
        """Add `term` to the model; `columns` and `factor` are from `IncrementalBasis.factorise_term`."""
        coordinates = solve_lower(factor, self.covariance[columns])
        self.covariance -= coordinates @ self.span.add_columns(columns, factor)
        self.mean_square -= float(coordinates @ coordinates)
        self.coordinates = np.concatenate([self.coordinates, coordinates])

    def make_step(self, terms: tuple[int, ...]) -> Step:
        """Return the current model, whose `coef` holds its coordinates until `convert_steps`."""
        return Step(
            terms,
            self.span.columns,
            self.coordinates,
            float(self.likelihood.compute_loglik(self.mean_square)),
        )

    def convert_steps(self, steps: list[Step]) -> list[Step]:
        """Return `steps` with coefficients in place of coordinates, from one triangular solve."""
        coef = np.zeros((1 + len(self.coordinates), len(steps)))
        for index, step in enumerate(steps):
            coef[1 : 1 + len(step.coef), index] = step.coef
        coef[0] = self.likelihood.mean
        coef[1:] = solve_lower(self.span.coordinates[:, self.span.columns].T, coef[1:], transposed=True)
        return [
            replace(step, coef=coef[: 1 + len(step.coef), index, None]) for index, step in enumerate(steps)
        ]


class LeastSquaresBackward:
    """A shrinking model, held as its slopes and inverse Gram matrix, which a step downdates in O(p²)."""

    def __init__(self, Z: Floats, likelihood: Gaussian, terms: Terms, members: list[int]) -> None:
        columns = np.sort(terms.get_columns(*members))
        Z = Z if len(columns) == len(Z) else Z[columns]
        self.likelihood, self.terms, self.members = likelihood, terms, members
        self.labels, self.gram = terms.column_terms[columns], likelihood.compute_gram(Z)
        self.moments = Z @ likelihood.apply_weights(likelihood.y - likelihood.mean) / likelihood.total_weight
        self.kept = self._factorise()[0]
        retained = {*terms.forced, *self.get_removable_terms()}
        self.members = [term for term in members if term in retained]
        self._refactorise()

    def get_removable_terms(self) -> list[int]:
        """Return the members that are neither forced nor wholly aliased."""
        return [
            term for term in self.members if term not in self.terms.forced and term in self.labels[self.kept]
        ]

    def _get_columns(self, excluded: int | None) -> Indices:
        """Return the columns of all members but `excluded`, in the members' order, which decides the aliasing."""
        position = {term: index for index, term in enumerate(self.members) if term != excluded}
        order = np.array([position.get(term, -1) for term in self.labels.tolist()])
        return np.argsort(order, kind="stable")[np.count_nonzero(order < 0) :]

    def _factorise(self) -> tuple[Indices, Floats]:
        """Return the members' independent columns, and their Cholesky factor."""
        columns = self._get_columns(None)
        kept, factor = find_independent_columns(self.gram[columns][:, columns])
        return columns[kept], factor

    def _fit_without(self, term: int) -> Floats:
        """Return the outcome's coordinates in an orthonormal basis of the other members' columns.

        Only the columns that are aliased now need testing, as the kept ones stay independent.
        """
        kept = self.kept[self.labels[self.kept] != term]
        aliased = np.setdiff1d(self._get_columns(term), kept)
        factor = compute_damped_cholesky(self.gram[kept][:, kept])
        coordinates, loadings = (
            solve_lower(factor, self.moments[kept]),
            solve_lower(factor, self.gram[kept][:, aliased]),
        )
        freed, freed_factor = find_independent_columns(self.gram[aliased][:, aliased] - loadings.T @ loadings)
        freed_moments = self.moments[aliased] - coordinates @ loadings
        return np.concatenate([coordinates, solve_lower(freed_factor, freed_moments[freed])])

    def _refactorise(self) -> None:
        """Recompute the fit, and find the terms whose removal would make another's aliased column independent."""
        self.kept, factor = self._factorise()
        whitener = solve_lower(factor, np.eye(len(self.kept)))
        coordinates = whitener @ self.moments[self.kept]
        self.inverse, self.slopes = whitener.T @ whitener, coordinates @ whitener
        self.mean_square = self.likelihood.variance - coordinates @ coordinates
        self.initial_diagonal = self.inverse.diagonal().copy()
        aliased = np.setdiff1d(self._get_columns(None), self.kept)
        loadings = solve_lower(factor, solve_lower(factor, self.gram[self.kept][:, aliased]), transposed=True)
        depends = (np.abs(loadings) > MIN_DEPENDENCE) & (self.labels[self.kept, None] != self.labels[aliased])
        self.aliasing_terms = set(self.labels[self.kept[depends.any(axis=1)]].tolist())

    def remove_best_term(self, removable: list[int]) -> int:
        """Remove and return the term of `removable` that leaves the best AIC; of tied terms, the later one."""
        candidates, labels = np.array(removable[::-1]), self.labels[self.kept]
        df = np.bincount(labels, minlength=self.terms.count)[candidates]
        multipliers = self.slopes / self.inverse.diagonal()
        for term in candidates[df > 1].tolist():
            indices = np.flatnonzero(labels == term)
            root = compute_damped_cholesky(self.inverse[indices][:, indices])
            multipliers[indices] = solve_lower(root, solve_lower(root, self.slopes[indices]), transposed=True)
        increase = np.bincount(labels, multipliers * self.slopes, self.terms.count)[candidates]
        for term in map(int, self.aliasing_terms.intersection(removable)):
            coordinates, index = self._fit_without(term), candidates == term
            df[index] = len(self.kept) - len(coordinates)
            increase[index] = self.likelihood.variance - coordinates @ coordinates - self.mean_square
        loglik = self.likelihood.compute_loglik(self.mean_square + increase)
        best = find_first_best(loglik + df + self.terms.penalty[candidates])
        term = int(candidates[best])
        self.members.remove(term)
        self.mean_square += increase[best]
        for column_index in np.flatnonzero(labels == term)[::-1].tolist():
            self._remove_column(column_index)
        # Downdating a variance that collinearity had inflated cancels most of its digits.
        if self.aliasing_terms or (self.inverse.diagonal() < MAX_CANCELLATION * self.initial_diagonal).any():
            self._refactorise()
        return term

    def _remove_column(self, index: int) -> None:
        """Remove the column at `index` of `kept`, and move the last one there."""
        row = self.inverse[index].copy()
        slopes = self.slopes - row * (self.slopes[index] / row[index])
        inverse = blas.dger(-1 / row[index], row, row, a=self.inverse.T, overwrite_a=True).T
        inverse[index], inverse[:, index] = inverse[-1], np.r_[inverse[:-1, -1], 0]
        inverse[index, index] = inverse[-1, -1]
        for vector in (slopes, self.kept, self.initial_diagonal):
            vector[index] = vector[-1]
        self.inverse, self.slopes = inverse[:-1, :-1], slopes[:-1]
        self.kept, self.initial_diagonal = self.kept[:-1], self.initial_diagonal[:-1]
