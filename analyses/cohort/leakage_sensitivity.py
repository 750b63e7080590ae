"""Sensitivity analysis: refitting with the columns that were excluded as ambiguous leaks or as mostly missing."""

from collections.abc import Callable, Sequence
from copy import replace

from fitbrief.analyses.cohort.preparation import PreparedCohort
from fitbrief.analyses.core.encoder import AMBIGUOUS_LEAK
from fitbrief.analyses.core.records import caution
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.model_comparison import WEAK_SKILL_THRESHOLD

CohortFit = tuple[PreparedCohort, Evidence]


def fit_with_leakage_sensitivity(fit: Callable[[Sequence[str]], CohortFit]) -> CohortFit:
    """Fit without and, if there are any, with the ambiguously excluded columns; return the fit to report.

    `fit` takes the names of the columns to trust. The fit with them is returned only if it has signal and the fit
    without them is weak. For ambiguous leaks, a caution gives the skill of both fits.
    """
    selected_fit = prepared, evidence_without = fit(())
    ambiguous_leaks, excluded_columns = prepared.ambiguous_leaks, prepared.audit.excluded_columns
    sparse_columns = (
        []
        if evidence_without.has_signal
        else [name for name, reason in excluded_columns.items() if reason == "mostly_missing"]
    )
    if not (ambiguous_leaks or sparse_columns):
        return selected_fit
    # there was no other column
    has_no_other_predictors = any(name not in excluded_columns for name in ambiguous_leaks)
    inclusive_fit = selected_fit if has_no_other_predictors else fit([*ambiguous_leaks, *sparse_columns])
    if (
        inclusive_fit[1].has_signal
        and evidence_without.estimate_skill(evidence_without.recommended).value < WEAK_SKILL_THRESHOLD
    ):
        selected_fit = inclusive_fit
    if not ambiguous_leaks:
        return selected_fit
    finding = caution(
        "leak",
        column=ambiguous_leaks[0],
        columns=list(ambiguous_leaks),
        how=AMBIGUOUS_LEAK,
        kept=selected_fit is inclusive_fit,
        r2_with=_compute_skill(inclusive_fit[1]),
        r2_without=None if has_no_other_predictors else _compute_skill(evidence_without),
    )
    return replace(selected_fit[0], findings=[finding, *selected_fit[0].findings]), selected_fit[1]


def _compute_skill(evidence: Evidence) -> float:
    """Return the kind's skill metric of `evidence.scored`, clipped below at 0."""
    return max(evidence.evaluator.metrics[evidence.evaluator.skill_metric](evidence.scored).value, 0)
