"""Encoding of matched sets. `y` is a `MatchedOutcome` as an array."""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.encoder import Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.outcomes import MatchedOutcome
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.classification.outcome_encoding import BinaryCoding, read_binary_coding
from fitbrief.analyses.kinds.leakage import detect_binary_leak
from fitbrief.analyses.solvers.likelihoods.conditional_logistic import ConditionalLogistic
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MAX_LISTED_SETS = 5
MIN_SETS = 8


@dataclass(frozen=True)
class MatchedCoding(BinaryCoding):
    def encode(self, table: Table, name: str) -> Floats:
        row_indices = np.arange(len(table.values), dtype=float)
        return MatchedOutcome(
            super().encode(table, name), table[self.target.matched_set], row_indices
        ).to_array()


def find_informative_rows(y: Floats) -> np.ndarray:
    """Return the mask of the rows of `y` whose set has both a case and a control."""
    return np.isin(np.arange(len(y)), ConditionalLogistic(y).order)


def _check_sets(study: Study, table: Table, coding: MatchedCoding) -> None:
    """Raise InputError if, in the file as it is, a set lacks a case or a control."""
    set_name, outcome = coding.target.matched_set, table.get_column(study.outcome.column).name
    column, set_indices = factorise_column(table, set_name)
    is_case = MatchedOutcome.from_array(coding.encode(table, outcome)).is_case
    observed_mask = (set_indices >= 0) & ~np.isnan(is_case)
    sizes, case_counts = (
        np.bincount(set_indices[observed_mask], weights) for weights in (None, is_case[observed_mask])
    )
    for member, counts in (("case", case_counts), ("control", sizes - case_counts)):
        if len(invalid_indices := np.flatnonzero((sizes > 0) & (counts == 0))):
            labels = ", ".join(f'"{column.levels[k]}"' for k in invalid_indices[:MAX_LISTED_SETS])
            raise InputError(
                f"Every matched set needs a case and a control, but {len(invalid_indices):,} of the "
                f'{np.count_nonzero(sizes):,} sets in "{set_name}" {"have" if len(invalid_indices) > 1 else "has"} no '
                f"{member} ({labels}{', …' * (len(invalid_indices) > MAX_LISTED_SETS)}); a case is a row whose "
                f'"{outcome}" is "{coding.events[0]}". Correct those rows, or add --missing drop to leave incomplete '
                "sets out. If the rows were not matched, use --group in place of --strata."
            )


class MatchedEncoder(Encoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        return study.outcome.has_matched_sets

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        outcome = study.outcome
        if not outcome.strata:
            raise InputError(
                "--kind matched needs --strata COL, the column that gives each row's matched set."
            )
        value_count = len(np.unique(table[outcome.column][row_indices]))
        if value_count > 2 and not (outcome.positive or outcome.negative):
            raise InputError(
                f'Without --time, --strata gives matched sets of cases and controls, but "{outcome.column}" has '
                f"{value_count:,} values. Name the cases with --positive LEVEL, or give clusters with --group."
            )
        if (set_count := len(np.unique(table[outcome.strata][row_indices]))) < MIN_SETS:
            raise InputError(
                f'"{outcome.strata}" has {set_count} values, and validation within sets needs {MIN_SETS}. So few '
                f'strata can be ordinary terms: replace --strata by --categorical "{outcome.strata}" '
                f'--force "{outcome.strata}".'
            )
        binary = read_binary_coding(outcome, table, row_indices)
        target = Target(matched_set=table.get_column(outcome.strata).name)
        coding = MatchedCoding(binary.events, binary.non_events, binary.rest_are_events, target=target)
        if study.predictors.missing != "drop":
            _check_sets(study, table, coding)
        return coding

    def check_outcome(self, y: Floats, name: str) -> None:
        if not self.can_fit(y):
            raise InputError(
                f'No set of "{self.settings.target.matched_set}" has both a case and a control among the usable rows. '
                "Check the column given to --strata."
            )

    def get_fold_strata(self, y: Floats) -> Floats:
        return MatchedOutcome.from_array(y).is_case

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        return len(ConditionalLogistic(y).sizes), "sets have a case and a control"

    def can_fit(self, y: Floats) -> bool:
        return bool(find_informative_rows(y).any())

    def count_events(self, y: Floats, frequencies: Floats | None = None) -> int:
        return int(MatchedOutcome.from_array(y).is_case.sum())

    def to_scalar_outcome(self, y: Floats) -> Floats:
        return MatchedOutcome.from_array(y).is_case

    def compute_null_residuals(self, y: Floats, frequencies: Floats | None = None) -> Floats:
        return ConditionalLogistic(y).centre_within_sets(MatchedOutcome.from_array(y).is_case[None])

    def make_score_design(self, X: Floats, y: Floats) -> Floats:
        return ConditionalLogistic(y).centre_within_sets(X.T).T

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        return detect_binary_leak(x, MatchedOutcome.from_array(y).is_case, is_label)
