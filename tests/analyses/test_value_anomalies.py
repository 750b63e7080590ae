"""Missing-value codes, decimal-point errors and spikes (point masses)."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fitbrief
from fitbrief.analyses.cohort import value_anomalies
from fitbrief.analyses.cohort.value_anomalies import (
    get_missing_codes,
    mask_missing_codes,
    merge_anomaly_findings,
    remove_anomalous_values,
)
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.design.design_fit import fit_design_spec
from fitbrief.analyses.design.spikes import detect_spikes
from fitbrief.data.table import Column, Table

ROW_COUNT = 200
DISTRIBUTIONS = {
    "age": lambda rng: rng.integers(18, 81, ROW_COUNT),
    "scale": lambda rng: rng.integers(1, 6, ROW_COUNT),
    "yes": lambda rng: rng.integers(0, 2, ROW_COUNT),
    "bmi": lambda rng: rng.normal(26, 4, ROW_COUNT).round(1),
    "change": lambda rng: rng.normal(0, 1, ROW_COUNT).round(2),
    "income": lambda rng: (rng.lognormal(10, 1, ROW_COUNT) * (rng.random(ROW_COUNT) < 0.8)).round(),
    "visits": lambda rng: rng.negative_binomial(1, 0.2, ROW_COUNT),
    "pareto": lambda rng: (1 + rng.pareto(1, ROW_COUNT)).round(2),
    "balance": lambda rng: rng.normal(30, 25, ROW_COUNT).round(),
    "design": lambda rng: rng.choice([1, 3, 9], ROW_COUNT),
}


def make_table(*columns):
    values = np.asfortranarray(np.column_stack(columns), float)
    return Table(values, tuple(Column(f"x{j}") for j in range(len(columns))))


def clean_columns(*columns, row_indices=None):
    table = make_table(*columns)
    names = [column.name for column in table.columns]
    return remove_anomalous_values(
        table, names, "", np.arange(len(columns[0])) if row_indices is None else row_indices
    )


def simulate_column(distribution, *leading_values, seed=0):
    x = DISTRIBUTIONS[distribution](np.random.default_rng(seed)).astype(float)
    x[: len(leading_values)] = leading_values
    return x


def get_findings(report, code):
    return [finding for finding in report.results.findings if finding.code == code]


@pytest.mark.parametrize(
    ("file", "outcome", "r2", "code", "phrase"),
    [
        ("code_999.csv", "sbp", 0.85, "missing_code", "999 in age (6 cells"),
        ("spss_labelled_refused.sav", "sbp", 0.85, "missing_code", "999 in age (6 cells"),
        ("code_in_both.csv", "y", 0.74, "missing_code", "−999 in y"),
        ("slip_in_predictor.csv", "y", 0.74, "slip", "far from all other values in a"),
        ("slip_in_outcome.csv", "y", 0.74, "slip", "far from all other values in y"),
    ],
)
def test_anomalous_cells_do_not_decide_the_model(
    cases_directory, make_report, render_text, file, outcome, r2, code, phrase
):
    report = make_report(cases_directory / file, outcome)
    assert report.results.model.metrics["r2"].value == pytest.approx(r2, abs=0.025)
    assert get_findings(report, code)[0].severity == "caution"
    assert phrase in render_text(report) and "--as-typed" in render_text(report)


def test_as_typed_undoes_the_guess(cases_directory, make_report):
    report = make_report(cases_directory / "code_999.csv", "sbp", as_typed=["age"])
    assert not get_findings(report, "missing_code")
    assert report.results.model.metrics["r2"].value < 0.3


@pytest.mark.parametrize(
    ("distribution", "anomalies", "code"),
    [
        ("age", [999], "missing_code"),
        ("age", [99] * 8, "missing_code"),
        ("age", [-1] * 4, "missing_code"),
        ("age", [999] * 120, "missing_code"),
        ("age", [-99, 9998, 9999], "missing_code"),
        ("scale", [88, 99, 99], "missing_code"),
        ("scale", [8, 8, 9, 9, 9], "missing_code"),
        ("scale", [-9, -8, -1, -1], "missing_code"),
        ("yes", [9] * 3, "missing_code"),
        ("bmi", [99.9] * 2, "missing_code"),
        ("bmi", [np.float32(999.9)] * 9, "missing_code"),
        ("bmi", [0, 0], "missing_code"),
        ("change", [-999.25], "missing_code"),
        ("income", [-1] * 5, "missing_code"),
        ("income", [99_999_999] * 5, "missing_code"),
        ("bmi", [265], "slip"),
        ("bmi", [243, 2810, 301], "slip"),
        ("change", [-123], "slip"),
    ],
)
def test_exactly_the_anomalous_cells_become_missing(distribution, anomalies, code):
    table, findings = clean_columns(simulate_column(distribution, *anomalies))
    assert np.flatnonzero(np.isnan(table["x0"])).tolist() == list(range(len(anomalies)))
    assert [(f.code, f.evidence["cells"]) for f in findings] == [(code, len(anomalies))]


def test_an_extreme_that_may_be_real_loses_no_cell(load_public_table, make_report, render_text):
    frame = load_public_table("Ecdat::Clothing")[["inv1", "ssize"]]  # one shop invested 1,500,000
    table, (finding,) = clean_columns(frame.inv1)
    assert finding.code == "extreme_limited"
    np.testing.assert_array_equal(table["x0"], frame.inv1.clip(upper=frame.inv1.nlargest(2).iloc[1]))
    for outcome, options, code, phrase in (
        ("ssize", {}, "extreme_limited", "moved in to the nearest"),
        ("inv1", {}, "extreme_kept", "so it was kept"),
        ("ssize", {"prespecified": True}, "extreme_kept", "so it was kept"),
    ):
        report = make_report(frame, outcome, models=["full"], group=False, **options)
        assert report.results.data.rows_used == len(frame) and phrase in render_text(report)
        assert get_findings(report, code)[0].evidence["slips"] == {"inv1": []}
    assert report.results.model.formula.coefficients[0] == pytest.approx(
        np.polyfit(frame.inv1, frame.ssize, 1)[0]
    )


def test_a_decimal_point_shifted_to_the_left_is_found():
    heights = np.r_[17.2, np.random.default_rng(0).normal(170, 9, ROW_COUNT).round()]
    assert clean_columns(heights)[1][0].evidence["slips"] == {"x0": [17.2]}


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_valid_columns_and_long_tails_keep_their_rows(distribution):
    columns = [simulate_column(distribution, seed=seed) for seed in range(100)]
    assert sum(bool(clean_columns(x)[1]) for x in columns) <= 1
    assert np.isfinite(detect_spikes(np.sort(columns))).sum() <= 1


def test_an_outlier_that_is_extreme_in_a_related_column_is_no_decimal_error():
    size = simulate_column("bmi")
    cost = 2 * size + simulate_column("change")
    size[0] = 265
    assert len(clean_columns(size, cost)[1]) == 1
    cost[0] = 120
    assert clean_columns(size, cost)[1] == []


def test_only_training_rows_are_judged_and_all_rows_are_cleaned():
    train = np.arange(2, ROW_COUNT)
    assert clean_columns(simulate_column("age", 999, 999), row_indices=train)[1] == []
    assert (
        np.isnan(clean_columns(simulate_column("age", 999, 999, 999), row_indices=train)[0]["x0"]).sum() == 3
    )


def test_a_value_at_a_detection_limit_is_no_code():
    x = simulate_column("age", 999, 999)
    table = Table(x[:, None], (Column("x"),), {"x": (x == 999).astype(np.int8)})
    assert remove_anomalous_values(table, ["x"], "", np.arange(ROW_COUNT))[1] == []


def test_a_wide_table_is_cleaned_in_place(monkeypatch):
    monkeypatch.setattr(value_anomalies, "MAX_COPIED_CELLS", 1000)
    values = np.random.default_rng(0).standard_t(2, (600, 60))
    values[7, :3] = -9999
    table = make_table(*values)
    after, findings = remove_anomalous_values(table, [c.name for c in table.columns], "", np.arange(60))
    assert after.values is table.values and np.isnan(after.values).sum() == 3
    assert get_missing_codes(findings) == {"x7": [-9999]}


def test_many_columns_with_a_code_make_one_finding_that_still_cleans_another_file():
    (finding,) = merge_anomaly_findings(
        clean_columns(*(simulate_column("age", -99, -99, seed=k) for k in range(30)))[1]
    )
    assert finding.evidence["cells"] == 60
    other = make_table([-99, 40], [50, -99])
    np.testing.assert_array_equal(mask_missing_codes(other, [finding]).values, [[np.nan, 50], [40, np.nan]])
    assert not np.isnan(other.values).any()


def test_a_code_from_training_is_missing_in_predict(cases_directory, make_report):
    report = make_report(cases_directory / "code_999.csv", "sbp", missing="impute")
    new = fitbrief.predict(report, pd.DataFrame({"age": [999, None], "stress": 3}))
    assert new.prediction[0] == new.prediction[1] and "age is missing" in new.prediction_flag[0]


def test_a_spike_gets_a_term_and_leaves_the_slope_to_the_other_values(
    cases_directory, make_report, render_text
):
    frame = pd.read_csv(cases_directory / "zero_means_missing.csv")
    report = make_report(frame, "disease", models=["full"])
    reference_fit = smf.logit("disease ~ age + chol + I(chol == 0)", frame).fit(disp=0)
    assert report.results.model.formula.coefficients[1] == pytest.approx(reference_fit.params.chol, rel=1e-4)
    predicted = fitbrief.predict(report, frame)
    np.testing.assert_allclose(predicted.prediction, reference_fit.predict(), atol=1e-5)
    assert set(predicted.prediction_flag) == {""}

    median = frame.chol[frame.chol > 0].median()
    (effect,) = (e for e in report.results.sections["final"]["effects"] if e["contrast"]["step"] == "spike")
    ratio = np.exp(reference_fit.params["I(chol == 0)[T.True]"] - median * reference_fit.params.chol)
    assert effect["size"]["value"] == pytest.approx(ratio, rel=1e-3)
    for phrase in (f"(chol, or {median:g} if it is 0)", "[chol is 0]", "0 in chol (49 rows)"):
        assert phrase in render_text(report)

    unadjusted_report = make_report(frame, "disease", models=["full"], as_typed=["chol"])
    assert unadjusted_report.results.model.formula.coefficients[1] < 0 and not get_findings(
        unadjusted_report, "spike"
    )


def test_a_spike_is_learned_from_the_folds_own_distinct_rows():
    data = Dataset(
        make_table(simulate_column("bmi", *[0] * 10)), simulate_column("change"), np.arange(ROW_COUNT)
    )

    def fit_spike(row_indices, frequencies=None):
        return (
            fit_design_spec(data, row_indices, ["x0"], Settings(kind="regression"), frequencies=frequencies)
            .inputs[0]
            .spike
        )

    assert fit_spike(np.arange(ROW_COUNT)) == 0
    assert fit_spike(np.arange(10, ROW_COUNT)) is None
    assert fit_spike(np.r_[0, 10:ROW_COUNT], np.r_[6, [1] * (ROW_COUNT - 10)]) is None


def test_blank_corrected_readings_just_below_zero_are_measurements(load_public_table):
    assert clean_columns(load_public_table("carData::LoBD").I2L1)[1] == []
