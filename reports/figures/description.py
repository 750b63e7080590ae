"""Descriptive plots of the training rows."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.description import Description
from fitbrief.reports.figures import marks
from fitbrief.templates.view import View

BOX_HEIGHT = 1.9  # inches


def plot_by_level(figure: Figure, result: Description, view: View) -> None:
    """Draw box plots of the outcome by level, with a panel for each factor."""
    counts = [len(boxes.levels) for boxes in result.boxes]
    panels = marks.make_panels(
        figure, len(counts), BOX_HEIGHT, sharey=True, width_ratios=[count + 1 for count in counts]
    )
    characters_per_level = 115 / (sum(counts) + len(counts))
    outcome = view.format_axis_label(view.outcome_column)
    if result.boxes_per:
        outcome = f"{view.outcome} / {view.label(result.boxes_per)}"
    for axes, boxes in zip(panels, result.boxes, strict=True):
        x, (low, q1, median, q3, high) = np.arange(len(boxes.levels)), boxes.percentiles.T
        axes.vlines(x, low, high, color=marks.BLUE, linewidth=0.9)
        axes.bar(x, q3 - q1, 0.55, q1, color="#d4e6f1", edgecolor=marks.BLUE, linewidth=0.8, zorder=2)
        axes.hlines(median, x - 0.275, x + 0.275, color=marks.TEXT_COLOUR, zorder=3)
        axes.use_sticky_edges = False
        width = int(characters_per_level * (len(x) + 1))
        extra_height = marks.set_level_ticks(axes.xaxis, x.astype(float), boxes.levels, width)
        figure.set_figheight(max(figure.get_figheight(), BOX_HEIGHT + extra_height))
        marks.set_axis_labels(axes, view.format_axis_label(boxes.name), outcome if axes is panels[0] else "")
    figure.align_xlabels(panels)


def plot_pair(figure: Figure, result: Description, view: View) -> None:
    """Draw a scatter plot of the two leading measurements."""
    assert result.pair
    (axes,) = marks.make_panels(figure, 1, 2.2)
    marks.draw_scatter(axes, result.pair.points, marks.BLUE)
    axes.set_box_aspect(0.55)
    marks.set_axis_labels(axes, view.format_axis_label(result.pair.x), view.format_axis_label(result.pair.y))
