"""Writing a table as CSV."""

import codecs
import io
import re
from collections.abc import Sequence

lazy import pyarrow as pa

lazy from fitbrief.data.write import write_csv

NUMBER_PATTERN = r"[+−-]?\d[\d,]*(?:\.\d+)?(?:\s×\s10[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+)?%?"
BOUNDED_PATTERN = rf"[<>]?{NUMBER_PATTERN}|∞"
CELL_PATTERN = re.compile(
    rf"(?P<value>{BOUNDED_PATTERN})?\s*"
    rf"(?:\(?(?P<low>{BOUNDED_PATTERN}) to (?P<high>{BOUNDED_PATTERN})\)?|\((?P<second>{BOUNDED_PATTERN})\))?"
)
PART_SUFFIXES = frozendict(value="", low=", low", high=", high", second=", in brackets")
TO_ASCII_NUMBER = str.maketrans("−⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "--0123456789", ",+")


def split_numeric_columns(
    header: Sequence[str], rows: Sequence[Sequence[str]], text_column_count: int
) -> tuple[list[str], list[list[str]]]:
    """Return a displayed table with one plain number in each cell after the first `text_column_count` columns.

    "2.01 (1.74 to 2.31)" becomes three columns, and "27 (9%)" two. A percent sign that a whole column shares moves to
    its header. Other text stays in the first of a cell's columns.
    """
    columns = [(name, [row[j] for row in rows]) for j, name in enumerate(header)]
    result = columns[:text_column_count]
    for name, cells in columns[text_column_count:]:
        parsed_cells = [_parse_cell(cell) for cell in cells]
        parts = [part for part in PART_SUFFIXES if any(part in cell for cell in parsed_cells)] or ["value"]
        for part in parts:
            texts, title = [cell.get(part, "") for cell in parsed_cells], name + PART_SUFFIXES[part]
            if any(texts) and all(re.fullmatch(r"[<>]?[\d.e-]+%", text) for text in texts if text):
                texts, title = [text.removesuffix("%") for text in texts], f"{title} (%)"
            result.append((title, texts))
    return [name for name, _ in result], [[cells[i] for _, cells in result] for i in range(len(rows))]


def _parse_cell(cell: str) -> dict[str, str]:
    """Return the numbers of `cell` by their group in CELL_PATTERN, or else its text as "value". A dash is empty."""
    if cell in ("", "–"):
        return {}
    if not (match := CELL_PATTERN.fullmatch(cell)) or (match["value"] and match["low"] and "(" not in cell):
        match = CELL_PATTERN.fullmatch(f"({cell})")  # a bare range, whose first digits are no value
    if not match:
        return {"value": cell}
    return {
        part: re.sub(r"\s×\s10", "e", text).translate(TO_ASCII_NUMBER)
        for part, text in match.groupdict().items()
        if text
    }


def encode_csv(header: Sequence[str], rows: Sequence[Sequence[object]]) -> bytes:
    """Return `header` and `rows` as UTF-8 CSV with a byte order mark."""
    stream = io.BytesIO()
    stream.write(codecs.BOM_UTF8)  # or Excel takes it for the local encoding
    write_csv(pa.table([[row[j] for row in rows] for j in range(len(header))], list(header)), stream)
    return stream.getvalue()
