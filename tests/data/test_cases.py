"""Stray text in the case files, and in others of their kind."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from fitbrief.analyses.core.study import Outcome
from fitbrief.analyses.kinds.classification.outcome_encoding import read_binary_coding
from fitbrief.data.options import ReadOptions
from fitbrief.data.read import read_table
from fitbrief.data.table import normalise_level


def get_column_names(table):
    return [column.name for column in table.columns]


def test_what_is_within_quotes_is_no_separator(cases_directory):
    table = read_table(cases_directory / "long_quoted_cell.csv")
    assert (get_column_names(table), len(table.values)) == (["Q1", "Q2", "Q3"], 20)


def test_a_codebook_is_not_the_table(cases_directory):
    assert (
        read_table(cases_directory / "codebook_sheet.xlsx", ReadOptions(required_columns=("weight",))).sheet
        == "Data"
    )


def test_a_trailing_full_stop_makes_no_level(read_content, to_value_lists):
    table = read_content("sex,grade\nfemale,1.\nfemale.,B+\nFemale,B\nfemale,B?\nmale,B\n")
    assert to_value_lists(table) == {"sex": ["female"] * 4 + ["male"], "grade": ["1.", "B+", "B", "B?", "B"]}
    assert normalise_level("Female.") == normalise_level("ｆｅｍａｌｅ") == normalise_level("female")


YES_NO = (
    "ja/nein Oui/Non si/no SIM/NAO tak/nie ano/ne да/нет evet/hayir ναι/όχι kyllä/ei igen/nem はい/いいえ 是/否 "
    "あり/なし 예/아니오 نعم/لا J/N O/N WAHR/FALSCH positivo/negativo"
)


@pytest.mark.parametrize("pair", YES_NO.split())
def test_yes_is_the_event_though_it_is_the_commoner(pair):
    yes, no = pair.split("/")
    table = read_table(pd.DataFrame({"y": [yes, yes, no]}))
    assert read_binary_coding(Outcome(column="y"), table, np.arange(3)).events == (yes,)


def test_page_one_says_that_ja_is_the_event(cases_directory, make_report, render_text):
    report = make_report(cases_directory / "ja_nein.csv", "Rezidiv")
    assert report.results.data.events == ("ja",)
    assert re.findall(r"Rezidiv = (\w+)", render_text(report))[0] == "ja"


def test_a_remark_among_numbers_reaches_no_output(cases_directory, make_report, render_text):
    assert "Hale" not in repr(read_table(cases_directory / "one_person_level.csv").conversions)
    report = make_report(cases_directory / "one_person_level.csv", "sbp")
    assert not re.search("Hale|MRN", render_text(report) + json.dumps(json.loads(report.results.to_json())))


def test_control_characters_leave_names_and_levels(cases_directory, read_content):
    table = read_table(cases_directory / "control_character.csv")
    assert get_column_names(table) == ["age", "body mass", "c", "y"] and "age\a" in table
    assert read_content("n,g\n1,a\x1bb\n2,ab\n3,c\x0cd\n").get_column("g").levels == ("ab", "c d")
