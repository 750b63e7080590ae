"""Reports with `random`. Expected values are lme4's and lmerTest's, from tests/solvers/fixtures/mixed.R."""

import json
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import fitbrief
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.sections.mixed import predict_known_clusters

FIXTURE = json.loads((Path(__file__).parents[1] / "solvers" / "fixtures" / "mixed.json").read_text())
TABLES, FITS = {name: pd.DataFrame(columns) for name, columns in FIXTURE["tables"].items()}, FIXTURE["fits"]
SLEEP = TABLES["sleepstudy"].assign(Subject="person" + TABLES["sleepstudy"].Subject)
SIMULATED = TABLES["simulated"]


def run_report(frame, outcome, **options):
    return fitbrief.report(frame, outcome, **{"bootstraps": 0, "jobs": 1} | options)


def get_finding_codes(report):
    return {finding.code for finding in report.results.findings}


def get_factors(report):
    return [summary["factor"] for summary in report.results.sections["mixed"]["factors"]]


def integrate_risk(eta, variance):
    return stats.norm(eta, np.sqrt(variance)).expect(special.expit)


@pytest.fixture(scope="module")
def sleep_fit():
    """The report of sleepstudy, and its Evidence."""
    captured = []
    section = fitbrief.Section("capture", fitbrief.Result, captured.append)
    report = run_report(SLEEP, "Reaction", random=["Subject"], random_slope=["Days"], sections=[section])
    return report, captured[0]


@pytest.fixture(scope="module")
def logistic_report():
    return run_report(SIMULATED[["a", "x", "event"]], "event", random=["a"], random_slope=["x"])


def test_random_slope_report_matches_lmertest(sleep_fit):
    results, expected = sleep_fit[0].results, FITS["sleepstudy"]
    assert_allclose(results.model.formula.coefficients, expected["estimate"][1:], rtol=1e-6)
    assert_allclose(results.sections["final"]["errors"], expected["se"], rtol=1e-4)
    effect = results.sections["final"]["effects"][0]["size"]
    relative_half_width = stats.t.ppf(0.975, 17) * expected["se"][1] / expected["estimate"][1]
    assert effect["high"] / effect["value"] - 1 == pytest.approx(relative_half_width, rel=1e-3)
    intercept, slope = results.sections["mixed"]["factors"][0]["effects"]
    variances = expected["covariances"]["Subject"]
    assert_allclose([intercept["sd"]["value"], slope["sd"]["value"]], np.sqrt(variances[::3]), rtol=1e-3)
    assert slope["correlation"] == pytest.approx(
        variances[1] / np.sqrt(variances[0] * variances[3]), abs=1e-3
    )
    assert "singular_fit" not in get_finding_codes(sleep_fit[0])


def test_no_output_names_a_cluster(sleep_fit, render_text):
    text = render_text(sleep_fit[0])
    assert "Satterthwaite" in text and "for a new Subject" in text
    assert not any(name in text + sleep_fit[0].results.to_json().decode() for name in set(SLEEP.Subject))


def test_folds_keep_clusters_whole_and_knowing_the_cluster_helps(sleep_fit):
    report, evidence = sleep_fit
    for train, test in evidence.cv_splits.splits:
        assert set(SLEEP.Subject[train]).isdisjoint(SLEEP.Subject[test])
    known_rmse = report.results.sections["mixed"]["known_cluster_metrics"]["rmse"]["value"]
    assert FITS["sleepstudy"]["sigma"] < known_rmse < 0.7 * report.results.model.metrics["rmse"].value


def test_known_cluster_prediction_uses_other_rows_and_not_its_own(sleep_fit):
    evidence = sleep_fit[1]
    changed_data = replace(evidence.data, y=evidence.data.y + 1000 * (evidence.data.row_indices == 0))
    changed = replace(evidence, cohort=replace(evidence.cohort, train=changed_data))
    before, after = (predict_known_clusters(e, e.fitter).predicted for e in (evidence, changed))
    assert_allclose(after[:, 0], before[:, 0])
    assert np.abs(after - before)[:, 1:10].max() > 50


def test_bootstrap_copies_are_separate_clusters(sleep_fit):
    data, fitter = sleep_fit[1].data, sleep_fit[1].fitter
    training_set = TrainingSet(data, data.row_indices, fitter, np.repeat([3, 1], [10, 170]))
    assert fitter.make_training_problem(training_set).terms[0].cluster_count == 20


