"""End-to-end tests of survival outcomes. The likelihood and the metrics are compared with R in tests/solvers/."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import CumIncidenceRight

import fitbrief
from fitbrief.analyses import forward_path, penalty_cv
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.kinds.survival.hazards import estimate_baseline_profile
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

STUDY = """
[data]
path = "rotterdam.csv"
external = "gbsg.csv"
[outcome]
column = "event"
time = "years"
horizon = 5
[predictors]
knots = { nodes = [0, 1, 9] }
caps = { nodes = 19 }
[columns]
size = { reference = "<=20" }
years = { unit = "years" }
[analysis]
models = ["full"]
bootstraps = 0
"""


def simulate_follow_up(row_count=300, seed=0, competing_rate=0.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 2)).round(3)
    times = [
        rng.uniform(10, 60, row_count),
        rng.exponential(30 * np.exp(-0.8 * x[:, 0])),
        rng.exponential(np.exp(-0.8 * x[:, 1]) / (competing_rate or 1e-9)),
    ]
    months, status = np.min(times, axis=0).round(2) + 0.01, np.argmin(times, axis=0)
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "months": months, "y": status})


def prepare_frame(frame, outcome="y", **options):
    return prepare_cohort(
        make_study_from_options(None, outcome, {"time": "months"} | options), read_table(frame), {}
    )


def test_a_study_file_gives_the_figures_of_mclernon_and_others(load_public_table, tmp_path):
    def write_cohort(name, size, nodes, grade, days, event):
        years = days / 365.25
        columns = {"size": size, "nodes": nodes, "grade3": (grade == 3) * 1, "years": np.minimum(years, 5)}
        pd.DataFrame(columns | {"event": (event & (years <= 5)) * 1}).to_csv(tmp_path / name, index=False)

    rotterdam, gbsg = load_public_table("survival::rotterdam"), load_public_table("survival::gbsg")
    days = rotterdam.rtime.where((rotterdam.recur == 1) | (rotterdam.death == 0), rotterdam.dtime)
    write_cohort(
        "rotterdam.csv",
        rotterdam["size"],
        rotterdam.nodes,
        rotterdam.grade,
        days,
        (rotterdam.recur | rotterdam.death) == 1,
    )
    size = np.array(["<=20", "20-50", ">50"])[np.searchsorted([20, 50], gbsg["size"])]
    write_cohort("gbsg.csv", size, gbsg.nodes, gbsg.grade, gbsg.rfstime, gbsg.status == 1)
    (tmp_path / "study.toml").write_text(STUDY)
    report = fitbrief.build(tmp_path / "study.toml", jobs=1)

    results, model = report.results, report.results.models["full"]
    assert (results.sections["follow_up"]["events"], results.data.rows_training) == (1275, 2982)
    assert_allclose(
        model.formula.coefficients, [0.341842, 0.573555, 0.303965, -0.811167, 0.361710], atol=1e-6
    )
    estimates = {name: [e.value, e.low, e.high] for name, e in model.external.items()}
    assert_allclose([estimates["c_index"][0], estimates["uno_c"][0]], [0.652401, 0.635371], atol=1e-6)
    assert_allclose(estimates["observed_expected"], [1.017, 0.906, 1.143], atol=1e-3)
    assert_allclose(estimates["calibration_slope"], [1.056, 0.816, 1.297], atol=1e-3)
    assert_allclose(estimates["auc"], [0.68, 0.62, 0.73], atol=0.007)
    assert_allclose([estimates["brier"][0], estimates["scaled_brier"][0]], [0.22, 0.10], atol=0.005)
    assert fitbrief.predict(report, tmp_path / "gbsg.csv").prediction.mean() == pytest.approx(
        0.499666, abs=1e-6
    )


def test_hazard_ratios_and_their_errors_are_those_of_statsmodels(make_report):
    frame = simulate_follow_up()
    results = make_report(frame, time="months", models=["full"]).results
    reference_fit = PHReg(frame.months, frame[["a", "b"]], frame.y, ties="efron").fit()
    assert_allclose(results.model.formula.coefficients, reference_fit.params, rtol=1e-6)
    assert_allclose(results.sections["final"]["errors"][1:], reference_fit.bse, rtol=1e-3)


def test_with_competing_events_the_risk_is_the_cumulative_incidence(make_report):
    frame = simulate_follow_up(3000, competing_rate=0.04)
    report = make_report(frame, time="months", positive=1, competing=2, horizon=24, models=["full"])
    event_hazard, competing_hazard = np.exp(0.8 * frame.a) / 30, np.exp(0.8 * frame.b) * 0.04
    true_risk = (
        event_hazard / (event_hazard + competing_hazard) * -np.expm1(-24 * (event_hazard + competing_hazard))
    )
    assert np.abs(fitbrief.predict(report, frame).prediction - true_risk).mean() < 0.02
    reference_fit = CumIncidenceRight(frame.months, frame.y)
    overall = reference_fit.cinc[0][reference_fit.times <= 24][-1]
    assert report.results.sections["follow_up"]["overall"]["observed"]["value"] == pytest.approx(overall)
    assert fitbrief.predict(report, frame, model="baseline").prediction[0] == pytest.approx(overall, abs=2e-3)


def test_the_benchmark_model_gains_nothing_from_predicting_early_censoring(make_report):
    rng = np.random.default_rng(0)
    entry_time, event = rng.uniform(0, 55, 1500), rng.exponential(40, 1500)
    frame = pd.DataFrame(
        {
            "joined": entry_time,
            "months": np.minimum(event, 60 - entry_time),
            "y": (event < 60 - entry_time) * 1,
        }
    )
    results = make_report(frame, time="months", horizon=36, models=["full", "boosting"]).results
    assert results.models["boosting"].gain.value < 0.02


@pytest.mark.parametrize(
    ("name", "levels", "event"),
    [
        ("status", (1, 2), "2"),
        ("censored", (1, 0), "0"),
        ("cens", (0, 1), "1"),
        ("censor", (1, 0), "0"),
        ("state", ("alive", "dead"), "dead"),
        ("state", ("censored", "relapse"), "relapse"),
        ("stan", ("żyje", "zgon"), "zgon"),
    ],
)
def test_the_event_is_found_however_it_is_coded(name, levels, event):
    frame = simulate_follow_up()
    frame[name] = np.array(levels)[frame.pop("y")]
    assert prepare_frame(frame, name).audit.events == (event,)


@pytest.mark.parametrize(("name", "scale", "horizon"), [("months", 1, 24), ("days", 30, 730), ("t", 1, 30)])
def test_the_horizon_is_a_round_time_in_the_columns_units(name, scale, horizon):
    frame = simulate_follow_up()
    frame[name] = frame.pop("months") * scale
    assert prepare_frame(frame, time=name).audit.target.horizon == horizon


@pytest.mark.parametrize(
    ("transform", "options", "message_pattern"),
    [
        (lambda f: f.assign(months=f.months - 3), {}, "cannot be negative"),
        (lambda f: f, {"horizon": 500}, "earlier --horizon"),
        (lambda f: f, {"horizon": 0.02}, "the event by the --horizon"),
        (lambda f: f.assign(y=f.index % 3), {}, "--competing LEVEL"),
        (lambda f: f, {"positive": 1, "competing": 1}, "both the event and a competing"),
        (lambda f: f.assign(y=f.a), {}, "it is no status"),
        (lambda f: f, {"force": "months"}, "cannot also be"),
        (lambda f: f.drop(columns="months"), {"time": None, "kind": "survival"}, "--time"),
    ],
)
def test_an_invalid_outcome_raises_an_error_that_gives_a_remedy(transform, options, message_pattern):
    with pytest.raises(fitbrief.InputError, match=message_pattern):
        prepare_frame(transform(simulate_follow_up()), **options)


def test_columns_derived_from_follow_up_are_excluded():
    frame = simulate_follow_up()
    frame = frame.assign(
        weeks=frame.months * 4.35,
        dead=frame.y.map({0: "no", 1: "yes"}),
        at_one_year=frame.a.where(frame.months > 12) ** 2,
    )
    assert prepare_frame(frame).audit.predictors == ["a", "b"]


def test_a_stored_baseline_does_not_disclose_an_isolated_event_time():
    def estimate_baseline(isolated_time):
        time = np.r_[1, 2, 3, isolated_time, 90, 91, 92, [100] * 50]
        return estimate_baseline_profile(
            SurvivalOutcome.from_fields(time, np.arange(57) < 7), np.zeros(57), 100
        )

    assert estimate_baseline(40.0) == estimate_baseline(60.0)


def test_the_public_solvers_take_cox_and_poisson():
    frame = simulate_follow_up()
    X, y = frame[["b", "a"]].to_numpy(), frame[["months", "y"]].to_numpy()
    path = forward_path(X, y, family="cox")
    reference_fit = PHReg(frame.months, X, frame.y, ties="efron").fit()
    assert (path.terms, path.loglik[-1]) == ([1, 0], pytest.approx(reference_fit.llf))
    assert_allclose(
        penalty_cv(X, y, family="cox", penalties=[1e-8]).coefficients[0], reference_fit.params, atol=1e-4
    )
    counts = np.random.default_rng(0).poisson(np.exp(1 + 0.5 * X[:, 1]))
    assert_allclose(forward_path(X, counts, family="poisson").coefficients[1], [0, 0.5], atol=0.07)
    assert penalty_cv(X, counts, family="poisson").coefficients.shape == (100, 2)
