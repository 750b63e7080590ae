"""Newton solver for a power-link regression under an asymmetric squared relative error."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.solvers.linalg import Floats, Mask

MAX_STEPS = 100
MAX_HALVINGS = 40
TOLERANCE = 1e-11  # on the Newton decrement, relative to the loss
RANK_TOLERANCE = 1e-10
MIN_CURVATURE = 0.1
DOMAIN_MARGIN = 1e-4  # minimum ratio of prediction ** power to outcome ** power
MIN_DISPERSION = 1e-100  # keeps the covariance positive for a perfect fit
LOG_LIMIT_POWER = 2.0**-100  # a power whose Box-Cox transform is the logarithm, to the last digit


def compute_relative_error(actual: Floats, predicted: Floats) -> Floats:
    """Return (actual - predicted) / predicted, which is negative for an overdose."""
    return (actual - predicted) / predicted


def compute_dose_loss(actual: Floats, predicted: Floats, overdose_weight: float) -> Floats:
    """Return each row's squared relative error, multiplied by `overdose_weight` where `predicted` exceeds `actual`."""
    error = compute_relative_error(actual, predicted)
    return np.where(error < 0, overdose_weight, 1.0) * error**2


class DoseFits:
    """One fit for each of `powers`, in which y ** power (log y at 0) is linear in the columns of `X`.

    Each minimises the mean `compute_dose_loss` in the outcome's units, with rows weighted by
    `sample_weight`. The method is Newton's with step halving, started from least squares, or from the
    constant model if that is better or least squares is outside the power's domain. It works on the
    Box-Cox scale, with y divided by its geometric mean and orthonormal columns, so it is invariant to
    units; collinear columns get the minimum-norm solution. A step costs O(n p²) per power.
    """

    def __init__(
        self,
        X: Floats,
        y: Floats,
        powers: ArrayLike,
        overdose_weight: float,
        sample_weight: Floats | None = None,
    ) -> None:
        self.powers, self._overdose_weight = np.atleast_1d(np.asarray(powers, float)), overdose_weight
        self._row_count = len(y) if sample_weight is None else float(sample_weight.sum())
        self._row_weights = row_weights = (
            np.ones(len(y)) if sample_weight is None else sample_weight
        ) / self._row_count
        geometric_mean = np.exp(row_weights @ np.log(y))
        self._log_y = np.log(y / geometric_mean)
        self._basis, back_transform = _make_orthonormal_basis(X, row_weights)
        self._weighted_basis = self._basis * row_weights
        is_log = self.powers[:, None] == 0
        self._power = np.where(is_log, LOG_LIMIT_POWER, self.powers[:, None])
        with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
            self._beta, self.loss, self.converged = self._minimise_loss()
        box_cox_scale = np.where(is_log, 1, self._power * geometric_mean**self._power)
        # for each power, from the basis' coefficients to the columns'
        self._back_transform = back_transform * box_cox_scale[..., None]
        # powers x columns, the intercept first
        self.coefficients: Floats = self._beta @ back_transform.T * box_cox_scale
        self.coefficients[:, :1] += np.where(is_log, np.log(geometric_mean), geometric_mean**self._power)

    def _evaluate_loss(self, beta: Floats, power: Floats) -> list[np.ndarray]:
        """Return [loss per power, prediction ** power, outcome / prediction, loss weight]; the last three are
        powers x rows.
        """
        base = (beta * power) @ self._basis
        ratio = np.log1p(base)
        ratio *= -1 / power
        ratio += self._log_y
        np.exp(ratio, out=ratio)
        base += 1
        squares, weights = ratio - 1, (ratio < 1) * (self._overdose_weight - 1.0)
        weights += 1
        squares *= squares
        squares *= weights
        return [np.fmin(squares @ self._row_weights, np.inf), base, ratio, weights]

    @cached_property
    def _basis_products(self) -> Floats:
        """The weighted products of every pair of basis vectors, pairs x rows, from which Hessians are summed."""
        return (self._weighted_basis[:, None] * self._basis).reshape(len(self._basis) ** 2, -1)

    def _compute_gram_matrices(self, weights: Floats) -> Floats:
        """Return the basis' weighted Gram matrix for each row of `weights`; in one matrix product if the
        basis is small.
        """
        basis_size = len(self._basis)
        if basis_size > len(self.powers):
            return np.asarray((self._weighted_basis * weights[:, None]) @ self._basis.T)
        return np.asarray((weights @ self._basis_products.T).reshape(-1, basis_size, basis_size))

    def _minimise_loss(self) -> tuple[Floats, Floats, Mask]:
        """Minimise the dose loss at each power by Newton's method; return coefficients, losses and convergence mask."""
        power, active_indices = self._power, np.arange(len(self.powers))
        transformed_y = np.expm1(power * self._log_y)
        beta = transformed_y @ self._weighted_basis.T / power
        state = self._evaluate_loss(beta, power)
        if (
            is_worse_than_null := state[0]
            > compute_dose_loss(np.exp(self._log_y), np.ones(1), self._overdose_weight) @ self._row_weights
        ).any():
            beta[is_worse_than_null] = 0
            state = self._evaluate_loss(beta, power)
        losses, converged = state[0].copy(), np.zeros(len(active_indices), bool)
        domain_bound, damping = DOMAIN_MARGIN * (transformed_y + 1), 1e-12 * np.eye(len(self._basis))
        for _ in range(MAX_STEPS):
            loss, base, ratio, gradient_weights = state
            gradient_weights *= ratio / base
            gradient = (gradient_weights * (ratio - 1)) @ self._weighted_basis.T
            # The exact Hessian, floored to stay positive, converges in half the steps of Gauss-Newton.
            row_curvature = np.maximum((2 + power) * ratio - (1 + power), MIN_CURVATURE * ratio)
            hessian = self._compute_gram_matrices(row_curvature * gradient_weights / base)
            hessian += damping * hessian.trace(axis1=1, axis2=2)[:, None, None]
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            # An outlier's loss is bounded, so a fit may diverge to the domain's boundary, where no minimum
            # exists.
            is_in_domain = (base > domain_bound).all(axis=1)
            converged[active_indices] = has_converged = is_in_domain & (
                np.vecdot(step, gradient) <= TOLERANCE * loss + 1e-24
            )
            if not (is_active := is_in_domain & ~has_converged).any():
                break
            if not is_active.all():
                active_indices, step, loss, power, domain_bound = (
                    array[is_active] for array in (active_indices, step, loss, power, domain_bound)
                )
            state = self._evaluate_loss(beta[active_indices] + step, power)
            for halvings in range(1, MAX_HALVINGS + 1):
                if not len(increased_indices := np.flatnonzero(state[0] > loss)):
                    break
                step[increased_indices] *= 0.5 * (halvings < MAX_HALVINGS)
                for old, new in zip(
                    state,
                    self._evaluate_loss(
                        beta[active_indices[increased_indices]] + step[increased_indices],
                        power[increased_indices],
                    ),
                    strict=True,
                ):
                    old[increased_indices] = new
            if not step.any():
                break
            beta[active_indices] += step
            losses[active_indices] = state[0]
        return beta, losses, converged

    @cached_property
    def covariance(self) -> Floats:
        """Sandwich covariance for each power, assuming identically distributed relative errors, so it is
        stable for rare levels.
        """
        _, base, ratio, weights = self._evaluate_loss(self._beta, self._power)
        dispersion = (weights * (ratio - 1)) ** 2 @ self._row_weights / (weights @ self._row_weights) ** 2
        dispersion = np.maximum(dispersion / max(self._row_count - len(self._basis), 1), MIN_DISPERSION)
        inverse = (
            np.linalg.pinv(self._compute_gram_matrices((ratio / base) ** 2), hermitian=True)
            * dispersion[:, None, None]
        )
        return np.asarray(self._back_transform @ inverse @ self._back_transform.mT)


def _make_orthonormal_basis(X: Floats, row_weights: Floats) -> tuple[Floats, Floats]:
    """Return a weighted orthonormal basis (as rows) of a constant and `X`, and the map from its coefficients
    to those of [1, X].
    """
    centre = row_weights @ X
    centred = (X - centre).T
    gram = (centred * row_weights) @ centred.T
    scale = np.sqrt(gram.diagonal())
    scale[scale <= 1e-13 * np.abs(centre)] = np.inf
    eigenvalues, eigenvectors = np.linalg.eigh(gram / scale / scale[:, None])
    nonzero_mask = eigenvalues > RANK_TOLERANCE
    back_transform = np.zeros((len(centre) + 1, nonzero_mask.sum() + 1))
    back_transform[1:, 1:] = rotation = (
        eigenvectors[:, nonzero_mask] / np.sqrt(eigenvalues[nonzero_mask]) / scale[:, None]
    )
    back_transform[0, 0], back_transform[0, 1:] = 1, -centre @ rotation
    return np.vstack([np.ones(len(X)), rotation.T @ centred]), back_transform
