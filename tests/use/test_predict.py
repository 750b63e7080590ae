import csv
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

import fitbrief
from fitbrief.reports import predict as predicting
from fitbrief.reports.predict import predict_file

OUTPUT_COLUMNS = ["prediction", "prediction_low", "prediction_high", "prediction_flag"]
TYPICAL_ROW = {"girth": 115, "length": 95, "sex": "male", "age": ">5"}


def predict_csv_text(report, tmp_path, text, **read_options):
    (tmp_path / "new.csv").write_text(text, encoding="utf-8")
    summary = predict_file(report.results, tmp_path / "new.csv", tmp_path / "out.csv", None, read_options)
    return list(csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text(encoding="utf-8")))), summary


@pytest.mark.parametrize("kind", ["regression", "classification"])
def test_predictions_from_results_json_equal_those_of_statsmodels(kind, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"x": rng.normal(size=300), "z": rng.lognormal(0, 1.2, 300), "g": rng.choice(list("pqr"), 300)}
    )
    y = frame.x * (1 + (frame.g == "q")) + np.log(frame.z) + rng.logistic(size=300)
    frame["y"] = y if kind == "regression" else (y > 0) * 1
    report = fitbrief.report(
        frame, outcome="y", models=["full"], interactions=[["x", "g"]], bootstraps=0, jobs=1
    )
    (tmp_path / "results.json").write_bytes(report.results.to_json())
    expected = (
        (smf.ols if kind == "regression" else smf.logit)("y ~ x * g + np.log(z)", frame).fit().predict()
    )
    np.testing.assert_allclose(fitbrief.predict(tmp_path, frame).prediction, expected, rtol=0, atol=1e-10)


