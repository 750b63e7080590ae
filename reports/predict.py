"""Prediction for new rows from a stored report, using only its results.json."""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from copy import replace
from dataclasses import dataclass, fields
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy import pandas as pd

from fitbrief.analyses.core.compatibility import check_compatibility
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.link_transform import transform_to_link_scale
from fitbrief.analyses.model.prediction import RowFlag, predict_with_flags
from fitbrief.analyses.validation.external_validation import RECALIBRATED_MODEL_NAME, Recalibration
from fitbrief.analyses.validation.model_results import ModelResult
from fitbrief.data import tokens
from fitbrief.data.arrays import Mask
from fitbrief.data.errors import InputError, MachineError, make_unknown_name_error
from fitbrief.data.options import ReadOptions
from fitbrief.data.table import normalise_name
from fitbrief.data.write import write_csv
from fitbrief.reports.prediction_tools.input_rules import ColumnValidator, Messages
from fitbrief.reports.render.calculator_context import CalculatorContext, format_reason
from fitbrief.reports.study.loading import read_for_prediction
from fitbrief.templates import labels as words
from fitbrief.templates import prediction_messages
from fitbrief.templates.results import Results

type RowMessage = tuple[str | Messages, Mask]  # one message, or one for each row, and the rows that get it

COLUMN_SUFFIXES = ("", "_low", "_high", "_flag")
# A spreadsheet drops the quotes when it saves, so a file that was edited in one no longer matches.
OUTPUT_HEADER = re.compile(
    rb'"(prediction(?:_\d+)?)","\1_low","\1_high","\1_flag"(?:,"(?:probability_|risk_by_|points).*)?\n'
)
MAX_HEADER_BYTES = 2**24
SKIPPED_ROW_CODES = ("repeated_headers", "footnote_rows", "summary_rows")
IDENTIFIER_PATTERN = r"^\s*0\d|\d{16}"  # leading zeros or 16 digits, which a cast to float would lose


@dataclass(frozen=True)
class PredictionOutput:
    cells: pa.Table  # the input's columns, unconverted
    prediction_columns: pa.Table
    summary: str


