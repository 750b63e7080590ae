"""The scale of a chart, and the effect of one input on the linear predictor, which positions its values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.prediction_tools.ticks import compute_minor_ticks, compute_ticks

MAX_INTERPOLATION_ERROR = 0.1  # fraction of a scale's length
END_LABEL_GAP_FACTOR = 1.3  # an endpoint is not a round number, so its label is longer
MAX_MINOR_TICKS = 7  # per minimum gap between labels
PositionFunction = Callable[[Floats], Floats]
FixedValues = Mapping[str, float]  # other inputs' values, with levels as indices


@dataclass(frozen=True)
class Scale:
    """The values from `low` to `high`, mapped to positions on a line by the monotone `to_position`."""

    low: float
    high: float
    to_position: PositionFunction
    is_integer: bool = False  # only integer values can occur

    @property
    def end_positions(self) -> Floats:
        return self.to_position(np.array([self.low, self.high]))

    def compute_major_ticks(self, min_gap: float) -> Floats:
        """Return the round values to label, whose positions are at least `min_gap` apart."""
        return self._filter_valid_values(compute_ticks(self.low, self.high, self.to_position, min_gap))

    def compute_ticks_with_ends(self, min_gap: float) -> Floats:
        """Return the major ticks plus each endpoint that fits, or only the endpoints if there are fewer than
        2 ticks.
        """
        relative_magnitude = max(abs(self.low), abs(self.high)) / (self.high - self.low)
        digits = 3 + max(int(np.log10(relative_magnitude)), 0)
        values = self.compute_major_ticks(min_gap)
        # Near a risk of 1, rounding moves a tick far off the scale, unless it keeps more digits.
        for extra_digits in range(3):
            ends = np.array([float(f"{x:.{digits + extra_digits}g}") for x in (self.low, self.high)])
            if (np.abs(self.to_position(ends) - self.end_positions) <= min_gap / 4).all():
                break
        if self.is_integer:
            ends = np.clip(ends.round(), np.ceil(self.low), np.floor(self.high))
        if len(values) < 2:
            return ends
        return np.union1d(
            values,
            ends[
                np.abs(self.to_position(ends) - self.to_position(values[[0, -1]]))
                >= END_LABEL_GAP_FACTOR * min_gap
            ],
        )

    def find_middle_tick(self) -> float | None:
        """Return a round value near the middle of a scale on which a reader could not interpolate between the ends.

        Return None if the scale is nearly linear, or has no such value.
        """
        length, middle = float(np.ptp(self.end_positions)), self.end_positions.mean()
        midpoint_position = self.to_position(np.array([(self.low + self.high) / 2]))[0]
        if abs(midpoint_position - middle) <= MAX_INTERPOLATION_ERROR * length:
            return None
        values = self.compute_major_ticks(length / 5)
        distances = np.abs(self.to_position(values) - middle)
        return float(values[distances.argmin()]) if (distances < length / 3).any() else None

    def compute_minor_ticks(self, min_gap: float) -> Floats:
        """Return the values of the minor ticks, for major ticks at least `min_gap` apart."""
        return self._filter_valid_values(
            compute_minor_ticks(
                self.compute_major_ticks(min_gap),
                self.low,
                self.high,
                self.to_position,
                min_gap / MAX_MINOR_TICKS,
            )
        )

    def _filter_valid_values(self, values: Floats) -> Floats:
        """Return only the integers of `values` if the scale is integer-valued, and otherwise all."""
        return values[values % 1 == 0] if self.is_integer else values


def compute_input_effect(formula: Formula, name: str, fixed_values: FixedValues, values: Floats) -> Floats:
    """Return the linear predictor at each of `values` of the input `name`, minus that of the reference row.

    Other inputs are at `fixed_values`, or else at their medians and reference levels.
    """
    changes: dict[str, Sequence[float] | Floats] = {other: [value] for other, value in fixed_values.items()}
    return formula.predict_eta(
        formula.make_reference_table(len(values), changes | {name: values})
    ) - compute_reference_eta(formula)


def compute_reference_eta(formula: Formula) -> float:
    """Return the linear predictor with every input at its median or reference level."""
    return float(formula.predict_eta(formula.make_reference_table(1, {}))[0])


def group_levels_by_effect(column_spec: ColumnSpec, effects: Floats) -> dict[tuple[str, ...], float]:
    """Map each tuple of a factor's levels with equal `effects` (one per level) to that effect."""
    pairs = list(
        zip(column_spec.levels, np.round(effects / (np.ptp(effects) or 1), 12).tolist(), strict=True)
    )
    groups = [
        tuple(level for level, other_effect in pairs if other_effect == level_effect)
        for _, level_effect in pairs
    ]
    return dict(zip(groups, effects.tolist(), strict=True))


def make_position_function(curve: PositionFunction, origin: float, unit: float) -> PositionFunction:
    """Return the function `values -> (curve(values) - origin) / unit`."""
    return lambda values: (curve(values) - origin) / unit
