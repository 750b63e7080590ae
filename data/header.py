"""Finds the header below any title rows, and makes the column names unique."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise

from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError
from fitbrief.data.numbers import is_numeric_text
from fitbrief.data.options import ReadOptions
from fitbrief.data.table import clean_text, normalise_name
from fitbrief.data.tokens import MISSING, MISSING_NUMBER, NO_READING

HEAD_ROWS = 200  # the header is sought among this many rows
HEAD_COLUMNS = 200  # and judged by this many columns
MAX_STACKED_COLUMNS = 20_000  # a header of several rows comes from a spreadsheet
MIN_NAMED_FRACTION = 0.75  # of the table's columns
NOTE = re.compile(
    r"(?i)^(?:[*†‡§¶#©!`]|//|[^:]{1,40}:(?: |$)|(?:foot)?notes?\b|sources?\b|abbreviations?\b|n ?= ?\d"
    r"|(?:supplementary )?table \w*\d|(?:generated|exported|printed|downloaded|created) |end of |\(\d+ rows)"
)
MISSING_VALUE = re.compile(MISSING)
NON_NAME_PATTERNS = [MISSING_VALUE, re.compile(MISSING_NUMBER), re.compile(NO_READING)]
NO_HEADER = "No header was found. Add a row of column names, or give its number with --header-row."
# The first and last rows that a multi-row header may span, as offsets from the detected row.
MULTIROW_OFFSETS = ((-1, 0), (0, 1), (-2, 0), (-1, 1), (0, 2))

Rows = Sequence[Sequence[str]]
ColumnsByRow = dict[int, set[int]]  # some columns of each row that is not empty


def read_header(
    rows: Rows, options: ReadOptions, conversion_log: ConversionLog, merged: Container[tuple[int, int]] = ()
) -> tuple[int, list[str]]:
    """Find the header, joining up to three rows if no single row names the columns uniquely.

    Parameters
    ----------
    rows : sequence of sequence of str
        The first rows of the file.
    merged : container of (row, column)
        The cells that are merged with their left neighbour.

    Returns
    -------
    last_row_index : int
        The index of the header's last row.
    names : list of str
    """
    top = bottom = header_index = find_header(rows, options)
    names = list(rows[header_index])
    for first, last in (
        (header_index + top_offset, header_index + bottom_offset)
        for top_offset, bottom_offset in MULTIROW_OFFSETS
        if not options.transpose
    ):
        if first >= (header_index if options.header_row else 0) and last < len(rows):
            joined_names = _join_header_rows(rows, first, header_index, last, options, merged)
            if joined_names:
                top, bottom, names = first, last, joined_names
                conversion_log.add("header_rows", last - first + 1)
                break
    titles = [text for row in rows[:top] if (text := " ".join(filter(None, map(str.strip, row))))]
    conversion_log.add("title_rows", len(titles), example=titles[0] if titles else "")
    return bottom, names


def _join_header_rows(
    rows: Rows,
    first: int,
    header_index: int,
    last: int,
    options: ReadOptions,
    merged: Container[tuple[int, int]],
) -> list[str] | None:
    """Join rows `first` to `last` into names such as "Autumn Weight"; None unless needed and unique."""
    width = len(rows[header_index])
    if width > MAX_STACKED_COLUMNS:
        return None
    stack = [[*map(str.strip, row[:width]), *[""] * (width - len(row))] for row in rows[first : last + 1]]
    if not all(map(any, stack)) or NOTE.match(stack[0][0]):
        return None
    lower_rows = rows[header_index + 1 : last + 1]
    if any(is_units_row(row) or not _is_header_of_numbers(row, rows[last + 1 :]) for row in lower_rows):
        return None
    used_columns = [j for j in range(width) if any(row[j] for row in stack)]
    has_unique_row = any(len({row[j] for j in used_columns} - {""}) == len(used_columns) for row in stack)
    for i, row in enumerate(stack[:-1], first):
        # in text, a group's name is followed by empty cells
        has_merged_cells = any((i, j) in merged for j in used_columns)
        for j in range(1, width):
            if not row[j] and stack[-1][j] and (not has_merged_cells or (i, j) in merged):
                row[j] = row[j - 1]
    names = [" ".join(dict.fromkeys(filter(None, parts))) for parts in zip(*stack, strict=True)]
    is_join_needed = not has_unique_row or count_required_names(names, options) > count_required_names(
        rows[header_index], options
    )
    are_distinct = len({names[j] for j in used_columns}) == len(used_columns)
    return (
        names
        if is_join_needed
        and are_distinct
        and count_required_names(names, options) >= count_required_names(rows[header_index], options)
        else None
    )


def _iterate_columns(row: Sequence[str], rows_below: Rows) -> Iterator[tuple[str, list[str], bool]]:
    """Yield each name-like cell of `row`, the observed values below it, and whether most are numeric."""
    rows_below = [other for other in rows_below[:HEAD_ROWS] if other != row]
    for j, cell in enumerate(map(str.strip, row[:HEAD_COLUMNS])):
        values = [
            v
            for other in rows_below
            if j < len(other) and (v := other[j].strip()) and not MISSING_VALUE.match(v)
        ]
        if values and cell and not any(pattern.match(cell) for pattern in NON_NAME_PATTERNS):
            yield cell, values, 2 * sum(map(is_numeric_text, values)) > len(values)


def _is_header_of_numbers(row: Sequence[str], rows_below: Rows) -> bool:
    """Return whether `row` labels numeric columns, with text or with repeated numbers such as visits 1, 2, 1, 2."""
    is_text_only = not any(map(is_numeric_text, row))
    if not is_text_only and row[0].strip():
        return False
    name_counts = Counter(cell for cell, _, numeric in _iterate_columns(row, rows_below) if numeric)
    return len(name_counts) > 1 and (is_text_only or min(name_counts.values()) > 1)


def _is_data_row(row: Sequence[str], rows_below: Rows) -> bool:
    """Return whether most cells of `row` resemble the values below, and are not a series such as years."""
    fits_column, numbers = [], []
    for cell, values, numeric in _iterate_columns(row, rows_below):
        if numeric and not is_numeric_text(cell):
            return False
        if numeric:
            numbers.append(_estimate_magnitude(cell))
            sizes = [_estimate_magnitude(value) for value in values if is_numeric_text(value)]
            low, high = min(sizes), max(sizes)
            fits_column.append(max(2 * low - high, low / 10) <= numbers[-1] <= 2 * high - low)
        elif 2 * len(set(values)) <= len(values):
            fits_column.append(cell in values)
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    are_years = all(1900 <= number <= 2100 for number in numbers)
    in_series = are_years or len(numbers) > 5 or (len(numbers) > 2 and len(steps) == 1)
    is_increasing_series = in_series and min(steps, default=0) > 0
    return 2 * sum(fits_column) > len(fits_column) and not is_increasing_series


def _estimate_magnitude(number: str) -> float:
    """Return the approximate absolute value of a numeric cell, before the decimal mark is known."""
    return float(re.findall(r"[0-9]+(?:\.[0-9]+)?", number.replace(",", "."))[0])


def find_header(rows: Rows, options: ReadOptions) -> int:
    """Return the index of the header in `rows`, the file's first rows; raise InputError if there is none."""
    if options.header_row is not None:
        header_index = options.header_row - 1
        if not (0 <= header_index < len(rows) and any(cell.strip() for cell in rows[header_index])):
            raise InputError(f"Row {options.header_row} is empty or absent. Check --header-row.")
        return header_index
    filled = {i: {j for j, c in enumerate(row[:HEAD_COLUMNS]) if c.strip()} for i, row in enumerate(rows)}
    filled = {i: columns for i, columns in filled.items() if columns}
    if not filled:
        raise InputError("The file is empty." if len(rows) < HEAD_ROWS else NO_HEADER)
    numbers = {i: {j for j in columns if is_numeric_text(rows[i][j])} for i, columns in filled.items()}
    sizes = sorted(len(columns) for columns in filled.values())
    # A high quantile, so that neither many short notes nor one long one sets the table's width.
    width = sizes[len(sizes) * 4 // 5]
    # An index column often has no name.
    header_index = next(
        i for i in filled if len(filled[i]) + (0 not in filled[i]) >= MIN_NAMED_FRACTION * width
    )
    if (
        numbers[header_index]
        and header_index - 1 in filled
        and not numbers[header_index - 1]
        and 2 * len(filled[header_index - 1]) > width
    ):
        header_index -= 1
    if not options.transpose or NOTE.match(rows[header_index][0]):
        header_index = _skip_wide_titles(rows, header_index, filled, numbers)
    if not options.transpose:
        max_number_count = max(map(len, numbers.values()))
        text_rows = (
            i for i in filled if 2 * len(filled[i]) > width and 2 * len(numbers[i]) <= max_number_count
        )
        header_index = max([header_index, *text_rows], key=lambda i: count_required_names(rows[i], options))
        if _is_data_row(rows[header_index], rows[header_index + 1 :]):
            raise InputError(NO_HEADER)
    all_numbers = (
        numbers[header_index] == filled[header_index]
        and 0 in filled[header_index]
        and len(rows[header_index]) <= HEAD_COLUMNS
    )
    if all_numbers and not count_required_names(rows[header_index], options):
        raise InputError(NO_HEADER)
    return header_index


def _skip_wide_titles(rows: Rows, header_index: int, filled: ColumnsByRow, numbers: ColumnsByRow) -> int:
    """Return the header's index after skipping titles that are as wide as the table, such as lists of settings."""
    numeric_columns = set().union(*list(numbers.values())[len(numbers) // 2 :])
    for row_index in (i for i in filled if i > header_index):
        if numbers[row_index]:
            if NOTE.match(rows[row_index][min(filled[row_index])]):
                continue
            break
        names = {
            rows[row_index][j].strip() for j in (numeric_columns - {0} or numeric_columns) & filled[row_index]
        }
        has_valid_names = len(names) >= max(1, len(numeric_columns - {0})) and not any(
            map(MISSING_VALUE.match, names)
        )
        extra_columns = filled[row_index] - filled[header_index] - {0}
        is_title = (
            NOTE.match(rows[header_index][min(filled[header_index])])
            or row_index - 1 not in filled
            or numbers[header_index]
            or extra_columns
        )
        if (
            is_title
            and has_valid_names
            and len(filled[row_index]) >= len(filled[header_index])
            and not is_units_row(rows[row_index])
        ):
            header_index = row_index
    return header_index


def is_units_row(row: Sequence[str]) -> bool:
    """Return whether most non-empty cells of `row` are bracketed or are known units."""
    cells = [cell.strip() for cell in row[:HEAD_COLUMNS] if cell.strip()]
    units = [c for c in cells if c[0] in "([" or (is_numeric_text(f"1 {c}") and not is_numeric_text(c))]
    return 2 * len(units) > len(cells)


def count_required_names(row: Sequence[str], options: ReadOptions) -> int:
    """Return how many of `options.required_columns` occur in `row`, ignoring case and spacing."""
    return (
        len(
            {normalise_name(name) for name in options.required_columns}.intersection(map(normalise_name, row))
        )
        if options.required_columns
        else 0
    )


def make_unique_names(header: Sequence[str], conversion_log: ConversionLog) -> list[str]:
    """Return normalised names, with a counter after a duplicate and "column N" for an empty one."""
    names = [clean_text(name) for name in header]
    used_names = set(names)
    name_counts: Counter[str] = Counter()
    for j, name in enumerate(names):
        stem = name or f"column {j + 1}"
        if name and not name_counts[name]:
            name_counts[name] = 1
            continue
        names[j] = stem
        while names[j] in used_names:
            name_counts[stem] += 1
            names[j] = f"{stem} ({name_counts[stem]})"
        used_names.add(names[j])
        conversion_log.add("duplicate_name" if name else "unnamed_column", 1, names[j], name)
    return names
