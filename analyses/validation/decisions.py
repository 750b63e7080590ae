"""Classification metrics at the decision threshold, and net benefit across thresholds."""

import numpy as np

from fitbrief.analyses.core.options import Analysis
from fitbrief.analyses.core.records import Array, Estimate, Points, Real, Record
from fitbrief.analyses.validation.curves import compute_precision_recall
from fitbrief.analyses.validation.metrics import estimate_proportion
from fitbrief.analyses.validation.net_benefit import compute_decision_curve
from fitbrief.analyses.validation.prediction_set import PredictionSet


class Screening(Record):
    prevalence: Real
    ppv: Estimate
    npv: Real


class Decisions(Record):
    threshold: Real  # for the final model, from its training rows
    sensitivity: Estimate
    specificity: Estimate
    precision: Real
    screening: Screening | None
    precision_recall: Points
    average_precision: Real
    risks: Array
    net_benefit: Array
    net_benefit_all: Array
    useful: tuple[Real, Real] | None  # longest threshold range that beats treat-all and treat-none


def estimate_sensitivity_specificity(predictions: PredictionSet) -> dict[str, Estimate]:
    """Return "sensitivity" and "specificity", each if its class has rows; empty if no threshold was applied."""
    if predictions.predicted_positive is None:
        return {}
    classes = {
        "sensitivity": (predictions.y == 1, predictions.predicted_positive),
        "specificity": (predictions.y == 0, 1 - predictions.predicted_positive),
    }
    return {
        name: estimate_proportion(correct[class_mask], predictions[class_mask])
        for name, (class_mask, correct) in classes.items()
        if class_mask.any()
    }


def compute_predictive_values(
    sensitivity: float, specificity: float, prevalence: float
) -> tuple[float, float]:
    """Return the positive and negative predictive values by Bayes' rule; NaN where a denominator is 0."""
    true_positives, false_positives = sensitivity * prevalence, (1 - specificity) * (1 - prevalence)
    false_negatives, true_negatives = prevalence - true_positives, 1 - prevalence - false_positives
    return true_positives / (true_positives + false_positives or np.nan), true_negatives / (
        true_negatives + false_negatives or np.nan
    )


def compute_decision_metrics(predictions: PredictionSet, options: Analysis, threshold: float) -> Decisions:
    """Return the classification metrics, precision-recall curve and decision curve of binary `predictions`.

    `predictions.predicted_positive` must be set; `threshold` is only recorded. If `options.prevalence` is
    given, the predictive values at that prevalence are included.
    """
    y, rates = predictions.y, estimate_sensitivity_specificity(predictions)
    sensitivity, specificity = rates["sensitivity"], rates["specificity"]
    screening = None
    if options.prevalence:
        ppv, npv = compute_predictive_values(sensitivity.value, specificity.value, options.prevalence)
        low = compute_predictive_values(sensitivity.low, specificity.low, options.prevalence)[0]
        high = compute_predictive_values(sensitivity.high, specificity.high, options.prevalence)[0]
        screening = Screening(
            prevalence=options.prevalence, ppv=Estimate(value=ppv, low=low, high=high), npv=npv
        )
    decision_curve = compute_decision_curve(predictions, options)
    curve, average_precision = compute_precision_recall(
        y, predictions.ranking_scores, predictions.sample_weight
    )
    return Decisions(
        threshold=threshold,
        sensitivity=sensitivity,
        specificity=specificity,
        precision=compute_predictive_values(
            sensitivity.value, specificity.value, predictions.compute_mean(y)
        )[0],
        screening=screening,
        precision_recall=curve,
        average_precision=average_precision,
        risks=decision_curve.risks,
        net_benefit=decision_curve.model,
        net_benefit_all=decision_curve.everyone,
        useful=decision_curve.useful,
    )
