"""The features of a multinomial formula: a search for each class, over one set of candidates."""

import math
from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.design.design_spec import Product
from fitbrief.analyses.solvers.additive.search import MAX_ROUNDS
from fitbrief.analyses.solvers.additive.selection import MAX_SEARCH_ROWS, SearchProblem, SearchSpace
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood

# A shortened search shares this many rounds among the classes, as each gains from the features of the others.
TOTAL_ROUNDS, MIN_CLASS_ROUNDS = 15, 2
# In chi-squared, for a feature that an earlier class has selected. It is low, as no knot or column is chosen, and
# that keeps near copies out of the union.
SHARED_FEATURE_PENALTY = 4.0


def select_class_features(
    problem: SearchProblem, likelihoods: Sequence[RowLikelihood], is_shortened: bool
) -> list[Product]:
    """Return the union of the features selected under `likelihoods`, one for each class against the rest.

    The linear lasso that each search starts from is tuned for the first class, and its penalty is then scaled by
    the standard deviation of each class's score.
    """
    space = SearchSpace(problem, likelihoods[0].sample_weight, MAX_SEARCH_ROWS)
    round_count = max(TOTAL_ROUNDS // len(likelihoods), MIN_CLASS_ROUNDS) if is_shortened else MAX_ROUNDS
    sampled = [likelihood[space.row_indices] for likelihood in likelihoods]
    relative_penalty = space.tune_penalty(sampled[0]) / _compute_score_std(sampled[0])
    union: dict[tuple[frozenset[object], int], Product] = {}
    for likelihood in sampled:
        search = space.start_search(likelihood, relative_penalty * _compute_score_std(likelihood))
        search.linear_penalties = (
            dict.fromkeys(union.values(), SHARED_FEATURE_PENALTY) | search.linear_penalties
        )
        for feature in search.run_rounds(round_count):
            union.setdefault((frozenset(feature), len(feature)), feature)
    return list(union.values())


def _compute_score_std(likelihood: RowLikelihood) -> float:
    """Return the standard deviation of a standardised feature's score at a linear predictor of zero."""
    return math.sqrt(likelihood.compute_derivatives(np.zeros(likelihood.row_count))[1].sum())
