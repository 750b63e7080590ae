"""The detector that completes a survival study from the values: its time and entry columns, and its event."""

from copy import replace

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.censoring import MAX_COLUMNS
from fitbrief.analyses.cohort.censoring_model import FollowUpSample
from fitbrief.analyses.cohort.exclusions import apply_exclusions
from fitbrief.analyses.cohort.follow_up_columns import find_event_only_columns, find_follow_up_columns
from fitbrief.analyses.cohort.grouping import resolve_grouping
from fitbrief.analyses.cohort.pair_evidence import TIME_NAME_PATTERN
from fitbrief.analyses.cohort.status_direction import choose_event_level
from fitbrief.analyses.cohort.time_columns import find_entry_column, find_split_time
from fitbrief.analyses.core.frequencies import select_representative_rows
from fitbrief.analyses.core.name_resolution import factorise_column, get_level_index, resolve_column_names
from fitbrief.analyses.core.outcomes import NO_ENTRY
from fitbrief.analyses.core.records import Finding, Floats, caution
from fitbrief.analyses.core.study import Outcome, Study
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.kinds.classification.outcome_encoding import read_binary_coding
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MIN_ROWS = 15


def replace_outcome(study: Study, **changes: object) -> Study:
    """Return `study` with the keys `changes` of its outcome replaced and validated."""
    return replace(study, outcome=Outcome.model_validate(study.outcome.model_dump() | changes))


def detect_survival_layout(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Return `study` with the time, entry and event that it leaves open, and a caution for each inference.

    Raises InputError, with the flags to add, where the values leave two readings.
    """
    given_keys = set(study.outcome.model_dump(exclude_defaults=True)) - {"column", "kind"}
    if study.outcome.kind not in (None, "survival") or not given_keys <= set(get_traits("survival").options):
        return study, []
    study, findings = _detect_split_time(study, table)
    if not study.outcome.time or any(table.get_column(name).kind == "label" for name in study.outcome.time):
        return study, findings
    candidates = CandidateColumns(study, table)
    open_names = candidates.list_undeclared_names()[:MAX_COLUMNS]
    groups, stop = resolve_grouping(study, table, candidates).groups, _read_stop_times(study, table)
    time_name = table.get_column(study.outcome.time[0]).name
    if np.count_nonzero(~np.isnan(stop)) < MIN_ROWS:
        return study, findings
    if not study.outcome.entry and (entry := find_entry_column(table, open_names, time_name, stop, groups)):
        study = replace_outcome(study, entry=entry)
        findings.append(caution("entry_time", entry=entry, time=time_name))
    if study.outcome.positive or study.outcome.negative:
        return study, findings
    study, direction_findings = _detect_event_level(study, table, candidates, stop)
    return study, [*findings, *direction_findings]


def _detect_split_time(study: Study, table: Table) -> tuple[Study, list[Finding]]:
    """Detect a follow-up time split into an event column and a censoring column; return the study and findings."""
    outcome = study.outcome
    status = table[outcome.column]
    if len(outcome.time) > 1 or len(np.unique(status[~np.isnan(status)])) != 2:
        return study, []
    names = CandidateColumns(study, table).list_undeclared_names()[:MAX_COLUMNS]
    given_name = next(iter(resolve_column_names(table, outcome.time)), None)
    if not (pair := find_split_time(table, names, status, given_name)):
        return study, []
    if not (
        given_name or outcome.kind or any(TIME_NAME_PATTERN.search(tokenise_name(name)) for name in pair)
    ):
        raise InputError(
            f'"{pair[0]}" is filled for one level of "{outcome.column}", and "{pair[1]}" for the other, as the times '
            f'of an event and of the last contact are. For a survival model, add --time "{pair[0]}" '
            f'--time "{pair[1]}". If they are no times, add --kind classification.'
        )
    return replace_outcome(study, time=pair), [caution("split_time", columns=[*pair])]


def _read_stop_times(study: Study, table: Table) -> Floats:
    """Return each row's first observed value in the study's time columns; NaN for an excluded row."""
    stop = np.full(len(table.values), np.nan)
    for name in study.outcome.time:
        stop = np.where(np.isnan(stop), table[name], stop)
    return np.where(apply_exclusions(table, study.exclude, strict=True)[0], stop, np.nan)


def _detect_event_level(
    study: Study, table: Table, candidates: CandidateColumns, stop: Floats
) -> tuple[Study, list[Finding]]:
    """Infer which level of a binary status is the event; return the updated study and findings."""
    status_name, entry = candidates.outcome, np.full(len(stop), NO_ENTRY)
    entry_names = resolve_column_names(table, filter(None, [study.outcome.entry]))
    for name in entry_names:
        is_date = table.get_column(name).kind == "date"
        stop, entry = (stop - table[name], entry) if is_date else (stop, table[name])
    status, level_indices = factorise_column(table, status_name)
    ignored_indices = [-1, *(get_level_index(status, level) for level in study.outcome.competing)]
    is_usable = ~np.isin(level_indices, ignored_indices) & ~np.isnan(stop)
    rows = np.flatnonzero(is_usable & (stop > entry))
    if not len(np.unique(level_indices[rows])) == len(np.unique(level_indices[is_usable])) == 2:
        return study, []
    coding = read_binary_coding(study.outcome, table, rows)
    rows = select_representative_rows(table, rows)
    sample = FollowUpSample(table, rows, stop[rows], entry[rows], coding.encode(table, status_name)[rows])
    names = [name for name in candidates.names[:MAX_COLUMNS] if name not in entry_names]
    later_names = {*find_follow_up_columns(sample, names), *find_event_only_columns(sample, names)}
    baseline_names = [name for name in names if name not in later_names]
    event, findings = choose_event_level(
        sample, baseline_names, status_name, coding.events[0], coding.non_events[0]
    )
    return replace_outcome(study, positive=event), findings
