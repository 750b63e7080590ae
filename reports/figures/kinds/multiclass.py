from fitbrief.reports.figures.plotter import KindPlotter


class Drawings(KindPlotter):
    """Page one's figure and the calibration are in figures/classes.py."""

    in_percent, predicted_label = True, "Probability of the likeliest class"
    residual_label, residual_in_percent = "Share right less probability", True

    @property
    def mean_outcome_label(self) -> str:
        return f"Share of the class “{self.view.target.levels[0]}”"
