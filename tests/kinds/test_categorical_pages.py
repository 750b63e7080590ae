"""Ordinal and multiclass report pages, and the calculator's count intervals."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, softmax

import fitbrief
from fitbrief.templates.view import View

GRADES, CLASSES = ["none", "mild", "moderate", "severe"], ["ash", "elm", "fir", "oak", "yew"]
FAST_OPTIONS = {"models": ["full"], "bootstraps": 0, "jobs": 1}


def simulate_predictors(rng, row_count=400):
    return pd.DataFrame(rng.normal(5, 1, (row_count, 3)).round(2), columns=list("abc"))


def simulate_species():
    """Return a frame in which `a` strongly separates the rare class "yew", and `b` weakly predicts every class."""
    frame = simulate_predictors(rng := np.random.default_rng(0), 600)
    utilities = np.outer(frame.a - 5, [0, 0, 0, 0, 3]) + np.outer(frame.b - 5, [0, 0.4, 0.4, 0.4, 0.4])
    utilities += rng.gumbel(size=utilities.shape) + np.array([1, 0, 0, 0, -2])
    return frame.assign(y=np.array(CLASSES)[utilities.argmax(axis=1)])


@pytest.fixture(scope="module")
def ordinal_report():
    frame = simulate_predictors(rng := np.random.default_rng(0))
    grade_indices = np.searchsorted([-1.5, 0, 1.5], frame.a - frame.b + rng.logistic(size=len(frame)))
    return fitbrief.report(frame.assign(y=np.array(GRADES)[grade_indices]), "y", **FAST_OPTIONS)


@pytest.fixture(scope="module")
def multiclass_report():
    return fitbrief.report(simulate_species(), "y", **FAST_OPTIONS)


def read_printed_formula(report, output_directory):
    """Write `report`, and return its formula table and the worked example's inputs."""
    formula_table = pd.read_csv(
        report.write(output_directory, "html") / "tables" / "formula.csv", index_col="Term"
    )
    return formula_table, pd.DataFrame([report.results.sections["final"]["example"]["values"]])


def parse_probabilities(text, levels):
    return [float(re.search(rf"([\d.]+)% for “{level}”", text)[1]) / 100 for level in levels]


@pytest.mark.usefixtures("stub_figures")
def test_the_printed_cutpoints_give_the_probabilities_of_predict(ordinal_report, tmp_path, render_text):
    formula_table, row = read_printed_formula(ordinal_report, tmp_path)
    score = formula_table.Coefficient[list(row)] @ row.iloc[0]
    upper_probabilities = expit(score - formula_table.Coefficient.filter(like="Cutpoint").to_numpy())
    recomputed = -np.diff(np.r_[1, upper_probabilities, 0])
    assert recomputed == pytest.approx(
        fitbrief.predict(ordinal_report, row).filter(like="probability_").iloc[0], abs=1e-3
    )
    assert recomputed == pytest.approx(parse_probabilities(render_text(ordinal_report), GRADES), abs=1e-3)


@pytest.mark.usefixtures("stub_figures")
def test_the_printed_linear_predictors_give_the_probabilities_of_predict(
    multiclass_report, tmp_path, render_text
):
    formula_table, row = read_printed_formula(multiclass_report, tmp_path)
    linear_predictors = (
        formula_table.loc["Intercept", CLASSES[1:]] + row.iloc[0] @ formula_table.loc[list(row), CLASSES[1:]]
    )
    recomputed = softmax(np.r_[0, linear_predictors.to_numpy(float)])
    assert recomputed == pytest.approx(
        fitbrief.predict(multiclass_report, row).filter(like="probability_").iloc[0], abs=1e-3
    )
    assert recomputed == pytest.approx(parse_probabilities(render_text(multiclass_report), CLASSES), abs=1e-3)
    exact = multiclass_report.results.frames()["coefficients"].pivot(
        index="term", columns="sum", values="coefficient"
    )
    assert exact.loc["a"].tolist() == pytest.approx(formula_table.loc["a", CLASSES[1:]].tolist(), rel=1e-3)


