"""Detection of the columns that hold the follow-up: a time split in two, an entry time, or a pair of dates."""

import re
from collections.abc import Sequence
from itertools import permutations

import numpy as np

from fitbrief.analyses.cohort.pair_evidence import STATUS_NAME_PATTERN
from fitbrief.analyses.cohort.status_direction import get_level_direction, get_name_direction
from fitbrief.analyses.cohort.time_relations import (
    MAX_VIOLATION_FRACTION,
    MIN_DISTINCT_VALUES,
    is_bounded_by,
    is_interval_start,
)
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.validation.metrics import compute_auc
from fitbrief.data.column_heuristics import FIRST_SERIAL_DATE, tokenise_name
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

ENTRY_NAME_PATTERN = re.compile(r"entry|enter|start|begin|enrol|eintritt|entrada|entr[ée]e|d[ée]but|inicio")
EXIT_NAME_PATTERN = re.compile(
    r"exit|stop|\bend\b|last|follow|\bfu\b|death|austritt|salida|sortie|\bfin\b|^age$"
)
MIN_FILLED_FRACTION = 0.9  # of the rows of a status
MAX_EQUAL_FRACTION = 0.05  # of the rows, whose entry may equal their exit
MIN_ORIGIN_RATIO = 0.3  # earliest over median time, above which the time is an age and does not start at zero
MAX_ONSET_RATIO = 0.35  # 5th percentile of the durations over their median
MODERATE_AUC = 0.63  # of the duration, for the status
MAX_PAIRED_COLUMNS, MAX_PAIRED_ROWS = 30, 2000


def find_split_time(
    table: Table, names: Sequence[str], status: Floats, first_name: str | None
) -> tuple[str, str] | None:
    """Return two columns, of which the first is filled for one `status` only, and the second for the other rows.

    Only `first_name` is tried as the first, if it is given.
    """
    observed_mask = ~np.isnan(status)

    def is_time_for(name: str, mask: np.ndarray) -> bool:
        values = table[name][mask][~np.isnan(table[name][mask])]
        is_filled = len(values) >= MIN_FILLED_FRACTION * mask.sum()
        return bool(is_filled and len(np.unique(values)) >= MIN_DISTINCT_VALUES and values.min() >= 0)

    names = [name for name in names if table.get_column(name).kind != "label"]
    for first in [first_name] if first_name else names:
        filled_mask = observed_mask & ~np.isnan(table[first])
        if not filled_mask.any() or filled_mask.sum() > (1 - MAX_VIOLATION_FRACTION) * observed_mask.sum():
            continue
        level_mask = status == np.quantile(status[filled_mask], 0.5, method="lower")
        other_mask = observed_mask & ~level_mask
        if level_mask[filled_mask].mean() < 1 - MAX_VIOLATION_FRACTION or not (
            other_mask.any() and is_time_for(first, level_mask)
        ):
            continue
        for second in names:
            # The last contact may also be filled for those who had the event, and then does not follow it.
            is_complement = np.isnan(table[second][level_mask]).mean() > 0.5
            if (
                table.get_column(second).kind == table.get_column(first).kind
                and is_time_for(second, other_mask)
                and (
                    is_complement
                    or (
                        EXIT_NAME_PATTERN.search(tokenise_name(second))
                        and is_bounded_by(table[second], table[first])
                    )
                )
            ):
                return first, second
    return None


def find_entry_column(
    table: Table, names: Sequence[str], time_name: str, stop: Floats, groups: Indices
) -> str | None:
    """Return the column among `names` at which each row's follow-up starts, or None if it starts at zero.

    Raises InputError if a column may be either the entry or the time of something that happens during follow-up.
    """
    kind = table.get_column(time_name).kind
    names = [
        name
        for name in names
        if table.get_column(name).kind == kind
        and np.isnan(table[name][~np.isnan(stop)]).mean() <= MAX_VIOLATION_FRACTION
        and _precedes(table[name], stop)
    ]
    if start_name := next((name for name in names if is_interval_start(table[name], stop, groups)), None):
        return start_name
    if kind == "date":
        return _choose_origin_date(table, names, time_name, stop)
    has_exit_name = EXIT_NAME_PATTERN.search(tokenise_name(time_name))
    named = [name for name in names if ENTRY_NAME_PATTERN.search(tokenise_name(name))]
    names = [
        name
        for name in names
        if np.mean(table[name] == stop) <= MAX_EQUAL_FRACTION
        and (is_bounded_by(table[name], stop) or (has_exit_name and name in named))
        and not _is_visit_time(table[name], stop, groups)
    ]
    if not names:
        return None
    name = max(names, key=lambda name: (name in named, np.nanmedian(table[name])))
    if name in named or FIRST_SERIAL_DATE > np.nanmin(stop) > MIN_ORIGIN_RATIO * np.nanmedian(stop):
        return name
    raise InputError(
        f'"{name}" is hardly ever above "{time_name}", which is too regular for chance. If follow-up starts at that '
        f'time, add --entry "{name}". If it is the time of something during follow-up, add --drop "{name}". '
        f'If it is an ordinary predictor, add --keep "{name}". '
        f"If both are day numbers, give their difference as --time."
    )


