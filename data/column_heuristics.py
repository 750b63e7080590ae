"""Heuristics that classify a column by its name and values: unusable as a predictor, an id, or category codes."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fitbrief.data.grid import iter_column_chunks
from fitbrief.data.table import Column, Table

_PERSON = r"subject|subj|patient|participant|person|individual|animal|mouse|donor|respondent|customer|user"
_THING = r"sample|specimen|record|case|accession|serial|study"
_NUMBERED = r"(?: ?(?:id|no|nr|num|number|code|name|#))"
SUBJECT_NAME = re.compile(
    rf"^(?:(?:{_PERSON}){_NUMBERED}?|(?:study |unique )?id|u?subjid|pid|ptid|mrn|eid)(?: #)?$"
)
ID_NAME = re.compile(
    rf"(?:^| )(?:id|uuid|guid|identifier|barcode)(?: |$)|^(?:{_THING}){_NUMBERED}$|^(?:sample|seqn)$"
)
_CENTRE = r"site|cent(?:re|er)|inst|institution|hospital|clinic"
CENTRE_NAME = re.compile(rf"^(?:{_CENTRE}){_NUMBERED}?$")
CODE_NAME = re.compile(
    rf"^(?:(?:{_CENTRE}|batch|plate|region|race|ethnicity|diet)"
    rf"{_NUMBERED}?|(?:.+ )?(?:code|type|class|category))$"
)
ROW_NAME = re.compile(r"^(?:column 1|unnamed 0|index|row ?(?:names?|number|no|num)?|obs|no|nr|#)$")

DATE_NAME = re.compile(r"\b(?:date|datum|dob|timestamp)\b")

FIRST_SERIAL_DATE = 3000  # a spreadsheet's day counts, 20240131 and Unix times are all above any year
MAX_CODES = 50
MIN_ROWS_PER_LEVEL = 5
MIN_PROSE_TOKENS, MIN_TEXTS = 4, 10


def tokenise_name(name: str) -> str:
    """Return `name` as lower-case tokens separated by spaces: "patient id" for PatientID or patient_id."""
    return " ".join(re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def has_id_name(name: str) -> bool:
    normalised_name = tokenise_name(name)
    return bool(SUBJECT_NAME.match(normalised_name) or ID_NAME.search(normalised_name))


def find_unusable_columns(table: Table, names: Sequence[str]) -> dict[str, str]:
    """Find the columns in `names` that cannot be predictors.

    Returns
    -------
    dict of str to str
        The reason for each: "empty", "constant", "date", "free_text", or "duplicate" of an earlier column.
    """
    column_indices = np.array([table.get_column_index(name) for name in names], np.intp)
    row_count = len(table.values)
    weights = make_hash_weights(row_count)
    reasons: dict[str, str] = {}
    columns_by_hash: dict[int, list[int]] = {}
    for chunk in iter_column_chunks(row_count, len(column_indices)):
        block = table.values.T[column_indices[chunk]]
        low, high = (
            np.fmin.reduce(block, axis=1, initial=np.inf),
            np.fmax.reduce(block, axis=1, initial=-np.inf),
        )
        is_integer_valued = np.logical_not((block > np.floor(block)).any(axis=1))
        has_two_values = ~((block > low[:, None]) & (block < high[:, None])).any(axis=1)
        block[has_two_values] = _encode_two_values(block[has_two_values])
        summaries = zip(
            low.tolist(),
            high.tolist(),
            is_integer_valued.tolist(),
            hash_rows(block, weights).tolist(),
            strict=True,
        )
        for k, (lowest, highest, is_integer, digest) in enumerate(summaries, chunk.start):
            j = int(column_indices[k])
            column, values = table.columns[j], table.values[:, j]
            reason = "empty" if lowest > highest else "constant" if lowest == highest else ""
            if not reason and column.kind != "number":
                reason = "date" if column.kind == "date" else "free_text" * _is_prose(column, values)
                digest = int(hash_rows(_encode_canonical_column(table, j)[None], weights)[0])
            elif not reason and is_integer:
                reason = "date" * _is_day_count(column, lowest)
            if not reason:
                earlier = columns_by_hash.setdefault(digest, [])
                reason = "duplicate" if any(_is_same_column(table, i, j) for i in earlier) else ""
                earlier += [] if reason else [j]
            if reason:
                reasons[names[k]] = reason
    return reasons


def make_hash_weights(count: int) -> NDArray[np.uint64]:
    """Return `count` fixed pseudo-random odd multipliers for `hash_rows`."""
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


def hash_rows(block: NDArray[np.float64], weights: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return a 64-bit linear hash of each row of `block`. All NaNs are equal, and so are 0.0 and -0.0."""
    bits = np.where(np.isnan(block), np.nan, block + 0.0).view(np.uint64)
    bits ^= bits >> np.uint64(32)  # small integers differ only in their top bits, which products would lose
    digests: NDArray[np.uint64] = bits @ weights
    return digests


