"""The wording and tables of a dosing formula."""

from collections.abc import Mapping

from fitbrief.templates.kinds.quantity import ContinuousWording
from fitbrief.templates.text_tables import TextTable, format_coefficients
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.kinds.dose.dosing import Dosing

DOSE_CATEGORIES = ("within", "over", "under")


class Wording(ContinuousWording):
    loss, prediction = "dosing loss", "dose"
    higher_is_better, is_selected_by_comparison = True, False
    sections = ("dosing", *ContinuousWording.sections)
    subgroup_interval_count = 1
    rare_proportion_threshold = 0.2  # a smaller proportion is written as "1 in N"

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        def make_proportion_metric(name: str, short: str = "") -> MetricFormat:
            return MetricFormat(name, "rare" if short else "share", short, f"share of doses {name.lower()}")

        tolerance_text = self.view.tolerance
        metrics = super().metrics | {
            "loss": MetricFormat("Dosing loss", "share", "Loss"),
            "within_dose": make_proportion_metric(f"Within {tolerance_text}"),
            "overdosed": make_proportion_metric(f"More than {tolerance_text} too much", "Over"),
            "underdosed": make_proportion_metric(f"More than {tolerance_text} too little", "Under"),
        }
        for suffix, threshold_text in (("", tolerance_text), ("_10", "10%")):
            metrics |= {
                f"within{suffix}": make_proportion_metric(f"Off by at most {threshold_text} of the estimate"),
                f"over{suffix}": make_proportion_metric(
                    f"Too high by over {threshold_text} of the estimate", "Over"
                ),
                f"under{suffix}": make_proportion_metric(
                    f"Too low by over {threshold_text} of the estimate", "Under"
                ),
            }
        return metrics

    @property
    def accuracy_metrics(self) -> tuple[str, ...]:
        """The metrics for doses within tolerance, too high and too low. Results of 0.2.0 have only those
        relative to the estimate.
        """
        return (
            ("within_dose", "overdosed", "underdosed")
            if "overdosed" in self.view.model.metrics
            else DOSE_CATEGORIES
        )

    subgroup_metrics = accuracy_metrics

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return (*self.accuracy_metrics, "loss")

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        return {name: metrics[name] for name in (*self.accuracy_metrics, "mae")}

    @property
    def title(self) -> str:
        return f"Estimating {self.view.outcome} for dosing"

    def make_asymmetric_loss_table(self, section: Dosing) -> TextTable:
        """Return the coefficients and dose accuracy of the formulas that penalise overdoses, and underdoses,
        three times as much.
        """
        assert section.anaesthetic and section.wormer
        view, options, formula = self.view, (section.anaesthetic, section.wormer), section.anaesthetic.formula
        names = ["Intercept", *(view.format_feature(feature, formula) for feature in formula.features)]
        rows = list(
            map(
                list,
                zip(
                    names,
                    *(format_coefficients(option.formula, section.digits) for option in options),
                    strict=True,
                ),
            )
        )
        for metric, category in zip(self.accuracy_metrics, DOSE_CATEGORIES, strict=True):
            rows.append(
                [
                    view.get_metric_name(metric),
                    *(view.value(metric, getattr(option, category)) for option in options),
                ]
            )
        return ["Term or result", "Anaesthetic (overdose × 3)", "Wormer (underdose × 3)"], rows
