"""Rubin's rules for pooling estimates across multiply imputed data sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats


@dataclass(frozen=True)
class BetweenImputationVariance:
    """The between-imputation part of a pooled covariance, including the factor 1 + 1 / m."""

    covariance: Floats
    imputations: int

    def compute_df(self, missing_fraction: float, complete_df: float) -> float:
        """Return Barnard and Rubin's (1999) degrees of freedom.

        `missing_fraction` is the between-imputation fraction of the estimate's variance, and `complete_df`
        the degrees of
        freedom without missing data.
        """
        observed_df = (
            (complete_df + 1) / (complete_df + 3) * complete_df * (1 - missing_fraction)
            if np.isfinite(complete_df)
            else np.inf
        )
        inverse_df = missing_fraction**2 / (self.imputations - 1) + 1 / max(observed_df, 1)
        return 1 / inverse_df if inverse_df else np.inf


def pool_estimates(
    estimates: Sequence[Floats], covariances: Sequence[Floats]
) -> tuple[Floats, Floats, BetweenImputationVariance]:
    """Return the mean of `estimates`, its total covariance by Rubin's rules, and the between-imputation part."""
    imputation_count, mean = len(estimates), np.mean(estimates, axis=0)
    deviations = np.array(estimates) - mean
    between = deviations.T @ deviations / max(imputation_count - 1, 1) * (1 + 1 / imputation_count)
    return mean, np.mean(covariances, axis=0) + between, BetweenImputationVariance(between, imputation_count)
