"""Sparse scores with small positive integer coefficients, for a likelihood with one linear predictor.

The score is a projection of a smooth reference model (Piironen, Paasiniemi and Vehtari, 2020): it is fitted to
outcomes that are mostly replaced by that model's fitted values. This removes most of the noise from the choice of
cut-offs, and shrinks the score as the reference is shrunk. Z is columns x rows.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtri

from fitbrief.analyses.solvers.likelihoods.base import Likelihood, LikelihoodState
from fitbrief.analyses.solvers.linalg import Floats, Indices, compute_weighted_gram
from fitbrief.analyses.solvers.line_search import search_line

MAX_POINTS = 5  # of one condition
OUTCOME_FRACTION = 0.1  # of the observed outcome in the target, so that a real step is not smoothed away
RIDGE = 0.5  # the prior precision of a condition's coefficient
MIN_GAIN = 0.5  # in log-likelihood, for a condition to enter
POINT_PENALTY = 0.02  # in log-likelihood per point, so that the smaller of two equally good scores is chosen
VERIFIED_MOVE_COUNT = 4  # of the moves that the quadratic approximation ranks first, those refitted exactly
REFERENCE_ITERATIONS = 6
INITIAL_VARIANCE, PRIOR_DF = 0.1, 0.25  # of the hyperprior on each group's variance
JITTER = 1e-6  # keeps the intercept's information positive
MAX_NEWTON_STEPS, TOLERANCE = 30, 1e-3


@dataclass(frozen=True)
class PenalisedFit:
    coef: Floats  # the intercept first; it has no effect on Cox's likelihood
    state: LikelihoodState
    objective: float


@dataclass(frozen=True)
class ShiftedLikelihood:
    """The log-likelihood plus `shift` @ eta, which for a canonical link is that of the outcomes y + `shift`."""

    likelihood: Likelihood
    shift: Floats

    def maximise(
        self,
        Z: Floats,
        start: Floats,
        ridge: Floats,
        gram: Floats | None = None,
        max_steps: int = MAX_NEWTON_STEPS,
    ) -> PenalisedFit:
        """Run damped Newton steps from `start`, with the diagonal curvature in eta. Z includes the constant.

        If `gram` is given, it replaces the information matrix in every step.
        """

        def evaluate(coef: Floats) -> tuple[float, PenalisedFit]:
            state = self.likelihood.evaluate((eta := coef @ Z)[None])
            objective = float(state.loglik + self.shift @ eta - ridge @ coef**2 / 2)
            return objective, PenalisedFit(coef, state, objective)

        fit = evaluate(start)[1]
        for _ in range(max_steps):
            gradient = Z @ (fit.state.score[0] + self.shift) - ridge * fit.coef
            information = compute_weighted_gram(Z, fit.state.curvature[0]) if gram is None else gram
            step = dpotrs(factorise_hessian(information, ridge), gradient, lower=True)[0]
            if step @ gradient < TOLERANCE or not (
                accepted := search_line(evaluate, fit.coef, step, fit.objective)
            ):
                break
            fit = accepted.value
        return fit


@dataclass(frozen=True)
class Misfit:
    """At a total, the true linear predictor exceeds a score's by `offset` + `slope` * total, with this `variance`."""

    offset: float = 0.0
    slope: float = 0.0
    variance: float = 0.0


NO_MISFIT = Misfit()


@dataclass(frozen=True)
class IntegerScore:
    """The linear predictor is `intercept` + `slope` * (`points` @ Z[`indices`])."""

    indices: Indices
    points: Indices
    intercept: float
    slope: float
    misfit: Misfit = NO_MISFIT


def compute_hessian(Z: Floats, state: LikelihoodState, ridge: Floats) -> Floats:
    """Return the negative Hessian of the ridge-penalised objective in the coefficients of Z."""
    return np.asarray(compute_weighted_gram(Z, state.curvature[0]) + np.diag(ridge + JITTER))


def factorise_hessian(information: Floats, ridge: Floats) -> Floats:
    """Return the lower Cholesky factor of `information` plus the diagonal `ridge`."""
    return np.asarray(dpotrf(information + np.diag(ridge + JITTER), lower=True)[0])


def add_constant(Z: Floats) -> Floats:
    return np.vstack([np.ones(Z.shape[1]), Z])


