"""The logistic quasi-likelihood of events out of trials (Wedderburn, 1974)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, fdtrc, log_expit, logit, xlogy

from fitbrief.analyses.solvers.likelihoods.base import (
    MIN_CURVATURE,
    LikelihoodState,
    RowLikelihood,
    check_vector,
)
from fitbrief.analyses.solvers.linalg import Floats, Indices


def _compute_saturated_loglik(events: Floats, trials: Floats) -> Floats:
    return np.asarray(xlogy(events, events / trials) + xlogy(trials - events, 1 - events / trials))


def _compute_loglik(events: Floats, trials: Floats, eta: Floats) -> Floats:
    """Return each row's binomial log-likelihood at log odds `eta`, without the binomial coefficient."""
    return np.asarray(trials * log_expit(eta) - (trials - events) * eta)


def compute_binomial_deviance(events: Floats, trials: Floats, eta: Floats) -> Floats:
    """Return each row's binomial deviance at the log odds `eta`."""
    return np.maximum(
        2 * (_compute_saturated_loglik(events, trials) - _compute_loglik(events, trials, eta)), 0
    )


def estimate_variance_inflation(
    events: Floats,
    trials: Floats,
    probability: Floats,
    parameter_count: int,
    frequencies: Floats | None = None,
) -> float:
    """Return the factor, at least 1, by which overdispersion inflates the variance of binomial estimates.

    With equal `trials` it is Pearson's dispersion, as in R's quasibinomial. Otherwise rows with many trials are the
    most overdispersed and also dominate the fit, so Pearson's statistic is converted to a correlation between a row's
    trials (Williams, 1982), and that to Kish's design effect.
    """
    counts = np.ones(len(trials)) if frequencies is None else frequencies
    if trials.max() == 1 or counts.sum() <= parameter_count:
        return 1.0
    variance = trials * np.maximum(probability * (1 - probability), 1e-12)
    dispersion = counts @ ((events - trials * probability) ** 2 / variance) / (counts.sum() - parameter_count)
    trial_count = counts @ trials
    correlation = np.clip((dispersion - 1) / (trial_count / counts.sum() - 1), 0, 1)
    return float(1 + correlation * (counts @ trials**2 / trial_count - 1))


class QuasiBinomial(RowLikelihood):
    """`y` events out of `trials`. The log-likelihood is minus half the deviance, over the fixed `dispersion`."""

    name, link = "quasi_binomial", "logit"

    def __init__(
        self,
        y: ArrayLike,
        trials: ArrayLike = 1.0,
        dispersion: float = 1.0,
        *,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        super().__init__(check_vector(y), sample_weight=sample_weight)
        self.trials, self.dispersion = np.zeros(self.row_count) + np.asarray(trials, dtype=float), dispersion
        if not ((self.y >= 0) & (self.y <= self.trials) & (self.trials > 0)).all():
            raise ValueError("trials must be > 0, and y must be from 0 to trials")
        self._saturated_loglik = _compute_saturated_loglik(self.y, self.trials)

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(
            self.y[rows], self.trials[rows], self.dispersion, sample_weight=self.get_weights(rows)
        )

    @property
    def is_constant(self) -> bool:
        return not np.ptp(self.y / self.trials)

    @property
    def initial_intercepts(self) -> Floats:
        trial_count = self.sum_rows(self.trials)
        return np.array([logit(np.clip(self.sum_rows(self.y), 0.25, trial_count - 0.25) / trial_count)])

    @staticmethod
    def compute_mean(eta: Floats) -> Floats:
        """Return the probability of an event in one trial."""
        return np.asarray(expit(eta))

    def _compute_exact_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return each row's score and curvature in `eta`, divided by the dispersion."""
        probability, complement = expit(eta), expit(-eta)
        score = self.y * complement - (self.trials - self.y) * probability
        return score / self.dispersion, self.trials * probability * complement / self.dispersion

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        score, curvature = self._compute_exact_derivatives(eta)
        return score, np.maximum(curvature, MIN_CURVATURE / self.dispersion)

    def compute_unit_deviance(self, eta: Floats) -> Floats:
        return 2 * (self._saturated_loglik - _compute_loglik(self.y, self.trials, eta)) / self.dispersion

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        state = LikelihoodState(eta)
        state.score, state.curvature = map(self.apply_weights, self._compute_exact_derivatives(eta))
        state.loglik = -self.sum_rows(self.compute_unit_deviance(eta))[..., 0][()] / 2
        return state

    def compute_residual_df(self, parameter_count: int) -> float:
        return max(self.total_weight - parameter_count, 1) if self.dispersion > 1 else np.inf

    def compute_p_value(self, loglik_gain: float, df: int, parameter_count: int) -> float:
        """Return the F test where the dispersion was estimated, and otherwise the likelihood-ratio test."""
        if self.dispersion > 1:
            return float(fdtrc(df, self.compute_residual_df(parameter_count), 2 * loglik_gain / df))
        return super().compute_p_value(loglik_gain, df, parameter_count)
