"""Training and test splits. The rows of a group, and a bootstrap's duplicates, are never separated."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices, count_distinct

FOLD_COUNT = 5
HOLDOUT_FOLD = -1
PERIOD_COUNT, TEST_PERIOD_COUNT = 15, 10  # for a time series
MIN_RECENT_ROWS = 5  # used to update a time series model's intercept
Split = tuple[Indices, Indices]
# Larger training folds are subsampled to this size; test folds are not.
MAX_FOLD_ROWS = 40_000
EVENTS_PER_PARAMETER = 50  # with rare events the sample grows to keep this many,
MAX_ROWS_FOR_EVENTS = 120_000  # up to this size


def split_holdout(
    groups: Indices, test_fraction: float, seed: int, frequencies: Floats | None = None
) -> Split:
    """Return (training, test) row indices, with whole `groups` making up about `test_fraction` of the rows as
    the test set.

    The split is unstratified, so it is independent of the outcome. For singleton groups it equals train_test_split's.
    """
    group_indices = np.unique_inverse(groups).inverse_indices
    group_sizes = np.bincount(group_indices, frequencies)
    order = np.random.RandomState(seed).permutation(len(group_sizes))
    preceding_row_counts = np.cumsum(group_sizes[order]) - group_sizes[order]
    test_mask = np.isin(group_indices, order[preceding_row_counts < test_fraction * group_sizes.sum()])
    return np.flatnonzero(~test_mask), np.flatnonzero(test_mask)


def assign_folds(
    groups: Indices, strata: Floats | None, rng: np.random.Generator, frequencies: Floats | None = None
) -> Indices:
    """Return each row's fold index, keeping `groups` intact and balancing `strata` (None for no stratification).

    Groups are sorted by event count and size, then assigned round-robin. scikit-learn's grouped splitters either
    ignore group sizes when they shuffle, or shuffle only among ties.
    """
    group_indices = np.unique_inverse(groups).inverse_indices
    counts = np.ones(len(groups)) if frequencies is None else frequencies
    group_sizes = np.bincount(group_indices, counts)
    event_counts = np.bincount(group_indices, counts * (0 if strata is None else strata))
    fold_sequence = np.arange(len(group_sizes)) % FOLD_COUNT
    if len(group_sizes) == len(groups):
        order = np.lexsort((rng.random(len(group_sizes)), event_counts))
    else:
        # The sort may have no ties to randomise, so the fold order is permuted in each round. Groups with the
        # most minority-class rows come first, because only the last round can omit a fold.
        minority_counts = (
            event_counts if 2 * event_counts.sum() <= counts.sum() else group_sizes - event_counts
        )
        order = np.lexsort((rng.random(len(group_sizes)), -group_sizes, -minority_counts))
        fold_blocks = np.tile(np.arange(FOLD_COUNT), (len(group_sizes) // FOLD_COUNT + 1, 1))
        fold_sequence = rng.permuted(fold_blocks, axis=1).ravel()[: len(group_sizes)]
    folds = np.empty(len(group_sizes), np.intp)
    folds[order] = fold_sequence
    return folds[group_indices]


def divide_among_folds(counts: Indices, strata: Indices, holdout_fraction: float, seed: int) -> Indices:
    """Return how many of each row's `counts` subjects fall in each fold, with shape (rows, FOLD_COUNT + 1).

    The last column is the hold-out. The result is distributed as if subjects were assigned one at a time: the hold-out
    at random, and the folds at random within `strata`. Equal shares would make each test set a copy of its
    training set.
    """
    rng, fold_counts = np.random.default_rng(seed), np.zeros((len(counts), FOLD_COUNT + 1), np.intp)
    fold_counts[:, HOLDOUT_FOLD] = rng.multivariate_hypergeometric(
        counts, math.ceil(holdout_fraction * counts.sum())
    )
    for mask in (strata == stratum for stratum in np.unique(strata)):
        for fold in range(FOLD_COUNT):
            remaining = counts[mask] - fold_counts[mask].sum(axis=1)
            fold_counts[mask, fold] = rng.multivariate_hypergeometric(
                remaining, int(remaining.sum()) // (FOLD_COUNT - fold)
            )
    return fold_counts


def compute_max_training_rows(parameter_count: int, strata: Floats | None) -> int:
    """Return the size limit of a training fold, from MAX_FOLD_ROWS to MAX_ROWS_FOR_EVENTS.

    Within those bounds it provides EVENTS_PER_PARAMETER rows of the rarest of the `strata` for each parameter.
    """
    minority_fraction = (
        1.0 if strata is None else np.bincount(strata.astype(np.intp), minlength=2).min() / len(strata)
    )
    return int(
        np.clip(
            EVENTS_PER_PARAMETER * parameter_count / max(minority_fraction, 1e-9),
            MAX_FOLD_ROWS,
            MAX_ROWS_FOR_EVENTS,
        )
    )


def subsample_rows(row_indices: Indices, max_rows: int, rng: np.random.Generator) -> Indices:
    """Return `row_indices`, or a sorted random sample of `max_rows` of them if there are more."""
    return (
        row_indices
        if len(row_indices) <= max_rows
        else np.sort(rng.choice(row_indices, max_rows, replace=False))
    )


def assign_periods(
    times: Indices, period_count: int = PERIOD_COUNT, frequencies: Floats | None = None
) -> Indices:
    """Return the period index of each of the sorted `times`, for at most `period_count` periods of about equal size.

    Rows with the same time are in the same period.
    """
    preceding_counts = np.arange(len(times) + 1) if frequencies is None else np.r_[0, frequencies.cumsum()]
    periods = preceding_counts[times.searchsorted(times)] * period_count // preceding_counts[-1]
    return np.unique_inverse(periods).inverse_indices


@dataclass(frozen=True)
class CVSplits:
    """The training and test rows of each split. All procedures share one instance, so comparisons are paired."""

    folds: Indices  # fold indices, shape (repeat_count, test_row_count)
    splits: list[Split]
    test_slice: slice  # all rows, except the initial periods of a time series
    is_subsampled: bool  # the folds train on only a sample of their training rows

    @classmethod
    def from_groups(
        cls, groups: Indices, strata: Floats | None, parameter_count: int, repeat_count: int, seed: int
    ) -> CVSplits:
        """Return repeated, grouped, stratified k-fold splits. `parameter_count` sets the size limit of
        training folds.
        """
        rng = np.random.default_rng(seed)
        folds = np.array([assign_folds(groups, strata, rng) for _ in range(repeat_count)])
        return cls.from_folds(folds, compute_max_training_rows(parameter_count, strata), rng)

    @classmethod
    def from_folds(cls, folds: Indices, max_rows: int, rng: np.random.Generator) -> CVSplits:
        """Return the splits that test each of `folds` (repeats x rows), and train on at most `max_rows` others."""
        full_splits = [
            (np.flatnonzero(repeat_folds != k), np.flatnonzero(repeat_folds == k))
            for repeat_folds in folds
            for k in np.unique(repeat_folds)
        ]
        splits = [(subsample_rows(train, max_rows, rng), test) for train, test in full_splits]
        return cls(folds, splits, slice(None), any(len(train) > max_rows for train, _ in full_splits))

    @classmethod
    def from_periods(cls, groups: Indices, max_test_periods: int = TEST_PERIOD_COUNT) -> CVSplits:
        """Return rolling-origin splits for rows sorted by their period in `groups`.

        Each of the last `max_test_periods` periods is a test set, and trains on at most MAX_FOLD_ROWS preceding rows.
        """
        _, starts, period_indices = np.unique(groups, return_index=True, return_inverse=True)
        first_test_period = max(len(starts) - max_test_periods, (len(starts) + 2) // 3)
        test_sets = [np.flatnonzero(period_indices == k) for k in range(first_test_period, len(starts))]
        splits = [(np.arange(max(int(test[0]) - MAX_FOLD_ROWS, 0), test[0]), test) for test in test_sets]
        test_slice = slice(int(starts[first_test_period]), None)
        return cls(
            period_indices[None, test_slice] - first_test_period,
            splits,
            test_slice,
            bool(starts[-1] > MAX_FOLD_ROWS),
        )

    def collect_predictions(self, predictions: list[Floats]) -> Floats:
        """Combine the splits' test `predictions` into an array of shape (repeat_count, test_row_count[,
        level_count]).
        """
        out_of_fold = np.empty(self.folds.shape + predictions[0].shape[1:])
        for k, ((_, test), values) in enumerate(zip(self.splits, predictions, strict=True)):
            out_of_fold[k * len(out_of_fold) // len(self.splits), test - (self.test_slice.start or 0)] = (
                values
            )
        return out_of_fold


class CVStrategy:
    """The rule for making outer and inner folds. This base class splits at random, by group."""

    is_time_series = False  # the outcome's mean is nonstationary
    has_heterogeneous_folds = False  # the outer folds differ in size and mean outcome, as centres do

    def make_outer_splits(
        self, groups: Indices, strata: Floats | None, parameter_count: int, seed: int
    ) -> CVSplits:
        """Return the splits for performance estimation. Small tables get 2 or 4 repeats, to reduce split variance."""
        row_count = len(groups)
        is_large = row_count >= 2000 or row_count * parameter_count > 50_000 or count_distinct(groups) >= 600
        return CVSplits.from_groups(
            groups, strata, parameter_count, 1 if is_large else 2 if row_count >= 200 else 4, seed
        )

    def make_inner_splits(
        self, groups: Indices, strata: Floats | None, parameter_count: int, seed: int
    ) -> list[Split]:
        """Return (training, test) row indices for tuning: one repeat, with test sets limited to MAX_FOLD_ROWS."""
        rng, cv_splits = (
            np.random.default_rng(seed),
            CVSplits.from_groups(groups, strata, parameter_count, 1, seed),
        )
        return [(train, subsample_rows(test, MAX_FOLD_ROWS, rng)) for train, test in cv_splits.splits]

    def difference_series(self, values: Floats) -> Floats:
        """Return `values` with serial dependence along axis 0 removed, for tests that assume independent rows.

        The base class returns them unchanged.
        """
        return values


class RollingOriginStrategy(CVStrategy):
    """Rolling-origin validation: the rows are a time series, and the groups are its periods in order."""

    is_time_series = True

    def make_outer_splits(
        self, groups: Indices, strata: Floats | None, parameter_count: int, seed: int
    ) -> CVSplits:
        return CVSplits.from_periods(groups)

    def make_inner_splits(
        self, groups: Indices, strata: Floats | None, parameter_count: int, seed: int
    ) -> list[Split]:
        return CVSplits.from_periods(groups, FOLD_COUNT).splits

    def difference_series(self, values: Floats) -> Floats:
        """Return first differences along axis 0, less a quadratic trend.

        Nonstationary series correlate spuriously, and so do the differences of two that both accelerate.
        """
        differences = np.diff(values, axis=0)
        trend = np.linalg.qr(np.vander(np.linspace(-1, 1, len(differences)), 3))[0]
        residuals = differences - trend @ (trend.T @ differences)
        # A column that is a pure trend, such as the time, leaves only rounding error.
        return np.asarray(residuals * (np.ptp(residuals, axis=0) > 1e-9 * np.ptp(values, axis=0)))


def get_recent_rows(row_indices: Indices) -> Indices:
    """Return the last 1 / PERIOD_COUNT of the time-ordered `row_indices`, and at least MIN_RECENT_ROWS."""
    return row_indices[-max(len(row_indices) // PERIOD_COUNT, MIN_RECENT_ROWS) :]


class RowSample(NamedTuple):
    """Distinct, sorted row indices, and the number of copies of each: None for one each."""

    row_indices: Indices
    frequencies: Indices | None = None

    @classmethod
    def from_frequencies(cls, frequencies: Indices) -> RowSample:
        """Return the sample with `frequencies[i]` copies of row i, omitting the rows that have none."""
        return cls(np.flatnonzero(frequencies), frequencies[frequencies > 0])


def generate_bootstrap_samples(groups: Indices, sample_count: int, seed: int) -> Iterator[RowSample]:
    """Yield `sample_count` cluster bootstrap samples, drawing whole `groups` with replacement."""
    rng = np.random.default_rng([seed, 1])
    _, group_indices, group_sizes = np.unique(groups, return_inverse=True, return_counts=True)
    for _ in range(sample_count):
        draw_counts = np.bincount(
            rng.integers(len(group_sizes), size=len(group_sizes)), minlength=len(group_sizes)
        )
        yield RowSample.from_frequencies(draw_counts[group_indices])
