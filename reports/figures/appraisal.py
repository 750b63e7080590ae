"""Calibration, ROC and decision curves, for one model or several overlaid."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from fitbrief.analyses.core.records import Points
from fitbrief.analyses.sections.added import ModelCurves
from fitbrief.analyses.validation.evaluation import Assessment
from fitbrief.analyses.validation.mean_calibration import PROBABILITY_SCALES, CalibrationScale
from fitbrief.analyses.validation.net_benefit import DecisionCurve
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View

Style = dict[str, Any]
DECISION_HEIGHT = 3.0  # inches: half of the figure is then a journal's column, and about square
THRESHOLD_AXIS_ENDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.8)
MIN_DRAWN_RATE = 0.001
CALIBRATION_AXIS_LABELS = {
    "risk": ("Predicted risk", "Observed risk"),
    "confidence": ("Chance of the likeliest class", "Share that were right"),
    "place": ("Predicted grade, from 0", "Mean grade"),
}


def draw_calibration(axes: Axes, result: Assessment, colour: str, view: View) -> None:
    """Draw observed against predicted values by bin, with the smooth calibration curve, which early releases
    did not store.
    """
    bins = result.calibration.bins
    marks.draw_estimates(axes, [b.predicted for b in bins], [b.observed for b in bins], colour)
    if band := result.mean_calibration and result.mean_calibration.smooth:
        axes.fill_between(band.x, band.low, band.high, color=colour, alpha=0.15, linewidth=0)
        axes.plot(band.x, band.y, color=colour, linewidth=1.1)
    _set_calibration_axes(axes, result.mean_calibration.scale if result.mean_calibration else "risk", view)


def _set_calibration_axes(axes: Axes, scale: CalibrationScale, view: View) -> None:
    """Give both axes the same range, label them for `scale`, and draw the identity line."""
    limits = [*axes.get_xlim(), *axes.get_ylim()]
    low, high = min(limits), max(limits)
    if scale in PROBABILITY_SCALES:
        low, high = -0.02 * high if scale == "risk" else max(low, 0), min(high, 1.02)
        marks.format_as_percent(axes.xaxis, axes.yaxis)
    axes.set(xlim=(low, high), ylim=(low, high))
    marks.draw_identity_line(axes)
    marks.set_axis_labels(
        axes,
        *CALIBRATION_AXIS_LABELS.get(scale, make_plotter(view).calibration_labels),
    )


def _draw_roc_curves(axes: Axes, curves: Sequence[tuple[Points, Style]]) -> None:
    for points, style in curves:
        axes.plot(points.x, points.y, clip_on=False, **style)
    axes.set(xlim=(0, 1), ylim=(0, 1))
    marks.draw_identity_line(axes)
    marks.set_axis_labels(axes, "False alarms", "Events found", "ROC curve")
    marks.format_as_percent(axes.xaxis, axes.yaxis)


def choose_threshold_range(curves: Sequence[DecisionCurve], event_rate: float) -> tuple[float, float]:
    """Return the range of risk thresholds to draw: beyond `event_rate`, and beyond every model's useful range."""
    max_useful_threshold = max([1.5 * event_rate, *(curve.useful[1] for curve in curves if curve.useful)])
    return 0, next((end for end in THRESHOLD_AXIS_ENDS if end >= 1.1 * max_useful_threshold), 1)


def draw_decision_curves(axes: Axes, curves: Sequence[tuple[DecisionCurve, Style]], view: View) -> None:
    """Draw each model's net benefit against the risk threshold, with the treat-all and treat-none strategies."""
    first = curves[0][0]
    event_rate = max(first.everyone[0] * (1 - first.risks[0]) + first.risks[0], MIN_DRAWN_RATE)
    for curve, style in curves:
        axes.plot(curve.risks, curve.model, **style)
    axes.plot(first.risks, first.everyone, color=marks.GREY, linestyle="--", linewidth=1, label="Everybody")
    axes.axhline(0, color=marks.TEXT_COLOUR, linewidth=0.7, label="Nobody")
    axes.set_xlim(
        view.study.analysis.thresholds or choose_threshold_range([curve for curve, _ in curves], event_rate)
    )
    axes.set_ylim(
        -0.15 * event_rate, 1.2 * event_rate
    )  # no net benefit exceeds the rate, so the legend covers no curve
    axes.locator_params(nbins=6, steps=[1, 2, 5, 10])
    axes.legend(loc="upper right", ncols=3, handlelength=1.5, borderaxespad=0, columnspacing=1)
    marks.set_axis_labels(axes, "Risk at which to act", "Net benefit", "Decision curve")
    marks.format_as_percent(axes.xaxis)


def draw_assessment(figure: Figure, result: Assessment, colour: str, view: View, height: float) -> None:
    """Draw one model's calibration, and its decision curve if it has one. `height` is in inches."""
    calibration_axes, *other_axes = marks.make_panels(figure, 1 + bool(result.benefit), height)
    draw_calibration(calibration_axes, result, colour, view)
    calibration_axes.set_title("Calibration")
    if result.benefit:
        draw_decision_curves(other_axes[0], [(result.benefit, {"color": colour, "label": "Model"})], view)
    else:
        calibration_axes.set_box_aspect(0.7)


def draw_overlaid_curves(
    figure: Figure, models: Mapping[str, ModelCurves], view: View, height: float = 2.35
) -> None:
    """Overlay the ROC, calibration and decision curves of up to five `models`, with a panel for each type available."""
    styles: list[Style] = [
        {"color": colour, "linestyle": line_style}
        for colour, line_style in zip(marks.SERIES_COLOURS, marks.LINE_STYLES, strict=True)
    ]
    styled_models = list(zip(models.values(), styles, strict=False))
    rocs = [(curves.roc, style) for curves, style in styled_models if curves.roc]
    calibrations = [
        (curves.mean_calibration, style) for curves, style in styled_models if curves.mean_calibration
    ]
    benefits = [(curves.benefit, style) for curves, style in styled_models if curves.benefit]
    if rocs and calibrations and benefits:  # a third of the width is too small for a decision curve
        figure.set_figheight(2 * height + 0.3)
        panels = list(figure.subplot_mosaic("AB;CC").values())
    else:
        panels = marks.make_panels(figure, sum(map(bool, (rocs, calibrations, benefits))), height)
    if len(panels) == 1:
        panels[0].set_box_aspect(0.8)
    if rocs:
        _draw_roc_curves(panels.pop(0), rocs)
    if calibrations:
        axes = panels.pop(0)
        for calibration, style in calibrations:
            axes.plot(
                *(
                    (calibration.smooth.x, calibration.smooth.y)
                    if calibration.smooth
                    else (calibration.predicted, calibration.observed.value)
                ),
                marker="" if calibration.smooth else "o",
                **style,
            )
        _set_calibration_axes(axes, calibrations[0][0].scale, view)
        axes.set_title("Calibration")
    if benefits:
        draw_decision_curves(panels[0], benefits, view)
    if len(styled_models) > 1:
        names = [wrap_label(name, 90 // len(styled_models)) for name in models][: len(styled_models)]
        lines = [Line2D([], [], **style) for _, style in styled_models]
        figure.legend(lines, names, loc="outside upper center", ncols=len(names))
