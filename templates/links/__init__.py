"""The wording of a formula and its effects for each link function. The macros are in NAME.html.j2."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from fitbrief.templates.labels import format_at_least
from fitbrief.templates.numbers import (
    MAX_ODDS_RATIO,
    format_fixed,
    format_odds_ratio,
    format_percent,
    format_percent_change,
    is_finite,
)
lazy from fitbrief.analyses.inference.coefficient_inference import Effect
lazy from fitbrief.analyses.model.formula import Formula
lazy from fitbrief.analyses.sections.final import Final
lazy from fitbrief.templates.study_view import StudyView


@dataclass(frozen=True)
class LinkWording:
    """The names, formats and plot scale of effects under one link function."""

    view: StudyView

    axis_scale: ClassVar[Literal["plain", "log", "percent"]]  # of the effects plot
    is_multiplicative = False  # the linear predictor is the log of the mean
    is_event_rate = False  # the linear predictor determines an event rate
    limits = -math.inf, math.inf  # of the effects plot

    @property
    def effect_name(self) -> str:
        """The name of an effect on this link's scale, as used for axis labels."""
        raise NotImplementedError

    def format_effect_size(self, effect_size: float) -> str:
        """Format `effect_size`, which is a difference or a ratio according to the link."""
        raise NotImplementedError

    def find_strongest_effect(self, section: Final) -> Effect:
        """Return the first input's effect with the smallest p-value, or the largest magnitude if there are no
        p-values.
        """

        def get_sort_key(effect: Effect) -> tuple[float, float]:
            effect_size = effect.size.value
            magnitude = (
                abs(effect_size)
                if self.axis_scale == "plain"
                else abs(math.log(effect_size))
                if effect_size > 0
                else 0
            )
            return effect.p_value if is_finite(effect.p_value) else 1, -magnitude

        return min(
            (e for e in section.effects if e.contrast.input == section.effects[0].contrast.input),
            key=get_sort_key,
        )

    def get_coefficient_headers(self, formula: Formula) -> list[str]:
        """Return a column header for the coefficients of each linear predictor."""
        return ["Coefficient"]

    def get_constant_rows(self, formula: Formula) -> dict[str, list[float]]:
        """Return the intercept or cutpoint rows of the coefficient table: by label, one value per linear predictor."""
        return {"Intercept": formula.intercepts.tolist()}

    def format_example_probabilities(self, section: Final) -> list[str]:
        """Format the predicted probability of each outcome level in the worked example."""
        pairs = zip(section.example_probabilities, self.view.target.levels, strict=True)
        return [f"{format_percent(probability, 1)} for “{level}”" for probability, level in pairs]

    def has_logarithm(self, formula: Formula) -> bool:
        """Return whether the printed `formula` contains "ln", which the text must then define."""
        basis_functions = (basis_function for feature in formula.features for basis_function in feature.parts)
        return any(column_spec.log for column_spec in formula.inputs) or any(
            basis_function.shape == "log" for basis_function in basis_functions
        )


class IdentityWording(LinkWording):
    axis_scale = "plain"

    @property
    def effect_name(self) -> str:
        return f"Change in {self.view.format_axis_label(self.view.outcome_column)}"

    def format_effect_size(self, effect_size: float) -> str:
        return format_fixed(effect_size, self.view.error_decimals)  # the same decimals in every row


class LogitWording(LinkWording):
    axis_scale, limits = "log", (1 / MAX_ODDS_RATIO, MAX_ODDS_RATIO)
    effect_name = "Odds ratio"

    def format_effect_size(self, effect_size: float) -> str:
        return format_odds_ratio(effect_size)


class PowerWording(LinkWording):
    axis_scale = "percent"

    @property
    def effect_name(self) -> str:
        return f"Change in predicted {self.view.outcome}"

    def format_effect_size(self, effect_size: float) -> str:
        return format_percent_change(effect_size)

    def has_logarithm(self, formula: Formula) -> bool:
        return formula.power == 0 or super().has_logarithm(formula)


class LogWording(PowerWording):
    is_multiplicative = True

    def has_logarithm(self, formula: Formula) -> bool:
        return True


class HazardWording(LogitWording):
    effect_name = "Hazard ratio"
    is_event_rate = True

    def get_coefficient_headers(self, formula: Formula) -> list[str]:
        return (
            ["ln H (event)", "ln G (competing)"]
            if formula.others
            else super().get_coefficient_headers(formula)
        )

    def has_logarithm(self, formula: Formula) -> bool:
        return True


class RateWording(HazardWording):
    """The wording of the log link for a count outcome."""

    effect_name = "Rate ratio"


class CutpointsWording(LogitWording):
    effect_name = "Odds ratio of a higher grade"

    def get_constant_rows(self, formula: Formula) -> dict[str, list[float]]:
        cutpoints = enumerate(formula.cutpoints, 1)
        return {
            f"Cutpoint for {format_at_least(self.view.target.levels, k)}": [value] for k, value in cutpoints
        }


class SoftmaxWording(LogitWording):
    def get_coefficient_headers(self, formula: Formula) -> list[str]:
        return list(self.view.target.levels[1:])


LINK_WORDINGS: frozendict[str, type[LinkWording]] = frozendict(
    identity=IdentityWording,
    logit=LogitWording,
    odds=LogitWording,
    power=PowerWording,
    log=LogWording,
    hazard=HazardWording,
    rate=RateWording,
    cutpoints=CutpointsWording,
    softmax=SoftmaxWording,
)
