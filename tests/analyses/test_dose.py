import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import inv_boxcox

from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.kinds.dose.solver import DoseFits
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.model.links import from_power
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.templates.numbers import format_reciprocal

pytestmark = pytest.mark.max_cv_repeats(1)

DONKEYS = json.loads(Path(__file__).with_name("donkey_answers.json").read_text())


@pytest.fixture(scope="module")
def donkeys(get_case_study_path):
    frame = pd.read_csv(get_case_study_path("donkeys.csv"))
    return frame[~frame.BCS.isin([1, 4.5]) & (frame.Weight >= 50)]


def simulate_animals(row_count=300, measurement_count=2, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(4, 0.12, (row_count, measurement_count))).add_prefix("m")
    return frame.assign(y=frame.m0**2 * frame.m1 / 1000 * rng.lognormal(0, 0.06, row_count))


@pytest.mark.parametrize("subset", DONKEYS["loss_by_subset"])
def test_the_donkey_loss_grid_matches_scipy(donkeys, subset):
    fits = DoseFits(
        np.log(donkeys[subset.split("+")].to_numpy(float)),
        donkeys.Weight.to_numpy(float),
        DONKEYS["lambdas"],
        3,
    )
    assert fits.converged.all()
    np.testing.assert_allclose(100 * np.sqrt(fits.loss), DONKEYS["loss_by_subset"][subset], atol=1e-3)


def test_the_pinned_donkey_formula_matches_scipy_and_r(donkeys, make_report):
    overrides = {"BCS": [], "Age": [["5-10", "10-15", "15-20", ">20"]]}
    report = make_report(
        donkeys,
        "Weight",
        kind="dose",
        categorical="BCS",
        measurements=["Girth", "Length"],
        power=0,
        categories=overrides,
    )
    formula = report.results.model.formula
    names = [
        f"{f.term}={f.parts[0].levels[0]}" if f.parts[0].levels else f"log {f.term}" for f in formula.features
    ]
    actual = {"intercept": formula.intercept} | dict(zip(names, formula.coefficients, strict=True))
    assert actual == pytest.approx(DONKEYS["final_log_model"], abs=1e-3)


@pytest.mark.parametrize("power", [-1, -0.5, -0.333, 0.5, 2])
def test_the_inverse_is_box_coxs_at_every_power(power):
    z = np.array([-0.3, 0.0, 0.4])
    np.testing.assert_allclose(from_power(1 + power * z, power), inv_boxcox(z, power))
    assert np.isnan(from_power(np.array([-0.1]), power)).all()


@pytest.mark.parametrize(("power", "weight"), [(-1, 3), (0, 1 / 3), (0.5, 1), (2, 10)])
def test_no_general_optimiser_improves_on_the_fit(power, weight):
    frame = simulate_animals()
    X, y = np.log(frame[["m0", "m1"]].to_numpy()), frame.y.to_numpy()
    fits = DoseFits(X, y, power, weight)

    def compute_loss(scales):
        beta = fits.coefficients[0] * scales
        eta = beta[0] + X @ beta[1:]
        error = y / (np.exp(eta) if power == 0 else np.abs(eta) ** (1 / power)) - 1
        return np.mean(np.where(error < 0, weight, 1) * error**2)

    assert fits.loss[0] == pytest.approx(compute_loss(np.ones(3)))
    assert minimize(compute_loss, np.ones(3), method="Nelder-Mead").fun >= fits.loss[0] * (1 - 1e-8)


def test_the_wormer_loss_mirrors_the_anaesthetic_one(make_report):
    low, high = (
        make_report(simulate_animals(), kind="dose", loss=loss).results.model.metrics
        for loss in ("anaesthetic", "wormer")
    )
    assert low["over_10"].value < low["under_10"].value
    assert high["over_10"].value > high["under_10"].value


def test_a_greedy_search_finds_the_two_real_measurements_among_twelve(make_report):
    results = make_report(simulate_animals(measurement_count=12), kind="dose").results
    assert not results.sections["dosing"]["exhaustive"]
    assert sorted(results.model.terms) == ["m0", "m1"]


def test_levels_merge_only_where_they_have_equal_effects(make_report):
    rng = np.random.default_rng(1)
    frame = simulate_animals(600).assign(
        breed=rng.choice(list("abc"), 600), ear=rng.choice(["left", "right"], 600)
    )
    frame["y"] *= np.where(frame.breed == "b", 1.2, 1)
    blocks = make_report(frame, kind="dose").results.sections["dosing"]["blocks"]
    assert blocks == {"breed": [["a", "c"], ["b"]], "ear": [["left", "right"]]}


def test_another_tolerance_leaves_the_named_metrics_at_ten_percent(make_report):
    default, strict = (
        make_report(simulate_animals(), kind="dose", tolerance=t).results.model.metrics for t in (0.1, 0.05)
    )
    assert strict["within_10"] == default["within"]
    assert strict["within"].value < default["within"].value - 0.2


def test_overdoses_are_counted_against_the_right_dose(make_report, render_text):
    doses = np.array([[110, 110.5, 111, 112, 90.5, 90, 89]], float)  # where 100 is right
    scores = make_kind(Settings(kind="dose")).evaluator.compute_metrics(
        PredictionSet(np.full(7, 100.0), doses, np.arange(7))
    )
    counts = {name: np.round(7 * estimate.value) for name, estimate in scores.items()}
    assert [counts[name] for name in ("overdosed", "within_dose", "underdosed")] == [3, 3, 1]
    assert [counts[name] for name in ("over_10", "within_10", "under_10")] == [1, 3, 3]

    report = make_report(simulate_animals(), kind="dose", loss="wormer")
    metrics, dosing_section = report.results.model.metrics, report.results.sections["dosing"]
    assert metrics["overdosed"].value > metrics["over"].value + 0.01
    assert dosing_section["wormer"]["over"] == pytest.approx(metrics["overdosed"].value)
    assert (
        f"About 1 in {format_reciprocal(metrics['overdosed'].value)} gets more than 10% too much"
        in render_text(report)
    )
