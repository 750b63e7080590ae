"""Ridge, lasso and elastic-net paths for any likelihood, and their cross-validation."""

from collections.abc import Sequence
from copy import replace
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.basis import add_intercept, squeeze_predictors
from fitbrief.analyses.solvers.likelihoods.base import MIN_ROWS_PER_COEFFICIENT, Likelihood
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask, generate_batches, standardise_columns
from fitbrief.analyses.solvers.penalised.generic import GenericProblem
from fitbrief.analyses.solvers.penalised.problem import PenalisedProblem, SparsePath
from fitbrief.analyses.solvers.penalised.specialised import FoldCache, SpecialisedProblem
from fitbrief.analyses.solvers.screening import screen_columns

Folds = int | ArrayLike | Sequence[tuple[ArrayLike, ArrayLike]]

FOLD_SEED = 0
MIN_REMAINING_GAIN, SCORE_TEST_RIDGE = 5.0, 1e-3  # for `_has_remaining_signal`, in log-likelihood
# A path is worth extending if its last step saves this much of the summed test loss, or this fraction of it.
MIN_LOSS_GAIN, MIN_RELATIVE_LOSS_GAIN = 1.0, 0.002
# The number of linear predictors held at one time, where the rows cannot be split into batches.
MAX_ETA_SIZE = 2**22


@dataclass(frozen=True)
class PenaltyPath:
    """One fit per penalty, in original units, with a last axis of linear predictors only if there are several."""

    penalties: Floats
    coefficients: Floats  # penalties x columns
    intercepts: Floats
    converged: Mask


@dataclass(frozen=True)
class PenaltyCV(PenaltyPath):
    """The path on all rows with its tuning curve. `converged` covers the folds too."""

    cv_loss: Floats  # the mean of `Likelihood.compute_test_loss`
    cv_se: Floats
    best: int  # the converged penalty with the lowest loss


def fit_penalty_path(
    X: ArrayLike,
    likelihood: Likelihood,
    *,
    l1_ratio: float = 1.0,
    penalties: int | ArrayLike = 100,
    unpenalised: Sequence[int] = (),
    approximate: bool = False,
) -> PenaltyPath:
    """Return the fits on all rows; `cross_validate_penalty` gives the objective and the arguments."""
    X = likelihood.check_design(X)
    problem = _make_problem(X, likelihood, None, _check_columns(unpenalised, X), approximate)
    grid = _make_grid(problem, l1_ratio, penalties)
    path = problem.fit_path(l1_ratio, grid)
    coefficients = squeeze_predictors(path.expand_coefficients(X.shape[1]))
    return PenaltyPath(grid, coefficients, squeeze_predictors(path.intercepts), path.converged)


