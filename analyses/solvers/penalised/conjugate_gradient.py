"""Logistic ridge paths of wide tables, by conjugate gradients on principal components."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.solvers.likelihoods.binomial import compute_error_probability
from fitbrief.analyses.solvers.linalg import Floats, Indices, Mask

MAX_CG_ITERATIONS = 300


def compute_principal_components(Z: Floats) -> tuple[Floats, Callable[[Floats], Floats]]:
    """Return an orthogonal rotation of the columns, and the map from its coefficients to the original ones."""
    wide = len(Z) > Z.shape[1]
    values, vectors = np.linalg.eigh(Z.T @ Z if wide else Z @ Z.T)
    real = values > len(values) * np.finfo(float).eps * values[-1]
    lengths, axes = np.sqrt(values[real])[:, None], vectors[:, real].T
    if wide:
        return lengths * axes, lambda slopes: slopes @ (axes / lengths) @ Z.T
    return axes @ Z, lambda slopes: slopes @ axes


@dataclass
class _ConjugateGradientState:
    """One row for each penalty that has not converged."""

    indices: Indices
    coef: Floats
    l2: Floats
    margins: Floats
    direction: Floats
    preconditioned: Floats  # the previous iteration's preconditioned negative gradient
    squared_norm: Floats  # and its product with that gradient

    def __getitem__(self, mask: Mask) -> _ConjugateGradientState:
        return _ConjugateGradientState(**{name: value[mask] for name, value in vars(self).items()})


def minimise_ridge(
    basis: Floats, row_weights: Floats | None, l2: Floats, path: Floats, tolerance: float
) -> Indices:
    """Minimise mean log loss + Σ l2 x² / 2 for every row x of `path`, in place; return the unconverged rows.

    Polak-Ribière's conjugate gradients, on all penalties at once: two matrix products an iteration. The basis is
    orthogonal, so its information matrix would be diagonal if the rows' curvatures were equal, and that diagonal is
    the preconditioner. A row has converged when the ridge's own curvature proves its objective to be within
    `tolerance` of the minimum.
    """
    n = basis.shape[1]
    squares, zeros = np.vecdot(basis, basis) / n, np.zeros_like(path)
    state = _ConjugateGradientState(
        np.arange(len(path)), path.copy(), l2, path @ basis, zeros, zeros, np.ones(len(path))
    )
    for _ in range(MAX_CG_ITERATIONS):
        probability = compute_error_probability(state.margins)
        score = probability if row_weights is None else probability * row_weights
        row_curvature = score * (1 - probability)
        descent = score @ basis.T / n - state.l2 * state.coef
        diagonal = row_curvature.mean(axis=1, keepdims=True) * squares + state.l2
        preconditioned = descent / diagonal
        active = np.vecdot(descent, descent / np.where(state.l2, state.l2, diagonal)) / 2 > tolerance
        if not active.all():
            path[state.indices], state = state.coef, state[active]
            row_curvature, descent, preconditioned = (
                row_curvature[active],
                descent[active],
                preconditioned[active],
            )
            if not active.any():
                break
        momentum = np.maximum(
            np.vecdot(descent, preconditioned - state.preconditioned) / state.squared_norm, 0
        )
        state.direction = direction = preconditioned + momentum[:, None] * state.direction
        state.preconditioned, state.squared_norm = preconditioned, np.vecdot(descent, preconditioned)
        step = direction @ basis
        curvature = np.vecdot(row_curvature * step, step) / n + np.vecdot(state.l2 * direction, direction)
        newton = np.vecdot(descent, direction) / curvature
        # A row's curvature grows at most as exp(change of margin), so Newton's step, thus damped, always descends.
        max_step = np.abs(step).max(axis=1) + np.finfo(float).eps
        step_size = (np.sign(newton) * np.log1p(np.abs(newton) * max_step) / max_step)[:, None]
        state.coef += step_size * direction
        state.margins += step_size * step
    path[state.indices] = state.coef
    return state.indices