def fit_reference_target(likelihood: Likelihood, basis: Floats, groups: Indices) -> ShiftedLikelihood:
    """Return `likelihood` with its outcomes moved towards the fitted values of a ridge regression on `basis`.

    The columns in each of `groups` share a prior variance, which MacKay's updates of the marginal likelihood
    estimate between Newton steps. Each costs O(rows * columns²).
    """
    observed, Z = ShiftedLikelihood(likelihood, np.zeros(likelihood.row_count)), add_constant(basis)
    coef = np.r_[likelihood.initial_intercepts, np.zeros(len(basis))]
    variances = np.full(groups.max() + 1, INITIAL_VARIANCE)
    gram = compute_weighted_gram(Z, likelihood.null.curvature[0])
    for _ in range(REFERENCE_ITERATIONS):
        ridge = np.r_[0, 1 / variances[groups]]
        fit = observed.maximise(Z, coef, ridge, gram, max_steps=1)
        coef, gram = fit.coef, compute_weighted_gram(Z, fit.state.curvature[0])
        inverse_factor = dtrtri(factorise_hessian(gram, ridge), lower=True)[0]
        column_df = 1 - ridge * (inverse_factor**2).sum(axis=0)
        df, squares = np.bincount(groups, column_df[1:]), np.bincount(groups, coef[1:] ** 2)
        common_variance = (squares.sum() + 1e-6) / (df.sum() + 1e-3)
        variances = (squares + PRIOR_DF * common_variance) / (df + PRIOR_DF)
    fit = observed.maximise(Z, coef, np.r_[0, 1 / variances[groups]], gram)
    return ShiftedLikelihood(likelihood, (OUTCOME_FRACTION - 1) * fit.state.score[0])


class SubsetSearch:
    """Forward selection and exchanges among the 0/1 columns of Z, with positive coefficients.

    Two columns that are marked in the square matrix `conflicts` are never selected together.
    """

    def __init__(self, target: ShiftedLikelihood, Z: Floats, conflicts: np.ndarray) -> None:
        self.target, self.Z, self.conflicts = target, Z, conflicts
        self.selected: list[int] = []
        self.fit = self._refit([], target.likelihood.initial_intercepts)

    def _refit(self, indices: list[int], start: Floats) -> PenalisedFit:
        return self.target.maximise(add_constant(self.Z[indices]), start, make_ridge(len(indices)))

    def _score_moves(self) -> tuple[Floats, Floats]:
        """Return the quadratic approximation's gain, and the new column's coefficient, for each move.

        Row 0 adds a column, and row i replaces the i-th selected one. The cost is O(rows * columns * selected).
        """
        state, coef, basis = self.fit.state, self.fit.coef, add_constant(self.Z[self.selected])
        products = np.vstack([basis * state.curvature, state.score + self.target.shift]) @ self.Z.T
        inverse = np.linalg.inv(compute_hessian(basis, state, make_ridge(len(self.selected))))
        regression = inverse @ products[:-1]
        information = products[0] + RIDGE - (regression * products[:-1]).sum(axis=0)
        precision = np.r_[0, 1 / np.diag(inverse)[1:]][:, None]
        score = products[-1] + regression * precision * coef[:, None]
        new_coef = score / (information + regression**2 * precision)
        gains = (score * new_coef - precision * coef[:, None] ** 2) / 2
        conflicts = np.vstack([np.zeros(len(self.Z)), self.conflicts[self.selected]])
        gains[(new_coef <= 0) | (conflicts.sum(axis=0) > conflicts)] = -np.inf
        gains[:, self.selected] = -np.inf
        return gains, new_coef

    def make_move(self, can_add: bool) -> bool:
        """Make the best addition if `can_add`, or else the best exchange, and return whether there was one."""
        gains, new_coef = self._score_moves()
        gains[slice(1, None) if can_add else 0] = -np.inf
        best, min_objective = None, self.fit.objective + (MIN_GAIN if can_add else 10 * TOLERANCE)
        for move in np.argsort(-gains, axis=None, kind="stable")[:VERIFIED_MOVE_COUNT].tolist():
            position, column = divmod(move, len(self.Z))
            if gains[position, column] < -1:
                break
            kept = [k for k in range(len(self.selected) + 1) if k == 0 or k != position]
            indices = [*(self.selected[k - 1] for k in kept[1:]), column]
            fit = self._refit(indices, np.r_[self.fit.coef[kept], min(new_coef[position, column], 1)])
            if fit.objective > min_objective and fit.coef[1:].min() > 0:
                best, min_objective = (indices, fit), fit.objective
        if best:
            self.selected, self.fit = best
        return best is not None


