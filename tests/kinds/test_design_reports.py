"""What reports on survival data, surveys, matched sets and effects conclude and say."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from fitbrief import InputError
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

pytestmark = pytest.mark.usefixtures("stub_figures")


def get_findings(results):
    return {finding.code: finding.evidence for finding in results.findings}


@pytest.fixture
def intervals():
    """Three intervals for each of 40 subjects, of whom every other one has the event in the last."""
    rng = np.random.default_rng(0)
    stop = rng.uniform(1, 3, (40, 3)).cumsum(axis=1)
    return pd.DataFrame(
        {
            "id": np.repeat(np.arange(40), 3),
            "start": np.c_[np.zeros(40), stop[:, :-1]].ravel(),
            "stop": stop.ravel(),
            "x": rng.normal(size=120),
            "dead": np.tile([0, 0, 1, 0, 0, 0], 20),
        }
    ).sample(frac=1, random_state=0)


def read_statuses(frame):
    """Return the encoded status of each row of `frame`, and whether a repeated status is reported."""
    options = {"entry": "start", "time": "stop", "group": "id", "horizon": 7, "positive": "1"}
    prepared = prepare_cohort(make_study_from_options(None, "dead", options), read_table(frame), {})
    return SurvivalOutcome.from_array(prepared.cohort.train.y).status, "repeated_status" in get_findings(
        prepared
    )


def test_a_final_status_in_every_interval_is_one_event(intervals):
    expected, is_reported = read_statuses(intervals)
    assert expected.sum() == 20 and not is_reported
    status, is_reported = read_statuses(intervals.assign(dead=intervals.groupby("id").dead.transform("max")))
    assert_array_equal(status, expected)
    assert is_reported


def test_recurrent_events_are_all_counted(intervals):
    intervals.loc[(intervals.id % 2 == 0) & (intervals.start == 0), "dead"] = 1
    intervals.loc[intervals.id % 2 == 1, ["start", "stop"]] *= 2
    status, is_reported = read_statuses(intervals)
    assert status.sum() == 40 and not is_reported


def test_a_number_with_three_values_is_checked_for_curvature(make_report, render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"wave": rng.integers(95, 98, 120), "x": rng.normal(size=120)})
    frame["y"] = frame.x + 2 * (frame.wave == 96) + rng.normal(size=120)
    report = make_report(frame, models=["full"])
    assert get_findings(report.results)["nonlinear"]["terms"] == ["wave"]
    assert '--categorical "wave"' in render_text(report)


def test_two_horizons_with_early_events(make_report):
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    is_event = rng.random(200) < 1 / (1 + np.exp(-2 * x))
    years = np.where(is_event, rng.uniform(0.1, 1.2, 200), rng.uniform(10, 20, 200))
    frame = pd.DataFrame({"x": x, "years": years, "dead": is_event * 1})
    report = make_report(frame, "dead", time="years", horizon=[1, 5], models=["full"])
    # Nobody is censored by either horizon, so the risks are binomial proportions.
    risk = np.mean(years <= 1)
    required_count = report.results.sections["diagnostics"]["sample_size"]["needed"]["overall_risk"]
    assert 1.96 * np.sqrt(risk * (1 - risk) / required_count) == pytest.approx(0.05, abs=1e-3)
    printed = re.search(r"By 60\smonths the overall risk is (\d+)%", report.summary())
    assert int(printed[1]) == pytest.approx(100 * is_event.mean(), abs=0.51)
    with pytest.raises(InputError, match="--effect cannot be used with a second --horizon"):
        make_report(frame, "dead", time="years", horizon=[1, 5], effect="x", models=None)
    with pytest.raises(InputError, match=r"--time \(survival\), --trials \(proportion\)"):
        make_report(frame, "dead", time="years", trials="x")


def test_matched_report_has_no_empty_table_or_refused_advice(make_report, render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "chooser": np.repeat(np.arange(100), 3),
            "mode": ["air", "bus", "car"] * 100,
            "x": rng.normal(size=300),
        }
    )
    utility = 2 * frame.x + 2 * frame.x.abs() + rng.gumbel(size=300)
    frame["y"] = 1 * (utility == utility.groupby(frame.chooser).transform("max"))
    text = render_text(make_report(frame, strata="chooser", subgroups=["mode"], models=["full"]))
    assert '--spline "x"' in text
    assert "By subgroup" not in text


def test_survey_without_clusters_has_no_groups(make_report, render_text):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"a": rng.normal(size=100), "b": rng.normal(size=100), "w": rng.uniform(1, 9, 100) ** 2}
    )
    frame["y"] = frame.a + rng.normal(size=100)
    text = render_text(make_report(frame, survey_weights="w"))
    assert "simple random sample." in text and "rows of a group" not in text


@pytest.mark.parametrize(("levels", "is_noted"), [([0, 1], False), (["north", "south"], True)])
def test_only_an_arbitrary_reference_is_noted(make_report, levels, is_noted):
    frame = pd.DataFrame({"arm": levels * 20, "y": np.random.default_rng(0).normal(size=40)})
    assert (
        "effect_reference" in get_findings(make_report(frame, effect="arm", models=None).results)
    ) == is_noted


def test_sample_size_of_intervals_is_the_subject_count(intervals, make_report):
    results = make_report(intervals, "dead", entry="start", time="stop", horizon=7, models=["full"]).results
    size = results.sections["diagnostics"]["sample_size"]
    assert (size["subjects"], size["effective"]) == (40, None)
    assert "dependent_rows" not in get_findings(results)


def test_effect_baseline_table_counts_each_subject_once(intervals, make_report, render_text):
    frame = intervals.assign(arm=1 * (intervals.id < 16))
    report = make_report(frame, "dead", entry="start", time="stop", effect="arm", adjust=["x"], models=None)
    effect, expected = report.results.effect, frame[frame.start == 0].groupby("arm").x.mean()
    assert [group.subjects for group in effect.groups] == [24, 16]
    assert [values[0] for values in effect.baseline[0].values] == pytest.approx(expected.tolist())
    assert "Intervals" in render_text(report)


def test_effect_baseline_table_withholds_small_counts(make_report, render_text):
    frame = pd.DataFrame({"arm": [0] * 20 + [1] * 20, "y": np.random.default_rng(0).normal(size=40)})
    frame["cough"] = [1] * 2 + [0] * 18 + [1] * 10 + [0] * 10
    frame["awake"] = [1] * 10 + [0] * 10 + [1] * 19 + [0]
    report = make_report(frame, effect="arm", randomised=True, models=None)
    counts = [[values[0] for values in row.values] for row in report.results.effect.baseline]
    assert_array_equal(counts, [[np.nan, 10], [10, np.nan]])
    text = render_text(report)
    assert "all but a few" in text and "it may be an effect" in text
