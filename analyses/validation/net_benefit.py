"""Net benefit as a mean of per-row contributions, which gives a standard error and supports censored outcomes."""

import numpy as np

from fitbrief.analyses.core.options import Analysis
from fitbrief.analyses.core.records import Array, Floats, Real, Record, round_for_plot
from fitbrief.analyses.validation.metrics import SKILL_CONFIDENCE_LEVEL
from fitbrief.analyses.validation.prediction_set import PredictionSet

RISK_THRESHOLDS = np.arange(1, 100) / 100
MIN_RELATIVE_BENEFIT = 0.01  # net benefit, as a proportion of the event rate


class DecisionCurve(Record):
    risks: Array
    model: Array
    everyone: Array
    useful: tuple[Real, Real] | None  # longest threshold range that beats treat-all and treat-none


def compute_row_benefits(predictions: PredictionSet, threshold: float) -> Floats:
    """Return each row's contribution to the net benefit of treating when the predicted risk is >= `threshold`.

    A treated event counts 1, and a treated non-event minus the odds of `threshold`. `predictions.y` may
    hold pseudo-values.
    """
    return np.asarray(
        (predictions.predicted >= threshold).mean(axis=0) * (predictions.y - threshold) / (1 - threshold)
    )


def get_risk_thresholds(options: Analysis) -> Floats:
    """Return 99 evenly spaced risk thresholds across `options.thresholds`, by default from 0.01 to 0.99."""
    return np.linspace(*options.thresholds, len(RISK_THRESHOLDS)) if options.thresholds else RISK_THRESHOLDS


def compute_decision_curve(predictions: PredictionSet, options: Analysis) -> DecisionCurve:
    """Return the decision curve (Vickers and Elkin, 2006). Every section takes its curve and its verdict from here."""
    thresholds, event_rate = get_risk_thresholds(options), predictions.compute_mean(predictions.y)
    model_benefit, is_better = np.empty(len(thresholds)), np.empty(len(thresholds), bool)
    for index, threshold in enumerate(thresholds):
        treated = (predictions.predicted >= threshold).mean(axis=0)
        benefit_if_treated = (predictions.y - threshold) / (1 - threshold)
        model_benefit[index] = predictions.compute_mean(treated * benefit_if_treated)
        # Against treating nobody, then everybody: the policies differ from the model on these fractions of rows.
        is_better[index] = all(
            _is_significant_gain(
                predictions,
                treatment_difference * benefit_if_treated,
                predictions.compute_mean(np.abs(treatment_difference)),
                threshold,
                event_rate,
            )
            for treatment_difference in (treated, treated - 1)
        )
    indices = np.flatnonzero(is_better)
    longest_run = max(np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1), key=len)
    return DecisionCurve(
        risks=round_for_plot(thresholds),
        model=round_for_plot(model_benefit),
        everyone=round_for_plot((event_rate - thresholds) / (1 - thresholds)),
        useful=(thresholds[longest_run[0]], thresholds[longest_run[-1]]) if len(longest_run) > 1 else None,
    )


def _is_significant_gain(
    predictions: PredictionSet,
    row_gains: Floats,
    differing_fraction: float,
    threshold: float,
    event_rate: float,
) -> bool:
    """Return whether the mean of `row_gains` exceeds MIN_RELATIVE_BENEFIT * `event_rate` and is significant
    (one-sided, 5%).
    """
    if (gain := predictions.compute_mean(row_gains)) <= MIN_RELATIVE_BENEFIT * event_rate:
        return False
    # A few rows with equal outcomes have no sample variance, so the variance under the null is a lower bound.
    null_standard_error = np.sqrt(
        differing_fraction * threshold / (1 - threshold) / predictions.effective_row_count
    )
    return bool(
        gain
        > predictions.get_critical_value(SKILL_CONFIDENCE_LEVEL)
        * max(predictions.compute_standard_error(row_gains), null_standard_error)
    )
