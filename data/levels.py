"""Merges the spellings of a categorical column into levels, and sorts the levels."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fitbrief.data.conversion_log import ConversionLog
from fitbrief.data.table import normalise_level_text, normalise_name

# With more spellings than this a column holds ids or prose, in which case may matter and order does not.
MAX_NORMALISED_LEVELS = 2000
GENOTYPE = re.compile(r"^(?:([a-z])/?\1 ?)+$")
BOUND_PATTERN = re.compile(
    r"^(?:(?P<below><=?|≤|under|below|less than|up to)|(?P<above>>=?|≥|over|above|more than))?"
    r" ?[(\[$€£]?(?P<number>[-−]?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]\d+)?)"
)
ORDINAL_SCALES = (
    ("none", "very low", "low", "medium", "moderate", "intermediate", "high", "very high"),
    ("none", "absent", "mild", "light", "moderate", "heavy", "severe"),
    ("small", "medium", "large"),
    ("very poor", "poor", "fair", "good", "very good", "excellent"),
    ("never", "rarely", "sometimes", "often", "always"),
    ("strongly disagree", "disagree", "neutral", "agree", "strongly agree"),
)
MONTHS = (
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
)
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
# These have an order for display, but are cyclic, and so are not grades.
CALENDAR_SCALES = tuple(
    tuple(name[:length] for name in names) for names in (MONTHS, WEEKDAYS) for length in (None, 3)
)
UNKNOWN_LEVEL_PATTERN = re.compile(
    r"unk(?:nown)?|[nd]/?k|(?:do not|don['’]?t) know|not (?:known|stated|reported|done|assessed)|refused|no answer",
    re.IGNORECASE,
)


def make_levels(
    spellings: pa.Array,
    counts: NDArray[np.intp],
    order: Sequence[str],
    name: str,
    conversion_log: ConversionLog,
) -> tuple[tuple[str, ...], NDArray[np.intp]]:
    """Merge spellings that differ only in case, spacing or trailing punctuation into sorted levels.

    Parameters
    ----------
    spellings : pyarrow.Array
        The column's strings.
    counts : ndarray
        The number of cells with each spelling. A level is named by its most frequent spelling.
    order : sequence of str
        The source's declared level order, or empty.
    name : str
        The column's name, for `conversion_log`.

    Returns
    -------
    levels : tuple of str
    level_indices : ndarray
        The index in `levels` of each spelling.
    """
    encoded = spellings.dictionary_encode()
    inverse = encoded.indices.to_numpy()
    distinct: list[str] = encoded.dictionary.to_pylist()
    if len(distinct) > MAX_NORMALISED_LEVELS and not order:
        sort_order = pc.sort_indices(encoded.dictionary).to_numpy()
        return tuple(distinct[i] for i in sort_order.tolist()), np.argsort(sort_order)[inverse]

    spelling_counts = dict(zip(distinct, np.bincount(inverse, counts).astype(int).tolist(), strict=True))
    groups: dict[str, list[str]] = {}
    for spelling in distinct:
        groups.setdefault(normalise_level_text(spelling), []).append(spelling)
    level_by_spelling: dict[str, str] = {}
    for folded, group in groups.items():
        modal_spelling = max(sorted(group), key=spelling_counts.__getitem__)
        variants = [spelling for spelling in group if spelling != modal_spelling]
        case_matters = GENOTYPE.match(folded) or (len(groups) == 1 and len(folded) == 1)
        level_by_spelling |= {spelling: spelling if case_matters else modal_spelling for spelling in group}
        if variants:
            variant_count = sum(spelling_counts[spelling] for spelling in variants)
            conversion_log.add(
                "case_kept" if case_matters else "levels_merged", variant_count, name, variants[0]
            )
    levels = sort_levels(set(level_by_spelling.values()), order)
    index = {level: k for k, level in enumerate(levels)}
    return levels, np.array([index[level_by_spelling[spelling]] for spelling in distinct], np.intp)[inverse]


def sort_levels(levels: set[str], order: Sequence[str] = ()) -> tuple[str, ...]:
    """Sort `levels` by `order`, or else by the ordinal or calendar scale that contains them all, or else naturally."""
    scale = next(
        (
            scale
            for scale in ORDINAL_SCALES + CALENDAR_SCALES
            if all(normalise_name(level) in scale for level in levels)
        ),
        (),
    )
    rank = {level: k for k, level in enumerate(order or scale)}
    return tuple(
        sorted(
            levels,
            key=lambda level: (
                rank.get(level if order else normalise_name(level), len(rank)),
                _make_natural_sort_key(level),
            ),
        )
    )


def _make_natural_sort_key(level: str) -> tuple[float, int, list[str], str]:
    """Sort numbers and bands by their first number, and then text, with "site 2" before "site 10"."""
    text = normalise_name(level)
    parts = [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", text)]
    if bound := BOUND_PATTERN.match(text):
        number = float(bound["number"].replace(",", "").replace("−", "-"))
        return number, bool(bound["above"]) - bool(bound["below"]), parts, level
    return np.inf, 0, parts, level
