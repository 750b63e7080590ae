"""A displayed table's CSV has one plain number in each cell."""

import pytest

from fitbrief.reports.render.tables import split_numeric_columns


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("−1,283 (−1,442 to 12.5)", {"x": "-1283", "x, low": "-1442", "x, high": "12.5"}),
        ("27 (9%)", {"x": "27", "x, in brackets (%)": "9"}),
        ("+12.0% (−3.0% to +29.0%)", {"x (%)": "12.0", "x, low (%)": "-3.0", "x, high (%)": "29.0"}),
        ("15 to 30", {"x, low": "15", "x, high": "30"}),
        ("2.5 × 10⁻⁷", {"x": "2.5e-7"}),
        ("<0.001", {"x": "<0.001"}),
        ("yes, mostly", {"x": "yes, mostly"}),
        ("–", {"x": ""}),
    ],
)
def test_numbers_get_their_own_columns_and_labels_are_unchanged(cell, expected):
    header, (row,) = split_numeric_columns(["level", "x"], [["1 to 3", cell]], 1)
    assert dict(zip(header, row, strict=True)) == {"level": "1 to 3"} | expected
