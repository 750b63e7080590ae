import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fitbrief.analyses.kinds.survival.section import FollowUp
from fitbrief.analyses.sections.comparison import Comparison
from fitbrief.analyses.sections.selection import Selection
from fitbrief.analyses.validation.decisions import Decisions
from fitbrief.analyses.validation.net_benefit import DecisionCurve
from fitbrief.reports.figures import appraisal, marks
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.reports.figures.plotter import KindPlotter
from fitbrief.templates.view import View

MAX_SIDE_BY_SIDE_HEIGHT = 3.7  # two panels side by side stay about square
STACKED_HEIGHT = 6.8


class Drawings(KindPlotter):
    in_percent, predicted_label = True, "Predicted risk"
    residual_label, residual_in_percent = "Observed less predicted", True

    @property
    def nomogram_label(self) -> str:
        return self.view.wording.predicted[0]

    @property
    def mean_outcome_label(self) -> str:
        return f"Share with {self.view.event}"

    def plot_answer(self, figure: Figure, result: Comparison, colour: str) -> None:
        assessment = self.view.performance
        if marks.is_narrow(figure):
            figure.set_figheight(STACKED_HEIGHT)
            grid_spec = figure.add_gridspec(3, 1, height_ratios=[3.5, 3.5, 1])
            left, upper, right = grid_spec[0], grid_spec[1], grid_spec[1 + bool(assessment) :]
        else:
            figure.set_figheight(min(figure.get_figheight(), MAX_SIDE_BY_SIDE_HEIGHT))
            grid_spec = figure.add_gridspec(2, 2, width_ratios=[1, 1.15], height_ratios=[3.5, 1])
            left, upper, right = grid_spec[:, 0], grid_spec[0, 1], grid_spec[bool(assessment) :, 1]
        roc_axes, histogram_axes = figure.add_subplot(left), figure.add_subplot(right)
        roc_axes.plot(result.points.x, result.points.y, color=colour, linewidth=1.8, clip_on=False)
        if self.view.performance and (decisions := self.view.performance.decisions):
            roc_axes.plot(
                1 - decisions.specificity.value,
                decisions.sensitivity.value,
                "o",
                color=marks.TEXT_COLOUR,
                markersize=5,
                clip_on=False,
            )
        roc_axes.set(xlim=(0, 1), ylim=(0, 1))
        marks.draw_identity_line(roc_axes)
        roc_axes.text(0.55, 0.47, "Chance", color=marks.GREY)
        marks.set_axis_labels(roc_axes, "False alarms (1 − specificity)", "Events found (sensitivity)")
        edges = np.linspace(0, 1, result.risks.shape[1] + 1)
        non_event_label, event_label = (wrap_label(name, 24, 2) for name in self.view.class_names)
        histogram_axes.stairs(
            result.risks[0], edges, fill=True, color=marks.LIGHT_GREY, label=non_event_label
        )
        histogram_axes.stairs(result.risks[1], edges, color=colour, linewidth=1.6, label=event_label)
        marks.format_as_percent(roc_axes.xaxis, roc_axes.yaxis, histogram_axes.xaxis, histogram_axes.yaxis)
        if assessment:
            calibration_axes = figure.add_subplot(upper)
            appraisal.draw_calibration(calibration_axes, assessment, colour, self.view)
            calibration_axes.set_xlabel("")
            calibration_axes.tick_params(labelbottom=False)
            histogram_axes.set(xlim=calibration_axes.get_xlim(), yticks=[], xlabel=self.predicted_label)
        else:
            marks.set_axis_labels(histogram_axes, "Predicted probability", "Share of the class")
        # Above the axes, as a bar can be tall anywhere.
        histogram_axes.legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=2, borderaxespad=0.2, columnspacing=1.2
        )

    def set_score_limits(self, axes: Axes, result: Selection) -> None:
        if len(result.nested_cv) > 3 and result.nested_cv[1:].min() > 0.65:
            # The intercept's 0.5 would flatten the rest.
            top = max(np.nanmax(result.nested_cv + result.nested_cv_se), np.nanmax(result.non_nested_cv))
            axes.set_ylim(result.nested_cv[1:].min() - 0.02, min(top + 0.01, 1.002))


def draw_precision(axes: Axes, result: Decisions, event_rate: float, colour: str) -> None:
    """Draw the precision-recall curve, with a reference line at `event_rate`."""
    # Rows tied at the highest risk enter together, so their precision extends back to zero recall.
    curve = result.precision_recall
    axes.plot(np.r_[0, curve.x], np.r_[curve.y[0], curve.y], color=colour)
    axes.axhline(event_rate, color=marks.GREY, linewidth=0.8)
    axes.set(xlim=(0, 1), ylim=(0, 1.03))
    marks.set_axis_labels(axes, "Recall (sensitivity)", "Precision", "Precision and recall")
    marks.format_as_percent(axes.xaxis, axes.yaxis)


def draw_net_benefit(axes: Axes, result: Decisions | FollowUp, colour: str, view: View) -> None:
    """Draw the decision curve of one model."""
    curve = DecisionCurve(
        risks=result.risks, model=result.net_benefit, everyone=result.net_benefit_all, useful=result.useful
    )
    appraisal.draw_decision_curves(axes, [(curve, {"color": colour, "label": "Model"})], view)
