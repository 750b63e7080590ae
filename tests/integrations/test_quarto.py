import re
from html import unescape
from zipfile import ZipFile

import psutil
import pytest
import tomlkit
from PIL import Image
from pypdf import PdfReader

import fitbrief
from fitbrief.data.datasets import load_sample
from fitbrief.reports.formats import quarto_cli

SECRET = "kept-off-the-page"
NAMES = {"a": 'cost_$ {{< env HIDDEN >}} "\\#', "b": "*b* @fig-x & 5% ~^x"}
TITLE = "1. Costs: {{< env HIDDEN >}} *not bold* $x$ #eval <b>"
AUTHORS = ["Unit {{< env HIDDEN >}}", "The #2 Lab"]
PASSAGES = [
    "::: {.hidden}",
    "```{python} print(6 * 7) ```",
    "`{r} 6 * 7` and `#read(x)`{=typst}",
    "# no heading {#sec-x}",
    "--- [link](x) <script>x</script> \\input{x} ^[note] --flag",
    "Table: no caption",
    "| a | b |",
    "(@) no list",
]


@pytest.fixture(scope="module")
def report_directory(quarto, table, tmp_path_factory):
    """The output directory of a report in which all user-supplied text resembles markup."""
    directory = tmp_path_factory.mktemp("quarto")
    secret, image_path = directory / "secret.txt", directory / "private.png"
    secret.write_text(SECRET)
    Image.new("RGB", (7, 7), "red").save(image_path)
    Image.new("RGB", (120, 40), "teal").save(directory / "logo.png")
    table.rename(columns=NAMES).to_csv(directory / "t.csv", index=False)
    (directory / "own").mkdir()
    include = f"&#123;&#123;&lt; include {secret} &gt;&#125;&#125;"
    (directory / "own/report.html.j2").write_text(
        '{% extends "fitbrief/report.html.j2" %}{% block footer %}<p>My own footer.</p>'
        f'<img src="{image_path}" alt="A picture"><iframe src="{secret}"></iframe><p>{include}</p>'
        f'<pre class="{{=typst}}">{include}</pre><p><code>{include}</code></p>'
        '<div class="content-hidden">Still shown.</div>{% endblock %}'
    )
    passages = [*PASSAGES, f"{{{{< include {secret} >}}}}", f"![x]({image_path})"]
    study = {
        "title": TITLE,
        "authors": AUTHORS,
        "date": "2020-02-03",
        "data": {"path": "t.csv"},
        "outcome": {"column": "y"},
        "analysis": {"models": ["forward"], "bootstraps": 0},
        "text": {"background": "\n\n".join(passages), "caution": "Mind the gap."},
        "style": {"paper": "Letter", "logo": "logo.png", "templates": "own"},
    }
    (directory / "s.toml").write_text(tomlkit.dumps(study))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HIDDEN", SECRET)
        return fitbrief.build(directory / "s.toml", jobs=1).write(directory / "out", "html,qmd,docx,typst")


def remove_whitespace(text):
    return re.sub(r"[\s\u2060]", "", text)


def read_docx_xml(directory):
    return ZipFile(directory / "report.docx").read("word/document.xml").decode()


def read_docx_text(directory):
    return unescape(re.sub(r"<[^>]*>", "", read_docx_xml(directory)))


def read_typst_text(directory):
    return "".join(page.extract_text() for page in PdfReader(directory / "report-typst.pdf").pages)


@pytest.mark.parametrize("read_text", [read_docx_text, read_typst_text])
def test_users_text_is_shown_as_typed_and_never_run(report_directory, read_text):
    text = remove_whitespace(read_text(report_directory))
    assert SECRET not in text
    for user_text in (
        TITLE,
        *AUTHORS,
        *PASSAGES,
        *NAMES.values(),
        "2020-02-03",
        "My own footer.",
        "Still shown.",
    ):
        assert remove_whitespace(user_text) in text


def test_word_holds_the_figures_and_the_logo_and_no_other_picture(report_directory):
    word = ZipFile(report_directory / "report.docx")
    images = {word.read(name) for name in word.namelist() if name.startswith("word/media/")}
    expected = {
        path.read_bytes()
        for path in (*report_directory.glob("figures/*.png"), report_directory.parent / "logo.png")
    }
    assert expected <= images
    assert (report_directory.parent / "private.png").read_bytes() not in images


@pytest.mark.parametrize("read_text", [read_docx_text, read_typst_text])
def test_cross_references_get_the_numbers_of_the_html_report(report_directory, read_text):
    html, text = (
        (report_directory / "report.html").read_text(),
        remove_whitespace(read_text(report_directory)),
    )
    links = re.findall(r'<a class="ref" href="#([^"]*)">([^<]*)</a>([^<&]{0,8})', html)
    assert {key[:3] for key, _, _ in links} == {"fig", "tbl", "sec"}
    for key, label, following in links:
        assert f"[@{key}]" in (report_directory / "report.qmd").read_text()
        assert remove_whitespace(unescape(label + following)) in text


