"""Penalised fits of a given design, which has one row for each feature."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.core.splits import Split
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood
from fitbrief.analyses.solvers.linalg import compute_weighted_gram
from fitbrief.analyses.solvers.line_search import search_line
from fitbrief.analyses.solvers.penalised.active_set import GramHessian, get_active_signs, minimise_quadratic

MAX_NEWTON_STEPS = 25
MAX_HALVINGS = 12
TOLERANCE = 1e-4  # of the penalised deviance
PENALTY_FRACTIONS = 0.65 ** np.arange(24)  # fractions of the smallest penalty that excludes every feature
N_ITER_NO_CHANGE = 2
DEVIANCE_MARGIN = 1.0  # a larger penalty is preferred if it adds less loss than this many average rows
RIDGE = 4.0  # a prior standard deviation of half a logit, or of half the outcome's spread
MIN_RELATIVE_RIDGE = 1e-8  # as a fraction of a standardised feature's information


@dataclass(frozen=True)
class Fit:
    intercept: float
    slopes: Floats
    eta: Floats

    def interpolate(self, other: Fit, fraction: float) -> Fit:
        """Return the fit that is `fraction` of the way to `other`."""
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return other if fraction == 1 else Fit(*(a + fraction * (b - a) for a, b in pairs))


def standardise_features(design: Floats, sample_weight: Floats | None) -> tuple[Floats, Floats]:
    """Centre and scale each feature in place, and return the weighted means and standard deviations."""
    means = design.mean(axis=1) if sample_weight is None else design @ sample_weight / sample_weight.sum()
    design -= means[:, None]
    weighted = design if sample_weight is None else design * (sample_weight / sample_weight.mean())
    scales = np.sqrt(np.vecdot(weighted, design) / design.shape[1])
    scales[scales <= 1e-12 * np.abs(means)] = np.inf  # a constant becomes zero
    design *= 1 / scales[:, None]
    return means, scales


def fit_null_model(likelihood: RowLikelihood, feature_count: int) -> Fit:
    """Return the intercept-only fit, with `feature_count` zero slopes."""
    start = float(likelihood.initial_intercepts[0])
    return Fit(start, np.zeros(feature_count), np.full(likelihood.row_count, start))


def compute_min_ridge(likelihood: RowLikelihood) -> float:
    """Return a ridge penalty just large enough to make a design with duplicate features solvable."""
    return MIN_RELATIVE_RIDGE * float(
        likelihood.compute_derivatives(fit_null_model(likelihood, 0).eta)[1].sum()
    )


def compute_ridge(likelihood: RowLikelihood, eta: Floats, feature_count: int) -> float:
    """Return the ridge penalty of a normal prior on standardised slopes, proportional to the dispersion at `eta`."""
    if not likelihood.has_dispersion:
        return RIDGE
    null_eta = fit_null_model(likelihood, 0).eta
    unexplained = likelihood.estimate_dispersion(eta, feature_count) / likelihood.estimate_dispersion(
        null_eta, 0
    )
    mean_curvature = float(likelihood.average_rows(likelihood.compute_unit_derivatives(null_eta)[1]))
    return max(RIDGE * unexplained * mean_curvature, compute_min_ridge(likelihood))


def fit_penalised(
    likelihood: RowLikelihood,
    design: Floats,
    ridge: float,
    lasso: Floats | None = None,
    start: Fit | None = None,
    max_steps: int = MAX_NEWTON_STEPS,
) -> Fit:
    """Minimise deviance + ridge × sum(slope²) + 2 × sum(lasso × |slope|) on `design` (features x rows, about
    centred) by damped Newton steps.
    """

    def compute_objective(fit: Fit) -> float:
        absolute = 0.0 if lasso is None else 2 * float(lasso @ np.abs(fit.slopes))
        return -(likelihood.compute_deviance(fit.eta) + ridge * float(fit.slopes @ fit.slopes) + absolute)

    def evaluate_step(size: float) -> tuple[float, Fit]:
        return compute_objective(trial := fit.interpolate(proposal, size)), trial

    fit = start or fit_null_model(likelihood, len(design))
    if likelihood.is_least_squares and (lasso is None or max_steps == 1):
        return _compute_newton_update(likelihood, design, ridge, lasso, fit)
    objective = compute_objective(fit)
    for _ in range(max_steps):
        proposal = _compute_newton_update(likelihood, design, ridge, lasso, fit)
        if not (accepted := search_line(evaluate_step, 0.0, 1.0, objective, MAX_HALVINGS)):
            break
        fit, gain, objective = accepted.value, accepted.objective - objective, accepted.objective
        if gain <= -TOLERANCE * objective:
            break
    return fit


def fit_from_predictor(likelihood: RowLikelihood, design: Floats, ridge: float, eta: Floats) -> Fit:
    """Return `fit_penalised` with a `ridge`, started by an IRLS step from `eta`, which a similar model fitted."""
    null = fit_null_model(likelihood, len(design))
    start = _compute_newton_update(likelihood, design, ridge, None, replace(null, eta=eta))
    if likelihood.is_least_squares:
        return start
    is_better = likelihood.compute_deviance(start.eta) < likelihood.compute_deviance(null.eta)
    return fit_penalised(likelihood, design, ridge, start=start if is_better else null)


def compute_centred_gram(design: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the features' weighted means, and their weighted sums of products about those."""
    means = design @ weights / weights.sum()
    return means, compute_weighted_gram(design, weights) - weights.sum() * np.outer(means, means)


