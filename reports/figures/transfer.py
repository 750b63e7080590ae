"""Calibration and the decision curve, in the held-out rows and in the external file."""

from matplotlib.figure import Figure

from fitbrief.analyses.sections.transfer import Transfer
from fitbrief.reports.figures import appraisal, marks
from fitbrief.templates.view import View

HEIGHT = appraisal.DECISION_HEIGHT


def plot_holdout(figure: Figure, result: Transfer, view: View) -> None:
    """Plot calibration and the decision curve in the hold-out rows."""
    appraisal.draw_assessment(
        figure, result.tests["holdout"].assessment, marks.get_model_colour(view.recommended), view, HEIGHT
    )


def plot_external(figure: Figure, result: Transfer, view: View) -> None:
    """Plot calibration and the decision curve in the external file."""
    appraisal.draw_assessment(
        figure, result.tests["external"].assessment, marks.get_model_colour(view.recommended), view, HEIGHT
    )
