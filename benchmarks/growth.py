"""Every kind at ten times the rows, the columns and the levels; then every command, cold and from Python.

python benchmarks/growth.py [KIND ...] [commands]
"""

import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
from many_levels import KINDS, write_table
from scale import measure_command

import fitbrief

# Rows, a factor's levels, and columns of numbers.
SHAPES = ((2000, 5, 6), (20_000, 5, 6), (2000, 5, 60), (2000, 50, 6))


def measure_kinds(directory, selected_names):
    print("| Kind | 2,000 x 8 | 10x rows | 10x columns | 10x levels |\n" + "|---" * 5 + "|")
    for kind in (kind for kind in KINDS if kind in selected_names):
        seconds = []
        for row_count, level_count, column_count in SHAPES:
            options = write_table(directory / "t.csv", kind, row_count, level_count, False, 0.7, column_count)
            seconds.append(measure_command(["report", *options, "-o", "out", "--refit"], directory)[0])
        print(f"| {kind} |", " | ".join(f"{duration:.1f}" for duration in seconds), "|", flush=True)


def measure_commands(directory):
    small, large, out = (str(directory / name) for name in ("small.csv", "large.csv", "report"))
    options = write_table(small, "classification", 2000, 5, False, 0.7)
    pd.read_csv(small).sample(1_000_000, replace=True, random_state=0).to_csv(large, index=False)
    report, validate = ["report", *options, "-o", out], ["--outcome", "y", "--report", out, "-o", "tested"]
    jobs = {
        "report, 2,000 rows": (report, lambda: fitbrief.report(small, "y").write(directory / "python")),
        "report, unchanged": (report, None),
        "render": (["render", out], lambda: fitbrief.load(out).write(directory / "python")),
        "predict, 2,000 rows": (["predict", out, small, "-o", "p.csv"], lambda: fitbrief.predict(out, small)),
        "predict, a million": (["predict", out, large, "-o", "p.csv"], lambda: fitbrief.predict(out, large)),
        "validate, 2,000 rows": (["validate", small, *validate], None),
        "validate, a million": (["validate", large, *validate], None),
        "diff": (["diff", out, out], lambda: fitbrief.diff(out, out)),
    }
    print("| Job | Command, cold | Python, on the second call |\n|---|---|---|")
    for name, (arguments, call) in jobs.items():
        cold_seconds, warm_seconds = measure_command(arguments, directory)[0], ""
        for _ in range(2 if call else 0):
            start = time.perf_counter()
            call()
            warm_seconds = f"{time.perf_counter() - start:.2f}"
        print(f"| {name} | {cold_seconds:.1f} | {warm_seconds} |", flush=True)


if __name__ == "__main__":
    selected_names = sys.argv[1:] or [*KINDS, "commands"]
    with tempfile.TemporaryDirectory() as directory:
        measure_kinds(Path(directory), selected_names)
        if "commands" in selected_names:
            measure_commands(Path(directory))
