"""What the calculator makes of typed and pasted text."""

from copy import replace

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.analyses.core.records import Estimate
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.formats.field_card import LAYOUTS, render_card_html
from fitbrief.reports.render.document import Document
from fitbrief.templates.environment import strip_tags

LONG_LEVEL = "referred by a district nurse"


@pytest.fixture(scope="module")
def many_input_study(make_sample, make_report, write_calculator):
    rng = np.random.default_rng(0)
    frame = make_sample(200, 24).assign(
        income=rng.uniform(12_000, 90_000, 200).round(),
        trace=rng.uniform(1e-6, 9e-6, 200),
        smokes=rng.integers(2, size=200),
        route=rng.choice(["self, by phone", LONG_LEVEL], 200),
    )
    report = make_report(frame, models=["full"], columns={"x0": {"unit": "cm"}})
    return frame, report, write_calculator(report)


def read_prediction(page):
    return float(page.locator('[data-part="value"]').get_attribute("value") or "nan")


def test_a_model_of_many_inputs_takes_a_pasted_row_by_its_names(open_page, many_input_study):
    frame, report, path = many_input_study
    row = frame[frame.route != LONG_LEVEL].iloc[:1, ::-1]
    assert 'id="calculator"' in Document(report.results, Workers(1)).render("sections/use.html.j2", "screen")
    with open_page(path) as page:
        paste_box = page.locator("textarea")
        for separator in "\t,;":
            paste_box.fill(row.to_csv(sep=separator, index=False))
            assert read_prediction(page) == pytest.approx(fitbrief.predict(report, row).prediction.item())
        for text, phrase in (
            (row.drop(columns="x7").to_csv(index=False), "also needs these: x7"),
            (row.to_csv(index=False, header=False), "exactly two lines"),
            (row.assign(route="by sea").to_csv(index=False), "route has a level that"),
            (row.assign(smokes=0.5).to_csv(index=False), "smokes must be 0 or 1"),
        ):
            paste_box.fill(text)
            assert phrase in page.locator("#calculator").inner_text() and np.isnan(read_prediction(page))


def test_the_paste_box_never_erases_the_form(open_page, many_input_study):
    frame, _, path = many_input_study
    with open_page(path) as page:
        paste_box, field = page.locator("textarea"), page.get_by_label("x1", exact=True)
        row_text = frame.iloc[:1].to_csv(index=False)
        paste_box.fill(row_text)
        page.locator("summary").click()
        field.fill("0.25")
        expected = read_prediction(page)
        paste_box.press("Enter")
        assert (field.input_value(), read_prediction(page)) == ("0.25", expected)
        for text in ("x", "a,b\n1,2", row_text + "x"):
            paste_box.fill(text)
            assert field.input_value() == "0.25" and np.isnan(read_prediction(page))
            assert "The form is unchanged" in page.get_by_role("status").inner_text()
        paste_box.fill("")
        assert read_prediction(page) == expected


def test_a_result_with_a_caution_is_not_full_size(open_page, get_fitted_study, write_calculator):
    with open_page(write_calculator(get_fitted_study("two")[1])) as page:
        font_sizes = []
        for girth in ("115", "<115", "400"):
            page.calculate([[girth, "95", "male", ">5"]])
            estimate = page.locator('[data-part="value"]')
            font_sizes.append(estimate.evaluate("element => parseFloat(getComputedStyle(element).fontSize)"))
    assert font_sizes[0] == 1.5 * font_sizes[1] == 1.5 * font_sizes[2]


def test_a_point_is_ambiguous_where_the_decimal_mark_is_a_comma(
    open_page, get_fitted_study, write_calculator
):
    path, expected = (
        write_calculator(get_fitted_study("two")[1]),
        "girth could mean two numbers (write 115250 or 115.25)",
    )
    with open_page(path) as page:
        points, mixed = page.calculate([["115.250", length, "male", ">5"] for length in ("95.5", "95,5")])
    assert points[4] == "" and expected in mixed[4]
    with open_page(path, locale="de-DE") as page:
        assert expected in page.calculate([["115.250", "95", "male", ">5"]])[0][4]


