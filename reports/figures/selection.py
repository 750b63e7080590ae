"""The forward path against model size."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.selection import Selection
from fitbrief.reports.figures import marks
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.reports.figures.plotter import make_plotter
from fitbrief.templates.view import View

HEIGHT, SPLIT_PANEL_HEIGHT = (
    2.1,
    2.55,
)  # inches: a figure that misses its page leaves a gap of up to its own height
SPLIT_PANEL_THRESHOLD = 20  # on a longer likelihood path, AIC and BIC also get a panel each


def plot_criteria(figure: Figure, result: Selection, view: View) -> None:
    """Plot training fit, AIC and BIC, and nested and non-nested cross-validated scores against the number of terms."""
    assert view.forward
    path, sizes, plotter = view.forward, np.arange(len(result.r2)), make_plotter(view)
    row_count = 3 if not plotter.uses_squared_error and len(sizes) > SPLIT_PANEL_THRESHOLD else 1
    figure.set_figheight(SPLIT_PANEL_HEIGHT if row_count > 1 else HEIGHT)
    grid = figure.add_gridspec(row_count, 3)
    fit_axes, *separate_axes = (figure.add_subplot(grid[row, 0]) for row in range(row_count))
    combined_axes, cv_axes = figure.add_subplot(grid[:, 1]), figure.add_subplot(grid[:, 2])
    fit_axes.plot(sizes, result.r2 if plotter.uses_squared_error else result.loss, color=marks.GREY)
    fit_axes.set_title("Training R²" if plotter.uses_squared_error else plotter.training_loss_label)
    combined_axes.plot(sizes, -2 * np.array(path.loglik), color=marks.GREY, linestyle="-.")
    line_labels = [(-2 * path.loglik[-1], "−2 ln L", marks.GREY)]
    curves = (("AIC", path.aic, marks.AMBER, "--"), ("BIC", path.bic, marks.TEXT_COLOUR, "-"))
    for k, (name, values, colour, line_style) in enumerate(curves):
        for axes in (combined_axes, *separate_axes[k : k + 1]):
            axes.plot(sizes, values, color=colour, linestyle=line_style)
            if result.complete or np.argmin(values) < sizes[-1]:  # else it was still falling
                axes.plot(np.argmin(values), min(values), "o", color=colour)
            axes.set_title("AIC and BIC" if axes is combined_axes else name)
        line_labels.append((values[-1], name, colour))
    marks.draw_line_labels(combined_axes, line_labels, axes_height=1.5)

    colour = marks.get_model_colour("forward")
    cv_axes.fill_between(
        sizes,
        result.nested_cv - result.nested_cv_se,
        result.nested_cv + result.nested_cv_se,
        color=colour,
        alpha=0.15,
        linewidth=0,
    )
    cv_axes.plot(sizes, result.nested_cv, color=colour)
    cv_axes.plot(result.cv_size, result.nested_cv[result.cv_size], "o", color=colour)
    cv_axes.plot(sizes, result.non_nested_cv, color=marks.GREY, linestyle="--")
    plotter.set_score_limits(cv_axes, result)
    unit = view.get_unit(view.outcome_column) * (view.get_metric(result.metric).scale == "unit")
    name = view.get_metric(result.metric).short_name or view.get_metric_phrase(result.metric)
    title = f"{view.k_fold_text.capitalize()} {name}" + f" ({unit})" * bool(unit)
    cv_axes.set_title(wrap_label(title, 28, 2))
    line_labels = [
        (result.nested_cv[-1], "Honest", colour),
        (result.non_nested_cv[-1], "Flattering", marks.GREY),
    ]
    marks.draw_line_labels(cv_axes, line_labels, axes_height=1.5)
    for axes in figure.axes:
        is_small_panel = bool(separate_axes) and axes in (fit_axes, *separate_axes)
        marks.draw_selection_line(axes, result.size)
        axes.locator_params(axis="x", nbins=4, integer=True)
        axes.locator_params(axis="y", nbins=2 if is_small_panel else 5)
        if is_small_panel:
            axes.margins(y=0.15)
        if is_small_panel and axes is not separate_axes[-1]:
            axes.tick_params(labelbottom=False)
        else:
            axes.set_xlabel("Number of terms")


def plot_forward_fit(figure: Figure, result: Selection, view: View) -> None:
    """Plot the forward model's predictions against the outcome, in the training and test rows."""
    assert result.fit
    marks.draw_train_and_test(figure, result.fit, "forward", view)
