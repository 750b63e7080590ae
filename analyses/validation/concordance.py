"""Harrell's and Uno's C in O(n log n), returned as per-row contributions whose mean is the statistic.

With `sample_weight`, that mean is weighted. With `entry`, an event is paired only with rows that entered before it.
"""

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.inference.survival_curves import compute_inverse_observation_probability

PAIR_WEIGHT_TOLERANCE = 1e-9  # the rounding error left where negative weights cancel every pair


def compute_harrell_contributions(
    time: Floats,
    status: Floats,
    risk: Floats,
    horizon: float = np.inf,
    entry: Floats | None = None,
    sample_weight: Floats | None = None,
) -> Floats:
    """Return per-row contributions whose mean is Harrell's C of `risk`, for events up to `horizon`.

    `status` is 0 for censoring, 1 for the event and above 1 for a competing event, after which the event
    never occurs (Wolbers and others, 2009). The result is all NaN if no pair is comparable.
    """
    is_event = (status == 1) & (time <= horizon)
    weights = np.ones(len(time)) if sample_weight is None else sample_weight
    pair_weights = _sum_at_risk_pair_weights(
        entry, np.where(status > 1, np.inf, time), is_event, risk, is_event * weights, weights
    )
    return _compute_contributions(pair_weights, weights)


def compute_uno_contributions(
    time: Floats,
    status: Floats,
    risk: Floats,
    horizon: float = np.inf,
    entry: Floats | None = None,
    sample_weight: Floats | None = None,
) -> Floats:
    """Return per-row contributions whose mean is Uno's C: Harrell's C with inverse probability of censoring weights."""
    is_event, is_competing = (status == 1) & (time <= horizon), status > 1
    weights = np.ones(len(time)) if sample_weight is None else sample_weight
    inverse_probability = compute_inverse_observation_probability(time, status, np.inf, entry, sample_weight)
    combined_weights = weights * inverse_probability
    pair_weights = _sum_at_risk_pair_weights(
        entry, time, is_event, risk, is_event * combined_weights * inverse_probability, weights
    )
    if is_competing.any():
        # With time reversed, each event is paired with the rows that had an earlier competing event.
        pair_weights += _sum_pair_weights(
            -time,
            is_event,
            risk,
            is_event * combined_weights,
            is_competing * combined_weights,
            include_time_ties=False,
        )
    return _compute_contributions(pair_weights, weights)


def _compute_contributions(pair_weights: Floats, weights: Floats) -> Floats:
    """Return each row's linearised contribution to concordance, from its (concordant, total) `pair_weights`."""
    concordant, total = pair_weights
    if total.sum() <= PAIR_WEIGHT_TOLERANCE * weights.mean() ** 2:
        return np.full(len(total), np.nan)
    concordance = concordant.sum() / total.sum()
    deviations = 2 * (concordant - concordance * total) / total.mean()
    return np.asarray(concordance + deviations * weights.mean() / weights)


def _sum_at_risk_pair_weights(
    entry: Floats | None,
    time: Floats,
    is_event: np.ndarray,
    risk: Floats,
    event_weights: Floats,
    partner_weights: Floats,
) -> Floats:
    """Return `_sum_pair_weights`, without the pairs in which the partner enters at or after the event."""
    if entry is None or entry.max() < time.min():
        return _sum_pair_weights(time, is_event, risk, event_weights, partner_weights)
    # A copy of each row, censored at its entry and with a negative weight, cancels those pairs.
    pair_weights = _sum_pair_weights(
        np.r_[time, entry],
        np.r_[is_event, np.zeros(len(time), bool)],
        np.tile(risk, 2),
        np.r_[event_weights, np.zeros(len(time))],
        np.r_[partner_weights, -partner_weights],
    )
    return np.asarray(pair_weights.reshape(2, 2, -1).sum(axis=1))


def _sum_pair_weights(
    time: Floats,
    is_event: np.ndarray,
    risk: Floats,
    event_weights: Floats,
    partner_weights: Floats,
    include_time_ties: bool = True,
) -> Floats:
    """Return the weight of each row's concordant pairs and of all its comparable pairs, with shape (2, rows).

    A pair is an event and a later row, weighted by the former's `event_weights` times the latter's
    `partner_weights`. With `include_time_ties`, a non-event counts as later than an event at the same
    time.
    """
    time_rank = 2 * np.unique(time, return_inverse=True)[1] + (~is_event & include_time_ties)
    risk_rank = np.unique(risk, return_inverse=True)[1]
    order = np.argsort(time_rank * len(time) + risk_rank)
    time_rank, risk_rank = time_rank[order], risk_rank[order]
    weights = np.array([event_weights[order], partner_weights[order]])
    by_risk = _sort_ranks(risk_rank)
    tied = np.empty(len(time))
    tied[by_risk] = _sum_ordered_pairs(time_rank[by_risk], weights[:, by_risk], risk_rank[by_risk])
    result = np.empty((2, len(time)))
    result[0, order] = _sum_inversions(risk_rank, weights) + tied / 2
    result[1, order] = _sum_ordered_pairs(time_rank, weights, np.zeros(len(time), np.intp))
    return result


def _sort_ranks(ranks: Indices) -> Indices:
    """Return the stable sort order of nonnegative `ranks`. NumPy uses radix sort for types of up to 16 bits."""
    return np.argsort(ranks.astype(np.min_scalar_type(ranks.max())), kind="stable")


def _find_run_bounds(is_start: np.ndarray) -> tuple[Indices, Indices]:
    """Return the start and stop index of each element's run. `is_start` marks the runs that begin at 1, 2, ..."""
    bounds = np.flatnonzero(np.concatenate([[True], is_start, [True]]))
    lengths = bounds[1:] - bounds[:-1]
    return bounds[:-1].repeat(lengths), bounds[1:].repeat(lengths)


def _accumulate(values: Floats) -> Floats:
    """Return the cumulative sums of `values` on the last axis, starting with 0."""
    return np.asarray(np.cumulative_sum(values, axis=-1, include_initial=True))


def _sum_ordered_pairs(time_rank: Indices, weights: Floats, groups: Indices) -> Floats:
    """Return the weight of each row's pairs within `groups`. The rows are sorted by group, then by `time_rank`.

    `weights` has shape (2, rows): a row's factor as the earlier member of a pair, and as the later one.
    """
    is_group_start = groups[1:] != groups[:-1]
    group_start, group_stop = _find_run_bounds(is_group_start)
    tie_start, tie_stop = _find_run_bounds(is_group_start | (time_rank[1:] != time_rank[:-1]))
    earlier, later = _accumulate(weights)
    return np.asarray(
        weights[0] * (later[group_stop] - later[tie_stop])
        + weights[1] * (earlier[tie_start] - earlier[group_start])
    )


def _sum_inversions(ranks: Indices, weights: Floats) -> Floats:
    """Return the weight of each element's pairs in which the earlier has the higher of `ranks`, in O(n log n).

    `weights` is as in `_sum_ordered_pairs`. Each pair is counted at the highest bit in which its ranks differ.
    """
    result = np.zeros(len(ranks))
    for bit in range(int(ranks.max()).bit_length()):
        order = _sort_ranks(ranks >> (bit + 1))
        prefixes = ranks[order] >> bit
        start, stop = _find_run_bounds((prefixes[1:] ^ prefixes[:-1]) > 1)
        is_high = (prefixes & 1).astype(float)
        high, low = weights[0][order] * is_high, weights[1][order] * (1 - is_high)
        earlier, later = _accumulate(high), _accumulate(low)
        result[order] += high * (later[stop] - later[1:]) + low * (earlier[1:] - earlier[start])
    return result
