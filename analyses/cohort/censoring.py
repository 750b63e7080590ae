"""Detection of a follow-up time and an event status that together form a censored outcome."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from fitbrief.analyses.cohort.pair_evidence import (
    TIME_NAME_PATTERN,
    compute_log_odds,
    compute_order_z,
    measure_censoring,
    measure_context,
    measure_layout,
)
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.table import Column, Table

STATED_UNIT_PATTERN = re.compile(r"%|(?<=[(\[])[^()\[\]]{3,}(?=[)\]])")
MIN_DISTINCT_TIMES, MIN_ROWS_PER_STATUS, MAX_STATUS_CODES = 8, 3, 3
MAX_COLUMNS, MAX_ROWS = 200, 10_000
MIN_STATUS_LOG_ODDS, MIN_TIME_LOG_ODDS = 0.0, 2.5  # for a question, if the outcome is the status, or the time
# A time that is named as one needs no question from these log odds: with a status that is named as one, and without.
UNAMBIGUOUS_NAMED_LOG_ODDS, UNAMBIGUOUS_LOG_ODDS = 2.0, 5.0
MIN_POSSIBLE_LOG_ODDS = -2.0  # for a mention in the design sentence
MIN_DEPENDENCE_Z = 2
MAX_TAIL_RATIO = 3  # 99th over 75th percentile of censored times; 3.3 for an exponential, which has no bound


@dataclass(frozen=True)
class TimeStatusPair:
    time: str
    status: str
    log_odds: float = field(default=0.0, compare=False)
    is_unambiguous: bool = field(default=False, compare=False)
    is_supported: bool = field(default=False, compare=False)  # by the time's name, or by signs of censoring


def find_censored_pairs(
    table: Table, names: Sequence[str], outcome: str, y: Floats, row_indices: Indices
) -> list[TimeStatusPair]:
    """Return plausible (time, status) pairs of `outcome`, encoded as `y`, with one of `names`, by decreasing
    evidence.
    """
    row_indices, names = row_indices[make_even_indices(len(row_indices), MAX_ROWS)], names[:MAX_COLUMNS]
    y = y[row_indices]
    is_binary = bool(np.isin(y, (0, 1)).all())
    candidates = []
    if len(np.unique(y[~np.isnan(y)])) <= MAX_STATUS_CODES:
        time_names = (name for name in names if not table.get_column(name).levels)
        candidates += [(name, outcome, table[name][row_indices], y) for name in time_names]
    if not (is_binary or table.get_column(outcome).levels):
        candidates += [(outcome, name, y, table[name][row_indices]) for name in names]
    min_log_odds = MIN_STATUS_LOG_ODDS if is_binary else MIN_TIME_LOG_ODDS
    pairs = [
        pair
        for time_name, status_name, time, status in candidates
        for pair in _generate_pairs(
            table, names, row_indices, time_name, status_name, time, status, min_log_odds
        )
        if pair.is_supported
    ]
    return list(dict.fromkeys(sorted(pairs, key=lambda pair: -pair.log_odds)))


def find_possible_time(
    table: Table, names: Sequence[str], outcome: str, y: Floats, row_indices: Indices
) -> str:
    """Return the one of `names` that is likeliest to be the follow-up time of the binary `y`; "" if all are unlikely.

    The evidence may be too weak for a question, so the report only states how the column was read.
    """
    row_indices, names = row_indices[make_even_indices(len(row_indices), MAX_ROWS)], names[:MAX_COLUMNS]
    pairs = (
        pair
        for name in names
        if not table.get_column(name).levels
        for pair in _generate_pairs(
            table,
            names,
            row_indices,
            name,
            outcome,
            table[name][row_indices],
            y[row_indices],
            MIN_POSSIBLE_LOG_ODDS,
        )
    )
    return max(pairs, key=lambda pair: pair.log_odds, default=TimeStatusPair("", outcome)).time


def can_be_follow_up(time: Floats, is_event: np.ndarray) -> bool:
    """Return whether `time` is non-negative, no proportion and no category, with rows of both statuses."""
    return bool(
        min(is_event.sum(), (~is_event).sum()) >= MIN_ROWS_PER_STATUS
        and time.min() >= 0
        and time.max() > 1
        and len(np.unique(time)) >= MIN_DISTINCT_TIMES
    )


def _generate_pairs(
    table: Table,
    names: Sequence[str],
    row_indices: Indices,
    time_name: str,
    status_name: str,
    time: Floats,
    status: Floats,
    min_log_odds: float,
) -> Iterator[TimeStatusPair]:
    """Yield the pair once for each censoring code of `status` under which its log odds reach `min_log_odds`."""
    observed_mask = ~np.isnan(time + status)
    time, status = time[observed_mask], status[observed_mask]
    codes = np.unique(status)
    if not 2 <= len(codes) <= MAX_STATUS_CODES or _has_other_unit(table.get_column(time_name)):
        return
    for code in codes:
        if not can_be_follow_up(time, is_event := status != code):
            continue
        evidence = measure_layout(table, time_name, status_name, is_reversed=code != codes[0])
        evidence |= measure_censoring(time, is_event)
        if len(codes) > 2 and not evidence["status_name"]:  # any category, as a label is
            evidence["label_status"] = True
        if compute_log_odds(evidence) < min_log_odds:  # the other columns can only lower them
            continue
        other_names = [name for name in names if name not in (time_name, status_name)]
        context, risk_z = measure_context(table, other_names, row_indices[observed_mask], time, is_event)
        log_odds = compute_log_odds(evidence | context)
        if log_odds >= min_log_odds:
            is_supported = bool(evidence["time_name"]) or _shows_censoring(time, is_event, risk_z)
            threshold = UNAMBIGUOUS_NAMED_LOG_ODDS if evidence["status_name"] else UNAMBIGUOUS_LOG_ODDS
            is_unambiguous = bool(
                TIME_NAME_PATTERN.search(tokenise_name(time_name)) and log_odds >= threshold
            )
            yield TimeStatusPair(time_name, status_name, log_odds, is_unambiguous, is_supported)


def _shows_censoring(time: Floats, is_event: np.ndarray, risk_z: float) -> bool:
    """Return whether the values alone show censoring, since any skewed predictor may precede the outcome in a file.

    Time and status must be dependent, directly or through the predictors (`risk_z`). The end of the study must bound
    the censored times. And the statuses must overlap, unlike the halves of a cut number, or all be censored at once.
    """
    censored_times = time[~is_event]
    lowest, median, upper_quartile, top_percentile = np.quantile(censored_times, [0, 0.5, 0.75, 0.99])
    return bool(
        max(compute_order_z(time, is_event)[1], risk_z) > MIN_DEPENDENCE_Z
        and top_percentile < MAX_TAIL_RATIO * upper_quartile
        and (time[is_event].max() >= lowest or median == time.max())
    )


def _has_other_unit(column: Column) -> bool:
    """Return whether `column` states a unit, in its metadata or its name, that is no unit of time."""
    unit = column.unit or " ".join(STATED_UNIT_PATTERN.findall(column.name))
    return bool(unit) and not TIME_NAME_PATTERN.search(tokenise_name(f"{column.name} {unit}"))
