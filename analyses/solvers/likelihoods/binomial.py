"""The logistic likelihood. A `margin` is the log odds of the observed class: eta times +1 or -1."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit

from fitbrief.analyses.solvers.likelihoods.base import (
    MAX_LOG_ODDS,
    MIN_CURVATURE,
    MIN_ROWS_PER_TERM,
    LikelihoodState,
    RowLikelihood,
    check_vector,
)
from fitbrief.analyses.solvers.linalg import Floats, Indices

PRODUCT_LENGTH = 512


def compute_margin_loglik(margins: Floats, weights: Floats | None = None) -> Floats:
    """Return the weighted sum of log expit(margins) over the last axis, in a tenth of the time of `logaddexp`."""
    terms = np.minimum(np.abs(margins), MAX_LOG_ODDS)
    np.exp(np.negative(terms, out=terms), out=terms)
    terms += 1
    if weights is not None or margins.dtype == np.float32:
        terms = np.minimum(margins, 0) - np.log(terms, out=terms)
        return np.asarray(terms.sum(axis=-1) if weights is None else np.vecdot(terms, weights))
    # Each term is at most 2, so the product of a block cannot overflow, and needs only one logarithm.
    products = np.multiply.reduceat(terms, np.arange(0, terms.shape[-1], PRODUCT_LENGTH), axis=-1)
    return np.asarray(np.minimum(margins, 0).sum(axis=-1) - np.log(products).sum(axis=-1))


def compute_error_probability(margins: Floats) -> Floats:
    """Return the probability of the class that was not observed, in a quarter of the time of `expit`."""
    odds = np.minimum(margins, MAX_LOG_ODDS)
    np.exp(odds, out=odds)
    odds += 1
    return np.reciprocal(odds, out=odds)


class Binomial(RowLikelihood):
    """Logistic regression of an outcome that is 0 or 1."""

    name, link = "binomial", "logit"
    is_categorical, penalty_count = True, 100

    def __init__(self, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> None:
        super().__init__(check_vector(y), sample_weight=sample_weight)
        self.sign: Floats = 2 * self.y - 1
        if (invalid := np.abs(self.sign) != 1).any():
            raise ValueError(f"a binomial y must be 0 or 1, got {self.y[invalid][0]:g}")

    @property
    def initial_intercepts(self) -> Floats:
        return np.array([logit(min(max(self.average_rows(self.y), MIN_CURVATURE), 1 - MIN_CURVATURE))])

    @property
    def max_term_count(self) -> int:
        return max(int(self.sample_size // MIN_ROWS_PER_TERM), 1)

    @staticmethod
    def compute_mean(eta: Floats) -> Floats:
        return np.asarray(expit(eta))

    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        mean = compute_error_probability(-eta)
        return self.y - mean, np.maximum(mean * (1 - mean), MIN_CURVATURE)

    def compute_unit_deviance(self, eta: Floats) -> Floats:
        return np.asarray(2 * (np.logaddexp(0, eta) - self.y * eta))

    def compute_deviance(self, eta: Floats) -> float:
        return -2 * float(compute_margin_loglik(eta * self.sign, self.sample_weight))

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        state, margins = LikelihoodState(eta), eta * self.sign
        probability = compute_error_probability(margins)
        weighted = self.apply_weights(probability)
        state.score, state.curvature = weighted * self.sign, weighted * (1 - probability)
        state.loglik = compute_margin_loglik(margins[..., 0, :], self.sample_weight)[()]
        return state

    def is_separated_by(self, eta: Floats) -> bool:
        return bool((eta * self.sign).min() > 0)

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        return -compute_margin_loglik(eta[:, 0] * self.sign[test], self.get_weights(test))
