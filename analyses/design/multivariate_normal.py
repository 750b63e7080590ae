"""The multivariate normal model for incomplete data: EM estimation and data augmentation (Schafer, 1997)."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import select_weights

TOLERANCE = 2e-3  # in any correlation, from one EM step to the next
JITTER = 1e-9  # added to each variance, so that the covariance of collinear columns is invertible
BLOCK_CELLS = 2**21
MAX_BURN_IN_ROWS = 20_000
COMPLETE_ROWS_PER_COLUMN = 3


@dataclass(frozen=True)
class _PatternBatch:
    """Rows with the same number of missing values, whose linear algebra is vectorised together."""

    row_indices: Indices
    patterns: Indices  # the missing columns' indices, shape (pattern_count, missing_count)
    pattern_indices: Indices  # each row's index in `patterns`


def _generate_pattern_batches(missing_mask: np.ndarray) -> Iterator[_PatternBatch]:
    """Yield batches of incomplete rows with equally many missing values, indexed by missingness pattern."""
    missing_counts = missing_mask.sum(axis=1)
    for count in np.unique(missing_counts[missing_counts > 0]).tolist():
        matching_rows = np.flatnonzero(missing_counts == count)
        for row_indices in np.array_split(matching_rows, -(-len(matching_rows) * count**2 // BLOCK_CELLS)):
            bits = np.packbits(missing_mask[row_indices], axis=1)
            packed = np.ascontiguousarray(bits)
            _, first_rows, pattern_indices = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), True, True)
            yield _PatternBatch(
                row_indices,
                np.nonzero(missing_mask[row_indices[first_rows]])[1].reshape(-1, count),
                pattern_indices,
            )


def estimate_iteration_cost(missing_mask: np.ndarray) -> float:
    """Return the approximate nanoseconds of one iteration, given the (row_count, column_count) `missing_mask`."""
    missing_counts = missing_mask.sum(axis=1, dtype=float)
    return float(
        missing_mask.size * (5 + missing_mask.shape[1] / 10)
        + np.sum(missing_counts**2 * (30 + missing_counts))
    )


class IncompleteNormalModel:
    """A multivariate normal model of `X`. `Z` holds it standardised; missing cells start at 0 and are updated
    in place. `sample_weight`, if given, has mean 1 and weights the rows in `estimate_moments`.
    """

    def __init__(self, X: Floats, sample_weight: Floats | None = None) -> None:
        missing_mask, self.sample_weight = np.isnan(X), sample_weight
        self.centre, std = np.nanmean(X, axis=0), np.nanstd(X, axis=0)
        self.std = np.where(std > 0, std, 1)
        self.Z = np.ascontiguousarray(np.where(missing_mask, 0, (X - self.centre) / self.std))
        self.batches, missing_counts = list(_generate_pattern_batches(missing_mask)), missing_mask.sum(axis=1)
        # With few complete rows the likelihood is unbounded, and draws would converge to a singular covariance.
        # A ridge prior adds this many uncorrelated pseudo-rows: in simulations, fewer were unstable, and more
        # shrank the coefficients.
        self.prior_df = missing_counts.mean() * max(
            1 - np.sum(missing_counts == 0) / (COMPLETE_ROWS_PER_COLUMN * X.shape[1]), 0
        )

    @property
    def values(self) -> Floats:
        """The standardised matrix `Z` in its original units."""
        return np.asarray(self.Z * self.std + self.centre)

    def set_values(self, values: Floats) -> None:
        """Replace the current completed data with `values`, given in the columns' original units."""
        self.Z[:] = (values - self.centre) / self.std

    def _compute_moments(self) -> tuple[Floats, Floats]:
        """Return the column means of `Z` and its centred sums of squares and cross-products."""
        row_count = len(self.Z)
        weighted = self.Z if self.sample_weight is None else self.Z * self.sample_weight[:, None]
        mean = np.ones(row_count) @ weighted / row_count
        return mean, weighted.T @ self.Z - row_count * np.outer(mean, mean) + row_count * JITTER * np.eye(
            len(mean)
        )

    def _impute_conditional_means(
        self, mean: Floats, precision: Floats
    ) -> Iterator[tuple[_PatternBatch, Floats]]:
        """Set missing cells to their conditional means, and yield each batch with its patterns' conditional
        covariances.
        """
        for batch in self.batches:
            patterns, columns = batch.patterns, batch.patterns[batch.pattern_indices]
            covariance = np.asarray(np.linalg.inv(precision[patterns[:, :, None], patterns[:, None]]), float)
            gradient = np.take_along_axis((self.Z[batch.row_indices] - mean) @ precision, columns, 1)
            self.Z[batch.row_indices[:, None], columns] -= np.einsum(
                "rij,rj->ri", covariance[batch.pattern_indices], gradient
            )
            yield batch, covariance

    def estimate_moments(self, max_iterations: int) -> tuple[Floats, Floats]:
        """Return the EM estimates of the mean and covariance in original units, regularised by one
        uncorrelated pseudo-row.
        """
        row_count, column_count = self.Z.shape
        mean, covariance = np.zeros(column_count), np.eye(column_count)
        for _ in range(max_iterations):
            conditional_scatter = np.eye(column_count).ravel()
            for batch, pattern_covariances in self._impute_conditional_means(
                mean, np.asarray(np.linalg.inv(covariance), float)
            ):
                flat_indices = batch.patterns[:, :, None] * column_count + batch.patterns[:, None]
                weights = select_weights(self.sample_weight, batch.row_indices)
                pattern_covariances = (
                    pattern_covariances * np.bincount(batch.pattern_indices, weights)[:, None, None]
                )
                conditional_scatter += np.bincount(
                    flat_indices.ravel(), pattern_covariances.ravel(), column_count**2
                )
            mean, scatter_matrix = self._compute_moments()
            previous_covariance, covariance = (
                covariance,
                (scatter_matrix + conditional_scatter.reshape(column_count, column_count)) / (row_count + 1),
            )
            if np.abs(covariance - previous_covariance).max() < TOLERANCE:
                break
        return mean * self.std + self.centre, covariance * np.outer(self.std, self.std)

    def draw_missing_values(self, mean: Floats, precision: Floats, rng: np.random.Generator) -> None:
        """Redraw the missing cells of `Z` from their conditional normal distribution, given `mean` and `precision`."""
        for batch, covariance in self._impute_conditional_means(mean, precision):
            columns = batch.patterns[batch.pattern_indices]
            factor = np.linalg.cholesky((covariance + covariance.swapaxes(1, 2)) / 2)[batch.pattern_indices]
            noise = np.einsum("rij,rj->ri", factor, rng.standard_normal(columns.shape))
            self.Z[batch.row_indices[:, None], columns] += noise

    def draw_parameters(self, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Draw the standardised mean and precision matrix from their posterior, given the current completed data."""
        (row_count, column_count), (mean, scatter_matrix) = self.Z.shape, self._compute_moments()
        # Bartlett's decomposition of a Wishart matrix.
        bartlett = np.tril(rng.standard_normal((column_count, column_count)), -1)
        bartlett += np.diag(np.sqrt(rng.chisquare(row_count + self.prior_df - 1 - np.arange(column_count))))
        factor = np.linalg.solve(
            np.linalg.cholesky(scatter_matrix + self.prior_df * np.eye(column_count)).T, bartlett
        )
        return mean + np.linalg.solve(factor.T, rng.standard_normal(column_count)) / np.sqrt(
            row_count
        ), factor @ factor.T

    def run_metropolis_steps(
        self, loglik: Callable[[Floats], Floats], proposal_count: int, rng: np.random.Generator
    ) -> None:
        """Update the missing cells by Metropolis-Hastings, targeting the normal density times exp(`loglik`).

        `loglik` maps the completed data, in original units, to one log-likelihood per row.
        """
        parameters, current_loglik = self.draw_parameters(rng), loglik(self.values)
        for _ in range(proposal_count):
            previous_Z = self.Z.copy()
            self.draw_missing_values(*parameters, rng)
            proposed_loglik = loglik(self.values)
            rejected = current_loglik - proposed_loglik > rng.exponential(size=len(current_loglik))
            self.Z[rejected], current_loglik = (
                previous_Z[rejected],
                np.where(rejected, current_loglik, proposed_loglik),
            )

    def run_data_augmentation(self, iteration_count: int, rng: np.random.Generator) -> None:
        """Alternate posterior draws of the parameters and of the missing cells `iteration_count` times."""
        for _ in range(iteration_count):
            self.draw_missing_values(*self.draw_parameters(rng), rng)


def generate_imputations(
    X: Floats, imputation_count: int, burn_in: int, thinning: int, seed: int
) -> Iterator[Floats]:
    """Yield `imputation_count` completed copies of `X` (row_count, column_count), by normal data augmentation.

    After `burn_in` iterations, one copy is yielded every `thinning` iterations. With more than MAX_BURN_IN_ROWS rows,
    the burn-in runs on a subsample.
    """
    rng, model = np.random.default_rng(seed), IncompleteNormalModel(X)
    if len(X) > MAX_BURN_IN_ROWS:
        row_indices, subsample_model = rng.choice(len(X), MAX_BURN_IN_ROWS, replace=False), copy(model)
        subsample_model.Z, subsample_model.batches = (
            model.Z[row_indices],
            list(_generate_pattern_batches(np.isnan(X[row_indices]))),
        )
        subsample_model.run_data_augmentation(burn_in, rng)
        model.draw_missing_values(*subsample_model.draw_parameters(rng), rng)
        burn_in = thinning
    model.run_data_augmentation(burn_in, rng)
    for _ in range(imputation_count):
        model.run_data_augmentation(thinning, rng)
        yield model.values
