"""Encoding of a binary outcome: which levels are the event."""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.encoder import OutcomeCoding
from fitbrief.analyses.core.name_resolution import factorise_column, find_level_index
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.study import Outcome
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.data.boolean_labels import find_affirmative_level
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.data.table import Table, normalise_level_text

EVENT_LABELS = set("1 yes y true t positive pos case event present up high malignant dead died".split())  # noqa: SIM905
NON_EVENT_LABELS = set("0 no n false negative neg control normal healthy absent benign alive".split())  # noqa: SIM905


@dataclass(frozen=True)
class BinaryCoding(OutcomeCoding):
    # the class of a level unseen in training; None codes it as missing
    rest_are_events: bool | None = None

    def encode(self, table: Table, name: str) -> Floats:
        """Return 1 for event levels and 0 for non-event levels; other levels follow `rest_are_events`, and
        missing is NaN.
        """
        column, level_indices = factorise_column(table, name)
        codes = np.full(
            len(column.levels) + 1, np.nan if self.rest_are_events is None else float(self.rest_are_events)
        )
        for value, texts in ((1, self.events), (0, self.non_events)):
            codes[[k for text in texts if (k := find_level_index(column, text)) is not None]] = value
        codes[-1] = np.nan
        return np.asarray(codes[level_indices])


def read_binary_coding(outcome: Outcome, table: Table, row_indices: Indices) -> BinaryCoding:
    """Split the outcome's levels in `row_indices` into events and non-events.

    Uses `outcome.positive` or `outcome.negative` if given. Otherwise the event is the affirmative label,
    the higher numeric code, a known event label or the rarer class, and more than two levels raise
    InputError.
    """
    name, requested_labels = table.get_column(outcome.column).name, outcome.positive or outcome.negative
    column, level_indices = factorise_column(table, name)
    counts = np.bincount(
        level_indices[row_indices], select_weights(table.frequencies, row_indices), len(column.levels)
    )
    observed_levels = [level for level, count in zip(column.levels, counts, strict=True) if count]
    if requested_labels:
        matched_levels = []
        for text in requested_labels:
            if (level_index := find_level_index(column, text)) is None:
                raise make_unknown_name_error(f'level of "{name}" called', text, column.levels)
            matched_levels.append(column.levels[level_index])
        other_levels = tuple(level for level in observed_levels if level not in matched_levels)
        events, non_events = (
            (tuple(matched_levels), other_levels)
            if outcome.positive
            else (other_levels, tuple(matched_levels))
        )
        return BinaryCoding(events, non_events, not outcome.positive if len(observed_levels) > 2 else None)
    if len(observed_levels) > 2:
        level_listing = ", ".join(f'"{level}"' for level in observed_levels[:6]) + ", …" * (
            len(observed_levels) > 6
        )
        regression_hint = (
            "" if table.get_column(name).levels else ", or add --kind regression if it is a quantity"
        )
        raise InputError(
            f'The outcome "{name}" has {len(observed_levels):,} classes ({level_listing}), '
            "and classification takes two. "
            f"Name the event with --positive LEVEL, or the one that is no event with --negative LEVEL, "
            f"or use --kind multiclass{regression_hint}."
        )
    if affirmative_level := find_affirmative_level(observed_levels):
        return BinaryCoding(
            (affirmative_level,), tuple(level for level in observed_levels if level != affirmative_level)
        )
    # Of two numeric codes the higher is the event, as in R. Without a known label, the rarer class is.
    sort_keys = {
        level: (
            normalise_level_text(level) in EVENT_LABELS,
            normalise_level_text(level) not in NON_EVENT_LABELS,
            -counts[column.levels.index(level)],
        )
        for level in observed_levels
    }
    non_event, event = (
        sorted(observed_levels, key=sort_keys.__getitem__)
        if not all(map(str.isdigit, observed_levels))
        else sorted(observed_levels, key=int)
    )
    return BinaryCoding((event,), (non_event,))
