"""Coverage of the 90% interval for one subject's risk, by a seeded simulation with known truth.

    python benchmarks/risk_coverage.py [--tables 24] [--kind survival] [--series] [--models lasso forward]

The truth is each of 1,000 new subjects' risk given all the candidate columns, whether or not the model kept them.
"""

import argparse
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter
from scipy.special import expit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings, Target
from fitbrief.analyses.core.splits import PERIOD_COUNT, CVStrategy, RollingOriginStrategy
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.analyses.validation.model_comparison import Cohort, ModelComparison
from fitbrief.analyses.validation.resample import map_serially
from fitbrief.data.table import Column, Table

NEW_ROW_COUNT, HORIZON = 1000, 0.4
CURVED = "3 columns, a hinge and a product"
# Each row of the table: the relative sizes of the effects, given the number of columns.
EFFECTS = {
    "1 to 5 columns matter": lambda rng, count: np.arange(count) < rng.integers(1, 6),
    "Effects fall as 1 / rank": lambda rng, count: 1 / np.arange(1, count + 1),
    "3 strong, all others weak": lambda rng, count: np.where(np.arange(count) < 3, 1, (3 / count) ** 0.5),
    "Half matter equally": lambda rng, count: np.arange(count) < count / 2,
    CURVED: lambda rng, count: np.arange(count) < 3,
}
SHAPES = [(150, 10), (150, 100), (300, 30), (200, 400), (600, 60), (2000, 40)]  # rows and columns


class Simulation(NamedTuple):
    data: Dataset
    new_table: Table
    new_risks: np.ndarray


def simulate_table(kind, effects, shape, seed, rows_per_subject=1, is_series=False):
    """Return a table whose columns have a common factor, or serial correlation, or neither."""
    rng, (row_count, column_count) = np.random.default_rng([seed, *shape]), shape
    X = rng.normal(size=(row_count + NEW_ROW_COUNT, column_count))
    groups, correlation = np.arange(len(X)) // rows_per_subject, rng.uniform(0.2, 0.8)
    X[:, ::2] = X[groups, ::2]
    if (structure := rng.integers(3)) == 1:
        X = np.sqrt(1 - correlation) * X + np.sqrt(correlation) * rng.normal(size=(len(X), 1))
    elif structure == 2:
        X = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], X, axis=1)
    signal = X @ (rng.permutation(EFFECTS[effects](rng, column_count)) * rng.choice([-1, 1], column_count))
    signal += (effects == CURVED) * (2 * np.maximum(X[:, 0], 0) - 0.8 + X[:, 1] * X[:, -1])
    signal *= rng.uniform(0.8, 2.2) / signal.std()
    if (
        is_series
    ):  # the level is a random walk from period to period, and the new subjects are in the next one
        groups = np.minimum(np.arange(len(X)) * PERIOD_COUNT // row_count, PERIOD_COUNT)
        signal += rng.uniform(0.1, 0.5) * rng.normal(size=PERIOD_COUNT + 1).cumsum()[groups]
    # Half of a subject's rows share one random number, which correlates them and keeps each row's risk.
    draws = rng.random(len(X))
    draws = np.where(
        rng.random(len(X)) < 0.5, draws, draws[np.arange(len(X)) // rows_per_subject * rows_per_subject]
    )
    if kind.settings.kind == "survival":
        times = [rng.uniform(0, 3, len(X)), -np.log(draws) * np.exp(-0.6 * signal)]
        y = np.column_stack([np.min(times, axis=0), np.argmin(times, axis=0)])
        risks = -np.expm1(-HORIZON * np.exp(0.6 * signal))
    else:
        risks = expit(signal + rng.uniform(-1.5, 0))
        y = 1.0 * (draws < risks)
    columns = tuple(Column(f"x{j}") for j in range(column_count))
    table, new_table = (Table(np.asfortranarray(part), columns) for part in np.split(X, [row_count]))
    strategy = RollingOriginStrategy() if is_series else CVStrategy()
    data = Dataset(table, y[:row_count], groups[:row_count], strategy, kind.encoder.compute_null_residuals)
    return Simulation(data, new_table, risks[row_count:])


def fit_models(kind, data):
    """Return the final models of `data`. Only a series needs outer cross-validation for a risk's interval."""
    if data.cv_strategy.is_time_series:
        return build_evidence(Cohort(data, data.table), kind)
    training_set, procedures = (
        TrainingSet(data, data.row_indices, kind.fitter),
        kind.fitter.select_procedures(data)[0],
    )
    training_set.is_full_data = (
        False  # so that penalty paths end at the chosen penalty, as they are not plotted
    )
    final = {name: procedure(training_set) for name, procedure in procedures.items()}
    return ModelComparison(
        Cohort(data, data.table), kind.fitter, None, procedures, final, {}, {}, map_serially
    )


def compute_coverage(kind, comparison, name, simulation):
    formula, interval = (
        comparison.final[name].formula,
        kind.evaluator.fit_prediction_interval(comparison, name),
    )
    _, low, high = interval.predict_with_bounds(formula, formula.encode(simulation.new_table))
    return np.mean((low <= simulation.new_risks) & (simulation.new_risks <= high))


def make_simulated_kind(name, models):
    target = Target(time="time", horizon=HORIZON) if name == "survival" else Target()
    return make_kind(Settings(kind=name, target=target, analysis=Analysis(models=tuple(models))))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=24, help="for each row of the result")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--kind", choices=["classification", "survival"], default="classification")
    parser.add_argument("--rows-per-subject", type=int, default=1)
    parser.add_argument("--series", action="store_true")
    parser.add_argument("--max-columns", type=int, default=400)
    parser.add_argument("--models", nargs="+", default=["forward", "ridge", "lasso", "elastic_net", "curved"])
    options = parser.parse_args()
    kind = make_simulated_kind(options.kind, options.models)
    shapes = [shape for shape in SHAPES if shape[1] <= options.max_columns]
    print("| Truth |", " | ".join(options.models), "|")
    for row_index, effects in enumerate(EFFECTS):
        coverages = {name: [] for name in options.models}
        for k in range(options.tables):
            seed = options.first_seed + k * len(EFFECTS) + row_index
            simulation = simulate_table(
                kind, effects, shapes[k % len(shapes)], seed, options.rows_per_subject, options.series
            )
            comparison = fit_models(kind, simulation.data)
            for name in options.models:
                if (
                    name in comparison.final and comparison.final[name].terms
                ):  # an empty formula is never recommended
                    coverages[name].append(compute_coverage(kind, comparison, name, simulation))
        cells = (f"{np.mean(x):.1%} ± {np.std(x) / len(x) ** 0.5:.1%}" for x in coverages.values())
        print("|", effects, "|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
