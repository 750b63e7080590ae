"""Coverage of the effect report's 95% intervals with clusters, surveys and mixed models, by simulation.

    python benchmarks/effect_design_coverage.py [--replicates 400] [--designs clustered survey mixed imputed]

Outcomes are those of effect_coverage.py, plus a normal effect for each cluster. Cluster sizes are lognormal, with a
mean of 20. The true values are estimated from 100,000 independent rows, except a mixed model's conditional ratios.
"""

import argparse
from collections import defaultdict
from copy import replace
from functools import cache

import numpy as np
from effect_coverage import COEFFICIENTS, TARGETS, simulate_outcome
from scipy.special import expit

from fitbrief import InputError
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.core.random_factors import RandomFactor
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.design.design_spec import DesignSpec, Feature
from fitbrief.analyses.effects.design import MIN_IMPUTATIONS, ExposureDesign
from fitbrief.analyses.effects.measures import ExposureEffects
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.multiple_imputation import draw_completed_rows
from fitbrief.data.table import Column, Table

EFFECT, CLUSTER_SD, MEAN_CLUSTER_SIZE, LOG_SIZE_SD = 0.5, 0.5, 20, 0.6
POPULATION_SIZE, MISSING_FRACTION = 100_000, 0.3
MIXED_KINDS = ("regression", "classification", "count")
# Each design's kinds, and its (cluster count, whether whole clusters are exposed) pairs.
SCENARIOS = {
    "clustered": (tuple(TARGETS), ((10, True), (10, False), (30, True))),
    "survey": (tuple(TARGETS), ((30, False),)),
    "mixed": (MIXED_KINDS, ((10, True), (10, False))),
    "imputed": (("regression",), ((10, False),)),
}


def simulate_rows(kind, groups, exposes_clusters, rng):
    """Return the exposure, the covariates and the outcome. Half of the clusters are exposed, or else rows are."""
    row_count, cluster_count = len(groups), groups.max() + 1
    covariates = 0.8 * rng.normal(size=(row_count, 2)) + 0.6 * rng.normal(size=(cluster_count, 2))[groups]
    is_exposed = (
        groups % 2 if exposes_clusters else rng.random(row_count) < expit(0.8 * covariates[:, 0] - 0.3)
    )
    exposure = 1.0 * is_exposed
    eta = EFFECT * exposure + covariates @ COEFFICIENTS + CLUSTER_SD * rng.normal(size=cluster_count)[groups]
    return exposure, covariates, simulate_outcome(kind, eta, exposure, rng)


def estimate_measures(settings, exposure, covariate_sets, data):
    spec, compared_values = DesignSpec((), (Feature("", ()),)), np.array([[0.0], [1.0]])
    design = ExposureDesign(spec, exposure[:, None], covariate_sets, compared_values, [], None)
    return ExposureEffects.fit(make_kind(settings).fitter, data, design).estimate_measures(1)


def make_dataset(y, groups, **fields):
    role_table = Table(1.0 * groups[:, None], (Column("cluster"),))
    return Dataset(Table(np.empty((len(y), 0)), ()), y, groups, role_table=role_table, **fields)


@cache
def estimate_true_measures(kind, exposes_clusters):
    groups = np.arange(POPULATION_SIZE)
    exposure, covariates, y = simulate_rows(kind, groups, exposes_clusters, np.random.default_rng(0))
    settings = Settings(kind=kind, target=TARGETS[kind])
    measures = estimate_measures(settings, exposure, [covariates], make_dataset(y, groups))
    return {name: estimate.value for name, estimate in measures.items()}


def simulate_study(design, kind, cluster_count, exposes_clusters, rng):
    """Return the estimates of one study. A survey's rows are selected by their outcome and their exposure."""
    log_sizes = rng.normal(np.log(MEAN_CLUSTER_SIZE) - LOG_SIZE_SD**2 / 2, LOG_SIZE_SD, cluster_count)
    groups = np.repeat(np.arange(cluster_count), np.ceil(np.exp(log_sizes)).astype(int) + 1)
    exposure, covariates, y = simulate_rows(kind, groups, exposes_clusters, rng)
    settings, data = Settings(kind=kind, target=TARGETS[kind]), make_dataset(y, groups)
    if design == "survey":
        first_field = y.reshape(len(y), -1)[:, 0]
        probability = np.where((first_field > first_field.mean()) == exposure, 0.9, 0.3)
        rows = np.flatnonzero(rng.random(len(y)) < probability)
        weights, survey = 1 / probability[rows], SurveyDesign(np.arange(cluster_count) // 2)
        data = make_dataset(y[rows], groups[rows], sample_weight=weights / weights.mean(), survey=survey)
        return estimate_measures(settings, exposure[rows], [covariates[rows]], data)
    if design != "clustered":
        target = replace(settings.target, theta=2.0 if kind == "count" else None)
        settings = replace(settings, target=target, random_factors=(RandomFactor(columns=("cluster",)),))
    if design != "imputed":
        return estimate_measures(settings, exposure, [covariates], data)
    covariates[rng.random(len(y)) < 2 * MISSING_FRACTION * expit(y - y.mean()), 0] = np.nan
    joint = np.column_stack([covariates, exposure, y])
    draws = draw_completed_rows(joint, MIN_IMPUTATIONS, settings, data, data.row_indices)
    return estimate_measures(settings, exposure, [completed[:, :2] for completed in draws], data)


def measure_coverage(design, kind, cluster_count, exposes_clusters, replicate_count):
    """Return, by measure, the proportion of studies whose interval has the true value. A refusal counts as a miss."""
    truth, rng = estimate_true_measures(kind, exposes_clusters), np.random.default_rng(1)
    if design == "mixed":
        truth = truth | dict.fromkeys(("odds_ratio", "rate_ratio"), np.exp(EFFECT))
    covered_counts = defaultdict(int)
    for _ in range(replicate_count):
        try:
            measures = simulate_study(design, kind, cluster_count, exposes_clusters, rng)
        except InputError:
            continue
        for name, estimate in measures.items():
            covered_counts[name] += bool(estimate.low <= truth[name] <= estimate.high)
    return {name: count / replicate_count for name, count in covered_counts.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=400)
    parser.add_argument("--designs", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    options = parser.parse_args()
    for design in options.designs:
        kinds, layouts = SCENARIOS[design]
        for cluster_count, exposes_clusters in layouts:
            for kind in kinds:
                coverage = measure_coverage(design, kind, cluster_count, exposes_clusters, options.replicates)
                print(
                    f"{design:10}{cluster_count:3} clusters, by {'cluster' if exposes_clusters else 'row':8}{kind:15}",
                    "  ".join(f"{name} {proportion:.1%}" for name, proportion in coverage.items()),
                    flush=True,
                )


if __name__ == "__main__":
    main()
