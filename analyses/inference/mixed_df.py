"""Denominator degrees of freedom for the fixed effects of a mixed model."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.solvers.linalg import Mask
from fitbrief.analyses.solvers.mixed.structure import RandomTerm

MIN_BETWEEN_FRACTION = 0.9  # of a column's variance that a term's effects span, for it to be cluster-level


@dataclass(frozen=True)
class SatterthwaiteDF:
    """Satterthwaite's approximation for a linear mixed model, as in lmerTest."""

    covariance: Floats
    perturbations: Floats  # from MixedFit.compute_covariance_perturbations

    def __call__(self, contrasts: Floats) -> float:
        """Return the degrees of freedom for testing the rows of `contrasts` jointly (Fai and Cornelius, 1996)."""
        variances, directions = np.linalg.eigh(contrasts @ self.covariance @ contrasts.T)
        if not (is_estimable := variances > 1e-12 * variances.max()).any():
            return np.inf
        rotated = directions[:, is_estimable].T @ contrasts
        slopes = np.einsum("ci,kij,cj->ck", rotated, self.perturbations, rotated)
        df = 2 * variances[is_estimable] ** 2 / (slopes**2).sum(axis=1)
        if len(df) == 1 or df.min() <= 2:
            return float(df.min())
        return float(2 + len(df) / np.sum(1 / (df - 2)))  # matches the F statistic's mean


@dataclass(frozen=True)
class BetweenWithinDF:
    """The between-within rule for a generalised mixed model (Li and Redden, 2015).

    A coefficient that is estimated between clusters has the clusters' number, less that of such coefficients per
    random effect. One that is estimated within clusters has the normal distribution, as in glmer.
    """

    coefficient_df: Floats  # the intercept's first

    @classmethod
    def from_design(cls, X: Floats, terms: Sequence[RandomTerm]) -> BetweenWithinDF:
        """Return between-within df: a coefficient's minimum over the `terms` where it is between-cluster, or inf."""
        coefficient_df = np.full(X.shape[1] + 1, np.inf)
        for term in terms:
            df, is_between = count_between_df(X, term)
            coefficient_df[is_between] = np.minimum(coefficient_df[is_between], max(df, 1))
        return cls(coefficient_df)

    def __call__(self, contrasts: Floats) -> float:
        """Return the smallest degrees of freedom of the coefficients in `contrasts`."""
        return float(self.coefficient_df[contrasts.any(axis=0)].min(initial=np.inf))


def count_between_df(X: Floats, term: RandomTerm) -> tuple[int, Mask]:
    """Return the degrees of freedom between the clusters of `term`, and a mask of the coefficients that have them.

    The mask has the intercept first. It includes the columns of `X` that the random slopes span.
    """
    centred = X - X.mean(axis=0)
    threshold = MIN_BETWEEN_FRACTION * (centred**2).sum(axis=0)
    is_constant, is_spanned = (
        np.r_[True, _compute_explained_squares(centred, term, width) > threshold] for width in (1, term.width)
    )
    return term.cluster_count - int(is_constant.sum()), is_spanned


def _compute_explained_squares(X: Floats, term: RandomTerm, width: int) -> Floats:
    """Return the sums of squares of `X` that per-cluster regressions on the first `width` covariates explain."""
    z = term.covariates[:, :width]
    gram, products = (np.zeros((term.cluster_count, width, size)) for size in (width, X.shape[1]))
    np.add.at(gram, term.cluster_indices, z[:, :, None] * z[:, None, :])
    np.add.at(products, term.cluster_indices, z[:, :, None] * X[:, None, :])
    return np.asarray((products * (np.linalg.pinv(gram, hermitian=True) @ products)).sum(axis=(0, 1)))
