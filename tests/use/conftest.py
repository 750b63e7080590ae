"""Seeded studies that between them have every kind of model and term, each fitted once."""

from copy import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import fitbrief
from fitbrief.reports.execution.workers import Workers
from fitbrief.reports.render.document import Document
from fitbrief.templates.results import Results

ROW_COUNT = 240
LONG_NAME = "A very long name " + "that goes on and on " * 9 + "end"
SPECIAL_NAMES = ["<script>alert(1)</script>", "{{ 7*7 }}", "cost_$_per_$", "=1+1", "βάρος", "体重", LONG_NAME]
DRUG = {"name": "Examplamine", "mg_per_kg": 2.2, "mg_per_ml": 100, "step": 0.1}


def make_dose_study(measurement_count, power=0, factors=("sex", "age"), breed_count=3, row_count=ROW_COUNT):
    """Simulate weights whose `power` transform is linear in the logged measurements and the factors."""
    rng = np.random.default_rng(1)
    size = rng.normal(size=row_count)
    frame, linear_predictor = pd.DataFrame(index=range(row_count)), np.zeros(row_count)
    measurement_specs = [("girth", 115, 1.7), ("length", 95, 0.8), ("height", 100, 0.6), ("neck", 60, 0.4)]
    for name, typical, slope in measurement_specs[:measurement_count]:
        frame[name] = np.round(typical * np.exp(0.05 * size + 0.03 * rng.normal(size=row_count)), 1)
        linear_predictor += slope * np.log(frame[name] / typical)
    effects = {
        "sex": {"female": 0, "male": 0.07},
        "age": {"<2": -0.12, "2-5": -0.05, ">5": 0},
        "breed": {f"breed {k + 1}": 0.4 * k / breed_count - 0.2 for k in range(breed_count)},
    }
    for name in factors:
        frame[name] = rng.choice(list(effects[name]), row_count)
        linear_predictor += frame[name].map(effects[name])
    weight = 150 * ((1 + power * linear_predictor) ** (1 / power) if power else np.exp(linear_predictor))
    frame["weight"] = np.round(weight * np.exp(0.03 * rng.normal(size=row_count)), 1)
    measurement_names = [name for name, _, _ in measurement_specs[:measurement_count]]
    return frame, {
        "outcome": "weight",
        "kind": "dose",
        "dose": {
            "power": power,
            "measurements": measurement_names,
            "categories": {name: [] for name in factors},
        },
        "columns": {"weight": {"unit": "kg"}} | {name: {"unit": "cm"} for name in measurement_names},
        "text": {"subject": "animal"},
        "drug": DRUG,
    }


def make_mixed_study(binary=False, has_missing=False, **options):
    """A curve, a skewed number with two detection limits, a factor and interactions."""
    rng = np.random.default_rng(2)
    a, b, c = (
        rng.uniform(-2, 2, ROW_COUNT),
        rng.normal(10, 2, ROW_COUNT),
        np.exp(rng.normal(0, 1.1, ROW_COUNT)),
    )
    group = rng.choice(["north", "south", "west"], ROW_COUNT)
    signal = a**2 + 0.5 * (b - 10) * (1 + (group == "west")) + np.log(c) + (group == "south")
    y = (
        rng.random(ROW_COUNT) < 1 / (1 + np.exp(1.5 - signal))
        if binary
        else 30 + signal + rng.normal(size=ROW_COUNT)
    )
    limit = np.where(np.arange(ROW_COUNT) % 2, 0.2, 0.3)
    cell_text = [f"<{at}" if value < at else f"{value:.3f}" for value, at in zip(c, limit, strict=True)]
    frame = pd.DataFrame({"a": a.round(3), "b": b.round(2), "c": cell_text, "group": group, "y": y * 1})
    if has_missing:
        frame.loc[::7, "b"], frame.loc[::9, "group"] = np.nan, None
    return frame, {"outcome": "y", "models": ["full"], "limits": "common"} | options


