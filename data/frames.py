"""Sources whose columns have types already: DataFrames and Parquet files."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fitbrief.data.arrays import Floats
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError
from fitbrief.data.grid import MAX_EXACT_INTEGER, Grid, allocate_cells, as_text, iter_column_chunks
from fitbrief.data.options import ReadOptions

# Columns are copied this many at a time at least, as single ones are slow to write across a transposed grid.
MIN_CHUNK_COLUMNS = 16


def as_pandas(frame: object) -> pd.DataFrame:
    """Return `frame` as pandas. It may be any table with Arrow's C stream interface: polars, PyArrow, DuckDB."""
    if isinstance(frame, pd.DataFrame):
        return frame
    try:
        table = pa.RecordBatchReader.from_stream(frame).read_all()
    except TypeError, pa.ArrowInvalid:
        raise InputError(
            f"Give a file's path, a pandas DataFrame or an Arrow-compatible one, not a {type(frame).__name__}."
        ) from None
    # polars' categories are unsigned indices into string views, which PyArrow cannot hand to pandas.
    dictionary_type = pa.dictionary(pa.int32(), pa.large_string())
    columns = [c.cast(dictionary_type) if pa.types.is_dictionary(c.type) else c for c in table.columns]
    converted: pd.DataFrame = pa.table(columns, table.column_names).to_pandas()
    return converted


def read_frame(frame: pd.DataFrame, options: ReadOptions, keep_originals: bool) -> Grid:
    """Copy a DataFrame into a grid. A named index becomes a column, and categories keep their order."""
    frame = as_pandas(frame)
    named_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    has_variable_index = options.transpose and frame.shape[1] > 0 and frame.dtypes.iloc[0].kind in "fiu"
    if named_index or has_variable_index:
        names = [name or "" for name in frame.index.names]
        frame = frame.reset_index(allow_duplicates=True, names=names)
    header = [" ".join(map(as_text, n)) if isinstance(n, tuple) else as_text(n) for n in frame.columns]
    grid = Grid(header, allocate_cells(*frame.shape, transpose=options.transpose), has_free_layout=False)
    is_float = np.array([isinstance(dtype, np.dtype) and dtype.kind == "f" for dtype in frame.dtypes], bool)
    float_indices = np.flatnonzero(is_float)
    for chunk in iter_column_chunks(len(frame), len(float_indices)):
        grid.cells[1:, float_indices[chunk]] = _clear_nan_payloads(
            frame.iloc[:, float_indices[chunk]].to_numpy(np.float64)
        )
    for j in range(len(header)) if keep_originals else np.flatnonzero(~is_float).tolist():
        series = frame.iloc[:, j]
        column = _to_arrow(series)
        if column is None:
            objects = series.astype(object).where(series.notna(), None).tolist()
            grid.cells[1:, j] = grid.encode_objects(j, objects)
            column = pa.chunked_array([list(map(as_text, objects))], pa.string())
        elif not is_float[j]:
            grid.cells[1:, j] = _encode_arrow_column(grid, j, column)
        if keep_originals:
            grid.originals.append(column)
    return grid


def read_parquet(path: Path, options: ReadOptions, keep_originals: bool) -> Grid:
    """Read a Parquet file into a grid, in chunks of columns, with any pandas index first."""
    with pq.ParquetFile(path) as file:
        schema, row_count = file.schema_arrow, file.metadata.num_rows
        names = schema.names
        if len(set(names)) < len(names):
            raise InputError("Two columns of the Parquet file have the same name. Rename one.")
        # pandas stores its index last, but that is where a transposed table keeps its names.
        index = []
        with suppress(ValueError, KeyError, TypeError):
            index = [name for name in schema.pandas_metadata["index_columns"] if name in names]
        names = index + [name for name in names if name not in index]
        header = ["" if name.startswith("__index_level_") else name for name in names]
        grid = Grid(
            header, allocate_cells(row_count, len(names), transpose=options.transpose), has_free_layout=False
        )
        for chunk in iter_column_chunks(row_count, len(names), MIN_CHUNK_COLUMNS if options.transpose else 1):
            table = file.read(names[chunk])
            table.validate(full=True)
            columns = [table.column(name) for name in names[chunk]]
            cells = [_encode_arrow_column(grid, j, column) for j, column in enumerate(columns, chunk.start)]
            grid.cells[1:, chunk] = np.stack(cells).T
            grid.originals += columns if keep_originals else []
    return grid


def apply_value_labels(
    codes: pd.Series[Any], labels: Mapping[Any, str], conversion_log: ConversionLog
) -> pd.Series[Any]:
    """Return `codes` as categories in code order if every observed code has a label, and otherwise unchanged."""
    observed_codes = codes[codes.notna() & (codes != "")]
    labelled_codes = observed_codes[observed_codes.isin(list(labels))]
    if labelled_codes.empty:
        return codes
    example = f"{as_text(labelled_codes.iloc[0])} = {labels[labelled_codes.iloc[0]]}"
    if len(labelled_codes) < len(observed_codes):
        conversion_log.add("partly_labelled", len(labelled_codes), str(codes.name), example)
        return codes
    conversion_log.add("value_labels", len(labelled_codes), str(codes.name), example)
    levels = list(dict.fromkeys(labels[code] for code in sorted(set(labelled_codes))))
    return pd.Series(pd.Categorical(codes.map(labels), levels), codes.index, name=codes.name)


def _to_arrow(series: pd.Series[Any]) -> pa.ChunkedArray | None:
    """Convert `series` to Arrow, or return None if its objects are mixed or unsupported."""
    if series.dtype == object or isinstance(series.dtype, pd.PeriodDtype | pd.IntervalDtype):
        return None
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = pa.array([as_text(level) for level in series.cat.categories], pa.string())
        codes = series.cat.codes.to_numpy()
        indices = pa.array(codes, mask=codes < 0)
        return pa.chunked_array([pa.DictionaryArray.from_arrays(indices, levels, ordered=series.cat.ordered)])
    try:
        return pa.chunked_array(pa.table({"": pa.array(series, from_pandas=True)}).column(0))
    except pa.ArrowException, TypeError, ValueError:
        return None


def _clear_nan_payloads(values: Floats) -> Floats:
    """Replace each NaN by the canonical one. R's NA has a payload, which a grid would read as a string id."""
    return np.where(np.isnan(values), np.nan, values)


def _encode_arrow_column(grid: Grid, j: int, column: pa.ChunkedArray) -> Floats:
    """Return Arrow `column` as grid cells, interning its strings and recording any level order at index `j`."""
    arrow_type = column.type
    if pa.types.is_dictionary(arrow_type):
        column = column.unify_dictionaries().combine_chunks()
        levels = [as_text(level).strip() for level in column.dictionary.to_pylist()]
        grid.level_orders[j] = levels
        if arrow_type.ordered:
            grid.ordered_columns.add(j)
        return grid.strings.add(pa.array(levels, pa.string()).take(column.indices))
    if pa.types.is_boolean(arrow_type):
        return grid.strings.add(pc.if_else(column, "True", "False").combine_chunks())
    if pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type):
        values = _clear_nan_payloads(column.cast(pa.float64(), safe=False).to_numpy())
        if pa.types.is_floating(arrow_type) or not (np.abs(values) >= MAX_EXACT_INTEGER).any():
            return values
    try:
        if not pa.types.is_duration(arrow_type):
            return grid.strings.add(column.cast(pa.large_string()).combine_chunks())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:
        pass
    return grid.encode_objects(j, column.to_pylist())
