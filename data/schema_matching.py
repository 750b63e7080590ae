"""Reads prediction data with the conventions of the training file."""

import os
from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pyarrow as pa
lazy import pandas as pd

from fitbrief.data.errors import InputError
from fitbrief.data.read import ReadOptions, read_cells
from fitbrief.data.table import Table, normalise_level

FILE_OPTIONS = ("decimal", "encoding", "separator", "sheet", "header_row", "transpose")


@dataclass(frozen=True)
class RequiredColumn:
    """A column that a model uses, with the levels, unit and maximum that it had in training."""

    name: str
    levels: tuple[str, ...] = ()
    unit: str = ""
    high: float = 0.0


def read_prediction_data(
    source: Path | pd.DataFrame,
    explicit_options: ReadOptions,
    training_options: ReadOptions,
    required_columns: Sequence[RequiredColumn],
) -> tuple[pa.Table, Table]:
    """Read new rows with the subset of the training options that best matches the model's columns.

    Parameters
    ----------
    source : Path or DataFrame
    explicit_options : ReadOptions
        The options given for this source, which always apply.
    training_options : ReadOptions
        Those of the training file. Subsets of `FILE_OPTIONS` are tried, largest first.
    required_columns : sequence of RequiredColumn
        The columns that the model uses.

    Returns
    -------
    originals : pyarrow.Table
    table : Table
        As from `read_cells`.
    """
    keys = FILE_OPTIONS if isinstance(source, str | os.PathLike) else ("decimal",)
    inheritable_keys = [
        key for key in keys if getattr(training_options, key) and not getattr(explicit_options, key)
    ]
    best, errors = None, []
    for inherited_keys in (
        subset
        for size in range(len(inheritable_keys), -1, -1)
        for subset in combinations(inheritable_keys, size)
    ):
        try:
            cells, table = read_cells(
                source,
                replace(explicit_options, **{key: getattr(training_options, key) for key in inherited_keys}),
            )
        except InputError as error:
            errors.append(error)
            continue
        mismatches = _count_mismatches(table, required_columns)
        if best is None or mismatches < best[0]:
            best = mismatches, cells, table
        if not any(mismatches):
            break
    # A wrong option finds no columns, and would hide the real fault.
    if best is None or (errors and required_columns and best[0][0] == len(required_columns)):
        raise errors[-1]
    _, cells, table = best
    _check_percentages(table, required_columns)
    return cells, table


def _count_mismatches(table: Table, required_columns: Sequence[RequiredColumn]) -> tuple[int, int]:
    """Return the number of absent columns, and the number of unreadable cells and unknown levels."""
    present_columns = [
        required_column for required_column in required_columns if required_column.name in table
    ]
    invalid_count = sum(int(cells.sum()) for cells in table.unreadable.values())
    for required_column in present_columns:
        invalid_count += len(
            set(map(normalise_level, table.get_column(required_column.name).levels))
            - set(map(normalise_level, required_column.levels))
        )
    return len(required_columns) - len(present_columns), invalid_count


def _check_percentages(table: Table, required_columns: Sequence[RequiredColumn]) -> None:
    """Raise InputError for a column that was in percent in training, and now appears to hold fractions."""
    for required_column in required_columns:
        if (
            required_column.unit != "%"
            or required_column.levels
            or required_column.name not in table
            or table.get_column(required_column.name).unit
        ):
            continue
        values = table[required_column.name]
        max_magnitude = np.nanmax(np.abs(values), initial=0)
        # As percentages these would all be next to nothing, while as fractions they would fit.
        if max_magnitude <= 1 and required_column.high >= 50 * max_magnitude and (values % 1 > 0).any():
            raise InputError(
                f'"{required_column.name}" was in percent in training, but looks like fractions here. Add the '
                f"sign: {100 * max_magnitude:g}% or {max_magnitude:g}%, whichever {max_magnitude:g} means."
            )
