"""The Poisson and negative binomial likelihoods, with a log link and an offset."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaln, digamma, gammaln, xlogy, zeta

from fitbrief.analyses.solvers.likelihoods.base import (
    MIN_CURVATURE,
    LikelihoodState,
    RowLikelihood,
    check_vector,
)
from fitbrief.analyses.solvers.linalg import Floats, Indices, compute_weighted_gram

# Log means are capped here, far from any maximum, so that a large trial step cannot overflow.
MAX_LOG_MEAN = 100.0
# Counts that are not overdispersed get the largest theta, at which the distribution is effectively Poisson.
MIN_THETA, MAX_THETA = 1e-6, 1e6
THETA_TOLERANCE = 1e-7  # of log theta
MAX_THETA_STEPS = 100
MAX_LOG_THETA_STEP = 2.0


def compute_count_deviance(count: Floats, mean: Floats, theta: float | None) -> Floats:
    """Return each row's negative binomial deviance, or its Poisson deviance if `theta` is None."""
    remainder = count - mean if theta is None else (count + theta) * np.log((count + theta) / (mean + theta))
    return np.asarray(np.maximum(2 * (xlogy(count, count / mean) - remainder), 0))


def _approximate_trigamma(x: Floats) -> Floats:
    """Return the trigamma function of `x` >= 1, to 1e-6 at 1 and to rounding error from 50.

    It is two steps of the recurrence, then the asymptotic series. On a penalty path, SciPy's zeta(2, x) takes six
    times as long.
    """
    inverse = 1 / (x + 2)
    square = inverse**2
    series = inverse + square * (1 / 2 + inverse * (1 / 6 - square * (1 / 30 - square / 42)))
    return 1 / x**2 + 1 / (x + 1) ** 2 + series


