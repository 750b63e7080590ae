"""Plot data: predicted against observed, and the ROC and precision-recall curves."""

import numpy as np

from fitbrief.analyses.core.disclosure import find_safe_cut_indices
from fitbrief.analyses.core.records import (
    Floats,
    Indices,
    Points,
    Real,
    Record,
    make_even_indices,
    round_for_plot,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet

MAX_CURVE_POINTS = 250


class Scatter(Record):
    points: Points  # predicted, actual
    mae: Real

    @classmethod
    def from_predictions(cls, predictions: PredictionSet, evidence: ModelComparison) -> Scatter:
        y = evidence.encoder.to_scalar_outcome(predictions.y)
        return cls(
            points=Points.from_rows(predictions.predicted[0], y, predictions.representative_indices),
            mae=predictions.compute_mean(np.abs(y - predictions.predicted)),
        )


class TrainTestScatter(Record):
    apparent: Scatter
    cross_validated: Scatter | None
    holdout: Scatter | None


def make_train_test_scatter(evidence: ModelComparison, name: str) -> TrainTestScatter | None:
    """Return predicted against observed for model `name`: apparent, and on the holdout or else cross-validated.

    Returns None if the model does not predict a number, or has no test predictions.
    """
    holdout = evidence.cohort.tests.get("holdout")
    if evidence.fitter.prediction_type != "number" or (holdout is None and name not in evidence.validated):
        return None
    return TrainTestScatter(
        apparent=Scatter.from_predictions(evidence.predict_final(name, evidence.data), evidence),
        cross_validated=Scatter.from_predictions(evidence.validated[name].scored, evidence)
        if holdout is None
        else None,
        holdout=None
        if holdout is None
        else Scatter.from_predictions(evidence.predict_final(name, holdout), evidence),
    )


def _count_positives(y: Floats, risk: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats, Indices]:
    """Return the weight of true and of false positives at each distinct `risk`, descending, and the indices to plot.

    The plotted thresholds are spaced by rows, whatever their weights, so that no step discloses one row's outcome.
    """
    ranks, weights = np.unique(risk).searchsorted(risk), 1 if sample_weight is None else sample_weight
    true_positives, false_positives = (np.bincount(ranks, weights * x)[::-1].cumsum() for x in (y, 1 - y))
    row_counts = np.bincount(ranks)[::-1].cumsum()
    plotted_indices = make_even_indices(len(row_counts), MAX_CURVE_POINTS)
    return (
        true_positives,
        false_positives,
        plotted_indices[find_safe_cut_indices(row_counts[plotted_indices])],
    )


def compute_roc_curve(y: Floats, risk: Floats, sample_weight: Floats | None = None) -> Points:
    """Return the ROC curve of `risk` for the binary `y`, thinned for plotting: false positive rate on x, true on y."""
    true_positives, false_positives, plotted_indices = _count_positives(y, risk, sample_weight)
    x, y = (
        round_for_plot(np.r_[0, counts[plotted_indices] / counts[-1]])
        for counts in (false_positives, true_positives)
    )
    return Points(x=x, y=y)


def compute_precision_recall(
    y: Floats, risk: Floats, sample_weight: Floats | None = None
) -> tuple[Points, float]:
    """Return the precision-recall curve of `risk` for the binary `y`, thinned for plotting, and the average
    precision.
    """
    true_positives, false_positives, plotted_indices = _count_positives(y, risk, sample_weight)
    recall, precision = (
        true_positives / true_positives[-1],
        true_positives / (true_positives + false_positives),
    )
    curve = Points(x=round_for_plot(recall[plotted_indices]), y=round_for_plot(precision[plotted_indices]))
    return curve, float(np.diff(recall, prepend=0) @ precision)
