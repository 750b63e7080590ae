"""Detection limits that vary between assay batches, and so may leak the outcome."""

from dataclasses import dataclass

import numpy as np
from scipy.special import fdtrc

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Floats, Indices

BATCH_ALPHA = 0.01  # Bonferroni-corrected for the number of columns tested


@dataclass(frozen=True, slots=True)
class VaryingLimit:
    """A column with several detection limits. `floor` and `ceiling` are the common limits that cover them all."""

    column: str
    rows: int  # below a limit
    distinct: int
    floor: float | None
    ceiling: float | None
    p_value: float  # null hypothesis: the mean outcome is equal at every limit


def infer_censoring(data: Dataset, name: str, row_indices: Indices) -> tuple[np.ndarray, Floats]:
    """Return the censoring sides (-1 below, 0 measured, 1 above) and values of column `name` in `row_indices`.

    Values measured beyond a column's only limit come from a batch with another limit, and are treated as censored.
    """
    censoring_sides, x = data.table.limits[name][row_indices].copy(), data.table[name][row_indices].copy()
    for side in (-1, 1):
        limits = np.unique(x[censoring_sides == side])
        beyond_limit_mask = (
            (censoring_sides == 0) & (side * x > side * limits[0])
            if len(limits) == 1
            else np.zeros(len(x), bool)
        )
        if beyond_limit_mask.any():
            censoring_sides[beyond_limit_mask], x[beyond_limit_mask] = (
                side,
                side * (side * x[beyond_limit_mask]).max(),
            )
    return censoring_sides, x


def find_varying_limits(data: Dataset, row_indices: Indices) -> list[VaryingLimit]:
    """Return each column whose detection limits vary within `row_indices`, with an ANOVA of the outcome by limit."""
    results, null_residuals = (
        [],
        data.compute_null_residuals(row_indices) if data.table.limits else np.empty(0),
    )
    for name in (name for name in data.table.limits if name not in data.offsets):
        censoring_sides, x = infer_censoring(data, name, row_indices)
        lower, upper = np.unique(x[censoring_sides < 0]), np.unique(x[censoring_sides > 0])
        if len(lower) < 2 and len(upper) < 2:
            continue
        sides, p_value, explained = censoring_sides[censoring_sides != 0], 1.0, 0.0
        between_df, within_df = (
            len(lower) + len(upper) - len(np.unique(sides)),
            len(sides) - len(lower) - len(upper),
        )
        for y in null_residuals[:, censoring_sides != 0]:
            if within_df > 0 and (within_side := _compute_within_sum_of_squares(y, sides.astype(float))) > 0:
                explained = max(
                    1 - _compute_within_sum_of_squares(y, x[censoring_sides != 0]) / within_side, explained
                )
                f_statistic = explained / max(1 - explained, 1e-12) * within_df / between_df
                p_value = min(float(fdtrc(between_df, within_df, f_statistic)) * len(null_residuals), 1.0)
        floor = float(lower[-1]) if len(lower) > 1 else None
        ceiling = float(upper[0]) if len(upper) > 1 else None
        results.append(
            VaryingLimit(name, int((censoring_sides < 0).sum()), len(lower), floor, ceiling, p_value)
        )
    return results


def _compute_within_sum_of_squares(y: np.ndarray, groups: np.ndarray) -> float:
    _, group_indices, counts = np.unique(groups, return_inverse=True, return_counts=True)
    return float(np.sum((y - (np.bincount(group_indices, y) / counts)[group_indices]) ** 2))


def filter_informative_limits(limits: list[VaryingLimit]) -> list[VaryingLimit]:
    """Return the `limits` that are associated with the outcome at the Bonferroni-corrected level BATCH_ALPHA."""
    return [limit for limit in limits if limit.p_value < BATCH_ALPHA / len(limits)]


def choose_common_limits(data: Dataset, row_indices: Indices, rule: str) -> dict[str, VaryingLimit]:
    """Return, by name, the columns to censor at a common limit under `rule` ("auto", "common" or "as-given").

    Columns share assay batches, so under "auto" one informative limit selects every column with varying limits.
    """
    limits = [] if rule == "as-given" else find_varying_limits(data, row_indices)
    return (
        {limit.column: limit for limit in limits}
        if rule == "common" or filter_informative_limits(limits)
        else {}
    )
