"""Labels keep their words whole, and axes have ranges and ticks that can be read."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from matplotlib.figure import Figure

from fitbrief.analyses.core.records import Estimate
from fitbrief.analyses.validation.net_benefit import RISK_THRESHOLDS, DecisionCurve
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.figures import appraisal, marks
from fitbrief.reports.figures.label_wrapping import count_lines, wrap_distinct_labels, wrap_label
from fitbrief.reports.render import drawing
from fitbrief.reports.render.display_list import TextPrimitive
from fitbrief.reports.render.document import Document

LEVEL_NAMES = [
    "4. College Grad",
    "5. Advanced Degree",
    "2. Black or 3. Asian",
    "Adenocarcinoma of the oesophagus",
]


def draw_texts(document, name):
    (section, _), result = document.figures[name]
    sketch = drawing.render_figure(document.view, ((section, name), result, ["sketch"]))["sketch"]
    return [mark.text for mark in pickle.loads(sketch).primitives if isinstance(mark, TextPrimitive)]


@pytest.mark.parametrize("max_lines", [1, 2, 3])
def test_no_width_cuts_an_ordinary_word(max_lines):
    vocabulary = set(" ".join(LEVEL_NAMES).split())
    for width in range(1, 40):
        labels = wrap_distinct_labels(LEVEL_NAMES, width, max_lines)
        assert set(" ".join(labels).replace("…", " ").split()) <= vocabulary
        assert max(map(count_lines, labels)) <= max_lines


def test_a_numbered_level_keeps_its_first_word():
    assert wrap_label("2_Considerable_deterioration", 12).startswith("2_Considerable")


def test_a_long_identifier_is_still_shortened():
    assert len(wrap_label("x" * 200, 20)) <= 21


def test_the_wage_levels_are_drawn_in_full(load_public_table, make_report):
    frame = load_public_table("ISLR::Wage")[["wage", "age", "education", "maritl"]][:600]
    document = Document(make_report(frame, "wage", models=["curved"]).results, Workers(1))
    for name in ("shapes", "by-level"):
        text = " ".join(draw_texts(document, name))
        assert "…" not in text
        assert all(level in text for level in frame.education.unique())


@pytest.mark.parametrize(("axis", "null"), [("log", 1), ("percent", 0), ("plain", 0)])
def test_a_forest_plot_has_ticks_at_no_effect_and_on_both_sides(axis, null):
    link = SimpleNamespace(axis_scale=axis, limits=(-np.inf, np.inf), effect_name="Effect")
    view = SimpleNamespace(link=link, recommended="full", label=str, formula=SimpleNamespace(features=()))
    rng = np.random.default_rng(0)
    contrast = SimpleNamespace(input="x", levels=(), step="doubling")
    for scale in np.geomspace(0.002, 6, 12):
        low, value, high = np.exp(np.sort(rng.normal(size=3)) * scale / 2 + rng.choice([-scale, scale]))
        figure = Figure(figsize=(drawing.FIGURE_WIDTH, drawing.FIGURE_HEIGHT))
        marks.draw_forest_plot(figure, [contrast], [Estimate(value=value, low=low, high=high)], view)
        ticks, (left, right) = figure.axes[0].get_xticks(), figure.axes[0].get_xlim()
        assert left < ticks[0] < null < ticks[-1] < right
        assert null in ticks and len(ticks) <= 9
        assert left < low - (axis == "percent") and high - (axis == "percent") < right


@pytest.mark.parametrize(
    ("rate", "useful", "expected"), [(0.02, (0.01, 0.08), 0.1), (0.02, (0.01, 0.45), 0.5), (0.3, None, 0.5)]
)
def test_a_decision_curve_spans_the_useful_risks_and_little_more(rate, useful, expected):
    treat_all = (rate - RISK_THRESHOLDS) / (1 - RISK_THRESHOLDS)
    curve = DecisionCurve(
        risks=RISK_THRESHOLDS, model=np.maximum(treat_all, 0), everyone=treat_all, useful=useful
    )
    assert appraisal.choose_threshold_range([curve], rate) == (0, expected)


def test_a_nomogram_labels_a_count_at_integer_values_only(load_public_table, make_report):
    frame = load_public_table("survival::gbsg")[["rfstime", "status", "nodes"]]
    document = Document(make_report(frame, "status", time="rfstime", models=["full"]).results, Workers(1))
    (scale,) = document.view.nomogram.axes[0].scales
    values = np.r_[scale.compute_ticks_with_ends(5), scale.compute_minor_ticks(5)]
    assert {1, 2, 3} <= set(values) and (values % 1 == 0).all()
