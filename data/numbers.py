"""Numbers as people write them: 1,5 and 1 234.5, 12% and $12, <0.25 and **1000."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fitbrief.data.errors import InputError
from fitbrief.data.options import DecimalMark

# A fixed list, so that codes such as 3a, 2nd or 12B stay labels.
_MEASURE = r"(?:[kcdmµμunp]?(?:g|m|l|L|mol)|lbs?|oz|ft|in|I?U|s|sec|min|h|hrs?|kcal)[23²³]?"
UNIT = (
    rf"%|‰|[$€£¥₹]|USD|EUR|GBP|CHF|°[CF]?|mmHg|bpm|yrs?|(?:year|month|week|day|hour)s?"
    rf"|{_MEASURE}(?:/{_MEASURE})?"
)
_SPACE = "[ \xa0\u2009\u202f]*"
GROUPER = "[ \xa0\u2009\u202f'’]"
_EXPONENT = r"(?:[eE][-+]?[0-9]{1,4})?"
_MINUS = "[-−–]"


def make_number_pattern(unit: str) -> str:
    """Return the regular expression that splits a cell into named parts, with `unit` matching its suffix."""
    return (
        rf"^'?(?P<limit>\*\*?|[<>]=?|[≤≥]|){_SPACE}(?P<open>\(?)(?P<sign>{_MINUS}|\+|)"
        rf"(?P<currency>[$€£¥₹]?){_SPACE}(?P<late_sign>{_MINUS}?)"
        rf"(?P<digits>[.,]?[0-9](?:[0-9.,]|{GROUPER}[0-9])*{_EXPONENT}){_SPACE}(?P<unit>{unit}|)(?P<close>[-)]?)$"
    )


def make_digits_pattern(mark: DecimalMark) -> str:
    """Return the regular expression for digits that are valid with the decimal mark `mark`."""
    other_mark = f"[{OTHER_MARK[mark]}]"
    grouped = rf"[1-9][0-9]{{0,2}}(?:(?:{other_mark}[0-9]{{3}})+|(?:{GROUPER}[0-9]{{3}})+)"
    lakhs = rf"[1-9][0-9]?(?:{other_mark}[0-9]{{2}})+{other_mark}[0-9]{{3}}" if mark == "." else grouped
    return rf"^(?:(?:[0-9]+|{grouped}|{lakhs})(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}$"


_PARTS = make_number_pattern(UNIT)
_NUMERIC_TEXT_PATTERN = re.compile(_PARTS)
AGREEMENT = 0.9  # the margin by which cells must favour a mark, for it to settle those that fit both
OTHER_MARK: dict[DecimalMark, DecimalMark] = {".": ",", ",": "."}


@dataclass(frozen=True)
class DecimalConvention:
    """A file's decimal mark, and whether an option or the file's cells confirm it."""

    mark: DecimalMark = "."
    is_confirmed: bool = False


@dataclass(frozen=True)
class ParsedNumbers:
    """Strings parsed as numbers under each decimal mark; NaN where a string is invalid under that mark."""

    value: dict[DecimalMark, NDArray[np.float64]]
    contains_mark: dict[DecimalMark, NDArray[np.bool_]]  # the digits contain this mark
    is_space_grouped: NDArray[np.bool_]  # the digits are grouped by spaces or apostrophes
    limit: NDArray[np.int8]
    unit: NDArray[np.int32]  # an index into `units`, whose first is ""
    units: list[str]

    @property
    def readable(self) -> NDArray[np.bool_]:
        """The mask of the strings that parse as numbers with either decimal mark."""
        return ~(np.isnan(self.value["."]) & np.isnan(self.value[","]))

    def get_exclusive_mask(self, mark: DecimalMark) -> NDArray[np.bool_]:
        """Return a mask of the strings that are valid only with `mark`, and so are evidence for it."""
        return ~np.isnan(self.value[mark]) & np.isnan(self.value[OTHER_MARK[mark]])


def match_pattern(text: pa.Array, pattern: str) -> NDArray[np.bool_]:
    """Return a mask of the strings in `text` that contain a match of `pattern`. Nulls do not match."""
    return np.array(pc.match_substring_regex(text, pattern).fill_null(False), dtype=bool)


def is_numeric_text(text: str) -> bool:
    return _NUMERIC_TEXT_PATTERN.match(text.strip()) is not None


def format_number(number: float) -> str:
    """Return the shortest text that round-trips `number`, without a trailing ".0"."""
    return repr(number + 0.0).removesuffix(".0")


def parse_numbers(strings: pa.Array, pattern: str = _PARTS) -> ParsedNumbers:
    """Parse `strings` under both decimal marks, with their signs, units and detection limits."""
    # An East Asian keyboard types full-width digits. NFKC would also turn 10² into 102, so such strings are skipped.
    is_full_width = pa.array(
        match_pattern(strings, "[\uff10-\uff19]") & ~match_pattern(strings, r"[0-9\x{ff10}-\x{ff19}]\p{No}")
    )
    strings = (
        pc.if_else(is_full_width, pc.utf8_normalize(strings, "NFKC"), strings)
        if is_full_width.true_count
        else strings
    )
    parts = pc.extract_regex(strings, pattern)

    def get_group(name: str) -> pa.Array:
        return pc.struct_field(parts, name).fill_null("").cast(pa.string())

    def has_group(name: str, pattern: str = ".") -> NDArray[np.bool_]:
        return match_pattern(get_group(name), pattern)

    digits, bracketed = get_group("digits"), has_group("open")
    signs = (
        bracketed.astype(int) + has_group("sign", _MINUS) + has_group("late_sign") + has_group("close", "-")
    )
    factor = np.where((bracketed != has_group("close", "[)]")) | (signs > 1), np.nan, 1.0 - 2 * signs)
    units = pc.binary_join_element_wise(get_group("currency"), get_group("unit"), "")
    units = pa.concat_arrays([pa.array([""]), units]).dictionary_encode()
    above = has_group("limit", r"\*\*|>|≥")
    return ParsedNumbers(
        value={mark: factor * _parse_digits(digits, mark) for mark in OTHER_MARK},
        contains_mark={mark: match_pattern(digits, f"[{mark}]") for mark in OTHER_MARK},
        is_space_grouped=match_pattern(digits, GROUPER),
        limit=(2 * above - has_group("limit")).astype(np.int8),
        unit=units.indices.to_numpy()[1:],
        units=units.dictionary.to_pylist(),
    )


def _parse_digits(digits: pa.Array, mark: DecimalMark) -> NDArray[np.float64]:
    """Return `digits` as floats, with decimal `mark` and optional thousands separators; NaN where invalid."""
    valid = match_pattern(digits, make_digits_pattern(mark))
    ungrouped_digits = pc.replace_substring_regex(digits.filter(valid), f"[{OTHER_MARK[mark]}]|{GROUPER}", "")
    values = np.full(len(digits), np.nan)
    values[valid] = pc.replace_substring(ungrouped_digits, mark, ".").cast(pa.float64()).to_numpy()
    return values


def detect_convention(numbers: ParsedNumbers, decimal: DecimalMark | None) -> DecimalConvention:
    """Return `decimal` if it is given, and otherwise the mark under which more strings are valid."""
    if decimal:
        return DecimalConvention(decimal, is_confirmed=True)
    points, commas = numbers.get_exclusive_mask(".").sum(), numbers.get_exclusive_mask(",").sum()
    return DecimalConvention(
        "," if commas > points else ".",
        is_confirmed=bool(abs(points - commas) > AGREEMENT * (points + commas)),
    )


def make_ambiguity_error(text: str, column: str) -> InputError:
    return InputError(
        f'"{text}" in column "{column}" could have a decimal mark or a thousands separator. '
        'Say which mark is the decimal one: --decimal "." or --decimal ",".'
    )


def parse_bare_numbers(text: pa.Array, mark: DecimalMark) -> NDArray[np.float64]:
    """Return the value of each cell that is a bare number, and NaN for the others. This is the fast path.

    A regular expression costs several times the conversion, so cells are first filtered by their outer bytes.
    Zero-padded codes such as 007 remain strings.
    """
    _, offset_buffer, data = text.buffers()
    if not data:
        return np.full(len(text), np.nan)
    offsets = np.frombuffer(offset_buffer, np.int32)[text.offset : text.offset + len(text) + 1]
    text_bytes, starts, lengths = (
        np.frombuffer(data, np.uint8),
        offsets[:-1].astype(np.intp),
        np.diff(offsets),
    )
    outer = (
        text_bytes.take(starts, mode="clip"),
        text_bytes.take(starts + 1, mode="clip"),
        text_bytes.take(starts + lengths - 1, mode="clip"),
    )
    first, second, last = (byte - np.uint8(ord("0")) for byte in outer)
    padded = (first == 0) & (second < 10) & (lengths > 1)
    is_bare = (lengths > 0) & ((first < 10) | (first == ord("-") - ord("0") + 256)) & (last < 10) & ~padded
    if mark == ",":
        text = pc.replace_substring(pc.replace_substring(text, ".", "_"), ",", ".")
    try:
        return _cast_to_float(text, is_bare)
    except pa.ArrowInvalid:
        return _cast_to_float(text, is_bare & match_pattern(text, rf"^-?[0-9]*\.?[0-9]+{_EXPONENT}$"))


def _cast_to_float(text: pa.Array, mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Cast `text` to floats where `mask` is set. A validity bitmap hides the rest, which avoids a copy."""
    valid = pa.py_buffer(np.packbits(np.r_[np.zeros(text.offset, bool), mask], bitorder="little"))
    masked_text = pa.Array.from_buffers(
        text.type, len(text), [valid, *text.buffers()[1:]], offset=text.offset
    )
    return np.asarray(masked_text.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True))
