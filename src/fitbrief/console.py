"""Console output of the command line. Without a terminal, progress is printed as plain lines."""

import re
import shutil
import sys
import textwrap
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.text import Text

from fitbrief.data.errors import FitbriefError
from fitbrief.data.tokens import remove_bidi_controls
lazy from fitbrief.reports.builds.update import BuildResult

HEARTBEAT_INTERVAL_SECONDS = 5
STATUS_MESSAGES = {
    "fitted": "Wrote",
    "rendered": "Rendered, without refitting,",
    "unchanged": "Nothing has changed in",
}


def print_message(text: str, to_stderr: bool = False, wrap: bool = False) -> None:
    """Print `text` with control characters and CI commands neutralised. `wrap` wraps it, on a terminal only."""
    stream = sys.stderr if to_stderr else sys.stdout
    # Users' text must not inject terminal escape sequences or a CI runner's workflow commands.
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", remove_bidi_controls(text))
    text = re.sub(r"(?m)^(\s*:):|(#)(?=#\[)", lambda match: f"{match[1]} :" if match[1] else "# ", text)
    if wrap and stream.isatty():
        text = textwrap.fill(text, min(shutil.get_terminal_size().columns, 100))
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def print_error(error: FitbriefError, study_name: str = "") -> int:
    """Print `error` to standard error, and return its exit status."""
    print_message(f"Error{f' in {study_name}' if study_name else ''}: {error}", to_stderr=True)
    return error.status


@contextmanager
def open_progress_display(prefix: str = "") -> Iterator[Callable[[str], None]]:
    """Yield a callback that displays a stage on standard error: as a spinner on a terminal, otherwise as a line."""
    if not sys.stderr.isatty():
        with _open_progress_log(prefix) as print_stage:
            yield print_stage
        return
    with Console(stderr=True).status("Starting") as status:
        yield lambda stage: status.update(Text("".join(filter(str.isprintable, prefix + stage))))


@contextmanager
def _open_progress_log(prefix: str) -> Iterator[Callable[[str], None]]:
    """Yield a callback that prints a stage as a line. A thread prints the elapsed time when no line has been printed
    for `HEARTBEAT_INTERVAL_SECONDS`.
    """
    start_time = last_line_time = time.monotonic()
    lock, is_finished = threading.Lock(), threading.Event()

    def print_stage(stage: str) -> None:
        nonlocal last_line_time
        with lock:
            last_line_time = time.monotonic()
            print_message(prefix + stage, to_stderr=True)

    def print_heartbeats() -> None:
        while not is_finished.wait(last_line_time + HEARTBEAT_INTERVAL_SECONDS - time.monotonic()):
            if time.monotonic() >= last_line_time + HEARTBEAT_INTERVAL_SECONDS:
                print_stage(f"Still working, after {time.monotonic() - start_time:.0f} s")

    thread = threading.Thread(target=print_heartbeats, daemon=True)
    thread.start()
    try:
        yield print_stage
    finally:
        is_finished.set()
        thread.join()


def print_build_summary(build_result: BuildResult) -> int:
    """Print the report's main result, cautions, failed checks and file paths, and return the exit status."""
    manifest = build_result.manifest
    print_message(f"\n{manifest.title}")
    if manifest.design:
        print_message(f"Design: {manifest.design}", wrap=True)
    print_message(manifest.answer, wrap=True)
    for label, lines in (("Caution", manifest.cautions), ("Check failed", manifest.failed_checks)):
        for line in lines:
            print_message(f"{label}: {line}", wrap=True)
    print_message(f"\n{STATUS_MESSAGES[build_result.status]} {build_result.directory}")
    for name in (name for name in build_result.files if "/" not in name):
        print_message(
            f"  {build_result.directory / name}"
            + ("  (your edited version was kept)" * bool(re.search(r"\.(new|edited-\w+)\.", name)))
        )
    return max([int(bool(manifest.failed_checks)), *map(print_error, build_result.errors)])
