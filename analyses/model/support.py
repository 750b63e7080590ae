"""The joint support of two numeric inputs in the training data, on a grid."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fitbrief.analyses.core.disclosure import compute_grid_size
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import ColumnSpec

BIN_COUNT = 30  # per input
SUPPORT_RADIUS = 2.3  # in bins: covers the offsets (2, 0) and (2, 1)


@dataclass(frozen=True)
class Support:
    """The grid cells near training rows, which detects a pair of values that is unusual though both are in range."""

    first: ColumnSpec
    second: ColumnSpec
    near: NDArray[np.bool_]  # (BIN_COUNT, BIN_COUNT): whether a training row lies within the radius

    @classmethod
    def from_points(cls, first: ColumnSpec, second: ColumnSpec, x: Floats, y: Floats) -> Support:
        """Return the support of the training values `x` (of input `first`) and `y` (of input `second`)."""
        occupied_cells = np.unique(np.column_stack([_bin_values(first, x), _bin_values(second, y)]), axis=0)
        x_offsets, y_offsets = (
            np.arange(BIN_COUNT)[:, None] - bin_indices for bin_indices in occupied_cells.T
        )
        # Stored points are coarsened for disclosure control, so the radius must span a coarsening cell.
        radius = max(SUPPORT_RADIUS, BIN_COUNT / compute_grid_size(len(x)))
        return cls(first, second, (np.hypot(x_offsets[:, None], y_offsets[None]) <= radius).any(axis=2))

    def is_supported(self, x: Floats, y: Floats) -> NDArray[np.bool_]:
        """Return whether each pair (`x`, `y`) is near a training row; the arrays broadcast."""
        return self.near[_bin_values(self.first, x), _bin_values(self.second, y)]


def _bin_values(column_spec: ColumnSpec, x: Floats) -> Indices:
    """Return each value's index among `BIN_COUNT` equal bins of the transformed training range, clipped to it."""
    low, high = column_spec.transform(np.array([column_spec.low, column_spec.high]))
    return np.asarray(
        np.clip((column_spec.transform(x) - low) / (high - low) * BIN_COUNT, 0, BIN_COUNT - 1), np.intp
    )
