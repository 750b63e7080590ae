"""Application of a study's row exclusion rules."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fitbrief.analyses.core import audit
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, round_range
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.name_resolution import find_level_index, get_level_index
from fitbrief.analyses.core.study import Exclusion
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table


def apply_exclusions(
    table: Table, rules: Sequence[Exclusion], strict: bool
) -> tuple[NDArray[np.bool_], list[audit.Excluded]]:
    """Return a mask of the rows that no rule excludes, and an audit record for each applied rule.

    A column or level that `table` lacks raises InputError if `strict`, and is skipped otherwise.
    """
    keep_mask, records = np.ones(len(table.values), bool), []
    for rule in (rule for rule in rules if strict or rule.column in table):
        column, x = table.get_column(rule.column), table[rule.column]
        if column.levels and (rule.below is not None or rule.above is not None):
            raise InputError(
                f'"{column.name}" holds labels, so exclude its rows with equals, not below or above.'
            )
        try:
            excluded_codes = [
                (get_level_index if strict else find_level_index)(column, text)
                if column.levels
                else float(text)
                for text in rule.equals
            ]
        except InputError:
            raise
        except ValueError:
            raise InputError(
                f'"{column.name}" holds numbers, so its exclusion needs numbers in equals.'
            ) from None
        match_mask = np.isin(x, np.array(excluded_codes, float))
        match_mask |= x < (-np.inf if rule.below is None else rule.below)
        match_mask |= x > (np.inf if rule.above is None else rule.above)
        excluded_values = x[match_mask & keep_mask]
        low, high = (
            round_range(excluded_values)
            if len(excluded_values) >= MIN_CELL_SIZE and not column.levels
            else (np.nan, np.nan)
        )
        records.append(
            audit.Excluded(rows=count_rows(match_mask & keep_mask, table.frequencies), low=low, high=high)
        )
        keep_mask &= ~match_mask
    return keep_mask, records
