"""Reports on matched sets. Expected values are from R's clogit; see solvers/fixtures/matched.R."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.kinds.matched.kind import compute_concordance_contributions
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

EXPECTED = json.loads(
    (Path(__file__).parents[1] / "solvers/fixtures/matched.json").read_text(encoding="utf-8")
)
QUICK_OPTIONS = {"jobs": 1, "bootstraps": 0, "models": ["full"]}


@pytest.fixture(scope="module")
def pairs(cases_directory):
    return pd.read_csv(cases_directory / "matched_pairs.csv")


@pytest.fixture(scope="module")
def report(pairs):
    return fitbrief.report(pairs, "case", prespecified=True, bootstraps=10, jobs=1)


def prepare_pairs(frame, **options):
    study = make_study_from_options(None, "case", {"strata": "matched_set"} | options)
    return prepare_cohort(study, read_table(frame), {})


def test_undeclared_pairs_get_the_conditional_odds_ratio(report):
    assert report.results.kind == "matched"
    assert_allclose(report.results.model.formula.coefficients, EXPECTED["pairs"]["coef"], rtol=1e-6)
    assert_allclose(report.results.sections["final"]["errors"][1:], EXPECTED["pairs"]["se"], rtol=1e-6)
    assert {"matched_sets", "matched_on"} <= {finding.code for finding in report.results.findings}


def test_no_absolute_risk_is_given(report, pairs, render_text, tmp_path):
    stored = fitbrief.load(report.write(tmp_path / "report", "html"))
    text = render_text(stored)
    assert "no absolute risk" in text
    assert not re.search(r"\b(nan|None|inf|nomogram|[Nn]et benefit|too narrow)\b", text)
    assert 'id="calculator"' not in (tmp_path / "report" / "report.html").read_text(encoding="utf-8")
    assert {move.direction for move in fitbrief.diff(stored, report).metrics} == {"same"}
    with pytest.raises(fitbrief.InputError, match=r"fitbrief predict.*no absolute risk"):
        fitbrief.predict(stored, pairs)


def test_external_sets_are_scored_within_sets(pairs, tmp_path):
    external = pairs[pairs.matched_set > 120]
    external.to_csv(tmp_path / "external.csv", index=False)
    training = pairs[pairs.matched_set <= 120]
    results = fitbrief.report(training, "case", external=tmp_path / "external.csv", **QUICK_OPTIONS).results
    differences = (external.exposure * (2 * external.case - 1)).groupby(external.matched_set).sum()
    assert results.model.external["concordance"].value == pytest.approx((np.sign(differences).mean() + 1) / 2)


def test_concordance_counts_the_pairs_within_each_set():
    rng = np.random.default_rng(0)
    y, scores = rng.integers(0, [2, 6], (50, 2)).astype(float), rng.integers(0, 5, 50).astype(float)
    is_pair = (y[:, None, 0] > y[:, 0]) & (y[:, None, 1] == y[:, 1])
    expected = (np.sign(scores[:, None] - scores)[is_pair].mean() + 1) / 2
    y = np.column_stack([y, np.arange(50)])
    assert compute_concordance_contributions(y, scores).mean() == pytest.approx(expected)


def test_splits_keep_sets_whole(pairs):
    cohort = prepare_pairs(pairs.sample(frac=1, random_state=0), holdout=0.2, group=False).cohort
    data = cohort.train
    assert not set(data.y[:, 1]) & set(cohort.tests["holdout"].y[:, 1])
    for train, test in data.cv_strategy.make_outer_splits(data.groups, data.y[:, 0], 1, 0).splits:
        assert not set(data.y[train, 1]) & set(data.y[test, 1])


def test_a_missing_value_is_not_copied_or_imputed_and_drops_its_pair(pairs):
    audit = prepare_pairs(pairs.assign(exposure=pairs.exposure.mask(pairs.index % 8 == 0))).audit
    assert (audit.rows_used, audit.rows_incomplete, audit.imputes) == (300, 100, False)


@pytest.mark.parametrize(("value", "member"), [(0, "case"), (1, "control")])
def test_an_incomplete_set_is_an_error_unless_dropping_is_requested(pairs, value, member):
    frame = pairs.assign(case=pairs.case.mask(pairs.matched_set == 7, value))
    with pytest.raises(
        fitbrief.InputError, match=rf'1 of the 200 sets .* no {member} \("7"\).*--missing drop'
    ):
        prepare_pairs(frame)
    assert prepare_pairs(frame, missing="drop").audit.rows_used == 398


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"missing": "impute"}, "--missing impute"),
        ({"thresholds": (0.1, 0.3)}, "no absolute risk"),
        ({"models": ["boosting"]}, "cannot condition"),
        ({"force": ["age"]}, "matching has removed its effect"),
        ({"drop": ["exposure"]}, "No predictor varies"),
    ],
)
def test_an_option_without_meaning_is_refused_by_name(pairs, options, message):
    with pytest.raises(fitbrief.InputError, match=message):
        prepare_pairs(pairs, **options)


def test_matching_variables_are_no_lost_terms_and_odds_move_by_a_factor(report):
    assert "terms_left_out" not in {finding.code for finding in report.results.findings}
    assert 1 < report.results.sections["stability"]["typical_change"] < 2
