"""The parts of figures that depend on the outcome kind. NAME.py defines that kind's `Drawings`."""

from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.analyses.sections.selection import Selection
from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.reports.figures import marks
from fitbrief.templates.view import View, import_kind_module


@dataclass(frozen=True)
class KindPlotter:
    """Axis labels and plots of an outcome kind. A kind implements both plots, here or in its own section's figures."""

    view: View

    in_percent = False  # whether predictions are displayed as percentages
    training_loss_label = "Training log loss"
    uses_squared_error = False  # so the training fit is drawn as R², and not as the loss
    residual_label, residual_in_percent = "Actual less predicted", False

    def plot_answer(self, figure: Figure, result: Comparison, colour: str) -> None:
        """Draw page one's figure of predictions against outcomes."""
        raise NotImplementedError

    def plot_calibration(self, figure: Figure, result: Assessment, colour: str) -> None:
        """Draw the calibration figure."""
        raise NotImplementedError

    def set_score_limits(self, axes: Axes, result: Selection) -> None:
        """Narrow the axis of the cross-validated score by model size."""

    def format_prediction_ticks(self, *axes: Axis) -> None:
        """Label the ticks of axes that hold predictions or mean outcomes."""
        if self.in_percent:
            marks.format_as_percent(*axes)

    @property
    def outcome_label(self) -> str:
        return self.view.format_axis_label(self.view.outcome_column)

    @property
    def predicted_label(self) -> str:
        return f"Predicted {self.outcome_label}"

    @property
    def calibration_labels(self) -> tuple[str, str]:
        return f"Predicted {self.outcome_label}", "Mean actual"

    @property
    def nomogram_label(self) -> str:
        return self.predicted_label

    @property
    def mean_outcome_label(self) -> str:
        return f"Mean {self.outcome_label}"

    @property
    def loss_label(self) -> str:
        return ("mean " * self.uses_squared_error + self.view.wording.loss).capitalize()


def make_plotter(view: View) -> KindPlotter:
    """Return the `Drawings` of the report's outcome kind."""
    plotter: KindPlotter = import_kind_module("fitbrief.reports.figures.kinds", view.kind).Drawings(view)
    return plotter
