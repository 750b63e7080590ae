"""Effect curves of single inputs and of interacting pairs, with their bootstrap bands."""

from collections.abc import Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pydantic import Field
from scipy.special import stdtrit

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, round_range
from fitbrief.analyses.core.records import (
    Array,
    Estimate,
    Floats,
    Real,
    Record,
    make_even_indices,
    round_for_plot,
)
from fitbrief.analyses.design.design_spec import BasisFunction, ColumnSpec
from fitbrief.analyses.model.effects import Contrast, group_equivalent_levels
from fitbrief.analyses.model.partial_dependence import (
    MAX_AVERAGED_ROWS,
    CurveSegment,
    PartialDependence,
    get_basis_functions,
    get_knots,
    make_grid,
    round_breakpoint,
    split_curve,
)
from fitbrief.analyses.validation.evidence import Evidence

MAX_LEVELS, MAX_LINES = 6, 4
HISTOGRAM_BIN_COUNT = 20
CENTRAL_QUANTILES = (0.05, 0.95)
MIN_QUARTILE_EFFECT_FRACTION = 0.6  # of a curve's range; a smaller interquartile effect is not reported


class EffectAxis(Record):
    """The values of a number, or sets of a factor's levels that the formula treats alike."""

    input: str
    x: Array  # for a set of levels, the index of its most frequent level
    levels: list[tuple[str, ...]]


class EffectCurve(Record):
    """One input's effect on the linear predictor, relative to the average row."""

    axis: EffectAxis
    effect: Array
    # half-width of the 95% band; NaN without bootstraps
    half_width: Array = Field(validation_alias="reach", serialization_alias="reach")
    spread: Array  # the proportion of rows in each set of levels, or in equal-width bins
    stretches: list[CurveSegment]
    cycle: tuple[float, float] | None  # where it peaks, and where it is lowest
    contrast: Contrast
    size: Estimate
    # effects of a missing value and the spike against the median, or NaN
    missing_effect: Real = Field(validation_alias="blank", serialization_alias="blank")
    spike: Real
    partners: list[str]
    level: str = ""  # of several classes, the one whose odds against the first are drawn


class InteractionEffect(Record):
    along: EffectAxis
    lines: EffectAxis
    effects: Array  # lines x grid values; NaN where there are no such rows
    level: str = ""


