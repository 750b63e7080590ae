"""Detection of one subject's rows without an id column: exact duplicates, near duplicates, and shared fixed
attributes.
"""

from collections.abc import Iterator, Sequence

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from fitbrief.analyses.core.intraclass_correlation import IntraclassCorrelation, rank_columns, subsample_names
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.data.column_heuristics import hash_rows, make_hash_weights
from fitbrief.data.table import Table

# Duplicates need this fraction of repeated rows, and this multiple of the collision rate of independent
# columns.
MIN_DUPLICATE_FRACTION, MIN_COLLISION_RATIO = 0.05, 100
MAX_MEAN_GROUP_SIZE = 20  # a more frequent pattern is a category of subjects, not one subject
MIN_SUBJECTS = 10
MIN_DISTANCE_RATIO, MIN_SURPRISAL, MIN_MEDIAN_SURPRISAL = 1.5, 9, 2  # the null median surprisal is 0.7
FIXED_ATTRIBUTE_ALPHA, MAX_CHANCE_AGREEMENT = 1e-6, 1e-4
MAX_COLUMNS, MAX_KEY_COLUMNS = 200, 30
PROBE_ROW_COUNT, MAX_NEAR_DUPLICATE_ROWS = 300, 20_000


def find_connected_components(node_count: int, source_nodes: Indices, target_nodes: Indices) -> Indices:
    """Return the component index of each of `node_count` nodes, given undirected edges from `source_nodes` to
    `target_nodes`.
    """
    graph = coo_array(
        (np.ones(len(source_nodes), bool), (source_nodes, target_nodes)), shape=(node_count, node_count)
    )
    return np.asarray(connected_components(graph, directed=False)[1], np.intp)


def find_duplicate_groups(table: Table, names: Sequence[str]) -> Iterator[Indices]:
    """Yield each row's group index, once for each detector that finds plausible duplicates in the columns `names`."""
    names, row_count = subsample_names(names, MAX_COLUMNS), len(table.values)
    for detector in (_detect_exact_duplicates, _detect_fixed_attributes, _detect_near_duplicates)[
        : 0 if not names else 3 if row_count <= MAX_NEAR_DUPLICATE_ROWS else 1
    ]:
        if (groups := detector(table, names)) is None:
            continue
        group_sizes = np.bincount(groups)
        has_small_groups = len(group_sizes) >= MIN_SUBJECTS and group_sizes[groups].mean() <= max(
            MAX_MEAN_GROUP_SIZE, row_count / 1000
        )
        if has_small_groups and len(group_sizes) <= (1 - MIN_DUPLICATE_FRACTION) * row_count:
            yield groups
            if np.mean(group_sizes[groups] > 1) > 0.9:  # a less strict detector has nothing left to find
                return


def _group_identical_rows(table: Table, names: Sequence[str]) -> Indices:
    """Return a group index for each row, shared by rows whose values in `names` have the same 64-bit hash."""
    digest = np.zeros(len(table.values), np.uint64)
    for name, weight in zip(names, make_hash_weights(len(names)), strict=True):
        digest += hash_rows(table[name][:, None], weight[None])
    return np.unique(digest, return_inverse=True)[1]


def _compute_collision_rate(values: Floats) -> float:
    """Return the probability that two elements of `values`, drawn with replacement, are equal."""
    return float(np.sum((np.unique(values, return_counts=True)[1] / len(values)) ** 2))


def _detect_exact_duplicates(table: Table, names: Sequence[str]) -> Indices | None:
    """Return groups of identical rows if they are far more frequent than under independent columns; else None."""
    groups = _group_identical_rows(table, names)
    group_sizes, row_count = np.bincount(groups), len(groups)
    if len(group_sizes) > (1 - MIN_DUPLICATE_FRACTION) * row_count:
        return None
    null_collision_rate = np.prod([_compute_collision_rate(table[name]) for name in names])
    return (
        groups
        if np.sum(group_sizes * (group_sizes - 1.0)) / row_count**2
        > MIN_COLLISION_RATIO * null_collision_rate
        else None
    )


