"""The grouping factors of a mixed model."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices, Record, count_distinct
from fitbrief.data.table import Table

MIN_CLUSTERS = 5  # fewer cannot estimate a variance (Gelman and Hill, 2007), nor fill five folds


class RandomFactor(Record):
    """A grouping factor. Its clusters are the distinct combinations of `columns`, of which the last names it."""

    columns: tuple[str, ...]
    slopes: tuple[str, ...] = ()  # the predictors whose effect differs between its clusters
    parent: str | None = None  # the finest other factor that it is nested in

    @property
    def name(self) -> str:
        """The last of the factor's `columns`."""
        return self.columns[-1]

    def get_cluster_indices(self, table: Table, row_indices: Indices) -> Indices:
        """Return the consecutive cluster index of each of `row_indices`."""
        return index_combinations([table[name][row_indices] for name in self.columns])


def index_combinations(columns: Sequence[Floats | Indices]) -> Indices:
    """Return each row's index among the sorted distinct combinations of `columns`."""
    indices = np.unique(columns[0], return_inverse=True)[1]
    for column in columns[1:]:
        values, codes = np.unique(column, return_inverse=True)
        indices = np.unique(indices * len(values) + codes, return_inverse=True)[1]
    return indices


def is_nested(inner: Indices, outer: Floats | Indices) -> bool:
    """Return whether `outer` is constant within each of the clusters `inner`."""
    return count_distinct(index_combinations([inner, outer])) == count_distinct(inner)
