"""Cohort preparation for study designs: a prespecified model, added predictors, or validation by a column."""

from collections.abc import Callable
from copy import replace

from fitbrief.analyses.cohort.blocks import model_few_groups
from fitbrief.analyses.cohort.grouping import choose_subgroup_columns
from fitbrief.analyses.cohort.preparation import PreparedCohort
from fitbrief.analyses.core.audit import Audit
from fitbrief.analyses.core.dataset import select_subtable
from fitbrief.analyses.core.declared_roles import build_study_design
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.records import Finding, caution
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.study_design import OUTCOME_ROLES
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.validation.block_cv import assign_blocks, is_time_column
from fitbrief.data.column_heuristics import has_id_name
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

# The likelihood allows for these columns, so the model does not lack them.
CONDITIONED_REASONS = ("matched_on", "constant_within_strata")


def prepare_for_design(
    study: Study, table: Table, prepare_study: Callable[[Study], PreparedCohort]
) -> PreparedCohort:
    """Return the cohort from `prepare_study`, adapted to the study's `added`, `validate_by` and
    `prespecified` options.
    """
    study, block_findings = model_few_groups(study, table)
    options = study.analysis
    added_names = resolve_column_names(table, options.added)
    study = _replace_options(study, "predictors", keep=(*study.predictors.keep, *added_names))
    prepared = (
        _prepare_block_validation(study, table, prepare_study)
        if options.validate_by
        else prepare_study(study)
    )
    for name in (name for name in added_names if name not in prepared.audit.predictors):
        reason = prepared.audit.excluded_columns[name].replace("_", " ")
        raise InputError(f'--added names "{name}", but it is left out ({reason}).')
    if not options.prespecified:
        return prepared
    # A prespecified model gets no automatic log transform or spike term. A dosing formula's measurements are
    # always log-transformed.
    is_automatic = (
        study.predictors.transform == "auto" and not get_traits(prepared.settings.kind).is_hand_calculable
    )
    transform = "none" if is_automatic else study.predictors.transform
    as_typed = tuple(prepared.cohort.train.names)
    return replace(
        prepared,
        settings=prepared.settings.with_predictors(transform=transform, as_typed=as_typed),
        findings=[*block_findings, *_check_lost_terms(study, table, prepared.audit), *prepared.findings],
    )


def _check_lost_terms(study: Study, table: Table, record: Audit) -> list[Finding]:
    """Return a caution that names the columns which a detector took from a prespecified model.

    A date, or an id that is named as one, is no intended term unless the study lists it.
    """
    listed_names = resolve_column_names(table, study.predictors.include or ())
    lost_columns = [
        assignment
        for assignment in record.design.list_column_roles((), record.excluded_columns)
        if assignment.source == "detected" and assignment.role in ("excluded", "subject")
        if assignment.column in listed_names
        or not (assignment.reason in ("date", "row_number", "free_text") or has_id_name(assignment.column))
        if assignment.column in record.excluded_columns
        if assignment.reason not in CONDITIONED_REASONS
    ]
    names = [assignment.column for assignment in lost_columns]
    reasons = [record.excluded_columns[name] for name in names]
    return [caution("terms_left_out", columns=[*names], reasons=[*reasons])] if names else []


def _replace_options(study: Study, section_name: str, **changes: object) -> Study:
    return replace(study, **{section_name: replace(getattr(study, section_name), **changes)})


def _prepare_block_validation(
    study: Study, table: Table, prepare_study: Callable[[Study], PreparedCohort]
) -> PreparedCohort:
    """Prepare a cohort whose outer folds are blocks of the `validate_by` column.

    The column is neither a predictor, because a new centre has no coefficient, nor a subject id.
    """
    block_column, predictor_options = (
        table.get_column(study.analysis.validate_by or "").name,
        study.predictors,
    )
    if block_column in build_study_design(study, table).get_columns(*OUTCOME_ROLES):
        raise InputError(
            f'"{block_column}" is part of the outcome, so it cannot also be what --validate-by parts the rows by.'
        )
    is_temporal = is_time_column(table, block_column)
    block_study = _replace_options(
        study,
        "predictors",
        drop=(*predictor_options.drop, block_column),
        categorical=(*predictor_options.categorical, block_column),
    )
    block_study = _replace_options(
        block_study, "analysis", subgroups=(block_column, *(study.analysis.subgroups or ()))
    )
    if (
        prepared := prepare_study(block_study)
    ).audit.forwards:  # rows sorted by centre can resemble a time series
        prepared = prepare_study(_replace_options(block_study, "data", group=False))
    train, columns = prepared.cohort.train, prepared.cohort.subgroups
    data, order = assign_blocks(
        train, select_subtable(columns, train.row_indices, [block_column]), is_temporal
    )
    source = train.table if study.analysis.subgroups is None else columns
    subgroups = select_subtable(source, order, choose_subgroup_columns(study, source, train))
    excluded_columns = prepared.audit.excluded_columns | {block_column: "validate_by"}
    return replace(
        prepared,
        cohort=replace(prepared.cohort, train=data, subgroups=subgroups),
        audit=replace(prepared.audit, excluded_columns=excluded_columns),
    )
