"""Missing values: conditional-mean imputation for prediction, and multiple imputation for the coefficients."""

import json
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from statsmodels.duration.hazard_regression import PHReg

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.traits import KIND_NAMES, get_traits
from fitbrief.analyses.design.multivariate_normal import IncompleteNormalModel
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.rubin import pool_estimates
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.full import fit_full_model
from fitbrief.analyses.procedures.multiple_imputation import fit_with_multiple_imputation
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.sections.missing import find_missingness_patterns
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

HERE = Path(__file__).parent
MICE = json.loads((HERE / "mice_answers.json").read_text())


def simulate_incomplete_table(row_count=600, seed=0, auxiliary_effect=0.0):
    """Return (incomplete, complete) frames with y = 2 a + c; 40% of a is missing, and b and the factor f predict it."""
    rng = np.random.default_rng(seed)
    b, c, f = (
        rng.normal(size=row_count),
        rng.normal(size=row_count),
        rng.choice(["p", "q", "r"], row_count, p=[0.5, 0.3, 0.2]),
    )
    a = 0.9 * b + (f == "q") + 0.5 * rng.normal(size=row_count)
    y = 2 * a + c + auxiliary_effect * (b + (f == "q")) + rng.normal(size=row_count)
    complete_frame = pd.DataFrame({"a": a, "b": b, "c": c, "f": f, "y": y}).round(3)
    return complete_frame.assign(a=complete_frame.a.mask(rng.random(row_count) < 0.4)), complete_frame


@pytest.fixture(scope="module")
def report(make_report):
    return make_report(simulate_incomplete_table()[0], models=["full", "forward", "ridge", "curved"])


def get_coefficients(model):
    return dict(zip((f.term for f in model.formula.features), model.formula.coefficients, strict=True))


def test_a_slope_is_unbiased_with_missing_values_beside_a_correlated_column_in_every_model(report):
    assert set(report.results.model.terms) == {"a", "c"}
    for name in ("full", "forward", "ridge", "curved"):
        assert get_coefficients(report.results.models[name])["a"] == pytest.approx(2, abs=0.3), name


@pytest.mark.parametrize(
    ("outcome", "options"), [("number", {}), ("class", {}), ("status", {"time": "time"})]
)
@pytest.mark.max_cv_repeats(1)
def test_pooled_coefficients_and_errors_are_near_those_of_mice(make_report, outcome, options):
    frame = pd.DataFrame(MICE["data"])[["a", "b", "g", outcome, *options]]
    results, expected = make_report(frame, outcome, models=["full"], **options).results, MICE[outcome]
    standardised_difference = (np.array(results.model.formula.coefficients) - expected["slopes"]) / expected[
        "errors"
    ]
    assert np.abs(standardised_difference).max() < 0.35
    assert results.sections["final"]["errors"][1:] == pytest.approx(expected["errors"], rel=0.15)
    effect = next(
        e for e in results.sections["missing"]["effects"] if e["pooled"]["contrast"]["input"] == "g"
    )
    size = effect["complete"]["value"]
    assert (size if outcome == "number" else np.log(size)) == pytest.approx(expected["complete"][2], abs=1e-4)


def test_rubins_rules_and_their_degrees_of_freedom_are_those_of_mice():
    expected = MICE["rubin"]
    estimate, covariance, between = pool_estimates(
        np.reshape(expected["Q"], (-1, 1)), np.reshape(expected["U"], (-1, 1, 1))
    )
    error, df = CoefficientCovariance(
        "classical", covariance, 27, between_imputation=between
    ).compute_standard_error(np.ones(1))
    assert (estimate[0], error**2, df) == pytest.approx((expected["qbar"], expected["t"], expected["df"]))


def test_em_recovers_moments_that_the_known_values_alone_would_miss():
    rng, truth = np.random.default_rng(0), np.array([[4, 1.4, 0], [1.4, 1, 0.3], [0, 0.3, 1]])
    X = rng.multivariate_normal([5, 0, 0], truth, 20_000)
    X[X[:, 1] > 0.3, 0], X[rng.random(len(X)) < 0.2, 2] = np.nan, np.nan
    mean, covariance = IncompleteNormalModel(X).estimate_moments(100)
    assert np.nanmean(X[:, 0]) < 4.3
    assert mean == pytest.approx([5, 0, 0], abs=0.06)
    assert covariance == pytest.approx(truth, abs=0.15)


