"""The evidence that a number and an event indicator are a follow-up time and its status, and its weights."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from fitbrief.analyses.cohort.status_direction import get_level_direction
from fitbrief.analyses.cohort.time_relations import is_often_equal
from fitbrief.analyses.core.intraclass_correlation import compute_correlation, compute_fractional_ranks
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.table import Table

_TIME_UNITS = (
    r"times?|days?|weeks?|months?|years?|yrs|t|durat(?:ion)?|zeit|tage?n?|monate?n?|jahren?|dauer|tiempo|d[ií]as|meses"
    r"|a[ñn]os|temps|jours|mois|dur[ée]e|tempo|giorni|mesi|tijd|dagen|maanden|czas|dni|время|дней|мес|時間|时间|期間"
)
_FOLLOW_UP_TOKENS = r"os|dfs|pfs|rfs|fu|f|surv(?:ival)?|follow|up|overall|to|in|of|obs|event|death|[dr]|stop"
TIME_NAME_PATTERN = re.compile(
    rf"(?:^| )(?:{_TIME_UNITS})(?: |$)|(?:time|zeit|dauer|時間|时间|期間)$|follow ?up|suivi|seguim"
)
FOLLOW_UP_NAME_PATTERN = re.compile(rf"(?![dfr]\d?$)(?:(?:{_TIME_UNITS}|{_FOLLOW_UP_TOKENS}) ?){{1,5}}\d?")
STATUS_NAME_PATTERN = re.compile(
    r"stat(?:us)?\b|event|dea(?:d|th)|died|delta|cens|relaps|recur|ereignis|estado|d[ée]c[èe]s"
)
PLACEHOLDER_NAME_PATTERN = re.compile(r"[a-z]|[^\W\d]* ?\d+")
MIN_STEM_LENGTH = 3
MAX_DISTINCT_TIMES = 100  # more are no further evidence
MAX_CONTEXT_COLUMNS, MAX_CONTEXT_ROWS = 30, 2000

# Log odds per unit of each piece of evidence, from the logistic regression of benchmarks/follow_up_score.py.
WEIGHTS: Mapping[str, float] = frozendict(
    intercept=-9.9,
    adjacent=2.6,
    time_first=1.4,
    column_count=-0.8,
    label_status=-3.0,
    reversed_status=-2.5,
    time_name=0.3,
    follow_up_name=1.9,
    status_name=0.2,
    other_time_name=-2.8,
    censored_later=5.2,
    censored_at_end=8.6,
    event_variation=6.0,
    distinct_times=1.3,
    ties_at_minimum=-13.3,
    correlation_with_others=-8.7,
)


def compute_log_odds(evidence: Mapping[str, float]) -> float:
    """Return the log odds of a time and its status. Evidence that is absent counts as 0."""
    return float(WEIGHTS["intercept"] + sum(WEIGHTS[name] * value for name, value in evidence.items()))


def compute_order_z(time: Floats, is_event: np.ndarray) -> tuple[float, float]:
    """Return P(an event's `time` < a censored row's) - 1/2, and its Mann-Whitney z."""
    ranks = compute_fractional_ranks(time)
    difference = float(ranks[~is_event].mean() - ranks[is_event].mean())
    return difference, difference * float(np.sqrt(12 * is_event.var() * len(time)))


def measure_censoring(time: Floats, is_event: np.ndarray) -> dict[str, float]:
    """Return the traces that censoring leaves in the joint distribution of `time` and `is_event`.

    Follow-up stops at the event, so censored rows outlast events. The end of the study bounds the censored times,
    which pile up there. Event times are waits: continuous, and as variable as they are long.
    """
    event_times = time[is_event]
    difference, z = compute_order_z(time, is_event)
    is_longest = time == time.max()
    return {
        "censored_later": difference * z**2 / (z**2 + 4),  # shrunk to 0 where it may be chance
        "censored_at_end": float(is_longest[~is_event].mean() - is_longest[is_event].mean()),
        "event_variation": min(float(event_times.std() / max(event_times.mean(), 1e-300)), 1.0),
        "distinct_times": float(np.log(min(len(np.unique(time)), MAX_DISTINCT_TIMES))),
        "ties_at_minimum": float(np.mean(time == time.min())),
    }


def measure_layout(table: Table, time_name: str, status_name: str, is_reversed: bool) -> dict[str, float]:
    """Return the evidence of the columns' positions, names and coding. `is_reversed` if the lower code is the event."""
    time_tokens, status_tokens = tokenise_name(time_name), tokenise_name(status_name)
    offset = table.get_column_index(status_name) - table.get_column_index(time_name)
    levels = table.get_column(status_name).levels
    has_follow_up_name = bool(FOLLOW_UP_NAME_PATTERN.fullmatch(time_tokens))
    has_time_name = has_follow_up_name or bool(TIME_NAME_PATTERN.search(time_tokens))
    is_named_pair = _are_named_as_pair(time_tokens, status_tokens)
    has_status_name = bool(
        is_named_pair or STATUS_NAME_PATTERN.search(status_tokens) or any(map(get_level_direction, levels))
    )
    # "income" speaks against a time. "x3" says nothing, nor does a name that it shares with the status.
    shorter_name, longer_name = sorted((time_tokens, status_tokens), key=len)
    is_neutral_name = PLACEHOLDER_NAME_PATTERN.fullmatch(time_tokens) or (
        len(shorter_name) >= MIN_STEM_LENGTH and shorter_name in longer_name
    )
    return {
        "adjacent": abs(offset) == 1,
        "time_first": offset == 1,
        "column_count": float(np.log(len(table.columns))),
        "label_status": bool(levels) and not has_status_name,  # any dichotomy, such as sex
        "reversed_status": is_reversed and not levels and "cens" not in status_tokens,
        "time_name": has_time_name,
        "follow_up_name": has_follow_up_name or is_named_pair,
        "status_name": has_status_name,
        "other_time_name": not (has_time_name or is_neutral_name),
    }


