"""Encoding of a survival outcome: the event level, competing levels, time unit and default horizon."""

import re
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np

from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.frequencies import count_rows, select_file_rows
from fitbrief.analyses.core.name_resolution import factorise_column, find_level_index, get_level_index
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats, Indices, caution
from fitbrief.analyses.core.study import Outcome, Study
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.inference.survival_curves import count_at_risk, evaluate_step_function
from fitbrief.analyses.kinds.classification.outcome_encoding import BinaryCoding, read_binary_coding
from fitbrief.analyses.kinds.survival.follow_up_times import (
    check_rows_are_subjects,
    check_time_columns,
    has_subject_intervals,
    read_survival_outcome,
)
from fitbrief.analyses.kinds.survival.metrics import estimate_survival_curve
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table, normalise_name

UNIT_PATTERNS = {
    "days": r"days?|tagen?|d[ií]as|jours|giorni|dagen|dni|дней",
    "weeks": r"weeks?|wks|wochen|semanas|semaines",
    "months": r"months?|mos?|monaten?|meses|mois|mesi|maanden|мес",
    "years": r"years?|yrs?|jahren?|a[ñn]os|ans|anni",
}
ROUND_YEARS = np.array([1, 2, 3, 5, 10, 15, 20, 30, 50])
ROUND_HORIZONS = {
    "days": [1, 3, 7, 14, 30, 60, 90, 180, *np.round(365.25 * ROUND_YEARS)],
    "weeks": [1, 2, 4, 8, 12, 26, *52 * ROUND_YEARS],
    "months": [1, 3, 6, *12 * ROUND_YEARS],
    "years": [0.25, 0.5, *ROUND_YEARS],
}
# integer times with a maximum in this range are days: 50 years in months, to about 50 in days
DAYS_MAXIMUM_RANGE = (600, 20_000)
MIN_AT_RISK_FRACTION, MIN_AT_RISK_COUNT = 0.15, 5  # at an automatically chosen horizon
MAX_HORIZON_RISK = 2 / 3  # maximum cumulative incidence at that horizon
MAX_STATUS_LEVELS = 12
MAX_STRATA, MIN_STRATUM_ROWS = 50, 5
MAX_EMPTY_INTERVAL_FRACTION = 0.2


@dataclass(frozen=True)
class SurvivalCoding(BinaryCoding):
    def encode(self, table: Table, name: str) -> Floats:
        """Return a `SurvivalOutcome` as an array."""
        (column, level_indices), status = factorise_column(table, name), super().encode(table, name)
        status[
            np.isin(
                level_indices,
                [k for t in self.target.competing if (k := find_level_index(column, t)) is not None],
            )
        ] = 2
        return read_survival_outcome(table, self.target, status).to_array()


def read_follow_up(
    study: Study, table: Table, row_indices: Indices, group_name: str | None = None
) -> SurvivalCoding:
    """Infer the survival coding from the training `row_indices`: event and competing levels, time unit and horizon.

    `group_name` is the column of subjects or clusters. Raises InputError if the times are unusable, or if the status
    is ambiguous.
    """
    outcome, (status, level_indices) = study.outcome, factorise_column(table, study.outcome.column)
    if not outcome.time:
        raise InputError(
            "A survival model needs the follow-up time. Give its column with --time, and the status with --outcome."
        )
    check_time_columns(table, outcome.time, outcome.entry)
    time_column = table.get_column(outcome.time[0])
    if len(status.levels) > MAX_STATUS_LEVELS:
        raise InputError(
            f'"{status.name}" has {len(status.levels):,} values, so it is no status. '
            "Give the column that says whether the event came with --outcome, and the follow-up with --time."
        )
    competing = tuple(status.levels[get_level_index(status, text)] for text in outcome.competing)
    noncompeting_indices = row_indices[
        ~np.isin(level_indices[row_indices], [status.levels.index(level) for level in competing])
    ]
    binary_coding = _read_event_coding(outcome, table, noncompeting_indices)
    if conflicting_levels := set(competing) & set(binary_coding.events):
        raise InputError(f'"{conflicting_levels.pop()}" cannot be both the event and a competing event.')
    target = replace(_read_layout(study, table, row_indices, group_name), competing=competing)
    coding = SurvivalCoding(
        binary_coding.events, binary_coding.non_events, binary_coding.rest_are_events, target=target
    )
    rows = SurvivalOutcome.from_array(coding.encode(table, status.name), table.frequencies)[row_indices]
    empty_count = count_rows(np.isnan(rows.stop), rows.sample_weight)
    if empty_count > MAX_EMPTY_INTERVAL_FRACTION * count_rows(row_indices, table.frequencies):
        raise InputError(
            f'"{target.time}" is not after "{target.entry}" in {empty_count:,} of the rows. Both must be on one '
            "time scale, such as age. A time that already counts from each subject's entry needs no --entry."
        )
    subjects = rows[~np.isnan(rows.stop + rows.status)].to_subjects()
    start = max(round_range(subjects.entry)[0], 0) if subjects.entry.min() > 0 else 0
    units_by_column = {normalise_name(name): notes.unit for name, notes in study.columns.items()}
    unit, is_unit_guessed = _infer_time_unit(
        f"{outcome.time_unit or ''} {units_by_column.get(normalise_name(time_column.name), '')} {time_column.unit} "
        f"{time_column.name} {time_column.label}",
        subjects.stop,
    )
    if time_column.kind == "date":
        if outcome.time_unit not in (None, "days"):
            raise InputError(
                f'"{time_column.name}" holds dates, which count in days, so leave --time-unit out.'
            )
        unit, is_unit_guessed = "days", False
    elif is_unit_guessed and start:  # the size of an age says nothing about its unit
        unit, is_unit_guessed = "", False
    horizon, *other_horizons = dict.fromkeys(outcome.horizon or [choose_horizon(subjects, unit, start)])
    findings = []
    if len(binary_coding.non_events) > 1 and not outcome.negative:
        findings.append(caution("taken_as_censored", levels=list(binary_coding.non_events)))
    if zero_time_count := count_rows(rows.stop == 0, rows.sample_weight):
        findings.append(caution("zero_times", rows=zero_time_count))
    if np.any((binary_coding.encode(table, status.name)[row_indices] == 1) & (rows.status == 0)):
        findings.append(caution("repeated_status"))
    if empty_count:
        findings.append(caution("empty_intervals", rows=empty_count))
    target = replace(
        target,
        start=start,
        horizon=horizon,
        other_horizons=tuple(other_horizons),
        horizon_chosen=not outcome.horizon,
        time_unit=unit,
        time_unit_guessed=is_unit_guessed,
    )
    return replace(coding, target=target, findings=tuple(findings))


