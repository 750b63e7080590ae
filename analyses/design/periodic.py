"""Detection of possibly periodic columns, such as months, weekdays and hours. Model selection tests the periodicity."""

import re
from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import NOT_RECORDED, OTHER_LEVEL
from fitbrief.data.column_heuristics import tokenise_name
from fitbrief.data.table import normalise_name

HOURS_PER_DAY = 24
CANDIDATE_PERIODS = (7, 12, HOURS_PER_DAY, 52, 365)  # also days per week, and months, weeks and days per year
# Rating scales and category codes also run from 1 to 7 or 12, so these periods need a calendar name too.
PERIOD_NAMES = frozendict(
    {
        7: re.compile(r"day|\b(?:dow|wd|wk|week\w*|\w*tag|jour\w*|d[ií]a|giorno|\w*dag)\b"),
        12: re.compile(r"month|\b(?:mo|mon|mm|mn?th|monat|mois|m[eê]s|mese|maand|season)\b"),
    }
)
MIN_PERIOD_COVERAGE = 0.985  # fraction of a period
MIN_END_BIN_RATIO = 0.3  # end bin count over mean bin count; a count or a measurement has thinner tails
# Name prefixes in English, German, French, Spanish, Italian, Portuguese and Dutch.
MONTH_PREFIXES = (
    "jan ene gen, feb fév fev, mar mär mrz maa mrt, apr avr abr, may mai mag mei, jun juin giu, jul juil lug, "
    "aug aoû aou ago, sep set, oct okt ott out, nov, dec dez déc dic"
)
WEEKDAY_PREFIXES = (
    "mon lun seg maa, tue die mar ter din, wed mit mer mié mie qua woe, thu don jeu jue gio qui, "
    "fri fre ven vie sex vri, sat sam sáb sab zat, sun son dim dom zon"
)


def detect_period(name: str, sorted_values: Floats, sample_weight: Floats | None = None) -> float:
    """Return the calendar period that the column `name` covers, starting at 0 or 1; 0 if none. Only hours may be
    fractional.
    """
    is_integer = not (sorted_values % 1).any()
    for period in CANDIDATE_PERIODS:
        if period in PERIOD_NAMES and not PERIOD_NAMES[period].search(tokenise_name(name)):
            continue
        tolerance = (1 - MIN_PERIOD_COVERAGE) * period
        covers_period = (
            0 <= sorted_values[0] <= 1 + tolerance
            and period - tolerance <= np.ptp(sorted_values) + 1
            and sorted_values[-1] <= period + round(tolerance)
        )
        if covers_period and (
            period == HOURS_PER_DAY or (is_integer and np.ptp(sorted_values) + 1 <= period + round(tolerance))
        ):
            counts = np.histogram(sorted_values, min(period, 12), weights=sample_weight)[0]
            return float(period) if counts[[0, -1]].min() >= MIN_END_BIN_RATIO * counts.mean() else 0.0
    return 0.0


def sort_calendar_levels(levels: Sequence[str]) -> tuple[str, ...]:
    """Return `levels` in calendar order if all are month names or all are weekday names; otherwise an empty tuple."""
    named_levels = [level for level in levels if level not in (NOT_RECORDED, OTHER_LEVEL)]
    for calendar in (MONTH_PREFIXES, WEEKDAY_PREFIXES):
        prefix_sets = [tuple(entry.split()) for entry in calendar.split(",")]
        if len(named_levels) <= len(prefix_sets):
            level_by_index = {
                k: level
                for level in named_levels
                for k, prefixes in enumerate(prefix_sets)
                if normalise_name(level).startswith(prefixes)
            }
            if len(level_by_index) == len(named_levels):
                return tuple(level_by_index[k] for k in sorted(level_by_index))
    return ()
