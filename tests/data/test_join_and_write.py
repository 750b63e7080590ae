import csv
import io

import pyarrow as pa
import pytest

from fitbrief.data.errors import InputError
from fitbrief.data.join import join_tables
from fitbrief.data.write import write_csv

SITES = "site,S1,S2,S3\ncg1,0.1,0.2,0.3\n"


@pytest.mark.parametrize("on", [None, "code", "sample"])
def test_rows_are_matched_by_id_and_the_rest_are_counted(read_content, to_value_lists, count_conversions, on):
    other = read_content("sex,code,age\nf,s3,<30.5\nm,S1,40\nf,S9,50\n")
    table = join_tables(read_content(SITES, transpose=True), other, on)
    assert to_value_lists(table) == {
        "sample": ["S1", "S2", "S3"],
        "cg1": [0.1, 0.2, 0.3],
        "sex": ["m", None, "f"],
        "age": [40, None, 30.5],
    }
    assert table.limits["age"].tolist() == [0, 0, -1]
    assert count_conversions(table).items() >= {"joined": 2, "join_unmatched": 1, "join_unused": 1}.items()


def test_padded_ids_match_numbers_and_a_shared_name_is_numbered(read_content, to_value_lists):
    table = join_tables(
        read_content("id,x\n7,1\n8,2\n"), read_content("id,x\n008,5\n007,6\nA1,7\nB2,8\nC3,9\n"), None
    )
    assert to_value_lists(table) == {"id": [7, 8], "x": [1, 2], "x (2)": [6, 5]}


@pytest.mark.parametrize(
    ("other", "on", "message"),
    [
        ("id,age\nS1,1\nS1,2\nS2,3\n", None, '"S1" occurs more than once'),
        ("id,age\nT1,1\nT2,2\n", None, 'no ids in common.*"S1".*"T1"'),
        ("id,twin,age\nS1,S2,1\nS2,S1,2\n", None, "--join-on"),
        ("code,age\nS1,1\n", "cod", 'Did you mean "code"'),
    ],
)
def test_ids_that_cannot_be_matched_are_refused(read_content, other, on, message):
    with pytest.raises(InputError, match=message):
        join_tables(read_content(SITES, transpose=True), read_content(other), on)


def test_row_numbers_are_not_taken_for_ids(read_content):
    with pytest.raises(InputError, match="--join-on"):
        join_tables(read_content(",x\n0,1.5\n1,2.5\n"), read_content(",y\n0,3.5\n1,4.5\n"), None)


def test_formulas_are_inert_and_all_else_is_as_typed():
    formulas, safe = ["=1+1", "@x", "+x", "-x", " =1", "-1+1"], ["-3.5", "+1e-3", "-", "007", 'a,"b"', "体重"]
    file = io.BytesIO()
    write_csv(
        pa.table({"=name": pa.array(formulas + safe).dictionary_encode(), "x": [-3.5, float("nan")] * 6}),
        file,
    )
    text, numbers = zip(*csv.reader(io.StringIO(file.getvalue().decode())), strict=True)
    assert list(text) == ["'=name", *("'" + cell for cell in formulas), *safe]
    assert numbers[:3] == ("x", "-3.5", "")
