"""Repeated options, unwritable output directories, incomplete stored formulas and bidirectional controls."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import fitbrief
from fitbrief.cli import app
from fitbrief.cli_flags import StrictCommand
from fitbrief.console import print_message
from fitbrief.data.errors import InputError
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.document import Document

STORED_REPORT = Path(__file__).parents[1] / "formats" / "1" / "regression"


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        ("report absent.csv --outcome a --outcome b", "--outcome"),
        ("report absent.csv --outcome a --seed=1 --seed 2", "--seed"),
        ("build absent.toml -o a --output b", "--output"),
        ("render absent --format html --format pdf", "--format"),
    ],
)
def test_a_repeated_single_valued_option_is_an_error(arguments, option):
    with pytest.raises(InputError, match=f"{option} was given 2 times"):
        invoke_cli(*arguments.split())


def test_every_command_checks_options_and_list_options_may_repeat():
    assert all(isinstance(command, StrictCommand) for command in get_command(app).commands.values())
    with pytest.raises(InputError, match=r"absent\.csv"):
        invoke_cli(
            "report", "absent.csv", "--outcome", "y", "--drop", "a", "--drop", "b", "--refit", "--refit"
        )


@pytest.mark.skipif(sys.platform != "linux", reason="uses POSIX permissions and setpriv")
def test_a_read_only_output_directory_is_rejected_before_fitting(make_sample, tmp_path):
    make_sample().to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "read_only").mkdir(mode=0o555)
    # Root ignores permissions unless it drops this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    arguments = ["report", "data.csv", "--outcome", "y", "--jobs", "1", "-o", "read_only/report"]
    process = subprocess.run(
        [*prefix, sys.executable, "-m", "fitbrief", *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.returncode == 3
    assert process.stderr.startswith('Error: Cannot write to "read_only/report": Permission denied.')


@pytest.mark.parametrize(
    "path",
    [
        ("formula",),
        ("interval",),
        ("formula", "coefficients", 0),
        ("formula", "features", 0),
        ("formula", "features", 0, "parts", 0),
        ("formula", "inputs", 0),
        ("formula", "inputs", 0, "log"),
        ("formula", "power"),
    ],
    ids=str,
)
def test_every_command_reports_an_incomplete_formula_as_damaged(tmp_path, path):
    stored = json.loads((STORED_REPORT / "results.json").read_bytes())
    node = stored["models"][stored["recommended"]]
    for key in path[:-1]:
        node = node[key]
    del node[path[-1]]
    (tmp_path / "results.json").write_text(json.dumps(stored))
    data_path = STORED_REPORT / "data.csv"
    for arguments in (
        ["render", tmp_path, "--format", "html"],
        ["predict", tmp_path, data_path],
        ["diff", STORED_REPORT, tmp_path],
        ["validate", data_path, "--outcome", "y", "--report", tmp_path, "--jobs", 1, "-o", tmp_path / "out"],
    ):
        with pytest.raises(InputError, match="is damaged"):
            invoke_cli(*arguments)


def test_bidi_controls_reach_no_page_figure_or_terminal_line(make_sample, make_report, capsys):
    frame = make_sample().rename(columns={"x0": "do\u202ese"})
    frame["arm"] = np.where(frame.x1 > 0, "drug\u202e", "\u2067placebo")
    frame = frame.drop(columns="x1")
    report = make_report(frame, title="Trial\u202e 61%", columns={"dose": {"label": "Daily\u202e dose"}})
    document = Document(report.results, Workers(1))
    page = document.render("report.html.j2", None)
    print_message("Trial\u202e 61%")
    assert "Trial 61%" in page
    assert not {"\u202e", "\u2067"} & set(page)
    assert document.view.label("dose") == "Daily dose"  # figures take their text from the view
    assert capsys.readouterr().out == "Trial 61%\n"
    assert report.results.model.formula.get_column_spec("arm").levels == ("drug", "placebo")
    assert fitbrief.predict(report, frame.head()).prediction.notna().all()
