"""Contrasts that define reported effects (per IQR, per doubling, against a reference level)."""

from collections import Counter
from collections.abc import Iterable, Mapping
from copy import replace
from typing import Literal

import numpy as np

from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.records import Floats, Record
from fitbrief.analyses.core.weighted import compute_weighted_quantiles, select_weights
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.data.table import Table

MAX_INPUTS, MAX_EFFECTS = 15, 22
MIN_CONTRASTS_PER_FACTOR = 3  # kept per factor when there are more than MAX_EFFECTS contrasts
MIN_LEVEL_ROWS = 3  # with fewer rows, a level's coefficient only interpolates them
MAX_COUNT_RANGE = 100  # a near-constant integer column with a wider range is not treated as a count


class Contrast(Record):
    """A change in one input, with the other inputs at their medians and reference levels."""

    input: str
    step: Literal["quartiles", "range", "doubling", "level", "spike", "scores", "increment"]
    start: float = 0.0
    end: float = 0.0
    levels: tuple[str, ...] = ()
    reference: tuple[str, ...] = ()  # the levels that share the reference level's coefficient
    base: str = ""  # the member of `reference` at which to evaluate other formulas; "" for the first

    def encode_endpoints(self, formula: Formula) -> Floats | None:
        """Return the design rows of `formula` before and after the change, with shape (2, features).

        Return None if `formula` lacks the contrast's levels or level scores.
        """
        endpoints = [self.start, self.end]
        column_spec = next(
            (column_spec for column_spec in formula.inputs if column_spec.name == self.input), None
        )
        if column_spec and self.step == "scores":  # the quartile levels differ between formulas
            if not column_spec.scores:
                return None
            endpoints = [column_spec.q1, column_spec.q3]
        elif column_spec and self.levels:
            level_pair = self.base or self.reference[0], self.levels[0]
            if not set(level_pair) <= set(column_spec.levels):
                return None
            endpoints = [column_spec.levels.index(level) for level in level_pair]
        return formula.encode(formula.make_reference_table(2, {self.input: endpoints}))

    def compute_effect(self, formula: Formula) -> float:
        """Return the change in `formula` on the effect scale (outcome, log odds or log ratio); NaN if it is
        undefined.
        """
        formula = formula.for_current_values
        if formula.link_function.is_additive:  # the other terms cancel in the difference
            uses_input = [
                any(basis_function.input == self.input for basis_function in feature.parts)
                for feature in formula.features
            ]
            formula = Formula.from_design(
                formula, 0, np.array(formula.coefficients) * uses_input, formula.link
            )
        endpoints = self.encode_endpoints(formula)
        if endpoints is None:
            return np.nan
        before, after = formula.link_function.to_effect_scale(formula.compute_eta(endpoints))
        return float(after - before)


def group_equivalent_levels(
    column_spec: ColumnSpec, basis_functions: Iterable[BasisFunction]
) -> list[tuple[str, ...]]:
    """Partition a factor's levels into groups that no basis function distinguishes.

    Groups follow the order of `basis_functions`; the levels that are in none of them come last.
    """
    if column_spec.scores:
        return [(level,) for level in column_spec.levels]
    indicator_sets = [
        set(levels)
        for levels in dict.fromkeys(p.levels for p in basis_functions if p.input == column_spec.name)
    ]
    levels_by_pattern: dict[tuple[bool, ...], list[str]] = {}
    for level in column_spec.levels:
        levels_by_pattern.setdefault(
            tuple(level not in indicator_set for indicator_set in indicator_sets), []
        ).append(level)
    return [tuple(levels_by_pattern[key]) for key in sorted(levels_by_pattern)]


def make_input_contrasts(formula: Formula, column_spec: ColumnSpec) -> list[Contrast]:
    """Return the contrasts for one input of `formula`.

    A factor has one per group of non-reference levels, and a target-encoded factor has one between its quartile scores.
    A numeric input has one step, and one for its spike value if the formula uses it.
    """
    if column_spec.scores:
        start, end = (
            column_spec.scores[0][int(level_index)] for level_index in (column_spec.q1, column_spec.q3)
        )
        return [Contrast(input=column_spec.name, step="scores", start=start, end=end)]
    if column_spec.levels:
        level_groups = group_equivalent_levels(
            column_spec, (basis_function for feature in formula.features for basis_function in feature.parts)
        )
        reference_group = next(levels for levels in level_groups if column_spec.reference in levels)
        return [
            Contrast(
                input=column_spec.name,
                step="level",
                levels=group,
                reference=reference_group,
                base=column_spec.reference,
            )
            for group in level_groups
            if group is not reference_group
        ]
    if column_spec.spike is None:
        return [_make_numeric_contrast(formula, column_spec)]
    spike_contrast = Contrast(
        input=column_spec.name, step="spike", start=column_spec.median, end=column_spec.spike
    )
    spike_flags = {p.spike for f in formula.features for p in f.parts if p.input == column_spec.name}
    return [_make_numeric_contrast(formula, column_spec)] * (False in spike_flags) + [spike_contrast] * (
        True in spike_flags
    )


