"""The dosing loss, the search, the categories and the trade-off."""

from collections.abc import Sequence
from itertools import cycle, pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitbrief.analyses.kinds.dose.dosing import Dosing
from fitbrief.analyses.kinds.dose.solver import compute_dose_loss
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.templates.view import View

MAX_LABELLED_SUBSETS = 8  # subsets; of more, only the best of each size is named
HEADROOM = 1.25  # the axis ends this far above the worst named subset's lowest loss
OTHER_SUBSET_COLOURS = (
    marks.ORANGE,
    marks.GREEN,
    marks.PURPLE,
    marks.AMBER,
    marks.GREY,
    marks.TEXT_COLOUR,
    marks.SKY,
)


def plot_loss(figure: Figure, result: Dosing, view: View) -> None:
    """Plot the asymmetric dosing loss, and each subset's loss against the Box-Cox power."""
    loss_axes, search_axes = marks.make_panels(figure, 2, 2.6, width_ratios=[1, 1.6])
    errors = np.linspace(-0.2, 0.2, 81)
    loss_axes.plot(
        errors, compute_dose_loss(1 + errors, np.ones(len(errors)), result.weight), color=marks.BLUE
    )
    loss_axes.axvline(0, color=marks.LIGHT_GREY, linewidth=0.8, zorder=0)
    loss_axes.margins(y=0.14)
    for x, text, align in ((0.47, "Overdose", "right"), (0.53, "Underdose", "left")):
        loss_axes.text(x, 0.93, text, color=marks.GREY, ha=align, transform=loss_axes.transAxes)
    marks.format_as_percent(loss_axes.xaxis, search_axes.yaxis)
    marks.set_axis_labels(loss_axes, "Relative error", "Loss")
    _draw_power_search(search_axes, result, view)


def _make_subset_labels(result: Dosing, view: View) -> dict[int, str]:
    """Return labels by subset index: for all subsets if there are few, otherwise for the best of each size."""
    subsets, selected_index = result.subsets, result.subsets.index(result.measurements)
    min_loss = np.nanmin(result.loss, axis=1, initial=np.inf)
    evaluated_indices = [
        k for k, names in enumerate(subsets) if k == selected_index or (names and np.isfinite(min_loss[k]))
    ]

    def format_label(names: Sequence[str], prefix: str = "") -> str:
        return wrap_label(prefix + " + ".join(map(view.label, names)), 34, 2) or "No measurement"

    if result.exhaustive and len(evaluated_indices) <= MAX_LABELLED_SUBSETS:
        return {k: format_label(subsets[k]) for k in evaluated_indices}
    best_by_size = {
        len(subsets[k]): k
        for k in sorted(evaluated_indices, key=lambda k: (k == selected_index, -min_loss[k]))
    }
    steps = [best_by_size[size] for size in sorted(best_by_size)]
    labels = {k: format_label(subsets[k], f"{len(subsets[k])}: " if subsets[k] else "") for k in steps}
    for previous, k in pairwise(steps):
        if set(subsets[previous]) < set(subsets[k]):
            added = [name for name in subsets[k] if name not in subsets[previous]]
            labels[k] = format_label(added, f"{len(subsets[k])}: + ")
    return labels


def _draw_power_search(axes: Axes, result: Dosing, view: View) -> None:
    """Plot loss against power for the subsets of measurements, with the main subsets labelled."""
    labels, selected_index = _make_subset_labels(result, view), result.subsets.index(result.measurements)
    order = np.argsort(result.powers)
    powers, curves = result.powers[order], result.loss[:, order]
    # A high power can predict almost zero for one small subject, and that loss would compress the axis.
    min_loss = np.nanmin(curves[list(labels)], axis=1)
    top, right = HEADROOM * min_loss.max(), powers[-1] + 0.02
    axes.set(xlim=(powers[0] - 0.02, right), ylim=(0.9 * min_loss.min(), top))
    if result.exhaustive:
        for k, names in enumerate(result.subsets):
            if names and k not in labels:
                axes.plot(powers, curves[k], color=marks.LIGHT_GREY, linewidth=0.5)
    line_labels, colours = [], cycle(OTHER_SUBSET_COLOURS)
    for k, text in labels.items():
        colour, width = (marks.BLUE, 2) if k == selected_index else (next(colours), 0.9)
        # A spike is drawn faintly. A grey line joins its base to the label, so labels keep the curves' order.
        is_stable = (curves[k] <= top) & ~result.spiking[k]
        last_stable_index = max(np.flatnonzero(is_stable), default=0)
        axes.plot(
            powers[last_stable_index:], curves[k, last_stable_index:], color=colour, linewidth=0.6, alpha=0.35
        )
        style = "-" if last_stable_index else "o"
        axes.plot(
            powers[: last_stable_index + 1],
            curves[k, : last_stable_index + 1],
            style,
            color=colour,
            linewidth=width,
        )
        axes.plot(
            [powers[last_stable_index], right],
            [curves[k, last_stable_index]] * 2,
            color=marks.LIGHT_GREY,
            linewidth=0.4,
            zorder=1,
        )
        line_labels.append((curves[k, last_stable_index], text, colour))
    axes.plot(
        result.power, curves[selected_index, powers == result.power][0], "o", color=marks.BLUE, markersize=6
    )
    marks.draw_line_labels(axes, line_labels, axes_height=2.1, with_leaders=True)
    marks.set_axis_labels(axes, "Box-Cox power", "Root mean loss")


def plot_categories(figure: Figure, result: Dosing, view: View) -> None:
    """Draw a forest plot of the categorical adjustments."""
    marks.draw_forest_plot(
        figure, [e.contrast for e in result.categories], [e.size for e in result.categories], view
    )


def plot_trade_off(figure: Figure, result: Dosing, view: View) -> None:
    """Plot overdose and underdose rates against the overdose weight, and accuracy against the tolerance."""
    trade_off_axes, accuracy_axes = marks.make_panels(figure, 2, 1.95)
    weights, line_labels = [option.weight for option in result.trade_off], []
    for side, text, colour, line_style in (
        ("over", "Too much", marks.ORANGE, "-"),
        ("under", "Too little", marks.BLUE, "--"),
    ):
        proportions = [getattr(option, side) for option in result.trade_off]
        trade_off_axes.plot(weights, proportions, color=colour, linestyle=line_style)
        line_labels.append((proportions[-1], text, colour))
    marks.set_log_axis(trade_off_axes)
    trade_off_axes.set_xticks([0.1, 1 / 3, 1, 3, 10], ["1/10", "1/3", "1", "3", "10"])
    trade_off_axes.set_ylim(bottom=0)
    marks.draw_line_labels(trade_off_axes, line_labels)
    marks.draw_selection_line(trade_off_axes, result.weight)
    marks.set_axis_labels(trade_off_axes, "Weight on overdosing", f"Off by more than {view.tolerance}")
    accuracy_axes.plot(result.tolerances, result.accuracy, color=marks.BLUE)
    marks.draw_selection_line(accuracy_axes, view.study.dose.tolerance)
    marks.set_axis_labels(accuracy_axes, "Tolerance", "Doses within it")
    marks.format_as_percent(trade_off_axes.yaxis, accuracy_axes.xaxis, accuracy_axes.yaxis)
