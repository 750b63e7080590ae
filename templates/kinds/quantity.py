"""The wording that continuous outcomes share: regression and dose."""

from fitbrief.templates.kinds import KindWording
from fitbrief.templates.wording import MetricFormat


class ContinuousWording(KindWording):
    shared_templates = ("kinds/quantity.html.j2",)
    lead_metric, skill_metric = ("mae", "an", "average error"), "r2"
    method = "linear regression"
    fit = r2 = "R²"

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return {
            "rmse": MetricFormat("Root mean squared error", "unit", "RMSE"),
            "mae": MetricFormat("Mean absolute error", "unit", "MAE"),
            "r2": MetricFormat("R²", phrase="R²"),
            "calibration_in_the_large": MetricFormat(
                "Mean of actual less predicted", "unit", "Actual less predicted"
            ),
            "coverage": MetricFormat("Interval coverage", "share"),
        }

    @property
    def has_widening_interval(self) -> bool:
        """Whether the prediction interval is wider at the highest predictions than at the lowest."""
        assert self.view.model.interval
        first_width, *_, last_width = (above - below for _, below, above in self.view.model.interval.knots)
        return last_width > first_width
