"""Adds a second file's columns to a table, by sample id."""

from copy import replace

import numpy as np
from numpy.typing import NDArray

from fitbrief.data.column_heuristics import has_id_name
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.header import make_unique_names
from fitbrief.data.numbers import format_number
from fitbrief.data.resource_limits import check_shape
from fitbrief.data.table import Column, Table, normalise_name

MAX_ID_CANDIDATES = 20  # of each table


def join_tables(table: Table, other: Table, on: str | None = None) -> Table:
    """Left-join `other` to `table` by subject id.

    Parameters
    ----------
    table, other : Table
    on : str, optional
        The id column's name in either table or both. By default, the pair of columns with most ids in common.

    Returns
    -------
    Table
        The rows of `table`, with the columns of `other` missing where no id matches.

    Raises
    ------
    InputError
        If the id column is ambiguous, no ids match, or an id repeats in `other`.
    """
    left, right = _find_ids(table, other, on)
    name = table.columns[left].name
    ids, other_ids = _make_join_keys(table, left), _make_join_keys(other, right)
    row_by_key: dict[str, int] = {}
    for row, key in enumerate(other_ids):
        if key and row_by_key.setdefault(key, row) != row:
            raise InputError(
                f'The id "{_format_cell(other, right, row)}" occurs more than once in column '
                f'"{other.columns[right].name}" of the file given to --join. Keep one row for each id.'
            )
    rows = np.array([row_by_key.get(key, -1) for key in ids], np.intp)
    is_matched = rows >= 0
    added_indices = [j for j in range(len(other.columns)) if j != right]
    width = len(table.columns)
    check_shape(len(rows), width + len(added_indices))
    values = np.empty((len(rows), width + len(added_indices)), order="F")
    values[:, :width] = table.values
    for k, j in enumerate(added_indices, width):
        values[:, k] = np.where(is_matched, other.values[rows, j], np.nan)

    conversion_log = ConversionLog()
    conversion_log.add("joined", int(is_matched.sum()), name)
    unused = np.setdiff1d(np.arange(len(other_ids)), rows)
    if not is_matched.all():
        conversion_log.add(
            "join_unmatched",
            int((~is_matched).sum()),
            name,
            _format_cell(table, left, int(is_matched.argmin())),
        )
    if len(unused):
        conversion_log.add("join_unused", len(unused), name, _format_cell(other, right, int(unused[0])))
    names = make_unique_names(
        [c.name for c in table.columns] + [other.columns[j].name for j in added_indices], conversion_log
    )
    new_name = {other.columns[j].name: names[k] for k, j in enumerate(added_indices, width)}
    return Table(
        values,
        table.columns
        + tuple(replace(other.columns[j], name=names[k]) for k, j in enumerate(added_indices, width)),
        table.limits
        | {new_name[n]: marks[rows] * is_matched for n, marks in other.limits.items() if n in new_name},
        table.unreadable
        | {new_name[n]: m[rows] & is_matched for n, m in other.unreadable.items() if n in new_name},
        table.conversions + other.conversions + conversion_log.get_entries(),
        table.sheet,
    )


def _format_cell(table: Table, j: int, row: int) -> str:
    value, levels = float(table.values[row, j]), table.columns[j].levels
    return "" if np.isnan(value) else levels[int(value)] if levels else format_number(value)


def _make_join_keys(table: Table, j: int) -> list[str]:
    """Return each row's id, ignoring case and leading zeros, which spreadsheets drop. A missing id is empty."""
    distinct, first, inverse = np.unique(table.values[:, j], return_index=True, return_inverse=True)
    id_strings = [_format_cell(table, j, row) for row in first.tolist()]
    keys = [key.lstrip("0") or "0" if key.isdecimal() else normalise_name(key) for key in id_strings]
    # Ids that differ only by case or padding are then still different ids.
    keys = keys if len(set(keys)) == len(distinct) else id_strings
    return [keys[k] for k in inverse.tolist()]


def _find_id_candidates(table: Table, on: str | None) -> list[int]:
    """Return the indices of the possible join keys: column `on`, or else up to `MAX_ID_CANDIDATES` id-like ones."""
    if on is not None and on in table:
        return [table.get_column_index(on)]
    candidate_indices = (
        j for j, c in enumerate(table.columns) if j == 0 or c.kind == "label" or has_id_name(c.name)
    )
    integer_columns = (
        j
        for j in candidate_indices
        if table.columns[j].kind != "date" and _is_integer_valued(table.values[:, j])
    )
    return [j for j, _ in zip(integer_columns, range(MAX_ID_CANDIDATES), strict=False)]


def _is_integer_valued(values: NDArray[np.float64]) -> bool:
    return not (values % 1 > 0).any()


def _find_ids(table: Table, other: Table, on: str | None) -> tuple[int, int]:
    """Return the indices of the columns of `table` and `other` that have most ids in common."""
    if on is not None and on not in table and on not in other:
        raise make_unknown_name_error("column", on, (column.name for column in other.columns + table.columns))
    left_keys, right_keys = (
        {j: set(_make_join_keys(t, j)) - {""} for j in _find_id_candidates(t, on)} for t in (table, other)
    )
    if on is None:  # two columns of sexes match too, but name no rows
        right_keys = {j: ids for j, ids in right_keys.items() if 2 * len(ids) > len(other.values)}
    shared_counts = {(i, j): len(left_keys[i] & right_keys[j]) for i in left_keys for j in right_keys}
    max_shared_count = max(shared_counts.values(), default=0)
    if not max_shared_count:
        examples = [
            f'"{_format_cell(t, j, 0)}" in "{t.columns[j].name}"'
            for t, j in ((table, next(iter(left_keys), 0)), (other, next(iter(right_keys), 0)))
        ]
        raise InputError(
            f"The two files have no ids in common: one has {examples[0]}, the other {examples[1]}. "
            "Spell the ids alike, or name their column with --join-on."
        )
    best = [pair for pair in shared_counts if shared_counts[pair] == max_shared_count]
    id_pairs = [(i, j) for i, j in best if on is not None or _is_id_pair(table.columns[i], other.columns[j])]
    if len({tuple(_match_rows(table, i, other, j)) for i, j in id_pairs}) != 1:
        names = ", ".join(dict.fromkeys(f'"{other.columns[j].name}"' for _, j in best))
        raise InputError(f"It is unclear which column holds the ids ({names}?). Name it with --join-on.")
    return id_pairs[0]


def _is_id_pair(left: Column, right: Column) -> bool:
    """Return whether both columns are labels or have id names. Row numbers would match in any two files."""
    return left.kind == right.kind == "label" or (has_id_name(left.name) and has_id_name(right.name))


def _match_rows(table: Table, i: int, other: Table, j: int) -> list[int]:
    """Return, for each key in column `i` of `table`, the row of `other` with that key in column `j`, or -1."""
    row_by_key = {key: row for row, key in enumerate(_make_join_keys(other, j))}
    return [row_by_key.get(key, -1) for key in _make_join_keys(table, i)]
