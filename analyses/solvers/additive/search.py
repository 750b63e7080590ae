"""Stepwise search that extends a linear model by features whose chi-squared gain exceeds their penalty."""

import math
from collections.abc import Collection, Sequence

import numpy as np
from scipy.linalg.blas import dger

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import Product
from fitbrief.analyses.solvers.additive.approximation import Clusters, LossApproximator
from fitbrief.analyses.solvers.additive.basis_functions import is_nonlinear
from fitbrief.analyses.solvers.additive.fitting import compute_ridge, fit_from_predictor, standardise_features
from fitbrief.analyses.solvers.additive.score_screening import ScoreScreener
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood

MAX_ROUNDS = 8
# The full ridge penalty would favour splitting a strong linear effect into hinges.
RIDGE_FRACTION = 0.25

# Selection penalties, on the chi-squared scale.
FORCED_PENALTY = -1e9
LINEAR_PENALTY = 2.0  # AIC's
NONLINEAR_PENALTY, MIN_NONLINEAR_PENALTY = 8.0, 6.0
INTERACTION_PENALTY, MIN_INTERACTION_PENALTY = 9.0, 10.0
PENALTY_REDUCTION = 3.0  # times the log of the number of curves found
# For each part of a curve: some have no knot to choose, and steps differ most from knot to knot.
SHAPE_PENALTIES = {"line": -1.0, "log": -2.0, "over": 2.5, "upto": 2.5}
POOLED_LEVEL_PENALTY = 1.3  # twice the gain per level, 2/pi, of the best split of pure noise

MAX_ADDITIONS = 12  # after these, the quadratic approximation and the candidates are stale
MAX_MOVES = 300
MIN_GAIN = 1e-6
MIN_SWAP_GAIN = 0.5


def compute_feature_penalty(feature: Product, scanner: ScoreScreener, nonlinear_count: int) -> float:
    """Return the chi-squared gain that `feature` needs to enter: multiplicity-adjusted, and falling with
    `nonlinear_count`.
    """
    multiplicity_penalty, reduction = (
        2 * math.log(len(scanner.blocks) or 1),
        PENALTY_REDUCTION * math.log(max(nonlinear_count, 1)),
    )
    if feature[0].input != feature[-1].input:
        cost = max(INTERACTION_PENALTY + 2 * multiplicity_penalty - reduction, MIN_INTERACTION_PENALTY)
    elif is_nonlinear(feature):
        cost = max(NONLINEAR_PENALTY + multiplicity_penalty - reduction, MIN_NONLINEAR_PENALTY)
    else:
        cost = LINEAR_PENALTY + multiplicity_penalty
    for part in feature:
        if is_nonlinear(feature) and not (part.levels or part.spike):
            cost += SHAPE_PENALTIES.get(part.shape, 0.0)
        if part.levels and not any(side in scanner.part_indices for side in scanner.get_complements(part)):
            cost += POOLED_LEVEL_PENALTY * len(scanner.columns.inputs[part.input].levels)
    return float(cost)


