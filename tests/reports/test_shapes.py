"""What a report says of the curved formula."""

import re

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.sections.shapes import Shapes
from fitbrief.templates.labels import format_event

pytestmark = pytest.mark.max_cv_repeats(1)

MODELS = ["forward", "lasso", "curved"]


def get_curves(report):
    return {c.axis.input: c for c in Shapes.model_validate(report.results.sections["shapes"]).curves}


@pytest.fixture(scope="module")
def nonlinear_study(make_report):
    """`gain` matters most, though its quartiles have equal effects; `dose` acts only with the drug."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(20, 80, (900, 4)).round(1), columns=["age", "gain", "dose", "load"])
    frame["drug"] = rng.choice(["no", "yes"], 900)
    truth = 0.15 * np.minimum(frame.age, 55) + 0.01 * (frame.gain - 50) ** 2 + 2 * (frame.load > 50)
    frame["y"] = truth + 0.05 * (frame.dose - 50) * (frame.drug == "yes") - 12 + 0.5 * rng.normal(size=900)
    return frame, make_report(frame, models=MODELS, bootstraps=8)


def test_shapes_are_ranked_and_described_in_text(nonlinear_study, render_text):
    text = render_text(nonlinear_study[1])
    assert list(get_curves(nonlinear_study[1]))[:3] == ["gain", "age", "load"]
    assert re.search(r"age ?rises until about 5[3-7][.\d]*, then levels off", text)
    assert re.search(r"gain ?falls until about (4[5-9]|50)[.\d]*, then rises", text)
    assert re.search(r"load ?jumps above (49|50|51)", text)
    assert "The effect of dose depends on drug" in text
    assert "does clearly better than straight lines" in text
    assert "splines" not in text


def test_effects_are_averaged_over_the_data_and_their_bands_hold_the_truth(nonlinear_study):
    frame, curves = nonlinear_study[0], get_curves(nonlinear_study[1])
    truths = {
        "age": lambda x: 0.15 * np.minimum(x, 55),
        "dose": lambda x: 0.05 * x * (frame.drug == "yes").mean(),
    }
    for name, truth in truths.items():
        curve = curves[name]
        absolute_error = np.abs(curve.effect - truth(curve.axis.x) + truth(frame[name]).mean())
        assert (absolute_error <= curve.half_width).mean() > 0.8
        assert curve.half_width.max() < 0.6
    gain = curves["gain"]
    ends = 0.01 * (np.array([gain.contrast.start, gain.contrast.end]) - 50) ** 2
    assert gain.size.value == pytest.approx(ends[1] - ends[0], abs=0.3)
    assert abs(gain.size.value) > 5


def test_the_written_terms_give_the_predictions(nonlinear_study, tmp_path):
    """Each line of coefficients.csv is evaluated as a reader would."""
    frame, report = nonlinear_study
    report.write(tmp_path / "out", "html")
    terms = pd.read_csv(tmp_path / "out" / "tables" / "coefficients.csv")
    rewritten = {"−": "-", "×": "*", ";": ",", "²": "**2", "≤": "<=", "[": "(", "]": ")", " is ": " == "}
    rows = pd.concat([frame.head(20), frame.head(2).assign(gain=500.0)], ignore_index=True)
    totals = np.zeros(len(rows))
    for text, coefficient in zip(terms.enters_as, terms.coefficient, strict=True):
        for old, new in rewritten.items():
            text = text.replace(old, new)
        names = {"ln": np.log, "yes": "yes", "no": "no"}
        totals += [coefficient * eval(text, names | row) for row in rows.to_dict("records")]
    assert totals == pytest.approx(fitbrief.predict(report, rows).prediction.to_numpy())


@pytest.mark.parametrize("binary", [False, True])
def test_a_linear_table_keeps_a_linear_formula(make_report, make_sample, render_text, binary):
    report = make_report(make_sample(300, binary=binary), models=MODELS)
    assert report.results.recommended in ("forward", "lasso")
    assert "The shape of each effect" not in render_text(report)


def test_a_diff_names_the_interaction_that_a_model_gained(nonlinear_study, make_report):
    assert "dose × drug" in fitbrief.diff(make_report(nonlinear_study[0]), nonlinear_study[1]).terms_added


def test_effects_that_multiply_are_percentages_even_with_zeros(make_report, render_text):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.uniform(0, 2, (600, 3)).round(2), columns=["a", "b", "c"])
    frame["y"] = rng.poisson(np.exp(frame.sum(axis=1) - 1)) * 2.5
    report = make_report(frame, models=MODELS, kind="regression")
    a = get_curves(report)["a"]
    assert a.size.value == pytest.approx(np.exp(a.contrast.end - a.contrast.start), rel=0.1)
    assert re.search(r"rises steadily ?from [\d.]+ to [\d.]+ ?\+\d\d\d\.\d%", render_text(report))


def test_a_factor_of_hundreds_of_levels_is_a_predictor(make_report):
    rng = np.random.default_rng(2)
    town, x = rng.integers(0, 300, 4500), rng.normal(size=(4500, 3))
    y = 2 * rng.normal(size=300)[town] + x[:, 0] + rng.normal(size=4500)
    frame = pd.DataFrame(x).add_prefix("x").assign(town=[f"town {k}" for k in town], y=y)
    results = make_report(frame, models=["full", "curved"]).results
    assert "town" in results.model.terms
    assert min(results.models[name].metrics["r2"].value for name in ("full", "curved")) > 0.7
    assert len(results.models["full"].formula.features) == 4


def test_page_one_says_when_the_straight_lines_were_in_a_logarithm(make_report):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"asked": rng.lognormal(3, 1.3, 200), "age": rng.uniform(0, 50, 200)})
    frame["y"] = 0.5 * frame.asked.clip(upper=40) + 5 * (frame.age > 25) + rng.normal(size=200)
    summary = make_report(frame, models=["full", "curved"]).summary()
    assert "Those lines were fitted to the logarithm of asked" in summary


def test_an_event_that_is_named_as_its_column_is_not_said_twice():
    assert format_event("homeless", ["Homeless"], ["housed"]) == "“Homeless”"
    assert format_event("homeless", ["housed"], ["Homeless"]) == "homeless = housed"
