"""The calculator and `predict` agree on the value, the refusal and the caution for the same text.

Each row of typed_values.tsv gives the text typed for one input, the value that it means (empty if it must be refused),
and part of the expected message.
"""

import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fitbrief

with Path(__file__).with_name("typed_values.tsv").open(encoding="utf-8") as file:
    CASES = list(csv.DictReader(file, delimiter="\t"))
COLUMN_NAMES = {"marker": "marker (U/ml)", "change": "change (z)"}
MARKER, CHANGE = COLUMN_NAMES.values()
BASE_ROW = {
    MARKER: "50",
    "age": "50",
    "pregnancies": "1",
    "pressure": "110",
    CHANGE: "0",
    "fraction": "1",
    "smokes": "0",
    "site": "south",
}
PASTE_ROWS = """texts => texts.map(text => {
  const getPart = name => document.querySelector(`[data-part="${name}"]`);
  getPart("paste").value = text;
  getPart("paste").dispatchEvent(new Event("input", {bubbles: true}));
  return [...["value", "low", "high", "amount"].map(name => getPart(name)?.value ?? ""), getPart("flag").textContent];
})"""


def make_row(case, key):
    return BASE_ROW | {COLUMN_NAMES.get(case["input"], case["input"]): case[key]}


def format_rows(frame, separator):
    """Return each row of `frame` as delimited text under the header."""
    header, *lines = frame.to_csv(sep=separator, index=False).splitlines()
    return [f"{header}\n{line}" for line in lines]


def assert_agreement(outputs, predicted):
    estimates = [[float(text or "nan") for text in output[:3]] for output in outputs]
    np.testing.assert_allclose(estimates, predicted.iloc[:, -4:-1], rtol=1e-9)
    assert [output[4].removesuffix(".") for output in outputs] == predicted.prediction_flag.tolist()


@pytest.fixture(scope="module")
def report(make_report):
    rng, row_count = np.random.default_rng(0), 200
    marker = np.exp(rng.uniform(0, 9, row_count)).round(2)
    frame = pd.DataFrame(
        {
            MARKER: [f"<{3 + 1.5 * (i % 2)}" if x < 3 else str(x) for i, x in enumerate(marker)],
            "age": np.r_[20, 80, rng.integers(20, 81, row_count - 2)],
            "pregnancies": rng.poisson(2, row_count),
            "pressure": rng.integers(90, 180, row_count),
            CHANGE: rng.normal(size=row_count).round(2),
            "fraction": np.r_[1, rng.random(row_count - 1).round(2)],
            "smokes": rng.integers(2, size=row_count),
            "site": rng.choice(["north", "south"], row_count),
        }
    )
    signal = np.log(marker) + frame.iloc[:, 1:7] @ [0.05, 0.5, 0.03, 1, 2, 1] + (frame.site == "north")
    frame["y"] = (100 + signal + rng.normal(size=row_count)).round(2)
    return make_report(frame, models=["full"], columns={"pressure": {"unit": "mm Hg"}}, missing_text=["-777"])


@pytest.fixture(scope="module")
def predicted(report):
    """One call for each case, so that no row's text shows another's decimal mark."""
    frames = (fitbrief.predict(report, pd.DataFrame([make_row(case, "typed")])) for case in CASES)
    return pd.concat(frames, ignore_index=True)


@pytest.mark.parametrize("index", range(len(CASES)), ids=[f"{c['input']}={c['typed']}" for c in CASES])
def test_predict_gives_the_expected_value_and_message(report, predicted, index):
    case, row = CASES[index], predicted.iloc[index]
    assert case["message"] in row.prediction_flag
    if not case["value"]:
        assert np.isnan(row.prediction) and row.prediction_flag.startswith("No prediction: ")
        return
    numeric_row = pd.DataFrame([make_row(case, "value")]).astype(dict.fromkeys(list(BASE_ROW)[:-1], float))
    assert row.prediction == pytest.approx(fitbrief.predict(report, numeric_row).prediction.item(), rel=1e-12)
    assert bool(row.prediction_flag) == bool(case["message"])


@pytest.mark.parametrize("browser", ["open_page", "open_page_in_firefox"])
def test_the_calculator_agrees_with_predict_on_every_case(
    request, browser, report, predicted, write_calculator
):
    open_browser_page = request.getfixturevalue(browser)
    rows = predicted[list(BASE_ROW)]
    is_text_field = np.array([case["input"] not in ("smokes", "site") for case in CASES])
    with open_browser_page(write_calculator(report)) as page:
        assert_agreement(page.calculate(rows[is_text_field].to_numpy().tolist()), predicted[is_text_field])
        for separator in "\t;,":
            assert_agreement(page.evaluate(PASTE_ROWS, format_rows(rows, separator)), predicted)


@pytest.mark.parametrize(("marker", "change"), [("5,000", "0.5"), ("5.000", "0,5")])
def test_the_rest_of_a_pasted_row_shows_its_decimal_mark(
    open_page, report, marker, change, write_calculator, tmp_path
):
    (text,) = format_rows(pd.DataFrame([BASE_ROW | {MARKER: marker, CHANGE: change}]), "\t")
    (tmp_path / "new.tsv").write_text(text)
    expected = fitbrief.predict(report, pd.DataFrame([BASE_ROW | {MARKER: 5000, CHANGE: 0.5}]))
    with open_page(write_calculator(report)) as page:
        outputs = page.evaluate(PASTE_ROWS, [text])
    assert_agreement(outputs, expected)
    assert_agreement(outputs, fitbrief.predict(report, tmp_path / "new.tsv"))


def test_the_calculator_agrees_with_predict_on_the_raw_cancerseek_rows(
    open_page, make_report, get_case_study_path, write_calculator
):
    path, options = get_case_study_path("cancerseek.xlsx"), {"sheet": "Table S6"}
    report = make_report(
        path,
        "Tumor type",
        negative="Normal",
        drop=["AJCC Stage", "CancerSEEK Logistic Regression Score", "CancerSEEK Test Result"],
        transform="log",
        missing="drop",
        models=["full"],
        **options,
    )
    predicted = fitbrief.predict(report, path, **options)
    assert predicted.prediction.notna().sum() == 1803
    assert predicted["CA-125 (U/ml)"].str.startswith("*").any()
    with open_page(write_calculator(report)) as page:
        assert_agreement(page.evaluate(PASTE_ROWS, format_rows(predicted.iloc[:, :-4], "\t")), predicted)


def test_the_calculator_agrees_with_predict_on_the_raw_donkey_rows(
    open_page, make_report, get_case_study_path, write_calculator
):
    path = get_case_study_path("donkeys.csv")
    dose = {"power": 0, "measurements": ["Girth", "Length"], "categories": {"Age": [], "Sex": []}}
    report = make_report(path, "Weight", kind="dose", models=None, dose=dose, drop=["WeightAlt"])
    names = [column_spec.name for column_spec in report.results.model.formula.inputs]
    with open_page(write_calculator(report)) as page:
        outputs = page.calculate(pd.read_csv(path, dtype=str)[names].to_numpy().tolist())
    assert len(outputs) == 544
    assert_agreement(outputs, fitbrief.predict(report, path))
