"""Fitting and cross-validation of every procedure. The resulting Evidence is the input of every section."""

from collections.abc import Callable, Mapping
from copy import replace
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from fitbrief.analyses.core.splits import CVSplits, RowSample
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.multiple_imputation import fit_with_multiple_imputation
from fitbrief.analyses.procedures.registry import PROCEDURES
from fitbrief.analyses.procedures.training import FitError, Procedure
from fitbrief.analyses.validation.bootstrap_fits import BootstrapFits, submit_bootstrap_fits
from fitbrief.analyses.validation.evaluator import Evaluator, Kind
from fitbrief.analyses.validation.model_comparison import Cohort, ModelComparison, add_baseline_drift
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.resample import (
    CVResult,
    TaskMapper,
    find_failure,
    map_serially,
    submit_fits,
)
from fitbrief.data.errors import InputError
lazy from fitbrief.analyses.validation.decisions import Decisions


@dataclass(frozen=True)
class Evidence(ModelComparison):
    """The input of every section: the compared models, and the evaluator that scores their predictions."""

    evaluator: Evaluator = field(kw_only=True)

    @property
    def kind(self) -> Kind:
        return Kind(self.encoder, self.fitter, self.evaluator)

    @cached_property
    def decision_results(self) -> tuple[PredictionSet, Decisions | None]:
        """The out-of-fold predictions classified at the decision threshold, and the Decisions if the kind has any."""
        return self.evaluator.evaluate_decisions(self)

    @cached_property
    def _collect_bootstrap_fits(self) -> Callable[[], BootstrapFits | None]:
        return cache(submit_bootstrap_fits(self))

    def start_bootstrap_fits(self) -> Callable[[], BootstrapFits | None]:
        """Start the bootstrap refits, at the first call only, and return a function that waits for them."""
        return self._collect_bootstrap_fits

    @property
    def bootstrap_fits(self) -> BootstrapFits | None:
        """The recommended procedure's bootstrap refits; None without a signal, or if fewer than two succeeded."""
        return self._collect_bootstrap_fits()


def _validate_models(models: list[Any], cohort: Cohort, cv_splits: CVSplits) -> CVResult:
    """Return the CVResult of `models`, which holds the final model followed by the fold models.

    Raises FitError if any of them could not be fitted or applied.
    """
    if error := find_failure(models):
        raise error
    cv_result = CVResult.from_models(models[1:], cohort.train, cv_splits)
    if not np.isfinite(cv_result.scored.predicted).all():
        raise FitError("not_converged")
    if not isinstance(models[0], FormulaModel):
        # An external estimator may still reject the test rows. It is never recommended, so they cannot
        # influence model selection.
        for test_data in cohort.tests.values():
            models[0].predict(test_data.table)
    return cv_result


def build_evidence(
    cohort: Cohort,
    kind: Kind,
    extra_procedures: Mapping[str, Procedure] | None = None,
    map_tasks: TaskMapper = map_serially,
) -> Evidence:
    """Fit every procedure on all training rows and on each outer fold, and return the Evidence.

    `extra_procedures` are the user's estimators, by name. Raises InputError if one has a built-in model's
    name, or if the baseline, the prespecified model or all other models cannot be validated.
    """
    data, settings = cohort.train, kind.settings
    procedures, failure_codes = kind.fitter.select_procedures(data)
    for name in {*PROCEDURES, *procedures, *kind.fitter.comparators, "baseline"}.intersection(
        extra_procedures or ()
    ):
        raise InputError(f'"{name}" is the name of a built-in model. Give your estimator another.')
    procedures = {"baseline": kind.fitter.fit_null_model, **procedures, **(extra_procedures or {})}
    strata = kind.encoder.get_fold_strata(data.y)
    cv_splits = data.make_outer_splits(strata, data.parameter_count, settings.analysis.seed)
    if strata is not None and len(np.unique(strata[cv_splits.test_slice])) < len(np.unique(strata)):
        raise InputError(
            "One of the outcome's classes occurs only at the start of the series, so no later period can test "
            "a model for it. If the order of the rows means nothing, add --no-group."
        )
    row_sets = [data.row_indices, *(train_indices for train_indices, _ in cv_splits.splits)]
    imputing_procedures = {
        name: partial(fit_with_multiple_imputation, procedure=procedure)
        for name, procedure in procedures.items()
    }
    fits = submit_fits(data, kind.fitter, imputing_procedures, list(map(RowSample, row_sets)), map_tasks)()
    fits |= kind.fitter.fit_comparators(fits, data, row_sets)
    final = {name: models[0] for name, models in fits.items() if not isinstance(models[0], FitError)}
    validated, errors = {}, {}
    for name, models in fits.items():
        try:
            validated[name] = _validate_models(models, cohort, cv_splits)
        except FitError as reason:
            failure_codes[name] = reason.code
            if reason.message:
                errors[name] = reason.message
    if "baseline" not in validated:
        raise InputError(
            "A training fold has only one class: too few subjects have the rarer outcome to validate a model."
        )
    baseline = validated["baseline"]
    validated["baseline"] = replace(baseline, scored=add_baseline_drift(baseline.scored, kind.fitter))
    if settings.analysis.prespecified and "full" not in validated:
        raise InputError(
            f"The model as written cannot be validated ({failure_codes['full'].replace('_', ' ')}). "
            f"Give it fewer terms, or leave {'--random' if settings.random_factors else '--prespecified'} out "
            "so that a penalised model is tried."
        )
    if len(validated) == 1:
        reasons = ", ".join(
            f"{name}: {errors.get(name) or reason.replace('_', ' ')}"
            for name, reason in failure_codes.items()
        )
        raise InputError(
            f"No model could be validated ({reasons}). Use other models, fewer columns or more rows."
        )
    return Evidence(
        cohort,
        kind.fitter,
        cv_splits,
        procedures,
        final,
        validated,
        failure_codes,
        map_tasks,
        errors,
        evaluator=kind.evaluator,
    )
