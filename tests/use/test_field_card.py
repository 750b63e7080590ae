"""The card is read from its printed text, and compared with the model's own predictions."""

import io
import math
import re
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from html import unescape

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader

import fitbrief
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.formats.field_card import LAYOUTS, render_card_html, render_field_card
from fitbrief.reports.formats.pdf import convert_to_pdf
from fitbrief.reports.render.document import Document

STUDIES = ["none", "one", "two", "two-root", "two-linear", "two-inverse", "four", "four-root", "breeds"]
DRUG = {"name": "Examplamine", "mg_per_kg": 2.2, "mg_per_ml": 100}


def render_card(report):
    return render_card_html(Document(report.results, Workers(1)), LAYOUTS[0]).partition("<body>")[2]


def strip_tags(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).replace("−", "-").split())


def parse_tables(html):
    """Each table, as rows of cells."""
    return [
        [
            [strip_tags(cell) for cell in re.findall(r"<t[hd]\b.*?</t[hd]>", row, re.S)]
            for row in table.split("<tr")[1:]
        ]
        for table in re.findall(r"<table.*?</table>", html, re.S)
    ]


def find_section(html, heading):
    """The last section with such a heading."""
    return next((text for text in html.split("<h2>")[::-1] if re.match(heading, text)), "")


def strip_unit(header):
    return header.split(" (")[0]


def parse_strips(parsed_tables):
    return [
        (strip_unit(top[0]), a, b)
        for top, low in parsed_tables
        for a, b in zip(top[1:], low[1:], strict=True)
        if a
    ]


def parse_lookup_table(html):
    """Return the lookup table as (inputs, weight) pairs; the weight is NaN for an empty cell."""
    parsed_tables = parse_tables(find_section(html, "Step 1"))
    if "two-way" in html:
        (side, top), columns, *rows = parsed_tables[0]
        return [
            ({strip_unit(side): float(row[0]), strip_unit(top): float(column)}, float(cell or "nan"))
            for row in rows
            for column, cell in zip(columns[:-1], row[1:-1], strict=True)
        ]
    if "strip" in find_section(html, "Step 1"):
        return [({name: float(value)}, float(cell)) for name, value, cell in parse_strips(parsed_tables)]
    return [({parsed_tables[0][0][0]: level}, float(cell)) for level, cell in parsed_tables[0][1:]]


def parse_corrections(html):
    """Return, for each input and entry, its corrections as (minimum weight, maximum weight, text)."""
    text, entries_by_input = find_section(html, "Step 2. Correct"), {}
    for head, *rows in parse_tables(text):
        if head[0].endswith("so far"):
            bands = [tuple(map(float, band.split(" to "))) for band in head[1:]]
            for label, *figures in rows:
                name, entry = label.removesuffix(" cm").split(": ")
                listed = [(*band, figure) for band, figure in zip(bands, figures, strict=True)]
                entries_by_input.setdefault(name, {}).setdefault(entry, []).extend(listed)
        else:
            triples = (
                parse_strips([[head, *rows]])
                if rows[0][0] == "correction"
                else [(head[0], *row) for row in rows]
            )
            for name, entry, figure in triples:
                entries_by_input.setdefault(name, {})[entry] = [(0, math.inf, figure)]
    return entries_by_input


def apply_correction(weight, figures):
    figure = next((text for low, high, text in figures if low <= weight < high), "")
    if figure in ("", "none"):
        return weight if figure else math.nan
    return (
        weight + float(figure.replace(" ", "")) if figure[0] in "+-" else weight * float(figure.lstrip("× "))
    )


@pytest.mark.parametrize("study", STUDIES)
def test_the_table_with_its_corrections_gives_the_prediction_within_1_percent(get_fitted_study, study):
    report, rng, rows = get_fitted_study(study)[1], np.random.default_rng(0), []
    html = render_card(report)
    others = parse_corrections(html)
    for inputs, cell in parse_lookup_table(html) * 10:
        row, weight = dict(inputs, cell=cell), cell
        for name, entries in others.items():
            row[name] = list(entries)[rng.integers(len(entries))]
            weight = apply_correction(weight, entries[row[name]])
        rows.append(row | {"read": weight})
    frame = pd.DataFrame(rows).dropna(subset="cell")
    assert frame.read.notna().mean() > 0.95
    frame = frame.dropna()
    np.testing.assert_allclose(frame.read, fitbrief.predict(report, frame).prediction, rtol=0.01)


@pytest.mark.parametrize("study", ["none", "one", "two", "two-root", "two-linear", "two-inverse", "four"])
def test_the_printed_formula_gives_the_prediction_within_1_percent(get_fitted_study, study):
    frame, report = get_fitted_study(study)
    left, right = strip_tags(re.search(r'<p class="equation">.*?</p>', render_card(report), re.S)[0]).split(
        " = "
    )
    total = float(right.split()[0])
    for sign, size, logged, name, level in re.findall(
        r"([-+]) ([\d.]+) × (?:ln\((\w+)\)|\[(\w+) is (.*?)\])", right
    ):
        total += float(sign + size) * (np.log(frame[logged]) if logged else frame[name] == level)
    power = 1 if left == "weight" else 0 if left == "ln(weight)" else float(left.split()[-1])
    weight = total ** (1 / power) if power else np.exp(total)
    np.testing.assert_allclose(weight, fitbrief.predict(report, frame).prediction, rtol=0.01)


