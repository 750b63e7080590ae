"""Risk over time, and calibration and net benefit at the horizon."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitbrief.analyses.kinds.survival.section import FollowUp, RiskGroup
from fitbrief.reports.figures import appraisal, marks
from fitbrief.reports.figures.comparison import HEIGHT_PER_CAUTION
from fitbrief.reports.figures.kinds.classification import draw_net_benefit
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.kinds.survival import Wording
from fitbrief.templates.numbers import format_fixed, format_significant
from fitbrief.templates.view import View

MAX_HEIGHT, MIN_HEIGHT = 4.3, 2.6  # inches
AT_RISK_ROW_HEIGHT = 0.15  # inches, of the numbers at risk
PERIOD_EFFECTS_HEIGHT, MAX_BAND_RATIO = 2.3, 10
COLOUR_INDICES = {1: (0,), 2: (0, 1), 3: (0, 4, 1), 4: (0, 2, 4, 1)}  # from cool to warm


def plot_answer(figure: Figure, result: FollowUp, view: View) -> None:
    """Plot cumulative risk over time by predicted risk group, above a table of the numbers at risk."""
    wording = Wording(view)
    named_groups = list(zip(wording.get_risk_group_names(result), result.groups, strict=False)) or [
        ("All", result.overall)
    ]
    height, table_height = (
        max(MAX_HEIGHT - HEIGHT_PER_CAUTION * view.caution_count, MIN_HEIGHT),
        AT_RISK_ROW_HEIGHT * len(named_groups),
    )
    figure.set_figheight(height)
    axes, table_axes = figure.subplots(2, height_ratios=[height - table_height - 0.7, table_height])
    times, ticks = result.times / wording.display_time_unit[0], result.ticks / wording.display_time_unit[0]
    labels = []
    for row, ((name, group), k) in enumerate(
        zip(named_groups, COLOUR_INDICES[len(named_groups)], strict=True)
    ):
        colour, is_estimated = marks.SERIES_COLOURS[k], np.isfinite(group.risk)
        # The stored risk is current only where it changes, so a step plot would lag behind it.
        step_indices = np.union1d(
            np.flatnonzero(np.diff(group.risk, prepend=-1) > 0), np.flatnonzero(is_estimated)[-1:]
        )
        axes.plot(times[step_indices], group.risk[step_indices], color=colour, linewidth=1.6)
        axes.fill_between(
            times[step_indices],
            group.low[step_indices],
            group.high[step_indices],
            color=colour,
            alpha=0.11,
            linewidth=0,
        )
        if len(named_groups) > 1:
            axes.plot(times[-1], group.predicted, "o", color=colour, markerfacecolor="white", clip_on=False)
        risk_suffix = f": {wording.format_proportion(group.observed.value)}" * bool(
            np.isfinite(group.observed.value)
        )
        labels.append((float(group.risk[is_estimated][-1]), name + risk_suffix, colour))
        _draw_at_risk_row(table_axes, ticks, row, group, colour)
    axes.set(xlim=(times[0], times[-1]), ylim=(0, min(axes.get_ylim()[1], 1)))
    axes.set_xticks(ticks, [format_significant(round(tick, 6)) for tick in ticks])
    marks.format_as_percent(axes.yaxis)
    marks.draw_line_labels(axes, labels, axes_height=height - table_height - 0.7)
    marks.set_axis_labels(axes, wording.time_axis_label, f"Risk of {wording.event}")
    table_axes.set(xlim=axes.get_xlim(), ylim=(-0.5, len(named_groups) - 0.5), xticks=[], frame_on=False)
    table_axes.set_yticks(range(len(named_groups)), [name for name, _ in named_groups])
    table_axes.tick_params(length=0, pad=18)
    table_axes.set_title(
        "Still followed, with no event" if not view.target.entry else "Under observation, with no event",
        loc="left",
        fontsize=8,
        pad=2,
    )


def _draw_at_risk_row(axes: Axes, ticks: np.ndarray, row_index: int, group: RiskGroup, colour: str) -> None:
    for x, count in zip(ticks, group.at_risk, strict=True):
        axes.text(x, row_index, format_fixed(count), color=colour, ha="center", va="center", fontsize=8)


def plot_calibration(figure: Figure, result: FollowUp, view: View) -> None:
    """Plot calibration and the decision curve at the horizon."""
    assert view.performance
    (calibration_axes, benefit_axes), colour = (
        marks.make_panels(figure, 2, appraisal.DECISION_HEIGHT),
        marks.get_model_colour(view.recommended),
    )
    bins = [b for b in view.performance.calibration.bins if np.isfinite(b.observed.value)]
    if result.smooth:
        calibration_axes.plot(result.smooth.x, result.smooth.y, color=colour, linewidth=1, alpha=0.55)
    marks.draw_estimates(calibration_axes, [b.predicted for b in bins], [b.observed for b in bins], colour)
    top = min(1.05 * max((max(b.predicted, b.observed.high) for b in bins), default=1), 1)
    calibration_axes.set(xlim=(-0.03 * top, 1.03 * top), ylim=(-0.03 * top, 1.03 * top))
    marks.set_axis_labels(
        calibration_axes, make_plotter(view).predicted_label, "Observed risk", "Calibration"
    )
    marks.format_as_percent(calibration_axes.xaxis, calibration_axes.yaxis)
    marks.draw_identity_line(calibration_axes)
    draw_net_benefit(benefit_axes, result, colour, view)


def plot_period_effects(figure: Figure, result: FollowUp, view: View) -> None:
    """Plot each drifting term's hazard ratio in successive periods, as steps with 95% bands."""
    wording, colour = Wording(view), marks.get_model_colour(view.recommended)
    panels = marks.make_panels(figure, len(result.period_effects), PERIOD_EFFECTS_HEIGHT)
    titles = marks.format_contrast_labels([effect.contrast for effect in result.period_effects], view)
    for axes, effect, title in zip(panels, result.period_effects, titles, strict=True):
        times = np.array(effect.times) / wording.display_time_unit[0]
        value, low, high = np.array([(ratio.value, ratio.low, ratio.high) for ratio in effect.ratios]).T
        # A period with complete separation has a band too wide to show whole.
        limits = (
            np.nanmin([*np.maximum(low, value / MAX_BAND_RATIO), *value]),
            np.nanmax([*np.minimum(high, value * MAX_BAND_RATIO), *value]),
        )
        marks.set_ratio_axis(axes, "y", *limits, max_count=5)
        axes.fill_between(
            times.repeat(2)[1:-1], low.repeat(2), high.repeat(2), color=colour, alpha=0.15, linewidth=0
        )
        axes.plot(times.repeat(2)[1:-1], value.repeat(2), color=colour, linewidth=1.6)
        axes.axhline(1, color=marks.GREY, linewidth=0.8, linestyle="--")
        axes.set_xlim(times[0], times[-1])
        marks.set_axis_labels(axes, wording.time_axis_label, "Hazard ratio", title)
