"""Performance in each held-out centre or period, with a random-effects meta-analysis and its prediction interval."""

from collections.abc import Callable
from copy import replace
from typing import Literal

import numpy as np
from pydantic import Field
from scipy.special import expit, logit

from fitbrief.analyses.core.disclosure import has_min_subjects
from fitbrief.analyses.core.records import Estimate, Floats, Real, Record, Result, caution
from fitbrief.analyses.inference.meta_analysis import estimate_trend, fit_random_effects
from fitbrief.analyses.validation.block_cv import MIN_BLOCKS, BlockCVStrategy
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.prediction_set import PredictionSet

ALPHA = 0.05  # Bonferroni-corrected over the metrics
MIN_ROWS = 10
# Minimum size of a pooled centre. In smaller ones, estimate and variance are correlated, which biases the
# weights.
MIN_POOLED_ROWS, MIN_POOLED_EVENTS = (
    20,
    5,
)  # expected events, since selecting on observed events would bias the mean
LOGIT_CLIP = 0.01  # a perfect concordance has no logit
PoolingScale = Literal["plain", "log", "logit"]
Transform = Callable[[Floats], Floats]
SCALE_TRANSFORMS: dict[PoolingScale, tuple[Transform, Transform]] = {
    "plain": (np.asarray, np.asarray),
    "log": (np.log, np.exp),
    "logit": (lambda proportion: logit(np.clip(proportion, LOGIT_CLIP, 1 - LOGIT_CLIP)), expit),
}


class CentreMetrics(Record):
    name: str
    # among all the blocks, from 1
    block_number: int = Field(validation_alias="place", serialization_alias="place")
    rows: int
    events: int | None
    metrics: dict[str, Estimate]
    pooled: bool


class PooledMetric(Record):
    centres: int
    mean: Estimate
    expected: tuple[Real, Real]  # 95% prediction interval for a new centre
    p_value: Real  # of heterogeneity or, for periods, of a trend
    differs: bool


class Centres(Result):
    column: str
    forwards: bool
    blocks: int
    tested: int  # of them
    rows: int  # in those
    centres: list[CentreMetrics]  # that are large enough to be scored
    scales: dict[str, PoolingScale]  # of each metric, for pooling
    pooled: dict[str, PooledMetric]


def analyse_centres(evidence: Evidence) -> Centres | None:
    """Return per-block and pooled metrics of the recommended model, or None without block cross-validation."""
    cv_strategy, kind = evidence.data.cv_strategy, evidence.kind
    if not isinstance(cv_strategy, BlockCVStrategy):
        return None
    scales: dict[str, PoolingScale] = (
        {kind.evaluator.skill_metric: "logit"} if kind.evaluator.concordance_function else {"rmse": "log"}
    )
    scales["calibration_slope"] = "plain"
    scales |= (
        {"calibration_in_the_large": "plain"}
        if kind.fitter.likelihood_class.is_least_squares
        else {"observed_expected": "log"}
    )
    scales = {name: scale for name, scale in scales.items() if name in kind.evaluator.metrics}
    block_indices, predictions, centres, critical_values = (
        cv_strategy.block_indices[evidence.cv_splits.test_slice],
        evidence.scored,
        [],
        [],
    )
    for k in np.unique(block_indices).tolist() if evidence.has_signal else ():
        block_predictions = predictions[block_indices == k]
        if block_predictions.row_count >= MIN_ROWS and has_min_subjects(block_predictions.groups):
            # One model made all of a centre's predictions, so its standard errors need no inflation.
            block_predictions = replace(block_predictions, folds=None, has_block_folds=False)
            estimates = {name: kind.evaluator.metrics[name](block_predictions) for name in scales}
            metrics = {
                name: estimate
                for name, estimate in estimates.items()
                if np.isfinite([estimate.low, estimate.high]).all()
            }
            centres.append(
                CentreMetrics(
                    name=cv_strategy.block_names[k],
                    block_number=k + 1,
                    rows=block_predictions.row_count,
                    events=kind.encoder.count_events(block_predictions.y, block_predictions.frequencies),
                    metrics=metrics,
                    pooled=_can_pool(block_predictions, kind.evaluator.calibration_scale == "risk"),
                )
            )
            critical_values.append(block_predictions.get_critical_value())
    pooled = {
        name: result
        for name, scale in scales.items()
        if (
            result := _pool_metric(
                centres, critical_values, name, scale, cv_strategy.is_temporal, ALPHA / len(scales)
            )
        )
    }
    heterogeneous_metrics = [name for name, result in pooled.items() if result.differs]
    finding_code = "drift" if cv_strategy.is_temporal else "centres_differ"
    return Centres(
        findings=(caution(finding_code, column=cv_strategy.column, metrics=list(heterogeneous_metrics)),)
        if heterogeneous_metrics
        else (),
        column=cv_strategy.column,
        forwards=cv_strategy.is_temporal,
        blocks=len(cv_strategy.block_names),
        tested=len(np.unique(block_indices)),
        rows=predictions.row_count,
        centres=centres,
        scales=scales,
        pooled={name: result for name, result in pooled.items() if result.centres >= MIN_BLOCKS},
    )


def _can_pool(predictions: PredictionSet, is_risk: bool) -> bool:
    """Return whether a centre has enough rows and, if `is_risk`, expected events and non-events for pooling."""
    if predictions.row_count < MIN_POOLED_ROWS or not is_risk:
        return predictions.row_count >= MIN_POOLED_ROWS
    expected_events = predictions.sum_rows(predictions.predicted[0])
    return min(expected_events, predictions.row_count - expected_events) >= MIN_POOLED_EVENTS


def _pool_metric(
    centres: list[CentreMetrics],
    critical_values: list[float],
    metric_name: str,
    scale: PoolingScale,
    is_temporal: bool,
    alpha: float,
) -> PooledMetric | None:
    """Return the meta-analysis of `metric_name` over `centres` on `scale`, or None if too few can be pooled."""
    transform, inverse_transform = SCALE_TRANSFORMS[scale]
    transformed_estimates = [
        (*transform(np.array([estimate.value, estimate.low, estimate.high])), critical_value)
        for centre, critical_value in zip(centres, critical_values, strict=True)
        if centre.pooled and (estimate := centre.metrics.get(metric_name)) and estimate.low < estimate.high
    ]
    if len(transformed_estimates) < (
        MIN_BLOCKS if is_temporal else 2
    ):  # two allow a test, but no prediction interval
        return None
    values, low, high, critical_value = np.transpose(transformed_estimates)
    variances = np.maximum(np.maximum(high - values, values - low) / critical_value, 1e-12) ** 2
    pooled = fit_random_effects(values, variances)
    # A centre is excluded from its own model's training rows, which amplifies its random deviation by k / (k -
    # 1).
    adjusted_pooled = fit_random_effects(values, variances * (len(values) / (len(values) - 1)) ** 2)
    p_value = estimate_trend(values, variances)[1] if is_temporal else adjusted_pooled.p_value
    offsets = np.array(
        [
            0,
            -pooled.half_width,
            pooled.half_width,
            -pooled.prediction_half_width,
            pooled.prediction_half_width,
        ]
    )
    mean, mean_low, mean_high, *prediction_bounds = inverse_transform(pooled.mean + offsets).tolist()
    return PooledMetric(
        centres=len(values),
        mean=Estimate(value=mean, low=mean_low, high=mean_high),
        expected=(prediction_bounds[0], prediction_bounds[1]),
        p_value=p_value,
        differs=p_value < alpha,
    )
