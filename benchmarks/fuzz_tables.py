"""Corrupt small tables at random, and check that reading each gives a valid table or a FitbriefError.

python benchmarks/fuzz_tables.py [--runs N] [--seed N] [--keep DIRECTORY]
"""

import argparse
import gzip
import io
import random
import sys
import tempfile
import traceback
import warnings
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat

from fitbrief.data.column_heuristics import find_unusable_columns
from fitbrief.data.errors import FitbriefError
from fitbrief.data.read import ReadOptions, read_cells, read_table
from fitbrief.data.write import write_csv

CELLS = [
    *["", " ", "1", "-2.5", "1,5", "1.234", "1,234", "1.234,5", "007", "1e999", "-inf", "9" * 400, "<0.5"],
    *[
        "**3",
        "2-5",
        "12%",
        "3 kg",
        "(4)",
        "NA",
        "None",
        "-",
        "+",
        "#DIV/0!",
        "2024-01-31",
        "Total",
        "id",
        "y",
    ],
    *[
        "Note: x",
        "aa",
        "Aa",
        '"',
        '"a,b"',
        '"a\nb"',
        "=1+1",
        "µ",
        "体重",
        "²",
        "٣",
        "\ufeff",
        "\xa0",
        "sep=;",
    ],
]
OPTIONS: dict[str, list[Any]] = {
    "sheet": ["Sheet1", "x"],
    "header_row": [0, 1, 2, 500],
    "separator": [",", ";", "tab", " ", "ab", "µ"],
    "encoding": ["utf-8", "utf-16", "cp1252", "hex", "x"],
    "decimal": [".", ","],
    "categorical": [("y",), ("id", "dose")],
    "numeric": [("y",), ("group",)],
    "keep_text": [("NA", "None")],
    "missing_text": [("-999", "1"), ("", "aa")],
    "transpose": [True],
    "required_columns": [("y",), ("id", "absent")],
}
# Text is quick to read and has the most rules, so it gets most runs.
FORMATS = {"csv": 80, "csv.gz": 2, "parquet": 8, "xlsx": 3, "ods": 1, "dta": 2, "sav": 2, "xpt": 2}


def make_seed_files(directory: Path) -> dict[str, bytes]:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": [f"P{i}" for i in range(12)], "group": rng.choice(["a", "b"], 12)})
    frame = frame.assign(dose=rng.integers(1, 4, 12), y=rng.normal(size=12).round(2))
    writers: dict[str, Any] = {
        "parquet": frame.to_parquet,
        "xlsx": frame.to_excel,
        "ods": frame.to_excel,
        "dta": frame.to_stata,
        "sav": lambda path: pyreadstat.write_sav(frame, path, variable_value_labels={"dose": {1: "low"}}),
        "xpt": lambda path: pyreadstat.write_xport(frame, path),
    }
    for suffix in FORMATS:
        writers.get(suffix, frame.to_csv)(str(directory / f"seed.{suffix}"))
    return {suffix: (directory / f"seed.{suffix}").read_bytes() for suffix in FORMATS}


def apply_mutations(data: bytes, rng: random.Random, resize: bool = True) -> bytes:
    mutated = bytearray(data)
    for _ in range(rng.randint(1, 6)):
        offset = rng.randrange(len(mutated) + 1)
        replacement = rng.choice([rng.randbytes(1), rng.choice(CELLS).encode(), b",", b"\n", b"\r", b""])
        mutated[offset : offset + (rng.choice([0, 1, 5, 60]) if resize else len(replacement))] = replacement
    return bytes(mutated)


def generate_ragged_csv(rng: random.Random) -> bytes:
    """Return delimited text with unequal row lengths and cells drawn from `CELLS`."""
    width, separator, cells = rng.randint(1, 5), rng.choice(",;\t| "), rng.sample(CELLS, rng.randint(2, 9))
    rows = [["id", "y", "group", "dose", ""][:width]] * rng.randint(0, 1)
    rows += [rng.choices(cells, k=rng.choice([width] * 9 + [0, 1, 6])) for _ in range(rng.randint(0, 14))]
    return "\n".join(map(separator.join, rows)).encode(rng.choice(["utf-8"] * 9 + ["utf-16"]))


def make_corrupted_file(suffix: str, data: bytes, rng: random.Random) -> bytes:
    if suffix == "csv":
        return generate_ragged_csv(rng) if rng.random() < 0.7 else apply_mutations(data, rng)
    if suffix == "csv.gz" and rng.random() < 0.5:
        return gzip.compress(generate_ragged_csv(rng))
    if suffix in ("xlsx", "ods") and rng.random() < 0.7:  # within the archive, to get past its checksums
        archive_buffer = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(archive_buffer, "w") as target:
            for name in source.namelist():
                member_bytes = source.read(name)
                target.writestr(
                    name,
                    apply_mutations(member_bytes, rng)
                    if "sheet1" in name or "content" in name
                    else member_bytes,
                )
        return archive_buffer.getvalue()
    return apply_mutations(data, rng, resize=rng.random() < 0.2)


def check_table_invariants(path: Path, options: ReadOptions) -> None:
    table = read_table(path, options)
    names = [column.name for column in table.columns]
    assert table.values.shape[1] == len(set(names)) == len(names) and all(names)
    assert table.values.flags.f_contiguous and not np.isinf(table.values).any()
    for column, values in zip(table.columns, table.values.T, strict=True):
        if column.kind == "label":
            assert set(values[~np.isnan(values)]) == set(range(len(set(column.levels))))
    find_unusable_columns(table, names)
    cells, typed_table = read_cells(path, options)
    assert len(cells) == len(typed_table.values) == len(table.values) and cells.column_names == names
    write_csv(cells, io.BytesIO())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the files that fail")
    arguments = parser.parse_args()
    outcomes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as directory:
        seeds = make_seed_files(Path(directory))
        warnings.simplefilter("error")
        for run in range(arguments.runs):
            rng = random.Random(f"{arguments.seed} {run}")
            (suffix,) = rng.choices(list(FORMATS), list(FORMATS.values()))
            path = Path(directory) / f"{run}.{suffix}"
            path.write_bytes(make_corrupted_file(suffix, seeds[suffix], rng))
            read_options = {
                name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.08
            }
            try:
                check_table_invariants(path, ReadOptions(**read_options))
                outcomes["read"] += 1
            except FitbriefError:
                outcomes["refused"] += 1
            except Exception as error:
                outcomes["failed"] += 1
                stack_frames = [
                    f for f in traceback.extract_tb(error.__traceback__) if "site-packages" not in f.filename
                ]
                print(
                    f"{Path(stack_frames[-1].filename).name}:{stack_frames[-1].lineno} "
                    f"{error!r:.100} {path.name} {read_options}"
                )
                if arguments.keep:
                    arguments.keep.mkdir(exist_ok=True)
                    (arguments.keep / path.name).write_bytes(path.read_bytes())
            path.unlink()
    print(dict(outcomes))
    return 1 if outcomes["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
