"""The possible interpretations of each interned string, computed once for all columns."""

from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fitbrief.data import numbers, tokens
from fitbrief.data.arrays import Mask
from fitbrief.data.grid import Grid
from fitbrief.data.options import ReadOptions
from fitbrief.data.table import UNPRINTABLE


@lru_cache(1)
def _parse_missing_codes(missing_text: tuple[str, ...]) -> numbers.ParsedNumbers:
    """Parse `missing_text` as numbers. It is cached because Arrow compiles each regular expression at every call."""
    return numbers.parse_numbers(pa.array([code.strip() for code in missing_text], pa.string()))


class StringTypes:
    """Parsed numbers and pattern masks, each indexed by string id."""

    def __init__(self, grid: Grid, options: ReadOptions) -> None:
        text = pc.replace_substring_regex(grid.strings.text, UNPRINTABLE, "")
        self.text = text = pc.utf8_normalize(pc.replace_substring_regex(text, r"[\v\f\x1c-\x1f]", " "), "NFC")
        self.numbers = numbers.parse_numbers(text)
        self.convention = grid.convention or numbers.detect_convention(self.numbers, options.decimal)
        codes = _parse_missing_codes(options.missing_text)
        is_bare_number = (codes.limit == 0) & (codes.unit == 0)
        mark = self.convention.mark
        other_mark = numbers.OTHER_MARK[mark]
        values = np.where(codes.get_exclusive_mask(other_mark), codes.value[other_mark], codes.value[mark])
        self.missing_numbers = values[is_bare_number & codes.readable]

        user_missing = self._match_any(options.missing_text) | np.isin(
            self.numbers.value[mark], self.missing_numbers
        )
        default_missing = numbers.match_pattern(text, tokens.MISSING)
        self.kept = self._match_any(options.keep_text)
        self.missing = user_missing | (default_missing & ~self.kept) | np.array(pc.equal(text, ""), bool)
        self.missing_if_numeric = (
            self.missing | default_missing | numbers.match_pattern(text, tokens.MISSING_NUMBER)
        )
        self.failed_reading = numbers.match_pattern(text, tokens.NO_READING) & ~self.missing_if_numeric
        self.readable = self.numbers.readable & ~self.missing_if_numeric
        self.date = numbers.match_pattern(text, tokens.DATE)
        self.clock = numbers.match_pattern(text, tokens.CLOCK)
        self.band = numbers.match_pattern(text, tokens.BAND)
        self.bare_number = numbers.match_pattern(text, tokens.BARE_NUMBER)
        self.barcode = numbers.match_pattern(text, tokens.BARCODE)

    def _match_any(self, strings: tuple[str, ...]) -> Mask:
        """Return a mask of the interned strings that equal one of `strings`, ignoring case."""
        if not strings:
            return np.zeros(len(self.text), bool)
        lowercase_strings = pc.utf8_lower(pa.array([string.strip() for string in strings], self.text.type))
        return np.array(pc.is_in(pc.utf8_lower(self.text), lowercase_strings), bool)

    def get_string(self, string_id: int | np.integer) -> str:
        return str(self.text[string_id].as_py())
