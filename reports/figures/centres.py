"""Forest plots of performance by centre or period."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.centres import Centres
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.templates.validation_tables import format_centre_name
from fitbrief.templates.view import View

IDEAL_VALUES = {"calibration_slope": 1, "observed_expected": 1, "calibration_in_the_large": 0}


def plot_centres(figure: Figure, result: Centres, view: View) -> None:
    """Draw a forest plot of each metric by centre or period, with the pooled estimate and its prediction interval."""
    largest = sorted(result.centres, key=lambda centre: -centre.rows)[: marks.MAX_FOREST_ROWS]
    plotted_centres = sorted(largest, key=lambda centre: centre.block_number)
    panels, colour = (
        marks.make_panels(figure, len(result.scales), sharey=True),
        marks.get_model_colour(view.recommended),
    )
    positions, rows_height = marks.set_row_labels(
        panels[0], [*map(format_centre_name, plotted_centres), *["Pooled"] * bool(result.pooled)], 26, 0.18
    )
    figure.set_figheight(0.65 + rows_height)
    for axes, (name, scale) in zip(panels, result.scales.items(), strict=True):
        for y, centre in zip(positions, plotted_centres, strict=False):
            if estimate := centre.metrics.get(name):
                axes.plot([estimate.low, estimate.high], [y, y], color=colour, linewidth=1)
                axes.plot(estimate.value, y, "o", color=colour)
        if name in IDEAL_VALUES:
            axes.axvline(IDEAL_VALUES[name], color=marks.GREY, linewidth=0.8, zorder=1)
        if pooled := result.pooled.get(name):
            mean, y = pooled.mean, positions[-1]
            corners = y + np.array([0, 0.05, 0, -0.05])
            axes.fill(
                [mean.low, mean.value, mean.high, mean.value], corners, color=marks.TEXT_COLOUR, zorder=3
            )
            if not result.forwards:
                axes.plot(pooled.expected, [y, y], color=marks.LIGHT_GREY, linewidth=5, solid_capstyle="butt")
        if scale == "log":
            # The data limits ignore values that a log scale cannot show, such as a bound of zero.
            marks.set_ratio_axis(axes, "x", min(axes.dataLim.minposx, 1), max(axes.dataLim.x1, 1), 5)
        axes.tick_params(axis="y", length=0)
        axes.spines["left"].set_visible(False)
        axes.set_xlabel(wrap_label(view.get_metric_name(name), 30, 2))
