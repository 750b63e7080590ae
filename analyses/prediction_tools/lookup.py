"""A dosing formula as lookup tables: a main table for two inputs, and a correction table for each other input.

The formula is additive on its power scale, so a correction is one multiplier at power 0 and one addend at power 1.
At any other power it depends on the running weight, and is tabulated by weight band.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.links import from_power, to_power
from fitbrief.analyses.model.prediction import get_training_range
from fitbrief.analyses.model.support import Support
from fitbrief.analyses.prediction_tools.scales import (
    compute_input_effect,
    compute_reference_eta,
    group_levels_by_effect,
)
from fitbrief.analyses.prediction_tools.ticks import (
    generate_round_steps,
    list_multiples,
    make_geometric_grid,
    round_float_noise,
)

MIN_RELATIVE_STEP = 0.015  # adjacent rows need not differ by a smaller fraction of the weight
MAX_CELL_ROUNDING_ERROR = 0.01  # relative
MAX_CORRECTION_ERROR = 0.009  # relative, summed over all corrections
GEOMETRIC_GRID_RATIO = 4  # a log-transformed input whose maximum / minimum exceeds this gets a geometric grid
RELATIVE_STEPS = (0.025, 0.035, 0.05, 0.07, 0.1, 0.14, 0.2, 0.3, 0.5, 1)  # of a geometric grid
MAX_BANDS = 48
MULTIPLIER_DECIMALS = 3

Entry = float | tuple[str, ...]  # a measurement, or the levels that share an effect


@dataclass(frozen=True)
class TableAxis:
    """The values of one input that a table lists, and the effect of each on the power scale."""

    input: str
    entries: list[Entry]
    effects: Floats
    reference_index: int  # the entry nearest to the median, or with the reference level


@dataclass(frozen=True)
class Correction:
    steps: TableAxis
    amounts: list[list[float]]  # entries x bands; NaN where the result is off the card


@dataclass(frozen=True)
class AppliedCorrection:
    input: str
    entry: Entry
    amount: float
    weight: float


@dataclass(frozen=True)
class LookupExample:
    row: int
    column: int
    weight: float  # in that cell
    corrections: list[AppliedCorrection]
    result: float


@dataclass(frozen=True)
class LookupTable:
    rows: TableAxis
    columns: TableAxis | None
    cells: list[list[float]]  # NaN outside the training support
    low: float  # of the cells
    high: float
    multiply: bool  # or else add
    edges: list[float]  # of the corrections' bands
    corrections: list[Correction]
    coarseness: float  # approximate relative error in a typical weight from using the nearest entries

    def make_example(self) -> LookupExample:
        """Return a worked lookup near the reference cell, one entry from the reference in each correction so
        that it applies.
        """
        finite_cells = np.argwhere(np.isfinite(self.cells))
        reference_cell = [self.rows.reference_index, self.columns.reference_index if self.columns else 0]
        row, column = finite_cells[np.abs(finite_cells - reference_cell).sum(axis=1).argmin()].tolist()
        weight, applied = self.cells[row][column], []
        for correction in self.corrections:
            steps, band = correction.steps, int(np.searchsorted(self.edges[1:-1], weight, "right"))
            valid_indices = [k for k, amounts in enumerate(correction.amounts) if np.isfinite(amounts[band])]
            k = min(
                valid_indices,
                key=lambda k: abs(abs(k - steps.reference_index) - 0.9),
                default=steps.reference_index,
            )
            amount = correction.amounts[k][band]
            weight = float(f"{weight * amount if self.multiply else weight + amount:.4g}")
            applied.append(AppliedCorrection(steps.input, steps.entries[k], amount, weight))
        return LookupExample(row, column, self.cells[row][column], applied, weight)


def make_lookup_table(
    formula: Formula,
    support: Support | None,
    weight_range: tuple[float, float],
    max_entries: tuple[int, int, int],
) -> LookupTable | None:
    """Tabulate `formula`, or return None if no cell is valid or no corrections meet MAX_CORRECTION_ERROR.

    Parameters
    ----------
    support
        If given, its two inputs index the main table, and cells outside it are NaN.
    weight_range
        The (low, high) weights that the correction bands must cover.
    max_entries
        The maximum numbers of rows, of columns, and of entries per correction.
    """
    numeric_inputs = [column_spec for column_spec in formula.inputs if not column_spec.levels]
    main_inputs = [support.first, support.second] if support else numeric_inputs[:2] or [formula.inputs[0]]
    row_axis, *second = (
        _make_table_axis(formula, column_spec, limit)
        for column_spec, limit in zip(main_inputs, max_entries, strict=False)
    )
    column_axis = second[0] if second else None
    cells = formula.invert(
        compute_reference_eta(formula)
        + row_axis.effects[:, None]
        + (column_axis.effects if column_axis else 0)
    )
    if support and column_axis:
        cells[~support.is_supported(np.array(row_axis.entries)[:, None], np.array(column_axis.entries))] = (
            np.nan
        )
    if not np.isfinite(cells).any():
        return None
    unit = _compute_rounding_unit(cells, MAX_CELL_ROUNDING_ERROR)
    rounded_cells = [round_float_noise(row).tolist() for row in np.round(cells / unit) * unit]
    low, high = float(np.nanmin(rounded_cells)), float(np.nanmax(rounded_cells))

    correction_axes = [
        _make_table_axis(formula, column_spec, max_entries[2])
        for column_spec in formula.inputs
        if column_spec not in main_inputs
    ]
    numeric_axes = [
        s for s in (row_axis, *second, *correction_axes) if not formula.get_column_spec(s.input).levels
    ]
    coarseness = sum(
        float(np.nanmedian(_compute_relative_steps(formula, s.effects))) / 2 for s in numeric_axes
    )
    for edges in _generate_band_edges(min(low, weight_range[0]), max(high, weight_range[1])):
        for multiply in (True, False):
            candidates = [
                _make_correction(steps, edges, formula.power, multiply) for steps in correction_axes
            ]
            if sum(error for _, error in candidates) <= MAX_CORRECTION_ERROR:
                corrections = [correction for correction, _ in candidates]
                return LookupTable(
                    row_axis,
                    column_axis,
                    rounded_cells,
                    low,
                    high,
                    multiply,
                    edges.tolist(),
                    corrections,
                    coarseness,
                )
    return None


def _compute_rounding_unit(values: Floats, max_relative_error: float) -> Floats:
    """Return the largest power of ten to which each of `values` can be rounded within `max_relative_error`."""
    return 10 ** np.floor(np.log10(2 * max_relative_error * values))


def _make_table_axis(formula: Formula, column_spec: ColumnSpec, max_entries: int) -> TableAxis:
    """Return one input's lookup axis with its effects: levels grouped by effect, or a grid of round values."""
    if column_spec.levels:
        groups = group_levels_by_effect(
            column_spec,
            compute_input_effect(
                formula, column_spec.name, {}, np.arange(len(column_spec.levels), dtype=float)
            ),
        )
        reference_index = next(k for k, levels in enumerate(groups) if column_spec.reference in levels)
        return TableAxis(column_spec.name, list(groups), np.array(list(groups.values())), reference_index)
    grids = [
        (x, compute_input_effect(formula, column_spec.name, {}, x))
        for x in _make_candidate_grids(column_spec, max_entries)
    ]
    fine_grids = [
        grid for grid in grids if (_compute_relative_steps(formula, grid[1]) <= MIN_RELATIVE_STEP).all()
    ]
    x, effects = fine_grids[-1] if fine_grids else grids[0]
    return TableAxis(column_spec.name, x.tolist(), effects, int(np.abs(x - column_spec.median).argmin()))


