import hashlib
import json
import shutil
import threading
from copy import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from pypdf import PdfReader
from typer.testing import CliRunner

import fitbrief
from fitbrief.analyses.core.study import Study
from fitbrief.cli import app
from fitbrief.cli_flags import STUDY_FLAGS
from fitbrief.reports.builds import cache_keys
from fitbrief.reports.builds.update import RunOptions, update_report
from fitbrief.reports.study.keywords import FLAT_TABLES, make_study_from_options
from fitbrief.reports.study.toml_file import load_study

pytestmark = pytest.mark.max_cv_repeats(1)

STUDY = '[data]\npath = "d.csv"\n[outcome]\ncolumn = "y"\n[analysis]\nmodels = ["forward"]\nbootstraps = 0\n'
HTML_ARGUMENTS = ("--format", "html", "--jobs", "1")


@pytest.fixture
def project_directory(tmp_path, make_sample):
    make_sample().to_csv(tmp_path / "d.csv", index=False)
    (tmp_path / "s.toml").write_text(STUDY)
    return tmp_path


def update_project(project, study_text=STUDY):
    (project / "s.toml").write_text(study_text)
    return update_report(load_study(project / "s.toml"), project / "out", ["html"], RunOptions(1)).status


@pytest.mark.usefixtures("stub_figures")
def test_only_what_changed_is_redone(project_directory, make_sample, monkeypatch):
    assert [update_project(project_directory), update_project(project_directory)] == ["fitted", "unchanged"]
    assert (
        update_project(project_directory, "title = 'New words'\n" + STUDY + "[columns.x0]\nlabel = 'Dose'")
        == "rendered"
    )
    assert "A formula in Dose and x1" in " ".join((project_directory / "out/report.html").read_text().split())
    (project_directory / "out/report.html").unlink()
    assert update_project(project_directory) == "rendered"
    assert update_project(project_directory, STUDY + "seed = 1") == "fitted"
    make_sample(seed=1).to_csv(project_directory / "d.csv", index=False)
    assert update_project(project_directory, STUDY + "seed = 1") == "fitted"
    original = cache_keys._hash_package_files
    for package, expected in (("templates", "rendered"), ("analyses", "fitted")):
        monkeypatch.setattr(
            cache_keys,
            "_hash_package_files",
            lambda name, *p, edited=package: original(name, *p) + "x" * (name == edited),
        )
        assert update_project(project_directory, STUDY + "seed = 1") == expected


@pytest.mark.max_cv_repeats(4)
def test_bytes_do_not_depend_on_the_directory_the_jobs_or_the_route(
    project_directory, run_command, run_command_in_subprocess
):
    flags = ("report", "d.csv", "--outcome", "y", "--bootstraps", "8", "--paper", "letter")
    first = run_command(*flags, "-o", "a", "--jobs", "1", cwd=project_directory)
    assert first.returncode == 0, first.stderr
    assert "A formula in x0 and x1" in first.stdout
    assert "Fitting" in first.stderr
    assert (
        run_command_in_subprocess(
            "build", "a/study.toml", "-o", "b/c", "--jobs", "2", cwd=project_directory
        ).returncode
        == 0
    )
    (project_directory / "r").mkdir()
    shutil.copy(project_directory / "a/results.json", project_directory / "r")
    assert run_command("render", "r", cwd=project_directory).returncode == 0
    for name in ("results.json", "report.html", "report.pdf"):
        assert (
            len({(project_directory / directory / name).read_bytes() for directory in ("a", "b/c/a", "r")})
            == 1
        ), name
        assert str(project_directory).encode() not in (project_directory / "a" / name).read_bytes()
    pdf = PdfReader(project_directory / "a/report.pdf")
    assert "/StructTreeRoot" in pdf.trailer["/Root"]
    assert pdf.outline
    assert (pdf.pages[0].mediabox.width, pdf.pages[0].mediabox.height) == (612, 792)


def test_a_date_comes_only_from_the_study_or_source_date_epoch(
    make_sample, make_report, render_text, monkeypatch
):
    monkeypatch.delenv("SOURCE_DATE_EPOCH", raising=False)
    assert make_report(make_sample()).results.presentation.date is None
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "86400")
    assert "1970-01-02" in render_text(make_report(make_sample()))


