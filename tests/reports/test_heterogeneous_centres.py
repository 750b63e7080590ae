"""Centres that differ in size and in level."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score

from fitbrief.analyses.validation.metrics import estimate_auc
from fitbrief.analyses.validation.prediction_set import PredictionSet


@pytest.fixture(scope="module")
def trial(load_public_table):
    """Two large sites, with risks of 22% and 10%, one of 22 rows and one of three. Each is predicted by the others."""
    frame = load_public_table("medicaldata::indo_rct").astype({"site": str})
    frame = frame[["site", "rx", "risk", "pep", "gender"]].assign(y=1 * (frame.outcome == "1_yes"))
    fits = {
        s: smf.logit("y ~ rx + risk + pep + gender", frame[frame.site != s]).fit(disp=0)
        for s in frame.site.unique()
    }
    return frame.assign(p=pd.concat([fits[site].predict(subset) for site, subset in frame.groupby("site")]))


@pytest.fixture(scope="module")
def report(trial, make_report):
    options = {"prespecified": True, "models": None, "subgroups": ["gender"]}
    return make_report(trial.drop(columns="p"), validate_by="site", **options)


def compute_weighted_auc(frame):
    sites = [subset for _, subset in frame.groupby("site") if subset.y.nunique() == 2]
    return np.average(
        [roc_auc_score(subset.y, subset.p) for subset in sites], weights=[len(subset) for subset in sites]
    )


def test_the_slope_has_an_intercept_for_each_centre(trial, report):
    subset = trial[trial.site != "4_Case"].assign(x=lambda rows: logit(rows.p))
    expected = smf.logit("y ~ x + site", subset).fit(disp=0).params.x
    assert smf.logit("y ~ x", subset).fit(disp=0).params.x < expected / 2
    assert report.results.model.metrics["calibration_slope"].value == pytest.approx(expected, abs=1e-4)


def test_the_auc_its_curve_and_its_subgroups_agree(trial, report):
    sections, expected = report.results.sections, compute_weighted_auc(trial)
    assert roc_auc_score(trial.y, trial.p) < expected - 0.05
    assert report.results.model.metrics["auc"].value == pytest.approx(expected)
    curve = sections["comparison"]["points"]
    assert np.trapezoid(curve["y"], curve["x"]) == pytest.approx(expected, abs=0.015)
    for group in sections["performance"]["subgroups"]["gender"]:
        subset = trial[trial.gender == group["level"]]
        assert group["metrics"]["auc"]["value"] == pytest.approx(compute_weighted_auc(subset))


def test_two_large_centres_can_differ_but_are_not_pooled(report, render_text):
    assert "centres_differ" in [finding.code for finding in report.results.findings]
    assert "random effects" not in render_text(report)


def test_the_aucs_error_is_its_standard_deviation_over_samples():
    rng, folds = np.random.default_rng(0), np.repeat([0, 1, 2], [500, 150, 20])
    replicates = []
    for _ in range(300):
        x = rng.normal(size=len(folds))
        y = 1.0 * (rng.random(len(x)) < expit(x + folds - 1.5))
        predictions = PredictionSet(y, expit(x)[None], np.arange(len(x)), folds[None], has_block_folds=True)
        estimate = estimate_auc(predictions)
        replicates.append(
            (estimate.value, (estimate.high - estimate.low) / 2 / predictions.get_critical_value())
        )
    values, errors = np.transpose(replicates)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)
