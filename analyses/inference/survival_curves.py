"""Kaplan-Meier and Aalen-Johansen estimates, pseudo-values and censoring weights.

`status` is 0 for a censored row, 1 for the event, and above 1 for a competing event. With `entry`, a row is at risk
in (`entry`, `time`]. With `sample_weight`, a statistic is the weighted mean of the per-row values returned.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.disclosure import find_safe_cut_indices
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import select_weights

# Survival within this tolerance of 0.5 counts as exactly 0.5.
MEDIAN_TOLERANCE = 1e-9
SURVIVAL_TOLERANCE = 1e-12  # a lower survival is the rounding error of weighted sums


def evaluate_step_function(
    times: Floats, values: Floats, query_times: ArrayLike, initial_value: float = 0.0
) -> Floats:
    """Evaluate at `query_times` the right-continuous step function with `values` at `times`, and
    `initial_value` before.
    """
    step_indices = times.searchsorted(np.asarray(query_times, dtype=float), "right")
    return np.asarray(np.r_[initial_value, values][step_indices])


def count_at_risk(
    time: Floats, query_times: ArrayLike, entry: Floats | None = None, sample_weight: Floats | None = None
) -> Floats:
    """Return the total weight of the rows with `entry` < t <= `time`, for each t in `query_times`."""
    order = np.argsort(time)
    weights = np.ones(len(time)) if sample_weight is None else sample_weight[order]
    tail_sums = np.r_[weights[::-1].cumsum()[::-1], 0]
    counts = tail_sums[time[order].searchsorted(np.asarray(query_times, dtype=float))]
    return np.asarray(
        counts if entry is None else counts - count_at_risk(entry, query_times, None, sample_weight)
    )


def choose_step_times(time: Floats, is_event: np.ndarray, grid: Floats, frequencies: Floats | None) -> Floats:
    """Return the times of `grid`, ending with its last, at which a curve may step without disclosing an event's."""
    event_counts = np.bincount(
        grid.searchsorted(time[is_event]), select_weights(frequencies, is_event), len(grid) + 1
    )
    return grid[find_safe_cut_indices(event_counts[:-1].cumsum().astype(np.intp))]


@dataclass(frozen=True)
class SurvivalCurve:
    """Nonparametric estimates at each distinct time. Without competing events, `risk` is 1 - `survival`."""

    times: Floats
    at_risk: Floats
    events: Floats
    all_cause_events: Floats  # events of any cause
    survival: Floats  # Kaplan-Meier probability of no event of any cause
    risk: Floats  # Aalen and Johansen's cumulative incidence of the event
    time_indices: Indices  # each row's index into `times`

    @classmethod
    def from_observations(
        cls, time: Floats, status: Floats, entry: Floats | None = None, sample_weight: Floats | None = None
    ) -> SurvivalCurve:
        """Return the Kaplan-Meier and Aalen-Johansen estimates from each row's `time` and `status`.

        An event that empties the risk set before the last entry is ignored (after Lai and Ying, 1991), because it
        would fix the survival of all later entrants at 0.
        """
        times, time_indices = np.unique(time, return_inverse=True)
        at_risk_counts = np.bincount(time_indices, sample_weight)[::-1].cumsum(dtype=float)[::-1]
        is_counted = np.ones(len(times), bool)
        if entry is not None and entry.max() >= times[0]:
            at_risk_counts = count_at_risk(time, times, entry, sample_weight)
            has_survivors = np.bincount(time_indices, status > 0) < count_at_risk(time, times, entry)
            is_counted = has_survivors | (times > entry.max())
        weights = is_counted[time_indices] * (1.0 if sample_weight is None else sample_weight)
        events, all_cause_events = (
            np.bincount(time_indices, weights * indicator) for indicator in (status == 1, status > 0)
        )
        survival = np.cumprod(np.maximum(1 - all_cause_events / at_risk_counts, 0))
        return cls(
            times,
            at_risk_counts,
            events,
            all_cause_events,
            survival,
            np.cumsum(np.r_[1, survival[:-1]] * events / at_risk_counts),
            time_indices,
        )

    @property
    def _inverse_survivor_count(self) -> Floats:
        survivor_counts = self.at_risk - self.all_cause_events
        return 1 / np.where(survivor_counts > SURVIVAL_TOLERANCE * self.at_risk, survivor_counts, np.inf)

    @property
    def risk_standard_error(self) -> Floats:
        """The standard error of `risk` by the delta method: Greenwood's, without competing events."""
        mass_per_row, risk = np.r_[1, self.survival[:-1]] / self.at_risk, self.risk
        greenwood, cross_term = (
            self.all_cause_events / self.at_risk * self._inverse_survivor_count,
            mass_per_row * self.events / self.at_risk,
        )
        variance = risk**2 * greenwood.cumsum() - 2 * risk * (risk * greenwood + cross_term).cumsum()
        variance += (
            risk**2 * greenwood
            + 2 * risk * cross_term
            + mass_per_row * cross_term * (self.at_risk - self.events)
        ).cumsum()
        clipped_variance = np.maximum(variance, 0)
        return np.asarray(np.sqrt(clipped_variance))

    @property
    def median(self) -> float:
        """The time at which `survival` reaches 0.5, or the midpoint of a plateau at 0.5; NaN if it stays above."""
        times_at_or_below, times_below = (
            self.times[self.survival <= 0.5 + tolerance]
            for tolerance in (MEDIAN_TOLERANCE, -MEDIAN_TOLERANCE)
        )
        return (
            float((times_at_or_below[0] + np.r_[times_below, times_at_or_below[-1]][0]) / 2)
            if len(times_at_or_below)
            else np.nan
        )


