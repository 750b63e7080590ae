"""Detection of a time series with serially correlated residuals, for which random folds would be optimistic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.cohort.identifiers import YEAR_RANGE
from fitbrief.analyses.core.intraclass_correlation import (
    compute_correlation,
    compute_fractional_ranks,
    count_runs,
    is_sorted,
    subsample_names,
)
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import assign_periods
from fitbrief.data.table import Table

MIN_TIME_POINTS = 30
# Lag-1 residual autocorrelation. A file may be sorted by location, so more is required without a time column.
MIN_AUTOCORRELATION, MIN_FILE_ORDER_AUTOCORRELATION = 0.3, 0.7
MAX_TIME_COLUMNS, MAX_COLUMNS, MAX_LEVELS, MAX_ROWS = 200, 30, 30, 20_000


@dataclass(frozen=True)
class TimeOrder:
    times: Indices  # each row's time index, from 0
    column: str | None  # the time column; None if the file's order is used
    correlation: float


def detect_time_order(
    table: Table, columns: Sequence[str], names: Sequence[str], y: Floats
) -> TimeOrder | None:
    """Return the row ordering with the strongest lag-1 residual autocorrelation, or None if none exceeds its
    threshold.

    `columns` are the candidate time columns, and `names` the predictors on which `y` is regressed.
    """
    observed_rows, time_orders = np.flatnonzero(~np.isnan(y)), []
    if count_runs(y) < MIN_TIME_POINTS / 3:  # as when the cases are listed before the controls
        return None
    differences = np.sign(np.diff(y[observed_rows]))
    # not even sorted within groups
    is_unsorted = min(np.mean(differences > 0), np.mean(differences < 0)) > 0.2
    for column, x in _generate_time_candidates(table, subsample_names(columns, MAX_TIME_COLUMNS), names):
        times = np.unique(x, return_inverse=True)[1]
        row_indices = observed_rows[np.argsort(times[observed_rows], kind="stable")[-MAX_ROWS:]]
        time_indices = np.unique(times[row_indices], return_inverse=True)[1]
        if time_indices.max() + 1 >= MIN_TIME_POINTS and (column or is_unsorted):
            autocorrelation = _compute_serial_correlation(
                time_indices, _compute_residuals(table, names, row_indices, time_indices, y[row_indices])
            )
            threshold = (
                MIN_AUTOCORRELATION
                if column
                else MIN_FILE_ORDER_AUTOCORRELATION
                - 0.25 * _is_smooth_series(table, names, y[row_indices], row_indices)
            )
            if autocorrelation > max(threshold, 3 / np.sqrt(time_indices.max())):
                time_orders.append(TimeOrder(times, column, autocorrelation))
    return max(time_orders, key=lambda order: order.correlation + 0.1 * bool(order.column), default=None)


def _generate_time_candidates(
    table: Table, columns: Sequence[str], names: Sequence[str]
) -> Iterator[tuple[str | None, Floats]]:
    """Yield (name, times) for dates, calendar years and evenly increasing columns, then (None, file order)."""
    file_order = np.arange(len(table.values), dtype=float)
    for name in columns:
        x, kind = table[name], table.get_column(name).kind
        if kind == "label" or np.isnan(x).any():
            continue
        differences = np.diff(x)
        is_evenly_spaced = (
            differences.min() > 0 and np.mean(np.isclose(differences, np.median(differences), rtol=0.1)) > 0.6
        )
        is_year = YEAR_RANGE[0] <= x.min() and x.max() <= YEAR_RANGE[1] and np.ptp(x) >= 2
        if kind == "date":
            yield name, x
        elif (
            is_year and is_sorted(x) and len(x) <= 366 * (np.ptp(x) + 1)
        ):  # months or quarters may run within them
            yield name, file_order * np.sign(x[-1] - x[0])
        elif name in names and is_evenly_spaced:
            yield name, x
    yield None, file_order


def _compute_residuals(
    table: Table, names: Sequence[str], row_indices: Indices, time_indices: Indices, y: Floats
) -> Floats:
    """Return least-squares residuals of `y` on the predictors and time, with nonlinear terms so that trend is
    removed.
    """
    time = 2 * time_indices / time_indices.max() - 1
    design = [time**power for power in range(4)]
    for name in subsample_names(names, min(MAX_COLUMNS, len(row_indices) // 10)):
        x, level_count = table[name][row_indices], len(table.get_column(name).levels)
        if np.isnan(x).all():  # `row_indices` may be only the last part of a long table
            continue
        design += [np.asarray(x == k, float) for k in range(min(level_count, MAX_LEVELS))] or [
            np.nan_to_num(x - np.nanmean(x)) / (np.nanstd(x) or 1),
            *[compute_fractional_ranks(x) ** 2] * (len(row_indices) > 20 * len(names)),
        ]
    X = np.array(design, float).T
    centred = y - y.mean()
    # The columns have similar scales, so the normal equations are accurate enough, and ten times as fast.
    residuals: Floats = centred - X @ np.linalg.lstsq(X.T @ X, centred @ X, rcond=1e-12)[0]
    return residuals if residuals.var() > 1e-9 * y.var() else np.zeros(len(y))


def _compute_serial_correlation(time_indices: Indices, residuals: Floats) -> float:
    """Return the rank correlation of `residuals` at consecutive times, which is robust to a level shift or outliers."""
    scores = compute_fractional_ranks(residuals) - 0.5
    means = np.bincount(time_indices, scores) / np.bincount(time_indices)
    return compute_correlation(means[1:], means[:-1]) * float(means.var() / (scores.var() or 1))


def _is_smooth_series(table: Table, names: Sequence[str], y: Floats, row_indices: Indices) -> bool:
    """Return whether `y` and most predictors change gradually by row, and not in steps as clustered data do."""
    columns = np.array(
        [
            compute_fractional_ranks(y),
            *(
                compute_fractional_ranks(table[name][row_indices])
                for name in subsample_names(names, MAX_COLUMNS)
            ),
        ]
    )
    differences = np.abs(np.diff(columns))
    # 0.67 for normal steps
    has_regular_steps = np.median(differences, axis=1) > 0.45 * np.sqrt(np.mean(differences**2, axis=1))
    smooth_mask = has_regular_steps & [compute_correlation(x[1:], x[:-1]) > 0.6 for x in columns]
    return bool(smooth_mask[0] and smooth_mask.mean() > 0.7)


def split_by_time(
    times: Indices, row_indices: Indices, holdout_fraction: float
) -> tuple[Indices, Indices, Indices]:
    """Return the time-ordered training indices, the indices of the latest rows as hold-out, and every row's period."""
    row_indices = row_indices[np.argsort(times[row_indices], kind="stable")]
    holdout_mask = times[row_indices] > times[row_indices[-1 - int(holdout_fraction * len(row_indices))]]
    groups = np.zeros(len(times), np.intp)
    for subset_indices in (row_indices[~holdout_mask], row_indices[holdout_mask])[: 1 + holdout_mask.any()]:
        groups[subset_indices] = assign_periods(times[subset_indices])
    return row_indices[~holdout_mask], row_indices[holdout_mask], groups