def make_heteroscedastic_study():
    """Counts, whose errors grow with the prediction and which stop at zero."""
    rng = np.random.default_rng(4)
    a = rng.uniform(-1, 10, 2 * ROW_COUNT).round(2)
    y = np.maximum(a + (0.3 + 0.4 * np.abs(a)) * rng.normal(size=len(a)), 0).round()
    return pd.DataFrame({"a": a, "b": rng.normal(size=len(a)).round(2), "y": y}), {
        "outcome": "y",
        "models": ["full"],
    }


def make_bounded_study():
    """A percentage, and two correlated predictors with zeros and missing values that enter as log(x + c)."""
    rng = np.random.default_rng(8)
    latent = rng.normal(size=ROW_COUNT)
    a, b = np.floor(np.exp(2 + 1.5 * latent + 0.5 * rng.normal(size=(2, ROW_COUNT))))
    y = np.clip(40 + 20 * np.log1p(a) + 8 * rng.normal(size=ROW_COUNT), 0, 100).round()
    a[::9] = np.nan
    frame = pd.DataFrame({"a": a, "b": b / 1000, "y": y})
    return frame, {"outcome": "y", "models": ["full"], "missing": "impute"}


def make_spike_study():
    """A spike at zero in a skewed predictor, a high spike in an interacting predictor, and a missing-value code."""
    rng = np.random.default_rng(5)
    a, b, c = (
        20 + rng.lognormal(3, 0.9, ROW_COUNT),
        rng.normal(10, 2, ROW_COUNT),
        rng.uniform(1, 9, ROW_COUNT),
    )
    y = 30 + 2 * np.log(a) + b + 0.2 * b * c + rng.normal(size=ROW_COUNT)
    a[::6], b[1::9], c[2::11] = 0, 40, -3
    y += 5 * (b == 40) - 6 * (a == 0)
    frame = pd.DataFrame({"a": a, "b": b, "c": c, "y": y}).round(2)
    return frame, {"outcome": "y", "models": ["full"], "interactions": [["b", "c"]]}


def make_nonlinear_study(binary=False):
    """Every basis function that the curved formula can select, with multiplicative effects."""
    rng, row_count = np.random.default_rng(6), 1500
    a, b, hour = rng.uniform([0, -2, 0], [10, 2, 24], (row_count, 3)).T
    c, group, missing_mask = (
        rng.lognormal(0, 1, row_count),
        rng.choice(["north", "south", "west"], row_count),
        rng.random(row_count) < 0.15,
    )
    linear_predictor = (
        0.2 * np.maximum(a - 5, 0)
        + 0.6 * (b > 0) * (group == "west")
        + 0.3 * np.log(c) * ~missing_mask
        + 0.7 * missing_mask
    )
    linear_predictor += 0.4 * np.cos((hour - 3) * np.pi / 12)
    y = (
        rng.random(row_count) < 1 / (1 + np.exp(2 - 4 * linear_predictor))
        if binary
        else np.exp(linear_predictor) * rng.gamma(50, 0.2, row_count)
    )
    frame = pd.DataFrame(
        {"a": a, "b": b, "c": np.where(missing_mask, np.nan, c), "hour": hour, "group": group, "y": y * 1}
    )
    return frame.round(2), {"outcome": "y", "models": ["curved"], "missing": "impute"}


def make_step_study():
    """A step, and a line that levels off."""
    rng = np.random.default_rng(7)
    a, b = rng.uniform(0, 10, (2, 600)).round(1)
    y = 3 * (a > 5) + np.minimum(b, 6) - 9 + 0.3 * rng.normal(size=600)
    return pd.DataFrame({"a": a, "b": b, "y": y.round(2)}), {"outcome": "y", "models": ["full", "curved"]}


