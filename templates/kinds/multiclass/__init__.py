"""The wording and tables of a multiclass outcome."""

from collections.abc import Mapping
from typing import Any

from fitbrief.templates.claims import Claims
from fitbrief.templates.kinds.levels import MAX_ANNOTATED_COLUMNS, CategoricalWording
from fitbrief.templates.labels import format_cardinal
from fitbrief.templates.numbers import DASH, format_fixed, format_percent, is_finite
from fitbrief.templates.text_tables import TextTable, split_table
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.kinds.multiclass.section import ClassPerformance, MulticlassResult
lazy from fitbrief.analyses.sections.final import Final

MIN_SENSITIVITY_DIFFERENCE = 0.1  # between two classes, for the first page to mention it
MAX_EFFECT_COLUMNS = 4  # classes in one table


def _format_proportion(estimate: Estimate) -> str:
    value, low, high = map(format_percent, (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})" if is_finite(estimate.low) else value


class Wording(CategoricalWording):
    loss, method, level = "log loss", "multinomial logistic regression", "class"
    loss_metric = "log_loss"
    searches_by_class = True
    lead_metric, skill_metric = ("accuracy", "an", "accuracy"), "auc"

    @property
    def validation_sections(self) -> tuple[str, ...]:
        return ("classes",) * self.view.has_signal + super().validation_sections

    @property
    def constant_phrase(self) -> str:
        predictor_count = len(self.view.target.levels) - 1
        return (
            f"an intercept, in each of its {format_cardinal(predictor_count)} sums,"
            if predictor_count > 1
            else "an intercept"
        )

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return super().metrics | {
            "balanced_accuracy": MetricFormat("Balanced accuracy", "share", short_name="Balanced"),
            "top_two": MetricFormat(
                "Among two likeliest", "share", "Top two", "share among the two likeliest"
            ),
            "auc": MetricFormat("Mean AUC", phrase="mean AUC"),
            "brier": MetricFormat("Brier score", short_name="Brier", phrase="Brier score"),
        }

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return "accuracy", "top_two" if self.has_many_levels else "balanced_accuracy", "auc", "log_loss"

    @property
    def subgroup_metrics(self) -> tuple[str, ...]:
        return ("accuracy", "top_two")[: 1 + self.has_many_levels]

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {name: metrics[name] for name in (*self.subgroup_metrics, "balanced_accuracy", "auc")}

    def get_level_counts(self, section_results: Mapping[str, Any]) -> list[int]:
        """Return the row count of each class, from the "classes" entry of `section_results`."""
        return list(
            section_results["classes"].counts
            or (class_result.rows for class_result in section_results["classes"].classes)
        )

    def find_sensitivity_extremes(
        self, section: MulticlassResult
    ) -> tuple[ClassPerformance, ClassPerformance] | None:
        """Return the classes with the highest and the lowest sensitivity; None if within
        `MIN_SENSITIVITY_DIFFERENCE`.
        """
        defined_classes = [
            class_result for class_result in section.classes if is_finite(class_result.sensitivity.value)
        ]
        worst, *_, best = sorted(defined_classes * 2, key=lambda class_result: class_result.sensitivity.value)
        return (
            (best, worst)
            if best.sensitivity.value - worst.sensitivity.value >= MIN_SENSITIVITY_DIFFERENCE
            else None
        )

    def list_unpredicted_levels(self, section: MulticlassResult) -> list[str]:
        """Return the quoted names of the classes that are never the most probable prediction."""
        predicted_counts = zip(section.classes, section.confusion.sum(axis=0), strict=True)
        return [f"“{class_result.level}”" for class_result, n in predicted_counts if not n]

    def find_worst_confusion(self, section: MulticlassResult) -> tuple[str, str, float] | None:
        """Return (true class, predicted class, proportion) for the largest off-diagonal rate of the confusion
        matrix, or None.
        """
        levels, rows = self.view.target.levels, section.confusion.tolist()
        cells = (
            (n / sum(row), j, k) for j, row in enumerate(rows) for k, n in enumerate(row) if n and j != k
        )
        proportion, j, k = max(cells, default=(0, 0, 0))
        return (levels[j], levels[k], proportion) if proportion else None

    def make_class_table(self, section: MulticlassResult) -> TextTable:
        """Return each class's row count and one-versus-rest AUC, sensitivity, specificity, precision and
        calibration slope.
        """
        rows = [
            [
                *(
                    class_result.level,
                    format_fixed(class_result.rows),
                    self.view.format_with_interval("auc", class_result.auc),
                ),
                *(
                    _format_proportion(class_result.sensitivity),
                    format_percent(class_result.specificity.value),
                    _format_proportion(class_result.precision),
                ),
                format_fixed(class_result.calibration.slope.value, 2) if class_result.calibration else DASH,
            ]
            for class_result in section.classes
        ]
        return ["Class", "Rows", "AUC", "Sensitivity", "Specificity", "Precision", "Slope"], rows

    def make_class_effect_tables(self, section: Final) -> list[TextTable]:
        """Return the odds ratios, with a column per non-reference class; [] if the figure already prints
        every number.
        """
        view, levels, rows = self.view, self.view.target.levels[1:], []
        if section.inference == "none" and len(levels) <= MAX_ANNOTATED_COLUMNS:
            return []
        for k in range(0, len(section.effects), len(levels)):
            contrast = section.effects[k].contrast
            contrast_text = Claims(view).format_step(contrast)
            rows.append(
                [
                    view.label(contrast.input),
                    contrast_text,
                    *(view.format_effect(e.size) for e in section.effects[k : k + len(levels)]),
                ]
            )
        max_columns = MAX_EFFECT_COLUMNS * (1 + (section.inference == "none"))
        return split_table(([view.predictor.capitalize(), "Step", *levels], rows), 2, max_columns)
