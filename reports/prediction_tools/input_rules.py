"""Validation of the values given for a model's numeric inputs, before the formula is applied.

templates/scripts/entries.js is the browser's implementation. tests/use/typed_values.tsv holds both to one table.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fitbrief.analyses.core.audit import Profile
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.data import numbers
from fitbrief.data.arrays import Mask
from fitbrief.data.grid import as_text
from fitbrief.data.table import Table
from fitbrief.data.typed_values import (
    detect_unit_in_name,
    format_unambiguously,
    is_known_unit,
    normalise_unit,
    parse_typed_values,
)
from fitbrief.templates.prediction_messages import REASON_MESSAGES

type Messages = NDArray[np.object_]  # one string for each row, "" where there is no message

MAX_FRACTION = 2  # a proportion is at most 1, and a growth rate is seldom over 200%
# Whole numbers with a larger median are usually rounded measurements, such as ages, for which 45.5 is valid.
MAX_COUNT_MEDIAN = 20
LIMIT_SIGNS = {-1: "<", 0: "", 1: ">"}


@dataclass(frozen=True)
class InputRules:
    """The constraints that the training data put on one numeric input."""

    unit: str  # "" if it is unknown
    accepted_units: tuple[str, ...]  # the suffixes that a value may have
    missing_codes: tuple[float, ...]
    is_non_negative: bool
    is_binary: bool
    is_count: bool
    is_fraction: bool  # "20%" is then 0.2
    below_limit: float | None  # "<x" needs no caution for x up to this, as training had such cells
    above_limit: float | None

    @classmethod
    def from_training(
        cls,
        column_spec: ColumnSpec,
        profile: Profile | None,
        declared_units: Sequence[str],
        names: Sequence[str],
        missing_codes: Sequence[float],
    ) -> InputRules:
        """Derive the rules. Without `declared_units`, the end of one of the input's `names` may give the unit."""
        name_suffixes = list(map(detect_unit_in_name, names))
        unit = next(filter(None, (*declared_units, *filter(is_known_unit, name_suffixes))), "")
        profile = profile or Profile(missing=0)
        # The bounds of a `held` input are the ends of its range, and not detection limits.
        floor, ceiling = (None, None) if column_spec.held else (column_spec.floor, column_spec.ceiling)
        is_non_negative = column_spec.low >= 0
        return cls(
            unit=unit,
            accepted_units=tuple(filter(None, declared_units if any(declared_units) else name_suffixes)),
            missing_codes=tuple(missing_codes),
            is_non_negative=is_non_negative,
            # Among variables in [0, 1], only a Bernoulli variable has the variance p(1 - p).
            is_binary=(column_spec.low, column_spec.high, column_spec.spike) == (0, 1, None)
            and bool(np.isclose(profile.sd**2, profile.mean * (1 - profile.mean))),
            is_count=profile.is_integer
            and is_non_negative
            and column_spec.median <= MAX_COUNT_MEDIAN
            and not is_known_unit(unit),
            is_fraction=not unit and max(-column_spec.low, column_spec.high) <= MAX_FRACTION,
            below_limit=max((x for x in (floor, profile.below_limit) if x is not None), default=None),
            above_limit=min((x for x in (ceiling, profile.above_limit) if x is not None), default=None),
        )


