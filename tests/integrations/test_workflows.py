import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/regeneration.md").read_text(encoding="utf-8")


def find_manual_example(substring):
    return next(code for code in re.findall(r"(?s)```\w+\n(.*?)```", MANUAL) if substring in code)


WORKFLOWS = {
    "reports": (ROOT / ".github/workflows/reports.yml").read_text(),
    "tests": (ROOT / ".github/workflows/tests.yml").read_text(),
    "manual": find_manual_example("runs-on"),
}
STUDY = """
[data]
path = "small.csv"
[outcome]
column = "y"
[analysis]
models = ["full"]
bootstraps = 0
"""
# Run 9 left no artifact, and run 8 left whatever is in $ARTIFACT.
FAKE_GH_SCRIPT = """#!/bin/sh
case "$*" in
  "run list "*) if [ -d "$ARTIFACT" ]; then printf '9\\n8\\n7\\n'; fi ;;
  "run download 8 --name reports --dir "*) cp -R "$ARTIFACT" "$7" ;;
  *) exit 1 ;;
esac
"""
# The real command. These tests read only results.json, so it draws no figure and writes no PDF.
FITBRIEF_SCRIPT = f"""#!{sys.executable}
import sys
from fitbrief.__main__ import main
from fitbrief.reports.render import document
document.render_figure = lambda view, job, *_: dict.fromkeys(job[2], b"")
if sys.argv[1] == "build":
    sys.argv += ["--format", "html"]
main()
"""


class Repository:
    """A user's checkout, with fake `pip`, `sudo` and `gh` commands and a local artifact store."""

    def __init__(self, directory, table):
        self.directory, self.table = directory, table
        (directory / "studies").mkdir()
        (directory / "studies/small.toml").write_text(STUDY + find_manual_example("[checks]"))
        table.to_csv(directory / "studies/small.csv", index=False)
        (directory / "bin").mkdir()
        scripts = {"fitbrief": FITBRIEF_SCRIPT, "gh": FAKE_GH_SCRIPT, "sudo": "#!/bin/sh", "pip": "#!/bin/sh"}
        for name, script in scripts.items():
            (directory / "bin" / name).write_text(script)
            (directory / "bin" / name).chmod(0o755)

    def run_shell(self, script):
        search_directories = [
            directory.as_posix() for directory in (self.directory / "bin", Path(sys.executable).parent)
        ]
        environment = {
            "PATH": os.pathsep.join([*search_directories, os.environ["PATH"]]),
            "STUDIES": "studies/small.toml",
            "ARTIFACT": "artifact",
            "GITHUB_STEP_SUMMARY": "summary.md",
            "LOKY_MAX_CPU_COUNT": "1",
        }
        command = ["bash", "-e", "-c", script]
        return subprocess.run(
            command, cwd=self.directory, env=os.environ | environment, capture_output=True, text=True
        )

    def run_workflow(self, workflow):
        """Run the build job by GitHub's rules. Returns its status, and its summary."""
        status = 0
        shutil.rmtree(self.directory / "out", ignore_errors=True)
        (self.directory / "summary.md").write_text("")
        for step in yaml.safe_load(workflow)["jobs"]["build"]["steps"]:
            if status and step.get("if") != "${{ !cancelled() }}":
                continue
            if "run" in step:
                status = max(status, self.run_shell(step["run"]).returncode)
            elif step["uses"].startswith("actions/upload-artifact"):
                shutil.copytree(
                    self.directory / step["with"]["path"], self.directory / "artifact", dirs_exist_ok=True
                )
        return status, (self.directory / "summary.md").read_text()

    def add_rows_without_signal(self):
        rows = self.table.assign(y=self.table.y.to_numpy()[::-1])[:30]
        rows.to_csv(self.directory / "studies/small.csv", index=False, header=False, mode="a")

    def read_presentation(self, output_name):
        return json.loads((self.directory / output_name / "small/results.json").read_text())["presentation"]


@pytest.fixture
def repository(tmp_path, table):
    return Repository(tmp_path, table)


@pytest.mark.parametrize("name", WORKFLOWS)
def test_actionlint_finds_no_fault(actionlint, name):
    process = subprocess.run([actionlint, "-"], input=WORKFLOWS[name], capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "")


@pytest.mark.parametrize("name", ["reports", "manual"])
def test_a_run_compares_with_the_last_and_uploads_though_a_check_fails(repository, name):
    assert repository.run_workflow(WORKFLOWS[name]) == (0, "There are no earlier reports to compare with.\n")
    repository.add_rows_without_signal()
    status, summary = repository.run_workflow(WORKFLOWS[name])
    assert status == 1
    assert summary.startswith("## ") and "150" in summary
    uploaded = repository.read_presentation("artifact")
    assert uploaded["changes"]["rows"] == [120, 150]
    assert [check["passed"] for check in uploaded["checks"] if check["check"] == "max_drop"] == [False]


@pytest.mark.parametrize("scheduler", ["gitlab", "cron"])
def test_the_other_schedulers_print_the_changes_and_keep_the_status(repository, scheduler):
    (repository.directory / "rebuild.sh").write_text(find_manual_example("#!/bin/sh"))
    gitlab = "\n".join(yaml.safe_load(find_manual_example("CI_PIPELINE_SOURCE"))["reports"]["script"])
    script = {"gitlab": gitlab, "cron": 'here=$PWD; cd /; sh "$here/rebuild.sh"'}[scheduler]
    assert repository.run_shell(script).returncode == 0
    repository.add_rows_without_signal()
    process = repository.run_shell(script)
    assert process.returncode == 1
    assert re.search(r"(?m)^- .*150", process.stdout)
    assert repository.read_presentation("out")["changes"]["rows"] == [120, 150]


def test_nothing_is_published_unless_asked_for():
    workflow = yaml.safe_load(WORKFLOWS["reports"])
    triggers = workflow[True]  # YAML reads the key `on` as true
    assert triggers["workflow_dispatch"]["inputs"]["publish"]["default"] is False
    assert workflow["jobs"]["publish"]["if"] == "${{ inputs.publish || vars.PUBLISH_REPORTS == 'true' }}"
    assert set(workflow["permissions"].values()) == {"read"}
