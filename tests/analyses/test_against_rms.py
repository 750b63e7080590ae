import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.design.design_spec import compute_spline_component
from fitbrief.analyses.design.knots import choose_knots
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.validation.prediction_set import PredictionSet

R = json.loads(Path(__file__).with_name("rms_answers.json").read_text())


def test_calibration_indices_are_those_of_val_prob():
    predictions = PredictionSet(np.array(R["y"], float), np.array([R["risk"]]), np.arange(len(R["y"])))
    kind = make_kind(Settings(kind="classification"))
    actual, scores, expected = (
        kind.evaluator.evaluate_calibration(predictions),
        kind.evaluator.compute_metrics(predictions),
        R["val_prob"],
    )
    assert actual.intercept.value == pytest.approx(expected["Intercept"], abs=1e-5)
    assert actual.slope.value == pytest.approx(expected["Slope"], abs=1e-5)
    assert actual.mean_error == pytest.approx(expected["Eavg"], abs=1e-4)
    assert actual.max_error == pytest.approx(expected["Emax"], abs=1e-4)
    assert scores["brier"].value == pytest.approx(expected["Brier"], abs=1e-9)
    assert scores["auc"].value == pytest.approx(expected["C (ROC)"], abs=1e-3)  # rms bins the risks


def test_spline_columns_are_those_of_rcspline_eval():
    actual = [compute_spline_component(np.array(R["x"][:10]), R["knots"], k) for k in (1, 2)]
    np.testing.assert_allclose(np.transpose(actual), R["spline"], atol=1e-9)


@pytest.mark.parametrize("case", R["placed"])
def test_knots_are_those_of_rcspline_eval_among_ties_too(case):
    assert choose_knots(np.array(case["x"], float)) == pytest.approx(case["knots"])


def test_a_column_that_is_mostly_zero_gets_the_spline_of_ols(cases_directory, make_report):
    frame = pd.read_csv(cases_directory / "mostly_zero.csv")
    report = make_report(frame, models=["full"], splines=["packs"], transform="none")
    errors = frame.y - fitbrief.predict(report, frame).prediction
    # ols(y ~ rcs(packs, 4) + a)
    assert report.results.model.formula.get_column_spec("packs").knots == pytest.approx([1, 4.2, 19, 47.6])
    assert 1 - errors.var() / frame.y.var() == pytest.approx(0.8067916)


def test_a_logistic_model_with_a_factor_is_that_of_lrm(make_report):
    frame = pd.DataFrame({name: R[name] for name in "xgy"})
    results = make_report(frame, models=["full"], columns={"g": {"reference": "a"}}).results
    formula = results.model.formula
    np.testing.assert_allclose(
        [formula.intercept, *formula.coefficients], R["lrm"]["coefficients"], atol=1e-5
    )
    np.testing.assert_allclose(results.sections["final"]["errors"], R["lrm"]["errors"], atol=1e-5)
