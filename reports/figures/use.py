"""The nomogram, and the field card's alignment chart. Both are black, to be read off a photocopy."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitbrief.analyses.prediction_tools.alignment_chart import AlignmentChart
from fitbrief.analyses.prediction_tools.nomogram import MAX_AXIS_POINTS
from fitbrief.analyses.prediction_tools.scales import Scale
from fitbrief.reports.figures.label_wrapping import count_lines, wrap_label
from fitbrief.reports.figures.marks import GREY, TEXT_COLOUR
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates import numbers
from fitbrief.templates.labels import format_at_least
from fitbrief.templates.view import View

# In inches.
NAME_COLUMN_WIDTH, RIGHT_MARGIN = 1.7, 0.35  # left and right of the nomogram's scales
CHARACTER_WIDTH, LINE_HEIGHT, TICK_LENGTH = 0.057, 0.145, 0.05
LEVEL_LABEL_PADDING = 0.1
CHART_WIDTH, CHART_MARGIN, CHART_LABEL_GAP = 3.7, 0.45, 0.21
NAME_CHARACTERS, LEVEL_CHARACTERS, UNLIMITED_LINES = 28, 44, 99
LABEL_BACKGROUND = {"facecolor": "white", "linewidth": 0, "pad": 0}  # behind a label that lines may cross
# a taller nomogram would not fit a page, so it is widened and the page scales it down
MAX_NOMOGRAM_HEIGHT = 8.3


def _format_risk(value: float) -> str:
    return numbers.format_exact(100 * value, 8) + "%"


def _estimate_width_inches(text: str) -> float:
    return CHARACTER_WIDTH * max(
        len(line) + sum(char > "\u2e7f" for char in line) for line in text.split("\n")
    )


def _make_full_figure_axes(figure: Figure) -> Axes:
    figure.set_layout_engine("none")
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    return axes


@dataclass
class _NomogramWriter:
    """Rows of a nomogram, drawn downwards in inches. Labels carry their row's `key`, as ids in the SVG."""

    axes: Axes
    length: float
    y: float = 0.05

    def draw_row_name(self, text: str, weight: str = "normal") -> float:
        """Draw the name that starts a row, and return the minimum y at which the row can end."""
        text = wrap_label(text, NAME_CHARACTERS, UNLIMITED_LINES)
        self.axes.text(0.02, self.y + 0.11, text, va="top", weight=weight)
        return self.y + 0.12 + LINE_HEIGHT * 1.05 * count_lines(text)

    def draw_ruler(self, ends: np.ndarray, positions: np.ndarray, minor_positions: np.ndarray) -> None:
        """Draw a nomogram axis between `ends` at the current y, with major and minor ticks at fractional positions."""
        self.axes.plot(NAME_COLUMN_WIDTH + self.length * ends, [self.y] * 2, color=TEXT_COLOUR, linewidth=0.8)
        for tick_positions, tick_length, width in (
            (positions, TICK_LENGTH, 0.7),
            (minor_positions, TICK_LENGTH / 2, 0.4),
        ):
            self.axes.vlines(
                NAME_COLUMN_WIDTH + self.length * tick_positions,
                self.y,
                self.y - tick_length,
                color=TEXT_COLOUR,
                linewidth=width,
            )

    def draw_scale(
        self, scale: Scale, span: float, key: str, format_value: Callable[[float], str] = numbers.format_exact
    ) -> None:
        """Draw a numeric scale with labelled ticks. `span` is the number of points that the full length represents."""
        units_per_inch = span / self.length
        max_label_width = max(
            map(_estimate_width_inches, map(format_value, scale.compute_major_ticks(0.4 * units_per_inch))),
            default=0.2,
        )
        gap = (max(max_label_width, 0.16) + 0.09) * units_per_inch
        values, minor = scale.compute_ticks_with_ends(gap), scale.compute_minor_ticks(gap)
        values = values[np.argsort(scale.to_position(values))]
        positions = scale.to_position(values) / span
        # The labels of a very short scale stand outside it.
        alignments = (
            ["right", "left"]
            if np.ptp(positions) * span < 0.99 * gap and len(values) == 2
            else ["center"] * len(values)
        )
        self.y += LINE_HEIGHT + TICK_LENGTH
        self.draw_ruler(scale.end_positions / span, positions, scale.to_position(minor) / span)
        for k, (value, position, alignment) in enumerate(
            zip(values.tolist(), positions, alignments, strict=True)
        ):
            text = {"right": "{} ", "left": " {}"}.get(alignment, "{}").format(format_value(value))
            x, y = NAME_COLUMN_WIDTH + self.length * position, self.y - TICK_LENGTH - 0.02
            self.axes.text(x, y, text, ha=alignment, va="baseline", fontsize=8, gid=f"{key}-{k}")
        # There is no room for a third label above the line, so it goes below.
        if len(values) == 2 and (middle_value := scale.find_middle_tick()) is not None:
            x = NAME_COLUMN_WIDTH + self.length * scale.to_position(np.array([middle_value]))[0] / span
            self.axes.vlines(x, self.y, self.y + TICK_LENGTH, color=TEXT_COLOUR, linewidth=0.7)
            self.y += TICK_LENGTH + 0.02
            self.axes.text(x, self.y, format_value(middle_value), ha="center", va="top", fontsize=8)
            self.y += LINE_HEIGHT / 2
        self.y += 0.08

    def draw_levels(self, levels: dict[tuple[str, ...], float], key: str) -> None:
        """Draw a factor's levels at their points. A label extends leftwards if necessary, and moves down to
        avoid overlap.
        """
        self.y += LINE_HEIGHT + TICK_LENGTH
        positions = np.array(list(levels.values())) / MAX_AXIS_POINTS
        self.draw_ruler(np.array([positions.min(), positions.max()]), positions, np.array([]))
        texts = [wrap_label(", ".join(group), LEVEL_CHARACTERS, UNLIMITED_LINES) for group in levels]
        starts = (NAME_COLUMN_WIDTH + self.length * positions).tolist()
        fits_rightwards = all(
            x + _estimate_width_inches(text) + LEVEL_LABEL_PADDING
            < NAME_COLUMN_WIDTH + self.length + RIGHT_MARGIN
            for x, text in zip(starts, texts, strict=True)
        )
        flip_x = NAME_COLUMN_WIDTH + self.length * (2 if fits_rightwards else 0.5)
        occupied_boxes: list[tuple[float, float, float]] = []  # left, right and bottom
        for k in sorted(range(len(texts)), key=lambda k: abs(starts[k] - flip_x)):
            text, x = texts[k], starts[k]
            width, leftwards = _estimate_width_inches(text) + LEVEL_LABEL_PADDING, x > flip_x
            left, right = (x - width, x) if leftwards else (x, x + width)
            top = max(
                (bottom for a, b, bottom in occupied_boxes if a < right and left < b), default=self.y + 0.03
            )
            occupied_boxes.append((left, right, top + LINE_HEIGHT * count_lines(text)))
            self.axes.vlines(x, self.y, top + LINE_HEIGHT * 0.8, color=GREY, linewidth=0.5)
            alignment, shift = ("right", -2) if leftwards else ("left", 2)
            self.axes.annotate(
                text,
                (x, top),
                (shift, 0),
                textcoords="offset points",
                ha=alignment,
                va="top",
                fontsize=8,
                gid=f"{key}-{k}",
                bbox=LABEL_BACKGROUND,
            )
        self.y = max(bottom for _, _, bottom in occupied_boxes) + 0.02