def test_pooled_intervals_cover_when_missingness_depends_on_the_outcome():
    estimate_coverage = runpy.run_path(HERE.parents[1] / "benchmarks" / "missing_coverage.py")[
        "estimate_coverage"
    ]
    coverages, relative_estimate = estimate_coverage("regression", "normal", 30, 200)
    assert coverages.mean() > 0.87
    assert relative_estimate == pytest.approx(1, abs=0.08)


def test_a_cox_slope_is_not_attenuated(make_report):
    rng = np.random.default_rng(0)
    b, residual = rng.normal(size=(2, 3000))
    a = 0.7 * b + 0.7 * residual
    event, censoring_time = rng.exponential(np.exp(0.5 * b - 1.2 * a)), rng.exponential(2, 3000)
    complete_frame = pd.DataFrame(
        {"a": a, "b": b, "time": np.minimum(event, censoring_time), "y": 1 * (event < censoring_time)}
    )
    frame = complete_frame.assign(a=complete_frame.a.mask(rng.random(3000) < 0.5))
    expected = PHReg(complete_frame.time, complete_frame[["a", "b"]], complete_frame.y).fit().params[0]
    actual = get_coefficients(make_report(frame, time="time", models=["full"]).results.model)["a"]
    assert actual == pytest.approx(expected, rel=0.06)


def test_a_strong_rate_ratio_is_not_attenuated(make_report):
    rng = np.random.default_rng(0)
    b, residual = rng.normal(size=(2, 2000))
    a, weeks = 0.7 * b + 0.7 * residual, rng.uniform(1, 3, 2000)
    counts = rng.negative_binomial(5, 5 / (5 + weeks * np.exp(1.2 * a - 0.5 * b)))
    complete_frame = pd.DataFrame({"a": a, "b": b, "weeks": weeks, "y": counts})
    frame = complete_frame.assign(a=complete_frame.a.mask(rng.random(2000) < 0.2 + 0.5 * (counts > 2)))
    actual = get_coefficients(make_report(frame, exposure="weeks", models=["full"]).results.model)["a"]
    assert actual == pytest.approx(1.2, rel=0.05)  # imputing from the count and its logarithm gives 1.07


def test_predict_uses_other_columns_if_they_are_there_and_needs_none(report):
    (training_frame, _), (new_frame, complete_frame) = (
        simulate_incomplete_table(),
        simulate_incomplete_table(200, seed=1),
    )
    missing_mask, formula = new_frame.a.isna(), report.results.model.formula

    def infer_imputed_values(frame):
        actual = fitbrief.predict(report, frame)
        contribution = (
            actual.prediction - formula.intercept - get_coefficients(report.results.model)["c"] * frame.c
        )[missing_mask]
        return contribution / get_coefficients(report.results.model)["a"], set(
            actual.prediction_flag[missing_mask & (frame.c.abs() < 2)]
        )

    a, flags = infer_imputed_values(new_frame.drop(columns="y"))
    fit = sm.formula.ols("a ~ b + I(f == 'q')", training_frame).fit()
    assert a.to_numpy() == pytest.approx(
        fit.predict(complete_frame[missing_mask]).clip(a.min(), a.max()), abs=0.08
    )
    assert flags == {"Caution: a is missing, and was estimated from the other values"}
    for other in (new_frame[["a", "b", "c"]], new_frame.assign(f=None)):
        assert np.corrcoef(infer_imputed_values(other)[0], complete_frame.b[missing_mask])[0, 1] > 0.99
    for other in (new_frame[["a", "c"]], new_frame.assign(b="see notes").drop(columns="f")):
        a, flags = infer_imputed_values(other)
        assert a.to_numpy() == pytest.approx(training_frame.a.median())
        assert "was taken as" in flags.pop()


def test_the_calculator_imputes_a_missing_value_as_predict_does(make_report, open_page, tmp_path):
    frame = simulate_incomplete_table(auxiliary_effect=1)[0].assign(b=lambda f: np.exp(f.b).round(4))
    report = make_report(frame, models=["full"])
    assert report.results.model.formula.get_column_spec("b").log
    new_frame = frame[:40].drop(columns="y")
    new_frame = new_frame.mask(np.random.default_rng(0).random(new_frame.shape) < [0, 0.3, 0, 0.3])
    with open_page(report.write(tmp_path / "report", "html") / "report.html") as page:
        displayed = page.calculate(new_frame.astype(object).fillna("").astype(str).to_numpy().tolist())
    assert [float(row[0]) for row in displayed] == pytest.approx(
        fitbrief.predict(report, new_frame).prediction.tolist()
    )


