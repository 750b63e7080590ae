"""Least-squares regression for continuous outcomes."""

from copy import replace
from typing import ClassVar

from fitbrief.analyses.core.records import Floats, Points
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import DesignSpec
from fitbrief.analyses.kinds.continuous_base import CONTINUOUS_METRICS, ContinuousEvaluator, ContinuousFitter
from fitbrief.analyses.kinds.regression.bounds import OutcomeBounds, find_bounds
from fitbrief.analyses.kinds.regression.findings import report_computed_outcome, report_outcome_distribution
from fitbrief.analyses.kinds.regression.log_choice import undo_harmful_logs
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.validation.metrics import Metric, compute_absolute_error, compute_squared_error
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_intervals import fit_error_interval
from fitbrief.analyses.validation.prediction_set import PredictionSet


def _find_training_bounds(training_set: TrainingSet) -> OutcomeBounds:
    """Return the bounds of the distinct rows: a bootstrap's copies must not count as a point mass."""
    data = training_set.data
    frequencies = select_weights(data.frequencies, training_set.row_indices)
    groups = data.groups[training_set.row_indices]
    return find_bounds(training_set.y, groups, data.cv_strategy.is_time_series, frequencies)


class RegressionFitter(ContinuousFitter):
    link = "identity"

    def revise_design(self, design_spec: DesignSpec, training_set: TrainingSet) -> DesignSpec:
        is_automatic = self.settings.predictors.transform == "auto"
        return undo_harmful_logs(design_spec, training_set) if is_automatic else design_spec

    def adjust_predictions(self, model: Model, training_set: TrainingSet) -> Model:
        if not isinstance(model, FormulaModel):
            return model
        return replace(model, formula=_find_training_bounds(training_set).clip_formula(model.formula))

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_squared_error(y, predicted)


class RegressionEvaluator(ContinuousEvaluator):
    section_findings: ClassVar = {
        "comparison": report_computed_outcome,
        "diagnostics": report_outcome_distribution,
    }

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        interval = fit_error_interval(evidence.validated[model_name].scored, force_relative=False)
        bounds = _find_training_bounds(evidence.training_set)
        return replace(interval, floor=bounds.floor, ceiling=bounds.ceiling)

    @property
    def metrics(self) -> dict[str, Metric]:
        return CONTINUOUS_METRICS

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        return {"mae": predictions.compute_row_scores(compute_absolute_error)}

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return Points.from_rows(
            predictions.predicted[0],
            predictions.y - predictions.predicted[0],
            predictions.representative_indices,
        )
