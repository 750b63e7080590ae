"""Checks for observational data: propensity weights, overlap and the E-value."""

import numpy as np
from scipy.special import softmax

from fitbrief.analyses.core.records import Estimate, Floats, Indices
from fitbrief.analyses.effects.records import Measures, Overlap
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.solvers.model_fit import fit_model

HISTOGRAM_BIN_COUNT = 20
# Relative to a group's proportion of rows. For two equal groups, a propensity below 0.05 or above 0.95 is extreme.
MIN_RELATIVE_PROPENSITY = 0.1
MIN_PROPENSITY = 1e-4  # keeps a weight finite under separation
LOG_RISK_RATIO_PER_SD = 0.91  # VanderWeele and Ding (2017), table 2


def fit_propensities(covariates: Floats, level_indices: Indices, weights: Floats) -> Floats:
    """Return each row's probability of each level (rows x levels), by multinomial logistic regression."""
    likelihood = Multinomial(level_indices, sample_weight=None if (weights == 1).all() else weights)
    fit = fit_model(covariates, likelihood)
    eta = (covariates @ fit.coefficients + fit.intercept).reshape(len(covariates), -1)
    return np.asarray(softmax(np.insert(eta, 0, 0, axis=1), axis=1))


def compute_propensity_weights(propensities: Floats, level_indices: Indices, weights: Floats) -> Floats:
    """Return the stabilised inverse probability weights for the average effect in all rows."""
    proportions = np.bincount(level_indices, weights) / weights.sum()
    observed_propensity = propensities[np.arange(len(level_indices)), level_indices]
    return np.asarray(proportions[level_indices] / np.maximum(observed_propensity, MIN_PROPENSITY))


def describe_overlap(
    propensities: Floats, level_indices: Indices, weights: Floats, frequencies: Floats | None = None
) -> Overlap:
    """Return the propensity histogram of each level, the proportion of extreme rows, and the effective sizes."""
    masks = [level_indices == k for k in range(propensities.shape[1])]
    proportions = np.bincount(level_indices, weights) / weights.sum()
    combined = weights * compute_propensity_weights(propensities, level_indices, weights)
    squares = combined**2 if frequencies is None else combined**2 / frequencies
    return Overlap(
        densities=[
            np.histogram(1 - propensities[mask, 0], HISTOGRAM_BIN_COUNT, (0, 1), weights=weights[mask])[0]
            / weights[mask].sum()
            for mask in masks
        ],
        extreme_proportion=np.average(
            (propensities < MIN_RELATIVE_PROPENSITY * proportions).any(axis=1), weights=weights
        ),
        effective_rows=[combined[mask].sum() ** 2 / squares[mask].sum() for mask in masks],
    )


def compute_e_values(measures: Measures, outcome_sd: float) -> tuple[float, float]:
    """Return the E-values (VanderWeele and Ding, 2017) of the estimate and of its limit nearer to no effect.

    They use the risk or rate ratio, or else the mean difference in units of `outcome_sd`; NaN without those.
    """
    ratio: Estimate | None = measures.get("risk_ratio") or measures.get("rate_ratio")
    if ratio:
        log_ratios = np.log([ratio.value, ratio.low, ratio.high])
    elif difference := measures.get("mean_difference"):
        log_ratios = (
            LOG_RISK_RATIO_PER_SD * np.array([difference.value, difference.low, difference.high]) / outcome_sd
        )
    else:
        return np.nan, np.nan
    value, low, high = log_ratios
    strengths = np.exp([abs(value), max(low, -high, 0)])
    estimate, limit = strengths + np.sqrt(strengths * (strengths - 1))
    return float(estimate), float(limit)
