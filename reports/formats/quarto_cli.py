"""Finding the Quarto command line, and running it."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil

from fitbrief.data.errors import MachineError

TIMEOUT_SECONDS = 300  # a report takes a few seconds
MAX_ERROR_LINES = 20  # of Quarto's own error
EARLIEST_ZIP_TIME = "315532800"  # 1980, a fixed timestamp for reproducible files
INSTALL_INSTRUCTIONS = (
    "Install it from https://quarto.org/docs/get-started/ or with `conda install -c conda-forge quarto`, "
    "and put it on PATH or set FITBRIEF_QUARTO to its path."
)


def find_quarto() -> list[str]:
    """Return the command that starts Quarto, from FITBRIEF_QUARTO or PATH. Raise MachineError if it is absent
    or broken.
    """
    configured_path = os.environ.get("FITBRIEF_QUARTO")
    executable = shutil.which(os.path.expanduser(configured_path or "quarto"))  # noqa: PTH111 (Path would drop a leading ./)
    if executable is None:
        reason = (
            f'FITBRIEF_QUARTO names "{configured_path}", which is no program'
            if configured_path
            else "it is not on PATH"
        )
        raise MachineError(
            f"The qmd, docx and typst formats need Quarto, but {reason}. {INSTALL_INSTRUCTIONS}"
        )
    command = [str(Path(executable).absolute())]
    # conda-forge's build finds its own parts only through the variables that this script sets.
    activation = Path(executable).resolve().parent.parent / "etc/conda/activate.d/quarto.sh"
    if os.name == "posix" and activation.is_file():
        command = ["/bin/sh", "-c", '. "$0" && exec "$@"', str(activation), *command]
    if not run_quarto([*command, "--version"]).strip():
        raise MachineError(
            f'"{executable}" prints no version, as happens to a Quarto whose conda environment is not activated. '
            "Activate that environment, or set FITBRIEF_QUARTO to bin/quarto inside it."
        )
    return command


def run_quarto(command: list[str], working_directory: Path | None = None, **extra_environment: str) -> bytes:
    """Run `command` and return its standard output. Raise MachineError if it fails or exceeds `TIMEOUT_SECONDS`."""
    environment = {"SOURCE_DATE_EPOCH": EARLIEST_ZIP_TIME, **os.environ, "NO_COLOR": "1", **extra_environment}
    pipe = subprocess.PIPE
    try:
        process = subprocess.Popen(
            command,
            cwd=working_directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
        )
    except OSError as error:
        raise MachineError(f"Quarto could not be started: {error.strerror}. {INSTALL_INSTRUCTIONS}") from None
    with process:
        try:
            output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            _stop_process_tree(process.pid)
            raise MachineError(
                f"Quarto was stopped, as it had not finished in {TIMEOUT_SECONDS} seconds."
            ) from None
    if process.returncode:
        error_lines = (
            (errors or output).decode(errors="replace").partition("Stack trace:")[0].strip().splitlines()
        )
        raise MachineError(
            "\n".join([f"Quarto failed with status {process.returncode}:", *error_lines[-MAX_ERROR_LINES:]])
        )
    return output


def _stop_process_tree(pid: int) -> None:
    """Kill process `pid` and its descendants: Quarto's launcher is a script whose children do the work."""
    launcher = psutil.Process(pid)
    for process in (launcher, *launcher.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            process.kill()
