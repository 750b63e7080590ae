"""The steps of cohort preparation that only fitting needs: the split, the exclusions and the datasets."""

from collections.abc import Callable, Sequence
from copy import replace

import numpy as np

from fitbrief.analyses.cohort.audit_entries import (
    compute_repeat_agreement,
    make_outcome_profile,
    redact_example,
)
from fitbrief.analyses.cohort.candidates import CandidateColumns
from fitbrief.analyses.cohort.censoring import find_possible_time
from fitbrief.analyses.cohort.censoring_model import FollowUpSample
from fitbrief.analyses.cohort.cluster_detection import Grouping, group_by_column
from fitbrief.analyses.cohort.cohort_builder import CohortBuilder, find_complete_rows, require_count
from fitbrief.analyses.cohort.exclusions import apply_exclusions
from fitbrief.analyses.cohort.follow_up_columns import check_censoring_model
from fitbrief.analyses.cohort.follow_up_rows import coalesce_time_columns
from fitbrief.analyses.cohort.matched_sets import exclude_matching_variables
from fitbrief.analyses.cohort.missing_values import (
    can_drop_incomplete_rows,
    count_missing_by_row,
    fill_within_subjects,
)
from fitbrief.analyses.cohort.serial_correlation import TimeOrder, detect_time_order, split_by_time
from fitbrief.analyses.cohort.size_checks import check_cohort_size, check_design_memory
from fitbrief.analyses.cohort.small_cells import (
    check_outcome_varies,
    find_rare_outcome_levels,
    pool_rare_levels,
    suppress_rare_outcome_levels,
)
from fitbrief.analyses.cohort.survey_sample import find_zero_weight_rows, read_survey_sample
from fitbrief.analyses.cohort.survival_layout import replace_outcome
from fitbrief.analyses.cohort.time_columns import check_no_interval
from fitbrief.analyses.cohort.value_anomalies import (
    mask_missing_codes,
    merge_anomaly_findings,
    remove_anomalous_values,
)
from fitbrief.analyses.cohort.weights import attach_frequencies
from fitbrief.analyses.core import audit
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.encoder import is_observed
from fitbrief.analyses.core.frequencies import count_rows, sum_rows
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Finding, Floats, Indices, caution, count_distinct
from fitbrief.analyses.core.splits import HOLDOUT_FOLD, CVStrategy, RollingOriginStrategy, split_holdout
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.kinds.classification.outcome_encoding import read_binary_coding
from fitbrief.analyses.kinds.matched.outcome_encoding import find_informative_rows
from fitbrief.analyses.kinds.registry import infer_kind_name
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.table import Column, Table

MIN_TEST_ROWS = 5
DESIGN_EFFECT_THRESHOLD = 1.1


