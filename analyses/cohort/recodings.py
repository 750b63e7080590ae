"""Detection of numeric codes by their exact relation to another column."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.cohort.identifiers import HIGH_CARDINALITY, MAX_NUMERIC_COLUMNS, MIN_GROUP_COUNT
from fitbrief.analyses.core.intraclass_correlation import count_runs, is_sorted
from fitbrief.analyses.core.random_factors import is_nested
from fitbrief.analyses.core.records import Floats, count_distinct
from fitbrief.data.table import Table

MIN_GAP_RATIO = (
    2  # of a gap between values to both adjacent gaps; a smooth function has none, even if it is rounded
)


def find_rank_codes(table: Table, names: Sequence[str]) -> list[str]:
    """Return the columns of `names` that are the dense rank of another, such as sites numbered by their altitude.

    The other column must have irregular gaps, so that a count is not taken for the rank of its own square.
    """
    numeric_names = [name for name in names[:MAX_NUMERIC_COLUMNS] if table.get_column(name).kind == "number"]
    values_by_name = {name: np.unique(table[name][~np.isnan(table[name])]) for name in numeric_names}
    return [
        name
        for name, codes in values_by_name.items()
        if MIN_GROUP_COUNT <= len(codes) <= len(table.values) / 2
        and codes[0] in (0, 1)
        and (np.diff(codes) == 1).all()
        and any(
            len(values) == len(codes) and _is_rank_of(table[name] - codes[0], table[other], values)
            for other, values in values_by_name.items()
        )
    ]


def is_listed_in_blocks(x: Floats) -> bool:
    """Return whether runs of equal `x` average at least two rows, as a site's do and a visit number's do not."""
    return 2 * count_runs(x) <= len(x)


def find_nested_codes(table: Table, names: Sequence[str], id_names: Sequence[str]) -> list[str]:
    """Return the columns of `names` that number parts of the clusters of one of `id_names`, such as broods in sites.

    They are sorted whole numbers in blocks of rows, and each value occurs in only one cluster.
    """
    nested_names = []
    for name in names[:MAX_NUMERIC_COLUMNS] if id_names else ():
        x = table[name]
        is_integer = table.get_column(name).kind == "number" and not (x % 1).any()
        if not (is_integer and is_sorted(x) and is_listed_in_blocks(x)):
            continue
        values, parts = np.unique_inverse(x)
        clusters = (np.unique_inverse(table[id_name]).inverse_indices for id_name in id_names)
        if len(values) >= HIGH_CARDINALITY and any(
            count_distinct(cluster) < len(values) and is_nested(parts, cluster) for cluster in clusters
        ):
            nested_names.append(name)
    return nested_names


def _is_rank_of(indices: Floats, x: Floats, values: Floats) -> bool:
    """Return whether `x` has irregular sorted distinct `values`, into which `indices` point from either end."""
    gaps = np.diff(values)
    if not (gaps[1:-1] > MIN_GAP_RATIO * np.maximum(gaps[:-2], gaps[2:])).any():
        return False
    is_observed = ~np.isnan(indices)
    observed_indices = indices[is_observed].astype(np.intp)
    return any(np.array_equal(order[observed_indices], x[is_observed]) for order in (values, values[::-1]))
