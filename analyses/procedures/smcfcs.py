"""Substantive-model-compatible imputation for Cox and count models (Bartlett and others, 2015).

Given the outcome, a predictor is only approximately linear in a count, or in the event indicator and the cumulative
hazard, so imputing from those attenuates a strong coefficient. Here missing values are proposed from the other
predictors alone, and a Metropolis step accepts or rejects them by the outcome's likelihood.
"""

from collections.abc import Callable, Iterator

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.multivariate_normal import IncompleteNormalModel
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.solvers.likelihoods.counts import NegativeBinomial, Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox

BURN_IN_FITS = 2  # each fit roughly halves the bias of the initial imputation
PROPOSALS_PER_FIT = 4
MAX_LOG_HAZARD_CHANGE = 50  # prevents overflow


def generate_compatible_imputations(
    incomplete: Floats,
    initial_imputation: Floats,
    feature_count: int,
    likelihood: Cox | Poisson,
    fit: Callable[[Floats], CoefficientCovariance],
    seed: int,
) -> Iterator[tuple[Floats, CoefficientCovariance]]:
    """Yield an endless sequence of (completed design matrix, its fit).

    Parameters
    ----------
    incomplete
        The model's `feature_count` columns and then auxiliary variables, with NaN for missing values.
    initial_imputation
        A completed copy of `incomplete`, at which the chain starts.
    likelihood
        The likelihood of the outcome.
    fit
        Fits the model to a completed design matrix.
    """
    rng, chain = np.random.default_rng(seed), IncompleteNormalModel(incomplete)
    chain.set_values(initial_imputation)
    current_fit = fit(X := initial_imputation[:, :feature_count])
    for _ in range(BURN_IN_FITS):
        current_fit = fit(X := _run_metropolis_step(chain, X, current_fit, likelihood, rng))
    while True:
        current_fit = fit(X := _run_metropolis_step(chain, X, current_fit, likelihood, rng))
        yield X, current_fit


def _run_metropolis_step(
    chain: IncompleteNormalModel,
    X: Floats,
    fit: CoefficientCovariance,
    likelihood: Cox | Poisson,
    rng: np.random.Generator,
) -> Floats:
    """Draw coefficients from `fit`'s normal approximation, and update `chain`'s imputations by Metropolis."""
    if not fit.converged:
        raise np.linalg.LinAlgError("cannot draw coefficients for imputation: fit.converged is False")
    if isinstance(likelihood, Cox):
        intercept, coef = (
            0.0,
            rng.multivariate_normal(fit.estimate[1:], fit.covariance[1:, 1:], check_valid="ignore"),
        )
        compute_loglik = _make_cox_row_loglik(likelihood, X @ coef)
    else:
        parameters = rng.multivariate_normal(fit.estimate, fit.covariance, check_valid="ignore")
        intercept, coef = float(parameters[0]), parameters[1:]
        compute_loglik = _make_count_row_loglik(likelihood, intercept + X @ coef)
    chain.run_metropolis_steps(
        lambda values: compute_loglik(intercept + values[:, : len(coef)] @ coef), PROPOSALS_PER_FIT, rng
    )
    return chain.values[:, : len(coef)]


def _make_cox_row_loglik(cox: Cox, eta: Floats) -> Callable[[Floats], Floats]:
    """Return each row's log-likelihood as a function of the linear predictor, with the baseline hazard of `eta`."""
    weights = 1 if cox.sample_weight is None else cox.sample_weight
    expected_events = cox.event - cox.evaluate(eta[None]).score[0] / weights

    def compute_loglik(proposed_eta: Floats) -> Floats:
        change = np.minimum(proposed_eta - eta, MAX_LOG_HAZARD_CHANGE)
        return np.asarray(cox.event * change - expected_events * np.exp(change))

    return compute_loglik


def _make_count_row_loglik(counts: Poisson, eta: Floats) -> Callable[[Floats], Floats]:
    """Return each row's log-likelihood as a function of the linear predictor, with the dispersion at `eta`.

    It is negative binomial even for a Poisson model, which would attribute any overdispersion to the missing values.
    """
    likelihood = NegativeBinomial(counts.y, counts.offset, sample_weight=counts.sample_weight)
    likelihood.working_theta = float(likelihood.evaluate_predictor(eta).nuisance[0])
    return lambda proposed_eta: np.asarray(-likelihood.compute_unit_deviance(proposed_eta) / 2)
