"""Infers the type of each column of a grid, and converts its strings to values in place."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pandas as pd

from fitbrief.data.arrays import Floats, Mask
from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.errors import InputError
from fitbrief.data.grid import get_string_ids, iter_column_chunks
from fitbrief.data.levels import MAX_NORMALISED_LEVELS, make_levels
from fitbrief.data.numbers import OTHER_MARK, format_number, make_ambiguity_error
from fitbrief.data.options import DecimalMark, ReadOptions
from fitbrief.data.table import UNPARSED_DATE, Column, ConversionCode, normalise_name
from fitbrief.data.token_types import StringTypes

MAX_SCORE_LEVELS = 6  # with text, at most this many distinct numbers are grades: 1, 2, 3, 3a; or 0, 1, 2, >2
MAX_BAND_LEVELS = 12
MIN_CONTINUOUS_VALUES = 20  # more distinct numbers are measurements, even if a few strings fill more cells
MAX_TYPO_FRACTION = 0.02  # rarer strings are typing errors, even in a column of grades
MIN_DATE_FRACTION = 0.8
# The English abbreviation for each start of a month's name that `tokens.DATE` accepts.
MONTH_PREFIXES = {
    month: month
    for month in ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
} | {"mär": "mar", "mai": "may", "okt": "oct", "dez": "dec"}
BOOLEAN_LEVELS = {"true", "false", "yes", "no", "none"}


class ColumnCells:
    """A column's distinct `string_ids` (0 for numbers and empty cells), with their `counts` and `inverse` index."""

    def __init__(self, values: Floats, name: str) -> None:
        self.values, self.name = values, name
        self.is_number = ~np.isnan(values)
        self.string_ids, self.inverse, self.counts = np.unique(
            get_string_ids(values), return_inverse=True, return_counts=True
        )

    def count(self, string_mask: Mask) -> int:
        """Return the number of cells whose string is selected by `string_mask`, a mask over `string_ids`."""
        return int(self.counts[string_mask].sum())