def make_special_names_study():
    frame, _ = make_dose_study(2, factors=("sex", "age", "breed"))
    script, braces, dollars, formula, greek, chinese, long = SPECIAL_NAMES
    names = {
        "girth": script,
        "length": dollars,
        "sex": formula,
        "age": long,
        "breed": chinese,
        "weight": greek,
    }
    frame = frame.replace({"male": braces, "female": script, "<2": formula, "breed 1": long})
    factors = {name: [] for name in (formula, long, chinese)}
    return frame.rename(columns=names), {
        "outcome": greek,
        "kind": "dose",
        "dose": {"power": 0, "measurements": [script, dollars], "categories": factors},
        "columns": {greek: {"unit": "kg"}},
        "drug": DRUG | {"name": script},
    }


def make_capped_rate_study():
    rng = np.random.default_rng(0)
    x, years = rng.normal(size=300), rng.uniform(1, 9, 300).round(1)
    frame = pd.DataFrame(
        {"x": x.round(2), "years": years, "y": rng.poisson(years * np.exp(np.minimum(x, 1)))}
    )
    return frame, {"outcome": "y", "exposure": "years", "models": ["full"]}


def make_null_study():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.uniform(1, 2, 60), "weight": rng.uniform(90, 110, 60)})
    return frame, {"outcome": "weight", "kind": "dose"}


STUDIES = {
    "curved": lambda: make_mixed_study(splines=["a"], interactions=[["b", "group"]]),
    "product": lambda: make_mixed_study(interactions=[["a", "b"]], has_missing=True, missing="impute"),
    "bent": make_nonlinear_study,
    "bent-risk": lambda: make_nonlinear_study(binary=True),
    "stepped": make_step_study,
    "funnel": make_heteroscedastic_study,
    "spiked": make_spike_study,
    "bounded": make_bounded_study,
    "capped-rate": make_capped_rate_study,
    "risk": lambda: make_mixed_study(binary=True, splines=["a"], interactions=[["b", "group"]]),
    "penalised": lambda: make_mixed_study(binary=True, models=["ridge", "boosting"]),
    "none": lambda: make_dose_study(0),
    "one": lambda: make_dose_study(1),
    "two": lambda: make_dose_study(2),
    "two-root": lambda: make_dose_study(2, 0.5),
    "two-linear": lambda: make_dose_study(2, 1),
    "two-inverse": lambda: make_dose_study(2, -1, factors=("sex",)),
    "four": lambda: make_dose_study(4),
    "four-root": lambda: make_dose_study(4, 0.5, factors=("sex",)),
    "breeds": lambda: make_dose_study(2, factors=("breed",), breed_count=40, row_count=600),
    "awkward": make_special_names_study,
    "noise": make_null_study,
}


@cache
def _fit_study(name):
    frame, options = STUDIES[name]()
    results = fitbrief.report(frame, bootstraps=0, jobs=1, **options).results
    return frame, fitbrief.Report(Results.model_validate_json(results.to_json()), jobs=1)


@pytest.fixture(scope="session")
def get_fitted_study():
    """Return a function that gives a study's table, and its report after a round trip through JSON."""
    return _fit_study


@pytest.fixture(scope="session")
def replace_study_tables():
    """Return a function that replaces tables of a report's study without refitting."""

    def replace_tables(report, **tables):
        presentation = report.results.presentation
        study = type(presentation.study).model_validate(presentation.study.model_dump() | tables)
        changed = replace(report.results, presentation=replace(presentation, study=study))
        return fitbrief.Report(changed, jobs=1)

    return replace_tables


@pytest.fixture(scope="session")
def write_calculator(tmp_path_factory):
    """Write a report's calculator without the rest of the report, whose figures are slow to draw."""

    def write_page(report):
        html = Document(report.results, Workers(1)).render("calculator.html.j2", "screen")
        path = tmp_path_factory.mktemp("calculator") / "calculator.html"
        path.write_text('<!DOCTYPE html><meta charset="utf-8">' + html, encoding="utf-8")
        return path

    return write_page


@pytest.fixture(scope="session")
def special_names():
    return SPECIAL_NAMES
