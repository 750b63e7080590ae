"""Exact relations between a column and the follow-up time, each tested against what chance would give."""

import numpy as np
from scipy.special import bdtrc, pdtr

from fitbrief.analyses.core.records import Floats, Indices

RELATION_ALPHA = 1e-4
MAX_VIOLATION_FRACTION = 0.02  # of the rows: typing errors
MAX_VIOLATION_RATIO = 0.1  # of the violations that chance would give
MIN_DISTINCT_VALUES = 8  # a column with fewer is a category or a score, whatever its range
MIN_OVERLAPPING_BOUNDS = 3  # distinct values, so that one subject's repeated rows prove nothing
MIN_EQUAL_FRACTION, MIN_EQUAL_RATIO = 0.1, 2  # of the rows; of the count that chance would give
MIN_CONTINUED_ROWS = 3
MIN_DETERMINATION = 0.9  # R² of the follow-up time, which no baseline predictor gives among censored rows
MIN_RESIDUAL_RATIO = 4  # a pair must leave this many times less variance than either of its columns
MIN_ROWS_PER_STATUS = 10


def is_bounded_by(x: Floats, bound: Floats, alpha: float = RELATION_ALPHA) -> bool:
    """Return whether `x` <= `bound` in nearly every row, although their ranges overlap too much for chance."""
    observed_mask = ~np.isnan(x + bound)
    all_bounds = np.sort(bound[~np.isnan(bound)])  # whether `x` is observed may depend on `bound` too
    x, bound = x[observed_mask], bound[observed_mask]
    violation_count = int((x > bound).sum())
    if not len(x) or violation_count > MAX_VIOLATION_FRACTION * len(x):
        return False
    expected_count = all_bounds.searchsorted(x).sum() / len(all_bounds)
    return bool(
        violation_count <= MAX_VIOLATION_RATIO * expected_count
        and pdtr(violation_count, expected_count) < alpha
        and len(np.unique(all_bounds[all_bounds < x.max()])) >= MIN_OVERLAPPING_BOUNDS
        and min(len(np.unique(x)), len(np.unique(bound))) >= MIN_DISTINCT_VALUES
    )


def _compute_match_probabilities(x: Floats, time: Floats) -> Floats:
    """Return the probability that each value of `x` equals a random one of `time`."""
    sorted_time = np.sort(time)
    return (sorted_time.searchsorted(x, "right") - sorted_time.searchsorted(x)) / len(time)


def is_often_equal(x: Floats, time: Floats) -> bool:
    """Return whether `x` equals `time` far oftener than by chance, as two endpoints do when both are censored."""
    equal_mask = x == time
    if equal_mask.mean() < MIN_EQUAL_FRACTION or len(np.unique(x[equal_mask])) < MIN_DISTINCT_VALUES:
        return False
    return bool(equal_mask.sum() > MIN_EQUAL_RATIO * _compute_match_probabilities(x, time).sum())


def is_interval_start(start: Floats, stop: Floats, groups: Indices) -> bool:
    """Return whether `start` is the `stop` of the subject's previous row, in most rows that have one.

    If no subject has two rows in `groups`, the previous row is that of the file. The matches must then exceed
    chance, as two columns of small integers often match.
    """
    if np.mean(start > stop) > MAX_VIOLATION_FRACTION or np.mean(start == stop) > 0.5:
        return False
    has_subjects = len(np.unique(groups)) < len(groups)
    order = np.lexsort((start, stop, groups)) if has_subjects else np.arange(len(stop))
    is_later_row = start[order][1:] > np.nanmin(start, initial=np.inf)
    continued_count = int((is_later_row & (start[order][1:] == stop[order][:-1])).sum())
    if has_subjects:
        is_later_row &= np.diff(groups[order]) == 0
    later_count = int(is_later_row.sum())
    is_continued = continued_count >= max(later_count / 2, MIN_CONTINUED_ROWS)
    if has_subjects or not is_continued:
        return is_continued
    chance = _compute_match_probabilities(start[1:][is_later_row], stop).mean()
    return bool(bdtrc(continued_count - 1, later_count, chance) < RELATION_ALPHA)


def find_time_components(columns: Floats, time: Floats, event: Floats) -> set[int]:
    """Return the indices of the `columns` (column_count, row_count) that contain the follow-up `time`.

    Such a column gives the time alone, or with one other: age at last contact, less age at entry. Of a pair, those
    that rise with the time are returned. The relation must hold among events and among censored rows, because the
    date of entry gives only the time of censoring, and a strong predictor only that of the event.
    """
    masks = [mask for mask in (event == 1, event == 0) if mask.sum() >= MIN_ROWS_PER_STATUS]
    if len(masks) < 2:
        masks = [np.ones(len(time), bool)] if event.mean() > 0.5 else []
    if not masks or not len(columns):
        return set()
    is_single, is_pair = np.ones(len(columns), bool), np.ones((len(columns), len(columns)), bool)
    for mask in masks:
        single_r2, pair_r2, slopes = _regress_on_pairs(columns[:, mask], time[mask])
        is_single &= single_r2 > MIN_DETERMINATION
        is_pair &= (pair_r2 > MIN_DETERMINATION) & (slopes > 0)
    # Over all rows, so that a column is not blamed for what its partner gives alone.
    single_r2, pair_r2, _ = _regress_on_pairs(columns, time)
    is_pair &= MIN_RESIDUAL_RATIO * (1 - pair_r2) < 1 - np.maximum.outer(single_r2, single_r2)
    if len(masks) == 1:  # without censored rows, a strong predictor has the same relation unless it is exact
        is_single, is_pair = is_single & False, is_pair & (pair_r2 > 0.999)
    return set(np.flatnonzero(is_single | is_pair.any(axis=1)).tolist())


def _regress_on_pairs(columns: Floats, y: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the R² of `y` on each column (0 for a negative slope), and for each pair (i, j) its R² and i's slope.

    Each pair uses the rows in which both of its columns are observed.
    """
    observed = 1.0 * ~np.isnan(columns)
    with np.errstate(all="ignore"):
        x = np.nan_to_num(columns - (np.nansum(columns, axis=1) / observed.sum(axis=1))[:, None])
        counts = observed @ observed.T
        mean_x, mean_y = x @ observed.T / counts, (observed * y) @ observed.T / counts
        sd_x = np.sqrt(x**2 @ observed.T / counts - mean_x**2)
        sd_y = np.sqrt((observed * y**2) @ observed.T / counts - mean_y**2)
        r_xy = ((x * y) @ observed.T / counts - mean_x * mean_y) / (sd_x * sd_y)
        r_xx = (x @ x.T / counts - mean_x * mean_x.T) / (sd_x * sd_x.T)
        slopes = (r_xy - r_xx * r_xy.T) / (1 - r_xx**2)
        is_valid = (counts >= max(len(y) / 2, MIN_ROWS_PER_STATUS)) & np.isfinite(r_xy)
        pair_r2 = np.where(is_valid & (r_xx**2 < 1 - 1e-9), slopes * r_xy + slopes.T * r_xy.T, 0)
    single_r2 = np.maximum(np.diag(np.where(is_valid, r_xy, 0)), 0) ** 2
    return single_r2, np.nan_to_num(pair_r2), np.nan_to_num(slopes)
