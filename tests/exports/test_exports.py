"""Every export, run in its real program, gives the numbers of `predict`."""

import runpy
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

import fitbrief

STORED = Path(__file__).parents[1] / "formats/2"
STORED_NAMES = [path.name for path in sorted(STORED.iterdir())]
FITTED_NAMES = ["awkward", "mixed", "horizons", "capped_rate"]
RUNNERS = {
    "run_python": "python",
    "run_r": "r",
    "run_sqlite": "sql",
    "run_duckdb": "sql",
    "run_postgresql": "sql",
}
AWKWARD_NUMBER, AWKWARD_FACTOR = "=β\"x'; DROP TABLE subjects; --", "{0} \\n `系` :v"
AWKWARD_LEVELS = ["=1+1", 'it\'s "b" \\', "a*? é😀"]


def fit_case(name):
    rng, row_count = np.random.default_rng(0), 240
    x, level, cluster = (
        rng.normal(size=row_count),
        rng.integers(3, size=row_count),
        np.arange(row_count) // 12,
    )
    signal = x + level + rng.normal(size=20)[cluster] * (name == "mixed")
    rows = pd.DataFrame({"x": (x + 10).round(2), "arm": np.array(["a", "b", "c"])[level]})
    options = {"models": ["full"], "bootstraps": 0, "jobs": 1}
    if name == "awkward":
        skewed = np.maximum(np.exp(1.5 * x) - 0.2, 0).round(2)
        rows = pd.DataFrame({AWKWARD_NUMBER: skewed, AWKWARD_FACTOR: np.array(AWKWARD_LEVELS)[level]})
        return fitbrief.report(rows.assign(y=signal + rng.normal(size=row_count)), "y", **options), rows
    if name == "mixed":
        frame = rows.assign(ward=cluster, y=(signal + rng.logistic(size=row_count) > 1) * 1)
        return fitbrief.report(frame, "y", random=["ward"], **options), rows
    if name == "capped_rate":  # the row with x beyond its range reaches the cap
        rows = rows.assign(years=rng.uniform(1, 9, row_count).round(1))
        frame = rows.assign(y=rng.poisson(rows.years * np.exp(np.minimum(signal, 2))))
        return fitbrief.report(frame, "y", exposure="years", **options), rows
    time = rng.exponential(40 * np.exp(-signal / 2))
    frame = rows.assign(months=np.minimum(time, 48).round(2) + 0.01, y=(time < 48) * 1)
    return fitbrief.report(frame, "y", time="months", horizon=[24, 12], strata="arm", **options), rows


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    """Each case's report, rows and expected outputs. The last three rows have a fault in one input each."""
    cases = {}
    for name in STORED_NAMES + FITTED_NAMES:
        report, rows = (
            fit_case(name)
            if name in FITTED_NAMES
            else (fitbrief.load(STORED / name), pd.read_csv(STORED / name / "data.csv").dropna())
        )
        inputs = report.results.model.formula.inputs
        rows = rows[[spec.name for spec in inputs]].head(15).reset_index(drop=True)
        number = next(spec for spec in inputs if not spec.levels)
        rows.loc[12, number.name] = number.high * 1.2
        expected = fitbrief.predict(report, rows.head(13)).drop(columns=rows.columns)
        expected = expected.drop(columns=expected.filter(regex="_(low|high|flag)$").columns)
        rows.loc[13, number.name] = np.nan
        rows.loc[14, next(spec.name for spec in inputs if spec.levels)] = "unheard of"
        cases[name] = report, rows, expected
    return cases


def assert_outputs_equal(outputs, expected):
    pd.testing.assert_frame_equal(
        outputs[expected.columns].infer_objects(), expected, check_dtype=False, rtol=1e-9, atol=1e-10
    )


@pytest.mark.parametrize("runner", RUNNERS)
def test_an_export_equals_predict_and_flags_every_doubtful_row(cases, runner, request, tmp_path):
    run_export = request.getfixturevalue(runner)
    for name, (report, rows, expected) in cases.items():
        outputs = run_export(fitbrief.export(report, RUNNERS[runner], tmp_path / name), rows)
        assert_outputs_equal(outputs.head(13), expected)
        flags = outputs.flag.fillna("").tolist()
        assert flags[:12] == [""] * 12, name
        assert "outside the fitted range" in flags[12], name
        assert "is missing" in flags[13] and "was not fitted on" in flags[14], name
        assert outputs.loc[13:, expected.columns].isna().all(axis=None), name


