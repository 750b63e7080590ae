"""The outcome by detection limit."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.batch import Batch
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View


def plot_limits(figure: Figure, result: Batch, view: View) -> None:
    """Plot the mean outcome against one column's detection limit, with marker areas that increase with the
    row count.
    """
    (axes,), example = marks.make_panels(figure, 1, 1.8), result.example
    sizes = 6 + 220 * example.counts / example.counts.max()
    axes.scatter(example.limits, example.outcomes, sizes, color=marks.BLUE, alpha=0.55, linewidths=0)
    axes.axhline(np.average(example.outcomes, weights=example.counts), color=marks.GREY, linewidth=0.8)
    axes.margins(y=0.14)
    marks.draw_line_labels(
        axes, [(float(np.average(example.outcomes, weights=example.counts)), "All these rows", marks.GREY)]
    )
    plotter = make_plotter(view)
    if plotter.in_percent:
        axes.set_yticks([0, 0.5, 1])
    plotter.format_prediction_ticks(axes.yaxis)
    marks.set_axis_labels(
        axes, f"Detection limit of {view.format_axis_label(example.column)}", plotter.mean_outcome_label
    )
