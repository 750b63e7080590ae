"""The base and the extended model, overlaid."""

from matplotlib.figure import Figure

from fitbrief.analyses.sections.added import Added
from fitbrief.reports.figures import appraisal
from fitbrief.templates.view import View


def plot_added(figure: Figure, result: Added, view: View) -> None:
    """Overlay the ROC, calibration and decision curves of the base and extended models."""
    appraisal.draw_overlaid_curves(
        figure, {"Extended model": result.extended, "Base model": result.base}, view
    )
