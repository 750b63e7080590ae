"""Detection of follow-up time and status columns in real tables, and the wording of the event."""

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.data.datasets import load_sample
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options
from fitbrief.templates.design_sentence import format_design_sentence


def prepare_frame(frame, outcome, **options):
    return prepare_cohort(make_study_from_options(None, outcome, options), read_table(frame), {})


@pytest.mark.parametrize(
    ("name", "outcome"),
    [
        ("Stat2Data::ReligionGDP", "GDP"),
        ("wooldridge::sleep75", "exper"),
        ("carData::Moore", "conformity"),
        ("boot::poisons", "time"),
    ],
)
def test_a_quantity_that_differs_by_group_is_not_detected_as_follow_up(load_public_table, name, outcome):
    assert prepare_frame(load_public_table(name), outcome).settings.kind == "regression"


@pytest.mark.parametrize(("name", "time"), [("KMsurv::burn", "T2"), ("survival::nwtco", "edrel")])
def test_time_and_status_columns_are_detected_regardless_of_their_names(load_public_table, name, time):
    with pytest.raises(fitbrief.InputError, match="look like a follow-up time"):
        prepare_frame(load_public_table(name), time)


def test_a_stress_load_is_not_a_leak_but_the_binned_time_is(load_public_table):
    frame = load_public_table("boot::hirose")
    assert prepare_frame(frame, "cens", time="time").audit.predictors == ["volt"]
    frame = load_sample("gbsg")[["nodes", "rfstime", "status"]]
    binned = prepare_frame(frame.assign(x=frame.rfstime // 700), "status", time="rfstime")
    assert binned.audit.excluded_columns["x"] == "leak"
    assert not binned.ambiguous_leaks


@pytest.mark.parametrize(("column", "expected_phrase"), [("event", "the event"), ("Died", "death")])
def test_a_coded_event_is_described_by_name(column, expected_phrase, render_text):
    frame = load_sample("gbsg")[["nodes", "rfstime", "status"]].rename(columns={"status": column})
    text = " ".join(
        render_text(
            fitbrief.report(frame, column, time="rfstime", models=["full"], bootstraps=0, jobs=1)
        ).split()
    )
    assert f"risk of {expected_phrase} by 5 years" in text
    assert f"In the column “{column}”, 1 marks the event; 0 counts as censored." in text


def test_a_series_counts_the_events_of_its_untested_start_too(load_public_table, render_text):
    frame = load_public_table("survival::rotterdam")[["year", "nodes", "dtime", "death"]][::3]
    options = {"models": ["full"], "bootstraps": 0, "jobs": 1, "validate_by": "day"}
    frame = frame.assign(day=frame.pop("year").map("{}-07-01".format))
    text = " ".join(render_text(fitbrief.report(frame, "death", time="dtime", **options)).split())
    assert f"Of the {len(frame)} training rows, {frame.death.sum()} had the event" in text
    assert "among the rows that were tested" in text


def hide_names(frame, *names):
    """Return `frame` with the column names x1, x2 and so on, and the new name of each of `names`."""
    new_names = {name: f"x{j + 1}" for j, name in enumerate(frame.columns)}
    return frame.rename(columns=new_names), *(new_names[name] for name in names)


@pytest.mark.parametrize(
    ("name", "time", "status"),
    [
        ("survival::veteran", "time", "status"),  # only the predictors' effects link the two
        ("survival::nafld1", "futime", "status"),
        ("KMsurv::pneumon", "chldage", "hospital"),  # most rows are censored together
        ("survival::rotterdam", "dtime", "death"),  # beside a second endpoint
    ],
)
def test_a_time_without_names_raises_a_question(load_public_table, name, time, status):
    frame, time, status = hide_names(load_public_table(name).head(3000), time, status)
    with pytest.raises(fitbrief.InputError, match=f'--outcome "{status}" --time "{time}"'):
        prepare_frame(frame, status)


def test_a_skewed_column_before_the_outcome_is_no_time_without_dependence():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x1": rng.normal(size=400), "x2": rng.exponential(50, 400)})
    frame["died"] = 1 * (frame.x1 + rng.logistic(size=400) > 0)
    assert prepare_frame(frame, "died").audit.predictors == ["x1", "x2"]


@pytest.mark.parametrize(
    ("name", "time", "status", "later_names", "baseline_name"),
    [
        ("carData::Rossi", "week", "arrest", ["emp2", "emp3", "emp52"], "prio"),
        ("KMsurv::bmt", "t2", "d3", ["d1", "d2"], "z1"),
        ("KMsurv::kidrecurr", "time1", "infect1", ["time2", "infect2"], "gender"),
        ("KMsurv::pneumon", "chldage", "hospital", ["agepn"], "nsibs"),
    ],
)
def test_real_follow_up_columns_are_excluded(
    load_public_table, name, time, status, later_names, baseline_name
):
    names = time, status, baseline_name, *later_names
    frame, time, status, baseline_name, *later_names = hide_names(load_public_table(name), *names)
    audit = prepare_frame(frame, status, time=time).audit
    assert {audit.excluded_columns.get(name) for name in later_names} == {"other_outcome"}
    assert baseline_name in audit.predictors


def test_an_effect_on_censoring_that_needs_adjustment_draws_no_caution(load_public_table):
    prepared = prepare_frame(load_public_table("survival::pbc"), "status", time="time", positive="2")
    assert "predicts_censoring" not in [finding.code for finding in prepared.findings]


@pytest.mark.parametrize("is_cut", [False, True])
def test_a_skewed_predictor_that_lowers_the_risk_is_no_time(is_cut):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 400) if is_cut else rng.lognormal(size=400)
    y = x < 30 if is_cut else np.log(x) + rng.logistic(size=400) < 0
    frame = pd.DataFrame({"x1": rng.normal(size=400), "x2": x, "y": 1 * y})
    assert prepare_frame(frame, "y").settings.kind == "classification"


def test_the_design_sentence_names_a_possible_time_unless_the_study_keeps_it(load_public_table):
    frame, time, status = hide_names(load_public_table("KMsurv::kidney"), "time", "delta")
    undeclared, kept = (prepare_frame(frame, status, keep=names).audit for names in ([], [time]))
    assert f"{time} is taken as known beforehand" in format_design_sentence("classification", undeclared)
    assert "--time" not in format_design_sentence("classification", kept)
