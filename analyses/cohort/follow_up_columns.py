"""Detection of the columns that were recorded during follow-up, and so are not known when it begins."""

from collections.abc import Sequence
from itertools import count

import numpy as np
from scipy.special import bdtrc, pdtr

from fitbrief.analyses.cohort.censoring import MAX_COLUMNS, MIN_STATUS_LOG_ODDS, can_be_follow_up
from fitbrief.analyses.cohort.censoring_model import (
    FollowUpSample,
    build_terms,
    count_expected_censorings,
    run_score_test,
)
from fitbrief.analyses.cohort.pair_evidence import compute_log_odds, measure_censoring, measure_layout
from fitbrief.analyses.cohort.time_relations import (
    MAX_VIOLATION_FRACTION,
    RELATION_ALPHA,
    find_time_components,
    is_bounded_by,
    is_often_equal,
)
from fitbrief.analyses.core.intraclass_correlation import compute_correlation, compute_fractional_ranks
from fitbrief.analyses.core.records import Finding, Floats, caution, make_even_indices
from fitbrief.analyses.validation.metrics import compute_auc
from fitbrief.data.errors import InputError

MIN_MISSING_TIMES, SEPARATION_AUC = 3, 0.99
MIN_STATUS_Z, OPTIONAL_EVENT_ALPHA = 3, 0.05
MIN_CENSORING_Z, MIN_EVENT_Z = 4.5, 3
# log hazard ratio per standard deviation: large samples detect trivial effects
MIN_CENSORING_COEFFICIENT = 0.25
MAX_COEFFICIENT_RATIO = 2.5  # between a column's effects on censoring and on the event
MAX_REGRESSION_ROWS = 5000
MAX_TIME_SHIFT = 0.15  # |P(one time > the other) - 1/2|, between two times of like size


def find_follow_up_columns(sample: FollowUpSample, names: Sequence[str]) -> list[str]:
    """Return the columns among `names` that have an exact relation with the follow-up time, and their companions."""
    names = names[:MAX_COLUMNS]
    numeric_names = [name for name in names if sample.table.get_column(name).kind == "number"]
    time_names = [name for name in numeric_names if _is_other_time(sample[name], sample.stop)]
    detected_names = {*time_names, *_find_missing_after_exit(sample, names)}
    for time_name in time_names:
        other_names = [name for name in names if name not in time_names]
        detected_names.update(_find_companions(sample, time_name, other_names))
    rows = make_even_indices(len(sample.stop), MAX_REGRESSION_ROWS)
    columns = np.array([sample[name][rows] for name in numeric_names]).reshape(-1, len(rows))
    detected_names.update(
        numeric_names[j] for j in find_time_components(columns, sample.duration[rows], sample.event[rows])
    )
    return [name for name in names if name in detected_names]


def find_event_only_columns(sample: FollowUpSample, names: Sequence[str]) -> list[str]:
    """Return the columns that have one value in censored rows, although the other values' rows were long at risk.

    A cause of death is such a column. A lethal condition is not, because its rows end before they can be censored.
    """
    if sample.event.all():
        return []
    expected_counts, censored_mask, detected_names = count_expected_censorings(sample), sample.event == 0, []
    for name in names[:MAX_COLUMNS]:
        x = np.nan_to_num(sample[name], nan=np.inf)
        if (x[censored_mask] == x[censored_mask][0]).all():
            other_mask = x != x[censored_mask][0]
            # A column with few values may be an early era of recruitment, whose rows all end in the event.
            if other_mask.any() and pdtr(0, expected_counts[other_mask].sum()) < 10 * RELATION_ALPHA:
                detected_names.append(name)
    return [*detected_names, *_find_event_components(sample, names[:MAX_COLUMNS])]


