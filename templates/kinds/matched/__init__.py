"""The wording of cases and controls in matched sets."""

from collections.abc import Mapping

from fitbrief.templates.kinds import KindWording
from fitbrief.templates.numbers import is_finite
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.sections.description import Description


class Wording(KindWording):
    loss, link, method = "deviance", "odds", "conditional logistic regression"
    prediction, result = "odds", "the relative odds"
    lead_metric, skill_metric = ("concordance", "a", "concordance"), "concordance"
    loss_metric = "deviance_explained"
    reported_metrics = ("concordance", "deviance_explained")
    higher_is_better = True
    separation_remedy = "a weak ridge penalty"
    bic_sample_unit = "cases"
    fit = "the conditional log-likelihood"
    constant_phrase = "no intercept"
    has_absolute_prediction = False

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return {
            "concordance": MetricFormat("Concordance within sets", short_name="Concordance"),
            "deviance_explained": MetricFormat(
                "Deviance explained", "share", "Explained", "share of deviance explained"
            ),
        }

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        names = (*self.reported_metrics, *["calibration_slope"] * self.view.has_signal)
        return {name: metrics[name] for name in names if is_finite(metrics[name].value)}

    def get_group_sizes(self, section: Description) -> list[tuple[str, int]]:
        """Return (heading, row count) for all rows, the controls and the cases."""
        case_count = section.events or 0
        return [("All", section.rows), ("Controls", section.rows - case_count), ("Cases", case_count)]

    @property
    def title(self) -> str:
        return f"Matched comparison of {self.view.outcome}"

    @property
    def predicted(self) -> tuple[str, str]:
        return "Relative odds", ""
