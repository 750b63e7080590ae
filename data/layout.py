"""Separates a table's data rows from its unit rows, empty rows, totals and footnotes."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from fitbrief.data.arrays import Mask
from fitbrief.data.errors import InputError
from fitbrief.data.grid import Grid, get_string_ids, is_filled, iter_column_chunks
from fitbrief.data.header import HEAD_COLUMNS, HEAD_ROWS, MISSING_VALUE, NOTE, is_units_row
from fitbrief.data.table import ConversionCode, normalise_name
from fitbrief.data.token_types import StringTypes

MAX_NOTE_ROWS = 100
MAX_GAPS = 20  # more runs of empty rows than this separate groups of rows, not tables
MAX_SUBHEADERS = 3
MAX_UNIT_TOKENS = 4  # "beats per minute"
MAX_UNIT_LENGTH = 7  # on average: a full row of longer texts holds labels
NO_UNIT = re.compile(r"^[(\[]?[-–—/=_ ]*[)\]]?$")
SUMMARY = re.compile(
    r"(?i)^(?:(?:grand |sub)?totals?|sum|summe|gesamt|mean|average|avg|median|sd|sem|std\.? ?dev\.?|stdev"
    r"|min|max|minimum|maximum|count)(?: ?\(.*\))?:?$"
)


@dataclass(frozen=True)
class Layout:
    """Masks of the grid's data rows and columns, and the units by column index."""

    rows: Mask
    columns: Mask
    units: dict[int, str]


def find_layout(grid: Grid, string_types: StringTypes, transpose: bool) -> Layout:
    """Find the data rows and columns of `grid`, logging each row that is dropped.

    Raises
    ------
    InputError
        If the grid holds a second table, or a row is longer than the header.
    """
    height, width = grid.cells.shape
    rows = np.arange(height) > 0
    if not grid.has_free_layout:
        return Layout(rows, np.ones(width, bool), {})

    filled = np.zeros(height, bool)
    for chunk in iter_column_chunks(height, width):
        filled |= is_filled(grid.cells[:, chunk]).any(axis=1)
    rows &= filled
    _drop_rows(grid, rows, "repeated_headers", _find_repeated_headers(grid))
    if rows.sum() > 1:
        _drop_notes(grid, rows, filled, string_types, transpose)
    units = {} if transpose else _read_subheaders(grid, rows, string_types)
    is_interior = np.logical_or.accumulate(rows) & np.logical_or.accumulate(rows[::-1])[::-1]
    if width == 1:  # here an empty line is the only way to write an empty cell
        rows |= is_interior & ~filled
    grid.conversion_log.add("empty_rows", np.sum(is_interior & ~filled & ~rows).item())
    if not transpose:
        _check_one_table(grid, rows, filled, string_types)
    _check_lengths(grid, rows)

    columns = np.array([bool(name.strip()) for name in grid.header])
    for j in np.flatnonzero(~columns):
        columns[j] = is_filled(grid.cells[:, j])[rows].any()
    grid.conversion_log.add("empty_columns", np.sum(~columns).item())
    return Layout(rows, columns, units)


def _drop_rows(grid: Grid, rows: Mask, code: ConversionCode, dropped: list[int]) -> None:
    """Clear the indices `dropped` in the mask `rows`, in place, and log them as conversion `code`."""
    if dropped:
        rows[dropped] = False
        cell_text = grid.strings.to_text(grid.cells[min(dropped), :HEAD_COLUMNS])
        grid.conversion_log.add(code, len(dropped), example=" ".join(filter(None, cell_text)))


def _check_one_table(grid: Grid, rows: Mask, filled: Mask, string_types: StringTypes) -> None:
    """Raise InputError for a second header after an empty row, whose rows would join the first table."""
    after_gap = np.flatnonzero(rows[2:] & ~filled[1:-1]) + 2
    if not 0 < len(after_gap) <= MAX_GAPS:
        return
    for row in np.union1d(after_gap, after_gap + 1).tolist():  # a title may come first
        if rows[row : row + 2].sum() == 2 and rows[:row].any():
            (numbers, below), (is_text, _) = _classify_cells(grid, np.array([row, row + 1]), string_types)
            names = grid.strings.to_text(grid.cells[row, :HEAD_COLUMNS][is_text])
            if (
                not numbers.any()
                and below.any()
                and is_text[below].all()
                and len(set(names)) == len(names) > 1
            ):
                raise InputError(
                    f"Row {grid.first_row + row} looks like the header of another table. Keep one table "
                    f"in the file, or choose the lower one with --header-row {grid.first_row + row}."
                )


