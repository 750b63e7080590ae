"""Each export of a points score gives the risk and the total of `predict`."""

import numpy as np
import pandas as pd
import pytest

import fitbrief

OUTPUT_NAMES = ["prediction", "points"]


@pytest.fixture(scope="module")
def score(make_report):
    """A survival report with a score, some rows that include values on its cut-offs, and their predictions."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"age": rng.integers(4, 17, 300) * 5, "arm": rng.choice(list("abc"), 300)})
    time = rng.exponential(np.exp(5 - rows.age / 20 + 1.5 * (rows.arm == "a")))
    frame = rows.assign(months=np.minimum(time, 48).round(2) + 0.01, y=(time < 48) * 1)
    report = make_report(frame, time="months", horizon=12, points=4, models=["full"])
    rows = rows.drop_duplicates("age", ignore_index=True)[
        [s.name for s in report.results.models["points"].formula.inputs]
    ]
    return report, rows, fitbrief.predict(report, rows, model="points")[OUTPUT_NAMES].to_numpy(float)


@pytest.mark.parametrize(
    ("runner", "target"),
    [("python", "python"), ("r", "r"), ("sqlite", "sql"), ("duckdb", "sql"), ("postgresql", "sql")],
)
def test_a_script_equals_predict(score, runner, target, request, tmp_path):
    report, rows, expected = score
    path = fitbrief.export(report, target, tmp_path / "model", model="points")
    outputs = request.getfixturevalue(f"run_{runner}")(path, rows)
    np.testing.assert_allclose(outputs[OUTPUT_NAMES].to_numpy(float), expected, rtol=1e-9)


def test_the_workbook_equals_predict(score, run_libreoffice, tmp_path):
    report, rows, expected = score
    path = fitbrief.export(report, "xlsx", tmp_path / "model.xlsx", model="points")
    [output] = run_libreoffice([(path, rows.loc[0].tolist())])
    assert [output[name] for name in OUTPUT_NAMES] == pytest.approx(expected[0], rel=1e-9)


def test_the_redcap_fields_equal_predict(score, evaluate_redcap, tmp_path):
    report, rows, expected = score
    lines = (
        fitbrief.export(report, "redcap", tmp_path / "fields.txt", model="points").read_text().splitlines()
    )
    actual = [[evaluate_redcap(line, row) for line in lines] for row in rows.to_dict("records")]
    np.testing.assert_allclose(actual, expected, rtol=1e-9)
