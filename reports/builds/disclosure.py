"""The disclosure check's second stage, through which all results pass on their way to results.json.

It visits every value of the document, so a new section or finding is covered without being listed here.
`analyses/cohort/small_cells.py` is the first stage.
"""

import json
from collections.abc import Collection, Mapping
from copy import replace
from functools import cache
from typing import Any

import numpy as np

from fitbrief.analyses.cohort.small_cells import find_rare_levels
from fitbrief.analyses.core.audit import Audit
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import RARE_LEVEL, is_small_cell, round_range
from fitbrief.analyses.core.study import Study
from fitbrief.data.table import normalise_level, normalise_name
from fitbrief.templates.results import Results

COLUMN_KEYS = ("name", "input", "column")  # name the column that the enclosing object describes
BY_COLUMN_KEYS = ("subgroups", "profiles")  # hold an object for each column
LEVEL_KEYS = ("level", "levels", "reference", "commonest", "base", "events", "non_events", "competing")


def apply_disclosure_check(
    results: Results,
    data: Dataset,
    rare_outcome_levels: Collection[str],
    model_levels: Mapping[str, Collection[str]] = frozendict(),
) -> Results:
    """Return `results` without the level names and the outlying values of one or two people in `data`.

    `model_levels` has, by column, the levels that a given model names: those do not come from `data`.
    The result has been through JSON, so a first report and a later `render` use exactly the same values.
    """
    outcome = results.data.outcome

    @cache
    def get_withheld_levels(column: str) -> set[str]:
        if column == outcome:
            rare_levels = set(rare_outcome_levels)
        elif column in data.table and data.table.get_column(column).levels:
            rare_levels = set(find_rare_levels(data.table, column, data.row_indices, data.person_indices))
        else:
            return set()
        return rare_levels.difference(model_levels.get(column, ()))

    @cache
    def get_rounded_extremes(column: str) -> dict[float, float]:
        return _round_isolated_extremes(data, column) if column in data.table else {}

    def redact_value(value: Any, key: str, column: str) -> Any:
        match value:
            case str() if key in LEVEL_KEYS and value in get_withheld_levels(column):
                return RARE_LEVEL
            case [str() | dict() | list(), *_]:
                children = [redact_value(child, key, column) for child in value]
                return (
                    list(dict.fromkeys(children))
                    if children != value and RARE_LEVEL in children
                    else children
                )
            case dict() if key in BY_COLUMN_KEYS:
                return {name: redact_value(child, "", name) for name, child in value.items()}
            case dict() if key == "slips":
                return {name: [] for name in value}
            case dict():
                column = next((value[k] for k in COLUMN_KEYS if isinstance(value.get(k), str)), column)
                if key == "inputs":
                    extremes = get_rounded_extremes(column)
                    value |= {k: extremes[value[k]] for k in ("low", "high") if value.get(k) in extremes}
                return {name: redact_value(child, name, column) for name, child in value.items()}
        return value

    document = redact_value(json.loads(results.model_dump_json(exclude={"presentation"})), "", outcome)
    presentation = json.loads(results.presentation.model_dump_json())
    return Results.model_validate_json(json.dumps(document | {"presentation": presentation}))


def _round_isolated_extremes(data: Dataset, column: str) -> dict[float, float]:
    """Map the column's minimum or maximum to a value rounded outwards, if only one or two people are in its
    half of the range.
    """
    x = data.table[column]
    if data.table.get_column(column).levels or np.isnan(x).all():
        return {}
    extremes = np.array([np.nanmin(x), np.nanmax(x)])
    halves = x < extremes.mean(), x > extremes.mean()
    extreme_records = zip(extremes.tolist(), round_range(extremes), halves, strict=True)
    return {
        exact: rounded for exact, rounded, half in extreme_records if is_small_cell(data.person_indices[half])
    }


def remove_withheld_levels(study: Study, audit: Audit) -> Study:
    """Return the stored copy of `study`, without the levels that it lists and the results withhold."""
    target = audit.target
    published: dict[str, Collection[str]] = {
        normalise_name(name): audit.profiles[name].shares if name in audit.profiles else ()
        for name in audit.pooled
    }
    published |= {
        normalise_name(name): ()
        for name, reason in audit.excluded_columns.items()
        if reason == "near_constant"
    }
    if audit.events or target.levels:
        published[normalise_name(audit.outcome)] = (
            *audit.events,
            *audit.non_events,
            *target.levels,
            *target.competing,
        )

    def filter_levels(column: str, levels: tuple[str, ...]) -> tuple[str, ...]:
        if normalise_name(column) not in published:
            return levels
        allowed = set(map(normalise_level, published[normalise_name(column)]))
        return tuple(level for level in levels if normalise_level(level) in allowed)

    columns = {
        name: replace(
            column_options,
            levels=filter_levels(name, column_options.levels),
            reference=column_options.reference
            if filter_levels(name, (column_options.reference or "",))
            else None,
        )
        for name, column_options in study.columns.items()
    }
    outcome_levels: dict[str, Any] = {
        key: filter_levels(audit.outcome, getattr(study.outcome, key))
        for key in ("positive", "negative", "competing")
    }
    categories = study.dose.categories and {
        name: tuple(filter_levels(name, levels) for levels in merges)
        for name, merges in study.dose.categories.items()
    }
    return replace(
        study,
        columns=columns,
        outcome=replace(study.outcome, **outcome_levels),
        dose=replace(study.dose, categories=categories),
    )
