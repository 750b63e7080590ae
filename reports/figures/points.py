"""The risk at each total of a points score."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from fitbrief.analyses.sections.points import PointsScore
from fitbrief.reports.figures import marks
from fitbrief.templates.view import View


def plot_totals(figure: Figure, result: PointsScore, view: View) -> None:
    """Draw the score's risk and its interval against the total, with the observed risk of each band of totals."""
    colour, rows = marks.get_model_colour("points"), [row for row in result.risks if not row.is_extrapolated]
    totals, risks, low, high = np.transpose([(r.total, r.risk.value, r.risk.low, r.risk.high) for r in rows])
    figure.set_figheight(2.3)
    axes = figure.subplots()
    axes.fill_between(totals, low, high, color=colour, alpha=0.18, linewidth=0)
    axes.plot(totals, risks, color=colour)
    bands = [band for band in result.bands if np.isfinite(band.observed.low)]
    marks.draw_estimates(
        axes, [band.mean_total for band in bands], [band.observed for band in bands], marks.TEXT_COLOUR
    )
    axes.xaxis.set_major_locator(MaxNLocator(16, integer=True, steps=[1, 2, 5, 10]))
    marks.format_as_percent(axes.yaxis)
    marks.set_axis_labels(axes, "Total points", "Risk")
