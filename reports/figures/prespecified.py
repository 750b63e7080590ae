"""Each spline's effect."""

from matplotlib.figure import Figure

from fitbrief.analyses.sections.prespecified import Prespecified
from fitbrief.reports.figures import marks
from fitbrief.templates.view import View

COLUMN_COUNT, ROW_HEIGHT = 3, 1.9


def plot_splines(figure: Figure, result: Prespecified, view: View) -> None:
    """Plot each spline's effect with its confidence band, one panel for each."""
    curve_count, link = len(result.curves), view.link
    row_count = -(-curve_count // COLUMN_COUNT)
    figure.set_figheight(row_count * ROW_HEIGHT)
    grid_spec = figure.add_gridspec(row_count, min(max(curve_count, 2), COLUMN_COUNT))
    for k, (name, band) in enumerate(result.curves.items()):
        axes = figure.add_subplot(grid_spec[divmod(k, COLUMN_COUNT)])
        axes.locator_params(nbins=4)
        axes.fill_between(band.x, band.low, band.high, color=marks.BLUE, alpha=0.18, linewidth=0)
        axes.plot(band.x, band.y, color=marks.BLUE)
        axes.axhline(float(link.axis_scale != "plain"), color=marks.GREY, linewidth=0.6)
        if link.axis_scale != "plain":
            low, high = max(band.low.min(), link.limits[0]), min(band.high.max(), link.limits[1])
            marks.set_ratio_axis(axes, "y", low, high, 7)
        effect_label = "Ratio" if link.axis_scale == "percent" else link.effect_name
        marks.set_axis_labels(axes, view.format_axis_label(name), "" if k % COLUMN_COUNT else effect_label)
