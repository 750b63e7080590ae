"""The template context `use`, for the nomogram, the calculator and the field card."""

from dataclasses import asdict, dataclass
from functools import cached_property

import numpy as np

from fitbrief.analyses.cohort.value_anomalies import get_missing_codes
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.design.design_spec import OTHER_LEVEL, ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.prediction import get_training_range
from fitbrief.analyses.model.random_effects import QUADRATURE_NODES
from fitbrief.analyses.model.support import Support
from fitbrief.analyses.prediction_tools.dosage import Dosage
from fitbrief.analyses.sections.description import Description
from fitbrief.data.errors import InputError
from fitbrief.data.table import normalise_name
from fitbrief.data.typed_values import export_grammar
from fitbrief.reports.prediction_tools.input_rules import InputRules
from fitbrief.templates import labels, numbers, prediction_messages
from fitbrief.templates.results import Results
from fitbrief.templates.view import View

MAX_CALCULATOR_INPUTS = 1000
MAX_INPUTS_WITHOUT_PASTE = 6
MAX_EXPANDED_INPUTS = 24  # with more, the fields are collapsed
# A level's usual range reaches this multiple of the distance from its median to its 5th and 95th percentiles: 3.3 SDs.
LEVEL_RANGE_MULTIPLIER = 2
KILOGRAMS_PER_POUND = 0.45359237
KILOGRAMS_PER_UNIT = {
    **dict.fromkeys(("kg", "kgs", "kilogram", "kilograms"), 1.0),
    **dict.fromkeys(("g", "gram", "grams"), 0.001),
    **dict.fromkeys(("lb", "lbs", "pound", "pounds"), KILOGRAMS_PER_POUND),
}


def make_placeholders(name: str, column_spec: ColumnSpec | None) -> dict[str, str]:
    """Return the placeholder values for `prediction_messages.REASON_MESSAGES`, for an input displayed as `name`."""
    if column_spec is None:
        return {"name": name}
    return {
        "name": name,
        "low": numbers.format_exact(column_spec.low),
        "high": numbers.format_exact(column_spec.high),
        "usual": column_spec.commonest or numbers.format_exact(column_spec.median),
        "levels": labels.format_list(column_spec.levels, conjunction="or"),
    }


def format_reason(code: str, name: str, column_spec: ColumnSpec | None = None) -> str:
    """Return the message for a flag `code` of `analyses.model.prediction`."""
    return prediction_messages.REASON_MESSAGES[code].format_map(make_placeholders(name, column_spec))


@dataclass(frozen=True)
class LevelRange:
    """The range of the outcome that is usual at one `level` of a factor. `high` is None if it is unbounded."""

    input: str
    level: str
    low: float
    high: float | None

    def format_reason(self, name: str) -> str:
        return f"the prediction is far from those measured where {name} is {self.level}"


