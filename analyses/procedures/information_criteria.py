"""AIC and BIC penalties for clustered or weighted rows.

A likelihood that assumes independent rows overstates a term's gain by its design effect, so each parameter's penalty
is multiplied by that (Lumley and Scott, 2015, for AIC; BIC is treated likewise, as in quasi-likelihood).
"""

from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.weighted import compute_weighting_effect
from fitbrief.analyses.inference.covariance import compute_design_effects, estimate_intraclass_correlation
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.path import SelectionPath
from fitbrief.analyses.solvers.stepwise import fit_forward_path

PILOT_TERMS, PILOT_ROUNDS = 50, 3


@dataclass(frozen=True)
class CriterionPenalties:
    """Each term's design effect, and its AIC and BIC penalties in excess of the standard ones."""

    design_effects: Floats
    aic: Floats
    bic: Floats

    @classmethod
    def from_design_effects(
        cls,
        column_design_effects: Floats,
        term_of_column: Indices,
        row_count: int,
        weighting_effect: float = 1,
    ) -> CriterionPenalties:
        """Return per-term penalties from each column's design effect; `term_of_column` maps columns to terms.

        BIC counts the effective sample size, which is `row_count` / `weighting_effect`.
        """
        excess_df = np.bincount(term_of_column, column_design_effects - 1).astype(float)
        return cls(
            1 + excess_df / np.maximum(np.bincount(term_of_column), 1),
            2 * excess_df,
            np.log(row_count) * excess_df
            - np.log(weighting_effect) * np.bincount(term_of_column, column_design_effects),
        )

    def add_to_path(self, path: SelectionPath) -> SelectionPath:
        """Return `path` with the penalties of each model's terms added to its AIC and BIC."""
        aic, bic = np.array([(self.aic[list(s)].sum(), self.bic[list(s)].sum()) for s in path.subsets]).T
        return replace(path, aic=path.aic + aic, bic=path.bic + bic)


def _estimate_weighting_effects(X: Floats, y: Floats, sample_weight: Floats) -> Floats:
    """Return the variance of each column's weighted null score, divided by that which the likelihood assumes.

    It is Kish's design effect if the weights are independent of the column and of `y`.
    """
    centred, residuals = (values - np.average(values, axis=0, weights=sample_weight) for values in (X, y))
    actual, assumed = np.array([sample_weight**2, sample_weight]) * residuals**2 @ centred**2
    return np.asarray(np.divide(actual, assumed, out=np.ones(X.shape[1]), where=assumed > 0))


def estimate_criterion_penalties(
    X: Floats,
    y: Floats,
    subjects: Indices,
    term_of_column: Indices,
    sample_weight: Floats | None = None,
    has_frequencies: bool = False,
) -> CriterionPenalties:
    """Estimate each term's excess AIC and BIC penalty from the clustering of rows in `subjects`, and from
    `sample_weight`, which has mean 1 unless it `has_frequencies`.

    Design effects depend on the selected model's residuals, and the selection on the design effects, so the two are
    iterated on a least-squares forward path of `y` on `X`.
    """
    sampling_weights, frequencies = (None, sample_weight) if has_frequencies else (sample_weight, None)
    row_count = count_rows(np.arange(len(y)), frequencies)
    weighting_effects = (
        np.ones(X.shape[1])
        if sampling_weights is None
        else _estimate_weighting_effects(X, y, sampling_weights)
    )
    kish_effect = compute_weighting_effect(sampling_weights)
    penalties = CriterionPenalties.from_design_effects(
        weighting_effects, term_of_column, row_count, kish_effect
    )
    if count_distinct(subjects) == len(y) or not X.size:
        return penalties
    max_design_effects = compute_design_effects(X, subjects, 1, frequencies)
    pilot = fit_forward_path(
        X,
        Gaussian(y, sample_weight=sample_weight),
        max_terms=min(PILOT_TERMS, row_count // 3),
        groups=term_of_column,
        n_iter_no_change=3,
    )
    X_used, size = X[:, pilot.used_columns], int(pilot.bic.argmin())
    for _ in range(PILOT_ROUNDS):
        correlation = estimate_intraclass_correlation(
            y - X_used @ pilot.used_coefficients[size], subjects, pilot.df[size], frequencies
        )
        penalties = CriterionPenalties.from_design_effects(
            weighting_effects * (1 + correlation * (max_design_effects - 1)),
            term_of_column,
            row_count,
            kish_effect,
        )
        size = int(penalties.add_to_path(pilot).bic[: size + 1].argmin())
    return penalties
