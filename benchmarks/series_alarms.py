"""How often independent drifting series are called related, and how often related ones are found.

    python benchmarks/series_alarms.py [--tables 100] [--first-seed 0] [--models full forward]

Each table has a date, two drifting predictors and white noise, in 60, 120 or 300 rows.
"""

import argparse
from collections import Counter

import numpy as np
import pandas as pd

from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

ROW_COUNTS = (60, 120, 300)


def simulate_walk(rng, row_count, drift):
    return np.cumsum(drift + rng.normal(size=row_count))


PROCESSES = {
    "no drift": lambda rng, n: simulate_walk(rng, n, 0),
    "weak drift": lambda rng, n: simulate_walk(rng, n, 0.2),
    "strong drift": lambda rng, n: simulate_walk(rng, n, rng.uniform(0.5, 3)),
    "exponential": lambda rng, n: 50 * np.exp(0.01 * simulate_walk(rng, n, 200 / n)),
}
# The outcome's dependence on the drifting predictor `a`, and on the white noise `x`.
EFFECTS = {"independent": (0, 0), "follows a": (2, 0), "follows x": (0, 3)}


def simulate_table(process, effects, seed):
    rng, row_count = np.random.default_rng(seed), ROW_COUNTS[seed % len(ROW_COUNTS)]
    a, b, innovation_series = (process(rng, row_count) for _ in range(3))
    x, dates = rng.normal(size=row_count), pd.date_range("2000-01-01", periods=row_count, freq="MS")
    return pd.DataFrame(
        {"month": dates, "a": a, "b": b, "x": x, "y": innovation_series + effects[0] * a + effects[1] * x}
    )


def gather_evidence(frame, models):
    prepared = prepare_cohort(make_study_from_options(None, "y", {"models": models}), read_table(frame), {})
    return build_evidence(prepared.cohort, make_kind(prepared.settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=100)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["full", "forward"])
    options = parser.parse_args()
    print("| Series | Outcome | Tables | Taken for a series | Called related | Formula recommended |")
    print("|---|---|---|---|---|---|")
    for k, (process_name, process) in enumerate(PROCESSES.items()):
        for effect_name, effects in EFFECTS.items():
            count = options.tables // (4 if any(effects) else 1)
            start, totals = options.first_seed + k * options.tables, Counter()
            for seed in range(start, start + count):
                evidence = gather_evidence(simulate_table(process, effects, seed), options.models)
                totals.update(
                    series=int(evidence.data.cv_strategy.is_time_series),
                    related=int(evidence.has_association),
                    signal=int(evidence.has_signal),
                )
            print(
                f"| {process_name} | {effect_name} | {count} |",
                *(f"{n} |" for n in totals.values()),
                flush=True,
            )


if __name__ == "__main__":
    main()
