"""The view of the results that templates and figures use: the study's labels, and the wording of its kind."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from types import ModuleType

import numpy as np

from fitbrief.analyses.core.records import Estimate
from fitbrief.data.errors import InputError
from fitbrief.templates import numbers
from fitbrief.templates.effect_wording import EffectWording
from fitbrief.templates.links import LINK_WORDINGS, LinkWording
from fitbrief.templates.study_view import StudyView
from fitbrief.templates.wording import COMMON_METRICS, BaseWording, MetricFormat


def import_kind_module(package: str, name: str) -> ModuleType:
    """Import the module `package.name` of an outcome kind; raise InputError if it is absent, as there is no
    fallback.
    """
    try:
        return import_module(f"{package}.{name}")
    except ModuleNotFoundError as error:
        raise InputError(f'This fitbrief has no pages for "{name}". Upgrade fitbrief.') from error


@dataclass(frozen=True)
class View(StudyView):
    """A `StudyView` with the wording of its kind and link: `v` in the templates. Cheap to pickle for workers."""

    @cached_property
    def wording(self) -> BaseWording:
        """The `Wording` of the report's outcome kind."""
        wording: BaseWording = import_kind_module("fitbrief.templates.kinds", self.kind).Wording(self)
        return wording

    @cached_property
    def effect_wording(self) -> EffectWording:
        return EffectWording(self, self.wording)

    @property
    def link_name(self) -> str:
        return self.wording.link or self.formula.link

    @cached_property
    def link(self) -> LinkWording:
        """The wording for the formula's link function."""
        return LINK_WORDINGS[self.link_name](self)

    @property
    def separation_remedy(self) -> str:
        """The name of the penalty that keeps estimates finite under separation."""
        return "a weak ridge penalty" if self.study.analysis.random else self.wording.separation_remedy

    @property
    def title(self) -> str:
        return self.study.title or (self.effect_wording if self.effect else self.wording).title

    @property
    def reported_metrics(self) -> tuple[str, ...]:
        return self.wording.reported_metrics

    def get_metric(self, name: str) -> MetricFormat:
        """Return the display settings of the metric `name`: the kind's, else the common ones, else defaults."""
        return self.wording.metrics.get(name) or COMMON_METRICS.get(name, MetricFormat(name))

    def get_metric_name(self, name: str) -> str:
        """Return the full display name of the metric `name`."""
        return self.get_metric(name).name

    def get_metric_short_name(self, name: str) -> str:
        """Return the name of the metric `name` for a narrow table column."""
        return self.get_metric(name).short_name or self.get_metric_name(name)

    def get_metric_phrase(self, name: str) -> str:
        """Return the name of the metric `name` as it follows "the" in a sentence."""
        return self.get_metric(name).phrase or self.get_metric_name(name).lower()

    def value(self, metric: str, value: float | Estimate) -> str:
        """Format `value` of `metric` to the precision of the recommended model's interval, so that it rounds
        identically everywhere.
        """
        value = value.value if isinstance(value, Estimate) else value
        model_estimate, scale = self.model.metrics.get(metric), self.get_metric(metric).scale
        half_width = (model_estimate.high - model_estimate.low) / 2 if model_estimate else math.nan
        if scale == "rare":
            return numbers.format_percent(value, 1)  # small proportions, such as overdoses, need a decimal
        if scale == "share":
            return numbers.format_percent(value, min(max(numbers.choose_decimals(100 * half_width, 0), 0), 1))
        if scale == "unit":
            return numbers.format_fixed(value, self.error_decimals)
        return numbers.format_fixed(value, min(max(numbers.choose_decimals(half_width, 2), 2), 3))

    def format_with_unit(self, metric: str, value: float | Estimate) -> str:
        """Format `value` of `metric`, with the outcome's unit if the metric is on that scale."""
        text = self.value(metric, value)
        return self.append_unit(text) if self.get_metric(metric).scale == "unit" else text

    def format_lead_metric(self, scores: Mapping[str, float | Estimate]) -> str:
        """Format the entry of `scores` for the metric that sentences quote, with its unit."""
        return self.format_with_unit(self.wording.lead_metric[0], scores[self.wording.lead_metric[0]])

    def format_prediction_interval(self, prediction: float) -> str:
        """Format the recommended model's prediction interval around `prediction` as "low to high", with the unit."""
        assert self.model.interval
        low, high = (
            self.value("mae", bound.item())
            for bound in self.model.interval.compute_outcome_bounds(np.array(prediction))
        )
        return self.append_unit(f"{low} to {high}")

    def format_interval(self, metric: str, estimate: Estimate) -> str:
        """Format the bounds of `estimate` as "low to high", rounded as `metric` is, or finer if both would
        be the same whole percentage.
        """
        low, high = self.value(metric, estimate.low), self.value(metric, estimate.high)
        if low == high and self.get_metric(metric).scale == "share":
            low, high = numbers.format_percent(estimate.low, 1), numbers.format_percent(estimate.high, 1)
        return f"{low} to {high}"

    def format_with_interval(self, metric: str, estimate: Estimate) -> str:
        """Format `estimate` of `metric` as "value (low to high)", omitting a degenerate or undefined interval."""
        return self.value(metric, estimate) + (
            f" ({self.format_interval(metric, estimate)})" if estimate.high > estimate.low else ""
        )

    def format_estimate(self, metric: str, scores: Mapping[str, Estimate]) -> str:
        """Return `scores[metric]` with its unit and its labelled 95% interval, as in the key figures."""
        estimate = scores[metric]
        interval = (
            f" (95% interval {self.format_interval(metric, estimate)})"
            if estimate.high > estimate.low
            else ""
        )
        return self.format_with_unit(metric, estimate) + interval

    def format_effect(self, effect_size: Estimate) -> str:
        """Format `effect_size` on the link's effect scale, with its interval if it has one."""
        value, low, high = map(
            self.link.format_effect_size, (effect_size.value, effect_size.low, effect_size.high)
        )
        return f"{value} ({low} to {high})" if effect_size.high >= effect_size.low and low != high else value
