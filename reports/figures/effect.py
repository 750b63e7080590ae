"""The figures of an effect report: the answer, the flow of rows, overlap and subgroups."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Estimate, Floats
from fitbrief.analyses.effects.records import EffectResult
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.comparison import HEIGHT_PER_CAUTION
from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels, wrap_label
from fitbrief.templates.numbers import (
    MAX_ODDS_RATIO,
    format_fixed,
    format_p_value,
    format_percent,
    format_significant,
)
from fitbrief.templates.view import View

MAX_HEIGHT, MIN_HEIGHT = 3.4, 2.2  # inches, of a curve on page one
ROW_HEIGHT = 0.2  # inches
MAX_BALANCE_ROWS = 12
MAX_FLOW_ARMS = 5
MIN_LABELLED_PROPORTION = 0.06
BOX_STYLE = frozendict(boxstyle="square,pad=0.5", facecolor="white", edgecolor=marks.GREY, linewidth=0.7)


def _get_group_style(index: int) -> dict[str, Any]:
    """Return the colour and line style of group `index`. The reference is grey."""
    colour = marks.SERIES_COLOURS[(index - 1) % len(marks.SERIES_COLOURS)] if index else marks.GREY
    return {
        "color": colour,
        "linestyle": marks.LINE_STYLES[(index - 1) % len(marks.LINE_STYLES)] if index else ":",
    }


def _draw_intervals(
    axes: Axes, positions: Floats, estimates: Sequence[Estimate], scale: float, colour: str, label: str = ""
) -> None:
    """Draw `estimates` times `scale` as points with horizontal intervals, at the y `positions`."""
    values, lows, highs = scale * np.array([[e.value, e.low, e.high] for e in estimates]).T
    axes.hlines(positions, lows, highs, color=colour, linewidth=1.3)
    axes.plot(
        values, positions, "o" if colour != marks.GREY else "s", color=colour, markersize=4.5, label=label
    )


def _set_measure_axis(axes: Axes, measure: str, estimates: Sequence[Estimate], view: View) -> None:
    """Label the x axis for `measure` and draw its null line; a ratio gets a log scale that spans `estimates`."""
    wording, is_ratio = view.effect_wording, measure.endswith("ratio")
    axes.axvline(float(is_ratio), color=marks.TEXT_COLOUR, linewidth=0.7)
    if is_ratio:
        limits = np.clip([x for e in estimates for x in (e.low, e.high)], 1 / MAX_ODDS_RATIO, MAX_ODDS_RATIO)
        marks.set_ratio_axis(axes, "x", np.nanmin(limits), np.nanmax(limits), 6)
    axes.spines["left"].set_visible(False)
    axes.set_xlabel(wrap_label(wording.format_heading(wording.get_measure_name(measure), measure), 40, 2))


def plot_answer(figure: Figure, result: EffectResult, view: View) -> None:
    """Plot the dose-response curve, the risk curves, the grades' shares, or the groups beside their contrasts."""
    figure.set_figheight(max(MAX_HEIGHT - HEIGHT_PER_CAUTION * view.caution_count, MIN_HEIGHT))
    if result.dose_response:
        _plot_dose_response(figure, result, view)
    elif result.groups[0].curve:
        _plot_risk_curves(figure, result, view)
    elif view.target.levels:
        _plot_grades(figure, result, view)
    else:
        _plot_groups_and_contrasts(figure, result, view)


def _plot_groups_and_contrasts(figure: Figure, result: EffectResult, view: View) -> None:
    wording, groups, contrasts = view.effect_wording, result.groups, result.contrasts
    quantity, measure = wording.quantity, wording.measures[0]
    *group_panels, axes = marks.make_panels(figure, 1 + bool(quantity), 1.5 + 0.35 * len(groups))
    analyses = (
        [("crude", marks.GREY, -0.07), ("adjusted", marks.BLUE, 0.07)]
        if result.adjusted_for
        else [("crude", marks.BLUE, 0.0)]
    )
    for panel in group_panels:
        positions, _ = marks.set_row_labels(panel, [wording.get_group_name(g.level) for g in groups], 20, 0.4)
        for name, colour, offset in analyses[: 1 + bool(groups[0].adjusted)]:
            estimates = [getattr(group, name)[quantity] for group in groups]
            _draw_intervals(panel, positions + offset, estimates, wording.get_scale(quantity)[0], colour)
        if quantity != "mean":
            panel.set_xlim(0, panel.get_xlim()[1])
        panel.set_xlabel(wrap_label(wording.format_heading(wording.get_subject(quantity), quantity), 40, 2))
    positions, _ = marks.set_row_labels(axes, [wording.get_contrast_name(c) for c in contrasts], 14, 0.4)
    for name, colour, offset in analyses:
        estimates = [getattr(contrast, name)[measure] for contrast in contrasts]
        _draw_intervals(
            axes, positions + offset, estimates, wording.get_scale(measure)[0], colour, name.capitalize()
        )
    _set_measure_axis(axes, measure, [m[measure] for c in contrasts for m in (c.crude, c.primary)], view)
    if result.adjusted_for:
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0)


