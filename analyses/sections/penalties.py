"""Tuning curves and coefficient paths of ridge, lasso and the elastic net."""

import numpy as np

from fitbrief.analyses.core.records import (
    Array,
    Floats,
    Real,
    Record,
    Result,
    make_even_indices,
    round_for_plot,
)
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.procedures.penalised import L1_RATIOS, PenalisedModel
from fitbrief.analyses.validation.curves import TrainTestScatter, make_train_test_scatter
from fitbrief.analyses.validation.evidence import Evidence

PATH_POINT_COUNT = 34
MAX_PATHS = 500
LABELLED_PATH_COUNT = 5


class Tuning(Record):
    penalties: Array
    loss: Array
    error: Array
    chosen: Real
    at_edge: bool  # the weakest penalty tried was the best
    coefficients: int
    zeros: int
    path_penalties: Array
    paths: Array  # per standard deviation; the largest at the chosen penalty first
    named: list[Feature]  # of the first paths


class Penalties(Result):
    tunings: dict[str, Tuning]
    best: str
    fit: TrainTestScatter | None


def analyse_penalties(evidence: Evidence) -> Penalties | None:
    """Return the tuning curve and coefficient paths of each validated penalised model, or None if there is none."""
    models = {
        name: evidence.get_model(name, PenalisedModel) for name in evidence.validated if name in L1_RATIOS
    }
    if not models:
        return None
    sample = evidence.data.sample
    X, sample_weight = evidence.training_set.design_spec.encode(sample.table), sample.sample_weight
    deviations = X - np.average(X, axis=0, weights=sample_weight)
    column_std = np.sqrt(np.average(deviations**2, axis=0, weights=sample_weight))
    best = min(models, key=lambda name: evidence.mean_losses[name])
    tunings = {
        name: _summarise_tuning(model, column_std, evidence.training_set.screened_column_count)
        for name, model in models.items()
    }
    return Penalties(tunings=tunings, best=best, fit=make_train_test_scatter(evidence, best))


def _summarise_tuning(model: PenalisedModel, column_std: Floats, screened_count: int | None) -> Tuning:
    """Return a penalised model's tuning curve and its `MAX_PATHS` largest standardised coefficient paths."""
    cv = model.tuning
    converged_indices = np.flatnonzero(cv.converged)
    # Multinomial coefficients of a column are penalised as a group, and are plotted as their Euclidean norm.
    coef = cv.coefficients if cv.coefficients.ndim == 2 else np.linalg.norm(cv.coefficients, axis=2)
    standardised_coef = coef * column_std
    magnitudes = np.abs(standardised_coef)
    order = np.lexsort((-magnitudes[converged_indices].max(axis=0), -magnitudes[model.selected_index]))[
        :MAX_PATHS
    ]
    order = order[magnitudes[:, order].any(axis=0)]
    plotted_indices = np.union1d(
        converged_indices[make_even_indices(len(converged_indices), PATH_POINT_COUNT)], [model.selected_index]
    )
    nonzero_count = int(np.count_nonzero(coef[model.selected_index]))
    # the design also has the inner folds' columns
    coefficient_count = max(min(len(column_std), screened_count or len(column_std)), nonzero_count)
    return Tuning(
        penalties=round_for_plot(cv.penalties[converged_indices]),
        loss=round_for_plot(cv.cv_loss[converged_indices]),
        error=round_for_plot(cv.cv_se[converged_indices]),
        chosen=cv.penalties[model.selected_index],
        at_edge=model.selected_index == converged_indices[-1],
        coefficients=coefficient_count,
        zeros=coefficient_count - nonzero_count,
        path_penalties=round_for_plot(cv.penalties[plotted_indices]),
        paths=round_for_plot(standardised_coef[np.ix_(plotted_indices, order)].T),
        named=[
            model.design_spec.features[j]
            for j in order[:LABELLED_PATH_COUNT]
            if magnitudes[model.selected_index, j] > 0
        ],
    )
