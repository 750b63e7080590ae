import numpy as np
import pandas as pd
import pytest

from fitbrief.data.column_heuristics import find_unusable_columns, has_category_codes
from fitbrief.data.read import read_table

ROW_COUNT = 120
ROW_INDICES = np.arange(ROW_COUNT)
SHUFFLED = np.random.default_rng(0).permutation(ROW_COUNT)


def make_table(columns):
    return read_table(pd.DataFrame(columns))


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("seen", pd.date_range("2020-01-01", periods=ROW_COUNT), "date"),
        ("visit_date", 45000 + 3 * SHUFFLED, "date"),
        ("comment", [f"came back after {i} days" for i in ROW_INDICES], "free_text"),
        ("batch", ["a"] * ROW_COUNT, "constant"),
        ("spare", [np.nan] * ROW_COUNT, "empty"),
        ("platelets", 150_000 + 997 * SHUFFLED, None),
        ("income", np.cumsum(SHUFFLED + 1), None),
        ("year", 1900 + ROW_INDICES, None),
        ("lipid", SHUFFLED * 3, None),
        ("country", [f"country {i % 30}" for i in SHUFFLED], None),
        ("site_id", [f"S{i % 8}" for i in SHUFFLED], None),
        ("animal", ["cat", "dog", "cow", "pig", "hen"] * 24, None),
    ],
)
def test_each_column_that_is_no_predictor_gets_its_reason(name, values, reason):
    assert find_unusable_columns(make_table({name: values}), [name]).get(name) == reason


def test_only_the_later_of_two_equal_columns_is_a_duplicate():
    x = np.where(ROW_INDICES == 3, np.nan, SHUFFLED / 7)
    sex = np.array(["f", "m"])[SHUFFLED % 2]
    table = make_table(
        {
            "x": x,
            "copy": x,
            "near": x + (ROW_INDICES == 5),
            "sex": sex,
            "male": 1.0 * (sex == "m"),
            "code": 1.0 + (sex == "f"),
            "again": np.where(sex == "f", "z", "a"),
        }
    )
    assert find_unusable_columns(table, ["x", "copy", "near", "sex", "again"]) == {
        "copy": "duplicate",
        "again": "duplicate",
    }
    assert find_unusable_columns(table, ["copy"]) == {}
    assert find_unusable_columns(table, ["male", "sex", "code"]) == {"sex": "duplicate", "code": "duplicate"}


@pytest.mark.parametrize(
    ("name", "counts", "expected"),
    [
        ("hospital", [350, 60, 18, 5, 2], False),
        ("hospital", [60, 90, 70, 80, 50], True),
        ("race", [350, 60, 18, 5, 2], True),
    ],
)
def test_a_number_of_hospital_stays_is_no_code(name, counts, expected):
    table = read_table(pd.DataFrame({name: np.arange(5).repeat(counts)}))
    assert has_category_codes(table.get_column(name), table[name]) == expected
