"""The text of survival and count reports, checked against values from R's survival package."""

import re

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.data.datasets import load_sample

pytestmark = pytest.mark.max_cv_repeats(1)

FAST_OPTIONS = {"models": ["full"], "bootstraps": 0, "jobs": 1}


def get_normalised_text(report, prose):
    return " ".join(prose(report).split())


@pytest.fixture(scope="module")
def trial():
    frame = load_sample("gbsg")[["grade", "nodes", "pgr", "rfstime", "status"]]
    return frame.assign(status=frame.status.map({0: "well", 1: "relapsed"}))


def test_page_one_gives_the_risk_by_the_horizon_and_names_the_event(trial, render_text):
    report = fitbrief.report(trial, "status", time="rfstime", positive="relapsed", **FAST_OPTIONS)
    # survfit gives 0.508 (0.461 to 0.551) at 1,826 days, and a median follow-up of 1,645 days.
    assert "risk of relapse by 5 years, which is 51% overall" in " ".join(report.summary().split())
    text = get_normalised_text(report, render_text)
    assert "In the column “status”, relapsed marks the event; well counts as censored" in text
    assert "a risk of 51% (46% to 55%)" in text
    assert "were taken to be days" in text
    assert "299 had the event and 387 were censored" in text
    assert "median follow-up was 4.5 years" in text
    assert not re.search("Firth|odds ratio|two classes", text)


@pytest.mark.parametrize(
    ("unit", "horizon", "expected_phrase"),
    [("days", 365, "12 months"), ("days", 400, "400 days"), ("months", 600, "50 years"), ("h", 900, "900 h")],
)
def test_a_horizon_is_formatted_in_conventional_units(trial, unit, horizon, expected_phrase, render_text):
    options = {"time": "rfstime", "horizon": horizon, "columns": {"rfstime": {"unit": unit}}} | FAST_OPTIONS
    report = fitbrief.report(trial, "status", positive="relapsed", **options)
    assert f"risk by {expected_phrase} be predicted" in get_normalised_text(report, render_text)


def test_competing_events_are_not_treated_as_censoring(load_public_table, render_text):
    frame = load_public_table("MASS::Melanoma")[["time", "status", "thickness", "ulcer"]]
    report = fitbrief.report(
        frame, "status", time="time", positive=1, competing=3, horizon=3652, **FAST_OPTIONS
    )
    text = get_normalised_text(report, render_text)
    assert "a risk of 34%" in text  # Aalen-Johansen; one minus Kaplan-Meier is 36%
    assert "57 had the event, 14 had a competing one first, and 134 were censored" in text
    assert "cause-specific hazard ratio" in text
    assert not re.search("Kaplan-Meier, with|nomogram|merged into two", text)


def test_an_exposure_is_no_predictor_and_has_no_effect(render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(size=200), "years": rng.uniform(100, 900, 200)})
    frame["falls"] = rng.poisson(0.01 * frame.years * np.exp(0.5 * frame.dose))
    report = fitbrief.report(frame, "falls", exposure="years", **FAST_OPTIONS)
    text = get_normalised_text(report, render_text)
    assert "A formula in dose predicts falls, given the exposure “years”," in text
    assert re.search(r"A rise in dose [^;]{0,40} goes with a rate ratio", text)
    assert f"rate is {1000 * frame.falls.sum() / frame.years.sum():.3g} per 1,000 units" in text
    assert "using Poisson regression" in text


@pytest.mark.parametrize("kind", ["survival", "count"])
def test_page_one_reports_a_higher_event_rate_in_external_data(kind, tmp_path, render_text):
    def simulate_table(rate, seed):
        rng = np.random.default_rng(seed)
        hazard = rate * np.exp(0.7 * (dose := rng.normal(size=300)))
        if kind == "count":
            return pd.DataFrame({"dose": dose, "y": rng.poisson(5 * hazard)})
        time = rng.exponential(1 / hazard)
        return pd.DataFrame({"dose": dose, "years": np.minimum(time, 2), "y": 1 * (time < 2)})

    simulate_table(0.6, 1).to_csv(tmp_path / "other.csv", index=False)
    options = {"time": "years", "horizon": 1} if kind == "survival" else {"kind": kind}
    report = fitbrief.report(
        simulate_table(0.2, 0), "y", external=str(tmp_path / "other.csv"), **options, **FAST_OPTIONS
    )
    assert "poorly calibrated in the external file" in render_text(report).partition("Contents")[0]
