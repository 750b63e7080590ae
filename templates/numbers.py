"""Number formatters. A non-finite value is formatted as a dash, and zero never has a sign."""

import math
import re
from collections.abc import Sequence

DASH = "–"
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
MAX_ODDS_RATIO = 100  # on an axis; the minimum is its reciprocal
MAX_PRINTED_RATIO = 1000  # larger ratios, and those below its reciprocal, are printed as bounds


def is_finite(value: float | None) -> bool:
    """Return whether `value` is a finite number, and not None, NaN or an infinity."""
    return value is not None and math.isfinite(value)


def _format_sign(text: str) -> str:
    """Return `text` with a typographic minus sign, or with no sign if it is a negative zero."""
    return text.lstrip("-") if not text.strip("-0.,") else text.replace("-", "−")


def _is_possible_year(value: float) -> bool:
    """Return whether `value` is an integer in [1800, 2100), which gets no thousands separator."""
    return 1800 <= value < 2100 and value == round(value)


def _format_scientific(value: float, digits: int) -> str:
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{_format_sign(mantissa)} × 10{str(int(exponent)).translate(SUPERSCRIPTS)}".replace(
        " ", "\N{NO-BREAK SPACE}"
    )


def choose_decimals(half_width: float, default: int) -> int:
    """Return the number of decimals that an interval of `half_width` supports, or `default` unless it is
    positive and finite.

    The half-width keeps one significant digit, or two if its first digit is 1 or 2. The result is negative
    from 30 upwards.
    """
    return -math.floor(math.log10(half_width / 3)) if 0 < half_width < math.inf else default


def format_fixed(value: float, decimals: int = 0) -> str:
    """Format `value` to `decimals` decimals with thousands separators; in scientific notation past 6 decimals
    or from 1e9.
    """
    if not math.isfinite(value):
        return DASH
    if value and (decimals > 6 or abs(value) >= 1e9):
        return _format_scientific(value, min(max(math.floor(math.log10(abs(value))) + decimals + 1, 2), 15))
    return _format_sign(f"{round(value, decimals):,.{min(max(decimals, 0), 6)}f}")


def format_significant(value: float, digits: int = 3) -> str:
    """Format `value` to `digits` significant digits, without trailing zeros.

    The integer part is never rounded, so years and counts are intact. Magnitudes outside [1e-4, 1e9) use
    scientific notation.
    """
    if not math.isfinite(value) or value == 0:
        return format_fixed(value)
    if not 1e-4 <= abs(value) < 1e9:
        return _format_scientific(value, digits)
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:{'' if _is_possible_year(value) else ','}.{decimals}f}"
    return _format_sign(text.rstrip("0").rstrip(".") if "." in text else text)


def format_two_digits(value: float) -> str:
    """Format a positive `value` to two significant digits, keeping a trailing zero, as in a standard error of 0.20."""
    return (
        format_fixed(value, max(1 - math.floor(math.log10(value)), 0))
        if 0 < value < math.inf
        else format_fixed(value)
    )


