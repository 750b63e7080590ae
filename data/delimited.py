"""CSV and other delimited text, read in blocks of characters so that cost does not depend on the shape."""

import csv
import io
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitbrief.data import numbers
from fitbrief.data.arrays import Floats
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError
from fitbrief.data.grid import MAX_EXACT_INTEGER, Grid, allocate_cells, is_filled
from fitbrief.data.header import HEAD_ROWS, read_header
from fitbrief.data.options import ReadOptions
from fitbrief.data.text_file import NOT_A_TABLE, count_lines, find_separator, open_text

BLOCK_CHARACTERS = 2**23
HEAD_CHARACTERS = 2**21
CONVENTION_CELLS = 20_000  # the decimal mark is judged by this many cells from the first block
DECIMAL_AMBIGUOUS_SEPARATORS = ";\t|"
NOT_DELIMITED = re.compile(r'(?i)\s*(?:<\?xml|<!doctype|<html|<table|%PDF|\[\s*[{\[]|\{\s*"|\{\\rtf)')


def read_delimited(path: Path, options: ReadOptions, keep_originals: bool) -> Grid:
    """Read a delimited text file, detecting the encoding, separator and header unless `options` gives them."""
    line_count, conversion_log = count_lines(path), ConversionLog()
    with open_text(path, options.encoding, conversion_log) as file:
        return _read_grid(file, line_count, options, keep_originals, conversion_log)


def _read_grid(
    file: IO[str], line_count: int, options: ReadOptions, keep_originals: bool, conversion_log: ConversionLog
) -> Grid:
    """Parse delimited text into a grid; the separator is from `options`, a "sep=" line or detection."""
    sample = file.read(HEAD_CHARACTERS).lstrip("\ufeff") + file.readline() + file.readline()
    if NOT_DELIMITED.match(sample):
        raise InputError(NOT_A_TABLE)
    if "\0" in sample:
        raise InputError(f"{NOT_A_TABLE} If it is text, remove its NUL characters or check --encoding.")
    requested_separator = options.separator
    if declared := re.match(r'(?i)"?sep=(.)"?.*\n', sample):
        requested_separator, sample = requested_separator or declared[1], "\n" + sample[declared.end() :]
    separator = find_separator(sample, requested_separator)
    blocks = _read_blocks(sample, file, separator)
    first_block = next(blocks, pa.array([], pa.list_(pa.string())))
    while len(first_block) < (options.header_row or 0) + 1 and (next_block := next(blocks, None)) is not None:
        first_block = pa.concat_arrays([first_block, next_block])
    head = first_block[: max(HEAD_ROWS, (options.header_row or 0) + 1)].to_pylist()
    header_index, names = read_header(head, options, conversion_log)
    header = [""] * _has_row_names(names, head[header_index + 1 :]) + names

    grid = Grid(
        header,
        allocate_cells(line_count, len(header), transpose=options.transpose),
        conversion_log=conversion_log,
        first_row=header_index + 1,
    )
    grid.convention = _detect_convention(first_block[header_index + 1 :], header, separator, options)
    lengths = np.zeros(line_count + 1, np.int8)
    original_blocks, row = [], 1
    block = first_block[header_index + 1 :]
    with ThreadPoolExecutor(1) as executor:  # splits the next block while this one is converted
        while block is not None:
            pending_block = executor.submit(next, blocks, None)
            lengths[row : row + len(block)] = _fill_cells(grid, block, grid.cells[row : row + len(block)])
            row += len(block)
            if keep_originals:
                original_blocks.append(_split_columns(block, len(header)))
            block = pending_block.result()
    grid.cells, grid.lengths = grid.cells[:row], lengths[:row]
    grid.originals = [pa.chunked_array(parts) for parts in zip(*original_blocks, strict=True)]
    return grid


def _read_blocks(text: str, file: IO[str], separator: str) -> Iterator[pa.Array]:
    """Yield blocks of rows, as Arrow lists of strings, from `text` and then the remainder of `file`."""
    row = 1
    while text:
        block = _split_rows(text, separator)
        if block is None:
            block = pa.array(_parse_quoted_rows(text, file, separator, row), pa.list_(pa.string()))
        yield block
        row += len(block)
        text = file.read(BLOCK_CHARACTERS) + file.readline()


def _split_rows(text: str, separator: str) -> pa.Array | None:
    """Split `text` with Arrow, which is faster than `csv`; return None if a cell needs quote parsing."""
    if separator == " ":
        return None
    rows = pc.split_pattern(pa.array(text.removesuffix("\n").split("\n"), pa.string()), separator)
    if '"' not in text:
        return rows
    cells = rows.flatten()
    quoted = pc.and_(pc.starts_with(cells, '"'), pc.ends_with(cells, '"'))
    if 2 * pc.and_(quoted, pc.greater(pc.binary_length(cells), 1)).true_count != text.count('"'):
        return None
    return pa.ListArray.from_arrays(rows.offsets, pc.ascii_trim(cells, '"'))