def test_every_model_survives_the_round_trip_through_results_json(get_fitted_study, tmp_path):
    frame, _ = get_fitted_study("curved")
    models = ["full", "forward", "backward", "best_subset", "ridge", "lasso", "elastic_net"]
    report = fitbrief.report(
        frame, outcome="y", models=models, splines=["a"], limits="common", bootstraps=0, jobs=1
    )
    (tmp_path / "results.json").write_bytes(report.results.to_json())
    for name in models:
        expected = report.results.models[name].formula.predict(fitbrief.data.read.read_table(frame))
        predicted = fitbrief.predict(tmp_path, frame, model=name).prediction
        np.testing.assert_allclose(predicted, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("study", ["curved", "two", "two-inverse"])
def test_about_nine_outcomes_in_ten_fall_in_their_interval(get_fitted_study, study):
    frame, report = get_fitted_study(study)
    predicted = fitbrief.predict(report, frame)
    assert (
        0.86
        < frame[report.results.data.outcome]
        .between(predicted.prediction_low, predicted.prediction_high)
        .mean()
        < 0.95
    )
    assert (predicted.prediction_flag == "").all()


def test_each_bad_row_keeps_its_position_and_gets_its_reason(get_fitted_study, tmp_path):
    lines = {
        "007,115,95,male,>5": (True, ""),
        "b,115,95, MALE,>5": (True, ""),
        "c,115,95,gelding,>5": (False, "sex has a level that the model was not fitted on"),
        "d,,95,male,>5": (False, "girth is missing"),
        "e,11S,95,male,>5": (False, "girth cannot be read as a number"),
        "f,0,-4,male,>5": (False, "girth must be above zero; length must not be negative"),
        "g,400,95,male,>5": (True, "girth is outside the fitted range of 99.3 to 139.8"),
        "h,138,81,male,>5": (True, "no training row had a similar combination of girth and length"),
        "i,>115,95,male,>5": (True, "girth is only a limit"),
        "j,inf,95,male,>5": (False, "girth cannot be read as a number"),
    }
    rows, summary = predict_csv_text(
        get_fitted_study("two")[1], tmp_path, "id,Girth,length,sex,age\n" + "\n".join(lines)
    )
    assert list(rows[0]) == ["id", "Girth", "length", "sex", "age", *OUTPUT_COLUMNS]
    for row, (line, (has_prediction, reason)) in zip(rows, lines.items(), strict=True):
        assert ",".join(list(row.values())[:5]) == line
        assert [bool(row[name]) for name in OUTPUT_COLUMNS] == [has_prediction] * 3 + [bool(reason)]
        assert reason in row["prediction_flag"]
    assert "5 of 10 rows" in summary and "3 rows got a number with a caution" in summary


def test_a_sum_outside_the_domain_of_the_power_gets_no_number(get_fitted_study):
    (row,) = fitbrief.predict(
        get_fitted_study("two-root")[1], pd.DataFrame([TYPICAL_ROW | {"girth": 1}])
    ).itertuples()
    assert np.isnan(row.prediction) and "no possible value" in row.prediction_flag


def test_a_model_that_imputes_fills_a_missing_value_and_says_so_but_not_a_stray_word(get_fitted_study):
    frame, report = get_fitted_study("product")
    new = pd.DataFrame({"a": 1.0, "b": [None, frame.b.median(), "ten"], "c": 1.0, "group": "west"})
    predicted = fitbrief.predict(report, new)
    assert predicted.prediction[0] == pytest.approx(predicted.prediction[1]) and np.isnan(
        predicted.prediction[2]
    )
    assert "b is missing, and was taken as" in predicted.prediction_flag[0]


def test_a_frame_keeps_its_index_its_types_and_its_own_predictions(get_fitted_study):
    new = pd.DataFrame([TYPICAL_ROW | {"prediction": "mine"}] * 2, index=pd.Index([9, 9], name="tag"))
    before, predicted = new.copy(), fitbrief.predict(get_fitted_study("two")[1], new)
    pd.testing.assert_frame_equal(predicted.iloc[:, :5], before)
    pd.testing.assert_frame_equal(new, before)
    assert list(predicted.prediction_2) == pytest.approx([150 * np.exp(0.07)] * 2, rel=0.02)


def test_a_file_is_read_as_a_report_reads_it(get_fitted_study, replace_study_tables, tmp_path):
    report = replace_study_tables(get_fitted_study("two")[1], data={"path": "x.csv", "missing_text": ["999"]})
    path = tmp_path / "new.csv"
    path.write_text("New animals\n\nid;girth;length;sex;age\n01;115,5;95;male;>5\n02;999;95;male;>5\n")
    predicted = fitbrief.predict(report, path)
    assert (
        predicted.prediction[0]
        == fitbrief.predict(report, pd.DataFrame([TYPICAL_ROW | {"girth": 115.5}])).prediction[0]
    )
    assert "girth is missing" in predicted.prediction_flag[1]
    assert list(predicted.id) == ["01", "02"] and list(predicted.length) == [95, 95]


def test_a_column_in_another_unit_is_refused(get_fitted_study, tmp_path):
    rows, _ = predict_csv_text(
        get_fitted_study("two")[1], tmp_path, "girth,length,sex,age\n115 mm,95,male,>5\n"
    )
    assert "girth is in mm, but the model takes cm" in rows[0]["prediction_flag"]
    assert rows[0]["prediction"] == ""


def test_a_row_of_other_units_refuses_every_row(get_fitted_study, tmp_path):
    text = "girth,length,sex,age\nmm,cm,,\n" + "1150,95,male,>5\n" * 5
    rows, _ = predict_csv_text(get_fitted_study("two")[1], tmp_path, text)
    assert {row["prediction_flag"] for row in rows} == {
        "No prediction: girth is in mm, but the model takes cm (convert it)"
    }


def test_an_ambiguous_number_or_another_unit_refuses_only_its_own_row(get_fitted_study):
    new = pd.DataFrame([TYPICAL_ROW | {"girth": text} for text in ("115 cm", "1,150", "1150 mm", "115")])
    predicted = fitbrief.predict(get_fitted_study("two")[1], new)
    assert predicted.prediction.notna().tolist() == [True, False, False, True]
    assert predicted.prediction[0] == predicted.prediction[3]


def test_a_level_that_looks_like_a_missing_value_stays_a_level():
    test = np.tile(["+", "-"], 20)
    frame = pd.DataFrame({"test": test, "y": 3.0 * (test == "+") + np.random.default_rng(0).normal(size=40)})
    report = fitbrief.report(frame, outcome="y", models=["full"], bootstraps=0, jobs=1)
    predicted = fitbrief.predict(report, pd.DataFrame({"test": ["-"]}))
    assert predicted.prediction[0] == pytest.approx(frame.y[test == "-"].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, 'needs "group".*Did you mean "groop"'),
        ({"model": "boosting"}, "has no formula"),
        ({"model": "rigde"}, 'Did you mean "ridge"'),
        ({"shet": "x"}, 'Did you mean "sheet"'),
    ],
)
def test_a_mistake_is_named(get_fitted_study, options, message):
    frame, report = get_fitted_study("penalised")
    with pytest.raises(fitbrief.InputError, match=message):
        fitbrief.predict(report, frame.rename(columns={"group": "groop"}), **options)


