"""Comparison of two reports' results."""

from collections.abc import Callable
from copy import replace
from typing import Literal

from fitbrief.analyses.cohort.value_anomalies import mask_missing_codes
from fitbrief.analyses.core.records import Estimate
from fitbrief.analyses.report_diff import comparison
from fitbrief.analyses.report_diff.changes import BaselineReport, ReportChanges
from fitbrief.analyses.report_diff.prediction_shift import measure_shift
from fitbrief.data.table import Table
from fitbrief.reports.builds.cache_keys import hash_values
from fitbrief.templates.points_card import PointsCard
from fitbrief.templates.results import Results
from fitbrief.templates.view import View


def collect_metrics(results: Results) -> dict[str, Estimate]:
    """Return the headline metrics of page one, followed by all metrics of the recommended model."""
    if results.effect:
        return results.model.metrics
    return (
        View.from_results(results).wording.select_headline_metrics(results.model.metrics)
        | results.model.metrics
    )


def compare_results(
    old: Results, new: Results, load_table: Callable[[], Table] | None = None
) -> ReportChanges:
    """Return the changes from `old` to `new`, with the shift in predictions if the reports are comparable.

    `load_table` returns the table of `new`, on which the shift is measured. A stored report has no table: its
    stored shift is reused if that was measured against the same baseline.
    """
    changes, baseline_identity = (
        comparison.compare_reports(_make_snapshot(old), _make_snapshot(new)),
        _make_baseline_identity(old),
    )
    stored_changes = new.presentation.changes
    if new.effect or not changes.comparable:
        shift = None
    elif stored_changes and stored_changes.earlier == baseline_identity:
        shift = stored_changes.shift  # it was measured on the real rows
    else:
        formulas_differ = old.model.formula != new.model.formula
        table = mask_missing_codes(load_table(), new.findings) if load_table and formulas_differ else None
        level_order = list(map(old.data.target.levels.index, new.data.target.levels))
        shift = measure_shift(old.model, new.model, table, level_order)
    return replace(changes, earlier=baseline_identity, shift=shift, points_score=_compare_scores(old, new))


def _compare_scores(
    old: Results, new: Results
) -> Literal["added", "removed", "same", "risks", "conditions"] | None:
    """Return what changed in the points score, or None if neither report offers one."""
    before, after = (PointsCard(results, View.from_results(results)) for results in (old, new))
    if not (before.is_usable and after.is_usable):
        return "added" if after.is_usable else "removed" if before.is_usable else None
    old_conditions, new_conditions = (
        dict(zip(card.formula.features, card.formula.points, strict=True)) for card in (before, after)
    )
    if old_conditions != new_conditions:
        return "conditions"
    return "same" if before.risks == after.risks else "risks"


def _make_snapshot(results: Results) -> comparison.ReportSnapshot:
    model = replace(results.model, metrics=collect_metrics(results))
    return comparison.ReportSnapshot(
        results.kind,
        results.presentation.study,
        results.data,
        results.recommended,
        model,
        results.findings,
        results.versions,
        results.effect,
    )


def _make_baseline_identity(results: Results) -> BaselineReport:
    return BaselineReport(
        title=View.from_results(results).title,
        date=results.presentation.date,
        file=results.data.files["main"],
        version=results.versions["fitbrief"],
        formula=hash_values(results.model.formula),
    )