@pytest.mark.parametrize("kind", [kind for kind in KIND_NAMES if kind != "matched"])
@pytest.mark.max_cv_repeats(1)
def test_every_kind_is_pooled_and_no_dose_uses_an_imputed_value(make_report, kind):
    frame, rng = simulate_incomplete_table(300)[0], np.random.default_rng(0)
    columns, options = runpy.run_path(HERE.parent / "kinds" / "outcomes" / f"{kind}.py")["simulate_outcome"](
        frame.y / 2, rng
    )
    report = make_report(frame.assign(**columns), kind=kind, models=["full"], force=["a"], **options)
    section = report.results.sections["missing"]
    assert section["imputations"] == report.results.sections["final"]["imputations"] >= 20
    assert section["complete"] == frame.a.count()
    refused = fitbrief.predict(report, frame.assign(**columns)).prediction.isna()
    assert refused.tolist() == (frame.a.isna() & get_traits(kind).is_hand_calculable).tolist()


def test_the_pages_say_what_happens_to_a_missing_value_and_only_if_there_is_one(
    report, make_report, render_text
):
    text = render_text(report)
    assert "A missing number is estimated from related values in its row" in text
    assert "Estimated from b and f" in text
    assert "Rubin" in text
    complete_report = make_report(simulate_incomplete_table()[1])
    assert not complete_report.results.model.formula.imputers
    assert "Missing values" not in render_text(complete_report)


def test_a_penalised_model_makes_no_claim_of_pooling(make_report, render_text):
    text = render_text(make_report(simulate_incomplete_table()[0], models=["ridge"]))
    assert "filled in once" in text
    assert "Rubin" not in text


@pytest.mark.parametrize("seed", range(20))
def test_no_pattern_of_one_or_two_subjects_is_shown_or_left_over(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(rng.integers(3, 16)), 3)
    missing_mask = (rng.random((len(groups), 3)) < [0.9, 0.3, 0.1])[groups]
    listed_patterns = find_missingness_patterns("abc", missing_mask, groups)
    for pattern in listed_patterns:
        assert pattern.rows == (missing_mask == np.isin(list("abc"), pattern.columns)).all(axis=1).sum() >= 9
    assert not 0 < len(groups) - sum(pattern.rows for pattern in listed_patterns) < 9


def test_no_stored_correlation_rests_on_a_few_people(make_report):
    frame = simulate_incomplete_table()[0]
    outlier_indices = frame.a.nlargest(2).index
    frame.loc[outlier_indices, "a"] += 5
    frame["rare"] = 1.0 * (frame.index.isin(outlier_indices) | frame.a.isna() & (frame.c > 1))
    assert (
        "rare"
        not in make_report(frame, as_typed=["a"])
        .results.models["full"]
        .formula.get_column_spec("a")
        .fill.columns
    )


@pytest.mark.max_cv_repeats(1)
def test_a_table_without_a_complete_row_still_gives_a_sound_full_model(make_report, make_sample):
    frame = make_sample(row_count=120, column_count=24, noise=2)
    frame = frame.mask((np.random.default_rng(1).random(frame.shape) < 0.25) & (frame.columns != "y"))
    results = make_report(frame, models=["full"], seed=1).results
    assert np.abs(results.models["full"].formula.coefficients[2:]).max() < 0.8


def test_a_total_beside_its_parts_is_left_out_though_missing_values_hide_the_identity(make_report):
    frame, complete_frame = simulate_incomplete_table()
    model = make_report(
        frame.assign(total=complete_frame.a + complete_frame.c), models=["full"]
    ).results.models["full"]
    assert "total" not in model.terms
    assert get_coefficients(model)["a"] == pytest.approx(2, abs=0.2)


def test_imputation_uses_neither_the_outcome_nor_the_other_rows():
    def fit_formula(frame):
        prepared = prepare_cohort(make_study_from_options(None, "y", {}), read_table(frame), {})
        return fit_with_multiple_imputation(
            TrainingSet(prepared.cohort.train, np.arange(400), make_kind(prepared.settings).fitter),
            fit_full_model,
        ).formula

    frame, other = simulate_incomplete_table()[0], simulate_incomplete_table(seed=1)[0]
    formula = fit_formula(frame)
    assert formula.get_column_spec("a").fill
    assert fit_formula(pd.concat([frame[:400], other[400:]])) == formula
    assert fit_formula(frame.assign(y=other.y)).imputers == formula.imputers
