"""Intercept updating for time series: every model, including the baseline, starts from the outcome's recent level."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.core.splits import PERIOD_COUNT, get_recent_rows
from fitbrief.analyses.design.design_spec import ALL_ROWS, RowSelector
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.links import Link
from fitbrief.analyses.procedures.drift import compute_period_means, estimate_drift
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.table import Table


@dataclass(frozen=True)
class ShiftedModel:
    """A model without a formula, with `shift` added to its predictions on the link scale."""

    model: Model
    link_function: Link
    shift: float

    @property
    def terms(self) -> list[str]:
        return self.model.terms

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return the wrapped model's predictions with `shift` added on the link scale."""
        return self.link_function.invert(
            self.link_function.apply_link(self.model.predict(table, row_indices)) + self.shift
        )


def _update_level_intercepts(model: FormulaModel, training_set: TrainingSet) -> Formula:
    """Apply `update_intercept` to each class's log odds against the first, or to the expected grade index."""
    formula, probabilities = model.formula, model.predict(training_set.data.table, training_set.row_indices)
    observed_and_predicted = np.array(
        [training_set.y[:, None] == np.arange(probabilities.shape[1]), probabilities]
    )
    recent_values, overall_means = (
        observed_and_predicted[:, get_recent_rows(np.arange(len(training_set.y)))],
        observed_and_predicted.mean(axis=1) + 1e-9,
    )
    prior_weight = probabilities.shape[1]  # pseudo-rows at the overall proportions
    proportions = np.array(
        [
            overall_means,
            (recent_values.sum(axis=1) + prior_weight * overall_means)
            / (recent_values.shape[1] + prior_weight),
        ]
    )
    link_function = formula.link_function
    if formula.cutpoints:
        link_values = link_function.apply_link(link_function.to_scalar_prediction(proportions))
    else:
        odds = proportions[..., 1:] / proportions[..., :1]
        link_values = np.log(odds)
    return formula.with_coefficients(
        formula.intercepts + np.diff(link_values[0] - link_values[1], axis=0)[0], formula.coefficient_matrix
    )


def update_intercept(model: Model, training_set: TrainingSet) -> Model:
    """Return `model` with its intercept shifted so that its link-scale bias in recent rows equals that in all rows.

    For a numeric outcome, the drift of the errors is also extrapolated to the middle of the next period.
    """
    training_set = training_set.repeat_rows()
    has_levels = training_set.fitter.prediction_type == "levels"
    if not isinstance(model, FormulaModel):
        link_function = training_set.fitter.link_class(0)
        return (
            model
            if has_levels
            else ShiftedModel(model, link_function, _estimate_shift(model, link_function, training_set))
        )
    if has_levels:
        return replace(model, formula=_update_level_intercepts(model, training_set))
    shift = _estimate_shift(model, model.formula.link_function, training_set)
    return replace(model, formula=replace(model.formula, intercept=model.formula.intercept + shift))


def _estimate_shift(model: Model, link_function: Link, training_set: TrainingSet) -> float:
    """Return the change of intercept that `update_intercept` makes to a model with one prediction per row."""
    observed_and_predicted = np.array(
        [
            training_set.encoder.to_scalar_outcome(training_set.y),
            model.predict(training_set.data.table, training_set.row_indices),
        ]
    )
    recent_values, overall_means = (
        observed_and_predicted[:, get_recent_rows(np.arange(len(training_set.y)))],
        observed_and_predicted.mean(axis=1),
    )
    # One pseudo-row at the overall mean keeps a recent event proportion away from 0 and 1.
    prior_weight = float(training_set.fitter.link_class.diverges_at_zero)
    recent_means = (recent_values.sum(axis=1) + prior_weight * overall_means) / (
        recent_values.shape[1] + prior_weight
    )
    shift = float(
        np.nan_to_num(
            np.diff(link_function.apply_link(overall_means) - link_function.apply_link(recent_means))[0]
        )
    )
    if training_set.fitter.prediction_type == "number":
        means = compute_period_means(np.vstack([training_set.row_indices, observed_and_predicted]))
        observed, predicted = link_function.apply_link(
            means[1:] + prior_weight * overall_means[:, None] / recent_values.shape[1]
        )
        horizon = (recent_values.shape[1] + len(training_set.data) / PERIOD_COUNT) / 2
        shift += estimate_drift(means[0], observed - predicted).slope * horizon
    return shift
