"""The multinomial likelihood."""

from functools import cached_property
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import helmert

from fitbrief.analyses.solvers.likelihoods.base import (
    MAX_LOG_ODDS,
    MIN_PROBABILITY,
    Likelihood,
    LikelihoodState,
    check_levels,
)
from fitbrief.analyses.solvers.linalg import (
    Floats,
    Indices,
    compute_damped_cholesky,
    compute_weighted_gram,
    generate_batches,
    solve_lower,
)

# An information matrix is costly above this many rows x coefficients².
MAX_EXACT_INFORMATION_COST = 2**22
# The rows of an estimated information matrix, per coefficient and at least. It is off by about 1 / sqrt(20).
SAMPLED_ROWS_PER_COEFFICIENT, MIN_SAMPLED_ROWS = 20, 2000
MIN_SAMPLING_RATIO = 3  # of all rows to the sample; below it, sampling saves less than it costs
# with fewer, a pass over the rows for each pair of classes costs more than it saves
MIN_PAIRWISE_COLUMNS = 40
SEPARATION_BATCH_SIZE = 512  # rows; the first batch usually has a misclassified one
WHITENING_RIDGE = 1e-5  # relative; above the rounding error of single precision


class Multinomial(Likelihood):
    """Classes are numbered from 0. Predictor k is the log odds of class k + 1 against class 0, as in multinom."""

    name, is_categorical, supports_float32 = "multinomial", True, True

    def __init__(
        self, y: ArrayLike, levels: int | None = None, *, sample_weight: ArrayLike | None = None
    ) -> None:
        y, self.levels = check_levels(y, levels)
        super().__init__(y, sample_weight=sample_weight)
        self.predictor_count = self.levels - 1
        self.indicators = self.apply_weights((self.y == np.arange(self.levels)[:, None]).astype(float))
        self.float32_indicators = self.indicators.astype(np.float32)
        # Each row's own class, as an index into a flat array of classes x rows.
        self.observed_indices = self.y * self.row_count + np.arange(self.row_count)

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(self.y[rows], self.levels, sample_weight=self.get_weights(rows))

    @property
    def initial_intercepts(self) -> Floats:
        counts = np.maximum(self.indicators.sum(axis=1), MIN_PROBABILITY)
        return np.asarray(np.log(counts[1:] / counts[0]))

    @cached_property
    def rotation(self) -> Floats:
        """A penalty measures all the classes' coefficients about their mean, as glmnet's does."""
        contrasts = helmert(self.levels)
        return np.asarray(contrasts[:, 1:] - contrasts[:, :1])

    @property
    def null_residual(self) -> Floats:
        """The null residual of the most frequent class against the rest; `null.score` has those of all classes."""
        commonest = self.indicators[self.indicators.sum(axis=1).argmax()]
        expected = self.apply_weights(np.full(self.row_count, commonest.sum() / self.total_weight))
        return np.asarray(commonest - expected)

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        return _MultinomialState(self, eta)

    def has_costly_information(self, column_count: int) -> bool:
        return self.row_count * (column_count * self.predictor_count) ** 2 > MAX_EXACT_INFORMATION_COST

    def is_separated_by(self, eta: Floats) -> bool:
        for rows in generate_batches(self.row_count, 1, SEPARATION_BATCH_SIZE):
            is_most_probable = _compute_relative_log_odds(eta[:, rows]) == 0
            if (is_most_probable != (self.indicators[:, rows] > 0)).any():
                return False
        return True

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        logs = _compute_relative_log_odds(eta)
        observed = logs[:, self.y[test], np.arange(len(test))]
        loss = np.log(np.exp(logs, out=logs).sum(axis=1)) - observed
        return np.asarray(self.sum_rows(loss.clip(max=-np.log(MIN_PROBABILITY)), test))


def _compute_relative_log_odds(eta: Floats) -> Floats:
    """Return the log odds of every class, class 0 included, against each row's most probable one."""
    logs = np.empty((*eta.shape[:-2], eta.shape[-2] + 1, eta.shape[-1]), eta.dtype)
    largest = eta.max(axis=-2, keepdims=True, initial=0)
    np.negative(largest, out=logs[..., :1, :])
    np.subtract(eta, largest, out=logs[..., 1:, :])
    return logs


