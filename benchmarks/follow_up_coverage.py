"""Coverage of 95% intervals under delayed entry and recurrent events: python benchmarks/follow_up_coverage.py [RUNS]

Each run fits the hazard ratio, and scores the true risks as an external validation would. A metric's true value is
its estimate in a very large sample; under delayed entry, except for Harrell's C, one without truncation or censoring.
"""

import sys
from collections import defaultdict

import numpy as np
from scipy.special import stdtrit

from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.inference.coefficient_inference import estimate_coefficient_covariance
from fitbrief.analyses.kinds.survival.follow_up_times import read_survival_outcome
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics, make_cox
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.table import Column, Table

LOG_HAZARD_RATIO, BASELINE_RATE, HORIZON = 0.7, 0.25, 3.0
SUBJECT_COUNT, POPULATION_SIZE, MAX_EVENTS_PER_SUBJECT = 400, 150_000, 40


def simulate_delayed_entry(rng, subject_count, is_complete=False):
    """Return (x, outcome, groups, true risk). A fifth enter at time 0, and the others only if they survive to entry."""
    x = rng.normal(size=subject_count)
    rate = BASELINE_RATE * np.exp(LOG_HAZARD_RATIO * x)
    event_time = rng.exponential(1 / rate)
    entry = rng.uniform(-1, 4, subject_count).clip(0) * (not is_complete)
    end = entry + rng.uniform(1, 6, subject_count) + 1e6 * is_complete
    outcome, is_observed = (
        SurvivalOutcome.from_fields(np.minimum(event_time, end), event_time < end, entry),
        event_time > entry,
    )
    return (
        x[is_observed],
        outcome[is_observed],
        np.arange(is_observed.sum()),
        -np.expm1(-HORIZON * rate[is_observed]),
    )


def simulate_recurrent_events(rng, subject_count, is_complete=False):
    """Return the same for start-stop rows, whose events are correlated through a gamma frailty of variance 1."""
    x = rng.normal(size=subject_count)
    rate, end = BASELINE_RATE * np.exp(LOG_HAZARD_RATIO * x), rng.uniform(1, 6, (subject_count, 1))
    gaps = (
        rng.exponential(size=(subject_count, MAX_EVENTS_PER_SUBJECT))
        / (rate * rng.gamma(1, size=subject_count))[:, None]
    )
    stop = gaps.cumsum(axis=1)
    entry = np.c_[np.zeros(subject_count), stop[:, :-1]]
    groups, is_observed = np.nonzero(entry < end)[0], entry < end
    columns = np.c_[groups, entry[is_observed], np.minimum(stop, end)[is_observed]]
    table = Table(columns, tuple(map(Column, ("id", "entry", "stop"))))
    outcome = read_survival_outcome(
        table, Target(time="stop", entry="entry", subject="id"), 1.0 * (stop < end)[is_observed]
    )
    return x[groups], outcome, groups, (1 - 1 / (1 + HORIZON * rate))[groups]


def estimate_intervals(x, outcome, groups, risk):
    """Return (value, low, high) of each statistic."""
    fit = estimate_coefficient_covariance(x[:, None], make_cox(outcome), groups, False)
    half_width = stdtrit(fit.df, 0.975) * np.sqrt(fit.covariance[1, 1])
    metrics, predictions = HorizonMetrics(HORIZON), PredictionSet(outcome.to_array(), risk[None], groups)
    names = (
        "observed_risk harrell_c uno_c auc brier_score scaled_brier_score observed_expected calibration_slope"
    )
    return {"log_hazard_ratio": fit.estimate[1] + half_width * np.array([0, -1, 1])} | {
        name: list(getattr(metrics, f"estimate_{name}")(predictions).model_dump().values())
        for name in names.split()
    }


def measure_coverage(simulate, run_count):
    """Return the fraction of `run_count` intervals that contain each statistic's true value."""
    rng, is_covered = np.random.default_rng(0), defaultdict(list)
    truth = {name: x[0] for name, x in estimate_intervals(*simulate(rng, POPULATION_SIZE, True)).items()}
    truth["harrell_c"] = estimate_intervals(*simulate(rng, POPULATION_SIZE))["harrell_c"][0]
    truth["log_hazard_ratio"] = LOG_HAZARD_RATIO
    for _ in range(run_count):
        for name, (_, low, high) in estimate_intervals(*simulate(rng, SUBJECT_COUNT)).items():
            is_covered[name].append(low <= truth[name] <= high)
    return {name: np.mean(flags) for name, flags in is_covered.items()}


if __name__ == "__main__":
    for simulate in (simulate_delayed_entry, simulate_recurrent_events):
        coverage = measure_coverage(simulate, int(sys.argv[1]) if sys.argv[1:] else 500)
        print(
            simulate.__name__, *(f"{name} {fraction:.1%}" for name, fraction in coverage.items()), sep="\n  "
        )
