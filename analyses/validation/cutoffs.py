"""Diagnostic accuracy at a cut-off, and the cut-off that maximises Youden's index."""

import math
from copy import replace
from dataclasses import dataclass

import numpy as np
lazy from sklearn.metrics import confusion_matrix_at_thresholds

from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, is_small_cell
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices, Record
from fitbrief.analyses.validation.metrics import compute_auc, estimate_proportion, estimate_ratio
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.arrays import Mask

MIN_CUTOFF_DIGITS, MAX_CUTOFF_DIGITS = 4, 17  # significant digits; 17 identify any float


@dataclass(frozen=True)
class CutoffRule:
    """A row is positive at or above `value`, or at or below it if `is_low_positive`."""

    value: float
    is_low_positive: bool = False

    def classify(self, scores: Floats) -> Mask:
        """Return the mask of positive `scores`: at or above the cut-off, or at or below it if `is_low_positive`."""
        return scores <= self.value if self.is_low_positive else scores >= self.value


class Accuracy(Record):
    """A two-by-two table of unweighted row counts, with weighted measures. A suppressed count is None."""

    true_positives: int | None
    false_negatives: int | None
    false_positives: int | None
    true_negatives: int | None
    sensitivity: Estimate
    specificity: Estimate
    ppv: Estimate
    npv: Estimate
    positive_likelihood_ratio: Estimate
    negative_likelihood_ratio: Estimate


def detect_low_positive(y: Floats, scores: Floats, sample_weight: Floats | None) -> bool:
    """Return whether events tend to have lower `scores`, that is, whether the AUC is below 0.5."""
    return bool(compute_auc(y, scores, sample_weight) < 0.5)


def fit_youden_rule(
    y: Floats, scores: Floats, sample_weight: Floats | None, is_direction_known: bool
) -> CutoffRule:
    """Return the rule with the largest sensitivity + specificity; among ties, the most sensitive.

    The cut-off is midway between adjacent scores, as in pROC. High scores are positive if `is_direction_known`.
    If `y` or `scores` is constant, the cut-off is infinite and no row is positive.
    """
    if not (len(y) and np.ptp(y) and np.ptp(scores)):
        return CutoffRule(math.inf)
    is_low_positive = not is_direction_known and detect_low_positive(y, scores, sample_weight)
    sign = -1 if is_low_positive else 1
    _, false_positives, _, true_positives, thresholds = confusion_matrix_at_thresholds(
        y, sign * scores, sample_weight=sample_weight
    )
    youden_indices = (true_positives / true_positives[-1] - false_positives / false_positives[-1])[:-1]
    index = np.flatnonzero(youden_indices >= youden_indices.max() - 1e-12)[-1]
    return CutoffRule(sign * _round_midpoint(thresholds[index + 1], thresholds[index]), is_low_positive)


def _round_midpoint(low: float, high: float) -> float:
    """Return the midpoint of `low` and `high`, with the fewest digits that keep it strictly between them."""
    candidates = (
        float(f"{(low + high) / 2:.{digits}g}") for digits in range(MIN_CUTOFF_DIGITS, MAX_CUTOFF_DIGITS + 1)
    )
    return next((value for value in candidates if low < value < high), float(high))


def _separate_small_counts(predictions: PredictionSet) -> tuple[PredictionSet, Indices]:
    """Return equivalent `predictions` in which no row stands for a cell that is too small, and each row's source.

    Disclosure rules count and reclassify rows, so under frequencies a row gives up subjects to rows of their own.
    """
    row_indices = np.arange(len(predictions.y))
    if (frequencies := predictions.frequencies) is None:
        return predictions, row_indices
    separated_counts = np.minimum(frequencies - 1, MIN_CELL_SIZE - 1).astype(np.intp)
    row_indices = np.r_[row_indices.repeat(separated_counts), row_indices]
    weights = np.r_[np.ones(separated_counts.sum()), frequencies - separated_counts]
    groups = predictions.groups[row_indices] if predictions.has_clusters else np.arange(len(row_indices))
    return replace(predictions[row_indices], groups=groups, sample_weight=weights), row_indices


def estimate_accuracy(predictions: PredictionSet, is_positive: Mask) -> Accuracy:
    """Return the accuracy of the classification `is_positive`, under the sampling design of `predictions`."""
    predictions, row_indices = _separate_small_counts(predictions)
    is_event, is_positive = predictions.y == 1, is_positive[row_indices]
    is_correct, counts = is_positive == is_event, []
    for class_mask in (is_event, ~is_event):
        cells = [np.flatnonzero(class_mask & is_correct), np.flatnonzero(class_mask & ~is_correct)]
        is_small = [is_small_cell(predictions.person_indices[cell]) for cell in cells]
        # A rate and its class total would restore a suppressed count. Reclassifying one row makes counts of
        # 1 and 2 indistinguishable, and does so in the direction that never overstates accuracy.
        if len(cells[0]) == MIN_CELL_SIZE - 1 or (len(cells[0]) and len(cells[1]) == 1):
            is_correct[cells[0][0]] = False
        counts += [
            None if is_suppressed else predictions.count_rows(class_mask & mask)
            for mask, is_suppressed in zip((is_correct, ~is_correct), is_small, strict=True)
        ]
    is_positive = is_correct == is_event

    def estimate_correct_rate(mask: Mask) -> Estimate:
        return (
            estimate_proportion(is_correct[mask].astype(float), predictions[mask])
            if mask.any()
            else UNDEFINED
        )

    return Accuracy(
        true_positives=counts[0],
        false_negatives=counts[1],
        true_negatives=counts[2],
        false_positives=counts[3],
        sensitivity=estimate_correct_rate(is_event),
        specificity=estimate_correct_rate(~is_event),
        ppv=estimate_correct_rate(is_positive),
        npv=estimate_correct_rate(~is_positive),
        positive_likelihood_ratio=_estimate_likelihood_ratio(predictions, is_positive),
        negative_likelihood_ratio=_estimate_likelihood_ratio(predictions, ~is_positive),
    )


def _estimate_likelihood_ratio(predictions: PredictionSet, has_result: Mask) -> Estimate:
    """Return P(result | event) / P(result | no event), with a linearised interval on the log scale.

    For independent, unweighted rows the variance is that of Simel, Samsa and Matchar (1991). If either
    probability is 0, the ratio is UNDEFINED.
    """
    is_event = predictions.y == 1
    indicators = np.array([has_result & is_event, is_event, has_result & ~is_event, ~is_event], float)
    means = np.array([predictions.compute_mean(indicator) for indicator in indicators])
    if not means.all():
        return UNDEFINED
    exponents = np.array([1, -1, -1, 1])
    log_standard_error = predictions.compute_standard_error((exponents / means) @ indicators)
    return estimate_ratio(float(np.prod(means**exponents)), log_standard_error, predictions)
