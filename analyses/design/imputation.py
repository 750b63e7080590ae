"""Serialisable regression imputation of a missing number from the rest of its row. templates/scripts/fill.js
mirrors it.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.table import Table, normalise_level


@dataclass(frozen=True, slots=True)
class ColumnScaler:
    """Standardises a numeric column, after clipping to [`low`, `high`] and an optional log, or the indicator
    of `level`.
    """

    name: str
    level: str = ""
    low: float = 0.0
    high: float = 1.0
    log: bool = False
    spike: float | None = None  # treated as missing
    mean: float = 0.0
    spread: float = 1.0
    log_shift: float = 0.0

    def read_standardised(self, table: Table, row_indices: Indices) -> Floats:
        """Return standardised values: NaN where missing, and in all rows if `table` lacks the column or its
        type differs.
        """
        if self.name not in table or bool(table.get_column(self.name).levels) != bool(self.level):
            return np.full(len(row_indices), np.nan)
        x = table[self.name][row_indices]
        if self.level:
            levels = table.get_column(self.name).levels
            normalise = str if self.level in levels else normalise_level
            level_indices = [k for k, level in enumerate(levels) if normalise(level) == normalise(self.level)]
            x = np.where(np.isnan(x), np.nan, np.isin(x, level_indices))
        else:
            x = np.clip(
                x if self.spike is None else np.where(x == self.spike, np.nan, x), self.low, self.high
            )
        return np.asarray(((np.log(x + self.log_shift) if self.log else x) - self.mean) / self.spread)

    def to_original_scale(self, z: Floats) -> Floats:
        """Return the standardised values `z` in original units, clipped to [`low`, `high`]."""
        x = z * self.spread + self.mean
        return np.asarray(np.clip(np.exp(x) - self.log_shift if self.log else x, self.low, self.high))


@dataclass(frozen=True, slots=True)
class RegressionImputer:
    """The linear regression of `target` on a row's observed `auxiliaries`, stored as correlations."""

    target: Annotated[ColumnScaler, Field(alias="own")]
    auxiliaries: Annotated[tuple[ColumnScaler, ...], Field(alias="clues")]
    target_correlations: Annotated[tuple[float, ...], Field(alias="with_own")]  # one per auxiliary variable
    # the strict lower triangle of the auxiliary variables' correlation matrix
    lower_triangle: Annotated[tuple[tuple[float, ...], ...], Field(alias="among")]

    @property
    def columns(self) -> list[str]:
        """The distinct names of the auxiliary variables."""
        return list(dict.fromkeys(scaler.name for scaler in self.auxiliaries))

    @property
    def r_squared(self) -> float:
        """The proportion of the column's variance that is explained when all auxiliary variables are observed."""
        return float(
            self.compute_coefficients(np.ones((1, len(self.auxiliaries)), bool))[0] @ self.target_correlations
        )

    def compute_coefficients(self, observed_mask: np.ndarray) -> Floats:
        """Return standardised regression coefficients for each row of `observed_mask` (pattern_count,
        variable_count).
        """
        variable_count = len(self.auxiliaries)
        lower = np.array([[*row, *[0] * (variable_count - len(row))] for row in self.lower_triangle])
        system = (lower + lower.T) * observed_mask[:, :, None] * observed_mask[:, None] + np.eye(
            variable_count
        )
        return np.asarray(
            np.linalg.solve(system, (observed_mask * self.target_correlations)[:, :, None])[:, :, 0]
        )

    def predict_values(self, table: Table, row_indices: Indices) -> Floats:
        """Return imputed values for `row_indices` in original units; NaN where no auxiliary variable is observed."""
        z = np.column_stack([scaler.read_standardised(table, row_indices) for scaler in self.auxiliaries])
        observed_mask = ~np.isnan(z)
        pattern_codes, first_rows, pattern_indices = np.unique(
            observed_mask @ 2 ** np.arange(len(self.auxiliaries)), True, True
        )
        linear_predictor = (
            self.compute_coefficients(observed_mask[first_rows])[pattern_indices]
            * np.where(observed_mask, z, 0)
        ).sum(axis=1)
        return np.where(
            pattern_codes[pattern_indices] > 0, self.target.to_original_scale(linear_predictor), np.nan
        )
