"""The untyped cells of any source.

A grid is the float matrix that becomes the table, so a large file needs no second copy. A number is stored as
itself and an empty cell as NaN. Any other text is interned in a `StringPool`, and its cell holds a NaN whose
payload is the string's id.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fitbrief.data.arrays import Floats, Mask
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.numbers import DecimalConvention, format_number
from fitbrief.data.resource_limits import check_shape

EMPTY = 0x7FF8_0000_0000_0000  # the bits of NaN; string id k is EMPTY + k
CHUNK_CELLS = 2_000_000  # bounds the temporary arrays
MAX_EXACT_INTEGER = 2**53  # a larger integer, such as a barcode, would lose digits as a float


class StringPool:
    """Interned strings, indexed by id. Id 0 is the empty cell."""

    def __init__(self) -> None:
        self._parts = [pa.array([""], pa.large_string())]
        self._count = 1

    def add(self, text: pa.Array) -> Floats:
        """Intern the trimmed strings of `text`, and return cells that hold their ids as NaN payloads."""
        encoded = pc.utf8_trim(text.fill_null(""), " \t\r\n\xa0\u2009\u202f\u3000\u200b\ufeff\x1a")
        encoded = encoded.dictionary_encode()
        strings = encoded.dictionary.cast(pa.large_string())
        string_ids = np.where(
            pc.binary_length(strings).to_numpy() > 0, self._count + np.arange(len(strings)), 0
        )
        self._parts.append(strings)
        self._count += len(strings)
        cells: Floats = (string_ids + EMPTY).view(np.float64)[encoded.indices.to_numpy()]
        return cells

    def add_objects(self, objects: Sequence[Any]) -> Floats:
        """Return cells for Python objects: numbers as themselves, durations in hours, and others as strings."""
        cells = np.array([value if type(value) is float else _to_number(value) for value in objects])
        non_numeric_indices = np.flatnonzero(np.isnan(cells))
        cells[non_numeric_indices] = self.add(
            pa.array([as_text(objects[i]) for i in non_numeric_indices.tolist()], pa.large_string())
        )
        return cells

    @property
    def text(self) -> pa.Array:
        """All interned strings as one Arrow array, indexed by string id."""
        if len(self._parts) > 1:
            self._parts = [pa.concat_arrays(self._parts)]
        return self._parts[0]

    def to_text(self, cells: Floats) -> list[str]:
        """Return the text of each of `cells`: its string, its formatted number, or "" if it is empty."""
        strings = self.text.take(get_string_ids(cells)).to_pylist()
        return [
            string if number != number else format_number(number)
            for string, number in zip(strings, cells.tolist(), strict=True)
        ]


@dataclass
class Grid:
    """Row 0 of `cells` is spare, for the header of a table that is to be transposed."""

    header: list[str]
    cells: Floats
    strings: StringPool = field(default_factory=StringPool)
    conversion_log: ConversionLog = field(default_factory=ConversionLog)
    sheet: str = ""
    convention: DecimalConvention | None = None  # known already where text was read as numbers
    # Whether the source may have notes, totals and empty rows, as text and spreadsheets may.
    has_free_layout: bool = True
    first_row: int = 1  # the header's row in the file
    lengths: NDArray[np.int8] | None = None  # -1 for rows of text that end early, 1 for those that overrun
    level_orders: dict[int, list[str]] = field(default_factory=dict)
    ordered_columns: set[int] = field(default_factory=set)  # whose levels are declared to be an ordinal scale
    labels: dict[int, str] = field(default_factory=dict)
    units: dict[int, str] = field(default_factory=dict)
    durations: dict[int, int] = field(default_factory=dict)  # how many cells of a column were made hours
    originals: list[pa.ChunkedArray] = field(default_factory=list)  # by column, without row 0

    def encode_objects(self, j: int, objects: Sequence[Any]) -> Floats:
        """Return the cells of column `j` for Python `objects`, and record how many are durations."""
        if count := sum(isinstance(value, timedelta) for value in objects):
            self.durations[j] = count
        return self.strings.add_objects(objects)


def allocate_cells(row_count: int, column_count: int, *, transpose: bool) -> Floats:
    """Allocate cells for a header and `row_count` rows, with each variable contiguous in memory."""
    check_shape(row_count, column_count)
    cells = np.empty((row_count + 1, column_count), order="C" if transpose else "F")
    cells[0] = np.nan
    return cells


def get_string_ids(cells: Floats) -> NDArray[np.int64]:
    """Return each cell's string id, which is 0 for a number or an empty cell."""
    return np.maximum(cells.view(np.int64), EMPTY) - EMPTY


def is_filled(cells: Floats) -> Mask:
    """Return a mask of the cells that hold a number or a string."""
    filled: Mask = cells.view(np.int64) != EMPTY
    return filled


def iter_column_chunks(row_count: int, column_count: int, min_width: int = 1) -> Iterator[slice]:
    """Yield column slices of about `CHUNK_CELLS` cells, and at least `min_width` columns."""
    step = max(min_width, CHUNK_CELLS // max(1, row_count))
    return (slice(start, min(start + step, column_count)) for start in range(0, column_count, step))


def compact_cells(cells: Floats, row_mask: Mask, column_mask: Mask) -> Floats:
    """Return the masked rows and columns as a column-major matrix that reuses, and overwrites, `cells`."""
    cells = np.asfortranarray(cells) if cells.base is None else cells
    base_array = cells if cells.base is None else cells.base
    buffer = base_array.ravel(order="K")
    kept_rows, kept_columns = np.flatnonzero(row_mask), np.flatnonzero(column_mask)
    row_count = len(kept_rows)
    is_contiguous = row_count and kept_rows[-1] - kept_rows[0] + 1 == row_count
    row_selector = slice(kept_rows[0], kept_rows[-1] + 1) if is_contiguous else kept_rows
    # Cells only move towards the start, so a chunk never overwrites one that is still to be read.
    for chunk in iter_column_chunks(row_count, len(kept_columns)):
        buffer[chunk.start * row_count : chunk.stop * row_count] = cells.T[kept_columns[chunk]][
            :, row_selector
        ].ravel()
    return buffer[: row_count * len(kept_columns)].reshape((row_count, len(kept_columns)), order="F")


def as_text(value: object) -> str:
    """Return a cell value as valid Unicode text, which is empty for None and NaN."""
    if isinstance(value, float | np.floating):
        return "" if np.isnan(value) else format_number(float(value))
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return "" if value is None else str(value).encode(errors="replace").decode()


def _to_number(value: object) -> float:
    """Return `value` as a float (a timedelta in hours); NaN for text, booleans and integers too large to be exact."""
    if isinstance(value, str | bool):
        return np.nan
    if isinstance(value, timedelta):
        return value / timedelta(hours=1)
    if isinstance(value, int | np.integer):
        return float(value) if abs(int(value)) < MAX_EXACT_INTEGER else np.nan
    return float(value) if isinstance(value, float | np.floating | Decimal) else np.nan
