"""Performance metrics with 95% confidence intervals.

Each metric is expressed as the weighted mean of per-row contributions, so its standard error follows from their
sums within subjects or PSUs. Intervals are computed on a scale that keeps them within the metric's range.
"""

from collections.abc import Callable
from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices
from fitbrief.analyses.core.weighted import compute_weighted_mean, compute_weighted_variance, select_weights
from fitbrief.analyses.validation.prediction_set import PredictionSet, RowScore

SKILL_CONFIDENCE_LEVEL = 0.9  # a two-sided 90% interval is a one-sided superiority test at 5%
RECENT_PERIOD_COUNT = 2  # the fewest that have an interval of their own

# (y, predicted, sample_weight) to per-row contributions, whose weighted mean is a concordance
ConcordanceFunction = Callable[[Floats, Floats, Floats | None], Floats]


@dataclass(frozen=True)
class Metric:
    """A function from a PredictionSet to an Estimate, with the direction in which its value is better."""

    estimator: Callable[[PredictionSet], Estimate]
    higher_is_better: bool = False
    ideal: float | None = None  # the optimum, if it is neither the maximum nor the minimum

    def to_utility(self, value: float) -> float:
        """Return `value` transformed so that higher is better: itself, its negative, or minus its distance to
        `ideal`.
        """
        return (
            -abs(value - self.ideal) if self.ideal is not None else value if self.higher_is_better else -value
        )

    def __call__(self, predictions: PredictionSet) -> Estimate:
        return self.estimator(predictions)


def extend_to_recent_periods(estimate: Estimate, metric: Metric, predictions: PredictionSet) -> Estimate:
    """Return a series' `estimate` of `metric`, with one bound moved out by its gap to the value in the last periods.

    Performance depends on the series' level, which persists, so the next period resembles the last ones more than the
    average. The bound stops at that of those periods' own interval, which keeps it within the metric's range.
    """
    assert predictions.folds is not None
    folds = predictions.folds - max(int(predictions.folds.max()) + 1 - RECENT_PERIOD_COUNT, 0)
    recent = metric(replace(predictions, folds=folds)[folds[0] >= 0])
    if (gap := recent.value - estimate.value) < 0:
        return replace(estimate, low=min(estimate.low, max(estimate.low + gap, recent.low)))
    if gap > 0:
        return replace(estimate, high=max(estimate.high, min(estimate.high + gap, recent.high)))
    return estimate


def compute_squared_error(y: Floats, predicted: Floats) -> Floats:
    return (y - predicted) ** 2


def compute_absolute_error(y: Floats, predicted: Floats) -> Floats:
    return np.abs(y - predicted)


def estimate_positive_mean(
    score_function: RowScore, predictions: PredictionSet, take_square_root: bool = False
) -> Estimate:
    """Return the mean of a non-negative `score_function`, or its square root, with a 95% interval on the log scale."""
    row_scores = predictions.compute_row_scores(score_function)
    mean = predictions.compute_mean(row_scores)
    interval_factor = (
        np.exp(
            min(predictions.get_critical_value() * predictions.compute_standard_error(row_scores) / mean, 20)
        )
        if mean > 0
        else 1.0
    )
    value, low, high = np.array([mean, mean / interval_factor, mean * interval_factor]) ** (
        0.5 if take_square_root else 1
    )
    return Estimate(value=value, low=low, high=high)


def estimate_mean(row_scores: Floats, predictions: PredictionSet) -> Estimate:
    """Return the mean of `row_scores` with a cluster-robust 95% t interval."""
    mean, half_width = (
        predictions.compute_mean(row_scores),
        predictions.get_critical_value() * predictions.compute_standard_error(row_scores),
    )
    return Estimate(value=mean, low=mean - half_width, high=mean + half_width)


def compute_wilson_interval(proportion: float, sample_size: float, z: float = 1.96) -> Estimate:
    """Return `proportion` with its Wilson score interval for `sample_size` trials and critical value `z`."""
    centre = (proportion + z * z / (2 * sample_size)) / (1 + z * z / sample_size)
    half_width = (
        z
        * np.sqrt(max(proportion * (1 - proportion), 0) / sample_size + z * z / (4 * sample_size**2))
        / (1 + z * z / sample_size)
    )
    return Estimate(
        value=proportion,
        low=min(max(centre - half_width, 0), proportion),
        high=max(min(centre + half_width, 1), proportion),
    )


def _estimate_bounded(
    value: float, standard_error: float, max_sample_size: float, predictions: PredictionSet
) -> Estimate:
    """Return `value` with a Wilson interval at the sample size that `standard_error` implies.

    That size is capped at `max_sample_size`, so the interval has positive width even at 0 and 1. There
    it is also divided by the design effect of the weights.
    """
    effective_sample_size = (
        value * (1 - value) / standard_error**2
        if standard_error > 0 and 0 < value < 1
        else max_sample_size / predictions.weighting_effect
    )
    return compute_wilson_interval(
        value, min(effective_sample_size, max_sample_size), predictions.get_critical_value()
    )


