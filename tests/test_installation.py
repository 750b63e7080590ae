import os
import re
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version
from pathlib import Path

import pytest
import tomlkit

import fitbrief
from fitbrief.reports.builds.cache_keys import get_dependency_versions

ROOT = Path(__file__).parents[1]


def run_checked(*arguments, **options):
    process = subprocess.run(list(map(str, arguments)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def run_installed_command(tmp_path, route, *command):
    """Install a copy of the checkout by `route`, run `command` with it in `tmp_path`, and return the output path."""
    source = tmp_path / "source"
    included_names = {
        "src",
        "analyses",
        "data",
        "reports",
        "templates",
        "pyproject.toml",
        "README.md",
        "LICENSE",
    }
    shutil.copytree(
        ROOT,
        source,
        symlinks=True,
        ignore=lambda directory, names: [
            n
            for n in names
            if (
                n not in included_names
                if Path(directory) == ROOT
                else n.endswith(("__pycache__", ".egg-info"))
            )
        ],
    )
    for name in ("diabetes", "gbsg", "penguins"):  # no test here reads their bootstrap results
        path = source / f"reports/studies/{name}.toml"
        study = tomlkit.parse(path.read_text("utf-8"))
        study.setdefault("analysis", {})["bootstraps"] = 20
        path.write_text(tomlkit.dumps(study), "utf-8")
    if route == "wheel":
        run_checked(
            sys.executable, "-m", "build", "--no-isolation", cwd=source
        )  # an sdist, and the wheel from that
        (package,) = source.glob("dist/*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.org", "commit", "-m", "all"],
        ):
            run_checked("git", *step, cwd=source)
        package = "git+" + source.as_uri()
    run_checked(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        package,
    )
    shutil.rmtree(source)
    (info,) = (tmp_path / "site").glob("fitbrief-*.dist-info")
    assert "License-Expression: MIT AND LGPL-2.0-or-later" in (info / "METADATA").read_text()
    assert (info / "licenses/data/samples/gbsg.LICENSE").exists()
    # Without `site`, the checkout's editable install cannot stand in for a file that the package lacks.
    paths = os.pathsep.join([str(tmp_path / "site"), sysconfig.get_path("purelib")])
    run_checked(
        sys.executable,
        "-S",
        tmp_path / "site/bin/fitbrief",
        *command,
        "--jobs",
        "1",
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": paths},
    )
    return tmp_path / "out"


@pytest.fixture(scope="module")
def demo_directory(tmp_path_factory):
    return run_installed_command(tmp_path_factory.mktemp("wheel"), "wheel", "demo")


def test_the_demo_works_when_installed_from_a_wheel(demo_directory):
    for study in ("breast_cancer", "diabetes", "gbsg", "hormones", "penguins"):
        assert f'href="{study}/report.html"' in (demo_directory / "index.html").read_text()
        assert (demo_directory / study / "report.pdf").exists()


def test_the_breast_cancer_study_names_separation_and_prints_no_absurd_odds_ratio(
    demo_directory, render_text
):
    report = fitbrief.load(demo_directory / "breast_cancer")
    assert "separation" in [finding.code for finding in report.results.findings]
    effects = re.search(r"Effects in the final model.*?How well it performs", render_text(report))[0]
    assert not re.search(r"× 10|\d,\d{3}.? \(", effects)
    assert report.results.model.metrics["auc"].value > 0.98


def test_a_study_builds_when_installed_from_a_git_url(tmp_path):
    # The wheel shows that the package is complete, so one study is enough.
    output_directory = run_installed_command(tmp_path, "git", "build", "hormones", "--format", "html")
    assert 'href="hormones/report.html"' in (output_directory / "index.html").read_text()
    assert not (output_directory / "hormones/report.pdf").exists()


def test_make_refuses_an_older_python_before_it_installs_anything(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    for name in ("pyproject.toml", "constraints.txt"):
        (tmp_path / name).touch()
    (tmp_path / ".python-version").write_text("3.999\n")
    result = subprocess.run(
        ["make", "demo", f"PYTHON={sys.executable}"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode != 0
    assert "fitbrief needs Python 3.999 or later" in result.stdout
    assert not (tmp_path / ".venv").exists()


def test_the_cache_key_holds_the_version_of_every_reader():
    readers = {"chardet", "pandas", "pyarrow", "pyreadstat", "python-calamine", "xlrd", "xopen"}
    assert {name: version(name) for name in readers}.items() <= get_dependency_versions().items()
