"""Inference of which of a status's two codes is the event."""

import re
from collections.abc import Sequence
from copy import replace

import numpy as np

from fitbrief.analyses.cohort.censoring_model import FollowUpSample, build_terms, run_score_test
from fitbrief.analyses.core.intraclass_correlation import compute_correlation, compute_fractional_ranks
from fitbrief.analyses.core.records import Finding, Floats, caution
from fitbrief.analyses.validation.metrics import compute_auc
from fitbrief.data.boolean_labels import find_affirmative_level
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.errors import InputError

# CNSR is CDISC's name. "cens" and "censor" are used both ways.
NON_EVENT_NAME_PATTERN = re.compile(r"\bcnsr\b|(?<!un)censored|alive|living|surviv(?:ed|or)")
EVENT_NAME_PATTERN = re.compile(
    r"event|dea(?:d|th)|died|delta|relaps|recur|fail|progress|uncensored|observed"
)
CENSORED_LEVEL_PATTERN = re.compile(r"cens|zensiert|alive|living|surviv|\bleb(?:t|end)|\bviv[oa]|\blost\b")
EVENT_LEVEL_PATTERN = re.compile(
    r"event|dea(?:d|th)|died|deceased|relaps|recur|fail|progress|\btot\b|storben|muert|fallecid|d[ée]c[éeè]|\bmort"
)
NEGATION_PATTERN = re.compile(r"\b(?:no|not|non|without)\b|\buncens|free\b")
SIGNAL_ALPHA, NO_SIGNAL_ALPHA = 1e-4, 0.01
# with the time; a higher one is that of the entry date with the censoring time
MAX_PREDICTOR_CORRELATION = 0.65
MIN_ROWS_AT_END, MIN_FRACTION_AT_END = 5, 0.1
MIN_ORDER_Z, MIN_ORDER_AUC, WEAK_ORDER_AUC = 3, 0.8, 0.6


def choose_event_level(
    sample: FollowUpSample, names: Sequence[str], status_name: str, default_event: str, default_censored: str
) -> tuple[str, list[Finding]]:
    """Return the level of `status_name` that is the event, and a caution unless that is beyond doubt.

    `sample.event` marks the rows with `default_event`, and `names` are the baseline predictors. Raises InputError if
    the values contradict the column's name or the convention that 1 is the event, or if neither gives a direction.
    """
    levels = default_event, default_censored
    if label_direction := get_level_direction(default_event) - get_level_direction(default_censored):
        return levels[label_direction < 0], []
    is_coded = bool(find_affirmative_level(levels)) or all(map(str.isdigit, levels))
    name_direction = get_name_direction(status_name) if is_coded else 0
    value_direction = infer_value_direction(sample, names)
    has_convention = is_coded and "cens" not in tokenise_name(status_name)
    prior_direction = name_direction or int(has_convention)
    direction = value_direction or prior_direction or _get_order_direction(sample)
    if not direction or prior_direction == -direction:
        likely, other = levels[direction < 0], levels[direction >= 0]
        evidence = (
            f'The values suggest that "{status_name}" is {likely} for the event, against its name or the usual coding'
            if direction
            else f'Nothing shows which level of "{status_name}" is the event, and which is censoring'
        )
        raise InputError(f'{evidence}. Say which it is, with --positive "{likely}" or --positive "{other}".')
    event, censored = levels[::direction]
    is_certain = direction == 1 and (name_direction or value_direction or (has_convention and event != "2"))
    finding = caution(
        "status_direction",
        events=[event],
        non_events=[censored],
        by_name=not value_direction and bool(prior_direction),
    )
    return event, [] if is_certain else [finding]


def get_level_direction(level: str) -> int:
    """Return 1 if the text of `level` names an event, -1 if it names censoring, and otherwise 0."""
    tokens = tokenise_name(level)
    direction = -1 if CENSORED_LEVEL_PATTERN.search(tokens) else int(bool(EVENT_LEVEL_PATTERN.search(tokens)))
    return -direction if NEGATION_PATTERN.search(tokens) else direction


def get_name_direction(name: str) -> int:
    """Return 1 if the column `name` says that its higher code is the event, -1 if the lower, and otherwise 0."""
    tokens = tokenise_name(name)
    return -1 if NON_EVENT_NAME_PATTERN.search(tokens) else int(bool(EVENT_NAME_PATTERN.search(tokens)))


def infer_value_direction(sample: FollowUpSample, names: Sequence[str]) -> int:
    """Return 1 if the values show that `sample.event` marks the event, -1 if it marks censoring, and otherwise 0.

    The evidence, in order: rows that end together at the longest follow-up are censored; the predictors `names`
    predict the event and not censoring; and one code's times are nearly all later than the other's.
    """
    reversed_sample = replace(sample, event=1 - sample.event)
    for get_evidence in (_is_censored_at_end, lambda s: _predicts_only_event(s, names), _has_earlier_events):
        if direction := get_evidence(sample) - get_evidence(reversed_sample):
            return int(direction)
    return 0


def _is_censored_at_end(sample: FollowUpSample) -> bool:
    """Return whether many rows are censored at the maximum duration, and under 10% there have the event."""
    event_at_end = sample.event[sample.duration == sample.duration.max()]
    censored_count = int((event_at_end == 0).sum())
    min_count = max(MIN_ROWS_AT_END, MIN_FRACTION_AT_END * (1 - sample.event).sum())
    return bool(censored_count >= min_count and event_at_end.mean() < 0.1)


def _predicts_only_event(sample: FollowUpSample, names: Sequence[str]) -> bool:
    """Return whether, by score tests, the columns `names` predict the event but not censoring."""
    _, terms = build_terms(sample, names)
    is_kept = np.array([not _is_calendar_time(term, sample) for term in terms], bool)
    terms = terms[is_kept]
    return (
        run_score_test(sample, sample.event, terms).p_value < SIGNAL_ALPHA
        and run_score_test(sample, 1 - sample.event, terms).p_value > NO_SIGNAL_ALPHA
    )


def _is_calendar_time(term: Floats, sample: FollowUpSample) -> bool:
    """Return whether `term` is strongly correlated with the rank of duration, among events or censored rows."""
    masks = (sample.event == code for code in (0, 1))
    return any(
        abs(compute_correlation(term[mask], compute_fractional_ranks(sample.duration[mask])))
        > MAX_PREDICTOR_CORRELATION
        for mask in masks
        if mask.sum() > 2
    )


def _has_earlier_events(sample: FollowUpSample) -> bool:
    """Return whether events have significantly shorter durations than censored rows, by a Mann-Whitney test."""
    auc = compute_auc(sample.event, -sample.duration)
    return bool(
        auc > MIN_ORDER_AUC
        and (auc - 0.5) * np.sqrt(12 * sample.event.var() * len(sample.event)) > MIN_ORDER_Z
    )


def _get_order_direction(sample: FollowUpSample) -> int:
    """Return 1 if `sample.event` marks the clearly shorter times, -1 if the longer, and otherwise 0."""
    auc = compute_auc(sample.event, -sample.duration)
    return int(auc > WEAK_ORDER_AUC) - int(auc < 1 - WEAK_ORDER_AUC)