def estimate_proportion(row_scores: Floats, predictions: PredictionSet) -> Estimate:
    """Return the mean of `row_scores`, which lies in [0, 1], with a cluster-robust 95% Wilson interval."""
    return _estimate_bounded(
        predictions.compute_mean(row_scores),
        predictions.compute_standard_error(row_scores),
        predictions.row_count,
        predictions,
    )


def estimate_score_proportion(score_function: RowScore, predictions: PredictionSet) -> Estimate:
    """Return the mean of a `score_function` that takes values in [0, 1], with a cluster-robust 95% Wilson interval."""
    return estimate_proportion(predictions.compute_row_scores(score_function), predictions)


def estimate_ratio(value: float, log_standard_error: float, predictions: PredictionSet) -> Estimate:
    """Return the ratio `value` with a 95% interval, from the standard error of its logarithm."""
    interval_factor = np.exp(min(predictions.get_critical_value() * log_standard_error, 20))
    return Estimate(value=value, low=value / interval_factor, high=value * interval_factor)


def _get_fold_weight(predictions: PredictionSet, row_indices: Indices) -> float:
    """Return a fold's weight in the mean: that of its rows, or an equal share for unweighted random folds."""
    has_sampling_weights = predictions.sample_weight is not None and not predictions.has_frequencies
    if predictions.folds is None or predictions.has_block_folds or has_sampling_weights:
        return float(predictions.weights[row_indices].sum())
    return float(predictions.row_count / (predictions.folds.max() + 1))


def _score_folds(
    score_fold: Callable[[Floats, Floats, Floats | None], tuple[float, Floats] | None],
    predictions: PredictionSet,
) -> tuple[float, Floats, Floats]:
    """Return the mean over folds of a statistic, its per-row values, and each row's scale in that mean.

    `score_fold(y, predicted, sample_weight)` returns one fold's statistic and per-row values, or None to skip it.
    The arrays have shape (repeats, rows). A skipped fold's values are NaN, as is the mean if all are skipped.
    """
    statistics, fold_weights = [], []
    row_values, row_scales = np.full((2, *predictions.predicted.shape[:2]), np.nan)
    for repeat_index, rows in predictions.iter_folds():
        sample_weight = select_weights(predictions.sample_weight, rows)
        if scores := score_fold(
            predictions.y[rows], predictions.predicted[repeat_index, rows], sample_weight
        ):
            statistics.append(scores[0])
            fold_weights.append(_get_fold_weight(predictions, rows))
            row_values[repeat_index, rows] = scores[1]
            row_scales[repeat_index, rows] = fold_weights[-1] / predictions.weights[rows].sum()
    return (
        float(np.average(statistics, weights=fold_weights)) if statistics else np.nan,
        row_values,
        row_scales,
    )


def compute_fold_contributions(
    contribution_function: ConcordanceFunction, predictions: PredictionSet
) -> Floats:
    """Return per-row contributions whose weighted mean is the average of the per-fold concordances.

    `contribution_function` is evaluated in each fold of each repeat, and folds with non-finite results are
    skipped. The result has shape (rows,), and is all NaN if every fold is skipped.

    Only block folds are centred on their own concordance. A series' folds are its clusters, so that would leave no
    variance between them.
    """

    def score_fold(y: Floats, predicted: Floats, sample_weight: Floats | None) -> tuple[float, Floats] | None:
        contributions = contribution_function(y, predicted, sample_weight)
        mean = compute_weighted_mean(contributions, sample_weight)
        centre = mean if predictions.has_block_folds else 0
        return (mean, contributions - centre) if np.isfinite(contributions).all() else None

    concordance, values, row_scales = _score_folds(score_fold, predictions)
    deviations = values if predictions.has_block_folds else values - concordance
    return np.asarray(np.nan_to_num(deviations * row_scales).mean(axis=0) + concordance)


def estimate_concordance(
    contribution_function: ConcordanceFunction, predictions: PredictionSet, max_sample_size: float
) -> Estimate:
    """Return the mean per-fold concordance with a 95% Wilson interval.

    `contribution_function` gives the per-row contributions in one fold. `max_sample_size`
    caps the interval's effective sample size.
    """
    row_scores = compute_fold_contributions(contribution_function, predictions)
    value = round(predictions.compute_mean(row_scores), 12)
    if np.isnan(value) or (value == 0.5 and np.ptp(row_scores) < 1e-9):  # constant predictions
        return Estimate(value=value, low=value, high=value)
    return _estimate_bounded(
        value, predictions.compute_standard_error(row_scores), max_sample_size, predictions
    )


def estimate_skill_score(
    loss: Floats,
    reference_loss: Floats,
    predictions: PredictionSet,
    confidence_level: float = SKILL_CONFIDENCE_LEVEL,
) -> Estimate:
    """Return 1 - mean(`loss`) / mean(`reference_loss`), for per-row losses paired by row.

    The interval is computed on the log of the ratio, by the delta method. All values are NaN if the
    reference loss is 0.
    """
    mean_loss, mean_reference_loss = predictions.compute_mean(loss), predictions.compute_mean(reference_loss)
    if mean_reference_loss == 0:
        return UNDEFINED
    ratio = mean_loss / mean_reference_loss
    standard_error = (
        predictions.compute_standard_error(loss / mean_loss - reference_loss / mean_reference_loss)
        if ratio > 0
        else 0.0
    )
    interval_factor = np.exp(min(predictions.get_critical_value(confidence_level) * standard_error, 20))
    return Estimate(value=1 - ratio, low=1 - ratio * interval_factor, high=1 - ratio / interval_factor)


