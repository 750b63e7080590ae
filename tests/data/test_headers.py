"""Headers as people and programs write them."""

import pytest

from fitbrief.data.errors import InputError
from fitbrief.data.options import ReadOptions
from fitbrief.data.read import read_table

BODY = "A,1.5,20\nB,2.5,31\nC,3.5,27\nD,2.5,24\n"


def get_column_names(table):
    return [column.name for column in table.columns]


@pytest.mark.parametrize(
    ("name", "required_column"), [("no_header", "104"), ("no_header_question_marks", "5")]
)
def test_the_case_files_without_a_header_say_so(cases_directory, name, required_column):
    with pytest.raises(InputError, match="No header"):
        read_table(cases_directory / f"{name}.csv", ReadOptions(required_columns=(required_column,)))


@pytest.mark.parametrize(
    "content", [BODY, "Title\n" + BODY, "E,NA,25\n" + BODY, "f,yes\nm,no\nf,no\nm,yes\nf,no\nm,no\n"]
)
def test_a_row_of_values_is_not_taken_for_names(read_content, content):
    with pytest.raises(InputError, match="No header"):
        read_content(content)


@pytest.mark.parametrize("header", ["id,2019,2020", "id,400.5,402", "id,2,y"])
def test_numbers_can_be_names(read_content, header):
    assert get_column_names(read_content(f"{header}\n{BODY}")) == header.split(",")


def test_numbered_questions_are_names_though_the_answers_are_like_them(read_content):
    assert get_column_names(read_content("id,1,2,3\nA,3,1,2\nB,1,2,5\nC,2,4,1\n")) == ["id", "1", "2", "3"]
    assert get_column_names(read_content("id,1999,2000\nA,745,2666\nB,37737,80488\n")) == [
        "id",
        "1999",
        "2000",
    ]


def test_a_merged_header_gives_names_from_both_rows(cases_directory):
    table = read_table(cases_directory / "two_headers.xlsx")
    assert get_column_names(table) == [
        "Animal",
        "Sex",
        "Spring Girth",
        "Spring Weight",
        "Autumn Girth",
        "Autumn Weight",
    ]
    assert (len(table.values), table["Autumn Weight"][0]) == (40, 166)


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("id,left,,right,\n,w,h,w,h", "id,left w,left h,right w,right h"),
        (",2019,,2020,\nid,w,h,w,h", "id,2019 w,2019 h,2020 w,2020 h"),
        ("id,left,left,right,right\n,w,h,w,h", "id,left w,left h,right w,right h"),
        ("Title\n\nid,size,,blood,\n,w,h,Hb,Na", "id,size w,size h,blood Hb,blood Na"),
        ("id,w,,h,\n,1,2,1,2", "id,w 1,w 2,h 1,h 2"),
        (",eye,,,\n,left,,right,\nid,w,h,w,h", "id,left w,left h,right w,right h"),
        (",size,,blood,\nid,w,h,Hb,Na", "id,w,h,Hb,Na"),
        ("Title\nid,w,w,a,b", "id,w,w (2),a,b"),
        ("id,w,w,a,b\n,kg,lb,cm,m", "id,w,w (2),a,b"),
    ],
)
def test_rows_are_joined_only_where_none_names_the_columns_alone(read_content, header, expected):
    table = read_content(f"{header}\nA,1,2,3,4\nB,5,6,7,8\nC,2,3,4,5\n")
    assert (get_column_names(table), len(table.values)) == (expected.split(","), 3)


def test_a_survey_has_its_questions_as_labels(cases_directory, read_content):
    lines = (cases_directory / "qualtrics_three_headers.csv").read_text().splitlines(keepends=True)
    for table in (read_content("".join(lines)), read_content("".join(lines[:2] + lines[3:]))):
        column = table.get_column("Q4")
        assert (len(table.values), column.kind, column.label, column.unit) == (
            40,
            "number",
            "I feel rested",
            "",
        )


@pytest.mark.parametrize(
    ("row", "unit"),
    [
        ("-,-,-", ""),
        (",-,", ""),
        ("[-],[-],[-]", ""),
        ("---,-----,---", ""),
        (",,", ""),
        ("-,-,Punkte", "Punkte"),
    ],
)
def test_a_row_of_units_may_be_dashes(read_content, row, unit):
    table = read_content(f"id,w,h\n{row}\n{BODY}")
    assert (table["h"].tolist(), [c.unit for c in table.columns]) == ([20, 31, 27, 24], ["", "", unit])


@pytest.mark.parametrize(
    ("row", "expected_row_count"), [("-,-,m/f,-", 3), ("(-),(a),(-),(1)", 3), ("-,-,m,-", 4)]
)
def test_a_row_of_dashes_is_data_only_if_it_holds_a_level(read_content, row, expected_row_count):
    assert (
        len(read_content(f"id,age,sex,y\n{row}\n1,40,f,2\n2,50,m,3\n3,44,m,5\n").values) == expected_row_count
    )


def test_a_first_row_of_remarks_is_no_row_of_units_or_labels(read_content):
    table = read_content("sex,w,h\nf,ask Dr Hale,refused twice\n" + "f,1,2\nm,3,4\nf,5,7\nm,8,9\n" * 3)
    assert len(table.values) == 13
    assert "Hale" not in repr((table.columns, table.conversions))


def test_an_arrays_notes_are_no_variables(cases_directory):
    table = read_table(cases_directory / "geo_series_matrix.txt", ReadOptions(transpose=True))
    assert get_column_names(table) == ["sample", *(f"cg{k:08}" for k in range(12))]
    assert table.get_column("sample").levels[0] == "GSM9000"
