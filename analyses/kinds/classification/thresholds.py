"""Selection of a classifier's decision threshold from its training rows only."""

from contextlib import suppress
from functools import partial

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.order_statistics import select_order_statistics, sort_with_weights
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.splits import EVENTS_PER_PARAMETER
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import FitError, Fitter, Procedure, TrainingSet
from fitbrief.analyses.validation.model_comparison import ModelComparison


def classify_out_of_fold(evidence: ModelComparison) -> tuple[float, Floats]:
    """Return the final model's threshold, and for each row the fraction of repeats in which it is classified
    positive.

    Each fold uses its own model and a threshold fitted on its own training rows. A requested cut-off needs
    no fitting, and is applied to the first repeat, as in the section on cut-offs.
    """
    if (cutoff := evidence.fitter.settings.analysis.decision_cutoff) is not None:
        return cutoff, np.asarray(evidence.scored.predicted[0] >= cutoff, float)
    data, name, splits = evidence.data, evidence.recommended, evidence.cv_splits.splits
    models = evidence.validated[name].models
    fitted = [
        (evidence.formula_models[name], data.row_indices),
        *zip(models, (train_indices for train_indices, _ in splits), strict=True),
    ]
    fit_model_threshold = partial(fit_threshold, fitter=evidence.fitter, procedure=evidence.procedures[name])
    final_threshold, *fold_thresholds = evidence.map_tasks(fit_model_threshold, data, fitted)
    fold_labels = [
        np.asarray(model.predict(data.table, test_indices) > fold_threshold, float)
        for model, fold_threshold, (_, test_indices) in zip(models, fold_thresholds, splits, strict=True)
    ]
    return final_threshold, np.asarray(evidence.cv_splits.collect_predictions(fold_labels).mean(axis=0))


def fit_threshold(
    data: Dataset, fitted: tuple[FormulaModel, Indices], fitter: Fitter, procedure: Procedure
) -> float:
    """Return the risk threshold that attains the study's specificity, raised to midway below the next event's risk.

    `fitted` is (model, training row indices). Apparent risks are optimistic, so inner-fold risks are used
    unless there are enough events per candidate parameter for the optimism to be negligible. On a large table it
    suffices that the non-events, whose risks set the threshold, far outnumber the model's coefficients.
    """
    model, row_indices = fitted
    training_set = TrainingSet(data, row_indices, fitter)
    if design_spec := model.get_shared_design():
        training_set.design_spec = design_spec
    y, apparent_risk = training_set.y, model.predict(data.table, row_indices)
    risk = apparent_risk.copy()
    non_event_count, event_count = (data.count_rows(row_indices[y == value]) for value in (0, 1))
    is_clustered = data.has_clusters and not data.survey
    subject_count = (
        count_distinct(data.groups[row_indices]) if is_clustered else data.count_people(row_indices)
    )
    effective_size, parameter_count = min(event_count, non_event_count, subject_count), data.parameter_count
    if data.is_large and not data.is_high_dimensional:
        effective_size, parameter_count = min(non_event_count, subject_count), len(model.formula.features)
    if effective_size / training_set.weighting_effect < EVENTS_PER_PARAMETER * parameter_count:
        for train_indices, test_indices in training_set.inner_splits:
            if np.ptp(y[train_indices]):
                with suppress(FitError):
                    refitted_model = model.refit(training_set, train_indices, procedure)
                    risk[test_indices] = refitted_model.predict(data.table, row_indices[test_indices])
        risk = np.where(np.isnan(risk), apparent_risk, risk)
    # Tied risks differ slightly between folds; a threshold among them must not classify them all as positive.
    weights = data.get_sample_weight(row_indices[y == 0])
    min_threshold = max(
        _compute_upper_quantile(r[y == 0], fitter.settings.analysis.specificity, weights)
        for r in (risk, apparent_risk)
    )
    detected_risks = risk[(y == 1) & (risk > min_threshold)]
    return float(
        (risk[risk < detected_risks.min()].max(initial=min_threshold) + detected_risks.min()) / 2
        if len(detected_risks)
        else min_threshold
    )


def _compute_upper_quantile(risk: Floats, level: float, sample_weight: Floats | None) -> float:
    """Return the weighted quantile of `risk` at `level`, by NumPy's method "higher"."""
    sorted_risk, weights = sort_with_weights(risk, sample_weight)
    size = len(risk) if weights is None else weights.sum()
    return float(select_order_statistics(sorted_risk, [np.ceil(level * max(size - 1, 0))], weights)[0])
