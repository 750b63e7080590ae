"""Tables whose missing cells come from their layout."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from sklearn.metrics import roc_auc_score

from fitbrief.analyses.cohort.missing_values import fill_within_subjects
from fitbrief.data.read import read_table

TEST_NAMES = ["protein", "enzyme", "albumin", "urea", "sodium"]


@pytest.mark.parametrize("keep", [[], ["head"]])
def test_a_column_observed_only_without_the_outcome_is_excluded(make_report, cases_directory, keep):
    frame = pd.read_csv(cases_directory / "observed_without_outcome.csv")
    results = make_report(frame, "waist", keep=keep).results
    expected_r2 = smf.ols("waist ~ weight + height", frame).fit().rsquared
    assert results.data.excluded_columns == {"head": "unobserved"}
    assert results.model.metrics["r2"].value == pytest.approx(expected_r2, abs=0.02)


def test_one_test_per_row_gives_each_patient_every_value(make_report, cases_directory):
    frame = pd.read_csv(cases_directory / "one_test_per_row.csv")
    results = make_report(frame, "outcome", models=["full"]).results
    patients = frame.groupby("patient_id").first()
    reference_fit = smf.logit(f"outcome ~ age + sex + {' + '.join(TEST_NAMES)}", patients).fit(disp=False)
    expected_auc = roc_auc_score(patients.outcome, reference_fit.predict())
    assert results.data.carried == TEST_NAMES
    assert results.model.metrics["auc"].value == pytest.approx(expected_auc, abs=0.03)


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [
        ([0, 0, 0, 1, 1, 1, 0, 0, 0], [5, 5, 5, 6, 6, 6, 7, 7, 8]),
        ([0, 0, 1, 1, 1, 1, 0, 0, 0], [np.nan, np.nan, 5, 6, np.nan, np.nan, np.nan, 7, 8]),
    ],
)
def test_a_later_value_is_copied_only_if_each_subject_has_one_outcome(outcome, expected):
    table = read_table(pd.DataFrame({"x": [None, None, 5, 6, None, None, None, 7, 8], "y": outcome}))
    fill_within_subjects(table, ["x"], np.repeat(np.arange(3), 3), ["y"])
    np.testing.assert_array_equal(table["x"], expected)
