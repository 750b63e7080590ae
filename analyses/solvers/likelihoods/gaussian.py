"""The Gaussian likelihood, with the variance profiled out."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import fdtrc

from fitbrief.analyses.solvers.likelihoods.base import (
    MIN_ROWS_PER_TERM,
    LikelihoodState,
    RowLikelihood,
    check_vector,
)
from fitbrief.analyses.solvers.linalg import Floats, Indices

# A fit is perfect when it leaves this proportion of the outcome's variance, the precision of a Gram matrix.
PERFECT_FIT = 1e-13


class Gaussian(RowLikelihood):
    """Least squares. Scores and curvatures are those at a dispersion of 1."""

    name, link = "gaussian", "identity"
    is_least_squares, has_dispersion, penalty_count = True, True, 100

    def __init__(self, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> None:
        super().__init__(check_vector(y), sample_weight=sample_weight)

    @cached_property
    def mean(self) -> float:
        """The weighted mean of y; exact for a constant."""
        return float(self.y[0] if self.is_constant else self.average_rows(self.y))

    @cached_property
    def variance(self) -> float:
        return float(self.average_rows((self.y - self.mean) ** 2))

    @property
    def initial_intercepts(self) -> Floats:
        return np.array([self.mean])

    @property
    def outcome_scale(self) -> float:
        return float(np.sqrt(self.variance) or 1)

    @property
    def max_term_count(self) -> int:
        return max(int(self.sample_size // MIN_ROWS_PER_TERM), 1)

    @staticmethod
    def compute_mean(eta: Floats) -> Floats:
        return eta

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        return self.y - eta, np.ones(eta.shape)

    def compute_unit_deviance(self, eta: Floats) -> Floats:
        return np.asarray((self.y - eta) ** 2)

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        state = super().evaluate(eta)
        state.loglik = self._compute_profile_loglik(-2 * state.loglik / self.total_weight, 0.0)
        return state

    def _compute_profile_loglik(self, mean_square: ArrayLike, min_mean_square: float) -> Floats:
        """Return the log-likelihood with the variance set to `mean_square`, but at least `min_mean_square`."""
        mean_square = np.maximum(mean_square, max(min_mean_square, 2.0**-1022))
        loglik: Floats = -self.total_weight / 2 * (np.log(2 * np.pi * mean_square) + 1)
        return loglik

    def compute_loglik(self, mean_square: ArrayLike) -> Floats:
        """Return the log-likelihood at a weighted residual `mean_square`; the same for all perfect fits."""
        return self._compute_profile_loglik(mean_square, PERFECT_FIT * self.variance)

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return the sum of squared errors."""
        errors = eta[:, 0] - self.y[test]
        return np.asarray(np.vecdot(self.apply_weights(errors, test), errors))

    def compute_residual_df(self, parameter_count: int) -> float:
        return self.total_weight - parameter_count

    def compute_p_value(self, loglik_gain: float, df: int, parameter_count: int) -> float:
        """Return the p-value of the F test."""
        residual_df = self.compute_residual_df(parameter_count)
        statistic = np.expm1(min(2 * loglik_gain / self.total_weight, 50)) * residual_df / df
        return float(fdtrc(df, residual_df, statistic))
