"""Coverage of pooled 95% intervals for a true coefficient, when values are missing at random.

    python benchmarks/missing_coverage.py [TABLES [ROWS]]

Of three correlated predictors, 40% of the first is missing, with a probability that rises with the second and the
outcome, and 15% of the third is missing completely at random. "Skewed" makes the first a gamma variable, and "yes
or no" dichotomises it; both violate the normal imputation model. The truth is the fit to 100,000 complete rows.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import special, stats

from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.full import fit_full_model
from fitbrief.analyses.procedures.multiple_imputation import fit_with_multiple_imputation
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "normal": lambda z: z,
    "skewed": lambda z: (stats.gamma.ppf(special.ndtr(z), 4) - 4) / 2,
    "yes or no": lambda z: 1.0 * (z > 0),
}
KINDS = ("regression", "classification", "count", "ordinal", "multiclass", "survival")
CASES = [
    *((kind, "normal") for kind in KINDS),
    *((kind, shape) for kind in KINDS[:2] for shape in list(SHAPES)[1:]),
]


def simulate_outcomes(kind: str, eta: np.ndarray, rng: np.random.Generator) -> dict[str, np.ndarray]:
    row_count = len(eta)
    event_time, censoring_time = rng.exponential(np.exp(-0.6 * eta)), rng.exponential(2, row_count)
    columns_by_kind = {
        "regression": {"y": eta + rng.normal(size=row_count)},
        "classification": {"y": 1 * (eta + rng.logistic(size=row_count) > 0)},
        "count": {"y": rng.poisson(np.exp(0.5 + 0.4 * eta) * rng.gamma(5, 0.2, row_count))},
        "ordinal": {"y": np.searchsorted([-1.5, 0, 1.5], eta + rng.logistic(size=row_count))},
        "multiclass": {
            "y": (np.outer(eta, [0, 0.7, -0.7]) + rng.gumbel([1, 0, 0], size=(row_count, 3))).argmax(axis=1)
        },
        "survival": {"y": 1 * (event_time < censoring_time), "time": np.minimum(event_time, censoring_time)},
    }
    return columns_by_kind[kind]


def simulate_training_set(
    kind: str, shape: str, row_count: int, seed: int, has_missing: bool = True
) -> TrainingSet:
    rng = np.random.default_rng(seed)
    X = rng.multivariate_normal(np.zeros(3), [[1, 0.7, 0.3], [0.7, 1, 0.3], [0.3, 0.3, 1]], row_count)
    X[:, 0] = SHAPES[shape](X[:, 0])
    columns = simulate_outcomes(kind, X @ [1, -0.5, 0.5], rng)
    if has_missing:
        X[
            rng.random(row_count) < special.expit(-0.5 + 0.8 * X[:, 1] + 0.6 * stats.zscore(columns["y"])), 0
        ] = np.nan
        X[rng.random(row_count) < 0.15, 2] = np.nan
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).assign(**columns)
    options = {"kind": kind, "keep": ["a", "b", "c"], "transform": "none"} | (
        {"time": "time"} if "time" in columns else {}
    )
    prepared = prepare_cohort(make_study_from_options(None, "y", options), read_table(frame), {})
    return TrainingSet(
        prepared.cohort.train, prepared.cohort.train.row_indices, make_kind(prepared.settings).fitter
    )


def estimate_coverage(kind: str, shape: str, table_count: int, row_count: int) -> tuple[np.ndarray, float]:
    """Return the coverage of each coefficient of the first linear predictor, and the first's mean ratio to
    the truth.
    """
    truth = np.array(
        fit_full_model(simulate_training_set(kind, shape, 100_000, 0, has_missing=False)).formula.coefficients
    )
    covered, relative_estimates = [], []
    for seed in range(1, table_count + 1):
        model = fit_with_multiple_imputation(
            simulate_training_set(kind, shape, row_count, seed), fit_full_model
        )
        covariance = model.pooled.select_linear_predictor(0, len(model.pooled.estimate) // 4)
        standard_errors, df = np.transpose(
            [covariance.compute_standard_error(gradient) for gradient in np.eye(4)[1:]]
        )
        covered.append(np.abs(model.formula.coefficients - truth) <= stats.t.ppf(0.975, df) * standard_errors)
        relative_estimates.append(model.formula.coefficients[0] / truth[0])
    return np.mean(covered, axis=0), float(np.mean(relative_estimates))


def main(table_count: int = 200, row_count: int = 400) -> int:
    print(
        "| Kind | First predictor | Covers the first | Second | Third | First slope, of the truth |",
        "|---" * 6 + "|",
        sep="\n",
    )
    min_coverage = 1.0
    for kind, shape in CASES:
        coverages, relative_estimate = estimate_coverage(kind, shape, table_count, row_count)
        print(
            f"| {kind} | {shape} | {' | '.join(f'{s:.1%}' for s in coverages)} | {relative_estimate:.0%} |",
            flush=True,
        )
        min_coverage = min(min_coverage, *coverages)
    return int(min_coverage < 0.9)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
