"""Workbooks and statistics packages' files are read as they show."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt
from odf import opendocument, table, text

import fitbrief
from fitbrief.data.options import ReadOptions
from fitbrief.data.read import read_cells, read_table


def save_xlsx(path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("data")
    for row in [[], [None, "share", "plain"], [None, 0.2, 5], [None, 0.01234, 6], [None, 1, 7]]:
        sheet.append(row)
    for row, display_format in zip((3, 4, 5), ("0%", "0.000%", "0.00%"), strict=True):
        sheet.cell(row, 2).number_format, sheet.cell(row, 3).number_format = display_format, '0"%"'
    sheet.row_dimensions[4].hidden = True
    book.save(path)


def save_xls(path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for i, (fraction, literal_value) in enumerate([("share", "plain"), (0.2, 5), (0.01234, 6), (1, 7)]):
        sheet.write(i, 0, fraction, xlwt.easyxf(num_format_str="0.0%"))
        sheet.write(i, 1, literal_value, xlwt.easyxf(num_format_str="0\\%"))
    sheet.row(2).hidden = True
    book.save(path)


def save_ods(path):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="data")
    sheet.addElement(table.TableRow(numberrowsrepeated=2))
    sheet.firstChild.addElement(table.TableCell())
    for values in [("share", "plain"), (0.2, 5), (0.01234, 6), (1, 7)]:
        row = table.TableRow(visibility="filter" if 6 in values else "visible")
        row.addElement(table.TableCell(numbercolumnsrepeated=2))
        for value, kind in zip(values, ("percentage", "float"), strict=True):
            typed = {"valuetype": "string"} if isinstance(value, str) else {"valuetype": kind, "value": value}
            row.addElement(cell := table.TableCell(**typed))
            cell.addElement(text.P(text=str(value)))
        sheet.addElement(row)
    book.spreadsheet.addElement(sheet)
    book.save(str(path))


@pytest.mark.parametrize("save", [save_xlsx, save_xls, save_ods])
@pytest.mark.parametrize("decimal", [None, ","])
def test_a_sheet_is_read_as_it_shows(tmp_path, to_value_lists, count_conversions, save, decimal):
    save(tmp_path / "book")
    actual_table = read_table(tmp_path / "book", ReadOptions(decimal=decimal))
    assert to_value_lists(actual_table) == {"share": [20, 1.234, 100], "plain": [5, 6, 7]}
    assert [column.unit for column in actual_table.columns] == ["%", ""]
    assert (count_conversions(actual_table)["percent"], count_conversions(actual_table)["hidden_rows"]) == (
        3,
        1,
    )


def test_percentages_mean_the_same_in_a_sheet_and_in_text(cases_directory, make_report, tmp_path):
    frame = pd.read_excel(cases_directory / "percent_cells.xlsx", engine="calamine")
    frame.assign(stained=frame.stained.map("{:.0%}".format)).to_csv(tmp_path / "text.csv", index=False)
    from_sheet, from_text = (
        make_report(cases_directory / "percent_cells.xlsx", "size"),
        make_report(tmp_path / "text.csv", "size"),
    )
    assert fitbrief.predict(
        from_sheet, cases_directory / "percent_new.csv"
    ).prediction.tolist() == pytest.approx([16, 34], abs=1)
    assert (
        np.abs(
            fitbrief.predict(from_text, cases_directory / "percent_cells.xlsx").prediction - frame["size"]
        ).mean()
        < 2
    )


def test_lengths_of_time_are_hours(cases_directory, count_conversions):
    actual_table = read_table(cases_directory / "duration.xlsx")
    assert (actual_table["surgery_duration"][0], actual_table.columns[1].unit) == (
        pytest.approx(3 + 4 / 60),
        "h",
    )
    assert count_conversions(actual_table) == {"durations": 40}
    actual_table = read_table(pd.DataFrame({"wait": pd.to_timedelta(["90min", None, "2D"])}))
    assert (actual_table["wait"][[0, 2]].tolist(), actual_table.columns[0].unit) == ([1.5, 48], "h")


@pytest.mark.parametrize(
    ("display_format", "value", "day"),
    [
        ("%tdDD/NN/CCYY", 21915, "2020-01-01"),
        ("%-td", -1, "1959-12-31"),
        ("%tm", 721, "2020-02-01"),
        ("%tqCCYY!qq", 241, "2020-04-01"),
        ("%tw", 3121, "2020-01-08"),
        ("%th", 121, "2020-07-01"),
        ("%tcCCYY.NN.DD_HH:MM", 86_400_000, "1960-01-02"),
    ],
)
def test_statas_dates_are_dates_in_any_format(tmp_path, display_format, value, day):
    pyreadstat.write_dta(
        pd.DataFrame({"d": [value, np.nan]}), tmp_path / "t.dta", variable_format={"d": display_format}
    )
    (column,) = read_table(tmp_path / "t.dta").columns
    typed = read_cells(tmp_path / "t.dta")[0]["d"][0].as_py()
    assert (column.kind, pd.Timestamp(typed).date()) == ("date", datetime.date.fromisoformat(day))


def test_codes_that_a_file_declares_missing_are_counted(tmp_path, to_value_lists, count_conversions):
    ranges = {"age": [{"lo": 90, "hi": 98}, 999]}
    pyreadstat.write_sav(
        pd.DataFrame({"age": [40, 97, 999, None]}), tmp_path / "t.sav", missing_ranges=ranges
    )
    frame = pd.DataFrame({"age": [40.0, "a", "b", np.nan]})
    pyreadstat.write_dta(frame, tmp_path / "t.dta", missing_user_values={"age": ["a", "b"]})
    for actual_table in (read_table(tmp_path / "t.sav"), read_table(tmp_path / "t.dta")):
        assert (to_value_lists(actual_table), count_conversions(actual_table)) == (
            {"age": [40, None, None, None]},
            {"user_missing": 2},
        )