def make_step_contrast(column_spec: ColumnSpec, step: float) -> Contrast:
    """Return an increment of `step` from the median, or from a lower start if it would end beyond the range.

    The start is rounded to the leading digit of `step`, where that keeps it within the range.
    """
    start = max(min(column_spec.median, column_spec.high - step), column_spec.low)
    rounded = round(start, -int(np.floor(np.log10(step))))
    if column_spec.low <= rounded <= column_spec.high - step and rounded != column_spec.spike:
        start = rounded
    return Contrast(input=column_spec.name, step="increment", start=start, end=start + step)


def _make_numeric_contrast(formula: Formula, column_spec: ColumnSpec) -> Contrast:
    """Return a doubling, an interquartile step, a unit step or the full range: the first that suits the input."""
    ceiling = np.inf if column_spec.ceiling is None else column_spec.ceiling
    low, q1, q3, high = np.clip(
        [column_spec.low, column_spec.q1, column_spec.q3, column_spec.high], column_spec.floor, ceiling
    )
    # Use a doubling only if the range spans a factor of 4. With a log shift, its effect would depend on the
    # starting value.
    if (
        column_spec.log
        and not (column_spec.knots or column_spec.log_shift)
        and formula.link_function.is_additive
        and high >= 4 * low
    ):
        start = min(q1, high / 2)
        return Contrast(input=column_spec.name, step="doubling", start=start, end=2 * start)
    if q3 > q1:
        return Contrast(input=column_spec.name, step="quartiles", start=q1, end=q3)
    if 1 < high - low <= MAX_COUNT_RANGE and all(
        value % 1 == 0 for value in (low, q1, high)
    ):  # a near-constant count
        start = min(q1, high - 1)
        return Contrast(input=column_spec.name, step="range", start=start, end=start + 1)
    return Contrast(input=column_spec.name, step="range", start=low, end=high)


def _count_rows_by_level(
    formula: Formula, table: Table, frequencies: Floats | None
) -> dict[str, Counter[str]]:
    return {
        column_spec.name: Counter(
            dict(
                zip(
                    column_spec.levels,
                    np.bincount(column_spec.read_transformed(table).astype(np.intp), frequencies)
                    .astype(np.intp)
                    .tolist(),
                    strict=False,
                )
            )
        )
        for column_spec in formula.inputs
        if column_spec.levels
    }


def _adjust_contrast(
    contrast: Contrast, column_spec: ColumnSpec, table: Table, frequencies: Floats | None
) -> Contrast:
    """Round an integer column's quartiles, or replace a full-range step by one from the median to the other
    values' median.
    """
    if contrast.step == "quartiles" and not np.nansum(table[column_spec.name] % 1):
        start, end = float(round(contrast.start)), float(round(contrast.end))
        return replace(contrast, start=start, end=end) if end > start else contrast
    if contrast.step != "range" or contrast.end - contrast.start == 1:
        return contrast
    x = np.clip(table[column_spec.name], contrast.start, contrast.end)
    x[table[column_spec.name] == column_spec.spike] = np.nan
    median = float(np.clip(column_spec.median, contrast.start, contrast.end))
    side_mask = max(x > median, x < median, key=lambda mask: count_rows(mask, frequencies))
    side_median = compute_weighted_quantiles(x[side_mask], 0.5, select_weights(frequencies, side_mask))
    start, end = sorted([median, float(side_median)])
    return replace(contrast, start=start, end=end)


def select_contrasts(
    formula: Formula,
    table: Table,
    ranked_terms: list[str],
    steps: Mapping[str, float] = frozendict(),
    frequencies: Floats | None = None,
) -> list[Contrast]:
    """Return at most MAX_EFFECTS contrasts for the first MAX_INPUTS inputs in `ranked_terms`, in that order.

    An input in `steps` is listed whatever its rank, with that increment.
    Levels with fewer than MIN_LEVEL_ROWS rows in `table` are omitted unless the input has no others. If too many
    contrasts remain, each input keeps those with the largest squared effect × row count.
    """
    inputs, level_counts = (
        {column_spec.name: column_spec for column_spec in formula.inputs},
        _count_rows_by_level(formula, table, frequencies),
    )

    def count_affected_rows(contrast: Contrast) -> int:
        return (
            sum(level_counts[contrast.input][level] for level in contrast.levels)
            if contrast.levels
            else count_rows(np.arange(len(table.values)), frequencies)
        )

    names = [name for name in ranked_terms if name in inputs]
    names = [name for rank, name in enumerate(names) if rank < MAX_INPUTS or name in steps]
    contrasts_by_input = [
        [
            make_step_contrast(inputs[name], steps[name])
            if name in steps and c.step != "spike"
            else _adjust_contrast(c, inputs[name], table, frequencies)
            for c in make_input_contrasts(formula, inputs[name])
        ]
        for name in names
    ]
    contrasts_by_input = [
        [c for c in contrasts if count_affected_rows(c) >= MIN_LEVEL_ROWS] or contrasts
        for contrasts in contrasts_by_input
    ]
    if sum(map(len, contrasts_by_input)) > MAX_EFFECTS:
        max_per_input = max(MAX_EFFECTS // len(contrasts_by_input), MIN_CONTRASTS_PER_FACTOR)
        contrasts_by_input = [
            sorted(contrasts, key=lambda c: -(c.compute_effect(formula) ** 2) * count_affected_rows(c))[
                :max_per_input
            ]
            for contrasts in contrasts_by_input
        ]
    selected = [contrast for contrasts in contrasts_by_input for contrast in contrasts]
    return [c for index, c in enumerate(selected) if index < MAX_EFFECTS or c.step == "increment"]
