"""Table 1: the characteristics of each exposure group, with standardised differences (Austin and Stuart, 2015)."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import numpy as np

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.frequencies import count_rows, sum_rows
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import compute_weighted_quantiles, select_weights
from fitbrief.analyses.effects.records import BaselineRow
from fitbrief.data.table import Table

MAX_SKEWNESS_FOR_MEAN = 1.0
MAX_LISTED_LEVELS = 12  # the most frequent
MIN_ROWS_FOR_QUARTILES = 5


def compute_moments(x: Floats, weights: Floats, frequencies: Floats | None = None) -> tuple[float, float]:
    """Return the weighted mean and variance of the observed `x`; NaN if there are fewer than MIN_CELL_SIZE."""
    observed = ~np.isnan(x)
    if (count := count_rows(observed, frequencies)) < MIN_CELL_SIZE:
        return np.nan, np.nan
    mean = np.average(x[observed], weights=weights[observed])
    variance = np.average((x[observed] - mean) ** 2, weights=weights[observed])
    return float(mean), float(variance * count / (count - 1))


def describe_baseline(
    table: Table,
    group_indices: Indices,
    weights: Floats,
    propensity_weights: Floats | None,
    frequencies: Floats | None = None,
) -> list[BaselineRow]:
    """Return the rows of Table 1 for the columns of `table`, by group. Group 0 is the reference."""
    masks = [group_indices == k for k in range(group_indices.max() + 1)]

    def compute_difference(x: Floats, row_weights: Floats) -> float:
        # The denominator is unweighted by the propensity, so that only the means can change the difference.
        means = np.array([compute_moments(x[mask], row_weights[mask])[0] for mask in masks])
        variances = np.array(
            [compute_moments(x[mask], weights[mask], select_weights(frequencies, mask))[1] for mask in masks]
        )
        pooled_variances = (variances[1:] + variances[0]) / 2
        differences = (means[1:] - means[0]) / np.sqrt(
            np.where(pooled_variances > 0, pooled_variances, np.nan)
        )
        return float(differences[np.nan_to_num(np.abs(differences), nan=-1).argmax()])

    def summarise_group(x: Floats, mask: np.ndarray, statistic: str) -> list[float]:
        x, row_weights, group_frequencies = x[mask], weights[mask], select_weights(frequencies, mask)
        (mean, variance), observed = compute_moments(x, row_weights, group_frequencies), ~np.isnan(x)
        observed_count = count_rows(observed, group_frequencies)
        if statistic == "mean":
            return [mean, variance**0.5]
        if statistic != "median":
            count = sum_rows(np.nan_to_num(x), group_frequencies)
            if statistic == "count" and 0 < min(count, observed_count - count) < MIN_CELL_SIZE:
                return [np.nan, float(count >= MIN_CELL_SIZE)]
            return [count, mean]
        if observed_count < MIN_ROWS_FOR_QUARTILES:
            return [np.nan] * 3
        return list(
            compute_weighted_quantiles(x[observed], [0.5, 0.25, 0.75], row_weights[observed]).tolist()
        )

    return [
        BaselineRow(
            column=column.name,
            level=level,
            statistic=statistic,
            values=[summarise_group(x, mask, statistic) for mask in masks],
            difference=np.nan if statistic == "missing" else compute_difference(x, weights),
            weighted_difference=np.nan
            if propensity_weights is None or statistic == "missing"
            else compute_difference(x, weights * propensity_weights),
        )
        for column in table.columns
        for level, statistic, x in _list_variables(table, column.name, frequencies)
    ]


def _list_variables(
    table: Table, name: str, frequencies: Floats | None
) -> Iterator[tuple[str, Literal["count", "mean", "median", "missing"], Floats]]:
    """Yield (level, statistic, values) for each row that column `name` has in Table 1."""
    x = table[name]
    missing = np.isnan(x)
    observed_frequencies = select_weights(frequencies, ~missing)
    if table.get_column(name).levels or len(np.unique(x[~missing])) <= 2:
        column, codes = factorise_column(table, name)
        counts = np.bincount(codes[~missing], observed_frequencies, len(column.levels))
        listed = [
            k for k in np.argsort(-counts, kind="stable")[:MAX_LISTED_LEVELS] if counts[k] >= MIN_CELL_SIZE
        ]
        for k in sorted(listed)[-1 if np.count_nonzero(counts) == 2 else 0 :]:
            yield column.levels[k], "count", np.where(missing, np.nan, codes == k)
    else:
        average = partial(np.average, weights=observed_frequencies)
        deviations = x[~missing] - average(x[~missing])
        skewness = average(deviations**3) / average(deviations**2) ** 1.5
        yield "", "median" if abs(skewness) > MAX_SKEWNESS_FOR_MEAN else "mean", x
    if missing.any():
        yield "", "missing", missing.astype(float)
