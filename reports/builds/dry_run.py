"""The text of `--dry-run`: the study design and each column's role. Nothing is fitted or written."""

from itertools import groupby

from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.study_design import RoleAssignment
from fitbrief.reports.builds.cohorts import load_cohort
from fitbrief.reports.builds.effect import load_effect_cohort
from fitbrief.reports.study.sources import locate_sources
from fitbrief.templates.design_sentence import format_design_sentence
from fitbrief.templates.labels import EXCLUSION_REASONS, FINDING_NAMES, format_list

MAX_COLUMNS_PER_ROLE = 60
MAX_NAME_WIDTH = 32


def describe_design(study: Study) -> str:
    """Return the design sentence, a line for each column with its role, and the cautions that reading raised."""
    sources = locate_sources(study.data)
    prepared = (
        load_effect_cohort(study, sources).prepared if study.analysis.effect else load_cohort(study, sources)
    )
    data, kind = prepared.audit, prepared.settings.kind
    assignments = data.design.list_column_roles(data.predictors, data.excluded_columns)
    width = min(max(len(assignment.column) for assignment in assignments), MAX_NAME_WIDTH)
    lines = [f"Kind: {kind}", f"Design: {format_design_sentence(kind, data)}", ""]
    for _, group in groupby(assignments, key=lambda assignment: assignment.role):
        members = list(group)
        lines += [f"  {a.column:{width}}  {_format_role(a)}" for a in members[:MAX_COLUMNS_PER_ROLE]]
        if omitted_count := len(members[MAX_COLUMNS_PER_ROLE:]):
            lines.append(f"  and {omitted_count:,} more")
    if unused_count := data.rows_read - data.rows_used:
        lines.append(f"\nRows not used: {unused_count:,} of {data.rows_read:,}.")
    if codes := dict.fromkeys(finding.code for finding in prepared.findings if finding.severity == "caution"):
        lines.append(f"\nThe report will caution about {format_list(FINDING_NAMES[code] for code in codes)}.")
    return "\n".join([*lines, "\nNothing was fitted or written."])


def _format_role(assignment: RoleAssignment) -> str:
    if assignment.role == "excluded":
        return f"left out: {EXCLUSION_REASONS[assignment.reason]}"
    role = assignment.role.replace("_", " ")
    return role if assignment.role == "predictor" else f"{role} ({assignment.source})"