def _format_range(low: float, high: float) -> str:
    """Format a range. A `low` marginally above a round number is a step's threshold, and is written as "over" it."""
    start, end = numbers.format_exact(low, 6), numbers.format_exact(high, 6)
    is_open_below = 0 < low - float(f"{low:.6g}") < 1e-6 * (high - low) or 0 < low < 1e-6 * high
    return (
        start
        if low == high
        else f"over {numbers.format_exact(round(low, 6), 6)} to {end}"
        if is_open_below
        else f"{start} to {end}"
    )


def plot_nomogram(figure: Figure, _: None, view: View) -> None:
    """Draw the recommended formula's nomogram: a points scale for each input, total points, and the prediction."""
    assert view.model.formula
    chart, width = view.nomogram, figure.get_figwidth()
    assert chart
    writer = _NomogramWriter(_make_full_figure_axes(figure), width - NAME_COLUMN_WIDTH - RIGHT_MARGIN)
    writer.draw_row_name("Points", "semibold")
    writer.draw_scale(Scale(0, MAX_AXIS_POINTS, np.asarray), MAX_AXIS_POINTS, "points")
    top = writer.y - 0.08
    for k, axis in enumerate(chart.axes):
        conditions = [
            f"{view.label(name)} is {value if isinstance(value, str) else numbers.format_exact(value)}"
            for name, value in axis.fixed_values.items()
        ]
        min_row_end = writer.draw_row_name(
            view.format_axis_label(axis.input) + (f", where {' and '.join(conditions)}" if conditions else "")
        )
        for scale_index, scale in enumerate(axis.scales):
            writer.draw_scale(scale, MAX_AXIS_POINTS, f"axis-{k}-{scale_index}")
        if axis.flat_ranges:
            # as where a penalty kept only the spike
            is_only_segment = len(axis.flat_ranges) == 1 and not axis.scales
            catch_all_label = "any other value" if axis.spike else "any value"
            constant_segments: dict[tuple[str, ...], float] = {
                (catch_all_label if is_only_segment else _format_range(*ends),): points
                for ends, points in axis.flat_ranges.items()
            }
            writer.draw_levels(constant_segments, f"axis-{k}-{len(axis.scales)}")
        if axis.levels:
            writer.draw_levels(axis.levels, f"axis-{k}-0")
        if axis.spike:
            value, points = axis.spike
            writer.y = max(writer.y, min_row_end)
            min_row_end = writer.draw_row_name(view.format_axis_label(axis.input))
            writer.draw_levels({(f"exactly {numbers.format_exact(value)}",): points}, f"axis-{k}-spike")
        writer.y = max(writer.y, min_row_end)
    guides = NAME_COLUMN_WIDTH + writer.length * np.linspace(0, 1, 11)
    writer.axes.vlines(guides, top, writer.y, color="#e3e7ea", linewidth=0.5, zorder=0)
    writer.y += 0.1
    writer.draw_row_name("Total points", "semibold")
    writer.draw_scale(Scale(0, chart.max_total_points, np.asarray), chart.max_total_points, "total")
    plotter = make_plotter(view)
    cutpoint_scales = {
        f"cut-{k}": (f"{view.outcome} is {format_at_least(view.target.levels, k)}", scale)
        for k, scale in chart.cuts.items()
    }
    for key, (name, scale) in (
        cutpoint_scales or {"outcome": (plotter.nomogram_label, chart.outcome)}
    ).items():
        writer.y = max(writer.y, min_row_end)
        min_row_end = writer.draw_row_name(name, "semibold")
        writer.draw_scale(
            scale,
            chart.max_total_points,
            key,
            _format_risk if plotter.in_percent or cutpoint_scales else numbers.format_exact,
        )
    height = max(writer.y, min_row_end) + 0.06
    full_width = width * max(height / MAX_NOMOGRAM_HEIGHT, 1)
    figure.set_size_inches(full_width, height)
    writer.axes.set(xlim=(0, full_width), ylim=(height, 0))


