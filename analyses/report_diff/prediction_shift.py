"""Differences between two models' predictions for the same subjects."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.core.frequencies import sample_rows
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.prediction import predict_with_flags
from fitbrief.analyses.report_diff.changes import PredictionShift
from fitbrief.analyses.validation.model_results import ModelResult
from fitbrief.data.table import Column, Table

SYNTHETIC_ROW_COUNT = 2000
QUANTILE_PROBABILITIES = (0.05, 0.3, 0.3, 0.3, 0.05)  # of an input's minimum, quartiles and maximum
MAX_COMPARED_ROWS = 100_000
HIGH_QUANTILE = 0.95
RELATIVE_TOLERANCE = 1e-9


def measure_shift(
    old: ModelResult, new: ModelResult, table: Table | None, level_order: Sequence[int]
) -> PredictionShift | None:
    """Summarise how predictions differ between `old` and `new`, on the rows of `table` that both can predict.

    Synthetic rows are used if there are no such rows. Return None if those fail too, or a model has no formula. For a
    categorical outcome, `level_order` gives each new level's index among the old levels.
    """
    if not (old.formula and new.formula):  # an external model's prediction column has no formula
        return None
    row_indices = _find_predictable_rows(table, old, new) if table else np.empty(0, np.intp)
    if is_synthetic := not len(row_indices):
        table = _make_synthetic_table([*old.formula.inputs, *new.formula.inputs])
        row_indices = _find_predictable_rows(table, old, new)
    if not table or not len(row_indices):
        return None
    old_predictions, new_predictions = (
        old.formula.predict_response(table, row_indices),
        new.formula.predict_response(table, row_indices),
    )
    old_predictions = old_predictions[:, level_order] if old_predictions.ndim > 1 else old_predictions
    return _summarise_shift(
        old_predictions, new_predictions, new.formula.link_function.predicts_risk, is_synthetic
    )


def _find_predictable_rows(table: Table, old: ModelResult, new: ModelResult) -> Indices:
    """Return at most `MAX_COMPARED_ROWS` evenly spaced rows that both models predict, within `new`'s range."""
    usable = np.ones(len(table.values), bool)
    for model in (old, new):
        assert model.formula and model.interval
        if not _has_inputs(model.formula, table):
            return np.empty(0, np.intp)
        result = predict_with_flags(model.formula, model.interval, table, allow_imputation=False)
        usable &= ~np.isnan(result.value)
    # A row outside the new model's training range was excluded from the study.
    for flag in (flag for flag in result.warnings if flag.code == "outside_range"):
        usable &= ~flag.row_mask
    return sample_rows(np.flatnonzero(usable), select_weights(table.frequencies, usable), MAX_COMPARED_ROWS)


def _summarise_shift(
    old_predictions: Floats, new_predictions: Floats, is_probability: bool, is_synthetic: bool
) -> PredictionShift:
    """Summarise the absolute differences; with level probabilities, each row counts its largest."""
    by_level = old_predictions.ndim > 1
    differences = np.where(
        np.isclose(new_predictions, old_predictions, rtol=RELATIVE_TOLERANCE, atol=0),
        0,
        new_predictions - old_predictions,
    )
    absolute_differences = np.abs(differences).reshape(len(differences), -1).max(axis=1)
    rose, fell = np.mean(differences > 0) >= HIGH_QUANTILE, np.mean(differences < 0) >= HIGH_QUANTILE
    return PredictionShift(
        rows=len(absolute_differences),
        made_up=is_synthetic,
        of="levels" if by_level else "chance" if is_probability else "amount",
        direction="rose" if rose else "fell" if fell else "moved",
        mean=absolute_differences.mean(),
        high=np.quantile(absolute_differences, HIGH_QUANTILE),
        relative=absolute_differences.mean()
        / (np.abs(old_predictions).reshape(len(absolute_differences), -1).max(axis=1).mean() or np.nan),
        positive=bool((old_predictions > 0).all()),
    )


def _has_inputs(formula: Formula, table: Table) -> bool:
    """Return whether `table` has every input of `formula`, each categorical or numeric as in training."""
    return all(
        column_spec.name in table
        and bool(table.get_column(column_spec.name).levels) == bool(column_spec.levels)
        for column_spec in formula.inputs
    )


def _make_synthetic_table(inputs: Sequence[ColumnSpec]) -> Table:
    """Sample each input independently, as a report stores no rows. Of two inputs with one name, the later is used."""
    rng, column_specs = (
        np.random.default_rng(0),
        {column_spec.name: column_spec for column_spec in inputs}.values(),
    )
    values = np.empty((SYNTHETIC_ROW_COUNT, len(column_specs)), order="F")
    for column, column_spec in zip(values.T, column_specs, strict=True):
        column[:] = (
            rng.integers(len(column_spec.levels), size=SYNTHETIC_ROW_COUNT)
            if column_spec.levels
            else rng.choice(
                [column_spec.low, column_spec.q1, column_spec.median, column_spec.q3, column_spec.high],
                SYNTHETIC_ROW_COUNT,
                p=QUANTILE_PROBABILITIES,
            )
        )
    return Table(
        values,
        tuple(
            Column(column_spec.name, "label" if column_spec.levels else "number", column_spec.levels)
            for column_spec in column_specs
        ),
    )
