"""The wording of a count outcome."""

import math
from collections.abc import Mapping

import numpy as np

from fitbrief.templates.kinds import KindWording
from fitbrief.templates.numbers import format_fixed, format_significant, is_finite
from fitbrief.templates.text_tables import format_range
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.kinds.count.section import Frequencies


class Wording(KindWording):
    loss, link = "deviance", "rate"
    loss_metric = "deviance_explained"
    lead_metric, skill_metric = ("mae", "an", "average error"), "deviance_explained"
    reported_metrics = ("mae", "rmse", "deviance_explained", "observed_expected")
    subgroup_metrics = ("observed_expected", "mae")  # the first is the one tested
    higher_is_better = False
    separation_remedy = "a weak ridge penalty"

    @property
    def method(self) -> str:  # type: ignore[override]
        """The regression's name: negative binomial if the target has a theta, and otherwise Poisson."""
        return "Poisson regression" if self.view.target.theta is None else "negative binomial regression"

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return {
            "mae": MetricFormat("Mean absolute error", "unit", "MAE"),
            "rmse": MetricFormat("Root mean squared error", "unit", "RMSE"),
            "deviance_explained": MetricFormat(
                "Deviance explained", "share", "Explained", "share of deviance explained"
            ),
            "observed_expected": MetricFormat(
                "Observed / predicted", "plain", "O/P", "ratio of observed to predicted"
            ),
            "calibration_slope": MetricFormat("Calibration slope", short_name="Slope"),
            "coverage": MetricFormat("Interval coverage", "share"),
        }

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        names = ("mae", "deviance_explained", "observed_expected", "calibration_slope")
        return {
            n: metrics[n] for n in names[: 4 if self.view.has_signal else 3] if is_finite(metrics[n].value)
        }

    @property
    def example_predictions(self) -> list[tuple[str, str]]:
        """A low and a high prediction, each formatted as (mean, prediction interval)."""
        assert self.view.performance and self.view.model.interval
        bands, compute_bounds = (
            self.view.performance.by_range,
            self.view.model.interval.compute_outcome_bounds,
        )
        means = [float(f"{band.middle:.2g}") for band in (bands[0], bands[-1])]
        intervals = zip(means, *compute_bounds(np.array(means)), strict=True)
        return [(format_significant(mean), format_range(low, high)) for mean, low, high in intervals]

    def format_overall_rate(self, section: Frequencies) -> tuple[str, str]:
        """Return the overall event rate and its denominator as text. The denominator is a power of 1,000
        units of exposure.
        """
        assert section.exposure
        rate = section.weighted_rate or section.total / section.exposure
        exposure_scale = 1000.0 ** max(-math.floor((math.log10(rate) + 1) / 3), 0)
        return format_significant(
            exposure_scale * rate
        ), "unit" if exposure_scale == 1 else f"{format_fixed(exposure_scale)} units"
