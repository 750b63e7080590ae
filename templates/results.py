"""The schema of results.json, which is the only input of templates and figures."""

import datetime
import json

from pydantic import Field, JsonValue
lazy import pandas as pd

from fitbrief.analyses.core.audit import Audit
from fitbrief.analyses.core.options import KindName
from fitbrief.analyses.core.records import Finding, Record
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.effects.records import EffectResult
from fitbrief.analyses.report_diff.changes import CheckResult, ReportChanges
from fitbrief.analyses.validation.model_results import ForwardPathResult, ModelResult
from fitbrief.templates.effect_tables import make_effect_tables
from fitbrief.templates.exact_tables import Row, make_exact_tables

SCHEMA_VERSION = 2


class Presentation(Record):
    """The settings that can change without refitting."""

    study: Study
    date: datetime.date | None = None
    logo: str | None = None  # a data: URL
    templates: dict[str, str] = Field(default_factory=dict)
    changes: ReportChanges | None = None
    checks: list[CheckResult] = Field(default_factory=list)


class Results(Record):
    schema_version: int = SCHEMA_VERSION
    kind: KindName
    recommended: str
    findings: list[Finding]
    data: Audit
    models: dict[str, ModelResult]
    forward: ForwardPathResult | None
    versions: dict[str, str]
    presentation: Presentation
    sections: dict[str, JsonValue]
    effect: EffectResult | None = Field(default=None, exclude_if=lambda value: value is None)

    @property
    def model(self) -> ModelResult:
        """The recommended model's result."""
        return self.models[self.recommended]

    @property
    def imputes_missing_values(self) -> bool:
        """Whether a new row with a missing value gets a prediction. A dose is never computed from an imputed value."""
        return self.data.imputes and not get_traits(self.kind).is_hand_calculable

    def to_json(self) -> bytes:
        """Serialise to UTF-8 JSON, with line breaks in the top three levels only: compact, but still diffable."""

        def dump_value(value: JsonValue, depth: int) -> str:
            if not isinstance(value, dict) or not value or depth == 3:
                return json.dumps(value, ensure_ascii=False, allow_nan=False)
            indent = "\n" + " " * (depth + 1)
            return (
                "{"
                + ",".join(
                    f"{indent}{dump_value(key, 3)}: {dump_value(member, depth + 1)}"
                    for key, member in value.items()
                )
                + indent[:-1]
                + "}"
            )

        return (dump_value(json.loads(self.model_dump_json()), 0) + "\n").encode()

    def __getitem__(self, key: str) -> JsonValue:
        """Return the JSON value of the top-level `key`, as results.json stores it."""
        value: JsonValue = json.loads(self.model_dump_json(include={key}))[key]
        return value

    def make_tables(self) -> dict[str, list[Row]]:
        """Return the full-precision tables of `tables/` by name, each as a list of records."""
        if self.effect:
            return make_effect_tables(self.effect)
        return make_exact_tables(self.models, self.recommended, self.forward, self.data.target.levels)

    def frames(self) -> dict[str, pd.DataFrame]:
        """Return the tables of `tables/` at full precision.

        Returns
        -------
        dict of str to pandas.DataFrame
            "models" and "coefficients", and where they apply "forward", "baseline-hazard" and "level-scores".
            An effect report has "effects", and where they apply "subgroups" and "dose-response".
        """
        return {name: pd.DataFrame(rows) for name, rows in self.make_tables().items()}
