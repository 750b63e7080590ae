"""Dates, durations and encodings in SAS, SPSS and Stata files."""

from datetime import date, datetime

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from fitbrief.data.read import ReadOptions, read_cells, read_table

WRITERS = {"xpt": pyreadstat.write_xport, "sav": pyreadstat.write_sav, "dta": pyreadstat.write_dta}
TIMESTAMP = datetime(2020, 2, 29, 13, 30)
SAS_DAYS = (TIMESTAMP - datetime(1960, 1, 1)).days
SAS_SECONDS = (TIMESTAMP - datetime(1960, 1, 1)).total_seconds()
SPSS_SECONDS = (TIMESTAMP - datetime(1582, 10, 14)).total_seconds()


def write_column(directory, suffix, display_format, values, **options):
    path = directory / f"table.{suffix}"
    frame = pd.DataFrame({"x": np.array(values, float), "row": range(len(values))})
    WRITERS[suffix](frame, path, variable_format={"x": display_format}, **options)
    return path


@pytest.mark.parametrize(
    ("suffix", "display_format", "stored", "expected"),
    [
        *(
            ("xpt", name, SAS_DAYS, date(2020, 2, 29))
            for name in ("DATE9.", "YYMON7.", "JULIAN7.", "E8601DA10.")
        ),
        *(("xpt", name, SAS_SECONDS, TIMESTAMP) for name in ("DTDATE9.", "E8601DN10.", "DATETIME20.3")),
        ("sav", "ADATE10", SPSS_SECONDS, date(2020, 2, 29)),
        ("sav", "DATETIME20", SPSS_SECONDS, TIMESTAMP),
        ("dta", "%tcDDmonCCYY_HH:MM", SAS_SECONDS * 1000, TIMESTAMP),
    ],
)
def test_a_date_format_gives_dates(tmp_path, suffix, display_format, stored, expected):
    originals, table = read_cells(write_column(tmp_path, suffix, display_format, [stored, np.nan]))
    assert table.get_column("x").kind == "date"
    assert originals["x"].to_pylist() == [expected, None]


@pytest.mark.parametrize(
    ("suffix", "display_format", "stored", "expected_hours"),
    [
        ("xpt", "TIME8.", 30.5 * 3600, 30.5),
        ("xpt", "MMSS5.", 90, 0.025),
        ("xpt", "TOD8.", SAS_SECONDS, 13.5),
        ("sav", "TIME8", -2 * 3600, -2),
        ("sav", "DTIME11", 100 * 3600, 100),
        ("dta", "%tcHH:MM", 30.5 * 3_600_000, 30.5),
        ("dta", "%tchh:MM_am", SAS_SECONDS * 1000, 13.5),
    ],
)
def test_a_time_format_gives_hours(
    tmp_path, to_value_lists, count_conversions, suffix, display_format, stored, expected_hours
):
    path = write_column(tmp_path, suffix, display_format, [stored, np.nan, -999])
    table = read_table(path, ReadOptions(missing_text=("-999",)))
    assert (to_value_lists(table)["x"], table.get_column("x").unit) == ([expected_hours, None, None], "h")
    assert count_conversions(table) == {"durations": 1, "missing_text": 1}


@pytest.mark.parametrize("display_format", ["DATEGRP.", "TIMEPT.", "YYMMCAT3.", "BEST12."])
def test_another_sas_format_leaves_the_numbers(tmp_path, display_format):
    assert read_table(write_column(tmp_path, "xpt", display_format, [1, 2, 3]))["x"].tolist() == [1, 2, 3]


@pytest.mark.parametrize("is_declared", [True, False])
def test_a_missing_code_in_a_date_is_missing_and_counted(tmp_path, count_conversions, is_declared):
    code = 999_999_999_999
    missing_ranges = {"x": [code]} if is_declared else None
    path = write_column(tmp_path, "sav", "DATE11", [SPSS_SECONDS, code], missing_ranges=missing_ranges)
    originals, table = read_cells(path)
    assert originals["x"].to_pylist() == [date(2020, 2, 29), None]
    assert count_conversions(table) == {"user_missing" if is_declared else "missing_text": 1}


def test_durations_over_a_day_keep_their_slope(cases_directory):
    table = read_table(cases_directory / "long_durations.sav")
    [duration] = [column.name for column in table.columns if column.unit == "h"]
    assert np.polyfit(table[duration], table["cost"], 1)[0] == pytest.approx(10, abs=0.2)


def test_a_transport_file_in_cp1252_is_read(cases_directory):
    path = cases_directory / "cp1252_label.xpt"
    expected = pd.read_sas(path, encoding="cp1252")
    table = read_table(path)
    np.testing.assert_allclose(table["SBP"], expected["SBP"])
    assert [entry.example for entry in table.conversions if entry.code == "encoding"] == ["cp1252"]
    assert any(not column.label.isascii() for column in table.columns)


@pytest.mark.parametrize(
    "dates",
    [
        ["1 May 2023", "5 Nov 2023", "12 Mar 2024", "3 Apr 2024"],
        ["9. Januar 2023", "1. März 2023", "2. Okt 2023", "1. Dezember 2023"],
        ["2023-01-31", "2023-02-01T09:30:00Z", "1 Sept 2023", "Oct 2, 2023"],
        ["2023年9月30日", "2023年10月1日", "2023年10月10日", "2024年1月2日"],
        ["02/01/2023", "13/01/2023", "01/02/2023", "01/01/2024", "02/01/2024", "lost"],
    ],
)
def test_dates_in_text_are_ranked_chronologically(dates):
    order = np.random.default_rng(0).permutation(len(dates))
    days = read_table(pd.DataFrame({"x": np.array(dates)[order]}))["x"]
    assert days.argsort().argsort().tolist() == order.tolist()


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y"])
def test_dates_on_the_first_of_a_month_become_days_since_1970(date_format):
    dates = pd.to_datetime(["2019-02-01", "2019-11-01", "2021-07-01", "2022-12-01"])
    days = read_table(pd.DataFrame({"x": dates.strftime(date_format)}))["x"]
    assert days.tolist() == (dates - pd.Timestamp("1970-01-01")).days.tolist()
