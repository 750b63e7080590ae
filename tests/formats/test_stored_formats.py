"""What a release wrote must load in every later one. Each directory here is one format version: never rewrite it.

Its subdirectories hold synthetic data, with the results, predictions and summary that the release made of it:
0.2.0 for version 1, and 0.3.0 for version 2.
"""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.validation.optimism import Optimism
from fitbrief.reports.serialization.migration import migrate_results
from fitbrief.reports.study.toml_file import load_study, redact_study
from fitbrief.templates.results import SCHEMA_VERSION

HERE = Path(__file__).parent


def make_directory_parameters(name):
    directories = sorted(path.parent for path in HERE.rglob(name))
    return pytest.mark.parametrize(
        "directory", directories, ids=lambda path: path.relative_to(HERE).as_posix()
    )


def find_changed_paths(stored, loaded, key_path=""):
    """Return the key paths of the values in `stored` that are absent from `loaded` or differ there."""
    if isinstance(stored, list) and isinstance(loaded, list) and len(stored) == len(loaded):
        stored, loaded = dict(enumerate(stored)), dict(enumerate(loaded))
    if isinstance(stored, dict) and isinstance(loaded, dict):
        return [
            changed_path
            for key in stored
            for changed_path in find_changed_paths(stored[key], loaded.get(key), f"{key_path}.{key}")
        ]
    return [] if stored == loaded else [key_path]


@make_directory_parameters("results.json")
def test_a_stored_study_and_its_results_load_without_loss(directory, render_text):
    report, stored = fitbrief.load(directory), json.loads((directory / "results.json").read_bytes())
    assert (
        find_changed_paths(stored | {"schema_version": SCHEMA_VERSION}, json.loads(report.results.to_json()))
        == []
    )
    study = load_study(directory / "study.toml")
    assert redact_study(study) == report.results.presentation.study
    assert study.title in render_text(report)


@make_directory_parameters("summary.txt")
def test_a_stored_report_gives_the_figures_that_it_gave(directory):
    # The chance level is a constant, and straight lines are now compared on the loss that decided against them.
    reworded = r"a coin toss [a-z ]+50%|straight lines did .*"
    stored = re.sub(reworded, "", (directory / "summary.txt").read_text("utf-8"))
    expected, actual = (
        set(re.findall(r"\d+(?:\.\d+)?", text)) for text in (stored, fitbrief.load(directory).summary())
    )
    assert len(expected) >= 3
    assert expected <= actual


@make_directory_parameters("predictions.csv")
def test_a_stored_report_predicts_as_it_did(directory):
    expected = pd.read_csv(directory / "predictions.csv")
    rows = pd.read_csv(directory / "data.csv").iloc[: len(expected), :-1]
    numbers = expected.drop(columns=rows.columns).select_dtypes("number").dropna(axis="columns")
    assert numbers.columns.str.match("prediction|probability_").any()
    actual = fitbrief.predict(directory, rows)[numbers.columns]
    pd.testing.assert_frame_equal(actual, numbers, check_dtype=False, rtol=1e-9)


@make_directory_parameters("data.csv")
@pytest.mark.max_cv_repeats(1)
def test_a_stored_report_is_a_baseline_for_a_new_one(directory):
    new = fitbrief.build(directory / "study.toml", baseline=directory, jobs=1)
    changes = new.results.presentation.changes
    assert (changes.comparable, changes.same_data, changes.settings, changes.drifted) == (True, True, [], [])
    assert changes.metrics
    assert not any(movement.beyond_uncertainty for movement in changes.metrics)


def test_a_stored_template_prints_what_it_printed(render_text):
    text = render_text(fitbrief.load(HERE / "2/regression"))
    assert "from 5 terms, such as age, with an error of 0.92 (0.917; 75% explained)" in text
    assert "The candidates were age, marker, girth and arm. It has a final section." in text
    assert "Prepared for the clinic from 300 records." in text


def test_a_stored_copy_of_an_old_built_in_template_gives_way_to_the_current_one(tmp_path, render_text):
    stored = json.loads((HERE / "2/regression/results.json").read_bytes())
    stored["presentation"]["templates"] = {"sections/limits.html.j2": "{{ v.words.visible_gap }}"}
    (tmp_path / "results.json").write_text(json.dumps(stored))
    report = fitbrief.load(tmp_path)
    text = render_text(report)
    assert "They were written for fitbrief 0.3.0" in text
    assert "All validation used rows from the same source" in text
    assert report.results.presentation.templates == stored["presentation"]["templates"]


def test_a_stored_cox_model_keeps_its_shrinkage_factor():
    slope = {"apparent": 1.128, "optimism": 0.053}
    optimism = {"resamples": 200, "failed": 0, "metrics": {"calibration_slope": slope}}
    stored = json.loads((HERE / "2/survival/results.json").read_bytes())
    stored["sections"]["prespecified"] = {"optimism": optimism}
    migrated = Optimism.model_validate(migrate_results(stored)["sections"]["prespecified"]["optimism"])
    assert migrated.shrinkage == pytest.approx(0.947)


def test_the_migration_supplies_what_the_first_release_did_not_store():
    results = fitbrief.load(HERE / "1").results
    [small] = results.findings
    # Its 384 rows are those for the overall risk, which has nothing to do with overfitting.
    assert (small.evidence["needed"], small.evidence["overfits"], small.evidence["effective"]) == (
        384,
        False,
        None,
    )
    assert results["sections"]["performance"]["uneven"] == {}


@pytest.mark.parametrize("text", ["[]", '{"schema_version": 1}', '{"findings": [1], "sections": {}}'])
def test_results_that_cannot_be_migrated_are_called_damaged(tmp_path, text):
    (tmp_path / "results.json").write_text(text)
    with pytest.raises(fitbrief.InputError, match="damaged"):
        fitbrief.load(tmp_path)


def test_results_from_a_newer_release_ask_for_an_upgrade(tmp_path):
    (tmp_path / "results.json").write_text('{"schema_version": 999}')
    with pytest.raises(fitbrief.InputError, match="Upgrade"):
        fitbrief.load(tmp_path)
