"""What each kind of outcome must state about its nouns, metrics and sections."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

from fitbrief.templates.study_view import StudyView
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.validation.evaluation import Subgroup


@dataclass(frozen=True)
class MetricFormat:
    """The display names and scale of a metric.

    "share" and "rare" are percentages, and "rare" always has a decimal. A "unit" metric is in the outcome's units.
    """

    name: str
    scale: Literal["plain", "share", "rare", "unit"] = "plain"
    short_name: str = ""  # for a narrow column
    phrase: str = ""  # after "the", if that is not the name in lower case


COMMON_METRICS = {  # available to every kind
    "calibration_slope": MetricFormat("Calibration slope", short_name="Slope"),
    "linear_predictor_slope": MetricFormat("Calibration slope, over all follow-up"),
    "calibration_in_the_large": MetricFormat("Calibration in the large", short_name="In the large"),
    "observed_expected": MetricFormat(
        "Observed over expected", short_name="O/E", phrase="ratio of observed to expected"
    ),
}


@dataclass(frozen=True)
class BaseWording:
    """A kind's nouns, metrics and section order: `v.wording` in the templates."""

    view: StudyView

    # A kind must set these.
    loss: ClassVar[str]
    method: ClassVar[str]  # the name of the regression method
    lead_metric: ClassVar[tuple[str, str, str]]  # the metric that sentences quote, its article and its noun
    skill_metric: ClassVar[str]  # the metric that scores a single predictor
    higher_is_better: ClassVar[bool]  # for the first of `reported_metrics`

    shared_templates: ClassVar[tuple[str, ...]] = ()  # macro files, searched before common.html.j2
    sections: ClassVar[tuple[str, ...]] = ("selection", "full", "penalties", "scalings")
    loss_metric = ""  # the metric that is a monotone function of the loss, if it is not the lead
    link = ""  # a key of LINK_WORDINGS, if it differs from the formula's link
    separation_remedy = "Firth’s method"  # what keeps coefficients finite under separation
    searches_by_class = False  # curves are searched for class by class, and shrunk by an adaptive group lasso
    bic_sample_unit = "rows"
    is_selected_by_comparison = True  # the recommended formula won a comparison
    has_absolute_prediction = True  # false if the formula only compares rows, so that it cannot be applied
    prediction = "prediction"
    interval = "prediction interval"
    fit = "the log-likelihood"
    r2 = "Cox-Snell R²"
    subgroup_interval_count = 3  # the leading subgroup metrics that are printed with intervals

    @property
    def constant_phrase(self) -> str:
        """The noun phrase for the full model's parameters other than its coefficients."""
        return "an intercept"

    @property
    def validation_sections(self) -> tuple[str, ...]:
        """The sections after the final model."""
        return "performance", "stability", "diagnostics"

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        """The display format of each of the kind's metrics, by metric name."""
        raise NotImplementedError

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        """The names of the metrics in model comparisons, the primary one first."""
        raise NotImplementedError

    @property
    def subgroup_metrics(self) -> tuple[str, ...]:
        return self.reported_metrics[:1]

    def count_effective_rows(self, metric: str, group: Subgroup) -> int:
        """Return the number of rows or events in `group` that the estimate of `metric` is based on."""
        return group.rows

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        """Return the estimates from `metrics` that are the first page's key figures."""
        return {name: metrics[name] for name in self.reported_metrics}

    @property
    def title(self) -> str:
        return f"Predicting {self.view.outcome}"

    @property
    def predicted(self) -> tuple[str, str]:
        """The label and the unit of a prediction."""
        return f"Predicted {self.view.outcome}", self.view.append_unit("")

    @property
    def result(self) -> str:
        """The noun phrase for the formula's output."""
        return f"the predicted {self.view.outcome}"