def cross_validate_penalty(
    X: ArrayLike,
    likelihood: Likelihood,
    *,
    l1_ratio: float = 1.0,
    folds: Folds = 5,
    penalties: int | ArrayLike = 100,
    unpenalised: Sequence[int] = (),
    screen: int | None = None,
    end_at_best: bool = False,
    stop_early: bool = False,
    approximate: bool = False,
) -> PenaltyCV:
    """Cross-validate, over a grid of penalties, the fits on X (rows x columns) that minimise

        -loglik / total weight + penalty * Σ (l1_ratio * |b| + (1 - l1_ratio) / 2 * |b|²)

    where b is the coefficient of a column standardised on the fit's own rows, or its coefficients for all classes,
    which thus enter together. For least squares, -loglik is half the sum of squares. This is glmnet's objective
    with type.multinomial = "grouped", but with Efron's ties, and without standardising a Gaussian y, which divides
    glmnet's ridge term by sd(y). Standardise y for an elastic net whose mixture does not depend on y's units.

    `folds` is a count (shuffled with a fixed seed, and stratified unless Gaussian), each row's fold, or
    (train, test) pairs of row indices; a row keeps its whole weight. `penalties` is a count, for a descending grid
    from the data, or positive values. `unpenalised` columns are always in the model, with a weak ridge if they
    separate the outcome. With `screen`, each fit uses them and that many other columns, chosen on its own rows by
    `screen_columns`. With `end_at_best` the folds try every penalty, but the result omits those after the best.
    With `stop_early` they try the penalties below `compute_noise_penalty` only if the loss is still falling there,
    or a score test finds signal that the fits have not reached.

    Linear ridge costs one tridiagonalisation a fit. Otherwise a penalty costs one Cholesky factorisation or update
    of the active columns for least squares, and about two and three gradients for other likelihoods. Linear fits
    are exact, and the others within about 1e-10 of the minimum. With `approximate`, likelihoods other than the
    Gaussian and the binomial are fitted to within a small fraction of a unit of log-likelihood.
    """
    X = likelihood.check_design(X)
    forced, splits, cache = _check_columns(unpenalised, X), _make_splits(folds, likelihood), FoldCache()
    row_sets = [*(train for train, _ in splits), np.arange(len(X))]
    screened: list[Indices] = []  # for each of `row_sets`
    if screen is not None and screen + len(forced) < X.shape[1]:
        screened = [
            np.union1d(columns, forced) for columns in screen_columns(X, likelihood, row_sets, screen)
        ]

    def make_fold_problem(fold: int) -> PenalisedProblem:
        rows = None if fold == -1 else row_sets[fold]
        if screened:
            columns = screened[fold]
            return _make_problem(X[:, columns], likelihood, rows, columns.searchsorted(forced), approximate)
        return _make_problem(X, likelihood, rows, forced, approximate, cache)

    def fit_fold(
        fold: int, problem: PenalisedProblem, grid: Floats, warm_start: SparsePath | None
    ) -> SparsePath:
        path = problem.fit_path(l1_ratio, grid, None if screened else warm_start)
        return replace(path, columns=screened[fold][path.columns]) if screened else path

    full_problem = make_fold_problem(-1)
    grid = _make_grid(full_problem, l1_ratio, penalties)
    lengths = [len(grid)]
    if stop_early:
        above_noise = int(np.count_nonzero(grid > full_problem.compute_noise_penalty(l1_ratio)))
        lengths = sorted({min(max(above_noise + 1, len(grid) // 4), len(grid)), len(grid)})
    for length in lengths:
        is_too_short = False
        paths: dict[int, SparsePath] = {}  # those fitted before the loop over folds; -1 is all rows
        if isinstance(full_problem, SpecialisedProblem):
            if not screened and (joint := full_problem.fit_folds_jointly(l1_ratio, grid[:length], row_sets)):
                paths = dict(zip([*range(len(splits)), -1], joint, strict=True))
            elif not end_at_best:
                paths[-1] = fit_fold(-1, full_problem, grid[:length], None)
        losses, sizes, converged = [], [], np.ones(length, dtype=bool)
        path = None
        for fold, (train, test) in enumerate(splits):
            path = paths.get(fold) or fit_fold(fold, make_fold_problem(fold), grid[:length], path)
            loss = _compute_test_loss(path, X, likelihood, train, test)
            can_restart = not fold and length < len(grid)
            if can_restart and (_is_decreasing(loss) or _has_remaining_signal(X, likelihood, path)):
                is_too_short = True
                break
            converged &= path.converged & np.isfinite(loss)
            if size := likelihood.count_observations(test):
                losses.append(np.where(np.isfinite(loss), loss / size, np.nan))
                sizes.append(size)
        if is_too_short:
            continue
        if not sizes:
            raise ValueError("no fold has an event to test on")
        mean = np.average(losses, axis=0, weights=sizes)
        if not _is_decreasing(mean * sum(sizes)):
            break

    error = np.sqrt(np.average((losses - mean) ** 2, axis=0, weights=sizes) / max(len(sizes) - 1, 1))
    end = int(np.where(converged, mean, np.inf).argmin()) + 1 if end_at_best else length
    path = paths[-1].truncate(end) if -1 in paths else fit_fold(-1, full_problem, grid[:end], path)
    mean, error, converged = mean[:end], error[:end], converged[:end] & path.converged
    if not converged.any():
        raise FloatingPointError("the fits converged at none of the penalties")
    best = int(np.where(converged, mean, np.inf).argmin())
    coefficients = squeeze_predictors(path.expand_coefficients(X.shape[1]))
    return PenaltyCV(
        grid[:end], coefficients, squeeze_predictors(path.intercepts), converged, mean, error, best
    )


def _is_decreasing(loss: Floats) -> bool:
    """Return whether the summed test `loss` is clearly lowest at the last penalty."""
    min_gain = min(MIN_LOSS_GAIN, MIN_RELATIVE_LOSS_GAIN * abs(loss[-1]))
    return bool(loss[-1] + min_gain < loss[:-1].min(initial=np.inf))


def _has_remaining_signal(X: Floats, likelihood: Likelihood, path: SparsePath) -> bool:
    """Return whether a Newton step from the end of `path` to the unpenalised fit would gain more than AIC charges.

    A lasso's tuning curve can be flat long before it reaches a signal in a small difference of columns.
    """
    coefficient_count = X.shape[1] * likelihood.predictor_count
    if MIN_ROWS_PER_COEFFICIENT * coefficient_count > likelihood.sample_size:
        return False
    state = likelihood.evaluate_predictor(X[:, path.columns] @ path.coefficients[-1] + path.intercepts[-1])
    basis = add_intercept(likelihood, standardise_columns(X, sample_weight=likelihood.sample_weight)[0])
    score = (basis @ state.score.T).ravel()
    information = state.estimate_information(basis) + SCORE_TEST_RIDGE * np.eye(len(score))
    return bool(score @ np.linalg.solve(information, score) / 2 > coefficient_count + MIN_REMAINING_GAIN)


def _make_problem(
    X: Floats,
    likelihood: Likelihood,
    rows: Indices | None,
    unpenalised: Indices,
    approximate: bool,
    cache: FoldCache | None = None,
) -> PenalisedProblem:
    """Prepare `rows` (None for all) for the fastest solver that takes the likelihood."""
    likelihood = likelihood if rows is None else likelihood[rows]
    if isinstance(likelihood, Gaussian | Binomial):
        return SpecialisedProblem(X, likelihood, rows, unpenalised, cache)
    return GenericProblem(X, likelihood, rows, unpenalised, approximate)


def _make_grid(problem: PenalisedProblem, l1_ratio: float, penalties: int | ArrayLike) -> Floats:
    """Return the penalty grid from `penalties`, a count or explicit values; raise ValueError if it is invalid."""
    if not 0 <= l1_ratio <= 1:
        raise ValueError(f"l1_ratio must be from 0 to 1, not {l1_ratio}")
    grid = np.array(penalties, dtype=float, ndmin=1)
    if grid.ndim != 1 or not grid.size or not (np.isfinite(grid) & (grid > 0)).all():
        raise ValueError(f"penalties must be a count or a list of positive numbers, got {penalties!r}")
    return problem.make_grid(l1_ratio, int(penalties)) if isinstance(penalties, int | np.integer) else grid


def _make_splits(folds: Folds, likelihood: Likelihood) -> list[tuple[Indices, Indices]]:
    """Return (train, test) row indices from `folds`: a count, a fold label for each row, or explicit pairs."""
    rows = np.arange(likelihood.row_count)
    if isinstance(folds, int | np.integer):
        order = np.random.default_rng(FOLD_SEED).permutation(len(rows))
        if not likelihood.is_least_squares:
            order = order[np.argsort(likelihood.null_residual[order] > 0, kind="stable")]
        labels = np.empty_like(rows)
        labels[order] = rows % max(int(folds), 1)
        folds = labels
    if isinstance(folds, Sequence) and folds and not np.isscalar(folds[0]):
        pairs: Sequence[Any] = folds
        splits = [(rows[np.asarray(train)], rows[np.asarray(test)]) for train, test in pairs]
    else:
        labels = np.asarray(folds)
        if labels.shape != rows.shape:
            raise ValueError("folds must be a count, one fold label a row, or (train, test) pairs")
        splits = [(rows[labels != label], rows[labels == label]) for label in np.unique(labels)]
    if not all(len(train) and len(test) for train, test in splits):
        raise ValueError("every fold needs rows to train on and rows to test")
    return splits


def _check_columns(columns: Sequence[int], X: Floats) -> Indices:
    """Return `columns` as sorted, distinct, non-negative indices of X's columns."""
    return np.unique(np.arange(X.shape[1])[np.asarray(columns, dtype=np.intp)])


def _compute_test_loss(
    path: SparsePath, X: Floats, likelihood: Likelihood, train: Indices, test: Indices
) -> Floats:
    """Return `Likelihood.compute_test_loss` for each penalty, in batches of rows, or else of penalties."""
    loss, predictor_count = np.zeros(len(path.intercepts)), likelihood.predictor_count
    is_sparse = 2 * len(path.columns) < X.shape[1]
    coefficients = (path.coefficients if is_sparse else path.expand_coefficients(X.shape[1])).mT
    batches = (
        [test]
        if likelihood.has_coupled_rows
        else [test[part] for part in generate_batches(len(test), len(loss))]
    )
    for batch in batches:
        rows = np.r_[batch, train] if likelihood.has_coupled_rows else batch
        design = X[np.ix_(rows, path.columns)] if is_sparse else X[rows]
        for part in generate_batches(len(loss), len(rows) * predictor_count, MAX_ETA_SIZE, min_length=1):
            count = len(loss[part])
            eta = coefficients[part].reshape(count * predictor_count, design.shape[1]) @ design.T
            eta = eta.reshape(count, predictor_count, len(rows))
            eta += path.intercepts[part, :, None]
            loss[part] += likelihood.compute_test_loss(eta, path.reported_nuisance[part], train, batch)
    return loss
