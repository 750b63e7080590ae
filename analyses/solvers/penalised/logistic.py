"""Ridge and elastic-net paths for logistic regression, on standardised columns.

Every few penalties, Newton's method finds an anchor. Between anchors both the solution and the
information matrix are interpolated, which leaves so little to correct that two or three steps
with that matrix suffice. Those steps need only gradients, which matrix products give for all
the penalties at once. Any penalty at which they stall goes back to Newton's method.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitbrief.analyses.solvers.basis import SLOPE_PRIOR_STD
from fitbrief.analyses.solvers.likelihoods.binomial import (
    Binomial,
    compute_error_probability,
    compute_margin_loglik,
)
from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask, compute_weighted_gram, generate_batches
from fitbrief.analyses.solvers.newton import MAX_STEPS, maximise_likelihood
from fitbrief.analyses.solvers.penalised.active_set import MIN_RIDGE, GramStack
from fitbrief.analyses.solvers.penalised.conjugate_gradient import (
    compute_principal_components,
    minimise_ridge,
)

# A fit has converged when its objective is within this fraction of y's variance from the minimum.
TOLERANCE = 1e-10
ANCHOR_TOLERANCE = 1e-3
# Anchors are at most this factor apart in the penalty. A ridge path is smooth, and needs fewer.
ANCHOR_SPACING, RIDGE_ANCHOR_SPACING = 2.5, 12.0
# Up to this many rows x columns², call overhead dominates a step's cost, so all the anchors step at once.
MAX_JOINT_PRODUCTS = 2**20
# Otherwise an anchor is extrapolated from the last two, by at most this many times their distance.
MAX_EXTRAPOLATION = 10.0
# With this much information per column (about the number of events, if they are rare), a fold
# is similar enough to the full data to start from their anchors.
SHARED_ANCHOR_EVENTS = 40
MAX_HALVINGS = 60
# Steps with an interpolated matrix continue while each predicted gain is below this fraction of the previous one.
MIN_CONTRACTION = 0.3
# For the first steps, a tall table's information is estimated from this many rows, or this fraction.
SAMPLE_ROWS, SAMPLE_FRACTION = 2**15, 0.125
SAMPLED_STEPS = 4
# With more columns than this, ridge is cheaper by conjugate gradients than by factorisations,
# unless each has this many rows: the weakest penalties are then too ill-conditioned.
MAX_DIRECT_COLUMNS, MIN_DIRECT_ROWS_PER_COLUMN = 100, 15
# Elements of the information matrices held at one time.
MATRIX_BUDGET = 2**20


@dataclass(frozen=True)
class Anchors:
    """Approximate solutions at a few penalties, with the information matrices there."""

    penalties: Floats
    solutions: Floats
    informations: Floats


def _choose_anchor_indices(penalty: Floats, first: int, spacing: float = ANCHOR_SPACING) -> list[int]:
    """Return indices from `first` to the end of the descending `penalty`, about a ratio `spacing` apart."""
    indices, within = [first], np.searchsorted(-penalty * spacing, -penalty, "right").tolist()
    while (last := indices[-1]) < len(penalty) - 1:
        indices.append(max(within[last] - 1, last + 1))
    return indices


def _compute_interpolation_weights(penalties: Floats, anchored: Floats) -> Floats:
    """Penalties x anchors: the weights that interpolate between neighbouring anchors."""
    order = np.arange(len(anchored))
    indices = np.interp(-penalties, -anchored, order)
    return np.asarray(np.maximum(1 - np.abs(indices[:, None] - order), 0))


class LogisticLoss:
    """Mean log loss. `free` holds the intercept and the unpenalised columns.

    `row_weights` are the likelihood's, scaled to mean 1; residuals include them. The first fit to a table fills
    `anchors`, which are only starting points. Its folds start from them, or with enough events use them as their own.
    """

    def __init__(
        self, free: Floats, likelihood: Binomial, row_weights: Floats | None, anchors: list[Anchors] | None
    ) -> None:
        self.anchors, self.row_weights = anchors, row_weights
        self.sign = likelihood.sign.astype(free.dtype)
        self.free, self.weighted_sign = (
            free * self.sign,
            self.sign if row_weights is None else self.sign * row_weights,
        )
        self.information = likelihood.compute_variance(likelihood.y) * likelihood.total_weight
        self.mean_curvature = max(self.information, 1) / likelihood.total_weight
        result = maximise_likelihood(likelihood, free.astype(float))
        self.null, self.free_ridge = result.coef[:, 0], 0.0
        if result.separated:
            self.free_ridge = 1 / (likelihood.total_weight * SLOPE_PRIOR_STD**2)
            self.null = np.zeros(len(free))
            self._make_solver(free[:0], np.zeros(1), np.zeros(1), self.null[None]).run_newton([0], TOLERANCE)
        self.residual = self.weighted_sign * compute_error_probability(self.null @ self.free)

    def compute_residuals(self, Z: Floats, path: Floats) -> Floats:
        free = len(self.null)
        margins = path[:, :free] @ self.free + path[:, free:] @ Z * self.sign
        return compute_error_probability(margins) * self.weighted_sign

    def fit_ridge_path(self, Z: Floats, l2: Floats) -> tuple[Floats, Mask]:
        """Return the ridge path and its convergence mask. Many columns are rotated to principal components,
        which preserves the penalty.
        """
        if (
            len(Z) <= max(MAX_DIRECT_COLUMNS, Z.shape[1] / MIN_DIRECT_ROWS_PER_COLUMN)
            or Z.dtype == np.float32
        ):
            l2 = np.r_[2 * l2[0], l2]
            path = np.tile(np.r_[self.null, np.zeros(len(Z))], (len(l2), 1))
            converged = self.extend_path(Z, np.zeros(len(l2)), l2, path, 1)
            return path[1:], converged[1:]
        components, to_column_coef = compute_principal_components(Z)
        path = np.tile(np.r_[self.null, np.zeros(len(components))], (len(l2), 1))
        solver = self._make_solver(components, np.zeros(len(l2)), l2, path)
        tolerance = TOLERANCE * self.mean_curvature
        for k in minimise_ridge(solver.basis, self.row_weights, solver.l2, path, tolerance).tolist():
            solver.run_newton([k], TOLERANCE)
        free, slopes = np.split(path, [len(self.null)], axis=1)
        return np.hstack([free, to_column_coef(slopes)]), solver.converged

    def extend_path(self, Z: Floats, l1: Floats, l2: Floats, path: Floats, solved_count: int) -> Mask:
        """Fill `path` after its first `solved_count` rows, and return the convergence mask."""
        solver, penalty = self._make_solver(Z, l1, l2, path), l1 + l2
        anchors = next(
            (cached for cached in self.anchors or () if cached.solutions.shape[1] == path.shape[1]), None
        )
        if not (anchors and len(Z) * SHARED_ANCHOR_EVENTS <= self.information):
            anchors = solver.fit_anchors(penalty, solved_count, anchors)
        if self.anchors == []:
            self.anchors.append(anchors)
        for part in generate_batches(
            len(path) - solved_count, path.shape[1] ** 2, MATRIX_BUDGET, min_length=4
        ):
            pending = np.arange(solved_count, len(path))[part]
            interpolation_weights = _compute_interpolation_weights(penalty[pending], anchors.penalties)
            path[pending] = interpolation_weights @ anchors.solutions
            informations = interpolation_weights @ anchors.informations.reshape(len(anchors.penalties), -1)
            solver.update_solutions(pending, informations.reshape(len(pending), path.shape[1], -1))
        return solver.converged

    def fit_fold_paths(
        self, Z: Floats, l1: Floats, l2: Floats, weights: Floats, column_stds: Floats
    ) -> tuple[Floats, Mask]:
        """Return paths (folds x penalties x coefficients) and convergence for each fold's row `weights` and
        `column_stds`.

        All folds take each step jointly, because call overhead dominates on a small table.
        """
        folds, count, size = len(weights), len(l1), len(self.null) + len(Z)
        path = np.tile(np.r_[self.null, np.zeros(len(Z))], (folds * count, 1))
        solver = self._make_solver(Z, np.tile(l1, folds), np.tile(l2, folds), path)
        solver.weights, column_stds = weights.repeat(count, axis=0), column_stds.repeat(count, axis=0)
        solver.l1[:, len(self.null) :] *= column_stds
        solver.l2[:, len(self.null) :] *= column_stds**2
        indices = _choose_anchor_indices(l1 + l2, 0)
        anchor_indices = (count * np.arange(folds)[:, None] + indices).ravel()
        informations = solver.run_newton(anchor_indices.tolist(), ANCHOR_TOLERANCE).reshape(
            folds, len(indices), -1
        )
        interpolation_weights = _compute_interpolation_weights(l1 + l2, (l1 + l2)[indices])
        path[:] = (interpolation_weights @ path[anchor_indices].reshape(folds, -1, size)).reshape(path.shape)
        solver.update_solutions(
            np.arange(len(path)), (interpolation_weights @ informations).reshape(-1, size, size)
        )
        return path.reshape(folds, count, size), solver.converged.reshape(folds, count)

    def _make_solver(self, Z: Floats, l1: Floats, l2: Floats, path: Floats) -> _Solver:
        basis = np.empty((len(self.free) + len(Z), Z.shape[1]), dtype=Z.dtype)
        basis[: len(self.free)] = self.free
        np.multiply(Z, self.sign, out=basis[len(self.free) :])
        penalised = np.arange(len(basis)) >= len(self.free)
        ridge = np.where(penalised, l2[:, None], self.free_ridge)
        solver = _Solver(basis, np.outer(l1, penalised), ridge, path, self.mean_curvature)
        if self.row_weights is not None:
            solver.weights = np.broadcast_to(self.row_weights, (len(path), Z.shape[1]))
        return solver


class _Solver:
    """Improves the rows of `path` in place. `l1` and `l2` hold each coefficient's penalties."""

    def __init__(self, basis: Floats, l1: Floats, l2: Floats, path: Floats, scale: float) -> None:
        self.basis, self.l1, self.l2, self.path, self.scale = basis, l1, l2, path, scale
        self.n = basis.shape[1]
        self.converged = np.ones(len(path), dtype=bool)
        self.weights: Floats | None = None  # of the table's rows, with mean 1, for each row of `path`

    @property
    def _solves_jointly(self) -> bool:
        """Whether the table is so small that call overhead dominates, so several penalties take each step together."""
        return self.basis.size * len(self.basis) <= MAX_JOINT_PRODUCTS

    @cached_property
    def _squared_lengths(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->j", self.basis, self.basis), dtype=float)

    @cached_property
    def _float32_basis(self) -> Floats:
        """The basis in single precision, which suffices for anchors and for a first correction."""
        return self.basis.astype(np.float32, copy=False)

    def _compute_information(self, weights: Floats, low_precision: bool, sampled: bool) -> Floats:
        """Return one information matrix for each row of `weights`."""
        if sampled:
            return np.array([self._estimate_information(row_weights) for row_weights in weights])
        basis = self._float32_basis if low_precision else self.basis
        return np.asarray(compute_weighted_gram(basis, weights.astype(basis.dtype)) / self.n)

    def _estimate_information(self, weights: Floats) -> Floats:
        """Estimate the information by importance sampling on row norm and weight, which retains rare levels
        and likely events.
        """
        importance = self._squared_lengths * (weights + weights.mean())
        sample_size = max(SAMPLE_ROWS, SAMPLE_FRACTION * self.n)
        probability = np.minimum(
            importance * (sample_size / max(float(importance.sum()), np.finfo(float).eps)), 1
        )
        rows = np.flatnonzero(np.diff(np.floor(np.cumsum(probability)), prepend=0))
        return compute_weighted_gram(
            self.basis.take(rows, axis=1), weights[rows] / (self.n * probability[rows])
        )

    def fit_anchors(self, penalty: Floats, solved_count: int, guides: Anchors | None) -> Anchors:
        """Return approximate solutions from the last solved penalty to the end of the path."""
        spacing = ANCHOR_SPACING if self.l1.any() else RIDGE_ANCHOR_SPACING
        indices, path = _choose_anchor_indices(penalty, solved_count - 1, spacing), self.path
        guide = (
            _compute_interpolation_weights(penalty, guides.penalties) @ guides.solutions if guides else None
        )
        exact = path[solved_count - 1].copy()
        path[indices[1:]] = exact if guide is None else guide[indices[1:]]
        informations = [
            self.run_newton(indices, ANCHOR_TOLERANCE)
            if self._solves_jointly
            else self.run_newton(indices[:1], np.inf)
        ]
        path[solved_count - 1] = exact
        for older, last, k in zip(
            [max(solved_count - 2, 0), *indices], indices, indices[len(informations[0]) :], strict=False
        ):
            if guide is None:
                extrapolation = (
                    (penalty[k] - penalty[last]) / (penalty[last] - penalty[older]) if last else 0.0
                )
                guess = path[last] + min(extrapolation, MAX_EXTRAPOLATION) * (path[last] - path[older])
            else:
                guess = path[last] + guide[k] - guide[last]
            path[k] = np.where((guess * path[last] >= 0) | (self.l1[k] == 0), guess, 0)
            informations.append(self.run_newton([k], ANCHOR_TOLERANCE))
        self.converged[solved_count - 1] = True
        return Anchors(penalty[indices], path[indices], np.concatenate(informations))

    def _compute_objective(self, x: Floats, pending: Indices) -> tuple[Floats, Floats]:
        """Return the mean log loss plus penalty of `x` at the `pending` penalties, and the rows' margins."""
        margins, size = x.astype(self.basis.dtype, copy=False) @ self.basis, np.abs(x)
        loglik = compute_margin_loglik(margins, None if self.weights is None else self.weights[pending])
        return np.vecdot(self.l1[pending] + self.l2[pending] * size / 2, size) - loglik / self.n, margins

    def run_newton(self, indices: Sequence[int], tolerance: float) -> Floats:
        """Proximal Newton with step halving, at O(n p²) a step. Returns the last information matrices."""
        pending, left = np.array(indices), np.arange(len(indices))
        x, low_precision = self.path[pending], tolerance > TOLERANCE
        value, margins = self._compute_objective(x, pending)
        noise = 1 + 100 * np.finfo(self.basis.dtype).eps
        informations = np.empty((*x.shape, x.shape[1]))
        for count in range(MAX_STEPS):
            error_probability = compute_error_probability(margins)
            weights = error_probability * (1 - error_probability)
            if self.weights is not None:
                error_probability, weights = (
                    error_probability * self.weights[pending],
                    weights * self.weights[pending],
                )
            sampled = count < SAMPLED_STEPS and self.n > 2 * SAMPLE_ROWS
            informations[left] = H = self._compute_information(weights, low_precision, sampled)
            # Near separation little information is left, and a step with negligible gain still changes it.
            tolerance_factor = (
                np.minimum(weights.sum(axis=1) * (2 / self.n / self.scale), 1) ** 2 if low_precision else 1
            )
            # Centring the solver's own tiny ridge on x makes it damp the step, not bias the solution.
            linear = error_probability @ self.basis.T / self.n + np.vecdot(H, x[:, None]) + MIN_RIDGE * x
            H.reshape(len(x), -1)[:, :: x.shape[1] + 1] += self.l2[pending]
            target, _, solved = GramStack(H).minimise(np.arange(len(x)), linear, self.l1[pending], x)
            step = target - x
            done = (
                np.vecdot(step, np.vecdot(H, step[:, None])) < 2 * tolerance * self.scale * tolerance_factor
            )
            self.path[pending], self.converged[pending] = np.where(done[:, None], target, x), done & solved
            if done.all():
                break
            pending, left, x, step, max_objective = (part[~done] for part in (pending, left, x, step, value))
            for _ in range(MAX_HALVINGS):
                value, margins = self._compute_objective(x + step, pending)
                if (better := value <= max_objective * noise).all():
                    break
                step[~better] /= 2
            x = x + step
        return informations

    def update_solutions(self, pending: Indices, informations: Floats) -> None:
        """Proximal steps with fixed information matrices, for all their penalties at once."""
        np.einsum("kii->ki", informations)[:] += self.l2[pending]
        H, before, indices = GramStack(informations), np.full(len(pending), np.inf), np.arange(len(pending))
        hessian_product, basis = (informations @ self.path[pending, :, None])[..., 0], self._float32_basis
        while pending.size:
            x, l1 = self.path[pending], self.l1[pending]
            linear = (
                self._compute_scores(x, basis, pending) + (MIN_RIDGE - self.l2[pending]) * x + hessian_product
            )
            basis = self.basis
            target, negative_gradient, solved = H.minimise(indices, linear, l1, x)
            step, gradient_change = target - x, linear - negative_gradient - hessian_product
            predicted_gain = np.abs(np.vecdot(step, gradient_change)) / 2
            contraction = predicted_gain / before
            sound = solved & (contraction < MIN_CONTRACTION)
            # Once the contraction rate is known, the remaining gap is about the predicted gain times that rate.
            left = predicted_gain * np.where(np.isfinite(before), contraction / MIN_CONTRACTION, 1)
            self.path[pending[sound]] = target[sound]
            self.converged[pending] = True
            if not sound.all():
                self._restart_newton(pending[~sound])
            going = sound & (left > TOLERANCE * self.scale)
            pending, indices, before, hessian_product = (
                pending[going],
                indices[going],
                predicted_gain[going],
                (linear - negative_gradient)[going],
            )

    def _restart_newton(self, indices: Indices) -> None:
        """Solve the penalties at `indices` by Newton's method, each from its own or the previous row, if better."""
        for batch in [indices] if self._solves_jointly else indices[:, None]:
            current, previous = (
                self._compute_objective(self.path[rows], batch)[0] for rows in (batch, batch - 1)
            )
            start_rows = batch - (previous <= current)
            self.path[batch] = self.path[start_rows]
            self.run_newton(batch.tolist(), TOLERANCE)

    def _compute_scores(self, x: Floats, basis: Floats, pending: Indices) -> Floats:
        """Return the loss's negative gradients at each row of `x`."""
        total, x = np.zeros_like(x), x.astype(basis.dtype)
        for rows in generate_batches(self.n, len(x)):
            probabilities = compute_error_probability(x @ basis[:, rows])
            if self.weights is not None:
                probabilities *= self.weights[pending, rows]
            total += probabilities @ basis[:, rows].T
        return np.asarray(total / self.n)
