"""Intraclass correlation by one-way ANOVA, and the rank statistics that structure detection uses."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.data.table import Table

EPSILON = 1e-9


def compute_fractional_ranks(x: Floats) -> Floats:
    """Return the midranks of `x` scaled to (0, 1), with 0.5 for NaN."""
    observed_mask = ~np.isnan(x)  # scipy.stats is avoided: importing it takes 10% of a small report's time
    _, value_indices, tie_counts = np.unique(x[observed_mask], return_inverse=True, return_counts=True)
    fractional_ranks = np.full(len(x), 0.5)
    fractional_ranks[observed_mask] = (tie_counts.cumsum() - tie_counts / 2)[value_indices] / len(
        value_indices
    )
    return fractional_ranks


def compute_correlation(x: Floats, y: Floats) -> float:
    """Return the Pearson correlation of `x` and `y`, or 0 if they are empty or either is constant."""
    return float(np.corrcoef(x, y)[0, 1]) if len(x) and np.ptp(x) > 0 and np.ptp(y) > 0 else 0.0


def subsample_names(names: Sequence[str], max_count: int) -> list[str]:
    """Return at most `max_count` evenly spaced elements of `names`."""
    return [names[j] for j in make_even_indices(len(names), max_count)]


def rank_columns(table: Table, names: Sequence[str], row_indices: Indices) -> Floats:
    """Return the fractional ranks of the columns `names` within `row_indices`, with shape (column_count, row_count)."""
    return np.array([compute_fractional_ranks(table[name][row_indices]) for name in names]).reshape(
        len(names), len(row_indices)
    )


def count_runs(x: Floats) -> int:
    """Return the number of runs of equal consecutive values in `x`, ignoring NaNs."""
    return 1 + int(np.count_nonzero(np.diff(x[~np.isnan(x)])))


def is_sorted(x: Floats) -> bool:
    """Return whether `x` is non-decreasing or non-increasing, ignoring NaNs."""
    differences = np.diff(x[~np.isnan(x)])
    return bool((differences >= 0).all() or (differences <= 0).all())


@dataclass(frozen=True)
class IntraclassCorrelation:
    """A one-way analysis of variance by group. Each field has one value per analysed column."""

    icc: Floats  # the proportion of variance that is between groups
    p_value: Floats
    # The same statistics from differences between adjacent groups only. They are large for a nominal identifier
    # (patient 40 versus 41), but not for a quantity (age 40 versus 41).
    local_icc: Floats
    local_p_value: Floats

    @classmethod
    def from_groups(cls, groups: Indices, columns: Floats) -> IntraclassCorrelation:
        """Analyse `columns`, of shape (column_count, row_count), by `groups`, numbered from 0 in the order of
        their values.
        """
        sizes = np.bincount(groups)
        group_count, within_df = len(sizes), max(len(groups) - len(sizes), 1)
        columns = columns - columns.mean(axis=1, keepdims=True)
        means = np.array([np.bincount(groups, x) for x in columns]).reshape(-1, group_count) / sizes
        within_variance = ((columns - means[:, groups]) ** 2).sum(axis=1) / within_df + EPSILON * columns.var(
            axis=1
        )
        within_variance[within_variance == 0] = np.inf
        f_statistic = means**2 @ sizes / max(group_count - 1, 1) / within_variance
        weights = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
        squared_differences = np.diff(means) ** 2 * weights
        # Omit the largest difference: a dichotomised copy of the grouping column has exactly one.
        local_f_statistic = (
            (squared_differences.sum(axis=1) - squared_differences.max(axis=1, initial=0))
            / max(group_count - 2, 1)
            / within_variance
        )
        mean_size, local_size = sizes.mean(), 2 * weights.mean() if group_count > 1 else 1
        return cls(
            (f_statistic - 1) / (f_statistic + mean_size - 1 + EPSILON),
            fdtrc(group_count - 1, within_df, f_statistic),
            (local_f_statistic - 1) / local_size / ((f_statistic - 1) / mean_size + 1 + EPSILON),
            fdtrc(
                2 / 3 * (group_count - 1), within_df, local_f_statistic
            ),  # neighbouring differences share a mean
        )

    def has_nominal_effect(self, alpha: float) -> np.ndarray:
        """Return a mask of the columns that differ between adjacent groups at level `alpha`, with over half
        the overall ICC.
        """
        return np.asarray((self.local_p_value < alpha) & (self.local_icc > self.icc / 2))