@dataclass(frozen=True)
class EffectPlotBuilder:
    """Builds the effect curves and interaction plots of one linear predictor of the recommended formula."""

    evidence: Evidence
    predictor_index: int

    @property
    def level(self) -> str:
        """The outcome class whose linear predictor is plotted; empty unless the model is multinomial."""
        is_multinomial = self.evidence.formula.link_function.has_predictor_per_level
        return self.evidence.settings.target.levels[self.predictor_index + 1] if is_multinomial else ""

    @cached_property
    def models(self) -> list[PartialDependence]:
        """The final formula, then each bootstrap sample's."""
        data, bootstrap_fits = self.evidence.data, self.evidence.bootstrap_fits
        formulas = [self.evidence.formula, *(bootstrap_fits.formulas["curved"] if bootstrap_fits else ())]
        row_indices = make_even_indices(len(data), MAX_AVERAGED_ROWS)
        return [
            PartialDependence(
                formula.for_current_values.select_linear_predictor(self.predictor_index),
                data.table,
                row_indices,
                data.sample_weight,
            )
            for formula in formulas
        ]

    def compute_effects(self, changes: Mapping[str, Floats], models: Sequence[PartialDependence]) -> Floats:
        """Return the partial dependence of each of `models` at the input values in `changes`, with shape
        (models, points).
        """
        cases = self.evidence.formula.make_reference_table(len(next(iter(changes.values()))), changes)
        return np.array([model.compute_effect(changes, cases) for model in models])

    def get_input_values(self, column_spec: ColumnSpec) -> Floats:
        """Return a factor's level indices, or a number's observed values without its spike, clipped to its limits."""
        data = self.evidence.data
        if column_spec.levels:
            return column_spec.read_transformed(data.table, data.sample_indices)
        x = data.table[column_spec.name][data.representative_indices]
        is_kept = ~np.isnan(x) & (x != column_spec.spike)
        clipped_values = np.clip(x[is_kept], column_spec.floor, column_spec.ceiling)
        return np.asarray(clipped_values)

    def build_axis(
        self, column_spec: ColumnSpec, basis_functions: Sequence[BasisFunction], max_levels: int
    ) -> tuple[EffectAxis, Floats]:
        """Return the plot axis of `column_spec` and the proportion of rows along it.

        A factor keeps its most frequent set of levels and those with the largest weighted effects, `max_levels` in all.
        """
        x = self.get_input_values(column_spec)
        if not column_spec.levels:
            grid_values = make_grid(column_spec, basis_functions, x)
            is_integer = len(grid_values) <= 2 * HISTOGRAM_BIN_COUNT and (grid_values % 1 == 0).all()
            histogram_range = (grid_values[0] - is_integer / 2, grid_values[-1] + is_integer / 2)
            counts = np.histogram(
                x, len(grid_values) if is_integer else HISTOGRAM_BIN_COUNT, histogram_range
            )[0]
            return EffectAxis(input=column_spec.name, x=grid_values, levels=[]), counts * (
                counts >= MIN_CELL_SIZE
            ) / len(x)
        level_counts = dict(
            zip(
                column_spec.levels,
                np.bincount(x.astype(np.intp), minlength=len(column_spec.levels)),
                strict=True,
            )
        )
        level_sets = [
            tuple(sorted(level_set, key=lambda level: -level_counts[level]))
            for level_set in group_equivalent_levels(column_spec, basis_functions)
        ]
        grid_values = np.array([column_spec.levels.index(level_set[0]) for level_set in level_sets], float)
        proportions = np.array(
            [sum(level_counts[level] for level in level_set) for level_set in level_sets]
        ) / len(x)
        effect = self.compute_effects({column_spec.name: grid_values}, self.models[:1])[0]
        importance = np.where(proportions == proportions.max(), np.inf, effect**2 * proportions)
        kept_indices = sorted(
            np.argsort(-importance, kind="stable")[:max_levels].tolist(), key=lambda k: -effect[k]
        )
        return EffectAxis(
            input=column_spec.name, x=grid_values[kept_indices], levels=[level_sets[k] for k in kept_indices]
        ), proportions[kept_indices]

    def build_curve(self, column_spec: ColumnSpec, pairs: Sequence[Sequence[ColumnSpec]]) -> EffectCurve:
        basis_functions, link_function = (
            get_basis_functions(self.evidence.formula, column_spec.name),
            self.evidence.formula.link_function,
        )
        axis, row_proportions = self.build_axis(column_spec, basis_functions, MAX_LEVELS)
        effects = self.compute_effects({column_spec.name: axis.x}, self.models)
        contrast, endpoints = self.choose_contrast(column_spec, axis, effects[0], row_proportions)
        sizes = np.diff(self.compute_effects({column_spec.name: endpoints}, self.models))
        low, high = link_function.to_reported_scale(
            sizes[0, 0] + compute_band_half_width(sizes)[0] * np.array([-1, 1])
        )
        special_values = np.array(
            [
                column_spec.median,
                np.nan,
                column_spec.median if column_spec.spike is None else column_spec.spike,
            ]
        )
        median_effect, missing_effect, spike_effect = self.compute_effects(
            {column_spec.name: special_values}, self.models[:1]
        )[0]
        peak, trough = (
            round_breakpoint(axis.x[k], axis.x) for k in (effects[0].argmax(), effects[0].argmin())
        )
        return EffectCurve(
            axis=axis,
            effect=round_for_plot(effects[0]),
            half_width=round_for_plot(compute_band_half_width(effects)),
            spread=row_proportions.round(3),
            stretches=[]
            if column_spec.levels
            else split_curve(axis.x, effects[0], basis_functions, link_function),
            cycle=(peak, trough) if get_knots(basis_functions, "wave") else None,
            contrast=contrast,
            size=Estimate(value=link_function.to_reported_scale(sizes[0])[0], low=low, high=high),
            missing_effect=float(link_function.to_reported_scale(missing_effect - median_effect))
            if get_knots(basis_functions, "blank")
            else np.nan,
            spike=float(link_function.to_reported_scale(spike_effect - median_effect))
            if any(basis_function.spike for basis_function in basis_functions)
            else np.nan,
            partners=[
                other.name
                for pair in pairs
                if column_spec in pair
                for other in pair
                if other is not column_spec
            ],
            level=self.level,
        )

    def choose_contrast(
        self, column_spec: ColumnSpec, axis: EffectAxis, effect: Floats, row_proportions: Floats
    ) -> tuple[Contrast, Floats]:
        """Return the contrast to report and its two input values.

        For a number it is between the quartiles, or between the curve's extremes if the quartiles show too
        little of its range. For a factor it is against the most frequent set of levels.
        """
        if column_spec.levels:
            reference_index = int(row_proportions.argmax())
            contrast_index = int(
                np.argmax((effect - effect[reference_index]) ** 2 * np.sqrt(row_proportions))
            )
            levels, reference = axis.levels[contrast_index], axis.levels[reference_index]
            return Contrast(input=column_spec.name, step="level", levels=levels, reference=reference), axis.x[
                [reference_index, contrast_index]
            ]
        low, high = np.quantile(self.get_input_values(column_spec), CENTRAL_QUANTILES)
        for range_mask in ((axis.x >= low) & (axis.x <= high), np.isfinite(axis.x)):
            x, y = axis.x[range_mask], effect[range_mask]
            if len(x) > 1 and np.ptp(y) >= (1 - MIN_QUARTILE_EFFECT_FRACTION) * np.ptp(effect):
                break
        endpoints = np.array([round_breakpoint(end, axis.x) for end in (column_spec.q1, column_spec.q3)])
        if abs(np.diff(np.interp(endpoints, axis.x, effect))[0]) > MIN_QUARTILE_EFFECT_FRACTION * np.ptp(y):
            return Contrast(
                input=column_spec.name, step="quartiles", start=endpoints[0], end=endpoints[1]
            ), endpoints
        # Break ties towards the median, and round so as to avoid a step's discontinuity.
        candidate_values = np.unique([round_breakpoint(value, axis.x) for value in x])
        candidate_values = candidate_values[
            np.argsort(np.abs(candidate_values - column_spec.median), kind="stable")
        ]
        y = self.compute_effects({column_spec.name: candidate_values}, self.models[:1])[0]
        endpoints = np.sort(candidate_values[[y.argmin(), y.argmax()]]) if np.ptp(y) else axis.x[[0, -1]]
        return Contrast(input=column_spec.name, step="range", start=endpoints[0], end=endpoints[1]), endpoints

    def build_interaction(self, *column_specs: ColumnSpec) -> InteractionEffect:
        names, formula = {column_spec.name for column_spec in column_specs}, self.evidence.formula
        interaction_basis = [
            p for f in formula.features if {p.input for p in f.parts} == names for p in f.parts
        ]
        basis_by_input = {
            name: [basis_function for basis_function in interaction_basis if basis_function.input == name]
            for name in names
        }
        # The lines are for the one with fewer states: a factor, a step, or a number with few values.
        first, second = sorted(
            column_specs,
            key=lambda column_spec: (
                bool(column_spec.levels),
                all(
                    basis_function.shape in ("over", "upto", "blank") or basis_function.spike
                    for basis_function in basis_by_input[column_spec.name]
                ),
                -len(np.unique(self.get_input_values(column_spec))),
            ),
        )
        x_axis = self.build_interaction_axis(first, basis_by_input[first.name], MAX_LEVELS)
        line_axis = self.build_interaction_axis(second, basis_by_input[second.name], MAX_LINES)
        if not second.levels:
            line_axis = EffectAxis(
                input=second.name,
                x=self.choose_line_values(second, basis_by_input[second.name], line_axis.x),
                levels=[],
            )
        changes = {
            first.name: np.tile(x_axis.x, len(line_axis.x)),
            second.name: np.repeat(line_axis.x, len(x_axis.x)),
        }
        effects = self.compute_effects(changes, self.models[:1]).reshape(len(line_axis.x), -1)
        if not first.levels:
            effects[~self.mask_supported_points(first, x_axis.x, second, line_axis)] = np.nan
        return InteractionEffect(
            along=x_axis, lines=line_axis, effects=round_for_plot(effects), level=self.level
        )

    def build_interaction_axis(
        self, column_spec: ColumnSpec, interaction_basis: Sequence[BasisFunction], max_levels: int
    ) -> EffectAxis:
        """Return one axis of an interaction plot.

        With more than `max_levels` sets of levels, one represents each set that `interaction_basis` distinguishes.
        """
        all_basis_functions = get_basis_functions(self.evidence.formula, column_spec.name)
        if len(level_sets := group_equivalent_levels(column_spec, all_basis_functions)) <= max_levels:
            return self.build_axis(column_spec, all_basis_functions, max_levels)[0]
        axis = self.build_axis(column_spec, interaction_basis, max_levels)[0]
        return replace(
            axis,
            levels=[
                candidate_set
                for level_set in axis.levels
                for candidate_set in level_sets
                if level_set[0] in candidate_set
            ],
        )

    def mask_supported_points(
        self, first: ColumnSpec, grid_values: Floats, second: ColumnSpec, lines: EffectAxis
    ) -> np.ndarray:
        """Return a (lines, grid values) mask of the range of `first` that each line's rows cover, to avoid
        extrapolation.
        """
        table, row_indices = self.evidence.data.table, self.evidence.data.sample_indices
        x, other = first.read_transformed(table, row_indices), second.read_transformed(table, row_indices)
        if second.levels:
            members = [
                np.isin(other, [second.levels.index(level) for level in members_of_line])
                for members_of_line in lines.levels
            ]
        else:
            nearest = np.nan_to_num(np.abs(other - lines.x[:, None]), nan=np.inf).argmin(axis=0)
            missing_mask = np.isnan(table[second.name][row_indices])
            members = [missing_mask if np.isnan(value) else nearest == k for k, value in enumerate(lines.x)]
        bounds = np.array(
            [
                round_range(x[members_of_line]) if members_of_line.sum() >= MIN_CELL_SIZE else (np.nan,) * 2
                for members_of_line in members
            ]
        )
        lower_bounds, upper_bounds = bounds[:, :1], bounds[:, 1:]
        is_in_range = (grid_values >= lower_bounds) & (grid_values <= upper_bounds)
        return np.asarray(is_in_range)

    def choose_line_values(
        self, column_spec: ColumnSpec, basis_functions: Sequence[BasisFunction], axis: Floats
    ) -> Floats:
        """Return the values of a numeric input at which interaction lines are drawn, with NaN for missing.

        These are all distinct values if there are few, else a low one, a high one and some between them.
        """
        x, knots = (
            self.get_input_values(column_spec),
            get_knots(basis_functions, "above", "below", "over", "upto"),
        )
        special_values = [np.nan] * bool(get_knots(basis_functions, "blank")) + [
            column_spec.spike or 0
        ] * any(p.spike for p in basis_functions)
        line_count, values = MAX_LINES - len(special_values), np.unique(x)
        if len(values) > line_count:
            low, median, high = np.quantile(x, [0.1, 0.5, 0.9], method="nearest")
            segment_indices = np.searchsorted(knots, x) if knots else np.sign(x - median)
            segment_medians = [
                np.quantile(x[segment_indices == k], 0.5, method="nearest")
                for k in np.unique(segment_indices)
            ]
            # The ends show the interaction's full range, so they are never the lines that are left out.
            values = np.array(
                [
                    min(low, segment_medians[0]),
                    max(high, segment_medians[-1]),
                    *(segment_medians[1:-1] or [median]),
                ]
            )
        line_values = list(dict.fromkeys(round_breakpoint(value, axis) for value in values))[:line_count]
        return np.array([*special_values, *sorted(line_values)], float)


def compute_band_half_width(effects: Floats) -> Floats:
    """Return 95% half-widths from the root mean square deviation of the bootstrap rows `effects[1:]` from
    `effects[0]`.

    With a few dozen resamples this is more stable than percentiles, and Student's t allows for their number.
    The result is NaN without resamples.
    """
    if len(effects) == 1:
        return np.full(effects.shape[1], np.nan)
    mean_square = ((effects[1:] - effects[0]) ** 2).mean(axis=0)
    return np.asarray(stdtrit(len(effects) - 1, 0.975) * mean_square**0.5)
