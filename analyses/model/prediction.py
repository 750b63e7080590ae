"""Prediction for new rows, with a reason code for each refused row and each warning.

templates/scripts/model.js implements the same rules in JavaScript. Change both together.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import OTHER_LEVEL, ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.support import Support
from fitbrief.data.arrays import Mask
from fitbrief.data.table import Table

RefusalCode = Literal["missing", "unreadable", "unseen_level", "not_positive", "below_zero", "outside_domain"]
WarningCode = Literal[
    "imputed", "estimated", "outside_range", "unusual_pair", "negative", "clipped", "other_level"
]

BATCH_CELL_COUNT = 2**20  # design matrix cells per batch


@dataclass(frozen=True)
class RowFlag:
    """A refusal or warning code, and the mask of the rows that it applies to."""

    code: RefusalCode | WarningCode
    input: str  # "" if no single input is the cause
    row_mask: Mask


@dataclass(frozen=True)
class PredictionResult:
    """Predictions with interval bounds and flags. A refused row has NaN values and no warnings."""

    value: Floats
    low: Floats
    high: Floats
    refusals: list[RowFlag]
    warnings: list[RowFlag]
    probabilities: Floats | None = None  # (n, levels); `value`, `low` and `high` are then level indices


def get_training_range(column_spec: ColumnSpec) -> tuple[float, float]:
    """Return a numeric input's training minimum and maximum, clipped to its detection limits."""
    low, high = _clip_to_limits(column_spec, np.array([column_spec.low, column_spec.high])).tolist()
    return low, high


def predict_with_flags(
    formula: Formula, interval: Interval, table: Table, allow_imputation: bool, support: Support | None = None
) -> PredictionResult:
    """Predict every row of `table`, with interval bounds, refusals and warnings.

    Parameters
    ----------
    formula, interval
        The fitted model and its interval parameters.
    table
        Raw columns, including every input of `formula`.
    allow_imputation
        If False, a row with a missing input is refused. A missing exposure is always refused.
    support
        If given, rows outside the joint support of its two inputs get the warning "unusual_pair".

    Returns
    -------
    PredictionResult
        Arrays with one entry per row, NaN where the row is refused.
    """
    row_count = len(table.values)
    estimates, batch_size = np.empty((3, row_count)), max(BATCH_CELL_COUNT // (len(formula.features) + 1), 1)
    level_shape = formula.predict_response(table, slice(0)).shape[1:]
    probabilities = np.empty((row_count, *level_shape)) if level_shape else None
    with np.errstate(all="ignore"):  # an extreme value may overflow; its row is refused below
        for batch in (slice(start, start + batch_size) for start in range(0, row_count, batch_size)):
            value, low, high = interval.predict_with_bounds(formula, formula.encode(table, batch))
            if probabilities is not None:
                probabilities[batch], value = value, value.argmax(axis=1) + 0 * value.sum(axis=1)
            estimates[:, batch] = value, low, high

    # An exposure or a stratum is never imputed.
    flags_by_input = (
        _generate_refusals(
            column_spec,
            table,
            allow_imputation and column_spec.name not in (formula.exposure, formula.strata),
        )
        for column_spec in formula.inputs
    )
    refusals = [flag for flags in flags_by_input for flag in flags if flag.row_mask.any()]
    refused = _combine_masks(refusals, row_count)
    is_valid = np.isfinite(estimates).all(axis=0) & formula.link_function.is_valid_prediction(estimates[0])
    refusals.append(RowFlag("outside_domain", "", ~is_valid & ~refused))
    refused |= ~is_valid
    estimates[:, refused] = np.nan
    if probabilities is not None:
        probabilities[refused] = np.nan

    warnings = [
        f
        for column_spec in formula.inputs
        for f in _generate_warnings(column_spec, table)
        if f.row_mask.any()
    ]
    if support:
        input_names = support.first.name, support.second.name
        already_flagged = _combine_masks([flag for flag in warnings if flag.input in input_names], row_count)
        warnings.append(
            RowFlag(
                "unusual_pair",
                "",
                ~support.is_supported(table[input_names[0]], table[input_names[1]]) & ~already_flagged,
            )
        )
    if interval.not_negative:
        warnings.append(RowFlag("negative", "", estimates[0] < 0))
    if limits := [limit for limit in (interval.floor, interval.ceiling) if limit is not None]:
        warnings.append(RowFlag("clipped", "", np.isin(estimates[0], limits)))
    warnings = [RowFlag(flag.code, flag.input, flag.row_mask & ~refused) for flag in warnings]
    return PredictionResult(estimates[0], estimates[1], estimates[2], refusals, warnings, probabilities)


def _combine_masks(flags: list[RowFlag], row_count: int) -> Mask:
    """Return the mask of the rows that have any of `flags`."""
    row_mask = np.zeros(row_count, bool)
    for flag in flags:
        row_mask |= flag.row_mask
    return row_mask


def _clip_to_limits(column_spec: ColumnSpec, x: Floats) -> Floats:
    return (
        x
        if column_spec.floor is None and column_spec.ceiling is None
        else np.clip(x, column_spec.floor, column_spec.ceiling)
    )


def _generate_refusals(column_spec: ColumnSpec, table: Table, allow_imputation: bool) -> Iterator[RowFlag]:
    """Yield the flags that prevent a prediction: unreadable, missing, unseen level, or outside the log's domain."""
    x = table[column_spec.name]
    unreadable = table.unreadable.get(table.get_column(column_spec.name).name, np.zeros(len(x), bool))
    yield RowFlag("unreadable", column_spec.name, unreadable)
    if not allow_imputation:
        yield RowFlag("missing", column_spec.name, np.isnan(x) & ~unreadable)
    if column_spec.levels:
        yield RowFlag("unseen_level", column_spec.name, column_spec.get_level_indices(table) == -2)
    elif column_spec.log_shift:
        yield RowFlag("below_zero", column_spec.name, (x < 0) & (x != column_spec.spike))
    elif column_spec.log:
        yield RowFlag("not_positive", column_spec.name, (x <= 0) & (x != column_spec.spike))


def _generate_warnings(column_spec: ColumnSpec, table: Table) -> Iterator[RowFlag]:
    """Yield the flags that qualify a prediction, such as imputed, pooled level or outside the training range."""
    missing, missing_after_fill = np.isnan(table[column_spec.name]), np.isnan(column_spec.read_imputed(table))
    yield RowFlag("imputed", column_spec.name, missing_after_fill)
    yield RowFlag("estimated", column_spec.name, missing & ~missing_after_fill)
    if column_spec.levels:
        if OTHER_LEVEL in column_spec.levels:
            yield RowFlag(
                "other_level",
                column_spec.name,
                column_spec.get_level_indices(table) == column_spec.levels.index(OTHER_LEVEL),
            )
        return
    # Check the unclipped values: clipping would hide a value in the wrong unit.
    raw = table[column_spec.name]
    yield RowFlag(
        "outside_range",
        column_spec.name,
        ((raw < column_spec.low) | (raw > column_spec.high)) & (raw != column_spec.spike),
    )
