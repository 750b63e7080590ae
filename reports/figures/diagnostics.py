"""Residuals and influence."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.diagnostics import Diagnostics
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View


def plot_residuals(figure: Figure, result: Diagnostics, view: View) -> None:
    """Plot residuals against predictions, and the largest Cook's distances if any row is influential."""
    assert result.residuals
    axes, *influence_axes = marks.make_panels(
        figure, 2 if result.checks and result.checks.influential else 1, 1.7
    )
    colour = marks.get_model_colour(view.recommended)
    marks.draw_scatter(axes, result.residuals, colour)
    axes.axhline(0, color=marks.GREY, linewidth=0.8)
    plotter = make_plotter(view)
    marks.set_axis_labels(axes, plotter.predicted_label, plotter.residual_label)
    plotter.format_prediction_ticks(axes.xaxis)
    marks.format_as_percent(*[axes.yaxis] * plotter.residual_in_percent)
    if result.checks and influence_axes:
        influence_axes[0].vlines(
            np.arange(len(result.checks.cook)) + 1, 0, result.checks.cook, color=colour, linewidth=2
        )
        influence_axes[0].set_ylim(bottom=0)
        marks.set_axis_labels(influence_axes[0], "The most influential rows, in order", "Cook’s distance")
