"""A table saved in any mix of forms reads back equal."""

import csv
import gzip
import io
import random
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest


def generate_table(rng):
    row_count = rng.randint(8, 40)

    def draw_column(draw_value):
        return [None if rng.random() < 0.1 and i > 2 else draw_value() for i in range(row_count)]

    columns = {
        "dose (µg)": draw_column(lambda: round(rng.uniform(-5000, 5000), 2)),
        "count": draw_column(lambda: rng.randint(0, 10**7)),
        "Größe": draw_column(lambda: round(rng.random(), 3)),
        "site": draw_column(lambda: rng.choice(["Zürich", "Leeds, UK", 'the "Old" Mill', "a;b"])),
        "age": draw_column(lambda: rng.choice(["<2", "2-5", "5-10"])),
    }
    selected_names = rng.sample(list(columns), rng.randint(1, 5))
    table = {name: columns[name] for name in selected_names}
    table |= {"id": [f"P{i}" for i in range(row_count)], "y": [i + 0.5 for i in range(row_count)]}
    return {name: table[name] for name in rng.sample(list(table), len(table))}


def format_rows(table, rng, format_number):
    missing_token = rng.choice(["", "NA", "n/a", ".", "#N/A"])
    pad = rng.choice(["{}", " {} "]).format

    def format_cell(value):
        return (
            missing_token if value is None else pad(value) if isinstance(value, str) else format_number(value)
        )

    header = [pad(name) for name in table]
    rows = [list(map(format_cell, row)) for row in zip(*table.values(), strict=True)]
    for extra in ([], [""] * len(table), header):
        if rng.random() < 0.3:
            rows.insert(rng.randrange(1, len(rows)), extra)
    if rng.random() < 0.3:
        rows.insert(0, ["" if isinstance(values[0], str) else "mg/l" for values in table.values()])
    titles = rng.choice([[], [["Table 1. Results"]], [["Results"], ["Exported:", "today"], []]])
    notes = rng.choice([[], [["* estimated"]], [[], ["Values are means of two runs"], ["NA: not available"]]])
    margin, trailing = [""] * rng.randint(0, 1), [""] * rng.randint(0, 1)
    return [margin + row + trailing for row in [*titles, header, *rows, *notes]]


@pytest.mark.parametrize("seed", range(200))
def test_text_in_any_mix_of_forms_reads_back_equal(read_content, to_value_lists, seed):
    rng = random.Random(seed)
    table = generate_table(rng)
    decimal_mark, thousands_separator = rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", " ")])
    rows = format_rows(
        table,
        rng,
        lambda value: f"{value:,}".translate({ord(","): thousands_separator, ord("."): decimal_mark}),
    )
    text = io.StringIO()
    quoting, ending = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), rng.choice(["\n", "\r\n", "\r"])
    csv.writer(text, delimiter=rng.choice(",;\t|"), quoting=quoting, lineterminator=ending).writerows(rows)
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    assert to_value_lists(read_content(gzip.compress(data) if rng.random() < 0.3 else data)) == table


@pytest.mark.parametrize("seed", range(20))
def test_a_workbook_in_any_mix_of_forms_reads_back_equal(read_content, to_value_lists, seed):
    rng = random.Random(seed)
    table = generate_table(rng)
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in format_rows(table, rng, lambda value: rng.choice([value, str(value)])):
        book.active.append(row)
    book.save(file)
    assert to_value_lists(read_content(file.getvalue(), "table.xlsx")) == table


def test_every_damaged_file_ends_in_a_table_or_a_clear_error():
    fuzzer = Path(__file__).parents[2] / "benchmarks" / "fuzz_tables.py"
    process = subprocess.run([sys.executable, fuzzer, "--runs", "300"], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
