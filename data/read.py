"""Any file or DataFrame to a typed table: cells (`grid`), then rows (`formula_layout`), then types (`columns`)."""

import os
import zipfile
import zlib
from copy import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from fitbrief.data.arrays import Mask
from fitbrief.data.columns import ColumnTypeInferrer
from fitbrief.data.delimited import read_delimited
from fitbrief.data.errors import DAMAGED, FitbriefError, InputError, MachineError
from fitbrief.data.grid import Grid, compact_cells
from fitbrief.data.header import make_unique_names
from fitbrief.data.layout import Layout, find_layout
from fitbrief.data.options import ReadOptions
from fitbrief.data.table import Table, clean_text, normalise_name
from fitbrief.data.text_file import list_zip_members
from fitbrief.data.token_types import StringTypes
lazy from fitbrief.data.arff import read_arff
lazy from fitbrief.data.frames import read_frame, read_parquet
lazy from fitbrief.data.r_files import read_r_file
lazy from fitbrief.data.stats_files import read_stats_file
lazy from fitbrief.data.workbook import read_workbook

__all__ = ["ReadOptions", "read_cells", "read_table"]

DEFAULTS = ReadOptions()
WORKBOOK_MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
STATS_FILES = {
    ".dta": "dta",
    ".sav": "sav",
    ".zsav": "sav",
    ".por": "por",
    ".sas7bdat": "sas7bdat",
    ".xpt": "xport",
}
R_SUFFIXES = (".rds", ".rdata", ".rda")
CORRUPTION_ERRORS = (OSError, EOFError, UnicodeError, zlib.error, zipfile.BadZipFile, pa.ArrowException)
SAMPLE_COLUMN = "sample"  # holds the header of a transposed file


def read_table(source: Path | pd.DataFrame, options: ReadOptions = DEFAULTS) -> Table:
    """Read a file or a DataFrame into a typed table.

    Parameters
    ----------
    source : Path or DataFrame
        A text, workbook, Parquet, Stata, SPSS, SAS, R or ARFF file, or a pandas or Arrow-compatible frame.
    options : ReadOptions
        Overrides for what is otherwise detected.

    Raises
    ------
    InputError
        If the source is invalid or ambiguous. The message names the option that resolves an ambiguity.
    MachineError
        If the table does not fit in memory.
    """
    return _read_source(source, options, keep_originals=False)[1]


def read_cells(source: Path | pd.DataFrame, options: ReadOptions = DEFAULTS) -> tuple[pa.Table, Table]:
    """Read a source as `read_table` does, and also keep its original cells.

    Returns
    -------
    originals : pyarrow.Table
        Every column of the data rows, unconverted.
    table : Table
        The same rows, typed, with only the `options.required_columns` columns if any are named.
    """
    return _read_source(source, options, keep_originals=True)


def _read_source(
    source: Path | pd.DataFrame, options: ReadOptions, keep_originals: bool
) -> tuple[pa.Table, Table]:
    """Read a path or data frame; return its original cells and its typed table. Errors name the file."""
    if options.decimal not in (None, ".", ","):
        raise InputError(f'--decimal takes "." or ",", not "{options.decimal}".')
    if not isinstance(source, str | os.PathLike):
        return _make_table(read_frame(source, options, keep_originals), options, keep_originals)
    path = Path(source)
    try:
        return _make_table(_read_file(path, options, keep_originals), options, keep_originals)
    except FitbriefError as error:
        raise type(error)(f"{path.name}: {error}") from None
    except MemoryError:
        raise MachineError(f"{path.name}: There is not enough memory to read the file.") from None


def _read_file(path: Path, options: ReadOptions, keep_originals: bool) -> Grid:
    """Read `path` into a grid, with the reader that its magic bytes or suffix select."""
    try:
        if not path.is_file():
            raise InputError("This is a folder or a device." if path.exists() else "There is no such file.")
        with path.open("rb") as file:
            magic = file.read(4)
    except OSError as error:
        raise InputError(f"The file cannot be opened: {error.strerror}.") from None
    try:
        if magic in WORKBOOK_MAGIC and not _is_zipped_text(path):
            return read_workbook(path, options, keep_originals)
        if file_type := STATS_FILES.get(path.suffix.lower()):
            return read_stats_file(path, options, keep_originals, file_type=file_type)
        if path.suffix.lower() in R_SUFFIXES:
            return read_r_file(path, options, keep_originals)
        if path.name.lower().endswith((".arff", ".arff.gz")):
            return read_arff(path, options, keep_originals)
        return (read_parquet if magic == b"PAR1" else read_delimited)(path, options, keep_originals)
    except MemoryError:
        raise
    except CORRUPTION_ERRORS as error:
        raise InputError(DAMAGED) from error


