"""The posterior of a linear predictor over all candidate columns, under a prior that adapts to their sparsity.

Each standardised coefficient comes from one of two normal distributions with mean zero: a narrow one for weak
columns, and a wide one. Their standard deviations have uniform priors (Gelman, 2006) and are integrated out on a grid,
as is the proportion of wide ones. Expectation propagation (Minka, 2001) approximates that mixture, and a Gaussian
variational bound the likelihood. Z is columns x rows.
"""

from copy import replace
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import softmax

from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.linalg import (
    Floats,
    compute_damped_cholesky,
    compute_weighted_gram,
    generate_batches,
    solve_lower,
)
from fitbrief.analyses.solvers.line_search import search_line

MAX_TOTAL_VARIANCE = 36.0  # of the coefficients, summed; in log odds, that is an AUC of 0.98
MIN_TOTAL_VARIANCE = 0.1  # the same, in units of the intercept's sampling variance, so that it is negligible
VARIANCE_RATIO = 3.0  # between neighbours on the grid
INTERCEPT_PRECISION = 0.01
DAMPING, MAX_ITERATIONS = 0.6, 30
# Per effective parameter: of a step's squared length in standard errors, and of the change in their number.
STEP_TOLERANCE, DF_TOLERANCE = 0.003, 0.02
# Gauss-Hermite quadrature for a standard normal variable.
NODES, NODE_WEIGHTS = np.sqrt(3) * np.array([-1, 0, 1]), np.array([1, 4, 1]) / 6


@dataclass(frozen=True)
class PredictorPosterior:
    """Each row's posterior `mean` and `variance` of the linear predictor, and its `score` and `curvature` there."""

    mean: Floats
    variance: Floats
    score: Floats
    curvature: Floats


class _Gaussian:
    """The covariance whose inverse is Z diag(`curvature`) Zᵀ + diag(`precision`).

    It factorises the smaller of the two Gram matrices, in O(rows * columns * min(rows, columns)).
    """

    def __init__(self, Z: Floats, curvature: Floats, precision: Floats) -> None:
        self.is_wide, self.prior_variance = len(Z) > Z.shape[1], 1 / precision
        if self.is_wide:  # by Woodbury's identity, the covariance is diag(prior_variance) - rootᵀ root
            weighted = (Z * np.sqrt(curvature)).T
            gram = compute_weighted_gram(weighted, self.prior_variance) + np.eye(len(weighted))
            self.root = solve_lower(compute_damped_cholesky(gram), weighted * self.prior_variance)
        else:  # it is rootᵀ root
            gram = compute_weighted_gram(Z, curvature) + np.diag(precision)
            self.root = solve_lower(compute_damped_cholesky(gram), np.eye(len(Z)))

    def multiply_vector(self, vector: Floats) -> Floats:
        product = self.root @ vector @ self.root
        return np.asarray(self.prior_variance * vector - product if self.is_wide else product)

    def compute_diagonal(self) -> Floats:
        squares = np.square(self.root).sum(axis=0)
        return np.asarray(self.prior_variance - squares if self.is_wide else squares)

    def compute_row_variances(self, Z: Floats) -> Floats:
        batches = generate_batches(Z.shape[1], min(len(Z), 32))
        squares = np.concatenate([np.square(self.root @ Z[:, rows]).sum(axis=0) for rows in batches])
        return np.maximum(self.prior_variance @ Z**2 - squares if self.is_wide else squares, 0)