def predict_file(
    results: Results, file: Path, output: Path | None, model_name: str | None, read_options: Mapping[str, Any]
) -> str:
    """Write the rows of `file` with their predictions as CSV, and return a summary for the console.

    The CSV replaces `output` atomically, or goes to standard output if `output` is None. `model_name` defaults to
    the recommended model, and `read_options` holds fields of `ReadOptions`.
    """
    if output:
        _check_overwrite(output, file)
    predicted = _predict_rows(results, file, model_name, read_options)
    output_table = pa.table(
        [*predicted.cells.columns, *predicted.prediction_columns.columns],
        [*predicted.cells.column_names, *predicted.prediction_columns.column_names],
    )
    if output is None:
        write_csv(output_table, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return predicted.summary
    temporary_path = output.with_name(f".fitbrief-{os.getpid()}.partial")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        with temporary_path.open("wb") as stream:
            write_csv(output_table, stream)
        _check_overwrite(output, file)
        temporary_path.replace(output)
    except OSError as error:
        raise MachineError(f'Cannot write "{output}": {error.strerror or error}.') from None
    finally:
        with suppress(OSError):
            temporary_path.unlink()
    return f"{predicted.summary} Wrote {output}"


def predict_frame(
    results: Results, data: pd.DataFrame | str | Path, model_name: str | None, read_options: Mapping[str, Any]
) -> pd.DataFrame:
    """Return the rows of `data` with prediction, interval and flag columns. A `model_name` of None is the
    recommended model.
    """
    predicted = _predict_rows(
        results, data if isinstance(data, pd.DataFrame) else _to_path(data), model_name, read_options
    )
    if isinstance(data, pd.DataFrame) and not read_options.get("transpose"):
        frame = data
    else:
        frame = pa.table(
            list(map(_cast_to_numbers, predicted.cells.columns)), predicted.cells.column_names
        ).to_pandas()
    return frame.assign(
        **{
            name: predicted.prediction_columns[name].to_numpy()
            for name in predicted.prediction_columns.column_names
        }
    )


def _to_path(data: object) -> Path:
    if not isinstance(data, str | os.PathLike):
        raise InputError(f"Give a file's path or a pandas DataFrame, not a {type(data).__name__}.")
    return Path(data)


def _predict_rows(
    results: Results,
    source: pd.DataFrame | Path,
    requested_model: str | None,
    read_options: Mapping[str, Any],
) -> PredictionOutput:
    """Read and validate the rows of `source`, apply the model, and attach each row's refusals and cautions."""
    check_compatibility(results.presentation.study, results.kind, "predict")
    model_name, context = requested_model or results.recommended, CalculatorContext(results)
    formula, interval, relinked_input = select_model(results, model_name)
    read_formula = _add_auxiliary_inputs(formula) if results.imputes_missing_values else formula
    cells, table = read_for_prediction(
        source, _make_read_options(results, read_formula, read_options), results, read_formula
    )
    missing_columns = [spec.name for spec in formula.inputs if spec.name not in table]
    if missing_columns:
        missing_names = words.format_list(f'"{column}"' for column in missing_columns)
        raise InputError(
            f"The model needs {missing_names}. "
            f"{make_unknown_name_error('column', missing_columns[0], cells.column_names)}"
        )

    has_decimal_comma = read_options.get("decimal") == "," or any(
        e.code == "decimal_comma" for e in table.conversions
    )
    validators = {
        spec.name: ColumnValidator(table, spec, context.make_input_rules(spec))
        for spec in read_formula.inputs
        if not spec.levels and spec.name in table
    }
    for validator in validators.values():
        validator.validate(cells, has_decimal_comma)
    table = replace(table, unreadable={v.column.name: v.refused for v in validators.values()})

    # A validation report does not describe the training rows.
    has_description = model_name == results.recommended and not context.view.study.is_validation_only
    support = context.support if has_description else None
    if relinked_input:
        table = transform_to_link_scale(table, relinked_input, formula.link, formula.exposure)
    predictions = predict_with_flags(formula, interval, table, results.imputes_missing_values, support)
    inputs, has_prediction = {spec.name: spec for spec in formula.inputs}, ~np.isnan(predictions.value)
    support_names = words.format_list([support.first.name, support.second.name]) if support else ""

    def format_flag(flag: RowFlag) -> RowMessage:
        if flag.code == "unreadable":
            return validators[flag.input].refusals, flag.row_mask
        return format_reason(flag.code, flag.input or support_names, inputs.get(flag.input)), flag.row_mask

    cautions: list[RowMessage] = []
    if not context.view.has_signal:
        cautions.append(
            (
                prediction_messages.BASELINE_MESSAGE
                if model_name == "baseline"
                else prediction_messages.NO_SIGNAL_MESSAGE,
                has_prediction,
            )
        )
    cautions += [
        (v.cautions, v.cautioned & has_prediction) for name, v in validators.items() if name in inputs
    ]
    cautions += [
        format_flag(f) for f in predictions.warnings if not relinked_input or f.input != relinked_input
    ]
    has_model_caution = np.any([flag.row_mask for flag in predictions.warnings], axis=0)
    for bounds in context.level_ranges if has_description else ():
        spec = inputs[bounds.input]
        is_outside = (predictions.value < bounds.low) | (predictions.value > (bounds.high or np.inf))
        row_mask = (
            is_outside
            & ~has_model_caution
            & (spec.get_level_indices(table) == spec.levels.index(bounds.level))
        )
        cautions.append((bounds.format_reason(spec.name), row_mask))
    notes = np.full(len(has_prediction), "", object)
    _write_messages(notes, prediction_messages.REFUSAL_PREFIX, list(map(format_flag, predictions.refusals)))
    caution_count = _write_messages(notes, prediction_messages.CAUTION_PREFIX, cautions)

    names = _make_column_names(cells.column_names, bool(formula.points))
    remarks = [prediction_messages.format_renamed_columns(names)] if names[0] != "prediction" else []
    if skipped_count := sum(entry.count for entry in table.conversions if entry.code in SKIPPED_ROW_CODES):
        remarks.append(prediction_messages.format_skipped_rows(skipped_count))
    if model_name == results.recommended and _get_recalibrated_model(results):
        remarks.append(prediction_messages.RECALIBRATION_ADVICE)
    method = (
        prediction_messages.RECALIBRATED_MODEL_PHRASE
        if model_name == RECALIBRATED_MODEL_NAME
        else words.MODEL_PHRASES.get(model_name, model_name)
    )
    columns: list[Any] = [predictions.value, predictions.low, predictions.high, pa.array(notes, pa.string())]
    if predictions.probabilities is not None:
        levels = results.data.target.levels
        level_indices = [
            columns[0],
            *(bound if interval.coverage else bound * np.nan for bound in columns[1:3]),
        ]
        labels = _cast_to_numbers(pa.chunked_array([levels]))
        columns[:3] = [labels.take(pa.array(i, from_pandas=True).cast(pa.int64())) for i in level_indices]
        columns += list(predictions.probabilities.T)
        names += [f"probability_{level}{names[0].removeprefix('prediction')}" for level in levels]
    for horizon in results.data.target.other_horizons if formula.baselines else ():
        # An older report stores no variances for its other horizons.
        suffixes = COLUMN_SUFFIXES[: 3 if interval.horizon_variances else 1]
        horizon_interval = interval.at_horizon(horizon) if interval.horizon_variances else interval
        risks = predict_with_flags(
            formula.at_horizon(horizon), horizon_interval, table, results.imputes_missing_values
        )
        columns += [risks.value, risks.low, risks.high][: len(suffixes)]
        names += [
            f"risk_by_{horizon:.12g}{names[0].removeprefix('prediction')}{suffix}" for suffix in suffixes
        ]
    if formula.points:
        totals = (formula.encode(table) @ formula.points).astype(np.int64)
        columns.append(pa.array(totals, mask=~has_prediction))
        names.append(_make_points_name(names[0]))
    summary = prediction_messages.format_summary(
        len(notes), int((~has_prediction).sum()), caution_count, method, context.view.has_signal, remarks
    )
    return PredictionOutput(cells, pa.table(columns, names), summary)


def _get_recalibrated_model(results: Results) -> Recalibration | None:
    """Return the recalibration stored by a validation or an external test, or None."""
    sections: dict[str, Any] = results.sections
    validation = sections.get("given") or sections.get("transfer", {}).get("tests", {}).get("external", {})
    return Recalibration.model_validate(record) if (record := validation.get("recalibrated")) else None


def select_model(results: Results, name: str) -> tuple[Formula, Interval, str]:
    """Return the model's formula and interval, and the name of the input that is an older model's prediction, or ""."""
    recalibrated = _get_recalibrated_model(results)
    models: dict[str, ModelResult | Recalibration] = {**results.models}
    if recalibrated:
        models[RECALIBRATED_MODEL_NAME] = recalibrated
    elif name == RECALIBRATED_MODEL_NAME:
        raise InputError(
            "This report has no recalibrated formula. One is made where --external or fitbrief validate finds "
            "poor calibration, in rows enough to correct it."
        )
    if name not in models:
        raise make_unknown_name_error("model", name, models)
    formula, interval = models[name].formula, models[name].interval
    if formula is None or interval is None:
        usable = words.format_list(
            (other for other, m in models.items() if m.formula and m.interval), 12, "or"
        )
        raise InputError(
            f'"{name}" has no formula, so the report cannot apply it.' + f" Choose {usable}." * bool(usable)
        )
    is_relinked = recalibrated and name == RECALIBRATED_MODEL_NAME and recalibrated.relinks
    return formula, interval, formula.inputs[0].name if is_relinked else ""


def _add_auxiliary_inputs(formula: Formula) -> Formula:
    """Return `formula` with the imputation's auxiliary variables as further inputs, for reading the file only."""
    auxiliaries = (
        ColumnSpec(
            name,
            low=scales[0].low,
            median=scales[
                0
            ].high,  # not stored; the upper bound keeps a measurement from being taken for a count
            high=scales[0].high,
            spike=scales[0].spike,
            levels=tuple(scale.level for scale in scales if scale.level),
        )
        for name, scales in formula.auxiliary_variables.items()
    )
    return replace(formula, inputs=(*formula.inputs, *auxiliaries))


def _make_read_options(results: Results, formula: Formula, read_options: Mapping[str, Any]) -> ReadOptions:
    """Combine the user's `read_options` with the study's. Column types come from `formula`, not from the new rows."""
    internal = ("categorical", "numeric", "required_columns", "defer_cell_errors")
    allowed = [field.name for field in fields(ReadOptions) if field.name not in internal]
    for key in (key for key in read_options if key not in allowed):
        raise make_unknown_name_error("option", key, allowed)
    data, options = results.presentation.study.data, dict(read_options)
    for key in ("keep_text", "missing_text"):
        extra = options.get(key) or ()
        options[key] = (*getattr(data, key), *map(str, extra if isinstance(extra, list | tuple) else [extra]))
    # "-" beside "+", or "None" among treatments, was a level in training. Alone, it would be read as missing.
    levels = [
        level for spec in formula.inputs for level in spec.levels if level not in options["missing_text"]
    ]
    options["keep_text"] += tuple(
        v for v in levels if re.match(tokens.MISSING, v) or normalise_name(v) == "none"
    )
    return replace(
        ReadOptions(**options),
        categorical=tuple(spec.name for spec in formula.inputs if spec.levels),
        numeric=tuple(spec.name for spec in formula.inputs if not spec.levels),
        required_columns=tuple(spec.name for spec in formula.inputs) or (results.data.outcome,),
        defer_cell_errors=True,
    )


def _write_messages(notes: Messages, prefix: str, messages: list[RowMessage]) -> int:
    """Write `prefix` and the joined `messages` into their rows of `notes`, and return the number of such rows."""
    has_message = np.zeros(len(notes), bool)
    for message, row_mask in messages:
        texts = np.broadcast_to(np.asarray(message, object), notes.shape)
        notes[row_mask & has_message] += "; " + texts[row_mask & has_message]
        notes[row_mask & ~has_message] = prefix + texts[row_mask & ~has_message]
        has_message |= row_mask
    return int(has_message.sum())


def _make_points_name(prediction_name: str) -> str:
    """Return the name of the column of totals, with the same numeric suffix as `prediction_name`."""
    return "points" + prediction_name.removeprefix("prediction")


def _make_column_names(existing_names: list[str], has_points: bool) -> list[str]:
    """Return the first set of output column names that does not collide with `existing_names`."""
    normalised = set(map(normalise_name, existing_names))
    stems = ("prediction" if k == 1 else f"prediction_{k}" for k in count(1))
    candidates = ([stem + suffix for suffix in COLUMN_SUFFIXES] for stem in stems)
    return next(
        names
        for names in candidates
        if normalised.isdisjoint(names + [_make_points_name(names[0])] * has_points)
    )


def _cast_to_numbers(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast a text column to float64 if that is lossless, and otherwise return it unchanged."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        with suppress(pa.ArrowInvalid):
            if not pc.any(pc.match_substring_regex(column, IDENTIFIER_PATTERN)).as_py():
                return pc.if_else(pc.equal(column, ""), None, column).cast(pa.float64())
    return column


def _check_overwrite(output: Path, source: Path) -> None:
    """Raise InputError unless `output` is absent, or is an earlier file of predictions other than `source`."""
    if not os.path.lexists(output):
        return
    if output.is_dir():
        raise InputError(f'"{output}" is a folder. Give -o the name of a CSV file.')
    if output.exists() and source.exists() and output.samefile(source):
        raise InputError(f'"{output}" is the input, which fitbrief will not overwrite. Give -o another name.')
    if output.is_file() and not output.is_symlink():
        with output.open("rb") as file:
            if OUTPUT_HEADER.search(file.readline(MAX_HEADER_BYTES)):
                return
    raise InputError(
        f'"{output}" was not written by fitbrief predict, which will not overwrite it. Give -o another name.'
    )
