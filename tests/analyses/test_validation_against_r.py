"""Validation against rms, pROC and metafor, whose answers validation_answers.R wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from fitbrief.analyses.inference.meta_analysis import fit_random_effects

R = json.loads(Path(__file__).with_name("validation_answers.json").read_text())
DATA = pd.DataFrame(R["data"])
PRESPECIFIED_OPTIONS = {
    "prespecified": True,
    "models": None,
    "include": ["x", "z", "g"],
    "knots": {"x": R["knots"]},
    "interactions": [("z", "g")],
    "group": False,
}
OUTCOMES = {
    "classification": ("y", {}),
    "regression": ("amount", {}),
    "survival": ("y", {"time": "time", "horizon": 3}),
}
# Our tests, by their rows in anova's table.
ANOVA_ROW_INDICES = {
    ("x", "all"): 0,
    ("x", "curvature"): 1,
    ("z", "all"): 2,
    ("z", "interaction"): 3,
    ("g", "all"): 4,
    ("", "interaction"): 6,
    ("", "all"): 8,
}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_joint_tests_are_those_of_anova(kind, make_report):
    outcome, options = OUTCOMES[kind]
    result = make_report(DATA, outcome, kind=kind, **PRESPECIFIED_OPTIONS, **options).results.sections[
        "prespecified"
    ]
    tests = {(test["term"], test["aspect"]): test for test in result["tests"]}
    for key, row in ANOVA_ROW_INDICES.items():
        statistic = tests[key]["statistic"] / (tests[key]["freedom"] if result["exact"] else 1)
        assert statistic == approx(R[kind]["statistic"][row], rel=1e-4), key
        assert tests[key]["p_value"] == approx(R[kind]["p"][row], abs=1e-5), key


def test_corrected_performance_is_that_of_validate_within_monte_carlo_error(make_report):
    report = make_report(DATA, kind="classification", **PRESPECIFIED_OPTIONS, bootstraps=150)
    result, rms = report.results.sections["prespecified"]["optimism"]["metrics"], R["validate"]
    expected = {
        "auc": ([0.5 + dxy / 2 for dxy in rms["dxy"]], 0.005),
        "brier": (rms["brier"], 0.003),
        "calibration_slope": (rms["slope"], 0.03),
    }
    for name, ((apparent, corrected), tolerance) in expected.items():
        assert result[name]["apparent"] == approx(apparent, abs=2e-4)
        assert result[name]["apparent"] - result[name]["optimism"] == approx(corrected, abs=tolerance)
        assert abs(apparent - corrected) > 2 * tolerance


def test_a_column_of_risks_scores_as_in_val_prob_and_pairs_as_in_delongs_test(make_report):
    results = make_report(DATA, kind="classification", prediction=["first", "second"], group=False).results
    metrics = {name: estimate.value for name, estimate in results.model.metrics.items()}
    assert [metrics[name] for name in ("auc", "brier", "calibration_slope")] == approx(
        list(R["val_prob"].values()), abs=1e-5
    )
    assert metrics["calibration_in_the_large"] == approx(R["in_the_large"], abs=1e-6)
    assert metrics["observed_expected"] == approx(DATA.y.mean() / DATA["first"].mean())
    change = results.sections["given"]["pairs"][0]["change"]
    assert change["discrimination"]["value"] == approx(R["delong"]["change"])
    assert [change["discrimination"][end] for end in ("low", "high")] == approx(
        R["delong"]["interval"], abs=5e-4
    )
    assert change["discrimination_p"] == approx(R["delong"]["p"], rel=0.1)


def test_added_columns_get_the_likelihood_ratio_test_of_lrtest(make_report):
    report = make_report(DATA, kind="classification", include=["x", "z"], added="g", group=False)
    test = report.results.sections["added"]["test"]
    assert [test["statistic"], test["freedom"], test["p_value"]] == approx(
        list(R["likelihood_ratio"].values())
    )


@pytest.mark.parametrize("case", R["pooled"])
def test_pooling_is_that_of_rma(case):
    result = fit_random_effects(np.array(R["values"]), np.array(case["variances"]))
    actual = [
        result.mean,
        result.mean + result.half_width,
        result.mean + result.prediction_half_width,
        result.between_variance,
        result.p_value,
    ]
    assert actual == approx(case["answer"], abs=1e-6)