def _check_lengths(grid: Grid, rows: Mask) -> None:
    """Raise InputError if any of `rows` has more cells than the header, and log those with fewer."""
    if grid.lengths is None:
        return
    for row in np.flatnonzero(rows & (grid.lengths > 0))[:1]:
        raise InputError(
            f"Row {grid.first_row + row} has more cells than the header in row {grid.first_row}. "
            "Put quotes around any cell that holds the separator, or check --separator and --header-row."
        )
    short = np.flatnonzero(rows & (grid.lengths < 0))
    if len(short) and len(grid.header) > 1:
        cell_text = grid.strings.to_text(grid.cells[short[0], :HEAD_COLUMNS])
        grid.conversion_log.add("short_rows", len(short), example=" ".join(filter(None, cell_text)))


def _find_repeated_headers(grid: Grid) -> list[int]:
    """Return the indices of the rows whose first `HEAD_COLUMNS` cells equal the header's."""
    header = [name.strip() for name in grid.header[:HEAD_COLUMNS]]
    named_columns = [j for j, name in enumerate(header) if name]
    if len(named_columns) < 2:
        return []
    matches_header = np.ones(len(grid.cells), bool)
    for j in named_columns[:2]:
        matches_header &= np.array(pc.equal(grid.strings.text, header[j]))[get_string_ids(grid.cells[:, j])]
    return [
        i
        for i in np.flatnonzero(matches_header).tolist()
        if grid.strings.to_text(grid.cells[i, :HEAD_COLUMNS]) == header
    ]


def _classify_cells(grid: Grid, row_indices: np.ndarray, string_types: StringTypes) -> tuple[Mask, Mask]:
    """Return masks of the numeric cells and the text cells in the given rows. Missing values are in neither."""
    cells = grid.cells[row_indices, :HEAD_COLUMNS]
    string_ids = get_string_ids(cells)
    numbers = ~np.isnan(cells) | string_types.readable[string_ids]
    return numbers, ~numbers & ~string_types.missing_if_numeric[string_ids] & ~string_types.failed_reading[
        string_ids
    ]


def _read_subheaders(grid: Grid, rows: Mask, string_types: StringTypes) -> dict[int, str]:
    """Clear leading rows of units, labels and dashes in the mask `rows`; return the units by column index."""
    units: dict[int, str] = {}
    head = np.flatnonzero(rows)[:HEAD_ROWS]
    numbers, is_text = _classify_cells(grid, head, string_types)
    cell_text = np.array(grid.strings.to_text(grid.cells[head, :HEAD_COLUMNS].ravel()), object).reshape(
        is_text.shape
    )
    for k, cells in enumerate(cell_text[:MAX_SUBHEADERS]):  # among units in brackets, (1) is not minus one
        if is_text[k].any() and all(cell.startswith(("(", "[")) or NO_UNIT.match(cell) for cell in cells):
            numbers[k] = False
    body = np.logical_or.accumulate(numbers.any(axis=1))
    numeric = numbers[body].sum(axis=0) > 4 * is_text[body].sum(axis=0)
    has_name = np.array([bool(name) for name in grid.header[:HEAD_COLUMNS]])
    for k, row in enumerate(head[:-1][:MAX_SUBHEADERS].tolist()):
        dashes = np.array([bool(NO_UNIT.match(cell)) for cell in cell_text[k]])
        is_label = is_text[k] & ~dashes
        numeric_column_text, in_text_column = cell_text[k, numeric & is_label].tolist(), is_label & ~numeric
        has_values = body[k] or (cell_text[k + 1 :, in_text_column] == cell_text[k, in_text_column]).any()
        is_data = has_values or not numeric_column_text
        is_rule_row = (
            dashes[0] and len(dashes) > 1 and numeric.any() and dashes[numeric].all() and not has_values
        )
        # The same string in every numeric column, with an id, is more likely a sample that "failed".
        is_varied = len(set(numeric_column_text)) > 1 or not (in_text_column.any() or is_label.all())
        is_prose = (
            not is_data and is_varied and is_label[has_name].all() and not is_units_row(numeric_column_text)
        )
        if _is_json(cell_text[k]) or is_rule_row:
            _drop_rows(grid, rows, "other_header_rows", [row])
        elif _is_json(cell_text[k + 1]) or (
            is_prose and np.mean(list(map(len, numeric_column_text))) > MAX_UNIT_LENGTH
        ):
            grid.labels = dict(enumerate(grid.strings.to_text(grid.cells[row])))
            _drop_rows(grid, rows, "labels_row", [row])
        elif is_data or units or max(len(cell.split()) for cell in numeric_column_text) > MAX_UNIT_TOKENS:
            break
        elif is_varied or is_units_row(numeric_column_text):
            for j, unit in enumerate(grid.strings.to_text(grid.cells[row])):
                if not NO_UNIT.match(unit) and not MISSING_VALUE.match(unit):
                    units[j] = re.sub(r"^[(\[](.*)[)\]]$", r"\1", unit)
            _drop_rows(grid, rows, "units_row", [row])
        else:
            break
    return units


