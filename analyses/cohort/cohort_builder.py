"""The steps of cohort preparation that are common to fitting a model and to validating a given one."""

from collections.abc import Sequence
from copy import replace
from typing import Any

import numpy as np

from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.cluster_detection import Grouping
from fitbrief.analyses.cohort.exclusions import apply_exclusions
from fitbrief.analyses.cohort.follow_up_rows import coalesce_time_columns, find_later_visits
from fitbrief.analyses.cohort.grouping import resolve_grouping
from fitbrief.analyses.cohort.missing_values import count_missing_by_row
from fitbrief.analyses.cohort.random_structure import resolve_random_factors
from fitbrief.analyses.cohort.small_cells import is_grouped_by_person
from fitbrief.analyses.cohort.survey_sample import find_zero_weight_rows, read_survey_sample
from fitbrief.analyses.cohort.weights import attach_frequencies
from fitbrief.analyses.core import audit
from fitbrief.analyses.core.compatibility import check_compatibility
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.declared_roles import build_study_design
from fitbrief.analyses.core.encoder import OutcomeCoding
from fitbrief.analyses.core.frequencies import (
    count_rows,
    select_file_rows,
    select_representative_rows,
)
from fitbrief.analyses.core.name_resolution import resolve_settings
from fitbrief.analyses.core.records import Finding, Floats, Indices, count_distinct
from fitbrief.analyses.core.splits import CVStrategy
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.study_design import OUTCOME_ROLES, RoleSource
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.kinds.registry import infer_kind_name, make_kind
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MIN_ROWS = 15
LOST_ROW_FRACTION_THRESHOLD = 0.2  # rows dropped for a missing outcome or predictor


def find_complete_rows(table: Table, names: Sequence[str]) -> np.ndarray:
    """Return a mask of the rows of `table` that have a value in each of the columns `names`."""
    return np.asarray(count_missing_by_row(table, names) == 0)


def require_count(count: int, min_count: int, description: str) -> None:
    """Raise InputError if `count`, of what `description` names, is below `min_count`."""
    if count < min_count:
        if count == 1:
            description = description.replace("rows have", "row has").replace("rows are", "row is")
        raise InputError(
            f"Only {count} {description}. At least {min_count} are needed to validate a model honestly."
        )


