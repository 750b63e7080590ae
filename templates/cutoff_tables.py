"""The phrases and tables of the section on cut-offs."""

from dataclasses import dataclass

from fitbrief.templates.numbers import (
    DASH,
    format_exact,
    format_fixed,
    format_percent,
    format_two_digits,
    is_finite,
)
from fitbrief.templates.validation_tables import ValidationTableBuilder
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.sections.cutoffs import Cutoff, Cutoffs
lazy from fitbrief.analyses.validation.cutoffs import Accuracy
lazy from fitbrief.templates.view import View

MAX_ROUNDED_RISK = 0.99  # three digits could round a higher one to 100%
SOURCE_NAMES = frozendict(
    given="These rows",
    apparent="Apparent",
    cross_validated="Cross-validated",
    holdout="Hold-out",
    external="External",
)


def _format_rate(rate: Estimate) -> str:
    """Return `rate` as a percentage with its interval, or a dash if it is undefined."""
    value, low, high = map(format_percent, (rate.value, rate.low, rate.high))
    return f"{value} ({low.removesuffix('%')} to {high.removesuffix('%')})" if is_finite(rate.value) else DASH


def _format_ratio(ratio: Estimate) -> str:
    value, low, high = map(format_two_digits, (ratio.value, ratio.low, ratio.high))
    return f"{value} ({low} to {high})" if is_finite(ratio.value) else DASH


def _format_class_counts(*counts: int | None) -> list[str]:
    """Format one class's two `counts`. Beside a suppressed count, the other is marked as approximate."""
    return ["Few" if count is None else "≈" * (None in counts) + format_fixed(count) for count in counts]


@dataclass(frozen=True)
class CutoffTables:
    """`cutoff_tables(v, section)` in the templates."""

    view: View
    section: Cutoffs

    def format_rule(self, cutoff: Cutoff) -> str:
        """Return the condition for a positive result, such as "glucose ≥ 126 mg/dl" or "risk ≥ 20%"."""
        view, sign = self.view, "≤" if cutoff.is_low_positive else "≥"
        if cutoff.scale == "column":
            name, value = view.label(cutoff.model), view.append_unit(format_exact(cutoff.value), cutoff.model)
        else:
            is_rounded = cutoff.is_youden and cutoff.value < MAX_ROUNDED_RISK
            name, value = "risk", format_exact(100 * cutoff.value, 3 if is_rounded else 10) + "%"
            if any(other.model != cutoff.model for other in self.section.cutoffs):
                name += f" by {ValidationTableBuilder(view).get_external_model_phrase(cutoff.model)}"
        return f"{name} {sign}\N{NO-BREAK SPACE}{value}"

    def _list_rows(self) -> list[tuple[list[str], Accuracy]]:
        """Return each evaluation with its two label cells. Only a cut-off's first row names it."""
        return [
            (
                [
                    "" if index else self.format_rule(cutoff) + ", Youden’s" * cutoff.is_youden,
                    SOURCE_NAMES[source],
                ],
                accuracy,
            )
            for cutoff in self.section.cutoffs
            for index, (source, accuracy) in enumerate(cutoff.accuracy.items())
        ]

    @property
    def has_suppressed_counts(self) -> bool:
        return any("Few" in row[2:] for row in self.make_count_table()[1])

    @property
    def has_undefined_measures(self) -> bool:
        return any(DASH in row[2:] for row in self.make_measure_table()[1])

    def make_count_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and rows of the confusion-matrix counts at each cut-off."""
        header = [
            "Positive if",
            "Figures",
            "True positives",
            "False negatives",
            "False positives",
            "True negatives",
        ]
        return header, [
            [
                *labels,
                *_format_class_counts(accuracy.true_positives, accuracy.false_negatives),
                *_format_class_counts(accuracy.false_positives, accuracy.true_negatives),
            ]
            for labels, accuracy in self._list_rows()
        ]

    def make_measure_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and rows of sensitivity, specificity, PPV, NPV and likelihood ratios at each cut-off."""
        return ["Positive if", "Figures", "Sensitivity", "Specificity", "PPV", "NPV", "LR+", "LR−"], [
            [
                *labels,
                *map(_format_rate, (accuracy.sensitivity, accuracy.specificity, accuracy.ppv, accuracy.npv)),
                *map(_format_ratio, (accuracy.positive_likelihood_ratio, accuracy.negative_likelihood_ratio)),
            ]
            for labels, accuracy in self._list_rows()
        ]