class _MultinomialState(LikelihoodState):
    def __init__(self, likelihood: Multinomial, eta: Floats) -> None:
        super().__init__(eta)
        logs = _compute_relative_log_odds(eta)
        observed = logs.reshape(*eta.shape[:-2], -1).take(likelihood.observed_indices, axis=-1)
        odds = np.exp(np.maximum(logs, -MAX_LOG_ODDS, out=logs), out=logs)
        total = odds.sum(axis=-2)
        odds /= total[..., None, :]
        self._likelihood, self._class_probability, self._probability = likelihood, odds, odds[..., 1:, :]
        observed -= np.log(total)
        self.loglik = likelihood.sum_rows(observed.astype(float, copy=False))
        indicators = likelihood.float32_indicators if eta.dtype == np.float32 else likelihood.indicators
        expected, weights = self._probability, likelihood.sample_weight
        self.score = indicators[1:] - (expected if weights is None else expected * weights.astype(eta.dtype))

    @cached_property
    def curvature(self) -> Floats:
        return self._likelihood.apply_weights(self._probability * (1 - self._probability))

    def multiply_information(self, Z: Floats) -> Floats:
        pairs = self._probability * (np.eye(len(self._probability))[..., None] - self._probability[:, None])
        return np.asarray(Z[:, None, None] * self._likelihood.apply_weights(pairs))

    def compute_information(self, Z: Floats) -> Floats:
        return _sum_row_information(Z, self._probability, self._likelihood.sample_weight)

    def estimate_information(self, Z: Floats) -> Floats:
        """Return a Horvitz-Thompson estimate from systematic samples of rows, in the precision of Z.

        Rows are sampled in proportion to their approximate leverage, so that rare classes, rare levels and
        outliers are all represented. With many columns, each pair of classes then samples its own rows.
        """
        sample_size = max(SAMPLED_ROWS_PER_COEFFICIENT * len(Z) * self.eta.shape[-2], MIN_SAMPLED_ROWS)
        samples_rows, samples_pairs = (
            MIN_SAMPLING_RATIO * sample_size <= Z.shape[1],
            len(Z) >= MIN_PAIRWISE_COLUMNS,
        )
        if not (samples_rows or samples_pairs) or self.eta.size > np.prod(self.eta.shape[-2:]):
            return self.compute_information(Z)
        probability = self._class_probability.reshape(-1, Z.shape[1]).astype(Z.dtype, copy=False)
        weights = self._likelihood.apply_weights(np.ones(Z.shape[1]))
        curvature = probability * (1 - probability) * weights.astype(Z.dtype)
        squares = _compute_whitened_squares(Z, curvature.sum(axis=0))
        if samples_pairs:
            information = _estimate_by_class_pair(Z, probability, weights, squares.sum(axis=0))
        else:
            inverse_diagonal = 1 / (curvature @ squares.T + MIN_PROBABILITY)
            leverage = np.einsum("ki,ki->i", inverse_diagonal @ squares, curvature)
            rows, inclusion = _sample_rows(leverage, sample_size)
            information = _sum_row_information(Z[:, rows], probability[1:, rows], weights[rows] / inclusion)
        return information.reshape(*self.eta.shape[:-2], *information.shape)


def _compute_whitened_squares(Z: Floats, weights: Floats) -> Floats:
    """Return the squared elements of Z in a basis that is orthonormal under `weights`."""
    gram = compute_weighted_gram(Z, weights)
    factor = compute_damped_cholesky(gram + WHITENING_RIDGE * np.diag(gram.diagonal() + 1))
    whitened = solve_lower(factor, np.eye(len(Z))).astype(Z.dtype) @ Z
    return np.asarray(np.square(whitened, out=whitened))


def _sample_rows(importance: Floats, count: int) -> tuple[Indices, Floats]:
    """Return a systematic sample of at most `count` rows, proportional to `importance`, and their probabilities."""
    inclusion = importance.astype(float)
    inclusion *= count / (inclusion.sum() or 1)
    ends = inclusion.cumsum()
    rows = np.unique(ends.searchsorted(np.arange(0.5, ends[-1])))
    return rows, inclusion[rows].clip(max=1)


def _estimate_by_class_pair(Z: Floats, probability: Floats, weights: Floats, leverage: Floats) -> Floats:
    """Return an estimate of the information, from the `probability` of every class and each row's `leverage`.

    diag(p) - p pᵀ is the sum over pairs of classes of pₖ pₗ (eₖ - eₗ)(eₖ - eₗ)ᵀ, so each pair contributes one Gram
    matrix of Z. It needs rows in proportion to the columns, and not to the coefficients.
    """
    class_count, by_row = len(probability), np.ascontiguousarray(Z.T)
    blocks = np.zeros((class_count, class_count, len(Z), len(Z)), Z.dtype)
    for first, second in combinations(range(class_count), 2):
        pair_weights = weights * probability[first] * probability[second]
        rows, inclusion = _sample_rows(pair_weights * leverage, SAMPLED_ROWS_PER_COEFFICIENT * len(Z))
        batch = by_row.take(rows, axis=0)
        batch *= np.sqrt(pair_weights[rows] / inclusion).astype(Z.dtype)[:, None]
        gram = batch.T @ batch
        blocks[first, second] = blocks[second, first] = -gram
        blocks[first, first] += gram
        blocks[second, second] += gram
    return blocks[1:, 1:].transpose(2, 0, 3, 1).reshape(len(Z) * (class_count - 1), -1)


def _sum_row_information(Z: Floats, probability: Floats, weights: Floats | None) -> Floats:
    """Return the weighted sum over rows of z zᵀ ⊗ (diag(p) - p pᵀ), where z ⊗ p serves both parts."""
    *models, count, row_count = probability.shape
    size, probability = len(Z) * count, probability.astype(Z.dtype, copy=False)
    information = np.zeros((*models, size, size), Z.dtype)
    within = np.einsum("...ikjk->...ikj", information.reshape(*models, len(Z), count, len(Z), count))
    for rows in generate_batches(row_count, min(size, 32)):
        batch = Z[:, rows] if weights is None else Z[:, rows] * np.sqrt(weights[rows], dtype=Z.dtype)
        products = (batch[:, None] * probability[..., None, :, rows]).reshape(*models, size, batch.shape[1])
        information -= products @ products.mT
        within += (products @ batch.T).reshape(within.shape)
    return information
