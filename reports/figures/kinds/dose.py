from matplotlib.axes import Axes

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.kinds import regression


class Drawings(regression.Drawings):
    residual_label, residual_in_percent = "Relative error", True

    def compute_band(self, x: Floats) -> tuple[Floats, Floats]:
        """Return the lower and upper actual values for which the prediction `x` is within the dose tolerance."""
        tolerance = self.view.study.dose.tolerance
        return x / (1 + tolerance), x / (1 - tolerance)

    def adjust_answer_axes(self, axes: Axes, result: Comparison) -> None:
        if self.view.has_signal:
            axes.text(0.98, 0.04, "Overdosed", color=marks.GREY, ha="right", transform=axes.transAxes)
            axes.text(0.02, 0.94, "Underdosed", color=marks.GREY, transform=axes.transAxes)
