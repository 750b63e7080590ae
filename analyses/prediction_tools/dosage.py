"""Conversion of a predicted weight to a measurable dose."""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.prediction_tools.ticks import FLOAT_TOLERANCE, make_geometric_grid, round_float_noise

MAX_ROUNDING_ERROR = 0.1  # a dose is withheld if rounding changes it by a larger fraction
RELATIVE_TABLE_STEPS = (0.035, 0.05, 0.07, 0.1)  # fractions of the weight, ascending
MAX_TABLE_ENTRIES = 140


@dataclass(frozen=True)
class Dosage:
    """A dose per unit of weight, and the `step` in which it can be measured."""

    rate: float  # ml or mg per unit of the outcome
    step: float
    side: int  # the safe direction: -1 down, 1 up, 0 to the nearest
    max_rounding_error: float = MAX_ROUNDING_ERROR

    def compute_doses(self, weights: Floats) -> Floats:
        """Return the dose for each of `weights`, rounded to `step`; NaN where that exceeds `max_rounding_error`."""
        exact_steps = weights * self.rate / self.step
        rounded_steps = (
            np.ceil(exact_steps - FLOAT_TOLERANCE)
            if self.side > 0
            else np.floor(exact_steps + FLOAT_TOLERANCE + (self.side == 0) / 2)
        )
        return round_float_noise(
            np.where(
                np.abs(rounded_steps / exact_steps - 1) <= self.max_rounding_error,
                rounded_steps * self.step,
                np.nan,
            )
        )

    def tabulate_doses(self, low: float, high: float) -> dict[float, float]:
        """Map round weights that cover `low` to `high` to their doses."""
        grids = [make_geometric_grid(low, high, relative_step) for relative_step in RELATIVE_TABLE_STEPS]
        weights = next((grid for grid in grids if len(grid) <= MAX_TABLE_ENTRIES), grids[-1])
        return dict(zip(weights.tolist(), self.compute_doses(weights).tolist(), strict=True))

    def find_table_weight(self, table: dict[float, float], weight: float) -> float | None:
        """Return the nearest key of `table` in the safe direction from `weight`; None if `weight` is outside
        its range.
        """
        if not min(table) <= weight <= max(table):
            return None
        return min((w for w in table if self.side * (w - weight) >= 0), key=lambda w: abs(w - weight))
