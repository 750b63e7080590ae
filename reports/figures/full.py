"""The full model's overfit, and its ROC curves."""

import numpy as np
from matplotlib.figure import Figure

from fitbrief.analyses.sections.full import Full
from fitbrief.reports.figures import marks
from fitbrief.templates.view import View


def plot_full_fit(figure: Figure, result: Full, view: View) -> None:
    """Plot the full model's predictions against the outcome, in the training and test rows."""
    assert result.fit
    marks.draw_train_and_test(figure, result.fit, "full", view)


def plot_full_roc(figure: Figure, result: Full, view: View) -> None:
    """Plot the full model's ROC curve and AUC in each fold."""
    roc_axes, auc_axes = marks.make_panels(figure, 2, 1.95)
    for k, (points, colour, line_style) in enumerate(
        zip(result.curves, marks.SERIES_COLOURS, marks.LINE_STYLES, strict=False)
    ):
        roc_axes.plot(
            points.x, points.y, color=colour, linestyle=line_style, linewidth=1, label=f"Fold {k + 1}"
        )
        auc_axes.plot(k + 1, result.areas[k], "o", color=colour, markersize=5)
    marks.draw_identity_line(roc_axes)
    roc_axes.legend(loc="upper left", bbox_to_anchor=(1, 1))
    marks.format_as_percent(roc_axes.xaxis, roc_axes.yaxis)
    marks.set_axis_labels(roc_axes, "False alarms (1 − specificity)", "Sensitivity")
    auc_axes.axhline(float(np.mean(result.areas)), color=marks.GREY, linewidth=0.8)
    auc_axes.set_xticks(range(1, len(result.areas) + 1))
    auc_axes.margins(0.15)
    marks.draw_line_labels(auc_axes, [(float(np.mean(result.areas)), "Mean", marks.GREY)])
    marks.set_axis_labels(auc_axes, "Fold", "AUC")
