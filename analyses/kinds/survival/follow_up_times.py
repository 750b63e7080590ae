"""Reading of each row's interval at risk, and linking of the intervals that belong to one subject."""

from copy import replace

import numpy as np

from fitbrief.analyses.core.frequencies import select_file_rows
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import NO_ENTRY, SurvivalOutcome
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MAX_OVERLAP_FRACTION = 0.05  # of a group's consecutive rows; with more, the group is a cluster of subjects
MIN_CHAINED_ROWS = 3
MIN_REPEATING_SUBJECTS = 3
MAX_VARYING_STATUS_FRACTION = 0.05  # of the subjects that have an event and several intervals


def check_time_columns(table: Table, time_names: tuple[str, ...], entry_name: str | None) -> None:
    """Raise InputError unless the time and entry columns are all numbers, or all dates with an entry."""
    columns = [table.get_column(name) for name in (*time_names, entry_name) if name]
    for column in columns:
        if column.kind == "label":
            raise InputError(f'The time "{column.name}" holds labels, not numbers.')
        if column.kind != columns[0].kind:
            raise InputError(
                f'"{columns[0].name}" holds {columns[0].kind}s and "{column.name}" holds {column.kind}s. '
                "Give --time and --entry as dates, or as numbers on one time scale. A time that already counts "
                "from each subject's entry needs no --entry."
            )
    if columns[0].kind == "date" and not entry_name:
        raise InputError(
            f'The time "{columns[0].name}" holds dates. Give the date on which follow-up starts with --entry.'
        )


def _sort_by_subject(subjects: Floats, entry: Floats, row_indices: Indices) -> tuple[Indices, np.ndarray]:
    """Return `row_indices` sorted by subject and entry, and a mask of each subject's first row in that order."""
    order = row_indices[np.lexsort((entry[row_indices], subjects[row_indices]))]
    return order, np.diff(subjects[order], prepend=np.nan) != 0  # a row with a missing id is its own subject


def has_subject_intervals(
    table: Table, time_name: str, entry_name: str, group_name: str, row_indices: Indices
) -> bool:
    """Return whether the rows of each group are one subject's successive intervals, rather than a cluster.

    Raises InputError if they are, but a few overlap.
    """
    entry, stop = table[entry_name], table[time_name]
    order, is_first = _sort_by_subject(table[group_name], entry, row_indices[(entry < stop)[row_indices]])
    overlaps = (entry[order[1:]] < stop[order[:-1]])[~is_first[1:]]
    if not len(overlaps) or overlaps.mean() > MAX_OVERLAP_FRACTION:
        return False
    if overlaps.any():
        raise InputError(
            f'In {overlaps.sum():,} of the rows, the interval from "{entry_name}" to "{time_name}" overlaps another '
            f'of the same "{group_name}", so that time would count twice. Correct those rows.'
        )
    return True


def check_rows_are_subjects(table: Table, time_name: str, entry_name: str) -> None:
    """Raise InputError if most late entries equal the stop of the row above, as one subject's intervals do."""
    file_rows = select_file_rows(table, np.arange(len(table.values)))
    entry, stop = table[entry_name][file_rows], table[time_name][file_rows]
    is_late = entry[1:] > np.nanmin(entry)
    if np.sum(is_late & (entry[1:] == stop[:-1])) >= max(is_late.sum() / 2, MIN_CHAINED_ROWS):
        raise InputError(
            f'The rows look like intervals from "{entry_name}" to "{time_name}", several for one subject. Name the '
            "subject's id with --group. If each row is a different subject, add --no-group."
        )


def _read_strata(table: Table, target: Target) -> Floats:
    """Return each row's index in `target.strata_levels`; NaN for any other level."""
    if not target.strata:
        return np.zeros(len(table.values))
    column, level_indices = factorise_column(table, target.strata)
    strata = [target.strata_levels.index(x) if x in target.strata_levels else np.nan for x in column.levels]
    return np.array([*strata, np.nan])[level_indices]


def _is_final_status_repeated(status: Floats, is_first: np.ndarray) -> bool:
    """Return whether each interval holds its subject's final status. `status` is sorted by subject and entry.

    Censored subjects with several intervals show that intervals also end without an event. Under recurrent events,
    many subjects would then have both kinds of interval.
    """
    starts = np.flatnonzero(is_first)
    has_several = np.diff(starts, append=len(status)) > 1
    lowest, highest = (extreme.reduceat(status, starts)[has_several] for extreme in (np.minimum, np.maximum))
    is_varying, has_event = lowest != highest, highest > 0
    return bool(
        min(has_event.sum(), (~has_event).sum()) >= MIN_REPEATING_SUBJECTS
        and is_varying.sum() <= MAX_VARYING_STATUS_FRACTION * has_event.sum()
    )


def read_survival_outcome(table: Table, target: Target, status: Floats) -> SurvivalOutcome:
    """Return the outcome of every row of `table`. An empty or reversed interval has a `stop` of NaN.

    Dates become days since the subject's first entry. A final status that is repeated in all of a subject's
    intervals is kept only in the last.
    """
    stop, stratum = table[target.time], _read_strata(table, target)
    if not target.entry:
        return SurvivalOutcome.from_fields(stop, status, NO_ENTRY, stratum)
    entry, has_dates = table[target.entry], table.get_column(target.entry).kind == "date"
    if has_dates and not target.subject:
        return SurvivalOutcome.from_fields(
            np.where(stop >= entry, stop - entry, np.nan), status, NO_ENTRY, stratum
        )
    stop = np.where(stop > entry, stop, np.nan)
    if not target.subject:
        return SurvivalOutcome.from_fields(stop, status, entry, stratum)

    order, is_first = _sort_by_subject(table[target.subject], entry, np.flatnonzero(~np.isnan(stop + status)))
    first_rows, subject_indices = order[is_first], is_first.cumsum() - 1
    if has_dates:
        origin = np.zeros(len(stop))
        origin[order] = entry[first_rows][subject_indices]
        entry, stop = entry - origin, stop - origin
    is_last = np.roll(is_first, -1)
    if _is_final_status_repeated(status[order], is_first):
        status = status.copy()
        status[order[~is_last]] = 0
    # A subject's outcome is that of its first row with an event, or else of its last row.
    is_terminal = (status[order] > 0) | is_last
    terminal_rows = order[is_terminal][np.unique(subject_indices[is_terminal], return_index=True)[1]]
    subject_stop, subject_status, is_first_row = stop.copy(), status.copy(), np.zeros(len(stop))
    subject_stop[first_rows], subject_status[first_rows] = stop[terminal_rows], status[terminal_rows]
    is_first_row[first_rows] = 1
    subject = np.zeros(len(stop))
    subject[order] = subject_indices
    return replace(
        SurvivalOutcome.from_fields(stop, status, entry, stratum),
        subject_stop=subject_stop,
        subject_status=subject_status,
        is_first_row=is_first_row,
        subject=subject,
    )