def format_with_common_decimals(values: Sequence[float], reference_values: Sequence[float] = ()) -> list[str]:
    """Format `values` with the same number of decimals.

    Parameters
    ----------
    values : sequence of float
    reference_values : sequence of float, optional
        Ascending quantiles that set the precision: about three significant digits of the middle one, and no decimals
        for integer data. Defaults to `values`.

    Returns
    -------
    list of str
        One per value.
    """
    finite_values = [value for value in reference_values or values if math.isfinite(value)]
    magnitude = (
        min(
            abs(finite_values[len(finite_values) // 2]) or math.inf,
            3 * (max(finite_values) - min(finite_values)) or math.inf,
        )
        if finite_values
        else 0
    )
    # Interpolated quantiles of integer data are fractional, so only the extremes and the median are tested.
    is_integer_valued = all(
        value == round(value) for value in finite_values[:: max(len(finite_values) // 2, 1)]
    )
    decimals = (
        0
        if is_integer_valued and (magnitude >= 10 or all(value == round(value) for value in finite_values))
        else max(choose_decimals(magnitude / 30, 2), 0)
    )
    middle_index = len(finite_values) // 2
    if (
        decimals > 2
        and len(finite_values) > 2
        and (neighbour_range := finite_values[middle_index + 1] - finite_values[middle_index - 1]) > 0
    ):
        # A median near zero would otherwise get far more decimals than its neighbouring quantiles support.
        decimals = min(decimals, max(1 - math.floor(math.log10(neighbour_range)), 2))
    if decimals > 6 or max(map(abs, finite_values), default=0) >= 1e9:
        return [format_significant(value) for value in values]
    use_separators = not all(_is_possible_year(round(value)) for value in finite_values)
    return [format_fixed(value, decimals).replace(",", "," if use_separators else "") for value in values]


def format_exact(value: float, digits: int = 10) -> str:
    """Format `value` rounded to `digits` significant digits, integer part included, as a formula prints its
    constants.
    """
    text = re.sub(r"\.?0+(?=\s×)", "", format_significant(float(f"{value:.{digits}g}"), digits))
    return (
        text if abs(value) >= 10_000 else text.replace(",", "")
    )  # no separator below 10,000, or a field card would mix 1970 with 2,120


def format_percent(value: float, decimals: int = 0) -> str:
    """Format the proportion `value` as a percentage. One that only rounds to 0% or 100% becomes a bound, such
    as "<1%".
    """
    if not math.isfinite(value):
        return DASH
    decimals *= value not in (0, 1)
    resolution = 10.0**-decimals
    if 0 < 100 * value < resolution / 2:
        return f"<{format_fixed(resolution, decimals)}%"
    if 100 - resolution / 2 <= 100 * value < 100 - 1e-9:
        return f">{format_fixed(100 - resolution, decimals)}%"
    return "below −999%" if value < -9.99 else format_fixed(100 * value, decimals) + "%"


def count_decimals(low: float, high: float, min_decimals: int) -> int:
    """Return `min_decimals`, or up to three more if an interval that excludes zero would seem to reach it."""
    margin = max(low, -high)
    candidates = range(min_decimals, min_decimals + 4)
    return next((count for count in candidates if not margin > 0 or round(margin, count)), candidates[-1])


def format_gain(value: float, low: float, high: float) -> tuple[str, str]:
    """Format a skill score, which may be negative, as percentages: (`value`, "`low` to `high`").

    Decimals are added if the interval is narrower than 4 percentage points, or if a bound would round to zero.
    """
    decimals = count_decimals(100 * low, 100 * high, int(high - low < 0.04))
    value_text, low_text, high_text = (
        format_percent(x, decimals) if abs(x) > 0.5 else format_fixed(100 * x, decimals) + "%"
        for x in (value, low, high)
    )
    return value_text, f"{low_text} to {high_text}"


def align_decimal_points(texts: Sequence[str]) -> list[str]:
    """Pad `texts` with figure spaces, so that their decimal points line up in a right-aligned column."""
    fractions = [text[text.find(".") :] if "." in text else "" for text in texts]
    width = max((len(fraction) for fraction in fractions if "×" not in fraction), default=0)
    padding = ("\N{NO-BREAK SPACE}" + "\N{FIGURE SPACE}" * width)[:width]
    return [text + padding[len(fraction) :] for text, fraction in zip(texts, fractions, strict=True)]


def format_exact_percent(value: float) -> str:
    """Format the proportion `value` as a percentage with up to four significant digits."""
    return format_significant(100 * value, 4) + "%"


def format_percent_change(ratio: float) -> str:
    """Format `ratio` as a signed percentage change: "+12.0%" for 1.12."""
    text = format_fixed(100 * (ratio - 1), 1)
    return text if text == DASH else ("+" if ratio >= 1.0005 else "") + text + "%"


def format_correction(value: float, multiply: bool = False) -> str:
    """Format `value` as a factor if `multiply`, and otherwise as a signed addend; "" if it is not finite."""
    if not is_finite(value):
        return ""
    sign, magnitude_text = (
        ("×", format_fixed(value, 3)) if multiply else ("−" if value < 0 else "+", format_exact(abs(value)))
    )
    return f"{sign}\N{NO-BREAK SPACE}{magnitude_text}"


def format_odds_ratio(value: float) -> str:
    """Format a ratio with two to three significant digits; as a bound beyond `MAX_PRINTED_RATIO` or its reciprocal."""
    if value > MAX_PRINTED_RATIO:
        return f">{MAX_PRINTED_RATIO:,}"
    if value < 1 / MAX_PRINTED_RATIO:
        return f"<{1 / MAX_PRINTED_RATIO}"
    return format_fixed(value, 1 if value >= 10 else 2) if 0.1 <= value < 100 else format_two_digits(value)


def format_p_value(value: float) -> str:
    """Format a p-value with two decimals, three below 0.1, or as "<0.001"."""
    return "<0.001" if value < 0.001 else format_fixed(value, 3 if value < 0.1 else 2)


def format_p_bound(value: float) -> str:
    """Format a permutation p-value as an upper bound, rounded up, because any stronger association gives the
    same minimum.
    """
    return "p < 0.001" if value < 0.001 else f"p ≤ {format_p_value(math.ceil(1000 * value - 1e-9) / 1000)}"


def format_approximate(value: float) -> str:
    """Format `value` as an integer rounded to two significant digits."""
    return format_fixed(float(f"{value:.2g}"))


def format_reciprocal(proportion: float) -> str:
    """Format 1 / `proportion` as the N of "about 1 in N": two significant digits, or one from 30."""
    return format_fixed(float(f"{1 / proportion:.{1 if 1 / proportion >= 30 else 2}g}"))
