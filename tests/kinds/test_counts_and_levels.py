"""End-to-end tests of count, ordinal and multiclass outcomes."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from statsmodels.miscmodels.ordinal_model import OrderedModel

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

COLUMNS = ["x0", "x1"]


def prepare_frame(frame, **options):
    return prepare_cohort(make_study_from_options(None, "y", options), read_table(frame), {})


def add_count_outcome(frame, theta=1e9):
    rng = np.random.default_rng(1)
    years = rng.uniform(0.5, 5, len(frame)).round(1)
    mean = years * np.exp(0.4 * frame.x0) * rng.gamma(theta, 1 / theta, len(frame))
    return frame.assign(years=years, y=rng.poisson(mean))


def bin_outcome(frame, levels):
    return frame.assign(y=np.array(levels)[pd.qcut(frame.y, len(levels), labels=False)])


@pytest.fixture
def table(make_sample):
    return make_sample(300, 2, noise=2)


def test_melanoma_deaths_are_predicted_far_better_with_their_exposure(make_report, load_public_table):
    frame = load_public_table("mlmRev::Mmmec")
    report = make_report(frame, "deaths", exposure="expected")
    assert report.results.model.metrics["mae"].value == pytest.approx(6.8, abs=0.4)  # least squares has 13.5
    predicted, doubled = (fitbrief.predict(report, frame.assign(expected=frame.expected * k)) for k in (1, 2))
    assert_allclose(doubled.prediction, 2 * predicted.prediction)
    assert (predicted.prediction_low % 1 == 0).all()
    assert predicted.prediction_low.min() >= 0


def test_poisson_rates_are_those_of_statsmodels(make_report, table):
    frame = add_count_outcome(table)
    report = make_report(frame, exposure="years", models=["full"])
    reference_fit = sm.Poisson(frame.y, sm.add_constant(frame[COLUMNS]), exposure=frame.years).fit(disp=0)
    assert report.results.data.target.theta is None
    assert_allclose(fitbrief.predict(report, frame).prediction, reference_fit.predict(), rtol=1e-6)
    assert_allclose(report.results.sections["final"]["errors"][:3], reference_fit.bse, rtol=1e-5)


def test_overdispersed_counts_get_the_negative_binomial(make_report, table):
    frame = add_count_outcome(table, theta=2)
    results = make_report(frame, exposure="years", models=["full"]).results
    reference_fit = sm.NegativeBinomial(frame.y, sm.add_constant(frame[COLUMNS]), exposure=frame.years).fit(
        disp=0
    )
    assert_allclose(results.model.formula.coefficients, [*reference_fit.params[COLUMNS], 1], atol=1e-4)
    assert results.sections["frequencies"]["theta"] == pytest.approx(
        1 / reference_fit.params["alpha"], rel=1e-3
    )


def test_an_exposure_is_never_imputed(make_report, table):
    report = make_report(
        frame := add_count_outcome(table), exposure="years", missing="impute", models=["full"]
    )
    assert "years is missing" in fitbrief.predict(report, frame.assign(years=np.nan)).prediction_flag[0]
    assert fitbrief.predict(report, frame.assign(years=np.nan)).prediction.isna().all()


def test_excess_zeros_are_reported(make_report, table):
    poisson_frame = table.assign(y=np.random.default_rng(0).poisson(8 * np.exp(0.2 * table.x0)))
    for frame, is_reported in (
        (poisson_frame, False),
        (poisson_frame.assign(y=poisson_frame.y * (poisson_frame.index % 5 > 0)), True),
    ):
        findings = make_report(frame, kind="count", models=["full"]).results.findings
        assert ("excess_zeros" in [finding.code for finding in findings]) == is_reported


def test_grades_have_the_probabilities_of_statsmodels(make_report, table):
    levels = ["none", "mild", "moderate", "severe"]
    report = make_report(frame := bin_outcome(table, levels), models=["full"])
    reference_fit = OrderedModel(frame.y.map(levels.index), frame[COLUMNS], distr="logit").fit(
        method="newton", disp=0
    )
    predicted = fitbrief.predict(report, frame)
    assert_allclose(
        predicted[[f"probability_{level}" for level in levels]], reference_fit.predict(), atol=1e-5
    )
    assert predicted.prediction.tolist() == [levels[k] for k in reference_fit.predict().argmax(axis=1)]
    assert set(predicted.prediction_low) | set(predicted.prediction_high) <= set(levels)
    assert_allclose(report.results.sections["final"]["errors"][1:], reference_fit.bse[COLUMNS], rtol=1e-3)


def test_classes_have_the_probabilities_and_scores_of_the_libraries(make_report, table, tmp_path):
    (frame := bin_outcome(table, ["oak", "ash", "elm"])).to_csv(tmp_path / "same.csv", index=False)
    report = make_report(frame, models=["full"], external=tmp_path / "same.csv", bootstraps=3)
    levels = report.results.data.target.levels
    y = frame.y.map(levels.index)
    reference_fit = sm.MNLogit(y, sm.add_constant(frame[COLUMNS])).fit(disp=0)
    probabilities, final = reference_fit.predict(), report.results.sections["final"]
    predicted = fitbrief.predict(report, frame)
    assert_allclose(predicted[[f"probability_{level}" for level in levels]], probabilities, atol=1e-6)
    assert_allclose([final["errors"], *final["other_errors"]], reference_fit.bse.T, rtol=1e-5)
    expected = {
        "auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr"),
        "log_loss": metrics.log_loss(y, probabilities),
        "top_two": metrics.top_k_accuracy_score(y, probabilities),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, probabilities.argmax(axis=1)),
    }
    assert {name: report.results.model.external[name].value for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("levels", "kind"),
    [
        (["oak", "ash", "elm"], "multiclass"),
        (["type 1", "type 2", "type 3"], "multiclass"),
        (["low", "medium", "high"], "ordinal"),
        (["stage I", "stage II", "stage III", "stage IV"], "ordinal"),
        (["<10", "10-20", ">20"], "ordinal"),
        ([1, 2, 3, 4, 5], "regression"),
    ],
)
def test_the_kind_follows_from_the_levels(table, levels, kind):
    prepared = prepare_frame(bin_outcome(table, levels))
    assert prepared.settings.kind == kind
    assert kind != "ordinal" or list(prepared.audit.target.levels) == levels


def test_integers_default_to_regression_and_the_report_suggests_another_kind(make_report, table, render_text):
    assert "--kind ordinal" in render_text(make_report(bin_outcome(table, [1, 2, 3, 4, 5])))
    assert "--kind count" in render_text(make_report(add_count_outcome(table)))
    assert "other_kind" not in [
        f.code for f in make_report(table.assign(y=table.y.round() + 50)).results.findings
    ]


@pytest.mark.parametrize(
    ("transform", "options", "message_pattern"),
    [
        (lambda f: f.assign(y=f.y.abs()), {"kind": "count"}, "whole number"),
        (
            lambda f: add_count_outcome(f).assign(years=lambda c: np.log(c.years)),
            {"exposure": "years"},
            "above zero",
        ),
        (lambda f: f.assign(y=(f.index < 3) * 1), {"kind": "count"}, "a count above zero"),
        (lambda f: bin_outcome(f, ["bajo", "medio", "alto"]), {"kind": "ordinal"}, "order .* is not known"),
        (lambda f: f, {"kind": "ordinal"}, "up to 30"),
        (lambda f: f.assign(y=["yew"] * 4 + ["oak", "ash"] * 148), {}, 'Only 4 .* class "yew"'),
        (lambda f: add_count_outcome(f), {"exposure": "years", "kind": "regression"}, "exposure needs"),
    ],
)
def test_an_invalid_outcome_raises_an_error_that_gives_a_remedy(table, transform, options, message_pattern):
    with pytest.raises(fitbrief.InputError, match=message_pattern):
        prepare_frame(transform(table), **options)


def test_a_column_that_determines_all_levels_is_a_leak_but_one_that_separates_one_is_not(table):
    frame = bin_outcome(table.assign(score=table.y), ["low", "medium", "high"])
    frame = frame.assign(code=frame.y.str[0], apart=frame.x1 + 20 * (frame.y == "low"))
    assert prepare_frame(frame).audit.excluded_columns == {"score": "leak", "code": "leak"}


def test_a_rate_of_the_count_is_a_leak(table):
    frame = add_count_outcome(table)
    assert (
        prepare_frame(frame.assign(rate=frame.y / frame.years), exposure="years").audit.predictors == COLUMNS
    )


@pytest.mark.parametrize("kind", ["count", "ordinal", "multiclass"])
def test_a_nonlinear_effect_is_learned(make_report, make_sample, kind):
    frame = make_sample(700, 2)
    frame["y"] = 2 * frame.x0.abs() + np.random.default_rng(2).logistic(size=700) / 2
    report = make_report(bin_outcome(frame, [0, 1, 3, 8]), kind=kind, models=["full", "curved"], bootstraps=3)
    assert report.results.recommended == "curved"
    assert report.results.model.gain.value > 0.25


@pytest.mark.parametrize("kind", ["ordinal", "multiclass"])
def test_in_a_series_the_baseline_follows_the_recent_proportions(make_report, cases_directory, kind):
    frame, rng = pd.read_csv(cases_directory / "random_walks.csv"), np.random.default_rng(0)
    level = np.cos(np.linspace(0, 6 * np.pi, len(frame))) + rng.normal(0, 0.25, len(frame))
    report = make_report(frame.assign(y=pd.qcut(level, 3, labels=False)), kind=kind, models=["full"])
    assert report.results.data.forwards
    assert fitbrief.predict(report, frame, model="baseline").probability_2[0] > 0.6  # a third, in all rows