def _is_zipped_text(path: Path) -> bool:
    """Return whether `path` is a zip archive of exactly one member, with a text suffix or none."""
    names = list_zip_members(path) if zipfile.is_zipfile(path) else []
    return len(names) == 1 and Path(names[0]).suffix.lower() in ("", ".csv", ".tsv", ".tab", ".txt", ".dat")


def _make_table(grid: Grid, options: ReadOptions, keep_originals: bool) -> tuple[pa.Table, Table]:
    """Detect `grid`'s layout and infer its column types; return its original cells and its typed table."""
    if options.transpose and grid.header:
        # The header becomes a column, so its strings must be interned before they are classified.
        ids = grid.strings.add(pa.array(grid.header, pa.string()))
    string_types = StringTypes(grid, options)
    layout = find_layout(grid, string_types, options.transpose)
    if not layout.columns.any():
        raise InputError("The table has no columns.")
    if not layout.rows.any():
        raise InputError("The table has a header but no rows.")
    if options.transpose:
        grid.cells[0] = ids
        grid, layout = _transpose_grid(grid, layout)

    column_indices = np.flatnonzero(layout.columns).tolist()
    names = make_unique_names([grid.header[j] for j in column_indices], grid.conversion_log)
    originals = (
        pa.table([grid.originals[j] for j in column_indices], names) if keep_originals else pa.table({})
    )
    if keep_originals:
        originals = _filter_rows(originals, layout.rows[1:])
        if required_names := set(map(normalise_name, options.required_columns)):
            layout.columns[column_indices] = [normalise_name(name) in required_names for name in names]
            names = [name for name in names if normalise_name(name) in required_names]
            column_indices = np.flatnonzero(layout.columns).tolist()

    values = compact_cells(grid.cells, layout.rows, layout.columns)
    level_orders = {k: grid.level_orders[j] for k, j in enumerate(column_indices) if j in grid.level_orders}
    type_inferrer = ColumnTypeInferrer(string_types, options, grid.conversion_log)
    columns = type_inferrer.convert_columns(values, names, level_orders)
    for k, j in enumerate(column_indices):
        if j in grid.durations:
            grid.conversion_log.add("durations", grid.durations[j], names[k])
        unit, label = (
            "h" if j in grid.durations else grid.units.get(j) or layout.units.get(j),
            grid.labels.get(j),
        )
        if j in grid.ordered_columns:
            columns[k] = replace(columns[k], ordered=True)
        if unit or label:
            columns[k] = replace(
                columns[k], unit=clean_text(unit or columns[k].unit), label=clean_text(label or "")
            )
    table = Table(
        values,
        tuple(columns),
        type_inferrer.limits,
        type_inferrer.unreadable,
        grid.conversion_log.get_entries(),
        grid.sheet,
    )
    return originals, table


def _filter_rows(table: pa.Table, rows: Mask) -> pa.Table:
    return table if rows.all() else table.filter(rows)


def _transpose_grid(grid: Grid, layout: Layout) -> tuple[Grid, Layout]:
    """Transpose the grid: its first column becomes the header, and its header the first column."""
    first = int(layout.columns.argmax())
    samples, variables = layout.columns.copy(), layout.rows.copy()
    samples[first], variables[0] = False, True
    if not samples.any():
        raise InputError("With --transpose the first column names the variables, and there is no other.")
    header = [SAMPLE_COLUMN, *grid.strings.to_text(grid.cells[1:, first])]
    originals = []
    if grid.originals:
        text = pa.chunked_array([c for column in grid.originals for c in column.cast(pa.string()).chunks])
        text, starts = text.combine_chunks(), np.arange(1, len(samples)) * (len(header) - 1)
        originals = [pa.array(grid.header[1:]), *(text.take(starts + i) for i in range(len(header) - 1))]
    grid.conversion_log.add("transposed", int(variables.sum()) - 1)
    grid.conversion_log.add_total("durations", sum(grid.durations.values()), "")
    transposed_grid = replace(
        grid,
        header=header,
        cells=grid.cells.T,
        originals=originals,
        level_orders={},
        ordered_columns=set(),
        labels={},
        units={},
        durations={},
    )
    return transposed_grid, Layout(samples, variables, {})
