"""The confusion matrix, class proportions and calibration of a multiclass model."""

from matplotlib.figure import Figure

from fitbrief.analyses.kinds.multiclass.section import MulticlassResult
from fitbrief.reports.figures import levels, marks
from fitbrief.reports.figures.comparison import compute_available_height
from fitbrief.templates.kinds.levels import select_plotted_levels
from fitbrief.templates.view import View


def plot_answer(figure: Figure, result: MulticlassResult, view: View) -> None:
    """Draw the confusion matrix, for page one."""
    levels.draw_confusion_matrix(
        figure, result.confusion, view, "class", min(compute_available_height(view), 3.8)
    )


def plot_shares(figure: Figure, result: MulticlassResult, view: View) -> None:
    """Draw the proportion of rows in each class."""
    levels.draw_level_proportions(figure, [class_result.rows for class_result in result.classes], view)


def plot_calibration(figure: Figure, result: MulticlassResult, view: View) -> None:
    """Draw the calibration of the most probable class, and of individual classes."""
    assert view.performance
    class_calibrations = [
        (class_result.level, class_result.calibration)
        for class_result in select_plotted_levels(result.classes)
        if class_result.calibration
    ]
    top_label_calibration = ("Likeliest class", view.performance.calibration)
    levels.draw_calibration_panels(
        figure, [top_label_calibration, *class_calibrations], marks.get_model_colour(view.recommended)
    )