def test_the_table_is_empty_far_from_every_animal_and_filled_beside_each(get_fitted_study):
    frame, report = get_fitted_study("two")
    distances = [
        (np.hypot(frame.girth - measurements["girth"], frame.length - measurements["length"]).min(), cell)
        for measurements, cell in parse_lookup_table(render_card(report))
    ]
    assert {math.isnan(cell) for distance, cell in distances if distance > 5.5} == {True}
    assert {math.isnan(cell) for distance, cell in distances if distance < 1.2} == {False}


@pytest.mark.parametrize(
    ("loss", "unit", "kilograms", "strength", "rounding", "advice"),
    [
        ("anaesthetic", "kg", "1", 100, ROUND_FLOOR, "lighter"),
        ("wormer", "lb", "0.45359237", 20, ROUND_CEILING, "heavier"),
        ("symmetric", "g", "0.001", 0.1, ROUND_HALF_UP, "nearer"),
        ("anaesthetic", "kg", "1", None, ROUND_FLOOR, "lighter"),
    ],
)
def test_doses_are_converted_and_rounded_the_safe_way(
    get_fitted_study, replace_study_tables, loss, unit, kilograms, strength, rounding, advice
):
    changes = {
        "dose": {"loss": loss},
        "columns": {"weight": {"unit": unit}},
        "drug": DRUG | {"mg_per_ml": strength},
    }
    html = render_card(replace_study_tables(get_fitted_study("one")[1], **changes))
    text = find_section(html, "Step 3")
    doses = {weight: dose for _, weight, dose in parse_strips(parse_tables(text))}
    assert len(doses) > 20 and f"take the {advice}" in text and f"dose ({'ml' if strength else 'mg'})" in text
    for weight, dose in doses.items():
        exact = Decimal(weight) * Decimal(kilograms) * Decimal("2.2") / Decimal(str(strength or 1))
        assert Decimal(dose) == exact.quantize(Decimal("0.1"), rounding)
    weight, entry, dose = re.search(
        r"([\d.]+) \w+\. In the dose table that counts as ([\d.]+).*give ([\d.]+)", strip_tags(html)
    ).groups()
    side = {"lighter": -1, "heavier": 1, "nearer": 0}[advice]
    assert doses[entry] == dose and 0 <= side * (float(entry) - float(weight)) < 5


def test_a_dose_too_small_to_measure_is_not_printed(get_fitted_study, replace_study_tables):
    report = replace_study_tables(
        get_fitted_study("one")[1], dose={"loss": "wormer"}, columns={"weight": {"unit": "g"}}
    )
    text = find_section(render_card(report), "Step 3")
    assert {dose for _, _, dose in parse_strips(parse_tables(text))} == {"–"} and "too coarse" in text


@pytest.mark.parametrize("unit", ["", "stone"])
def test_a_drug_needs_a_known_unit_of_weight(get_fitted_study, replace_study_tables, unit):
    with pytest.raises(fitbrief.InputError, match="needs a weight in kg, g or lb"):
        replace_study_tables(get_fitted_study("one")[1], columns={"weight": {"unit": unit}}).summary()


@pytest.mark.parametrize(
    ("study", "paper"), [("none", "A4"), ("two", "Letter"), ("four-root", "Letter"), ("awkward", "A4")]
)
def test_the_card_is_one_sheet_with_all_its_parts(
    get_fitted_study, replace_study_tables, special_names, read_pdf_text, study, paper
):
    report = replace_study_tables(get_fitted_study(study)[1], style={"paper": paper})
    pdf = render_field_card(Document(report.results, Workers(1)), convert_to_pdf)["field-card.pdf"]
    pages = PdfReader(io.BytesIO(pdf)).pages
    assert len(pages) <= 2 and round(pages[0].mediabox.width) == {"A4": 595, "Letter": 612}[paper]
    text = read_pdf_text(io.BytesIO(pdf)).replace(" ", "")
    expected = [
        "Who it is for",
        "Step 1. Read",
        "Step 2. Correct",
        "Step 3",
        "Worked example",
        "How accurate",
    ]
    if study == "awkward":  # a machine may have no Chinese font
        expected += [name for name in special_names if name != "体重"]
    assert [phrase for phrase in expected if phrase.replace(" ", "") not in text] == []


def test_awkward_names_are_text_on_the_card(get_fitted_study, special_names):
    html = render_card(get_fitted_study("awkward")[1])
    assert "<script" not in html and [name for name in special_names if name not in strip_tags(html)] == []


@pytest.mark.parametrize(
    ("layout", "advice"), [(LAYOUTS[-2], "ln(girth)"), (LAYOUTS[-1], "too long for one sheet")]
)
def test_a_formula_that_cannot_be_tabulated_still_gets_a_usable_card(get_fitted_study, layout, advice):
    text = strip_tags(render_card_html(Document(get_fitted_study("two")[1].results, Workers(1)), layout))
    assert advice in text and "Step 2. Read the dose" in text and "Correct it" not in text


@pytest.mark.parametrize("study", ["noise", "curved"])
def test_there_is_no_card_without_a_dosing_formula(get_fitted_study, study):
    assert render_field_card(Document(get_fitted_study(study)[1].results, Workers(1)), convert_to_pdf) == {}