def test_split_plot_with_six_blocks_matches_lmertest(render_text):
    report = run_report(TABLES["oats"].drop(columns="plot"), "Y", random=["B", "V"])
    tests, expected = report.results.sections["prespecified"]["tests"][:2], FITS["oats"]["anova"]
    assert [factor["columns"] for factor in get_factors(report)] == [["B"], ["B", "V"]]
    assert_allclose([test["statistic"] / test["freedom"] for test in tests], expected["f"], rtol=1e-4)
    assert_allclose([test["denominator_df"] for test in tests], expected["df"], rtol=1e-3)
    assert tests[0]["p_value"] == pytest.approx(expected["p"][0], rel=1e-3)
    assert get_finding_codes(report) & {"few_clusters", "no_signal"} == {"few_clusters"}
    assert "only 6 clusters" in render_text(report)


def test_trials_match_glmer_and_predict_the_mean_over_new_clusters():
    report = run_report(TABLES["cbpp"], "incidence", trials="size", random=["herd"], categorical=["period"])
    expected, variance = FITS["cbpp"], FITS["cbpp"]["covariances"]["herd"]
    assert_allclose(report.results.sections["final"]["errors"], expected["se"], rtol=1e-3)
    predicted = fitbrief.predict(report, pd.DataFrame({"period": ["1", "2"]})).prediction
    risks = [integrate_risk(eta, variance) for eta in np.cumsum(expected["estimate"][:2])]
    assert_allclose(predicted, risks, rtol=1e-3)
    icc = report.results.sections["mixed"]["icc"]["value"]
    assert icc == pytest.approx(variance / (variance + np.pi**2 / 3), rel=1e-3)
    assert "overdispersed_trials" in get_finding_codes(report)


def test_overdispersed_counts_get_a_negative_binomial_and_a_lognormal_mean():
    report = run_report(SIMULATED[["a", "x", "days", "count"]], "count", exposure="days", random=["a"])
    expected = FITS["negative_binomial"]
    assert report.results.data.target.theta == pytest.approx(expected["theta"], rel=0.01)
    predicted = fitbrief.predict(report, pd.DataFrame({"x": [1], "days": [2]})).prediction[0]
    assert predicted == pytest.approx(
        2 * np.exp(sum(expected["estimate"]) + expected["covariances"]["a"] / 2), rel=0.01
    )


def test_calculator_and_stored_report_average_over_random_slopes(logistic_report, open_page, tmp_path):
    directory, formula = logistic_report.write(tmp_path, "html"), logistic_report.results.model.formula
    rows = np.array([[1, -1], [1, 3]])
    variances = np.vecdot(rows @ np.array(formula.random_effects.covariance), rows)
    expected = list(
        map(integrate_risk, rows @ [formula.intercept, *formula.coefficients], variances, strict=True)
    )
    assert_allclose(
        fitbrief.predict(directory, pd.DataFrame({"x": rows[:, 1]})).prediction, expected, rtol=1e-3
    )
    with open_page(directory / "report.html") as page:
        assert_allclose([float(row[0]) for row in page.calculate([["-1"], ["3"]])], expected, rtol=1e-5)


def test_imputation_external_validation_and_diff_keep_the_random_effects(logistic_report, tmp_path):
    frame = SIMULATED[["a", "x", "event"]].assign(z=np.random.default_rng(0).normal(size=300).round(2))
    frame.assign(a=frame.a + 100).to_csv(external_path := tmp_path / "external.csv", index=False)
    incomplete = frame.assign(z=frame.z.mask(frame.index % 9 == 0))
    report = run_report(incomplete, "event", random=["a"], missing="impute", external=str(external_path))
    final = report.results.sections["final"]
    assert final["inference"] == "mixed" and final["imputations"] >= 5
    assert report.results.model.formula.random_effects.covariance[0][0] > 0.3
    assert report.results.data.rows_external == 300
    assert "random_slope" in fitbrief.diff(logistic_report, report).model_dump_json()


def test_crossed_factors_match_lme4():
    report = run_report(SIMULATED[["a", "b", "x", "number"]], "number", random=["a", "b"])
    assert [(f["columns"], f["parent"]) for f in get_factors(report)] == [(["a"], None), (["b"], None)]
    assert_allclose(report.results.sections["final"]["errors"], FITS["crossed"]["se"], rtol=1e-4)


