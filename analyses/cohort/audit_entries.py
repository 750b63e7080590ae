"""Entries of the audit record that are computed from the table."""

from copy import replace

from fitbrief.analyses.core import audit
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.validation.evaluator import Kind
from fitbrief.data.errors import InputError
from fitbrief.data.table import Conversion, Table

NON_IDENTIFYING_CONVERSIONS = (
    "encoding",
    "duplicate_name",
    "missing_text",
    "decimal_comma",
    "percent",
    "unit_removed",
)


def make_outcome_profile(y: Floats, kind: Kind, sample_weight: Floats | None) -> audit.Profile:
    levels = kind.settings.target.levels
    return audit.Profile.from_values(
        y if levels else kind.encoder.to_scalar_outcome(y), levels, sample_weight
    )


def compute_repeat_agreement(
    table: Table, second: str, first: str, training_indices: Indices, holdout_indices: Indices
) -> audit.Repeated:
    """Return the agreement of the repeated measurements `first` and `second`, in training and hold-out rows."""
    if table.get_column(first).kind != "number" or table.get_column(second).kind != "number":
        raise InputError(f'"{second}" can only be a repeat of "{first}" if both hold numbers.')
    training, holdout = (
        audit.Agreement.from_measurements(table[first][row_indices], table[second][row_indices])
        for row_indices in (training_indices, holdout_indices)
    )
    return audit.Repeated(training=training, holdout=holdout)


def redact_example(conversion: Conversion, excluded_columns: dict[str, str]) -> Conversion:
    """Return `conversion` without its example cell, unless that cannot identify a subject to the report's
    recipients.
    """
    return (
        conversion
        if conversion.code in NON_IDENTIFYING_CONVERSIONS and conversion.column not in excluded_columns
        else replace(conversion, example="")
    )