def _plot_dose_response(figure: Figure, result: EffectResult, view: View) -> None:
    wording, curve, (axes,) = view.effect_wording, result.dose_response, marks.make_panels(figure, 1)
    assert curve
    scale = wording.get_scale(wording.quantity)[0]
    axes.fill_between(
        curve.x, scale * curve.low, scale * curve.high, color=marks.BLUE, alpha=0.15, linewidth=0
    )
    axes.plot(curve.x, scale * curve.value, color=marks.BLUE)
    for value in (result.contrasts[0].reference, result.contrasts[0].level):
        marks.draw_selection_line(axes, float(value))
    if wording.quantity in ("risk", "rate"):
        axes.set_ylim(bottom=0)
    if wording.quantity:
        heading = wording.format_heading(wording.get_subject(wording.quantity), wording.quantity)
    else:
        heading = wording.format_heading(wording.get_measure_name(result.measure), result.measure)
        axes.axhline(1, color=marks.TEXT_COLOUR, linewidth=0.7)
        marks.set_ratio_axis(
            axes, "y", max(curve.low.min(), 1 / MAX_ODDS_RATIO), min(curve.high.max(), MAX_ODDS_RATIO)
        )
    marks.set_axis_labels(axes, view.format_axis_label(result.column), heading)


def _plot_risk_curves(figure: Figure, result: EffectResult, view: View) -> None:
    survival_wording: Any = view.wording
    height, table_height = figure.get_figheight() + 0.5, 0.15 * len(result.groups)
    figure.set_figheight(height)
    curve_height = max(height - table_height - 0.7, 1)
    axes, table_axes = figure.subplots(2, height_ratios=[curve_height, table_height])
    unit_length = survival_wording.display_time_unit[0]
    names = wrap_distinct_labels([view.effect_wording.get_group_name(g.level) for g in result.groups], 22)
    ticks, labels = np.array(result.time_ticks) / unit_length, []
    for index, (name, group) in enumerate(zip(names, result.groups, strict=True)):
        curve, style = group.curve, _get_group_style(index)
        assert curve
        axes.plot(curve.times / unit_length, curve.risk, linewidth=1.6, **style)
        axes.fill_between(
            curve.times / unit_length, curve.low, curve.high, color=style["color"], alpha=0.12, linewidth=0
        )
        labels.append((float(curve.risk[-1]), f"{name}: {format_percent(curve.risk[-1])}", style["color"]))
        for x, count in zip(ticks, curve.at_risk, strict=True):
            table_axes.text(
                x, index, format_fixed(count), color=style["color"], ha="center", va="center", fontsize=8
            )
    axes.set(xlim=(0, ticks[-1]), ylim=(0, min(axes.get_ylim()[1], 1)))
    axes.set_xticks(ticks, [format_significant(round(tick, 6)) for tick in ticks])
    marks.format_as_percent(axes.yaxis)
    marks.draw_line_labels(axes, labels, axes_height=curve_height)
    marks.set_axis_labels(axes, survival_wording.time_axis_label, f"Risk of {survival_wording.event}")
    table_axes.set(xlim=axes.get_xlim(), ylim=(len(names) - 0.5, -0.5), xticks=[], frame_on=False)
    table_axes.set_yticks(range(len(names)), names)
    table_axes.tick_params(length=0, pad=18)
    table_axes.set_title("Number at risk", loc="left", fontsize=8, pad=2)


