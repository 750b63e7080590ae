"""The final model's effects."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.final import Final
from fitbrief.reports.figures import levels, marks
from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels, wrap_label
from fitbrief.templates.labels import MAX_PLOTTED_EFFECTS
from fitbrief.templates.view import View


def plot_effects(figure: Figure, result: Final, view: View) -> None:
    """Draw a forest plot of the final model's leading effects."""
    plotted_effects = result.effects[:MAX_PLOTTED_EFFECTS]
    marks.draw_forest_plot(
        figure, [e.contrast for e in plotted_effects], [e.size for e in plotted_effects], view
    )


def plot_class_effects(figure: Figure, result: Final, view: View) -> None:
    """Draw a heat map of odds ratios against the reference class, by contrast and class."""
    classes = view.target.levels[1:]
    ratios = np.reshape([e.size.value for e in result.effects], (-1, len(classes)))
    names = marks.format_contrast_labels([e.contrast for e in result.effects[:: len(classes)]], view)
    log_ratios = np.log(np.clip(ratios, *view.link.limits))
    (axes,) = marks.make_panels(figure, 1, 0.65 + 0.19 * len(names))
    texts = [list(map(view.link.format_effect_size, row)) for row in ratios]
    intensities = log_ratios / max(np.abs(log_ratios).max(), np.log(2))
    levels.draw_heat_map(
        axes, intensities, texts, wrap_distinct_labels(names, 64 if len(classes) < 5 else 40), classes
    )
    axes.set_xlabel(wrap_label(f"Odds ratio against {view.target.levels[0]}", 60))