class ColumnValidator:
    """Validate one numeric column of new rows, and correct `table` in place.

    After `validate`, `refusals` and `cautions` hold at most one message for each row, and refused cells are NaN.
    """

    def __init__(self, table: Table, column_spec: ColumnSpec, rules: InputRules) -> None:
        self.column_spec, self.rules, self.column = column_spec, rules, table.get_column(column_spec.name)
        self.values = table[column_spec.name]
        row_count = len(self.values)
        self.limit_sides = table.limits.get(self.column.name, np.zeros(row_count, np.int8)).copy()
        self.unreadable = table.unreadable.get(self.column.name, np.zeros(row_count, bool))
        self.refusals: Messages = np.full(row_count, "", object)
        self.cautions: Messages = np.full(row_count, "", object)
        self.refused, self.cautioned = np.zeros((2, row_count), bool)

    def validate(self, cells: pa.Table, has_decimal_comma: bool) -> None:
        """Check the values, given the file's `cells` as text and whether its decimal mark is a comma."""
        if self.column.unit or self.unreadable.any():
            texts = pa.array(map(as_text, cells[self.column.name].to_pylist()), pa.string())
            encoded = texts.dictionary_encode()
            self._check_texts(encoded.dictionary.to_pylist(), encoded.indices.to_numpy(), has_decimal_comma)
        self.values[np.isin(self.values, self.rules.missing_codes)] = np.nan
        self._check_domain()
        self._check_limits()

    def _format_message(self, code: str, **details: str) -> str:
        return REASON_MESSAGES[code].format(name=self.column_spec.name, **details)

    def _record_refusal(self, row_mask: Mask, message: str | Messages) -> None:
        """Refuse the rows in `row_mask` and set their values to NaN; a row keeps its first refusal message."""
        np.copyto(self.refusals, message, where=row_mask & ~self.refused)
        self.refused |= row_mask
        self.values[row_mask] = np.nan

    def _record_caution(self, row_mask: Mask, message: str) -> None:
        self.cautions[row_mask] = message
        self.cautioned |= row_mask

    def _check_texts(
        self, texts: list[str], text_indices: NDArray[np.int32], has_decimal_comma: bool
    ) -> None:
        """Parse the cells that the file reader could not, and check every cell's unit."""
        parsed = parse_typed_values(texts)
        point_values, comma_values = parsed.value["."], parsed.value[","]
        # Text that fits the reader's own grammar was rejected for its decimal mark, so it is not read again.
        was_rejected = np.array([numbers.is_numeric_text(text) for text in texts])
        has_two_parses = np.isfinite(point_values + comma_values) & (point_values != comma_values)
        is_ambiguous = has_two_parses & (was_rejected | parsed.contains_mark[","] | has_decimal_comma)
        parsed_values = np.where(
            was_rejected, np.nan, np.where(np.isnan(point_values), comma_values, point_values)
        )
        np.copyto(self.values, parsed_values[text_indices], where=self.unreadable)
        np.copyto(self.limit_sides, parsed.limit[text_indices], where=self.unreadable)

        unit_indices = parsed.unit[text_indices]
        accepted = set(map(normalise_unit, self.rules.accepted_units))
        is_unit = np.array([not u or is_known_unit(u) or normalise_unit(u) in accepted for u in parsed.units])
        ambiguous_rows = self.unreadable & is_ambiguous[text_indices] & is_unit[unit_indices]
        messages = np.full(len(texts), "", object)
        for index in np.unique(text_indices[ambiguous_rows]):
            larger, smaller = (
                LIMIT_SIGNS[parsed.limit[index]] + format_unambiguously(float(value))
                for value in sorted((point_values[index], comma_values[index]), key=abs, reverse=True)
            )
            messages[index] = self._format_message("ambiguous", larger=larger, smaller=smaller)
        self._record_refusal(ambiguous_rows, messages[text_indices])
        is_number = np.isfinite(self.values) & is_unit[unit_indices]
        self._record_refusal(self.unreadable & ~is_number, self._format_message("unreadable"))

        # A unit that no cell carries came from a row of units, or from clock times, whose minutes are no unit.
        unit_indices = np.where(is_unit[unit_indices], unit_indices, 0)
        default_unit = "" if self.column.unit in parsed.units else self.column.unit
        for index in np.unique(unit_indices[np.isfinite(self.values)]):
            unit = parsed.units[index] or default_unit
            if unit and normalise_unit(unit) not in accepted:
                self._check_other_unit((unit_indices == index) & np.isfinite(self.values), unit)

    def _check_other_unit(self, row_mask: Mask, unit: str) -> None:
        """Handle values entered in an unexpected `unit`: refuse, caution, or convert percentages to fractions."""
        if self.rules.unit:
            self._record_refusal(
                row_mask, self._format_message("other_unit", given=unit, unit=self.rules.unit)
            )
        elif unit != "%" or not self.rules.is_fraction:
            self._record_caution(row_mask, self._format_message("unknown_unit", given=unit))
        elif 0 < np.abs(self.values[row_mask]).max() <= MAX_FRACTION:
            self._record_refusal(row_mask, self._format_message("ambiguous_percent"))
        else:
            self.values[row_mask] /= 100

    def _check_domain(self) -> None:
        """Refuse values, other than the spike, that violate the column's binary, non-negative or integer rule."""
        values = np.where(self.values == self.column_spec.spike, np.nan, self.values)
        if self.rules.is_binary:
            self._record_refusal(np.abs(values * (values - 1)) > 0, self._format_message("not_binary"))
        if self.rules.is_non_negative:
            self._record_refusal(values < 0, self._format_message("below_zero"))
        if self.rules.is_count:
            self._record_refusal(values % 1 > 0, self._format_message("not_integer"))

    def _check_limits(self) -> None:
        """Caution at a limit such as "<5", unless training had such limits or the range check covers it."""
        values = self.values
        below, above = self.rules.below_limit, self.rules.above_limit
        is_new = (self.limit_sides < 0) & (below is None or values > below)
        is_new |= (self.limit_sides > 0) & (above is None or values < above)
        in_range = (values >= self.column_spec.low) & (values <= self.column_spec.high)
        row_mask = is_new & (in_range | (values == self.column_spec.spike))
        self._record_caution(row_mask, self._format_message("at_limit"))
