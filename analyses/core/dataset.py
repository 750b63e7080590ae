"""The analysis dataset: candidate predictors, encoded outcome and cluster indices."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from fitbrief.analyses.core.frequencies import count_rows, sample_rows
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.splits import (
    MAX_FOLD_ROWS,
    CVSplits,
    CVStrategy,
    RowSample,
    Split,
    assign_folds,
    compute_max_training_rows,
    generate_bootstrap_samples,
)
from fitbrief.analyses.core.study_design import StudyDesign
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.data.table import Table

LARGE_ROW_COUNT, LARGE_CELL_COUNT = 1000, 100_000
MIN_ASYMPTOTIC_CLUSTERS = 50  # Cameron and Miller (2015)


def select_subtable(table: Table, row_indices: Indices, names: Sequence[str]) -> Table:
    """Return the column-major subtable of `row_indices` and the columns `names`, with their detection limits.

    The result is a view if it has all rows and a contiguous block of over half of the columns; otherwise a copy.
    """
    column_indices = np.array([table.get_column_index(name) for name in names], np.intp)
    columns = tuple(table.columns[j] for j in column_indices.tolist())
    limits = {c.name: table.limits[c.name][row_indices] for c in columns if c.name in table.limits}
    can_use_view = np.array_equal(row_indices, np.arange(len(table.values))) and 2 * len(
        column_indices
    ) > len(table.columns)
    if can_use_view and (np.diff(column_indices) == 1).all():
        return Table(table.values[:, column_indices[0] : column_indices[-1] + 1], columns, limits)
    return Table(table.values.T[np.ix_(column_indices, row_indices)].T, columns, limits)


def add_leading_axis(y: Floats, frequencies: Floats | None = None) -> Floats:
    """Return `y` with shape (1, row_count): the default null residual function."""
    return y[None]


@dataclass(frozen=True)
class Dataset:
    """Candidate predictors, encoded outcome `y`, and each row's cluster index in `groups`.

    Under frequency weights a row stands for several identical ones. `len` is then only the arrays' length, and
    `row_count` and `count_rows` give the sizes that statistics use.
    """

    table: Table  # the candidate predictors, as read
    y: Floats  # shape (row_count,) or (row_count, k), as the kind encodes it
    groups: Indices
    cv_strategy: CVStrategy = field(default_factory=CVStrategy)
    null_residual_function: Callable[[Floats, Floats | None], Floats] = add_leading_axis  # the encoder's
    offsets: tuple[str, ...] = ()  # the table's last columns: needed for prediction, but not candidates
    groups_are_people: bool = True  # false for centres and periods, in which each row is taken for a person
    design: StudyDesign = field(default_factory=StudyDesign)
    role_table: Table | None = None  # the columns of the design's roles, except the subject
    sample_weight: Floats | None = None  # positive weights that sum to `row_count`; None for 1 each
    survey: SurveyDesign | None = None  # if set, `groups` are its PSUs
    has_frequencies: bool = False  # `sample_weight` counts identical rows, and is no sampling weight
    fold_indices: Indices | None = None  # set if a row's independent subjects were divided among the folds

    def __len__(self) -> int:
        return len(self.y)

    @property
    def row_indices(self) -> Indices:
        return np.arange(len(self.y))

    @property
    def nbytes(self) -> int:
        return self.table.values.nbytes

    @property
    def frequencies(self) -> Floats | None:
        """The number of identical rows that each row stands for; None for one each."""
        return self.sample_weight if self.has_frequencies else None

    @cached_property
    def row_count(self) -> int:
        return self.count_rows(self.row_indices)

    def count_rows(self, rows: np.ndarray) -> int:
        """Return the total frequency of `rows`, which is a mask or an array of indices."""
        return count_rows(rows, self.frequencies)

    def sample_rows(self, max_count: int) -> Indices:
        """Return at most `max_count` evenly spaced row indices, in which rows repeat in proportion to `frequencies`."""
        return sample_rows(self.row_indices, self.frequencies, max_count)

    @cached_property
    def sample_indices(self) -> Indices:
        """The rows of `sample`."""
        return self.sample_rows(MAX_FOLD_ROWS)

    @property
    def representative_indices(self) -> Indices:
        """Rows whose unweighted distribution is that of the data: all, or `sample_indices` under frequencies."""
        return self.sample_indices if self.has_frequencies else self.row_indices

    @property
    def sample(self) -> Dataset:
        """At most MAX_FOLD_ROWS rows without frequencies, for summaries and for methods that take no frequencies."""
        return self.select_copies(self.sample_indices)

    def select_copies(self, row_indices: Indices) -> Dataset:
        """Return the dataset in which each of the sorted `row_indices`, which may repeat, has a frequency of 1."""
        if not self.has_frequencies:
            return self if len(row_indices) == len(self) else self.select_rows(row_indices)
        copies = self.select_rows(row_indices)
        groups = copies.groups if self.has_clusters else copies.row_indices
        return replace(copies, groups=groups, sample_weight=None, has_frequencies=False, fold_indices=None)

    def compute_null_residuals(self, row_indices: Indices, frequencies: Floats | None = None) -> Floats:
        """Return the null model's score residuals, computed from the outcomes of `row_indices` alone.

        Each counts once, or by `frequencies`. The shape is (component_count, len(row_indices)). Columns are tested
        for association against these.
        """
        return self.null_residual_function(self.y[row_indices], frequencies)

    @property
    def null_residuals(self) -> Floats:
        """The null model's score residuals of all rows."""
        return self.compute_null_residuals(self.row_indices, self.frequencies)

    @property
    def candidate_values(self) -> Floats:
        """The (row_count, candidate_count) values, without the offset columns."""
        return self.table.values[:, : len(self.names)]

    @property
    def person_indices(self) -> Indices:
        """Each row's person index, which the disclosure check counts."""
        return self.groups if self.groups_are_people else self.row_indices

    def count_people(self, rows: np.ndarray) -> int:
        """Return the number of people in `rows`, which is a mask or an array of indices."""
        has_repeated_people = self.groups_are_people and self.has_clusters
        return count_distinct(self.groups[rows]) if has_repeated_people else self.count_rows(rows)

    @cached_property
    def has_clusters(self) -> bool:
        """Whether rows share `groups`."""
        return count_distinct(self.groups) < len(self)

    @cached_property
    def subject_count(self) -> int:
        """The number of independent units of resampling: the clusters, or else `row_count`."""
        return count_distinct(self.groups) if self.has_clusters else self.row_count

    @cached_property
    def names(self) -> list[str]:
        """The names of the predictor columns, without the offsets."""
        return [column.name for column in self.table.columns if column.name not in self.offsets]

    @cached_property
    def factors(self) -> list[str]:
        """The names of the categorical columns."""
        return [column.name for column in self.table.columns if column.kind == "label"]

    @cached_property
    def parameter_count(self) -> int:
        """The number of coefficients that the candidates need, excluding splines, interactions and the intercept."""
        levels = (np.unique(self.table[name]) for name in self.factors)
        return len(self.names) + sum(int(np.isfinite(distinct_codes).sum()) - 2 for distinct_codes in levels)

    @property
    def is_high_dimensional(self) -> bool:
        """Whether there are at least as many parameters as subjects (as rows, for a time series or a survey)."""
        counts_rows = self.cv_strategy.is_time_series or self.survey
        return self.parameter_count >= (self.row_count if counts_rows else self.subject_count)

    @property
    def is_large(self) -> bool:
        """Whether searches end once they stop improving, and bootstrap samples reuse the final model's tuning."""
        return self.row_count >= LARGE_ROW_COUNT or self.row_count * self.parameter_count > LARGE_CELL_COUNT

    @property
    def is_small_sample(self) -> bool:
        """Whether the data are high-dimensional, or have too few clusters for asymptotic cluster-robust inference."""
        if self.survey:  # its degrees of freedom allow for few PSUs
            return self.is_high_dimensional
        return self.is_high_dimensional or self.subject_count < min(
            MIN_ASYMPTOTIC_CLUSTERS, self.row_count // 2 + 1
        )

    def select_rows(self, row_indices: Indices) -> Dataset:
        """Return the dataset of `row_indices`, in that order. `cv_strategy` is unchanged."""

        def select_table_rows(table: Table) -> Table:
            return select_subtable(table, row_indices, [column.name for column in table.columns])

        return replace(
            self,
            table=select_table_rows(self.table),
            y=self.y[row_indices],
            groups=self.groups[row_indices],
            role_table=self.role_table and select_table_rows(self.role_table),
            sample_weight=self.get_sample_weight(row_indices),
            fold_indices=None if self.fold_indices is None else self.fold_indices[row_indices],
        )

    def get_sample_weight(self, row_indices: Indices, frequencies: Indices | None = None) -> Floats | None:
        """Return the weights of `row_indices`, or None for 1 each. They sum to those rows' total frequency.

        `frequencies`, such as a bootstrap sample's, replace the dataset's own.
        """
        if self.sample_weight is None or self.has_frequencies:
            return (
                select_weights(self.frequencies, row_indices)
                if frequencies is None
                else frequencies.astype(float)
            )
        weights = self.sample_weight[row_indices]
        weights = weights / np.average(weights, weights=frequencies)
        return np.asarray(weights if frequencies is None else weights * frequencies)

    def make_outer_splits(self, strata: Floats | None, parameter_count: int, seed: int) -> CVSplits:
        """Return the splits of `cv_strategy` for performance estimation."""
        if not self.has_frequencies or self.cv_strategy.has_heterogeneous_folds:
            return self.cv_strategy.make_outer_splits(self.groups, strata, parameter_count, seed)
        return self._split_weighted_rows(self.row_indices, strata, parameter_count, seed)

    def make_inner_splits(self, row_indices: Indices, strata: Floats | None, seed: int) -> list[Split]:
        """Return the splits of `cv_strategy` for tuning, as indices into `row_indices`."""
        if not self.has_frequencies:
            return self.cv_strategy.make_inner_splits(
                self.groups[row_indices], strata, self.parameter_count, seed
            )
        return self._split_weighted_rows(row_indices, strata, self.parameter_count, seed).splits

    def _split_weighted_rows(
        self, row_indices: Indices, strata: Floats | None, parameter_count: int, seed: int
    ) -> CVSplits:
        """Return one repeat of random splits: by whole clusters, or by the `fold_indices` that `row_indices` have."""
        rng = np.random.default_rng(seed)
        folds = (
            assign_folds(self.groups[row_indices], strata, rng, self.get_sample_weight(row_indices))
            if self.fold_indices is None
            else self.fold_indices[row_indices]
        )
        return CVSplits.from_folds(folds[None], compute_max_training_rows(parameter_count, strata), rng)

    def draw_bootstrap_samples(
        self, row_indices: Indices, sample_count: int, seed: int
    ) -> tuple[Dataset, list[RowSample]]:
        """Return the dataset to fit, and `sample_count` bootstrap samples of the groups in `row_indices`.

        A survey is resampled within strata, and its dataset has the rescaled weights that such samples need.
        """
        if self.frequencies is not None and not self.has_clusters:
            subject_count, rng = self.count_rows(row_indices), np.random.default_rng([seed, 1])
            draws = rng.multinomial(
                subject_count, self.frequencies[row_indices] / subject_count, sample_count
            )
            return self, [RowSample(row_indices[counts > 0], counts[counts > 0]) for counts in draws]
        generate_samples = (
            self.survey.generate_bootstrap_samples if self.survey else generate_bootstrap_samples
        )
        samples = [
            RowSample(row_indices[indices], draw_counts)
            for indices, draw_counts in generate_samples(self.groups[row_indices], sample_count, seed)
        ]
        if (frequencies := self.frequencies) is not None:  # a drawn cluster brings all its rows' subjects
            samples = [
                RowSample(rows, (frequencies[rows] * draw_counts).astype(np.intp))
                for rows, draw_counts in samples
                if draw_counts is not None
            ]
        if not self.survey or self.sample_weight is None:
            return self, samples
        weights = self.survey.compute_bootstrap_factors(self.groups) * self.sample_weight
        return replace(self, sample_weight=weights / weights.mean()), samples

    def select_columns(self, names: Sequence[str]) -> Dataset:
        """Return the dataset restricted to the predictors `names` and the offset columns."""
        return replace(self, table=select_subtable(self.table, self.row_indices, [*names, *self.offsets]))