class CohortBuilder:
    """The mutable state of cohort preparation. Each public method is one step.

    `declared_study` is `study` as it was before any detector changed it. All arrays have one element per row of
    `table`, and `row_indices` are the rows from which anything may be learned.
    """

    def __init__(self, study: Study, table: Table, declared_study: Study | None = None) -> None:
        check_compatibility(study)
        study, self.random_factors = resolve_random_factors(study, table)
        self.study, self.table, self.declared_study = study, table, declared_study or study
        self.design = build_study_design(study, table, declared_study)
        self.candidates = CandidateColumns(study, table)
        self.outcome = self.candidates.outcome
        self.role_names = [self.outcome, *self.candidates.role_names]
        self.outcome_names = self.design.get_columns(*OUTCOME_ROLES)
        coalesce_time_columns(table, study.outcome.time, study.outcome.entry)
        self.keep_mask, self.exclusions = apply_exclusions(table, study.exclude, strict=True)
        self.zero_weight_mask = find_zero_weight_rows(table, self.design, self.keep_mask)
        self.keep_mask &= ~self.zero_weight_mask
        self.row_indices: Indices = np.flatnonzero(
            self.keep_mask & find_complete_rows(table, self.role_names)
        )
        self.findings: list[Finding] = []
        self.later_visit_count = 0
        self.groups_are_people = True
        self.cv_strategy = CVStrategy()
        require_count(self.count_rows(self.row_indices), MIN_ROWS, f'rows have a value of "{self.outcome}"')

    def count_rows(self, rows: np.ndarray) -> int:
        """Return the total frequency of `rows` of `table`, which is a mask or an array of indices."""
        return count_rows(rows, self.table.frequencies)

    @property
    def frequencies(self) -> Floats | None:
        """The frequencies of `row_indices`; None for one each."""
        return select_weights(self.table.frequencies, self.row_indices)

    @property
    def representative_indices(self) -> Indices:
        """The training rows, as detectors that take no frequencies should see them."""
        return select_representative_rows(self.table, self.row_indices)

    def group_rows(self) -> None:
        """Set `grouping` and `groups`, the units that stay within one fold, and assign the subject role."""
        self.grouping = resolve_grouping(self.study, self.table, self.candidates)
        if self.random_factors and (outer := self.random_factors[0]).name == self.grouping.column:
            # The folds must keep the model's own clusters whole, so no id is taken for a placeholder.
            clusters = outer.get_cluster_indices(self.table, np.arange(len(self.table.values)))
            self.grouping = replace(self.grouping, groups=clusters, placeholder_count=0)
        self.survey = read_survey_sample(self.table, self.design, self.grouping)
        if self.survey and (self.design.get_column("psu") or not self.grouping.column):
            self.grouping = Grouping(self.survey.groups)
        self.groups = (self.survey or self.grouping).groups
        if (column := self.grouping.column) and column not in self.design.get_columns("cluster", "stratum"):
            source: RoleSource = "detected" if self.declared_study.data.group is None else "declared"
            self.design = self.design.assign_role(column, "subject", source)
            later_visits = self.find_later_visits(self.table, self.groups, self.row_indices)
            self.keep_mask[later_visits], self.later_visit_count = False, self.count_rows(later_visits)
            self.row_indices = np.setdiff1d(self.row_indices, later_visits, assume_unique=True)

    def find_later_visits(self, table: Table, groups: Indices, row_indices: Indices) -> Indices:
        """Return those of `row_indices` that only repeat a subject's survival outcome."""
        if not self.study.outcome.time:
            return row_indices[:0]
        file_rows = select_file_rows(table, row_indices)
        later_visits = find_later_visits(table, self.study.outcome.time[0], self.outcome, groups, file_rows)
        if (sources := table.source_indices) is None:
            return later_visits
        return row_indices[np.isin(sources[row_indices], sources[later_visits])]

    def encode_outcome(self) -> None:
        """Determine the outcome's kind, and set `settings`, `coding`, `kind` and `y`."""
        kind_name = infer_kind_name(self.study, self.table, self.row_indices)
        check_compatibility(self.study, kind_name)
        self.settings = replace(
            resolve_settings(self.study, self.table, kind_name),
            random_factors=self.random_factors,
            design=self.design,
        )
        self.apply_coding(
            make_kind(self.settings).encoder.fit_coding(self.study, self.table, self.row_indices)
        )

    def apply_coding(self, coding: OutcomeCoding) -> None:
        """Set `coding`, and the `settings`, `kind` and `y` that follow from it."""
        self.coding = coding
        self.settings = replace(self.settings, target=coding.target)
        self.kind = make_kind(self.settings)
        self.y = coding.encode(self.table, self.outcome)

    def has_people_as_groups(self) -> bool:
        """Return whether each of `groups` is one person, rather than a centre or a PSU."""
        if self.design.get_column("psu"):
            return False
        groups = self.groups[self.row_indices]
        if count_distinct(groups) == len(groups):
            return True
        return is_grouped_by_person(groups, self.grouping.column, self.count_rows(self.row_indices))

    def get_people(self) -> Indices:
        """Return the person index of each of `row_indices`, which the disclosure check counts."""
        return self.groups[self.row_indices] if self.groups_are_people else self.row_indices

    def make_dataset(self, row_indices: Indices, names: Sequence[str]) -> Dataset:
        """Return the dataset of `row_indices`, with the predictors `names`."""
        offsets = tuple(filter(None, [self.coding.target.exposure, self.coding.target.strata]))
        data = Dataset(
            select_subtable(self.table, row_indices, [*names, *offsets]),
            self.y[row_indices],
            self.groups[row_indices],
            self.cv_strategy,
            self.kind.encoder.compute_null_residuals,
            offsets,
            self.groups_are_people,
            self.design,
            select_subtable(self.table, row_indices, self.role_names),
            sample_weight=self.survey.select_weights(row_indices) if self.survey else None,
            survey=replace(self.survey.design, psus_are_people=self.groups_are_people)
            if self.survey
            else None,
        )
        return attach_frequencies(data, self.table, row_indices)

    def make_audit(
        self, files: dict[str, audit.File], labelled_names: Sequence[str], **fields: Any
    ) -> audit.Audit:
        """Return the audit record with `fields`, and the labels and units of the columns `labelled_names`."""
        columns = [self.table.get_column(name) for name in (self.outcome, *labelled_names)]
        design = self.design
        for conversion in self.table.conversions:
            if conversion.code == "weighted":  # that column is no longer in the table
                design = design.assign_role(conversion.column, "weight", "declared")
        return audit.Audit(
            rows_read=self.count_rows(np.arange(len(self.keep_mask))),
            files=files,
            sheet=self.table.sheet,
            labels={column.name: column.label for column in columns if column.label},
            units={column.name: column.unit for column in columns if column.unit},
            outcome=self.outcome,
            events=self.coding.events,
            non_events=self.coding.non_events,
            target=self.settings.target,
            design=design,
            exclusions=self.exclusions,
            rows_later_visits=self.later_visit_count,
            group=self.grouping.column,
            group_found=self.design.is_detected("subject"),
            subject_count=self.make_dataset(self.row_indices, ()).subject_count,
            event_count=self.kind.encoder.count_events(self.y[self.row_indices], self.frequencies),
            placeholders=self.grouping.placeholder_count,
            survey=self.survey.summarise(self.row_indices, int(self.zero_weight_mask.sum()))
            if self.survey
            else None,
            **fields,
        )