class _MixturePrior:
    """A grid of mixtures of two of `variances`. Each row of `mixtures` holds one's proportions."""

    def __init__(self, column_count: int, min_total_variance: float) -> None:
        log_range = np.log(MAX_TOTAL_VARIANCE * column_count / min(min_total_variance, 1))
        self.variances = MAX_TOTAL_VARIANCE / VARIANCE_RATIO ** np.arange(
            log_range / np.log(VARIANCE_RATIO) + 1
        )
        proportions = 0.5 ** np.arange(1, column_count.bit_length() + 1)
        pairs = np.array(list(combinations_with_replacement(range(len(self.variances)), 2)))
        wide, narrow = np.eye(len(self.variances))[pairs.T]
        mixtures = narrow + np.multiply.outer(proportions, wide - narrow)
        is_kept = column_count * mixtures @ self.variances <= MAX_TOTAL_VARIANCE
        self.mixtures = mixtures[is_kept]
        # The grid is geometric, so a uniform prior on a standard deviation has weights in proportion to it.
        self.log_weights = np.log(self.variances)[pairs].sum(axis=1)[is_kept.nonzero()[1]] / 2

    def compute_moments(self, precision: Floats, shift: Floats) -> tuple[Floats, Floats]:
        """Return each coefficient b's posterior mean and variance, for log-likelihoods `shift` b - `precision` b²/2."""
        variances = 1 / (precision[:, None] + 1 / self.variances)
        means = shift[:, None] * variances
        log_likelihoods = (np.log(variances / self.variances) + shift[:, None] * means) / 2
        likelihoods = softmax(log_likelihoods, axis=1) + 1e-200
        marginals = likelihoods @ self.mixtures.T
        mixture_probabilities = softmax(np.log(marginals).sum(axis=0) + self.log_weights)
        probabilities = likelihoods * ((mixture_probabilities / marginals) @ self.mixtures)
        mean = np.vecdot(probabilities, means)
        return mean, np.vecdot(probabilities, variances + (means - mean[:, None]) ** 2)


def fit_predictor_posterior(
    Z: Floats, likelihood: Likelihood, design_effect: float = 1
) -> PredictorPosterior:
    """Return the posterior of the linear predictor of each row of `likelihood`.

    Parameters
    ----------
    Z : ndarray
        Columns x rows: a constant, then at least one standardised column.
    likelihood : Likelihood
        It has one linear predictor, on the scale of log odds or log hazards.
    design_effect : float
        The divisor of the log-likelihood, for clustered or weighted rows.
    """
    column_count, weights = len(Z) - 1, NODE_WEIGHTS / design_effect
    prior = _MixturePrior(column_count, MIN_TOTAL_VARIANCE * design_effect / likelihood.null.curvature.sum())
    # Each coefficient b has the Gaussian prior exp(shift b - precision b² / 2) in place of the mixture.
    precision, shift = np.r_[INTERCEPT_PRECISION, np.full(column_count, column_count)], np.zeros(len(Z))
    coef, row_variances = np.r_[likelihood.initial_intercepts, np.zeros(column_count)], np.zeros(Z.shape[1])

    def evaluate(coef: Floats) -> tuple[float, PredictorPosterior]:
        eta = coef @ Z
        state = likelihood.evaluate((eta + np.outer(NODES, np.sqrt(row_variances)))[:, None])
        objective = float(weights @ state.loglik + (shift - precision * coef / 2) @ coef)
        score, curvature = weights @ state.score[:, 0], weights @ state.curvature[:, 0]
        return objective, PredictorPosterior(eta, row_variances, score, np.maximum(curvature, 0))

    previous_df = 0.0
    for _ in range(MAX_ITERATIONS):
        objective, posterior = evaluate(coef)
        gaussian = _Gaussian(Z, posterior.curvature, precision)
        gradient = Z @ posterior.score + shift - precision * coef
        step, variances = gaussian.multiply_vector(gradient), gaussian.compute_diagonal()
        df = float(np.sum(1 - precision * variances))
        row_variances = gaussian.compute_row_variances(Z)
        if step @ gradient < STEP_TOLERANCE * df and abs(df - previous_df) < DF_TOLERANCE * df:
            break
        cavity_precision = np.maximum(1 / variances - precision, 0)[1:]
        cavity_shift = ((coef + step) * (np.r_[0, cavity_precision] + precision) - shift)[1:]
        if accepted := search_line(evaluate, coef, step, objective):
            coef = coef + accepted.size * step
        previous_df = df
        mean, variance = prior.compute_moments(cavity_precision, cavity_shift)
        new_precision = np.maximum(1 / variance - cavity_precision, 1 / MAX_TOTAL_VARIANCE)
        shift[1:] += DAMPING * (mean * (new_precision + cavity_precision) - cavity_shift - shift[1:])
        precision[1:] += DAMPING * (new_precision - precision[1:])
    return replace(posterior, variance=row_variances)