def _detect_fixed_attributes(table: Table, names: Sequence[str]) -> Indices | None:
    """Return groups of rows that share time-invariant values, such as height and birth weight; None if there
    are none.
    """
    names, row_indices = subsample_names(names, MAX_KEY_COLUMNS), np.arange(len(table.values))
    numeric_names = [
        name for name in names if not table.get_column(name).levels and not np.isnan(table[name]).any()
    ]
    value_indices = {name: np.unique(table[name], return_inverse=True)[1] for name in numeric_names}
    keys = [
        name
        for name in numeric_names
        if len(row_indices) / MAX_MEAN_GROUP_SIZE <= value_indices[name].max() + 1 <= len(row_indices) / 1.5
    ]
    if not keys:
        return None
    key, columns = (
        max(keys, key=lambda name: value_indices[name].max()),
        rank_columns(table, names, row_indices),
    )
    anova = IntraclassCorrelation.from_groups(value_indices[key], columns)
    # Exclude functions of the key, which are also similar at adjacent key values.
    high_icc_mask = (anova.icc > 0.6) & anova.has_nominal_effect(FIXED_ATTRIBUTE_ALPHA)
    # The F test is invalid for a nearly constant column, which agrees within every group by chance.
    repeat_count = len(row_indices) - (value_indices[key].max() + 1)
    high_icc_mask &= (
        np.array([_compute_collision_rate(x) for x in columns]) ** repeat_count < MAX_CHANCE_AGREEMENT
    )
    fixed_names = [
        name for name, is_fixed in zip(names, high_icc_mask & (anova.icc > 0.99), strict=True) if is_fixed
    ]
    return (
        _group_identical_rows(table, [key, *fixed_names])
        if fixed_names or high_icc_mask.mean() > 0.5
        else None
    )


def _detect_near_duplicates(table: Table, names: Sequence[str]) -> Indices | None:
    """Return groups of rows whose nearest neighbours are far closer than the next ones; None if such rows are rare.

    For random points in D dimensions, the distance to neighbour j + 1 exceeds r times that to neighbour j with
    probability r^(-jD), at any density. D is estimated from farther neighbours (Levina and Bickel, 2004).
    """
    row_count, rng = len(table.values), np.random.default_rng(0)
    max_neighbours = min(MAX_MEAN_GROUP_SIZE, row_count // 8)
    # Ties are broken at random, so that rows do not look close merely because a column has few values.
    points = np.array(
        [np.lexsort((rng.random(row_count), table[name])).argsort() for name in names], np.float32
    ).T
    points /= row_count
    points -= 0.5

    def find_neighbours(row_indices: Indices) -> tuple[Indices, Floats]:
        squared_distances = (
            (points**2).sum(axis=1)
            - 2 * points[row_indices] @ points.T
            + (points[row_indices, None] ** 2).sum(axis=2)
        )
        squared_distances[np.arange(len(row_indices)), row_indices] = np.inf
        nearest = np.argpartition(squared_distances, 3 * max_neighbours, axis=1)[:, : 3 * max_neighbours]
        nearest = np.take_along_axis(
            nearest, np.take_along_axis(squared_distances, nearest, 1).argsort(axis=1), 1
        )
        return nearest, np.log(np.maximum(np.take_along_axis(squared_distances, nearest, 1), 1e-12)) / 2

    if max_neighbours < 2 or len(names) < 3:
        return None
    log_distances = find_neighbours(make_even_indices(row_count, PROBE_ROW_COUNT))[1]
    dimensions = min(
        np.log(3) / max(np.median(log_distances[:, -1] - log_distances[:, max_neighbours - 1]), 1e-9),
        len(names),
    )
    gaps = np.diff(log_distances[:, : max_neighbours + 1])
    surprisal = gaps * np.arange(1, max_neighbours + 1) * dimensions  # -log of each gap's null probability
    # A smaller gap suffices if most rows have it at the same neighbour rank, as with equal group sizes.
    is_common_gap = (np.median(surprisal, axis=0) > MIN_MEDIAN_SURPRISAL) & (
        np.median(gaps, axis=0) > np.log(MIN_DISTANCE_RATIO) / 2
    )
    surprisal *= np.where(
        is_common_gap,
        surprisal > MIN_MEDIAN_SURPRISAL,
        (gaps > np.log(MIN_DISTANCE_RATIO)) & (surprisal > MIN_SURPRISAL),
    )
    duplicate_counts = np.where(surprisal.any(axis=1), surprisal.argmax(axis=1) + 1, 0)
    if np.mean(duplicate_counts > 0) < 2 * MIN_DUPLICATE_FRACTION:
        return None
    # The unambiguous rows set the radius that is then applied to all rows.
    unambiguous_rows = np.flatnonzero(duplicate_counts)
    inner_log_distances, outer_log_distances = (
        log_distances[unambiguous_rows, duplicate_counts[unambiguous_rows] - step] for step in (1, 0)
    )
    radius = min(
        np.quantile(inner_log_distances, 0.9) + np.log(MIN_DISTANCE_RATIO) / 2,
        np.quantile(outer_log_distances, 0.1),
    )
    pairs = []
    for row_indices in np.array_split(np.arange(row_count), -(-row_count // PROBE_ROW_COUNT)):
        nearest, log_distances = find_neighbours(row_indices)
        batch_indices, neighbour_ranks = np.nonzero(log_distances[:, :max_neighbours] <= radius)
        pairs.append([row_indices[batch_indices], nearest[batch_indices, neighbour_ranks]])
    return find_connected_components(row_count, *np.concatenate(pairs, axis=1))
