"""Imputation of clustered rows under a two-level multivariate normal model (Schafer and Yucel, 2002).

Each row is its cluster's latent mean plus a residual. The latent means, together with the columns that are constant
within clusters, are one multivariate normal, and the residuals are another.
"""

from collections.abc import Iterator

import numpy as np

from fitbrief.analyses.core.random_factors import MIN_CLUSTERS
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.multivariate_normal import IncompleteNormalModel

MAX_CONSTANT_DEVIATION = 1e-9  # from the cluster's mean, as a fraction of the column's range


def compute_cluster_means(X: Floats, clusters: Indices) -> Floats:
    """Return the (cluster_count, column_count) means of the observed values of `X`; NaN where a cluster has none."""
    sums, counts = (
        np.array([np.bincount(clusters, x) for x in values.T]).reshape(X.shape[1], clusters.max() + 1).T
        for values in (np.nan_to_num(X), 1.0 * ~np.isnan(X))
    )
    denominators = np.where(counts > 0, counts, np.nan)
    return np.asarray(sums / denominators)


def find_cluster_level_columns(X: Floats, clusters: Indices) -> np.ndarray:
    """Return the mask of the columns whose observed values agree within every cluster, and have enough replicates."""
    means = compute_cluster_means(X, clusters)
    deviations = np.nanmax(np.abs(X - means[clusters]), axis=0)
    replicate_counts = (~np.isnan(X)).sum(axis=0) - (~np.isnan(means)).sum(axis=0)
    ranges = np.nanmax(X, axis=0) - np.nanmin(X, axis=0)
    return np.asarray((deviations <= MAX_CONSTANT_DEVIATION * ranges) & (replicate_counts >= MIN_CLUSTERS))


class TwoLevelNormalModel:
    """A Gibbs sampler for the missing cells of `X`, whose rows are in the consecutive `clusters`."""

    def __init__(self, X: Floats, clusters: Indices) -> None:
        self.clusters, self.sizes = clusters, np.bincount(clusters)
        self.is_row_level = ~find_cluster_level_columns(X, clusters)
        means = compute_cluster_means(X, clusters)
        row_means = means[:, self.is_row_level]
        means[:, self.is_row_level] = np.where(np.isnan(row_means), np.nanmean(row_means, axis=0), row_means)
        self.between = IncompleteNormalModel(means)
        # Few clusters cannot determine their covariance, so uncorrelated pseudo-clusters make up the number.
        self.between.prior_df = max(X.shape[1] + 2 - len(means), 1)
        self.within = IncompleteNormalModel((X - means[clusters])[:, self.is_row_level])
        # The cluster means of a balanced column are all equal, which must not set the prior's scale to 1.
        min_std = self.within.std / np.sqrt(self.sizes.mean())
        values = self.between.values
        self.between.std[self.is_row_level] = np.maximum(means[:, self.is_row_level].std(axis=0), min_std)
        self.between.set_values(values)

    @property
    def values(self) -> Floats:
        """The completed rows, in their original units."""
        completed = self.between.values[self.clusters]
        completed[:, self.is_row_level] += self.within.values
        return completed

    def run_data_augmentation(self, iteration_count: int, rng: np.random.Generator) -> None:
        """Draw each level's parameters and missing cells, and then the latent means, `iteration_count` times."""
        for _ in range(iteration_count):
            between, within = self.between.draw_parameters(rng), self.within.draw_parameters(rng)
            self.between.draw_missing_values(*between, rng)
            self.within.draw_missing_values(*within, rng)
            self._draw_latent_means(between, within, rng)

    def _draw_latent_means(
        self, between: tuple[Floats, Floats], within: tuple[Floats, Floats], rng: np.random.Generator
    ) -> None:
        """Redraw the latent means, given each level's standardised (mean, precision). `values` is unchanged."""
        mask, residuals = self.is_row_level, self.within.Z
        # from the units of `between.Z` to those of `within.Z`
        scale = self.between.std[mask] / self.within.std
        mean_residuals = compute_cluster_means(residuals, self.clusters) - within[0]
        gradient = self.sizes[:, None] * (mean_residuals @ within[1]) * scale
        gradient -= (self.between.Z - between[0]) @ between[1][:, mask]
        steps = np.empty_like(gradient)
        for size in np.unique(self.sizes):
            members = np.flatnonzero(self.sizes == size)
            precision = between[1][np.ix_(mask, mask)] + size * within[1] * np.outer(scale, scale)
            noise = np.linalg.cholesky(precision) @ rng.standard_normal((len(scale), len(members)))
            steps[members] = np.linalg.solve(precision, gradient[members].T + noise).T
        self.between.Z[:, mask] += steps
        residuals -= (steps * scale)[self.clusters]


def generate_two_level_imputations(
    X: Floats, clusters: Indices, imputation_count: int, burn_in: int, thinning: int, seed: int
) -> Iterator[Floats]:
    """Yield `imputation_count` completed copies of `X`, one every `thinning` iterations after `burn_in`.

    A column that is constant within `clusters` gets its cluster's observed value, or one draw for the whole cluster.
    """
    rng, model = np.random.default_rng(seed), TwoLevelNormalModel(X, clusters)
    model.run_data_augmentation(burn_in, rng)
    for _ in range(imputation_count):
        model.run_data_augmentation(thinning, rng)
        yield model.values
