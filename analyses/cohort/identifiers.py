"""Detection of columns that identify rows, subjects or centres. Values decide; column names resolve ambiguous cases."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from fitbrief.analyses.core.intraclass_correlation import (
    IntraclassCorrelation,
    compute_correlation,
    compute_fractional_ranks,
    count_runs,
    is_sorted,
    rank_columns,
    subsample_names,
)
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.data.column_heuristics import ROW_NAME, SUBJECT_NAME, has_id_name, tokenise_name
from fitbrief.data.table import Table

MIN_ID_VALUES, MIN_GROUP_COUNT, HIGH_CARDINALITY = 5, 8, 15  # counts of distinct values
MAX_ROWS_PER_SUBJECT, MIN_ROWS_PER_LEVEL = 7, 20  # mean rows per distinct value
HIGH_ICC, VERY_HIGH_ICC = 0.5, 0.85  # the typical intraclass correlation of the other columns
ID_ALPHA = 1e-6
MIN_TREND_Z, MIN_SIZE_TREND_Z = 4, 2.5  # standard errors
MIN_SIZE_TREND = 0.5  # a rank correlation; centres that are numbered by region have a weaker one
YEAR_RANGE = (1700, 2030)
MIN_CODE_DIGITS = 5
FULL_NAME_PATTERN = re.compile(r"[^\W\da-z_]\S+,? [^\W\da-z_]")  # two words with capitals
# A placeholder is this many times commoner than any real id.
PLACEHOLDER_RATIO, MAX_PLACEHOLDERS = 10, 3
MAX_ROWS, MAX_COMPARISON_COLUMNS, MAX_NUMERIC_COLUMNS = 20_000, 30, 200

IdentifierRole = Literal["id", "row_number"]


def count_placeholders(counts: Indices) -> int:
    """Return how many of the most frequent values are placeholders for a missing id, given `counts` in
    descending order.

    A placeholder is at least PLACEHOLDER_RATIO times as frequent as every real id.
    """
    for k in range(min(MAX_PLACEHOLDERS, len(counts) - 10), 0, -1):
        if counts[k - 1] >= PLACEHOLDER_RATIO * counts[k]:
            return k
    return 0


class Partition:
    """The partition of the rows by the values of column `name`, with statistics of the other columns across
    its groups.
    """

    def __init__(self, table: Table, name: str, outcome: str, other_names: Sequence[str]) -> None:
        self.table, self.name, self.outcome = table, name, outcome
        self.other_names = subsample_names(
            [other for other in other_names if other != name], MAX_COMPARISON_COLUMNS
        )
        self.x = table[name]
        values, counts = np.unique(self.x[~np.isnan(self.x)], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        id_indices = np.sort(order[count_placeholders(counts[order]) :])
        self.values, self.counts, self.has_no_placeholders = (
            values[id_indices],
            counts[id_indices],
            len(id_indices) == len(values),
        )
        self.group_count, self.mean_group_size = (
            len(id_indices),
            float(self.counts.mean()) if len(id_indices) else 0.0,
        )

    @cached_property
    def row_indices(self) -> Indices:
        """The rows of complete groups, from the lowest value, up to about MAX_ROWS."""
        group_limit = max(int(np.cumsum(self.counts).searchsorted(MAX_ROWS)), 2 * HIGH_CARDINALITY)
        return np.flatnonzero(np.isin(self.x, self.values[:group_limit]))

    @cached_property
    def groups(self) -> Indices:
        """The index into `values` of each row in `row_indices`."""
        return self.values.searchsorted(self.x[self.row_indices])

    @cached_property
    def intraclass_correlation(self) -> IntraclassCorrelation:
        """The intraclass correlations of the other columns, followed by that of the outcome."""
        return IntraclassCorrelation.from_groups(
            self.groups, rank_columns(self.table, [*self.other_names, self.outcome], self.row_indices)
        )

    @property
    def has_high_icc(self) -> bool:
        """Whether the other columns' mean intraclass correlation is at least HIGH_ICC, as for a subject but
        not a town.
        """
        return bool(self.other_names and self.intraclass_correlation.icc[:-1].mean() >= HIGH_ICC)

    @property
    def has_near_duplicate_rows(self) -> bool:
        """Whether groups are contiguous, and nearly every other column has an intraclass correlation of
        VERY_HIGH_ICC.
        """
        # Sorted columns are excluded: they have a high ICC in any contiguous groups.
        icc_values = self.intraclass_correlation.icc[:-1][
            np.array([not is_sorted(self.table[n]) for n in self.other_names], bool)
        ]
        return (
            len(icc_values) > 2 and bool(np.quantile(icc_values, 0.2) >= VERY_HIGH_ICC) and self.is_contiguous
        )

    @property
    def is_factor_attribute(self) -> bool:
        """Whether a categorical column induces almost the same partition, as a town's name does for its population."""
        labels = (
            self.table[name][self.row_indices]
            for name in self.other_names
            if self.table.get_column(name).levels
        )
        label_codes = (np.unique(x, return_inverse=True)[1] for x in labels)
        group_count = self.groups.max() + 1
        return any(
            len(np.unique(codes * group_count + self.groups)) == codes.max() + 1 <= 1.2 * group_count
            for codes in label_codes
        )

    @property
    def has_visits(self) -> bool:
        """Whether another numeric column is a visit index: its values recur across groups, but never within one."""
        for other in self.other_names:
            x = self.table[other][self.row_indices]
            if self.table.get_column(other).levels or len(values := np.unique(x)) > 2 * self.mean_group_size:
                continue
            # A group with more rows than there are values must repeat one.
            if np.bincount(self.groups).max(initial=0) <= len(values) and (
                len(np.unique(self.groups * len(values) + values.searchsorted(x))) == len(x)
            ):
                return True
        return False

    @property
    def is_contiguous(self) -> bool:
        """Whether each group's rows are adjacent, allowing 10% more runs than groups."""
        return count_runs(self.x[self.row_indices]) <= 1.1 * int(self.groups.max() + 1)

    @property
    def is_consecutive(self) -> bool:
        """Whether the values cover at least 80% of the integers in their range."""
        return bool(self.group_count >= 0.8 * (np.ptp(self.values) + 1))

    @property
    def is_heaped(self) -> bool:
        """Whether a few values hold most rows: Kish's effective number of groups is below MIN_GROUP_COUNT."""
        counts = self.counts.astype(float)
        return bool(counts.sum() ** 2 < MIN_GROUP_COUNT * (counts @ counts))

    @property
    def has_size_trend(self) -> bool:
        """Whether the groups' sizes rise or fall with their values, as a quantity's do even if it is heaped on
        round numbers.
        """
        size_ranks = compute_fractional_ranks(self.counts.astype(float))
        correlation = compute_correlation(np.arange(self.group_count, dtype=float), size_ranks)
        return abs(correlation) > max(MIN_SIZE_TREND, MIN_SIZE_TREND_Z / math.sqrt(self.group_count))

    @property
    def has_trend(self) -> bool:
        """Whether the groups' mean outcome rank has a significant linear trend in the order of their values."""
        return self.compute_trend_z(self.outcome) > MIN_TREND_Z

    def compute_trend_z(self, name: str) -> float:
        """Return the absolute z statistic for a linear trend in the groups' mean ranks of the column `name`."""
        ranks = compute_fractional_ranks(self.table[name][self.row_indices])
        means = np.bincount(self.groups, ranks) / np.bincount(self.groups)
        return abs(compute_correlation(np.arange(len(means), dtype=float), means)) * math.sqrt(len(means))


