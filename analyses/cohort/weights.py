"""Frequency weights, by which a row of the file stands for several subjects."""

from copy import replace

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import FOLD_COUNT, HOLDOUT_FOLD, divide_among_folds
from fitbrief.analyses.core.study import Study
from fitbrief.data.errors import InputError
from fitbrief.data.table import Conversion, Table

MAX_SUBJECTS = 999_999_999  # the limit of NumPy's hypergeometric sampler
MAX_CELLS = 200_000_000
MAX_SINGLE_SUBJECTS = 5000
MAX_STRATA = 30  # an outcome with no more values than this stratifies the folds
SURVEY_WEIGHTS_MESSAGE = (
    "If these are sampling weights, use --survey-weights in place of --weights: taken as counts, they would make "
    "every interval too narrow."
)


def _read_frequency_weights(table: Table, name: str) -> Indices:
    column, counts = table.get_column(name), table[name]
    message_prefix = f'--weights says how many subjects each row stands for, but "{column.name}"'
    if column.kind != "number":
        raise InputError(f"{message_prefix} does not hold numbers.")
    if missing_count := int(np.isnan(counts).sum()):
        raise InputError(
            f"{message_prefix} is missing in {missing_count:,} of the rows. Fill them in; 0 leaves a row out."
        )
    if invalid_count := int(((counts < 0) | (counts % 1 != 0)).sum()):
        raise InputError(
            f"{message_prefix} is not a whole number, zero or more, in {invalid_count:,} of the rows. "
            + SURVEY_WEIGHTS_MESSAGE
        )
    if not 0 < counts.sum() <= MAX_SUBJECTS:
        raise InputError(
            f"{message_prefix} adds up to {counts.sum():,.0f}, and must come to between 1 and {MAX_SUBJECTS:,}. "
            f"For events among many people, use --kind count with the people as --exposure. {SURVEY_WEIGHTS_MESSAGE}"
        )
    return counts.astype(np.intp)


def _divide_rows(
    counts: Indices, outcome: Floats, holdout_fraction: float, seed: int
) -> tuple[Indices, Floats, Indices]:
    """Return the source row, frequency and fold of each part into which rows of `counts` subjects are divided.

    A row has a part for each fold that some of its subjects fall in. The disclosure check counts parts as people, so
    a row's training subjects, and its held-out ones, make at least MIN_CELL_SIZE parts if they are that many.
    """
    values, strata = np.unique(outcome, return_inverse=True)
    fold_counts = divide_among_folds(counts, strata * (len(values) <= MAX_STRATA), holdout_fraction, seed)
    max_part_counts = np.full(fold_counts.shape, MIN_CELL_SIZE)
    max_part_counts[np.count_nonzero(fold_counts[:, :FOLD_COUNT], axis=1) >= MIN_CELL_SIZE, :FOLD_COUNT] = 1
    part_counts = np.minimum(fold_counts, max_part_counts).ravel()
    cells = np.arange(fold_counts.size).repeat(part_counts)
    part_numbers = np.arange(len(cells)) - cells.searchsorted(cells)
    frequencies = (fold_counts.ravel()[cells] + part_numbers) // part_counts[cells]
    row_indices, folds = np.divmod(cells, FOLD_COUNT + 1)
    return row_indices, frequencies.astype(float), np.where(folds == FOLD_COUNT, HOLDOUT_FOLD, folds)


def read_weighted_table(study: Study, table: Table, holdout_fraction: float = 0) -> Table:
    """Return `table` without the study's column of weights, and with its rows divided so that folds can share them.

    Up to MAX_SINGLE_SUBJECTS in all, each subject becomes a row, as repeated cross-validation needs. Above that, rows
    are divided among the folds of one repeat, and have frequencies.
    """
    name = table.get_column(study.data.weights or "").name
    counts, frequencies, fold_indices = _read_frequency_weights(table, name), None, None
    if counts.sum() <= MAX_SINGLE_SUBJECTS:
        row_indices = np.arange(len(counts)).repeat(counts)
    else:
        outcome = table[study.outcome.column]
        row_indices, frequencies, fold_indices = _divide_rows(
            counts, outcome, holdout_fraction, study.analysis.seed
        )
    if len(row_indices) * len(table.columns) > MAX_CELLS:
        raise InputError(
            f"Dividing the weighted rows among folds would make over {MAX_CELLS:,} cells. Remove columns that are "
            "not needed from the file, or merge identical rows and add up their weights."
        )
    return replace(
        select_subtable(table, row_indices, [column.name for column in table.columns if column.name != name]),
        unreadable={key: flags[row_indices] for key, flags in table.unreadable.items()},
        conversions=(*table.conversions, Conversion("weighted", len(table.values), name)),
        sheet=table.sheet,
        source_indices=row_indices,
        frequencies=frequencies,
        fold_indices=fold_indices,
    )


def apply_frequency_weights(study: Study, table: Table) -> Table:
    """Return the main `table` under the study's frequency weights. Raise InputError if they have another role."""
    if not (name := study.data.weights):
        return table
    candidates, name = CandidateColumns(study, table), table.get_column(name).name
    group = table.get_column(study.data.group).name if study.data.group else None
    if name in (candidates.outcome, group, *candidates.role_names, *candidates.protected_names):
        raise InputError(
            f'"{name}" holds the weights, so it cannot also be the outcome, the group or a term.'
        )
    if name in resolve_column_names(table, study.predictors.drop):
        raise InputError(f'"{name}" holds the weights, and so is no predictor already. Do not --drop it.')
    return read_weighted_table(study, table, study.analysis.holdout)


def attach_frequencies(data: Dataset, table: Table, row_indices: Indices) -> Dataset:
    """Return `data`, which has `row_indices` of `table`, with their frequencies and, unless it has clusters, folds."""
    return replace(
        data,
        sample_weight=data.sample_weight if table.frequencies is None else table.frequencies[row_indices],
        has_frequencies=table.frequencies is not None,
        fold_indices=None
        if table.fold_indices is None or data.has_clusters
        else table.fold_indices[row_indices],
    )
