"""Each finding is raised on a table that has the problem, and not on a control table without it."""

import numpy as np
import pytest

pytestmark = pytest.mark.max_cv_repeats(1)


def get_finding_codes(report):
    return {finding.code for finding in report.results.findings}


def add_influential_row(frame):
    return frame.assign(x0=frame.x0.where(frame.index > 0, 4), y=frame.y.where(frame.index > 0, 0))


def add_collinear_columns(frame, noise_std):
    rng = np.random.default_rng(0)
    return frame.assign(
        **{f"x{j}": frame.x0 + noise_std * rng.normal(size=len(frame)) for j in range(5) if j != 1}
    )


@pytest.mark.parametrize(
    ("code", "make_positive", "make_control", "options"),
    [
        ("small_sample", lambda simulate: simulate(40), lambda simulate: simulate(1200), {}),
        (
            "influential",
            lambda simulate: add_influential_row(simulate(60)),
            lambda simulate: simulate(60),
            {},
        ),
        (
            "negative_predictions",
            lambda simulate: simulate().assign(y=lambda f: (f.y + 1).clip(0)),
            lambda simulate: simulate().assign(y=lambda f: f.y + 20),
            {},
        ),
        (
            "boosting_ahead",
            lambda simulate: simulate(400, 2).assign(y=lambda f: f.y + f.x0**2),
            lambda simulate: simulate(400, 2),
            {"models": ["full", "boosting"]},
        ),
        (
            "poor_calibration",
            lambda simulate: simulate(300, 45, binary=True, noise=1.5),
            lambda simulate: simulate(300, 2, binary=True, noise=1.5),
            {"models": ["full"]},
        ),
        (
            "unstable_selection",
            lambda simulate: add_collinear_columns(simulate(column_count=5), 0.02),
            lambda simulate: simulate(column_count=5),
            {"models": ["forward"], "bootstraps": 40},
        ),
    ],
)
def test_a_finding_is_raised_only_where_its_condition_holds(
    make_sample, make_report, code, make_positive, make_control, options
):
    assert code in get_finding_codes(make_report(make_positive(make_sample), **options))
    assert code not in get_finding_codes(make_report(make_control(make_sample), **options))
