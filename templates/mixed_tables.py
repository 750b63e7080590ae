"""The names and tables of a mixed model's section."""

import math
from dataclasses import dataclass

from fitbrief.templates.numbers import format_fixed, format_percent, is_finite
lazy from fitbrief.analyses.core.random_factors import RandomFactor
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.sections.mixed import FactorSummary, Mixed, RandomEffect
lazy from fitbrief.templates.view import View

MAX_PANELS, SD_DIGITS = 3, 3


def format_factor_name(factor: RandomFactor, view: View) -> str:
    """Return "B", or "V within B" for a factor whose labels are reused in each cluster of another."""
    return " within ".join(map(view.label, reversed(factor.columns)))


def format_effect_name(effect: RandomEffect, view: View) -> str:
    """Return "Intercept", or "Slope of" and the slope's term."""
    return (
        f"Slope of {view.format_feature(effect.feature, view.formula, False)}"
        if effect.feature
        else "Intercept"
    )


def list_plotted_effects(section: Mixed) -> list[tuple[FactorSummary, RandomEffect]]:
    """Return the first MAX_PANELS random effects whose SD is not 0, each with its factor."""
    pairs = [
        (summary, effect) for summary in section.factors for effect in summary.effects if effect.sd.value
    ]
    return pairs[:MAX_PANELS]


def _format_sd(sd: Estimate) -> str:
    """Return a standard deviation with its interval, to the decimals that give its upper limit `SD_DIGITS` digits."""
    scale = sd.high if is_finite(sd.high) else sd.value
    decimals = max(SD_DIGITS - 1 - math.floor(math.log10(scale or 1)), 0)
    value, low, high = (format_fixed(x, decimals) for x in (sd.value, sd.low, sd.high))
    return f"{value} ({low} to {high})" if is_finite(sd.low + sd.high) else value


@dataclass(frozen=True)
class MixedTables:
    """`mixed_tables(v, section)` in the templates."""

    view: View
    section: Mixed

    @property
    def factor_names(self) -> list[str]:
        return [format_factor_name(summary.factor, self.view) for summary in self.section.factors]

    @property
    def has_slopes(self) -> bool:
        return any(len(summary.effects) > 1 for summary in self.section.factors)

    @property
    def has_figure(self) -> bool:
        return bool(list_plotted_effects(self.section))

    @property
    def icc_text(self) -> str:
        icc = self.section.icc
        value, low, high = (format_fixed(x, 2) for x in (icc.value, icc.low, icc.high))
        return f"{value} (95% interval {low} to {high})" if is_finite(icc.low + icc.high) else value

    def make_variance_table(self) -> tuple[list[str], list[list[str]]]:
        """Return a row for each random effect and for the residuals, without the columns that are empty."""
        header = ["Varies by", "Effect", "Clusters", "SD", "Correlation", "Share of variance"]
        rows = [
            [
                "" if effect.feature else name,
                format_effect_name(effect, self.view),
                "" if effect.feature else format_fixed(summary.cluster_count),
                _format_sd(effect.sd),
                "" if effect.correlation is None else format_fixed(effect.correlation, 2),
                "" if effect.feature else format_percent(summary.variance_fraction),
            ]
            for name, summary in zip(self.factor_names, self.section.factors, strict=True)
            for effect in summary.effects
        ]
        if residual_sd := self.section.residual_sd:
            rows.append(
                [
                    "Row",
                    "Residual",
                    "",
                    _format_sd(residual_sd),
                    "",
                    format_percent(1 - self.section.icc.value),
                ]
            )
        columns = [j for j in range(len(header)) if any(row[j] for row in rows)]
        return [header[j] for j in columns], [[row[j] for j in columns] for row in rows]

    def make_known_cluster_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the reported metrics for a new cluster and for a known one."""
        view, metric_sets = self.view, (self.view.model.metrics, self.section.known_cluster_metrics)
        rows = [
            [
                view.get_metric_name(name),
                *(view.format_with_interval(name, metrics[name]) for metrics in metric_sets),
            ]
            for name in view.reported_metrics
            if all(is_finite(metrics[name].value) for metrics in metric_sets)
        ]
        return ["Measure", "New cluster", "Known cluster"], rows
