"""The interface between the tuning driver and the solvers of penalised paths."""

import math
from abc import ABC, abstractmethod
from copy import replace
from dataclasses import dataclass
from typing import Self

import numpy as np

from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask, Scaling

# The lasso's smallest penalty as a proportion of its largest, as in glmnet: for wide tables, and for tall.
WIDE_PENALTY_RATIO, TALL_PENALTY_RATIO = 1e-2, 1e-4
# Ridge's grid runs from keeping 1% of the fit to a thousandth of p / n, its optimum at R² = 1/2.
MAX_RIDGE_FACTOR, MIN_RIDGE_FACTOR = 100.0, 1e-3
# Of a score's standard error for the lasso, and of the optimum at R² = 1/2 for ridge.
NOISE_FRACTION = 0.3
# A path is followed in steps of at most this factor, however sparse the requested penalties are.
MAX_PENALTY_STEP = 1.3
PENALTY_RELATIVE_ERROR = 1e-12
# Below this proportion of the outcome's scale, a gradient is rounding error.
MIN_GRADIENT = 1e-10
# At most as many columns join a working set as it holds already, or this many.
MIN_WORKING_SET_GROWTH = 100


@dataclass(frozen=True)
class SparsePath:
    """Fits in original units, one per penalty. Columns other than `columns` have coefficient 0."""

    columns: Indices
    coefficients: Floats  # penalties x columns x predictors
    intercepts: Floats  # penalties x predictors
    nuisance: Floats  # penalties x parameters, in the solvers' parametrisation
    reported_nuisance: Floats
    converged: Mask

    @classmethod
    def from_single_predictor(
        cls, columns: Indices, slopes: Floats, intercepts: Floats, converged: Mask
    ) -> Self:
        """Return the path of a likelihood with one linear predictor and no nuisance parameters."""
        nuisance = np.empty((len(intercepts), 0))
        return cls(columns, slopes[..., None], intercepts[:, None], nuisance, nuisance, converged)

    def truncate(self, count: int) -> SparsePath:
        """Return the fits at the first `count` penalties."""
        return replace(
            self, **{name: value[:count] for name, value in vars(self).items() if name != "columns"}
        )

    def expand_coefficients(self, column_count: int) -> Floats:
        """Return the coefficients of all columns: penalties x `column_count` x predictors."""
        coefficients = np.zeros((len(self.intercepts), column_count, self.intercepts.shape[1]))
        coefficients[:, self.columns] = self.coefficients
        return coefficients


class PenalisedProblem(ABC):
    """Standardised training rows, and the null fit of the intercept and the unpenalised columns."""

    likelihood: Likelihood  # of the training rows
    Z: Floats  # the penalised columns
    row_weights: Floats | None  # of the rows of Z, unless they are equal or Z includes them
    scaling: Scaling
    # of the mean log-likelihood at the null fit, for the linear predictor where it is largest
    gradient: Floats
    max_gradient: float  # the smallest lasso penalty that keeps every column out; 0 if none would enter
    mean_curvature: float  # of the rows, at the null fit

    @abstractmethod
    def fit_path(
        self, l1_ratio: float, penalties: Floats, warm_start: SparsePath | None = None
    ) -> SparsePath:
        """Return the fits at positive `penalties`, in their order. `warm_start` has them for similar rows."""

    def make_grid(self, l1_ratio: float, count: int) -> Floats:
        """Return `count` descending penalties, evenly spaced in their logarithm, starting near the null fit."""
        aspect_ratio = max(int(np.count_nonzero(self.scaling.factor)), 1) / self.likelihood.total_weight
        if not self.max_gradient:
            return np.geomspace(1.0, WIDE_PENALTY_RATIO, count)
        if l1_ratio:
            largest = self.max_gradient / l1_ratio
            ratio = np.clip(
                WIDE_PENALTY_RATIO * (2 * aspect_ratio) ** 2, TALL_PENALTY_RATIO, WIDE_PENALTY_RATIO
            )
            return np.geomspace(largest, largest * float(ratio), count)
        direction = (self.gradient / np.linalg.norm(self.gradient)).astype(self.Z.dtype)
        variance = max(float(np.average((direction @ self.Z) ** 2, weights=self.row_weights)), 1)
        scale = self.mean_curvature
        return np.geomspace(
            MAX_RIDGE_FACTOR * scale * variance, MIN_RIDGE_FACTOR * scale * aspect_ratio, count
        )

    def compute_noise_penalty(self, l1_ratio: float) -> float:
        """Return a penalty below which shrinkage is small beside sampling error, unless columns are collinear."""
        size = self.likelihood.total_weight
        if l1_ratio:
            return NOISE_FRACTION * math.sqrt(self.mean_curvature / size) / l1_ratio
        return NOISE_FRACTION * self.mean_curvature * int(np.count_nonzero(self.scaling.factor)) / size


def refine_grid(largest: float, penalties: Floats, max_step: float) -> Floats:
    """Return `largest` and the distinct `penalties` below it, descending, with ratios of at most `max_step`."""
    grid = np.unique(np.r_[largest, penalties[penalties * (1 + PENALTY_RELATIVE_ERROR) < largest]])[::-1]
    ratios = grid[:-1] / grid[1:]
    step_counts = np.log(ratios) / np.log(max_step)
    counts = np.ceil(step_counts).astype(int)
    inserted = [np.geomspace(grid[k], grid[k + 1], counts[k] + 1)[1:-1] for k in np.flatnonzero(counts > 1)]
    return np.unique(np.concatenate([grid, *inserted]))[::-1]


def locate_penalties(grid: Floats, penalties: Floats) -> Indices:
    """Return the index in `refine_grid`'s `grid` of the fit for each of `penalties`."""
    return np.minimum(np.searchsorted(-grid, -penalties * (1 + PENALTY_RELATIVE_ERROR)), len(grid) - 1)


def find_entering_columns(gradients: Floats, threshold: float, working_count: int) -> Indices:
    """Return the indices of the largest `gradients` above `threshold`, for a working set of `working_count`."""
    above, count = np.flatnonzero(gradients > threshold), max(working_count, MIN_WORKING_SET_GROWTH)
    return above if len(above) <= count else above[np.argpartition(gradients[above], -count)[-count:]]
