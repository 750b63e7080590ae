"""Delayed entry, start-stop rows, strata and several horizons. fixtures/survival.R computes the expected values."""

import json
import weakref
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.inference.survival_curves import SurvivalCurve
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics, make_cox
from fitbrief.analyses.kinds.survival.proportional_hazards import compute_proportional_hazards_test
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.errors import InputError
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

FIXTURES = Path(__file__).parent / "fixtures"
EXPECTED = json.loads((FIXTURES / "survival.json").read_text())
FRAME = pd.read_csv(FIXTURES / "survival.csv")
NEW_ROWS = FRAME.iloc[[0, 1, 100, 101, 200]]
STRATIFIED = FRAME[["x", "z", "site", "entry", "tied", "status"]]
STRATIFIED_OPTIONS = {"time": "tied", "entry": "entry", "strata": "site", "horizon": [5, 2]}


def fit_report(frame, outcome="status", **options):
    return fitbrief.report(frame, outcome, bootstraps=0, jobs=1, **options)


def prepare_frame(frame, **options):
    return prepare_cohort(make_study_from_options(None, "status", options), read_table(frame), {})


def make_predictions(outcome, risk, **fields):
    return PredictionSet(outcome.to_array(), np.asarray(risk)[None], np.arange(len(outcome)), **fields)


def split_follow_up(frame):
    """Return `frame` with an id, and two intervals for each subject who is followed beyond time 1."""
    frame = frame.assign(id=np.arange(len(frame)), start=0.0)
    first_rows = frame.assign(time=frame.time.clip(upper=1), status=frame.status * (frame.time <= 1))
    return pd.concat([frame[frame.time > 1].assign(start=1.0), first_rows], ignore_index=True)


@pytest.fixture(scope="module")
def stratified_report():
    return fit_report(STRATIFIED, prespecified=True, **STRATIFIED_OPTIONS)


def test_a_stratified_fit_with_delayed_entry_matches_coxph():
    outcome = SurvivalOutcome.from_fields(FRAME.tied, FRAME.status, FRAME.entry, pd.factorize(FRAME.site)[0])
    X, expected = FRAME[["x", "z"]].to_numpy(), EXPECTED["stratified"]
    fit = fit_model(X, make_cox(outcome))
    assert_allclose(fit.coefficients, expected["coefficients"], rtol=1e-6)
    assert_allclose(np.sqrt(np.diag(fit.covariance))[1:], expected["errors"], rtol=1e-6)
    score_test = compute_proportional_hazards_test(X, outcome, X @ fit.coefficients, np.arange(2))
    assert_allclose(score_test.chi_square, expected["zph"], rtol=1e-5)


def test_each_stratum_and_horizon_has_the_risk_of_survfit(stratified_report):
    predicted = fitbrief.predict(stratified_report, NEW_ROWS)
    assert_allclose(predicted[["risk_by_2", "prediction"]], EXPECTED["stratified"]["risk"], rtol=1e-5)
    horizons = stratified_report.results.sections["follow_up"]["horizons"]
    assert [scores["horizon"] for scores in horizons] == [2, 5]
    assert_allclose([scores["metrics"]["observed_expected"]["value"] for scores in horizons], 1, atol=0.1)


def test_the_calculator_matches_predict_in_each_stratum(stratified_report, open_page, tmp_path):
    results = stratified_report.results
    bias = tuple(np.linspace(-0.2, 0.3, len(results.model.formula.features) + 1).tolist())
    model = replace(results.model, interval=replace(results.model.interval, bias=bias))
    report = fitbrief.Report(replace(results, models=results.models | {results.recommended: model}), jobs=1)
    report.write(tmp_path, "html")
    names = ["risk_by_2", "risk_by_2_low", "risk_by_2_high"]
    predicted = fitbrief.predict(report, NEW_ROWS)[names].set_axis(NEW_ROWS.index)
    with open_page(tmp_path / "report.html") as page:
        for row, expected in zip(NEW_ROWS.itertuples(), EXPECTED["stratified"]["risk"], strict=True):
            ((risk, *_),) = page.calculate([[str(row.x), str(row.z), row.site]])
            other_risks = [float(x.get_attribute("value")) for x in page.locator("[data-horizon] data").all()]
            assert_allclose([other_risks[0], float(risk)], expected, rtol=1e-5)
            assert_allclose(other_risks, predicted.loc[row.Index], rtol=1e-4)


