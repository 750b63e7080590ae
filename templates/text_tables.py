"""`TextTable`, a header with rows of formatted cells, and the functions that lay one out."""

import math
import re
from collections.abc import Iterable, Mapping

from fitbrief.templates.numbers import align_decimal_points, format_exact, format_significant
lazy from fitbrief.analyses.model.formula import Formula
lazy from fitbrief.analyses.validation.evaluation import Subgroup

TextTable = tuple[list[str], list[list[str]]]


def drop_columns(drop_flags: Mapping[str, object], header: list[str], rows: list[list[str]]) -> TextTable:
    """Return the table without the columns whose name is truthy in `drop_flags`. The first column is always kept."""
    kept_indices = [j for j, name in enumerate(header) if j == 0 or not drop_flags.get(name)]
    return [header[j] for j in kept_indices], [[row[j] for j in kept_indices] for row in rows]


def format_coefficients(formula: Formula, digits: int) -> list[str]:
    """Format the intercept and coefficients of `formula` to `digits` significant digits, aligned at the
    decimal point.
    """
    return align_decimal_points(
        [format_exact(value, digits) for value in (formula.intercept, *formula.coefficients)]
    )


def split_table(table: TextTable, key_column_count: int, max_columns: int) -> list[TextTable]:
    """Split `table` into tables of similar width, each with the first `key_column_count` columns and up to
    `max_columns` others.
    """
    (header, rows), column_count = table, len(table[0]) - key_column_count
    chunk_width = math.ceil(column_count / math.ceil(column_count / max_columns))
    return [
        (
            header[:key_column_count] + header[j : j + chunk_width],
            [row[:key_column_count] + row[j : j + chunk_width] for row in rows],
        )
        for j in range(key_column_count, len(header), chunk_width)
    ]


def pack_pairs(header: list[str], pairs: Iterable[tuple[str, str]]) -> TextTable:
    """Return a six-column table with three of `pairs` per row, and the two-column `header` repeated."""
    cells = [cell for pair in pairs for cell in pair]
    return header * 3, [(cells + [""] * 4)[k : k + 6] for k in range(0, len(cells), 6)]


def format_range(low: float, high: float) -> str:
    """Return "low to high" to three significant digits, or one number if both round to the same text."""
    texts = [format_significant(low), format_significant(high)]
    if "," in "".join(texts):  # then neither end is a year, which would have no separator
        texts = [re.sub(r"^(\d)(\d{3})$", r"\1,\2", text) for text in texts]
    return " to ".join(dict.fromkeys(texts))


def format_subgroup_name(group: Subgroup) -> str:
    """Return the level of `group`, or its range if the column is numeric."""
    return format_range(group.low, group.high) if group.level is None else group.level
