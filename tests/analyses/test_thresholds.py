import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.kinds.classification.thresholds import fit_threshold
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.table import Column, Table


def simulate_high_dimensional_table(row_count, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count, 400)) + 0.3 * rng.normal(size=(row_count, 1))
    y = rng.random(row_count) < expit(X.sum(axis=1) / 80)
    return pd.DataFrame(X).add_prefix("x").assign(y=y.astype(int))


def test_a_wide_ridge_keeps_its_specificity_in_new_rows(make_report):
    specificities = []
    for seed in range(3):
        frame = simulate_high_dimensional_table(3200, seed)
        results, new = make_report(frame[:200], models=["ridge"]).results, frame[200:].query("y == 0")
        formula, decisions = results.model.formula, results.sections["performance"]["decisions"]
        risk = expit(formula.intercept + new[formula.terms] @ formula.coefficients)
        specificities.append([decisions["specificity"]["value"], np.mean(risk <= decisions["threshold"])])
    assert np.mean(specificities, axis=0) == pytest.approx(0.9, abs=0.04)


def test_rows_that_the_model_ties_are_not_all_called_positive(make_report):
    for seed in (1, 2, 3):
        rng = np.random.default_rng(seed)
        exposed = rng.random(90) < 0.35
        frame = pd.DataFrame({"x": exposed * 1, "y": (rng.random(90) < np.where(exposed, 0.75, 0.15)) * 1})
        results = make_report(frame, models=["full"]).results
        formula, threshold_value = (
            results.model.formula,
            results.sections["performance"]["decisions"]["threshold"],
        )
        risk = expit(formula.intercept + formula.coefficients[0] * frame.x[frame.y == 0])
        assert np.mean(risk <= threshold_value + 1e-12) >= 0.9


@pytest.mark.parametrize("name", ["full", "forward", "lasso"])
def test_a_threshold_does_not_depend_on_other_rows(name, make_sample):
    frame, row_indices, thresholds = make_sample(row_count=120, binary=True), np.arange(90), []
    for _ in range(2):
        table = Table(
            np.asfortranarray(frame.drop(columns="y")), tuple(Column(f"x{k}", "number") for k in range(4))
        )
        data, settings = (
            Dataset(table, frame.y.to_numpy(float), np.arange(120)),
            Settings(kind="classification"),
        )
        procedure = make_kind(settings).fitter.select_procedures(data)[0][name]
        model = procedure(TrainingSet(data, row_indices, make_kind(settings).fitter))
        thresholds.append(fit_threshold(data, (model, row_indices), make_kind(settings).fitter, procedure))
        frame.loc[90:] = make_sample(row_count=120, binary=True, seed=1).loc[90:]
    assert thresholds[0] == thresholds[1]