class TrainingCohortBuilder(CohortBuilder):
    """The steps that prepare a cohort for fitting. After `split_rows`, `row_indices` are the training rows."""

    is_effect_report = False

    def split_rows(self) -> None:
        """Fill the columns that are recorded once per subject, and set the hold-out rows aside."""
        study, table, candidates = self.study, self.table, self.candidates
        self.filled_names = (
            fill_within_subjects(table, candidates.names, self.groups, self.outcome_names)
            if self.grouping.column and not study.outcome.has_matched_sets
            else []
        )
        candidates.exclude_unobserved(table, self.row_indices)
        is_unordered = (
            self.survey
            or self.grouping.column
            or study.data.group is False
            or study.outcome.time
            or study.data.weights
        )
        self.time_order = None if is_unordered else _detect_time_series(table, candidates, self.keep_mask)
        if self.time_order:
            self.cv_strategy = RollingOriginStrategy()
            self.row_indices, self.holdout_indices, self.groups = split_by_time(
                self.time_order.times, self.row_indices, study.analysis.holdout
            )
        elif table.fold_indices is not None and not self.grouping.column:
            is_held_out = table.fold_indices[self.row_indices] == HOLDOUT_FOLD
            self.row_indices, self.holdout_indices = (
                self.row_indices[~is_held_out],
                self.row_indices[is_held_out],
            )
        else:
            parts = split_holdout(
                self.groups[self.row_indices], study.analysis.holdout, study.analysis.seed, self.frequencies
            )
            self.row_indices, self.holdout_indices = (self.row_indices[part] for part in parts)

    def remove_anomalies(self) -> None:
        """Replace missing-value codes and impossible values by NaN, as judged on the training rows."""
        as_typed = resolve_column_names(self.table, self.study.predictors.as_typed)
        numeric_names = [
            name
            for name in (*self.outcome_names, *self.candidates.names)
            if not self.table.get_column(name).levels and name not in as_typed
        ]
        unchanged_names = numeric_names if self.study.analysis.prespecified else self.outcome_names
        self.table, self.anomaly_findings = remove_anomalous_values(
            self.table, numeric_names, self.outcome, self.row_indices, unchanged_names
        )
        self.row_indices = self.row_indices[find_complete_rows(self.table, self.role_names)[self.row_indices]]

    def detect_follow_up(self) -> tuple[Study, Finding] | None:
        """Return the survival study and its finding, if the outcome is half of a (time, status) pair."""
        study, table, rows = self.study, self.table, self.row_indices
        kind_name = infer_kind_name(study, table, rows)
        pair = self.candidates.detect_follow_up(
            table, self.representative_indices, _encode_time_or_status(study, table, rows), kind_name
        )
        if pair is None:
            if kind_name == "classification" and not study.outcome.kind:
                event = _encode_time_or_status(study, table, rows)
                check_no_interval(table, self.candidates.list_undeclared_names(), self.outcome, event)
            return None
        finding = caution(
            "follow_up", time=pair.time, status=pair.status, named=self.outcome, otherwise=kind_name
        )
        return replace_outcome(study, column=pair.status, time=pair.time), finding

    def exclude_columns(self, trusted_columns: Sequence[str]) -> None:
        """Drop the rows without an outcome, and exclude other outcomes, leaks and mostly missing columns."""
        self._keep_rows(is_observed(self.y))
        table, rows, candidates = self.table, self.representative_indices, self.candidates
        self._check_size()
        if follow_up := self._make_follow_up_sample():
            candidates.exclude_follow_up_columns(follow_up)
        candidates.exclude_leaks(table, rows, self.y, self.kind, trusted_columns, self.time_order is not None)
        candidates.exclude_sparse_columns(table, rows, trusted_columns)
        if self.coding.target.strata:
            candidates.exclude_constant_within_strata(table, rows, self.coding.target.strata)
        candidates.check_remaining()
        if follow_up and not self.coding.target.subject:  # the end of an interval is no censoring
            self.findings += check_censoring_model(follow_up, candidates.names, candidates.protected_names)
        if self.coding.target.matched_set:
            exclude_matching_variables(self)
        used_names = {*self.outcome_names, *candidates.names}
        self.findings += candidates.findings
        self.findings += merge_anomaly_findings(
            [f for f in self.anomaly_findings if f.evidence["column"] in used_names]
        )

    def check_dependence(self) -> None:
        """Record a caution if the rows are a time series, or depend on each other within detected groups."""
        if order := self.time_order:
            self.findings.append(caution("time_order", column=order.column, correlation=order.correlation))
        elif self.study.data.group is None and not (
            self.later_visit_count or self.survey or self.coding.target.subject
        ):
            observed_mask, null_residuals = is_observed(self.y), np.full(len(self.y), np.nan)
            null_residuals[observed_mask] = self.kind.encoder.compute_null_residuals(self.y[observed_mask])[0]
            if self.grouping.compute_design_effect(null_residuals) > DESIGN_EFFECT_THRESHOLD:
                self.findings.append(caution("dependent_rows"))

    def handle_missing_values(self) -> None:
        """Set `imputes`, and drop the rows with a missing predictor if it is false."""
        self.missing_counts = count_missing_by_row(self.table, self.candidates.names)
        rule, rows = self.settings.predictors.missing, self.representative_indices
        is_matched = bool(self.coding.target.matched_set)  # imputed values would ignore the sets
        self.imputes = rule == "impute" or (
            rule == "auto"
            and not is_matched
            and not can_drop_incomplete_rows(
                self.missing_counts[rows] > 0, self.kind.encoder.compute_null_residuals(self.y[rows])[0]
            )
        )
        self.rows_with_outcome = self.count_rows(self.row_indices) + self.count_rows(self.holdout_indices)
        if not self.imputes:
            self._keep_rows(self.missing_counts == 0)
            if is_matched:
                self.row_indices, self.holdout_indices = (
                    rows[find_informative_rows(self.y[rows])]
                    for rows in (self.row_indices, self.holdout_indices)
                )
            self._check_size()

    def protect_small_cells(self) -> None:
        """Suppress, exclude or pool the outcome levels, columns and factor levels of one or two people."""
        table, outcome, rows = self.table, self.outcome, self.row_indices
        self.groups_are_people = not self.time_order and self.has_people_as_groups()
        people, is_ordered = self.get_people(), not self.kind.fitter.link_class.has_predictor_per_level
        self.apply_coding(suppress_rare_outcome_levels(self.coding, table, outcome, rows, people, is_ordered))
        check_outcome_varies(self.kind.encoder.to_scalar_outcome(self.y[rows]), people, outcome)
        self.rare_outcome_levels = find_rare_outcome_levels(self.coding, table, outcome, rows, people)
        self.candidates.exclude_near_constant(table, rows, people)
        ordered = resolve_column_names(
            table, (name for name, notes in self.study.columns.items() if notes.levels)
        )
        self.table, self.pooled_factors = pool_rare_levels(
            table, self.candidates.names, rows, people, ordered
        )

    def make_training_dataset(self) -> Dataset:
        """Return the training dataset, and complete `settings.target` from it."""
        training, fitter = self.make_dataset(self.row_indices, self.candidates.names), self.kind.fitter
        check_design_memory(training, self.settings)
        sample = training.sample
        target = fitter.resolve_target(TrainingSet(sample, sample.row_indices, fitter))
        self.apply_coding(replace(self.coding, target=target))
        return replace(training, null_residual_function=self.kind.encoder.compute_null_residuals)

    def make_test_datasets(
        self, training: Dataset, read_external: Callable[[Sequence[Column]], Table] | None
    ) -> dict[str, Dataset]:
        """Return the "holdout" and "external" datasets that the study asks for."""
        test_sets, self.external_row_count = {}, 0
        if self.study.analysis.holdout:
            require_count(
                self.count_rows(self.holdout_indices),
                MIN_TEST_ROWS,
                "rows are held out (raise --holdout, or leave it out)",
            )
            test_sets["holdout"] = self.make_dataset(self.holdout_indices, training.names)
        if read_external:
            table = read_external([*map(self.table.get_column, (*training.names, *self.role_names))])
            self.external_row_count = count_rows(np.arange(len(table.values)), table.frequencies)
            test_sets["external"] = self._make_external_dataset(
                mask_missing_codes(table, self.anomaly_findings), training
            )
        for test in test_sets.values():
            self.kind.encoder.check_outcome(test.y, self.outcome)
        return test_sets

    def make_training_audit(
        self, files: dict[str, audit.File], training: Dataset, test_sets: dict[str, Dataset]
    ) -> audit.Audit:
        """Return the audit record of the finished cohort."""
        table, rows, holdout_rows = self.table, self.row_indices, self.holdout_indices
        excluded_columns: dict[str, str] = {
            a.column: a.role
            for a in reversed(self.design.assignments)
            if a.column in self.candidates.role_names and a.column not in training.names
        }
        excluded_columns |= self.candidates.excluded_columns
        external_row_count = test_sets["external"].row_count if "external" in test_sets else 0
        used_row_count = training.row_count + self.count_rows(holdout_rows)
        has_named_groups = self.survey or self.grouping.column or self.time_order
        return self.make_audit(
            files,
            [*excluded_columns, *training.names],
            rows_used=used_row_count,
            predictors=training.names,
            excluded_columns=excluded_columns,
            conversions=[redact_example(conversion, excluded_columns) for conversion in table.conversions],
            rows_without_outcome=self.count_rows(self.keep_mask) - self.rows_with_outcome,
            rows_incomplete=self.rows_with_outcome - used_row_count,
            rows_training=training.row_count,
            rows_holdout=self.count_rows(holdout_rows),
            rows_external=external_row_count,
            rows_external_dropped=self.external_row_count - external_row_count,
            imputes=self.imputes,
            cells_imputed=int(sum_rows(self.missing_counts[rows], self.frequencies)),
            forwards=self.time_order is not None,
            possible_time=self._find_possible_time(),
            rows_copied=0 if has_named_groups else len(rows) - count_distinct(self.groups[rows]),
            carried=self.filled_names,
            pooled=self.pooled_factors,
            repeats=[
                compute_repeat_agreement(table, repeat.column, repeat.of, rows, holdout_rows)
                for repeat in self.study.repeats
            ],
            profiles={self.outcome: make_outcome_profile(training.y, self.kind, training.sample_weight)}
            | audit.make_profiles(training.table, training.sample_weight),
        )

    def _find_possible_time(self) -> str:
        """Return the predictor that may be the follow-up time, if the outcome was only inferred to be two classes."""
        if self.study.outcome.kind or not get_traits(self.settings.kind).has_cutoffs:
            return ""
        names = [name for name in self.candidates.names if name not in self.candidates.protected_names]
        return find_possible_time(self.table, names, self.outcome, self.y, self.representative_indices)

    def _make_follow_up_sample(self) -> FollowUpSample | None:
        if not self.coding.target.time:
            return None
        outcome = SurvivalOutcome.from_array(self.y[rows := self.representative_indices])
        return FollowUpSample(self.table, rows, outcome.stop, outcome.entry, 1.0 * (outcome.status > 0))

    def _keep_rows(self, mask: np.ndarray) -> None:
        """Restrict the training and hold-out indices to the table rows where `mask` is true."""
        self.row_indices = self.row_indices[mask[self.row_indices]]
        self.holdout_indices = self.holdout_indices[mask[self.holdout_indices]]

    def _check_size(self) -> None:
        rows = self.row_indices
        if self.survey and self.design.get_column("psu"):
            self.survey.check_psu_count(rows)
        has_time = bool(self.design.get_column("time"))
        check_cohort_size(
            self.y[rows],
            self.groups[rows],
            self.kind,
            self.outcome,
            self.grouping.column,
            self.frequencies,
            ignores_horizon=self.is_effect_report
            and has_time
            and bool(self.design.get_columns("entry", "stratum")),
        )

    def _make_external_dataset(self, table: Table, training: Dataset) -> Dataset:
        """Return the external dataset, without incomplete rows unless `imputes`. An unknown level counts as missing."""
        coalesce_time_columns(table, self.study.outcome.time, self.study.outcome.entry)
        y, group_column = self.coding.encode(table, self.outcome), self.grouping.column
        keep_mask = apply_exclusions(table, self.study.exclude, strict=False)[0] & is_observed(y)
        keep_mask &= ~find_zero_weight_rows(table, self.design, keep_mask)
        keep_mask &= find_complete_rows(table, self.role_names)
        keep_mask &= self.imputes | find_complete_rows(table, training.names)
        row_indices = np.flatnonzero(keep_mask)
        require_count(
            count_rows(row_indices, table.frequencies),
            MIN_TEST_ROWS,
            "rows of the external file have the outcome and usable predictors",
        )
        grouping = (
            group_by_column(table, group_column)
            if group_column and group_column in table
            else Grouping(np.arange(len(y)))
        )
        row_indices = np.setdiff1d(row_indices, self.find_later_visits(table, grouping.groups, row_indices))
        survey = read_survey_sample(table, self.design, grouping)
        data = replace(
            training,
            table=select_subtable(table, row_indices, [*training.names, *training.offsets]),
            y=y[row_indices],
            groups=(survey or grouping).groups[row_indices],
            sample_weight=survey.select_weights(row_indices) if survey else None,
            survey=survey.design if survey else None,
            cv_strategy=CVStrategy(),
            role_table=select_subtable(table, row_indices, self.role_names),
        )
        return attach_frequencies(data, table, row_indices)


def _encode_time_or_status(study: Study, table: Table, row_indices: Indices) -> Floats:
    """Return the outcome as a candidate time or status: an event indicator if it is binary, otherwise unchanged."""
    outcome = study.outcome
    is_binary = (
        outcome.positive or outcome.negative or len(np.unique(table[outcome.column][row_indices])) == 2
    )
    return (
        read_binary_coding(outcome, table, row_indices).encode(table, outcome.column)
        if is_binary
        else table[outcome.column]
    )


def _detect_time_series(
    table: Table, candidates: CandidateColumns, keep_mask: np.ndarray
) -> TimeOrder | None:
    y = np.where(keep_mask, table[candidates.outcome], np.nan)
    return detect_time_order(table, candidates.all_names, candidates.names, y)
