"""Base encoder, fitter and evaluator for continuous outcomes (regression and dose)."""

from functools import partial
from typing import ClassVar

import numpy as np

from fitbrief.analyses.core.encoder import Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices, Points
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.weighted import compute_weighted_variance
from fitbrief.analyses.inference.sample_size import (
    DEFAULT_R2_FRACTION,
    compute_continuous_sample_sizes,
    compute_mean_sample_size,
)
from fitbrief.analyses.kinds.default_fitter import DefaultFitter
from fitbrief.analyses.kinds.leakage import detect_numeric_leak
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.validation.calibration import (
    Calibration,
    compute_calibration,
    fit_calibration_line,
    has_varying_predictions,
)
from fitbrief.analyses.validation.evaluator import Evaluator
from fitbrief.analyses.validation.metrics import (
    Metric,
    compute_absolute_error,
    compute_squared_error,
    estimate_mean,
    estimate_positive_mean,
    estimate_r_squared,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.column_heuristics import has_category_codes
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table, normalise_name

MAX_CLASS_CODES = 3  # a numeric outcome with at most this many values is treated as categorical


def _estimate_calibration_slope(predictions: PredictionSet) -> Estimate:
    return (
        fit_calibration_line(predictions, Gaussian, predictions.predicted)[1]
        if has_varying_predictions(predictions)
        else UNDEFINED
    )


CONTINUOUS_METRICS = {
    "rmse": Metric(partial(estimate_positive_mean, compute_squared_error, take_square_root=True)),
    "mae": Metric(partial(estimate_positive_mean, compute_absolute_error)),
    "r2": Metric(estimate_r_squared, higher_is_better=True),
    "calibration_slope": Metric(_estimate_calibration_slope, ideal=1),
    "calibration_in_the_large": Metric(
        lambda predictions: estimate_mean(predictions.compute_row_scores(np.subtract), predictions), ideal=0
    ),
}


class ContinuousEncoder(Encoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        outcome, column = study.outcome, table.get_column(study.outcome.column)
        values = table[column.name][row_indices]
        is_declared_numeric = normalise_name(column.name) in map(normalise_name, study.data.numeric)
        has_codes = has_category_codes(column, values) and not is_declared_numeric
        has_labels = outcome.positive or outcome.negative or column.levels or has_codes
        return not has_labels and len(np.unique(values)) > MAX_CLASS_CODES

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        if (column := table.get_column(study.outcome.column)).levels:
            raise InputError(
                f'The outcome "{column.name}" holds labels such as "{column.levels[0]}", not numbers. '
                f'If the labels are stray words, add --numeric "{column.name}".'
            )
        return OutcomeCoding()

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        return detect_numeric_leak(x, y, is_label)


class ContinuousFitter(DefaultFitter):
    likelihood_class = Gaussian
    prediction_type = "number"


class ContinuousEvaluator(Evaluator):
    path_metric = "mae"
    skill_metric = "r2"
    subgroup_metrics: ClassVar[tuple[str, ...]] = ("mae",)

    def compute_required_sample_sizes(
        self, evidence: ModelComparison, parameter_count: int
    ) -> tuple[float, dict[str, int]]:
        validated_r2 = estimate_r_squared(evidence.scored).value
        r2 = min(validated_r2, 0.999) if evidence.has_signal and validated_r2 > 0 else DEFAULT_R2_FRACTION
        required_rows, mean = (
            compute_continuous_sample_sizes(parameter_count, r2),
            estimate_mean(evidence.scored.y, evidence.scored),
        )
        # The criterion of relative precision is undefined for a mean of zero, as in a centred outcome.
        if not mean.low <= 0 <= mean.high:
            data = evidence.data
            variance = (
                compute_weighted_variance(data.y, data.sample_weight) * data.row_count / (data.row_count - 1)
            )
            required_rows["mean"] = compute_mean_sample_size(parameter_count, r2, mean.value, variance**0.5)
        return r2, required_rows

    def compute_path_metric(
        self, y: Floats, predicted: Floats, sample_weight: Floats | None = None
    ) -> Floats:
        return np.asarray(np.average(compute_absolute_error(y, predicted), axis=1, weights=sample_weight))

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        return compute_calibration(predictions, Gaussian, predictions.predicted, estimate_mean)

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        scores = {name: self.metrics[name](predictions) for name in self.subgroup_metrics}
        return scores | {
            "bias": estimate_mean(
                predictions.compute_row_scores(lambda y, predicted: predicted - y), predictions
            )
        }

    def compute_summary_plot(self, predictions: PredictionSet) -> tuple[Points, Floats]:
        return Points.from_rows(
            predictions.predicted[0], predictions.y, predictions.representative_indices
        ), np.empty(0)
