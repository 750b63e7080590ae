"""The objectives of mixed models, with analytic gradients: REML, and Laplace's approximation.

Each is a negative log-likelihood, up to a constant. The parameter vector holds the entries of the random effects'
Cholesky factor, then the log of the dispersion if there is one, then (for Laplace only) the fixed effects.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitbrief.analyses.core.random_factors import index_combinations
from fitbrief.analyses.solvers.linalg import Floats
from fitbrief.analyses.solvers.mixed.responses import (
    MODE_TOLERANCE,
    ConditionalModes,
    Response,
    find_conditional_modes,
)
from fitbrief.analyses.solvers.mixed.structure import PenalisedSystem, RandomDesign, RandomTerm

DISPERSION_STEP = 1e-4  # of the log dispersion, for a central difference
MAX_ABS_LOG_DISPERSION = 12.0


@dataclass
class Criterion:
    X: Floats  # full rank, with the intercept
    response: Response
    design: RandomDesign

    @property
    def variance_parameter_count(self) -> int:
        return int(self.design.factor_mask.sum()) + self.response.has_dispersion

    def unpack(self, parameters: Floats) -> tuple[Floats, float, Floats]:
        """Return the Cholesky factor, the dispersion (1 if there is none) and the remaining `parameters`."""
        entry_count, stop = int(self.design.factor_mask.sum()), self.variance_parameter_count
        log_dispersion = np.clip(
            parameters[entry_count:stop].sum(), -MAX_ABS_LOG_DISPERSION, MAX_ABS_LOG_DISPERSION
        )
        return (
            self.design.make_factor(parameters[:entry_count]),
            float(np.exp(log_dispersion)),
            parameters[stop:],
        )

    def evaluate(self, parameters: Floats) -> tuple[float, Floats]:
        """Return the objective and its gradient."""
        raise NotImplementedError


@dataclass(frozen=True)
class _Cells:
    """The sufficient statistics of columns, over the sets of rows that have the same row of Z."""

    design: RandomDesign  # with one row per cell
    counts: Floats
    means: Floats  # shape (cells, columns)
    within_gram: Floats  # of the deviations from `means`

    @classmethod
    def from_rows(cls, design: RandomDesign, columns: Floats) -> _Cells:
        """Summarise `columns`, of shape (rows, m). With random intercepts only, the cells are the finest clusters."""
        indices = index_combinations(
            [key for term in design.terms for key in (term.cluster_indices, *term.covariates.T[1:])]
        )
        counts = np.bincount(indices).astype(float)
        rows = np.empty(len(counts), np.intp)
        rows[indices] = np.arange(len(indices))
        means = np.column_stack([np.bincount(indices, x) / counts for x in columns.T])
        deviations = columns - means[indices]
        terms = [RandomTerm(term.cluster_indices[rows], term.covariates[rows]) for term in design.terms]
        return cls(RandomDesign(terms), counts, means, deviations.T @ deviations)


@dataclass
class REMLCriterion(Criterion):
    """With V = σ²I + AAᵀ, the objective is (log|V| + log|XᵀV⁻¹X| + rᵀV⁻¹r) / 2 at the generalised least squares fit."""

    @cached_property
    def _cells(self) -> _Cells:
        return _Cells.from_rows(self.design, np.column_stack([self.X, self.response.y]))

    def solve_fixed_effects(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the generalised least squares coefficients and their covariance."""
        gram = self._residualise(parameters)[3]
        covariance = np.linalg.inv(gram[:-1, :-1])
        return covariance @ gram[:-1, -1], np.asarray(covariance, float)

    def _residualise(self, parameters: Floats) -> tuple[PenalisedSystem, Floats, Floats, Floats]:
        """Return the penalised system at `parameters`, followed by its `residualise` of the columns [X, y].

        The system and the residuals have one row per cell, and the Gram matrix is that of all rows.
        """
        factor, sigma, _ = self.unpack(parameters)
        cells = self._cells
        weights = cells.counts / sigma**2
        system = PenalisedSystem(cells.design, cells.design.values @ factor, weights)
        effects, residuals, gram = system.residualise(cells.means, weights)
        return system, effects, residuals, gram + cells.within_gram / sigma**2

    def evaluate(self, parameters: Floats) -> tuple[float, Floats]:
        (factor, sigma, _), (row_count, column_count) = self.unpack(parameters), self.X.shape
        system, effects, residuals, gram = self._residualise(parameters)
        covariance = np.linalg.inv(gram[:-1, :-1])
        residual_contrast = np.r_[-covariance @ gram[:-1, -1], 1]
        sum_of_squares = residual_contrast @ gram @ residual_contrast
        log_determinants = system.log_determinant + np.linalg.slogdet(gram[:-1, :-1])[1]
        # The derivative of log|XᵀV⁻¹X| + rᵀV⁻¹r in the Gram matrix.
        gram_gradient = np.outer(residual_contrast, residual_contrast)
        gram_gradient[:-1, :-1] += covariance
        loading_gradient = system.solve_loadings() - np.einsum(
            "nkm,nm->nk", (effects @ gram_gradient)[system.design.column_indices], residuals
        )
        factor_gradient = (system.design.values.T * self._cells.counts) @ loading_gradient / sigma**2
        # Euler's identity for scaling the factor and sigma together gives the derivative in log sigma.
        sigma_gradient = row_count - column_count - sum_of_squares - np.sum(factor_gradient * factor)
        return (
            float((log_determinants + sum_of_squares) / 2 + row_count * np.log(sigma)),
            np.r_[factor_gradient[self.design.factor_mask], sigma_gradient],
        )


