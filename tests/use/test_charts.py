"""The charts are read as a user reads them: from their labels and the coordinates at which those are drawn."""

import re
from collections import defaultdict
from copy import replace
from itertools import combinations, pairwise

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from scipy.special import expit, logit

import fitbrief
from fitbrief.analyses.prediction_tools.alignment_chart import make_alignment_chart
from fitbrief.analyses.prediction_tools.nomogram import make_nomogram
from fitbrief.analyses.prediction_tools.scales import Scale
from fitbrief.reports.figures import use as figures
from fitbrief.reports.figures.label_wrapping import wrap_label
from fitbrief.reports.render import drawing
from fitbrief.templates.view import View


def draw_chart(function, job, report):
    """Return the figure, and a mapping from each scale's labels to their coordinates."""
    with mpl.rc_context(drawing.load_style()):
        figure = Figure(figsize=(drawing.FIGURE_WIDTH, drawing.FIGURE_HEIGHT))
        function(figure, job, View.from_results(report.results))
    scales = defaultdict(dict)
    for text in figure.axes[0].texts:
        if text.get_gid():
            scales[text.get_gid().rpartition("-")[0]][text.get_text().strip()] = getattr(
                text, "xy", text.get_position()
            )
    return figure, scales


def parse_label(label):
    return float(label.removeprefix("exactly ").replace("−", "-").replace(",", "").rstrip("%")) / (
        100 if label.endswith("%") else 1
    )


def interpolate_minor_ticks(scale, minor):
    """The unlabelled ticks, which a reader takes to be equal steps from one label to the next."""
    positions, ticks = [segment[0, 0] for segment in minor.get_segments()], {}
    for (a, (left, y)), (b, (right, _)) in pairwise(scale.items()):
        interval_positions = sorted(x for x in positions if left - 1e-9 <= x <= right + 1e-9)
        if (
            "%" not in a
            and interval_positions
            and np.allclose([interval_positions[0], interval_positions[-1]], [left, right])
        ):
            ticks |= {
                str(v): (x, y)
                for v, x in zip(
                    np.linspace(parse_label(a), parse_label(b), len(interval_positions)),
                    interval_positions,
                    strict=True,
                )
            }
    return ticks


def read_scale(scale, position, axis_index=0):
    """Interpolate the value at `position` between the two nearest ticks: linearly, or in log odds for a risk."""
    pairs = sorted((xy[axis_index], parse_label(label)) for label, xy in scale.items())
    positions, values = np.array(pairs).T
    if not positions[0] - 1e-9 <= position <= positions[-1] + 1e-9:
        return np.nan
    return (
        expit(np.interp(position, positions, logit(values)))
        if "%" in next(iter(scale))
        else np.interp(position, positions, values)
    )


@pytest.mark.parametrize("study", ["two", "two-root", "two-linear", "two-inverse"])
def test_a_line_through_the_alignment_charts_ticks_gives_the_prediction_within_1_percent(
    get_fitted_study, study
):
    report = get_fitted_study(study)[1]
    formula = report.results.model.formula
    chart = make_alignment_chart(formula, 110, 200)
    _, scales = draw_chart(figures.plot_alignment, (chart, {"girth": 115, "length": 95}, 6), report)
    middle, rows = next(iter(scales["outcome"].values()))[0], []
    for left, (x0, y0) in scales["left"].items():
        for right, (x1, y1) in scales["right"].items():
            crossing = y0 + (y1 - y0) * (middle - x0) / (x1 - x0)
            rows.append((parse_label(left), parse_label(right), read_scale(scales["outcome"], crossing, 1)))
    frame = pd.DataFrame(rows, columns=[*chart.inputs, "read"]).dropna()
    frame = frame.assign(
        **{column_spec.name: column_spec.reference for column_spec in formula.inputs if column_spec.levels}
    )
    assert len(frame) > 30
    np.testing.assert_allclose(frame.read, fitbrief.predict(report, frame).prediction, rtol=0.01)


@pytest.mark.parametrize(
    "study",
    ["curved", "product", "spiked", "risk", "penalised", "none", "four", "two-root", "two-inverse", "breeds"],
)
def test_the_nomograms_points_give_the_prediction_within_1_percent(get_fitted_study, study):
    report, rng = get_fitted_study(study)[1], np.random.default_rng(0)
    figure, scales = draw_chart(figures.plot_nomogram, None, report)
    scales["outcome"] |= interpolate_minor_ticks(scales["outcome"], figure.axes[0].collections[-1])
    axes = make_nomogram(report.results.model.formula).axes
    totals = sorted((parse_label(label), x) for label, (x, _) in scales["total"].items())
    rows = []
    for _ in range(100):
        row, total = {}, 0
        for name in dict.fromkeys(axis.input for axis in axes):
            k = rng.choice([k for k, axis in enumerate(axes) if axis.input == name])
            ticks = [mark for key in scales if key.startswith(f"axis-{k}-") for mark in scales[key].items()]
            label, (x, _) = ticks[rng.integers(len(ticks))]
            row |= axes[k].fixed_values | {
                name: label.split(", ")[0] if axes[k].levels else parse_label(label)
            }
            total += (
                100 * (x - scales["points"]["0"][0]) / (scales["points"]["100"][0] - scales["points"]["0"][0])
            )
        position = np.interp(total, *np.array(totals).T, left=np.nan, right=np.nan)
        rows.append(row | {"read": read_scale(scales["outcome"], position)})
    frame = pd.DataFrame(rows).dropna()
    assert len(frame) > 30
    np.testing.assert_allclose(frame.read, fitbrief.predict(report, frame).prediction, rtol=0.01)


