"""Plots for matched sets, on the scale of each row's probability of being one of its set's cases."""

from matplotlib.axis import Axis
from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Estimate
from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import KindPlotter


class Drawings(KindPlotter):
    residual_in_percent = True
    loss_label, training_loss_label = "Log-likelihood loss", "Training loss"
    predicted_label, mean_outcome_label = "Relative odds", "Share who are cases"
    calibration_labels = ("Predicted chance within the set", mean_outcome_label)

    def format_prediction_ticks(self, *axes: Axis) -> None:
        """Put relative odds on logarithmic axes, since they span orders of magnitude."""
        for axis in axes:
            marks.set_log_axis(axis.axes, "x" if axis is axis.axes.xaxis else "y")

    def plot_answer(self, figure: Figure, result: Comparison, colour: str) -> None:
        """Draw the observed share of cases against the predicted probability, with the identity line."""
        rows = zip(result.points.y, *result.risks, strict=True)
        observed = [Estimate(value=value, low=low, high=high) for value, low, high in rows]
        (axes,) = marks.make_panels(figure, 1)
        marks.draw_estimates(axes, result.points.x.tolist(), observed, colour)
        axes.set(xlim=(0, 1), ylim=(0, 1))
        marks.draw_identity_line(axes)
        marks.set_axis_labels(axes, *self.calibration_labels)
        marks.format_as_percent(axes.xaxis, axes.yaxis)