def find_identifiers(table: Table, names: Sequence[str], outcome: str) -> dict[str, IdentifierRole]:
    """Return the role, "id" or "row_number", of each of the columns `names` that is detected as an identifier."""
    roles: dict[str, IdentifierRole] = {}
    integer_partitions = []
    for k, name in enumerate(names):
        column = table.get_column(name)
        if len(column.levels) >= MIN_ID_VALUES and _is_label_identifier(
            Partition(table, name, outcome, names)
        ):
            roles[name] = "id"
        elif (
            column.kind == "number"
            and k < MAX_NUMERIC_COLUMNS
            and not (table[name] > np.floor(table[name])).any()
        ):
            integer_partitions.append(Partition(table, name, outcome, names))
    # Highest cardinality first, so that a subject's age is not taken for a second id.
    for partition in sorted(
        (partition for partition in integer_partitions if partition.group_count >= MIN_ID_VALUES),
        key=lambda partition: -partition.group_count,
    ):
        if (
            role := _classify_unique_integers(partition)
            if partition.mean_group_size < 1.05
            else _classify_repeated_integers(partition, roles)
        ):
            roles[partition.name] = role
    return {name: roles[name] for name in names if name in roles}


def _is_label_identifier(partition: Partition) -> bool:
    """Return whether a categorical column identifies subjects, judging by its name, labels and group sizes."""
    levels = subsample_names(partition.table.get_column(partition.name).levels, 20)
    is_numbered = len({re.sub(r"\d+", "0", level) for level in levels}) <= len(levels) / 4
    if partition.group_count < MIN_ID_VALUES or (
        not partition.has_no_placeholders and partition.group_count < HIGH_CARDINALITY
    ):  # or one common level and rare ones
        return False
    if partition.mean_group_size < 1.5:
        return True
    # A few unnumbered labels in a column named "animal" or "subject" are categories, not individuals.
    if SUBJECT_NAME.match(tokenise_name(partition.name)):
        return is_numbered or partition.group_count >= 10
    if partition.group_count < HIGH_CARDINALITY:
        return partition.group_count >= MIN_GROUP_COUNT and (
            partition.has_near_duplicate_rows
            or is_numbered + partition.has_high_icc + partition.has_visits >= 2
        )
    is_personal = (
        has_id_name(partition.name)
        or np.mean([bool(FULL_NAME_PATTERN.match(level)) for level in levels]) > 0.8
    )
    has_small_groups = partition.mean_group_size < (
        MIN_ROWS_PER_LEVEL if is_personal or partition.is_contiguous else MAX_ROWS_PER_SUBJECT
    )
    # A factor's rare levels make its mean group small, though most rows are in a few large ones.
    return (has_small_groups and not partition.is_heaped) or partition.has_high_icc or partition.has_visits


