"""An outcome's distribution given the random effects, and the effects' conditional modes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from scipy.special import betaln, expit, gammaln

from fitbrief.analyses.solvers.likelihoods.counts import MAX_LOG_MEAN
from fitbrief.analyses.solvers.linalg import Floats, Indices
from fitbrief.analyses.solvers.line_search import search_line
from fitbrief.analyses.solvers.mixed.structure import PenalisedSystem, RandomDesign

Family = Literal["gaussian", "binomial", "poisson", "negative_binomial"]

MAX_NEWTON_STEPS, MAX_STEP_HALVINGS = 100, 40
MODE_TOLERANCE = 1e-9  # of a spherical effect
MAX_CORRECTED_STEP = 1.0  # in the linear predictor; beyond it, a third-order term is unreliable
RELATIVE_ROUNDING_ERROR = 1e-11  # of a log-likelihood


@dataclass(frozen=True)
class RowDerivatives:
    """Each row's log-likelihood, and its derivatives in the linear predictor."""

    loglik: Floats
    score: Floats
    weight: Floats  # minus the second derivative
    weight_slope: Floats  # minus the third


@dataclass(frozen=True)
class Response:
    """The outcome `y`. `size` is the number of trials of a binomial row, or the exposure of a count."""

    family: Family
    y: Floats
    size: Floats

    @property
    def has_dispersion(self) -> bool:
        return self.family in ("gaussian", "negative_binomial")

    @cached_property
    def _distinct_counts(self) -> tuple[Floats, Indices]:
        """The distinct values of `y`, and each row's index into them."""
        return np.unique_inverse(self.y)

    def differentiate(self, eta: Floats, dispersion: float) -> RowDerivatives:
        """Return the derivatives at `eta`. `dispersion` is the residual SD, or the negative binomial's theta^-½.

        Terms that depend on neither argument are omitted from the log-likelihood.
        """
        y = self.y
        if self.family == "gaussian":
            precision = np.full(len(y), dispersion**-2)
            loglik = -precision * (y - eta) ** 2 / 2 - np.log(dispersion)
            return RowDerivatives(loglik, precision * (y - eta), precision, np.zeros(len(y)))
        if self.family == "binomial":
            return _differentiate_logistic(y, self.size, eta, 0.0)
        log_mean = np.minimum(eta + np.log(self.size), MAX_LOG_MEAN)
        if self.family == "poisson":
            mean = np.exp(log_mean)
            return RowDerivatives(y * log_mean - mean, y - mean, mean, mean)
        # A negative binomial has the kernel of y events in y + theta trials, at odds of mean / theta.
        theta, (counts, count_indices) = dispersion**-2, self._distinct_counts
        positive_counts = np.maximum(counts, 1)
        constant = ((gammaln(positive_counts) - betaln(positive_counts, theta)) * (counts > 0))[count_indices]
        return _differentiate_logistic(y, y + theta, log_mean - np.log(theta), constant)


def _differentiate_logistic(
    events: Floats, trials: Floats, log_odds: Floats, constant: Floats | float
) -> RowDerivatives:
    """Return each row's binomial log-likelihood plus `constant`, score, curvature and curvature's derivative."""
    probability = expit(log_odds)
    weight = trials * probability * (1 - probability)
    softplus = np.maximum(log_odds, 0) + np.log1p(np.exp(-np.abs(log_odds)))
    return RowDerivatives(
        constant + events * log_odds - trials * softplus,
        events - trials * probability,
        weight,
        weight * (1 - 2 * probability),
    )


@dataclass(frozen=True)
class ConditionalModes:
    effects: Floats  # spherical
    derivatives: RowDerivatives
    system: PenalisedSystem
    penalised_loglik: float


def find_conditional_modes(
    response: Response,
    design: RandomDesign,
    loadings: Floats,
    fixed_eta: Floats,
    dispersion: float,
    *,
    start: Floats | None = None,
    row_weights: Floats | float = 1.0,
    tolerance: float = MODE_TOLERANCE,
) -> ConditionalModes:
    """Maximise loglik(`fixed_eta` + Au) - |u|² / 2 over u, by Newton's method with step halving.

    A has the sparsity of `design` and the nonzeros `loadings`. A row whose `row_weights` is 0 is unobserved.
    """

    def evaluate(effects: Floats) -> tuple[float, RowDerivatives]:
        derivatives = response.differentiate(fixed_eta + design.multiply(loadings, effects), dispersion)
        return float(np.sum(row_weights * derivatives.loglik) - effects @ effects / 2), derivatives

    effects = np.zeros(design.column_count) if start is None else start
    objective, derivatives = evaluate(effects)
    for _ in range(MAX_NEWTON_STEPS):
        system = PenalisedSystem(design, loadings, row_weights * derivatives.weight)
        step = system.solve(design.multiply_transposed(loadings, row_weights * derivatives.score) - effects)
        min_objective = objective - RELATIVE_ROUNDING_ERROR * (abs(objective) + len(fixed_eta))
        if np.abs(step).max() < tolerance:
            break
        if np.abs(eta_step := design.multiply(loadings, step)).max() < MAX_CORRECTED_STEP:
            # Chebyshev's correction for the third derivative makes convergence cubic.
            score_change = row_weights * derivatives.weight_slope * eta_step**2 / 2
            step -= system.solve(design.multiply_transposed(loadings, score_change))
        if not (accepted := search_line(evaluate, effects, step, min_objective, MAX_STEP_HALVINGS)):
            break
        step_size, objective, derivatives = accepted
        effects = effects + step_size * step
    return ConditionalModes(effects, derivatives, system, objective)


def estimate_cluster_effects(
    design: RandomDesign, modes: ConditionalModes, factor: Floats
) -> list[tuple[Floats, Floats]]:
    """Return each term's conditional modes and conditional SDs, both with shape (clusters, effects).

    `factor` is the block-diagonal square root of the effects' covariance at which `modes` were found.
    """
    effects = modes.effects[design.column_indices] @ factor.T
    sds = np.sqrt(np.einsum("ij,njk,ik->ni", factor, modes.system.select_inverse(), factor))
    first_rows = [np.unique(term.cluster_indices, return_index=True)[1] for term in design.terms]
    return [
        (effects[rows, block], sds[rows, block])
        for rows, block in zip(first_rows, design.term_slices, strict=True)
    ]