def _make_candidate_grids(column_spec: ColumnSpec, max_entries: int) -> list[Floats]:
    """Return grids of at most `max_entries` round values within the input's training range, the finest first."""
    low, high = get_training_range(column_spec)
    grids: Sequence[Floats]
    if column_spec.log and high > GEOMETRIC_GRID_RATIO * low:
        grids = [
            x[(low <= x) & (x <= high)]
            for x in (make_geometric_grid(low, high, relative_step) for relative_step in RELATIVE_STEPS)
        ]
    else:
        is_integer = all(
            value == round(value) for value in (low, column_spec.q1, column_spec.median, column_spec.q3, high)
        )
        steps = generate_round_steps(max((high - low) / max_entries, is_integer))
        grids = [list_multiples(low, high, next(steps)) for _ in range(4)]
    return [x for x in grids if 3 <= len(x) <= max_entries] or [
        np.unique([low, np.clip(column_spec.median, low, high), high])
    ]


def _compute_relative_steps(formula: Formula, effects: Floats) -> Floats:
    """Return the absolute log ratio of the reference row's predicted weight between adjacent `effects`."""
    return np.abs(np.diff(np.log(formula.invert(compute_reference_eta(formula) + effects))))


def _generate_band_edges(low: float, high: float) -> Iterator[Floats]:
    """Yield band edges that cover `low` to `high`, with an increasing number of bands, starting with one."""
    yield np.array([low, high])
    yield from (
        x
        for x in (make_geometric_grid(low, high, relative_step) for relative_step in RELATIVE_STEPS[::-1])
        if len(x) <= MAX_BANDS + 1
    )


def _make_correction(
    steps: TableAxis, edges: Floats, power: float, multiply: bool
) -> tuple[Correction, float]:
    """Return the correction for each entry and band, and its maximum relative error, which occurs at a band edge."""
    before = np.array([edges[:-1], edges[1:]])[:, None, :]
    after = from_power(to_power(before, power) + steps.effects[:, None], power)
    if power == 1:  # an addend is exact even where it would take the lightest weight below zero
        after = before + steps.effects[:, None]
    if multiply:
        amounts = np.round((after / before).mean(axis=0), MULTIPLIER_DECIMALS)
    else:
        unit = _compute_rounding_unit(edges[0], MAX_CELL_ROUNDING_ERROR / 10)
        amounts = np.round((after - before).mean(axis=0) / unit) * unit
    if len(edges) > 2:
        amounts[(after < edges[0]).all(axis=0) | (after > edges[-1]).all(axis=0)] = np.nan
    corrected = before * amounts if multiply else before + amounts
    error = np.abs(corrected - after) / np.maximum(after, edges[0])
    # A single band must serve every weight; with several, results outside the card's range are omitted.
    max_error = error.max() if len(edges) == 2 else np.nanmax(error, initial=0)
    return Correction(steps, [round_float_noise(row).tolist() for row in amounts]), float(max_error)
