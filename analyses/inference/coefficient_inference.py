"""Covariance of a formula's coefficients, and confidence intervals and p-values for its effects."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from scipy.special import stdtr, stdtrit

from fitbrief.analyses.core.records import Estimate, Floats, Indices, Real, Record
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.inference.covariance import compute_fit_covariance
from fitbrief.analyses.inference.rubin import BetweenImputationVariance
from fitbrief.analyses.model.effects import Contrast
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.model_fit import fit_model

CovarianceMethod = Literal["classical", "clustered", "firth", "ridge", "sandwich", "hc3", "survey", "mixed"]


@dataclass(frozen=True)
class CoefficientCovariance:
    """Parameter estimates with their covariance, its method and its degrees of freedom."""

    method: CovarianceMethod
    covariance: Floats  # of the intercept, then the coefficients
    df: float = np.inf  # complete-data degrees of freedom of their t statistics
    estimate: Floats = field(default_factory=lambda: np.empty(0))  # in the order of the covariance
    converged: bool = True
    between_imputation: BetweenImputationVariance | None = None  # set under multiple imputation
    # A mixed model's degrees of freedom depend on the contrasts; `df` is then the smallest of any coefficient.
    contrast_df: Callable[[Floats], float] | None = None

    def compute_complete_df(self, contrasts: Floats) -> float:
        """Return the complete-data denominator degrees of freedom for testing the rows of `contrasts` jointly."""
        return self.contrast_df(contrasts) if self.contrast_df else self.df

    def select_linear_predictor(self, index: int, linear_predictor_count: int) -> CoefficientCovariance:
        """Return the block for the linear predictor at `index`, of `linear_predictor_count` with interleaved
        parameters.
        """
        parameter_slice = np.s_[index::linear_predictor_count]
        between = self.between_imputation and replace(
            self.between_imputation,
            covariance=self.between_imputation.covariance[parameter_slice, parameter_slice],
        )
        return replace(
            self,
            covariance=self.covariance[parameter_slice, parameter_slice],
            estimate=self.estimate[parameter_slice],
            between_imputation=between,
        )

    def compute_standard_error(self, gradient: Floats) -> tuple[float, float]:
        """Return the standard error of `gradient @ parameters`, and its degrees of freedom."""
        variance = max(float(gradient @ self.covariance @ gradient), 0)
        df = self.compute_complete_df(gradient[None])
        if not (self.between_imputation and variance):
            return np.sqrt(variance), df
        missing_fraction = float(gradient @ self.between_imputation.covariance @ gradient) / variance
        return np.sqrt(variance), self.between_imputation.compute_df(missing_fraction, df)


class Effect(Record):
    """`size` is a difference in the outcome, an odds ratio, or a ratio of doses, rates or hazards."""

    contrast: Contrast
    size: Estimate
    p_value: Real
    level: str = ""  # for a multinomial model, the class that is compared with the first


def estimate_coefficient_covariance(
    X: Floats, likelihood: Likelihood, groups: Indices, separated: bool, survey: SurveyDesign | None = None
) -> CoefficientCovariance:
    """Fit `y` on `X` without a selection penalty, and return the estimates with their covariance.

    Under separation (`separated`, or detected in the fit) it is that of the Firth or ridge fit. Otherwise it is
    cluster-robust if rows share `groups`, HC3 for least squares, or else the inverse information. With a `survey`
    it is design-based, as in R's svyglm, svycoxph and svyolr.
    """
    fit, residual_df, cluster_count = (
        fit_model(X, likelihood, firth=separated or None),
        likelihood.total_weight - X.shape[1] - 1,
        int(np.count_nonzero(np.bincount(groups))),
    )
    estimate = np.r_[np.ravel(fit.intercept), np.ravel(fit.coefficients)]
    classical = CoefficientCovariance("classical", fit.covariance, np.inf, estimate, fit.converged)
    if survey:
        covariance = compute_fit_covariance(fit, X, likelihood, groups, survey)
        if separated or fit.separated:
            # A separated level has almost no residuals, so its sandwich variance alone would be far too small.
            covariance = covariance + np.diag(np.maximum(np.diag(fit.covariance - covariance), 0))
        # svycoxph counts as svyglm does, although it has no intercept.
        slope_count = int(np.count_nonzero(~fit.aliased)) - isinstance(likelihood, Cox)
        return replace(
            classical,
            method="survey",
            covariance=covariance,
            df=survey.count_residual_df(groups, slope_count),
        )
    if separated or fit.separated:
        return replace(classical, method="firth" if fit.firth else "ridge")
    if cluster_count == len(X):
        method: CovarianceMethod = "hc3" if likelihood.is_least_squares else "classical"
        covariance = compute_fit_covariance(fit, X, likelihood, groups)
        return replace(
            classical,
            method=method,
            covariance=covariance,
            df=likelihood.compute_residual_df(X.shape[1] + 1),
        )
    small_sample_factor = (
        likelihood.total_weight - 1
    ) / residual_df  # the usual correction, as in Stata and statsmodels
    covariance = small_sample_factor * compute_fit_covariance(fit, X, likelihood, groups)
    return replace(classical, method="clustered", covariance=covariance, df=cluster_count - 1)


def estimate_effect(
    formula: Formula,
    contrast: Contrast,
    coefficient_covariance: CoefficientCovariance | None,
    level: str = "",
) -> Effect:
    """Return the effect of `contrast` on the reported scale, with a delta-method 95% interval and p-value.

    The interval and p-value are NaN if `coefficient_covariance` is None.
    """
    size, standard_error, df, endpoints = (
        contrast.compute_effect(formula),
        np.nan,
        np.inf,
        contrast.encode_endpoints(formula),
    )
    if coefficient_covariance and endpoints is not None:
        design = (
            np.column_stack([np.ones(2), endpoints])
            * formula.link_function.compute_effect_derivative(formula.compute_eta(endpoints))[:, None]
        )
        standard_error, df = coefficient_covariance.compute_standard_error(design[1] - design[0])
    half_width = stdtrit(df, 0.975) * standard_error
    value, low, high = formula.link_function.to_reported_scale(
        np.array([size, size - half_width, size + half_width])
    )
    p_value = 2 * stdtr(df, -abs(size) / standard_error) if standard_error > 0 else np.nan
    return Effect(
        contrast=contrast, size=Estimate(value=value, low=low, high=high), p_value=p_value, level=level
    )


def estimate_contrasts(
    formula: Formula,
    contrasts: Sequence[Contrast],
    coefficient_covariance: CoefficientCovariance | None,
    levels: Sequence[str],
) -> list[Effect]:
    """Return an effect for each of `contrasts`; for a multinomial model, one per class in `levels` after the first.

    Effects on competing events are not reported.
    """
    compared_levels = levels[1:] if formula.link_function.has_predictor_per_level else [""]
    return [
        estimate_effect(
            formula.without_exposure.select_linear_predictor(k),
            contrast,
            coefficient_covariance
            and coefficient_covariance.select_linear_predictor(k, len(compared_levels)),
            level,
        )
        for contrast in contrasts
        for k, level in enumerate(compared_levels)
    ]