def test_another_horizon_has_the_interval_of_survfit():
    report = fit_report(FRAME[["x", "z", "time", "status"]], time="time", horizon=[5, 0.5], prespecified=True)
    predicted = fitbrief.predict(report, NEW_ROWS)[["risk_by_0.5_low", "risk_by_0.5_high"]]
    assert_allclose(predicted, EXPECTED["early_interval"], rtol=0.05)


def test_a_stated_time_unit_replaces_the_guess_and_is_a_fit_setting():
    frame = FRAME[["x", "z", "status"]].assign(t=np.ceil(100 * FRAME.time))
    guessed, stated = (
        prepare_frame(frame, time="t", time_unit=unit).audit.target for unit in (None, "weeks")
    )
    assert (guessed.time_unit, guessed.time_unit_guessed, guessed.horizon) == ("days", True, 365)
    assert (stated.time_unit, stated.time_unit_guessed, stated.horizon % 52) == ("weeks", False, 0)
    studies = (
        make_study_from_options(None, "status", {"time": "t", "columns": {"t": {"unit": unit}}})
        for unit in ("days", "weeks")
    )
    assert len({study.serialise_fit_settings() for study in studies}) == 2


def test_left_truncated_metrics_match_survfit_and_concordance():
    outcome, expected = (
        SurvivalOutcome.from_fields(FRAME.tied, FRAME.status, FRAME.entry),
        EXPECTED["truncated"],
    )
    metrics = HorizonMetrics(5)
    pseudo_values = metrics.compute_pseudo_values(outcome)
    assert pseudo_values.mean() == pytest.approx(expected["risk"])
    assert pseudo_values.std() / np.sqrt(len(FRAME)) == pytest.approx(expected["error"])
    concordance = metrics.estimate_harrell_c(make_predictions(outcome, FRAME.risk))
    assert concordance.value == pytest.approx(expected["harrell"])


def test_an_event_that_empties_an_early_risk_set_does_not_fix_survival_at_zero():
    curve = SurvivalCurve.from_observations(np.r_[1.0, 5, 6, 7], np.r_[1.0, 1, 0, 0], np.r_[0.0, 2, 2, 2])
    assert curve.survival[-1] == pytest.approx(2 / 3)


def test_a_likelihood_is_freed_without_garbage_collection():
    cox = make_cox(SurvivalOutcome.from_fields(FRAME.time, FRAME.status))
    assert cox.null.loglik < 0
    reference = weakref.ref(cox)
    del cox
    assert reference() is None


def test_competing_risks_match_riskregression():
    expected, metrics = EXPECTED["competing"], HorizonMetrics(5)
    predictions = make_predictions(SurvivalOutcome.from_fields(FRAME.time, FRAME.cause), FRAME.risk)
    assert metrics.estimate_auc(predictions).value == pytest.approx(expected["auc"])
    assert metrics.estimate_scaled_brier_score(predictions).value == pytest.approx(expected["scaled_brier"])
    brier = metrics.estimate_brier_score(predictions)
    assert brier.value == pytest.approx(expected["brier"])
    assert (brier.high - brier.low) / 3.92 == pytest.approx(expected["brier_error"], rel=0.02)
    options = {"time": "time", "positive": "1", "competing": "2", "horizon": [5, 2], "prespecified": True}
    report = fit_report(FRAME[["x", "z", "time", "cause"]], "cause", **options)
    # The stored baseline hazards are interpolated between events.
    assert_allclose(
        fitbrief.predict(report, NEW_ROWS)[["risk_by_2", "prediction"]], expected["risk"], atol=0.003
    )


