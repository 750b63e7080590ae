import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsRegressor

from fitbrief.analyses.procedures import training

ALL_MODELS_OPTIONS = {"models": None, "bootstraps": 10}


def remove_keys(value, keys):
    if isinstance(value, dict):
        return {key: remove_keys(element, keys) for key, element in value.items() if key not in keys}
    return [remove_keys(element, keys) for element in value] if isinstance(value, list) else value


@pytest.mark.parametrize("kind", ["regression", "classification", "dose"])
@pytest.mark.max_cv_repeats(1)
def test_the_hold_outs_outcomes_change_nothing_but_its_scores(make_sample, make_report, kind):
    frame = make_sample(binary=kind == "classification").assign(x2=lambda f: f.x2.where(f.index % 9 > 0))
    frame["y"] += 20 * (kind == "dose")
    holdout_indices = train_test_split(frame.index, test_size=0.2, random_state=0)[1]
    changed = frame.copy()
    changed.loc[holdout_indices, "y"] = (
        1 - frame.y[holdout_indices] if kind == "classification" else 2 * frame.y[holdout_indices]
    )
    first, second = (
        json.loads(make_report(f, kind=kind, holdout=0.2, **ALL_MODELS_OPTIONS).results.to_json())
        for f in (frame, changed)
    )
    for results in (first, second):
        results["findings"] = [f for f in results["findings"] if f["evidence"].get("source") != "holdout"]
    scores = {"holdout", "transfer", "sha256"}
    assert remove_keys(first, scores) == remove_keys(second, scores)
    assert (
        first["models"][first["recommended"]]["holdout"] != second["models"][first["recommended"]]["holdout"]
    )


@pytest.mark.max_cv_repeats(2)
def test_a_thousand_noise_predictors_find_nothing(make_sample, make_report):
    frame = make_sample(100, 1000).assign(y=np.random.default_rng(5).normal(size=100))
    report = make_report(frame, **ALL_MODELS_OPTIONS)
    assert (report.results.recommended, report.results.findings[0].code) == ("baseline", "no_signal")
    assert report.summary().startswith("The analysis found nothing")


def test_screening_happens_inside_the_folds(make_sample, make_report, monkeypatch):
    monkeypatch.setattr(training, "SCREENING_THRESHOLD", 100)
    monkeypatch.setattr(training, "SCREENED_COLUMN_COUNT", 20)
    frame = make_sample(80, 2000, noise=0.5)
    noise = make_report(frame.assign(y=np.random.default_rng(5).normal(size=80)), models=["ridge"]).results
    assert noise.models["ridge"].metrics["r2"].value < 0.1  # screening on all rows gives about 0.6
    assert make_report(frame, models=["lasso"]).results.model.terms[:2] == ["x0", "x1"]


@pytest.mark.max_cv_repeats(2)
def test_an_outcome_that_only_identity_predicts_is_no_signal(make_report):
    rng = np.random.default_rng(0)
    subject_indices = np.repeat(np.arange(30), 6)
    frame = pd.DataFrame(
        rng.normal(size=(30, 25))[subject_indices] + rng.normal(0, 0.05, (180, 25))
    ).add_prefix("x")
    frame = frame.assign(y=rng.normal(size=30)[subject_indices], patient=[f"P{k}" for k in subject_indices])
    options = {"models": ["ridge", "lasso"]}
    for grouping in ({"group": "patient"}, {}):
        assert make_report(frame, **grouping, **options).results.findings[0].code == "no_signal"
    assert make_report(frame, group=False, **options).results.recommended != "baseline"


def test_any_estimator_joins_on_the_same_folds_and_is_never_recommended(make_sample, make_report):
    frame = make_sample(300, 2).assign(y=lambda f: f.y + 3 * f.x0**2)
    results = make_report(frame, estimators={"ols": LinearRegression(), "knn": KNeighborsRegressor()}).results
    rmse = {name: model.metrics["rmse"].value for name, model in results.models.items()}
    assert rmse["ols"] == pytest.approx(rmse["full"])
    assert rmse["knn"] < rmse["full"]
    assert results.recommended not in ("knn", "ols")


def test_boosting_far_better_is_given_both_possible_causes(make_sample, make_report, render_text):
    report = make_report(make_sample(400, 2).assign(y=lambda f: f.y + f.x0**2), models=["full", "boosting"])
    assert report.results.recommended == "full"
    assert "a real pattern" in render_text(report)
    assert "assay batches" in render_text(report)


def test_external_rows_are_scored_by_the_final_model(make_sample, make_report, render_text, tmp_path):
    frame, other = make_sample(), make_sample(80, seed=1).assign(y=lambda f: f.y + 3)
    other.iloc[:, ::-1].to_csv(tmp_path / "other.csv", index=False)
    report = make_report(frame, models=["full"], external=tmp_path / "other.csv")
    X = list(frame.columns[:-1])
    expected = np.abs(LinearRegression().fit(frame[X], frame.y).predict(other[X]) - other.y).mean()
    assert report.results.model.external["mae"].value == pytest.approx(expected)
    assert "clearly worse there" in render_text(report)


@pytest.mark.max_cv_repeats(1)
def test_few_incomplete_rows_are_dropped_and_many_imputed(make_sample, make_report):
    dropped_audit, imputed_audit = (
        make_report(make_sample().assign(x1=lambda f, n=n: f.x1.where(f.index >= n))).results.data
        for n in (7, 8)
    )
    assert (dropped_audit.rows_used, dropped_audit.imputes) == (143, False)
    assert (imputed_audit.rows_used, imputed_audit.cells_imputed) == (150, 8)


class FailingRegressor(LinearRegression):
    """Raises at `step` ("fit" or "predict") if any row has an x0 of exactly 4."""

    def __init__(self, step="fit"):
        super().__init__()
        self.step = step

    def _check_rows(self, step, X):
        if step == self.step and (X[:, 0] == 4).any():
            raise RuntimeError("no <b>fours</b>\nthe rows were [4.0]")

    def fit(self, X, y):
        self._check_rows("fit", X)
        return super().fit(X, y)

    def predict(self, X):
        self._check_rows("predict", X)
        return super().predict(X)


@pytest.mark.parametrize(("step", "holdout"), [("fit", 0), ("predict", 0), ("predict", 0.2)])
@pytest.mark.usefixtures("stub_figures")
@pytest.mark.max_cv_repeats(1)
def test_an_estimator_that_raises_is_left_out_with_its_reason(make_sample, make_report, step, holdout):
    frame = make_sample()
    frame.loc[train_test_split(frame.index, test_size=0.2, random_state=0)[1][0], ["x0", "y"]] = 4, 8
    report = make_report(
        frame, holdout=holdout, estimators={"fussy": FailingRegressor(step), "ols": LinearRegression()}
    )
    assert set(report.results.models) == {"baseline", "full", "forward", "ols"}
    assert "fussy, because it raised an error: “RuntimeError: no &lt;b&gt;fours&lt;/b&gt;”" in report.html()
    assert b"the rows were" not in report.results.to_json()