def _is_json(cells: np.ndarray) -> bool:
    return len(cells) > 1 and all(cell.startswith('{"') for cell in cells)


def _drop_notes(grid: Grid, rows: Mask, filled: Mask, string_types: StringTypes, transpose: bool) -> None:
    """Clear trailing totals and footnotes in the mask `rows`, scanning from the bottom."""
    row_indices = np.flatnonzero(rows)
    body = row_indices[: min(HEAD_ROWS, (len(row_indices) + 1) // 2)]
    body_numbers, body_is_text = _classify_cells(grid, body, string_types)
    numeric = body_numbers.sum(axis=0) > body_is_text.sum(axis=0)
    median_cell_count = np.median(is_filled(grid.cells[body, :HEAD_COLUMNS]).sum(axis=1))
    summaries, notes = [], []
    for row in row_indices[: len(body) - 1 : -1][:MAX_NOTE_ROWS].tolist():
        (numbers,), (is_text,) = _classify_cells(grid, np.array([row]), string_types)
        present = is_filled(grid.cells[row, :HEAD_COLUMNS])
        j = int(present.argmax())
        (text,) = grid.strings.to_text(grid.cells[row, j : j + 1])
        column_text = grid.strings.to_text(grid.cells[body, j])
        is_legend = (
            present.sum() < median_cell_count and not numbers.any() and text.upper().startswith(("NA", "ND"))
        )
        if not (is_text[j] or (is_legend and is_text.any())) or normalise_name(text) in map(
            normalise_name, column_text
        ):
            break
        has_note_marker = NOTE.match(text) and not any(map(NOTE.match, column_text))
        is_prose = len(text.split()) > 1 + max(len(cell.split()) for cell in column_text)
        follows_gap = not filled[max(row - MAX_NOTE_ROWS, body[-1]) : row].all()
        is_sparse = present.sum() < median_cell_count
        if transpose and not is_sparse:  # a variable may have any name, and hold text
            break
        no_data = (is_legend or (is_text == present).all()) and (is_sparse or numeric.sum() > 1)
        # Max and Min are also names, so in a text column they must follow an empty row.
        is_summary = SUMMARY.match(text) and (
            numeric[j] or follows_gap or normalise_name(text) not in ("max", "min")
        )
        if is_summary and numbers.any() and is_text.sum() == 1:
            summaries.append(row)
        elif (no_data and (has_note_marker or is_prose or follows_gap or numeric[j])) or (
            has_note_marker and (not numbers.any() or follows_gap or is_sparse)
        ):
            notes.append(row)
        else:
            break
    _drop_rows(grid, rows, "summary_rows", summaries)
    _drop_rows(grid, rows, "footnote_rows", notes)
