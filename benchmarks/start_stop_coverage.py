"""Coverage of the 90% interval for one subject's risk, from start-stop rows with a time-varying marker.

    python benchmarks/start_stop_coverage.py [--tables 40] [--models full forward lasso]

The truth is each of 500 new subjects' risk given their first row, averaged over simulated paths of the marker.
"""

import argparse

import numpy as np
import pandas as pd

import fitbrief

YEAR_COUNT, HORIZON, BASELINE_RATE = 6, 4, 0.08
NEW_SUBJECT_COUNT, PATH_COUNT = 500, 400
MARKER_EFFECT, FIXED_EFFECTS = 0.8, np.array([0.5, 0.25, 0, 0])  # log hazard ratios
FIXED_NAMES = [f"x{j}" for j in range(len(FIXED_EFFECTS))]


def simulate_rates(rng, first_markers, fixed, autocorrelation):
    """Return the yearly markers and hazard rates, with shape (YEAR_COUNT, *first_markers.shape)."""
    markers = [first_markers]
    for _ in range(YEAR_COUNT - 1):
        innovations = np.sqrt(1 - autocorrelation**2) * rng.normal(size=first_markers.shape)
        markers.append(autocorrelation * markers[-1] + innovations)
    return np.array(markers), BASELINE_RATE * np.exp(
        MARKER_EFFECT * np.array(markers) + fixed @ FIXED_EFFECTS
    )


def simulate_intervals(rng, subject_count, autocorrelation):
    """Return one row for each year of each subject's follow-up."""
    fixed = rng.normal(size=(subject_count, len(FIXED_EFFECTS)))
    markers, rates = simulate_rates(rng, rng.normal(size=subject_count), fixed, autocorrelation)
    starts, waits = np.arange(YEAR_COUNT)[:, None], rng.exponential(1 / rates)
    event_times = np.where(waits < 1, starts + waits, np.inf).min(axis=0)
    ends = np.minimum(event_times, rng.uniform(2, YEAR_COUNT, subject_count))
    subjects, years = np.nonzero((starts < ends).T)
    stops = np.minimum(years + 1, ends[subjects])
    return pd.DataFrame(fixed[subjects], columns=FIXED_NAMES).assign(
        id=subjects,
        marker=markers[years, subjects],
        start=years,
        stop=stops,
        event=1 * (stops == event_times[subjects]),
    )


def simulate_new_subjects(rng, autocorrelation):
    """Return new subjects' first rows, and their true risks by HORIZON."""
    fixed, markers = (
        rng.normal(size=(NEW_SUBJECT_COUNT, len(FIXED_EFFECTS))),
        rng.normal(size=NEW_SUBJECT_COUNT),
    )
    rates = simulate_rates(rng, np.tile(markers, (PATH_COUNT, 1)), fixed, autocorrelation)[1]
    risks = -np.expm1(-rates[:HORIZON].sum(axis=0)).mean(axis=0)
    return pd.DataFrame(fixed, columns=FIXED_NAMES).assign(marker=markers), risks


def measure_coverage(seed, subject_count, autocorrelation, models):
    """Return the fraction of new subjects whose interval holds their true risk, for each of `models`."""
    rng = np.random.default_rng(seed)
    roles = {"time": "stop", "entry": "start", "group": "id", "horizon": HORIZON}
    frame = simulate_intervals(rng, subject_count, autocorrelation)
    report = fitbrief.report(frame, "event", models=models, bootstraps=0, jobs=1, **roles)
    first_rows, risks = simulate_new_subjects(rng, autocorrelation)
    predictions = (fitbrief.predict(report, first_rows, model=name) for name in models)
    return [np.mean((p["prediction_low"] <= risks) & (risks <= p["prediction_high"])) for p in predictions]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=40, help="for each row of the result")
    parser.add_argument("--models", nargs="+", default=["full", "forward", "lasso"])
    options = parser.parse_args()
    print("| Subjects | Autocorrelation |", " | ".join(options.models), "|")
    for subject_count in (300, 1500):
        for autocorrelation in (0.3, 0.9):
            coverages = [
                measure_coverage(seed, subject_count, autocorrelation, options.models)
                for seed in range(options.tables)
            ]
            cells = (f"{x.mean():.1%} ± {x.std() / len(x) ** 0.5:.1%}" for x in np.transpose(coverages))
            print(f"| {subject_count} | {autocorrelation} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
