"""A count formula's predictions do not explode at extreme values of its inputs."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import fitbrief
from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.kinds.count.rate_cap import fit_rate_cap


def test_the_cap_is_where_the_true_rate_levels_off():
    rng = np.random.default_rng(0)
    rates, exposure = rng.lognormal(size=3000), rng.uniform(1, 9, 3000)
    outcome = CountOutcome(rng.poisson(exposure * np.minimum(rates, 4)) * 1.0, exposure)
    assert fit_rate_cap(rates, outcome) == pytest.approx(4, rel=0.05)
    frequencies = rng.integers(1, 4, 3000)
    copies = np.arange(3000).repeat(frequencies)
    assert fit_rate_cap(rates, outcome, frequencies * 1.0) == fit_rate_cap(rates[copies], outcome[copies])


def test_a_log_linear_rate_keeps_its_predictions_at_any_exposure(make_report):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=300), "years": rng.uniform(1, 9, 300)})
    frame["y"] = rng.poisson(frame.years * np.exp(0.5 * frame.x))
    report = make_report(frame, exposure="years", models=["full"])
    fit = sm.GLM(frame.y, sm.add_constant(frame.x), sm.families.Poisson(), exposure=frame.years).fit()
    predicted = fitbrief.predict(report, frame.assign(years=1000 * frame.years)).prediction
    np.testing.assert_allclose(predicted, 1000 * fit.fittedvalues, rtol=1e-4)
    extreme = fitbrief.predict(report, pd.DataFrame({"x": [30], "years": [10]})).prediction[0]
    assert 2 <= extreme / 10 / (frame.y / frame.years).max() < 3


def test_a_skewed_real_count_is_predicted_better_than_by_its_mean(
    load_public_table, make_report, render_text
):
    frame = load_public_table("AER::RecreationDemand")
    report = make_report(frame, "trips", kind="count", models=["full"])
    assert report.results.model.metrics["rmse"].value < 0.9 * frame.trips.std()
    assert "since the data support no higher mean" in render_text(report)
    prespecified = make_report(
        frame[["trips", "quality"]], "trips", kind="count", models=None, prespecified=True
    )
    assert prespecified.results.model.formula.cap is None