def find_repeated_outcomes(
    sample: FollowUpSample, names: Sequence[str], time_name: str, status_name: str
) -> list[str]:
    """Return the columns among `names` that repeat the outcome's two columns, as a second episode's do.

    Such pairs directly follow or precede the outcome's, with a time of like size and a status with the same codes.
    """
    table, detected_names = sample.table, []
    indices = np.array([table.get_column_index(name) for name in (time_name, status_name)])
    name_by_index = {table.get_column_index(name): name for name in names}
    for step in (-2, 2) if np.ptp(indices) == 1 else ():
        for offset in count(step, step):
            pair = [name_by_index[index] for index in (indices + offset).tolist() if index in name_by_index]
            if len(pair) < 2 or not _is_like_outcome(sample, pair[0], pair[1], status_name):
                break
            detected_names += pair
    return detected_names


def check_censoring_model(
    sample: FollowUpSample, names: Sequence[str], kept_names: set[str]
) -> list[Finding]:
    """Return a caution for the columns, other than `kept_names`, that grow with the time until censoring.

    Raises InputError if a column delays the event and censoring alike. It then depends on the length of follow-up
    (immortal time), unless it is a baseline predictor of both, and the values cannot tell which.
    """
    term_names, terms = build_terms(sample, names)
    event_test, censoring_test = (run_score_test(sample, x, terms) for x in (sample.event, 1 - sample.event))
    suspect_names = []
    for j, name in enumerate(term_names):
        coefficient = censoring_test.coefficients[j]
        if (
            name in kept_names
            or abs(censoring_test.z[j]) < MIN_CENSORING_Z
            or abs(coefficient) < MIN_CENSORING_COEFFICIENT
        ):
            continue
        # A later date of entry hastens censoring. Two values may be coded in either order.
        is_ordered = len(np.unique(terms[j])) > 3
        if is_ordered and coefficient > 0:
            continue
        ratio = event_test.coefficients[j] / coefficient
        if abs(event_test.z[j]) > MIN_EVENT_Z and 1 / MAX_COEFFICIENT_RATIO < ratio < MAX_COEFFICIENT_RATIO:
            raise InputError(
                f'"{name}" goes with a longer follow-up, whether that ends in the event or in censoring. So does '
                "anything that happens during follow-up, such as a transplant, and it then seems to protect. "
                f'If it is not known when follow-up begins, add --drop "{name}". If it is, add --keep "{name}".'
            )
        # Adjustment for correlated predictors can create an effect that the censored rows do not show.
        if is_ordered and _compute_trend_z(terms[j], sample) > MIN_STATUS_Z:
            suspect_names.append(name)
    return [caution("predicts_censoring", columns=list(suspect_names))] if suspect_names else []


def _is_other_time(x: Floats, time: Floats) -> bool:
    """Return whether `x` often equals the follow-up `time`, or either is an upper bound of the other."""
    # Short follow-up leaves less time for an intermediate event, so its time is more often missing.
    is_optional_event = _compute_rank_sum_z(1.0 * np.isnan(x), -time) > MIN_STATUS_Z
    alpha = OPTIONAL_EVENT_ALPHA if is_optional_event else RELATION_ALPHA
    # Where most rows end together, chance alone makes many equal, so the earlier rows are also tested alone.
    masks = (mask for mask in (time <= time.max(), time < time.max()) if mask.any())
    return (
        any(is_often_equal(x[mask], time[mask]) for mask in masks)
        or is_bounded_by(x, time, alpha)
        or is_bounded_by(time, x)
    )


def _find_event_components(sample: FollowUpSample, names: Sequence[str]) -> list[str]:
    """Return the columns that have one value in censored rows, if their other values together mark the events.

    They are the parts of a composite outcome, as relapse and death are of disease-free survival.
    """
    censored_mask, marked_mask = sample.event == 0, np.zeros(len(sample.event), bool)
    component_names = [name for name in names if _is_constant_within(sample[name], censored_mask)]
    for name in component_names:
        x = np.nan_to_num(sample[name], nan=np.inf)
        marked_mask |= x != np.quantile(x[censored_mask], 0.5, method="lower")
    min_count = (1 - MAX_VIOLATION_FRACTION) * sample.event.sum()
    return component_names if marked_mask[~censored_mask].sum() >= min_count else []


