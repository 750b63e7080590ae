"""Random intercepts for the levels of factors, beside free slopes, by penalised quasi-likelihood.

No level is ever a column: a factor's block of the normal equations is diagonal, so a fit costs O(n p²) for the p
slopes, however many levels there are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import csr_array
lazy from scipy.sparse.linalg import LinearOperator, cg

from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood
from fitbrief.analyses.solvers.linalg import Floats, Indices

type SparseMatrix = csr_array  # evaluated lazily, unlike the annotation of a field

# Each iteration but the last re-estimates the variances. A nonlinear link needs more iterations.
LINEAR_ROUNDS, NONLINEAR_ROUNDS = 3, 6
MAX_STEP_LENGTH = 2.0  # of one step on a log or logit scale, where Newton's method overshoots a rare outcome
RIDGE = 1e-6  # on the slopes, as a fraction of their information
PRIOR_ROWS = np.geomspace(1e-3, 1e4, 50)  # candidate shrinkage strengths, in pseudo-rows with zero effect
TOLERANCE = 1e-6


@dataclass(frozen=True)
class LevelEffects:
    """The random intercepts of one factor's levels, on the link scale."""

    effects: Floats
    error: float  # their posterior standard deviation, as a root mean square over the rows
    held_out: Floats  # each row's effect, from a fit without its fold


def fit_random_intercepts(
    X: Floats,
    factors: Sequence[Indices],
    likelihood: RowLikelihood,
    folds: Indices,
    forward_only: bool = False,
) -> list[LevelEffects]:
    """Return each factor's random intercepts, for standardised X (columns x rows) and `factors` coded from 0.

    Dependent rows must share a fold. With `forward_only`, a fold's `held_out` effects use only earlier folds. Otherwise
    each pair of rows counts twice in the outcome's covariance with `held_out`, which invalidates a test
    but not a slope.
    """
    X = np.vstack([np.ones(likelihood.row_count), X])
    ends = np.cumsum([0, *(codes.max() + 1 for codes in factors)])
    level_indices = np.column_stack(factors) + ends[:-1]
    linear = likelihood.link == "identity"
    eta = np.full(likelihood.row_count, likelihood.initial_intercepts[0])
    # Start with almost no shrinkage, or a column correlated with the levels would absorb their effects.
    priors = np.full(len(factors), likelihood.compute_derivatives(eta)[1].sum() / likelihood.total_weight)
    for count in range(rounds := LINEAR_ROUNDS if linear else NONLINEAR_ROUNDS):
        score, weights = likelihood.compute_derivatives(eta)
        target = eta + score / weights
        total = _build_normal_equations(X, level_indices, ends[-1], weights, target)
        ridge = np.repeat(priors, np.diff(ends))
        slopes, effects = _solve_normal_equations(total, ridge)
        fitted = slopes @ X + effects[level_indices].sum(axis=1)
        if count < rounds - 1:
            parts = (target - fitted + effects[subset] for subset in level_indices.T)
            candidates = PRIOR_ROWS * (weights.sum() / likelihood.total_weight)
            priors, noises = np.transpose(
                [
                    _estimate_variance_ratio(part, weights, codes, folds, candidates)
                    for part, codes in zip(parts, factors, strict=True)
                ]
            )
            eta = fitted if linear else eta + np.clip(fitted - eta, -MAX_STEP_LENGTH, MAX_STEP_LENGTH)

    held_out, before = np.zeros(level_indices.shape), total.add(total, -1)
    for fold in range(folds.max() + 1):
        rows = np.flatnonzero(folds == fold)
        subset = _build_normal_equations(
            X[:, rows], level_indices[rows], ends[-1], weights[rows], target[rows]
        )
        level_effects = _solve_normal_equations(before if forward_only else total.add(subset, -1), ridge)[1]
        held_out_levels = level_indices[rows]
        held_out[rows] = level_effects[held_out_levels]
        before = before.add(subset) if forward_only else before
    errors = np.sqrt(
        noises * likelihood.average_rows((1 / (total.level_gram.diagonal() + ridge))[level_indices.T])
    )
    factor_results = zip(pairwise(ends), errors.tolist(), held_out.T, strict=True)
    return [LevelEffects(effects[start:end], error, subset) for (start, end), error, subset in factor_results]


