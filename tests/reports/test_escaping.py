import csv
import html
import tomllib

import numpy as np
import pytest

from fitbrief import InputError

NAMES = [
    "<script>alert(1)</script>",
    "{{ 7*7 }}",
    "cost_$_per_$",
    "=1+1",
    "βάρος",
    "体重",
    "long name " * 19 + "ends here",
]


def test_awkward_names_appear_as_typed_and_stay_inert(make_sample, run_command, read_pdf_text, tmp_path):
    frame = make_sample(200, len(NAMES))
    frame["y"] += frame.iloc[:, :-1].sum(axis=1) * 3
    frame.columns = [*NAMES, "y"]
    frame["kind"] = np.where(
        frame.y.to_numpy() + np.random.default_rng(0).normal(0, 9, 200) > 0,
        "@SUM(A1)",
        '<img src="file:///x">',
    )
    frame["id"] = [f"patient-{k:04}" for k in range(200)]
    frame.to_csv(tmp_path / "d.csv", index=False)
    title = "</title><b>$x$ {% raw %}"
    process = run_command(
        "report",
        "d.csv",
        "--outcome",
        "y",
        "--title",
        title,
        "--force",
        "kind",
        "--bootstraps",
        "5",
        "-o",
        ".",
        cwd=tmp_path,
    )
    assert process.returncode == 0, process.stderr
    assert title in process.stdout
    assert tomllib.loads((tmp_path / "study.toml").read_text())["title"] == title
    page, pdf = (
        (tmp_path / "report.html").read_text(),
        read_pdf_text(tmp_path / "report.pdf").replace(" ", ""),
    )
    for name in NAMES:
        assert name in html.unescape(page)
        assert (
            name.replace(" ", "") in pdf or name == "体重"
        )  # its glyphs need a font that the machine may lack
    assert "<script>alert" not in page
    assert '<img src="file' not in page
    assert "patient-0" not in page + (tmp_path / "results.json").read_text()
    cells = [
        cell
        for path in tmp_path.glob("tables/*.csv")
        for row in csv.reader(path.read_text(encoding="utf-8-sig").splitlines())
        for cell in row
    ]
    assert "'=1+1" in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


@pytest.mark.parametrize(
    "body",
    [
        "{{ ''.__class__.__mro__ }}",
        "{{ found.comparison.points.x.tofile('x') }}",
        "{{ r.parse_file('x') }}",
        '<img src="file:///none.png">',
    ],
)
def test_a_studys_template_runs_no_code_and_reads_no_file(make_sample, make_report, tmp_path, body):
    override = '{% extends "fitbrief/report.html.j2" %}{% block footer %}' + body + "{% endblock %}"
    (tmp_path / "report.html.j2").write_text(override)
    with pytest.raises(InputError, match="template"):
        make_report(make_sample(), models=["full"], templates=tmp_path).write(tmp_path / "out")


def test_an_exclusion_by_id_does_not_name_the_subject(make_sample, make_report, render_text):
    frame = make_sample().assign(patient_id=[f"MRN-{k}00" for k in range(150)])
    report = make_report(frame, exclude=[{"column": "patient_id", "equals": "MRN-700", "reason": "withdrew"}])
    assert report.results.data.rows_used == 149
    assert "MRN" not in render_text(report) + report.results.to_json().decode()
