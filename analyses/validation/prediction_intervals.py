"""Estimation of prediction intervals, from out-of-fold errors or by Laplace's approximation."""

from collections.abc import Iterator
from copy import replace

import numpy as np
from scipy.special import ndtri

from fitbrief.analyses.core.intraclass_correlation import compute_fractional_ranks
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.core.weighted import (
    compute_weighted_mean,
    compute_weighted_quantiles,
    compute_weighting_effect,
    select_weights,
)
from fitbrief.analyses.inference.covariance import estimate_intraclass_correlation, sum_by_group
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import (
    DEFAULT_LEVEL,
    Interval,
    ResidualIntervalForm,
    compute_standard_errors,
)
from fitbrief.analyses.validation.calibration import make_quantile_bins
from fitbrief.analyses.validation.metrics import estimate_proportion
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.risk_reference import RiskReference

MAX_ROWS = 100_000  # whose errors set the interval
MAX_COVARIANCE_COLUMNS = 60  # above this, the mean standard error is used for every row
MAX_SCORE_RATIO = 0.98  # a form replaces a simpler one only below this ratio of interval scores
MIN_TREND_Z = 3  # for the trend of absolute error against prediction
MIN_BINNED_ROWS, ROWS_PER_BIN, MAX_BINS = 100, 150, 10  # each bin of predictions gives a knot


def _compute_error_quantiles(errors: Floats, row_count: float, sample_weight: Floats | None) -> Floats:
    """Return the two quantiles of `errors` that contain a new error with probability DEFAULT_LEVEL, given
    `row_count` independent rows.
    """
    sample_size = row_count / compute_weighting_effect(sample_weight)
    tail_probability = max(((1 - DEFAULT_LEVEL) / 2 * (sample_size + 1) - 0.5) / sample_size, 0)
    levels = [tail_probability, 1 - tail_probability]
    if sample_weight is None:
        return np.quantile(errors, levels, method="hazen")
    return compute_weighted_quantiles(errors, levels, sample_weight)


