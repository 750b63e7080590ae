"""Options that override the reader's detection."""

from dataclasses import dataclass
from typing import Literal

DecimalMark = Literal[".", ","]


@dataclass(frozen=True)
class ReadOptions:
    """Each field up to `transpose` is the command-line flag of the same name. None means "detect"."""

    sheet: str | None = None
    header_row: int | None = None  # counted from 1, as a spreadsheet shows it
    separator: str | None = None
    encoding: str | None = None
    decimal: DecimalMark | None = None
    categorical: tuple[str, ...] = ()  # columns to read as labels
    numeric: tuple[str, ...] = ()  # columns to read as numbers
    keep_text: tuple[str, ...] = ()  # strings such as NA that are levels, and not missing
    missing_text: tuple[str, ...] = ()  # more codes for a missing value, such as -999
    transpose: bool = False  # the variables are rows
    # names that the caller needs: a hint for the sheet and the header row
    required_columns: tuple[str, ...] = ()
    # Leave ambiguous numbers as unreadable cells and allow mixed units, for a caller that checks each cell.
    defer_cell_errors: bool = False