def test_integer_weights_equal_repeated_rows():
    outcome, counts = (
        SurvivalOutcome.from_fields(FRAME.tied, FRAME.cause, FRAME.entry),
        1 + np.arange(300) % 3,
    )
    weighted = make_predictions(outcome, FRAME.risk, sample_weight=1.0 * counts)
    repeated = replace(weighted, sample_weight=None)[np.arange(300).repeat(counts)]
    evaluator = make_kind(prepare_frame(STRATIFIED, **STRATIFIED_OPTIONS).settings).evaluator
    for name, metric in evaluator.metrics.items():
        assert metric(weighted).value == pytest.approx(metric(repeated).value, rel=1e-5), name


def test_recurrent_events_match_a_clustered_coxph(load_public_table):
    frame = load_public_table("survival::cgd")[["id", "treat", "age", "tstart", "tstop", "status"]]
    report = fit_report(frame, time="tstop", entry="tstart", prespecified=True, transform="none")
    expected, sections = EXPECTED["recurrent"], report.results.sections
    assert_allclose(report.results.model.formula.coefficients, expected["coefficients"], rtol=1e-5)
    # R applies no small-sample correction.
    assert_allclose(sections["final"]["errors"][1:], expected["errors"], rtol=0.015)
    assert [sections["follow_up"][key] for key in ("subjects", "events", "repeat_events")] == [128, 76, 32]


def test_metrics_ignore_the_predictions_of_later_intervals():
    unsplit = prepare_frame(FRAME[["x", "time", "status"]], time="time", horizon=5)
    frame = split_follow_up(FRAME[["x", "time", "status", "risk"]])
    split = prepare_frame(frame.drop(columns="risk"), time="time", entry="start", group="id", horizon=5)
    leaked_risk = np.where(frame.start > 0, 0.01 + 0.98 * frame.status, frame.risk)
    actual, expected = (
        make_kind(prepared.settings).evaluator.compute_metrics(
            PredictionSet.from_dataset(prepared.cohort.train, np.asarray(risk)[None])
        )
        for prepared, risk in ((split, leaked_risk), (unsplit, FRAME.risk))
    )
    for name, estimate in expected.items():
        assert actual[name].model_dump() == pytest.approx(estimate.model_dump()), name


def test_dates_and_two_time_columns_give_the_same_outcome_as_one_time():
    frame = FRAME[["x", "status"]].assign(days=np.ceil(100 * FRAME.time))
    origin = pd.Timestamp("2010-01-01") + pd.to_timedelta(np.arange(300) * 7 % 1000, "D")
    dated = frame.assign(first=origin, last=origin + pd.to_timedelta(frame.days, "D")).drop(columns="days")
    split = frame.assign(days=frame.days.where(frame.status == 1), seen=frame.days + 30 * frame.status)
    for table, options in ((dated, {"time": "last", "entry": "first"}), (split, {"time": ["days", "seen"]})):
        data = prepare_frame(table, **options).cohort.train
        assert_allclose(SurvivalOutcome.from_array(data.y).stop, frame.days)
        assert data.names == ["x"]


def test_repeated_visits_count_once_with_the_values_of_the_first(load_public_table):
    frame = load_public_table("survival::pbcseq")[["id", "futime", "status", "day", "bili"]]
    prepared = prepare_frame(frame[::-1], time="futime", positive="2")
    data = prepared.cohort.train
    assert (len(data), SurvivalOutcome.from_array(data.y).is_event.sum()) == (312, 140)
    assert data.table["bili"].sum() == pytest.approx(frame.bili[frame.day == 0].sum())
    assert prepared.audit.rows_later_visits == len(frame) - 312