@pytest.mark.usefixtures("stub_figures")
def test_a_failed_check_exits_1_and_the_report_says_so(project_directory, run_command):
    (project_directory / "s.toml").write_text(STUDY + "[checks]\nfloor = { r2 = 0.99 }\nforbid = ['leak']")
    for _ in range(2):  # the second run is served from the cache
        process = run_command("build", "s.toml", *HTML_ARGUMENTS, cwd=project_directory)
        assert (process.returncode, "the least allowed is 0.99" in process.stdout) == (1, True)
    assert "A check failed" in (project_directory / "out/s/report.html").read_text()


@pytest.mark.usefixtures("stub_figures")
def test_one_broken_study_does_not_stop_the_others(project_directory, run_command):
    (project_directory / "bad.toml").write_text(STUDY.replace('"y"', '"yy"'))
    process = run_command("build", "bad.toml", "s.toml", *HTML_ARGUMENTS, cwd=project_directory)
    assert process.returncode == 2
    assert 'Error in bad.toml: There is no column "yy". Did you mean "y"?' in process.stderr
    index = (project_directory / "out/index.html").read_text()
    assert 'href="s/report.html"' in index
    assert "failed for bad" in index


@pytest.mark.usefixtures("stub_figures")
def test_a_baseline_and_diff_say_what_changed(project_directory, make_sample, run_command):
    (project_directory / "s.toml").write_text(STUDY + "[checks]\nmax_drop = { r2 = 0.05 }")
    assert (
        run_command(
            "build", "s.toml", "-o", "old", "--baseline", "none-yet", *HTML_ARGUMENTS, cwd=project_directory
        ).returncode
        == 0
    )
    later = make_sample(200, noise=4).assign(
        x3=lambda f: f.x3 + 2, y=lambda f: f.y + 2 * f.x2, copy=lambda f: f.y
    )
    later.to_csv(project_directory / "d.csv", index=False)
    assert (
        run_command(
            "build", "s.toml", "-o", "new", "--baseline", "old", *HTML_ARGUMENTS, cwd=project_directory
        ).returncode
        == 1
    )
    page = " ".join((project_directory / "new/s/report.html").read_text().split())
    text, markdown, stored = (
        run_command("diff", "old/s", "new/s", "--format", f, cwd=project_directory).stdout
        for f in ("text", "markdown", "json")
    )
    for phrase in (
        "rose by 50, from 150 to 200",
        "mean of x3 drifted",
        "gained x2",
        "by more than its uncertainty",
        "New caution: a leak",
    ):
        assert phrase in page
        assert phrase in text
        assert phrase in markdown
    assert json.loads(stored)["terms_added"] == ["x2"]
    assert "data are unchanged" in run_command("diff", "new", "new", cwd=project_directory).stdout


def test_an_address_is_downloaded_once_and_its_credentials_go_nowhere(
    project_directory, run_command_in_subprocess
):
    requested_paths = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            requested_paths.append(self.path)

    server = HTTPServer(("127.0.0.1", 0), partial(Handler, directory=project_directory))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    digest = hashlib.sha256((project_directory / "d.csv").read_bytes()).hexdigest()
    url = f"http://me:hunter2@127.0.0.1:{server.server_port}/d.csv?token=${{FITBRIEF_TOKEN}}"
    (project_directory / "s.toml").write_text(
        STUDY.replace('path = "d.csv"', f'url = "{url}"\nsha256 = "{digest}"\nretries = 0')
    )
    run = partial(
        run_command_in_subprocess,
        "build",
        "s.toml",
        *HTML_ARGUMENTS,
        cwd=project_directory,
        FITBRIEF_TOKEN="sesame",
        FITBRIEF_DATA="",
    )
    runs = [run(FITBRIEF_CACHE=str(project_directory / "cache")) for _ in range(2)]
    server.shutdown()
    server.server_close()
    runs.append(run(FITBRIEF_CACHE=str(project_directory / "empty")))
    assert [process.returncode for process in runs] == [0, 0, 3]
    assert requested_paths == ["/d.csv?token=sesame"]
    assert "FITBRIEF_DATA" in runs[2].stderr
    outputs = [path.read_bytes() for path in (project_directory / "out").rglob("*") if path.is_file()]
    outputs += [(process.stdout + process.stderr).encode() for process in runs]
    assert not any(b"hunter2" in output or b"sesame" in output for output in outputs)


