"""Regression tests for readability problems, on public tables."""

import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.document import Document
from fitbrief.templates.conditions import ReportConditions
from fitbrief.templates.numbers import format_two_digits

pytestmark = pytest.mark.max_cv_repeats(1)


def render_html(report):
    return Document(report.results, Workers(1)).render("report.html.j2", None)


def parse_table_cells(report, table):
    body = re.search(rf'<table id="tbl-{table}">.*?</table>', render_html(report), re.DOTALL)[0]
    rows = [re.findall(r"<t[dh]\b.*?>(.*?)</t[dh]>", row, re.DOTALL) for row in body.split("<tr")[1:]]
    return [[re.sub("<.*?>", "", cell).strip() for cell in row] for row in rows]


@pytest.mark.parametrize(("max_term_count", "table"), [(45, "formula"), (9, "ranges")])
def test_many_ranges_are_in_a_table(max_term_count, table, make_report, render_text, monkeypatch):
    monkeypatch.setattr(ReportConditions, "max_table_terms", max_term_count)
    rng = np.random.default_rng(0)
    x = rng.integers(0, 11, (300, 12)) + 20 * np.arange(12)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=x.sum(axis=1) + x[:, 0] ** 2 + rng.normal(0, 5, 300))
    report = make_report(frame, models=["curved"])
    displayed = [cell for row in parse_table_cells(report, table) for cell in row]
    assert all(f"{low} to {high}" in displayed for low, high in zip(x.min(0), x.max(0), strict=True))
    assert "x1 20 to 30" not in render_text(report)


def test_one_separated_district_among_sixty_is_no_caution(load_public_table, make_report, render_text):
    frame = load_public_table("mlmRev::Contraception").drop(columns="woman")
    frame = frame.assign(district="D" + frame.district.astype(str)).sample(frac=0.7, random_state=0)
    district_outcomes = frame.use[frame.district == "D11"]
    assert 0.01 / 50 < np.mean(frame.use == "N") ** len(district_outcomes) < 0.01 and set(
        district_outcomes
    ) == {"N"}
    report = make_report(frame, "use", models=["curved"])
    assert [f.severity for f in report.results.findings if f.code == "separation"] == ["note"]
    assert "The penalty keeps the coefficients finite" in render_text(report)


def test_a_subgroup_of_only_cases_has_no_ratio_to_compare(make_sample, make_report):
    frame = make_sample(300, binary=True)
    frame["stage"] = np.where(frame.y == 0, "none", np.where(frame.x0 > 1, "late", "early"))
    performance = make_report(frame, drop=["stage"], subgroups=["stage"]).results.sections["performance"]
    assert not any("observed_expected" in group["metrics"] for group in performance["subgroups"]["stage"])
    assert performance["uneven"]["stage"] == ["sensitivity"]


def test_a_doses_two_tables_agree_where_values_were_filled_in(load_public_table, make_report, render_text):
    frame = load_public_table("Stat2Data::Hawks")[["Species", "Age", "Culmen", "Tail", "Weight"]]
    report = make_report(frame, "Weight", kind="dose", models=None, missing="impute")
    dosing, metrics = report.results.sections["dosing"]["anaesthetic"], report.results.model.metrics
    assert [dosing["over"], dosing["under"]] == pytest.approx(
        [metrics[n].value for n in ("overdosed", "underdosed")]
    )
    assert "They agree" in render_text(report) and "tbl-complete-rows" not in render_html(report)


def test_two_levels_take_one_row_and_errors_keep_two_digits(load_public_table, make_report, monkeypatch):
    monkeypatch.setattr(ReportConditions, "max_inline_terms", 1)
    frame = load_public_table("medicaldata::indo_rct")[["rx", "risk", "outcome"]]
    report = make_report(frame, "outcome", prespecified=True, models=None)
    assert [row[:2] for row in parse_table_cells(report, "characteristics") if row[0].startswith("rx")] == [
        ["rx: 1_indomethacin", "295 (49%)"]
    ]
    fit = smf.logit("y ~ rx + risk", frame.assign(y=1 * (frame.outcome == "1_yes"))).fit(disp=0)
    assert sorted(row[-1] for row in parse_table_cells(report, "formula")[1:]) == sorted(
        f"{e:#.2g}" for e in fit.bse
    )
    assert [format_two_digits(x) for x in (0.2, 2.0, 1234.0)] == ["0.20", "2.0", "1,234"]
