"""The study design: the role of each column, and whether the study declared it or a detector proposed it."""

from collections.abc import Iterable, Mapping
from copy import replace
from typing import Literal

from fitbrief.analyses.core.records import Record

Role = Literal[
    "outcome",
    "time",
    "entry",
    "subject",
    "cluster",
    "stratum",
    "weight",
    "survey_weight",
    "survey_stratum",
    "psu",
    "exposure",
    "trials",
    "effect",
    "predictor",
    "excluded",
]
RoleSource = Literal["declared", "detected"]

OUTCOME_ROLES: tuple[Role, ...] = ("outcome", "time", "entry", "exposure", "trials")
NUMERIC_ROLES: tuple[Role, ...] = (*OUTCOME_ROLES, "weight", "survey_weight")  # never read as category codes
DECLARED_EXCLUSION_REASONS = ("dropped", "not_included", "repeat", "validate_by")


class RoleAssignment(Record):
    column: str
    role: Role
    source: RoleSource = "declared"
    reason: str = ""  # why an excluded column is excluded


class StudyDesign(Record):
    """The columns that describe how the data were collected. A role may have several columns, and vice versa."""

    assignments: tuple[RoleAssignment, ...] = ()

    def get_columns(self, *roles: Role) -> tuple[str, ...]:
        """Return the distinct columns that have any of `roles`, or any role if none is given."""
        return tuple(dict.fromkeys(a.column for a in self.assignments if not roles or a.role in roles))

    def get_column(self, role: Role) -> str | None:
        """Return the first column that has `role`, or None."""
        return next(iter(self.get_columns(role)), None)

    def is_detected(self, role: Role) -> bool:
        """Return whether a detector, and not the study, assigned `role`."""
        return any(a.role == role and a.source == "detected" for a in self.assignments)

    def assign_role(self, column: str, role: Role, source: RoleSource) -> StudyDesign:
        """Return a copy in which `column` also has `role`."""
        assignment = RoleAssignment(column=column, role=role, source=source)
        return replace(self, assignments=(*self.assignments, assignment))

    def list_column_roles(
        self, predictors: Iterable[str], exclusion_reasons: Mapping[str, str]
    ) -> list[RoleAssignment]:
        """Return the assignments, followed by one for each of `predictors` and of the other excluded columns."""
        assigned_columns = self.get_columns()
        return [
            *self.assignments,
            *(
                RoleAssignment(column=name, role="predictor", source="detected")
                for name in predictors
                if name not in assigned_columns
            ),
            *(
                RoleAssignment(
                    column=name,
                    role="excluded",
                    source="declared" if reason in DECLARED_EXCLUSION_REASONS else "detected",
                    reason=reason,
                )
                for name, reason in exclusion_reasons.items()
                if name not in assigned_columns
            ),
        ]


class SurveySummary(Record):
    """The size of a survey design, within the rows that were fitted or, for a given model, tested."""

    stratum_count: int
    psu_count: int
    degrees_of_freedom: int
    effective_size: int  # Kish's, for unequal weights alone
    zero_weight_rows: int  # which are left out
