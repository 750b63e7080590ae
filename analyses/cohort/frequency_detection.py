"""Detection of contingency tables, in which a row is a cell and one column counts its subjects."""

import re

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.records import Finding, Floats, Indices
from fitbrief.analyses.core.study import Study
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

FREQUENCY_NAME = re.compile(
    r"^(?:n|fr|f|fre[ck]?q?u?\w*nc\w*|freqs?|counts?|cnt|number|num|total|wt|weights?|anzahl|häufigkeit|effectifs?"
    r"|aantal|antal)$"
)
MAX_ROWS, MAX_COLUMNS = 100_000, 20
MAX_MEASURED_COLUMNS = 2  # beside the count, such as its percentages
MIN_SHARED_FRACTION = 0.5  # of rows that have another row with their predictors
MIN_FILLED_FRACTION = 0.7  # of the cells; empty ones are often left out
ALPHA, NAMED_ALPHA = 1e-4, 0.1


def _encode_rows(columns: list[Indices]) -> Indices:
    """Return a code from 0 for each distinct row of the non-negative integer `columns`."""
    codes = columns[0]
    for column in columns[1:]:
        codes = np.unique_inverse(codes * (column.max() + 1) + column).inverse_indices
    return codes


def _count_tied_pairs(codes: Indices) -> float:
    counts = np.bincount(codes)
    return float(counts @ (counts - 1) / 2)


def _is_row_number(x: Floats) -> bool:
    return bool((np.diff(x) > 0).all())


def _is_cross_classified(factors: list[Indices], outcome: Indices, counts: Indices, is_named: bool) -> bool:
    """Return whether each combination of `factors` has several values of `outcome`, and each of them only once.

    Subjects with equal predictors share an outcome at least as often as any two rows do, which bounds the p-value.
    If one factor determines the others, its values may be subjects or matched sets, so only a name decides.
    """
    patterns, row_count = _encode_rows(factors), len(outcome)
    pattern_sizes = np.bincount(patterns)
    has_varying_counts = _encode_rows([patterns, counts]).max() > patterns.max()
    if not has_varying_counts or _count_tied_pairs(_encode_rows([patterns, outcome])):
        return False
    tie_probability = _count_tied_pairs(outcome) / (row_count * (row_count - 1) / 2)
    p_value = (1 - tie_probability) ** _count_tied_pairs(patterns)
    if is_named:
        return bool(p_value < NAMED_ALPHA and np.mean(pattern_sizes[patterns] > 1) >= MIN_SHARED_FRACTION)
    return bool(
        p_value < ALPHA
        and row_count >= MIN_FILLED_FRACTION * len(pattern_sizes) * (outcome.max() + 1)
        and all(factor.max() + 1 < len(pattern_sizes) for factor in factors)
    )


def find_frequency_column(table: Table, outcome: str, names: list[str]) -> str | None:
    """Return the column among `names` that counts the subjects in each cell, if `table` is a contingency table."""
    row_count = len(table.values)
    if not (1 < row_count <= MAX_ROWS and len(table.columns) <= MAX_COLUMNS):
        return None
    codes = {
        column.name: np.unique(table[column.name], return_inverse=True)[1]
        for column in table.columns
        if column.name == outcome or not _is_row_number(table[column.name])
    }
    priorities = {
        name: (bool(FREQUENCY_NAME.match(tokenise_name(name))), int(codes[name].max()))
        for name in names
        if name in codes
        and table.get_column(name).kind == "number"
        and ((table[name] >= 0) & (table[name] % 1 == 0)).all()
    }
    if not priorities:
        return None
    name = max(priorities, key=priorities.__getitem__)
    outcome_codes, count_codes = codes.pop(outcome), codes.pop(name)
    factors = [column for column in codes.values() if column.max() < row_count / 2]
    if not factors or len(codes) - len(factors) > MAX_MEASURED_COLUMNS:
        return None
    return name if _is_cross_classified(factors, outcome_codes, count_codes, priorities[name][0]) else None


def check_frequency_column(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Raise InputError if the rows look like a contingency table's cells, and the study does not mention their count.

    The values cannot tell such a table from a factorial experiment whose response is a whole number.
    """
    if study.data.weights:
        return study, []
    candidates = CandidateColumns(study, table)
    name = find_frequency_column(table, candidates.outcome, candidates.all_names)
    if not name or name in (*candidates.protected_names, *resolve_column_names(table, study.predictors.drop)):
        return study, []
    raise InputError(
        f'This looks like a frequency table: its {len(table.values):,} rows list each value of "{candidates.outcome}" '
        f'once for each combination of the other columns, and "{name}" may count the subjects, '
        f'{table[name].sum():,.0f} in all. If so, add --weights "{name}". If "{name}" is what was measured, make it '
        f'the outcome. If each row is one subject after all, add --keep "{name}" or --drop "{name}".'
    )
