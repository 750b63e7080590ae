"""Every job of a paper on every kind of outcome, and the recalibrated formula in use."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from pytest import approx
from scipy.optimize import minimize
from scipy.special import expit, logit
from scipy.stats import somersd
from sklearn.metrics import log_loss

import fitbrief
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.validation.evaluation import evaluate_predictions
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.table import Table

SURVIVAL_OPTIONS = {"time": "years", "horizon": 1, "positive": "1"}
KINDS = {
    "regression": {},
    "classification": {},
    "dose": {},
    "survival": SURVIVAL_OPTIONS,
    "competing": SURVIVAL_OPTIONS | {"kind": "survival", "competing": "2"},
    "count": {"exposure": "years"},
    "ordinal": {},
    "multiclass": {},
}
CUTPOINTS = (-1.0, 1.0)


def simulate_cohort(kind, row_count=200, seed=0, shift=0.0):
    """Simulate a cohort with the predictions of the true model, except that they omit the intercept `shift`."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.uniform(1, 5, row_count), "b": rng.lognormal(0, 0.7, row_count)}).round(3)
    model_predictor = frame.a + np.log(frame.b) - 3
    true_predictor, years = model_predictor + shift, rng.uniform(1, 3, row_count)
    latent = true_predictor + rng.logistic(size=row_count)
    if "time" in KINDS[kind]:
        event_times = [years, rng.exponential(np.exp(-true_predictor)), rng.exponential(4, row_count)][
            : 2 + (kind == "competing")
        ]
        return frame.assign(
            years=np.min(event_times, 0), y=np.argmin(event_times, 0), p=-np.expm1(-np.exp(model_predictor))
        )
    if kind == "count":
        return frame.assign(
            years=years, y=rng.poisson(years * np.exp(true_predictor)), p=years * np.exp(model_predictor)
        )
    if kind in ("ordinal", "multiclass"):
        probabilities = np.diff(expit(CUTPOINTS - model_predictor.to_numpy()[:, None]), prepend=0, append=1)
        return frame.assign(y=np.digitize(latent, CUTPOINTS)).join(
            pd.DataFrame(probabilities).add_prefix("p_")
        )
    y, p = {
        "regression": (latent, model_predictor),
        "classification": (1 * (latent > 0), expit(model_predictor)),
        "dose": (np.exp(true_predictor + rng.normal(0, 0.1, row_count)), np.exp(model_predictor)),
    }[kind]
    return frame.assign(y=y, p=p)


def get_kind_options(kind):
    return {"kind": kind} | KINDS[kind]


def compute_calibration_error(kind, predicted, frame):
    """Return |mean prediction - mean outcome|. No row is censored before the horizon."""
    if "probability_0" in predicted:
        return abs(predicted.probability_0.mean() - (frame.y == 0).mean())
    y = (frame.y == 1) & (frame.years <= 1) if "time" in KINDS[kind] else frame.y
    return abs(predicted.prediction.mean() - y.mean())


