"""One report with failed checks and cautions, at phone width, in dark mode and in print."""

import io
import re
import shutil
from base64 import b64decode
from copy import replace

import numpy as np
import pytest
from axe_playwright_python.sync_playwright import Axe
from pypdf import PdfReader

from fitbrief.reports.builds.index import write_index
from fitbrief.reports.figures.label_wrapping import wrap_distinct_labels

CAUTION = "Only for adults."
IN_VIEWPORT_SCRIPT = "e => (r => r.top >= 0 && r.bottom <= innerHeight && r.left >= 0 && r.right <= innerWidth)(e.getBoundingClientRect())"  # noqa: E501


@pytest.fixture(scope="module")
def report(make_sample, make_report):
    frame = make_sample(900, binary=True).assign(
        ward=np.resize([f"ward {k}" for k in range(8)], 900),
        shift=np.resize(["-2", "-10", "-1", "3", "20"], 900),
    )
    checks = {"floor": {"auc": 0.999, "accuracy": 0.99, "sensitivity": 0.999}, "ceiling": {"brier": 0.001}}
    return make_report(
        frame, models=["full"], categorical=["shift"], checks=checks, text={"caution": CAUTION}
    )


@pytest.fixture(scope="module")
def site_directory(report, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    report.write(directory / "s", "html")
    write_index(directory)
    return directory


@pytest.fixture
def phone_page(open_page, site_directory):
    with open_page(site_directory / "s/report.html", color_scheme="dark") as page:
        page.set_viewport_size({"width": 390, "height": 720})
        page.wait_for_selector(".table.wide")
        yield page


def test_warnings_stand_on_the_first_screen_and_with_the_calculator(phone_page):
    count = phone_page.get_by_text(re.compile(r"Read first: 4 failed checks and \d caution"))
    assert count.evaluate(IN_VIEWPORT_SCRIPT)
    caution_text = phone_page.locator("#cautions").inner_text()
    assert (
        caution_text.count("A check failed"),
        "1 more check failed" in caution_text,
        CAUTION in caution_text,
    ) == (
        3,
        True,
        True,
    )
    link = phone_page.get_by_role("link", name="Calculator")
    assert link.evaluate(IN_VIEWPORT_SCRIPT)
    link.click()
    assert phone_page.locator("#calculator-title").evaluate(IN_VIEWPORT_SCRIPT)
    calculator_text = phone_page.locator("#calculator").inner_text()
    assert (calculator_text.count("A check failed"), CAUTION in calculator_text) == (4, True)


def test_what_does_not_fit_a_phone_says_so_and_keeps_its_row_labels(phone_page):
    boxes = phone_page.locator(".scroll").evaluate_all(
        "all => all.map(e => [e.scrollWidth > e.clientWidth + 1, getComputedStyle(e, '::before').content])"
    )
    assert {(overflows, "Scroll" in scroll_hint) for overflows, scroll_hint in boxes} == {
        (True, True),
        (False, False),
    }
    label = phone_page.locator("#tbl-subgroups td", has_text="ward 3")
    label.scroll_into_view_if_needed()
    assert label.evaluate("e => (e.closest('.scroll').scrollLeft = 999, e.closest('.scroll').scrollLeft)") > 0
    assert label.evaluate(IN_VIEWPORT_SCRIPT)


def test_figures_fit_a_phone_and_can_be_read_without_javascript(open_page, site_directory):
    def get_label_pixels(image, inches):
        return 8 / 72 / inches * image.bounding_box()["width"]  # tick labels are 8 points

    with open_page(site_directory / "s/report.html", java_script_enabled=False, has_touch=True) as page:
        page.set_viewport_size({"width": 390, "height": 720})
        first, other = page.locator("#fig-answer img"), page.locator("#fig-decisions img")
        source = page.locator("#fig-answer source").get_attribute("srcset")
        points = float(re.search(r'width="([\d.]+)pt"', b64decode(source.partition(",")[2]).decode())[1])
        assert get_label_pixels(first, points / 72) >= 10
        assert first.bounding_box()["height"] > first.bounding_box()["width"]  # its panels are stacked
        assert other.bounding_box()["width"] < 390
        other.tap()
        assert get_label_pixels(other, 6.7) >= 10
        page.locator("#fig-decisions .label").tap()
        assert other.bounding_box()["width"] < 390


def test_the_index_starts_with_its_studies_and_tells_equal_titles_apart(open_page, site_directory, tmp_path):
    names = ["adults", "children"]
    for name in names:
        shutil.copytree(site_directory / "s", tmp_path / name)
    figures = [tmp_path / name / "figures/answer.svg" for name in names]
    with open_page(write_index(tmp_path), allowed_paths=figures, java_script_enabled=False) as page:
        page.set_viewport_size({"width": 390, "height": 720})
        items = page.locator("nav li")
        assert items.all_inner_texts() == [f"Predicting y ({name}): 4 failed checks" for name in names]
        assert items.last.bounding_box()["y"] < page.locator("article").first.bounding_box()["y"] < 720
        assert "Study: children" in page.locator(items.last.locator("a").get_attribute("href")).inner_text()
        assert page.locator("article img").first.bounding_box()["width"] < 390


def test_dark_mode_is_followed_and_stays_readable(phone_page):
    assert phone_page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(26, 26, 26)"
    assert Axe().run(phone_page, options={"runOnly": ["color-contrast"]}).response["violations"] == []


def test_the_browser_prints_complete_tables_and_repeats_their_headers(open_page, site_directory):
    with open_page(site_directory / "s/report.html") as page:
        last = page.locator("#tbl-subgroups td:last-child").all_inner_texts()
        printed = PdfReader(io.BytesIO(page.pdf(width="210mm", height="90mm")))
        headings = [" ".join(text.split()) for text in page.locator("h2, h3").all_inner_texts()]
    pages = [" ".join(sheet.extract_text().split()) for sheet in printed.pages]
    split = [text for text in pages if re.search(r"(ward \d+|shift \S+) \d+ \d+ \d", text)]
    assert len(split) > 1 and all("Subgroup" in text for text in split)
    assert all(" ".join(cell.split()) in " ".join(split) for cell in last)
    assert not any(text.endswith(tuple(headings)) for text in pages)


def test_sorting_orders_negative_numbers_skips_sequential_tables_and_can_be_undone(open_page, site_directory):
    with open_page(site_directory / "s/report.html") as page:
        assert page.locator("#tbl-flow button, #tbl-formula button").count() == 0
        cells = page.locator("#tbl-subgroups td:nth-child(2)")
        first, button = cells.all_inner_texts(), page.locator("#tbl-subgroups button").nth(1)
        button.click()
        assert cells.all_inner_texts()[:5] == ["-10", "-2", "-1", "3", "20"]
        button.click(click_count=2)
        assert cells.all_inner_texts() == first


def test_a_report_links_back_only_for_a_reader_from_the_index(open_page, site_directory):
    with open_page(site_directory / "s/report.html") as page:
        assert page.get_by_text("All reports").count() == 0
    with open_page(
        site_directory / "index.html", allowed_paths=[site_directory / "s/figures/answer.svg"]
    ) as page:
        assert CAUTION in page.locator("article").inner_text()
        address = page.get_by_text("Read the report").get_attribute("href")
        other = page.context.new_page()
        other.goto(address)
        other.get_by_text("All reports").click()
        assert other.url == page.url


def test_the_index_remembers_a_failure_until_that_study_builds_and_follows_a_rewrite(report, site_directory):
    def read_index():
        return (site_directory / "index.html").read_text()

    write_index(site_directory, ["s"])
    write_index(site_directory)
    assert "this report is from an earlier one" in read_index()
    presentation = report.results.presentation
    renamed = replace(presentation, study=replace(presentation.study, title="Renamed"))
    replace(report, results=replace(report.results, presentation=renamed)).write(site_directory / "s", "html")
    assert "Renamed" in read_index() and "latest build failed" not in read_index()


@pytest.mark.parametrize(("width", "lines"), [(14, 1), (20, 2), (60, 1)])
def test_long_names_that_differ_in_one_word_get_different_labels(width, lines):
    start, end = (
        "Mean of three morning readings of the resting ",
        " pressure at the second clinic visit in mmHg",
    )
    labels = wrap_distinct_labels(
        [start + word + end for word in ("systolic", "diastolic")] + ["age"], width, lines
    )
    assert ["sys" in labels[0], "dia" in labels[1], labels[2]] == [True, True, "age"]
