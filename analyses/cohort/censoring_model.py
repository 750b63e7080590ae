"""Score tests of Cox models for the event and for censoring.

A predictor that is known at baseline seldom predicts censoring. A column that does was usually recorded during
follow-up, or gives the calendar time of entry; or else the status is coded the other way round.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fitbrief.analyses.core.intraclass_correlation import compute_fractional_ranks
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.data.table import Table

MAX_TERMS, MIN_ROWS_PER_TERM = 100, 5
MAX_LEVELS_PER_FACTOR = 6  # the most frequent
RIDGE_FRACTION = 1e-3  # of the mean information, so that collinear terms have a finite variance


@dataclass(frozen=True)
class FollowUpSample:
    """The rows `row_indices` of `table`, each at risk in (`entry`, `stop`]. `event` is 0 for censoring, else 1."""

    table: Table
    row_indices: Indices
    stop: Floats
    entry: Floats
    event: Floats

    def __getitem__(self, name: str) -> Floats:
        return self.table[name][self.row_indices]

    @property
    def duration(self) -> Floats:
        """Each row's time at risk: `stop` minus `entry`, with a negative entry taken as 0."""
        return np.asarray(self.stop - np.maximum(self.entry, 0))

    def make_likelihood(self, indicator: Floats) -> Cox:
        """Return the partial likelihood of the rows that end with `indicator` 1."""
        return Cox(np.column_stack([self.stop, indicator, self.entry]))


@dataclass(frozen=True)
class ScoreTest:
    """A Cox model's score test. Each term's statistics are adjusted for the other terms."""

    coefficients: Floats  # the one-step log hazard ratio per standard deviation
    z: Floats
    p_value: float  # of all terms jointly


def build_terms(sample: FollowUpSample, names: Sequence[str]) -> tuple[list[str], Floats]:
    """Return each term's column name, and the standardised terms with shape (term_count, row_count).

    A number enters as its ranks, and a factor as indicators. A missing value becomes the term's mean.
    """
    term_names, terms = [], []
    max_term_count = min(MAX_TERMS, len(sample.stop) // MIN_ROWS_PER_TERM)
    for name in names[:max_term_count]:
        observed_mask = ~np.isnan(x := sample[name])
        codes, counts = np.unique(observed := x[observed_mask], return_counts=True)
        columns = (
            [1.0 * (observed == code) for code in codes[np.argsort(-counts)[1:MAX_LEVELS_PER_FACTOR]]]
            if sample.table.get_column(name).levels
            else [compute_fractional_ranks(observed)] * (len(codes) > 1)
        )
        for values in columns:
            term = np.zeros(len(x))
            term[observed_mask] = (values - values.mean()) / values.std()
            term_names.append(name)
            terms.append(term)
    return term_names[:max_term_count], np.array(terms[:max_term_count]).reshape(-1, len(sample.stop))


def run_score_test(sample: FollowUpSample, indicator: Floats, terms: Floats) -> ScoreTest:
    """Test whether `terms` predict the hazard of ending with `indicator` 1."""
    if not (len(terms) and indicator.any()):
        return ScoreTest(np.zeros(len(terms)), np.zeros(len(terms)), 1.0)
    state = sample.make_likelihood(indicator).null
    score, information = terms @ state.score[0], state.compute_information(terms)
    ridge = RIDGE_FRACTION * max(float(np.diag(information).mean()), 1.0)
    covariance = np.linalg.inv(information + ridge * np.eye(len(terms)))
    coefficients = covariance @ score
    p_value = float(chdtrc(len(terms), max(score @ coefficients, 0)))
    return ScoreTest(coefficients, coefficients / np.sqrt(np.diag(covariance)), p_value)


def count_expected_censorings(sample: FollowUpSample) -> Floats:
    """Return each row's cumulative hazard of censoring: its expected count in a log-rank test."""
    censored = 1 - sample.event
    return np.asarray(censored - sample.make_likelihood(censored).null.score[0])