def _plot_grades(figure: Figure, result: EffectResult, view: View) -> None:
    """Plot each exposure group's grade proportions as a stacked horizontal bar."""
    grades, (axes,) = view.target.levels, marks.make_panels(figure, 1, 1.2 + 0.4 * len(result.groups))
    positions, _ = marks.set_row_labels(
        axes, [view.effect_wording.get_group_name(g.level) for g in result.groups], 22, 0.4
    )
    proportions = np.array([group.grade_proportions for group in result.groups])
    starts, shades = proportions.cumsum(axis=1) - proportions, np.linspace(0.12, 0.9, len(grades))
    for k, label in enumerate(wrap_distinct_labels(grades, 18)):
        colour = colormaps["Blues"](shades[k])
        axes.barh(
            positions, proportions[:, k], 0.3, starts[:, k], color=colour, edgecolor="white", label=label
        )
        for y, start, width in zip(positions, starts[:, k], proportions[:, k], strict=True):
            if width >= MIN_LABELLED_PROPORTION:
                text_colour = "white" if shades[k] > 0.55 else marks.TEXT_COLOUR
                axes.text(
                    start + width / 2,
                    y,
                    format_percent(width),
                    color=text_colour,
                    ha="center",
                    va="center",
                    fontsize=8,
                )
    axes.set(xlim=(0, 1), xlabel=wrap_label(f"Share of each grade of {view.outcome}", 60))
    marks.format_as_percent(axes.xaxis)
    column_count = min(
        len(grades), max(int(figure.get_figwidth() * 11 / (6 + min(max(map(len, grades)), 18))), 1)
    )
    axes.legend(
        loc="lower left", bbox_to_anchor=(0, 1), ncols=column_count, borderaxespad=0.1, handlelength=1
    )


def plot_flow(figure: Figure, result: EffectResult, view: View) -> None:
    """Draw the flow diagram: the rows read, those left out, and each group's losses and analysed rows."""
    counts = result.flow
    has_arms = not result.is_continuous and len(result.groups) <= MAX_FLOW_ARMS
    removed = {
        "excluded by the study’s rules": counts.excluded,
        "without a usable exposure": result.rows_without_exposure,
    }
    arms = (
        [
            (view.effect_wording.get_group_name(g.level), g.rows_eligible, g.rows_without_outcome, g.rows)
            for g in result.groups
        ]
        if has_arms
        else [
            (
                "Eligible",
                counts.read - sum(removed.values()),
                counts.without_outcome,
                sum(g.rows for g in result.groups),
            )
        ]
    )
    removed_lines = [f"{format_fixed(count)} {text}" for text, count in removed.items() if count]
    has_losses = any(eligible > analysed for _, eligible, _, analysed in arms)
    split_y = 0.5 + 0.22 * len(removed_lines)
    arm_y, analysed_y = split_y + 0.4, split_y + 1.0 + 0.15 * has_losses
    figure.set_figheight(analysed_y + 0.4)
    axes = figure.subplots()
    axes.set(xlim=(0, 1), ylim=(analysed_y + 0.32, 0))
    axes.set_axis_off()

    def draw_box(x: float, y: float, text: str, alignment: str = "center") -> None:
        axes.text(x, y, text, ha=alignment, va="center", fontsize=8, bbox=dict(BOX_STYLE))

    def draw_line(x: Sequence[float], y: Sequence[float]) -> None:
        axes.plot(x, y, color=marks.GREY, linewidth=0.7)

    positions = ((np.arange(len(arms)) + 0.5) / len(arms) - 0.5) * min(0.3 * len(arms), 1) + 0.5
    draw_line([0.5, 0.5], [0.16, split_y])
    draw_line(positions[[0, -1]].tolist(), [split_y] * 2)
    source_label = "Counted in the file" if view.study.data.weights else "Rows in the file"
    draw_box(0.5, 0.16, f"{source_label}: {format_fixed(counts.read)}")
    if removed_lines:
        draw_line([0.5, 0.62], [(0.3 + split_y) / 2] * 2)
        draw_box(0.62, (0.3 + split_y) / 2, "\n".join(removed_lines), "left")
    unit = " intervals" * bool(view.target.subject)
    for x, (name, eligible, without_outcome, analysed) in zip(positions, arms, strict=True):
        losses = {"with no outcome": without_outcome, "incomplete": eligible - without_outcome - analysed}
        lines = [f"{format_fixed(count)} {text}" for text, count in losses.items() if count]
        draw_line([x, x], [split_y, analysed_y])
        draw_box(
            x, arm_y, f"{wrap_label(name, min(100 // len(arms), 30))}\nn = {format_fixed(eligible)}{unit}"
        )
        draw_box(
            x,
            analysed_y,
            "\n".join([f"Analysed: {format_fixed(analysed)}", *(f"Left out: {line}" for line in lines)]),
        )


