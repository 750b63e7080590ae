"""Regression tests from real tables: contingency tables, misread columns and misleading sentences."""

import re

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.cohort.frequency_detection import find_frequency_column
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.prediction_tools.nomogram import make_nomogram
from fitbrief.analyses.prediction_tools.scales import Scale
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options


def prepare_frame(frame, outcome, **options):
    return prepare_cohort(make_study_from_options(None, outcome, options), read_table(frame), {})


@pytest.mark.parametrize("options", [{}, {"effect": "gender"}])
def test_a_frequency_table_without_weights_raises_a_question(load_public_table, options):
    with pytest.raises(fitbrief.InputError, match=r'186,730 in all\. If so, add --weights "Freq"'):
        fitbrief.report(load_public_table("vcdExtra::Accident"), "result", **options)


def test_validation_on_a_frequency_table_without_weights_raises_a_question(
    load_public_table, run_command, tmp_path
):
    frame = load_public_table("vcdExtra::Accident")
    frame.assign(risk=np.where(frame.age == "50+", 0.08, 0.03)).to_csv(tmp_path / "cells.csv", index=False)
    result = run_command("validate", "cells.csv", "--outcome", "result", "--prediction", "risk", cwd=tmp_path)
    assert result.returncode == 2 and '--weights "Freq"' in result.stderr


@pytest.mark.parametrize("option", ["keep", "drop"])
def test_keep_or_drop_answers_the_frequency_question(load_public_table, option):
    prepared = prepare_frame(load_public_table("vcdExtra::Accident"), "result", **{option: ["Freq"]})
    assert prepared.audit.rows_used == 80


@pytest.mark.parametrize(
    ("name", "outcome", "new_names", "expected"),
    [
        ("vcdExtra::Hoyt", "Status", {"Freq": "x5"}, "x5"),
        ("vcd::JointSports", "opinion", {}, "Freq"),
        ("vcdExtra::Hoyt", "Freq", {}, None),
        ("geepack::dietox", "Time", {}, None),
        ("datasets::infert", "case", {"parity": "n"}, None),
        ("carData::Arrests", "released", {"checks": "count"}, None),
    ],
)
def test_the_layout_shows_a_frequency_column(load_public_table, name, outcome, new_names, expected):
    frame = load_public_table(name).rename(columns=new_names)
    frame.insert(0, "row", np.arange(len(frame)) + 1)
    assert find_frequency_column(read_table(frame), outcome, list(frame.columns.drop(outcome))) == expected


def test_weighted_grades_are_validated_by_centre(make_report, load_public_table):
    frame = load_public_table("vcd::DanishWelfare")
    report = make_report(frame, "Alcohol", weights="Freq", validate_by="Urban", models=["full"])
    row_counts = {centre["name"]: centre["rows"] for centre in report.results.sections["centres"]["centres"]}
    assert row_counts == frame.groupby("Urban").Freq.sum().to_dict()


def test_years_of_school_are_a_quantity(load_public_table):
    prepared = prepare_frame(load_public_table("AER::Medicaid1986"), "visits", exposure="exposure")
    assert not prepared.cohort.train.table.get_column("school").levels


def test_a_leak_cannot_be_computed_again_from_two_other_columns(make_report, load_public_table, render_text):
    report = make_report(load_public_table("AER::CreditCard"), "card", models=["full"])
    assert report.results.data.excluded_columns == {"share": "leak", "expenditure": "leak"}
    assert "Simple arithmetic on it and income gives expenditure" in render_text(report)


@pytest.fixture(scope="module")
def accident_report(make_report, load_public_table):
    frame = load_public_table("vcdExtra::Accident")
    return make_report(frame, "result", weights="Freq", models=["full", "backward", "curved"])


def test_backward_elimination_is_limited_by_stored_rows_and_not_subjects(accident_report):
    assert "backward" in accident_report.results.models


def test_a_frequency_tables_subjects_are_not_called_rows(accident_report, render_text):
    text = render_text(accident_report)
    assert "186,730 subjects" in text and "186,730 rows" not in text.partition("The data")[0]


def test_a_narrow_interval_has_two_different_bounds(accident_report, render_text):
    assert re.search(r"specificity 9\d% \((89|9\d)\.\d% to 9\d\.\d%\)", render_text(accident_report))


def test_a_formula_in_factors_is_not_called_curved(accident_report, render_text):
    text = render_text(accident_report)
    assert "lets one effect depend on another" in text and "is curved" not in text


def test_a_weak_model_that_loses_much_of_its_gain_overfits(make_report, render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(400, 20))).add_prefix("x")
    frame["y"] = 0.45 * frame.x0 + rng.normal(size=400)
    assert "It overfits" in render_text(make_report(frame))


def test_top_two_accuracy_is_compared_with_the_commonest_classes(make_report, load_public_table, render_text):
    frame = load_public_table("vcdExtra::Hoyt")
    expected = frame.groupby("Status").Freq.sum().nlargest(2).sum() / frame.Freq.sum()
    report = make_report(frame, "Status", weights="Freq", models=["full"])
    assert f"among the two commonest for {expected:.1%}" in render_text(report)


def test_the_tested_subgroup_bias_has_an_interval(make_report, load_public_table, render_text):
    frame = load_public_table("multgee::arthritis")
    report = make_report(frame, "y", kind="ordinal", models=["full"])
    assert re.search(r"%\) ?−?0\.\d+ \(−0\.\d+ to 0\.\d+\)", render_text(report))


def test_one_binary_input_gets_no_nomogram(make_report, load_public_table):
    frame = load_public_table("aod::orob2")
    formulas = [
        make_report(frame, trials="n", drop=drop, models=["full"]).results.model.formula
        for drop in (["seed"], [])
    ]
    assert [make_nomogram(formula) is None for formula in formulas] == [True, False]


def test_only_a_nonlinear_scale_needs_a_middle_tick():
    assert 100 <= Scale(13, 11_600, np.log).find_middle_tick() <= 1000
    assert Scale(13, 11_600, lambda x: x / 100).find_middle_tick() is None


def test_a_gap_in_sensitivity_by_an_input_is_stated(accident_report, render_text):
    assert re.search(
        r"By gender, the sensitivity runs from \d+% \(Female\) to \d+% \(Male\)", render_text(accident_report)
    )


def test_the_selection_curve_of_trials_agrees_with_the_validated_metric(make_report, load_public_table):
    results = make_report(load_public_table("aod::orob2"), trials="n").results
    selection = results.sections["selection"]
    expected = results.models["forward"].metrics[selection["metric"]].value
    assert selection["honest"][selection["size"]] == pytest.approx(expected, rel=0.1)


def test_rows_without_exposure_and_a_borderline_test_are_described_truly(
    make_report, load_public_table, render_text
):
    text = render_text(make_report(load_public_table("MASS::ships"), "incidents", exposure="service"))
    assert "Without a usable value of incidents or service" in text
    assert "Perhaps: a direct test hints at one (p = 0.03" in text
