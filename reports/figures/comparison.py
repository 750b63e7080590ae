"""The figure of page one."""

from matplotlib.figure import Figure

from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View

# In inches. The figure fills the remaining height of page one.
MAX_HEIGHT, MIN_HEIGHT, HEIGHT_PER_CAUTION = 4.6, 2.3, 0.45


def compute_available_height(view: View) -> float:
    """Return the height in inches that page one has for its figure, after the cautions."""
    return max(MAX_HEIGHT - HEIGHT_PER_CAUTION * view.caution_count, MIN_HEIGHT)


def plot_answer(figure: Figure, result: Comparison, view: View) -> None:
    """Draw page one's figure, as the outcome kind defines it."""
    model = view.recommended if view.has_signal else result.best
    figure.set_figheight(min(compute_available_height(view), figure.get_figwidth()))
    make_plotter(view).plot_answer(figure, result, marks.get_model_colour(model))
