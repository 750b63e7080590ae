"""Plots for events out of a number of trials."""

from matplotlib.figure import Figure

from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import KindPlotter


class Drawings(KindPlotter):
    in_percent = True
    residual_label, loss_label, training_loss_label = (
        "Pearson residual",
        "Quasi-likelihood loss",
        "Training loss",
    )
    predicted_label, mean_outcome_label = "Predicted probability", "Observed share"
    calibration_labels = (predicted_label, mean_outcome_label)

    def plot_answer(self, figure: Figure, result: Comparison, colour: str) -> None:
        (axes,) = marks.make_panels(figure, 1)
        marks.draw_scatter(axes, result.points, colour)
        if not self.view.has_signal:
            axes.update_datalim([(y, y) for y in (result.points.y.min(), result.points.y.max())])
            axes.autoscale_view()
        marks.draw_identity_line(axes)
        marks.set_axis_labels(axes, self.predicted_label, self.mean_outcome_label)
        self.format_prediction_ticks(axes.xaxis, axes.yaxis)

    def plot_calibration(self, figure: Figure, result: Assessment, colour: str) -> None:
        calibration_axes, error_axes = marks.make_panels(figure, 2, 2.05)
        bins, bands = result.calibration.bins, result.by_range
        marks.draw_estimates(
            calibration_axes, [b.predicted for b in bins], [b.observed for b in bins], colour
        )
        marks.set_axis_labels(calibration_axes, self.predicted_label, self.mean_outcome_label, "Calibration")
        marks.draw_identity_line(calibration_axes)
        marks.draw_estimates(error_axes, [b.middle for b in bands], [b.metrics["mae"] for b in bands], colour)
        error_axes.set_ylim(bottom=0)
        marks.set_axis_labels(error_axes, self.predicted_label, "Mean absolute error", "Across the range")
        for axes in (calibration_axes, error_axes):
            self.format_prediction_ticks(axes.xaxis, axes.yaxis)
