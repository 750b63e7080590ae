"""Observed grades by band of predictions, and calibration at each cutpoint."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.kinds.ordinal.section import OrdinalResult
from fitbrief.reports.figures import levels, marks
from fitbrief.reports.figures.comparison import compute_available_height
from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels, wrap_label
from fitbrief.templates.kinds.levels import select_plotted_levels
from fitbrief.templates.labels import format_at_least
from fitbrief.templates.numbers import format_percent
from fitbrief.templates.view import View

MIN_LABELLED_PROPORTION = 0.055  # a narrower segment cannot hold its label


def plot_answer(figure: Figure, result: OrdinalResult, view: View) -> None:
    """Draw stacked bars of the observed and predicted grade proportions in each band of predictions."""
    band_count, grades = len(result.band_rows), view.target.levels
    if band_count == 1:
        levels.draw_level_proportions(figure, result.counts, view)
        return
    (axes,), bands = (
        marks.make_panels(figure, 1, min(compute_available_height(view), 1 + 0.55 * band_count)),
        np.arange(band_count),
    )
    observed, predicted = result.band_observed, result.band_predicted
    edge_style: dict[str, Any] = {"edgecolor": "white", "linewidth": 0.6}
    names = wrap_distinct_labels(grades, 32)
    for k, intensity in enumerate(np.linspace(0.18, 1, len(grades))):
        colour, left = levels.COLOUR_MAP(0.5 + intensity / 2), observed[:, :k].sum(axis=1)
        axes.barh(bands, observed[:, k], 0.56, left, color=colour, **edge_style)
        axes.barh(
            bands - 0.38, predicted[:, k], 0.16, predicted[:, :k].sum(axis=1), color=colour, **edge_style
        )
        for band in bands[observed[:, k] >= MIN_LABELLED_PROPORTION * (1 + marks.is_narrow(figure))]:
            proportion, text_colour = (
                observed[band, k],
                "white" if intensity > levels.WHITE_TEXT_THRESHOLD else marks.TEXT_COLOUR,
            )
            axes.text(
                left[band] + proportion / 2,
                band,
                format_percent(proportion),
                color=text_colour,
                ha="center",
                va="center_baseline",
            )
    separator = "\n" if marks.is_narrow(figure) else " "
    ranks = [f"Ranked{separator}lowest ", *[""] * (band_count - 2), f"Ranked{separator}highest "]
    axes.set_yticks(
        bands, [f"{rank}({row_count:,})" for rank, row_count in zip(ranks, result.band_rows, strict=True)]
    )
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set(xlim=(0, 1), xlabel=f"Share of {view.subjects}", ylabel="Band of predictions (rows)")
    marks.format_as_percent(axes.xaxis)
    character_count = int(17 * (figure.get_figwidth() - 1.7))
    column_count = max(1, min(len(names), character_count // (max(map(len, names)) + 6)))
    figure.set_figheight(figure.get_figheight() + marks.is_narrow(figure) * 0.17 * len(names) / column_count)
    # A legend fills its columns first, and the grades should read across.
    order = sorted(range(len(names)), key=lambda k: k % column_count)
    axes.legend(
        [axes.containers[2 * k] for k in order],
        [names[k] for k in order],
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=column_count,
        title=wrap_label(view.outcome, character_count, 2),
        alignment="left",
        borderaxespad=0,
        handlelength=1.2,
        columnspacing=1.2,
    )


def plot_calibration(figure: Figure, result: OrdinalResult, view: View) -> None:
    """Draw the calibration of P(grade >= k) at the cutpoints."""
    grades = view.target.levels
    cutpoint_calibrations = [
        (format_at_least(grades, grades.index(c.level)), c.calibration)
        for c in select_plotted_levels(result.cuts)
        if c.calibration
    ]
    levels.draw_calibration_panels(figure, cutpoint_calibrations, marks.get_model_colour(view.recommended))


def plot_confusion(figure: Figure, result: OrdinalResult, view: View) -> None:
    """Draw the confusion matrix of the grades."""
    levels.draw_confusion_matrix(figure, result.confusion, view, "grade", 0.8 + 0.24 * len(result.counts))
