"""Bootstrap variability of the selected terms, the predictions and the effects."""

from copy import replace

from matplotlib.figure import Figure

from fitbrief.analyses.sections.stability import Stability
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.labels import MAX_PLOTTED_EFFECTS
from fitbrief.templates.view import View

MIN_HEIGHT = 2.0  # inches


def plot_stability(figure: Figure, result: Stability, view: View) -> None:
    """Plot the terms' bootstrap inclusion frequencies, and the range of bootstrap predictions against the
    original ones.
    """
    inclusion = result.inclusion if result.selector and result.has_varying_terms else []
    *inclusion_axes, prediction_axes = marks.make_panels(figure, 2 if inclusion else 1, MIN_HEIGHT)
    for axes in inclusion_axes:
        positions, rows_height = marks.set_row_labels(
            axes, [view.label(term.term) for term in inclusion], 32, marks.LINE_HEIGHT
        )
        figure.set_figheight(max(MIN_HEIGHT, 0.55 + rows_height))
        colour = marks.get_model_colour(result.selector or "")
        colours = [colour if term.chosen else marks.LIGHT_GREY for term in inclusion]
        axes.barh(positions, [term.frequency for term in inclusion], 0.7 * marks.LINE_HEIGHT, color=colours)
        axes.set(xlim=(0, 1), xlabel="Share of samples")
        marks.format_as_percent(axes.xaxis)
    original_predictions, low, high = result.subjects
    prediction_axes.vlines(
        original_predictions,
        low,
        high,
        color=marks.get_model_colour(view.recommended),
        alpha=0.4,
        linewidth=0.9,
        rasterized=True,
    )
    marks.draw_identity_line(prediction_axes)
    plotter = make_plotter(view)
    plotter.format_prediction_ticks(prediction_axes.xaxis, prediction_axes.yaxis)
    marks.set_axis_labels(prediction_axes, plotter.predicted_label, "Bootstrap predictions")


def plot_effects(figure: Figure, result: Stability, view: View) -> None:
    """Draw a forest plot with bootstrap intervals, for a penalised model, whose effects have no standard errors."""
    plotted_effects = result.effects[:MAX_PLOTTED_EFFECTS]
    estimates = [
        replace(bootstrap_effect.size, value=bootstrap_effect.final_size)
        for bootstrap_effect in plotted_effects
    ]
    marks.draw_forest_plot(
        figure, [bootstrap_effect.contrast for bootstrap_effect in plotted_effects], estimates, view
    )
