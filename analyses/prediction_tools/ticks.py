"""Round numbers for the rows of a table and the ticks of a scale."""

import math
from collections.abc import Callable, Iterator
from itertools import count, islice, pairwise

import numpy as np

from fitbrief.analyses.core.records import Floats

FLOAT_TOLERANCE = 1e-9  # so that 0.3 / 0.1 counts as 3
MAX_UNIFORM_SLOPE_RATIO = 3.2  # a scale whose maximum / minimum slope is at most this gets a uniform step
MAX_SUBDIVISIONS = 10  # between two labels
MAX_SUBDIVISION_DEPTH = 12  # decimal places below a scale's range


def round_float_noise(values: Floats) -> Floats:
    """Round `values` to 13 significant digits, so that 0.30000000000000004 becomes 0.3, and -0.0 becomes 0.0."""
    return np.array([float(f"{value:.13g}") + 0.0 for value in values.tolist()])


def generate_round_steps(min_step: float) -> Iterator[float]:
    """Yield the ascending steps 1, 2 and 5 × 10^k without end, starting with the first that is at least `min_step`."""
    steps = (
        float(f"{mantissa}e{k}") for k in count(math.floor(math.log10(min_step))) for mantissa in (1, 2, 5)
    )
    return (step for step in steps if step >= min_step * (1 - FLOAT_TOLERANCE))


def list_multiples(low: float, high: float, step: float) -> Floats:
    """Return the multiples of `step` from `low` to `high`, inclusive."""
    first, last = math.ceil(low / step - FLOAT_TOLERANCE), math.floor(high / step + FLOAT_TOLERANCE)
    return round_float_noise(np.arange(first, last + 1, dtype=np.float64) * step)


def make_geometric_grid(low: float, high: float, relative_step: float) -> Floats:
    """Return round numbers that cover `low` to `high`, with steps of at most about `relative_step` × their value."""
    grid_values: list[float] = []
    for step, next_step in pairwise(generate_round_steps(low * relative_step / 5)):
        grid_values += list_multiples(step / relative_step, next_step / relative_step, step).tolist()
        if grid_values[-1] >= high:
            break
    values = np.unique(grid_values)
    return values[max(np.searchsorted(values, low, "right") - 1, 0) : np.searchsorted(values, high) + 1]


def compute_ticks(low: float, high: float, to_position: Callable[[Floats], Floats], min_gap: float) -> Floats:
    """Return round values in [`low`, `high`] whose positions under the monotone `to_position` are at least
    `min_gap` apart.
    """
    slopes = np.abs(np.diff(to_position(np.linspace(low, high, 101)))) * 100 / (high - low)
    if 0 < slopes.max() <= MAX_UNIFORM_SLOPE_RATIO * slopes.min():
        return list_multiples(low, high, next(generate_round_steps(min_gap / slopes.min())))
    return _compute_nonuniform_ticks(low, high, to_position, min_gap)


def _compute_nonuniform_ticks(
    low: float, high: float, to_position: Callable[[Floats], Floats], min_gap: float
) -> Floats:
    """Subdivide each decade as finely as `min_gap` allows. Of two ticks that are too close, keep the rounder."""
    step_by_value: dict[float, float] = {}  # each value's step

    def split_interval(start: float, width: float, depth: int) -> None:
        for subdivision_count in (10, 5, 2, 1):
            edges = round_float_noise(start + np.arange(subdivision_count + 1) * width / subdivision_count)
            clipped_edges = np.clip(edges, low, high)
            spans, lengths = np.diff(clipped_edges), np.abs(np.diff(to_position(clipped_edges)))
            if subdivision_count == 10:
                divisible_edges = edges[:-1][lengths >= min_gap]
            if (
                subdivision_count == 1
                or (lengths * width / subdivision_count >= min_gap * spans * (1 - FLOAT_TOLERANCE)).all()
            ):
                break
        for value in edges[edges == clipped_edges].tolist():
            step_by_value.setdefault(value, width / subdivision_count)
        for edge in divisible_edges.tolist() if depth < MAX_SUBDIVISION_DEPTH else ():
            split_interval(edge, width / 10, depth + 1)

    width = 10.0 ** math.ceil(math.log10(high - low))
    for k in range(math.floor(low / width), math.ceil(high / width)):
        split_interval(k * width, width, 0)
    values = np.array(sorted(step_by_value, key=lambda value: -step_by_value[value]))
    positions, kept_indices = to_position(values), list[int]()
    for k, position in enumerate(positions):
        if (np.abs(positions[kept_indices] - position) >= min_gap * (1 - 1e-6)).all():
            kept_indices.append(k)
    return np.sort(values[kept_indices])


def compute_minor_ticks(
    major_ticks: Floats, low: float, high: float, to_position: Callable[[Floats], Floats], min_gap: float
) -> Floats:
    """Return `major_ticks` with equal subdivisions between each pair, at least `min_gap` apart in position.

    The first and last subdivisions are extended towards `low` and `high`.
    """
    tick_arrays = [major_ticks]
    for a, b in pairwise(major_ticks.tolist()):
        for step in islice(generate_round_steps((b - a) / MAX_SUBDIVISIONS), 3):
            values = list_multiples(a, b, step)
            if a in values and b in values and np.abs(np.diff(to_position(values))).min() >= min_gap:
                start = max(low, 2 * a - b) if a == major_ticks[0] else a
                tick_arrays.append(
                    list_multiples(start, min(high, 2 * b - a) if b == major_ticks[-1] else b, step)
                )
                break
    return np.unique(np.concatenate(tick_arrays))
