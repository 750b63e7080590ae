"""Reading a study's tables."""

import hashlib
from collections.abc import Sequence
from copy import replace
from pathlib import Path

import numpy as np
lazy import pandas as pd
lazy import pyarrow as pa

from fitbrief.analyses.cohort.weights import apply_frequency_weights, read_weighted_table
from fitbrief.analyses.core.audit import File
from fitbrief.analyses.core.declared_roles import list_declared_roles
from fitbrief.analyses.core.name_resolution import factorise_column, get_level_index
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.study_design import NUMERIC_ROLES
from fitbrief.analyses.model.formula import Formula
from fitbrief.data.column_heuristics import has_category_codes
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.join import join_tables
from fitbrief.data.options import ReadOptions
from fitbrief.data.read import read_table
from fitbrief.data.schema_matching import RequiredColumn, read_prediction_data
from fitbrief.data.table import Column, Conversion, Table, normalise_name
from fitbrief.reports.study.sources import Source
lazy from fitbrief.data.datasets import load_sample
lazy from fitbrief.templates.results import Results

# the names of later columns, as in an omics array, are not checked for category codes
MAX_CODE_DETECTION_COLUMNS = 5000


def make_read_options(study: Study) -> ReadOptions:
    """Return the options for reading the study's main table."""
    data = study.data
    factor_names = [
        name
        for name, column_options in study.columns.items()
        if column_options.levels or column_options.reference
    ]
    return ReadOptions(
        sheet=data.sheet,
        header_row=data.header_row,
        separator=data.separator,
        encoding=data.encoding,
        decimal=data.decimal,
        categorical=(*study.predictors.categorical, *factor_names, *filter(None, [study.outcome.strata])),
        numeric=data.numeric,
        keep_text=data.keep_text,
        missing_text=data.missing_text,
        transpose=data.transpose,
        required_columns=(study.outcome.column,),
    )


def read_for_prediction(
    source: Path | pd.DataFrame, options: ReadOptions, results: Results, formula: Formula
) -> tuple[pa.Table, Table]:
    """Read new rows for `formula`. Return their raw cells, and a Table with the training data's levels and units."""
    units = results.data.units
    column_requirements = [
        RequiredColumn(
            column_spec.name, column_spec.levels, units.get(column_spec.name, ""), column_spec.high
        )
        for column_spec in formula.inputs
    ]
    return read_prediction_data(
        source, options, make_read_options(results.presentation.study), column_requirements
    )


def load_table(study: Study, sources: dict[str, Source], frame: pd.DataFrame | None = None) -> Table:
    """Read the study's main table, or `frame`, and apply its join, weights, category codes and level order."""
    options = make_read_options(study)
    if study.data.sample:
        frame = load_sample(study.data.sample)
    source = frame if frame is not None else sources["main"].path
    assert source is not None
    if "join" in sources and sources["join"].path:
        join_options = replace(options, sheet=None, header_row=None, separator=None, transpose=False)
        join_table = read_table(sources["join"].path, join_options)
        table = join_tables(
            read_table(source, replace(options, required_columns=())), join_table, study.data.join_on
        )
    else:
        table = read_table(source, options)
    for name in (*options.categorical, *options.numeric, *study.columns):
        table.get_column_index(name)
    return _apply_level_order(_convert_codes_to_factors(apply_frequency_weights(study, table), study), study)


def _convert_codes_to_factors(table: Table, study: Study) -> Table:
    """Convert numeric category codes, such as sites 1 to 7, to factors, unless the study uses the column as a
    number.
    """
    numeric_names = [
        *study.data.numeric,
        *study.predictors.spline_columns,
        *study.predictors.caps,
    ]
    numeric_names += [name for role, name in list_declared_roles(study) if role in NUMERIC_ROLES]
    numeric_names += [*study.given.prediction, *study.given.coefficients]
    numeric_names += [
        *(study.dose.measurements or ()),
        *(rule.column for rule in study.exclude if not rule.equals),
    ]
    numeric_names += [name for repeat in study.repeats for name in (repeat.column, repeat.of)]
    columns, conversions, normalised_names = (
        list(table.columns),
        list(table.conversions),
        set(map(normalise_name, numeric_names)),
    )
    for j, column in enumerate(table.columns[:MAX_CODE_DETECTION_COLUMNS]):
        if normalise_name(column.name) not in normalised_names and has_category_codes(
            column, table.values[:, j]
        ):
            columns[j], level_indices = factorise_column(table, column.name)
            table.values[level_indices >= 0, j] = level_indices[level_indices >= 0]
            conversions.append(Conversion("codes", int((level_indices >= 0).sum()), column.name))
    return (
        table
        if len(conversions) == len(table.conversions)
        else replace(table, columns=tuple(columns), conversions=tuple(conversions))
    )


def load_external_table(study: Study, source: Source, training_columns: Sequence[Column]) -> Table:
    """Read the external validation file with the types of `training_columns`. Raise InputError if it lacks one."""
    assert source.path
    options = replace(
        make_read_options(study),
        sheet=study.data.external_sheet,
        header_row=None,
        separator=None,
        categorical=tuple(column.name for column in training_columns if column.kind == "label"),
        numeric=tuple(column.name for column in training_columns if column.kind == "number"),
    )
    table = read_table(source.path, options)
    for column in training_columns:
        if column.name not in table:
            error = make_unknown_name_error("column", column.name, (other.name for other in table.columns))
            raise InputError(f"In the external file {source.name}: {error}")
    weights = study.data.weights
    return read_weighted_table(study, table) if weights and weights in table else table


def hash_table(table: Table) -> str:
    """Return the SHA-256 of a table's columns and values, for data that has no file checksum."""
    digest = hashlib.sha256(repr(table.columns).encode())
    digest.update(np.ascontiguousarray(table.values.T).data)
    if table.frequencies is not None:
        digest.update(table.frequencies.data)
    return digest.hexdigest()


def _apply_level_order(table: Table, study: Study) -> Table:
    """Recode each factor so that the levels listed in `study.columns` come first, in that order."""
    columns = list(table.columns)
    for name, column_options in study.columns.items():
        if column_options.levels:
            j = table.get_column_index(name)
            listed_indices = [get_level_index(columns[j], level) for level in column_options.levels]
            order = list(dict.fromkeys([*listed_indices, *range(len(columns[j].levels))]))
            observed_mask = ~np.isnan(table.values[:, j])
            table.values[observed_mask, j] = np.argsort(order)[table.values[observed_mask, j].astype(np.intp)]
            columns[j] = replace(columns[j], levels=tuple(columns[j].levels[k] for k in order))
    return table if tuple(columns) == table.columns else replace(table, columns=tuple(columns))


def describe_files(sources: dict[str, Source], table: Table) -> dict[str, File]:
    """Return the name and checksum of each of `sources`. A DataFrame has the checksum of its `table`."""
    return {role: File(name=s.name, sha256=s.sha256 or hash_table(table)) for role, s in sources.items()}
