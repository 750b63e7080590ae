"""Global and per-column tests of association between the predictors and the outcome.

They use all rows and no folds, so they detect an association in a table too small for cross-validation to show it,
and their results do not depend on the study's seed.
"""

import math
from itertools import chain

import numpy as np
from scipy.special import ndtr, ndtri

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.inference.covariance import sum_by_group

ALPHA = 0.02  # family-wise, over all candidate columns
MAX_PERMUTATIONS, MIN_PERMUTATIONS, PERMUTATIONS_PER_TEST = 3999, 499, 50
BATCH_CELL_COUNT = 2**19  # bounds the memory of the resampled outcomes
PERMUTATION_CELL_BUDGET = 4_000_000  # permutations × max(rows, columns), within the limits above
MIN_ROWS_PER_COLUMN = 3  # with fewer, the joint fit is mostly noise, and testing it would only cost power


def _centre_rows(X: Floats, y: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats]:
    """Return `X` and `y` centred on their weighted means, with `y` multiplied by the weights: `y @ X` is the score."""
    # Without weights, np.average raises ZeroDivisionError if `X` has no columns.
    weights = np.ones(len(y)) if sample_weight is None else sample_weight
    return X - np.average(X, axis=0, weights=weights), (y - np.average(y, weights=weights)) * weights


def _compute_score_z(X: Floats, y: Floats, groups: Indices, sample_weight: Floats | None) -> Floats:
    """Return each column's absolute score z statistic, using the larger of the classical and cluster-robust
    variances.
    """
    X, y = _centre_rows(X, y, sample_weight)
    clustered_variance = (sum_by_group(X * y[:, None], groups) ** 2).sum(axis=0)
    variance = np.maximum(clustered_variance, (X**2).sum(axis=0) * y.var())
    return np.asarray(np.abs(y @ X) / np.sqrt(np.where(variance > 0, variance, np.inf)))


def find_associated_columns(
    X: Floats, y: Floats, groups: Indices, candidate_count: int, sample_weight: Floats | None = None
) -> Indices:
    """Return the indices of the columns of `X` associated with `y`, by descending |z|.

    Each has a score test, clustered by `groups`, at the Bonferroni level ALPHA / `candidate_count`.
    """
    z = _compute_score_z(X, y, groups, sample_weight)
    return np.argsort(-z, kind="stable")[: np.count_nonzero(z > -ndtri(ALPHA / 2 / candidate_count))]


def compute_bonferroni_p_value(
    X: Floats, y: Floats, groups: Indices, candidate_count: int, sample_weight: Floats | None = None
) -> float:
    """Return the smallest score-test p-value among the columns of `X`, multiplied by `candidate_count` and
    capped at 1.

    It remains valid if `X` was screened on `y` from `candidate_count` columns.
    """
    return float(
        min(2 * candidate_count * ndtr(-_compute_score_z(X, y, groups, sample_weight).max(initial=0)), 1)
    )


def compute_global_p_value(
    X: Floats, y: Floats, groups: Indices, test_count: int = 1, sample_weight: Floats | None = None
) -> float:
    """Return the permutation p-value for the null hypothesis that no column of `X` is associated with `y`.

    The test is exact for independent rows. If rows share `groups` or have weights, a sign-flipping test of cluster
    scores (Hemerik, Goeman and Finos, 2020) is also run and the larger p-value returned, as sign flips alone are
    liberal for rare levels.
    The number of permutations grows with `test_count`, so that a Bonferroni-corrected threshold is attainable.
    """
    X, y = _centre_rows(X[:, np.ptp(X, axis=0) > 0], y, sample_weight)
    if not X.size or not y.any():
        return 1.0
    X = X / X.std(axis=0)
    rng = np.random.default_rng(0)
    permutation_count = int(
        np.clip(
            PERMUTATION_CELL_BUDGET // max(X.shape),
            max(MIN_PERMUTATIONS, PERMUTATIONS_PER_TEST * test_count),
            MAX_PERMUTATIONS,
        )
    )
    p_value = _compute_min_p_test(_compute_permuted_scores(X, y, permutation_count, rng), X)
    scores = sum_by_group(X * y[:, None], groups)
    if len(scores) < len(y) or sample_weight is not None:
        norms = np.linalg.norm(scores, axis=0)
        scores = scores / np.where(norms > 0, norms, 1)
        batch_sizes = np.diff(
            [*range(0, permutation_count, max(BATCH_CELL_COUNT // len(scores), 1)), permutation_count]
        )
        flipped_scores = [rng.choice([-1.0, 1.0], (size, len(scores))) @ scores for size in batch_sizes]
        p_value = max(p_value, _compute_min_p_test(np.vstack([scores.sum(axis=0), *flipped_scores]), scores))
    return p_value


def _compute_permuted_scores(
    X: Floats, y: Floats, permutation_count: int, rng: np.random.Generator
) -> Floats:
    """Return `y @ X` in row 0, followed by the same for at least `permutation_count` permutations of `y`.

    Drawing permutations costs more than scoring them, so one batch is drawn, and each later batch reorders its rows.
    Under the null hypothesis the scores are exchangeable by batch and within batches, so the test remains exact.
    """
    batch_count = math.ceil((permutation_count + 1) / max(BATCH_CELL_COUNT // len(y), 1))
    batch_size = math.ceil((permutation_count + 1) / batch_count)
    outcomes = np.vstack([y, rng.permuted(np.tile(y, (batch_size - 1, 1)), axis=1)]).T.copy()
    reordered = (outcomes.take(rng.permutation(len(y)), axis=0) for _ in range(batch_count - 1))
    return np.vstack([batch.T @ X for batch in chain([outcomes], reordered)])


def _compute_min_p_test(scores: Floats, X: Floats) -> float:
    """Return the p-value of the min-p combination of up to three statistics.

    Row 0 of `scores` is for the observed data and the others are for resamples, by column of `X`. The maximum
    score detects one strong column, the sum of squares many weak ones (Goeman's global test), and the joint quadratic
    form a contrast between correlated ones.
    """
    statistics = [np.abs(scores).max(axis=1), np.vecdot(scores, scores)]
    if X.shape[1] * MIN_ROWS_PER_COLUMN <= len(X):
        statistics.append(np.vecdot(scores @ np.linalg.pinv(X.T @ X, 1e-8, hermitian=True), scores))
    # A discrete outcome gives tied statistics; the tolerance stops rounding error from breaking ties.
    min_ranks = np.min([np.searchsorted(np.sort(-s), -s * (1 - 1e-9), "right") for s in statistics], axis=0)
    return float(np.mean(min_ranks <= min_ranks[0]))


def compute_between_level_variance(codes: Floats, y: Floats) -> float:
    """Return the fraction of the variance of `y` between the levels in `codes`, minus its expectation under
    the null.
    """
    level_indices = np.unique(codes, return_inverse=True)[1]  # NaN counts as one level
    sums, counts = np.bincount(level_indices, y - y.mean()), np.bincount(level_indices)
    return float(((sums**2 / counts).sum() / y.var() - len(counts) + 1) / len(y))