def measure_context(
    table: Table, names: Sequence[str], row_indices: Indices, time: Floats, is_event: np.ndarray
) -> tuple[dict[str, float], float]:
    """Return the evidence of the other columns `names`, and the z of a shorter `time` in rows at higher risk.

    A baseline measurement is correlated with others, in events and censored rows alike, whereas the time of
    censoring depends on little. And what makes the event likelier also ends follow-up sooner, within either status.
    """
    rows = make_even_indices(len(time), MAX_CONTEXT_ROWS)
    time, is_event = time[rows], is_event[rows]
    columns = (table[name][row_indices[rows]] for name in names[:MAX_CONTEXT_COLUMNS])
    # Another endpoint's time equals this one wherever both are censored, and is no baseline measurement.
    ranks = [compute_fractional_ranks(x) for x in columns if not is_often_equal(x, time)]
    predictors = np.reshape(ranks, (len(ranks), len(rows))).T - 0.5
    residuals, correlations = compute_fractional_ranks(time), np.ones(len(ranks))
    for mask in (mask for mask in (is_event, ~is_event) if mask.any()):
        residuals[mask] -= residuals[mask].mean()
        centred = predictors[mask] - predictors[mask].mean(axis=0)
        norms = np.maximum(np.linalg.norm(centred, axis=0) * np.linalg.norm(residuals[mask]), 1e-9)
        magnitudes = np.abs(residuals[mask] @ centred) / norms
        correlations = np.minimum(correlations, magnitudes - 2 / np.sqrt(mask.sum()))  # beyond chance
    risk = predictors @ np.linalg.lstsq(predictors, is_event - is_event.mean())[0]
    risk_z = -compute_correlation(risk, residuals) * float(np.sqrt(len(rows)))
    return {"correlation_with_others": float(correlations.max(initial=0))}, risk_z


def _are_named_as_pair(time_tokens: str, status_tokens: str) -> bool:
    """Return whether the time's name is a unit of time with the status's name or number: "time to cmv", or "t3"."""
    match = re.fullmatch(rf"(?:{_TIME_UNITS})(?: to| until)?(?: ?(\d)| (.+))", time_tokens)
    return bool(match and (status_tokens.endswith(match[1]) if match[1] else status_tokens == match[2]))
