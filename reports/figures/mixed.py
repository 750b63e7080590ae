"""The caterpillar plot of a mixed model."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.mixed import Mixed
from fitbrief.reports.figures import marks
from fitbrief.templates.mixed_tables import format_effect_name, format_factor_name, list_plotted_effects
from fitbrief.templates.view import View


def plot_clusters(figure: Figure, result: Mixed, view: View) -> None:
    """Draw the clusters' effects in ascending order, without their names, in one panel per random effect."""
    plotted_effects, colour = list_plotted_effects(result), marks.get_model_colour(view.recommended)
    panels = marks.make_panels(figure, len(plotted_effects), 2.4)
    scale = {"gaussian": view.format_axis_label(view.outcome_column), "binomial": "log odds"}
    for axes, (summary, effect) in zip(panels, plotted_effects, strict=True):
        ranks = np.arange(len(effect.modes))
        axes.axhline(0, color=marks.GREY, linewidth=0.8, zorder=1)
        low, high = effect.modes - effect.half_widths, effect.modes + effect.half_widths
        axes.vlines(ranks, low, high, color=colour, linewidth=0.8, alpha=0.6)
        axes.plot(ranks, effect.modes, "o", color=colour, markersize=3 if len(ranks) < 30 else 2)
        axes.set_xticks([])
        marks.set_axis_labels(
            axes,
            f"{format_factor_name(summary.factor, view)}, in order",
            f"Difference in {scale.get(result.family, 'log rate')}"
            if effect.feature is None
            else "Difference in slope",
            format_effect_name(effect, view),
        )
