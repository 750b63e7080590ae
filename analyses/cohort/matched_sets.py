"""The steps of cohort preparation that only matched sets need."""

import numpy as np

from fitbrief.analyses.cohort.cohort_builder import CohortBuilder
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.outcomes import MatchedOutcome
from fitbrief.analyses.core.records import Floats, Indices, note
from fitbrief.data.errors import InputError


def count_varying_sets(x: Floats, sets: Indices) -> int:
    """Return the number of `sets` in which the observed values of `x` are not all equal."""
    order = np.argsort(sets, kind="stable")
    starts = np.flatnonzero(np.diff(sets[order], prepend=-1))
    return int(np.count_nonzero(np.fmin.reduceat(x[order], starts) < np.fmax.reduceat(x[order], starts)))


def exclude_matching_variables(builder: CohortBuilder) -> None:
    """Exclude the candidates that vary within hardly any set, unless they are part of an interaction."""
    table, rows, candidates = builder.table, builder.row_indices, builder.candidates
    sets = np.unique_inverse(MatchedOutcome.from_array(builder.y[rows]).matched_set).inverse_indices
    pairs = builder.study.predictors.interactions
    modifiers = resolve_column_names(table, (name for pair in pairs for name in pair))
    names = [
        name
        for name in candidates.names
        if name not in modifiers and count_varying_sets(table[name][rows], sets) < MIN_CELL_SIZE
    ]
    set_name = builder.settings.target.matched_set
    for name in (name for name in names if name in candidates.required_names):
        raise InputError(
            f'"{name}" is the same within the sets of "{set_name}", so matching has removed its effect, and it cannot '
            "be a term. It can still be one side of an interaction."
        )
    if len(names) == len(candidates.names):
        raise InputError(
            f'No predictor varies within the sets of "{set_name}", so there is nothing to compare.'
        )
    candidates.exclusion_reasons |= dict.fromkeys(names, "matched_on")
    if names:
        builder.findings.append(note("matched_on", columns=list(names)))
