"""Coverage of a mixed model's 95% intervals with ten clusters, and its speed against lme4.

    python benchmarks/mixed_models.py coverage [TABLES]
    python benchmarks/mixed_models.py speed        # needs R with lme4

For coverage, each table has ten clusters of 10 to 30 rows. One predictor is constant within clusters, and one varies.
It exits with 1 if a coefficient's coverage is below 90%, or if the logistic fit is not five times as fast as glmer's.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit, stdtrit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.random_factors import RandomFactor
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import BasisFunction, Feature
from fitbrief.analyses.procedures.mixed import MixedProblem
from fitbrief.analyses.solvers.mixed.responses import Family, Response
from fitbrief.data.table import Column, Table

CLUSTER_COUNT, CLUSTER_SD, SLOPE_SD, COEFFICIENT = 10, 0.7, 0.4, 0.5
MIN_COVERAGE, MIN_SPEED_UP, RUN_COUNT = 0.9, 5, 3
R_SCRIPT = """
suppressMessages(library(lme4))
d <- read.table(commandArgs(TRUE)[1])
formula <- reformulate(c(names(d)[-(1:2)], "(1 | V2)"), "V1")
fit_model <- function() coef(summary(if (all(d$V1 %in% 0:1)) glmer(formula, d, binomial) else lmer(formula, d)))
seconds <- replicate(as.integer(commandArgs(TRUE)[2]), sum(system.time(fit <<- fit_model())[1:2]))
cat(min(seconds), fit[, 1:2])
"""


def draw_outcome(family: Family, eta: Floats, rng: np.random.Generator) -> Floats:
    if family == "gaussian":
        return rng.normal(eta)
    return np.asarray(
        rng.binomial(1, expit(eta)) if family == "binomial" else rng.poisson(np.exp(eta)), float
    )


def make_problem(family: Family, X: Floats, y: Floats, clusters: Indices, has_slope: bool) -> MixedProblem:
    table = Table(clusters[:, None].astype(float), (Column("cluster", "number"),))
    data = Dataset(table, y, clusters, role_table=table)
    features = tuple(Feature(f"x{j}", (BasisFunction(f"x{j}"),)) for j in range(X.shape[1]))
    factor = RandomFactor(columns=("cluster",), slopes=("x1",) * has_slope)
    return MixedProblem((factor,), features, X, Response(family, y, np.ones(len(y))), data, data.row_indices)


def simulate_coverage(family: Family, has_slope: bool, seed: int) -> list[bool]:
    """Return whether the fit converged, and whether each coefficient's interval holds its true value."""
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(CLUSTER_COUNT), rng.integers(10, 31, CLUSTER_COUNT))
    X = np.column_stack([clusters % 2, rng.normal(size=len(clusters))])
    intercepts, slopes = rng.normal(0, [[CLUSTER_SD], [SLOPE_SD * has_slope]], (2, CLUSTER_COUNT))
    eta = COEFFICIENT * X.sum(axis=1) + intercepts[clusters] + slopes[clusters] * X[:, 1]
    problem = make_problem(family, X, draw_outcome(family, eta, rng), clusters, has_slope)
    inference = problem.compute_coefficient_covariance()
    errors = [inference.compute_standard_error(contrast) for contrast in np.eye(3)[1:]]
    half_widths = [stdtrit(df, 0.975) * standard_error for standard_error, df in errors]
    return [inference.converged, *(np.abs(inference.estimate[1:] - COEFFICIENT) <= half_widths)]


def report_coverage(table_count: int) -> bool:
    print(
        "| Outcome | Random slope | Converged | Between clusters | Within clusters |\n|---|---|---|---|---|"
    )
    families: tuple[Family, ...] = ("gaussian", "binomial", "poisson")
    lowest = 1.0
    for family in families:
        for has_slope in (False, True):
            rates = np.mean(
                [simulate_coverage(family, has_slope, seed) for seed in range(table_count)], axis=0
            )
            print(
                f"| {family} | {has_slope} | " + " | ".join(f"{rate:.1%}" for rate in rates) + " |",
                flush=True,
            )
            lowest = min(lowest, rates.min())
    return bool(lowest >= MIN_COVERAGE)


def measure_speed_up(family: Family) -> float:
    """Print the CPU times of a fit with its standard errors: 2,000 rows, 100 clusters and eight predictors."""
    rng = np.random.default_rng(0)
    clusters, X = np.arange(2000) % 100, rng.normal(size=(2000, 8))
    y = draw_outcome(family, X @ np.linspace(-0.6, 0.6, 8) + rng.normal(0, CLUSTER_SD, 100)[clusters], rng)
    seconds = []
    for _ in range(RUN_COUNT):
        start = time.process_time()
        inference = make_problem(family, X, y, clusters, False).compute_coefficient_covariance()
        seconds.append(time.process_time() - start)
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(path := Path(directory) / "table.txt", np.column_stack([y, clusters, X]))
        output = subprocess.check_output(["Rscript", "-e", R_SCRIPT.strip(), path, str(RUN_COUNT)], text=True)
    peer_seconds, *values = map(float, output.split())
    estimate, standard_errors = np.reshape(values, (2, -1))
    print(
        f"{family}: lme4 {peer_seconds:.3f} s, fitbrief {min(seconds):.3f} s, {peer_seconds / min(seconds):.1f}x; "
        f"estimates within {np.abs((inference.estimate - estimate) / standard_errors).max():.1g} SE, "
        f"SEs within {np.abs(np.sqrt(inference.covariance.diagonal()) / standard_errors - 1).max():.2%}"
    )
    return peer_seconds / min(seconds)


if __name__ == "__main__":
    if sys.argv[1:2] == ["speed"]:
        measure_speed_up("gaussian")
        sys.exit(measure_speed_up("binomial") < MIN_SPEED_UP)
    sys.exit(not report_coverage(int(sys.argv[2]) if sys.argv[2:] else 400))