def test_a_file_with_none_of_the_columns_is_a_clear_error(get_fitted_study, tmp_path):
    with pytest.raises(fitbrief.InputError, match='needs "girth", "length", "sex" and "age"'):
        predict_csv_text(get_fitted_study("two")[1], tmp_path, "p,q\n1,2\n")


def test_with_no_signal_every_row_says_so(get_fitted_study, tmp_path):
    rows, summary = predict_csv_text(get_fitted_study("noise")[1], tmp_path, "p,q\n1,2\n3,4\n")
    assert [
        90 < float(row["prediction"]) < 110 and "no signal" in row["prediction_flag"] for row in rows
    ] == [True] * 2
    assert "no signal" in summary


def test_only_an_earlier_output_is_overwritten(get_fitted_study, tmp_path):
    frame, report = get_fitted_study("two")
    source, output, notes = tmp_path / "new.csv", tmp_path / "out.csv", tmp_path / "notes.csv"
    notes.write_text("prediction\n1\n")
    for rows in (3, 2):
        frame.head(rows).to_csv(source, index=False)
        predict_file(report.results, source, output, None, {})
    assert len(pd.read_csv(output)) == 2
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    for read, written in ((source, source), (output, output), (source, notes), (source, tmp_path)):
        with pytest.raises(fitbrief.InputError, match="Give -o"):
            predict_file(report.results, read, written, None, {})
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_failed_write_leaves_the_earlier_output_and_nothing_else(get_fitted_study, tmp_path, monkeypatch):
    text = "girth,length,sex,age\n115,95,male,>5\n"
    predict_csv_text(get_fitted_study("two")[1], tmp_path, text)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def raise_disk_full(table, stream):
        stream.write(b"half")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(predicting, "write_csv", raise_disk_full)
    with pytest.raises(fitbrief.MachineError, match="No space"):
        predict_csv_text(get_fitted_study("two")[1], tmp_path, text)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_awkward_names_are_kept_and_inert_in_the_csv(get_fitted_study, special_names, tmp_path):
    frame, report = get_fitted_study("awkward")
    rows, _ = predict_csv_text(report, tmp_path, frame.to_csv(index=False))
    cells = {*rows[0], *(cell for row in rows for cell in row.values())}
    assert {"'=1+1" if name == "=1+1" else name for name in special_names} <= cells
    assert not any(cell.startswith("=") for cell in cells) and all(row["prediction"] for row in rows)


def test_the_command_writes_to_standard_output_and_loads_no_heavy_library(get_fitted_study, tmp_path):
    frame, report = get_fitted_study("two")
    (tmp_path / "results.json").write_bytes(report.results.to_json())
    frame.to_csv(tmp_path / "new.csv", index=False)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "fitbrief",
        "predict",
        tmp_path,
        tmp_path / "new.csv",
    ]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    predicted = pd.read_csv(io.StringIO(process.stdout))
    np.testing.assert_allclose(predicted.prediction, fitbrief.predict(report, frame).prediction, rtol=1e-14)
    assert "Predicted 240 of 240 rows" in process.stderr
    assert not [
        name for name in ("sklearn", "statsmodels", "matplotlib", "weasyprint") if name in process.stderr
    ]
