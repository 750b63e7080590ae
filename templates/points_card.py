"""The items and risks of a points score as text: `points_card(r, v)` in the templates."""

from dataclasses import dataclass
from functools import cached_property
from math import floor, isinf

from fitbrief.analyses.design.design_spec import NOT_RECORDED, ColumnSpec
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.points import Answer, list_answers
from fitbrief.analyses.sections.points import PointsScore, TotalRisk
from fitbrief.analyses.validation.model_comparison import POINTS_MODEL
from fitbrief.analyses.validation.model_results import ModelResult
from fitbrief.templates.labels import format_list
from fitbrief.templates.numbers import format_exact, format_fixed, is_finite
from fitbrief.templates.results import Results
from fitbrief.templates.view import View

type TableText = tuple[list[str], list[list[str]]]

MAX_LISTED_LEVELS = 6  # an answer with more is "any other", if it is the only one


@dataclass(frozen=True)
class Item:
    """One predictor on the card. `fitted_range` is "" for a factor or a column of grades."""

    label: str
    fitted_range: str
    answers: list[tuple[str, int]]  # each with its points


def format_risk(risk: float) -> str:
    """Format a predicted risk in percent, without the sign: to one decimal below 1, and never as 0 or 100."""
    if risk < 0.001:
        return "<0.1"
    return ">99" if risk >= 0.995 else format_fixed(100 * risk, int(risk < 0.0095))


@dataclass(frozen=True)
class PointsCard:
    results: Results
    view: View

    @cached_property
    def section(self) -> PointsScore:
        return PointsScore.model_validate(self.results.sections["points"])

    @property
    def model(self) -> ModelResult:
        return self.results.models[POINTS_MODEL]

    @property
    def formula(self) -> Formula:
        assert self.model.formula
        return self.model.formula

    @property
    def is_usable(self) -> bool:
        """Whether there is a score that the report offers for use."""
        return (
            "points" in self.results.sections
            and bool(self.formula.points)
            and self.view.has_signal
            and self.model.gain.value > 0
        )

    @cached_property
    def items(self) -> list[Item]:
        """The predictors, those that can earn the most points first."""
        items = map(self._make_item, self.formula.inputs)
        return sorted(items, key=lambda item: -max(points for _, points in item.answers))

    @property
    def risks(self) -> tuple[TotalRisk, ...]:
        return self.section.risks

    @staticmethod
    def format_value(row: TotalRisk) -> str:
        return format_risk(row.risk.value)

    @staticmethod
    def format_interval(row: TotalRisk) -> str:
        return " to ".join(dict.fromkeys(map(format_risk, (row.risk.low, row.risk.high))))

    def format_short_interval(self, row: TotalRisk) -> str:
        """Format the interval for a narrow cell: with a dash, and with open ends rounded outwards."""
        return (
            self.format_interval(row)
            .replace("<0.1 to", "0 to")
            .replace("to >99", "to 100")
            .replace(" to ", "–")
        )

    def _make_item(self, spec: ColumnSpec) -> Item:
        answers = list_answers(self.formula, spec)
        if spec.levels:
            is_long = [len(answer.levels) > MAX_LISTED_LEVELS for answer in answers]
            texts = [
                (
                    "any other" if long and sum(is_long) == 1 else format_list(a.levels, len(a.levels), "or"),
                    a.points,
                )
                for a, long in zip(answers, is_long, strict=True)
            ]
            if sum(is_long) == 1:
                texts.append(texts.pop(is_long.index(True)))
            if spec.name in self.section.incomplete_columns:
                texts.append((NOT_RECORDED, next(a.points for a in answers if spec.commonest in a.levels)))
            return Item(self.view.label(spec.name), "", texts)
        is_graded = spec.name in self.section.graded_columns
        texts = [
            (self._format_answer(answer, spec, is_graded), answer.points)
            for answer in answers
            if answer.form != "missing" or spec.name in self.section.incomplete_columns
        ]
        fitted_range = "" if is_graded else f"{format_exact(spec.low, 6)} to {format_exact(spec.high, 6)}"
        return Item(self.view.format_axis_label(spec.name), fitted_range, texts)

    @staticmethod
    def _format_answer(answer: Answer, spec: ColumnSpec, is_graded: bool) -> str:
        if answer.form != "range":
            return NOT_RECORDED if answer.form == "missing" else f"exactly {format_exact(spec.spike or 0)}"
        if isinf(answer.low) and isinf(answer.high):
            return "any value" if spec.spike is None else "any other value"
        if is_graded:
            first, last = floor(max(answer.low + 1, spec.low)), floor(min(answer.high, spec.high))
            if (spec.low, spec.high) == (0, 1):
                return "yes (1)" if first else "no (0)"
            return " to ".join(dict.fromkeys(map(format_exact, (first, last))))
        if isinf(answer.low):
            return format_exact(answer.high, 13) + ("" if answer.high == spec.low == 0 else " or less")
        upper_limit = "" if isinf(answer.high) else f", up to {format_exact(answer.high, 13)}"
        return f"over {format_exact(answer.low, 13)}{upper_limit}"

    def make_item_table(self, predictor_heading: str) -> TableText:
        """Return the head and rows of the table of answers and their points."""
        rows = [
            ["" if k else item.label, text, str(points)]
            for item in self.items
            for k, (text, points) in enumerate(item.answers)
        ]
        return [predictor_heading, "Answer", "Points"], rows

    def make_risk_table(self) -> TableText:
        """Return the head and rows of the table of totals. A band's figures are in the row of its first total."""
        rows = {
            risk.total: [
                str(risk.total) + "*" * risk.is_extrapolated,
                f"{self.format_value(risk)} ({self.format_interval(risk)})",
            ]
            for risk in self.risks
        }
        for band in self.section.bands:
            first, *others = (total for total in rows if band.low <= total <= band.high)
            estimate = band.observed
            value, low, high = (
                format_fixed(100 * x, int(estimate.high < 0.1))
                for x in (estimate.value, estimate.low, estimate.high)
            )
            rows[first] += [
                f"{first} to {others[-1]}" if others else str(first),
                format_fixed(band.count),
                f"{value} ({low} to {high})" if is_finite(estimate.low) else "–",
            ]
        head = ["Total", "Risk, %", "Totals counted", "Number", "Observed, %"]
        return head, [row + [""] * (len(head) - len(row)) for row in rows.values()]
