"""Plots for counts. The calibration figure needs the frequencies, and so is in frequencies.py."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Floats, Points
from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.plotter import KindPlotter
from fitbrief.templates.numbers import format_significant

MIN_TICK_GAP = 0.07  # of an axis


class Drawings(KindPlotter):
    residual_label, loss_label = "Pearson residual", "Log-likelihood loss"
    training_loss_label = "Training loss"

    @property
    def nomogram_label(self) -> str:
        view, exposure = self.view, self.view.target.exposure
        return f"{view.outcome} per unit of {view.label(exposure)}" if exposure else self.predicted_label

    def plot_answer(self, figure: Figure, result: Comparison, colour: str) -> None:
        """Plot actual against predicted counts on square-root axes, which separate small counts and include zero."""
        (axes,) = marks.make_panels(figure, 1)
        x, y = np.maximum(result.points.x, 0), np.maximum(result.points.y, 0)
        # Jitter is added after the square root, which would otherwise magnify it around zero.
        counts = y.round()
        roots = np.sqrt(counts) + (result.points.y - counts) / (2 * np.sqrt(counts + 1))
        marks.draw_scatter(axes, Points(x=np.sqrt(x), y=roots), colour)
        if self.view.has_signal and (interval := self.view.model.interval):
            roots = np.linspace(x.min() ** 0.5, x.max() ** 0.5, 400)
            bounds = np.sqrt(interval.compute_outcome_bounds(roots**2))
            axes.fill_between(roots, *bounds, color=colour, alpha=0.11, linewidth=0)
        else:
            axes.update_datalim([(root, root) for root in np.sqrt([y.min(), y.max()])])
            axes.autoscale_view()
        for axis in (axes.xaxis, axes.yaxis):
            ticks = _choose_sqrt_ticks(*axis.get_view_interval())
            axis.set_ticks(np.sqrt(ticks), [format_significant(tick) for tick in ticks])
        marks.draw_identity_line(axes)
        marks.set_axis_labels(axes, self.predicted_label, f"Actual {self.outcome_label}")


def _choose_sqrt_ticks(low: float, high: float) -> Floats:
    """Return round, well-separated values whose square roots lie from `low` to `high`, preferring the roundest."""
    unit = 10.0 ** np.floor(np.log10(high**2 - max(low, 0) ** 2))
    powers = unit * 10.0 ** -np.arange(3 if unit < 100 else 4)
    tick_units = powers[powers >= min(unit, 1)] if unit > 1 or high > 2 else powers[:2]
    first = np.ceil(max(low, 0) ** 2 / unit)
    ticks: list[float] = []
    for value in (0, *np.outer([1, 5, 2], tick_units).ravel(), *unit * (first + np.arange(11))):
        if low <= value**0.5 <= high and all(
            abs(value**0.5 - k**0.5) > MIN_TICK_GAP * (high - low) for k in ticks
        ):
            ticks.append(value)
    return np.sort(ticks)
