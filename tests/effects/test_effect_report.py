"""The effect report's sentences, refusals, missing values, observational checks, diffs and checks."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.stats.multitest import multipletests

import fitbrief
from fitbrief.analyses.core.records import Estimate
from fitbrief.analyses.effects.confounding import compute_e_values
from fitbrief.analyses.effects.subgroups import compute_holm_p_values
from fitbrief.data.errors import InputError
from fitbrief.reports.builds.diff_text import format_changes


@pytest.fixture(scope="module")
def cohort():
    """A cohort in which age confounds a treatment that raises `y` by 1."""
    rng = np.random.default_rng(0)
    age = rng.normal(size=600)
    treated = 1 * (rng.random(600) < expit(age))
    return pd.DataFrame({"age": age, "treated": treated, "noise": rng.integers(2, size=600)}).assign(
        y=treated + 2 * age + rng.normal(size=600), event=1 * (rng.random(600) < expit(age - 1))
    )


@pytest.fixture(scope="module")
def trial_table(load_public_table):
    return load_public_table("medicaldata::indo_rct")


def estimate_effect(table, outcome="y", **options):
    return fitbrief.report(table, outcome, **{"effect": "treated", "jobs": 1} | options)


def list_codes(report):
    return [finding.code for finding in report.results.findings]


def test_a_trial_is_stated_as_published(trial_table, render_text):
    report = estimate_effect(trial_table, "outcome", effect="rx", randomised=True)
    (contrast,) = report.results["effect"]["contrasts"]
    assert (contrast["level"], contrast["reference"], contrast["adjusted"]) == (
        "1_indomethacin",
        "0_placebo",
        {},
    )
    assert (
        "lowered the risk of outcome = 1_yes by 7.8 percentage points (95% interval 2.5 to 13.1)"
        in report.summary()
    )
    assert "one event fewer for every 13" in report.summary()
    assert "CONSORT" in render_text(report)


def test_an_observational_report_has_no_causal_verbs(cohort, render_text):
    text = render_text(estimate_effect(cohort, adjust=["age"]))
    assert "STROBE" in text
    assert not any(phrase in text for phrase in ("raised", "lowered", "The effect of", "to treat"))


def test_a_wide_interval_is_called_uncertain(cohort):
    summary = estimate_effect(cohort, "event", effect="noise", randomised=True).summary()
    assert summary.startswith("It is uncertain")
    assert "does not show that there is none" in summary


def test_imputation_removes_confounding_that_complete_rows_would(cohort):
    incomplete = cohort.assign(age=cohort.age.mask((cohort.y > 1) & (cohort.noise == 1)))
    result = estimate_effect(incomplete, adjust=["age"]).results.effect
    (contrast,) = result.contrasts
    assert result.imputations >= 20
    assert contrast.adjusted["mean_difference"].low < 1 < contrast.adjusted["mean_difference"].high
    assert contrast.crude["mean_difference"].low > 2


def test_the_flow_accounts_for_every_row(cohort):
    table = cohort.assign(
        treated=cohort.treated.mask(cohort.index < 40), y=cohort.y.mask(cohort.index % 10 == 0)
    )
    results = estimate_effect(table).results
    groups = results.effect.groups
    assert (results.effect.rows_without_exposure, results.data.rows_without_outcome) == (40, 56)
    assert [g.rows for g in groups] == table.dropna().treated.value_counts().sort_index().tolist()
    assert all(g.rows_eligible == g.rows + g.rows_without_outcome for g in groups)
    assert "effect_rows_lost" in [finding.code for finding in results.findings]


def test_a_group_without_events_gets_firths_interval(cohort, render_text):
    table = cohort.assign(event=cohort.event * (1 - cohort.treated))
    report = estimate_effect(table, "event", randomised=True)
    cells = pd.crosstab(table.treated, table.event).to_numpy() + 0.5
    ratio = report.results.effect.contrasts[0].crude["odds_ratio"]
    assert ratio.value == pytest.approx(cells[0, 0] * cells[1, 1] / cells[0, 1] / cells[1, 0], rel=1e-4)
    assert np.log(ratio.high / ratio.value) == pytest.approx(1.96 * np.sqrt((1 / cells).sum()), rel=0.01)
    assert "effect_sparse" in list_codes(report)
    assert "the fit used Firth’s method" in render_text(report)


def test_poor_overlap_is_a_caution(cohort):
    assert "poor_overlap" not in list_codes(estimate_effect(cohort, adjust=["age"]))
    table = cohort.assign(treated=1 * (cohort.age + 0.6 * cohort.noise > 0.3))
    assert "poor_overlap" in list_codes(estimate_effect(table, adjust=["age"]))


def test_a_step_scales_the_slope_and_curvature_is_found(cohort):
    report = estimate_effect(cohort, effect="age", step="age=0.5")
    slope = np.polyfit(cohort.age, cohort.y, 1)[0]
    assert report.results.effect.contrasts[0].crude["mean_difference"].value == pytest.approx(slope / 2)
    assert "effect_curved" not in list_codes(report)
    assert "effect_curved" in list_codes(
        estimate_effect(cohort.assign(y=cohort.y + cohort.age**2), effect="age")
    )


def test_a_step_sets_the_increment_in_a_prediction_report(cohort, make_report):
    results = make_report(cohort[["age", "y"]], models=["full"], step={"age": 2}).results
    (effect,) = results.sections["final"]["effects"]
    assert effect["size"]["value"] == pytest.approx(2 * np.polyfit(cohort.age, cohort.y, 1)[0])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"treated": 1}, {}, "nothing to compare"),
        ({"copy": lambda t: 3 - t.treated}, {"adjust": ["copy"]}, "determined by the --adjust columns"),
        ({"y": lambda t: t.event * (1 - t.treated)}, {"kind": "count"}, "no events"),
        ({}, {"adjust": ["treated"]}, "is the exposure"),
        ({}, {"reference": "2"}, "level"),
        ({}, {"holdout": 0.2}, "cannot be used with --holdout"),
        ({}, {"splines": ["age"]}, "not in the adjustment set"),
        ({}, {"step": "treated=2"}, "remove --step"),
        ({}, {"effect": None, "adjust": ["age"]}, "need effect"),
    ],
)
def test_an_unanswerable_question_is_refused(cohort, changes, options, message):
    with pytest.raises(InputError, match=message):
        estimate_effect(cohort.assign(**changes), **options)


@pytest.mark.parametrize(
    ("options", "flag"),
    [({"entry": "entry_age"}, "--entry"), ({}, "--entry"), ({"strata": "ward"}, "--strata")],
)
def test_a_horizon_that_would_give_no_risks_is_refused(cases_directory, options, flag):
    frame = pd.read_csv(cases_directory / "delayed_entry.csv").assign(ward=lambda t: t.index % 2)
    with pytest.raises(InputError, match=f"--effect with --horizon cannot be used with {flag}"):
        estimate_effect(frame, "died", effect="smoker", time="exit_age", horizon=60, **options)


def test_diffs_and_checks_follow_the_effect(cohort, tmp_path):
    checks = {"floor": {"mean_difference_low": 2}}
    for name, adjust in (("old", []), ("new", ["age"])):
        report = estimate_effect(cohort, adjust=adjust, checks=checks)
        assert report.results.presentation.checks[0].passed is (name == "old")
        (tmp_path / f"{name}.json").write_bytes(report.results.to_json())
    assert "The lower limit of the mean difference is" in " ".join(report.html().split())
    paths = tmp_path / "old.json", tmp_path / "new.json"
    (change,) = json.loads(format_changes(*paths, "json"))["metrics"]
    assert (change["metric"], change["direction"], change["beyond_uncertainty"]) == (
        "mean_difference",
        "lower",
        True,
    )
    assert "Mean difference: from 2." in format_changes(*paths, "text")


def test_e_values_match_the_published_example():
    """VanderWeele and Ding (2017): a risk ratio of 3.9 (1.8 to 8.7) has the E-values 7.26 and 3.0."""
    measures = {"risk_ratio": Estimate(value=3.9, low=1.8, high=8.7)}
    assert compute_e_values(measures, 1) == pytest.approx((7.26, 3.0), abs=0.005)


def test_holms_correction_matches_statsmodels():
    p_values = np.array([0.04, np.nan, 0.01, 0.03, 0.6])
    assert compute_holm_p_values(p_values)[[0, 2, 3, 4]] == pytest.approx(
        multipletests(p_values[[0, 2, 3, 4]], method="holm")[1]
    )


def test_a_missing_code_in_the_exposure_is_not_imputed(cohort):
    table = cohort.assign(age=(cohort.age * 10 + 50).round().mask(cohort.index < 60, 999))
    results = estimate_effect(table, effect="age", step="age=1", missing="impute").results
    slope = np.polyfit(table.age[60:], table.y[60:], 1)[0]
    assert results.data.rows_used == 540
    assert results.effect.contrasts[0].crude["mean_difference"].value == pytest.approx(slope)