def plot_alignment(figure: Figure, job: tuple[AlignmentChart, dict[str, float], float], view: View) -> None:
    """`job` is the chart, the worked example's measurements, and the height in inches."""
    chart, example, height = job
    axes, inner_width = _make_full_figure_axes(figure), CHART_WIDTH - 2 * CHART_MARGIN
    figure.set_size_inches(CHART_WIDTH, height)
    names = [
        wrap_label(view.format_axis_label(name), 26, UNLIMITED_LINES)
        for name in (*chart.inputs, view.outcome_column)
    ]
    top, bottom = 0.17 * max(map(count_lines, names[:2])) + 0.15, 0.17 * count_lines(names[2]) + 0.15
    length, middle = height - top - bottom, CHART_MARGIN + inner_width * chart.outcome_position
    scales = {
        "left": (chart.left, CHART_MARGIN, -1),
        "outcome": (chart.outcome, middle, 1),
        "right": (chart.right, CHART_MARGIN + inner_width, 1),
    }
    for key, (scale, x, side) in scales.items():
        values, minor = (
            scale.compute_major_ticks(CHART_LABEL_GAP / length),
            scale.compute_minor_ticks(CHART_LABEL_GAP / length),
        )
        axes.vlines(
            x, *length * scale.end_positions, color="black", linewidth=1.3 if key == "outcome" else 0.9
        )
        for tick_values, tick_length, width in ((values, 0.1, 0.8), (minor, 0.055, 0.45)):
            axes.hlines(
                length * scale.to_position(tick_values),
                x,
                x + side * tick_length,
                color="black",
                linewidth=width,
            )
        for k, (value, y) in enumerate(zip(values.tolist(), length * scale.to_position(values), strict=True)):
            axes.annotate(
                numbers.format_exact(value),
                (x, y),
                (side * 9, 0.8),
                textcoords="offset points",
                ha="left" if side > 0 else "right",
                va="center_baseline",
                color="black",
                fontsize=9,
                weight="semibold" if key == "outcome" else "normal",
                gid=f"{key}-{k}",
            )
    sides = zip((chart.left, chart.right), chart.inputs, strict=True)
    ends = [length * scale.to_position(np.array([example[name]]))[0] for scale, name in sides]
    axes.plot(
        [CHART_MARGIN, CHART_MARGIN + inner_width], ends, "o--", color="black", linewidth=0.6, markersize=2.5
    )
    # A dotted line leads from the outcome's scale, which may be short, down to its name.
    axes.vlines(
        middle, -0.08, length * chart.outcome.end_positions.min(), color="black", linewidth=0.5, linestyle=":"
    )
    label_anchors = (
        (0.05, length + 0.12, "left", "bottom"),
        (CHART_WIDTH - 0.05, length + 0.12, "right", "bottom"),
        (max(middle, 0.6 * _estimate_width_inches(names[2])), -0.1, "center", "top"),
    )
    for text, (x, y, ha, va) in zip(names, label_anchors, strict=True):
        axes.text(x, y, text, ha=ha, va=va, color="black", fontsize=10, weight="semibold")
    axes.set(xlim=(0, CHART_WIDTH), ylim=(-bottom, length + top))
