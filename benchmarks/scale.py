"""Whole commands on generated tables, cold: wall time, and the peak memory of all their processes.

    python benchmarks/scale.py [NAME ...]

The array needs 8 GB of memory and 4 GB of disk.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
from scipy.special import expit

SUBJECT_COUNT = 656
BYTECODE_CACHE_ENVIRONMENT = {
    "PYTHONDONTWRITEBYTECODE": ""
}  # an installed package is not compiled again on each run


def write_long_table(directory, row_count, binary):
    """50 columns correlated 0.36, of which ten matter."""
    rng = np.random.default_rng(0)
    X = (0.8 * rng.normal(size=(50, row_count)) + 0.6 * rng.normal(size=row_count)).round(4)
    signal = np.linspace(0.1, 0.5, 10) * (-1) ** np.arange(10) @ X[:10] * 1.5
    y = (
        (rng.random(row_count) < expit(signal - 2)) * 1
        if binary
        else (signal + rng.normal(size=row_count)).round(4)
    )
    pyarrow.csv.write_csv(pa.table({f"x{j}": x for j, x in enumerate(X)} | {"y": y}), directory / "table.csv")
    return ["table.csv", "--outcome", "y"]


def write_methylation_array(directory, site_count):
    """Sites as rows, in correlated blocks of 1,000; one in 2,000 follows age, which is in a second file."""
    rng = np.random.default_rng(0)
    age, ids = rng.uniform(20, 90, SUBJECT_COUNT).round(), [f"GSM{k}" for k in range(SUBJECT_COUNT)]
    pyarrow.csv.write_csv(pa.table({"sample": ids[::-1], "age": age[::-1]}), directory / "ages.csv")
    schema = pa.schema([("site", pa.string()), *((name, pa.float64()) for name in ids)])
    with pyarrow.csv.CSVWriter(directory / "array.csv", schema) as writer:
        for start in range(0, site_count, 10_000):
            block_effects = np.repeat(rng.normal(size=(SUBJECT_COUNT, 10)), 1000, axis=1)
            log_odds = (
                rng.normal(size=10_000)
                + 0.3 * block_effects
                + 0.3 * rng.standard_normal((SUBJECT_COUNT, 10_000), "f")
            )
            log_odds[:, ::2000] += np.outer(age - 55, rng.normal(0, 0.006, 5))
            names = [f"cg{start + k:08}" for k in range(10_000)]
            writer.write_table(pa.table([names, *expit(log_odds).round(4)], schema=schema))
    return ["array.csv", "--transpose", "--join", "ages.csv", "--outcome", "age"]


TABLE_WRITERS = {
    "linear-100k": partial(write_long_table, row_count=100_000, binary=False),
    "linear-1m": partial(write_long_table, row_count=1_000_000, binary=False),
    "logistic-100k": partial(write_long_table, row_count=100_000, binary=True),
    "logistic-1m": partial(write_long_table, row_count=1_000_000, binary=True),
    "array-50k": partial(write_methylation_array, site_count=50_000),
    "array-470k": partial(write_methylation_array, site_count=470_000),
}


def measure_command(arguments, directory, **environment):
    """Run fitbrief with `arguments` in `directory`; return its wall time and its process tree's peak RSS in bytes."""
    start, peak_bytes = time.perf_counter(), 0
    process = psutil.Popen(
        [sys.executable, "-m", "fitbrief", *arguments],
        cwd=directory,
        stdout=subprocess.DEVNULL,
        env=os.environ | environment | BYTECODE_CACHE_ENVIRONMENT,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            peak_bytes = max(
                peak_bytes, sum(p.memory_info().rss for p in (process, *process.children(recursive=True)))
            )
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak_bytes


if __name__ == "__main__":
    print("| Table | Seconds | Peak memory, GB |\n|---|---|---|")
    for name in sys.argv[1:] or TABLE_WRITERS:
        with tempfile.TemporaryDirectory() as directory:
            arguments = ["report", *TABLE_WRITERS[name](Path(directory)), "-o", "out"]
            seconds, peak_bytes = measure_command(arguments, directory)
        print(f"| {name} | {seconds:.1f} | {peak_bytes / 1e9:.2f} |", flush=True)
