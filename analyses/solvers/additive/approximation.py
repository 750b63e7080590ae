"""The loss's quadratic approximation in a model's features and the candidates, with sandwich variances.

Candidates are held in single precision. They are residualised on the model before their Gram matrix is formed, so
its rounding error is relative to what each adds, and a near copy of a model feature keeps an accurate gain.
"""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.solvers.additive.fitting import Fit
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood

# Only the candidates with the largest score statistics are compared jointly: this many cells, or this many features.
MAX_JOINT_CELLS, MIN_JOINT_CANDIDATES = 2**21, 160
FLOAT32_VARIANCE_ERROR = 1e-5  # as a fraction of a feature's mean square


@dataclass(frozen=True)
class Clusters:
    """The rows of the subjects that have several, sorted by subject, and the index in them of each subject's first."""

    row_indices: Indices
    starts: Indices

    @classmethod
    def from_groups(cls, groups: Indices) -> Clusters:
        """Return the clusters of `groups`, which holds each row's subject as a code from 0."""
        rows = np.flatnonzero(np.bincount(groups)[groups] > 1)
        rows = rows[np.argsort(groups[rows], kind="stable")]
        return cls(rows, np.flatnonzero(np.diff(groups[rows], prepend=-1)))


@dataclass(frozen=True)
class QuadraticLoss:
    """Chi-squared = constant + bᵀ `gram` b - 2 `moments` b, over the intercept, the model, then `candidate_indices`."""

    gram: Floats
    moments: Floats
    candidate_indices: Indices
    inflation_factors: Floats  # of each feature's penalty


class LossApproximator:
    """Approximates the loss at `fit`, a ridge fit to the standardised `design` (features x rows)."""

    def __init__(
        self, likelihood: RowLikelihood, design: Floats, fit: Fit, ridge: float, clusters: Clusters | None
    ) -> None:
        self.likelihood, self.fit, self.clusters = likelihood, fit, clusters
        self.score, self.curvature = likelihood.compute_derivatives(fit.eta)
        self.dispersion = likelihood.estimate_dispersion(fit.eta, len(design))
        # Rows are scaled by `root`, and coefficients by `unit`, so that sums of squares are chi-squared.
        mean_curvature = self.curvature.sum() / likelihood.total_weight
        self.root, self.ridge = np.sqrt(self.curvature / mean_curvature), ridge / mean_curvature
        unit = np.sqrt(mean_curvature / self.dispersion)
        self.residuals = self.score / (self.root * mean_curvature / unit)
        basis = np.vstack([self.root, design * self.root])
        self.basis, self.gradient = basis.astype(np.float32), basis @ self.residuals
        self.coef, self.ridges = unit * np.r_[fit.intercept, fit.slopes], np.r_[0, [self.ridge] * len(design)]
        self.gram = basis @ basis.T + np.diag(self.ridges)
        self.inverse = np.linalg.inv(self.gram)

    def add_candidates(self, candidates: Floats, model_penalties: Floats) -> QuadraticLoss:
        """Return the loss with the best of `candidates` (features x rows, single precision, overwritten) added."""
        weights = self.likelihood.apply_weights(np.ones(len(self.root))) / self.likelihood.total_weight
        weights, residuals = weights.astype(np.float32), self.residuals.astype(np.float32)
        mean_squares = np.square(candidates) @ weights
        variances = (mean_squares - (candidates @ weights) ** 2).astype(float)
        scales = (variances > FLOAT32_VARIANCE_ERROR * mean_squares) / np.sqrt(np.maximum(variances, 1e-300))
        candidates *= self.root.astype(np.float32)
        cross = candidates @ self.basis.T
        slopes = cross @ self.inverse

        kept = np.arange(len(candidates))
        count = max(int(MAX_JOINT_CELLS // self.likelihood.total_weight), MIN_JOINT_CANDIDATES)
        if count < len(kept):
            sums = np.vecdot(candidates, candidates)
            information = np.maximum(sums - np.vecdot(slopes, cross), 0) + FLOAT32_VARIANCE_ERROR * sums
            gains = (candidates @ residuals - slopes @ self.gradient) ** 2 / (information + 1e-300)
            kept = np.sort(np.argsort(-gains, kind="stable")[:count])
            candidates, slopes, scales = candidates[kept], slopes[kept], scales[kept]
        candidates -= slopes.astype(np.float32) @ self.basis
        slopes *= scales[:, None]
        cross = slopes @ self.gram
        joint = (candidates @ candidates.T) * np.outer(scales, scales) + self.ridge * np.eye(len(kept))
        joint += (cross + slopes * self.ridges) @ slopes.T
        moments = np.r_[
            self.gram @ self.coef - self.ridges * self.coef + self.gradient,
            cross @ self.coef + slopes @ self.gradient + scales * (candidates @ residuals),
        ]
        return QuadraticLoss(
            np.block([[self.gram, cross.T], [cross, joint]]),
            moments,
            kept,
            np.r_[1, self._compute_model_inflation(model_penalties), self._compute_inflation(candidates)],
        )

    def _compute_inflation(self, residualised: Floats) -> Floats:
        """Return each feature's ratio of sandwich to model-based variance, at least 1.

        It raises the penalty of a feature that depends on outliers, a noisy region or few subjects.
        """
        variances = self._compute_score_variance(residualised * self.residuals.astype(np.float32))
        return np.asarray(np.maximum(variances / (np.vecdot(residualised, residualised) + 1e-30), 1))

    def _compute_model_inflation(self, penalties: Floats) -> Floats:
        """Return the model features' inflation factors, raised where a score test without the feature fails
        its penalty, because a feature's own residuals mask the outliers that it fits.
        """
        residualised = (self.inverse / np.diag(self.inverse)[:, None])[1:].astype(np.float32) @ self.basis
        factors = self._compute_inflation(residualised)
        for j, slope in enumerate(self.fit.slopes):
            effect = residualised[j] * slope / self.root
            scores = effect * self.likelihood.compute_derivatives(self.fit.eta - effect)[0]
            statistic = (scores.sum() - effect @ self.score) ** 2 / self._compute_score_variance(scores)
            if statistic <= penalties[j]:
                gain = effect**2 @ self.curvature / self.dispersion
                factors[j] = max(factors[j], gain / max(float(statistic), 1e-6))
        return factors

    def _compute_score_variance(self, scores: Floats) -> Floats:
        """Return the variance of the score sum along the last axis; clustering by subject can only increase it."""
        weights, total = self.likelihood.sample_weight, np.vecdot(scores, scores)
        variance = total if weights is None else np.vecdot(scores, scores / weights.astype(scores.dtype))
        if self.clusters:
            members = scores.take(self.clusters.row_indices, axis=-1)
            sums = np.add.reduceat(members, self.clusters.starts, axis=-1)
            variance = np.maximum(variance, total - np.vecdot(members, members) + np.vecdot(sums, sums))
        positive_variance: Floats = np.asarray(variance, float) + 1e-300
        return positive_variance
