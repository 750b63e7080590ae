"""Refits of the recommended procedure on bootstrap samples, which the stability and shapes sections share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fitbrief.analyses.core.records import Indices
from fitbrief.analyses.core.splits import RowSample
from fitbrief.analyses.design.design_fit import count_coefficients
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.models import FormulaModel, require_formula_model
from fitbrief.analyses.procedures.training import Procedure, TrainingSet
from fitbrief.analyses.solvers.additive.selection import MAX_SEARCH_ROWS
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.resample import find_failure, submit_fits

# Each resample of a model that searches for shapes is a search, and its bands need only a variance.
SHAPE_SEARCH_RESAMPLE_COUNTS = {200: 50, 100: 30, 50: 20, 20: 12}


def _fit_formula_only(training_set: TrainingSet, procedure: Procedure) -> FormulaModel:
    """Run `procedure` on `training_set`, and return a model that keeps only the fitted formula."""
    return FormulaModel(require_formula_model(procedure(training_set)).formula)


def choose_resample_count(row_count: int, parameter_count: int) -> int:
    """Return the default number of bootstrap resamples, from 200 down to 20 as the design matrix grows."""
    cell_count = row_count * parameter_count
    return (
        200 if cell_count <= 2000 else 100 if cell_count <= 100_000 else 50 if cell_count <= 2_000_000 else 20
    )


@dataclass(frozen=True)
class BootstrapFits:
    formulas: dict[str, list[Formula]]  # by procedure, from the samples on which none failed
    selector: str | None
    failed_count: int
    row_count: int
    sample_indices: list[int]  # of each formula, in the sequence that `draw_bootstrap_samples` returns


def make_half_samples(folds: Indices) -> list[Indices]:
    """Return the row indices of two pairs of complementary samples, each with about half of the `folds`."""
    masks = (folds % 2 == 0, 2 * folds <= folds.max())
    return [np.flatnonzero(half) for mask in masks for half in (mask, ~mask)]


def _collect_start_models(evidence: ModelComparison, name: str) -> list[Any]:
    """Return the models of procedure `name` that bootstrap samples may start from; one that failed is a FitError.

    Training folds share most rows, so their searches vary far less than those of new samples. Those of half samples
    vary as much, so they are added if the bootstrap does not search, unless the folds' searches sampled their rows.
    """
    data, models, cv_splits = evidence.data, evidence.validated[name].models, evidence.cv_splits
    if (
        not (evidence.formula_models[name].reuses_searches and data.is_large)
        or len(data) > 2 * MAX_SEARCH_ROWS
    ):
        return models
    test_indices = data.row_indices[cv_splits.test_slice]
    samples = [RowSample(test_indices[half]) for half in make_half_samples(cv_splits.folds[0])]
    fits = submit_fits(
        data, evidence.fitter, {name: evidence.procedures[name]}, samples, evidence.map_tasks
    )()
    return [*models, *fits[name]]


def submit_bootstrap_fits(evidence: ModelComparison) -> Callable[[], BootstrapFits | None]:
    """Start refitting the recommended procedure on bootstrap samples, and return a function that waits for them.

    If that procedure selects no terms, forward selection is refitted too.
    """
    data, options, name = evidence.data, evidence.settings.analysis, evidence.recommended
    model = evidence.formula_models[name]
    # A small table's samples repeat the whole search or tuning, whose cost grows with the classes too.
    predictor_count = 1 if data.is_large else evidence.training_set.likelihood.predictor_count
    resample_count = choose_resample_count(
        len(data), count_coefficients(data, evidence.settings) * predictor_count
    )
    if model.searches_shapes:
        resample_count = SHAPE_SEARCH_RESAMPLE_COUNTS[resample_count]
    resample_count = resample_count if options.bootstraps is None else options.bootstraps
    if not evidence.has_signal or resample_count < 2:
        return lambda: None
    selector = name if model.selects_terms else "forward" if "forward" in evidence.validated else None
    procedures = {
        procedure_name: partial(
            _fit_formula_only,
            procedure=evidence.formula_models[procedure_name].make_bootstrap_procedure(
                evidence.procedures[procedure_name], _collect_start_models(evidence, procedure_name)
            ),
        )
        for procedure_name in dict.fromkeys((name, selector))
        if procedure_name
    }
    source_indices = (
        evidence.cv_splits.splits[-1 if data.cv_strategy.is_time_series else 0][0]
        if evidence.cv_splits.is_subsampled
        else data.row_indices
    )
    bootstrap_data, samples = data.draw_bootstrap_samples(source_indices, resample_count, options.seed)
    wait_for_fits = submit_fits(bootstrap_data, evidence.fitter, procedures, samples, evidence.map_tasks)

    def collect_fits() -> BootstrapFits | None:
        fits = wait_for_fits()
        successful_indices = [
            k for k in range(resample_count) if not find_failure([models[k] for models in fits.values()])
        ]
        formulas = {
            procedure_name: [models[k].formula for k in successful_indices]
            for procedure_name, models in fits.items()
        }
        return (
            BootstrapFits(
                formulas,
                selector,
                resample_count - len(successful_indices),
                data.count_rows(source_indices),
                successful_indices,
            )
            if len(successful_indices) > 1
            else None
        )

    return collect_fits
