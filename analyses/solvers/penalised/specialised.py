"""Penalised linear and logistic paths on one set of training rows, by their specialised solvers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import (
    ALIASING_TOLERANCE,
    Floats,
    Indices,
    Mask,
    Scaling,
    find_independent_columns,
    generate_batches,
    solve_lower,
    standardise_columns,
)
from fitbrief.analyses.solvers.penalised.active_set import MAX_STACKED_COLUMNS
from fitbrief.analyses.solvers.penalised.linear import LinearLoss
from fitbrief.analyses.solvers.penalised.logistic import MIN_DIRECT_ROWS_PER_COLUMN, Anchors, LogisticLoss
from fitbrief.analyses.solvers.penalised.problem import (
    MAX_PENALTY_STEP,
    MIN_GRADIENT,
    PenalisedProblem,
    SparsePath,
    find_entering_columns,
    locate_penalties,
    refine_grid,
)

# With more rows than this, least squares works from moments and the logistic loss in single precision.
TALL_ROWS = 2**16
# Up to this many columns are solved together; with more, a working set is, and the rest are checked.
DENSE_COLUMNS = {"gaussian": 600, "binomial": 100}
# Logistic folds with few columns are solved as one, up to this many rows x folds.
MAX_JOINT_ROWS = 6000
# From this many columns, a fold's Gram matrix is the whole table's less that of the other rows,
MIN_SHARED_GRAM_COLUMNS = 100
# unless a column's standard deviation shrinks by this factor, as the subtraction would lose digits.
SHARED_GRAM_SHRINKAGE = 10
# A working set is reused until the penalty has fallen by this factor.
WORKING_SPAN = 1.6
# Columns join it if their gradient is extrapolated to reach this fraction of the penalty.
WORKING_MARGIN = 0.85
# A single-precision gradient is within this fraction of the residuals' root mean square.
FLOAT32_ERROR = 1e-5
# A tall table takes longer steps between penalties, as its signs are cheap to correct.
MAX_TALL_PENALTY_STEP, MIN_ROWS_FOR_LONG_STEPS = 2.5, 500
# A standardised slope this small changes a logistic objective by less than its tolerance.
ZERO_SLOPE_TOLERANCE = 1e-6


@dataclass
class FoldCache:
    """Results of the full-data fit that the folds reuse."""

    anchors: list[Anchors] = field(default_factory=list)
    full_data: tuple[Floats, Scaling, Floats] | None = None  # standardised columns, and their Gram matrix

    def compute_gram(self, Z: Floats, scaling: Scaling, rows: Indices | None) -> Floats | None:
        """Return Z Zᵀ / n: cached if `rows` is None, else downdated from the cache; None if that is slow or
        inaccurate.
        """
        if rows is None:
            self.full_data = Z, scaling, Z @ Z.T / Z.shape[1]
            return self.full_data[2]
        if self.full_data is None:
            return None
        all_rows, all_scaling, gram = self.full_data
        n, copies = len(rows), np.bincount(rows, minlength=all_rows.shape[1])
        scale_ratio = scaling.factor / np.where(all_scaling.factor, all_scaling.factor, np.inf)
        if copies.max() > 1 or 2 * n < len(copies) or scale_ratio.max() > SHARED_GRAM_SHRINKAGE:
            return None
        others = all_rows[:, copies == 0] / np.sqrt(len(copies))
        others = np.column_stack([others, others.sum(axis=1) / np.sqrt(n)])  # the last one recentres
        fold_gram: Floats = others @ others.T
        np.subtract(gram, fold_gram, out=fold_gram)
        fold_gram *= scale_ratio * (len(copies) / n)
        fold_gram *= scale_ratio[:, None]
        return fold_gram


class SpecialisedProblem(PenalisedProblem):
    """The unpenalised columns are regressed out of the others. For least squares, Z includes the weights."""

    def __init__(
        self,
        X: Floats,
        likelihood: Gaussian | Binomial,
        rows: Indices | None,
        unpenalised: Indices,
        cache: FoldCache | None = None,
    ) -> None:
        self.likelihood, self.offset, self.row_weights = likelihood, 0.0, None
        weights, y = likelihood.sample_weight, likelihood.y
        tall, is_dense = len(y) > max(TALL_ROWS, 4 * X.shape[1]), X.shape[1] <= DENSE_COLUMNS[likelihood.name]
        has_long_steps = len(y) > max(MIN_ROWS_FOR_LONG_STEPS, MIN_DIRECT_ROWS_PER_COLUMN * X.shape[1])
        self.max_step = MAX_TALL_PENALTY_STEP if tall or has_long_steps else MAX_PENALTY_STEP
        if isinstance(likelihood, Binomial):
            self.Z, self.scaling = standardise_columns(
                X, rows, np.float32 if tall else np.float64, sample_weight=weights
            )
            self.row_weights = None if weights is None else (weights / weights.mean()).astype(self.Z.dtype)
        elif tall:
            self.offset, (self.Z, y, self.scaling) = likelihood.mean, _compress_rows(X, likelihood, rows)
        else:
            Z, self.scaling = standardise_columns(X, rows, sample_weight=weights)
            self.offset, self.Z, y = (
                likelihood.mean,
                likelihood.scale_rows(Z),
                likelihood.scale_rows(y - likelihood.mean),
            )
        row_weights = 1 if self.row_weights is None else self.row_weights
        free = self.Z[unpenalised].astype(float)
        kept, self.factor = find_independent_columns(free * row_weights @ free.T / len(y))
        self.unpenalised, free = unpenalised[kept], solve_lower(self.factor, free[kept]).astype(self.Z.dtype)
        self.loadings = self.Z @ (free * row_weights).T / len(y)
        if len(free):
            self.Z -= self.loadings @ free
            self.Z[unpenalised] = 0
        self.loss: LinearLoss | LogisticLoss
        if isinstance(likelihood, Binomial):
            free = np.vstack([np.ones(len(y), self.Z.dtype), free])
            self.loss = LogisticLoss(
                free, likelihood, self.row_weights, cache.anchors if cache and is_dense else None
            )
            self.mean_curvature, outcome_scale = self.loss.mean_curvature, 1.0
        else:
            is_unadjusted = weights is None and not (tall or len(unpenalised))
            reuses_gram = is_unadjusted and is_dense and len(self.Z) >= MIN_SHARED_GRAM_COLUMNS
            self.loss = LinearLoss(
                free, y, cache.compute_gram(self.Z, self.scaling, rows) if cache and reuses_gram else None
            )
            self.mean_curvature, outcome_scale = 1.0, np.abs(y).max()
        self.gradient = (self.Z @ self.loss.residual.astype(self.Z.dtype)).astype(float) / len(y)
        self.max_gradient = float(np.abs(self.gradient).max(initial=0))
        if self.max_gradient <= MIN_GRADIENT * outcome_scale:
            self.max_gradient = 0.0

    @cached_property
    def float32_columns(self) -> NDArray[np.float32]:
        """The columns in single precision, which halves the time of checking them."""
        return self.Z.astype(np.float32, copy=False)

    def fit_path(
        self, l1_ratio: float, penalties: Floats, warm_start: SparsePath | None = None
    ) -> SparsePath:
        max_penalty = self.max_gradient / l1_ratio if l1_ratio else penalties.max()
        columns, path, converged = np.arange(0), self.loss.null[None], np.ones(1, dtype=bool)
        grid = np.array([max_penalty])
        if self.max_gradient and not l1_ratio:
            columns, grid = np.arange(len(self.Z)), refine_grid(max_penalty, penalties, self.max_step)
            path, converged = self.loss.fit_ridge_path(self.Z, grid)
        elif self.max_gradient and penalties.min() < max_penalty:
            grid = refine_grid(max_penalty, penalties, self.max_step)
            columns, path, converged = self._fit_working_set_path(l1_ratio * grid, (1 - l1_ratio) * grid)
        grid_indices = locate_penalties(grid, penalties)
        free, slopes = np.split(path[grid_indices], [len(self.loss.null)], axis=1)
        intercepts = np.full(len(grid_indices), self.offset)
        if isinstance(self.loss, LogisticLoss):
            intercepts, free = free[:, 0], free[:, 1:]
        if len(self.unpenalised):
            free = solve_lower(self.factor, (free - slopes @ self.loadings[columns]).T, transposed=True).T
            others = ~np.isin(columns, self.unpenalised)
            columns, slopes = np.r_[self.unpenalised, columns[others]], np.hstack([free, slopes[:, others]])
        intercepts, slopes = self.scaling[columns].unstandardise(intercepts, slopes)
        return SparsePath.from_single_predictor(columns, slopes, intercepts, converged[grid_indices])

    def fit_folds_jointly(
        self, l1_ratio: float, penalties: Floats, row_sets: Sequence[Indices]
    ) -> list[SparsePath]:
        """Return the logistic path on each of `row_sets`, standardised separately; [] if they cannot be
        solved jointly.
        """
        (p, n), loss = self.Z.shape, self.loss
        small = p < MAX_STACKED_COLUMNS and n * len(row_sets) <= MAX_JOINT_ROWS
        is_supported = self.max_gradient and not len(self.unpenalised) and (np.diff(penalties) < 0).all()
        if not (isinstance(loss, LogisticLoss) and small and is_supported):
            return []
        weights = np.array(
            [np.bincount(rows, self.likelihood.get_weights(rows), n) for rows in row_sets], float
        )
        weights /= weights.sum(axis=1, keepdims=True)
        variances = weights @ (self.Z**2).T - (weights @ self.Z.T) ** 2
        variances[variances < ALIASING_TOLERANCE] = 1  # any penalty keeps a constant column out
        both_classes = (weights @ (loss.sign[:, None] == [-1, 1])).all()
        if not both_classes or variances.min() * SHARED_GRAM_SHRINKAGE**2 < 1:
            return []
        l1, l2 = l1_ratio * penalties, (1 - l1_ratio) * penalties
        paths, converged = loss.fit_fold_paths(self.Z, l1, l2, weights * n, np.sqrt(variances))
        if l1_ratio:  # or rounding could give a term to the null model, where the grid starts
            paths[..., 1:] *= np.abs(paths[..., 1:]) > ZERO_SLOPE_TOLERANCE
        intercepts, slopes = self.scaling.unstandardise(paths[..., 0], paths[..., 1:])
        return [
            SparsePath.from_single_predictor(np.arange(p), *fold_fit)
            for fold_fit in zip(slopes, intercepts, converged, strict=True)
        ]

    def _fit_working_set_path(self, l1: Floats, l2: Floats) -> tuple[Indices, Floats, Mask]:
        """Solve the path from the null model, at `l1[0]`, on a minimal working set of columns.

        One matrix product checks the columns outside the working set at all its penalties. The
        solutions up to the first violation are final, and the violators join the next set.
        """
        (p, n), free = self.Z.shape, len(self.loss.null)
        if p <= DENSE_COLUMNS[self.likelihood.name]:
            path = np.tile(np.r_[self.loss.null, np.zeros(p)], (len(l1), 1))
            return np.arange(p), path, self.loss.extend_path(self.Z, l1, l2, path, 1)

        solved = [(np.arange(0), self.loss.null)]
        converged = np.ones(len(l1), dtype=bool)
        gradient, trend, violators = self.gradient, np.zeros(p), np.arange(0)
        while (done := len(solved)) < len(l1):
            first, end = max(done - 2, 0), max(int(np.sum(l1 * WORKING_SPAN >= l1[done - 1])), done + 1)
            predicted_gradient = np.abs(gradient + trend * (l1[end - 1] - l1[done - 1]))
            working = np.unique(np.concatenate([violators, *(active for active, _ in solved[first:])]))
            predicted_gradient[working] = 0
            working = np.union1d(
                working, find_entering_columns(predicted_gradient, WORKING_MARGIN * l1[end - 1], len(working))
            )
            path = np.zeros((end - first, free + len(working)))
            path[: done - first] = _to_dense_path(solved[first:], working, free)
            Z = self.Z[working]
            block_converged = self.loss.extend_path(Z, l1[first:end], l2[first:end], path, done - first)
            path, converged[done:end] = path[done - first :], block_converged[done - first :]

            residuals = self.loss.compute_residuals(Z, path) / n
            gradients = residuals.astype(np.float32) @ self.float32_columns.T
            bounds = l1[done:end] - FLOAT32_ERROR * np.sqrt(n) * np.linalg.norm(residuals, axis=1)
            excess = np.abs(gradients) - bounds[:, None].astype(np.float32)
            excess[:, working] = 0
            valid_count = int(np.argmax(np.r_[excess.max(axis=1) > 0, True]))
            for row in path[:valid_count]:
                active = np.flatnonzero(row[free:])
                solved.append((working[active], np.r_[row[:free], row[free + active]]))
            violators = np.arange(0)
            if valid_count < len(path):
                retained = working if not valid_count else working[path[:, free:].any(axis=0)]
                violators = np.r_[
                    retained, find_entering_columns(excess[valid_count:].max(axis=0), 0, len(working))
                ]
            if valid_count:
                trend = (gradients[valid_count - 1] - gradient) / (l1[done + valid_count - 1] - l1[done - 1])
                gradient = gradients[valid_count - 1]
        used = np.unique(np.concatenate([active for active, _ in solved]))
        return used, _to_dense_path(solved, used, free), converged


def _to_dense_path(solutions: list[tuple[Indices, Floats]], columns: Indices, free: int) -> Floats:
    """Return sparse (active columns, values) `solutions` as a penalties x (`free` + len(`columns`)) array."""
    path = np.zeros((len(solutions), free + len(columns)))
    for row, (active, values) in zip(path, solutions, strict=True):
        row[:free], row[free + columns.searchsorted(active)] = values[:free], values[free:]
    return path


def _compress_rows(X: Floats, likelihood: Gaussian, rows: Indices | None) -> tuple[Floats, Floats, Scaling]:
    """Return standardised columns and outcome compressed to p + 1 rows, with the same mean cross-products."""
    y, weights = likelihood.y - likelihood.mean, likelihood.sample_weight
    n, p = len(y), X.shape[1]
    shift = X[0 if rows is None else rows[0]]
    moments = np.zeros((p + 2, p + 2))
    for part in generate_batches(n, min(p, 32)):
        block = np.ones((len(y[part]), p + 2))
        batch_rows = X[part] if rows is None else X[rows[part]]
        np.subtract(batch_rows, shift, out=block[:, :p])
        block[:, p] = y[part]
        if weights is not None:
            block *= np.sqrt(weights[part, None])
        moments += block.T @ block
    moments /= likelihood.total_weight
    mean = moments[-1, :-1]
    covariance = moments[:-1, :-1] - np.outer(mean, mean)
    scaling = Scaling.from_moments(shift + mean[:p], covariance.diagonal()[:p])
    outcome_std = np.sqrt(covariance[p, p]) or 1.0
    factor = np.r_[scaling.factor, 1 / outcome_std]
    values, vectors = np.linalg.eigh(covariance * np.outer(factor, factor))
    root = vectors * np.sqrt(np.maximum(values, 0) * (p + 1)) * (covariance.diagonal() * factor > 0)[:, None]
    return root[:p], root[p] * outcome_std, scaling
