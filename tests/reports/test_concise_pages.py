"""A report leaves out what says nothing."""

import numpy as np
import pytest

from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.document import Document
from fitbrief.templates.numbers import format_with_common_decimals


@pytest.fixture(scope="module")
def document(make_sample, make_report):
    return Document(make_report(make_sample(binary=True), models=["full"]).results, Workers(1))


def test_calibration_is_drawn_on_page_one_and_not_again(document):
    assert {"answer", "decisions"} <= document.figures.keys()
    assert "calibration" not in document.figures


def test_the_methods_name_only_steps_that_were_taken(document, make_sample, make_report, render_text):
    phrases = ("We compared", "We preferred", "Identifiers were identified once")
    methods = document.render_text("sections/methods.html.j2")
    assert not [phrase for phrase in (*phrases, "leaks", "curved", "Penalties") if phrase in methods]
    text = render_text(make_report(make_sample().assign(patient_id=[f"p{k}" for k in range(150)])))
    assert all(phrase in text for phrase in phrases)


def test_one_factor_and_one_number_get_sentences_instead_of_tables(make_sample, make_report):
    frame = make_sample(column_count=1)
    frame = frame.assign(x0=np.where(frame.x0 > 0, "high", "low"))
    document = Document(make_report(frame, models=["full"]).results, Workers(1))
    assert not {"characteristics", "levels"} & document.tables.keys()
    assert f"high ({(frame.x0 == 'high').sum()})" in document.render_text("report.html.j2")


@pytest.mark.parametrize(
    ("quartiles", "expected"),
    [
        ([-0.6712, 0.00213, 0.7034], ["−0.67", "0.00", "0.70"]),
        ([-0.0382, -0.0019, 0.0381], ["−0.038", "−0.002", "0.038"]),
        ([0.002248, 0.003187, 0.004558], ["0.0022", "0.0032", "0.0046"]),
        ([23.21, 25.68, 29.33], ["23.2", "25.7", "29.3"]),
    ],
)
def test_table_one_has_no_more_decimals_than_the_spread_supports(quartiles, expected):
    assert format_with_common_decimals(quartiles) == expected