class _NormalEquations(NamedTuple):
    """The blocks for the columns X, the level indicators Z and the working response z. They add over rows."""

    gram: Floats  # XᵀWX
    moments: Floats  # XᵀWz
    cross: Floats  # ZᵀWX
    level_gram: SparseMatrix  # ZᵀWZ
    level_moments: Floats  # ZᵀWz

    def add(self, other: _NormalEquations, sign: int = 1) -> _NormalEquations:
        """Return the equations with the rows of `other` added, or with `sign=-1` removed."""
        return _NormalEquations(*(block + sign * change for block, change in zip(self, other, strict=True)))


def _build_normal_equations(
    X: Floats, level_indices: Indices, levels: int, weights: Floats, target: Floats
) -> _NormalEquations:
    """Return the weighted normal equations of `target` on X (columns x rows) and the level indicators."""
    n, k = level_indices.shape
    root = np.sqrt(weights)
    Z = csr_array((np.repeat(root, k), level_indices.ravel(), np.arange(0, n * k + 1, k)), shape=(n, levels))
    X, target, by_level = X * root, target * root, Z.T
    return _NormalEquations(X @ X.T, X @ target, by_level @ X.T, by_level @ Z, by_level @ target)


def _add_ridge(gram: Floats) -> Floats:
    """Return `gram` with `RIDGE` * `gram[0, 0]` added to each diagonal element but the intercept's."""
    return np.asarray(gram + np.diag(np.r_[0, np.full(len(gram) - 1, RIDGE * gram[0, 0])] + 1e-200))


def _solve_normal_equations(sums: _NormalEquations, ridge: Floats) -> tuple[Floats, Floats]:
    """Return the slopes and the level effects, by conjugate gradients after eliminating the slopes."""
    gram, moments, cross, counts, totals = sums
    inverse, shape, diagonal = np.linalg.inv(_add_ridge(gram)), counts.shape, counts.diagonal() + ridge
    effects = cg(
        LinearOperator(
            shape, lambda u: counts @ u + ridge * u - cross @ (inverse @ (u @ cross)), dtype=float
        ),
        totals - cross @ (inverse @ moments),
        rtol=TOLERANCE,
        M=LinearOperator(shape, lambda u: u / diagonal, dtype=float),
    )[0]
    return inverse @ (moments - effects @ cross), effects


def _estimate_variance_ratio(
    residual: Floats, weights: Floats, codes: Indices, folds: Indices, priors: Floats
) -> tuple[float, float]:
    """Return the residual-to-level variance ratio (the most likely of `priors`) and the residual variance.

    The residual variance is estimated between the folds of a level, so that duplicate rows do not deflate it.
    """
    shape = codes.max() + 1, folds.max() + 1
    cells = codes * shape[1] + folds
    sizes, sums = (
        np.bincount(cells, x, np.prod(shape)).reshape(shape) for x in (weights, weights * residual)
    )
    size, observed_mask = sizes.sum(axis=1), sizes.any(axis=1)
    between = sums.sum(axis=1)[observed_mask] ** 2 / size[observed_mask]
    within = max(float((sums[sizes > 0] ** 2 / sizes[sizes > 0]).sum() - between.sum()), 0)
    inflation = 1 + size[observed_mask] / priors[:, None]
    noises = (within + (between / inflation).sum(axis=1)) / np.count_nonzero(sizes) + 1e-200
    best = (np.count_nonzero(sizes) * np.log(noises) + np.log(inflation).sum(axis=1)).argmin()
    return float(priors[best]), float(noises[best])
