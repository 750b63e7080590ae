"""The mapping from a study's keys to column roles."""

from collections.abc import Sequence

from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.study_design import Role, RoleAssignment, StudyDesign
from fitbrief.data.table import Table, normalise_name


def list_declared_roles(study: Study) -> list[tuple[Role, str]]:
    """Return the (role, column name) pairs that the keys of `study` declare.

    Each such column is no candidate predictor, is complete in every analysed row, and is in `Dataset.role_table`.
    The subject is not listed: it may be blank, and `resolve_grouping` assigns it.
    """
    columns_by_role: dict[Role, str | Sequence[str] | None] = {
        "outcome": study.outcome.column,
        "time": study.outcome.time,
        "entry": study.outcome.entry,
        "exposure": study.outcome.exposure,
        "stratum": study.outcome.strata,
        "trials": study.outcome.trials,
        "cluster": study.analysis.random,
        "survey_weight": study.data.survey_weights,
        "survey_stratum": study.data.survey_strata,
        "psu": study.data.survey_psu,
    }
    return [
        (role, name)
        for role, names in columns_by_role.items()
        for name in ([names] if isinstance(names, str) else names or ())
        if name
    ]


def build_study_design(study: Study, table: Table, declared_study: Study | None = None) -> StudyDesign:
    """Return the design of `study`, with the column names of `table`.

    `declared_study` is the study before any detector changed it: a role that it lacks is marked as detected.
    """
    declared = {(role, normalise_name(name)) for role, name in list_declared_roles(declared_study or study)}
    return StudyDesign(
        assignments=tuple(
            RoleAssignment(
                column=table.get_column(name).name,
                role=role,
                source="declared" if (role, normalise_name(name)) in declared else "detected",
            )
            for role, name in list_declared_roles(study)
        )
    )
