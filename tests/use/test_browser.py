"""The calculator, the report and the index, in headless Chromium; the calculator in Firefox too."""

import csv
from copy import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal

import numpy as np
import pandas as pd
import pytest
from axe_playwright_python.sync_playwright import Axe

import fitbrief
from fitbrief.reports.builds.index import write_index

PHONE_WIDTH, DESKTOP_WIDTH = 360, 1366


@pytest.fixture(scope="module")
def site_directory(get_fitted_study, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    for name in ("awkward", "two"):
        get_fitted_study(name)[1].write(directory / name, "html")
    write_index(directory)
    return directory


def replace_model(report, **changes):
    results = report.results
    models = {**results.models, results.recommended: replace(results.model, **changes)}
    return fitbrief.Report(replace(results, models=models))


def assert_equal_to_python(open_page, frame, report, write_calculator):
    inputs = report.results.model.formula.inputs
    valid_rows = (
        frame[[column_spec.name for column_spec in inputs]]
        .head(60)
        .astype(object)
        .fillna("")
        .astype(str)
        .replace(r"^<(0\.)", r"\1", regex=True)
    )
    rng = np.random.default_rng(0)
    shuffled = valid_rows.apply(lambda column: rng.permutation(column.to_numpy()))
    edge_case_rows = [
        valid_rows.iloc[[1]].assign(**{column_spec.name: text})
        for column_spec in inputs
        for text in ([""] if column_spec.levels else ["", "0", "-3", "0.001", "3e2", "12x"])
    ]
    rows = pd.concat([valid_rows, shuffled, *edge_case_rows], ignore_index=True)
    expected = fitbrief.predict(report, rows)
    with open_page(write_calculator(report)) as page:
        actual = page.calculate(rows.to_numpy().tolist())
    numbers = [[float(text or "nan") for text in row[:3]] for row in actual]
    assert expected.prediction.notna().sum() > 100
    np.testing.assert_allclose(numbers, expected.iloc[:, -4:-1], rtol=1e-12, atol=1e-9)
    assert [row[4].removesuffix(".") for row in actual] == list(expected.prediction_flag)


@pytest.mark.parametrize(
    "study",
    [
        "curved",
        "bent",
        "bent-risk",
        "product",
        "spiked",
        "bounded",
        "capped-rate",
        "risk",
        "penalised",
        "none",
        "two",
        "two-root",
        "two-linear",
        "two-inverse",
        "four",
        "awkward",
    ],
)
def test_the_calculator_equals_python_in_numbers_and_in_reasons(
    open_page, get_fitted_study, study, write_calculator
):
    assert_equal_to_python(open_page, *get_fitted_study(study), write_calculator)


def test_the_calculator_equals_python_where_the_interval_widens(
    open_page, get_fitted_study, write_calculator
):
    frame, report = get_fitted_study("funnel")
    assert (report.results.model.interval.form, report.results.model.interval.not_negative) == (
        "banded",
        True,
    )
    assert_equal_to_python(open_page, frame, report, write_calculator)


def test_the_calculator_equals_python_with_a_ceiling_and_one_standard_error_for_all(
    open_page, get_fitted_study, write_calculator
):
    frame, report = get_fitted_study("risk")
    formula, interval = report.results.model.formula, report.results.model.interval
    inputs = tuple(
        replace(column_spec, ceiling=3.0) if column_spec.name == "c" else column_spec
        for column_spec in formula.inputs
    )
    interval = replace(interval, covariance=None, centre=None, spread=0.4)
    assert_equal_to_python(
        open_page,
        frame,
        replace_model(report, formula=replace(formula, inputs=inputs), interval=interval),
        write_calculator,
    )


@pytest.mark.parametrize("study", ["bent", "risk", "bounded", "two"])
def test_the_calculator_equals_python_in_firefox(
    open_page_in_firefox, get_fitted_study, study, write_calculator
):
    assert_equal_to_python(open_page_in_firefox, *get_fitted_study(study), write_calculator)


@pytest.mark.parametrize(
    ("loss", "rounding"),
    [("anaesthetic", ROUND_FLOOR), ("wormer", ROUND_CEILING), ("symmetric", ROUND_HALF_UP)],
)
def test_the_calculator_rounds_a_dose_the_safe_way(
    open_page, get_fitted_study, replace_study_tables, loss, rounding, write_calculator
):
    frame, report = get_fitted_study("two")
    rows = frame.iloc[:40, :4].astype(str).to_numpy().tolist()
    with open_page(write_calculator(replace_study_tables(report, dose={"loss": loss}))) as page:
        actual = page.calculate(rows)
    expected = [(Decimal(row[0]) * Decimal("0.022")).quantize(Decimal("0.1"), rounding) for row in actual]
    assert [Decimal(row[3]) for row in actual] == expected


def test_the_calculator_gives_no_dose_that_is_too_small_to_measure(
    open_page, get_fitted_study, replace_study_tables, write_calculator
):
    report = replace_study_tables(
        get_fitted_study("two")[1], dose={"loss": "wormer"}, columns={"weight": {"unit": "g"}}
    )
    with open_page(write_calculator(report)) as page:
        page.get_by_text("Fill in the example").click()
        displayed = page.get_by_role("status").inner_text()
    assert "too coarse" in displayed and "Dose of" not in displayed


def test_the_calculator_works_by_keyboard_and_never_extrapolates_silently(
    open_page, site_directory, get_fitted_study
):
    new = pd.DataFrame([{"girth": 115.5, "length": 95, "sex": "male", "age": "<2"}])
    _, _, _, _, value, low, high, _ = fitbrief.predict(get_fitted_study("two")[1], new).iloc[0]
    with open_page(site_directory / "two" / "report.html", PHONE_WIDTH) as page:
        status, girth = page.get_by_role("status"), page.get_by_label("girth (cm)")
        assert "Predicted" not in status.inner_text()
        girth.focus()
        for keys in ("115,5", "95", "m", "<"):
            page.keyboard.type(keys)
            page.keyboard.press("Tab")
        displayed = status.inner_text()
        assert (
            f"{value:.0f}\xa0kg" in displayed
            and f"{low:.0f} to {high:.0f}\xa0kg" in displayed
            and "Dose of" in displayed
        )
        girth.fill("200")
        assert "outside the fitted range" in status.inner_text() and "Dose of" not in status.inner_text()
        girth.fill("1,150")
        assert "write 1150 or 1.15" in status.inner_text() and "Predicted" not in status.inner_text()


def test_awkward_names_are_shown_as_typed_in_the_calculator(open_page, site_directory, special_names):
    with open_page(site_directory / "awkward" / "report.html") as page:
        displayed = page.locator("#calculator").text_content()
    assert [name for name in special_names if name not in displayed] == []


def test_the_report_reads_without_javascript(open_page, site_directory):
    with open_page(site_directory / "two" / "report.html", java_script_enabled=False) as page:
        assert not page.locator("#calculator").is_visible()
        assert all(
            page.locator(key).first.is_visible()
            for key in (".answer", ".equation", "#tbl-effects", "#fig-nomogram img")
        )


@pytest.mark.parametrize("width", [PHONE_WIDTH, DESKTOP_WIDTH])
@pytest.mark.parametrize("name", ["two/report.html", "awkward/report.html", "index.html"])
def test_a_page_is_accessible_and_does_not_scroll_sideways(open_page, site_directory, name, width):
    image_paths = list(site_directory.glob("*/figures/answer.svg")) if name == "index.html" else []
    with open_page(site_directory / name, width, image_paths) as page:
        if not image_paths:
            page.get_by_text("Fill in the example").click()
            page.locator("#calculator input").first.fill("500")
        violations = Axe().run(page).response["violations"]
        serious = [
            (v["id"], v["nodes"][0]["html"][:200])
            for v in violations
            if v["impact"] in ("serious", "critical")
        ]
        assert serious == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")


@pytest.mark.parametrize("width", [PHONE_WIDTH, DESKTOP_WIDTH])
def test_tables_sort_and_downloads_hold_what_is_shown(open_page, site_directory, width):
    with open_page(site_directory / "two" / "report.html", width) as page:
        table = page.locator("#tbl-effects")
        names = table.locator("td:nth-child(1)").all_inner_texts()
        for descending in (False, True):
            table.locator("th button").nth(2).press("Enter")
            sizes = [
                float(text.split("%")[0].replace("−", "-"))
                for text in table.locator("td:nth-child(3)").all_inner_texts()
            ]
            assert len(set(sizes)) > 3 and sizes == sorted(sizes, reverse=descending)
        table.locator("th button").first.click()
        assert table.locator("td:nth-child(1)").all_inner_texts() == sorted(names)
        for selector, file in (
            ("#tbl-effects", "tables/effects.csv"),
            ("#fig-nomogram", "figures/nomogram.svg"),
        ):
            with page.expect_download() as download:
                page.locator(f"{selector} a.download").click()
            assert file.endswith("/" + download.value.suggested_filename)
            assert download.value.path().read_bytes() == (site_directory / "two" / file).read_bytes()
    rows = list(
        csv.reader(
            (site_directory / "two" / "tables" / "effects.csv").read_text(encoding="utf-8").splitlines()
        )
    )
    assert [row[0] for row in rows[1:]] == names
    assert rows[0][0].startswith("\ufeff")
