"""Comparison of two reports' settings, data, terms, metrics and cautions."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from fitbrief.analyses.core.audit import Audit, Profile
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Estimate, Finding
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.effects.records import EffectResult
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.report_diff.changes import ColumnDrift, Direction, MetricChange, ReportChanges
from fitbrief.analyses.validation.metrics import Metric
from fitbrief.analyses.validation.model_results import ModelResult

MEAN_DRIFT_THRESHOLD = 0.1  # the conventional threshold for a standardised difference
PROPORTION_DRIFT_THRESHOLD = 0.05
DIRECTION_NAMES: tuple[tuple[Direction, Direction], ...] = (("better", "worse"), ("higher", "lower"))


class ReportSnapshot(NamedTuple):
    """The parts of a report that are compared."""

    kind: str
    study: Study
    data: Audit
    recommended: str
    model: ModelResult
    findings: list[Finding]
    versions: dict[str, str]
    effect: EffectResult | None = None


def compare_reports(old: ReportSnapshot, new: ReportSnapshot) -> ReportChanges:
    """Return the differences between two reports. Metrics are compared only if the kind and target are the same."""
    comparable = (old.kind, old.data.outcome) == (new.kind, new.data.outcome) and (
        old.data.events == new.data.events or old.data.non_events == new.data.non_events
    )
    targets = [
        (t.horizon, bool(t.start), t.competing, t.exposure, t.trials, set(t.levels))
        for t in (old.data.target, new.data.target)
    ]
    comparable &= targets[0] == targets[1]
    comparable &= (old.effect and old.effect.comparison_key) == (new.effect and new.effect.comparison_key)
    metric_definitions = make_kind(Settings(kind=new.kind, dose=new.study.dose)).evaluator.metrics
    common_metrics = [name for name in new.model.metrics if comparable and name in old.model.metrics]
    old_settings, new_settings = (
        _flatten_settings(json.loads(snapshot.study.serialise_fit_settings())) for snapshot in (old, new)
    )
    changed_keys = [
        key
        for key in new_settings | old_settings
        if old_settings.get(key) != new_settings.get(key) and key != "data.sha256"
    ]
    drifts = [
        drift
        for name, profile in new.data.profiles.items()
        if name in old.data.profiles
        for drift in _detect_drifts(name, old.data.profiles[name], profile)
    ]
    # Cautions are keyed by code and column, so the same code for another column is new.
    caution_keys = [
        [(f.code, str(f.evidence.get("column"))) for f in snapshot.findings if f.severity == "caution"]
        for snapshot in (old, new)
    ]
    return ReportChanges(
        comparable=comparable,
        same_data=[f.sha256 for f in old.data.files.values()] == [f.sha256 for f in new.data.files.values()],
        rows=(old.data.rows_used, new.data.rows_used),
        settings=changed_keys,
        setting_values={
            key: (_format_setting(old_settings.get(key)), _format_setting(new_settings.get(key)))
            for key in changed_keys
        },
        versions=[name for name, version in new.versions.items() if old.versions.get(name) != version],
        columns_added=_list_difference(new.data.predictors, old.data.predictors),
        columns_removed=_list_difference(old.data.predictors, new.data.predictors),
        drifted=sorted(drifts, key=lambda drift: -drift.size),
        recommended=(old.recommended, new.recommended),
        terms_added=_list_difference(new.model.terms, old.model.terms),
        terms_removed=_list_difference(old.model.terms, new.model.terms),
        metrics=[
            _compare_metric(
                name,
                metric_definitions.get(name),
                old.model.metrics[name],
                new.model.metrics[name],
                bool(new.effect),
            )
            for name in common_metrics
        ],
        new_cautions=list(dict.fromkeys(key[0] for key in caution_keys[1] if key not in caution_keys[0])),
        resolved_cautions=list(
            dict.fromkeys(key[0] for key in caution_keys[0] if key not in caution_keys[1])
        ),
    )


def _flatten_settings(tables: dict[str, object]) -> dict[str, object]:
    """Return the study's `tables` as one mapping from "table.key" to value."""
    nested = {name: table if isinstance(table, dict) else {"": table} for name, table in tables.items()}
    return {
        f"{name}.{key}".rstrip("."): value for name, table in nested.items() for key, value in table.items()
    }


def _format_setting(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(
            f"{key} {text}" for key, nested_value in value.items() if (text := _format_setting(nested_value))
        )
    if isinstance(value, list):
        return ", ".join(map(_format_setting, value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _list_difference(names: Iterable[str], excluded_names: Iterable[str]) -> list[str]:
    excluded = set(excluded_names)
    return [name for name in names if name not in excluded]


def _compute_cohens_h(old: float, new: float) -> float:
    """Return |Cohen's h| for two proportions, which is on the scale of a standardised difference."""
    return 2 * abs(math.asin(math.sqrt(new)) - math.asin(math.sqrt(old)))


def _detect_drifts(name: str, old: Profile, new: Profile) -> Iterator[ColumnDrift]:
    """Yield the changes in column `name`'s mean, level proportions and missingness that exceed their thresholds."""
    # Use the smaller SD: rows in a new unit inflate the SD as much as they shift the mean.
    if abs(new.mean - old.mean) > MEAN_DRIFT_THRESHOLD * min(old.sd, new.sd):
        size = abs(new.mean - old.mean) / (min(old.sd, new.sd) or max(old.sd, new.sd) or 1)
        yield ColumnDrift(column=name, what="mean", old=old.mean, new=new.mean, size=size)
    for level in old.shares | new.shares:
        before, after = old.shares.get(level, 0), new.shares.get(level, 0)
        if abs(after - before) > PROPORTION_DRIFT_THRESHOLD or not before:
            yield ColumnDrift(
                column=name,
                what="level",
                level=level,
                old=before,
                new=after,
                size=_compute_cohens_h(before, after),
            )
    if abs(new.missing - old.missing) > PROPORTION_DRIFT_THRESHOLD:
        size = _compute_cohens_h(old.missing, new.missing)
        yield ColumnDrift(column=name, what="missing", old=old.missing, new=new.missing, size=size)


def _compare_metric(
    metric: str, definition: Metric | None, old: Estimate, new: Estimate, is_effect: bool = False
) -> MetricChange:
    """Compare two estimates of `metric`, combining their intervals as if independent.

    That is conservative, because the reports usually share rows. An effect is neither better nor worse.
    """
    # A summary value without a `Metric` is a proportion correct, such as sensitivity, so higher is better.
    improvement = (
        definition.to_utility(new.value) - definition.to_utility(old.value)
        if definition
        else new.value - old.value
    )
    lower, upper = sorted((old, new), key=lambda estimate: estimate.value)
    half_width = math.hypot(lower.high - lower.value, upper.value - upper.low)
    rising, falling = DIRECTION_NAMES[is_effect]
    return MetricChange(
        metric=metric,
        old=old,
        new=new,
        direction=rising if improvement > 0 else falling if improvement < 0 else "same",
        beyond_uncertainty=abs(improvement) > half_width,
    )
