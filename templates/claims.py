"""Claims that hold their measure, values and verdict together: `claims(v)` in the templates.

A sentence branches on a claim's `verdict` and prints its `text`, so it cannot quote one measure for a verdict that
another decided. benchmarks/claims.py checks the rendered sentences against their numbers.
"""

from dataclasses import dataclass
from typing import Literal

from fitbrief.templates import numbers
from fitbrief.templates.labels import format_list
from fitbrief.templates.notation import format_contrast
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.model.effects import Contrast
lazy from fitbrief.templates.view import View

Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class GainClaim:
    """The paired fraction of a reference model's loss that another model saves."""

    measure: str
    gain: Estimate
    level: int = 90  # of the interval, in percent

    @property
    def verdict(self) -> Verdict:
        """The sign of the gain: "better" or "worse" if its interval excludes 0, and otherwise "unclear"."""
        return "better" if self.gain.low > 0 else "worse" if self.gain.high < 0 else "unclear"

    @property
    def text(self) -> str:
        """The phrase that gives the gain with its interval."""
        value, interval = numbers.format_gain(self.gain.value, self.gain.low, self.gain.high)
        return f"a gain in {self.measure} of {value} ({self.level}% interval {interval})"


@dataclass(frozen=True)
class ScoreClaim:
    """One metric in test rows against cross-validation. The verdict is clear only if the intervals are disjoint."""

    view: View
    metric: str
    test: Estimate
    reference: Estimate

    @property
    def verdict(self) -> Verdict:
        """Whether the test score is "better" or "worse" than the reference; "unclear" if the intervals overlap."""
        if not (self.test.low > self.reference.high or self.test.high < self.reference.low):
            return "unclear"
        is_higher = self.test.value > self.reference.value
        return "better" if is_higher == self.view.wording.higher_is_better else "worse"

    @property
    def text(self) -> str:
        """The clause that gives the test and reference scores with their intervals."""
        test, reference = (
            self.view.format_with_interval(self.metric, x) for x in (self.test, self.reference)
        )
        return f"its {self.view.get_metric_phrase(self.metric)} is {test} against {reference}"


@dataclass(frozen=True)
class SlopeClaim:
    """A calibration slope against its ideal value of 1."""

    slope: Estimate

    @property
    def verdict(self) -> Literal["extreme", "timid", "unclear"]:
        """The calibration slope's interval against 1: "extreme" if below, "timid" if above, else "unclear"."""
        return "extreme" if self.slope.high < 1 else "timid" if self.slope.low > 1 else "unclear"

    @property
    def text(self) -> str:
        """The slope and its 95% interval, with enough decimals to distinguish the limits from 1."""
        decimals = numbers.count_decimals(self.slope.low - 1, self.slope.high - 1, 2)
        value, low, high = (
            numbers.format_fixed(x, decimals) for x in (self.slope.value, self.slope.low, self.slope.high)
        )
        return f"{value} (95% interval {low} to {high})"


@dataclass(frozen=True)
class Claims:
    view: View

    def compare_losses(self, gain: Estimate, level: int = 90) -> GainClaim:
        """Return the claim for a paired skill score `gain` in the kind's loss, whose interval has `level`
        percent coverage.
        """
        return GainClaim(self.view.wording.loss, gain, level)

    def compare_with_validation(self, scores: dict[str, Estimate]) -> ScoreClaim:
        """Return the claim that compares the primary metric in the test `scores` with its cross-validated estimate."""
        metric = self.view.reported_metrics[0]
        return ScoreClaim(self.view, metric, scores[metric], self.view.model.metrics[metric])

    def is_worse_in(self, scores: dict[str, Estimate] | None) -> bool:
        """Return whether there are test `scores`, and they are clearly worse than cross-validation's."""
        return scores is not None and self.compare_with_validation(scores).verdict == "worse"

    def evaluate_slope(self, slope: Estimate) -> SlopeClaim:
        """Return the claim that compares the calibration `slope` with 1."""
        return SlopeClaim(slope)

    def format_condition(self, contrast: Contrast) -> str:
        """Return the values of the interacting inputs at which `contrast` was evaluated; "" if it has none."""
        view, formula = self.view, self.view.formula
        products = [
            {basis_function.input for basis_function in feature.parts} for feature in formula.features
        ]
        partners = set().union(*(names for names in products if contrast.input in names)) - {contrast.input}
        if not partners:
            return ""
        if view.recommended == "curved":
            return f"averaged over {view.format_labels(sorted(partners), 2)}"
        values = (
            f"{view.label(column_spec.name)} is "
            + (
                column_spec.reference
                if column_spec.levels
                else view.append_unit(numbers.format_exact(column_spec.median, 4), column_spec.name)
            )
            for column_spec in formula.inputs
            if column_spec.name in partners
        )
        return f"where {format_list(values)}"

    def format_step(self, contrast: Contrast) -> str:
        """Return the change that an effect is for, with its unit and any condition."""
        change = format_contrast(contrast)
        if contrast.step in ("quartiles", "range", "increment"):
            change = self.view.append_unit(change, contrast.input)
        return ", ".join(filter(None, [change, self.format_condition(contrast)]))