def check_no_interval(table: Table, names: Sequence[str], status_name: str, event: Floats) -> None:
    """Raise InputError if two of the columns `names` look like the start and end of a follow-up that `event` ends."""
    status, event = table.get_column(status_name), event[:MAX_PAIRED_ROWS]
    is_vital_status = bool(get_name_direction(status.name) or any(map(get_level_direction, status.levels)))
    is_status = is_vital_status or bool(STATUS_NAME_PATTERN.search(tokenise_name(status.name)))

    def is_interval(start_name: str, stop_name: str) -> bool:
        start, stop = table[start_name][: len(event)], table[stop_name][: len(event)]
        if not _is_follow_up(start, stop):
            return False
        has_exit_name = bool(EXIT_NAME_PATTERN.search(tokenise_name(stop_name)))
        if table.get_column(stop_name).kind == "date":
            mask = ~np.isnan(stop - start + event)
            is_associated = abs(compute_auc(event[mask], (stop - start)[mask]) - 0.5) > MODERATE_AUC - 0.5
            return is_status or has_exit_name or is_associated
        return bool(
            (has_exit_name and ENTRY_NAME_PATTERN.search(tokenise_name(start_name)))
            or (is_vital_status and np.nanmin(start) >= 0 and is_bounded_by(start, stop))
            or is_interval_start(start, stop, np.arange(len(stop)))
        )

    for kind in ("date", "number"):
        kind_names = [name for name in names if table.get_column(name).kind == kind][:MAX_PAIRED_COLUMNS]
        for start, stop in permutations(kind_names, 2):
            if is_interval(start, stop):
                raise InputError(
                    f'"{start}" and "{stop}" look like the start and the end of follow-up, whose length varies. '
                    f'For a survival model, add --entry "{start}" --time "{stop}". '
                    f'To model "{status.name}" whatever the length of follow-up, add --kind classification.'
                )


def _precedes(start: Floats, stop: Floats) -> bool:
    """Return whether `start` <= `stop` in all but `MAX_VIOLATION_FRACTION` of the rows that have both."""
    return bool((start > stop).sum() <= MAX_VIOLATION_FRACTION * np.count_nonzero(~np.isnan(start + stop)))


def _is_follow_up(start: Floats, stop: Floats) -> bool:
    """Return whether `stop` - `start` is nearly complete, never negative, varied, and sometimes short."""
    duration = (stop - start)[~np.isnan(stop - start)]
    return bool(
        len(duration) >= MIN_FILLED_FRACTION * len(stop)
        and np.mean(duration < 0) <= MAX_VIOLATION_FRACTION
        and len(np.unique(duration)) >= MIN_DISTINCT_VALUES
        and np.quantile(duration, 0.05) < MAX_ONSET_RATIO * np.median(duration)
    )


def _is_visit_time(x: Floats, stop: Floats, groups: Indices) -> bool:
    """Return whether `x` differs between a subject's rows, in most of the subjects, while `stop` does not."""
    order = np.argsort(groups, kind="stable")
    is_later_row = np.diff(groups[order]) == 0
    is_visit = (np.diff(stop[order]) == 0) & (np.diff(x[order]) != 0)
    return bool(is_later_row.any() and is_visit[is_later_row].mean() > MIN_FILLED_FRACTION)


def _choose_origin_date(table: Table, names: Sequence[str], time_name: str, stop: Floats) -> str | None:
    """Return the only date among `names` from which follow-up can be short, as it cannot from a date of birth."""
    origin_names = [name for name in names if _is_follow_up(table[name], stop)]
    if len(origin_names) > 1:
        options = " or ".join(f'--entry "{name}"' for name in origin_names[:4])
        raise InputError(
            f'Several dates precede "{time_name}". Say at which one follow-up starts, with {options}.'
        )
    return next(iter(origin_names), None)