def _encode_canonical_column(table: Table, j: int) -> NDArray[np.float64]:
    """Return column `j`, with each level encoded by its first row, so that relabelled columns are equal."""
    values = table.values[:, j]
    if not ((values > np.nanmin(values)) & (values < np.nanmax(values))).any():
        return np.asarray(_encode_two_values(values[None])[0])
    if table.columns[j].kind == "number":
        return values
    _, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    return np.where(np.isnan(values), np.nan, -0.5 - first[inverse])


def _encode_two_values(block: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return 0 where a row of `block` has its first observed value and 1 elsewhere, keeping NaN.

    An indicator, its complement and the two labels that it codes are then equal.
    """
    is_missing = np.isnan(block)
    first_values = np.take_along_axis(block, is_missing.argmin(axis=1, keepdims=True), axis=1)
    return np.where(is_missing, np.nan, block != first_values)


def _is_same_column(table: Table, i: int, j: int) -> bool:
    """Return whether columns `i` and `j` are equal after canonical encoding, with NaN equal to NaN."""
    return np.array_equal(
        _encode_canonical_column(table, i), _encode_canonical_column(table, j), equal_nan=True
    )


def _is_day_count(column: Column, lowest: float) -> bool:
    """Return whether `column` holds spreadsheet serial dates, judging by its name and its minimum, `lowest`."""
    return lowest >= FIRST_SERIAL_DATE and bool(DATE_NAME.search(tokenise_name(column.name)))


def _is_prose(column: Column, values: NDArray[np.float64]) -> bool:
    """Return whether `column` is free text: many levels, of several tokens each, that mostly occur once."""
    if len(column.levels) < MIN_TEXTS:
        return False
    sample = column.levels[:: max(1, len(column.levels) // 100)]
    has_long_levels = np.mean([len(level.split()) for level in sample]) >= MIN_PROSE_TOKENS
    return bool(has_long_levels and np.median(np.unique(values, return_counts=True)[1]) == 1)


def _is_event_count(distinct: NDArray[np.float64], counts: NDArray[np.intp]) -> bool:
    """Return whether most values are 0, and 1, 2 and 3 are ever rarer, as with the number of stays in hospital."""
    is_falling = (np.diff(counts[:4]) < 0).all()
    return bool(distinct[:4].tolist() == [0, 1, 2, 3] and is_falling and 2 * counts[0] > counts.sum())


def has_category_codes(column: Column, values: NDArray[np.float64]) -> bool:
    """Return whether a column's integers are category codes, judged by a name such as "site" and their counts."""
    normalised_name = tokenise_name(column.name)
    has_code_name = CODE_NAME.match(normalised_name) or (
        normalised_name.endswith(" id") and not SUBJECT_NAME.match(normalised_name)
    )
    if column.kind != "number" or column.unit or not has_code_name:
        return False
    distinct, counts = np.unique(observed_values := values[~np.isnan(values)], return_counts=True)
    if CENTRE_NAME.match(normalised_name) and _is_event_count(distinct, counts):
        return False
    return (
        2 < len(distinct) <= min(MAX_CODES, len(observed_values) / MIN_ROWS_PER_LEVEL)
        and not (distinct % 1).any()
    )
