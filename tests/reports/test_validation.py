"""External tests, given models, prespecified models, added columns and folds by a column, tested end to end."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fitbrief
from fitbrief.analyses.validation.block_cv import BlockCVStrategy

FULL_MODEL_OPTIONS = {"models": ["full"]}
KINDS = {
    "classification": {},
    "regression": {},
    "survival": {"time": "time", "horizon": 1},
    "count": {"exposure": "years"},
    "ordinal": {},
    "multiclass": {},
}


def simulate_cohort(row_count=400, seed=0, shift=0.0, kind="classification"):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(size=row_count), "b": rng.normal(size=row_count)}).round(3)
    frame["site"] = rng.choice(["east", "north", "south", "west"], row_count)
    linear_predictor = frame.a + 0.7 * frame.b - 0.5 + (shift(frame) if callable(shift) else shift)
    latent = linear_predictor + rng.logistic(size=row_count)
    if kind == "survival":
        event, censoring_time = rng.exponential(np.exp(-linear_predictor)), rng.uniform(0.5, 3, row_count)
        return frame.assign(time=np.minimum(event, censoring_time), y=1 * (event < censoring_time))
    if kind == "count":
        years = rng.uniform(1, 3, row_count)
        return frame.assign(years=years, y=rng.poisson(years * np.exp(linear_predictor)))
    levels = np.digitize(latent, [0] if kind == "classification" else [-1.5, 0.5])
    return frame.assign(y=latent if kind == "regression" else levels)


def get_caution_codes(report):
    return [finding.code for finding in report.results.findings if finding.severity == "caution"]


def save_results(report, directory):
    directory.mkdir()
    (directory / "results.json").write_bytes(report.results.to_json())
    return directory


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_is_cautioned_and_recalibrated_in_a_cohort_at_lower_risk(
    kind, make_report, render_text, tmp_path
):
    other = simulate_cohort(600, 1, -2, kind)
    other.to_csv(tmp_path / "other.csv", index=False)
    options = {
        "kind": kind,
        "prespecified": True,
        "added": "b",
        "validate_by": "site",
        **KINDS[kind],
        **FULL_MODEL_OPTIONS,
    }
    report = make_report(simulate_cohort(kind=kind), external=tmp_path / "other.csv", **options)
    sections = report.results.sections
    assert list(report.results.models) == ["baseline", "full"]
    assert sections["added"]["verdict"] == "useful" and len(sections["centres"]["centres"]) == 4
    assert [test["term"] for test in sections["prespecified"]["tests"]] == ["a", "b", ""]
    assert sections["transfer"]["tests"]["external"]["recalibrated"]["gain"]["low"] > 0
    assert "poorly calibrated in the external file" in render_text(report)

    validation_report = make_report(other, report=save_results(report, tmp_path / "model"))
    assert "poor_calibration" in get_caution_codes(
        validation_report
    ) and "The recalibrated formula" in render_text(validation_report)
    for name, estimate in validation_report.results.model.metrics.items():
        assert estimate.value == approx(report.results.model.external[name].value), name


def test_a_similar_cohort_gets_no_caution_and_values_out_of_range_are_counted(make_report, tmp_path):
    development, other = simulate_cohort(1500), simulate_cohort(800, 1)
    other.loc[:2, "a"] = 6
    other.to_csv(tmp_path / "other.csv", index=False)
    report = make_report(development, drop="site", external=tmp_path / "other.csv", **FULL_MODEL_OPTIONS)
    test = report.results.sections["transfer"]["tests"]["external"]
    assert get_caution_codes(report) == [] and test["recalibrated"] is None
    assert (
        test["cohorts"]["outside"]
        == (
            (other[["a", "b"]] > development.max()[["a", "b"]]).any(axis=1)
            | (other[["a", "b"]] < development.min()[["a", "b"]]).any(axis=1)
        ).sum()
        >= 3
    )


def test_the_recalibrated_formula_is_the_regression_on_the_old_linear_predictor(make_report):
    frame = simulate_cohort(shift=-1)
    report = make_report(frame, intercept=0.5, coefficients={"a": 2, "site=west": 0.3})
    old = 0.5 + 2 * frame.a + 0.3 * (frame.site == "west")
    fit = LogisticRegression(alpha=0, tol=1e-10).fit(old.to_frame("sum"), frame.y)
    formula, slope = report.results.sections["given"]["recalibrated"]["formula"], fit.coef_[0, 0]
    assert [formula["intercept"], *formula["coefficients"]] == approx(
        [fit.intercept_[0] + 0.5 * slope, 2 * slope, 0.3 * slope], abs=1e-4
    )


def test_a_score_is_ranked_and_never_taken_for_a_risk(make_report, render_text):
    frame = simulate_cohort().assign(points=lambda f: (3 * f.a).round(), back=lambda f: expit(-f.a))
    report = make_report(frame, prediction="points")
    assert report.results.model.metrics["auc"].value == approx(roc_auc_score(frame.y, frame.points))
    assert np.isnan(
        report.results.model.metrics["brier"].value
    ) and "From the score to a risk" in render_text(report)
    assert "run the wrong way" in render_text(make_report(frame, prediction="back"))


def test_net_benefit_is_counted_over_the_range_asked_for(make_report):
    frame = simulate_cohort().assign(risk=lambda f: expit(f.a))
    actual = make_report(frame, prediction="risk", thresholds=(0.2, 0.4)).results.sections["given"][
        "assessment"
    ]
    treated = frame.y[frame.risk >= 0.2]
    assert actual["benefit"]["risks"][::98] == [0.2, 0.4]
    assert actual["benefit"]["model"][0] == approx(
        (treated.sum() - (1 - treated).sum() / 4) / len(frame), abs=1e-5
    )


def test_a_stored_report_is_checked_against_a_baseline_month_by_month(make_report, tmp_path):
    save_results(make_report(simulate_cohort(), drop="site", **FULL_MODEL_OPTIONS), tmp_path / "model")
    study = tmp_path / "monthly.toml"
    study.write_text(
        '[data]\npath = "month.csv"\nreport = "model"\n[outcome]\ncolumn = "y"\n'
        '[checks]\nforbid = ["poor_calibration"]\nmax_drop = { auc = 0.1 }\n'
    )
    simulate_cohort(300, 1).to_csv(tmp_path / "month.csv", index=False)
    first = fitbrief.build(study, jobs=1)
    simulate_cohort(300, 2, lambda f: -f.a - 1).to_csv(tmp_path / "month.csv", index=False)
    second = fitbrief.build(study, baseline=first, jobs=1)
    assert [check.passed for check in first.results.presentation.checks] == [None, True]
    assert [check.passed for check in second.results.presentation.checks] == [False, False]


def test_a_prespecified_model_is_given_as_written_even_for_noise(make_report, render_text):
    frame = simulate_cohort(shift=lambda f: -f.a - 0.7 * f.b).assign(a=lambda f: np.exp(f.a))
    report = make_report(frame, prespecified=True, models=None)
    assert report.results.recommended == "full" and list(report.results.models) == ["baseline", "full"]
    assert not report.results.model.formula.get_column_spec("a").log and "no_signal" in get_caution_codes(
        report
    )
    text = render_text(report)
    assert "no selection of terms" in text and "We compared" not in text and "We preferred" not in text


def test_an_added_column_of_noise_is_not_called_useful(make_report):
    frames = (simulate_cohort(150, seed, lambda f: -0.7 * f.b, "regression") for seed in range(8))
    reports = (make_report(frame, drop="site", added="b", **FULL_MODEL_OPTIONS) for frame in frames)
    assert "useful" not in [report.results.sections["added"]["verdict"] for report in reports]


def test_each_centre_is_scored_by_a_model_of_the_others(make_report):
    frame = simulate_cohort(800, shift=lambda f: 1.5 * (f.site == "west"))
    report = make_report(frame, validate_by="site", **FULL_MODEL_OPTIONS)
    west, rest = frame[frame.site == "west"], frame[frame.site != "west"]
    risk = (
        LogisticRegression(alpha=0, tol=1e-10)
        .fit(rest[["a", "b"]], rest.y)
        .predict_proba(west[["a", "b"]])[:, 1]
    )
    actual = report.results.sections["centres"]["centres"][-1]["metrics"]
    assert actual["observed_expected"]["value"] == approx(west.y.mean() / risk.mean(), abs=1e-4)
    assert report.results.data.predictors == ["a", "b"] and "centres_differ" in get_caution_codes(report)


def test_many_small_centres_with_equal_performance_are_not_said_to_differ(make_report):
    frames = (simulate_cohort(500, seed).assign(site=np.arange(500) % 30) for seed in range(3))
    assert [
        code
        for frame in frames
        for code in get_caution_codes(make_report(frame, validate_by="site", **FULL_MODEL_OPTIONS))
    ] == []


def test_a_dose_that_errs_low_on_purpose_is_not_poorly_calibrated(make_report):
    frame = simulate_cohort(600, kind="regression").assign(y=lambda f: 100 + 6 * f.y)
    report = make_report(frame, kind="dose", drop="site")
    mean_calibration = report.results.sections["performance"]["face"]
    assert mean_calibration["predicted"] < mean_calibration["observed"][
        "low"
    ] and "poor_calibration" not in get_caution_codes(report)


def test_by_a_date_only_the_past_trains_and_drift_is_named(make_report):
    days = np.random.default_rng(0).integers(0, 3000, 3000)
    frame = simulate_cohort(3000, shift=lambda f: -2 * f.a * (days / 3000) ** 3)
    frame["seen"] = pd.Timestamp("2010-01-01") + pd.to_timedelta(days, "D")
    assert "drift" in get_caution_codes(make_report(frame, validate_by="seen", **FULL_MODEL_OPTIONS))
    blocks = np.repeat(np.arange(6), 10)
    cv_splits = BlockCVStrategy("seen", blocks, ("",) * 6, True).make_outer_splits(np.arange(60), None, 1, 0)
    assert all(blocks[train].max() < blocks[test].min() for train, test in cv_splits.splits)


def test_a_subject_at_two_centres_never_trains_its_own_test():
    groups = np.r_[np.arange(55), np.arange(5)]
    cv_splits = BlockCVStrategy(
        "site", np.repeat(np.arange(3), 20), ("a", "b", "c"), False
    ).make_outer_splits(groups, None, 1, 0)
    assert not any(np.isin(groups[train], groups[test]).any() for train, test in cv_splits.splits)


def test_sensitivity_that_follows_a_predictor_is_no_finding_but_calibration_by_subgroup_is(make_report):
    frame = simulate_cohort(1200, shift=lambda f: 2.0 * (f.site == "west"))
    used, omitted = (
        make_report(frame, subgroups="site", drop=drop, **FULL_MODEL_OPTIONS) for drop in ([], ["site"])
    )
    assert used.results.sections["performance"]["uneven"] == {"site": []}
    assert "observed_expected" in omitted.results.sections["performance"]["uneven"]["site"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validate_by": "half"}, "at least three"),
        ({"validate_by": "a"}, "too small"),
        ({"validate_by": "y"}, "part of the outcome"),
        ({"added": ["a", "b", "site", "half"]}, "no base model"),
        ({"prespecified": True}, "leave models out"),
        ({"prediction": "site"}, "does not hold numbers"),
        ({"prediction": "a", "holdout": 0.2}, "not refitted"),
        ({"coefficients": {"a": 1}}, "intercept"),
        ({"coefficients": {"site": 1}, "intercept": 0}, "site=LEVEL"),
        ({"thresholds": (0.4, 0.2)}, "lower risk first"),
    ],
)
def test_a_design_that_cannot_work_is_refused(options, message, make_report):
    with pytest.raises(fitbrief.InputError, match=message):
        make_report(simulate_cohort(120).assign(half=lambda f: np.where(f.b > 0, "up", "down")), **options)


def test_validating_a_report_never_overwrites_it(make_report, run_command, tmp_path):
    directory = save_results(make_report(simulate_cohort(), **FULL_MODEL_OPTIONS), tmp_path / "model")
    simulate_cohort(100, 1).to_csv(tmp_path / "new.csv", index=False)
    process = run_command(
        "validate", tmp_path / "new.csv", "--outcome", "y", "--report", directory, "-o", directory
    )
    assert process.returncode == 2 and "overwrite the report" in process.stderr