def plot_overlap(figure: Figure, result: EffectResult, view: View) -> None:
    """Plot each group's propensity scores, and the standardised differences before and after weighting."""
    assert result.overlap
    wording = view.effect_wording
    rows = [
        row for row in result.baseline if row.column in result.adjusted_for and np.isfinite(row.difference)
    ]
    rows = sorted(rows, key=lambda row: -max(abs(row.difference), abs(row.weighted_difference)))[
        :MAX_BALANCE_ROWS
    ]
    axes, balance_axes = marks.make_panels(figure, 2, max(0.8 + 0.14 * len(rows), 2))
    for index, (group, density) in enumerate(zip(result.groups, result.overlap.densities, strict=True)):
        edges, label = (
            np.linspace(0, 1, len(density) + 1),
            wrap_label(wording.get_group_name(group.level), 22),
        )
        axes.plot(
            np.repeat(edges, 2), np.r_[0, np.repeat(density, 2), 0], label=label, **_get_group_style(index)
        )
    axes.set(xlim=(0, 1), ylim=(0, 1.3 * axes.get_ylim()[1]))
    marks.format_as_percent(axes.xaxis, axes.yaxis)
    axes.legend(loc="upper right", borderaxespad=0, labelspacing=0.2)
    reference, *others = (wording.get_group_name(group.level) for group in result.groups)
    marks.set_axis_labels(
        axes,
        f"Chance of {others[0]}" if len(others) == 1 else f"Chance of a group other than {reference}",
        "Share of the group",
    )
    if not rows:
        balance_axes.set_axis_off()
        return
    positions, _ = marks.set_row_labels(
        balance_axes, [wrap_label(wording.get_characteristic_name(row), 24) for row in rows], 26, 0.14
    )
    balance_axes.plot(
        [abs(row.difference) for row in rows],
        positions,
        "s",
        color=marks.GREY,
        markersize=3.5,
        label="Before",
    )
    balance_axes.plot(
        [abs(row.weighted_difference) for row in rows], positions, "o", color=marks.BLUE, label="After"
    )
    marks.draw_selection_line(balance_axes, 0.1)
    balance_axes.set(
        xlim=(0, 1.05 * balance_axes.get_xlim()[1]), xlabel="Size of the standardised difference"
    )
    balance_axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, borderaxespad=0, handletextpad=0)


def plot_subgroups(figure: Figure, result: EffectResult, view: View) -> None:
    """Draw a forest plot of the subgroups, with each estimate and each test of interaction printed beside it."""
    wording, measure, has_many = view.effect_wording, result.measure, len(result.contrasts) > 1
    rows = [
        (f"All{f': {c.level}' * has_many}", c.primary[measure], k, "") for k, c in enumerate(result.contrasts)
    ]
    rows += [
        (
            f"{view.label(analysis.column)}: {effect.level} (n = {format_fixed(effect.rows)})"
            + f", {result.contrasts[k].level}" * has_many,
            estimate,
            k,
            "" if k or index else format_p_value(analysis.holm_p_value),
        )
        for analysis in result.subgroups
        for index, effect in enumerate(analysis.effects)
        for k, estimate in enumerate(effect.estimates)
    ]
    axes, text_axes = figure.subplots(1, 2, width_ratios=[1.3, 1])
    pitch = min(ROW_HEIGHT, 0.9 * marks.MAX_ROWS_HEIGHT / len(rows))
    positions, rows_height = marks.set_row_labels(axes, [row[0] for row in rows], 44, pitch)
    figure.set_figheight(rows_height + 0.8)
    text_axes.set(xlim=(0, 1), ylim=axes.get_ylim())
    text_axes.set_axis_off()
    for y, (_, estimate, k, p_text) in zip(positions, rows, strict=True):
        _draw_intervals(axes, np.array([y]), [estimate], 1, _get_group_style(k + 1)["color"])
        text_axes.text(0, y, wording.format_estimate(measure, estimate), va="center", fontsize=8)
        text_axes.text(1, y, p_text, ha="right", va="center", fontsize=8)
    if not has_many:
        marks.draw_selection_line(axes, rows[0][1].value)
    _set_measure_axis(axes, measure, [row[1] for row in rows], view)
    text_axes.set_title("Estimate", loc="left", fontsize=8)
    text_axes.set_title("Interaction p", loc="right", fontsize=8)
