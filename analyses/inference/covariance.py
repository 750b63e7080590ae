"""Heteroscedasticity-consistent and cluster-robust sandwich covariances, and design effects."""

import numpy as np
lazy from scipy import sparse

from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.model_fit import Fit

HIGH_LEVERAGE = 0.2  # Huber (1981); it must also exceed twice the mean (Hoaglin and Welsch, 1978)
RANK_TOLERANCE = 1e-14  # relative to the largest eigenvalue of the information matrix


def sum_by_group(values: Floats, groups: Indices) -> Floats:
    """Return the sums of the rows of `values` within each distinct value of `groups`, in sorted group order."""
    group_indices = np.unique_inverse(groups).inverse_indices
    return np.asarray(
        sparse.csr_array((np.ones(len(group_indices)), (group_indices, np.arange(len(group_indices)))))
        @ values
    )


def estimate_intraclass_correlation(
    residuals: Floats, groups: Indices, parameter_count: int, frequencies: Floats | None = None
) -> float:
    """Return the moment estimate, clipped to [0, 1], of the correlation between `residuals` within `groups`.

    `parameter_count` is that of the fit that gave the residuals, and corrects the degrees of freedom.
    """
    counts = np.ones(len(groups)) if frequencies is None else frequencies
    residuals = residuals - np.average(residuals, weights=frequencies)
    sums, sizes = sum_by_group(np.column_stack([counts * residuals, counts]), groups).T
    pair_count, sum_of_squares = sizes @ (sizes - 1), (counts * residuals) @ residuals
    if not pair_count or not sum_of_squares:
        return 0.0
    between_sum_of_squares = sums @ sums / max(1 - parameter_count / len(sizes), 0.5)
    return float(np.clip((between_sum_of_squares / sum_of_squares - 1) * counts.sum() / pair_count, 0, 1))


def compute_design_effects(
    X: Floats, groups: Indices, correlation: float, frequencies: Floats | None = None
) -> Floats:
    """Return the variance inflation of each column's coefficient from clustering in `groups` (Moulton, 1986).

    `correlation` is the intraclass correlation of the residuals.
    """
    centred = X - np.average(X, axis=0, weights=frequencies)
    weighted = centred if frequencies is None else centred * frequencies[:, None]
    between_sum_of_squares = np.square(sum_by_group(weighted, groups)).sum(axis=0)
    total_sum_of_squares = np.where(np.ptp(X, axis=0) > 0, np.einsum("ij,ij->j", weighted, centred), np.inf)
    return np.asarray(1 + correlation * np.maximum(between_sum_of_squares / total_sum_of_squares - 1, 0))


def compute_sandwich(influence: Floats, groups: Indices, survey: SurveyDesign | None = None) -> Floats:
    """Return the sandwich covariance from each row's `influence` on the parameters (rows x parameters).

    Influences are summed within `groups` (Liang and Zeger, 1986), with the G / (G - 1) correction for G clusters.
    With a `survey`, `groups` are its PSUs, and their sums are centred within strata.
    """
    if survey:
        return survey.compute_covariance(influence, groups)
    if count_distinct(groups) == len(groups):
        return np.asarray(influence.T @ influence)
    sums = sum_by_group(influence, groups)
    return np.asarray(sums.T @ sums * len(sums) / max(len(sums) - 1, 1))


def compute_influence(
    X: Floats,
    curvature: Floats,
    score: Floats,
    groups: Indices,
    survey: SurveyDesign | None = None,
    frequencies: Floats | None = None,
) -> Floats:
    """Return each row's influence on an intercept and the coefficients of `X`, in O(n p²).

    `score` and `curvature` are the first and second derivatives of each row's loss in its linear predictor.
    Independent rows get the HC3 adjustment, and rows that share `groups` or come from a `survey` get none.
    A row may sum `frequencies` independent subjects; its squared influence is then the sum of theirs.
    """
    centre, design = X.mean(axis=0), np.ones((len(X), X.shape[1] + 1))
    centred = np.subtract(X, centre, out=design[:, 1:])
    scale = np.sqrt(np.einsum("ij,ij->j", centred, centred) / len(X))
    scale[scale == 0] = 1
    centred /= scale
    sensitivity = design @ np.linalg.pinv((design.T * curvature) @ design, RANK_TOLERANCE, hermitian=True)
    if not survey and count_distinct(groups) == len(groups):
        counts = np.ones(len(X)) if frequencies is None else frequencies
        score, curvature = score / counts, curvature / counts
        score = np.sqrt(counts) * _adjust_hc3(
            score, curvature, np.vecdot(sensitivity, design) * curvature, counts
        )
    sensitivity[:, 1:] /= scale
    sensitivity[:, 0] -= sensitivity[:, 1:] @ centre
    sensitivity *= score[:, None]
    return np.asarray(sensitivity)


def _adjust_hc3(score: Floats, curvature: Floats, leverage: Floats, frequencies: Floats) -> Floats:
    """Return the magnitude of each row's leave-one-out score (MacKinnon and White, 1985).

    A coefficient that depends on a few high-leverage rows would get its variance from those few residuals, which can
    be near 0 by chance, and are exactly 0 at leverage 1. Such rows get at least the pooled variance.
    """
    residual_df = frequencies @ (1 - leverage)
    dispersion = frequencies @ (score**2 / curvature) / residual_df if residual_df > 0.5 else np.nan
    interpolated = leverage > 1 - 1e-8
    adjusted = np.abs(score) / np.where(interpolated, np.inf, 1 - leverage)
    high = interpolated | (
        leverage > max(HIGH_LEVERAGE - 1e-8, 2 * np.average(leverage, weights=frequencies))
    )
    model_scale = np.sqrt(dispersion * curvature)
    floored = np.maximum(adjusted, model_scale)
    return np.where(high, floored, adjusted)


def compute_fit_covariance(
    fit: Fit,
    X: Floats,
    likelihood: Likelihood,
    groups: Indices,
    survey: SurveyDesign | None = None,
) -> Floats:
    """Return the design-based sandwich for a `survey`, else the cluster sandwich if rows share `groups`, else HC3
    for least squares, else the inverse information. Without a `survey`, the weights in `likelihood` are frequencies.
    """
    if not survey and count_distinct(groups) == len(X) and not likelihood.is_least_squares:
        return fit.covariance
    if not likelihood.is_least_squares:
        return compute_sandwich(fit.compute_influence(), groups, survey)
    estimated = np.r_[True, ~fit.aliased]
    influence = compute_influence(
        X[:, ~fit.aliased],
        fit.state.curvature[0],
        fit.state.score[0],
        groups,
        survey,
        likelihood.sample_weight,
    )
    covariance = np.zeros_like(fit.covariance)
    covariance[np.ix_(estimated, estimated)] = compute_sandwich(influence, groups, survey)
    return covariance