@pytest.mark.parametrize("study", ["risk", "product", "breeds", "awkward"])
@pytest.mark.filterwarnings("ignore:Glyph")
def test_no_label_of_the_nomogram_is_clipped_or_covers_another(get_fitted_study, study):
    figure, _ = draw_chart(figures.plot_nomogram, None, get_fitted_study(study)[1])
    renderer = FigureCanvasAgg(figure).get_renderer()
    boxes = [(text.get_text(), text.get_window_extent(renderer).padded(-1)) for text in figure.axes[0].texts]
    assert [text for text, box in boxes if figure.bbox.count_contains(box.corners()) < 4] == []
    assert [(a, b) for (a, first), (b, second) in combinations(boxes, 2) if first.overlaps(second)] == []


def test_awkward_names_are_drawn_in_full_and_as_typed(get_fitted_study, special_names):
    figure, _ = draw_chart(figures.plot_nomogram, None, get_fitted_study("awkward")[1])
    drawn = re.sub(r"\s+", " ", " | ".join(text.get_text() for text in figure.axes[0].texts))
    assert [name for name in special_names if name not in drawn] == []
    assert not any(text.get_parse_math() for text in figure.axes[0].texts)


def test_there_is_no_nomogram_if_its_risk_scale_is_too_short_to_read(get_fitted_study):
    formula = get_fitted_study("risk")[1].results.model.formula
    steep = replace(
        formula, intercept=50 * formula.intercept, coefficients=tuple(50 * b for b in formula.coefficients)
    )
    assert make_nomogram(formula)
    assert make_nomogram(steep) is None


def test_a_small_count_is_ticked_at_integer_values_only(get_fitted_study):
    formula = get_fitted_study("risk")[1].results.model.formula
    first = next(column_spec for column_spec in formula.inputs if not column_spec.levels)
    count = replace(first, low=1.0, q1=1.0, median=2.0, q3=2.0, high=3.0)
    formula = replace(
        formula,
        inputs=tuple(count if column_spec is first else column_spec for column_spec in formula.inputs),
    )
    scales = next(axis.scales for axis in make_nomogram(formula).axes if axis.input == count.name)
    assert {
        x
        for scale in scales
        for x in (*scale.compute_ticks_with_ends(1e-4), *scale.compute_minor_ticks(1e-4))
    } == {1, 2, 3}


@pytest.mark.parametrize(
    ("name", "wrapped"),
    [
        ("YearsWithCurrManager", "YearsWithCurr\nManager"),
        ("years_with_manager", "years_with_\nmanager"),
        ("years with manager", "years with\nmanager"),
    ],
)
def test_a_long_name_wraps_where_its_words_join(name, wrapped):
    assert wrap_label(name, 16, 2) == wrapped


def test_a_nomogram_gives_a_step_and_a_plateau_their_own_marks(get_fitted_study):
    _, report = get_fitted_study("stepped")
    formula, chart = report.results.model.formula, View.from_results(report.results).nomogram

    def get_points(axis, x):
        flat = [flat_points for (low, high), flat_points in axis.flat_ranges.items() if low <= x <= high]
        return (flat or [s.to_position(np.array([x]))[0] for s in axis.scales if s.low <= x <= s.high])[0]

    for a, b in [(1, 1), (4.7, 5), (5.4, 8), (9, 9.5)]:
        total = sum(get_points(axis, x) for axis, x in zip(chart.axes, (a, b), strict=True))
        predicted = formula.predict(formula.make_reference_table(1, {"a": [a], "b": [b]}))
        assert chart.outcome.to_position(predicted)[0] == pytest.approx(total, abs=1e-6)
    assert not any(scale.low < 4.7 and scale.high > 5.4 for scale in chart.axes[0].scales)
    labels = [
        label for scale in draw_chart(figures.plot_nomogram, None, report)[1].values() for label in scale
    ]
    assert any(label.endswith("to 10") for label in labels)


def test_the_last_tick_of_a_risk_near_one_stays_on_its_scale():
    ticks = Scale(0.5, 0.99855, logit).compute_ticks_with_ends(0.5)
    assert logit(ticks.max()) == pytest.approx(logit(0.99855), abs=0.125)