def estimate_r_squared(predictions: PredictionSet) -> Estimate:
    """Return R² with a 95% interval, relative to the mean outcome or, in a time series, to `naive_forecast`."""
    reference_prediction = (
        predictions.compute_mean(predictions.y)
        if predictions.naive_forecast is None
        else predictions.naive_forecast
    )
    return estimate_skill_score(
        predictions.compute_row_scores(compute_squared_error),
        (predictions.y - reference_prediction) ** 2,
        predictions,
        0.95,
    )


def _compute_placement_values(
    y: Floats, risk: Floats, sample_weight: Floats | None
) -> tuple[float, Floats, Floats] | None:
    """Return the AUC, and each row's placement value (DeLong, 1988) as a case and as a control.

    A placement value is the weighted proportion of the other class that `risk` ranks correctly against the row, with
    ties counting one half. `y` is 0 or 1, or a proportion of events. Returns None unless both classes have weight.
    """
    cases, controls = (y, 1 - y) if sample_weight is None else (sample_weight * y, sample_weight * (1 - y))
    if not (cases.any() and controls.any()):
        return None
    rank = np.unique_inverse(risk).inverse_indices
    cases_below, controls_below = (
        ((weight_by_rank.cumsum() - weight_by_rank / 2) / weight_by_rank.sum())[rank]
        for weight_by_rank in (np.bincount(rank, cases), np.bincount(rank, controls))
    )
    return float(np.sum(cases * controls_below) / cases.sum()), controls_below, 1 - cases_below


def compute_auc(y: Floats, risk: Floats, sample_weight: Floats | None = None) -> float:
    """Return the area under the ROC curve of `risk` for the binary `y`, or NaN if only one class has weight."""
    placements = _compute_placement_values(y, risk, sample_weight)
    return placements[0] if placements else np.nan


def compute_auc_contributions(y: Floats, risk: Floats, sample_weight: Floats | None = None) -> Floats:
    """Return per-row contributions whose weighted mean is the AUC of `risk`; all NaN if only one class has weight."""
    if not (placements := _compute_placement_values(y, risk, sample_weight)):
        return np.full(len(y), np.nan)
    (area, as_case, as_control), event_rate = placements, compute_weighted_mean(y, sample_weight)
    return np.asarray(
        area + y * (as_case - area) / event_rate + (1 - y) * (as_control - area) / (1 - event_rate)
    )


def compute_weighted_auc_contributions(event: Floats, risk: Floats, weights: Floats) -> Floats:
    """Return per-row contributions whose unweighted mean is the AUC of `risk` under the censoring `weights`.

    Cases are the rows with `event` = 1 by the horizon, and controls are all others, including competing
    events. The result is all NaN if either set has no weight.
    """
    contributions = compute_auc_contributions(event, risk, weights)
    if np.isnan(contributions).any():
        return contributions
    area = compute_weighted_mean(contributions, weights)
    return np.asarray(area + (contributions - area) * weights / weights.mean())


def _score_placements(y: Floats, risk: Floats, sample_weight: Floats | None) -> tuple[float, Floats] | None:
    """Return the AUC and each row's placement value in its own class; None unless both classes have weight."""
    placements = _compute_placement_values(y, risk, sample_weight)
    return placements and (placements[0], np.where(y == 1, *placements[1:]))


def estimate_auc(predictions: PredictionSet) -> Estimate:
    """Return the mean per-fold AUC with a 95% Wilson interval based on DeLong's variance.

    Folds are scored separately because risks from different fold models are not comparable. Random folds
    estimate one AUC, so their placement values are centred on the overall mean rather than on the fold's own.
    """
    y = predictions.y
    # Under the null, an AUC has the variance of a proportion from 3 n p (1 - p) rows.
    max_sample_size = 4 * predictions.row_count * compute_weighted_variance(y, predictions.frequencies)
    if predictions.has_block_folds:
        return estimate_concordance(compute_auc_contributions, predictions, max_sample_size)
    mean_area, placement_values, _ = _score_folds(_score_placements, predictions)
    if np.isnan(area := round(mean_area, 14)):
        return UNDEFINED
    deviations, event_rate = np.nan_to_num(placement_values - area), predictions.compute_mean(y)
    if area == 0.5 and np.ptp(deviations) < 1e-12:
        return Estimate(value=area, low=area, high=area)  # constant predictions
    contributions = deviations.mean(axis=0) / np.where(y == 1, event_rate, 1 - event_rate)
    return _estimate_bounded(
        area, predictions.compute_standard_error(contributions), max_sample_size, predictions
    )
