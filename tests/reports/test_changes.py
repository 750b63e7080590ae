"""What a rebuild says about the report before it."""

import numpy as np
import pytest

import fitbrief
from fitbrief.analyses.report_diff.prediction_shift import _summarise_shift, measure_shift
from fitbrief.reports.builds.diff_text import format_changes
from fitbrief.reports.builds.pipeline import fit_study
from fitbrief.reports.builds.update import RunOptions, make_report
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.study.keywords import make_study_from_options
from fitbrief.reports.study.sources import Source


def build_report(frame, baseline=None, **options):
    study = make_study_from_options(None, "y", {"models": ["full"], "bootstraps": 0} | options)
    return make_report(study, RunOptions(1), frame=frame, baseline=baseline and baseline.results)


def format_diff(directory, old, new):
    for name, report in (("old", old), ("new", new)):
        (directory / name).write_bytes(report.results.to_json())
    return format_changes(directory / "old", directory / "new", "text")


@pytest.fixture(scope="module")
def weight_study(make_sample):
    frame = make_sample().assign(y=lambda f: f.y + 100)
    return frame, build_report(frame, columns={"y": {"unit": "kg"}})


def test_predictions_that_all_rise_by_a_quarter_lead_and_fail_a_check(weight_study, render_text, tmp_path):
    frame, old = weight_study
    checks = {"ceiling": {"relative_shift": 0.1, "shift": 30}}
    new = build_report(frame.assign(y=frame.y * 1.25), old, checks=checks, columns={"y": {"unit": "kg"}})
    shift = new.results.presentation.changes.shift
    # Least squares' predictions have the outcome's mean.
    assert (shift.mean, shift.relative) == pytest.approx((frame.y.mean() / 4, 0.25))
    assert [verdict.passed for verdict in new.results.presentation.checks] == [False, True]
    assert "moved by 25% on average since the earlier report; the most allowed is 10%" in render_text(new)
    first = format_diff(tmp_path, old, new).splitlines()[1]
    assert first.startswith("- The predictions rose by 25") and "the same 150 rows" in first
    assert old.results.data.files["main"].sha256[:12] in render_text(new)


def test_stored_reports_are_compared_on_synthetic_rows_and_say_so(weight_study, tmp_path):
    frame, old = weight_study
    new = build_report(frame.assign(y=frame.y * 0.8))
    assert fitbrief.diff(old, new).shift.relative == pytest.approx(0.2)
    first = format_diff(tmp_path, old, new).splitlines()[1]
    assert "fell by" in first and "made-up rows" in first
    assert "The predictions are unchanged" in format_diff(tmp_path, old, old)


def test_a_lost_input_falls_back_on_synthetic_rows_and_a_changed_type_fails_the_check(
    weight_study, render_text
):
    frame, old = weight_study
    assert build_report(frame.drop(columns="x0"), old).results.presentation.changes.shift.made_up
    new = build_report(
        frame.assign(x0=np.where(frame.x0 > 0, "a", "b")), old, checks={"ceiling": {"shift": 9}}
    )
    assert new.results.presentation.checks[0].passed is False
    assert "cannot be compared" in render_text(new)


def test_with_a_probability_for_each_level_a_subject_moves_by_the_largest():
    before, after = np.array([[0.5, 0.3, 0.2], [0.1, 0.1, 0.8]]), np.array([[0.2, 0.4, 0.4], [0.2, 0.1, 0.7]])
    shift = _summarise_shift(before, after, is_probability=False, is_synthetic=False)
    assert (shift.of, shift.direction, shift.mean) == ("levels", "moved", pytest.approx(0.2))


def test_classes_are_matched_by_name_when_another_becomes_the_commonest(make_sample):
    frame = make_sample(300, 2)
    frame["y"] = np.array(["low", "mid", "top"])[frame.y.rank().astype(int).sub(1) // 100]
    study = make_study_from_options(None, "y", {"kind": "multiclass", "models": ["full"], "bootstraps": 0})
    sources = {"main": Source("a DataFrame", "")}
    dropped_index_sets = frame[frame.y != "low"].index[:4], frame[frame.y != "top"].index[:4]
    old, new = (
        fit_study(study, sources, Workers(1), frame.drop(dropped_indices))
        for dropped_indices in dropped_index_sets
    )
    assert old.data.target.levels != new.data.target.levels
    order = [old.data.target.levels.index(level) for level in new.data.target.levels]
    assert measure_shift(old.model, new.model, None, order).mean < 0.05


def test_sensitivity_drifts_and_settings_are_reported_in_the_pages_units(make_sample, render_text):
    old = build_report(make_sample(300, binary=True, noise=0.5))
    later = make_sample(300, binary=True, noise=3).assign(x2=lambda f: f.x2 + 0.5, x3=lambda f: f.x3 + 3)
    checks = {"floor": {"accuracy": 0.99}, "max_drop": {"sensitivity": 0.05}}
    new = build_report(later, old, seed=4, checks=checks)
    text, accuracy = render_text(new), new.results.model.metrics["accuracy"].value
    assert "Sensitivity: worse, from" in text
    assert "percentage points; the most allowed is 5 percentage points" in text
    assert f"The accuracy is {accuracy:.0%}; the least allowed is 99%" in text
    assert "The setting analysis.seed changed from “0” to “4”" in text
    assert text.index("mean of x3 drifted") < text.index("mean of x2 drifted")
    absolute_shift = (fitbrief.predict(new, later).prediction - fitbrief.predict(old, later).prediction).abs()
    assert new.results.presentation.changes.shift.mean == pytest.approx(absolute_shift.mean())


def test_a_value_never_reads_the_same_as_the_limit_that_it_misses(weight_study, render_text):
    frame, old = weight_study
    r2 = old.results.model.metrics["r2"].value
    assert f"R² is {r2:.6g};" in render_text(build_report(frame, checks={"floor": {"r2": r2 + 1e-5}}))
