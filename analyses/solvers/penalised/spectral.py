"""A group-penalty path without information matrices: proximal gradient steps with Barzilai-Borwein step sizes.

This is SpaRSA (Wright, Nowak and Figueiredo, 2009) in a diagonal metric. A step costs two products with the
working columns, so it suits a multinomial model with thousands of coefficients.
"""

from typing import Any

import numpy as np

from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.linalg import Floats, Mask
from fitbrief.analyses.solvers.penalised.quadratic import compute_group_norms

MAX_STEPS = 2000
# A step may not exceed the largest objective of this many; a fit ends when as many gain less than the tolerance.
HISTORY_LENGTH = 6
MIN_CURVATURE = 1e-6  # of the metric, and of its multiplier
BACKTRACKING_FACTOR = 3.0
KKT_TOLERANCE = 0.01  # relative to the penalty


class SpectralSolver:
    """Fills in `xs`, the b of `Likelihood.rotation` at each penalty, for a likelihood without nuisance parameters.

    The first rows of `basis` are unpenalised, with `null_coef` and the ridge `prior`.
    """

    def __init__(self, likelihood: Likelihood, basis: Floats, null_coef: Floats, prior: Floats) -> None:
        self.likelihood, self.total_weight = likelihood, likelihood.total_weight
        self.basis: Any = basis.astype(np.float32)
        self.is_penalised = np.arange(len(basis)) >= len(prior)
        self.prior = np.pad(prior, (0, len(basis) - len(prior)))
        # Coefficients are held on the eigenvectors of the null information, which leaves their norm unchanged.
        intercept = np.ones((1, likelihood.row_count))
        information = likelihood.null.compute_information(intercept) / self.total_weight
        curvatures, self.axes = np.linalg.eigh(likelihood.rotation @ information @ likelihood.rotation.T)
        self.rotation = self.axes.T @ likelihood.rotation
        self.metric = np.outer(likelihood.average_rows(basis**2), curvatures) + MIN_CURVATURE
        self.null_x = np.zeros(self.metric.shape)
        self.null_x[: len(prior)] = null_coef @ np.linalg.inv(self.rotation)
        self.multiplier = 1.0  # of the metric: the inverse of the step size

    def run(self, l1_ratio: float, grid: Floats, tolerance: float) -> None:
        """Fit the descending `grid`, whose first penalty has the null model, to `tolerance` in log-likelihood."""
        if l1_ratio:  # the proximal map of a group's norm needs one step size for the whole group
            self.metric = self.metric.mean(axis=1, keepdims=True)
        xs = np.tile(self.null_x, (len(grid), 1, 1))
        self.converged, self.nuisances = np.ones(len(grid), bool), np.empty((len(grid), 0))
        gradient_norms = compute_group_norms(self._evaluate(self.basis, self.null_x)[1])
        for index in range(1, len(grid)):
            x, previous = xs[index], xs[index - 1]
            x[:] = previous
            if index > 2:
                ratio = np.log(grid[index] / grid[index - 1]) / np.log(grid[index - 1] / grid[index - 2])
                x += min(ratio, 1) * (previous - xs[index - 2]) * previous.any(axis=1, keepdims=True)
            penalties = grid[index] * self.is_penalised
            l1, l2 = l1_ratio * penalties, (1 - l1_ratio) * penalties + self.prior
            # The strong rule of Tibshirani et al. (2012), halved because the KKT conditions are checked.
            threshold = l1 * min(1.5 - grid[index - 1] / grid[index] / 2, 1)
            working = x.any(axis=1) | (gradient_norms >= threshold)
            while True:
                x[working], self.converged[index] = self._minimise(working, x[working], l1, l2, tolerance)
                if working.all():
                    break
                gradient_norms = compute_group_norms(self._evaluate(self.basis, x)[1])
                if not (missed := ~working & (gradient_norms > l1 * (1 + KKT_TOLERANCE))).any():
                    break
                working |= missed
        self.xs = xs @ self.axes.T

    def _evaluate(self, basis: Floats, x: Floats) -> tuple[float, Floats]:
        """Return minus the mean log-likelihood of the coefficients `x` of `basis`, and its negative gradient."""
        state = self.likelihood.evaluate((x @ self.rotation).T.astype(basis.dtype) @ basis)
        negative_gradient = basis @ state.score.T @ (self.rotation.T / self.total_weight)
        return -state.loglik / self.total_weight, negative_gradient

    def _minimise(
        self, working: Mask, x: Floats, l1: Floats, l2: Floats, tolerance: float
    ) -> tuple[Floats, bool]:
        """Return the minimiser over the `working` columns, starting from `x`, and whether it converged."""
        basis, metric, l1, l2 = self.basis[working], self.metric[working], l1[working], l2[working]

        def evaluate_objective(x: Floats) -> tuple[float, Floats]:
            (loss, negative_gradient), norms = self._evaluate(basis, x), compute_group_norms(x)
            return loss + float(l1 @ norms + l2 @ norms**2 / 2), negative_gradient

        value, negative_gradient = evaluate_objective(x)
        values, min_gain = [value], tolerance / self.total_weight
        for _ in range(MAX_STEPS):
            curvature = self.multiplier * metric
            target = curvature * x + negative_gradient
            shrinkage = 1 - l1 / compute_group_norms(target).clip(min=1e-300)
            trial = target * shrinkage.clip(min=0)[:, None] / (curvature + l2[:, None])
            value, trial_gradient = evaluate_objective(trial)
            step = trial - x
            squared_length = np.vdot(step, metric * step)
            if not value <= max(values[-HISTORY_LENGTH:]) + min_gain / HISTORY_LENGTH:
                self.multiplier *= BACKTRACKING_FACTOR
                continue
            if not squared_length:
                return x, True
            change = negative_gradient - trial_gradient
            self.multiplier = max(float(np.vdot(step, change) / squared_length), MIN_CURVATURE)
            x, negative_gradient = trial, trial_gradient
            values.append(value)
            if len(values) > HISTORY_LENGTH and min(values[:-HISTORY_LENGTH]) - min_gain < value == min(
                values[-2:]
            ):
                return x, True
        return x, False
