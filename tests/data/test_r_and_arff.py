"""The expected values of the R files are those that r_files/make.R writes."""

import gzip
from datetime import date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.io import arff

from fitbrief.data import resource_limits
from fitbrief.data.errors import InputError
from fitbrief.data.read import ReadOptions, read_cells, read_table

R_FILES = Path(__file__).parent / "r_files"
ARFF_HEADER = """% A comment
@RELATION two words
@ATTRIBUTE 'body mass'\tINTEGER
@attribute town{Zürich,'St Gallen'}
@attribute note string
@attribute seen date "yyyy-MM-dd"
@data
"""


def test_an_r_data_frame_keeps_its_types_labels_and_units(to_value_lists):
    originals, table = read_cells(R_FILES / "trial.rds")
    values = to_value_lists(table)
    assert [table.get_column(name).kind for name in ("enrolled", "sampled")] == ["date", "date"]
    del values["enrolled"], values["sampled"]
    assert values == {
        "column 1": ["P1", "P2", "P3"],
        "dose": [1.5, None, 3],
        "visits": [2, None, 4],
        "smoker": ["True", None, "False"],
        "site": ["Zürich", None, "Bern"],
        "arm": ["placebo", None, "drug"],
        "grade": ["worse", "same", "better"],
        "follow_up": [400, None, 2],
        "sex": ["female", None, "male"],
        "stay": [30, None, 0.5],
        "scaled": [-1, 0, 1],
        "outcome.time": [5, 6, 7],
        "outcome.status": [1, 0, 1],
    }
    assert originals["enrolled"].to_pylist() == [date(2020, 2, 29), None, date(1955, 1, 2)]
    assert originals["sampled"][0].as_py() == datetime(2020, 2, 29, 13, 30)
    assert table.get_column("grade").levels == ("worse", "same", "better")
    assert [column.name for column in table.columns if column.ordered] == ["grade"]
    assert {column.name: column.unit for column in table.columns if column.unit} == {
        "follow_up": "days",
        "stay": "h",
    }
    assert table.get_column("dose").label == "Daily dose"


def test_a_workspace_table_is_selected_by_its_columns_or_its_name(to_value_lists):
    def read_workspace(**options):
        return read_table(R_FILES / "workspace.RData", ReadOptions(**options))

    assert to_value_lists(read_workspace(required_columns=("y",))) == {"x": [1, 2, 3], "y": [2, 4, 7]}
    assert to_value_lists(read_workspace(sheet="split$test")) == {"x": [5, 6], "z": [7, 8]}
    transposed = read_workspace(sheet="expression", transpose=True)
    assert to_value_lists(transposed) == {"sample": ["s1", "s2"], "g1": [0.5, 1.5], "g2": [1, 2]}
    with pytest.raises(InputError, match=r'"split\$train", "split\$test". Choose one with --sheet'):
        read_workspace(required_columns=("z",))
    with pytest.raises(InputError, match='Did you mean "cohort"'):
        read_workspace(sheet="cohorts")


def test_an_r_file_without_a_readable_table_is_rejected(read_content, monkeypatch):
    with pytest.raises(InputError, match="no data frame"):
        read_table(R_FILES / "model.rds")
    content = gzip.decompress((R_FILES / "trial.rds").read_bytes())
    with pytest.raises(InputError, match="damaged"):
        read_content(content[:400], "truncated.rds")
    monkeypatch.setattr(resource_limits, "RATIO_EXEMPT_BYTES", 10**5)
    with pytest.raises(InputError, match="unpacks to more than"):
        read_content(gzip.compress(bytes(10**6)), "zeros.rds")


def test_an_ordered_factor_is_an_ordinal_outcome(make_sample, make_report):
    frame, levels = make_sample(), ("worse", "same", "better")
    results = make_report(frame.assign(y=pd.qcut(frame.y, 3, levels)), models=["full"]).results
    assert (results.kind, results.data.target.levels) == ("ordinal", levels)


def test_arff_equals_scipy(cases_directory, to_value_lists):
    expected, _ = arff.loadarff(cases_directory / "weka_table.arff")
    table = read_table(cases_directory / "weka_table.arff")
    np.testing.assert_array_equal(table["marker"], expected["marker"])
    assert to_value_lists(table)["class"] == expected["class"].astype(str).tolist()
    assert table.get_column("class").levels == ("well", "ill")


def test_arff_may_have_strings_dates_missing_values_and_sparse_rows(read_content, to_value_lists):
    rows = "70.5,'St Gallen','a, b',2020-01-31\n?,?,?,?\n{2 c, 3 2021-01-31}\n"
    table = read_content(gzip.compress((ARFF_HEADER + rows).encode()), "table.arff.gz")
    assert table.get_column("seen").kind == "date"
    assert list(to_value_lists(table).items())[:3] == [
        ("body mass", [70.5, None, 0]),
        ("town", ["St Gallen", None, "Zürich"]),
        ("note", ["a, b", None, "c"]),
    ]


@pytest.mark.parametrize("row", ["1,Bern,a,2020-01-31", "1,Zürich", "x,Zürich,a,2020-01-31"])
def test_invalid_arff_names_the_line(read_content, row):
    with pytest.raises(InputError, match="at line 8"):
        read_content(ARFF_HEADER + row, "table.arff", encoding="utf-8")