@dataclass(frozen=True)
class CalculatorContext:
    """The recommended model's input rules, support and dosage, derived from `results`."""

    results: Results

    @cached_property
    def view(self) -> View:
        return View.from_results(self.results)

    @property
    def formula(self) -> Formula:
        assert self.results.model.formula
        return self.results.model.formula

    @cached_property
    def description(self) -> Description:
        return Description.model_validate(self.results.sections["description"])

    @cached_property
    def support(self) -> Support | None:
        """The region that training rows cover in a dosing formula's two leading measurements."""
        pair, inputs = self.description.pair, {spec.name: spec for spec in self.formula.inputs}
        if pair is None or pair.x not in inputs or pair.y not in inputs:
            return None
        return Support.from_points(inputs[pair.y], inputs[pair.x], pair.points.y, pair.points.x)

    @cached_property
    def dosage(self) -> Dosage | None:
        """The rule that converts predicted weight to a dose; None without a drug, InputError without a weight unit."""
        study, outcome = self.view.study, self.results.data.outcome
        if study.drug is None:
            return None
        unit = self.view.get_unit(outcome)
        if normalise_name(unit) not in KILOGRAMS_PER_UNIT:
            problem = f'is in "{unit}"' if unit else "has no unit"
            raise InputError(
                f'A dose in mg per kg needs a weight in kg, g or lb, but "{outcome}" {problem}. '
                f'Give its unit in the study\'s [columns], as in "{outcome}" = {{ unit = "kg" }}.'
            )
        rate = KILOGRAMS_PER_UNIT[normalise_name(unit)] * study.drug.mg_per_kg / (study.drug.mg_per_ml or 1)
        return Dosage(rate, study.drug.step, int(np.sign(1 - study.dose.weight)))

    @property
    def dose_unit(self) -> str:
        return "ml" if self.view.study.drug and self.view.study.drug.mg_per_ml else "mg"

    @cached_property
    def codes(self) -> dict[str, list[float]]:
        """The numeric codes for a missing value that training detected, by column."""
        return get_missing_codes(self.results.findings)

    def get_fitted_range(self, column_spec: ColumnSpec) -> tuple[float, float]:
        return get_training_range(column_spec)

    @property
    def has_calculator(self) -> bool:
        return self.view.wording.has_absolute_prediction and len(self.formula.inputs) <= MAX_CALCULATOR_INPUTS

    @property
    def has_paste_box(self) -> bool:
        return len(self.formula.inputs) > MAX_INPUTS_WITHOUT_PASTE

    @property
    def has_collapsed_fields(self) -> bool:
        return len(self.formula.inputs) > MAX_EXPANDED_INPUTS

    def make_input_rules(self, column_spec: ColumnSpec) -> InputRules:
        """Return the validation rules of a numeric input, from its training profile and declared units."""
        name, audit = column_spec.name, self.results.data
        return InputRules.from_training(
            column_spec,
            audit.profiles.get(name),
            declared_units=[self.view.get_unit(name), audit.units.get(name, "")],
            names=[self.view.label(name), name],
            missing_codes=self.codes.get(name, []),
        )

    @cached_property
    def level_ranges(self) -> list[LevelRange]:
        """For a dose model, the usual weights by level: each measurement may be in range, yet too large for an age."""
        if not get_traits(self.results.kind).is_hand_calculable:
            return []
        levels = {spec.name: spec.levels for spec in self.formula.inputs}
        q1, _, q3 = self.description.outcome[2:5]
        ranges = []
        for box in self.description.boxes:
            for level, (p5, _, median, _, p95) in zip(box.levels, box.percentiles.tolist(), strict=True):
                low, high = (median + LEVEL_RANGE_MULTIPLIER * (end - median) for end in (p5, p95))
                # A side is bounded only where the level lies beyond the outcome's quartile.
                if level in levels.get(box.name, ()) and (p5 > q1 or p95 < q3):
                    ranges.append(
                        LevelRange(box.name, level, low if p5 > q1 else 0, high if p95 < q3 else None)
                    )
        return ranges

    def _export_random_effects(self) -> dict[str, object] | None:
        """Return the random effects' covariance, indices and quadrature nodes as JSON values, or None."""
        if not (random_effects := self.formula.random_effects):
            return None
        indices, covariance = random_effects.get_row_covariance(self.formula.features)
        return {"indices": indices, "covariance": covariance.tolist(), "nodes": QUADRATURE_NODES.tolist()}

    def export_calculator_model(self) -> dict[str, object]:
        """Return the JSON that the scripts read. Inputs are referenced by index, so no name becomes an object key."""
        formula, interval, label = self.formula, self.results.model.interval, self.view.label
        assert interval
        input_indices = {spec.name: index for index, spec in enumerate(formula.inputs)}
        support_names = [self.support.first.name, self.support.second.name] if self.support else []
        data_options = self.view.study.data
        return {
            "grammar": export_grammar(data_options.missing_text, data_options.decimal),
            "inputs": [
                asdict(spec)
                | {
                    "rules": None if spec.levels else asdict(self.make_input_rules(spec)),
                    "names": [spec.name, label(spec.name), self.view.format_axis_label(spec.name)],
                    "placeholders": make_placeholders(label(spec.name), spec),
                }
                for spec in formula.inputs
            ],
            "features": [
                [
                    asdict(basis_function) | {"input": input_indices[basis_function.input]}
                    for basis_function in feature.parts
                ]
                for feature in formula.features
            ],
            "intercepts": formula.intercepts.tolist(),
            "coefficients": formula.coefficient_matrix.T.tolist(),
            "random_effects": self._export_random_effects(),
            "cutpoints": formula.cutpoints,
            "timing": formula.timing,
            "baselines": list(map(asdict, formula.baselines)),
            "strata": input_indices.get(formula.strata),
            "levels": self.results.data.target.levels,
            "exposure": input_indices.get(formula.exposure),
            "link": formula.link,
            "power": formula.power,
            "cap": formula.cap,
            "floor": formula.floor,
            "interval": interval.model_dump(mode="json", exclude={"coverage"}),
            "other_level": OTHER_LEVEL,
            "imputes": self.results.imputes_missing_values,
            "support": self.support
            and {
                "inputs": [input_indices[name] for name in support_names],
                "near": ["".join(map(str, row)) for row in self.support.near.astype(int).tolist()],
                "message": format_reason("unusual_pair", self.view.format_labels(support_names)),
            },
            "level_ranges": [
                asdict(bounds)
                | {"input": input_indices[bounds.input], "message": bounds.format_reason(label(bounds.input))}
                for bounds in self.level_ranges
            ],
            "dosage": self.dosage and asdict(self.dosage),
            "messages": prediction_messages.REASON_MESSAGES,
            "refusal_prefix": prediction_messages.REFUSAL_PREFIX,
            "caution_prefix": prediction_messages.CAUTION_PREFIX,
        }
