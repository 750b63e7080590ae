"""The Grambsch-Therneau score test of proportional hazards, as in R's survival::cox.zph, and effects by period."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.inference.survival_curves import evaluate_step_function
from fitbrief.analyses.kinds.survival.metrics import estimate_survival_curve, make_cox
from fitbrief.analyses.solvers.likelihoods.cox import CoxState
from fitbrief.analyses.solvers.linalg import ALIASING_TOLERANCE, Floats, Indices, standardise_columns


@dataclass(frozen=True)
class ProportionalHazardsTest:
    """Score statistics: one per term, and a last for the global test. `p` is NaN for a term that cannot be tested."""

    chi_square: Floats
    df: Indices
    p: Floats


def compute_proportional_hazards_test(
    X: Floats,
    outcome: SurvivalOutcome,
    linear_predictor: Floats,
    term_indices: Indices,
    change_time: float | None = None,
    data: Dataset | None = None,
) -> ProportionalHazardsTest:
    """Score-test each term's interaction with a function g of time, in the Cox model with `linear_predictor`.

    g is 1 - Kaplan-Meier, or else a step after `change_time`. `term_indices` gives the term of each column of `X`.
    The score is adjusted for the main effects' score, so the test is valid for a penalised fit. If `data`, which has
    these rows, is a survey, the score's variance is design-based.
    """
    cox, eta, Z = make_cox(outcome), linear_predictor.reshape(1, -1), standardise_columns(X)[0]
    if change_time is None:
        curve = estimate_survival_curve(outcome.select_cause(1))
        g = evaluate_step_function(curve.times, curve.risk, np.nextafter(cox.times, -np.inf))
    else:
        g = 1.0 * (cox.times > change_time)
    g -= g @ cox.deaths / cox.sample_size
    main_information, cross_information, interaction_information = (
        CoxState(cox, eta, g**power).compute_information(Z) / cox.sample_size for power in range(3)
    )
    residuals = cox.apply_weights(cox.evaluate(eta).compute_schoenfeld_residuals(Z))
    projection = cross_information @ _compute_pseudo_inverse(main_information)[0]
    score = residuals @ np.r_[0, g][cox.event_time_index] - projection @ residuals.sum(axis=1)
    variance = interaction_information - projection @ cross_information
    survey, groups = (None, np.empty(0, np.intp)) if data is None else (data.survey, data.groups)
    if survey:
        compensators = CoxState(cox, eta, g).multiply_information(Z)[:, 0, 0]
        row_scores = residuals * np.r_[0, g][cox.event_time_index] - compensators
        row_scores -= projection @ cox.evaluate(eta).compute_row_scores(Z)
        variance = survey.compute_covariance(row_scores.T, groups) / cox.sample_size
    tests = []
    for column_mask in [
        *(term_indices == term for term in range(term_indices.max(initial=-1) + 1)),
        term_indices >= 0,
    ]:
        inverse, rank = _compute_pseudo_inverse(variance[column_mask][:, column_mask])
        tests.append((score[column_mask] @ inverse @ score[column_mask] / cox.sample_size, rank))
    chi_square, df = map(np.array, zip(*tests, strict=True))
    p = survey.compute_wald_p_values(chi_square, df, groups) if survey else chdtrc(df, chi_square)
    return ProportionalHazardsTest(chi_square, df, np.where(df > 0, p, np.nan))


def _compute_pseudo_inverse(matrix: Floats) -> tuple[Floats, int]:
    """Return the pseudo-inverse and the rank of the symmetric `matrix`."""
    values, vectors = np.linalg.eigh(matrix)
    nonzero_mask = values > ALIASING_TOLERANCE
    return vectors[:, nonzero_mask] / values[nonzero_mask] @ vectors[:, nonzero_mask].T, int(
        nonzero_mask.sum()
    )
