"""Plot elements for ordinal and multiclass outcomes: heat maps, and calibration by level."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.validation.calibration import Calibration
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels, wrap_label
from fitbrief.templates.kinds.levels import MAX_ANNOTATED_COLUMNS
from fitbrief.templates.numbers import format_percent
from fitbrief.templates.view import View

COLOUR_MAP = LinearSegmentedColormap.from_list("", ["#a34700", "#f0b183", "white", "#8fc1e0", "#005a8f"])
WHITE_TEXT_THRESHOLD = 0.68  # the intensity above which a cell's text is white
CELL_WIDTH, CHARACTER_WIDTH = 1.0, 0.056  # inches: a cell at its widest, and a letter of a label
ROW_LABEL_FRACTION = 0.3  # of the figure's width
MAX_NARROW_COLUMNS = 7  # that have room for their numbers on a phone
MAX_PANELS_PER_ROW = 5


def _compute_grid_width(figure: Figure, column_count: int) -> float:
    return min(CELL_WIDTH * column_count, (1 - ROW_LABEL_FRACTION) * figure.get_figwidth())


def draw_heat_map(
    axes: Axes,
    intensities: Floats,
    texts: Sequence[Sequence[str]],
    row_labels: Sequence[str],
    column_labels: Sequence[str],
) -> None:
    """Draw a heat map of `intensities` in [-1, 1], of shape (rows, columns), annotated with `texts` if they fit."""
    axes.pcolormesh(intensities, cmap=COLOUR_MAP, vmin=-1, vmax=1, edgecolors="#e3e7ea", linewidth=0.4)
    for (j, k), intensity in np.ndenumerate(
        intensities if len(column_labels) <= MAX_ANNOTATED_COLUMNS else np.empty((0, 0))
    ):
        text_colour = "white" if abs(intensity) > WHITE_TEXT_THRESHOLD else marks.TEXT_COLOUR
        axes.text(
            k + 0.5, j + 0.5, texts[j][k], color=text_colour, ha="center", va="center_baseline", fontsize=8
        )
    figure = axes.get_figure(root=True)
    assert figure
    width = int(_compute_grid_width(figure, len(column_labels)) / CHARACTER_WIDTH)
    extra_height = marks.set_level_ticks(
        axes.xaxis, np.arange(len(column_labels)) + 0.5, column_labels, width
    )
    figure.set_figheight(figure.get_figheight() + extra_height)
    axes.set_yticks(np.arange(len(row_labels)) + 0.5, row_labels)
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def draw_confusion_matrix(
    figure: Figure, counts: Floats, view: View, level_noun: str, max_height: float
) -> None:
    """Draw `counts`, of shape (true levels, predicted levels), as row proportions. `max_height` is in inches."""
    levels, totals = view.target.levels, counts.sum(axis=1)
    if marks.is_narrow(figure) and len(levels) > MAX_NARROW_COLUMNS:
        figure.set_figwidth(marks.MIN_FULL_WIDTH + 1.5)
    height = max(min(max_height, 0.8 + 0.8 * len(levels)), 0.8 + 0.14 * len(levels))
    (axes,), proportions = marks.make_panels(figure, 1, height), counts / np.maximum(totals, 1)[:, None]
    labels = wrap_distinct_labels(
        levels, int(4 * figure.get_figwidth()), 1 + (height > 0.8 + 0.28 * len(levels))
    )
    names = [f"{name} ({round(n):,})" for name, n in zip(labels, totals, strict=True)]
    draw_heat_map(
        axes,
        proportions,
        [[format_percent(x) if x else "" for x in row] for row in proportions],
        names,
        levels,
    )
    axes.set_box_aspect((height - 0.6) / _compute_grid_width(figure, len(levels)))
    axes.set_xlabel(wrap_label(view.wording.predicted[0], int(10 * figure.get_figwidth()), 2))
    axes.set_ylabel(f"True {level_noun} (rows)")


def draw_calibration_panels(
    figure: Figure, named_calibrations: Sequence[tuple[str, Calibration]], colour: str
) -> None:
    """Draw a grid with one binned calibration plot for each (title, calibration) pair."""
    row_count = math.ceil(len(named_calibrations) / MAX_PANELS_PER_ROW)
    column_count = math.ceil(len(named_calibrations) / row_count)
    figure.set_figheight(0.3 + row_count * min(2, 0.15 + 6.2 / column_count))
    panels = figure.subplots(row_count, column_count, squeeze=False).ravel()
    for axes, (name, calibration) in zip(panels, named_calibrations, strict=False):
        bins = calibration.bins
        marks.draw_estimates(axes, [b.predicted for b in bins], [b.observed for b in bins], colour)
        top = min(1.05 * np.nanmax([(b.predicted, b.observed.high) for b in bins]), 1)
        bottom = np.nanmin([(b.predicted, b.observed.low) for b in bins])
        limits = bottom - 0.05 * (top - bottom), top + 0.05 * (top - bottom)
        axes.set(xlim=limits, ylim=limits, box_aspect=1)
        axes.set_title(wrap_label(name, 80 // column_count, 2))
        axes.locator_params(nbins=3, steps=[1, 2, 5, 10])
        marks.format_as_percent(axes.xaxis, axes.yaxis)
        marks.draw_identity_line(axes)
    for axes in panels[len(named_calibrations) :]:
        axes.remove()
    figure.supxlabel("Predicted probability", fontsize=8.5)
    figure.supylabel("Observed share", fontsize=8.5)


def draw_level_proportions(figure: Figure, counts: Sequence[int], view: View) -> None:
    """Draw a bar chart of `counts`, one for each outcome level, as proportions."""
    (axes,) = marks.make_panels(figure, 1)
    positions, rows_height = marks.set_row_labels(
        axes, view.target.levels, 32, max(0.14, min(0.3, 2 / len(counts)))
    )
    figure.set_figheight(0.55 + rows_height)
    proportions = view.population_proportions or np.divide(counts, sum(counts))
    axes.barh(positions, proportions, 0.7 * rows_height / len(positions), color=marks.GREY)
    marks.format_as_percent(axes.xaxis)
    axes.set_xlabel(f"Share of {view.subjects}")
