"""The names of an effect report's measures and groups, and the formats of its estimates."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fitbrief.analyses.core.records import Estimate
from fitbrief.analyses.effects.records import BaselineRow, EffectContrast, EffectResult
from fitbrief.templates import numbers
from fitbrief.templates.labels import format_sentence_start
from fitbrief.templates.numbers import DASH, format_fixed, is_finite
lazy from fitbrief.templates.study_view import StudyView

MEASURE_NAMES = frozendict(
    mean_difference="mean difference",
    risk_difference="risk difference",
    risk_ratio="risk ratio",
    odds_ratio="odds ratio",
    rate_ratio="rate ratio",
    rate_difference="rate difference",
    hazard_ratio="hazard ratio",
    rmst_difference="restricted mean difference",
)
MODEL_NAMES = frozendict(
    regression="linear regression",
    count="Poisson regression",
    ordinal="proportional-odds regression",
    survival="Cox regression",
    matched="conditional logistic regression",
)
# A level that means nothing without its column's name.
CODED_LEVEL_PATTERN = re.compile(
    r"(?i)[\W\d_]*(.|yes|no|true|false|none|low|medium|high|up to.*|over.*)?[\W\d_]*"
)
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"


@dataclass(frozen=True)
class EffectPhrases:
    """The names, phrases and number formats of an effect report."""

    view: StudyView
    kind_wording: Any  # the kind's own `Wording`; that of survival has a horizon and a time unit

    @property
    def result(self) -> EffectResult:
        assert self.view.effect
        return self.view.effect

    @property
    def exposure(self) -> str:
        """The display label of the exposure column."""
        return self.view.label(self.result.column)

    @property
    def title(self) -> str:
        outcome = self.view.study.text.event or self.view.outcome
        if self.result.randomised:
            return f"The effect of {self.exposure} on {outcome}"
        return f"The association of {self.exposure} with {outcome}"

    @property
    def model_name(self) -> str:
        if self.view.target.theta:
            return "negative binomial regression"
        return MODEL_NAMES.get(self.view.kind, "logistic regression")

    @property
    def event(self) -> str:
        """The name of the event to which risks refer."""
        if grade := self.result.headline_grade:
            return f"{self.view.outcome} being {grade} or higher"
        if self.view.target.time:
            return str(self.kind_wording.event)
        return self.view.event if self.view.events else self.view.study.text.event or self.view.outcome

    def get_subject(self, measure: str) -> str:
        """Return the noun phrase, without an article, for the quantity that `measure` compares."""
        view = self.view
        match measure.partition("_")[0]:
            case "mean":
                return f"mean {view.outcome}"
            case "rate":
                return f"{'rate' if view.target.exposure else 'mean count'} of {view.outcome}"
            case "hazard":
                return f"hazard of {self.event}"
            case "rmst":
                start = "mean time without" if not view.target.competing else "mean time not lost to"
                return f"{start} {self.event} over the first {self.kind_wording.horizon}"
            case "odds":
                return f"odds of a higher {view.outcome}" if view.target.levels else f"odds of {self.event}"
            case _ if view.target.time:
                return f"risk of {self.event} by {self.kind_wording.horizon}"
            case _:
                return f"{'chance' if view.target.levels else 'risk'} of {self.event}"

    @property
    def measures(self) -> list[str]:
        """The reported measures, starting with the one that the first sentence quotes."""
        names = [name for name in MEASURE_NAMES if all(name in c.primary for c in self.result.contrasts)]
        is_model_measure_first = self.view.target.time or self.view.target.levels
        return (
            sorted(names, key=lambda name: name != self.result.measure) if is_model_measure_first else names
        )

    @property
    def quantity(self) -> str:
        """The absolute quantity by which groups are shown: "mean", "risk", "rate", or "" if there is none."""
        return next(iter(self.result.groups[0].crude), "")

    def get_measure_name(self, measure: str) -> str:
        if measure == "odds_ratio" and self.view.target.levels:
            return "common odds ratio"
        if measure.startswith("risk") and self.view.target.time:
            return f"{MEASURE_NAMES[measure]} at {self.kind_wording.horizon}"
        if measure.startswith("risk") and self.result.headline_grade:
            return f"{MEASURE_NAMES[measure]} for {self.result.headline_grade} or higher"
        return MEASURE_NAMES[measure]

    @cached_property
    def has_coded_levels(self) -> bool:
        """Whether any exposure level matches `CODED_LEVEL_PATTERN`."""
        return any(CODED_LEVEL_PATTERN.fullmatch(group.level) for group in self.result.groups)

    def get_group_name(self, level: str) -> str:
        """Return `level` as it heads a column or labels a line."""
        if self.result.is_continuous:
            return self.view.append_unit(level, self.result.column)
        return f"{self.exposure} = {level}" if self.has_coded_levels else level

    def get_contrast_name(self, contrast: EffectContrast) -> str:
        if self.result.is_continuous:
            return f"{self.exposure} {contrast.level} against {self.get_group_name(contrast.reference)}"
        return f"{self.get_group_name(contrast.level)} against {contrast.reference}"

    def locate_level(self, level: str) -> str:
        """Return the adverbial phrase for the rows at `level`."""
        if self.result.is_continuous:
            return f"with {self.exposure} at {self.get_group_name(level)}"
        return f"where {self.exposure} is {level}" if self.has_coded_levels else f"in the “{level}” group"

    def format_assignment(self, contrast: EffectContrast) -> str:
        """Return the randomised intervention as the subject of a sentence."""
        if self.result.is_continuous:
            return (
                f"Raising {self.exposure} from {contrast.reference} to {self.get_group_name(contrast.level)}"
            )
        if self.has_coded_levels:
            return f"Assignment to {self.get_group_name(contrast.level)} rather than {contrast.reference}"
        return f"Assignment to “{contrast.level}” rather than “{contrast.reference}”"

    @cached_property
    def rate_multiplier(self) -> float:
        """The power of 1,000 units of exposure per which rates are shown."""
        rate = self.result.groups[0].crude["rate"].value
        return 1000.0 ** max(-math.floor((math.log10(rate) + 1) / 3), 0) if self.view.target.exposure else 1.0

    def get_scale(self, measure: str) -> tuple[float, str]:
        """Return the multiplier and the unit with which `measure`, or a quantity such as "rate", is shown."""
        view = self.view
        match measure:
            case "risk_difference":
                return 100.0, "percentage points"
            case "risk":
                return 100.0, "%"
            case "mean" | "mean_difference":
                return 1.0, view.get_unit(view.outcome_column)
            case "rmst" | "rmst_difference":
                length, unit = self.kind_wording.display_time_unit
                return (12 / length, "months") if unit == "years" else (1 / length, unit)
            case "rate" | "rate_difference" if view.target.exposure:
                unit = view.get_unit(view.target.exposure) or f"units of {view.label(view.target.exposure)}"
                count = format_fixed(self.rate_multiplier)
                return (
                    self.rate_multiplier,
                    f"per {count} {unit}" if count != "1" else f"per {re.sub(r's\b', '', unit, count=1)}",
                )
            case _:
                return 1.0, ""

    def append_unit(self, text: str, measure: str) -> str:
        unit = self.get_scale(measure)[1]
        return text + (unit if unit in ("", "%") else NO_BREAK_SPACE + unit)

    def format_bounds(self, measure: str, estimate: Estimate) -> list[str]:
        """Format the value and limits of `estimate`. An interval that excludes no effect never seems to reach it."""
        values = [self.get_scale(measure)[0] * x for x in (estimate.value, estimate.low, estimate.high)]
        if measure.endswith("ratio"):
            decimals = max(2, min(numbers.choose_decimals(2 * (values[2] - values[1]), 2), 4))
            decimals = numbers.count_decimals(values[1] - 1, values[2] - 1, decimals)
            return [
                format_fixed(x, decimals) if 0.1 < x < 10 else numbers.format_odds_ratio(x) for x in values
            ]
        # A difference and its groups' values have the same decimals.
        difference = self.result.contrasts[0].primary.get(f"{measure.partition('_')[0]}_difference", estimate)
        half_width = self.get_scale(measure)[0] * (difference.high - difference.low) / 2
        decimals = max(numbers.choose_decimals(half_width / 3, 1), int(measure.startswith("risk")))
        decimals = numbers.count_decimals(values[1], values[2], decimals)
        return [format_fixed(x, decimals) for x in values]

    def format_estimate(self, measure: str, estimate: Estimate | None) -> str:
        """Return "value (low to high)", without a unit."""
        if estimate is None or not is_finite(estimate.value):
            return DASH
        value, low, high = self.format_bounds(measure, estimate)
        return f"{value} ({low} to {high})" if estimate.high > estimate.low else value

    def format_value(self, measure: str, estimate: Estimate) -> str:
        """Return the point estimate of `measure` with its unit, without the interval."""
        return self.append_unit(self.format_bounds(measure, estimate)[0], measure)

    def format_heading(self, name: str, measure: str) -> str:
        unit = self.get_scale(measure)[1]
        return format_sentence_start(f"{name}, {unit}" if unit else name)

    def get_direction(self, measure: str, estimate: Estimate) -> int:
        """Return 1 or -1 if the interval lies wholly above or below no effect, else 0."""
        null = float(measure.endswith("ratio"))
        return int(estimate.low > null) - int(estimate.high < null)

    def has_uncertain_contrast(self, contrasts: Sequence[EffectContrast], measure: str) -> bool:
        """Return whether the interval of `measure` includes no effect for any of `contrasts`."""
        return any(not self.get_direction(measure, contrast.primary[measure]) for contrast in contrasts)

    def list_unequal_columns(self, rows: Sequence[BaselineRow]) -> list[str]:
        """Return each column with a standardised difference above 0.1 in `rows`, once."""
        return list(dict.fromkeys(row.column for row in rows if abs(row.difference) > 0.1))

    def format_magnitudes(self, measure: str, estimate: Estimate) -> list[str]:
        """Return a difference's size without its sign, then its limits' in ascending order of value."""
        return [text.lstrip("−") for text in self.format_bounds(measure, estimate)]

    def format_number_needed(self, difference: Estimate) -> tuple[str, str]:
        """Return the number needed to treat, rounded up, and its interval as in Altman (1998)."""

        def format_reciprocal(value: float) -> str:
            return format_fixed(math.ceil(1 / abs(value) - 1e-9)) if abs(value) > 1e-9 else "∞"

        low, high = format_reciprocal(difference.low), format_reciprocal(difference.high)
        if difference.low <= 0 <= difference.high:
            return format_reciprocal(difference.value), f"{low} to ∞ to {high}"
        return format_reciprocal(
            difference.value
        ), f"{low} to {high}" if difference.high < 0 else f"{high} to {low}"

    @property
    def has_number_needed(self) -> bool:
        """Whether a number needed to treat applies: a risk difference between groups, for an outcome without levels."""
        return "risk_difference" in self.measures and not (
            self.result.is_continuous or self.view.target.levels
        )

    @property
    def number_needed_name(self) -> str:
        if not self.result.randomised:
            return "number needed to be exposed"
        differences = [contrast.primary["risk_difference"] for contrast in self.result.contrasts]
        # Whether more events are a harm or a benefit is not known.
        return "number needed to treat" + ", for one event more" * all(d.low > 0 for d in differences)

    def get_metric_name(self, metric: str) -> str:
        """Return the display name of a check's or a diff's metric: MEASURE[_low|_high][:LEVEL]."""
        key, _, level = metric.partition(":")
        measure = key.removesuffix("_low").removesuffix("_high")
        prefix = {"_low": "lower limit of the ", "_high": "upper limit of the ", "": ""}[
            key.removeprefix(measure)
        ]
        return prefix + self.get_measure_name(measure) + f" for {level}" * bool(level)
