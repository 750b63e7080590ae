"""Unpenalised regression on an exposure and covariates, with robust covariance of any smooth function of the fit.

The first columns of the design matrix encode the exposure. An estimate is linearised into each row's influence,
so that one sandwich covers coefficients, standardised means and their contrasts.
"""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtrit

from fitbrief.analyses.core.dataset import MIN_ASYMPTOTIC_CLUSTERS, Dataset
from fitbrief.analyses.core.records import Estimate, Floats
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.effects.records import CovarianceMethod
from fitbrief.analyses.inference.cluster_jackknife import adjust_cluster_influence
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.covariance import compute_influence, compute_sandwich
from fitbrief.analyses.inference.mixed_df import count_between_df
from fitbrief.analyses.inference.rubin import pool_estimates
from fitbrief.analyses.kinds.mixed import ETA_STEP, MixedFitter
from fitbrief.analyses.model.random_effects import marginalise_eta
from fitbrief.analyses.procedures.mixed import MixedProblem
from fitbrief.analyses.procedures.training import Fitter
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, RowLikelihood
from fitbrief.analyses.solvers.likelihoods.conditional_logistic import ConditionalLogistic
from fitbrief.analyses.solvers.model_fit import Fit, fit_model
from fitbrief.data.errors import InputError

MAX_LOG_RATIO = 50.0
MIN_CURVATURE = 1e-12
NOT_CONVERGED_MESSAGE = "The regression did not converge. Give fewer --adjust columns, or merge rare levels."


def get_row_weights(data: Dataset) -> Floats:
    """Return each row's weight in the population to which estimates are standardised."""
    return np.ones(len(data)) if data.sample_weight is None else data.sample_weight


def compute_design_covariance(influence: Floats, data: Dataset) -> Floats:
    """Return the covariance of estimates on which the rows of `data` have `influence`, under its sampling design."""
    if data.frequencies is not None and not data.has_clusters:  # a row sums that many independent influences
        influence = influence / np.sqrt(data.frequencies)[:, None]
    return compute_sandwich(influence, data.groups, data.survey)


@dataclass(frozen=True)
class ExposureFit:
    """A fitted regression. Its parameters are the intercept, then a coefficient for each column of `X`."""

    data: Dataset
    X: Floats
    exposure_count: int  # of the leading columns of `X`
    likelihood: Likelihood
    inference: CoefficientCovariance  # the parameters, with their model-based covariance
    separated: bool
    method: CovarianceMethod
    influence: Floats | None = None  # rows x parameters; None if the model-based covariance applies
    mixed: MixedProblem | None = None

    @property
    def coefficients(self) -> Floats:
        """The estimated slopes, without the intercept."""
        return self.inference.estimate[1:]

    def apply_delta_method(self, value: Floats, gradient: Floats, row_terms: Floats) -> CoefficientCovariance:
        """Return `value` with its covariance, by the delta method.

        `gradient` (values x parameters) is its derivative, and `row_terms` (rows x values) is each row's influence
        on it at fixed parameters.
        """
        inference = self.inference
        if self.influence is None:
            covariance = gradient @ inference.covariance @ gradient.T + compute_design_covariance(
                row_terms, self.data
            )
        else:
            covariance = compute_design_covariance(self.influence @ gradient.T + row_terms, self.data)
        return replace(
            inference,
            estimate=value,
            covariance=covariance,
            contrast_df=lambda contrasts: inference.compute_complete_df(contrasts @ gradient),
        )

    def select_exposure_coefficients(self) -> CoefficientCovariance:
        """Return the coefficients of the exposure's columns."""
        gradient = np.eye(self.exposure_count, self.X.shape[1] + 1, 1)
        return self.apply_delta_method(
            gradient @ self.inference.estimate, gradient, np.zeros((len(self.X), len(gradient)))
        )

    def predict_means(self, X: Floats, eta: Floats) -> Floats:
        """Return the mean outcome of the rows `X` at the linear predictor `eta`, averaged over any random effects."""
        if self.mixed and isinstance(self.likelihood, RowLikelihood) and not self.likelihood.is_least_squares:
            variance = self.mixed.sum_random_effects().compute_variance(X, self.mixed.features)
            eta = marginalise_eta(eta, variance, self.likelihood.link)
        return self.likelihood.compute_mean(eta)

    def standardise_means(self, settings: Floats, denominators: Floats | None) -> CoefficientCovariance:
        """Return the mean prediction over all rows with the exposure set to each row of `settings` (g-computation).

        Rows are weighted by their `denominators`, so that a mean rate is total events over total time. The covariance
        includes the sampling variation of the covariates.
        """
        weights = get_row_weights(self.data) * (1 if denominators is None else denominators)
        weights, X = weights / weights.sum(), self.X.copy()
        means, gradient = np.empty((len(X), len(settings))), np.empty((len(settings), X.shape[1] + 1))
        for index, setting in enumerate(settings):
            X[:, : self.exposure_count] = setting
            eta = self.inference.estimate[0] + X @ self.coefficients
            means[:, index], slopes = self.predict_means(X, eta), weights
            if not self.likelihood.is_least_squares:
                below, above = (self.predict_means(X, eta + step) for step in (-ETA_STEP, ETA_STEP))
                slopes = weights * (above - below) / (2 * ETA_STEP)
            gradient[index] = np.r_[slopes.sum(), slopes @ X]
        value = weights @ means
        return self.apply_delta_method(value, gradient, weights[:, None] * (means - value))


