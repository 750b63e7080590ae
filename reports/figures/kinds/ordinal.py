import math

from matplotlib.axis import Axis

from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels
from fitbrief.reports.figures.plotter import KindPlotter

MAX_TICKS, MAX_TICK_CHARACTERS = 6, 48  # along one axis


class Drawings(KindPlotter):
    """Page one's figure and the calibration are in figures/grades.py."""

    predicted_label, mean_outcome_label = "Mean predicted grade", "Mean grade"
    loss_label = "Log loss"  # by which penalties are tuned
    residual_label = "Observed less predicted (grades)"

    def format_prediction_ticks(self, *axes: Axis) -> None:
        """Label the ticks with grade names, since a prediction is a mean grade index."""
        grades = wrap_distinct_labels(self.view.target.levels, 12)
        tick_count = max(min(MAX_TICKS, MAX_TICK_CHARACTERS // max(map(len, grades))), 2)
        for axis in axes:
            low, high = axis.get_data_interval()
            grade_indices = range(max(math.floor(low), 0), min(math.ceil(high) + 1, len(grades)))
            grade_indices = grade_indices[:: max(math.ceil(len(grade_indices) / tick_count), 1)]
            axis.set_ticks(grade_indices, [grades[k] for k in grade_indices])
