"""The grammar of a value given to a fitted model: that of a file's cells, with any unit and with "× 10⁻⁶".

templates/scripts/entries.js applies the same patterns in a browser, where `export_grammar` supplies them.
"""

import re
import unicodedata
from collections.abc import Sequence

import pyarrow as pa

from fitbrief.data import numbers, tokens
from fitbrief.data.table import UNPRINTABLE, clean_text

NUMBER_WITH_ANY_UNIT = numbers.make_number_pattern(r"[^-+0-9.,) ].*?")
POWER_OF_TEN = " ?[×x] ?10([⁻⁺]?[⁰¹²³⁴-⁹]+)"
KNOWN_UNIT = rf"{numbers.UNIT}|[mµμunp]M|mm Hg|[A-Za-zµμ][^/]*/[^/]+(?:/[^/]+)?"
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}


def parse_typed_values(texts: Sequence[str]) -> numbers.ParsedNumbers:
    """Parse `texts` under both decimal marks. Any text after the digits is returned as the unit."""
    return numbers.parse_numbers(pa.array(map(_normalise_text, texts), pa.string()), NUMBER_WITH_ANY_UNIT)


def _normalise_text(text: str) -> str:
    """Return cleaned `text` with full-width characters as ASCII, and a power of ten in e notation."""

    def to_exponent(match: re.Match[str]) -> str:
        return "e" + unicodedata.normalize("NFKC", match[1]).replace("−", "-")

    return re.sub(POWER_OF_TEN, to_exponent, clean_text(text).translate(_FULL_WIDTH))


def normalise_unit(unit: str) -> str:
    """Return the key by which units are compared: case, spaces, a plural and "u" for "µ" are ignored."""
    key = unicodedata.normalize("NFKC", unit).lower().replace(" ", "").replace("μ", "u")
    return key.removesuffix("s") if len(key) > len("ms") else key


def is_known_unit(text: str) -> bool:
    """Return whether `text` is in the reader's list of units, or is a ratio such as "cells/µl"."""
    return re.fullmatch(KNOWN_UNIT, text) is not None


def detect_unit_in_name(name: str) -> str:
    """Return the bracketed text or the known unit that ends `name`, as in "CA-125 (U/ml)" or "weight_kg", or ""."""
    if bracketed := re.search(r"[(\[]([^()\[\]]+)[)\]]$", name):
        return bracketed[1]
    suffix = re.search(rf"[_ ,]({numbers.UNIT})$", name)
    return suffix[1] if suffix else ""


def format_unambiguously(value: float) -> str:
    """Return `value` as text that has one reading under both decimal marks: 1.2340, not 1.234."""
    text = numbers.format_number(value)
    return text + "0" if re.fullmatch(r"-?[1-9][0-9]{0,2}\.[0-9]{3}", text) else text


def export_grammar(missing_texts: Sequence[str], decimal_mark: str | None) -> dict[str, object]:
    """Return the patterns in JavaScript's syntax, with a study's own missing codes and decimal mark."""
    missing = f"{tokens.MISSING}|{tokens.MISSING_NUMBER}"
    return {
        "number": NUMBER_WITH_ANY_UNIT.replace("(?P<", "(?<"),
        "digits": {mark: numbers.make_digits_pattern(mark) for mark in numbers.OTHER_MARK},
        "grouper": numbers.GROUPER,
        "powerOfTen": POWER_OF_TEN,
        "unit": f"^(?:{KNOWN_UNIT})$",
        "clock": tokens.CLOCK,
        "missing": missing.replace("(?i)", "").replace("(?i:", "(?:"),
        "missingLevel": tokens.MISSING.replace("(?i:", "(?:"),
        "unprintable": UNPRINTABLE,
        "missingTexts": missing_texts,
        "decimalMark": decimal_mark,
        "minAgreement": numbers.AGREEMENT,
    }
