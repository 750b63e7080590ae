"""Regression diagnostics: nonlinearity and collinearity of terms, and influence of rows."""

from collections.abc import Callable

import numpy as np
from scipy.special import fdtrc

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import (
    Array,
    Floats,
    Indices,
    Real,
    Record,
    count_distinct,
    round_for_plot,
)
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.design.design_fit import with_knots
from fitbrief.analyses.design.design_spec import ColumnSpec, compute_spline_component
from fitbrief.analyses.inference.covariance import compute_fit_covariance
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import Fit, fit_model
from fitbrief.data.table import Table

MAX_CHECKED_ROWS = 20_000
HIGH_VIF = 10
HIGH_COOK = 1  # Cook and Weisberg, 1982
NONLINEARITY_ALPHA = 0.05  # family-wise, over the terms tested
MIN_NONLINEAR_DEVIANCE_FRACTION = 0.02  # with enough rows, even trivial nonlinearity is significant


class TermDiagnostics(Record):
    term: str
    vif: Real  # Fox and Monette's generalised VIF, to the power 1/df
    curve_p: Real
    curved: bool
    slight: bool = False  # nonlinearity is significant, but explains too little deviance to matter


class RegressionDiagnostics(Record):
    terms: list[TermDiagnostics]
    cook: Array  # the largest Cook's distances, descending
    influential: int


def compute_diagnostics(
    formula: Formula, data: Dataset, make_likelihood: Callable[[Floats, Floats | None], Likelihood]
) -> RegressionDiagnostics:
    """Return each term's VIF and nonlinearity test, and the largest Cook's distances.

    They come from an unpenalised refit of the features of `formula` to at most MAX_CHECKED_ROWS rows of `data`. A
    least-squares `family` is fitted on the link scale, such as a dose's power scale.
    """
    is_clustered = data.survey or data.has_clusters
    data = data.select_copies(data.sample_rows(MAX_CHECKED_ROWS))
    X, y = formula.encode(data.table), data.y
    likelihood = make_likelihood(y, sample_weight := data.sample_weight)
    if likelihood.is_least_squares:
        likelihood = make_likelihood(formula.link_function.apply_link(y), sample_weight)
    fit = fit_model(X, likelihood)
    feature_terms = np.array([feature.term for feature in formula.features])
    nonlinearity_tests, groups = (
        {},
        data.groups if is_clustered else None,
    )
    for column_spec in (
        column_spec for column_spec in formula.inputs if not column_spec.levels and not column_spec.knots
    ):
        nonlinear_columns = _make_nonlinear_columns(column_spec, data.table)
        if nonlinear_columns and len(y) > X.shape[1] + len(nonlinear_columns) + 2:
            nonlinearity_tests[column_spec.name] = compute_nonlinearity_test(
                X, np.column_stack(nonlinear_columns), likelihood, fit, groups, data.survey
            )
    # Interactions are correlated with their main effects by construction.
    is_main_effect = np.array([len(feature.parts) == 1 for feature in formula.features])
    vif_by_term = compute_vif(X[:, is_main_effect], feature_terms[is_main_effect])
    terms = []
    for term in formula.terms:
        p_value, explained_fraction = nonlinearity_tests.get(term, (np.nan, 0.0))
        is_significant, is_material = (
            p_value < NONLINEARITY_ALPHA / max(len(nonlinearity_tests), 1),
            explained_fraction > MIN_NONLINEAR_DEVIANCE_FRACTION,
        )
        vif = vif_by_term.get(term, np.nan)
        terms.append(
            TermDiagnostics(
                term=term,
                vif=vif,
                curve_p=p_value,
                curved=is_significant and is_material,
                slight=is_significant and not is_material,
            )
        )
    cook = np.sort(compute_cooks_distance(X, likelihood, fit))[::-1]
    return RegressionDiagnostics(
        terms=terms, cook=round_for_plot(cook[:40]), influential=int((cook > HIGH_COOK).sum())
    )


def _make_nonlinear_columns(column_spec: ColumnSpec, table: Table) -> list[Floats]:
    """Return the nonlinear components of a numeric input's spline; a square if it has only three distinct values."""
    x, observed = column_spec.read_transformed(table), table[column_spec.name]
    if knots := with_knots(column_spec, x).knots:
        return [compute_spline_component(x, knots, k) for k in range(1, len(knots) - 1)]
    return [(x - x.mean()) ** 2] if len(np.unique(observed[~np.isnan(observed)])) > 2 else []