def _classify_unique_integers(partition: Partition) -> IdentifierRole | None:
    """Return the role of a column of distinct integers, or None if it is a quantity, such as days with an
    outcome trend.
    """
    x, name_tokens, is_first_column = (
        partition.x,
        tokenise_name(partition.name),
        partition.table.get_column_index(partition.name) == 0,
    )
    is_row_counter = partition.is_consecutive and is_sorted(x) and partition.values[0] <= 1
    if ROW_NAME.match(name_tokens) and (is_first_column or is_row_counter):
        return "row_number"
    if has_id_name(partition.name):
        # Ids are often assigned in outcome order, but an integer measurement would have ties.
        return (
            "id"
            if partition.mean_group_size == 1
            or is_sorted(x)
            or partition.is_consecutive
            or not partition.has_trend
            else None
        )
    if (
        partition.group_count < 10
        or _is_year_range(partition.values)
        or not (partition.is_consecutive or (is_first_column and is_sorted(x)))
    ):
        return None
    # If the file is sorted by another column, that column explains the outcome's trend.
    keys = [
        partition.table[name]
        for name in (partition.outcome, *partition.other_names)
        if partition.table.get_column(name).kind != "date"
    ]
    is_sorted_by_key = is_sorted(x) and any(
        is_sorted(key) or count_runs(key) < len(x) / MIN_ROWS_PER_LEVEL for key in keys
    )
    if partition.has_trend and not (is_sorted_by_key and partition.is_consecutive):
        return None
    is_serial = partition.is_consecutive and (
        partition.values[0] % 100 <= 1 if is_sorted(x) else is_first_column
    )  # and not just ranks
    return (
        "row_number" if is_row_counter else "id" if is_serial or _has_code_format(partition.values) else None
    )


def _classify_repeated_integers(
    partition: Partition, roles: dict[str, IdentifierRole]
) -> IdentifierRole | None:
    """Return "id" for a column of repeated integers whose groups differ but whose order is uninformative; else None."""
    if SUBJECT_NAME.match(tokenise_name(partition.name)):
        return "id"
    if has_id_name(partition.name) and (
        partition.group_count >= HIGH_CARDINALITY or partition.mean_group_size < MIN_ID_VALUES
    ):
        return (
            None if partition.has_trend and not (partition.is_contiguous or partition.has_high_icc) else "id"
        )
    if partition.group_count < MIN_GROUP_COUNT or _is_year_range(partition.values):
        return None
    counts = partition.counts.astype(float)
    has_smooth_histogram = compute_correlation(counts[1:], counts[:-1]) > 0.5  # as a quantity's histogram is
    is_serial = partition.is_consecutive and partition.values[0] % 100 <= 1
    is_listed_in_order = partition.is_contiguous and (
        is_sorted(partition.x) or (not roles and partition.table.get_column_index(partition.name) == 0)
    )
    if has_smooth_histogram and partition.counts.max() > 3 * np.median(counts):
        return None
    if not (
        is_listed_in_order
        or (not has_smooth_histogram and not roles and (is_serial or _has_code_format(partition.values)))
    ):
        return None
    if not is_listed_in_order and (
        partition.is_heaped or partition.has_size_trend or partition.is_factor_attribute
    ):
        return None
    has_visit_index = partition.is_contiguous and partition.has_visits
    if partition.group_count < HIGH_CARDINALITY and not (partition.has_high_icc or has_visit_index):
        return None
    return (
        "id"
        if partition.intraclass_correlation.has_nominal_effect(1e-3 if has_visit_index else ID_ALPHA).any()
        else None
    )


def _is_year_range(values: Floats) -> bool:
    return bool(YEAR_RANGE[0] <= values[0] and values[-1] <= YEAR_RANGE[1])


def _has_code_format(values: Floats) -> bool:
    """Return whether sorted `values` are positive, of one length of at least MIN_CODE_DIGITS, and mostly unrounded."""
    digit_counts = {len(str(int(value))) for value in values[[0, -1]]}
    return bool(
        len(digit_counts) == 1
        and min(digit_counts) >= MIN_CODE_DIGITS
        and values[0] > 0
        and np.mean(values % 10 == 0) < 0.5
    )
