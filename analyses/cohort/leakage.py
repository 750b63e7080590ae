"""Detection of target leakage. A predictor that is only strongly associated with the outcome is not a leak."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.core.encoder import LeakCode
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.table import Table
lazy from fitbrief.analyses.validation.evaluator import Kind

MIN_SCREENING_CORRELATION = 0.3  # no complete numeric column with a weaker correlation can be a monotone copy
MAX_ROWS = 20_000
BLOCK_CELLS = 2**22


def find_leaks(
    table: Table, names: Sequence[str], row_indices: Indices, y: Floats, kind: Kind
) -> dict[str, LeakCode]:
    """Return the leakage code of each of the columns `names` that leaks `y`, the outcomes of `row_indices`."""
    if len(row_indices) > MAX_ROWS:
        strata = kind.encoder.get_fold_strata(y)
        order = np.random.default_rng(0).permutation(len(row_indices))
        stratum_indices = (
            [order] if strata is None else [order[strata[order] == value] for value in np.unique(strata)]
        )
        sample_indices = np.concatenate([indices[:MAX_ROWS] for indices in stratum_indices])
        row_indices, y = row_indices[sample_indices], y[sample_indices]
    leaks: dict[str, LeakCode] = {}
    for name in _screen_columns(table, names, row_indices, kind.encoder.compute_null_residuals(y)):
        x, is_label = table[name][row_indices], table.get_column(name).kind == "label"
        if code := kind.encoder.detect_leakage(x, y, is_label):
            leaks[name] = code
    return leaks


def _screen_columns(
    table: Table, names: Sequence[str], row_indices: Indices, null_residuals: Floats
) -> list[str]:
    """Return the columns to test: all if there are at most 200, otherwise all but complete, weakly correlated
    numeric ones.
    """
    if len(names) <= 200:
        return list(names)
    chunk_size, suspects = max(BLOCK_CELLS // len(row_indices), 1), []
    centred = null_residuals - null_residuals.mean(axis=1, keepdims=True)
    centred /= np.linalg.norm(centred, axis=1, keepdims=True)
    for start in range(0, len(names), chunk_size):
        chunk = names[start : start + chunk_size]
        block = table.values.T[[table.get_column_index(name) for name in chunk]].take(row_indices, axis=1)
        block -= block.mean(axis=1, keepdims=True)
        weak_mask = np.abs(block @ centred.T).max(axis=1) < MIN_SCREENING_CORRELATION * np.sqrt(
            np.einsum("ij,ij->i", block, block)
        )
        suspects += [
            n
            for n, is_weak in zip(chunk, weak_mask, strict=True)
            if not is_weak or table.get_column(n).levels
        ]
    return suspects