def test_clustered_subjects_who_are_censored_together_are_not_visits(load_public_table):
    frame = load_public_table("survival::retinopathy")
    assert len(prepare_frame(frame, time="futime", group="id").cohort.train) == len(frame)


def test_a_column_that_is_constant_within_strata_is_excluded():
    frame = STRATIFIED.assign(beds=FRAME.site.map({"a": 120.5, "b": 80.5, "c": 300.5}))
    assert (
        prepare_frame(frame, **STRATIFIED_OPTIONS).audit.excluded_columns["beds"] == "constant_within_strata"
    )


@pytest.mark.usefixtures("stub_figures")
def test_a_stored_stratified_model_is_validated_at_its_other_horizon(stratified_report, tmp_path):
    stratified_report.write(tmp_path, "html")
    validation = fit_report(STRATIFIED, report=tmp_path, horizon=2)
    assert validation.results.model.metrics["observed_expected"].value == pytest.approx(1, abs=0.1)


def test_crossing_hazards_are_fitted_until_the_horizon():
    rng = np.random.default_rng(0)
    surgery, exposure = rng.integers(0, 2, 600), rng.exponential(size=600)
    # Surgery multiplies the hazard by 6 for two years, and by 0.15 after that.
    early_rate, late_rate = np.where(surgery, 0.3, 0.05), np.where(surgery, 0.045, 0.3)
    time = np.where(
        exposure < 2 * early_rate, exposure / early_rate, 2 + (exposure - 2 * early_rate) / late_rate
    )
    frame = pd.DataFrame({"surgery": surgery, "years": time.clip(max=9).round(3), "status": 1 * (time < 9)})
    report = fit_report(frame, time="years", horizon=[2, 6], models=["full"])
    predicted = fitbrief.predict(report, pd.DataFrame({"surgery": [0, 1]}))
    assert_allclose(predicted.prediction, -np.expm1(-2 * np.array([0.05, 0.3])), atol=0.05)
    assert "risk_by_6" not in predicted
    assert "omitted_horizons" in [finding.code for finding in report.results.findings]
    (effect,) = report.results.sections["follow_up"]["period_effects"]
    assert effect["ratios"][0]["low"] > 1 > effect["ratios"][-1]["high"]


def test_a_predictor_of_the_competing_event_alone_is_selected():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(700, 3)).round(2), columns=["marker", "noise", "other_noise"])
    frame["frail"] = rng.integers(0, 2, 700)
    rates = np.c_[np.full(700, 0.02), 0.12 * np.exp(0.3 * frame.marker), 0.04 * np.exp(3 * frame.frail)]
    times = rng.exponential(1 / rates)
    frame = frame.assign(years=times.min(axis=1).round(3) + 0.001, status=times.argmin(axis=1))
    report = fit_report(frame, time="years", positive="1", competing="2", horizon=5, models=["forward"])
    effects = report.results.sections["final"]["effects"]
    assert [effect["contrast"]["input"] for effect in effects] == ["frail", "marker"]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (STRATIFIED, {"time": "entry", "entry": "tied"}, "is not after"),
        (STRATIFIED, {"time": "tied", "strata": "x"}, "own baseline hazard"),
        (
            STRATIFIED.assign(entry=FRAME.entry + 9, tied=FRAME.tied + 9),
            {"time": "tied", "entry": "entry", "horizon": 5},
            "nobody enters",
        ),
        (
            STRATIFIED.assign(status=FRAME.cause),
            {"time": "tied", "strata": "site", "positive": "1", "competing": "2"},
            "cannot be used with",
        ),
        (
            split_follow_up(FRAME[["x", "time", "status"]])
            .sort_values(["id", "start"])
            .drop(columns="id")
            .assign(x=lambda frame: np.sin(np.arange(len(frame)))),
            {"time": "time", "entry": "start"},
            "--group",
        ),
    ],
)
def test_an_invalid_layout_raises_an_error(frame, options, message):
    with pytest.raises(InputError, match=message):
        prepare_frame(frame, **options)
