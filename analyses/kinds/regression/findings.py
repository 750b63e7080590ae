"""Findings about an outcome that is unsuitable for least squares or is computed from its predictors."""

from collections.abc import Iterator

import numpy as np

from fitbrief.analyses.core.records import Finding, caution, note
from fitbrief.analyses.core.weighted import compute_weighted_quantiles, compute_weighted_variance
from fitbrief.analyses.design.design_fit import MIN_SKEWNESS_FOR_LOG
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.stepwise import fit_forward_path
from fitbrief.analyses.validation.model_comparison import ModelComparison

EXACT_FIT_GAIN = 1 - 1e-6
ROUNDING_ERROR_FRACTION, MAX_COMPONENT_TERMS = 0.007, 6
MAX_GRADES, MIN_COUNT_SKEWNESS = 10, 0.5
NEGATIVE_FRACTION_THRESHOLD = 0.02  # fraction of non-positive predictions that warrants a caution


def report_outcome_distribution(evidence: ModelComparison) -> Iterator[Finding]:
    """Yield findings for an outcome that resembles a count or grade, or is non-negative with skew or
    non-positive predictions.
    """
    yield from report_alternative_kind(evidence)
    y, sample_weight = evidence.scored.y, evidence.scored.sample_weight
    if y.min() < 0:
        return
    compute_mean = evidence.scored.compute_mean
    skewness = compute_mean(
        ((y - compute_mean(y)) / np.sqrt(compute_weighted_variance(y, sample_weight))) ** 3
    )
    median_error = compute_mean(np.abs(y - compute_weighted_quantiles(y, 0.5, sample_weight)))
    is_median_better = evidence.has_signal and median_error < compute_mean(
        np.abs(y - evidence.scored.predicted)
    )
    if skewness > MIN_SKEWNESS_FOR_LOG:
        severity = caution if skewness > 2 * MIN_SKEWNESS_FOR_LOG or is_median_better else note
        yield severity(
            "skewed_outcome",
            zeros=compute_mean(y == 0),
            median_error=median_error if is_median_better else None,
        )
    if negative_fraction := compute_mean(evidence.scored.predicted <= 0):
        yield (caution if negative_fraction >= NEGATIVE_FRACTION_THRESHOLD else note)(
            "negative_predictions", share=negative_fraction
        )


def report_alternative_kind(evidence: ModelComparison) -> Iterator[Finding]:
    """Yield a note if a non-negative integer outcome may be a count or an ordinal grade, which only the study
    can decide.
    """
    y = evidence.data.y
    if (y % 1).any() or y.min() < 0:
        return
    distinct_count, sample = len(np.unique(y)), y[evidence.data.representative_indices]
    # A count is right-skewed, with a minimum of 0, or of 1 if its maximum exceeds MAX_GRADES.
    if (
        y.min() <= (y.max() > MAX_GRADES)
        and np.mean((sample - sample.mean()) ** 3) > MIN_COUNT_SKEWNESS * sample.std() ** 3
    ):
        yield note("other_kind", counts=True, distinct=distinct_count)
    elif y.max() <= MAX_GRADES:
        yield note("other_kind", counts=False, distinct=distinct_count)


def report_computed_outcome(evidence: ModelComparison) -> Iterator[Finding]:
    """Yield a leakage caution if the outcome is an exact function of some predictors."""
    if evidence.has_signal and (component_terms := _find_determining_terms(evidence)):
        yield caution("leak", exact=True, columns=list(component_terms))


def _find_determining_terms(evidence: ModelComparison) -> list[str]:
    """Return the terms that determine the outcome exactly. Raw columns are tried too, as log transforms would
    hide a sum.
    """
    if evidence.estimate_skill(evidence.recommended).value > EXACT_FIT_GAIN:
        return evidence.formula.terms
    data, row_indices = evidence.data, evidence.data.sample_indices
    names = [column_spec.name for column_spec in evidence.formula.inputs if not column_spec.levels]
    names = [name for name in names if not np.isnan(data.table[name]).any()]
    if len(names) < 2 or len(row_indices) < 5 * len(names):
        return []
    path = fit_forward_path(
        np.column_stack([data.table[n][row_indices] for n in names]),
        Gaussian(data.y[row_indices]),
        max_terms=MAX_COMPONENT_TERMS,
    )
    residual_sds = data.y[row_indices].std() * np.exp((path.loglik[0] - path.loglik) / len(row_indices))
    # Scaled by the interquartile range, because outliers inflate the standard deviation.
    is_exact = residual_sds < ROUNDING_ERROR_FRACTION * np.ptp(np.quantile(data.y[row_indices], [0.25, 0.75]))
    return [names[j] for j in path.terms[: is_exact.argmax()]]
