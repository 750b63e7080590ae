"""Block cross-validation by a column: leave-one-centre-out, or forward chaining over periods."""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import (
    CVSplits,
    CVStrategy,
    assign_periods,
    compute_max_training_rows,
)
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.data.column_heuristics import find_unusable_columns
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MIN_BLOCKS = 3
MAX_FOLDS = 20  # more centres are left out several at a time
MIN_ROWS_PER_BLOCK = 10  # on average; smaller blocks are probably subjects
MAX_PERIODS, TEST_PERIOD_COUNT = 8, 5
YEAR_RANGE = (1800, 2200)


@dataclass(frozen=True, eq=False)
class BlockCVStrategy(CVStrategy):
    """Outer folds follow the blocks. Inner tuning folds are by subject, within the training blocks."""

    column: str
    block_indices: Indices  # of each training row; periods are in order
    block_names: tuple[str, ...]  # of the blocks; empty for dates, of which only the order is read
    is_temporal: bool
    has_heterogeneous_folds = True

    def make_outer_splits(
        self, groups: Indices, strata: Floats | None, parameter_count: int, seed: int
    ) -> CVSplits:
        if self.is_temporal:
            cv_splits = CVSplits.from_periods(self.block_indices, TEST_PERIOD_COUNT)
        else:
            max_rows = compute_max_training_rows(parameter_count, strata)
            cv_splits = CVSplits.from_folds(
                self.block_indices[None] % MAX_FOLDS, max_rows, np.random.default_rng(seed)
            )
        # Remove each split's test subjects from its training rows, to prevent leakage.
        splits = [(train[~np.isin(groups[train], groups[test])], test) for train, test in cv_splits.splits]
        if any(
            2 * len(remaining) < len(train)
            for (remaining, _), (train, _) in zip(splits, cv_splits.splits, strict=True)
        ):
            raise InputError(
                f'Most subjects have rows at several values of "{self.column}", so too few are left to train on when '
                "one is left out. If the same subjects may be in both, add --no-group."
            )
        return replace(cv_splits, splits=splits)


def is_time_column(table: Table, name: str) -> bool:
    """Return whether column `name` holds dates or calendar years."""
    return find_unusable_columns(table, [name]).get(name) == "date" or _has_year_values(table, name)


def _has_year_values(table: Table, name: str) -> bool:
    x = table[name][~np.isnan(table[name])]
    is_integer = table.get_column(name).kind == "number" and len(x) > 0 and not (x % 1).any()
    return bool(is_integer and YEAR_RANGE[0] <= x.min() and x.max() <= YEAR_RANGE[1])


def assign_blocks(data: Dataset, block_table: Table, is_temporal: bool) -> tuple[Dataset, Indices]:
    """Return `data` with a BlockCVStrategy on the single column of `block_table`, and the row order applied.

    If `is_temporal`, rows are sorted by that column and grouped into at most MAX_PERIODS periods. Raises
    InputError for missing values, or for too few or too small blocks.
    """
    name = block_table.columns[0].name
    if missing_count := data.count_rows(np.isnan(block_table[name])):
        raise InputError(
            f'"{name}" is blank in {missing_count:,} of the rows, so they belong to no centre or period. '
            "Fill them in, or remove those rows."
        )
    order = np.argsort(block_table[name], kind="stable") if is_temporal else data.row_indices
    x = block_table[name][order]
    if is_temporal:
        block_indices = np.unique_inverse(x).inverse_indices
        block_indices = (
            assign_periods(block_indices, MAX_PERIODS, select_weights(data.frequencies, order))
            if block_indices.max() >= MAX_PERIODS
            else block_indices
        )
        spans = (
            dict.fromkeys(f"{end:.0f}" for end in x[block_indices == k][[0, -1]])
            for k in np.unique(block_indices)
        )
        block_names = tuple(" to ".join(span) * _has_year_values(block_table, name) for span in spans)
    else:
        column, level_codes = factorise_column(block_table, name)
        present_codes, block_indices = np.unique(level_codes, return_inverse=True)
        block_names = tuple(column.levels[k] for k in present_codes)
    if len(block_names) < MIN_BLOCKS:
        raise InputError(
            f'--validate-by needs at least three centres or times, and "{name}" has {len(block_names)}. '
            "To test on one other cohort, put it in a file of its own and use --external."
        )
    if data.row_count < MIN_ROWS_PER_BLOCK * len(block_names):
        raise InputError(
            f'"{name}" parts {data.row_count:,} rows into {len(block_names):,}, which are too small to validate in. '
            f'If it is a subject\'s id, use --group "{name}".'
        )
    cv_strategy = BlockCVStrategy(name, block_indices, block_names, is_temporal)
    return replace(data.select_rows(order) if is_temporal else data, cv_strategy=cv_strategy), order
