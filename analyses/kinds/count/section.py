"""Observed and expected frequencies of each count, and a test for excess zeros."""

import numpy as np
from scipy.special import ndtri

from fitbrief.analyses.core.frequencies import sum_rows
from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.core.records import Array, Real, Result, note, round_for_plot
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.core.weighted import select_population_rows
from fitbrief.analyses.kinds.count.encoder import CountEncoder
from fitbrief.analyses.kinds.count.fitter import estimate_theta
from fitbrief.analyses.model.counts import compute_expected_frequencies
from fitbrief.analyses.validation.evidence import Evidence

MAX_BINS, LAST_BIN_QUANTILE = 25, 0.97  # the last bin holds all counts from that quantile up
EXCESS_ZEROS_Z = ndtri(0.995)
EXCESS_ZEROS_RATIO = 1.1  # minimum ratio of observed to expected zeros


class Frequencies(Result):
    total: int
    exposure: Real | None  # total exposure
    theta: Real | None  # of the recommended model on the training rows, if the counts are overdispersed
    starts: Array  # the lowest count in each bar
    observed: Array  # rows, or their sampling weights scaled to a mean of 1
    expected: Array  # out of fold
    zeros: int
    zeros_expected: Real
    weighted_rate: Real | None = None  # per unit of exposure, in a survey


def analyse_frequencies(evidence: Evidence) -> Frequencies | None:
    """Compare the histogram of counts with that expected from out-of-fold means. Return None for other kinds."""
    if not isinstance(evidence.encoder, CountEncoder):
        return None
    y, target = evidence.data.y, evidence.settings.target
    # Random effects overdisperse the counts of new clusters, even if those of one cluster are Poisson.
    theta = None
    if target.theta or evidence.formula.random_effects:
        theta = estimate_theta(y, evidence.formula.predict(evidence.data.table), evidence.data.sample_weight)
    count, mean = CountOutcome.from_array(evidence.scored.y).count, evidence.scored.predicted[0]
    last_bin_start = max(np.quantile(count[evidence.scored.representative_indices], LAST_BIN_QUANTILE), 2)
    bin_width = np.ceil(last_bin_start / MAX_BINS)
    bin_starts = np.unique(np.r_[0, 1, np.arange(0, last_bin_start + 1, bin_width)])
    observed = np.bincount(
        bin_starts.searchsorted(count, "right") - 1, evidence.scored.weights, minlength=len(bin_starts)
    )
    sample_weight = evidence.scored.sample_weight
    sampled_means = mean[select_population_rows(sample_weight, len(mean), MAX_FOLD_ROWS)]
    expected = (
        compute_expected_frequencies(sampled_means, theta or np.inf, bin_starts)
        * evidence.scored.row_count
        / len(sampled_means)
    )
    zero_count, expected_zeros = round(float(observed[0])), float(expected[0])
    variance = (
        evidence.scored.weighting_effect * expected_zeros * (1 - expected_zeros / evidence.scored.row_count)
    )
    upper_limit = expected_zeros + EXCESS_ZEROS_Z * np.sqrt(variance) + 1
    has_excess_zeros = zero_count > max(EXCESS_ZEROS_RATIO * expected_zeros, upper_limit)
    outcome, weights = CountOutcome.from_array(y), evidence.data.sample_weight
    return Frequencies(
        findings=(note("excess_zeros", zeros=zero_count, expected=expected_zeros),) * bool(has_excess_zeros),
        total=int(sum_rows(outcome.count, evidence.data.frequencies)),
        exposure=sum_rows(outcome.exposure, evidence.data.frequencies) if target.exposure else None,
        weighted_rate=None
        if weights is None or evidence.data.has_frequencies
        else (weights @ outcome.count) / (weights @ outcome.exposure),
        theta=theta,
        starts=bin_starts,
        observed=round_for_plot(observed),
        expected=round_for_plot(expected),
        zeros=zero_count,
        zeros_expected=expected_zeros,
    )
