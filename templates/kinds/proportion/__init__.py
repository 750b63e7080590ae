"""The wording of events out of a number of trials."""

from collections.abc import Mapping

from fitbrief.templates.kinds import KindWording
from fitbrief.templates.numbers import is_finite
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate


class Wording(KindWording):
    loss, method, prediction, result = "deviance", "binomial logistic regression", "probability", "the risk"
    lead_metric, skill_metric = (
        ("deviance_explained", "a", "share of deviance explained"),
        "deviance_explained",
    )
    reported_metrics = ("deviance_explained", "mae", "auc", "observed_expected")
    subgroup_metrics = ("observed_expected", "mae")  # the first is the one tested
    higher_is_better = True
    interval = "confidence interval"
    separation_remedy = "a weak ridge penalty"

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return {
            "deviance_explained": MetricFormat(
                "Deviance explained", "share", "Explained", "share of deviance explained"
            ),
            "mae": MetricFormat("Mean absolute error", "share", "MAE"),
            "auc": MetricFormat("AUC for one trial", short_name="AUC", phrase="AUC for one trial"),
        }

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        names = ("deviance_explained", "mae", "auc", "calibration_slope")[: 4 if self.view.has_signal else 3]
        return {name: metrics[name] for name in names if is_finite(metrics[name].value)}

    @property
    def trials(self) -> str:
        """The label of the column that holds the number of trials."""
        return self.view.label(self.view.target.trials)

    @property
    def title(self) -> str:
        return f"Predicting {self.view.outcome} out of {self.trials}"

    @property
    def predicted(self) -> tuple[str, str]:
        return f"Probability of {self.view.outcome} in one trial", ""
