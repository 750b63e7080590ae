"""Rows in time order are validated forwards, against the outcome's recent level."""

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.splits import CVSplits, assign_periods
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options


def simulate_random_walks(seed=0, row_count=300):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(row_count, 4)).cumsum(axis=0), columns=list("abcy"))
    return frame.assign(
        Tag=pd.date_range("2020-01-01", periods=row_count).strftime("%d.%m.%Y"), x=rng.normal(size=row_count)
    )


def test_random_walks_are_no_signal(make_report, cases_directory):
    results = make_report(cases_directory / "random_walks.csv").results
    assert (results.data.forwards, results.recommended) == (True, "baseline")
    assert "time_order" in [finding.code for finding in results.findings]


@pytest.mark.parametrize(
    "change", [lambda f: f.drop(columns="Tag"), lambda f: f.sample(frac=1, random_state=0)]
)
def test_the_order_is_found_without_a_date_or_by_it(make_report, change):
    assert (
        make_report(change(simulate_random_walks())).results.models["full"].metrics
        == make_report(simulate_random_walks()).results.models["full"].metrics
    )


def test_a_real_effect_is_found_and_starts_from_the_recent_level(make_report, render_text):
    frame = simulate_random_walks().assign(y=lambda f: f.y + 8 * f.x)[["Tag", "x", "y"]]
    report = make_report(frame, holdout=0.2)
    last = frame[224:240]
    assert report.results.model.terms == ["x"]
    assert fitbrief.predict(report, last).prediction.mean() == pytest.approx(last.y.mean())
    assert fitbrief.predict(report, last, model="baseline").prediction.iloc[0] == pytest.approx(last.y.mean())
    error = (fitbrief.predict(report, frame[240:]).prediction - frame.y[240:]).abs().mean()
    assert report.results.model.holdout["mae"].value == pytest.approx(error)
    assert "carrying its recent level and trend forward" in render_text(report)


@pytest.mark.parametrize("kind", ["classification", "dose"])
def test_other_kinds_go_forwards_too(make_report, render_text, kind):
    frame = simulate_random_walks(1, 600)
    signal = np.sin(frame.y / 2) * 2 + frame.x
    frame["y"] = (signal > 0) * 1 if kind == "classification" else np.exp(signal / 10)
    report = make_report(
        frame[["Tag", "x", "y"]], kind=kind, bootstraps=4, models=["full", "lasso", "boosting"]
    )
    assert report.results.data.forwards
    assert "Validated forwards in time" in render_text(report)


def test_a_file_sorted_by_the_outcome_or_by_a_curved_predictor_is_no_series(make_sample, make_report):
    assert not make_report(make_sample().sort_values("y")).results.data.forwards
    curved = make_sample(200).assign(dose=np.arange(200) / 10, y=lambda f: f.y + (f.dose - 10) ** 2)
    assert not make_report(curved).results.data.forwards


def test_every_split_trains_on_the_past_alone():
    times = np.sort(np.random.default_rng(0).integers(80, size=500))
    splits = CVSplits.from_periods(assign_periods(times)).splits
    assert len(splits) == 10
    assert all(times[train].max() < times[test].min() for train, test in splits)


def test_a_short_series_is_found_by_its_order_alone(make_report):
    assert all(
        make_report(simulate_random_walks(seed, 100)[list("abcy")]).results.data.forwards for seed in range(3)
    )


def test_a_class_that_stops_early_in_a_series_is_a_clear_error(make_report):
    frame = simulate_random_walks(1, 600)[["Tag", "x"]].assign(
        y=(np.arange(600) < 180) & (np.arange(600) // 12 % 2 == 0)
    )
    with pytest.raises(fitbrief.InputError, match="only at the start of the series"):
        make_report(frame)


def simulate_drifting_series(seed, effect=0.0, drift=1.0, row_count=120):
    rng = np.random.default_rng(seed)
    a, b, innovation_series = np.cumsum(drift + rng.normal(size=(3, row_count)), axis=1)
    dates = pd.date_range("2000-01-01", periods=row_count, freq="MS")
    return pd.DataFrame({"month": dates, "a": a, "b": b, "y": innovation_series + effect * a})


def gather_evidence(frame):
    prepared = prepare_cohort(make_study_from_options(None, "y", {"models": ["full"]}), read_table(frame), {})
    return build_evidence(prepared.cohort, make_kind(prepared.settings))


def test_independent_drifting_series_are_rarely_called_related():
    assert sum(gather_evidence(simulate_drifting_series(seed)).has_association for seed in range(20)) <= 1


def test_related_drifting_series_get_a_formula():
    assert all(gather_evidence(simulate_drifting_series(seed, effect=2)).has_signal for seed in range(4))


def test_independent_accelerating_series_are_not_called_related():
    frames = [simulate_drifting_series(seed, drift=3) for seed in range(4)]
    for frame in frames:
        frame[["a", "b", "y"]] = np.exp(frame[["a", "b", "y"]] / 200)
    assert not any(gather_evidence(frame).has_association for frame in frames)


def test_the_baseline_extrapolates_the_drift(make_report, cases_directory):
    frame = pd.read_csv(cases_directory / "trending_series.csv")
    report = make_report(frame, "cpi")
    assert report.results.recommended == "baseline"
    # The series rises by 1.06 a row, so the mean of the last 8 rows would be off by about 8.5.
    assert report.results.model.metrics["mae"].value < 4
    next_level = fitbrief.predict(report, frame.tail(1)).prediction.iloc[0]
    assert next_level == pytest.approx(frame.cpi.tail(8).mean() + 8 * 1.06, abs=0.5)


def test_a_function_of_a_drifting_outcome_is_a_leak_but_a_shared_trend_is_not():
    frame = simulate_drifting_series(0, drift=5).assign(logged=lambda f: np.log(f.y))
    prepared = prepare_cohort(make_study_from_options(None, "y", {}), read_table(frame), {})
    assert prepared.audit.excluded_columns == {"month": "date", "logged": "leak"}
