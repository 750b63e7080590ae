"""Detection of numeric values that are not measurements: missing-value codes and decimal point errors.

Both are extreme values of a column, beyond a gap that is improbable given the column's tail. An extreme that may as
well be real is never made missing.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from copy import replace
from typing import Any, cast

import numpy as np

from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.records import Finding, Floats, Indices, caution, make_even_indices
from fitbrief.analyses.design.spikes import MIN_OTHER_VALUES, MIN_SPIKE_DISTINCT, NEIGHBOUR_COUNT
from fitbrief.data.table import Table

MAX_COPIED_CELLS = 2**24
MIN_TAIL_SIZE = 20  # values from which the tail index is estimated
MAX_UNCORRECTED_COLUMNS = 50  # with more columns, alpha is reduced in proportion (Bonferroni)
MISSING_CODE_ALPHA, DECIMAL_ERROR_ALPHA = 0.03, 0.001  # a code's digits are additional evidence
# with more columns one cell has little influence, and assays have real outliers
MAX_DECIMAL_ERROR_COLUMNS = 500
MAX_DECIMAL_ERRORS, MAX_DECIMAL_ERROR_FRACTION = 3, 0.02  # whichever is more
MIN_DECIMAL_ERROR_RATIO = 3  # at least, to the nearest other value
MIN_GROSS_ERROR_RATIO = 20  # to the nearest other value; beyond it no real tail is plausible
CENTRAL_QUANTILES = (0.01, 0.99)
MIN_RANK_CORRELATION = 0.3  # for two columns to count as related
MAX_CORRELATION_ROWS = 2000
MIN_UPPER_QUARTILE = 20  # above this, a small negative value such as -1 is implausible
MAX_ZERO_CODE_ROWS = 5  # too few for a term of their own in every fold


def _expand_nine_patterns(*patterns: str) -> list[float]:
    """Return the positive and negative numbers made by formatting each pattern with 1 to 10 nines."""
    return [
        sign * float(pattern.format("9" * k))
        for pattern in patterns
        for k in range(1, 11)
        for sign in (1, -1)
    ]


# A field filled with nines; the ends of 16- and 32-bit integers; and the null of well logs.
STRONG_MISSING_CODES = np.array(
    [*_expand_nine_patterns("{}", "{}.9", "{}.99", "{}.999"), -32768, -32767, 32767, 65535, -(2**31), -999.25]
)
STRONG_MISSING_CODES = np.union1d(
    STRONG_MISSING_CODES, STRONG_MISSING_CODES[np.abs(STRONG_MISSING_CODES) < 1e4].astype(np.float32)
)  # as Stata's floats hold 99.9
# Surveys count down from there for "refused" and "not asked", or repeat another digit, or go below zero.
MISSING_CODES = np.unique(
    [
        *STRONG_MISSING_CODES,
        *_expand_nine_patterns("{}8", "{}7", "{}6", "{}5", "{}.8"),
        *(sign * float(digit * k) for digit in "5678" for k in range(2, 8) for sign in (1, -1)),
        *range(-9, 0),
    ]
)
SINGLE_DIGIT_CODES = (7, 8)
EXTREME_VALUE_CODES = (
    "slip",
    "extreme_limited",
    "extreme_kept",
)  # findings: made missing, winsorised, unchanged


def remove_anomalous_values(
    table: Table,
    names: Sequence[str],
    outcome: str,
    row_indices: Indices,
    unchanged_names: Collection[str] = (),
) -> tuple[Table, list[Finding]]:
    """Return `table` with missing-value codes and decimal point errors in `names` set to NaN, and the findings.

    An extreme that is not clearly an error is winsorised instead, or only reported in `outcome` and `unchanged_names`.
    Anomalies are detected on the training `row_indices` and removed from all rows. There is one finding per column and
    anomaly type; see `merge_anomaly_findings`. A table of over MAX_COPIED_CELLS is modified in place.
    """
    if len(row_indices) <= MIN_OTHER_VALUES:
        return table, []
    checks_all_columns, alpha_divisor = (
        len(names) <= MAX_DECIMAL_ERROR_COLUMNS,
        max(len(names) / MAX_UNCORRECTED_COLUMNS, 1),
    )
    codes, decimal_errors = {}, {}
    for name in (
        names
        if checks_all_columns
        else dict.fromkeys([*_screen_extremes_for_codes(table, names), *{outcome} & {*names}])
    ):
        x = table[name][row_indices]
        x = np.sort(
            x[~np.isnan(x) & (table.limits[name][row_indices] == 0 if name in table.limits else True)]
        )
        if anomalous_values := _detect_missing_codes(
            x, MISSING_CODE_ALPHA / (1 if name == outcome else alpha_divisor)
        ):
            codes[name], x = anomalous_values, x[~np.isin(x, anomalous_values)]
        if (checks_all_columns or name == outcome) and name not in table.limits:
            decimal_errors[name] = _detect_decimal_errors(
                x, DECIMAL_ERROR_ALPHA / (1 if name == outcome else alpha_divisor)
            )
    findings = [
        caution(
            "missing_code",
            column=n,
            codes={n: [*anomalous_values]},
            cells=count_rows(np.isin(table[n], anomalous_values), table.frequencies),
        )
        for n, anomalous_values in codes.items()
    ]
    table = _mask_values(table, codes)
    comparison_names = (
        names
        if checks_all_columns
        else [names[j] for j in make_even_indices(len(names), MAX_DECIMAL_ERROR_COLUMNS)]
    )
    errors, extremes = {}, {}
    for name, values in decimal_errors.items():
        if values and not _is_corroborated(table, name, values, comparison_names, row_indices):
            errors[name], extremes[name] = _separate_clear_errors(table[name][row_indices], values)
    kept = {name: extremes.pop(name) for name in (outcome, *unchanged_names) if name in extremes}
    findings += [
        caution(
            code,
            column=name,
            slips={name: [*values]},
            cells=count_rows(np.isin(table[name], values), table.frequencies),
        )
        for code, anomalies in zip(EXTREME_VALUE_CODES, (errors, extremes, kept), strict=True)
        for name, values in anomalies.items()
        if values
    ]
    table = _mask_values(
        table, errors
    )  # a copy if there are `extremes`, whose keys are among those of `errors`
    for name, values in extremes.items():
        x, is_extreme = table[name], np.isin(table[name], values)
        regular_values = x[row_indices][~is_extreme[row_indices]]
        x[is_extreme] = np.clip(x[is_extreme], np.nanmin(regular_values), np.nanmax(regular_values))
    return table, findings


def _separate_clear_errors(x: Floats, anomalies: Sequence[float]) -> tuple[list[float], list[float]]:
    """Return those of the `anomalies` of column `x` that are clearly errors, and those that may be real extremes.

    Any number can be shifted into a column that spans a power of ten. So a shift is evidence only if the column's
    central values span less, and most `anomalies` land among them. A gross ratio to all other values suffices alone.
    """
    regular_values = x[~np.isnan(x) & ~np.isin(x, anomalies)]
    magnitudes, values = np.abs(regular_values[regular_values != 0]), np.array(anomalies)
    extremes = np.abs(values)
    low, high = np.quantile(magnitudes, CENTRAL_QUANTILES)
    exponents = np.floor(np.log10(extremes / low))
    is_shifted = high < 10 * low and np.mean(extremes / 10**exponents <= high) > 0.5
    ratios = np.maximum(extremes / magnitudes.max(), magnitudes.min() / extremes)
    is_error = (ratios >= MIN_GROSS_ERROR_RATIO) | is_shifted
    is_outside = (values < regular_values.min()) | (values > regular_values.max())
    return values[is_error].tolist(), values[~is_error & is_outside].tolist()


def merge_anomaly_findings(findings: Sequence[Finding]) -> list[Finding]:
    """Merge per-column `findings` into at most one of each code."""
    merged = []
    for code, key in (("missing_code", "codes"), *((code, "slips") for code in EXTREME_VALUE_CODES)):
        if evidence_records := [cast(dict[str, Any], f.evidence) for f in findings if f.code == code]:
            values = {
                name: anomalous_values
                for record in evidence_records
                for name, anomalous_values in record[key].items()
            }
            cell_count = sum(record["cells"] for record in evidence_records)
            merged.append(
                caution(code, column=evidence_records[0]["column"], cells=cell_count, **{key: values})
            )
    return merged


def get_missing_codes(findings: Sequence[Finding]) -> dict[str, list[float]]:
    """Return the missing-value codes recorded in `findings`, by column name."""
    code_mappings = (
        cast(dict[str, list[float]], f.evidence["codes"]) for f in findings if f.code == "missing_code"
    )
    return {name: anomalous_values for codes in code_mappings for name, anomalous_values in codes.items()}


def mask_missing_codes(table: Table, findings: Sequence[Finding]) -> Table:
    """Return `table` with NaN for the missing-value codes that `findings` recorded on the training data."""
    return _mask_values(
        table,
        {
            name: anomalous_values
            for name, anomalous_values in get_missing_codes(findings).items()
            if name in table
        },
    )


def _mask_values(table: Table, anomalies: Mapping[str, Sequence[float]]) -> Table:
    """Return `table` with `anomalies` (values by column) set to NaN, in place if it is large and writeable."""
    if anomalies and (table.values.size <= MAX_COPIED_CELLS or not table.values.flags.writeable):
        table = replace(table, values=table.values.copy(order="F"))
    for name, anomalous_values in anomalies.items():
        table[name][np.isin(table[name], anomalous_values)] = np.nan
    return table


def _screen_extremes_for_codes(table: Table, names: Sequence[str]) -> Iterator[str]:
    """Yield the columns of `names` whose minimum or maximum is a conventional missing-value code."""
    extremes = np.fmin.reduce(table.values, axis=0), np.fmax.reduce(table.values, axis=0)
    # Too many valid columns have -1 or 9 as an extreme for single digits, other than -9, to be screened.
    suspect_mask = np.isin(extremes, MISSING_CODES[np.abs(MISSING_CODES) > 9]).any(axis=0) | (
        extremes[0] == -9
    )
    return (name for name in names if suspect_mask[table.get_column_index(name)])


def _compute_tail_spacing(distinct: Floats) -> float:
    """Return the largest spacing among the last NEIGHBOUR_COUNT of the sorted `distinct` values."""
    return float(np.diff(distinct[-NEIGHBOUR_COUNT:]).max())


def _compute_gap_p_value(magnitudes: Floats, extreme_count: int, rounding_error: float) -> float:
    """Return the p-value of the gap below the last `extreme_count` sorted `magnitudes`, under a Pareto tail
    fitted to the rest.

    In such a tail, rank × log spacing is exponential (Rényi), so the ratio of spacings has an F distribution.
    `rounding_error` is how far rounding may have moved a value; without it, ties would make any tail appear short.
    """
    tail_size = min(max(MIN_TAIL_SIZE, 3 * extreme_count), (len(magnitudes) - extreme_count) // 2)
    tail = magnitudes[-extreme_count - tail_size - 1 : -extreme_count]
    log_ratios = np.log(tail / tail[0])
    total_log_spacing = (
        log_ratios.sum() + extreme_count * log_ratios[-1] + tail_size * np.log1p(rounding_error / tail[-1])
    )
    return float(
        (1 + extreme_count * np.log(magnitudes[-extreme_count] / tail[-1]) / total_log_spacing) ** -tail_size
    )


def _detect_missing_codes(x: Floats, alpha: float) -> list[float]:
    """Return the missing-value codes in sorted `x`. The upper tail is retested, since a low code can mask a
    high one.
    """
    codes: list[float] = []
    for side in (1, -1, 1):
        if len(x) > MIN_OTHER_VALUES and (tail_codes := _detect_tail_codes(x, side, alpha)):
            codes, x = codes + tail_codes, x[~np.isin(x, tail_codes)]
    return sorted(codes)


def _detect_tail_codes(sorted_values: Floats, side: int, alpha: float) -> list[float]:
    """Return the longest run of code-like values beyond a gap, in the upper (`side` 1) or lower (-1) tail."""
    x = sorted_values if side > 0 else -sorted_values[::-1]
    if side * x[-1] not in MISSING_CODES and x[-1] != 0:
        return []
    distinct = np.unique(x)
    is_code_like = np.isin(side * distinct, [*MISSING_CODES, *SINGLE_DIGIT_CODES * bool(side * x[-1] == 9)])
    run_length = len(is_code_like) if is_code_like.all() else max(int(np.argmin(is_code_like[::-1])), 1)
    for cut_index in range(max(len(distinct) - run_length, 2), len(distinct)):
        regular_values, codes = distinct[:cut_index], side * distinct[cut_index:] + 0.0
        regular_count = int(np.searchsorted(x, regular_values[-1], "right"))
        if (
            regular_count < MIN_OTHER_VALUES or distinct[cut_index] < 0
        ):  # nearer to zero than the measurements are
            continue
        extreme_count, gap, step, width = (
            len(x) - regular_count,
            distinct[cut_index] - regular_values[-1],
            _compute_tail_spacing(regular_values),
            np.ptp(regular_values),
        )
        is_separated = (
            gap >= 2 * step and _compute_gap_p_value(x - x[0] + step, extreme_count, step / 2) < alpha
        )
        if codes[0] == 0:  # more zeros are a spike
            is_separated &= (
                extreme_count <= MAX_ZERO_CODE_ROWS and cut_index >= MIN_SPIKE_DISTINCT and gap > width / 2
            )
        elif 0 < codes[0] < 10:  # a single digit is a code only after a scale of consecutive ones
            is_separated &= bool((np.diff(regular_values) == 1).all()) or gap > 3 * width
        elif side > 0:  # 88 or 98 alone is weaker evidence than 99
            is_separated &= gap > (width / 10 if np.isin(codes, STRONG_MISSING_CODES).any() else width)
        elif regular_values[-1] <= 0:
            is_separated |= _is_negative_code(-x[:regular_count], extreme_count, x[-1])
        if is_separated:
            return codes.tolist()
    return []


def _is_negative_code(regular_values: Floats, negative_count: int, magnitude: float) -> bool:
    """Return whether `negative_count` values, down to -`magnitude`, are codes among non-negative `regular_values`.

    No gap is required. A column with few distinct values may hold experimental settings, so there the code must
    clearly be on another scale.
    """
    # noise about zero has both signs
    mirrored_count = np.count_nonzero((regular_values > 0) & (regular_values <= min(magnitude, 9)))
    return bool(
        negative_count
        > 1 + 2 * (mirrored_count + np.sqrt(mirrored_count))  # with the sampling error of that count
        and (
            len(np.unique(regular_values)) > MIN_TAIL_SIZE
            or magnitude in STRONG_MISSING_CODES[STRONG_MISSING_CODES >= 99]
            or 10 * magnitude < regular_values.min()
        )
        and np.quantile(regular_values, 0.75) > MIN_UPPER_QUARTILE
    )


def _detect_decimal_errors(x: Floats, alpha: float) -> list[float]:
    """Return the few outliers in sorted `x` that would be within the others' range if scaled by a power of ten."""
    x = x[x != 0]
    x = x[np.argsort(np.abs(x), kind="stable")] if len(x) and x[0] < 0 else x
    anomalous_values: list[float] = []
    max_count = min(
        max(MAX_DECIMAL_ERRORS, int(MAX_DECIMAL_ERROR_FRACTION * len(x))), len(x) - MIN_OTHER_VALUES
    )
    for side in (1, -1) if max_count > 0 else ():
        values = x[::side]
        magnitudes = np.abs(values) ** side
        for extreme_count in (
            max_count
            - np.flatnonzero(
                magnitudes[-max_count:] > MIN_DECIMAL_ERROR_RATIO * magnitudes[-max_count - 1 : -1]
            )
        ).tolist():
            regular_values, anomalies = np.abs(values[:-extreme_count]), np.abs(values[-extreme_count:])
            distinct = np.unique(magnitudes[:-extreme_count])
            if len(distinct) < NEIGHBOUR_COUNT or abs(anomalies[0] - regular_values[-1]) < np.ptp(
                regular_values
            ):
                continue
            shifted = anomalies[:, None] / 10.0 ** (side * np.arange(1, 7))
            is_in_range = (
                ((shifted >= 0.9 * regular_values.min()) & (shifted <= 1.1 * regular_values.max()))
                .any(axis=1)
                .all()
            )
            if (
                is_in_range
                and _compute_gap_p_value(magnitudes, extreme_count, float(np.diff(distinct).min()) / 2)
                < alpha
            ):
                anomalous_values += values[-extreme_count:].tolist()
                x = values[:-extreme_count][::side]
                break
    return sorted(set(anomalous_values))


def _is_corroborated(
    table: Table, name: str, anomalies: Sequence[float], names: Sequence[str], row_indices: Indices
) -> bool:
    """Return whether the rows with `anomalies` are also extreme in a correlated column, which suggests true
    outliers.
    """
    anomaly_mask = np.isin(table[name][row_indices], anomalies)
    regular_rows = row_indices[~anomaly_mask][
        make_even_indices(int((~anomaly_mask).sum()), MAX_CORRELATION_ROWS)
    ]
    for other in (other for other in names if other != name):
        pair = np.array([table[name][regular_rows], table[other][regular_rows]])
        pair = pair[:, ~np.isnan(pair).any(axis=0)]
        other_values = table[other][row_indices[anomaly_mask]]
        if pair.shape[1] < MIN_OTHER_VALUES or np.ptp(pair, axis=1).min() == 0:
            continue
        low, high = np.quantile(pair[1], CENTRAL_QUANTILES)
        if np.mean((other_values < low) | (other_values > high)) > 0.5:
            ranks = [np.searchsorted(np.sort(x), x) for x in pair]
            if abs(np.corrcoef(ranks)[0, 1]) > MIN_RANK_CORRELATION:
                return True
    return False