class ColumnTypeInferrer:
    """Infers column types, and collects the masks of censored (`limits`) and `unreadable` cells."""

    def __init__(
        self, string_types: StringTypes, options: ReadOptions, conversion_log: ConversionLog
    ) -> None:
        self.string_types, self.options, self.conversion_log = string_types, options, conversion_log
        self.limits: dict[str, NDArray[np.int8]] = {}
        self.unreadable: dict[str, Mask] = {}

    def convert_columns(
        self, values: Floats, names: list[str], level_orders: Mapping[int, Sequence[str]]
    ) -> list[Column]:
        """Infer each column's type, and convert its cells in place.

        Parameters
        ----------
        values : ndarray of shape (row_count, column_count)
            Grid cells. They become numbers, level indices or chronological ranks, with NaN where missing.
        names : list of str
            The column names.
        level_orders : mapping of int to sequence of str
            The declared levels of the source's categorical columns, by column index.

        Returns
        -------
        list of Column
        """
        numeric_names = set(map(normalise_name, self.options.numeric))
        categorical_names = set(map(normalise_name, self.options.categorical))
        numeric_indices = (
            {j for j, name in enumerate(names) if normalise_name(name) in numeric_names}
            if numeric_names
            else set()
        )
        categorical_indices = (
            {j for j, name in enumerate(names) if normalise_name(name) in categorical_names}
            if categorical_names
            else set()
        )
        for j in numeric_indices & categorical_indices:
            raise InputError(f'Column "{names[j]}" is given to both --numeric and --categorical.')
        categorical_indices |= level_orders.keys() - numeric_indices
        columns = [Column(name) for name in names]
        for chunk in iter_column_chunks(*values.shape):
            for j in self._convert_numeric_block(values[:, chunk], names, chunk.start, categorical_indices):
                cells = ColumnCells(values[:, j], names[j])
                if j not in categorical_indices and self._is_clock_column(cells):
                    columns[j] = self._convert_to_hours(cells)
                elif j in numeric_indices or (
                    j not in categorical_indices and self._is_numeric_column(cells)
                ):
                    columns[j] = self._convert_to_numbers(cells)
                elif j not in categorical_indices and self._is_date_column(cells):
                    _convert_to_day_numbers(
                        cells.values, self._convert_to_levels(cells, (), ConversionLog()).levels
                    )
                    columns[j] = Column(names[j], "date")
                else:
                    columns[j] = self._convert_to_levels(cells, level_orders.get(j, ()), self.conversion_log)
        return columns

    def _convert_numeric_block(
        self, block: Floats, names: list[str], start: int, categorical_indices: set[int]
    ) -> list[int]:
        """Convert, vectorised, the columns with only numbers and missing values; return the others' indices."""
        string_types = self.string_types
        for code in string_types.missing_numbers.tolist():
            is_code = block == code
            block[is_code] = np.nan
            for j in np.flatnonzero(is_code.any(axis=0)).tolist():
                self.conversion_log.add(
                    "missing_text", is_code[:, j].sum(), names[start + j], format_number(code)
                )
        needs_inference = np.array([start + j in categorical_indices for j in range(block.shape[1])], bool)
        finite = np.isfinite(block)
        if not finite.all():
            string_ids = get_string_ids(block.T)
            needs_inference |= (
                ~string_types.missing_if_numeric[string_ids].all(axis=1)
                | np.isinf(block).any(axis=0)
                | ~finite.any(axis=0)
            )
            counts, example_ids = (
                np.count_nonzero(string_ids, axis=1) * ~needs_inference,
                string_ids.max(axis=1),
            )
            for j in np.flatnonzero(counts).tolist():
                self.conversion_log.add(
                    "missing_text", counts[j], names[start + j], string_types.get_string(example_ids[j])
                )
            block[~finite & ~needs_inference] = np.nan
        return [start + j for j in np.flatnonzero(needs_inference).tolist()]

    def _log_conversion(
        self,
        code: ConversionCode,
        cells: ColumnCells,
        string_mask: Mask,
        conversion_log: ConversionLog | None = None,
    ) -> None:
        """Log conversion `code` for the non-empty strings in `string_mask`, with their cell count and an example."""
        string_mask = string_mask & (cells.string_ids > 0)
        if string_mask.any():
            example = self.string_types.get_string(cells.string_ids[string_mask.argmax()])
            (conversion_log or self.conversion_log).add(code, cells.count(string_mask), cells.name, example)

    def _is_clock_column(self, cells: ColumnCells) -> bool:
        """Return whether every non-missing cell, and at least one, is a time of day."""
        clock = self.string_types.clock[cells.string_ids]
        return bool(
            clock.any()
            and not cells.is_number.any()
            and (clock | self.string_types.missing_if_numeric[cells.string_ids]).all()
        )

    def _convert_to_hours(self, cells: ColumnCells) -> Column:
        """Overwrite `cells.values` with clock times as decimal hours, and return the column with unit "h"."""
        clock, hours = self.string_types.clock[cells.string_ids], np.full(len(cells.string_ids), np.nan)
        times = self.string_types.text.take(cells.string_ids[clock]).to_pylist()
        hours[clock] = [sum(int(part) / 60**k for k, part in enumerate(time.split(":"))) for time in times]
        cells.values[:] = hours[cells.inverse]
        self._log_conversion("missing_text", cells, ~clock)
        self._log_conversion("clock_times", cells, clock)
        return Column(cells.name, unit="h")

    def _is_date_column(self, cells: ColumnCells) -> bool:
        """Return whether at least `MIN_DATE_FRACTION` of the non-missing cells, and at least one, are dates."""
        observed_count = cells.count(~self.string_types.missing_if_numeric[cells.string_ids]) + int(
            cells.is_number.sum()
        )
        return cells.count(self.string_types.date[cells.string_ids]) >= max(
            1, MIN_DATE_FRACTION * observed_count
        )

    def _is_numeric_column(self, cells: ColumnCells) -> bool:
        """Return whether the column is numeric, as opposed to labels, bands or grades that contain numbers."""
        string_types, string_ids = self.string_types, cells.string_ids
        readable = string_types.readable[string_ids]
        is_unparsable = ~(
            readable | string_types.missing_if_numeric[string_ids] | string_types.failed_reading[string_ids]
        )
        is_censored = readable & (string_types.numbers.limit[string_ids] != 0)
        number_count, unparsable_count = (
            int(cells.is_number.sum()) + cells.count(readable),
            cells.count(is_unparsable),
        )
        if not number_count:
            return bool(string_types.missing[string_ids].all())
        if string_types.barcode[string_ids].any() and (cells.values[cells.is_number] % 1 == 0).all():
            return False
        if cells.count(is_censored) == number_count:  # "<50" and ">=50" are bands; a star never is
            return not unparsable_count and string_types.get_string(
                string_ids[is_censored.argmax()]
            ).startswith("*")
        parsed_values = np.fmin(
            *(value[string_ids[readable]] for value in string_types.numbers.value.values())
        )
        distinct = np.union1d(cells.values[cells.is_number], parsed_values)
        if len(distinct) <= MAX_BAND_LEVELS and (is_unparsable & string_types.band[string_ids]).any():
            return False
        is_ordinal_score = len(distinct) <= MAX_SCORE_LEVELS and number_count > 2 * len(distinct)
        if not unparsable_count:
            return not (
                is_ordinal_score and is_censored.any() and bool((distinct == np.round(distinct)).all())
            )
        if unparsable_count <= max(1, MAX_TYPO_FRACTION * number_count):
            return number_count > unparsable_count
        spelling_count = len(string_types.text.take(string_ids[is_unparsable]).unique())
        is_mostly_numeric = number_count > unparsable_count or (
            len(distinct) > MIN_CONTINUOUS_VALUES and len(distinct) > 5 * spelling_count
        )
        return not is_ordinal_score and len(distinct) > spelling_count and is_mostly_numeric

    def _detect_decimal_mark(self, cells: ColumnCells, readable: Mask) -> tuple[DecimalMark, Mask]:
        """Return the column's decimal mark, and a mask of the strings that are ambiguous under it.

        The file's mark applies, unless the column's own cells are valid only with the other.
        """
        numbers, convention = self.string_types.numbers, self.string_types.convention
        mark, other_mark = convention.mark, OTHER_MARK[convention.mark]
        if self.options.decimal:
            return mark, np.zeros_like(readable)
        valid_with_mark, valid_with_other = (
            readable & ~np.isnan(numbers.value[m][cells.string_ids]) for m in (mark, other_mark)
        )
        only_mark, only_other = valid_with_mark & ~valid_with_other, valid_with_other & ~valid_with_mark
        valid_with_both = (
            valid_with_mark & valid_with_other & numbers.contains_mark[other_mark][cells.string_ids]
        )
        has_fractions = bool((cells.values[cells.is_number] != np.round(cells.values[cells.is_number])).any())
        has_mark_evidence = has_fractions or bool(only_mark.any())
        # 1.234.567 or 1.234,5 among cells that were read with a decimal point: those may be thousands.
        is_conflicting = only_other & numbers.contains_mark[mark][cells.string_ids] & has_fractions
        is_ambiguous = is_conflicting | (
            valid_with_both
            & (has_mark_evidence if only_other.any() else not (convention.is_confirmed or only_mark.any()))
        )
        fatal = is_conflicting if self.options.defer_cell_errors else is_ambiguous
        if fatal.any():
            raise make_ambiguity_error(
                self.string_types.get_string(cells.string_ids[fatal.argmax()]), cells.name
            )
        return other_mark if only_other.any() and not has_mark_evidence else mark, is_ambiguous

    def _convert_to_numbers(self, cells: ColumnCells) -> Column:
        string_types, numbers, string_ids = self.string_types, self.string_types.numbers, cells.string_ids
        readable = string_types.readable[string_ids]
        mark, is_ambiguous = self._detect_decimal_mark(cells, readable)
        value = numbers.value[mark][string_ids]
        uses_other_mark = np.isnan(value) & (self.options.decimal is None)
        value = np.where(uses_other_mark, numbers.value[OTHER_MARK[mark]][string_ids], value)
        readable &= np.isfinite(value) & ~is_ambiguous
        unit = self._detect_unit(cells, readable, value)

        uses_decimal_comma = uses_other_mark != (mark == ",")
        points, commas = numbers.contains_mark["."][string_ids], numbers.contains_mark[","][string_ids]
        self._log_conversion("missing_text", cells, string_types.missing_if_numeric[string_ids])
        self._log_conversion("decimal_comma", cells, readable & uses_decimal_comma & commas)
        self._log_conversion(
            "thousands_separator",
            cells,
            readable & (np.where(uses_decimal_comma, points, commas) | numbers.is_space_grouped[string_ids]),
        )
        self._log_conversion(
            "percent" if unit == "%" else "unit_removed", cells, readable & (numbers.unit[string_ids] > 0)
        )
        limit = numbers.limit[string_ids] * readable
        self._log_conversion("below_limit", cells, limit < 0)
        self._log_conversion("above_limit", cells, limit > 0)
        if limit.any():
            self.limits[cells.name] = limit[cells.inverse]

        is_unparsable, infinite = (
            ~readable & ~string_types.missing_if_numeric[string_ids],
            np.isinf(cells.values),
        )
        if is_unparsable.any() or infinite.any():
            self.unreadable[cells.name] = is_unreadable = is_unparsable[cells.inverse] | infinite
            self.conversion_log.add(
                "unreadable", int(is_unreadable.sum()), cells.name
            )  # no example: a note may name someone
        np.copyto(
            cells.values, np.where(readable, value, np.nan)[cells.inverse], where=~cells.is_number | infinite
        )
        return Column(cells.name, unit=unit)

    def _detect_unit(self, cells: ColumnCells, readable: Mask, value: Floats) -> str:
        """Return the unit of the column's cells, or ""; raise InputError if they have several."""
        numbers = self.string_types.numbers
        has_unit = readable & (numbers.unit[cells.string_ids] > 0)
        if not has_unit.any():
            return ""
        unit_indices = np.unique(numbers.unit[cells.string_ids[has_unit]]).tolist()
        units: list[str] = sorted(numbers.units[index] for index in unit_indices)
        unitless_values = np.abs(cells.values[cells.is_number])
        if (
            units == ["%"]
            and ((unitless_values > 0) & (unitless_values < 1)).any()
            and unitless_values.max() <= 1 < np.median(value[has_unit])
        ):
            units.append("fractions")
        elif self.options.defer_cell_errors:
            return units[-1]
        if len({unit.lower().removesuffix("s") for unit in units}) > 1:
            raise InputError(
                f'Column "{cells.name}" mixes the units {units[0]} and {units[-1]}. '
                "Convert it to one unit, or read it as labels with --categorical."
            )
        return units[-1]

    def _convert_to_levels(
        self, cells: ColumnCells, order: Sequence[str], conversion_log: ConversionLog
    ) -> Column:
        string_types, string_ids = self.string_types, cells.string_ids
        missing = string_types.missing[string_ids]
        if len(string_ids) <= MAX_NORMALISED_LEVELS:
            text = np.array(
                [normalise_name(string) for string in string_types.text.take(string_ids).to_pylist()], object
            )
            if "+" in text and "-" not in self.options.missing_text:  # a test's results
                missing &= text != "-"
            if set(text[~missing]) <= BOOLEAN_LEVELS and len(set(text[~missing])) > 2:
                missing |= (text == "none") & ~string_types.kept[string_ids]
        self._log_conversion("missing_text", cells, missing, conversion_log)

        # Numbers get one spelling, so that 2, 2.0 and 2,0 are one level in every file.
        numbers = string_types.numbers
        is_bare_number = ~missing & string_types.bare_number[string_ids]
        value = np.where(
            is_bare_number & (not order), numbers.value[string_types.convention.mark][string_ids], np.nan
        )
        values = np.where(cells.is_number, cells.values, value[cells.inverse])
        is_number, is_string = ~np.isnan(values), ~missing & np.isnan(value)
        distinct, inverse, counts = np.unique(values[is_number], return_inverse=True, return_counts=True)
        number_strings = pa.array(
            [format_number(number) for number in distinct.tolist()], string_types.text.type
        )
        spellings = pa.concat_arrays([number_strings, string_types.text.take(string_ids[is_string])])
        if not is_string.any():
            levels, level = tuple(number_strings.to_pylist()), np.arange(len(number_strings))
        else:
            levels, level = make_levels(
                spellings, np.r_[counts, cells.counts[is_string]], order, cells.name, conversion_log
            )
        value[:] = np.nan
        value[is_string] = level[len(distinct) :]
        cells.values[:] = value[cells.inverse]
        cells.values[is_number] = level[inverse]
        return Column(cells.name, "label", levels)