def _compute_newton_update(
    likelihood: RowLikelihood, design: Floats, ridge: float, lasso: Floats | None, fit: Fit
) -> Fit:
    """Return the fit after one IRLS step from `fit`, with the `ridge` and optional `lasso` penalties."""
    score, curvature = likelihood.compute_derivatives(fit.eta)
    # A feature at zero whose score is under its penalty stays there for this step, which keeps wide tables cheap.
    active = slice(None) if lasso is None else (fit.slopes != 0) | (np.abs(design @ score) > lasso)
    used, total = design[active], curvature.sum()
    response_mean = float((fit.eta @ curvature + score.sum()) / total)
    means, gram = compute_centred_gram(used, curvature)
    gram += ridge * np.eye(len(used))
    moments = used @ ((fit.eta - response_mean) * curvature + score)
    slopes = np.zeros(len(design))
    if lasso is None:
        slopes = np.linalg.solve(gram, moments)
    elif len(used):
        start, l1 = fit.slopes[active], lasso[active] / total
        slopes[active] = minimise_quadratic(
            GramHessian(gram / total), moments / total, l1, 0.0, start, get_active_signs(start, l1)
        )[0]
    intercept = response_mean - float(slopes[active] @ means)
    return Fit(intercept, slopes, intercept + slopes[active] @ used)


@dataclass
class _Fold:
    """One split of `tune_lasso`, with its fit at the latest penalty."""

    train: RowLikelihood
    train_design: Floats
    test: RowLikelihood
    test_design: Floats
    penalty_factors: Floats
    fit: Fit | None = None


def tune_lasso(
    likelihood: RowLikelihood,
    design: Floats,
    ridge: float,
    penalty_factors: Floats,
    splits: Sequence[Split],
    feature_masks: Sequence[np.ndarray],
) -> float:
    """Return the multiple of `penalty_factors` with the lowest test deviance, stopping soon after the minimum.

    Each split uses only the features in its mask, and takes one Newton step per penalty.
    """
    score = design @ likelihood.compute_derivatives(fit_null_model(likelihood, 0).eta)[0]
    is_penalised = penalty_factors > 0
    penalties = PENALTY_FRACTIONS * np.max(
        np.abs(score[is_penalised]) / penalty_factors[is_penalised], initial=1e-100
    )
    folds = []
    for (train, test), mask in zip(splits, feature_masks, strict=True):
        train_design, test_design = (design[mask].take(rows, axis=1) for rows in (train, test))
        folds.append(
            _Fold(likelihood[train], train_design, likelihood[test], test_design, penalty_factors[mask])
        )
    deviances: list[float] = []
    for penalty in penalties:
        deviance = 0.0
        for fold in folds:
            # A score's standard deviation is proportional to the square root of the sample size.
            lasso = (
                fold.penalty_factors * penalty * np.sqrt(fold.train.total_weight / likelihood.total_weight)
            )
            fold.fit = fit = fit_penalised(fold.train, fold.train_design, ridge, lasso, fold.fit, max_steps=1)
            deviance += fold.test.compute_deviance(fit.intercept + fit.slopes @ fold.test_design)
        deviances.append(deviance)
        best = int(
            np.argmax(np.array(deviances) <= min(deviances) * (1 + DEVIANCE_MARGIN / likelihood.total_weight))
        )
        if len(deviances) - best > N_ITER_NO_CHANGE:
            break
    return float(penalties[best])
