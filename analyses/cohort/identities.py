"""Detection of target leakage through two columns, as a price per area and the area give a price."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.table import Table

MAX_COLUMNS, MAX_ROWS = 100, 200
MIN_ROW_PAIRS, MIN_OUTCOME_VALUES = 15, 10
ROUNDING_TOLERANCE = 0.03  # of the smallest spread among the three terms
MIN_MATCH_FRACTION = 0.8  # of the pairs of rows, which allows for data entry errors in a tenth of the rows
MAX_DIGITS = 7

# One term may be doubled, as a mean of two is, or squared, as height is in a body mass index.
COEFFICIENT_PAIRS = tuple(pair for pair in product((1, -1, 2, -2), repeat=2) if abs(pair[0] * pair[1]) < 4)


@dataclass(frozen=True)
class Identity:
    """Two columns that give the outcome. `derived` is the likelier to have been computed from it."""

    derived: str
    partner: str


def find_identities(table: Table, names: Sequence[str], row_indices: Indices, outcome: str) -> list[Identity]:
    """Return the pairs of numeric `names` whose sum, difference, product or ratio is `outcome`, up to a constant.

    Without the `derived` columns no such pair remains. More than MAX_COLUMNS columns are not searched.
    """
    names = [name for name in names if table.get_column(name).kind == "number"]
    if table.get_column(outcome).kind != "number" or not 2 <= len(names) <= MAX_COLUMNS:
        return []
    rows = np.random.default_rng(0).choice(row_indices, min(len(row_indices), MAX_ROWS), replace=False)
    values = np.array([table[name][rows] for name in (*names, outcome)])
    if len(np.unique(values[-1])) < MIN_OUTCOME_VALUES:
        return []
    logarithms = np.log(np.where(values > 0, values, np.nan))
    identities: list[Identity] = []
    for terms, rank_as_derived in ((values, _rank_summand), (logarithms, _rank_factor)):
        for coefficients in _find_linear_relations(terms):
            ranks = {j: (*rank_as_derived(values[j], c), j) for j, c in coefficients.items()}
            partner, derived = (names[j] for j in sorted(ranks, key=ranks.__getitem__))
            if not any(identity.derived in (derived, partner) for identity in identities):
                identities.append(Identity(derived, partner))
    return identities


def _find_linear_relations(terms: Floats) -> Iterator[dict[int, int]]:
    """Yield the coefficients, by index, of each two `terms` whose weighted sum is the last term plus a constant.

    `terms` has shape (columns, rows), with the rows in random order. Differences between rows cancel the constant.
    """
    differences = np.diff(terms)
    differences = differences[:, np.abs(differences[-1]) > 0]
    spreads = np.array(
        [np.median(x) if len(x := np.abs(row[~np.isnan(row)])) else 0.0 for row in differences]
    )
    for j, (first, second) in product(range(len(terms) - 2), COEFFICIENT_PAIRS):
        others = slice(j + 1, -1)
        errors = np.abs(differences[-1] - first * differences[j] - second * differences[others])
        first_spread, second_spreads = abs(first) * spreads[j], abs(second) * spreads[others]
        smallest_spread = min(spreads[-1], first_spread)
        smallest_spreads = np.minimum(smallest_spread, second_spreads)
        match_counts = (errors < ROUNDING_TOLERANCE * smallest_spreads[:, None]).sum(axis=1)
        required_counts = np.maximum(MIN_MATCH_FRACTION * np.isfinite(errors).sum(axis=1), MIN_ROW_PAIRS)
        for offset in np.flatnonzero(match_counts >= required_counts):
            yield {j: first, j + 1 + int(offset): second}


def _rank_summand(values: Floats, coefficient: int) -> tuple[float, ...]:
    """Return a sort key that is higher for a computed column: a mean, or a change with both signs."""
    return abs(coefficient), bool(np.nanmin(values) < 0 < np.nanmax(values))


def _rank_factor(values: Floats, exponent: int) -> tuple[float, ...]:
    """Return a sort key that is higher for a computed ratio: not squared, fractional, and with more digits."""
    values = values[values > 0]
    digit_counts = [len(f"{value:.{MAX_DIGITS}g}".replace(".", "").strip("0")) for value in values]
    return -abs(exponent), float(np.mean(digit_counts)) if (values % 1).any() else 0