@dataclass
class LaplaceCriterion(Criterion):
    """The objective is -loglik(û) + |û|² / 2 + log|H| / 2 at the conditional modes û, plus any ridge penalty."""

    prior_precision: Floats | float = 0.0  # of each fixed effect
    mode_tolerance: float = MODE_TOLERANCE
    warm_start: Floats | None = None

    def find_modes(self, parameters: Floats) -> ConditionalModes:
        """Return the random effects' conditional modes at `parameters`, warm-started from the previous call."""
        factor, dispersion, coef = self.unpack(parameters)
        loadings = self.design.values @ factor
        modes = find_conditional_modes(
            self.response,
            self.design,
            loadings,
            self.X @ coef,
            dispersion,
            start=self.warm_start,
            tolerance=self.mode_tolerance,
        )
        self.warm_start = modes.effects if np.isfinite(modes.penalised_loglik) else None
        return modes

    def evaluate(self, parameters: Floats) -> tuple[float, Floats]:
        (_, dispersion, coef), design = self.unpack(parameters), self.design
        modes = self.find_modes(parameters)
        system, rows, solved_loadings = modes.system, modes.derivatives, modes.system.solve_loadings()
        eta_variance = np.einsum("nk,nk->n", solved_loadings, system.loadings)
        # log|H| depends on the modes through the weights. One adjoint solve gives that dependence for all parameters.
        determinant_slope = rows.weight_slope * eta_variance / 2
        adjoint = system.solve(design.multiply_transposed(system.loadings, determinant_slope))
        adjoint_eta = design.multiply(system.loadings, adjoint)
        eta_gradient = determinant_slope - rows.score - rows.weight * adjoint_eta
        loading_gradient = (
            eta_gradient[:, None] * modes.effects[design.column_indices]
            + rows.score[:, None] * adjoint[design.column_indices]
            + rows.weight[:, None] * solved_loadings
        )
        dispersion_gradient = []
        if self.response.has_dispersion:
            eta = self.X @ coef + design.multiply(system.loadings, modes.effects)
            below, above = (
                np.sum(shifted.weight * eta_variance / 2 + shifted.score * adjoint_eta - shifted.loglik)
                for step in (-DISPERSION_STEP, DISPERSION_STEP)
                for shifted in [self.response.differentiate(eta, dispersion * np.exp(step))]
            )
            dispersion_gradient = [(above - below) / (2 * DISPERSION_STEP)]
        penalty_gradient = self.prior_precision * coef
        return (
            float((system.log_determinant + penalty_gradient @ coef) / 2 - modes.penalised_loglik),
            np.r_[
                (design.values.T @ loading_gradient)[design.factor_mask],
                dispersion_gradient,
                self.X.T @ eta_gradient + penalty_gradient,
            ],
        )