def test_it_reads_units_limits_and_its_own_hints(open_page, many_input_study):
    frame, report, path = many_input_study
    row = frame.iloc[:1].assign(x0=1.5, x1=0.5, income=45_000, trace=2.5e-6)
    with open_page(path, 390) as page:
        page.locator("textarea").fill(row.to_csv(index=False))
        page.locator("summary").click()
        for name, text in {
            "x0 (cm)": "1.5 cm",
            "x1": "<0.5",
            "income": "45 000",
            "trace": "2.5 × 10⁻⁶",
        }.items():
            page.get_by_label(name, exact=True).fill(text)
        expected = fitbrief.predict(report, row.assign(x1="<0.5")).iloc[0]
        assert read_prediction(page) == pytest.approx(expected.prediction)
        assert page.locator('[data-part="flag"]').inner_text() == expected.prediction_flag + "."
        for field in page.locator("input").all()[-2:]:
            for end in field.locator("+ small").inner_text().split(" to "):
                field.fill(end)
                assert field.get_attribute("aria-invalid") == "false"
        page.get_by_label("x0 (cm)").fill("1.5 mm")
        assert np.isnan(read_prediction(page))
        assert page.get_by_label("smokes").locator("option").all_inner_texts()[1:] == ["0", "1"]
        assert page.get_by_label("route").bounding_box()["width"] > 8 * len(LONG_LEVEL)


def test_the_example_is_marked_and_never_replaces_a_measurement(
    open_page, get_fitted_study, write_calculator
):
    with open_page(write_calculator(get_fitted_study("two")[1])) as page:
        example, status = page.get_by_text("Fill in the example"), page.get_by_role("status")
        example.click()
        page.get_by_label("girth").fill("116")
        assert "Example only" in status.inner_text() and example.is_disabled()
        page.get_by_label("length").fill("96")
        for name in ("sex", "age"):
            page.get_by_label(name).select_option(index=1)
        assert "Example only" not in status.inner_text() and "Dose of" in status.inner_text()
        assert "errs low on purpose" in page.locator("#calculator").inner_text()


def test_no_dose_is_given_for_a_size_that_the_category_never_had(open_page, make_report, write_calculator):
    rng = np.random.default_rng(0)
    young = np.arange(200) < 60
    girth = rng.normal(np.where(young, 90, 120), 4)
    weight = 0.01 * girth**2 * np.where(young, 0.9, 1) * rng.lognormal(0, 0.03, 200)
    frame = pd.DataFrame(
        {"girth": girth.round(), "age": np.where(young, "foal", "adult"), "y": weight.round(1)}
    )
    report = make_report(
        frame,
        kind="dose",
        models=None,
        dose={"power": 0, "measurements": ["girth"], "categories": {"age": []}},
        columns={"y": {"unit": "kg"}},
        drug={"name": "Examplamine", "mg_per_kg": 2},
    )
    with open_page(write_calculator(report)) as page:
        anomalous, *typical = page.calculate(
            [["125", "foal"], *frame[["girth", "age"]].astype(str).to_numpy().tolist()]
        )
    assert anomalous[3:] == ["", "Caution: the prediction is far from those measured where age is foal."]
    assert np.mean([bool(row[4]) for row in typical]) < 0.02


def test_a_poor_hold_out_is_reported_wherever_a_dose_is(get_fitted_study):
    results = get_fitted_study("two")[1].results
    proportion = Estimate(value=0.3, low=0.2, high=0.4)
    scores = results.model.metrics | {"overdosed": proportion, "coverage": proportion}
    models = {name: replace(m, holdout=scores) for name, m in results.models.items()}
    document = Document(replace(results, models=models), Workers(1))
    card = strip_tags(render_card_html(document, LAYOUTS[3]))
    for text in (
        card,
        *map(document.render_text, ("summary.html.j2", "calculator.html.j2", "cautions.html.j2")),
    ):
        assert "do not count on the lower figure" in text
    assert "Midway between two, take the one that gives the lower weight" in card
