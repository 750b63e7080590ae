"""Evaluation of a study's [checks] against a report."""

import math
from collections.abc import Iterator, Sequence

from fitbrief.analyses.core.study import Checks
from fitbrief.analyses.report_diff.changes import CheckResult, ReportChanges
from fitbrief.data.errors import InputError, make_unknown_name_error
from fitbrief.reports.builds.diff import collect_metrics
from fitbrief.templates.results import Results


def run_checks(
    checks: Checks, results: Results, changes: ReportChanges | None, finding_codes: Sequence[str]
) -> Iterator[CheckResult]:
    """Yield a Verdict for each floor, ceiling, maximum drop and forbidden finding in `checks`.

    `changes` is the comparison with a baseline. Without one, the checks that need it have `passed=None`.
    `finding_codes` lists every valid finding code. An unknown metric or code raises InputError.
    """
    if checks == Checks():
        return
    values = {name: estimate.value for name, estimate in collect_metrics(results).items()}
    shift = changes.shift if changes else None
    shifts = {
        "shift": shift.mean if shift else math.nan,
        "relative_shift": shift.relative if shift else math.nan,
    }
    limits: dict[str, float] = {}
    if results.effect:
        shifts = {}
        for name, estimate in collect_metrics(results).items():
            measure, separator, level = name.partition(":")
            limits[f"{measure}_low{separator}{level}"] = estimate.low
            limits[f"{measure}_high{separator}{level}"] = estimate.high
    for names, valid_names in (
        (checks.max_drop, values),
        (checks.floor, values | limits),
        (checks.ceiling, values | limits | shifts),
    ):
        for name in (name for name in names if name not in valid_names):
            raise InputError(
                f"In [checks]: {make_unknown_name_error(f'{results.kind} metric', name, valid_names)}"
            )
    for code in (code for code in checks.forbid if code not in finding_codes):
        raise InputError(f"In [checks]: {make_unknown_name_error('finding', code, finding_codes)}")
    for name, limit in checks.floor.items():
        value = (values | limits)[name]
        yield CheckResult(check="floor", subject=name, limit=limit, value=value, passed=value >= limit)
    for name, limit in checks.ceiling.items():
        value = (values | limits | shifts)[name]
        if name in shifts:
            # The shift is NaN if the predictions are not comparable, so the check fails.
            passed = value <= limit if changes else None
            yield CheckResult(check="shift", subject=name, limit=limit, value=value, passed=passed)
        else:
            yield CheckResult(check="ceiling", subject=name, limit=limit, value=value, passed=value <= limit)
    drops = {
        metric_change.metric: metric_change.deterioration
        for metric_change in (changes.metrics if changes else ())
    }
    for name, limit in checks.max_drop.items():
        passed = drops[name] <= limit if name in drops else None
        yield CheckResult(
            check="max_drop", subject=name, limit=limit, value=drops.get(name, 0), passed=passed
        )
    raised_codes = {finding.code for finding in results.findings}
    if "misread" in raised_codes:  # it replaces this finding
        raised_codes.add("poor_calibration")
    for code in checks.forbid:
        yield CheckResult(check="forbid", subject=code, passed=code not in raised_codes)
