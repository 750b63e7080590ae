"""Calibration of a count model's means and frequencies."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.kinds.count.section import Frequencies
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.numbers import format_fixed
from fitbrief.templates.view import View

MAX_LABELS = 6


def plot_calibration(figure: Figure, result: Frequencies, view: View) -> None:
    """Plot observed against predicted means, and the observed and expected frequency of each count."""
    assert view.performance
    calibration_axes, frequency_axes = marks.make_panels(figure, 2, 2.2, width_ratios=[1, 1.4])
    bins, plotter, colour = (
        view.performance.calibration.bins,
        make_plotter(view),
        marks.get_model_colour(view.recommended),
    )
    marks.draw_estimates(calibration_axes, [b.predicted for b in bins], [b.observed for b in bins], colour)
    marks.set_axis_labels(calibration_axes, plotter.predicted_label, "Mean actual", "Calibration")
    marks.draw_identity_line(calibration_axes)
    positions, names = np.arange(len(result.starts)), [*map(format_fixed, result.starts)]
    names[-1] += "+"
    frequency_axes.bar(positions, result.observed, color=marks.LIGHT_GREY, label="Seen")
    frequency_axes.plot(positions, result.expected, "o", color=colour, markersize=3.5, label="Expected")
    step = -(-len(positions) // MAX_LABELS)
    tick_positions = [*positions[: len(positions) - step : step], positions[-1]]
    frequency_axes.set_xticks(tick_positions, [names[k] for k in tick_positions])
    frequency_axes.legend()
    has_wide_bins = bool((np.diff(result.starts) > 1).any())
    marks.set_axis_labels(
        frequency_axes,
        plotter.outcome_label + ", from each bar’s lowest" * has_wide_bins,
        "Rows",
        "Frequencies",
    )