def test_an_ordinal_nomogram_gives_the_probability_of_each_grade_or_higher(ordinal_report, multiclass_report):
    chart, row = View.from_results(ordinal_report.results).nomogram, {"a": 5.5, "b": 4.2, "c": 6.0}
    points = sum(axis.scales[0].to_position(np.array([row[axis.input]]))[0] for axis in chart.axes)
    probabilities = (
        fitbrief.predict(ordinal_report, pd.DataFrame([row])).filter(like="probability_").iloc[0].to_numpy()
    )
    assert [scale.to_position(probabilities[k:].sum()) for k, scale in chart.cuts.items()] == pytest.approx(
        [points] * 3
    )
    assert View.from_results(multiclass_report.results).nomogram is None


def test_a_strong_predictor_of_one_class_ranks_first(multiclass_report):
    assert multiclass_report.results.sections["final"]["effects"][0]["contrast"]["input"] == "a"


def test_the_pages_say_nothing_that_holds_only_for_two_classes(
    ordinal_report, multiclass_report, render_text
):
    for report in (ordinal_report, multiclass_report):
        assert not re.search(r"Firth|two classes|\brisks?\b|add curved", render_text(report))
    assert "From the lowest, the grades are none, mild, moderate and severe." in render_text(ordinal_report)
    assert "Brant’s test finds no clear departure" in render_text(ordinal_report)
    assert (
        f"always saying “ash” would be right for {(simulate_species().y == 'ash').mean():.0%}"
        in render_text(multiclass_report)
    )


@pytest.mark.parametrize("levels", [GRADES, CLASSES])
def test_without_a_signal_page_one_gives_only_the_proportions(levels, render_text):
    frame = simulate_predictors(rng := np.random.default_rng(1), 150)
    text = render_text(fitbrief.report(frame.assign(y=rng.choice(levels, len(frame))), "y", **FAST_OPTIONS))
    assert "these are the probabilities for all" in text
    assert not re.search(r"by (grade|class)|\bnan\b", text)


@pytest.mark.usefixtures("stub_figures")
def test_the_calculators_interval_for_a_count_is_scipys(ordinal_report, tmp_path, open_page):
    script = """([mean, theta]) => createPredictor({
      inputs: [], features: [], levels: [], level_ranges: [], link: "log", coefficients: [[]],
      exposure: null, floor: null, cap: null,
      intercepts: [Math.log(mean)], interval: { form: "count", level: 0.9, theta },
    }).predictRow([]).estimates.slice(1)"""
    with open_page(ordinal_report.write(tmp_path, "html") / "report.html") as page:
        for mean in (0.01, 0.8, 37, 5000, 3e9):
            for theta in (None, 0.4, 25):
                distribution = stats.nbinom(theta, theta / (theta + mean)) if theta else stats.poisson(mean)
                tolerance = distribution.std() / 100 * (mean > 1e6)
                assert page.evaluate(script, [mean, theta]) == pytest.approx(
                    distribution.ppf([0.05, 0.95]), abs=tolerance
                )


def test_non_proportional_odds_that_miscalibrate_one_cutpoint_are_a_caution(load_public_table, render_text):
    order = {"poverty": {"levels": ["Too Little", "About Right", "Too Much"]}}
    report = fitbrief.report(load_public_table("carData::WVS"), "poverty", columns=order, **FAST_OPTIONS)
    assert [f.code for f in report.results.findings if f.severity == "caution"] == ["odds_differ"]
    assert "“Too Much” are poorly calibrated" in render_text(report)
    assert "By country, the bias in grades" in render_text(report)


def test_a_strong_curve_is_not_attenuated_by_a_linear_models_cutpoints():
    frame = simulate_predictors(rng := np.random.default_rng(0), 600)
    grade_indices = np.searchsorted([0, 1, 2, 4, 6], 2 * (frame.a - 5) ** 2 + rng.logistic(size=len(frame)))
    report = fitbrief.report(
        frame.assign(y=grade_indices), "y", kind="ordinal", **FAST_OPTIONS | {"models": ["curved"]}
    )
    assert report.results.model.metrics["calibration_slope"].value == pytest.approx(1, abs=0.15)
