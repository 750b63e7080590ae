"""A points score in the report, on its card, in `predict`, in the calculator and in `diff`."""

import re

import numpy as np
import pandas as pd
import pytest
from pypdf import PdfReader
from scipy.special import expit
from statsmodels.duration.survfunc import CumIncidenceRight

import fitbrief
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.formats.pdf import convert_to_pdf, load_weasyprint
from fitbrief.reports.formats.points_card import render_points_card
from fitbrief.reports.render.document import Document
from fitbrief.templates.points_card import PointsCard
from fitbrief.templates.view import View

pytestmark = pytest.mark.max_cv_repeats(1)

MARKUP_LEVEL = "<b>x</b> & y"


def make_frame(has_steps, row_count=500):
    """Return rows whose log odds are a score if `has_steps`, and otherwise linear."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(20, 100, row_count) * 1.0,
            "sbp": rng.normal(130, 20, row_count).round(),
            "ward": rng.choice(["a", "b", MARKUP_LEVEL], row_count),
        }
    )
    age, sbp = (
        (frame.age > 60, frame.sbp <= 120) if has_steps else (frame.age / 20 - 2, (140 - frame.sbp) / 15)
    )
    frame["y"] = 1 * (
        rng.random(row_count) < expit(2.5 * age + 2 * sbp + 2 * (frame.ward == MARKUP_LEVEL) - 3)
    )
    frame.loc[::10, "age"] = np.nan
    return frame


@pytest.fixture(scope="module")
def stepped_report(make_report):
    return make_report(make_frame(True), points=3, models=["full"], missing="impute")


@pytest.fixture(scope="module")
def linear_report(make_report):
    return make_report(make_frame(False), points=3, models=["full"], missing="impute")


def get_card(report):
    return PointsCard(report.results, View.from_results(report.results))


def find_answer(item, value):
    """Return the (text, points) of the one answer whose printed text a reader would tick for `value`."""

    def is_match(text):
        if pd.isna(value):
            return text == "not recorded"
        if isinstance(value, str):
            return value in re.split(", | or ", text)
        limits = re.fullmatch(r"(?:over (\d+))?(?:, up to )?(\d+)?(?: or less)?", text)
        return limits and float(limits[1] or "-inf") < value <= float(limits[2] or "inf")

    [answer] = [answer for answer in item.answers if is_match(answer[0])]
    return answer


def test_the_score_is_recommended_only_if_it_is_as_good(stepped_report, linear_report, render_text):
    assert (stepped_report.results.recommended, linear_report.results.recommended) == ("points", "full")
    assert "so it is recommended" in render_text(stepped_report)
    text = render_text(linear_report)
    assert "Its risks are clearly worse" in text and "the full model stays recommended" in text


def test_adding_up_the_card_gives_the_totals_and_risks_of_predict(stepped_report):
    card, rows = get_card(stepped_report), make_frame(True)
    predicted = fitbrief.predict(stepped_report, rows, model="points")
    totals = [sum(find_answer(item, row[item.label])[1] for item in card.items) for _, row in rows.iterrows()]
    assert predicted.points.tolist() == totals
    risks = {row.total: (row.risk.value, row.risk.low, row.risk.high) for row in card.risks}
    actual = predicted[["prediction", "prediction_low", "prediction_high"]]
    np.testing.assert_allclose(actual, [risks[total] for total in totals])
    assert predicted.prediction_flag[rows.age.isna()].str.contains("age is missing").all()
    for band in card.section.bands:
        y = rows.y[predicted.points.between(band.low, band.high)]
        assert (band.count, band.observed.value) == (len(y), pytest.approx(y.mean()))
        assert band.count >= 20 and {y.sum(), len(y) - y.sum()}.isdisjoint({1, 2})


def test_a_refused_row_has_no_total_and_an_existing_points_column_is_kept(linear_report):
    rows = make_frame(False).loc[1:2].assign(points=[-1, -2], sbp=["high", "120"])
    predicted = fitbrief.predict(linear_report, rows, model="points")
    assert predicted.points.tolist() == [-1, -2]
    assert predicted.points_2.isna().tolist() == [True, False]
    assert "points" not in fitbrief.predict(linear_report, rows.drop(columns="points"))


@pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")  # in its standard errors
def test_with_competing_events_the_total_alone_gives_the_risk(make_report):
    rows, rng = make_frame(False).dropna().drop(columns="y"), np.random.default_rng(1)
    rates = [np.exp(rows.age / 25 - rows.sbp / 40), np.exp(rows.sbp / 30 - 6), np.full(len(rows), 0.2)]
    times = rng.exponential(1 / np.array(rates))
    rows = rows.assign(years=times.min(axis=0).round(3) + 0.001, y=np.array([1, 2, 0])[times.argmin(axis=0)])
    report = make_report(rows, time="years", horizon=1, competing=["2"], points=4, models=["full"])
    predicted = fitbrief.predict(report, rows, model="points")
    assert predicted.groupby("points").prediction.agg(np.ptp).max() < 1e-12
    for band in get_card(report).section.bands:
        members = rows[predicted.points.between(band.low, band.high)]
        curve = CumIncidenceRight(members.years.to_numpy(), members.y.to_numpy())
        assert band.observed.value == pytest.approx(curve.cinc[0][curve.times <= 1][-1], abs=1e-6)


def test_whole_grades_and_a_spike_are_listed_as_such(make_report):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"grade": rng.integers(1, 5, 400), "smoker": rng.integers(2, size=400)})
    frame["chol"] = rng.normal(240, 20, 400).round() * (rng.random(400) < 0.8)
    eta = 2 * (frame.grade > 2) + 2 * frame.smoker + 2 * (frame.chol == 0) - 2.5
    report = make_report(frame.assign(y=1 * (rng.random(400) < expit(eta))), points=3, models=["full"])
    answers = {
        item.label: [(text, points > 0) for text, points in item.answers] for item in get_card(report).items
    }
    assert answers == {
        "grade": [("1 to 2", False), ("3 to 4", True)],
        "smoker": [("no (0)", False), ("yes (1)", True)],
        "chol": [("any other value", False), ("exactly 0", True)],
    }


def test_the_card_prints_on_one_side(stepped_report, read_pdf_text, tmp_path):
    load_weasyprint()
    files = render_points_card(Document(stepped_report.results, Workers(1)), convert_to_pdf)
    (path := tmp_path / "card.pdf").write_bytes(files["points-card.pdf"])
    text, card = read_pdf_text(path), get_card(stepped_report)
    assert len(PdfReader(path).pages) == 1
    assert all(answer in text for item in card.items for answer, _ in item.answers) and MARKUP_LEVEL in text
    assert all(f"{row.risk.value:.0%}" in text for row in card.risks)


def test_the_calculators_equal_predict_in_chromium(stepped_report, open_page, tmp_path):
    (path := tmp_path / "report.html").write_text(stepped_report.html(), "utf-8")
    card, rows = get_card(stepped_report), make_frame(True).head(3)
    predicted = fitbrief.predict(stepped_report, rows, model="points")
    with open_page(path) as page:
        form = page.locator("#points-calculator")
        result = form.locator("[data-total]:visible")
        for _, row in predicted.iterrows():
            for index, item in enumerate(card.items):
                assert result.count() == 0
                answer_index = item.answers.index(find_answer(item, row[item.label]))
                form.locator(".item").nth(index).locator("input").nth(answer_index).check()
            assert f"Total: {row.points} point" in result.inner_text()
            assert float(result.locator("data").get_attribute("value")) == pytest.approx(row.prediction)
            form.get_by_role("button", name="Clear").click()
        names = [spec.name for spec in card.formula.inputs]
        outputs = page.calculate(rows[names].astype(str).fillna("").replace("nan", "").to_numpy().tolist())
    assert [float(output[0]) for output in outputs] == pytest.approx(predicted.prediction.tolist())


def test_diff_says_what_changed_in_the_score(stepped_report, linear_report, make_report):
    unscored_report = make_report(make_frame(False), models=["full"], missing="impute")
    pairs = [
        (stepped_report, linear_report),
        (linear_report, linear_report),
        (unscored_report, linear_report),
    ]
    assert [fitbrief.diff(*pair).points_score for pair in pairs] == ["conditions", "same", "added"]
    assert fitbrief.diff(unscored_report, unscored_report).points_score is None


def test_noise_gets_no_card(make_report, render_text):
    frame = make_frame(False, 120).assign(y=np.arange(120) % 7 < 3).sample(frac=1, random_state=0)
    report = make_report(frame, points=3, models=["full"])
    assert render_points_card(Document(report.results, Workers(1)), convert_to_pdf) == {}
    assert "add up the points" not in render_text(report)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcome": "sbp"}, '--points cannot be used with an outcome of the kind "regression"'),
        ({"prespecified": True}, "--points cannot be used with --prespecified"),
        ({"force": ["age"]}, "--points cannot be used with --force"),
        ({"effect": "ward"}, "--points cannot be used with --effect"),
        ({"time": "sbp", "strata": "ward"}, "--points cannot be used with --strata"),
        ({"models": ["points"]}, "added with --points N"),
        ({"points": 0}, "points"),
    ],
)
def test_a_meaningless_combination_is_refused_by_name(options, message):
    with pytest.raises(fitbrief.InputError, match=message):
        fitbrief.report(make_frame(False), **{"outcome": "y", "points": 3, "jobs": 1} | options)