def _read_layout(study: Study, table: Table, row_indices: Indices, group_name: str | None) -> Target:
    """Return a target with the time, entry, subject and strata columns."""
    outcome = study.outcome
    time, entry, strata = (
        table.get_column(name).name if name else ""
        for name in (outcome.time[0], outcome.entry, outcome.strata)
    )
    subject, file_rows = "", select_file_rows(table, row_indices)
    if entry and group_name and has_subject_intervals(table, time, entry, group_name, file_rows):
        if study.data.weights:
            raise InputError(
                f'--weights cannot be used with several intervals for one "{group_name}". Give each subject its own '
                "id and rows."
            )
        subject = group_name
    elif entry and study.data.group is not False:
        check_rows_are_subjects(table, time, entry)
    target = Target(time=time, entry=entry, subject=subject)
    if not strata:
        return target
    column, level_indices = factorise_column(table, strata)
    codes, code_indices = np.unique_inverse(level_indices[row_indices])
    counts = np.bincount(code_indices, select_weights(table.frequencies, row_indices)).astype(np.intp)
    is_estimable = 2 <= len(codes) <= MAX_STRATA and counts.min() >= MIN_STRATUM_ROWS
    if not (is_estimable or study.is_validation_only):
        raise InputError(
            f"Each stratum has its own baseline hazard, so --strata needs 2 to {MAX_STRATA} levels with at least "
            f'{MIN_STRATUM_ROWS} rows each. "{strata}" has {len(codes):,}, and the smallest has {counts.min():,}. '
            f'Merge its levels, or allow for them with --group "{strata}".'
        )
    return replace(target, strata=strata, strata_levels=tuple(column.levels[code] for code in codes))


def _read_event_coding(outcome: Outcome, table: Table, row_indices: Indices) -> BinaryCoding:
    """Split the status's levels in `row_indices`, which have no competing event, into the event and censoring.

    Of two levels, `cohort/survival_layout.py` has already named the event in `outcome.positive`.
    """
    status, level_indices = factorise_column(table, outcome.column)
    if not (outcome.positive or outcome.negative) and len(np.unique(level_indices[row_indices])) != 2:
        raise InputError(
            f'The status "{status.name}" has the levels {", ".join(status.levels)}. Name the event with '
            "--positive LEVEL, and any that rules it out with --competing LEVEL. The others count as censored."
        )
    return read_binary_coding(outcome, table, row_indices)


def _infer_time_unit(names: str, time: Floats) -> tuple[Any, bool]:
    """Return (unit, is_guessed): the unit named in `names`, or "days" guessed from the magnitude of `time`, or ""."""
    tokens = tokenise_name(names).split()
    for unit in (
        unit for word in tokens for unit, pattern in UNIT_PATTERNS.items() if re.fullmatch(pattern, word)
    ):
        return unit, False
    has_other_unit = any(
        re.fullmatch(r"h|hours?|hrs?|min(?:ute)?s?|s|sec(?:ond)?s?|cycles?|km|miles", token)
        for token in tokens
    )
    is_days = (
        not has_other_unit
        and DAYS_MAXIMUM_RANGE[0] < time.max() < DAYS_MAXIMUM_RANGE[1]
        and not (time % 1).any()
    )
    return "days" if is_days else "", bool(is_days)


def choose_horizon(subjects: SurvivalOutcome, unit: str, start: float = 0.0) -> float:
    """Return the latest round time in `unit` with enough subjects at risk and a cumulative incidence in (0,
    MAX_HORIZON_RISK].

    Falls back to the median stop time, to two significant digits.
    """
    curve, time = estimate_survival_curve(subjects), subjects.stop
    round_times = np.array(ROUND_HORIZONS.get(unit, ()), float)
    generic_times = np.array([float(f"{k}e{power}") for power in range(-6, 12) for k in (1, 2, 3, 5)])
    if start:  # an age or a calendar time, for which those are too far apart
        step = 10 ** np.floor(np.log10(time.max() - start) - 1)
        multiples = np.arange(np.ceil(start / step), time.max() / step)
        round_times, generic_times = multiples[multiples % 5 == 0] * step, multiples * step
    min_at_risk = max(MIN_AT_RISK_FRACTION * curve.at_risk.max(), MIN_AT_RISK_COUNT)
    for times in (round_times, generic_times):
        risks = evaluate_step_function(curve.times, curve.risk, times)
        if len(
            eligible_times := times[
                (count_at_risk(time, times, subjects.entry, subjects.sample_weight) >= min_at_risk)
                & (risks > 0)
                & (risks <= MAX_HORIZON_RISK)
            ]
        ):
            return float(eligible_times[-1])
    return float(f"{np.median(time):.2g}") or 1.0
