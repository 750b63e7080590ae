"""Colours, label layout and plot elements that the figures share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from fitbrief.analyses.core.records import Estimate, Floats, Points
from fitbrief.analyses.model.effects import Contrast
from fitbrief.analyses.validation.curves import TrainTestScatter
from fitbrief.reports.figures.label_wrapping import count_lines, wrap_distinct_labels, wrap_label
from fitbrief.templates.claims import Claims
from fitbrief.templates.notation import format_contrast
from fitbrief.templates.numbers import format_exact, format_significant
from fitbrief.templates.view import View

# Okabe and Ito's colours, some darkened so that they can be read as text.
BLUE, ORANGE, GREEN, PURPLE, SKY, AMBER = "#0072b2", "#d55e00", "#00805d", "#a8508a", "#3a93c4", "#a87400"
TEXT_COLOUR, GREY, LIGHT_GREY = "#22272b", "#6b747c", "#c9cfd4"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, PURPLE, AMBER)
LINE_STYLES = ("-", "--", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))
MODEL_COLOURS = {
    "full": TEXT_COLOUR,
    "forward": BLUE,
    "dose": BLUE,
    "curved": BLUE,
    "points": BLUE,
    "backward": SKY,
    "best_subset": AMBER,
    "ridge": GREEN,
    "lasso": ORANGE,
    "elastic_net": PURPLE,
}
MAX_VECTOR_POINTS = 150
MAX_FOREST_ROWS = 40
FOREST_PITCH, MIN_FOREST_HEIGHT = 0.24, 0.9  # inches: of a row, and of all rows
MAX_ROWS_HEIGHT = 8.0  # inches; names are not wrapped if that would overfill a page
LINE_HEIGHT = 0.125  # inches, of a label
LEADER_LENGTH = 0.06  # of the axes' width
MAX_RATIO_TICKS = 9
MIN_FULL_WIDTH = 5.0  # inches; a narrower figure is drawn for a phone
SLANTED_LABEL_WIDTH, SLANTED_LETTER_HEIGHT = 22, 0.034  # letters a line; inches that each adds below the axes


def get_model_colour(model: str) -> str:
    """Return the colour of the model with this name, or grey."""
    return MODEL_COLOURS.get(model, GREY)


def set_level_ticks(axis: Axis, positions: Floats, names: Sequence[str], width: int) -> float:
    """Label an x axis that is `width` letters long. Return the extra height in inches that slanted labels need."""
    cell_width = max(width // len(names), 4)
    wrapped = [wrap_label(name, cell_width, 3) for name in names]
    if all(len(line) <= cell_width and "…" not in line for label in wrapped for line in label.split("\n")):
        axis.set_ticks(positions, wrapped, fontsize=7.5, linespacing=1)
        return LINE_HEIGHT * (max(map(count_lines, wrapped)) - 1)
    # A second slanted line would touch the next label, unless the ticks are far apart.
    labels = wrap_distinct_labels(
        names, *((SLANTED_LABEL_WIDTH, 2) if cell_width >= 7 else (SLANTED_LABEL_WIDTH + 8, 1))
    )
    axis.set_ticks(
        positions, labels, fontsize=7.5, linespacing=1, rotation=45, ha="right", rotation_mode="anchor"
    )
    return SLANTED_LETTER_HEIGHT * max(len(line) for label in labels for line in label.split("\n"))


def is_narrow(figure: Figure) -> bool:
    """Return whether the figure is laid out for a phone."""
    return figure.get_figwidth() < MIN_FULL_WIDTH


def make_panels(
    figure: Figure, panel_count: int, height: float | None = None, **options: object
) -> list[Axes]:
    """Add `panel_count` axes in a row, or in a column on a phone. `height` is in inches, and `options` go to
    `subplots`.
    """
    if height:
        figure.set_figheight(height)
    shape = (1, panel_count)
    if is_narrow(figure):
        shape = (panel_count, 1)
        figure.set_figheight(panel_count * figure.get_figheight())
    panels = list(figure.subplots(*shape, squeeze=False, **options).flat)  # type: ignore[call-overload]
    for axes in panels:
        axes.locator_params(nbins=5)
    return panels


def set_axis_labels(axes: Axes, x_label: str = "", y_label: str = "", title: str = "") -> None:
    """Set the axis labels and the title, wrapped to the size of the panel."""
    figure, box = axes.get_figure(root=True), axes.get_position()
    assert figure
    x_characters, y_characters = (
        int(box.width * figure.get_figwidth() * 18),
        int(box.height * figure.get_figheight() * 18),
    )
    axes.set(
        xlabel=wrap_label(x_label, x_characters, 3),
        ylabel=wrap_label(y_label, y_characters, 3),
        title=wrap_label(title, x_characters, 2),
    )


def set_log_axis(axes: Axes, which: str = "x") -> None:
    """Give the "x" or "y" axis a log scale with a few round ticks."""
    axes.set(**{f"{which}scale": "log"})
    axis = axes.xaxis if which == "x" else axes.yaxis
    low, high = sorted(axis.get_view_interval())
    axis.set_major_locator(
        LogLocator(subs=(1,) if high > 60 * low else (1, 2, 5), numticks=5)
        if high > 5 * low
        else MaxNLocator(4)
    )
    axis.set_major_formatter(
        FuncFormatter(lambda value, _: format_significant(value).replace("1.00\xa0×\xa0", ""))
    )
    axis.set_minor_locator(NullLocator())


def choose_ratio_ticks(low: float, high: float, max_count: int = MAX_RATIO_TICKS) -> Floats:
    """Return round ratios from `low` to `high`, extended so that 1 and a tick on each side of it are included."""
    low, high = min(low, 1), max(high, 1)
    if high < 3 * low:
        step = next(
            s
            for s in (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5)
            if high - low <= s * (max_count - 3) or s == 0.5
        )
        return _select_ticks(np.arange(step, 4, step).round(2), 1, low, high)
    exponents = np.arange(-12.0, 13)
    tick_sequences = (
        np.array([0.25, 0.33, 0.5, 0.67, 1, 1.5, 2, 3, 4]) if low >= 0.25 and high <= 4 else None,
        np.outer(10**exponents, [1, 2, 5]).ravel(),
        np.outer(10**exponents, [1, 3]).ravel(),
        *(10 ** (stride * exponents) for stride in (1, 2, 6, 24)),
    )
    candidates = [
        _select_ticks(tick_sequence, 1, low, high)
        for tick_sequence in tick_sequences
        if tick_sequence is not None
    ]
    return next((ticks for ticks in candidates if len(ticks) <= max_count), candidates[-1])


def _select_ticks(candidates: Floats, null: float, low: float, high: float) -> Floats:
    """Return the `candidates` from `low` to `high`, and always `null` and its two neighbours."""
    is_near_null = np.abs(np.arange(len(candidates)) - np.abs(candidates - null).argmin()) <= 1
    return candidates[is_near_null | ((low <= candidates) & (candidates <= high))]


def set_ratio_axis(axes: Axes, which: str, low: float, high: float, max_count: int = MAX_RATIO_TICKS) -> None:
    """Give the "x" or "y" axis a log scale that spans `low` to `high`, with ticks at 1 and on both sides of it."""
    ticks = choose_ratio_ticks(low, high, max_count)
    low, high = min(low, ticks[0]), max(high, ticks[-1])
    margin = (high / low) ** 0.04
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low / margin, high * margin)})
    axis = axes.xaxis if which == "x" else axes.yaxis
    axis.set_ticks(ticks, [format_exact(tick, 3) for tick in ticks])
    axis.set_minor_locator(NullLocator())


def _set_difference_axis(axes: Axes, low: float, high: float) -> None:
    """Span `low` to `high` on the x axis, with ticks at 0 and on both sides of it."""
    low, high = min(low, 0), max(high, 0)
    step = np.diff(MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high))[0]
    ticks = _select_ticks(step * np.arange(-MAX_RATIO_TICKS, MAX_RATIO_TICKS + 1), 0, low, high)
    low, high = min(low, ticks[0]), max(high, ticks[-1])
    axes.set(xticks=ticks, xlim=(low - 0.04 * (high - low), high + 0.04 * (high - low)))


def format_as_percent(*axes: Axis) -> None:
    """Format the ticks of each axis, which are proportions, as percentages."""
    for axis in axes:
        axis.set_major_formatter(
            FuncFormatter(lambda value, _: format_significant(round(100 * value, 6)) + "%")
        )


def draw_selection_line(axes: Axes, x: float) -> None:
    """Draw a dotted vertical line at the selected value `x`."""
    axes.axvline(x, color=TEXT_COLOUR, linestyle=":", linewidth=0.9)


def draw_identity_line(axes: Axes) -> None:
    """Draw y = x within the current axis limits."""
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    ends = [max(left, bottom), min(right, top)]
    axes.plot(ends, ends, color=GREY, linewidth=0.8, scalex=False, scaley=False, zorder=1.5)


def draw_scatter(axes: Axes, points: Points, colour: str) -> None:
    """Draw `points`. More than `MAX_VECTOR_POINTS` are drawn smaller and rasterised."""
    is_dense = len(points.x) > MAX_VECTOR_POINTS
    axes.plot(
        points.x,
        points.y,
        "o",
        color=colour,
        markersize=2.8 if is_dense else 4,
        alpha=0.45 if is_dense else 0.7,
        markeredgewidth=0,
        rasterized=is_dense,
    )


def draw_estimates(axes: Axes, x: Sequence[float], estimates: Sequence[Estimate], colour: str) -> None:
    """Draw each of `estimates` at its `x`, as a point with a vertical confidence interval."""
    axes.vlines(x, [e.low for e in estimates], [e.high for e in estimates], color=colour, linewidth=1)
    axes.plot(x, [e.value for e in estimates], "o", color=colour)


def draw_line_labels(
    axes: Axes, labels: Sequence[tuple[float, str, str]], axes_height: float = 1.5, with_leaders: bool = False
) -> None:
    """Label lines in the right margin, displaced vertically so that the labels do not overlap.

    Each of `labels` is (y in data units, text, colour). `axes_height` is approximate, in inches. `with_leaders`
    connects each line's end to its label.
    """
    if not labels:
        return
    (bottom, top), ordered = axes.get_ylim(), sorted(labels)
    line_ends = np.clip([(y - bottom) / (top - bottom) for y, _, _ in ordered], 0, 1)
    heights = np.array(
        [LINE_HEIGHT * (1.2 * count_lines(text) - 0.2) / axes_height for _, text, _ in ordered]
    )
    stacked = np.cumsum(heights) - heights / 2
    # Averaging the upward and downward displacements centres a cluster of labels on its lines.
    offsets = line_ends - stacked
    offsets = (np.maximum.accumulate(offsets) + np.minimum.accumulate(offsets[::-1])[::-1]) / 2
    offsets = np.maximum(offsets, 0)
    positions = stacked + np.minimum(offsets, 1 - heights.sum())
    x, transform = 1.015 + LEADER_LENGTH * with_leaders, axes.transAxes
    for end, y, (_, text, colour) in zip(line_ends, positions, ordered, strict=True):
        axes.text(x, y, text, color=colour, va="center", fontsize=8, linespacing=1, transform=transform)
        if with_leaders:
            axes.plot(
                [1.005, 1 + LEADER_LENGTH],
                [end, y],
                color=colour,
                linewidth=0.4,
                transform=transform,
                clip_on=False,
            )


def set_row_labels(axes: Axes, names: Sequence[str], width: int, pitch: float) -> tuple[Floats, float]:
    """Label the y axis with `names` from the top, `pitch` inches apart or more if wrapped to `width` characters.

    Return the rows' y positions and their total height, both in inches.
    """
    for max_lines in (3, 2, 1):
        labels = wrap_distinct_labels(names, width, max_lines)
        heights = np.array([pitch + LINE_HEIGHT * (count_lines(label) - 1) for label in labels])
        if heights.sum() <= MAX_ROWS_HEIGHT:
            break
    positions = np.cumsum(heights) - heights / 2
    axes.set_yticks(positions, labels, linespacing=1)
    axes.set_ylim(heights.sum() + pitch / 10, -pitch / 10)
    axes.tick_params(axis="y", length=0)
    return positions, float(heights.sum())


def format_contrast_labels(contrasts: Sequence[Contrast], view: View) -> list[str]:
    """Return a label for each contrast: the input, its change, and any condition on other inputs."""
    labels = wrap_distinct_labels([view.label(c.input) for c in contrasts], 60)
    changes = (
        ", ".join(filter(None, [format_contrast(c), Claims(view).format_condition(c)])) for c in contrasts
    )
    return [
        f"{name}{':' if c.levels else ','} {change}"
        for name, c, change in zip(labels, contrasts, changes, strict=True)
    ]


def draw_forest_plot(
    figure: Figure, contrasts: Sequence[Contrast], effects: Sequence[Estimate], view: View
) -> None:
    """Draw a forest plot of the first `MAX_FOREST_ROWS` `effects`. Arrowheads mark values beyond the link's
    axis limits.
    """
    contrasts, effects = contrasts[:MAX_FOREST_ROWS], effects[:MAX_FOREST_ROWS]
    (axes,), colour, link = make_panels(figure, 1), get_model_colour(view.recommended), view.link
    pitch = min(FOREST_PITCH, 0.8 * MAX_ROWS_HEIGHT / len(effects))
    positions, rows_height = set_row_labels(axes, format_contrast_labels(contrasts, view), 48, pitch)
    figure.set_figheight(0.65 + max(rows_height, MIN_FOREST_HEIGHT))
    bounds = np.array([[effect.value, effect.low, effect.high] for effect in effects]) - (
        link.axis_scale == "percent"
    )
    lower_limit, upper_limit = link.limits
    clipped = np.clip(bounds, lower_limit, upper_limit)
    axes.axvline(float(link.axis_scale == "log"), color=GREY, linewidth=0.8)
    axes.hlines(positions, clipped[:, 1], clipped[:, 2], color=colour, linewidth=1.2)
    is_within_limits = clipped[:, 0] == bounds[:, 0]
    axes.plot(bounds[is_within_limits, 0], positions[is_within_limits], "o", color=colour, markersize=5)
    for edge, is_beyond, arrowhead in (
        (lower_limit, bounds < lower_limit, "<"),
        (upper_limit, bounds > upper_limit, ">"),
    ):
        clipped_positions = positions[is_beyond.any(axis=1)]
        axes.plot(
            np.full(len(clipped_positions), edge), clipped_positions, arrowhead, color=colour, markersize=5
        )
    axes.grid(axis="y", color="#eceff1", linewidth=0.6)
    axes.set_axisbelow(True)
    axes.spines["left"].set_visible(False)
    finite_values = np.r_[clipped[np.isfinite(clipped)], float(link.axis_scale == "log")]
    if link.axis_scale == "log":
        set_ratio_axis(axes, "x", finite_values[finite_values > 0].min(), finite_values.max())
    else:
        _set_difference_axis(axes, finite_values.min(), finite_values.max())
    if link.axis_scale == "percent":
        format_as_percent(axes.xaxis)
    axes.set_xlabel(wrap_label(link.effect_name, 60))


def draw_train_and_test(figure: Figure, fit: TrainTestScatter, model: str, view: View) -> None:
    """Draw actual against predicted outcomes: for the training rows, and for the hold-out or cross-validated rows."""
    test = fit.holdout or fit.cross_validated
    assert test
    fits_by_title = {
        "Training rows": fit.apparent,
        "Hold-out rows" if fit.holdout else "Cross-validated": test,
    }
    panels = make_panels(figure, 2, 2.2, sharex=True, sharey=True)
    for axes, (title, panel_fit) in zip(panels, fits_by_title.items(), strict=True):
        draw_scatter(axes, panel_fit.points, get_model_colour(model))
        outcome = view.format_axis_label(view.outcome_column)
        set_axis_labels(axes, f"Predicted {outcome}", f"Actual {outcome}" if axes is panels[0] else "", title)
    for axes in panels:
        draw_identity_line(axes)
