"""Dates and durations in Stata, SPSS and SAS files, which store them as plain numbers with a display format.

pyreadstat's own conversion wraps durations at 24 hours and fails on a missing code past the year 9999. As its
documentation suggests, it is disabled, and the numbers are converted here by `original_variable_types`.
"""

import re
from typing import Literal

import numpy as np
import pyarrow as pa

from fitbrief.data.arrays import Floats

type Program = Literal["sas", "spss", "stata"]
type Quantity = Literal["date", "datetime", "duration", "time_of_day"]
type CalendarUnit = Literal["week", "month", "quarter", "half_year"]

SECONDS_PER_HOUR, SECONDS_PER_DAY = 3600, 86_400
EPOCHS = {"sas": "1960-01-01", "spss": "1582-10-14", "stata": "1960-01-01"}
# Outside this range a value is a code for "missing", such as 0 in SPSS, 999999999999 or 31 December 9999.
MIN_DATE, MAX_DATE = np.datetime64("1583-01-01", "ms"), np.datetime64("9999-01-01", "ms")
MAX_DURATION_SECONDS = 366 * SECONDS_PER_DAY  # larger values with a time-of-day format are full timestamps
PERIODS_PER_YEAR = {"week": 52, "month": 12, "quarter": 4, "half_year": 2}

# The built-in formats by their whole names, so that a user's format such as DATEGRP matches none.
# Each has its quantity, and its storage unit as seconds or as a calendar unit.
FORMATS: dict[Program, list[tuple[str, Quantity, float | CalendarUnit]]] = {
    "sas": [
        (
            r"DATE|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)[BCDNPS]?|MONYY|YYMON|JULIAN|JULDAY|PDJUL[GI]"
            r"|(WEEK|WORD)DAT[EX]|DAY|DOWNAME|WEEKDAY|(YY)?WEEK[UVW]|MONTH|MONNAME|QTRR?|YEAR|(B|E|IS)8601DA"
            r"|NLDATE[A-Z]*|EURDF(DD|DE|DN|DWN|MN|MY|WDX|WKX)|NENGO|MINGUO|HDATE|HEBDATE",
            "date",
            SECONDS_PER_DAY,
        ),
        (
            r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|(B|E|IS)8601(D[NTXZ]|LX)|NLDATM[A-Z]*"
            r"|EURDFDT",
            "datetime",
            1,
        ),
        (r"TIME|HHMM|HOUR|MMSS", "duration", 1),
        (r"TOD|TIMEAMPM|(B|E|IS)8601(T[MXZ]|LZ)|NLTIME|NLTIMAP", "time_of_day", 1),
    ],
    "spss": [
        (r"[AEJS]?DATE|QYR|MOYR|WKYR", "date", 1),
        (r"DATETIME|YMDHMS", "datetime", 1),
        (r"[DM]?TIME", "duration", 1),
    ],
    "stata": [
        (r"%-?t[cC]([Hh]H|[hm][hm]|MM|SS|s+|[ap]\.?m\.?|[AP]\.?M\.?|[-:._+ ])+", "time_of_day", 0.001),
        (r"%-?t[cC].*", "datetime", 0.001),
        (r"%-?t?d.*", "date", SECONDS_PER_DAY),
        (r"%-?tw.*", "date", "week"),
        (r"%-?tm.*", "date", "month"),
        (r"%-?tq.*", "date", "quarter"),
        (r"%-?th.*", "date", "half_year"),
    ],
}


def convert_temporal(values: Floats, display_format: str, program: Program) -> pa.Array | None:
    """Convert a column's stored numbers according to its display format.

    Parameters
    ----------
    values : ndarray of shape (row_count,)
        The stored numbers, NaN where missing.
    display_format : str
        The format as the file has it, with any width, such as "DTDATE9" or "%tcHH:MM".
    program : {"sas", "spss", "stata"}
        The program whose format names and epoch apply.

    Returns
    -------
    pyarrow.Array or None
        Dates or timestamps, null where out of range; hours as floats for a duration or a time of day; or None
        if the format is not temporal.
    """
    format_name = display_format if program == "stata" else display_format.upper().rstrip("0123456789.")
    matches = (entry for pattern, *entry in FORMATS[program] if re.fullmatch(pattern, format_name))
    quantity, unit = next(matches, (None, None))
    if unit is None:
        return None
    seconds = _convert_periods_to_seconds(values, unit) if isinstance(unit, str) else values * unit
    if quantity == "time_of_day" and (np.abs(seconds) > MAX_DURATION_SECONDS).any():
        seconds = seconds % SECONDS_PER_DAY
    if quantity in ("duration", "time_of_day"):
        return pa.array(seconds / SECONDS_PER_HOUR)
    return make_dates(seconds, EPOCHS[program], with_time=quantity == "datetime")


def make_dates(seconds: Floats, epoch: str, *, with_time: bool) -> pa.Array:
    """Return dates, or timestamps if `with_time`, from `seconds` since `epoch`; null outside the valid range."""
    origin = np.datetime64(epoch, "ms")
    low, high = (np.array([MIN_DATE, MAX_DATE]) - origin) / np.timedelta64(1, "s")
    milliseconds = np.where((low <= seconds) & (seconds < high), seconds * 1000, np.nan).round()
    timestamps = origin + milliseconds.astype("timedelta64[ms]")
    return pa.array(timestamps if with_time else timestamps.astype("datetime64[D]"), from_pandas=True)


def _convert_periods_to_seconds(periods: Floats, unit: str) -> Floats:
    """Return the seconds from 1960 to the start of each Stata period. A year has 52 weeks, from 1 January."""
    years, period_indices = np.divmod(periods, PERIODS_PER_YEAR[unit])
    months, days = (
        (0, 7 * period_indices) if unit == "week" else (period_indices * 12 / PERIODS_PER_YEAR[unit], 0)
    )
    month_starts = np.datetime64("1960-01") + (12 * years + months).astype("timedelta64[M]")
    return np.asarray(
        (month_starts - np.datetime64("1960-01-01")) / np.timedelta64(1, "s") + days * SECONDS_PER_DAY
    )
