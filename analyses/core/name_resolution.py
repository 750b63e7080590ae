"""Resolution of the column and level names in a study to those of its table."""

from collections.abc import Iterable
from copy import replace
from typing import Any

import numpy as np

from fitbrief.analyses.core.options import KindName, Settings
from fitbrief.analyses.core.records import Indices
from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.numbers import format_number
from fitbrief.data.table import Column, Table, normalise_level


def factorise_column(table: Table, name: str) -> tuple[Column, Indices]:
    """Return column `name` as a categorical column, and each row's level index (-1 if missing).

    A numeric column's levels are its sorted distinct values.
    """
    column, x = table.get_column(name), table[name]
    if column.levels:
        return column, np.where(np.isnan(x), -1, x).astype(np.intp)
    values = np.unique(x[~np.isnan(x)])
    return replace(column, kind="label", levels=tuple(map(format_number, values.tolist()))), np.where(
        np.isnan(x), -1, values.searchsorted(x)
    )


def find_level_index(column: Column, text: str) -> int | None:
    """Return the index of the level that `text` names, or None. Case, spaces and 1.0 versus 1 are ignored."""
    if text in column.levels:
        return column.levels.index(text)
    return next(
        (k for k, level in enumerate(column.levels) if normalise_level(level) == normalise_level(text)), None
    )


def get_level_index(column: Column, text: str) -> int:
    """Return the index of the level that `text` names, as `find_level_index` does; raise InputError if there
    is none.
    """
    level_index = find_level_index(column, text)
    if level_index is None:
        raise make_unknown_name_error(f'level of "{column.name}" called', text, column.levels)
    return level_index


def resolve_column_names(table: Table, names: Iterable[str]) -> tuple[str, ...]:
    """Return `names` as `table` spells them, in order and without duplicates; raise InputError for an unknown name."""
    return tuple(dict.fromkeys(table.get_column(name).name for name in names))


def resolve_settings(study: Study, table: Table, kind: KindName) -> Settings:
    """Return the study's fit settings for `kind`, with column and level names resolved and type-checked
    against `table`.
    """

    def resolve_level(name: str, text: str) -> str:
        return table.get_column(name).levels[get_level_index(table.get_column(name), text)]

    def resolve_typed_columns(names: Iterable[str], expected_kind: str, option_name: str) -> tuple[str, ...]:
        for name in names:
            if table.get_column(name).kind != expected_kind:
                type_description = "numbers" if expected_kind == "number" else "categories"
                raise InputError(
                    f'"{name}" does not hold {type_description}, so it cannot be in {option_name}.'
                )
        return resolve_column_names(table, names)

    study.check_kind_options(kind)
    predictor_options, dose = study.predictors, study.dose
    pairs: Any = tuple(resolve_column_names(table, pair) for pair in predictor_options.interactions)
    if any(len(pair) < 2 for pair in pairs):
        raise InputError("An interaction needs two different columns. For a curve, use splines.")
    predictors: dict[str, Any] = {
        key: resolve_column_names(table, getattr(predictor_options, key))
        for key in ("drop", "keep", "force", "as_typed")
    }
    predictors |= {"splines": resolve_typed_columns(predictor_options.spline_columns, "number", "splines")}
    # a spline with fixed knots gets no spike term
    predictors["as_typed"] += resolve_column_names(table, predictor_options.knots)
    numeric_overrides: dict[str, Any] = {
        key: {
            resolve_typed_columns([name], "number", key)[0]: value
            for name, value in getattr(predictor_options, key).items()
        }
        for key in ("knots", "caps", "step")
    }
    dose_overrides: dict[str, Any] = {}
    if dose.measurements is not None:
        dose_overrides["measurements"] = resolve_typed_columns(dose.measurements, "number", "measurements")
    if dose.categories is not None:
        resolve_typed_columns(dose.categories, "label", "categories")
        dose_overrides["categories"] = {
            table.get_column(name).name: tuple(
                tuple(resolve_level(name, text) for text in merge) for merge in merges
            )
            for name, merges in dose.categories.items()
        }
    notes_by_column = {
        table.get_column(name).name: column_notes for name, column_notes in study.columns.items()
    }
    # Levels that all contain a digit, such as age bands, are ordered; nominal codes are not.
    coded_names = {conversion.column for conversion in table.conversions if conversion.code == "codes"}
    label_columns = (c for c in table.columns if c.levels and c.name not in coded_names)
    banded_names = [c.name for c in label_columns if all(any(map(str.isdigit, text)) for text in c.levels)]
    return Settings(
        kind=kind,
        predictors=replace(predictor_options, **predictors, **numeric_overrides, interactions=pairs),
        analysis=study.analysis,
        dose=replace(dose, **dose_overrides),
        references={
            name: resolve_level(name, column_notes.reference)
            for name, column_notes in notes_by_column.items()
            if column_notes.reference
        },
        ordered=(
            *banded_names,
            *(name for name, column_notes in notes_by_column.items() if column_notes.levels),
        ),
    )