@pytest.mark.parametrize("is_renumbered", [False, True])
def test_nesting_is_read_from_the_values(is_renumbered):
    rng = np.random.default_rng(0)
    pairs = np.repeat([(school, k) for school in range(8) for k in range(5 + school % 2)], 3, axis=0)
    labels = pairs[:, 1] if is_renumbered else pairs @ [10, 1]
    frame = pd.DataFrame({"school": pairs[:, 0], "class": labels, "x": rng.normal(size=len(pairs))})
    names = ["school", "class"] if is_renumbered else ["class", "school"]
    report = run_report(frame.assign(y=frame.x + rng.normal(size=len(pairs))), "y", random=names)
    assert [factor["parent"] for factor in get_factors(report)] == [None, "school"]
    assert report.results.sections["mixed"]["factors"][1]["cluster_count"] == 44
    assert (report.results.data.group, report.results.data.predictors) == ("school", ["x"])


def test_singular_fit_is_named(render_text):
    frame = SLEEP.assign(Reaction=SLEEP.Reaction - SLEEP.groupby("Subject").Reaction.transform("mean"))
    report = run_report(frame, "Reaction", random=["Subject"])
    assert report.results.sections["mixed"]["icc"]["value"] == 0
    assert "The fit for Subject is singular" in render_text(report)


def test_detected_subjects_suggest_a_mixed_model(render_text):
    assert '--random "Subject"' in render_text(run_report(SLEEP, "Reaction", models=["full"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random_slope": ["Days"]}, "random_slope needs random"),
        ({"random": ["Subject"], "models": ["lasso"]}, "random fits the full model alone"),
        ({"random": ["arm"]}, "at least 5 clusters"),
        ({"random": ["row"]}, "more rows than effects"),
        ({"random": ["Subject"], "random_slope": ["arm"]}, "varies within fewer than 5 clusters"),
        ({"random": ["Subject", "alias"]}, "give the same clusters"),
        ({"random": ["Subject"], "keep": ["Subject"]}, "cannot also be a predictor"),
        ({"random": ["Subject"], "group": "Days"}, "would split"),
        ({"random": ["Subject"], "group": False}, "--no-group would split"),
        ({"random": ["Subject"], "validate_by": "Days"}, "--random cannot be used with --validate-by"),
        ({"random": ["Subject"], "kind": "dose"}, "--random cannot be used with an outcome of the kind"),
    ],
)
def test_invalid_random_effects_are_refused(options, message):
    frame = SLEEP.assign(arm=SLEEP.index // 90, row=SLEEP.index, alias=SLEEP.Subject + "a")
    with pytest.raises(fitbrief.InputError, match=message):
        run_report(frame, "Reaction", include=["Days"], **options)


def test_cluster_level_predictors_must_leave_a_variance():
    attributes = np.random.default_rng(0).normal(size=(18, 17)).repeat(10, axis=0)
    with pytest.raises(fitbrief.InputError, match="distinguish all of its 18 clusters"):
        run_report(SLEEP.join(pd.DataFrame(attributes).add_prefix("z")), "Reaction", random=["Subject"])


def test_outcome_must_vary_within_clusters():
    frame = SLEEP.assign(Reaction=SLEEP.groupby("Subject").Reaction.transform("mean"))
    with pytest.raises(fitbrief.InputError, match="never varies within a cluster"):
        run_report(frame, "Reaction", random=["Subject"])


def test_separated_level_gets_a_finite_coefficient(render_text):
    frame = SIMULATED[["a", "event"]].assign(marker=SIMULATED.event * (SIMULATED.b < 3))
    report = run_report(frame, "event", random=["a"], keep=["marker"])
    assert report.results.model.separated and 2 < report.results.model.formula.coefficients[0] < 20
    assert "Firth" not in render_text(report)


def test_six_blocks_get_the_split_plot_analysis(render_text):
    report = run_report(TABLES["oats"], "Y", group="B")
    text = " ".join(render_text(report).split())
    assert [factor["columns"] for factor in get_factors(report)] == [["B"], ["B", "V"]]
    assert "72 rows in 6 clusters by B, also clustered by V;" in text and "It was a mixed model" in text
    assert "one plot of a split-plot design" in text and "as written, and selects none" in text


def test_six_blocks_are_refused_with_a_choice_of_models():
    with pytest.raises(fitbrief.InputError, match='--random "B" fits a mixed model'):
        run_report(TABLES["oats"], "Y", group="B", models=["lasso"])


def test_a_wide_table_is_refused_with_the_flag_that_selects():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(SLEEP), 100))).add_prefix("g")
    with pytest.raises(fitbrief.InputError, match=r"101 coefficients are too many for 180 rows.*--group"):
        run_report(SLEEP.join(noise), "Reaction", random=["Subject"])
