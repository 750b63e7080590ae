"""Marginal screening: the columns most correlated with the outcome, on many sets of rows at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import (
    CONSTANT_TOLERANCE,
    Floats,
    Indices,
    check_sample_weight,
    generate_batches,
    standardise_columns,
)

# Elements of X per batch: enough for matrix products to run at full speed.
BATCH_SIZE = 2**18
# A variance below this fraction of the uncentred mean square is unreliable, because of cancellation.
CANCELLATION_TOLERANCE = 1e-12


def screen_by_correlation(
    X: ArrayLike,
    y: ArrayLike,
    row_sets: Sequence[ArrayLike],
    keep_count: int,
    *,
    sample_weight: ArrayLike | None = None,
) -> list[Indices]:
    """Return, for each row set, the `keep_count` columns most correlated with y there, in column order.

    `sample_weight` has one weight per row of X, and rows may repeat in a set.
    A NaN counts as the set's own mean of that column, a constant column as
    uncorrelated, and of tied columns the earlier is kept. One pass over X, which is not copied,
    gives all the sets' sums by matrix products: O(n p) a set.
    """
    X, y = np.asarray(X), np.asarray(y, dtype=float)
    n, p = X.shape
    if keep_count >= p or not len(row_sets):
        return [np.arange(p) for _ in row_sets]
    counts = np.array([np.bincount(np.arange(n)[np.asarray(rows)], minlength=n) for rows in row_sets], float)
    if (row_weights := check_sample_weight(sample_weight, n)) is not None:
        counts *= row_weights / row_weights.min()  # so that any set with a row has a size of at least 1
    sizes = counts.sum(axis=1, keepdims=True)
    outcome = counts * (y - counts @ y[:, None] / sizes)
    weights = np.vstack([counts, outcome])
    strength = np.empty((len(counts), p))
    for part in generate_batches(p, n, BATCH_SIZE):
        strength[:, part] = _compute_explained_squares(X[:, part], weights, sizes)
    return [_find_largest(row, keep_count) for row in strength]


def screen_columns(
    X: Floats, likelihood: Likelihood, row_sets: Sequence[Indices], keep_count: int
) -> list[Indices]:
    """For each row set, return the `keep_count` standardised columns with the largest null-model score, in order."""
    if isinstance(
        likelihood, Gaussian | Binomial
    ):  # the score is then proportional to the correlation with y
        return screen_by_correlation(
            X, likelihood.y, row_sets, keep_count, sample_weight=likelihood.sample_weight
        )
    selected = []
    for rows in row_sets:
        score, weights = likelihood[rows].null.score.T @ likelihood.rotation.T, likelihood.get_weights(rows)
        batches = (
            standardise_columns(X[:, part], rows, sample_weight=weights)[0]
            for part in generate_batches(X.shape[1], len(X), BATCH_SIZE)
        )
        selected.append(
            _find_largest(np.concatenate([np.linalg.norm(Z @ score, axis=1) for Z in batches]), keep_count)
        )
    return selected


def _compute_explained_squares(X: Floats, weights: Floats, sizes: Floats) -> Floats:
    """Return the outcome's sum of squares that each column explains, as row sets x columns."""
    sets = len(sizes)
    centre = X.mean(axis=0, dtype=float)
    if np.isnan(centre).any():
        present = ~np.isnan(X)
        present_counts = np.maximum(present.sum(axis=0), 1)
        centre = np.nansum(X, axis=0, dtype=float) / present_counts
        centred = np.where(present, X - centre, 0)
        sizes, outcome_sums = np.split(weights @ present.astype(float), 2)
    else:
        centred, outcome_sums = X - centre, np.zeros((sets, 1))
    sums, products = np.split(weights @ centred, 2)
    means = sums / np.maximum(sizes, 1)
    squares = weights[:sets] @ np.square(centred, out=centred)
    centred_squares = squares - sums * means
    varies = centred_squares > CANCELLATION_TOLERANCE * squares + sizes * (CONSTANT_TOLERANCE * centre) ** 2
    return np.asarray(
        np.where(varies, (products - outcome_sums * means) ** 2 / np.where(varies, centred_squares, 1), 0)
    )


def _find_largest(values: Floats, keep_count: int) -> Indices:
    """Return the indices of the `keep_count` largest `values`, in ascending order; ties go to the lower index."""
    threshold = np.partition(values, -keep_count)[-keep_count] if keep_count else np.inf
    candidates = np.flatnonzero(values >= threshold)
    return np.sort(candidates[np.argsort(-values[candidates], kind="stable")[:keep_count]])
