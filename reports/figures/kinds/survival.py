"""Labels for survival. Page one's figure and the calibration need the curves, and so are in follow_up.py."""

from fitbrief.reports.figures.plotter import KindPlotter


class Drawings(KindPlotter):
    in_percent, training_loss_label = True, "Training loss"
    residual_label, residual_in_percent = "Observed less predicted", True
    mean_outcome_label, loss_label = "Share seen to have the event", "Partial likelihood loss"

    @property
    def predicted_label(self) -> str:
        return f"Predicted {self.view.wording.result.removeprefix('the ')}"

    @property
    def nomogram_label(self) -> str:
        return self.view.wording.predicted[0]
