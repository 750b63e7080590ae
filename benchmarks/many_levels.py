"""Cold-start commands on tables with a high-cardinality factor: time, ratio to 15 levels, and peak memory.

python benchmarks/many_levels.py [KIND ...] [large]
"""

import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scale import measure_command
from scipy.special import expit

KINDS = ("classification", "dose", "regression", "survival", "count", "ordinal", "multiclass")


def write_table(path, kind, row_count, level_count, skewed, effect_std, column_count=6):
    """Write a CSV of numeric columns (3 informative) and two factors to `path`, and return the report's arguments.

    The level effects have standard deviation `effect_std`; `skewed` gives the levels Zipf frequencies.
    """
    rng = np.random.default_rng(0)
    X, noise, uniform = (
        rng.normal(size=(column_count, row_count)),
        rng.normal(size=row_count),
        rng.random(row_count),
    )
    sex, level_weights = rng.integers(2, size=row_count), 1 / np.arange(1, level_count + 1) ** skewed
    level = rng.choice(level_count, row_count, p=level_weights / level_weights.sum())
    signal = [0.8, 0.5, 0.3] @ X[:3] + 0.3 * sex + effect_std * rng.normal(size=level_count)[level]
    latent, event_time = signal + np.log(uniform / (1 - uniform)), -np.log(uniform) * np.exp(-signal)
    outcomes = {
        "classification": {"y": (uniform < expit(signal - 1.5)) * 1},
        "dose": {"y": 150 * np.exp(0.12 * signal + 0.06 * noise)},
        "regression": {"y": signal + noise},
        "survival": {
            "y": (event_time < np.exp(noise)) * 1,
            "time": np.minimum(event_time, np.exp(noise)) + 0.001,
        },
        "count": {"y": rng.poisson(np.exp(signal / 2))},
        "ordinal": {"y": np.digitize(latent, [-1, 0.5, 2])},
        "multiclass": {
            "y": np.array(list("abc"))[
                (np.outer(signal, [0, 1, -1]) + rng.gumbel(size=(row_count, 3))).argmax(1)
            ]
        },
    }[kind]
    numeric_columns = {f"x{j}": 100 * np.exp(0.08 * x) if kind == "dose" else x for j, x in enumerate(X)}
    names = np.array(["".join(letters) for letters in product("bdgklmnprstvz", "aeiou", repeat=3)])
    factors = {
        "sex": np.array(["F", "M"])[sex],
        "breed": rng.choice(names, level_count, replace=False)[level],
    }
    pd.DataFrame(numeric_columns | factors | outcomes).round(3).to_csv(path, index=False)
    return [str(path), "--outcome", "y", "--kind", kind, *(["--time", "time"] if kind == "survival" else [])]


def measure_report(*table_arguments):
    with tempfile.TemporaryDirectory() as directory:
        return measure_command(
            ["report", *write_table(Path(directory) / "table.csv", *table_arguments), "-o", "out"], directory
        )


if __name__ == "__main__":
    selected_names = sys.argv[1:] or [*KINDS, "large"]
    print(
        "| Kind | Rows | Levels | Frequencies | Effect | Wall time, s | Ratio to 15 levels | Peak memory, GB |"
    )
    print("|---" * 8 + "|")
    cases = [(kind, 3000, 150) for kind in KINDS if kind in selected_names]
    cases += [(kind, 300_000, 5000) for kind in ("classification", "regression") if "large" in selected_names]
    for (kind, row_count, level_count), skewed, effect in product(cases, (False, True), (0, 0.7)):
        (reference_seconds, _), (seconds, peak) = (
            measure_report(kind, row_count, count, skewed, effect) for count in (15, level_count)
        )
        table = f"{kind} | {row_count:,} | {level_count:,} | {'skewed' if skewed else 'even'} | {effect}"
        print(
            f"| {table} | {seconds:.0f} | {seconds / reference_seconds:.1f} | {peak / 1e9:.1f} |", flush=True
        )
