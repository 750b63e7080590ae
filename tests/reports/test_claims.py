"""Sentences agree with their numbers, and a quantity has one value and one interval throughout a report."""

import re
import runpy
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fitbrief.analyses.core.options import Analysis
from fitbrief.analyses.core.records import Estimate
from fitbrief.analyses.design.design_spec import BasisFunction
from fitbrief.analyses.model.links import LogitLink
from fitbrief.analyses.model.partial_dependence import split_curve
from fitbrief.analyses.report_diff.changes import CheckResult
from fitbrief.analyses.validation.net_benefit import compute_decision_curve
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.templates.claims import GainClaim, SlopeClaim

CHECKER = runpy.run_path(Path(__file__).parents[2] / "benchmarks" / "claims.py")
STUDIES = {
    "carData::BEPS": ("vote", {"models": ["full", "curved"]}),
    "MASS::Pima.te": ("type", {"models": ["full"], "holdout": 0.4, "added": ["glu"]}),
    "MASS::Melanoma": ("status", {"time": "time", "positive": "1", "competing": "3", "models": ["full"]}),
    "datasets::airquality": ("Ozone", {"kind": "regression", "models": ["full", "curved"], "group": False}),
    "MASS::quine": ("Days", {"kind": "count", "models": ["full"]}),
    "carData::Womenlf": ("partic", {"kind": "multiclass", "models": ["full"]}),
}


@pytest.fixture(scope="module")
def reports(load_public_table, make_report):
    return {
        name: make_report(load_public_table(name), outcome, **options)
        for name, (outcome, options) in STUDIES.items()
    }


def get_statuses(html, results):
    return [status for status, _ in CHECKER["check_sentences"](html, results)]


@pytest.mark.parametrize("name", STUDIES)
def test_claims_agree_with_their_numbers(reports, name):
    report = reports[name]
    assert "contradicts" not in get_statuses(CHECKER["render_html"](report), report.results)
    assert list(CHECKER["find_conflicts"](report.results)) == []


def test_the_checker_detects_a_reversed_verdict(reports):
    report = reports["carData::BEPS"]
    html = re.sub(r"\s+", " ", CHECKER["render_html"](report))
    assert "does clearly better than straight lines, with a gain in log loss of" in html
    assert "contradicts" in get_statuses(
        html.replace("does clearly better", "does clearly worse"), report.results
    )


def test_an_interaction_plot_has_every_value_of_a_short_scale(reports):
    (pair,) = reports["carData::BEPS"].results.sections["shapes"]["pairs"]
    assert (pair["lines"]["input"], pair["lines"]["x"]) == ("political.knowledge", [0, 1, 2, 3])


def test_a_bound_that_decides_a_verdict_is_not_rounded_to_the_null_value():
    gain = GainClaim("log loss", Estimate(value=0.05, low=0.003, high=0.1))
    assert (gain.verdict, gain.text) == ("better", "a gain in log loss of 5.0% (90% interval 0.3% to 10.0%)")
    slope = SlopeClaim(Estimate(value=0.8, low=0.6, high=0.998))
    assert (slope.verdict, slope.text) == ("extreme", "0.800 (95% interval 0.600 to 0.998)")


@pytest.mark.parametrize("maximum", [100, 1000, 100_000])
@pytest.mark.parametrize("slope", [0.1, 1.5])
def test_a_logarithm_never_levels_off(maximum, slope):
    x = np.linspace(1, maximum, 41)
    actual = split_curve(x, slope * np.log(x), [BasisFunction("x", shape="log")], LogitLink())
    assert [stretch.trend for stretch in actual] == ["rises", "eases"]


@pytest.mark.parametrize(("final_slope", "expected"), [(0.001, "level"), (0.01, "eases")])
def test_a_plateau_is_level_only_if_its_ratio_is_near_one(final_slope, expected):
    x = np.linspace(0, 100, 41)
    effect = 0.2 * np.minimum(x, 50) + final_slope * np.maximum(x - 50, 0)
    last = split_curve(x, effect, [BasisFunction("x", shape="above", at=50)], LogitLink())[-1]
    assert last.trend == expected
    assert expected != "level" or last.effect == pytest.approx(np.exp(50 * final_slope))


def test_uninformative_risks_seldom_have_a_useful_range():
    rng = np.random.default_rng(0)
    samples = [
        PredictionSet(rng.binomial(1, 0.5, 100) * 1.0, rng.uniform(0.2, 0.8, (1, 100)), np.arange(100))
        for _ in range(40)
    ]
    assert (
        sum(compute_decision_curve(predictions, Analysis()).useful is not None for predictions in samples)
        <= 4
    )


def test_a_cox_model_is_shrunk_by_its_corrected_slope(load_public_table, make_report, render_text):
    frame = load_public_table("survival::gbsg")[["age", "nodes", "size", "pgr", "rfstime", "status"]]
    report = make_report(
        frame, "status", time="rfstime", prespecified=True, models=None, splines=["age"], bootstraps=10
    )
    slope = report.results.sections["prespecified"]["optimism"]["metrics"]["linear_predictor_slope"]
    assert slope["apparent"] == pytest.approx(1)  # as in rms's validate.cph
    text = render_text(report)
    assert f"shrinkage factor of {1 - slope['optimism']:.2f}" in text
    assert "A spline check of the numeric terms other than age" in text


def test_an_effect_under_an_interaction_names_its_condition(make_sample, make_report, render_text):
    frame = make_sample(200, 2).assign(arm=np.tile(["control", "control", "control", "drug"], 50))
    frame["y"] += 3 * frame.x0 * (frame.arm == "drug")
    report = make_report(frame, models=["full"], interactions=[("x0", "arm")])
    effect = next(e for e in report.results.sections["final"]["effects"] if e["contrast"]["input"] == "x0")
    control_slope = smf.ols("y ~ x0 * arm + x1", frame).fit().params["x0"]
    assert effect["size"]["value"] == pytest.approx(
        control_slope * (effect["contrast"]["end"] - effect["contrast"]["start"])
    )
    assert re.search(r"x0 ?from \S+ to \S+, where arm is control", render_text(report))


def test_the_worked_example_shows_a_limit_that_it_applies(make_report, render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(size=(200, 9))).add_prefix("x")
    report = make_report(
        frame.assign(y=np.log(frame).sum(axis=1) + rng.normal(size=200)), models=["full"], transform="log"
    )
    model = report.results.model
    inputs = tuple(
        replace(column_spec, floor=5.0) if column_spec.name == "x0" else column_spec
        for column_spec in model.formula.inputs
    )
    report.results.models["full"] = replace(model, formula=replace(model.formula, inputs=inputs))
    assert ", raised to 5, so" in render_text(report)


def test_a_failed_check_is_not_answered_with_yes(make_sample, make_report, render_text):
    report = make_report(make_sample(), models=["full"])
    assert "Is there a formula to use? Yes" in render_text(report)
    failed = CheckResult(check="floor", subject="r2", limit=0.99, value=0.8, passed=False)
    presentation = replace(report.results.presentation, checks=[failed])
    text = render_text(replace(report, results=replace(report.results, presentation=presentation)))
    assert "Is there a formula to use? Not as it stands: it failed one of the study’s checks" in text
