"""Coverage of 95% intervals under informative, stratified cluster sampling.

    python benchmarks/survey_coverage.py [--samples 400]

Each sample draws two PSUs from each of 15 strata of one finite population, and then rows with a probability that
depends on the outcome. The true values are those of the whole population.
"""

import argparse
from collections import defaultdict

import numpy as np
from scipy.special import expit, stdtrit

from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.inference.coefficient_inference import estimate_coefficient_covariance
from fitbrief.analyses.kinds.classification.kind import calibrate_risks
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.counts import Poisson
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.likelihoods.ordinal import ProportionalOdds
from fitbrief.analyses.validation.metrics import (
    compute_squared_error,
    estimate_auc,
    estimate_positive_mean,
    estimate_proportion,
)
from fitbrief.analyses.validation.prediction_set import PredictionSet

STRATUM_COUNT, PSUS_PER_STRATUM, PSU_SIZE, SAMPLED_PSUS = 15, 40, 200, 2
LIKELIHOODS = {
    "linear": Gaussian,
    "logistic": Binomial,
    "poisson": Poisson,
    "ordinal": lambda y, sample_weight: ProportionalOdds(y, 4, sample_weight=sample_weight),
    "cox": Cox,
}


def simulate_population(rng):
    """Return the predictors, each model's outcome and each row's probability of selection within its PSU."""
    psu_count = STRATUM_COUNT * PSUS_PER_STRATUM
    psus = np.repeat(np.arange(psu_count), PSU_SIZE)
    X = rng.normal(size=(len(psus), 2)) + 0.4 * rng.normal(size=(psu_count, 2))[psus]
    eta = X @ [0.7, -0.4] + 0.4 * rng.normal(size=psu_count)[psus] + psus / psu_count
    latent = eta + rng.logistic(size=len(psus))
    times = -np.log(expit(latent - eta)) * np.exp(-eta)
    outcomes = {
        "linear": latent,
        "logistic": 1.0 * (latent > 2.5),
        "poisson": 1.0 * rng.poisson(np.exp(0.2 * np.clip(latent, -5, 5))),
        "ordinal": 1.0 * np.searchsorted([-1, 0.5, 2], latent),
        "cox": np.column_stack([np.minimum(times, 1), times < 1]),
    }
    return X, outcomes, 0.08 + 0.5 * expit(2 * (latent - 2)) * (0.5 + 0.5 * (X[:, 0] > 0))


def estimate_intervals(X, outcomes, groups, sample_weight, survey):
    """Return (value, low, high) for the first coefficient of each model and for the metrics of a fixed risk score."""
    intervals = {}
    for name, make_likelihood in LIKELIHOODS.items():
        likelihood = make_likelihood(outcomes[name], sample_weight=sample_weight)
        fit = estimate_coefficient_covariance(X, likelihood, groups, False, survey)
        half_width = stdtrit(fit.df, 0.975) * fit.covariance[1, 1] ** 0.5
        intervals[f"{name} coefficient"] = fit.estimate[1] + np.array([0, -half_width, half_width])
    y, risk = outcomes["logistic"], expit(X @ [0.6, -0.5] - 2)
    predictions = PredictionSet(y, risk[None], groups, sample_weight=sample_weight, survey=survey)
    estimates = {
        "prevalence": estimate_proportion(y, predictions),
        "AUC": estimate_auc(predictions),
        "Brier score": estimate_positive_mean(compute_squared_error, predictions),
        "calibration slope": calibrate_risks(predictions).slope,
    }
    return intervals | {name: (e.value, e.low, e.high) for name, e in estimates.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=400)
    sample_count, rng = parser.parse_args().samples, np.random.default_rng(0)
    X, outcomes, probabilities = simulate_population(rng)
    population = estimate_intervals(X, outcomes, np.arange(len(X)), None, None)
    survey = SurveyDesign(np.repeat(np.arange(STRATUM_COUNT), SAMPLED_PSUS))
    covered = defaultdict(list)
    for _ in range(sample_count):
        psus = survey.psu_strata * PSUS_PER_STRATUM + rng.integers(
            PSUS_PER_STRATUM, size=len(survey.psu_strata)
        )
        rows = psus[:, None] * PSU_SIZE + np.arange(PSU_SIZE)
        is_sampled = rng.random(rows.shape) < probabilities[rows]
        rows, groups = rows[is_sampled], np.nonzero(is_sampled)[0]
        weights = 1 / probabilities[rows]
        sample = X[rows], {name: y[rows] for name, y in outcomes.items()}
        designs = {
            "design": (groups, weights / weights.mean(), survey),
            "ignored": (np.arange(len(rows)), None, None),
        }
        for label, design in designs.items():
            for name, (_, low, high) in estimate_intervals(*sample, *design).items():
                covered[name, label].append(low <= population[name][0] <= high)
    print(f"{'':22}{'design':>8}{'ignored':>9}")
    for name in population:
        print(f"{name:22}{np.mean(covered[name, 'design']):8.1%}{np.mean(covered[name, 'ignored']):9.1%}")


if __name__ == "__main__":
    main()