def test_without_pango_the_html_is_still_written(project_directory, run_command, run_command_in_subprocess):
    (project_directory / "stub").mkdir()
    (project_directory / "stub/weasyprint.py").write_text("raise OSError('cannot load library libpango')")
    process = run_command_in_subprocess(
        "build", "s.toml", "--jobs", "1", cwd=project_directory, PYTHONPATH=str(project_directory / "stub")
    )
    assert (process.returncode, "Pango" in process.stderr, "install" in process.stderr) == (3, True, True)
    assert (project_directory / "out/s/report.html").exists()
    assert run_command("build", "s.toml", "--jobs", "1", cwd=project_directory).returncode == 0
    assert (project_directory / "out/s/report.pdf").exists()


@pytest.mark.parametrize("content", [b"", b"x,y\n", bytes(range(256)) * 4], ids=["empty", "header", "binary"])
def test_a_bad_file_gets_one_message_and_status_2(tmp_path, run_command_in_subprocess, content):
    (tmp_path / "d.csv").write_bytes(content)
    process = run_command_in_subprocess("report", "d.csv", "--outcome", "y", cwd=tmp_path)
    assert (process.returncode, process.stderr.count("Error"), "Traceback" in process.stderr) == (2, 1, False)
    lines = [line for line in process.stderr.splitlines() if not line.startswith("Still working")]
    assert len(lines) == 2  # the progress line and the message
    assert not (tmp_path / "out").exists()


def test_help_loads_no_numerical_library(run_command_in_subprocess):
    process = run_command_in_subprocess("--help", PYTHONPROFILEIMPORTTIME="1")
    assert "predict" in process.stdout
    assert "typer" in process.stderr
    assert "numpy" not in process.stderr


def test_a_report_shows_itself_in_a_notebook_and_gives_frames(project_directory):
    report = fitbrief.build(project_directory / "s.toml", jobs=1)
    assert report._repr_html_().startswith("<iframe")
    frames = report.results.frames()
    assert frames["coefficients"].term.to_list() == ["(intercept)", "x0", "x1"]
    assert frames["forward"].bic.idxmin() == 2


@pytest.mark.usefixtures("stub_figures")
def test_a_deleted_document_is_rebuilt_even_after_a_render(project_directory):
    update_project(project_directory)
    (project_directory / "out/report.html").unlink()
    stored = replace(fitbrief.load(project_directory / "out"), jobs=1)
    stored.write_outputs(project_directory / "out", [], documents_only=True)
    assert update_project(project_directory) == "rendered"
    stored.write(project_directory / "out", "html")
    assert 'path = "../d.csv"' in (project_directory / "out/study.toml").read_text()


@pytest.mark.parametrize(
    "arguments",
    [("build", "s.toml"), ("report", "d.csv", "--outcome", "y", "--model", "full", "--bootstraps", "0")],
)
@pytest.mark.usefixtures("stub_figures")
def test_refit_fits_again_and_keeps_an_edited_study(project_directory, arguments, monkeypatch):
    monkeypatch.chdir(project_directory)

    def invoke_cli(*extra_arguments):
        return CliRunner().invoke(app, [*arguments, *HTML_ARGUMENTS, *extra_arguments]).output

    assert "Fitting" in invoke_cli()
    [study] = project_directory.glob("out/*/study.toml")
    assert "Fitting" not in invoke_cli()
    study.write_text(edited := study.read_text() + "# mine\n")
    assert "Fitting" in invoke_cli("--refit")
    assert study.read_text() == edited


def test_every_flag_is_a_key_of_the_study_and_is_listed_under_its_job():
    keys = {key for table in (Study, *FLAT_TABLES.values()) for key in table.model_fields} | {"no_group"}
    help_text = CliRunner().invoke(app, ["report", "--help"]).output
    for job, flags in STUDY_FLAGS.items():
        help_section = help_text.partition(f"\n{job}:\n")[2].partition("\n\n")[0]
        for flag in flags:
            assert f"--{flag.name} " in help_section
            assert (flag.key or flag.name.replace("-", "_")) in keys


def test_one_name_stands_for_a_list_of_one():
    study = make_study_from_options(
        None, "y", {"drop": "ab", "models": "full", "stop": "bic", "positive": "yes"}
    )
    assert (study.predictors.drop, study.analysis.models, study.analysis.stop) == (("ab",), ("full",), "bic")
