import time

from fitbrief import console


def test_a_silent_stage_prints_the_elapsed_time_until_the_display_closes(monkeypatch, capsys):
    monkeypatch.setattr(console, "HEARTBEAT_INTERVAL_SECONDS", 0.02)
    output, deadline = "", time.monotonic() + 30
    with console.open_progress_display("a: ") as report_progress:
        report_progress("Fitting")
        while output.count("a: Still working, after") < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
            output += capsys.readouterr().err
    assert "a: Fitting\n" in output and output.count("a: Still working, after") >= 2
    capsys.readouterr()
    time.sleep(0.06)
    assert capsys.readouterr().err == ""


def test_a_short_stage_prints_only_its_name(capsys):
    with console.open_progress_display() as report_progress:
        report_progress("Fitting")
    assert capsys.readouterr().err == "Fitting\n"