def _is_like_outcome(sample: FollowUpSample, time_name: str, status_name: str, outcome_name: str) -> bool:
    """Return whether `time_name` and `status_name` look like a follow-up that is coded and scaled as the outcome."""
    observed_mask = ~np.isnan(sample[time_name] + sample[status_name])
    time, status = sample[time_name][observed_mask], sample[status_name][observed_mask]
    is_event = np.isin(status, sample[outcome_name][sample.event == 1])
    if sample.table.get_column(time_name).levels or not (
        np.isin(status, sample[outcome_name]).all() and can_be_follow_up(time, is_event)
    ):
        return False
    evidence = measure_layout(sample.table, time_name, status_name, is_reversed=False)
    auc = compute_auc(np.r_[np.ones(len(time)), np.zeros(len(sample.stop))], np.r_[time, sample.stop])
    return (
        abs(auc - 0.5) < MAX_TIME_SHIFT
        and compute_log_odds(evidence | measure_censoring(time, is_event)) >= MIN_STATUS_LOG_ODDS
    )


def _compute_trend_z(term: Floats, sample: FollowUpSample) -> float:
    """Return the z of the correlation between `term` and the rank of the duration, among censored rows."""
    mask = sample.event == 0
    return compute_correlation(term[mask], compute_fractional_ranks(sample.duration[mask])) * float(
        np.sqrt(mask.sum())
    )


def _compute_rank_sum_z(indicator: Floats, x: Floats) -> float:
    """Return Wilcoxon's z for higher `x` where `indicator` is 1; 0 if it is constant."""
    variance = float(indicator.var())
    return variance and float((compute_auc(indicator, x) - 0.5) * np.sqrt(12 * variance * len(x)))


def _find_missing_after_exit(sample: FollowUpSample, names: Sequence[str]) -> list[str]:
    """Return the columns among `names` that are missing only for the rows with the shortest follow-up.

    One or two such rows may be chance, unless another column shows that the table has visits during follow-up.
    """
    time_counts = {}
    for name in names:
        missing_mask = np.isnan(sample[name])
        if 0 < missing_mask.mean() < 1 and compute_auc(missing_mask * 1.0, -sample.stop) >= SEPARATION_AUC:
            time_counts[name] = len(np.unique(sample.stop[missing_mask]))
    return list(time_counts) if max(time_counts.values(), default=0) >= MIN_MISSING_TIMES else []


def _find_companions(sample: FollowUpSample, time_name: str, names: Sequence[str]) -> list[str]:
    """Return the columns among `names` that describe the intermediate event whose time is in `time_name`.

    These are constant in the rows where it is blank, or where it precedes the end of follow-up. If there is none,
    it is the adjacent two-valued column that is most associated with that time.
    """
    time = sample[time_name]
    missing_mask = np.isnan(time)
    is_optional = missing_mask.mean() > MAX_VIOLATION_FRACTION
    mask = missing_mask if is_optional else time < sample.stop
    companion_names = [name for name in names if _is_constant_within(sample[name], mask)]
    if companion_names or is_optional:
        return companion_names
    z_by_name = {}
    for name in names:
        x = sample[name]
        observed_mask = ~np.isnan(x + time)
        distance = abs(sample.table.get_column_index(name) - sample.table.get_column_index(time_name))
        if distance == 1 and 2 <= len(np.unique(x[observed_mask])) <= 3:
            indicator = 1.0 * (x[observed_mask] > x[observed_mask].min())
            z_by_name[name] = abs(_compute_rank_sum_z(indicator, time[observed_mask]))
    return [name for name, z in z_by_name.items() if z == max(z_by_name.values()) and z > MIN_STATUS_Z]


def _is_constant_within(x: Floats, mask: np.ndarray) -> bool:
    """Return whether nearly all rows in `mask` have one value of `x`, or none, which is too uncommon for chance."""
    x = np.nan_to_num(x, nan=np.inf)
    values, counts = np.unique(x[mask], return_counts=True)
    if not len(values) or counts.max() < (1 - MAX_VIOLATION_FRACTION) * mask.sum():
        return False
    frequency = np.mean(x == values[counts.argmax()])
    return bool(bdtrc(counts.max() - 1, mask.sum(), frequency) < RELATION_ALPHA and frequency < 0.95)
