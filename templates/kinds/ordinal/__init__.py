"""The wording and tables of an ordinal outcome."""

from collections.abc import Mapping
from typing import Any

from fitbrief.templates.kinds.levels import CategoricalWording
from fitbrief.templates.labels import format_at_least, format_quantity
from fitbrief.templates.numbers import DASH, format_percent
from fitbrief.templates.text_tables import TextTable
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.kinds.likelihood_base import AssumptionTest
lazy from fitbrief.analyses.kinds.ordinal.section import OrdinalResult

ALPHA = 0.05
QUANTILE_GROUP_NOUNS = {2: "half", 3: "third", 4: "quarter", 5: "fifth"}
MAX_GROUP_SIZE_RATIO = 1.2  # largest over smallest; beyond it, ties make a noun such as "fifth" inaccurate


class Wording(CategoricalWording):
    loss, method, level = "ranked probability score", "proportional-odds logistic regression", "grade"
    loss_metric = "rps"
    lead_metric, skill_metric = ("c_index", "a", "concordance"), "c_index"
    reported_metrics = ("c_index", "rps", "log_loss", "accuracy")
    subgroup_metrics = ("bias", "c_index", "accuracy")  # the first is the one that is tested
    result = "the chance of each grade or a higher one"

    @property
    def validation_sections(self) -> tuple[str, ...]:
        first, *rest = super().validation_sections
        return (first, "grades", *rest) if self.view.has_signal else super().validation_sections

    @property
    def constant_phrase(self) -> str:
        return format_quantity(len(self.view.target.levels) - 1, "cutpoint")

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return super().metrics | {
            "c_index": MetricFormat("Concordance"),
            "rps": MetricFormat("Ranked probability score", short_name="RPS"),
            "accuracy": MetricFormat("Exact grade", "share", phrase="share with the exact grade"),
            "within_one": MetricFormat("Within one grade", "share", phrase="share within one grade"),
            "coverage": MetricFormat("Coverage", "share"),
            "bias": MetricFormat("Bias", phrase="bias in grades"),
        }

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {name: metrics[name] for name in ("c_index", "accuracy", "rps")}

    def get_level_counts(self, section_results: Mapping[str, Any]) -> list[int]:
        """Return the row count of each grade, from the "grades" entry of `section_results`."""
        return list(section_results["grades"].counts)

    def format_threshold(self, level: str) -> str:
        """Return "LEVEL or higher" for the grade `level`, or only its name if it is the highest."""
        return format_at_least(self.view.target.levels, self.view.target.levels.index(level))

    def get_band_noun(self, section: OrdinalResult) -> str:
        """Return the noun for a quantile group of predictions, such as "fifth"; "band" if the groups' sizes
        are unequal.
        """
        is_balanced = max(section.band_rows) <= MAX_GROUP_SIZE_RATIO * min(section.band_rows)
        return QUANTILE_GROUP_NOUNS.get(len(section.band_rows), "band") if is_balanced else "band"

    def compare_extreme_bands(self, section: OrdinalResult) -> tuple[str, float, float]:
        """Return the label of the most balanced threshold, and the observed proportion that meets it in the
        first and last band.
        """
        k = min(range(len(section.cuts)), key=lambda k: abs(section.cuts[k].proportion - 0.5)) + 1
        first, last = (min(float(section.band_observed[band][k:].sum()), 1) for band in (0, -1))
        return format_at_least(self.view.target.levels, k), first, last

    def list_miscalibrated_thresholds(self, section: OrdinalResult) -> list[str]:
        """Return the quoted labels of the thresholds whose calibration is poor."""
        return [
            f"“{self.format_threshold(cut.level)}”"
            for cut in section.cuts
            if cut.calibration and cut.calibration.is_poor
        ]

    def list_unpredicted_levels(self, section: OrdinalResult) -> list[str]:
        """Return the quoted names of the grades that are never the most probable prediction."""
        predicted_counts = zip(self.view.target.levels, section.confusion.sum(axis=0), strict=True)
        return [f"“{level}”" for level, n in predicted_counts if not n]

    def is_assumption_rejected(self, check: AssumptionTest) -> bool:
        """Return whether the global test in `check` rejects proportional odds at `ALPHA`."""
        return check.p_value < ALPHA

    def compute_baseline_within_one(self, section: OrdinalResult) -> float:
        """Return the proportion of rows within one grade of the best constant prediction."""
        weights = self.get_level_weights(section.counts)
        return max(sum(weights[max(k - 1, 0) : k + 2]) for k in range(len(weights))) / sum(weights)

    def make_threshold_table(self, section: OrdinalResult) -> TextTable:
        """Return the observed and predicted proportion, AUC and calibration slope at each threshold."""
        rows = [
            [
                self.format_threshold(cut.level),
                format_percent(cut.proportion, 1),
                format_percent(cut.calibration.mean_predicted, 1) if cut.calibration else DASH,
                self.view.format_with_interval("auc", cut.auc),
                self.view.format_with_interval("calibration_slope", cut.calibration.slope)
                if cut.calibration
                else DASH,
            ]
            for cut in section.cuts
        ]
        return [self.view.outcome, "Observed", "Predicted", "AUC", "Calibration slope"], rows