class Poisson(RowLikelihood):
    """The mean is exp(eta + offset): for rates, the offset is the logarithm of the exposure."""

    name, link = "poisson", "log"

    def __init__(
        self, y: ArrayLike, offset: ArrayLike = 0.0, *, sample_weight: ArrayLike | None = None
    ) -> None:
        super().__init__(check_vector(y), sample_weight=sample_weight)
        if self.y.min() < 0:
            raise ValueError(f"counts in y must not be negative, got {self.y.min():g}")
        self.offset = np.zeros(self.row_count) + np.asarray(offset, dtype=float)
        if not np.isfinite(self.offset).all():
            raise ValueError("the offset must be finite, so every exposure must be above zero")
        self._weighted_counts = self.apply_weights(self.y)

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(self.y[rows], self.offset[rows], sample_weight=self.get_weights(rows))

    @cached_property
    def _log_factorial_sum(self) -> float:
        return float(self.sum_rows(gammaln(self.y + 1)))

    @cached_property
    def exposure(self) -> Floats:
        return np.asarray(np.exp(self.offset))

    @property
    def is_constant(self) -> bool:
        return super().is_constant and not np.ptp(self.offset)

    @property
    def initial_intercepts(self) -> Floats:
        return np.asarray(np.log([(self._weighted_counts.sum() or 0.5) / self.sum_rows(self.exposure)]))

    @staticmethod
    def compute_mean(eta: Floats) -> Floats:
        """Return the rate per unit of exposure."""
        return np.exp(np.clip(eta, -MAX_LOG_MEAN, MAX_LOG_MEAN))

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.compute_mean(eta) * self.exposure
        return self.y - mean, np.maximum(mean, MIN_CURVATURE)

    def compute_unit_deviance(self, eta: Floats) -> Floats:
        return compute_count_deviance(self.y, self.compute_mean(eta) * self.exposure, None)

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        state, log_mean = LikelihoodState(eta), np.minimum(eta + self.offset, MAX_LOG_MEAN)
        state.curvature = self.apply_weights(np.exp(log_mean))
        state.score = self._weighted_counts - state.curvature
        kernel = log_mean @ self._weighted_counts - state.curvature.sum(axis=-1)
        state.loglik = kernel[..., 0] - self._log_factorial_sum
        return state

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return half the deviance, with one logarithm per row for all models."""
        y, log_mean = self.y[test], np.minimum(eta[:, 0] + self.offset[test], MAX_LOG_MEAN)
        saturated = self.sum_rows(xlogy(y, y) - y, test)
        return np.asarray(
            self.sum_rows(np.exp(log_mean), test) - log_mean @ self._weighted_counts[test] + saturated
        )


class QuasiPoisson(Poisson):
    """A log link for any non-negative outcome, with a variance proportional to the mean."""

    name, has_dispersion = "quasi_poisson", True

    @property
    def initial_intercepts(self) -> Floats:
        return super().initial_intercepts if self.y.any() else np.array([-MAX_LOG_MEAN])

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.compute_mean(eta) * self.exposure
        return self.y - mean, np.maximum(mean, MIN_CURVATURE * self.average_rows(self.y))


class NegativeBinomial(Poisson):
    """The variance is mean + mean² / theta.

    `evaluate` maximises over theta, as MASS's glm.nb does, and returns it as the nuisance parameter. The
    `RowLikelihood` methods hold it at `working_theta`, whose default is the Poisson limit.
    """

    name, nuisance_df = "negative_binomial", 1

    def __init__(
        self,
        y: ArrayLike,
        offset: ArrayLike = 0.0,
        working_theta: float | None = None,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(y, offset, sample_weight=sample_weight)
        self.working_theta = working_theta

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(
            self.y[rows], self.offset[rows], self.working_theta, sample_weight=self.get_weights(rows)
        )

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        mean = self.compute_mean(eta) * self.exposure
        variance_ratio = 1 + mean / (self.working_theta or np.inf)
        return (self.y - mean) / variance_ratio, np.maximum(mean / variance_ratio, MIN_CURVATURE)

    def compute_unit_deviance(self, eta: Floats) -> Floats:
        return compute_count_deviance(self.y, self.compute_mean(eta) * self.exposure, self.working_theta)

    @cached_property
    def _count_frequencies(self) -> tuple[Floats, Floats]:
        """The distinct positive counts and their total weights, which saves most of the gamma functions."""
        rows = np.flatnonzero(self.y)
        values, codes = np.unique(self.y[rows], return_inverse=True)
        return values, np.bincount(codes, self.get_weights(rows)).astype(float)

    @cached_property
    def null(self) -> LikelihoodState:
        # With unequal exposures the best intercept is not the Poisson one.
        state = super().null
        for _ in range(MAX_THETA_STEPS):
            step = state.score.sum() / state.curvature.sum()
            if abs(step) < THETA_TOLERANCE**2 or not self.y.any():
                break
            state = self.evaluate(state.eta + np.clip(step, -1, 1), state.nuisance)
        return state

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        mean = self._compute_capped_mean(eta)
        theta = self._estimate_theta(
            mean[..., 0, :], np.ones(eta.shape[:-1]) if nuisance is None else nuisance
        )
        return _NegativeBinomialState(self, eta, mean, theta, self._compute_loglik(mean[..., 0, :], theta))

    def _compute_capped_mean(self, eta: Floats) -> Floats:
        return self.compute_mean(eta + self.offset)

    def _compute_loglik(self, mean: Floats, theta: Floats) -> Floats:
        (values, frequencies), odds = self._count_frequencies, mean / theta
        ways = -(betaln(values, theta) + np.log(values)) @ frequencies
        return np.asarray(
            ways - np.log1p(1 / odds) @ self._weighted_counts - theta[..., 0] * self.sum_rows(np.log1p(odds))
        )

    def _estimate_theta(self, mean: Floats, start: Floats) -> Floats:
        """Maximise over log theta by Newton's method, bracketed because the likelihood is not concave in it."""
        (values, frequencies), residual = self._count_frequencies, self.apply_weights(self.y - mean)
        min_log_theta, max_log_theta = np.log(MIN_THETA), np.log(MAX_THETA)
        log_theta = np.log(np.clip(start[..., 0], MIN_THETA, MAX_THETA))
        low, high = np.full_like(log_theta, min_log_theta), np.full_like(log_theta, max_log_theta)
        for _ in range(MAX_THETA_STEPS):
            theta = np.exp(log_theta)[..., None]
            inverse = 1 / (theta + mean)
            slope = (digamma(values + theta) - digamma(theta)) @ frequencies
            slope -= self.sum_rows(np.log1p(mean / theta)) + np.vecdot(residual, inverse)
            curvature = (zeta(2, theta) - _approximate_trigamma(values + theta)) @ frequencies - np.vecdot(
                residual, inverse**2
            )
            curvature = theta[..., 0] * curvature - np.vecdot(self.apply_weights(mean), inverse) - slope
            low, high = np.where(slope > 0, log_theta, low), np.where(slope > 0, high, log_theta)
            step = slope / np.maximum(curvature, np.abs(slope) / MAX_LOG_THETA_STEP + np.finfo(float).tiny)
            proposal = np.maximum(log_theta + step, min_log_theta)
            log_theta = np.minimum(proposal, max_log_theta)
            inside = (low <= log_theta) & (log_theta <= high)
            log_theta = np.where(inside, log_theta, (low + high) / 2)
            if (inside & (step**2 < THETA_TOLERANCE) | (high - low < THETA_TOLERANCE)).all():
                break
        return np.asarray(np.exp(log_theta)[..., None])

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return minus the log-likelihood."""
        tested = self[test]
        return -tested._compute_loglik(tested._compute_capped_mean(eta[:, 0]), nuisance)


class _NegativeBinomialState(LikelihoodState):
    """Theta is orthogonal to the mean, so the information leaves it out."""

    def __init__(self, likelihood: Poisson, eta: Floats, mean: Floats, theta: Floats, loglik: Floats) -> None:
        self.eta, self.loglik, self.nuisance = eta, loglik[()], theta
        y, theta = likelihood.y, theta[..., None]
        shrinkage = likelihood.apply_weights(theta / (theta + mean))
        self.score, self._weights = (y - mean) * shrinkage, mean * shrinkage
        self.curvature = self._weights * (theta + y) / (theta + mean)

    def compute_expected_information(self, Z: Floats) -> Floats:
        return compute_weighted_gram(Z, self._weights[0])
