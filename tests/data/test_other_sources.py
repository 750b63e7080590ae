import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import xlwt

from fitbrief.data import resource_limits
from fitbrief.data.datasets import load_sample
from fitbrief.data.errors import InputError
from fitbrief.data.read import ReadOptions, read_cells, read_table

DATA = {"id": ["P1", "P2", "P3"], "weight": [70.5, None, 1.234], "site": ["b", "a", "b"]}


def make_workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book


def serialise_workbook(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def write_xls(frame, path):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for i, row in enumerate([list(frame), *frame.fillna("").to_numpy().tolist()]):
        for j, value in enumerate(row):
            sheet.write(i, j, value)
    book.save(path)


WRITERS = {
    "xlsx": lambda frame, path: frame.to_excel(path, index=False, startrow=2, startcol=1),
    "ods": lambda frame, path: frame.to_excel(path, index=False),
    "xls": lambda frame, path: write_xls(frame.astype(object), path),
    "parquet": lambda frame, path: frame.set_index("id").to_parquet(path),
    "dta": pyreadstat.write_dta,
    "sav": pyreadstat.write_sav,
    "xpt": pyreadstat.write_xport,
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_every_format_gives_the_same_table_and_refuses_half_a_file(tmp_path, to_value_lists, suffix):
    path = tmp_path / f"table.{suffix}"
    WRITERS[suffix](pd.DataFrame(DATA), str(path))
    assert to_value_lists(read_table(path)) == DATA
    assert read_cells(path)[0]["id"].to_pylist() == DATA["id"]
    path.write_bytes(path.read_bytes()[:300])
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


def test_the_sheet_is_the_one_with_the_required_column_or_must_be_named(read_content):
    book = serialise_workbook(
        make_workbook(Notes=[["Read me"]], A=[["a", "b"], [1, 2], [3, 4]], B=[["a", "y"], [5, 6], [7, 8]])
    )
    assert read_content(book, required_columns=("y",)).sheet == "B"
    assert read_content(book, sheet="a")["a"].tolist() == [1, 3]
    with pytest.raises(InputError, match=r'"A", "B".*--sheet'):
        read_content(book)
    with pytest.raises(InputError, match='Did you mean "Notes"'):
        read_content(book, sheet="Note")


def test_a_sheet_mixes_real_numbers_with_text_errors_and_merged_cells(read_content, to_value_lists):
    book = make_workbook(
        A=[["g", "x", "ok"], ["a", 1.234, True], [None, "2,5", False], ["b", "#DIV/0!", True]]
    )
    book["A"].merge_cells("A2:A3")
    assert to_value_lists(read_content(serialise_workbook(book))) == {
        "g": list("aab"),
        "x": [1.234, 2.5, None],
        "ok": ["True", "False", "True"],
    }


def test_a_tiny_workbook_that_spans_billions_of_cells_is_refused(read_content):
    book = make_workbook(A=[["a", "b"], [1, 2]])
    book["A"]["XFD1048576"] = 1
    with pytest.raises(InputError, match="stray cells"):
        read_content(serialise_workbook(book))


def test_a_workbook_bomb_is_refused(read_content, monkeypatch):
    monkeypatch.setattr(resource_limits, "RATIO_EXEMPT_BYTES", 10**6)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 10**7)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_content(file.getvalue())


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_value_labels_become_levels_in_the_order_of_their_codes(
    tmp_path, to_value_lists, count_conversions, suffix
):
    path = tmp_path / f"table.{suffix}"
    labels = {"arm": {1: "placebo", 2: "drug"}, "age": {99: "refused"}}
    frame = pd.DataFrame({"arm": [2, 1, 2], "age": [40, 99, 50]})
    WRITERS[suffix](frame, str(path), variable_value_labels=labels, column_labels=["Trial arm", "Age"])
    table = read_table(path)
    assert to_value_lists(table) == {"arm": ["drug", "placebo", "drug"], "age": [40, 99, 50]}
    assert (table.columns[0].levels, table.columns[0].label) == (("placebo", "drug"), "Trial arm")
    assert count_conversions(table) == {"value_labels": 3, "partly_labelled": 1}


def test_a_frame_follows_the_same_rules_and_is_left_unchanged(to_value_lists):
    frame = pd.DataFrame(
        {
            0: pd.array([True, None, False]),
            "count": pd.array([1, None, 3], "Int64"),
            "grade": pd.Categorical(["z", None, "a"], ["z", "unused", "a"]),
            "mixed": [1.5, None, "<0.5"],
            "float": [1.0, np.nan, np.inf],
            "day": pd.to_datetime(["2020-01-01", None, "2021-01-01"]),
        }
    )
    before = frame.copy()
    table = read_table(frame)
    assert list(to_value_lists(table).items())[:5] == [
        ("0", ["True", None, "False"]),
        ("count", [1, None, 3]),
        ("grade", ["z", None, "a"]),
        ("mixed", [1.5, None, 0.5]),
        ("float", [1, None, None]),
    ]
    assert (table.get_column("grade").levels, table.get_column("day").kind) == (("z", "a"), "date")
    pd.testing.assert_frame_equal(frame, before)


def test_the_na_of_r_is_missing_and_not_a_word(to_value_lists):
    na = np.array([0x7FF8_0000_0000_07A2]).view(float)[0]
    assert to_value_lists(read_table(pd.DataFrame({"x": [1.0, na]}))) == {"x": [1, None]}


def test_a_transposed_frame_takes_its_names_from_the_index(to_value_lists):
    frame = pd.DataFrame([[1.0, 2], [3, 4]], index=["p", "q"], columns=["S1", "S2"])
    table = read_table(frame, ReadOptions(transpose=True))
    assert to_value_lists(table) == {"sample": ["S1", "S2"], "p": [1, 2], "q": [3, 4]}


def test_the_embedded_samples_are_the_published_ones():
    assert load_sample("breast_cancer").diagnosis.value_counts().to_dict() == {
        "benign": 357,
        "malignant": 212,
    }
    assert load_sample("diabetes").loc[0, ["age", "bmi", "progression"]].tolist() == [59, 32.1, 151]
    assert load_sample("penguins").shape == (344, 8)


def test_cancerseek_is_read_as_published(get_case_study_path):
    table = read_table(get_case_study_path("cancerseek.xlsx"), ReadOptions(sheet="Table S6"))
    limits = np.array(list(table.limits.values()))
    assert (len(table.values), np.isfinite(table.values[:, 4:43]).all(axis=1).sum()) == (1817, 1803)
    assert ((limits < 0).sum(), (limits > 0).sum()) == (14353, 45)


def test_donkeys_keep_their_age_bands(get_case_study_path):
    table = read_table(get_case_study_path("donkeys.csv"))
    assert table.values.shape == (544, 8)
    assert table.get_column("Age").levels == ("<2", "2-5", "5-10", "10-15", "15-20", ">20")


def test_methylation_equals_numpy(get_case_study_path):
    path = get_case_study_path("small_met.csv")
    np.testing.assert_array_equal(
        read_table(path).values[:, 1:], np.loadtxt(path, skiprows=1, usecols=range(1, 502))
    )