def make_ridge(column_count: int) -> Floats:
    """Return the prior precisions of an intercept and `column_count` conditions."""
    return np.r_[0, np.full(column_count, RIDGE)]


def round_coefficients(coef: Floats, information: Floats) -> Indices:
    """Return the integers from 0 to MAX_POINTS of which a multiple is nearest to `coef` in the norm `information`.

    Roundings at many scales are each improved by coordinate descent, with the multiplier profiled out.
    """

    def compute_objective(points: Floats) -> Floats:
        norms = ((points @ information) * points).sum(axis=-1)
        gains = (points @ information @ coef) ** 2 / np.maximum(norms, 1e-300) / 2
        return np.asarray(gains - POINT_PENALTY * points.sum(axis=-1))

    scales = np.linspace(1, MAX_POINTS + 1, 4 * MAX_POINTS + 1) / coef.max()
    points = np.minimum(np.rint(np.outer(scales, coef)), MAX_POINTS)
    steps = np.vstack([np.zeros(len(coef)), np.eye(len(coef)), -np.eye(len(coef))])
    for _ in range(len(coef) * MAX_POINTS):
        neighbours = np.clip(points[:, None] + steps, 0, MAX_POINTS)
        if not (moves := compute_objective(neighbours).argmax(axis=1)).any():
            break
        points = neighbours[np.arange(len(points)), moves]
    return np.asarray(points[compute_objective(points).argmax()], np.intp)


def estimate_misfit(target: ShiftedLikelihood, state: LikelihoodState, totals: Indices) -> Misfit:
    """Return how far the line at `state` is from the true linear predictor of new rows at each of `totals`.

    The `target` shrinks effects and smooths steps away, so the bias is a Newton step towards the outcomes themselves.
    The variance is the larger of two estimates. The distance to the target is precise, and gets its sampling
    variance added, as cut-offs were chosen to make it small in these rows. The remaining distance to the outcomes
    gets their much larger sampling variance subtracted.
    """
    weights = target.likelihood.apply_weights(np.ones(len(totals)))
    outcome_score, target_score = state.score[0], state.score[0] + target.shift
    outcome_sums, target_sums, target_variances, curvatures, counts = (
        np.bincount(totals, values)
        for values in (outcome_score, target_score, target_score**2 / weights, state.curvature[0], weights)
    )
    Z = add_constant(np.arange(len(counts), dtype=float)[None])
    bias = np.linalg.solve(Z * curvatures @ Z.T + JITTER * np.eye(2), Z @ outcome_sums)
    outcome_sums -= curvatures * (bias @ Z)
    squares = np.array([target_sums**2 + target_variances, outcome_sums**2 - curvatures])
    variances = np.average(squares / (curvatures + 1) ** 2, axis=1, weights=counts)
    return Misfit(float(bias[0]), float(bias[1]), float(variances.max()))


def fit_integer_score(
    target: ShiftedLikelihood, Z: Floats, max_count: int, conflicts: np.ndarray
) -> IntegerScore:
    """Select at most `max_count` of the 0/1 columns of Z, and give each from 1 to MAX_POINTS points."""
    search = SubsetSearch(target, Z, conflicts)
    while len(search.selected) < max_count and search.make_move(can_add=True):
        pass
    while search.make_move(can_add=False):
        pass
    indices, coef = np.array(search.selected, np.intp), search.fit.coef
    if not len(indices):
        return IntegerScore(indices, indices, float(coef[0]), 0.0)
    hessian = compute_hessian(add_constant(Z[indices]), search.fit.state, make_ridge(len(indices)))
    points = round_coefficients(
        coef[1:], hessian[1:, 1:] - np.outer(hessian[0, 1:], hessian[0, 1:]) / hessian[0, 0]
    )
    start = np.array([coef[0], coef[1:].sum() / points.sum()])
    fit = target.maximise(
        add_constant((points @ Z[indices])[None]), start, np.array([0, RIDGE * points @ points], float)
    )
    misfit = estimate_misfit(target, fit.state, (points @ Z[indices]).astype(np.intp))
    kept = [k for k in indices.argsort() if points[k] and fit.coef[1] > 0]
    return IntegerScore(indices[kept], points[kept], float(fit.coef[0]), float(fit.coef[1]), misfit)