def _convert_to_day_numbers(level_indices: Floats, spellings: Sequence[str]) -> None:
    """Replace indices into `spellings` by days since 1970, in place. Unparsable ones count from UNPARSED_DATE.

    The day or the month comes first, whichever parses more spellings. A tie goes to the fewer days of the month if
    there are several years, as when every date is a month's first, and then to the shorter span.
    """
    dates = pd.Index(spellings).str.replace(r"(\d+)年(\d+)月(\d+)日", r"\1-\2-\3", regex=True)
    dates = (
        dates.str.lower()
        .str.replace(
            f"({'|'.join(MONTH_PREFIXES)})[a-z]*", lambda match: MONTH_PREFIXES[match[1]], regex=True
        )
        .str.upper()
    )

    def parse_dates(date_format: str | None) -> pd.DatetimeIndex:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            candidates = [
                pd.to_datetime(dates, format=date_format, errors="coerce", dayfirst=day_first, utc=True)
                for day_first in ((False,) if dates.str.match(r"\d{4}").all() else (False, True))
            ]
        return min(
            candidates,
            key=lambda parsed: (
                np.sum(parsed.isna()),
                parsed.day.nunique() * (parsed.year.nunique() > 1),
                parsed.max() - parsed.min(),
            ),
        )

    # pandas infers one format from the first spelling. Parsing each alone is slower, and may swap day and month.
    timestamps = parse_dates(None)
    if timestamps.hasnans:
        timestamps = min(timestamps, parse_dates("mixed"), key=lambda parsed: np.sum(parsed.isna()))
    days = (timestamps.tz_localize(None).to_numpy() - np.datetime64("1970-01-01")) / np.timedelta64(1, "D")
    days = np.where(timestamps.isna(), UNPARSED_DATE + np.arange(len(days)), days)
    observed = ~np.isnan(level_indices)
    level_indices[observed] = days[level_indices[observed].astype(np.intp)]