class FeatureSearch:
    """A stepwise search from `linear_terms`, whose fit has the linear predictor `eta`. `forced` features stay.

    Each round fits the model, screens candidates by score tests, and selects on the loss's quadratic approximation.
    `groups` gives each row's subject as a code from 0, or is None for independent rows.
    """

    def __init__(
        self,
        likelihood: RowLikelihood,
        scanner: ScoreScreener,
        linear_terms: Sequence[Product],
        eta: Floats,
        groups: Indices | None,
        forced: Collection[Product] = (),
    ) -> None:
        self.likelihood, self.scanner, self.eta = likelihood, scanner, eta
        self.features = list(linear_terms)
        self.linear_penalties = {f: FORCED_PENALTY if f in forced else LINEAR_PENALTY for f in linear_terms}
        self.clusters = None if groups is None else Clusters.from_groups(groups)
        self.visited: list[set[Product]] = []

    def run_rounds(self, total_count: int = MAX_ROUNDS) -> list[Product]:
        """Search until a model recurs or `total_count` rounds have run in all, and return its features."""
        while len(self.visited) < total_count and set(self.features) not in self.visited:
            self.visited.append(set(self.features))
            self.features = self._select_features(self.features)
        return self.features

    def _select_features(self, model: list[Product]) -> list[Product]:
        """Return the features after one round from `model`."""
        likelihood, scanner = self.likelihood, self.scanner
        ridge = RIDGE_FRACTION * compute_ridge(likelihood, self.eta, len(model))
        design = scanner.columns.encode(model)
        standardise_features(design, likelihood.sample_weight)
        fit = fit_from_predictor(likelihood, design, ridge, self.eta)
        self.eta, approximator = fit.eta, LossApproximator(likelihood, design, fit, ridge, self.clusters)
        ranked = [model[k] for k in np.argsort(-np.abs(fit.slopes), kind="stable")]
        screened = scanner.screen_candidates(ranked, design, approximator.score, approximator.curvature)
        candidates = list(dict.fromkeys([*model, *self.linear_penalties, *screened]))[len(model) :]
        nonlinear_count = sum(is_nonlinear(f) for f in model if f not in self.linear_penalties)

        def get_penalties(features: Sequence[Product]) -> list[float]:
            return [
                self.linear_penalties.get(f) or compute_feature_penalty(f, scanner, nonlinear_count)
                for f in features
            ]

        model_penalties = np.array(get_penalties(model))
        loss = approximator.add_candidates(scanner.encode_scaled(candidates), model_penalties)
        candidates = [candidates[k] for k in loss.candidate_indices]
        penalties = np.r_[-np.inf, model_penalties, get_penalties(candidates)] * loss.inflation_factors
        features = [(), *model, *candidates]  # the empty product is the intercept
        return [features[k] for k in select_stepwise(loss.gram, loss.moments, len(model) + 1, penalties)[1:]]


def select_stepwise(gram: Floats, moments: Floats, initial_count: int, penalties: Floats) -> Indices:
    """Return the feature indices at a local minimum of loss + `penalties`, starting from the first `initial_count`.

    The gain of every move is read from the swept `gram` matrix (Goodnight 1979).
    """
    swept = np.block([[gram, moments[:, None]], [moments, 0.0]])
    inverse = np.linalg.inv(gram[:initial_count, :initial_count])
    slopes = inverse @ swept[:initial_count, initial_count:]
    swept[initial_count:, initial_count:] -= swept[initial_count:, :initial_count] @ slopes
    (
        swept[:initial_count, initial_count:],
        swept[initial_count:, :initial_count],
        swept[:initial_count, :initial_count],
    ) = slopes, slopes.T, -inverse
    chosen = np.arange(len(gram)) < initial_count
    for _ in range(MAX_MOVES):
        move = _find_best_move(
            swept, chosen, penalties, may_add=int(chosen.sum()) < initial_count + MAX_ADDITIONS
        )
        if not move:
            break
        for k in move:
            row, pivot = swept[k].copy(), swept[k, k]
            swept = dger(-1 / pivot, row, row, a=swept.T, overwrite_a=True).T
            swept[k] = swept[:, k] = row / abs(pivot)
            swept[k, k] = -1 / pivot
            chosen[k] = not chosen[k]
    return np.flatnonzero(chosen)


def _find_best_move(swept: Floats, chosen: np.ndarray, penalties: Floats, may_add: bool) -> list[int]:
    """Return the features to toggle: a removal if one lowers the objective, else the better of a swap and an
    addition.
    """
    pivots, scores = np.diag(swept)[:-1], swept[-1, :-1]
    gains = scores**2 / pivots + np.where(chosen, penalties, -penalties)
    inside, outside = np.flatnonzero(chosen), np.flatnonzero(~chosen)
    if gains[inside].max(initial=0) > MIN_GAIN:
        return [inside[gains[inside].argmax()]]
    addition = gains[outside].max(initial=0)
    cross = swept[np.ix_(inside, outside)]
    ratio = cross / pivots[inside, None]
    swaps = (scores[outside] - ratio * scores[inside, None]) ** 2 / (pivots[outside] - ratio * cross)
    swaps += gains[inside, None] - penalties[outside]
    if swaps.max(initial=0) > max(addition, MIN_SWAP_GAIN):
        leaving, entering = divmod(int(swaps.argmax()), len(outside))
        return [int(inside[leaving]), int(outside[entering])]
    return [outside[gains[outside].argmax()]] if may_add and addition > MIN_GAIN else []
