"""Validation plots of existing models, which were not refitted."""

from matplotlib.figure import Figure

from fitbrief.analyses.sections.given import Validation
from fitbrief.reports.figures import appraisal, marks
from fitbrief.templates.validation_tables import ValidationTableBuilder
from fitbrief.templates.view import View

HEIGHT = 3.2


def plot_answer(figure: Figure, result: Validation, view: View) -> None:
    """Draw the first model's calibration and decision curve, or its available curves if it has no assessment."""
    if result.assessment:
        appraisal.draw_assessment(figure, result.assessment, marks.BLUE, view, HEIGHT)
    else:
        appraisal.draw_overlaid_curves(figure, {"": result.curves[view.recommended]}, view, HEIGHT)


def plot_pairs(figure: Figure, result: Validation, view: View) -> None:
    """Overlay the curves of the validated models."""
    appraisal.draw_overlaid_curves(
        figure,
        {
            ValidationTableBuilder(view).get_external_model_name(model_name): curves
            for model_name, curves in result.curves.items()
        },
        view,
    )
