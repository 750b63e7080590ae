"""A skewed predictor with zeros enters as log(x + c)."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fitbrief


@pytest.fixture(scope="module")
def receptor_frame(load_public_table):
    frame = load_public_table("survival::gbsg")[["pgr", "age"]]
    return frame.assign(y=np.log1p(frame.pgr) + np.random.default_rng(0).normal(size=len(frame)))


@pytest.mark.parametrize("unit", [1, 0.001, 1000])
def test_the_fit_is_that_of_log1p_in_any_unit(make_report, receptor_frame, unit):
    frame = receptor_frame.assign(pgr=receptor_frame.pgr * unit)
    report = make_report(frame, models=["full"])
    expected = sm.OLS(frame.y, sm.add_constant(np.c_[np.log1p(receptor_frame.pgr), frame.age])).fit()
    assert report.results.model.formula.get_column_spec("pgr").log_shift == unit
    np.testing.assert_allclose(fitbrief.predict(report, frame).prediction, expected.fittedvalues, atol=1e-6)


def test_the_report_prints_the_shift_and_a_negative_value_is_refused(
    make_report, receptor_frame, render_text
):
    report = make_report(receptor_frame, models=["full"])
    text = render_text(report)
    assert "ln(pgr + 1)" in text
    assert "doubling of pgr" not in text
    predicted = fitbrief.predict(report, pd.DataFrame({"pgr": [0, -0.5], "age": 50}))
    assert predicted.prediction.isna().tolist() == [False, True]
    assert "pgr must not be negative" in predicted.prediction_flag[1]


def test_small_counts_and_symmetric_columns_with_zeros_stay_linear(make_report):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"visits": rng.geometric(0.7, 300) - 1, "score": np.arange(300) * 7 % 50})
    report = make_report(frame.assign(y=frame.sum(axis=1) + rng.normal(0, 9, 300)), models=["full"])
    assert [column_spec.log for column_spec in report.results.model.formula.inputs] == [False, False]


def test_the_highest_receptor_value_of_gbsg_gets_the_risk_of_coxph(make_report, load_public_table):
    frame = load_public_table("survival::gbsg").drop(columns="pid")
    report = make_report(
        frame, "status", time="rfstime", horizon=1826, categorical=["grade"], models=["full"]
    )
    # coxph with log(size), log(nodes), log1p(pgr) and log1p(er). A linear pgr gives under 1%.
    risk = fitbrief.predict(report, frame[frame.pgr == 2380]).prediction.item()
    assert risk == pytest.approx(0.237, abs=0.002)


def test_a_skewed_column_stays_linear_only_where_the_outcome_is_linear_in_it(make_report, render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.lognormal(size=(300, 3)), columns=["price", "area", "noise"])
    frame["y"] = frame.price + 2 * np.log(frame.area) + rng.normal(size=300)
    report = make_report(frame, models=["full"])
    expected = sm.OLS(frame.y, sm.add_constant(np.c_[frame.price, np.log(frame[["area", "noise"]])])).fit()
    assert report.results.model.formula.coefficients == pytest.approx(expected.params.iloc[1:].tolist())
    assert "Logarithms fitted worse for the skewed price." in render_text(report)
    assert make_report(frame, models=["full"], transform="log").results.model.formula.inputs[0].log


def test_one_extreme_row_does_not_undo_a_logarithm(make_report):
    rng = np.random.default_rng(0)
    x = np.sort(rng.lognormal(size=200))
    y = np.log(x) + rng.normal(size=200) + 25 * (x == x.max())
    report = make_report(
        pd.DataFrame({"x": x, "y": y}).sample(frac=1, random_state=0), models=["full"], as_typed=["y"]
    )
    assert report.results.model.formula.inputs[0].log
