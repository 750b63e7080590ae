"""The error that selection and shrinkage add to a formula's risks, estimated against a Bayesian reference model."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats, make_even_indices
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.linalg import standardise_columns
from fitbrief.analyses.solvers.posterior import fit_predictor_posterior

DUPLICATE_CORRELATION, MAX_COMPARED_ROWS = 0.999, 2000  # for features that repeat a column of the design
MAX_LEVERAGE = 0.99  # keeps a leave-one-out value finite where one row decides a coefficient


def compute_leave_one_out(
    eta: Floats, variance: Floats, score: Floats, curvature: Floats
) -> tuple[Floats, Floats]:
    """Return each row's linear predictor `eta` and its `variance` without that row, by one Newton step (Rad and
    Maleki, 2020). `score` and `curvature` are the derivatives of the row's log-likelihood.
    """
    variance = variance / (1 - np.minimum(variance * curvature, MAX_LEVERAGE))
    return eta - variance * score, variance


def _mask_strata(formula: Formula) -> np.ndarray:
    """Return the mask of the features whose coefficients are the ratios of baseline hazards."""
    return np.array([feature.term == formula.strata for feature in formula.features], bool)


@dataclass(frozen=True)
class RiskReference:
    """The leave-one-out posterior of the true linear predictor, given all columns, at `Dataset.sample_indices`."""

    mean: Floats
    variance: Floats
    curvature: Floats  # of each row's weighted log-likelihood
    design_effect: float
    has_intercept: bool  # false if a baseline hazard or a series' recent level takes its place

    def estimate_error(
        self,
        formula: Formula,
        X: Floats,
        variance: Floats,
        score: Floats,
        curvature: Floats,
        sample_weight: Floats,
    ) -> tuple[tuple[float, ...], float]:
        """Return a formula's bias on new rows, and the mean squared error that neither it nor `variance` explains.

        The bias is a line in the formula's linear predictor, as an intercept and a coefficient for each feature. The
        remaining error includes the effects of dropped columns. Rows count by their curvature, or those whose risk is
        all but 0 or 1 would dominate.

        Parameters
        ----------
        formula, X
            The formula, and its design matrix at the reference's rows.
        variance
            The sampling variance of each row's linear predictor.
        score, curvature
            The derivatives of each row's log-likelihood under `formula`, without `sample_weight`.
        """
        eta, scale = formula.compute_eta(X), sample_weight / self.design_effect
        left_out_eta, variance = compute_leave_one_out(eta, variance, scale * score, scale * curvature)
        roots = np.sqrt(self.curvature / self.curvature.sum())
        errors = roots * (self.mean - left_out_eta)
        if not self.has_intercept:
            levels = np.column_stack([roots, X[:, _mask_strata(formula)] * roots[:, None]])
            errors -= levels @ np.linalg.lstsq(levels, errors)[0]
        line = np.column_stack([roots, roots * (left_out_eta - formula.intercept)])
        offset, slope = line_coef = np.linalg.lstsq(line, errors)[0]
        residuals = errors - line @ line_coef
        excess_variance = residuals @ residuals + roots**2 @ (self.variance - variance)
        bias = np.r_[offset, slope * np.array(formula.coefficients)]
        return tuple(bias.tolist()), max(float(excess_variance), 0)


def fit_risk_reference(training_set: TrainingSet, curved_formulas: Iterable[Formula]) -> RiskReference:
    """Fit the reference to all rows, on the design of `training_set` and the features of `curved_formulas`."""
    data, likelihood = training_set.data, training_set.likelihood
    weights, rows = training_set.sample_weight, make_even_indices(len(data), MAX_COMPARED_ROWS)
    blocks = [standardise_columns(training_set.encode(training_set.design_spec), sample_weight=weights)[0]]
    for formula in curved_formulas:
        Z = standardise_columns(training_set.encode(formula), sample_weight=weights)[0]
        a, b = Z[:, rows], blocks[0][:, rows]
        norms = np.outer(np.linalg.norm(a, axis=1), np.linalg.norm(b, axis=1))
        is_duplicate = (np.abs(a @ b.T) > DUPLICATE_CORRELATION * norms).any(axis=1)
        blocks.append(Z[~(is_duplicate | _mask_strata(formula))])
    design_effect = max(float(training_set.criterion_penalties.design_effects.mean()), 1)
    posterior = fit_predictor_posterior(np.vstack([np.ones(len(data)), *blocks]), likelihood, design_effect)
    copy_counts = 1 if training_set.frequencies is None else training_set.frequencies
    score, curvature, rows = (
        posterior.score / copy_counts,
        posterior.curvature / copy_counts,
        data.sample_indices,
    )
    mean, variance = compute_leave_one_out(posterior.mean, posterior.variance, score, curvature)
    has_intercept = likelihood.has_intercept and not data.cv_strategy.is_time_series
    return RiskReference(mean[rows], variance[rows], curvature[rows], design_effect, has_intercept)
