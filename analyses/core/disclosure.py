"""Statistical disclosure control: values are coarsened before storage, so that no subject's row can be
reconstructed.

An exact fitted value can be solved for the row's predictors, and an exact outcome links the row across plots.
"""

import math

import numpy as np
from numpy.typing import NDArray

from fitbrief.data.arrays import Floats

MIN_CELL_SIZE = 3  # the minimum number of rows or subjects in any stored subset statistic
RANGE_STEPS = 10  # a range's rounding step is at most its width divided by this
MIN_GRID_CELLS, MAX_GRID_CELLS = 3, 20  # across the middle 90% of a scatter plot
RARE_LEVEL = "other (rare)"  # replaces a level that fewer than MIN_CELL_SIZE people have
INVERSE_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


def find_safe_cut_indices(cumulative_counts: NDArray[np.integer]) -> list[int]:
    """Return indices that cut `cumulative_counts` into segments of at least MIN_CELL_SIZE rows, ending with
    the last index.
    """
    cut_indices, previous_count = [], 0
    for index, count in enumerate(cumulative_counts.tolist()):
        if count - previous_count >= MIN_CELL_SIZE and cumulative_counts[-1] - count >= MIN_CELL_SIZE:
            cut_indices.append(index)
            previous_count = count
    return [*cut_indices, len(cumulative_counts) - 1]


def has_min_subjects(groups: NDArray[np.intp]) -> bool:
    """Return whether `groups` has at least MIN_CELL_SIZE distinct values, so that its rows may be summarised."""
    for _ in range(MIN_CELL_SIZE - 1):  # linear in the rows, where `np.unique` would hash them all
        groups = groups[groups != groups[0]] if len(groups) else groups
    return len(groups) > 0


def round_range(x: Floats) -> tuple[float, float]:
    """Return (min, max) of `x` rounded outwards to round numbers of the same sign, to hide individual rows' values."""
    low, high = float(x.min()), float(x.max())
    if low == high:
        return low, high
    max_step = (high - low) / RANGE_STEPS
    unit = 10.0 ** math.floor(math.log10(max_step))
    step = unit * max(k for k in (1, 2, 5) if k == 1 or k * unit <= max_step)

    def round_down(value: float) -> float:
        value_step = min(step, 10.0 ** math.floor(math.log10(abs(value)))) if value else step
        return float(f"{math.floor(round(value / value_step, 9)) * value_step:.14g}")

    return round_down(low), 0.0 - round_down(-high)


def compute_grid_size(row_count: int) -> float:
    """Return the number of grid cells per axis for perturbing a scatter plot of `row_count` points."""
    return float(np.clip(0.75 * math.sqrt(row_count), MIN_GRID_CELLS, MAX_GRID_CELLS))


def _bin_values(x: Floats) -> tuple[Floats, float]:
    """Return each value's grid cell and the cell width, which is set from the central 90% of `x` to resist outliers."""
    width = float(np.ptp(np.quantile(x, [0.05, 0.95])) or np.ptp(x)) / compute_grid_size(len(x))
    width = float(f"{width:.2g}")
    return (np.floor(x / width), width) if width else (x, 0.0)


def resample_within_cells(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Return synthetic (x, y) points that preserve only the count of real points in each cell of a coarse grid.

    The grid is sheared along the regression of `y` on `x`, so that a strong correlation remains visible.
    """
    slope = float(f"{np.cov(x, y)[0, 1] / x.var(ddof=1):.3g}") if np.ptp(x) else 0.0
    (x_cells, width), (y_cells, height) = _bin_values(x), _bin_values(y - slope * x)
    cells, counts = np.unique(np.column_stack([x_cells, y_cells]), axis=0, return_counts=True)
    cell_indices = np.repeat(np.arange(len(cells)), counts)
    within_cell_indices = np.arange(len(x)) - (np.cumsum(counts) - counts)[cell_indices]
    # A randomly shifted lattice: evenly spaced in a dense cell, and uniformly random in a sparse one.
    offsets = np.random.default_rng(0).random((len(cells), 2))[cell_indices]
    grid_coordinates = (
        cells[cell_indices]
        + (
            offsets
            + np.column_stack(
                [within_cell_indices / counts[cell_indices], within_cell_indices * INVERSE_GOLDEN_RATIO]
            )
        )
        % 1
    )
    new_x = np.clip(grid_coordinates[:, 0] * width, *round_range(x)) if width else x
    new_y = slope * new_x + (grid_coordinates[:, 1] * height if height else y_cells)
    return new_x, np.clip(new_y, *round_range(y))


def is_small_cell(people: NDArray[np.intp]) -> bool:
    """Return whether rows with these person indices belong to one or two people. An empty cell is not small."""
    return len(people) > 0 and not has_min_subjects(people)


def count_people(codes: NDArray[np.intp], people: NDArray[np.intp], code_count: int) -> NDArray[np.intp]:
    """Return the number of distinct `people` for each of the non-negative `codes` below `code_count`."""
    pairs = np.unique_counts(people * code_count + codes).values
    return np.bincount(pairs % code_count, minlength=code_count)


def find_near_constant(x: Floats, people: NDArray[np.intp]) -> float | None:
    """Return the value that all but one or two `people` have, if there is one. NaNs in `x` are ignored.

    A coefficient of such a column would be those people's residual.
    """
    x, people = x[observed := ~np.isnan(x)], people[observed]
    # Of any FEWEST people, at least one has that value in every row.
    remaining = np.ones(len(x), bool)
    for _ in range(MIN_CELL_SIZE):
        if not remaining.any():
            break
        row = remaining.argmax()
        if is_small_cell(people[x != x[row]]):
            return float(x[row])
        remaining &= people != people[row]
    return None


def suppress_counts(counts: Floats, is_small: NDArray[np.bool_]) -> tuple[Floats, NDArray[np.bool_]]:
    """Return `counts` with NaN where `is_small`, and a mask of the other cells that may have been changed.

    Row 0 holds the sums of any further rows. Subtraction from the margins would restore a suppressed count, so a
    count of 2 is first made 1, and the largest other cells of its row and column make up the difference.
    """
    adjusted, is_approximate = counts.copy(), np.zeros(counts.shape, bool)
    first_row = int(len(counts) > 1)
    for row, column in np.argwhere(is_small[first_row:]) + np.array([first_row, 0]):
        other_rows = [j for j in range(first_row, len(counts)) if j != row and counts[j, column]]
        other_columns = [k for k in range(counts.shape[1]) if k != column and counts[row, k]]
        if not other_columns:
            continue
        other_row = max(other_rows, key=lambda j: counts[j, column], default=0)
        cells = np.ix_([row, other_row], [column, max(other_columns, key=lambda k: counts[row, k])])
        # With no other row to make up the difference, the sums in row 0 change with it.
        change = np.array([[-1, 1], [1, -1] if other_row else [-1, 1]])
        if adjusted[row, column] == 2 and (adjusted[cells] + change >= 0).all():
            adjusted[cells] += change
        is_approximate[cells] = True
    return np.where(is_small, np.nan, adjusted), is_approximate & ~is_small
