"""What the recipient of a report can learn about one subject."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import fitbrief
from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.records import Points
from fitbrief.analyses.design.design_spec import ColumnSpec
from fitbrief.analyses.model.support import Support
from fitbrief.analyses.validation.calibration import make_quantile_bins
from fitbrief.analyses.validation.curves import compute_roc_curve
from fitbrief.reports.figures import marks

RELEASED_REPORT = Path(__file__).parent / "released"  # what 0.2.0 wrote for one_person_level.csv
AGES, BMIS = (grid.ravel() for grid in np.meshgrid(np.arange(18, 100), np.arange(120, 450) / 10))


def infer_rows(stored):
    """Link the fitted values of two formulas by the outcome, and search for the age and BMI that give both."""
    fits = defaultdict(list)
    for section, model in (("selection", "forward"), ("full", "full")):
        formula = stored["models"][model]["formula"]
        coef = list(zip((f["term"] for f in formula["features"]), formula["coefficients"], strict=True))
        shifts = [0, *(slope for term, slope in coef if term == "ethnicity")]
        line = formula["intercept"] + dict(coef)["age"] * AGES + dict(coef)["bmi"] * BMIS
        points = stored["sections"][section]["fit"]["apparent"]["points"]
        for fitted, outcome in zip(points["x"], points["y"], strict=True):
            squared_errors = np.min([(line + shift - fitted) ** 2 for shift in shifts], axis=0)
            fits[round(outcome, 1)].append(squared_errors)
    best = {outcome: sum(squared_errors).argmin() for outcome, squared_errors in fits.items()}
    return {(AGES[k], BMIS[k], outcome) for outcome, k in best.items()}


def test_rows_can_be_reconstructed_from_the_released_file_but_not_from_ours(make_report, cases_directory):
    people = pd.read_csv(cases_directory / "one_person_level.csv")
    truth = set(zip(people.age, pd.to_numeric(people.bmi, errors="coerce"), people.sbp, strict=True))
    assert len(truth & infer_rows(json.loads((RELEASED_REPORT / "results.json").read_text()))) >= 45
    assert not truth & infer_rows(
        json.loads(make_report(cases_directory / "one_person_level.csv", "sbp").results.to_json())
    )


def test_exact_points_of_an_earlier_release_are_still_drawn():
    stored = fitbrief.load(RELEASED_REPORT).results.sections["comparison"]["points"]
    axes = Figure().subplots()
    marks.draw_scatter(axes, Points.model_validate(stored), marks.BLUE)
    assert axes.lines[0].get_ydata().tolist() == stored["y"]


def test_no_outcome_is_stored_nor_a_fitted_value(make_report, make_sample):
    frame = make_sample(row_count=118).assign(site=list("abcd") * 28 + ["e"] * 6)
    frame["y"] += np.random.default_rng(0).random(118) / 1000  # so that no other number is the same by chance
    results = make_report(frame, subgroups=["x3"], bootstraps=5).results
    stored = []
    json.loads(results.to_json(), parse_float=lambda text: stored.append(float(text)))
    formula = results.model.formula
    fitted = formula.intercept + frame[formula.terms] @ formula.coefficients
    assert not np.isin(np.r_[frame.y, fitted], stored).any()
    rounded = [float(f"{value:.5g}") for value in np.r_[frame.y, fitted]]
    assert np.isin(rounded, stored).sum() <= 8  # of 236, by chance among some thousand numbers
    assert results.sections["description"]["boxes"][0]["levels"] == list("abcd")


def test_points_tell_nothing_of_where_in_its_cell_a_row_is():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 100))
    perturbed = x + 1e-7 * rng.normal(size=100), y + 1e-7 * rng.normal(size=100)
    assert Points.from_rows(x, y).model_dump() == Points.from_rows(*perturbed).model_dump()


@pytest.mark.parametrize("row_count", [40, 120, 1000])
@pytest.mark.parametrize("noise", [0.01, 1, 10])
def test_coarsened_points_keep_the_dispersion_of_a_fit(row_count, noise):
    rng = np.random.default_rng(row_count)
    x = rng.normal(50, 3, row_count)
    y = x + noise * rng.normal(size=row_count)
    points = Points.from_rows(x, y)
    assert len(points.x) == row_count
    assert points.x.std() == pytest.approx(x.std(), rel=0.12)
    assert (points.y - points.x).std() == pytest.approx((y - x).std(), rel=0.15)


@pytest.mark.parametrize("row_count", [25, 60, 400])
def test_coarsened_points_still_support_the_rows_that_they_stand_for(row_count):
    rng = np.random.default_rng(row_count)
    girth = rng.normal(110, 8, row_count)
    length = 0.6 * girth + rng.normal(25, 4, row_count)
    inputs = [ColumnSpec("", low=x.min(), high=x.max(), log=True) for x in (girth, length)]
    points = Points.from_rows(girth, length)
    support = Support.from_points(*inputs, points.x, points.y)
    assert support.is_supported(girth, length).all()
    assert not support.is_supported(girth.min(keepdims=True), length.max(keepdims=True))


def test_no_band_and_no_step_of_a_curve_is_one_or_two_rows():
    rng = np.random.default_rng(0)
    for row_count in rng.integers(8, 80, 50):
        risk, y = rng.geometric(0.4, row_count) / 50, np.arange(row_count) % 2
        bins = make_quantile_bins(risk, 10)
        assert sorted(np.concatenate(bins)) == list(range(row_count))
        assert min(map(len, bins)) >= 3
        curve = compute_roc_curve(y, rng.random(row_count))
        assert np.diff(curve.x * (y == 0).sum() + curve.y * y.sum()).min() > 2.9


def test_a_rounded_range_holds_the_values_closely_and_keeps_their_signs():
    rng = np.random.default_rng(0)
    for _ in range(300):
        x = (rng.normal(size=9) + rng.choice([0, 2, 500])) * 10.0 ** rng.integers(-6, 7)
        low, high = round_range(x)
        assert 0 < x.min() - low <= np.ptp(x) / 10 and 0 < high - x.max() <= np.ptp(x) / 10
        assert (np.sign([low, high]) == np.sign([x.min(), x.max()])).all()


@pytest.mark.parametrize("rule", ["above = 90", "equals = [97.25]"])
def test_a_rule_that_excludes_one_row_gives_only_the_count(rule, make_sample, render_text, tmp_path):
    frame = make_sample()
    frame.loc[0, "x2"] = 97.25
    frame.to_csv(tmp_path / "rows.csv", index=False)
    (tmp_path / "study.toml").write_text(
        '[data]\npath = "rows.csv"\n[outcome]\ncolumn = "y"\n[analysis]\nmodels = ["full"]\nbootstraps = 0\n'
        f'[[exclude]]\ncolumn = "x2"\n{rule}\nreason = "too old"\n'
    )
    report = fitbrief.build(tmp_path / "study.toml", jobs=1)
    assert report.results.data.exclusions[0].rows == 1
    assert "97.25" not in report.results.to_json().decode()
    assert "too old" in (text := render_text(report)) and "found:" not in text and "is 97" not in text


def test_a_subgroup_of_two_people_is_not_named_however_many_rows_they_have(make_report, make_sample):
    frame = make_sample(row_count=240).assign(person=np.arange(240) // 8)
    frame["clinic"] = np.where(frame.person < 2, "Tiny", np.where(frame.person % 2, "East", "West"))
    results = make_report(frame, group="person", drop=["clinic"], subgroups=["clinic"]).results
    assert [group["level"] for group in results.sections["performance"]["subgroups"]["clinic"]] == [
        "East",
        "West",
    ]
    assert b"Tiny" not in results.to_json()
