"""Excel and OpenDocument workbooks: the choice of a sheet, and its cells."""

import pickle
import re
import subprocess
import sys
import zipfile
from contextlib import suppress
from copy import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from fitbrief.data import resource_limits, sheets
from fitbrief.data.cell_formats import read_cell_formats
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.grid import Grid, allocate_cells, as_text
from fitbrief.data.header import HEAD_ROWS, count_required_names, find_header, read_header
from fitbrief.data.options import ReadOptions

Sheet = list[list[Any]]


def read_workbook(path: Path, options: ReadOptions, keep_originals: bool) -> Grid:
    """Read one sheet of a workbook, filling vertically merged cells and converting percentage cells."""
    loaded = _load_sheets(path, options.sheet)
    name = _select_sheet({name: rows for name, (rows, _) in loaded.items()}, options)
    (rows, merges), conversion_log, merged_right = loaded[name], ConversionLog(), set[tuple[int, int]]()
    width, merged_cell_count = len(rows[0]), 0
    for (top, left), (bottom, right) in merges:
        if top < HEAD_ROWS:
            merged_right |= {(top, j) for j in range(left + 1, min(right + 1, width))}
        if left == right and top < len(rows) and left < width and rows[top][left] != "":
            for row in rows[top + 1 : bottom + 1]:
                row[left] = rows[top][left]
                merged_cell_count += 1
    cell_formats = read_cell_formats(path, name, len(rows), width)
    for i, j in cell_formats.percentages:
        if i < len(rows) and j < width and type(rows[i][j]) in (int, float):
            rows[i][j] = _format_percentage(rows[i][j], options.decimal or ".")
    header_index, header = read_header(_get_head_rows(rows, options), options, conversion_log, merged_right)
    body = rows[header_index + 1 :]
    cells = allocate_cells(len(body), width, transpose=options.transpose)
    grid = Grid(header, cells, conversion_log=conversion_log, sheet=name, first_row=header_index + 1)
    for j, column in enumerate(zip(*body, strict=True)):
        grid.cells[1:, j] = grid.encode_objects(j, column)
    conversion_log.add("merged_cells", merged_cell_count)
    conversion_log.add(
        "hidden_rows",
        sum(header_index < i < len(rows) and set(rows[i]) != {""} for i in cell_formats.hidden_rows),
    )
    if keep_originals:
        grid.originals = [
            pa.chunked_array([[as_text(row[j]) for row in body]], pa.string()) for j in range(width)
        ]
    return grid


def _format_percentage(fraction: float, mark: str) -> str:
    """Format `fraction` as an unrounded percentage. A fourth decimal distinguishes 1.234 from 1,234."""
    return re.sub(r"(\.\d{3})$", r"\g<1>0", f"{100 * fraction:.14g}").replace(".", mark) + "%"


def _load_sheets(path: Path, sheet: str | None) -> dict[str, tuple[Sheet, list[sheets.Merge]]]:
    """Parse the named sheet, or all visible ones, in a subprocess with a memory limit."""
    compressed_bytes = decompressed_bytes = path.stat().st_size
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            decompressed_bytes = sum(member.file_size for member in archive.infolist())
    resource_limits.check_decompressed_size(
        decompressed_bytes, compressed_bytes, resource_limits.MAX_WORKBOOK_BYTES
    )
    limits = (
        resource_limits.MAX_WORKBOOK_CELLS,
        min(
            resource_limits.get_available_memory(),
            resource_limits.estimate_workbook_memory(decompressed_bytes),
        ),
    )
    command = [sys.executable, "-P", sheets.__file__, str(path), sheet or "", *map(str, limits)]
    process = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if process.returncode == sheets.PASSWORD:
        raise InputError("The workbook has a password. Save a copy without one.")
    if process.returncode == sheets.TOO_LARGE or re.search(
        b"memory allocation|limit exceeded", process.stderr
    ):
        raise InputError(
            f"The workbook is damaged, or spans more than the memory or the limit of {limits[0]:,} cells. "
            "Delete any stray cells far from the table, or save the sheet as CSV."
        )
    if process.returncode:
        raise InputError(
            "The file is damaged or is no workbook. Unpack a zip archive, unless it holds just one text file."
        )
    names, loaded = pickle.loads(process.stdout)
    if sheet and not loaded:
        raise make_unknown_name_error("sheet", sheet, names)
    return dict(loaded)


def _get_head_rows(rows: Sheet, options: ReadOptions) -> list[list[str]]:
    return [list(map(as_text, row)) for row in rows[: max(HEAD_ROWS, options.header_row or 0)]]


def _select_sheet(loaded: dict[str, Sheet], options: ReadOptions) -> str:
    """Return the name of the only sheet with a table, or the only one with the `options.required_columns` columns."""

    def score_sheet(rows: Sheet) -> tuple[int, int, bool]:
        """Rank required names in the header above those elsewhere, since a codebook lists them in a column."""
        head = _get_head_rows(rows, options)
        multi_cell_rows = [row for row in head if sum(map(bool, row)) > 1]
        name_rows, header_match_count = (
            [[row[0] for row in multi_cell_rows]] if options.transpose else multi_cell_rows,
            0,
        )
        with suppress(InputError):
            header = head[find_header(head, replace(options, required_columns=()))]
            header_match_count = 0 if options.transpose else count_required_names(header, options)
        return (
            header_match_count,
            max((count_required_names(row, options) for row in name_rows), default=0),
            len(multi_cell_rows) > 2,
        )

    scores = {name: score_sheet(rows) for name, rows in loaded.items() if rows}
    if not scores:
        raise InputError("The sheet is empty." if options.sheet else "The workbook is empty.")
    best = [name for name in scores if scores[name] == max(scores.values())]
    if len(best) > 1:
        listing = ", ".join(f'"{name}"' for name in best[:20])
        raise InputError(f"Several sheets could hold the table: {listing}. Choose one with --sheet.")
    return best[0]
