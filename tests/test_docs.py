"""Runs the manual's examples. A block whose first line is a comment with a file's name is also saved as that file."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fitbrief.analyses.core.study import Study
from fitbrief.templates.labels import EXCLUSION_REASONS, FINDING_NAMES

ROOT = Path(__file__).parents[1]
EXPECTED = {
    "first-report.md": ("out/stroke/report.html", "At a prevalence of 5%"),
    "study-file.md": ("out/*/report.html", "too young for the clinic"),
    "commands.md": ("out/pressure/report.html", "hold-out"),
    "validation.md": ("out/validated/report.html", "The stored model was applied", "against age"),
    "effects.md": ("out/site/report.html", "Could confounding explain it?"),
    "outcomes.md": ("out/rate/report.html", "Each count is set against its exposure"),
    "extending.md": (
        "out/branded/report.html",
        "One prediction is off by",
        "Prepared for the clinic from 240",
        "#7a1f3d",
    ),
}


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.integers(25, 85, 240), "bmi": rng.normal(27, 4, 240).round(1)})
    frame = frame.assign(
        sex=rng.choice(["female", "male"], 240), site=rng.choice(["north", "south", "west"], 240)
    )
    frame["sbp"] = (70 + 0.6 * frame.age + frame.bmi + rng.normal(0, 10, 240)).round()
    frame["stroke"] = np.where(frame.age + rng.normal(0, 15, 240) > 68, "yes", "no")
    frame.to_csv(tmp_path / "patients.csv", index=False)
    years = rng.exponential(np.exp(4.5 - 0.05 * frame.age)).round(2) + 0.1
    cohort = frame[["age", "sex"]].assign(years=np.minimum(years, 8), relapse=1 * (years < 8))
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    weeks = rng.integers(10, 60, 240)
    falls = frame[["age", "sex"]].assign(weeks=weeks, falls=rng.poisson(weeks * frame.age / 500))
    falls.to_csv(tmp_path / "falls.csv", index=False)
    Image.new("RGB", (60, 20), "navy").save(tmp_path / "logo.png")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # the Python examples start no worker processes
    monkeypatch.setattr("fitbrief.analyses.validation.bootstrap_fits.choose_resample_count", lambda *_: 20)
    return tmp_path


@pytest.mark.parametrize("page", EXPECTED)
@pytest.mark.max_cv_repeats(1)
def test_a_pages_examples_run(page, example_directory, run_command, request):
    if page in ("study-file.md", "commands.md", "outcomes.md"):  # the conformance test draws their figures
        request.getfixturevalue("stub_figures")
    namespace = {"__name__": "example"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        if file_name_match := re.match(r"\{?# (\S+\.\w+)", code):
            (example_directory / file_name_match[1]).parent.mkdir(exist_ok=True)
            (example_directory / file_name_match[1]).write_text(code)
        if language == "python":
            exec(code, namespace)
        elif language == "sh" and code.startswith("fitbrief"):
            arguments = shlex.split(code)[1:]
            if arguments[0] == "report":
                arguments += ["--bootstraps", "5"]
            process = run_command(*arguments, "--format", "html", "--jobs", "1")
            assert process.returncode == 0, process.stderr
    pattern, *expected = EXPECTED[page]
    (report,) = example_directory.glob(pattern)
    text = " ".join(report.read_text().split())
    assert [phrase for phrase in expected if phrase not in text] == []


def test_every_key_and_code_is_documented():
    schema, manual = Study.model_json_schema(), (ROOT / "docs/study-file.md").read_text()
    keys = [key for table in (schema, *schema["$defs"].values()) for key in table["properties"]]
    assert [key for key in keys if not re.search(rf"`\[*{key}[\].`]", manual)] == []
    commands = (ROOT / "docs/commands.md").read_text()
    assert [code for code in (*FINDING_NAMES, *EXCLUSION_REASONS) if f"`{code}`" not in commands] == []


def list_anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)", page.read_text())
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_every_link_has_its_file_and_heading():
    broken_links = []
    for page in (ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/*.md")):
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert broken_links == []
