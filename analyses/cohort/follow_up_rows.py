"""Preparation of follow-up that is spread over several time columns, or repeated at each of a subject's visits."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.core.records import Indices
from fitbrief.data.table import UNPARSED_DATE, Table

MIN_REPEATED_FRACTION = 0.95  # of later rows, that have the time and status of their group's first row
MIN_COMMON_START_FRACTION = 0.8  # of subjects, whose visit counter starts at its overall minimum
MAX_TESTED_COLUMNS = 200


def coalesce_time_columns(table: Table, names: Sequence[str], entry_name: str | None) -> None:
    """Set each of the columns `names`, in place, to the first of them that is present in each row.

    An invalid date there, or in the column `entry_name`, becomes missing.
    """
    for name in (name for name in (*names, entry_name) if name and table.get_column(name).kind == "date"):
        table[name][table[name] >= UNPARSED_DATE] = np.nan
    for name in names[1:]:
        np.copyto(table[names[0]], table[name], where=np.isnan(table[names[0]]))
    for name in names[1:]:
        table[name][:] = table[names[0]]


def find_later_visits(
    table: Table, time_name: str, status_name: str, groups: Indices, row_indices: Indices
) -> Indices:
    """Return those of `row_indices` that repeat their subject's time and status after its first visit.

    The result is empty if outcomes vary within `groups`, as they do in a cluster of subjects.
    """
    order = row_indices[np.argsort(groups[row_indices], kind="stable")]
    is_later = np.diff(groups[order], prepend=-1) == 0
    time, status = table[time_name][order], table[status_name][order]
    is_repeat = np.r_[False, (np.diff(time) == 0) & (np.diff(status) == 0)][is_later]
    # Clustered subjects who are censored together also share a time, so each status must repeat.
    later_status = status[is_later]
    if len(levels := np.unique(later_status)) < 2 or any(
        is_repeat[later_status == level].mean() < MIN_REPEATED_FRACTION for level in levels
    ):
        return row_indices[:0]
    if name := _find_visit_order_column(table, groups, order, is_later):
        order = order[np.lexsort((table[name][order], groups[order]))]
    return order[is_later]


def _find_visit_order_column(
    table: Table, groups: Indices, order: Indices, is_later: np.ndarray
) -> str | None:
    """Return a column that differs at each visit, and is a date or starts at one value for most subjects."""
    for column in (c for c in table.columns[:MAX_TESTED_COLUMNS] if c.kind != "label"):
        values = table[column.name][order]
        values = values[np.lexsort((values, groups[order]))]
        if np.isnan(values).any():
            continue
        is_increase = np.diff(values)[is_later[1:]] > 0
        if np.mean(is_increase) < MIN_REPEATED_FRACTION:
            continue
        if column.kind == "date" or np.mean(values[~is_later] == values.min()) >= MIN_COMMON_START_FRACTION:
            return column.name
    return None