def test_a_section_with_two_words_in_its_name_is_numbered_like_the_others(quarto, tmp_path):
    frame = load_sample("gbsg")[["nodes", "rfstime", "status"]]
    report = fitbrief.report(frame, "status", time="rfstime", models=["full"], bootstraps=0, jobs=1)
    assert "# Risk over time {#sec-follow_up}" in (report.write(tmp_path, "qmd") / "report.qmd").read_text()


def test_the_formula_is_maths(report_directory):
    maths = re.search(r"(?s)<m:oMathPara>.*?</m:oMathPara>", read_docx_xml(report_directory))[0]
    displayed = remove_whitespace(unescape(re.sub(r"<[^>]*>", "", maths)))
    assert all(f"×{remove_whitespace(name)}" in displayed for name in NAMES.values())


def test_the_paper_is_the_study_s(report_directory):
    assert re.search(r'<w:pgSz [^>]*w:w="12240"', read_docx_xml(report_directory))
    assert PdfReader(report_directory / "report-typst.pdf").pages[0].mediabox.width == 612


def test_word_s_tables_are_not_nested_and_their_numbers_are_right_aligned(report_directory):
    xml = read_docx_xml(report_directory)
    assert not re.search(r"(?s)<w:tbl>(?:(?!</w:tbl>).)*<w:tbl>", xml)
    assert '<w:jc w:val="right"/></w:pPr>' in xml


def test_the_same_results_give_the_same_bytes(report_directory, tmp_path):
    rebuilt_directory = fitbrief.Report(fitbrief.load(report_directory).results, jobs=1).write(
        tmp_path, "qmd,docx,typst"
    )
    for name in ("report.qmd", "report.docx", "report-typst.pdf", "quarto/style.docx"):
        assert (rebuilt_directory / name).read_bytes() == (report_directory / name).read_bytes(), name


def test_the_qmd_renders_in_its_own_directory(report_directory):
    command = [
        *quarto_cli.find_quarto(),
        "render",
        "report.qmd",
        "--to",
        "docx",
        "--output",
        "paper.docx",
    ]
    quarto_cli.run_quarto(command, report_directory)
    assert b"Mind the gap." in ZipFile(report_directory / "paper.docx").read("word/document.xml")


@pytest.fixture
def install_fake_quarto(tmp_path, monkeypatch):
    def install_script(script):
        program = tmp_path / "quarto"
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)
        monkeypatch.setenv("FITBRIEF_QUARTO", str(program))

    return install_script


@pytest.mark.usefixtures("stub_figures")
def test_without_quarto_the_html_is_written_and_the_status_is_3(table, tmp_path, monkeypatch, run_command):
    fitbrief.report(table, "y", models=["full"], bootstraps=0, jobs=1).write(tmp_path, "html")
    (tmp_path / "report.html").unlink()
    monkeypatch.delenv("FITBRIEF_QUARTO", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    process = run_command("render", tmp_path, "--jobs", "1", "--format", "html,docx")
    assert process.returncode == 3
    assert "conda install -c conda-forge quarto" in process.stderr
    assert (tmp_path / "report.html").is_file()


def test_a_quarto_that_prints_no_version_is_called_unactivated(install_fake_quarto):
    install_fake_quarto("echo")
    with pytest.raises(fitbrief.MachineError, match="not activated"):
        quarto_cli.find_quarto()


def test_quarto_s_own_error_is_shown(quarto, tmp_path):
    (tmp_path / "bad.qmd").write_text("---\nnumber-sections: seven\n---\n")
    with pytest.raises(fitbrief.MachineError, match=r"(?s)Quarto failed.*number-sections"):
        quarto_cli.run_quarto([*quarto_cli.find_quarto(), "render", "bad.qmd"], tmp_path)


def test_a_quarto_that_hangs_is_stopped_with_its_children(install_fake_quarto, tmp_path, monkeypatch):
    install_fake_quarto(f'sleep 600 & echo $! > "{tmp_path}/child"; wait')
    monkeypatch.setattr(quarto_cli, "TIMEOUT_SECONDS", 1)
    with pytest.raises(fitbrief.MachineError, match="had not finished"):
        quarto_cli.find_quarto()
    pid = int((tmp_path / "child").read_text())
    _, survivors = psutil.wait_procs(
        [child for child in psutil.process_iter() if child.pid == pid], timeout=1
    )
    assert {child.status() for child in survivors} <= {psutil.STATUS_ZOMBIE}