def fit_exposure_model(
    fitter: Fitter,
    data: Dataset,
    X: Floats,
    exposure_features: tuple[Feature, ...],
    propensity_weights: Floats | None = None,
) -> ExposureFit:
    """Fit the kind's likelihood of `data.y` to `X`, whose first columns are `exposure_features`.

    Under separation the fit is Firth's or a weak ridge's. If the exposure is what separates, residuals vanish and the
    sandwich is too small, so the model-based covariance is used. Mixed models and matched sets always use theirs.
    """
    weights = get_row_weights(data) * (1 if propensity_weights is None else propensity_weights)
    if propensity_weights is not None:
        weights *= data.row_count / weights.sum()
    likelihood = fitter.make_likelihood(data.y, None if (weights == 1).all() else weights)
    fit, count = fit_model(X, likelihood), len(exposure_features)
    if fit.aliased[:count].any():
        raise InputError("The --effect column does not vary within the --strata, so it has no estimate.")
    if not (fit.converged or fit.separated):
        raise InputError(NOT_CONVERGED_MESSAGE)
    if isinstance(fitter, MixedFitter):
        features = (*exposure_features, *[Feature("", ())] * (X.shape[1] - count))
        response = fitter.make_response(data.y)
        problem = MixedProblem(
            fitter.settings.random_factors, features, X, response, data, data.row_indices, fit.separated
        )
        if not problem.fit.converged:
            raise InputError(NOT_CONVERGED_MESSAGE)
        inference = problem.compute_coefficient_covariance()
        inference = replace(
            inference, covariance=inference.covariance * _compute_ml_inflation(problem, count)
        )
        return ExposureFit(data, X, count, likelihood, inference, fit.separated, "mixed", mixed=problem)
    estimate = np.r_[fit.intercept, fit.coefficients]
    inference = CoefficientCovariance("classical", fit.covariance, np.inf, estimate)
    model = ExposureFit(data, X, count, likelihood, inference, fit.separated, "model")
    if isinstance(likelihood, ConditionalLogistic) and data.subject_count >= len(likelihood.sizes):
        return model
    method, influence, df = _compute_robust_influence(model, fit)
    model, block = replace(model, inference=replace(inference, df=df)), np.s_[1 : 1 + count]
    if fit.separated and np.trace(fit.covariance[block, block]) > np.trace(
        compute_design_covariance(influence[:, block], data)
    ):
        return model
    return replace(model, method=method, influence=influence)


def _compute_ml_inflation(problem: MixedProblem, exposure_count: int) -> float:
    """Return the variance factor for an exposure that is compared between few clusters, and otherwise 1.

    Unlike REML, Laplace's approximation shrinks a cluster variance by about its degrees of freedom over the clusters.
    """
    factors = [1.0]
    for term in problem.terms if problem.response.family != "gaussian" else ():
        df, is_between = count_between_df(problem.X, term)
        if term.cluster_count < MIN_ASYMPTOTIC_CLUSTERS and is_between[1 : 1 + exposure_count].any():
            factors.append(term.cluster_count / max(df, 1))
    return max(factors)