def _parse_quoted_rows(text: str, file: IO[str], separator: str, first_row: int) -> list[list[str]]:
    """Parse with `csv` the rows that start in `text`. The last may continue in `file`."""
    lines = io.StringIO(text).readlines()
    record: list[str] = []

    def record_lines() -> Iterator[str]:
        for line in chain(lines, iter(file.readline, "")):
            record.append(line)
            yield line.strip(" \n") + "\n" if separator == " " else line

    rows: list[list[str]] = []
    reader = csv.reader(record_lines(), delimiter=separator, skipinitialspace=True)
    try:
        while reader.line_num < len(lines):
            row = next(reader)
            if len(record) > 1:  # a stray quote would swallow the rows after it
                next(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
            record.clear()
            rows.append(row)
    except csv.Error:
        raise InputError(
            f"Row {first_row + len(rows)} has a quotation mark that is never closed, or a cell of over "
            f"{csv.field_size_limit():,} characters. Correct it, or check --separator."
        ) from None
    return rows


def _has_row_names(header: list[str], rows: list[list[str]]) -> bool:
    """Whether each row starts with a name that the header leaves out, as R's write.table does."""
    rows = [row for row in rows if len(row) > 1]
    if not rows or any(len(row) != len(header) + 1 for row in rows) or not any(r[-1].strip() for r in rows):
        return False
    names = [row[0] for row in rows]
    is_row_number = names == [str(i + 1) for i in range(len(names))]
    return is_row_number or (len(set(names)) == len(names) and not any(map(numbers.is_numeric_text, names)))


def _detect_convention(
    rows: pa.Array, header: list[str], separator: str, options: ReadOptions
) -> numbers.DecimalConvention:
    """Detect the decimal mark from a sample of `rows`; raise InputError if it is ambiguous."""
    cells = rows.flatten()
    marked_indices = np.flatnonzero(numbers.match_pattern(cells, "[0-9][.,][0-9]"))
    marked_indices = marked_indices[
        np.linspace(0, len(marked_indices) - 1, min(len(marked_indices), CONVENTION_CELLS)).astype(int)
    ]
    parsed = numbers.parse_numbers(pc.utf8_trim_whitespace(cells.take(marked_indices)))
    convention = numbers.detect_convention(parsed, options.decimal)
    # Where commas separate the cells, or nothing does, 1.234 is safely a decimal.
    has_evidence = (
        convention.is_confirmed
        or parsed.get_exclusive_mask(".").any()
        or parsed.get_exclusive_mask(",").any()
    )
    if not has_evidence and separator in DECIMAL_AMBIGUOUS_SEPARATORS:
        for cell in marked_indices[parsed.readable & parsed.contains_mark["."]][:1]:
            starts = rows.offsets.to_numpy() - rows.offsets[0].as_py()
            column = min(cell - starts[starts <= cell][-1], len(header) - 1)
            raise numbers.make_ambiguity_error(cells[cell].as_py(), header[column])
    return convention


def _fill_cells(grid: Grid, rows: pa.Array, target: Floats) -> np.ndarray:
    """Write `rows` into `target`, and return each row's length flag: -1 if short, 1 if long, otherwise 0."""
    assert grid.convention
    text = pc.ascii_trim(rows.flatten(), " ")
    cells = numbers.parse_bare_numbers(text, grid.convention.mark)
    is_string = ~(np.abs(cells) < MAX_EXACT_INTEGER)
    cells[is_string] = grid.strings.add(text.filter(is_string))
    if grid.convention.mark == ",":
        commas = text.filter(pc.and_(pc.match_substring(text, ","), ~is_string))
        grid.conversion_log.add_total("decimal_comma", len(commas), commas[0].as_py() if len(commas) else "")
    width, lengths = target.shape[1], pc.list_value_length(rows).to_numpy()
    if (lengths == width).all():
        target[:] = cells.reshape(-1, width)
        return np.zeros(len(rows), np.int8)
    row = np.repeat(np.arange(len(rows)), lengths)
    column = np.arange(len(cells)) - (np.cumsum(lengths) - lengths)[row]
    is_in_bounds = column < width
    target[:] = np.nan
    target[row[is_in_bounds], column[is_in_bounds]] = cells[is_in_bounds]
    named_width = max(j + 1 for j, name in enumerate(grid.header) if name.strip())
    overrun = np.bincount(row[(column >= named_width) & is_filled(cells)], minlength=len(rows)) > 0
    return np.asarray(np.where(overrun & (lengths > width), 1, np.where(lengths < named_width, -1, 0)))


def _split_columns(rows: pa.Array, width: int) -> list[pa.Array]:
    """Transpose a list array of `rows` into `width` columns, with nulls where a row is short."""
    starts, lengths = rows.offsets.to_numpy()[:-1], pc.list_value_length(rows).to_numpy()
    return [rows.values.take(pa.array(starts + j, mask=lengths <= j)) for j in range(width)]