def compute_pseudo_values(
    time: Floats,
    status: Floats,
    horizon: float,
    entry: Floats | None = None,
    sample_weight: Floats | None = None,
    values: Floats | None = None,
) -> Floats:
    """Return each row's pseudo-value for the cumulative incidence at `horizon`, by the infinitesimal jackknife.

    With `values`, such as losses, the statistic is instead their mean under `compute_censoring_weights`. Its
    variance then allows for the estimation of those weights.
    """
    curve = SurvivalCurve.from_observations(time, status, entry, sample_weight)
    weights = np.ones(len(time)) if sample_weight is None else sample_weight
    values = np.asarray((status == 1) & (time <= horizon), float) if values is None else values
    time_indices = curve.time_indices
    has_event = (status > 0) & (time <= horizon) & (curve.all_cause_events[time_indices] > 0)
    is_survivor = (time >= horizon) & ~has_event & (entry is None or entry < horizon)
    inverse_probability = _invert_observation_probability(curve, status, horizon, entry, weights)
    weighted_values = ((status > 0) | (time >= horizon)) * inverse_probability * values
    mean = np.average(weighted_values, weights=weights)

    mass_per_row = (curve.times <= horizon) * np.r_[1, curve.survival[:-1]] / curve.at_risk
    event_sums = np.bincount(time_indices, weights * values * has_event)
    # The mean value of the rows that survive each time.
    later_means = (mean - np.cumsum(mass_per_row * event_sums)) / np.where(
        curve.survival > SURVIVAL_TOLERANCE, curve.survival, np.inf
    )
    compensator = np.cumsum(
        mass_per_row * (event_sums - later_means * curve.all_cause_events) / curve.at_risk
    )
    influence = has_event * mass_per_row[time_indices] * (values - later_means[time_indices])
    influence -= compensator[time_indices]
    if entry is not None:
        influence += evaluate_step_function(curve.times, compensator, entry)
    if survivor_weight := weights @ is_survivor:
        survival = evaluate_step_function(curve.times, curve.survival, horizon, 1.0)
        survivor_mean = (weights * is_survivor) @ values / survivor_weight
        influence += is_survivor * (values - survivor_mean) * survival / survivor_weight
    return np.asarray(mean + weights.sum() * influence)


def estimate_median_follow_up(time: Floats, status: Floats, sample_weight: Floats | None = None) -> float:
    """Return the median follow-up time by the reverse Kaplan-Meier method."""
    return SurvivalCurve.from_observations(time, (status == 0).astype(float), None, sample_weight).median


def compute_inverse_observation_probability(
    time: Floats,
    status: Floats,
    horizon: float,
    entry: Floats | None = None,
    sample_weight: Floats | None = None,
) -> Floats:
    """Return 1 / P(under observation) just before each row's `time`, or before `horizon` if that is earlier.

    The probability is the fraction at risk divided by the Kaplan-Meier survival, which allows for both censoring
    and left truncation (Geskus, 2011). At tied times, events precede censoring. Rows that enter later get 0.
    """
    curve = SurvivalCurve.from_observations(time, status, entry, sample_weight)
    weights = np.ones(len(time)) if sample_weight is None else sample_weight
    return _invert_observation_probability(curve, status, horizon, entry, weights)


def _invert_observation_probability(
    curve: SurvivalCurve, status: Floats, horizon: float, entry: Floats | None, weights: Floats
) -> Floats:
    """Return `compute_inverse_observation_probability` for the rows from which `curve` was estimated."""
    time = curve.times[curve.time_indices]
    end_indices = np.minimum(curve.time_indices, curve.times.searchsorted(horizon))
    survival = np.r_[1, curve.survival][end_indices]
    at_risk_at_horizon = weights @ ((time >= horizon) & (entry is None or entry < horizon))
    at_risk = np.where(time > horizon, at_risk_at_horizon, curve.at_risk[curve.time_indices])
    is_ignored = (status > 0) & (time <= horizon) & (curve.all_cause_events[curve.time_indices] == 0)
    has_entered = entry is None or entry < horizon
    return np.asarray(weights.sum() * survival / np.where(has_entered & ~is_ignored, at_risk, np.inf))


def compute_censoring_weights(
    time: Floats,
    status: Floats,
    horizon: float,
    entry: Floats | None = None,
    sample_weight: Floats | None = None,
) -> Floats:
    """Return each row's inverse probability of observation weight at `horizon`; 0 if it was censored earlier.

    A row censored exactly at `horizon` counts as observed and event-free. `sample_weight` is not a factor of
    the result.
    """
    observed_mask = (status > 0) | (time >= horizon)
    return np.asarray(
        observed_mask * compute_inverse_observation_probability(time, status, horizon, entry, sample_weight)
    )
