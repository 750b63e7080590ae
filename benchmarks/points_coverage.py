"""Simulate the coverage of the 90% interval of a total's risk: python benchmarks/points_coverage.py [TABLES]

The truth is the mean true risk of new subjects with that total. Totals are weighted by their frequency.
"""

import sys

import numpy as np
from scipy.special import expit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.model.points import predict_totals
from fitbrief.analyses.procedures.points import fit_points_score
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.validation.model_comparison import Cohort, ModelComparison
from fitbrief.analyses.validation.resample import map_serially
from fitbrief.data.table import Column, Table

COEF = np.array([1, 0.7, 0.5, 0.3, 0.3, 0, 0, 0, 0, 0])
NEW_ROW_COUNT = 30_000
# The true log odds, given independent normal columns.
LOG_ODDS = {
    "straight lines": lambda X: X @ COEF - 1,
    "steps": lambda X: (X[:, :6] > 0.5) @ [1.5, 1.1, 0.8, 0.6, 0.5, 0.3] - 2.5,
    "a curve and a weak product": lambda X: (
        0.5 * X[:, 0] ** 2 + X[:, 1] + 0.3 * X[:, 2] * (1 + X[:, 3]) - 1.5
    ),
}


def simulate_coverage(shape: str, row_count: int, seed: int) -> float:
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(row_count + NEW_ROW_COUNT, len(COEF)))
    risks, columns = expit(LOG_ODDS[shape](X)), tuple(Column(f"x{j}") for j in range(len(COEF)))
    table, new_table = (Table(np.asfortranarray(part), columns) for part in np.split(X, [row_count]))
    data = Dataset(table, 1.0 * (rng.random(len(X)) < risks)[:row_count], np.arange(row_count))
    kind = make_kind(Settings(kind="classification", analysis=Analysis(points=5)))
    model = fit_points_score(TrainingSet(data, data.row_indices, kind.fitter))
    comparison = ModelComparison(
        Cohort(data, table), kind.fitter, None, {}, {"points": model}, {}, {}, map_serially
    )
    totals, codes = np.unique_inverse(model.formula.encode(new_table) @ model.formula.points)
    counts = np.bincount(codes)
    truth = np.bincount(codes, risks[row_count:]) / counts
    interval = kind.evaluator.fit_prediction_interval(comparison, "points")
    _, low, high = predict_totals(model.formula, interval, totals)
    return float(np.average((low <= truth) & (truth <= high), weights=counts))


if __name__ == "__main__":
    seeds = range(100, 100 + (int(sys.argv[1]) if sys.argv[1:] else 50))
    for shape in LOG_ODDS:
        for row_count in (200, 600, 2000, 6000):
            coverages = [simulate_coverage(shape, row_count, seed) for seed in seeds]
            error = np.std(coverages) / len(seeds) ** 0.5
            print(f"{shape}, {row_count} rows: {np.mean(coverages):.1%} ± {error:.1%}")
