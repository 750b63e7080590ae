import bz2
import gzip
import io
import lzma
import subprocess
import sys

import numpy as np
import pytest

from fitbrief.data import delimited, resource_limits
from fitbrief.data.errors import InputError, MachineError
from fitbrief.data.read import ReadOptions, read_cells, read_table

CLEAN_CSV = "id,weight,site\nP1,70.5,Zürich\nP2,81,São Paulo\nP3,64.25,Zürich\n"
EXPECTED = {"id": ["P1", "P2", "P3"], "weight": [70.5, 81, 64.25], "site": ["Zürich", "São Paulo", "Zürich"]}
FILE_VARIANTS = {
    **{f"separator {s!r}": CLEAN_CSV.replace(",", s) for s in ["\t", ";", "|", ", "]},
    **{e: CLEAN_CSV.encode(e) for e in ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"]},
    **{packer.__name__: packer.compress(CLEAN_CSV.encode()) for packer in (gzip, bz2, lzma)},
    "windows lines": CLEAN_CSV.replace("\n", "\r\n"),
    "old mac lines": CLEAN_CSV.replace("\n", "\r"),
    "no last line end": CLEAN_CSV.strip(),
    "sep line": "sep=:\n" + CLEAN_CSV.replace(",", ":"),
    "trailing separators": CLEAN_CSV.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN_CSV.replace("h\n", "h,\n").replace("o\n", "o,\n"),
    "empty first column": "".join(f",{line}\n" for line in CLEAN_CSV.splitlines()),
    "double spacing": CLEAN_CSV.replace("\n", "\n\n"),
    "title": "Weights\n" + CLEAN_CSV,
    "title as wide as the table": "Weights, by site, 2020\n\n" + CLEAN_CSV,
    "settings": "Operator:,AB\nRuns:,3\n\n" + CLEAN_CSV,
    "footnotes": CLEAN_CSV + "\n* fasting\nSource: clinics in Zürich, Bern, Basel, and Chur\n",
    "total": CLEAN_CSV + "Total,215.75,\n",
    "repeated header": CLEAN_CSV.replace("P3", "id,weight,site\nP3"),
    "units": CLEAN_CSV.replace("P1", ",kg,\nP1"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN_CSV.splitlines()),
}


@pytest.mark.parametrize("form", FILE_VARIANTS)
def test_each_way_of_saving_reads_as_the_clean_file(read_content, to_value_lists, form):
    assert to_value_lists(read_content(FILE_VARIANTS[form])) == EXPECTED


def test_the_conversion_log_counts_every_row_that_is_not_data(read_content, count_conversions):
    table = read_content("Weights\n\nid,w,h\n,(kg),(cm)\nA,1,2\n\nB,3,4\nC,5\nMean,3,3\n\n* estimated\n")
    codes = ["title_rows", "units_row", "empty_rows", "short_rows", "summary_rows", "footnote_rows"]
    assert count_conversions(table) == dict.fromkeys(codes, 1)
    assert [column.unit for column in table.columns] == ["", "kg", "cm"]


@pytest.mark.parametrize("row", ["C,,", "C,NA,NA", "C,failed,failed", "Max,5,6"])
@pytest.mark.parametrize("first", [True, False])
def test_an_atypical_row_of_data_is_not_taken_for_units_or_a_note(read_content, row, first):
    rows = ["A,1,2", "B,3,4", "D,2,2"]
    assert len(read_content("\n".join(["id,w,h", *([row, *rows] if first else [*rows, row])])).values) == 4


@pytest.mark.parametrize(
    ("word", "encoding"),
    [("µg/l", "cp1252"), ("Москва и область", "cp1251"), ("北京", "gb18030"), ("Sië 富", "utf-8")],
)
def test_text_survives_its_encoding(read_content, to_value_lists, word, encoding):
    assert to_value_lists(read_content(f"a,b\n{word},1\nx,2\n".encode(encoding)))["a"] == [word, "x"]


def test_awkward_names_stay_as_typed(read_content):
    names = ["<script>", "{{ 7*7 }}", "cost_$_per_$", "=1+1", "αβγ", "体重", "n" * 200]
    assert [c.name for c in read_content(",".join(names) + "\n1,2,3,4,5,6,7\n").columns] == names


def test_empty_and_repeated_names_become_distinct(read_content):
    table = read_content(",a,a,a (2)\n0,1,2,3\n1,4,5,6\n")
    assert [c.name for c in table.columns] == ["column 1", "a", "a (3)", "a (2)"]


def test_row_names_from_r_do_not_shift_the_columns(read_content, to_value_lists):
    assert to_value_lists(read_content('"a" "b"\n"1" 1.5 2\n"2" 3.5 4\n')) == {
        "column 1": [1, 2],
        "a": [1.5, 3.5],
        "b": [2, 4],
    }


def test_one_column_keeps_its_decimal_commas_and_gaps(read_content, to_value_lists):
    assert to_value_lists(read_content("body mass\n1,5\n\n2,5\n")) == {"body mass": [1.5, None, 2.5]}


def test_the_header_row_can_be_given_or_hinted(read_content, to_value_lists):
    text = "first,second\nx,y\n1,2\n3,4\n"
    assert (
        to_value_lists(read_content(text, header_row=2))
        == to_value_lists(read_content(text, required_columns=("Y",)))
        == {"x": [1, 3], "y": [2, 4]}
    )


def test_variables_as_rows_are_transposed(read_content, to_value_lists):
    table = read_content("Title\nsite,S1,S2\nsex,m,f\ncg1,0.1,NA\ncount,<3,4.5\n", transpose=True)
    assert to_value_lists(table) == {
        "sample": ["S1", "S2"],
        "sex": ["m", "f"],
        "cg1": [0.1, None],
        "count": [3, 4.5],
    }
    assert table.limits["count"].tolist() == [-1, 0]
    assert table.values.flags.f_contiguous


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "header but no rows"),
        ("1,2\n3,4\n", "--header-row"),
        (np.random.default_rng(0).bytes(2000), "not a table"),
        ('[{"a": 1}]', "not a table"),
        (gzip.compress(CLEAN_CSV.encode())[:-12], "damaged"),
        ("a,b,c\n1,2,3\n4,5,6,7\n7,8,9\n", "Row 3 has more cells"),
        ("a,b,c,\n1,2,3,\n4,5,6,7,\n7,8,9,\n", "Row 3 has more cells"),
        ('a,b\n"x,1\ny,2\n', "Row 2 has a quotation mark"),
        ("a,b\nx,1\ny,2\n\nc,d\n3,4\n5,6\n", "--header-row 5"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_bad_file_gets_one_message_with_its_name_and_the_cause(read_content, tmp_path, content, message):
    with pytest.raises(InputError, match=f"^table.csv: .*{message}") as exc_info:
        read_content(content)
    assert str(tmp_path) not in str(exc_info.value)


@pytest.mark.parametrize(
    "option", [{"encoding": "x"}, {"encoding": "ascii"}, {"separator": "ab"}, {"header_row": 9}]
)
def test_a_wrong_option_is_named(read_content, option):
    with pytest.raises(InputError, match="--" + next(iter(option)).replace("_", "-")):
        read_content(CLEAN_CSV, **option)


def test_an_absent_file_is_a_clear_error(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        read_table(tmp_path / "absent.csv")


def test_a_gzip_bomb_is_refused(read_content, monkeypatch):
    monkeypatch.setattr(resource_limits, "RATIO_EXEMPT_BYTES", 10**6)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_content(gzip.compress(b"a,b\n" + b"0,0\n" * 10**6))


def test_a_table_larger_than_available_memory_is_refused(read_content, monkeypatch):
    monkeypatch.setattr(resource_limits, "get_available_memory", lambda: 50)
    with pytest.raises(MachineError, match="GB of memory"):
        read_content(CLEAN_CSV)


def test_cutting_a_file_into_blocks_changes_nothing(read_content, to_value_lists, monkeypatch):
    text = "x,note,test\n" + "".join(f'{i}.5,"line {i % 3},\nmore",{"+-"[i % 2]}\n' for i in range(200))
    monkeypatch.setattr(delimited, "HEAD_CHARACTERS", 200)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 37)
    assert to_value_lists(read_content(text)) == {
        "x": [i + 0.5 for i in range(200)],
        "note": [f"line {i % 3},\nmore" for i in range(200)],
        "test": ["+", "-"] * 100,
    }


def test_a_wide_table_is_exact_and_its_conversion_log_is_short(read_content):
    values = np.random.default_rng(0).normal(size=(5, 3000))
    values[2] = np.nan
    text = io.StringIO()
    np.savetxt(text, values, delimiter=",", header=",".join(f"cg{j}" for j in range(3000)), comments="")
    table = read_content(text.getvalue())
    np.testing.assert_array_equal(table.values, values)
    assert [(e.code, e.count, e.column) for e in table.conversions] == [("missing_text", 3000, "")]


@pytest.mark.parametrize(
    ("text", "transpose", "expected_cells"),
    [
        ("Title\n\nid,x\n007,1.50\n\n008,NA\n* note\n", False, {"id": ["007", "008"], "x": ["1.50", "NA"]}),
        ("id,007,008\nx,1.50,NA\n", True, {"sample": ["007", "008"], "x": ["1.50", "NA"]}),
        ("x\n1.50\n", False, {"x": ["1.50"]}),
    ],
)
def test_original_cells_line_up_with_the_typed_rows(
    tmp_path, to_value_lists, text, transpose, expected_cells
):
    (tmp_path / "new.csv").write_text(text)
    originals, table = read_cells(
        tmp_path / "new.csv", ReadOptions(required_columns=("X",), transpose=transpose)
    )
    assert originals.to_pydict() == expected_cells
    assert to_value_lists(table) == {"x": [1.5, None][: len(originals)]}


@pytest.mark.parametrize("module", ["read", "fetch"])
def test_importing_loads_neither_pandas_nor_pooch(module):
    code = f"import sys, fitbrief.data.{module}; print({{'pandas', 'pooch'}} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
