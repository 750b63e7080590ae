import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import KindPlotter


class Drawings(KindPlotter):
    uses_squared_error = True

    def plot_answer(self, figure: Figure, result: Comparison, colour: str) -> None:
        (axes,) = marks.make_panels(figure, 1)
        marks.draw_scatter(axes, result.points, colour)
        if self.view.has_signal:
            x = np.linspace(result.points.x.min(), result.points.x.max(), 50)
            axes.fill_between(x, *self.compute_band(x), color=colour, alpha=0.11, linewidth=0)
        self.adjust_answer_axes(axes, result)
        marks.draw_identity_line(axes)
        marks.set_axis_labels(axes, self.predicted_label, f"Actual {self.outcome_label}")

    def compute_band(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper limits of the shaded band at predictions `x`."""
        assert self.view.model.interval
        return self.view.model.interval.compute_outcome_bounds(x)

    def adjust_answer_axes(self, axes: Axes, result: Comparison) -> None:
        """Apply the kind's own limits or annotations to page one's figure."""
        if not self.view.has_signal:
            # On their own narrow scale, useless predictions would make the diagonal look like a flat fit.
            axes.update_datalim([(y, y) for y in (result.points.y.min(), result.points.y.max())])
            axes.autoscale_view()

    def plot_calibration(self, figure: Figure, result: Assessment, colour: str) -> None:
        calibration_axes, metric_axes = marks.make_panels(figure, 2, 2.05)
        bins, bands, metric = result.calibration.bins, result.by_range, self.view.reported_metrics[0]
        marks.draw_estimates(
            calibration_axes, [b.predicted for b in bins], [b.observed for b in bins], colour
        )
        marks.set_axis_labels(calibration_axes, self.predicted_label, "Mean actual", "Calibration")
        marks.draw_identity_line(calibration_axes)
        marks.draw_estimates(
            metric_axes, [g.middle for g in bands], [g.metrics[metric] for g in bands], colour
        )
        metric_axes.set_ylim(bottom=0)
        marks.set_axis_labels(
            metric_axes, self.predicted_label, self.view.get_metric_name(metric), "Across the range"
        )
        if self.view.get_metric(metric).scale == "share":
            marks.format_as_percent(metric_axes.yaxis)
