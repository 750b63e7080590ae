"""Coverage and type I error of the effect report's 95% intervals, by simulation.

Usage: python benchmarks/effect_coverage.py [REPLICATES] [ROWS]. The exposure is confounded by one of two covariates.
"""

import sys
from collections import defaultdict

import numpy as np
from scipy.special import expit, exprel

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings, Target
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import DesignSpec, Feature
from fitbrief.analyses.effects.design import ExposureDesign
from fitbrief.analyses.effects.measures import ExposureEffects
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.data.table import Table

COEFFICIENTS = np.array([0.5, -0.3])
HORIZON = 1.0
TARGETS = {
    "regression": Target(),
    "classification": Target(),
    "count": Target(),
    "proportion": Target(),
    "ordinal": Target(levels=("1", "2", "3", "4")),
    "survival": Target(horizon=HORIZON),
}


def simulate_outcome(kind: str, eta: Floats, exposure: Floats, rng: np.random.Generator) -> Floats:
    """Return the encoded outcome. Numbers are heteroscedastic, and counts and proportions overdispersed."""
    row_count = len(eta)
    match kind:
        case "regression":
            return np.asarray(eta + rng.normal(size=row_count) * (1 + exposure))
        case "classification":
            return (rng.random(row_count) < expit(eta - 1)).astype(float)
        case "count":
            time = rng.uniform(0.5, 2, row_count)
            return np.column_stack([rng.poisson(time * np.exp(eta) * rng.gamma(2, 0.5, row_count)), time])
        case "proportion":
            trials, mean = rng.integers(5, 20, row_count), expit(eta - 1)
            return np.column_stack([rng.binomial(trials, rng.beta(5 * mean, 5 - 5 * mean)), trials]).astype(
                float
            )
        case "ordinal":
            return np.digitize(eta + rng.logistic(size=row_count), [-1, 0.3, 1.5]).astype(float)
        case _:
            time, censoring = rng.exponential(np.exp(0.5 - eta)), rng.uniform(0, 4, row_count)
            return SurvivalOutcome.from_fields(np.minimum(time, censoring), time < censoring).to_array()


def compute_true_measures(kind: str, effect: float) -> dict[str, float]:
    """Return the population's measures, by Gauss-Hermite quadrature over the covariates."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    eta, weights = np.linalg.norm(COEFFICIENTS) * nodes + np.array([[0], [effect]]), weights / weights.sum()
    hazard = HORIZON * np.exp(eta - 0.5)
    risks = (-np.expm1(-hazard) if kind == "survival" else expit(eta - 1)) @ weights
    return dict.fromkeys(("odds_ratio", "rate_ratio", "hazard_ratio"), np.exp(effect)) | {
        "mean_difference": effect,
        "risk_difference": risks[1] - risks[0],
        "risk_ratio": risks[1] / risks[0],
        "rate_difference": np.diff(np.exp(eta) @ weights)[0],
        "rmst_difference": HORIZON * np.diff(exprel(-hazard) @ weights)[0],
    }


def measure_coverage(kind: str, effect: float, replicate_count: int, row_count: int) -> dict[str, float]:
    """Return, by measure, the proportion of simulated studies whose interval contains the true value."""
    fitter, rng = make_kind(Settings(kind=kind, target=TARGETS[kind])).fitter, np.random.default_rng(1)
    truth, covered = compute_true_measures(kind, effect), defaultdict[str, list[bool]](list)
    for _ in range(replicate_count):
        covariates = rng.normal(size=(row_count, 2))
        exposure = (rng.random(row_count) < expit(0.8 * covariates[:, 0] - 0.3)).astype(float)
        y = simulate_outcome(kind, effect * exposure + covariates @ COEFFICIENTS, exposure, rng)
        data = Dataset(Table(np.empty((row_count, 0)), ()), y, np.arange(row_count))
        spec, settings = DesignSpec((), (Feature("", ()),)), np.array([[0.0], [1.0]])
        design = ExposureDesign(spec, exposure[:, None], [covariates], settings, [], None)
        for name, estimate in ExposureEffects.fit(fitter, data, design).estimate_measures(1).items():
            covered[name].append(estimate.low <= truth[name] <= estimate.high)
    return {name: float(np.mean(values)) for name, values in covered.items()}


if __name__ == "__main__":
    replicate_count, row_count = (
        int(value) for value in [*sys.argv[1:], *["2000", "200"][len(sys.argv) - 1 :]]
    )
    for kind in TARGETS:
        coverage, null_coverage = (measure_coverage(kind, b, replicate_count, row_count) for b in (0.5, 0.0))
        for name, proportion in coverage.items():
            print(
                f"{kind:15} {name:16} coverage {proportion:.1%}  type I error {1 - null_coverage[name]:.1%}"
            )
