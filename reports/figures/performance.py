"""Calibration, decision and precision-recall curves of the recommended model."""

from matplotlib.figure import Figure

from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.reports.figures import appraisal, marks
from fitbrief.reports.figures.kinds.classification import draw_net_benefit, draw_precision
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View


def plot_calibration(figure: Figure, result: Assessment, view: View) -> None:
    """Draw the calibration figure, as the outcome kind defines it."""
    make_plotter(view).plot_calibration(figure, result, marks.get_model_colour(view.recommended))


def plot_decisions(figure: Figure, result: Assessment, view: View) -> None:
    """Plot the decision curve and the precision-recall curve."""
    assert result.decisions
    benefit_axes, precision_axes = marks.make_panels(
        figure, 2, appraisal.DECISION_HEIGHT, width_ratios=[1.4, 1]
    )
    colour = marks.get_model_colour(view.recommended)
    draw_net_benefit(benefit_axes, result.decisions, colour, view)
    draw_precision(precision_axes, result.decisions, result.calibration.mean_observed, colour)
