"""With time-varying predictors, risks are calibrated for first values, and hazard ratios are for current ones."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.api import Logit, add_constant
from statsmodels.duration.hazard_regression import PHReg

import fitbrief
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.kinds.survival.follow_up_times import read_survival_outcome
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.read import read_table

OPTIONS = {"entry": "start", "time": "stop", "group": "id", "horizon": 5, "step": {"x": 1}}
FIRST_ROWS = pd.DataFrame({"x": np.linspace(-1.5, 1.5, 7), "z": 0, "arm": 0})


def simulate_paths(rng, first_rows, z_effect, arm_drift):
    """Return six yearly values of the AR(1) marker `x` for each row, and the hazard rates that follow them."""
    markers = [first_rows.x.to_numpy(float)]
    for _ in range(5):
        noise = 0.87 * rng.normal(size=len(first_rows))
        markers.append(0.5 * markers[-1] + noise + arm_drift * first_rows.arm.to_numpy())
    return np.array(markers), np.exp(np.array(markers) + z_effect * first_rows.z.to_numpy() - 2.5)


def simulate_true_risks(first_rows, z_effect=0, arm_drift=0):
    copies = first_rows.loc[first_rows.index.repeat(20_000)]
    rates = simulate_paths(np.random.default_rng(1), copies, z_effect, arm_drift)[1]
    return -np.expm1(-rates[:5].sum(axis=0)).reshape(len(first_rows), -1).mean(axis=1)


def simulate_intervals(subject_count, z_effect=0, arm_drift=0):
    rng = np.random.default_rng(0)
    subjects = pd.DataFrame(rng.normal(size=(subject_count, 2)), columns=["x", "z"])
    subjects["arm"] = rng.integers(2, size=subject_count)
    markers, rates = simulate_paths(rng, subjects, z_effect, arm_drift)
    waits = rng.exponential(1 / rates)
    has_event = waits < 1
    ids, years = np.nonzero((has_event.cumsum(axis=0) == has_event).T)  # no earlier event
    return (
        subjects.loc[ids]
        .assign(
            id=ids,
            start=years,
            stop=years + waits[years, ids].clip(max=1),
            y=1 * has_event[years, ids],
            x=markers[years, ids],
        )
        .reset_index(drop=True)
    )


@pytest.fixture(scope="module")
def intervals():
    return simulate_intervals(500).drop(columns=["z", "arm"])


@pytest.fixture(scope="module")
def report(intervals, make_report):
    return make_report(intervals, models=None, prespecified=True, **OPTIONS)


def test_risks_match_those_of_simulated_paths(report, render_text):
    risks = fitbrief.predict(report, FIRST_ROWS)
    expected = simulate_true_risks(FIRST_ROWS)
    np.testing.assert_allclose(risks.prediction, expected, atol=0.05)
    assert report.results.model.metrics["calibration_slope"].value == pytest.approx(1, abs=0.15)
    text = render_text(report)
    assert "differ from the logarithms of the hazard ratios" in text
    assert "show how the hazard moves with the current value of each predictor" in text


def test_a_fixed_predictor_keeps_its_effect_and_one_that_acts_through_the_marker_gains_one(make_report):
    frame = simulate_intervals(3000, z_effect=0.6, arm_drift=-0.5)
    report = make_report(frame, models=None, prespecified=True, **OPTIONS)
    rows = pd.DataFrame([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]], columns=["x", "z", "arm"])
    log_hazards, expected = (
        np.log(-np.log1p(-np.asarray(risks)))
        for risks in (fitbrief.predict(report, rows).prediction, simulate_true_risks(rows, 0.6, -0.5))
    )
    # One slope for all coefficients would be off by 0.25 for z, and by 0.5 for arm. The standard errors are up to 0.06.
    np.testing.assert_allclose(log_hazards[1:] - log_hazards[0], expected[1:] - expected[0], atol=0.15)


def test_hazard_ratios_and_tests_are_those_of_the_current_values(intervals, report):
    entry = intervals.start + 1e-9  # statsmodels counts a row as at risk at its entry
    fit = PHReg(intervals.stop, intervals[["x"]], intervals.y, entry=entry).fit()
    (effect,) = report.results.sections["final"]["effects"]
    assert np.log(effect["size"]["value"]) == pytest.approx(fit.params[0], rel=1e-4)
    statistic = report.results.sections["prespecified"]["tests"][0]["statistic"]
    assert statistic == pytest.approx(fit.tvalues[0] ** 2, rel=0.25)  # ours is cluster-robust


def test_the_interval_of_a_selected_formula_surrounds_its_risk(intervals, make_report):
    report = make_report(intervals, models=["forward"], **OPTIONS)
    predicted = fitbrief.predict(report, pd.DataFrame({"x": [-2, 2]}))
    midpoints = (predicted.prediction_low + predicted.prediction_high) / 2
    np.testing.assert_allclose(midpoints, predicted.prediction, atol=0.03)


def test_a_predictor_that_is_the_same_in_all_first_rows_keeps_its_hazard_ratio(intervals, make_report):
    frame = intervals.assign(x=intervals.x * (intervals.start > 0))
    formula = make_report(frame, models=None, prespecified=True, **OPTIONS).results.model.formula
    assert formula.coefficients == formula.current_coefficients


def test_recurrent_events_with_a_frailty_give_risks_of_a_first_event(make_report):
    rng, rows = np.random.default_rng(0), []
    for subject in range(1500):
        x, frailty = rng.normal(), rng.gamma(0.5, 2)
        for year in range(6):
            rate, time = 0.3 * frailty * np.exp(x), year
            while time < year + 1:
                stop = min(time + 1e-4 + rng.exponential(1 / rate), year + 1)
                rows.append([subject, time, stop, int(stop < year + 1), x])
                time = stop
            x = 0.95 * x + 0.3 * rng.normal()
    frame = pd.DataFrame(rows, columns=["id", "start", "stop", "y", "x"])
    report = make_report(frame, models=None, prespecified=True, **OPTIONS)
    first_spells = frame[frame.groupby("id").y.cumsum() == frame.y]
    subjects = first_spells.groupby("id").agg({"x": "first", "stop": "last", "y": "last"})
    (expected,) = PHReg(subjects.stop, subjects[["x"]], subjects.y * (subjects.stop <= 5)).fit().params
    assert report.results.model.formula.coefficients[0] == pytest.approx(expected, abs=0.07)


def test_a_recalibrated_formula_is_for_first_values_too(intervals, report, make_report, tmp_path):
    (tmp_path / "results.json").write_bytes(report.results.to_json())
    validation_report = make_report(intervals.assign(x=intervals.x + 3), report=tmp_path)
    rows = pd.DataFrame({"x": [-2, 2]})
    recalibrated = fitbrief.predict(validation_report, rows + 3, model="recalibrated")
    np.testing.assert_allclose(recalibrated.prediction, fitbrief.predict(report, rows).prediction, rtol=0.01)


@pytest.mark.max_cv_repeats(1)
def test_a_curved_formula_s_averaged_effects_are_for_current_values(make_report, render_text):
    frame = simulate_intervals(600, z_effect=0.6).drop(columns="arm")
    frame["x"] = np.sinh(2 * frame.x)
    report = make_report(frame, models=["curved"], **OPTIONS | {"step": {"z": 1}})
    formula = report.results.model.formula
    (effect,) = (e for e in report.results.sections["final"]["effects"] if e["contrast"]["input"] == "z")
    before, after = (formula.encode(read_table(frame.assign(z=z))) for z in (0.0, 1.0))
    expected = (after - before).mean(axis=0) @ formula.current_coefficients
    assert np.log(effect["size"]["value"]) == pytest.approx(expected, rel=0.03)
    assert "show how the hazard moves with the current value" in render_text(report)


def test_the_calibration_slope_is_the_logistic_one_at_the_horizon(intervals):
    table = read_table(intervals)
    outcome = read_survival_outcome(table, Target(time="stop", entry="start", subject="id"), table["y"])
    predictions = PredictionSet(outcome.to_array(), expit(table["x"] - 1)[None], table["id"].astype(int))
    subjects = intervals.assign(y=intervals.y * (intervals.stop <= 5)).groupby("id")
    fit = Logit(subjects.y.max(), add_constant(subjects.x.first() - 1)).fit(disp=False)  # no censoring by 5
    slope = HorizonMetrics(5, is_time_varying=True).estimate_calibration_slope(predictions)
    assert slope.value == pytest.approx(fit.params.x, rel=1e-5)
    assert slope.high - slope.low == pytest.approx(2 * 1.96 * fit.bse.x, rel=0.35)
