"""The drift of a time series: its mean change per row, as in a random walk with drift."""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.core.splits import PERIOD_COUNT, get_recent_rows

DRIFT_T_THRESHOLD = 1.5  # low, because a false positive costs only a second test


@dataclass(frozen=True)
class Drift:
    slope: float = 0.0  # per row, shrunk towards 0
    t_statistic: float = 0.0


def compute_period_means(series: Floats) -> Floats:
    """Return the means of each row of `series` within consecutive periods, with shape (len(series), periods)."""
    periods = np.array_split(series, min(PERIOD_COUNT, series.shape[1]), axis=1)
    return np.column_stack([period.mean(axis=1) for period in periods])


def estimate_drift(times: Floats, means: Floats) -> Drift:
    """Return the drift of the period `means` at `times`, shrunk by the empirical Bayes factor max(1 - 1 / t², 0)."""
    gaps, changes = np.diff(times), np.diff(means)
    if len(changes) < 2 or not np.isfinite(changes).all() or not changes.sum():
        return Drift()
    slope = changes.sum() / gaps.sum()
    variance = len(changes) * np.var(changes - slope * gaps, ddof=1)
    noise_fraction = max(variance / changes.sum() ** 2, np.finfo(float).tiny)
    return Drift(float(slope * max(1 - noise_fraction, 0)), float(noise_fraction**-0.5))


def _estimate_series_drift(y: Floats) -> Drift:
    """Return the drift of the period means of `y`, with the row index as time."""
    return estimate_drift(*compute_period_means(np.array([np.arange(len(y)), y])))


def has_drift(y: Floats) -> bool:
    """Return whether the drift of the series `y` exceeds DRIFT_T_THRESHOLD standard errors."""
    return _estimate_series_drift(y).t_statistic > DRIFT_T_THRESHOLD


def predict_level(y: Floats, row_count: int) -> Floats:
    """Return the forecast for the `row_count` rows after `y`: its recent mean, extrapolated by its drift."""
    recent_indices = get_recent_rows(np.arange(len(y)))
    steps = len(y) + np.arange(row_count) - recent_indices.mean()
    return np.asarray(y[recent_indices].mean() + _estimate_series_drift(y).slope * steps)
