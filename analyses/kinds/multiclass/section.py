"""The confusion matrix, and one-vs-rest performance for each class."""

import numpy as np

from fitbrief.analyses.core.records import UNDEFINED, Array, Estimate, Result, note, round_for_plot
from fitbrief.analyses.kinds.categorical_base import (
    LevelContrast,
    compute_confusion_matrix,
    is_top_prediction,
)
from fitbrief.analyses.kinds.multiclass.kind import MulticlassEncoder
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.metrics import estimate_proportion

RARE_CLASS_ROWS = 25  # with fewer rows, a class's sensitivity has a margin of error above 20 points


class ClassPerformance(LevelContrast):
    """One-vs-rest performance when each row is assigned its most probable class."""

    sensitivity: Estimate
    specificity: Estimate
    precision: Estimate


class MulticlassResult(Result):
    confusion: Array  # true class x most probable class
    classes: list[ClassPerformance]
    # over all training rows, including a time series' initial rows that are never tested
    counts: tuple[int, ...] = ()


def analyse_classes(evidence: Evidence) -> MulticlassResult | None:
    """Compute the out-of-fold confusion matrix and per-class metrics. Return None for other kinds."""
    if not isinstance(evidence.encoder, MulticlassEncoder):
        return None
    predictions, levels, classes = evidence.scored, evidence.encoder.levels, []
    is_correct, predicted_classes = (
        predictions.compute_row_scores(is_top_prediction),
        predictions.predicted.argmax(axis=-1),
    )

    def estimate_rate(row_scores: np.ndarray, row_mask: np.ndarray) -> Estimate:
        return (
            estimate_proportion(row_scores[row_mask], predictions[row_mask]) if row_mask.any() else UNDEFINED
        )

    def estimate_precision(class_mask: np.ndarray, assignment_rates: np.ndarray) -> Estimate:
        """Weight each row by the fraction of repeats that assigned it to the class, as in the confusion matrix."""
        if not (row_mask := assignment_rates > 0).any():
            return UNDEFINED
        value = np.average(class_mask, weights=assignment_rates * predictions.weights)
        return estimate_rate(
            value
            + (class_mask - value)
            * assignment_rates
            / predictions[row_mask].compute_mean(assignment_rates[row_mask]),
            row_mask,
        )

    for k, level in enumerate(levels):
        class_mask = predictions.y == k
        classes.append(
            ClassPerformance(
                **dict(LevelContrast.from_level_mask(level, np.arange(len(levels)) == k, evidence)),
                sensitivity=estimate_rate(is_correct, class_mask),
                specificity=estimate_rate((predicted_classes != k).mean(axis=0), ~class_mask),
                precision=estimate_precision(class_mask, (predicted_classes == k).mean(axis=0)),
            )
        )
    rare_levels = [class_mask.level for class_mask in classes if class_mask.rows < RARE_CLASS_ROWS]
    return MulticlassResult(
        findings=(note("rare_classes", levels=list(rare_levels), fewer_than=RARE_CLASS_ROWS),)
        * bool(rare_levels),
        confusion=round_for_plot(compute_confusion_matrix(predictions)),
        classes=classes,
        counts=tuple(evidence.data.count_rows(evidence.data.y == k) for k in range(len(levels))),
    )
