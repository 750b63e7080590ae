"""Conformance tests for every registered kind. outcomes/NAME.py simulates its outcome columns and returns its
options.
"""

import re
import runpy
from copy import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier, DummyRegressor

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.splits import CVSplits, CVStrategy
from fitbrief.analyses.core.traits import KIND_NAMES
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.estimators import fit_estimator_model
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

ROOT = Path(__file__).parents[2]
ROW_COUNT = 240
# Matched sets give no prediction for one row; test_matched.py covers them.
PREDICTING_KIND_NAMES = [kind for kind in KIND_NAMES if kind != "matched"]


def make_example(kind, seed=0):
    """Return (frame, options) for 80 subjects, with a skewed column, an incomplete one and a factor to
    exercise preprocessing.
    """
    rng, subject = np.random.default_rng(seed), np.arange(ROW_COUNT) // 3
    X = rng.normal(size=(ROW_COUNT, 4)) + 0.5 * rng.normal(size=(ROW_COUNT, 4))[subject]
    signal = 0.8 * X[:, :3].sum(axis=1) + 0.3 * rng.normal(size=ROW_COUNT)[subject]
    columns, options = runpy.run_path(Path(__file__).parent / "outcomes" / f"{kind}.py")["simulate_outcome"](
        signal, rng
    )
    frame = pd.DataFrame(
        {
            "subject": subject + 1,
            "plain": X[:, 0] + 10 + seed,
            "skewed": np.exp(X[:, 1]),
            "incomplete": np.where(rng.random(ROW_COUNT) < 0.15, np.nan, X[:, 2] + 10 + seed),
            "noise": X[:, 3],
            "f": rng.choice(list("abc"), ROW_COUNT),
        }
        | columns
    )
    return frame, {"kind": kind} | options


def assert_page_fits_phone(page):
    """The first sentence has the first tile's value and interval, both are on the first screen, and figures fit."""
    sentence, tile = page.locator(".answer"), page.locator(".key dd").first
    value, interval = (tile.locator(tag).inner_text() for tag in ("b", "span"))
    assert f"{value} (95% interval {interval})" in sentence.inner_text()
    assert sentence.inner_text().count(". ") == 0
    sentence_box, tile_box = sentence.bounding_box(), tile.bounding_box()
    assert sentence_box["y"] < tile_box["y"] < 720 - tile_box["height"]
    assert max(image.bounding_box()["width"] for image in page.locator("figure img").all()) <= 390


@pytest.mark.parametrize("kind", PREDICTING_KIND_NAMES)
@pytest.mark.max_cv_repeats(1)
def test_a_kind_is_reported_rendered_applied_and_compared(kind, tmp_path, open_page, render_text):
    frame, options = make_example(kind)
    report = fitbrief.report(frame, "y", holdout=0.2, bootstraps=3, jobs=1, **options)
    assert report.results.kind == kind
    assert report.results.model.gain.low > 0
    assert not re.search(r"\b(nan|None|inf)\b", render_text(report))

    stored = fitbrief.load(report.write(tmp_path / "report", "html"))
    assert render_text(stored) == render_text(report)

    new_rows = frame.dropna()[:20]
    predicted = fitbrief.predict(stored, new_rows)
    assert predicted.prediction.notna().all()
    assert predicted.prediction.nunique() > 1
    with open_page(tmp_path / "report" / "report.html") as page:
        labels = page.locator("#calculator .fields label").all_inner_texts()
        calculator_rows = page.calculate(new_rows[labels].astype(str).to_numpy().tolist())
        probabilities = page.locator("#calculator .chances data").evaluate_all(
            "cells => cells.map(c => +c.value)"
        )
    with open_page(tmp_path / "report" / "report.html", java_script_enabled=False) as page:
        page.set_viewport_size({"width": 390, "height": 720})
        assert_page_fits_phone(page)
    for k, name in enumerate(("prediction", "prediction_low", "prediction_high")):
        expected = predicted[name].dropna()
        assert [type(x)(row[k]) for x, row in zip(expected, calculator_rows, strict=False)] == pytest.approx(
            expected.tolist()
        )
        assert len(expected) == sum(row[k] != "" for row in calculator_rows)
    assert probabilities == pytest.approx(predicted.filter(like="probability_").iloc[-1].tolist())

    other_report = fitbrief.report(
        make_example(kind, 1)[0], "y", bootstraps=0, models=["full"], jobs=1, **options
    )
    changes = fitbrief.diff(stored, other_report)
    assert changes.comparable
    assert "plain" in [drift.column for drift in changes.drifted]
    assert {move.direction for move in fitbrief.diff(stored, report).metrics} == {"same"}


@pytest.mark.parametrize("kind", PREDICTING_KIND_NAMES)
def test_a_folds_test_rows_change_nothing_that_any_procedure_learns(kind):
    def prepare_example(seed):
        frame, options = make_example(kind, seed)
        return prepare_cohort(make_study_from_options(None, "y", options), read_table(frame), {})

    first, other = prepare_example(0), prepare_example(1).cohort.train
    data = first.cohort.train
    folds = data.groups % 2  # one fold whose models must not change, and one whose models must
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(2)]
    cv_splits = CVSplits(folds[None], splits, slice(None), is_subsampled=False)

    class Given(CVStrategy):  # since folds are stratified by the outcomes that this test changes
        def make_outer_splits(self, *_):
            return cv_splits

    test_indices, values, y = cv_splits.splits[0][1], data.table.values.copy(order="F"), data.y.copy()
    values[test_indices], y[test_indices] = other.table.values[test_indices], other.y[test_indices]
    estimator = (
        DummyRegressor()
        if make_kind(first.settings).encoder.get_fold_strata(y) is None
        else DummyClassifier()
    )
    before, after = (
        build_evidence(
            replace(first.cohort, train=replace(version, cv_strategy=Given())),
            make_kind(first.settings),
            {"own": partial(fit_estimator_model, estimator=estimator)},
        )
        for version in (data, replace(data, table=replace(data.table, values=values), y=y))
    )
    assert set(before.procedures) <= set(before.validated)
    for name in before.validated:
        old, new = ([m.predict(data.table) for m in e.validated[name].models] for e in (before, after))
        assert np.array_equal(old[0], new[0]), name
        assert not np.array_equal(old[1:], new[1:]), name


def test_no_kinds_name_is_compared_outside_its_own_directories():
    names = "|".join(KIND_NAMES)
    comparison_pattern = re.compile(
        rf"""kind["'\]]* (?:[=!]=|(?:not )?in) [(\[{{]?["'](?:{names})["']"""
        rf"""|["'](?:{names})["'] *[=!]=|\[(?:\w+\.)+kind\]"""
    )
    sources = [p for package in ("analyses", "reports", "templates") for p in (ROOT / package).rglob("*")]
    sources += (ROOT / "src" / "fitbrief").glob("*.py")
    violations = [
        f"{path.relative_to(ROOT)}: {match[0]}"
        for path in sources
        if path.suffix in (".py", ".j2", ".js")
        and not {*KIND_NAMES, "registry"} & {*path.parts[-3:], path.stem}
        for match in comparison_pattern.finditer(path.read_text(encoding="utf-8"))
    ]
    assert violations == []


def test_an_unknown_kind_is_an_error(make_sample, make_report):
    with pytest.raises(fitbrief.InputError, match=r'Did you mean "regression"'):
        make_report(make_sample(), kind="regresion")
