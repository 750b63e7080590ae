"""The curved formula's effects and interactions."""

from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis as Ticks
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.sections.effect_curves import EffectAxis
from fitbrief.analyses.sections.shapes import Shapes
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.templates.notation import format_level_set
from fitbrief.templates.numbers import format_exact
from fitbrief.templates.view import View

ROW_HEIGHT, PAIR_ROW_HEIGHT = 1.4, 1.75  # inches
HISTOGRAM_FRACTION = 0.16  # of a panel's height
MAX_LOG_EFFECT = np.log(1000)


def _make_panel_grid(
    figure: Figure, panel_count: int, column_count: int, row_height: float, view: View
) -> list[Axes]:
    row_count = -(-panel_count // column_count)
    figure.set_figheight(0.25 + row_count * row_height)
    grid_spec = figure.add_gridspec(row_count, column_count if row_count > 1 else max(panel_count, 2))
    figure.supylabel(wrap_label(view.link.effect_name, int(18 * row_count * row_height), 2), fontsize=8.5)
    return [figure.add_subplot(grid_spec[divmod(k, column_count)]) for k in range(panel_count)]


def _set_effect_axis(axes: Axes, low: float, high: float, view: View) -> None:
    """Span `low` to `high` on the linear predictor's scale, with ticks labelled as differences, ratios or
    percentages.
    """
    axes.set_ylim(low, high)
    axes.axhline(0, color=marks.GREY, linewidth=0.5, zorder=0.5)
    if view.link.axis_scale == "plain":
        axes.yaxis.set_major_locator(MaxNLocator(4))
        return
    if high - low < np.log(3):
        ratios = np.array(MaxNLocator(6, steps=[1, 2, 2.5, 5, 10]).tick_values(np.exp(low), np.exp(high)))
    else:
        base = next((base for base in (2, 5, 10) if high - low < 5 * np.log(base)), 100)
        ratios = np.r_[float(base) ** np.arange(-4, 5), [0.75, 1.5] * bool(high - low < np.log(6))]
    ratios = ratios[(ratios > np.exp(low)) & (ratios < np.exp(high))]
    is_percent = view.link.axis_scale == "percent"
    labels = [
        f"{'+' * bool(r > 1)}{format_exact(round(100 * (r - 1), 3), 3)}%"
        if is_percent
        else format_exact(r, 3)
        for r in ratios
    ]
    axes.set_yticks(np.log(ratios), labels)


def _set_input_ticks(ticks: Ticks, axis: EffectAxis, width: int, heights: list[float]) -> Floats:
    """Label `ticks` for the input `axis`, append the labels' extra height to `heights`, and return the x positions."""
    if not axis.levels:
        heights.append(0)
        ticks.set_major_locator(MaxNLocator(3, integer=bool((axis.x % 1 == 0).all())))
        ticks.set_major_formatter(FuncFormatter(lambda value, _: format_exact(value)))
        return axis.x
    names = [format_level_set(levels, 1) for levels in axis.levels]
    positions = np.arange(len(axis.x), dtype=float)
    heights.append(marks.set_level_ticks(ticks, positions, names, width))
    return positions


def _add_label_height(figure: Figure, heights: list[float], column_count: int) -> None:
    """Make the figure taller by the height of the tallest tick labels in each row of panels."""
    figure.set_figheight(figure.get_figheight() + sum(map(max, batched(heights, column_count, strict=False))))


def _compute_effect_limits(values: Floats, view: View) -> tuple[float, float]:
    """Return axis limits that span 0 and `values` with a 6% margin; log effects are clipped to `MAX_LOG_EFFECT`."""
    if view.link.axis_scale != "plain":
        values = np.clip(values, -MAX_LOG_EFFECT, MAX_LOG_EFFECT)
    low, high = np.nanmin(values, initial=0), np.nanmax(values, initial=0)
    margin = 0.06 * (high - low or 1)
    return low - margin, high + margin


def plot_shapes(figure: Figure, result: Shapes, view: View) -> None:
    """Plot each input's partial effect with its uncertainty band, above a histogram of the input."""
    panel_count, colour = len(result.curves), marks.get_model_colour(view.recommended)
    column_count = 3 if panel_count in (3, 5, 6, 9) else 4
    # A band may be clipped, so that one very uncertain region does not compress every curve.
    effect_range = np.ptp(np.concatenate([c.effect for c in result.curves]))
    band_limits = [
        c.effect + k * np.minimum(np.nan_to_num(c.half_width), effect_range / 5)
        for c in result.curves
        for k in (-1, 1)
    ]
    low, high = _compute_effect_limits(np.concatenate(band_limits), view)
    histogram_height, label_heights = HISTOGRAM_FRACTION * (high - low), list[float]()
    for k, axes in enumerate(_make_panel_grid(figure, panel_count, column_count, ROW_HEIGHT, view)):
        curve = result.curves[k]
        x, lower, upper = (
            _set_input_ticks(axes.xaxis, curve.axis, 96 // column_count, label_heights),
            *(curve.effect + side * curve.half_width for side in (-1, 1)),
        )
        heights = histogram_height * curve.spread / (curve.spread.max() or 1)
        if curve.axis.levels or len(x) == 2:
            axes.vlines(x, lower, upper, color=colour, linewidth=1)
            axes.plot(x, curve.effect, "o", color=colour, markersize=3.5)
            axes.bar(
                x,
                heights[:: len(heights) - 1 if len(x) == 2 else 1],
                0.5,
                low - histogram_height,
                color=marks.LIGHT_GREY,
            )
            axes.set_xlim(x[0] - 0.5, x[-1] + 0.5)
        else:
            half_bin = 0.5 * (len(heights) == len(x))
            edges = np.linspace(x[0] - half_bin, x[-1] + half_bin, len(heights) + 1)
            axes.stairs(
                low - histogram_height + heights,
                edges,
                baseline=low - histogram_height,
                fill=True,
                color=marks.LIGHT_GREY,
            )
            axes.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
            axes.plot(x, curve.effect, color=colour)
        _set_effect_axis(axes, low - histogram_height, high, view)
        axes.tick_params(axis="y", labelleft=k % column_count == 0)
        title = view.format_axis_label(curve.axis.input) + f", for “{curve.level}”" * bool(curve.level)
        axes.set_title(wrap_label(title, 100 // column_count, 2), fontsize=8.5)
    _add_label_height(figure, label_heights, column_count)


def plot_pairs(figure: Figure, result: Shapes, view: View) -> None:
    """Plot each interaction as the effect of one input, with a line for each selected value of the other."""
    column_count = 2 if len(result.pairs) in (1, 2, 4) else 3
    label_heights: list[float] = []
    for axes, pair in zip(
        _make_panel_grid(figure, len(result.pairs), column_count, PAIR_ROW_HEIGHT, view),
        result.pairs,
        strict=True,
    ):
        x, lines = _set_input_ticks(axes.xaxis, pair.along, 84 // column_count, label_heights), pair.lines
        names = [format_level_set(levels, 2) for levels in lines.levels] or [
            "missing" if np.isnan(value) else format_exact(value) for value in lines.x
        ]
        for name, effect, colour, line_style in zip(
            names, pair.effects, marks.SERIES_COLOURS, marks.LINE_STYLES, strict=False
        ):
            marker = "o" if pair.along.levels else ""
            axes.plot(
                x,
                effect,
                color=colour,
                linestyle=line_style,
                marker=marker,
                label=wrap_label(name, 26, 2),
            )
        _set_effect_axis(axes, *_compute_effect_limits(pair.effects, view), view)
        axes.legend(
            title=wrap_label(view.format_axis_label(lines.input), 96 // column_count),
            title_fontproperties={"size": 8.5, "weight": "semibold"},
            fontsize=7.5,
            loc="lower left",
            bbox_to_anchor=(0, 1),
            ncols=len(names)
            if sum(map(len, names)) + 6 * len(names) < 100 // column_count
            else 1 + (column_count == 2),
            alignment="left",
            borderaxespad=0,
            borderpad=0.1,
            labelspacing=0.1,
            columnspacing=0.8,
            handlelength=1.7,
            handletextpad=0.3,
        )
        label = view.format_axis_label(pair.along.input) + f", for “{pair.level}”" * bool(pair.level)
        axes.set_xlabel(wrap_label(label, 96 // column_count, 2))
    _add_label_height(figure, label_heights, column_count)
