"""A report under frequency weights equals that of one row per subject, in the same folds."""

import json
import runpy
from copy import replace
from pathlib import Path

import numpy as np
import pytest

import fitbrief
from fitbrief.analyses.cohort import weights
from fitbrief.analyses.core.dataset import Dataset, select_subtable
from fitbrief.analyses.core.splits import CVSplits
from fitbrief.analyses.core.traits import KIND_NAMES

make_example = runpy.run_path(Path(__file__).with_name("test_conformance.py"))["make_example"]
# Plotted points are thinned by rows, and a large table's penalty paths end at a statistical tolerance.
IGNORED_KEYS = {"presentation", "files", "precision_recall", "roc", "curves", "x", "y", "tunings"}


def make_weighted_example(kind, extra_columns):
    """Return the example with counts that depend on the predictors, so that an unweighted statistic is wrong."""
    (frame, options), rng = make_example(kind), np.random.default_rng(1)
    frame = frame.iloc[:150].assign(site=np.resize(list("pqrs"), 150))
    log_counts = 1.3 + 0.6 * (frame.plain - 10) + 0.5 * (frame.f == "a") + 0.7 * rng.normal(size=len(frame))
    frame["count"] = np.ceil(np.exp(log_counts))
    frame["arm"] = np.where(frame.plain + 2 * rng.normal(size=len(frame)) > 10, "drug", "placebo")
    omitted_columns = {"subject", "incomplete", "site", "arm"} - set(extra_columns)
    return frame.drop(columns=list(omitted_columns)), options | {"weights": "count", "jobs": 1}


def patch_to_one_row_per_subject(monkeypatch):
    """Make each subject a row without a frequency, in the fold that its part was assigned to."""
    read_parts, make_splits = (
        weights.read_weighted_table,
        (Dataset.make_outer_splits, Dataset.make_inner_splits),
    )

    def read_subjects(*arguments):
        table = read_parts(*arguments)
        rows = np.arange(len(table.values)).repeat(table.frequencies.astype(int))
        return replace(
            select_subtable(table, rows, [column.name for column in table.columns]),
            conversions=table.conversions,
            source_indices=table.source_indices[rows],
            fold_indices=table.fold_indices[rows],
        )

    def make_outer_splits(data, strata, parameter_count, seed):
        if data.cv_strategy.has_heterogeneous_folds:
            return make_splits[0](data, strata, parameter_count, seed)
        if data.has_clusters:
            return CVSplits.from_groups(data.groups, strata, parameter_count, 1, seed)
        return CVSplits.from_folds(data.fold_indices[None], len(data), None)

    def make_inner_splits(data, row_indices, *arguments):
        if data.has_clusters:
            return make_splits[1](data, row_indices, *arguments)
        return CVSplits.from_folds(data.fold_indices[None, row_indices], len(data), None).splits

    monkeypatch.setattr(weights, "read_weighted_table", read_subjects)
    monkeypatch.setattr(Dataset, "make_outer_splits", make_outer_splits)
    monkeypatch.setattr(Dataset, "make_inner_splits", make_inner_splits)


def list_differences(actual, expected, path=""):
    if isinstance(expected, dict) and isinstance(actual, dict) and actual.keys() == expected.keys():
        keys = expected.keys() - IGNORED_KEYS
        return [d for key in keys for d in list_differences(actual[key], expected[key], f"{path}.{key}")]
    if isinstance(expected, list) and isinstance(actual, list) and len(actual) == len(expected):
        return [d for pair in zip(actual, expected, strict=True) for d in list_differences(*pair, path)]
    is_equal = actual == (
        pytest.approx(expected, rel=3e-3, abs=1e-4) if isinstance(expected, float) else expected
    )
    return [] if is_equal else [(path, actual, expected)]


PREDICTION = {"models": ["full", "forward", "lasso"], "holdout": 0.2, "bootstraps": 0}
FULL = {"models": ["full"], "bootstraps": 0}
EFFECT = {"effect": "arm", "adjust": ["plain", "f"], "subgroups": ["f", "noise"]}
CASES = [(kind, (), PREDICTION) for kind in KIND_NAMES if kind not in ("matched", "dose")]
CASES += [(kind, ("arm",), EFFECT) for kind in ("regression", "classification", "count", "ordinal")]
CASES += [
    ("dose", (), {"bootstraps": 0}),
    ("regression", ("subject", "incomplete"), {"models": ["forward"], "bootstraps": 0, "group": "subject"}),
    ("classification", ("site",), FULL | {"validate_by": "site"}),
    ("classification", (), FULL | {"added": ["skewed"], "cutoff": [0.4], "points": 3}),
    ("classification", (), {"prediction": "plain"}),
    ("classification", ("arm", "incomplete"), {"effect": "arm", "adjust": ["incomplete"]}),
    ("survival", ("arm", "subject"), {"effect": "plain", "adjust": ["arm"], "group": "subject"}),
    ("survival", ("arm",), {"effect": "arm", "randomised": True}),
]


@pytest.mark.parametrize(("kind", "extra_columns", "options"), CASES)
def test_a_weighted_report_equals_that_of_single_subjects(kind, extra_columns, options, monkeypatch):
    frame, example_options = make_weighted_example(kind, extra_columns)
    monkeypatch.setattr(weights, "MAX_SINGLE_SUBJECTS", 0)

    def compute_results():
        return json.loads(fitbrief.report(frame, "y", **example_options | options).results.model_dump_json())

    actual = compute_results()
    patch_to_one_row_per_subject(monkeypatch)
    assert actual["data"]["rows_read"] == frame["count"].sum()
    assert list_differences(actual, compute_results()) == []
