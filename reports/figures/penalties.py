"""Tuning curves and coefficient paths."""

from itertools import cycle

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from fitbrief.analyses.sections.penalties import Penalties
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View

PENALTY_AXIS_LABEL = "Penalty (weaker to the right)"
ERROR_BAR_COUNT = 25
HEADROOM = 0.25


def plot_tuning(figure: Figure, result: Penalties, view: View) -> None:
    """Plot each penalised model's cross-validated loss against the penalty, with standard errors."""
    panels = marks.make_panels(figure, len(result.tunings), 1.85, sharey=True)
    for axes, (name, curve) in zip(panels, result.tunings.items(), strict=True):
        colour, error_bar_slice = (
            marks.get_model_colour(name),
            slice(None, None, max(len(curve.loss) // ERROR_BAR_COUNT, 1)),
        )
        axes.vlines(
            curve.penalties[error_bar_slice],
            (curve.loss - curve.error)[error_bar_slice],
            (curve.loss + curve.error)[error_bar_slice],
            color=colour,
            alpha=0.4,
            linewidth=0.8,
        )
        axes.plot(curve.penalties, curve.loss, color=colour)
        marks.draw_selection_line(axes, curve.chosen)
        axes.invert_xaxis()
        marks.set_log_axis(axes)
        marks.set_axis_labels(
            axes, "", make_plotter(view).loss_label if axes is panels[0] else "", view.get_model_name(name)
        )
        axes.set_xlabel(PENALTY_AXIS_LABEL)
    # A very weak penalty can have many times the null model's loss, which would compress the axis.
    top = max(curve.loss[0] + curve.error[0] for curve in result.tunings.values())
    bottom = min((curve.loss - curve.error).min() for curve in result.tunings.values())
    top += max(HEADROOM * (top - bottom), 0.02 * top)
    panels[0].set_ylim(bottom - 0.05 * (top - bottom), min(panels[0].get_ylim()[1], top))


def plot_paths(figure: Figure, result: Penalties, view: View) -> None:
    """Plot the coefficient paths against the penalty, with labels on the leading terms."""
    names = [name for name in result.tunings if name != "elastic_net"] or list(result.tunings)
    # A coefficient that is labelled in both panels has the same style in both.
    features = list(dict.fromkeys(feature for name in names for feature in result.tunings[name].named))
    line_styles = dict(
        zip(
            features,
            zip(cycle((*marks.SERIES_COLOURS, marks.TEXT_COLOUR, marks.SKY)), cycle(marks.LINE_STYLES)),
            strict=False,
        )
    )
    for axes, name in zip(marks.make_panels(figure, len(names), 2.4), names, strict=True):
        curve = result.tunings[name]
        x, labelled_count = curve.path_penalties, len(curve.named)
        unlabelled_paths = [np.column_stack([x, path]) for path in curve.paths[labelled_count:]]
        axes.add_collection(
            LineCollection(
                unlabelled_paths,
                colors=marks.LIGHT_GREY,
                linewidths=0.5,
                rasterized=len(unlabelled_paths) > 40,
            )
        )
        line_labels = []
        for feature, path in zip(curve.named, curve.paths, strict=False):
            colour, line_style = line_styles[feature]
            axes.plot(x, path, color=colour, linestyle=line_style, linewidth=1.2)
            label = view.label(feature.term) + "".join(
                f": {basis_function.levels[0]}" for basis_function in feature.parts if basis_function.levels
            )
            line_labels.append((path[-1], label, colour))
        texts = wrap_distinct_labels([label for _, label, _ in line_labels], 20, 2)
        line_labels = [(y, text, colour) for (y, _, colour), text in zip(line_labels, texts, strict=True)]
        marks.draw_selection_line(axes, curve.chosen)
        # Weaker to the right, where the paths are apart and can be named, with room for a choice at either end.
        margin_factor = max((x.max() / x.min()) ** 0.01, 1.01)
        axes.set_xlim(x.max() * margin_factor, x.min() / margin_factor)
        axes.autoscale(axis="y")
        marks.set_log_axis(axes)
        marks.draw_line_labels(axes, line_labels, axes_height=1.65, with_leaders=True)
        marks.set_axis_labels(axes, PENALTY_AXIS_LABEL, "Coefficient", view.get_model_name(name))


def plot_penalised_fit(figure: Figure, result: Penalties, view: View) -> None:
    """Plot the best penalised model's predictions against the outcome, in the training and test rows."""
    assert result.fit
    marks.draw_train_and_test(figure, result.fit, result.best, view)
