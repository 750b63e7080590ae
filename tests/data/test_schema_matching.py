"""New rows are read with the conventions of the training file."""

import pytest

from fitbrief.data.errors import InputError
from fitbrief.data.options import ReadOptions
from fitbrief.data.schema_matching import RequiredColumn, read_prediction_data


@pytest.fixture
def read_new_rows(tmp_path):
    def read_new_rows(content, need=None, **training_options):
        (tmp_path / "new.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        needs = [need or RequiredColumn("x")]
        explicit_options = ReadOptions(
            required_columns=("x",), **{"categorical" if needs[0].levels else "numeric": ("x",)}
        )
        return read_prediction_data(
            tmp_path / "new.csv", explicit_options, ReadOptions(**training_options), needs
        )[1]

    return read_new_rows


@pytest.mark.parametrize(
    ("content", "training_options", "x"),
    [
        ("a:x\n1:2\n", {"separator": ":"}, [2]),
        ("a,x\n1,2\n", {"separator": ":"}, [2]),
        ("a;x\n1;1.234\n", {"decimal": ","}, [1234]),
        ("a,x\n1,1.234\n2,2.5\n", {"decimal": ","}, [1.234, 2.5]),
        ("a;x\n1;1.234\n", {"decimal": ",", "separator": ":", "header_row": 3}, [1234]),
        ("id,S1,S2\nx,1,2\n", {"transpose": True}, [1, 2]),
        ("a,x\n1,2\n", {"transpose": True, "encoding": "utf-16"}, [2]),
    ],
)
def test_a_reports_options_are_used_where_they_suit_the_new_file(read_new_rows, content, training_options, x):
    assert read_new_rows(content, **training_options)["x"].tolist() == x


@pytest.mark.parametrize("file_encoding", ["cp850", "utf-8"])
def test_a_reports_encoding_is_used_where_it_suits_the_new_file(read_new_rows, file_encoding):
    table = read_new_rows(
        "a,x\n1,Zürich\n".encode(file_encoding), RequiredColumn("x", ("Zürich",)), encoding="cp850"
    )
    assert table.get_column("x").levels == ("Zürich",)


@pytest.mark.parametrize(
    ("unit", "high", "cell_text", "x"),
    [
        ("", 90, "20%", 20),
        ("%", 90, "20", 20),
        ("%", 4, "0.5", 0.5),
        ("%", 90, "0.5%", 0.5),
    ],
)
def test_a_new_percentage_is_put_on_the_scale_of_training(read_new_rows, unit, high, cell_text, x):
    assert read_new_rows(f"a,x\n1,{cell_text}\n", RequiredColumn("x", (), unit, high))["x"].tolist() == [x]


@pytest.mark.parametrize(("unit", "high", "cell_text"), [("%", 90, "0.2"), ("%", 90, "0.95")])
def test_a_percentage_that_could_mean_two_things_is_refused(read_new_rows, unit, high, cell_text):
    with pytest.raises(InputError, match="sign"):
        read_new_rows(f"a,x\n1,{cell_text}\n", RequiredColumn("x", (), unit, high))
