"""The results as templates and figures read them, with the study's labels, units and nouns applied."""

import math
from collections.abc import Iterable, Mapping
from copy import replace
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fitbrief.analyses.core.audit import Audit
from fitbrief.analyses.core.compatibility import is_compatible
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.study import ColumnNotes, Study
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.effects.records import EffectResult
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.prediction_tools.nomogram import Nomogram, make_nomogram
from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.analyses.validation.model_results import ForwardPathResult, ModelResult
from fitbrief.data.table import normalise_name
from fitbrief.templates import labels, notation, numbers
from fitbrief.templates.design_sentence import format_design_sentence
from fitbrief.templates.results import Results

# relative to the baseline's MAE: a perfect fit's interval would otherwise imply fifteen digits
MIN_RELATIVE_HALF_WIDTH = 1e-4


@dataclass(frozen=True)
class StudyView:
    """The subset of `Results` needed to format labels and numbers, apart from what depends on a kind or a link."""

    kind: str
    recommended: str
    study: Study
    models: dict[str, ModelResult]
    forward: ForwardPathResult | None
    outcome_column: str
    events: tuple[str, ...]
    non_events: tuple[str, ...]
    file_labels: dict[str, str]
    file_units: dict[str, str]
    caution_count: int  # on the first page
    fold_count: int
    performance: Assessment | None
    target: Target
    audit: Audit  # without its per-column records
    population_proportions: tuple[float, ...] = ()  # of each class, in a survey
    effect: EffectResult | None = None

    @classmethod
    def from_results(cls, results: Results) -> Self:
        """Build the view of `results`, keeping only the recommended model's formula."""
        data, models = results.data, results.models
        models = {
            name: model if name == results.recommended else replace(model, formula=None)
            for name, model in models.items()
        }
        study, performance = results.presentation.study, results.sections.get("performance")
        if clusters := data.design.get_columns("cluster"):  # a `group` with few values implies them too
            study = replace(study, analysis=replace(study.analysis, random=clusters, prespecified=True))
        description: Any = results.sections.get("description", {})
        return cls(
            results.kind,
            results.recommended,
            study,
            models,
            results.forward,
            data.outcome,
            data.events,
            data.non_events,
            data.labels,
            data.units,
            sum(finding.severity == "caution" for finding in results.findings)
            + bool(study.text.caution)
            + min(sum(check.passed is False for check in results.presentation.checks), 4),
            0
            if study.is_validation_only or results.effect
            else Comparison.model_validate(results.sections["comparison"]).folds,
            Assessment.model_validate(performance) if performance else None,
            data.target,
            replace(data, predictors=[], excluded_columns={}, profiles={}, conversions=[]),
            tuple(estimate["value"] for estimate in description.get("population_proportions", ())),
            effect=results.effect,
        )

    @property
    def model(self) -> ModelResult:
        """The result of the recommended model."""
        return self.models[self.recommended]

    @property
    def formula(self) -> Formula:
        """The recommended model's formula; an empty one for an external model given as a column of predictions."""
        return self.model.formula or Formula((), (), 0.0, (), "identity")

    @property
    def k_fold_text(self) -> str:
        return f"{labels.format_cardinal(self.fold_count)}-fold"

    @property
    def nomogram(self) -> Nomogram | None:
        assert self.model.interval
        return make_nomogram(self.formula, self.model.interval.not_negative)

    @property
    def has_signal(self) -> bool:
        """Whether a model other than the baseline is recommended."""
        return self.recommended != "baseline"

    @cached_property
    def _column_notes(self) -> dict[str, ColumnNotes]:
        return {normalise_name(name): notes for name, notes in self.study.columns.items()}

    @property
    def design_sentence(self) -> str:
        return format_design_sentence(self.kind, self.audit, self.label)

    @property
    def allows_mixed_model(self) -> bool:
        return is_compatible("random", f"kind={self.kind}")

    def label(self, name: str) -> str:
        """Return the display label of the column or interaction `name`: from the study, else the file, else
        `name` itself.
        """
        notes = self._column_notes.get(normalise_name(name))
        if custom_label := (notes and notes.label) or self.file_labels.get(name):
            return custom_label
        return " × ".join(map(self.label, name.split(" × "))) if " × " in name else name

    def get_unit(self, name: str) -> str:
        """Return the unit of the column `name`: from the study, else the file, else ""."""
        notes = self._column_notes.get(normalise_name(name))
        return (notes and notes.unit) or self.file_units.get(name, "")

    def format_axis_label(self, name: str) -> str:
        """Return "label (unit)" for the column `name`, unless it has no unit or the label already contains it."""
        label, unit = self.label(name), self.get_unit(name)
        return f"{label} ({unit})" if unit and f"({unit})" not in label else label

    def append_unit(self, text: str, name: str | None = None) -> str:
        """Append the unit of the column `name`, by default the outcome, to the formatted number `text`."""
        unit = self.get_unit(name or self.outcome_column)
        return text + (unit if unit in ("", "%") else "\N{NO-BREAK SPACE}" + unit)

    def format_feature(self, feature: Feature, formula: Formula, include_limits: bool = True) -> str:
        """Return the expression for `feature` with display labels.

        Floors and ceilings are written if `include_limits`, except for the inputs that `clipping_ranges` lists.
        """
        inputs = (formula.get_column_spec(basis_function.input) for basis_function in feature.parts)
        column_specs = {
            column_spec.name: column_spec
            if include_limits and not column_spec.held
            else replace(column_spec, floor=None, ceiling=None)
            for column_spec in inputs
        }
        return notation.format_feature(feature, column_specs, self.label, labels.MAX_PRINTED_LEVELS)

    @property
    def clipping_ranges(self) -> list[tuple[str, str]]:
        """(label, "floor to ceiling") for each numeric input that the formula clips to a range."""
        return [
            (
                self.label(column_spec.name),
                f"{numbers.format_exact(column_spec.floor or 0)} to {numbers.format_exact(column_spec.ceiling or 0)}",
            )
            for column_spec in self.formula.inputs
            if column_spec.held
        ]

    @property
    def max_prediction(self) -> float:
        """The supremum of the formula's predictions: its inverse link at infinity."""
        return float(self.formula.invert(np.array(math.inf)))

    @property
    def outcome(self) -> str:
        """The display label of the outcome column."""
        return self.label(self.outcome_column)

    @property
    def event(self) -> str:
        """The event's name in prose: the study's own, or one built from the outcome and its event levels."""
        return self.study.text.event or labels.format_event(self.outcome, self.events, self.non_events)

    @property
    def class_names(self) -> tuple[str, str]:
        """The headings of the non-event class and the event class."""
        if custom_event := self.study.text.event:
            return f"No {custom_event}", labels.format_sentence_start(custom_event)
        return labels.format_event(self.outcome, self.non_events, self.events), self.event

    @property
    def subject(self) -> str:
        """The singular noun for one of the study's subjects. A row of a frequency table is not one."""
        noun = self.study.text.subject
        return "subject" if noun == "row" and self.study.data.weights else noun

    @property
    def subjects(self) -> str:
        """The plural noun for the study's subjects."""
        return self.study.text.subjects or self.subject + "s"

    @property
    def predictor(self) -> str:
        """The singular noun for one of the study's predictors."""
        return self.study.text.predictor

    @property
    def predictors(self) -> str:
        """The plural noun for the study's predictors."""
        return self.study.text.predictors or self.predictor + "s"

    @property
    def tolerance(self) -> str:
        """The dose tolerance, formatted as a percentage."""
        return numbers.format_exact_percent(self.study.dose.tolerance)

    def get_model_name(self, name: str) -> str:
        """Return the display name of the model `name`."""
        return labels.MODEL_NAMES.get(name, name)

    @property
    def error_decimals(self) -> int:
        """The number of decimals for values in the outcome's units, set by the interval of the mean absolute error."""
        mae = self.model.metrics["mae"]
        half_width = max(
            (mae.high - mae.low) / 2, MIN_RELATIVE_HALF_WIDTH * self.models["baseline"].metrics["mae"].value
        )
        return numbers.choose_decimals(half_width, 2)

    def format_labels(self, names: Iterable[str], max_items: int = 6) -> str:
        """Join the display labels of the columns `names` as "a, b and c", truncated after about `max_items`."""
        return labels.format_list(map(self.label, names), max_items)

    def format_levels(self, pairs: Iterable[tuple[str, str]]) -> list[str]:
        """Return "label = level" for each (column, level) in `pairs`."""
        return [f"{self.label(column)} = {level}" for column, level in pairs]

    def format_example(self, values: Mapping[str, float | str]) -> list[str]:
        """Return "label value", with the unit of a number, for each column in `values`."""
        return [
            f"{self.label(name)} {x if isinstance(x, str) else self.append_unit(numbers.format_exact(x), name)}"
            for name, x in values.items()
        ]
