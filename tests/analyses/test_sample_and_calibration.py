import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.inference.sample_size import compute_effective_sample_size, compute_mean_sample_size
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.validation.prediction_set import PredictionSet


@pytest.mark.parametrize("size", [1, 5])
def test_calibration_in_the_large_is_the_intercept_beside_an_offset(size):
    rng = np.random.default_rng(0)
    log_odds, groups = rng.normal(-3, 1.5, 2000), np.arange(2000) // size
    y = (rng.random(2000) < expit(0.5 * log_odds - 1 + rng.normal(size=2000)[groups])) * 1.0
    errors = {"cov_type": "cluster", "cov_kwds": {"groups": groups}} if size > 1 else {}
    expected = sm.GLM(y, np.ones(2000), sm.families.Binomial(), offset=log_odds).fit(**errors)
    actual = (
        make_kind(Settings(kind="classification"))
        .evaluator.evaluate_calibration(PredictionSet(y, expit(log_odds)[None], groups))
        .in_the_large
    )
    assert [actual.low, actual.high] == pytest.approx(expected.conf_int()[0], abs=2e-3)


def test_the_rows_for_the_mean_are_rileys():
    assert compute_mean_sample_size(5, 0.5, 10, 20) == 771


def test_the_mean_is_a_criterion_unless_the_outcome_is_centred(make_report, make_sample, render_text):
    frame = make_sample(row_count=300, noise=2)
    centred = frame.y - frame.y.mean()
    assert (
        "mean"
        not in make_report(frame.assign(y=centred)).results.sections["diagnostics"]["sample_size"]["needed"]
    )
    assert "to know the mean outcome closely" in render_text(
        make_report(frame.assign(y=centred + centred.std() / 2))
    )


@pytest.mark.parametrize("correlation", [0, 0.1, 0.5, 1])
def test_the_effective_size_follows_the_design_effect(correlation):
    rng, groups = np.random.default_rng(0), np.arange(20_000) // 10
    y = correlation**0.5 * rng.normal(size=2000)[groups] + (1 - correlation) ** 0.5 * rng.normal(size=20_000)
    assert compute_effective_sample_size(y, groups) == pytest.approx(20_000 / (1 + 9 * correlation), rel=0.08)


def test_patients_in_hospitals_count_for_more_than_the_hospitals(make_report, load_public_table, render_text):
    report = make_report(load_public_table("COUNT::medpar"), "died", group="provnum", models=["full"])
    size = report.results.sections["diagnostics"]["sample_size"]
    assert size["subjects"] == 54 and 500 < size["effective"] < 1495
    assert f"worth about {size['effective']:,} independent" in render_text(report)
    assert not [f for f in report.results.findings if (f.code, f.severity) == ("small_sample", "caution")]


def test_a_number_with_few_values_is_described_by_counts(make_report, load_public_table):
    pbc = load_public_table("survival::pbc")
    frame = pbc[["age", "bili", "edema"]].assign(y=((pbc.status == 2) & (pbc.time < 1461)) * 1)
    described = make_report(frame, models=["full"]).results.sections["description"]["characteristics"]
    edema = next(column for column in described if column["name"] == "edema")
    assert edema["levels"] == ["0", "0.5", "1"]
    counts, expected = np.array(edema["columns"][1:], float), pd.crosstab(frame.y, frame.edema).to_numpy()
    # The count of 2 is suppressed, and three other cells move by 1 so that the margins do not restore it.
    assert expected[0, 2] == 2
    np.testing.assert_array_equal(counts - expected, [[1, 0, np.nan], [-1, 0, 1]])
