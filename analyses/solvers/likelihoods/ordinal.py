"""The proportional-odds likelihood."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack
from scipy.special import expit, log_expit, logit
lazy from scipy.sparse import csr_array

from fitbrief.analyses.solvers.likelihoods.base import (
    MAX_LOG_ODDS,
    MIN_CURVATURE,
    MIN_PROBABILITY,
    Likelihood,
    LikelihoodState,
    RowLikelihood,
    check_levels,
)
from fitbrief.analyses.solvers.linalg import Floats, Indices, generate_batches
from fitbrief.analyses.solvers.line_search import search_line

# The cutpoints have converged when a step's predicted gain in log-likelihood per row is below this.
CUTPOINT_TOLERANCE = 5e-19
MAX_STEPS, MAX_HALVINGS = 100, 60
LOGLIK_ROUNDING_ERROR = 1e-13
# Added to the cutpoints' information, which is zero between grades that are separated.
MIN_INFORMATION = 1e-12
# With more rows x grades than this, the row-to-grade incidence matrix is sparse.
MAX_DENSE_CELLS = 2**20
SIDES = np.array([[1.0], [-1.0]])


class ProportionalOdds(Likelihood):
    """logit P(y <= k) = cutpoint k - eta, as in MASS's polr, for grades numbered from 0.

    `reported_nuisance` holds the cutpoints. A grade that no row has gets two equal ones, or an infinite one.
    """

    name, has_intercept, is_categorical = "proportional_odds", False, True

    def __init__(
        self, y: ArrayLike, levels: int | None = None, *, sample_weight: ArrayLike | None = None
    ) -> None:
        y, self.levels = check_levels(y, levels)
        super().__init__(y, sample_weight=sample_weight)
        self.observed_levels, self.rank = np.unique(self.y, return_inverse=True)
        self.counts = np.bincount(self.rank, self.sample_weight)
        if len(self.observed_levels) < 2:
            raise ValueError("every row has the same grade, so there is nothing to model")
        self.nuisance_df = len(self.observed_levels) - 1
        # Each row's upper and lower cutpoint, counted from minus infinity.
        self.edges = self.rank + np.array([[1], [0]])
        self._incidence = (
            np.eye(len(self.counts))[self.rank]
            if self.row_count * len(self.counts) <= MAX_DENSE_CELLS
            else csr_array((np.ones(self.row_count), self.rank, np.arange(self.row_count + 1)))
        )

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(self.y[rows], self.levels, sample_weight=self.get_weights(rows))

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        if nuisance is not None:
            return _OrdinalState(self, eta, nuisance)
        cutpoints = (
            logit(np.cumsum(self.counts)[:-1] / self.total_weight) * np.sqrt(1 + eta.var() / 3) + eta.mean()
        )

        def evaluate_cutpoints(cutpoints: Floats) -> tuple[float, _OrdinalState]:
            return (state := _OrdinalState(self, eta, cutpoints)).loglik, state

        state = _OrdinalState(self, eta, cutpoints)
        for _ in range(MAX_STEPS):
            if state.nuisance_gain < CUTPOINT_TOLERANCE * self.total_weight:
                break
            step = state.step / max(1, np.abs(state.step).max() / (1 + np.ptp(eta)))
            min_loglik = state.loglik - LOGLIK_ROUNDING_ERROR * self.total_weight
            if not (
                accepted := search_line(evaluate_cutpoints, state.nuisance, step, min_loglik, MAX_HALVINGS)
            ):
                break
            state = accepted.value
        return state

    def convert_nuisance(self, nuisance: Floats) -> Floats:
        return _pad_cutpoints(nuisance, np.inf)[
            ..., self.observed_levels.searchsorted(np.arange(self.levels - 1), "right")
        ]

    def sum_by_cutpoint(self, values: Floats) -> Floats:
        """Sum `values` (... x 2 x rows) for each cutpoint, over the rows whose upper or lower bound it is."""
        sums = values.reshape(-1, self.row_count) @ self._incidence
        sums = sums.reshape(*values.shape[:-1], len(self.counts))
        return np.asarray(sums[..., 0, :-1] + sums[..., 1, 1:])

    def get_row_cutpoints(self, values: Floats, outer: float = 0.0) -> Floats:
        """Map per-cutpoint `values` to each row's upper and lower bound (... x 2 x rows), with ±`outer` at the ends."""
        return np.asarray(_pad_cutpoints(values, outer).take(self.edges, axis=-1))

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        edges = np.pad(nuisance, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        y, eta = self.y[test], eta[:, 0]
        probability = expit(edges[:, y + 1] - eta) - expit(edges[:, y] - eta)
        return np.asarray(-self.sum_rows(np.log(np.maximum(probability, MIN_PROBABILITY)), test))


class FixedCutpoints(RowLikelihood):
    """Proportional odds with known cutpoints: `y` is rows of the cutpoints below and above the row's grade."""

    name, link, is_categorical = "fixed_cutpoints", "cutpoints", True

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        lower, upper = self.y.T
        below, above = expit(lower - eta), expit(eta - upper)
        return below - above, np.maximum(below * (1 - below) + above * (1 - above), MIN_CURVATURE)

    def compute_unit_deviance(self, eta: Floats) -> Floats:
        lower, upper = self.y.T
        return np.asarray(
            -2 * (log_expit(upper - eta) + log_expit(eta - lower) + np.log(-np.expm1(lower - upper)))
        )


def _pad_cutpoints(values: Floats, outer: float) -> Floats:
    """Return `values` with -`outer` prepended and `outer` appended along the last axis."""
    padded = np.empty((*values.shape[:-1], values.shape[-1] + 2))
    padded[..., 0], padded[..., 1:-1], padded[..., -1] = -outer, values, outer
    return padded


class _OrdinalState(LikelihoodState):
    """A grade's probability is F(upper) (1 - F(lower)) (1 - exp(lower - upper)), which never cancels.

    The score and the information are net of the cutpoints, so a Newton step with them is a joint one.
    """

    def __init__(self, model: ProportionalOdds, eta: Floats, cutpoints: Floats) -> None:
        self.model, self.eta, self.nuisance = model, eta, cutpoints
        # the log odds of being beyond each side
        tail_log_odds = (eta - model.get_row_cutpoints(cutpoints, np.inf)) * SIDES
        clipped = tail_log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
        odds = np.exp(clipped)
        total = 1 + odds
        widths, counts = cutpoints[..., 1:] - cutpoints[..., :-1], model.counts[1:-1]
        inside = -np.expm1(-np.where(widths > 0, widths, 1))
        row_losses = np.log(total[..., 0, :] * total[..., 1, :])
        if tail_log_odds.max() > MAX_LOG_ODDS:
            row_losses += (tail_log_odds - clipped).clip(min=0).sum(axis=-2)
        loglik = np.log(inside) @ counts - model.sum_rows(row_losses)
        self.loglik = np.where((widths > 0).all(axis=-1), loglik, -np.inf)[()]
        beyond = model.apply_weights(odds / total)
        self._side_scores, self._side_curvatures, self._gaps = beyond * SIDES, beyond / total, 1 / inside - 1
        gap_score = counts * self._gaps
        gap_curvature = _pad_cutpoints(gap_score / inside, 0)
        self._diagonal = model.sum_by_cutpoint(self._side_curvatures) + (
            gap_curvature[..., :-1] + gap_curvature[..., 1:] + MIN_INFORMATION
        )
        self._off_diagonal = -gap_curvature[..., 1:].ravel()[: max(cutpoints.size - 1, 1)]
        gap_score = _pad_cutpoints(gap_score, 0)
        cutpoint_score = model.sum_by_cutpoint(self._side_scores) + gap_score[..., :-1] - gap_score[..., 1:]
        self.step = self._solve(cutpoint_score)  # of the cutpoints alone
        self.nuisance_gain = np.vecdot(self.step, cutpoint_score) / 2
        self.score = (self._side_curvatures * model.get_row_cutpoints(self.step) - self._side_scores).sum(
            axis=-2, keepdims=True
        )

    @property
    def reported_nuisance(self) -> Floats:
        return self.model.convert_nuisance(self.nuisance)

    def _solve(self, rhs: Floats) -> Floats:
        """Solve a linear system in the cutpoints' information, as one tridiagonal system for all models."""
        flat = rhs.reshape(-1, self._diagonal.size).T
        return np.asarray(
            lapack.dptsv(self._diagonal.ravel(), self._off_diagonal, flat)[2].T.reshape(rhs.shape)
        )

    def compute_nuisance_step(self, move: Floats) -> Floats:
        return self.step + self._solve(self.model.sum_by_cutpoint(self._side_curvatures * move))

    @cached_property
    def curvature(self) -> Floats:
        """Each row's curvature at fixed cutpoints, which approximates the profiled curvature for many rows."""
        return np.asarray(self._side_curvatures.sum(axis=-2, keepdims=True))

    def _compute_cross_information(self, Z: Floats) -> Floats:
        """The information between coefficients and cutpoints, negated: columns x ... x cutpoints."""
        coupling = np.empty((len(Z), *self.nuisance.shape))
        columns = Z.reshape(len(Z), *[1] * (self.eta.ndim - 1), self.model.row_count)
        for part in generate_batches(len(Z), self._side_curvatures.size, min_length=1):
            coupling[part] = self.model.sum_by_cutpoint(columns[part] * self._side_curvatures)
        return coupling

    def compute_information(self, Z: Floats) -> Floats:
        coupling = self._compute_cross_information(Z)
        return np.asarray(
            super().compute_information(Z)
            - coupling.swapaxes(0, -2) @ self._solve(coupling).swapaxes(0, -2).mT
        )

    def _compute_cutpoint_adjustment(self, Z: Floats, side_values: Floats) -> Floats:
        """Return `side_values` times the derivative of a row's optimal cutpoints in each column's coefficient."""
        if not len(Z):
            return Z
        moves = self.model.get_row_cutpoints(self._solve(self._compute_cross_information(Z)))
        return np.asarray(moves[:, 0] * side_values[0] + moves[:, 1] * side_values[1])

    def multiply_information(self, Z: Floats) -> Floats:
        return np.asarray(Z * self.curvature - self._compute_cutpoint_adjustment(Z, self._side_curvatures))[
            :, None, None
        ]

    def compute_row_scores(self, Z: Floats) -> Floats:
        gaps = self.model.apply_weights(_pad_cutpoints(self._gaps, 0)[self.model.rank])
        return np.asarray(
            Z * self.score + self._compute_cutpoint_adjustment(Z, self._side_scores + gaps * SIDES)
        )
