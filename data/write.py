"""CSV output that is safe to open in a spreadsheet."""

from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

FORMULA = r"^(?:\s*[-=+@]|[\t\r])"
# A spreadsheet runs none of these, and a leading apostrophe would spoil them as data.
SAFE_TEXT = r"^\s*(?:[-+]?(?:\d[\d.,]*|[.,]\d+)(?:[eE][-+]?\d+)?%?|[-+]+)\s*$"


def write_csv(table: pa.Table, target: Path | str | IO[bytes]) -> None:
    """Write UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    names = _escape_formulas(pa.array(table.column_names, pa.string())).to_pylist()
    pyarrow.csv.write_csv(pa.table([_escape_formulas(column) for column in table.columns], names), target)


def _escape_formulas(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return `column` with text that a spreadsheet would run as a formula escaped, and NaN as null."""
    arrow_type = column.type
    if pa.types.is_floating(arrow_type):
        column = column.cast(pa.float64()) if pa.types.is_float16(arrow_type) else column
        return pc.if_else(pc.is_nan(column), None, column)
    if pa.types.is_primitive(arrow_type) or pa.types.is_decimal(arrow_type):
        return column
    try:
        text = column.cast(pa.string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # lists, records and bytes
        text = pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())
    is_safe = pc.match_substring_regex(text, SAFE_TEXT)
    if pc.all(is_safe).as_py():
        return text
    is_formula = pc.and_not(pc.match_substring_regex(text, FORMULA), is_safe)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)
