"""Calibration of risks at a horizon. Each statistic is the weighted mean of the per-row contributions returned."""

from collections.abc import Sequence

import numpy as np
import scipy

from fitbrief.analyses.solvers.linalg import Floats

# Risks are kept this far from 0 and 1, where the complementary log-log is infinite.
RISK_EPSILON = 1e-12


def to_log_cumulative_hazard(risk: Floats) -> Floats:
    """Return the complementary log-log of `risk`, clipped away from 0 and 1."""
    return np.asarray(np.log(-np.log1p(-np.clip(risk, RISK_EPSILON, 1 - RISK_EPSILON))))


def compute_ratio_contributions(
    observed: Floats, expected: Floats, sample_weight: Floats | None = None
) -> Floats:
    """Return per-row contributions to the mean of `observed` divided by the mean of `expected`."""
    mean_expected = np.average(expected, weights=sample_weight)
    ratio = np.average(observed, weights=sample_weight) / mean_expected
    return np.asarray(ratio + (observed - ratio * expected) / mean_expected)


def compute_slope_contributions(
    pseudo_values: Floats,
    risk: Floats,
    covariates: Sequence[Floats] = (),
    sample_weight: Floats | None = None,
) -> Floats:
    """Return per-row contributions to the slope of `pseudo_values` on log(-log(1 - risk)); all NaN if not finite.

    The regression has a complementary log-log link (van Geloven and others, 2022), and `covariates` as extra columns.
    """
    design = np.column_stack([np.ones(len(risk)), to_log_cumulative_hazard(risk), *covariates])
    weights = np.ones(len(risk)) if sample_weight is None else sample_weight / sample_weight.mean()

    def compute_residuals(coef: Floats) -> Floats:
        fitted = -np.expm1(-np.exp(np.minimum(design @ coef, 30)))
        return np.asarray(np.sqrt(weights) * (fitted - pseudo_values))

    solution = scipy.optimize.least_squares(
        compute_residuals, [0.0, 1.0] + [0.0] * len(covariates), ftol=1e-14, xtol=1e-14
    )
    slope = solution.x[1] if solution.success and np.linalg.matrix_rank(solution.jac[:, :2]) == 2 else np.nan
    return np.asarray(slope - len(risk) * np.linalg.pinv(solution.jac)[1] * solution.fun / weights)