def compute_nonlinearity_test(
    X: Floats,
    spline_columns: Floats,
    likelihood: Likelihood,
    fit: Fit,
    groups: Indices | None = None,
    survey: SurveyDesign | None = None,
) -> tuple[float, float]:
    """Return the p-value for adding `spline_columns` to `fit` of `y` on `X`, and the fraction of deviance
    they explain.

    For least squares or with `groups`, the p-value is at least that of a Wald test with the sandwich covariance.
    """
    extended_fit = fit_model(np.column_stack([X, spline_columns]), likelihood, firth=fit.firth or None)
    added_df, loglik_gain = (
        int((~extended_fit.aliased).sum() - (~fit.aliased).sum()),
        max(extended_fit.loglik - fit.loglik, 0),
    )
    is_perfect_fit = (
        likelihood.is_least_squares and np.sqrt(fit.covariance[0, 0]) <= 1e-9 * likelihood.y.std()
    )
    if added_df < 1 or not extended_fit.converged or is_perfect_fit:
        return np.nan, 0.0
    p_value = likelihood.compute_p_value(loglik_gain, added_df, 1 + int((~extended_fit.aliased).sum()))
    explained_fraction = float(likelihood.compute_r2(np.array(loglik_gain), fit.loglik))
    if groups is not None or likelihood.is_least_squares:
        groups = np.arange(len(X)) if groups is None else groups
        added_slice, coef = (
            slice(fit.coefficients.size - extended_fit.coefficients.size, None),
            extended_fit.coefficients.ravel(),
        )
        covariance = compute_fit_covariance(
            extended_fit, np.column_stack([X, spline_columns]), likelihood, groups, survey
        )[added_slice, added_slice]
        wald_statistic = coef[added_slice] @ np.linalg.pinv(covariance) @ coef[added_slice]
        cluster_df = survey.count_degrees_of_freedom(groups) if survey else count_distinct(groups) - 1
        p_value = max(p_value, fdtrc(added_df, cluster_df, wald_statistic / added_df))
    return float(p_value), explained_fraction


def compute_vif(X: Floats, feature_terms: np.ndarray) -> dict[str, float]:
    """Return each term's generalised VIF to the power 1/df; `feature_terms` names the term of each column of `X`."""
    varying = X.std(axis=0) > 0
    X, feature_terms = X[:, varying], feature_terms[varying]
    if not X.size:
        return {}
    correlation = np.atleast_2d(np.corrcoef(X.T)) + 1e-9 * np.eye(X.shape[1])
    inverse, vif_by_term = np.linalg.inv(correlation), {}
    for term in dict.fromkeys(feature_terms.tolist()):
        block = np.ix_(feature_terms == term, feature_terms == term)
        log_gvif = np.linalg.slogdet(correlation[block])[1] + np.linalg.slogdet(inverse[block])[1]
        vif_by_term[term] = float(np.exp(log_gvif / (feature_terms == term).sum()))
    return vif_by_term


def compute_cooks_distance(X: Floats, likelihood: Likelihood, fit: Fit) -> Floats:
    """Return each row's Cook's distance in `fit`, or 0 for a row with leverage 1, such as a level's only row.

    Under Firth's method it is also 0 for correctly classified rows, whose fit only the penalty limits.
    """
    if not isinstance(likelihood, Gaussian | Binomial):
        coef_slice = slice(-fit.coefficients.size, None)
        standard_errors = np.sqrt(np.diag(fit.covariance)[coef_slice]) + fit.aliased
        influence, correlations = (
            fit.compute_influence()[:, coef_slice] / standard_errors,
            fit.covariance[coef_slice, coef_slice] / np.outer(standard_errors, standard_errors),
        )
        return np.asarray(
            np.vecdot(influence @ np.linalg.pinv(correlations, hermitian=True), influence)
            / len(fit.covariance)
        )
    y, residual = likelihood.y, fit.state.score[0]
    design = np.column_stack([np.ones(len(y)), (X - X.mean(axis=0))[:, ~fit.aliased]])
    variance = np.maximum(fit.state.curvature[0], 1e-12)
    if likelihood.has_dispersion:
        variance *= max(residual @ residual / max(len(y) - design.shape[1], 1), 1e-12 * y.var())
    leverage = (np.linalg.qr(design * np.sqrt(variance)[:, None])[0] ** 2).sum(axis=1)
    leverage_factor = np.where(leverage < 1 - 1e-8, leverage / np.maximum(1 - leverage, 1e-8) ** 2, 0)
    if fit.firth:
        leverage_factor[np.abs(residual) < 0.5] = 0
    return np.asarray(residual**2 / variance * leverage_factor / design.shape[1])
