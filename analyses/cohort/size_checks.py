"""Checks that a cohort has enough rows, subjects and events, and that its design matrix fits in memory."""

import numpy as np

from fitbrief.analyses.cohort.cohort_builder import LOST_ROW_FRACTION_THRESHOLD, MIN_ROWS, require_count
from fitbrief.analyses.core import audit
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.random_factors import MIN_CLUSTERS
from fitbrief.analyses.core.records import Finding, Floats, Indices, caution, count_distinct
from fitbrief.analyses.design.design_fit import MAX_LEVELS, is_target_encoded
from fitbrief.analyses.validation.evaluator import Kind
from fitbrief.data.errors import InputError
from fitbrief.data.resource_limits import get_available_memory

MIN_SUBJECTS = 8
MIN_EVENTS = 7
BYTES_PER_DESIGN_CELL = 24  # the design matrix, and its standardised and orthogonal copies


def check_lost_rows(record: audit.Audit) -> list[Finding]:
    """Return a caution if missing values removed more than `LOST_ROW_FRACTION_THRESHOLD` of the rows."""
    lost_row_count = record.rows_without_outcome + record.rows_incomplete
    lost_fraction = lost_row_count / (lost_row_count + record.rows_used)
    is_large = lost_fraction > LOST_ROW_FRACTION_THRESHOLD
    return [caution("rows_lost", rows=lost_row_count, share=lost_fraction)] if is_large else []


def check_cohort_size(
    y: Floats,
    groups: Indices,
    kind: Kind,
    outcome: str,
    group_column: str | None,
    frequencies: Floats | None,
    ignores_horizon: bool = False,
) -> None:
    """Raise InputError for too few rows, subjects or events; with `ignores_horizon`, events at any time count."""
    row_count = count_rows(np.arange(len(y)), frequencies)
    require_count(
        row_count, MIN_ROWS, "rows are left to train on, after exclusions, missing values and any hold-out"
    )
    subject_count = count_distinct(groups) if group_column or frequencies is None else row_count
    if group_column is None:
        require_count(
            subject_count, MIN_SUBJECTS, "rows are not copies of each other (--no-group counts them all)"
        )
    elif subject_count < (min_count := MIN_CLUSTERS if kind.settings.random_factors else MIN_SUBJECTS):
        raise InputError(
            f'Only {subject_count} values of "{group_column}" exist to split the rows by, and honest validation needs '
            f'{min_count}. If it is not a subject\'s id, add --keep "{group_column}" --no-group '
            "to use it as a predictor."
            + f' For blocks or centres, --random "{group_column}" fits a mixed model to as few as {MIN_CLUSTERS}.'
            * (subject_count >= MIN_CLUSTERS)
        )
    if not np.ptp(y, axis=0).any():
        raise InputError("The outcome is the same in all the complete rows. Try --missing impute.")
    kind.encoder.check_outcome(y, outcome)
    if ignores_horizon:
        require_count(kind.encoder.count_events(y, frequencies) or 0, MIN_EVENTS, "rows have the event")
    elif minority_class := kind.encoder.count_minority_class(y, frequencies):
        require_count(minority_class[0], MIN_EVENTS, minority_class[1])


def check_design_memory(data: Dataset, settings: Settings) -> None:
    """Raise InputError if dummy-coding the factors would need more than the available memory."""
    level_counts = {name: len(data.table.get_column(name).levels) for name in data.factors}
    dummy_coded_names = [name for name in level_counts if not is_target_encoded(data, name, settings)]
    added_column_count = min(
        data.parameter_count - len(data.names),
        sum(min(level_counts[name], MAX_LEVELS) for name in dummy_coded_names),
    )
    if (
        added_column_count > 0
        and len(data) * added_column_count * BYTES_PER_DESIGN_CELL > get_available_memory()
    ):
        largest_factor = max(dummy_coded_names, key=level_counts.__getitem__)
        raise InputError(
            f"The factors' levels would add {added_column_count:,} columns to {len(data):,} rows, which is too many. "
            f'Merge the levels of "{largest_factor}", which has the most, or add --drop "{largest_factor}".'
        )
