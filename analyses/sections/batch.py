"""Batch effects: how much apparent signal comes from detection limits that identify the assay run."""

from copy import replace

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.dataset import select_subtable
from fitbrief.analyses.core.disclosure import find_safe_cut_indices
from fitbrief.analyses.core.records import Array, Estimate, Record, Result, caution, round_for_plot
from fitbrief.analyses.core.splits import CVSplits, CVStrategy
from fitbrief.analyses.design.detection_limits import (
    VaryingLimit,
    choose_common_limits,
    filter_informative_limits,
    find_varying_limits,
    infer_censoring,
)
from fitbrief.analyses.procedures.estimators import fit_boosting
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.model_results import score_predictions
from fitbrief.analyses.validation.resample import cross_validate


class DetectionLimitExample(Record):
    """The column with the most rows at an outcome-associated limit: its limits, with their row counts and
    mean outcomes.
    """

    column: str
    rows: int
    limits: Array
    counts: Array
    outcomes: Array
    alone: Estimate | None  # the skill of boosting on the limit alone, in those rows


class Batch(Result):
    varying: int
    informative_count: int = Field(validation_alias="telling", serialization_alias="telling")
    censored: bool
    metric: str
    example: DetectionLimitExample
    as_given: dict[str, Estimate]
    common: dict[str, Estimate]


def analyse_batch_effects(evidence: Evidence) -> Batch | None:
    """Compare skill with detection limits as given and censored at a common limit; None if no limit is
    associated with the outcome.
    """
    data, rule = evidence.data, evidence.settings.predictors.limits
    limits = find_varying_limits(data, data.representative_indices)
    informative_limits = filter_informative_limits(limits)
    if not informative_limits:
        return None
    metric = evidence.evaluator.skill_metric
    is_censored = bool(choose_common_limits(data, data.representative_indices, rule))
    reference_model = evidence.reference_model
    names = [name for name in (reference_model, "boosting") if name in evidence.validated]
    current_skill = {
        name: score_predictions(evidence, evidence.validated[name].scored)[metric] for name in names
    }
    alternative_results = evidence.cross_validate(
        {name: evidence.procedures[name] for name in names}, limits="as-given" if is_censored else "common"
    )
    alternative_skill = {
        name: score_predictions(evidence, result.scored)[metric]
        for name, result in alternative_results.items()
    }
    return Batch(
        findings=(caution("batch_limits", columns=len(informative_limits), censored=is_censored),),
        varying=len(limits),
        informative_count=len(informative_limits),
        censored=is_censored,
        metric=metric,
        example=_build_example(evidence, max(informative_limits, key=lambda limit: limit.rows), metric),
        as_given=alternative_skill if is_censored else current_skill,
        common=current_skill if is_censored else alternative_skill,
    )


def _build_example(evidence: Evidence, limit: VaryingLimit, metric: str) -> DetectionLimitExample:
    """Return the mean outcome at each detection limit, and the CV `metric` of boosting on the limits alone."""
    data = evidence.data
    limit_flags, x = infer_censoring(data, limit.column, data.row_indices)
    row_indices = np.flatnonzero(limit_flags < 0 if limit.floor is not None else limit_flags > 0)
    limit_indices = np.unique_inverse(x[row_indices]).inverse_indices
    weights = np.ones(len(row_indices)) if data.frequencies is None else data.frequencies[row_indices]
    counts = np.bincount(limit_indices, weights).astype(np.intp)
    # merge a limit of one or two rows into the next
    limit_indices = np.searchsorted(find_safe_cut_indices(counts.cumsum()), limit_indices)
    counts = np.bincount(limit_indices, weights).astype(np.intp)
    table = select_subtable(data.table, row_indices, [limit.column, *data.offsets])
    censored_data = replace(data.select_rows(row_indices), table=table, cv_strategy=CVStrategy())
    cv_splits = CVSplits.from_groups(
        censored_data.groups if censored_data.fold_indices is None else censored_data.fold_indices,
        evidence.encoder.get_fold_strata(censored_data.y),
        1,
        1,
        evidence.settings.analysis.seed,
    )
    fitter = evidence.fitter.with_predictors(limits="as-given")
    cv_results = (
        cross_validate(censored_data, fitter, {"alone": fit_boosting}, cv_splits, evidence.map_tasks)
        if len(cv_splits.splits) > 1
        else {}
    )
    return DetectionLimitExample(
        column=limit.column,
        rows=censored_data.row_count,
        limits=round_for_plot(np.bincount(limit_indices, weights * x[row_indices]) / counts),
        counts=round_for_plot(counts),
        outcomes=round_for_plot(
            np.bincount(limit_indices, weights * evidence.encoder.to_scalar_outcome(censored_data.y)) / counts
        ),
        alone=evidence.evaluator.metrics[metric](cv_results["alone"].scored) if cv_results else None,
    )