@pytest.mark.parametrize("kind", KINDS)
def test_every_design_at_once_and_then_its_stored_model(kind, make_report, render_text, tmp_path):
    development, other = simulate_cohort(kind, 120), simulate_cohort(kind, seed=1, shift=-1.5)
    development = development.assign(site=np.tile(["east", "north", "west"], 40), n=[1, 1, 1, 2] * 30)
    other.to_csv(tmp_path / "other.csv", index=False)
    design = {"prespecified": True, "added": "b", "validate_by": "site", "weights": "n", "models": None}
    report = make_report(
        development, include=["a", "b"], external=tmp_path / "other.csv", **design, **get_kind_options(kind)
    )
    sections, text = report.results.sections, render_text(report)
    assert report.results.data.rows_training == 150 and "counted as often as n says" in text
    assert [test["term"] for test in sections["prespecified"]["tests"]] == ["a", "b", ""]
    assert sections["added"]["test"]["p_value"] < 0.05 and len(sections["centres"]["centres"]) == 3

    (tmp_path / "results.json").write_bytes(report.results.to_json())
    validation_report = make_report(other, report=tmp_path)
    before, after, same = (
        fitbrief.predict(source, other, model=model)
        for source, model in ((report, None), (report, "recalibrated"), (validation_report, "recalibrated"))
    )
    assert compute_calibration_error(kind, after, other) < compute_calibration_error(kind, before, other) / 5
    pd.testing.assert_frame_equal(after, same, rtol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
def test_a_column_and_the_coefficients_behind_it_are_one_model(kind, make_report, render_text):
    frame = simulate_cohort(kind, shift=-1.5)
    column = make_report(frame, prediction="p", **get_kind_options(kind))
    recalibrated = fitbrief.predict(column, frame, model="recalibrated")
    assert (
        compute_calibration_error(kind, recalibrated, frame) < 0.03
        and (recalibrated.prediction_flag == "").all()
    )
    assert "--model recalibrated" in (text := render_text(column)) and "Items 15 and 22" in text

    published = {"intercept": -3, "coefficients": {"a": 1, "log(b)": 1}} | get_kind_options(kind)
    published |= {"dose": {"power": 0}, "ordinal": {"cutpoints": CUTPOINTS}}.get(kind, {})
    if kind == "multiclass":
        assert column.results.model.metrics["log_loss"].value == approx(
            log_loss(frame.y, frame.filter(like="p_"))
        )
        with pytest.raises(fitbrief.InputError, match="--prediction chance"):
            make_report(frame, **published)
        return
    for name, estimate in make_report(frame, **published).results.model.metrics.items():
        assert estimate.value == approx(column.results.model.metrics[name].value, abs=1e-6), name


def test_the_command_corrects_new_risks_as_a_logistic_regression_would(make_report, run_command, tmp_path):
    frame, new = simulate_cohort("classification", shift=-1.5), pd.DataFrame({"p": [0.05, 0.5, 0.9]})
    (tmp_path / "results.json").write_bytes((report := make_report(frame, prediction="p")).results.to_json())
    new.to_csv(tmp_path / "new.csv", index=False)
    run_command(
        "predict", tmp_path, tmp_path / "new.csv", "--model", "recalibrated", "-o", tmp_path / "out.csv"
    )
    fit = sm.Logit(frame.y, sm.add_constant(logit(frame.p))).fit(disp=0)
    expected = fit.get_prediction(sm.add_constant(logit(new.p))).summary_frame(alpha=0.1)
    actual = pd.read_csv(tmp_path / "out.csv")[["prediction", "prediction_low", "prediction_high"]]
    assert actual.to_numpy() == approx(expected[["predicted", "ci_lower", "ci_upper"]].to_numpy(), abs=1e-4)
    with pytest.raises(fitbrief.InputError, match="risks between 0 and 1"):
        fitbrief.predict(report, new * 100, model="recalibrated")
    with pytest.raises(fitbrief.InputError, match="no recalibrated formula"):
        fitbrief.predict(
            make_report(simulate_cohort("classification"), prediction="p"), new, model="recalibrated"
        )


def test_a_prespecified_dose_keeps_a_useless_column_and_minimises_the_dosing_loss(make_report):
    frame = (
        simulate_cohort("dose").drop(columns="p").assign(coat=np.tile(["grey", "grey", "grey", "roan"], 50))
    )
    formula = make_report(frame, kind="dose", prespecified=True, models=None).results.model.formula
    X = np.column_stack([np.ones(200), np.log(frame[["a", "b"]]), frame.coat == "roan"])

    def compute_loss(beta):
        error = frame.y / np.exp(X @ beta) - 1
        return np.mean(np.where(error < 0, 3, 1) * error**2)

    best = minimize(compute_loss, np.linalg.lstsq(X, np.log(frame.y))[0], tol=1e-10).x
    assert [formula.intercept, *formula.coefficients] == approx(best, abs=1e-3)


def test_the_command_validates_a_dose_as_a_pdf_and_makes_no_card(run_command, read_pdf_text, tmp_path):
    cohort = simulate_cohort("dose", 60)
    cohort.to_csv(tmp_path / "doses.csv", index=False)
    extra_options = ["--outcome", "y", "--kind", "dose", "--prediction", "p", "--jobs", "1"]
    process = run_command("validate", tmp_path / "doses.csv", *extra_options, "-o", tmp_path / "out")
    assert process.returncode == 0, process.stderr
    assert [path.name for path in tmp_path.glob("out/*.pdf")] == ["report.pdf"]
    text = read_pdf_text(tmp_path / "out" / "report.pdf")
    assert "More than 10% too much" in text
    assert f"Of the doses, {(cohort.p > 1.1 * cohort.y).mean():.1%} were more than 10% too high" in text


def test_a_score_for_grades_is_ranked(make_report, render_text):
    frame = simulate_cohort("ordinal").assign(points=lambda f: f.a.round())
    report = make_report(frame, kind="ordinal", prediction="points")
    concordance = (somersd(frame.y, frame.points).statistic + 1) / 2
    assert report.results.model.metrics["c_index"].value == approx(concordance)
    assert np.isnan(report.results.model.metrics["rps"].value) and "no chance of each grade" in render_text(
        report
    )


@pytest.mark.parametrize(
    ("kind", "extra_options", "message"),
    [
        ("multiclass", {"prediction": "a"}, 'chances for each, such as "a_'),
        ("ordinal", {"prediction": "q"}, "add up to 1"),
        ("ordinal", {"coefficients": {"a": 1}, "intercept": 0}, "needs 2 cutpoints"),
        ("classification", {"coefficients": {"a": 1}, "cutpoints": [0]}, "Only grades"),
        ("dose", {"coefficients": {"a": 1}, "intercept": 0}, "power under"),
        ("dose", {"prespecified": True, "models": None, "measurements": ["a"]}, "keeps every predictor"),
        ("regression", {"weights": "a"}, "use --survey-weights in place of --weights"),
    ],
)
def test_a_job_without_a_meaning_says_what_to_do(kind, extra_options, message, make_report):
    with pytest.raises(fitbrief.InputError, match=message):
        make_report(simulate_cohort(kind, 60).assign(q_0=0.5, q_1=0.5, q_2=0.5), kind=kind, **extra_options)


def test_a_few_events_at_high_risk_are_no_net_benefit(make_report):
    frame = pd.DataFrame({"y": [1] * 5 + [1, 0, 0, 0] * 25, "p": [0.95] * 5 + [0.7] * 100})
    actual = make_report(frame, prediction="p", thresholds=(0.8, 0.95)).results.sections["given"][
        "assessment"
    ]
    assert actual["benefit"]["useful"] is None


def test_a_hold_out_seldom_flags_a_correct_model():
    """Half of the rows train, so the model's own error is as large as the test's."""
    kind, rng, alarms = make_kind(Settings(kind="regression")), np.random.default_rng(0), []
    for _ in range(100):
        x = rng.normal(size=(2, 100))
        y = x + 2 * rng.normal(size=x.shape)
        predictions = PredictionSet(y[1], np.polyval(np.polyfit(x[0], y[0], 1), x[1:]), np.arange(100))
        alarms.append(
            bool(
                evaluate_predictions(
                    kind, predictions, None, Table(np.empty((100, 0)), ()), [], (), 100, True
                ).findings
            )
        )
    assert np.mean(alarms) <= 0.05


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in ("dose", "multiclass")])
def test_a_true_slope_stays_near_one_between_centres_of_other_levels(kind, make_report):
    """The sites' levels differ by as much as the predictors explain, and the slope is the same in all."""
    sites = [
        simulate_cohort(kind, row_count, k, shift)
        for k, (row_count, shift) in enumerate([(500, 0.7), (500, -0.7), (12, 0)])
    ]
    frame = pd.concat(
        [site_frame.assign(site=f"s{k}", b=np.log(site_frame.b)) for k, site_frame in enumerate(sites)],
        ignore_index=True,
    )
    report = make_report(
        frame, include=["a", "b"], validate_by="site", models=["full"], **get_kind_options(kind)
    )
    slope = report.results.sections["performance"]["calibration"]["slope"]
    assert 0.6 < slope["low"] < 1 < slope["high"] < 1.6
