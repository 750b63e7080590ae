"""Cox's partial likelihood with Efron's ties. After one sort, everything is a cumulative sum: O(n) a column."""

from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln

from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.linalg import (
    BATCH_SIZE,
    Floats,
    Indices,
    compute_weighted_gram,
    generate_batches,
)

# Relative to the highest risk. The square of a smaller risk set's reciprocal would overflow.
MIN_LOG_RISK = -300.0
# With entry times or strata, a risk set is a difference of sums. Below this fraction of them, it is mostly rounding.
MIN_RISK_SET_FRACTION = 1e-11


MAX_TERMS_PER_ROW = 10  # of Efron's approximation, for each row with an event


class Cox(Likelihood):
    """`y` is a `SurvivalOutcome` as an array, or rows of (stop, status[, entry[, stratum]]). Status 1 is the event.

    Strata are laid end to end on one time axis, so that each row enters at the start of its stratum.

    Efron's approximation gives events of total weight d at one time d terms, of which term k = 0, 1, ... has
    a risk set without k / d of each tied event. So integer weights equal repeated rows. Beyond MAX_TERMS_PER_ROW,
    the sum over k is taken by the midpoint rule, so that the cost does not grow with the weights. Fractional weights
    are sampling weights: as in R's coxph, each tied row then has one term, at their mean weight. Only `sum_risk_sets`
    and `sum_terms_by_row` depend on which rows are at risk.
    """

    name, has_intercept, has_coupled_rows = "cox", False, True

    def __init__(self, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> None:
        y = np.asarray(y, dtype=float)
        if y.ndim != 2 or y.shape[1] < 2 or not y.size or not np.isfinite(y).all():
            raise ValueError("y must be rows of time and status, none of them missing")
        super().__init__(y, sample_weight=sample_weight)
        outcome = SurvivalOutcome.from_array(y)
        if (outcome.entry >= outcome.stop).any() and y.shape[1] > 2:
            raise ValueError("each row's entry must be less than its stop")
        self.event, (entry, time) = outcome.status.copy(), _concatenate_strata(outcome)
        if not np.isin(self.event, (0, 1)).all():
            raise ValueError("a status must be 1 for the event or 0 for censoring")
        self.weighted_event, event_rows = self.apply_weights(self.event), np.flatnonzero(self.event)
        times, first_events, codes, tied_counts = np.unique_all(time[event_rows])
        # The distinct event times, in ascending order within each stratum.
        self.times, self.strata = (x[event_rows[first_events]] for x in (outcome.stop, outcome.stratum))
        self.deaths = np.bincount(codes, self.get_weights(event_rows))  # the events' weight at each time
        are_frequencies = self.sample_weight is None or not (self.sample_weight % 1).any()
        term_counts = (
            np.minimum(self.deaths, MAX_TERMS_PER_ROW * tied_counts).astype(np.intp)
            if are_frequencies
            else tied_counts
        )
        self.first = np.cumsum(term_counts) - term_counts  # the index of each time's first Efron term
        self.term_time_index = np.repeat(np.arange(len(self.times)), term_counts)
        rank = np.arange(len(self.term_time_index)) - self.first[self.term_time_index]
        self.term_weight = (self.deaths / term_counts)[self.term_time_index]
        midpoint = (1 - 1 / self.term_weight) / 2 if are_frequencies else 0
        self.removed_fraction = (rank + midpoint) / term_counts[self.term_time_index]
        self._tied = bool(rank.any())
        # Latest first, after a slot for zero, so that a risk set is the rows up to `_last` and ends with its events.
        self._order = np.concatenate([[0], np.lexsort((self.event, -time))])
        self._last = (self.row_count - np.sort(time).searchsorted(times))[self.term_time_index]
        self._survivors = self._last - tied_counts[self.term_time_index]
        passed = times.searchsorted(time, "right")  # the number of event times up to each row's stop
        # the index of its event's time, from 1; 0 if censored
        self.event_time_index = passed * (self.event == 1)
        # The number of terms in whose risk set a row is, and of those that are not tied with its own event.
        terms = np.append(self.first, len(self.term_time_index))
        self._term_counts, self._untied_term_counts = terms[passed], terms[passed - (self.event == 1)]
        # The number of terms that precede each row's entry, and of rows that are yet to enter at each term.
        self._missed_term_counts = terms[times.searchsorted(entry, "right")]
        self.has_late_entries = y.shape[1] > 2 and bool(self._missed_term_counts.any())
        if self.has_late_entries:
            self._entry_order = np.argsort(-entry, kind="stable")
            self._waiting_counts = (self.row_count - np.sort(entry).searchsorted(times))[self.term_time_index]

    @cached_property
    def sample_size(self) -> float:
        """The events' total weight."""
        return max(float(self.deaths.sum()), 1)

    @cached_property
    def null(self) -> CoxState:
        """The state of the model without columns. It refers to a copy, as a reference cycle would retain the arrays."""
        return copy(self).evaluate(np.zeros((1, self.row_count)))

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> CoxState:
        return CoxState(self, eta)

    def count_observations(self, rows: Indices) -> float:
        """Return the total weight of the events among `rows`."""
        return float(self.weighted_event[rows].sum())

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return half the deviance that the test rows add to the training rows', as in cv.glmnet."""

        def compute_half_deviance(rows: Indices, eta: Floats) -> Floats:
            cox = self[rows]
            batches = generate_batches(len(eta), cox.row_count, BATCH_SIZE // 4, min_length=1)
            loglik = np.concatenate([cox.evaluate(eta[batch]).loglik for batch in batches])
            return np.asarray(-loglik - gammaln(cox.deaths + 1).sum())

        return compute_half_deviance(np.r_[test, train], eta) - compute_half_deviance(
            train, eta[..., len(test) :]
        )

    def sum_risk_sets(self, values: Floats) -> Floats:
        """Return, for each Efron term, the sum of `values` (rows last) over its risk set."""
        running = values.take(self._order, axis=-1)
        running[..., 0] = 0
        total: Floats = running.cumsum(axis=-1, out=running).take(self._last, axis=-1)
        if self._tied:
            total -= self.removed_fraction * (total - running.take(self._survivors, axis=-1))
        if self.has_late_entries:
            total -= self.sum_waiting_rows(values)
        return total

    def sum_waiting_rows(self, values: Floats) -> Floats:
        """Return, for each Efron term, the sum of `values` over the rows that are yet to enter."""
        sums = _compute_cumulative_sums(values.take(self._entry_order, axis=-1))
        return sums.take(self._waiting_counts, axis=-1)

    def sum_terms_by_row(self, values: Floats, removed_fraction: Floats) -> Floats:
        """For each row, sum `values` over the terms at which it is at risk, less `removed_fraction` of tied ones."""
        sums = _compute_cumulative_sums(values)
        total: Floats = sums.take(self._term_counts, axis=-1)
        if self.has_late_entries:
            total -= sums.take(self._missed_term_counts, axis=-1)
        if self._tied:
            lost = _compute_cumulative_sums(values * removed_fraction)
            total -= lost.take(self._term_counts, axis=-1) - lost.take(self._untied_term_counts, axis=-1)
        return total


def _concatenate_strata(outcome: SurvivalOutcome) -> tuple[Floats, Floats]:
    """Return entry and stop times that keep their order within a stratum, and on which strata do not overlap."""
    if not np.ptp(outcome.stratum):
        return outcome.entry, outcome.stop
    times, ranks = np.unique_inverse([outcome.entry, outcome.stop])
    entry, stop = ranks + float(len(times)) * np.unique_inverse(outcome.stratum).inverse_indices
    return entry, stop


def _compute_cumulative_sums(values: Floats) -> Floats:
    """Return cumulative sums with a leading zero."""
    sums = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    values.cumsum(axis=-1, out=sums[..., 1:])
    return sums


class CoxState(LikelihoodState):
    """`score` holds the martingale residuals. `emphasis` weights each event time's part of the information."""

    def __init__(self, cox: Cox, eta: Floats, emphasis: Floats | None = None) -> None:
        super().__init__(eta)
        self.cox, self._max_eta = cox, eta.max(axis=-1, keepdims=True)
        relative = eta - self._max_eta
        self._risk = cox.apply_weights(np.exp(np.maximum(relative, MIN_LOG_RISK)))
        self._risk_set_sums, self._emphasised = cox.sum_risk_sets(self._risk), emphasis is not None
        is_precise: Any = np.True_
        if cox.has_late_entries:
            min_sums = MIN_RISK_SET_FRACTION * cox.sum_waiting_rows(self._risk)
            is_precise = (self._risk_set_sums > min_sums).all(axis=(-2, -1))
            self._risk_set_sums = np.maximum(self._risk_set_sums, min_sums)
        self._jumps = (
            cox.term_weight if emphasis is None else cox.term_weight * emphasis[cox.term_time_index]
        ) / self._risk_set_sums
        logs = np.log(self._risk_set_sums[..., 0, :])
        is_valid = is_precise & (logs.min(axis=-1, initial=0) > 0.9 * MIN_LOG_RISK)
        self.loglik = np.where(
            is_valid, relative[..., 0, :] @ cox.weighted_event - logs @ cox.term_weight, -np.inf
        )[()]

    @cached_property
    def _expected(self) -> Floats:
        """Each row's weighted expected event count: its relative risk times its cumulative baseline hazard."""
        return np.asarray(self._risk * self.cox.sum_terms_by_row(self._jumps, self.cox.removed_fraction))

    @cached_property
    def score(self) -> Floats:  # type: ignore[override]
        """The derivative of the log partial likelihood in each row's eta: the weighted martingale residuals."""
        return np.asarray(self.cox.weighted_event - self._expected)

    @cached_property
    def curvature(self) -> Floats:
        shared = self.cox.sum_terms_by_row(
            self._jumps / self._risk_set_sums, self.cox.removed_fraction * (2 - self.cox.removed_fraction)
        )
        if self.cox.sample_weight is not None:  # the sum over a row's copies, without the terms between them
            shared /= self.cox.sample_weight
        unclipped = self._expected - self._risk**2 * shared
        return np.asarray(np.maximum(unclipped, 0))

    @property
    def hazard(self) -> Floats:
        """The baseline hazard's jump at each of `cox.times`, where eta is 0."""
        return np.asarray(np.bincount(self.cox.term_time_index, self._jumps[0]) * np.exp(-self._max_eta[0]))

    def _compute_risk_set_means(self, Z: Floats) -> Floats:
        """Return the risk-weighted mean of each column of Z in each Efron term's risk set."""
        means = np.empty((*self.eta.shape[:-2], len(Z), len(self.cox.term_time_index)), Z.dtype)
        for part in generate_batches(len(Z), self.eta.size, min_length=1):
            np.divide(
                self.cox.sum_risk_sets(Z[part] * self._risk), self._risk_set_sums, out=means[..., part, :]
            )
        return means

    def compute_information(self, Z: Floats) -> Floats:
        if self._emphasised:  # weights may then be negative, and have no square root
            return np.asarray(self.multiply_information(Z)[:, 0, 0] @ Z.T)
        means = self._compute_risk_set_means(Z)
        if self.cox.sample_weight is not None:
            means *= np.sqrt(self.cox.term_weight)
        return np.asarray(
            compute_weighted_gram(Z, np.maximum(self._expected[..., 0, :], 0)) - means @ means.mT
        )

    def multiply_information(self, Z: Floats) -> Floats:
        shared = self.cox.sum_terms_by_row(
            self._compute_risk_set_means(Z) * self._jumps, self.cox.removed_fraction
        )
        return np.asarray((Z * self._expected - shared * self._risk)[:, None, None])

    def compute_schoenfeld_residuals(self, Z: Floats) -> Floats:
        """Return the unweighted Schoenfeld residuals, which are zero for censored rows: columns x rows."""
        means = (
            np.add.reduceat(self._compute_risk_set_means(Z) * self.cox.term_weight, self.cox.first, axis=-1)
            / self.cox.deaths
        )
        return np.asarray(
            Z * self.cox.event - np.pad(means, ((0, 0), (1, 0))).take(self.cox.event_time_index, axis=-1)
        )

    def compute_row_scores(self, Z: Floats) -> Floats:
        return (
            self.cox.apply_weights(self.compute_schoenfeld_residuals(Z))
            - self.multiply_information(Z)[:, 0, 0]
        )
