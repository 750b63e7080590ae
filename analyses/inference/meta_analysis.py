"""Random-effects meta-analysis, as Debray and others (2017) advise for a model's performance across centres."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import chdtrc, ndtr, stdtrit

from fitbrief.analyses.core.records import Floats


@dataclass(frozen=True)
class MetaAnalysis:
    mean: float
    half_width: float  # of the mean's 95% confidence interval
    prediction_half_width: float  # of the 95% prediction interval for a new centre's true value
    between_variance: float  # tau²
    p_value: float  # of Cochran's Q test of homogeneity


def fit_random_effects(values: Floats, variances: Floats) -> MetaAnalysis:
    """Pool the estimates `values`, with sampling `variances`, by REML.

    The interval is Hartung and Knapp's, with its variance never below the conventional one (metafor's
    `test = "adhoc"`).
    """

    def compute_weighted_fit(between_variance: float) -> tuple[Floats, float, float]:
        weights = 1 / (variances + between_variance)
        mean = float(np.average(values, weights=weights))
        return weights, mean, float(weights @ (values - mean) ** 2)

    def compute_reml_deviance(between_variance: float) -> float:
        weights, _, q_statistic = compute_weighted_fit(between_variance)
        return float(q_statistic - np.log(weights).sum() + np.log(weights.sum()))

    max_variance, df = 10 * float(values.var() + variances.min()), len(values) - 1
    optimum = scipy.optimize.minimize_scalar(
        compute_reml_deviance,
        bounds=(0, max_variance),
        method="bounded",
        options={"xatol": max_variance * 1e-12},
    ).x
    between_variance = min(0.0, float(optimum), key=compute_reml_deviance)
    weights, mean, q_statistic = compute_weighted_fit(between_variance)
    variance, t = max(q_statistic / df, 1) / weights.sum(), stdtrit(df, 0.975)
    return MetaAnalysis(
        mean,
        t * np.sqrt(variance),
        t * np.sqrt(variance + between_variance),
        between_variance,
        chdtrc(df, compute_weighted_fit(0)[2]),
    )


def estimate_trend(values: Floats, variances: Floats) -> tuple[float, float]:
    """Return the inverse-variance weighted slope of `values` on their index, and its two-sided p-value.

    The standard error is inflated by any overdispersion relative to `variances`.
    """
    weights, x = 1 / variances, np.arange(len(values), dtype=float)
    x, y = (series - np.average(series, weights=weights) for series in (x, values))
    slope, df = float((weights * x) @ y / (weights @ x**2)), len(values) - 2
    dispersion = max(float(weights @ (y - slope * x) ** 2) / df, 1)
    return slope, float(2 * ndtr(-abs(slope) / np.sqrt(dispersion / (weights @ x**2))))
