"""Preparation of the analysis cohort from a table, with an audit record of every excluded row and column."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fitbrief.analyses.cohort.design_detection import UNDECLARED_DESIGN_DETECTORS, convert_detected_categories
from fitbrief.analyses.cohort.grouping import choose_subgroup_columns
from fitbrief.analyses.cohort.size_checks import check_lost_rows
from fitbrief.analyses.cohort.survival_layout import detect_survival_layout
from fitbrief.analyses.cohort.training_builder import TrainingCohortBuilder
from fitbrief.analyses.core import audit
from fitbrief.analyses.core.dataset import select_subtable
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.records import Finding
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.validation.model_comparison import Cohort
from fitbrief.data.table import Column, Table

# Each returns the study with the keys that it proposes, and its findings. It raises InputError to ask a question.
DESIGN_DETECTORS: tuple[Callable[[Study, Table], tuple[Study, list[Finding]]], ...] = (
    detect_survival_layout,
    *UNDECLARED_DESIGN_DETECTORS,
)


@dataclass(frozen=True)
class PreparedCohort:
    cohort: Cohort
    settings: Settings
    audit: audit.Audit
    findings: list[Finding]
    ambiguous_leaks: list[str]  # suspected leaks that may be valid, strong predictors
    rare_outcome_levels: frozenset[str] = frozenset()


def prepare_cohort(
    study: Study,
    table: Table,
    files: dict[str, audit.File],
    read_external: Callable[[Sequence[Column]], Table] | None = None,
    trusted_columns: Sequence[str] = (),
    is_effect_report: bool = False,
) -> PreparedCohort:
    """Select and split the rows and columns to analyse, and determine the outcome's kind and coding.

    Parameters
    ----------
    study : Study
        The analysis specification.
    table : Table
        The source data. It may be modified in place.
    files : dict of str to audit.File
        The source files' names and hashes, for the audit record.
    read_external : callable, optional
        Reads the given columns from the external validation file.
    trusted_columns : sequence of str
        Columns to keep although they are suspected leaks or mostly missing.
    is_effect_report : bool
        Whether the cohort is for an effect report, which has no horizon with delayed entry or strata.

    Returns
    -------
    PreparedCohort
        The training and test datasets, resolved settings, audit record and findings.
    """
    detection_findings: list[Finding] = []
    declared_study = study
    for detect_design in DESIGN_DETECTORS:
        study, findings = detect_design(study, table)
        detection_findings += findings
    table = convert_detected_categories(study, declared_study, table)
    builder = TrainingCohortBuilder(study, table, declared_study)
    builder.group_rows()
    builder.split_rows()
    builder.remove_anomalies()
    if proposal := builder.detect_follow_up():
        study, findings = detect_survival_layout(proposal[0], table)
        detection_findings += [proposal[1], *findings]
        builder = TrainingCohortBuilder(study, table, declared_study)
        builder.group_rows()
        builder.split_rows()
        builder.remove_anomalies()
    builder.is_effect_report = is_effect_report
    builder.encode_outcome()
    builder.exclude_columns(trusted_columns)
    builder.check_dependence()
    builder.handle_missing_values()
    builder.protect_small_cells()
    training = builder.make_training_dataset()
    test_sets = builder.make_test_datasets(training, read_external)
    audit_record = builder.make_training_audit(files, training, test_sets)
    subgroup_names = choose_subgroup_columns(study, builder.table, training)
    subgroups = select_subtable(builder.table, builder.row_indices, subgroup_names)
    return PreparedCohort(
        Cohort(training, subgroups, test_sets, has_inferred_subjects=audit_record.rows_copied > 0),
        builder.settings,
        audit_record,
        [*detection_findings, *builder.coding.findings, *builder.findings, *check_lost_rows(audit_record)],
        builder.candidates.ambiguous_leaks,
        builder.rare_outcome_levels,
    )