def test_the_workbook_equals_predict_in_libreoffice(cases, run_libreoffice, tmp_path):
    paths = {
        name: fitbrief.export(case[0], "xlsx", tmp_path / f"{name}.xlsx") for name, case in cases.items()
    }
    entries = [(name, k) for name in cases for k in ((0, 1, 2, 12, 13, 14) if name == "awkward" else (0,))]
    outputs = run_libreoffice([(paths[name], cases[name][1].loc[k].tolist()) for name, k in entries])
    for (name, k), output in zip(entries, outputs, strict=True):
        assert bool(output["flag"]) == (k >= 12)
        if k > 12:
            assert output["prediction"] is None
        else:
            assert_outputs_equal(pd.DataFrame([output], index=[k]), cases[name][2].loc[[k]])
    workbook = openpyxl.load_workbook(paths["awkward"])
    assert (workbook["Calculator"]["A3"].value, workbook["Calculator"]["A3"].data_type) == (
        AWKWARD_NUMBER,
        "s",
    )
    assert len(workbook["Calculator"].data_validations.dataValidation) == 1


@pytest.mark.parametrize(
    "name", ["classification", "count", "dose", "multiclass", "ordinal", "regression", "horizons"]
)
def test_redcap_fields_follow_the_grammar_and_equal_predict(cases, name, evaluate_redcap, tmp_path):
    report, rows, expected = cases[name]
    lines = fitbrief.export(report, "redcap", tmp_path / "fields.txt").read_text().splitlines()
    for line, (_, values) in zip(lines, expected.select_dtypes("number").items(), strict=True):
        actual = [evaluate_redcap(line, rows.loc[k].to_dict()) for k in (0, 1, 2, 12, 14)]
        assert actual[:3] == pytest.approx(values[:3].tolist(), rel=1e-9)
        assert actual[3:] == ["", ""]


def test_text_in_a_numeric_column_is_not_read_as_zero(cases, run_sqlite, run_python, run_r, tmp_path):
    report, rows, _ = cases["classification"]
    rows = rows.head(2).assign(age=["fifty", "50"])
    for target, run_export in {"sql": run_sqlite, "python": run_python, "r": run_r}.items():
        outputs = run_export(fitbrief.export(report, target, tmp_path / target), rows)
        assert outputs.prediction.isna().tolist() == [True, False]
        assert "cannot be read as a number" in outputs.flag[0]


def test_the_python_predict_raises_for_a_refusal_and_warns_for_a_caution(cases, tmp_path):
    report, rows, expected = cases["classification"]
    predict = runpy.run_path(fitbrief.export(report, "python", tmp_path / "model.py"))["predict"]
    assert predict(rows.loc[0]) == pytest.approx(expected.prediction[0])
    with pytest.warns(UserWarning, match="outside the fitted range"):
        predict(rows.loc[12])
    with pytest.raises(ValueError, match="is missing"):
        predict({})


def test_the_command_writes_an_export_and_never_overwrites_a_file(run_command, tmp_path):
    result = run_command("export", STORED / "dose", "--to", "redcap", cwd=tmp_path)
    assert "[arm] arm: a, a | b, b | c, c" in result.stdout
    (tmp_path / "model-redcap.txt").write_text("edited")
    with pytest.raises(fitbrief.InputError, match="may have been edited"):
        fitbrief.export(STORED / "dose", "redcap", tmp_path / "model-redcap.txt")
    assert (tmp_path / "model-redcap.txt").read_text() == "edited"


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [("survival", "redcap", "too long for a REDCap"), ("dose", "slq", 'Did you mean "sql"')],
)
def test_what_a_target_cannot_express_is_refused_by_name(name, target, message, tmp_path):
    with pytest.raises(fitbrief.InputError, match=message):
        fitbrief.export(STORED / name, target, tmp_path / "model")
    assert list(tmp_path.iterdir()) == []
