"""Cumulative incidence curves by group, with numbers at risk."""

import numpy as np
from scipy.special import expit, logit, ndtri

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.records import Floats, round_for_plot
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.effects.records import RiskCurve
from fitbrief.analyses.effects.regression import compute_design_covariance
from fitbrief.analyses.effects.survival import estimate_group_incidence, get_follow_up
from fitbrief.analyses.inference.survival_curves import choose_step_times, count_at_risk

GRID_SIZE = 40
UNITS_PER_YEAR = frozendict(days=365.25, weeks=52.0, months=12.0)


def choose_time_ticks(target: Target) -> list[float]:
    """Return equally spaced times from 0 to the horizon, at round years or time units if possible."""
    years = target.horizon / UNITS_PER_YEAR.get(target.time_unit, np.inf)
    span = (
        (round(years) if round(years) > 1 else 12)
        if years > 0.5 and abs(years - round(years)) < 0.004
        else target.horizon
    )
    digits = round(span / 10 ** np.floor(np.log10(span)) * 10)
    interval_count = next(
        (count for count in (5, 4, 6, 3, 7) if (span if span % 1 == 0 else digits) % count == 0), 4
    )
    return list(np.linspace(0, target.horizon, interval_count + 1).tolist())


def estimate_risk_curve(data: Dataset, weights: Floats, target: Target, ticks: list[float]) -> RiskCurve:
    """Return the cumulative incidence of the rows with positive `weights`, with pointwise 95% logit intervals."""
    time, status = (values[weights > 0] for values in get_follow_up(data))
    frequencies = select_weights(data.frequencies, weights > 0)
    times = choose_step_times(
        time, status == 1, np.linspace(0, target.horizon, GRID_SIZE + 1)[1:], frequencies
    )
    estimates = [estimate_group_incidence(data, weights, limit) for limit in times]
    risk = np.array([values[0] for values, _ in estimates])
    standard_errors = np.sqrt(
        np.diag(compute_design_covariance(np.column_stack([rows[:, 0] for _, rows in estimates]), data))
    )
    clipped = np.clip(risk, 1e-9, 1 - 1e-9)
    half_widths = ndtri(0.975) * standard_errors / (clipped * (1 - clipped))
    risk, low, high = (
        round_for_plot(np.r_[0, values])
        for values in (risk, expit(logit(clipped) - half_widths), expit(logit(clipped) + half_widths))
    )
    return RiskCurve(
        times=np.r_[0, times],
        risk=risk,
        low=low,
        high=high,
        at_risk=count_at_risk(time, ticks, None, frequencies).tolist(),
    )