def _compute_robust_influence(model: ExposureFit, fit: Fit) -> tuple[CovarianceMethod, Floats, float]:
    """Return the sandwich that suits the design, each row's influence with its correction, and the t df."""
    data, X, likelihood, influence = model.data, model.X, model.likelihood, fit.compute_influence()
    slope_count = int((~fit.aliased).sum())
    if data.survey:  # as in svyglm; svycoxph counts one parameter fewer
        return (
            "survey",
            influence,
            data.survey.count_residual_df(data.groups, slope_count - likelihood.has_coupled_rows),
        )
    if data.has_clusters and data.subject_count < MIN_ASYMPTOTIC_CLUSTERS:
        columns, X = np.r_[True, ~fit.aliased], X[:, ~fit.aliased]
        curvature = np.maximum(fit.state.curvature[0], MIN_CURVATURE)
        if not likelihood.has_intercept:  # a baseline hazard or cutpoints act as one
            influence[:, 0] = fit.state.score[0] / curvature.sum()
            influence[:, 0] -= influence[:, columns][:, 1:] @ np.average(X, axis=0, weights=curvature)
        influence[:, columns] = adjust_cluster_influence(influence[:, columns], X, curvature, data.groups)
        influence[:, 0] *= likelihood.has_intercept
        # The jackknife's factor is (G - 1) / G, and `compute_sandwich` applies its inverse.
        return "jackknife", influence * (1 - 1 / data.subject_count), data.subject_count - 1
    if data.has_clusters:  # as in sandwich::vcovCL(type = "HC1")
        return (
            "clustered",
            influence * np.sqrt((data.row_count - 1) / (data.row_count - slope_count - 1)),
            data.subject_count - 1,
        )
    df = likelihood.compute_residual_df(slope_count + 1)
    if not likelihood.has_intercept:  # HC1, counted in events for a Cox model
        size = likelihood.sample_size
        return "robust", influence * np.sqrt(size / max(size - slope_count, size / 2)), df
    if likelihood.name == "binomial" and has_only_groups(X, model.exposure_count):
        return "robust", influence, df  # which gives the textbook intervals for two proportions
    score = fit.state.score[0]
    magnitudes = compute_influence(
        X[:, ~fit.aliased], fit.state.curvature[0], score, data.groups, frequencies=data.frequencies
    )
    factors = np.where(score < 0, -1, 1) * (1 if data.frequencies is None else np.sqrt(data.frequencies))
    influence[:, np.r_[True, ~fit.aliased]] = magnitudes * factors[:, None]
    return "hc3", influence, df


def has_only_groups(X: Floats, exposure_count: int) -> bool:
    """Return whether `X` consists of indicators of the exposure's levels, without covariates."""
    return X.shape[1] == exposure_count and bool(np.isin(X, (0, 1)).all())


def pool_imputations(results: Sequence[CoefficientCovariance]) -> CoefficientCovariance:
    """Return the only one of `results`, or else their combination by Rubin's rules."""
    if len(results) == 1:
        return results[0]
    estimate, covariance, between = pool_estimates(
        [r.estimate for r in results], [r.covariance for r in results]
    )
    return replace(results[0], estimate=estimate, covariance=covariance, between_imputation=between)


def compute_t_interval(
    values: CoefficientCovariance, centre: float, gradient: Floats, exponentiate: bool = False
) -> Estimate:
    """Return the 95% t interval of a function of `values` that equals `centre` and has `gradient`."""
    standard_error, df = values.compute_standard_error(gradient)
    bounds = centre + np.array([0, -1, 1]) * stdtrit(df, 0.975) * standard_error
    value, low, high = np.exp(np.clip(bounds, -MAX_LOG_RATIO, MAX_LOG_RATIO)) if exponentiate else bounds
    return Estimate(value=value, low=low, high=high)


def compute_wald_p_value(values: CoefficientCovariance, hypotheses: Floats) -> float:
    """Return the p-value of `hypotheses @ values.estimate = 0`: by an F test, or chi-squared at infinite df."""
    standard_errors, dfs = np.transpose([values.compute_standard_error(row) for row in hypotheses])
    if not (standard_errors > 0).all() or (values.method != "mixed" and len(hypotheses) > values.df):
        return np.nan
    scaled = hypotheses / standard_errors[:, None]
    z, count, df = scaled @ values.estimate, len(hypotheses), dfs.min()
    statistic = z @ np.linalg.pinv(scaled @ values.covariance @ scaled.T, hermitian=True) @ z
    return float(chdtrc(count, statistic) if np.isinf(df) else fdtrc(count, df, statistic / count))
