"""Reading and checking of a count and its exposure. `y` is a `CountOutcome` as an array."""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.encoder import Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import CountOutcome
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.leakage import detect_numeric_leak
from fitbrief.analyses.solvers.likelihoods.counts import NegativeBinomial, Poisson
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table


@dataclass(frozen=True)
class CountCoding(OutcomeCoding):
    def encode(self, table: Table, name: str) -> Floats:
        exposure = table[self.target.exposure] if self.target.exposure else np.ones(len(table.values))
        # A row with zero exposure and zero count has no information, so it is coded as missing.
        count = np.where((exposure == 0) & (table[name] == 0), np.nan, table[name])
        return CountOutcome(count, exposure).to_array()


def make_count_likelihood(
    count_class: type[Poisson], y: Floats, sample_weight: Floats | None = None
) -> Poisson:
    """Return the likelihood of `y`, which is rows of count and exposure."""
    outcome = CountOutcome.from_array(y)
    return count_class(outcome.count, np.log(outcome.exposure), sample_weight=sample_weight)


def _compute_null_moments(y: Floats, frequencies: Floats | None = None) -> tuple[Floats, Floats]:
    """Return each row's mean and variance under the negative binomial model without predictors."""
    null_fit = make_count_likelihood(NegativeBinomial, y, frequencies).null
    mean = np.exp(null_fit.eta[0]) * CountOutcome.from_array(y).exposure
    return mean, mean + mean**2 / null_fit.nuisance[0]


class CountEncoder(Encoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        return study.outcome.exposure is not None

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        columns = [table.get_column(name) for name in (study.outcome.column, study.outcome.exposure) if name]
        for column in (column for column in columns if column.kind != "number"):
            raise InputError(
                f'A count and its exposure are numbers, but "{column.name}" holds {column.kind}s. '
                f'If those are stray words, add --numeric "{column.name}".'
            )
        return CountCoding(target=Target(exposure=columns[1].name if columns[1:] else ""))

    def check_outcome(self, y: Floats, name: str) -> None:
        outcome = CountOutcome.from_array(y)
        if invalid_count := int(((outcome.count < 0) | (outcome.count % 1 != 0)).sum()):
            raise InputError(
                f'A count is a whole number, zero or more, but "{name}" is not in {invalid_count:,} of the rows. '
                "For a rate, give the count with --outcome and its denominator with --exposure. "
                "Otherwise use --kind regression."
            )
        if invalid_count := int((outcome.exposure <= 0).sum()):
            raise InputError(
                f'An exposure must be above zero, but "{self.settings.target.exposure}" is not in {invalid_count:,} of '
                "the rows. Give the exposure itself, and not its logarithm, or correct those rows."
            )

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        return count_rows(
            CountOutcome.from_array(y).count > 0, frequencies
        ), "training rows have a count above zero"

    def can_fit(self, y: Floats) -> bool:
        return bool(CountOutcome.from_array(y).count.any())

    def to_scalar_outcome(self, y: Floats) -> Floats:
        return CountOutcome.from_array(y).count

    def compute_null_residuals(self, y: Floats, frequencies: Floats | None = None) -> Floats:
        """Return null-model Pearson residuals, whose variance is independent of exposure, as permutation
        tests require.
        """
        outcome = CountOutcome.from_array(y)
        if np.ptp(outcome.exposure) == 0 or not outcome.count.any():
            return outcome.count[None]
        mean, variance = _compute_null_moments(y, frequencies)
        return ((outcome.count - mean) / np.sqrt(variance))[None]

    def compute_null_information(self, y: Floats) -> Floats:
        mean, variance = _compute_null_moments(y)
        return mean**2 / variance

    def make_imputation_covariates(self, y: Floats) -> Floats:
        outcome = CountOutcome.from_array(y)
        return np.array([outcome.count, np.log(outcome.count + 0.5), np.log(outcome.exposure)])

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        """Detect a leak of the rate, or of the count unless the exposure itself would be flagged as one."""
        outcome = CountOutcome.from_array(y)
        rate_leak = detect_numeric_leak(x, outcome.rate, is_label)
        if rate_leak in ("copy", "transform") and np.ptp(outcome.exposure):
            return "rate"
        if (
            rate_leak
            or np.ptp(outcome.exposure) == 0
            or detect_numeric_leak(outcome.exposure, outcome.count, False)
        ):
            return rate_leak
        return detect_numeric_leak(x, outcome.count, is_label)
