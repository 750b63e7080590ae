"""Minimum sample sizes for developing a prediction model (Riley and others, 2019, parts I and II)."""

import math
from bisect import bisect_left

import numpy as np
from scipy.special import entr, stdtrit

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.inference.covariance import estimate_intraclass_correlation

DEFAULT_R2_FRACTION = 0.15  # fraction of the maximum R² assumed when there is no estimate
TARGET_SHRINKAGE = 0.9
MAX_OPTIMISM = 0.05
RISK_MARGIN = 0.05
MEAN_MARGIN = 0.1  # relative to the mean
ROWS_FOR_RESIDUAL_SD = 234  # to estimate it within 10%


def compute_max_cox_snell_r2(prevalence: float) -> float:
    """Return the maximum Cox-Snell R² for a binary outcome with this `prevalence`."""
    return 1 - math.exp(-2 * float(entr(prevalence) + entr(1 - prevalence)))


def compute_overfitting_sample_sizes(
    parameter_count: int, cox_snell_r2: float, max_r2: float
) -> dict[str, int]:
    """Return the minimum row counts for the "shrinkage" and "optimism" criteria, for any likelihood model.

    `cox_snell_r2` is the anticipated Cox-Snell R², and `max_r2` its upper bound for this outcome.
    """

    def compute_row_count(shrinkage: float) -> int:
        return math.ceil(parameter_count / ((shrinkage - 1) * math.log(1 - cox_snell_r2 / shrinkage)))

    return {
        "shrinkage": compute_row_count(TARGET_SHRINKAGE),
        "optimism": compute_row_count(cox_snell_r2 / (cox_snell_r2 + MAX_OPTIMISM * max_r2)),
    }


def compute_risk_sample_size(risk: float) -> int:
    """Return the minimum row count at which the 95% interval of a proportion `risk` is within RISK_MARGIN."""
    return math.ceil((1.96 / RISK_MARGIN) ** 2 * risk * (1 - risk))


def compute_binary_sample_sizes(
    parameter_count: int, cox_snell_r2: float, prevalence: float
) -> dict[str, int]:
    """Return the minimum row counts for a binary outcome, by criterion: shrinkage, optimism and overall_risk."""
    return compute_overfitting_sample_sizes(
        parameter_count, cox_snell_r2, compute_max_cox_snell_r2(prevalence)
    ) | {"overall_risk": compute_risk_sample_size(prevalence)}


def compute_continuous_sample_sizes(parameter_count: int, r2: float) -> dict[str, int]:
    """Return the minimum row counts for a continuous outcome, by criterion: shrinkage, optimism and residual_sd."""

    def has_target_shrinkage(n: int) -> bool:
        apparent_r2 = (r2 * (n - parameter_count - 1) + parameter_count) / (n - 1)
        return 1 + (parameter_count - 2) / (n * math.log(1 - apparent_r2)) >= TARGET_SHRINKAGE

    # The criterion is meaningless near saturation, where apparent R² is 1, so the search starts above that.
    min_row_count = 2 * parameter_count + 2
    return {
        "shrinkage": min_row_count
        + bisect_left(range(min_row_count, 10**12), True, key=has_target_shrinkage),
        "optimism": math.ceil(1 + parameter_count * (1 - r2) / MAX_OPTIMISM),
        "residual_sd": ROWS_FOR_RESIDUAL_SD + parameter_count,
    }


def compute_mean_sample_size(parameter_count: int, r2: float, mean: float, sd: float) -> int:
    """Return the minimum row count at which the mean outcome's 95% interval is within MEAN_MARGIN × |`mean`|."""

    def is_precise(n: int) -> bool:
        half_width = stdtrit(n - parameter_count - 1, 0.975) * sd * math.sqrt((1 - r2) / n)
        return bool(half_width <= MEAN_MARGIN * abs(mean))

    min_row_count = parameter_count + 2
    return min_row_count + bisect_left(range(min_row_count, 10**12), True, key=is_precise)


def compute_effective_sample_size(y: Floats, groups: Indices, frequencies: Floats | None = None) -> int:
    """Return the row count divided by Kish's design effect for `y` within `groups`, and at least the group count."""
    sizes = np.bincount(np.unique_inverse(groups).inverse_indices, frequencies)
    correlation = estimate_intraclass_correlation(y, groups, 1, frequencies)
    design_effect = 1 + (sizes @ sizes / sizes.sum() - 1) * correlation
    return max(round(float(sizes.sum() / design_effect)), len(sizes))


def compute_max_survival_r2(event_proportion: float) -> float:
    """Return the maximum Cox-Snell R² under the null exponential model, with time in units of the mean follow-up."""
    return 1 - math.exp(2 * event_proportion * (math.log(event_proportion) - 1))


def compute_survival_sample_sizes(
    parameter_count: int, cox_snell_r2: float, rate: float, follow_up: float, horizon: float
) -> dict[str, int]:
    """Return the minimum row counts for a survival outcome, by criterion: shrinkage, optimism and overall_risk.

    `rate` is events per unit of time, `follow_up` the mean follow-up time, and `horizon` the time of the
    predicted risk.
    """
    # The risk's interval is wider below than above, so the lower limit determines the size.
    survival = math.exp(-rate * horizon)
    rate_margin = math.log1p(RISK_MARGIN / survival) / horizon
    sample_sizes = compute_overfitting_sample_sizes(
        parameter_count, cox_snell_r2, compute_max_survival_r2(rate * follow_up)
    )
    return sample_sizes | {"overall_risk": math.ceil((1.96 / rate_margin) ** 2 * rate / follow_up)}