def _fit_interval(
    form: ResidualIntervalForm,
    y: Floats,
    predicted: Floats,
    sample_weight: Floats | None,
    design_effect: float,
) -> Interval:
    """Return the empirical error interval of the given `form`. `predicted` has shape (rows,) or (repeats, rows)."""
    errors, flat_predicted, knots = (y - predicted).ravel(), predicted.ravel(), []
    flat_weights = None if sample_weight is None else np.resize(sample_weight, len(errors))
    if form == "banded":
        bin_count = int(np.clip(len(y) // ROWS_PER_BIN, 2, MAX_BINS))
        bins = make_quantile_bins(flat_predicted, bin_count)
        for row_indices in (
            row_indices for row_indices in bins if 4 * bin_count * len(row_indices) >= len(flat_predicted)
        ):  # ties can produce a very small bin
            knots.append(
                (
                    np.median(flat_predicted[row_indices]),
                    *_compute_error_quantiles(
                        errors[row_indices],
                        max(len(row_indices) * len(y) // len(flat_predicted) / design_effect, 1),
                        select_weights(flat_weights, row_indices),
                    ),
                )
            )
    below, above = _compute_error_quantiles(
        errors / np.abs(flat_predicted) if form == "relative" else errors,
        len(y) / design_effect,
        flat_weights,
    )
    return Interval(form=form, below=below, above=above, knots=tuple(knots), not_negative=bool(y.min() >= 0))


def compute_interval_score(
    interval: Interval, y: Floats, predicted: Floats, sample_weight: Floats | None = None
) -> float:
    """Return the mean interval score: width plus a penalty proportional to the distance of `y` outside
    (Gneiting and Raftery, 2007).
    """
    low, high = interval.compute_outcome_bounds(predicted)
    return compute_weighted_mean(
        high - low + 2 / (1 - DEFAULT_LEVEL) * np.abs(y - np.clip(y, low, high)), sample_weight
    )


def _iter_candidate_forms(predictions: PredictionSet) -> Iterator[ResidualIntervalForm]:
    """Yield the interval forms that apply to the errors of `predictions`, the simplest first."""
    yield "additive"
    if predictions.y.min() > 0 and predictions.predicted.min() > 0:
        yield "relative"
    absolute_errors, mean_predicted = (
        predictions.compute_row_scores(lambda y, p: np.abs(y - p)),
        predictions.predicted.mean(axis=0),
    )
    # winsorised, so an outlier cannot mask a trend
    absolute_errors = np.minimum(absolute_errors, np.quantile(absolute_errors, 0.98))
    trend = (absolute_errors - predictions.compute_mean(absolute_errors)) * (
        mean_predicted - predictions.compute_mean(mean_predicted)
    )
    if len(absolute_errors) >= MIN_BINNED_ROWS and abs(
        predictions.compute_mean(trend)
    ) > MIN_TREND_Z * predictions.compute_standard_error(trend):
        yield "banded"


def _estimate_period_design_effect(predictions: PredictionSet) -> float:
    """Return the design effect of a series' periods on the ranks of its errors; 1 if it is no series.

    A period's errors share that of its level, so their quantiles are those of a smaller sample.
    """
    if predictions.naive_forecast is None:
        return 1.0
    ranks = compute_fractional_ranks(predictions.y - predictions.predicted[0])
    independent_error = replace(
        predictions, groups=np.arange(len(ranks)), survey=None
    ).compute_standard_error(ranks)
    return max(predictions.compute_standard_error(ranks) / (independent_error or np.inf), 1) ** 2


def estimate_level_variance(risks: PredictionSet) -> float:
    """Return the mean squared error of a series' intercept in the next period, in log odds, from out-of-fold `risks`.

    It is the moment estimate of the covariance between two residuals of one period.
    """
    risk = risks.predicted[0]
    values = risks.weights[:, None] * np.column_stack([risks.y - risk, risk * (1 - risk)])
    covariance, scale = np.square(sum_by_group(values, risks.groups)).sum(axis=0) - np.square(values).sum(
        axis=0
    )
    return float(max(covariance, 0) / scale) if scale > 0 else 0.0


def fit_error_interval(predictions: PredictionSet, force_relative: bool) -> Interval:
    """Return a prediction interval from the quantiles of the out-of-fold errors, with its form chosen by
    interval score.

    Coverage is measured on each fold with the interval fitted on the other folds.
    """
    if predictions.has_frequencies:
        predictions = predictions.take_sample(MAX_ROWS)
    assert predictions.folds is not None
    y, row_indices = predictions.y, make_even_indices(len(predictions.y), MAX_ROWS)
    sample = (
        y[row_indices],
        predictions.predicted[:, row_indices],
        select_weights(predictions.sample_weight, row_indices),
    )
    forms: list[ResidualIntervalForm] = (
        ["relative"] if force_relative else list(_iter_candidate_forms(predictions))
    )
    design_effect = _estimate_period_design_effect(predictions)
    best, *others = (_fit_interval(form, *sample, design_effect) for form in forms)
    for other in others:
        if compute_interval_score(other, *sample) < MAX_SCORE_RATIO * compute_interval_score(best, *sample):
            best = other
    form = next(form for form in forms if form == best.form)
    covered = np.empty(predictions.predicted.shape)
    for predicted, folds, repeat_covered in zip(
        predictions.predicted, predictions.folds, covered, strict=True
    ):
        for k in np.unique(folds):
            train_indices, test_mask = row_indices[folds[row_indices] != k], folds == k
            low, high = _fit_interval(
                form,
                y[train_indices],
                predicted[train_indices],
                select_weights(predictions.sample_weight, train_indices),
                design_effect,
            ).compute_outcome_bounds(predicted[test_mask])
            repeat_covered[test_mask] = (low <= y[test_mask]) & (y[test_mask] <= high)
    return replace(best, coverage=estimate_proportion(covered.mean(axis=0), predictions))


def fit_laplace_interval(
    formula: Formula,
    X: Floats,
    row_count: int,
    ridge_penalty: float = 0,
    reference: RiskReference | None = None,
    weights: Floats | None = None,
    clusters: tuple[Indices, Floats] | None = None,
    sample_weight: Floats | None = None,
    survey: SurveyDesign | None = None,
) -> Interval:
    """Return an interval on the link scale, from Laplace's approximation at the coefficients of `formula`.

    Parameters
    ----------
    X
        The design matrix of a sample of the `row_count` training rows.
    ridge_penalty
        The L2 part of the fit's penalty. An L1 penalty has no curvature, so it does not reduce the variance.
    reference
        For a formula that was selected or shrunk, the model against which that error is estimated.
    weights
        The per-row Hessian weights. The default is those of a logistic model.
    clusters
        The rows' subject indices and events. Errors within a subject are taken as exchangeable, which is
        stable with few subjects.
    sample_weight, survey
        The rows' sampling weights, of mean 1, and the design of the PSUs in `clusters`. With a `survey`, the
        covariance is design-based.
    """
    risk = formula.invert(formula.compute_eta(X))
    expected, weights = (risk, risk * (1 - risk)) if weights is None else (weights, weights)
    centre, scale = X.mean(axis=0), np.r_[1, X.std(axis=0)]
    scale[scale == 0] = 1
    design = np.column_stack([np.ones(len(X)), X - centre]) / scale
    ridge = np.r_[0, np.full(len(centre), ridge_penalty)]
    row_weights = 1 if sample_weight is None else sample_weight
    information = (design.T * (weights * row_weights)) @ design / len(X) + np.diag(ridge)
    inverse = np.linalg.pinv(information, rcond=1e-12, hermitian=True)
    covariance = inverse / row_count
    if clusters and survey:
        influence = design * (row_weights * (clusters[1] - expected))[:, None] @ inverse / len(X)
        # The sandwich omits the ridge prior's part of the posterior covariance.
        covariance = (
            survey.compute_covariance(influence, clusters[0]) * len(X) + (inverse * ridge) @ inverse
        ) / row_count
    elif clusters and (
        icc := estimate_intraclass_correlation(clusters[1] - expected, clusters[0], len(inverse))
    ):
        influence = design * np.sqrt(weights)[:, None] @ inverse / len(X)
        subject_influence = sum_by_group(influence, clusters[0])
        covariance += icc * (subject_influence.T @ subject_influence - influence.T @ influence)
    covariance /= np.outer(scale, scale)
    bias: tuple[float, ...] = ()
    if reference and clusters:
        variance = compute_standard_errors(X - centre, covariance) ** 2
        bias, excess_variance = reference.estimate_error(
            formula, X, variance, clusters[1] - expected, weights, row_weights * np.ones(len(X))
        )
        covariance[0, 0] += excess_variance
    for feature, coefficient in zip(formula.features, formula.coefficients, strict=True):
        if len(feature.parts) == 1 and feature.parts[0].score:  # a target encoding has its own error
            covariance[0, 0] += (
                coefficient * formula.get_column_spec(feature.parts[0].input).score_error
            ) ** 2
    z = float(ndtri((1 + DEFAULT_LEVEL) / 2))
    interval = Interval(form="logit", below=-z, above=z, bias=bias)
    if len(centre) > MAX_COVARIANCE_COLUMNS:
        return replace(interval, spread=compute_standard_errors(X - centre, covariance).mean())
    return replace(interval, covariance=covariance, centre=centre)
