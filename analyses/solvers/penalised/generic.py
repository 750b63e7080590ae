"""A ridge, lasso or elastic-net path for any likelihood, on one set of training rows.

It takes the steps of `block_newton.py`. Where their information matrix would cost more than it saves, an approximate
path takes those of `spectral.py` instead.
"""

import numpy as np

from fitbrief.analyses.solvers.basis import add_intercept, make_weak_ridge, unstandardise_coef
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.multinomial import SAMPLED_ROWS_PER_COEFFICIENT
from fitbrief.analyses.solvers.linalg import (
    GRAM_ERROR,
    Floats,
    Indices,
    find_independent_columns,
    standardise_columns,
)
from fitbrief.analyses.solvers.newton import maximise_likelihood, maximise_with_weak_ridge
from fitbrief.analyses.solvers.penalised.block_newton import (
    APPROXIMATE_TOLERANCE,
    RIDGE_SPAN,
    BlockNewtonSolver,
    compute_block_span,
    compute_mean_curvature,
)
from fitbrief.analyses.solvers.penalised.problem import (
    MAX_PENALTY_STEP,
    MIN_GRADIENT,
    PenalisedProblem,
    SparsePath,
    locate_penalties,
    refine_grid,
)
from fitbrief.analyses.solvers.penalised.quadratic import TINY, compute_group_norms
from fitbrief.analyses.solvers.penalised.spectral import SpectralSolver

# An approximate path uses no information matrix if one costs more than this many gradients.
MAX_INFORMATION_COST = 25
ELEMENT_COST = 200  # of an element of eta in a gradient, in floating-point operations
# Above this many rows per coefficient, another fold's path is a better start than extrapolation.
MIN_WARM_START_ROWS = 10
MAX_APPROXIMATE_STRIDE = 4.0  # between the penalties of an approximate path


class GenericProblem(PenalisedProblem):
    """`basis` holds the `free` intercept and unpenalised columns, and then Z.

    If `approximate`, fits end within a small fraction of a unit of log-likelihood from the minimum.
    """

    def __init__(
        self,
        X: Floats,
        likelihood: Likelihood,
        rows: Indices | None,
        unpenalised: Indices,
        approximate: bool = False,
    ) -> None:
        self.is_approximate = approximate
        self.likelihood, self.row_weights, self.n = likelihood, likelihood.sample_weight, likelihood.row_count
        Z, scaling = standardise_columns(X, rows, sample_weight=self.row_weights)
        kept = unpenalised[find_independent_columns(likelihood.compute_gram(Z[unpenalised]))[0]]
        self.columns = np.r_[kept, np.setdiff1d(np.flatnonzero(scaling.factor), unpenalised)]
        self.scaling, self.free = scaling[self.columns], len(kept) + likelihood.has_intercept
        self.basis = add_intercept(likelihood, Z[self.columns])
        free, self.Z = self.basis[: self.free], self.basis[self.free :]
        self.null, self.prior = maximise_likelihood(likelihood, free), np.zeros(self.free)
        if self.null.separated:
            self.null = maximise_with_weak_ridge(likelihood, free)
            self.prior = make_weak_ridge(likelihood, self.free) / likelihood.total_weight
        self.rotation, state = likelihood.rotation, self.null.state
        self.mean_curvature = compute_mean_curvature(likelihood, state)
        gradients = self.Z @ state.score.T @ self.rotation.T / likelihood.total_weight
        self.gradient = gradients[:, compute_group_norms(gradients.T).argmax()]
        self.max_gradient = float(compute_group_norms(gradients).max(initial=0))
        if self.max_gradient <= MIN_GRADIENT * self.mean_curvature:
            self.max_gradient = 0.0

    def fit_path(
        self, l1_ratio: float, penalties: Floats, warm_start: SparsePath | None = None
    ) -> SparsePath:
        basis, directions = self.basis, None
        is_first_order = self._prefers_first_order()
        if not l1_ratio and (is_first_order or len(self.Z) > self.n):
            # A ridge penalty is invariant under rotation, and as many principal components as rows suffice.
            directions = _find_principal_axes(self.likelihood.scale_rows(self.Z))
            basis, warm_start = np.vstack([basis[: self.free], directions.T @ self.Z]), None
        top = self.max_gradient / l1_ratio if l1_ratio else 2 * max(penalties.max(), self.max_gradient)
        stride = max(
            float(compute_block_span(self.likelihood.sample_size, len(basis))),
            MAX_PENALTY_STEP if l1_ratio else RIDGE_SPAN,
        )
        stride = MAX_APPROXIMATE_STRIDE if self.is_approximate else stride
        grid = refine_grid(top, penalties, stride) if self.max_gradient else np.array([top])
        solver: BlockNewtonSolver | SpectralSolver
        if is_first_order:
            solver = SpectralSolver(self.likelihood, basis, self.null.coef, self.prior)
            solver.run(l1_ratio, grid, APPROXIMATE_TOLERANCE)
        else:
            solver = BlockNewtonSolver(
                self.likelihood, basis, self.null, self.prior, l1_ratio, grid, self.is_approximate
            )
            solver.run(
                self._adapt_warm_start(warm_start, penalties, solver, l1_ratio) if warm_start else None
            )
        grid_indices = locate_penalties(grid, penalties)
        xs, nuisances = solver.xs[grid_indices] @ self.rotation, solver.nuisances[grid_indices]
        if directions is not None:
            xs = np.concatenate([xs[:, : self.free], directions @ xs[:, self.free :]], axis=1)
        intercepts, slopes = unstandardise_coef(self.likelihood, self.scaling, xs)
        used, others = slopes.any(axis=(0, 2)), self.likelihood.convert_nuisance(nuisances)
        return SparsePath(
            self.columns[used], slopes[:, used], intercepts, nuisances, others, solver.converged[grid_indices]
        )

    def _prefers_first_order(self) -> bool:
        """Return whether forming and inverting an information matrix costs over MAX_INFORMATION_COST gradients."""
        predictor_count = len(self.rotation)
        size = len(self.basis) * predictor_count
        information_cost = (min(self.n, SAMPLED_ROWS_PER_COEFFICIENT * size) + 2 * size) * size**2
        gradient_cost = self.n * (4 * size + ELEMENT_COST * predictor_count)
        is_costly = information_cost > MAX_INFORMATION_COST * gradient_cost
        return self.is_approximate and predictor_count > 1 and is_costly

    def _adapt_warm_start(
        self, path: SparsePath, penalties: Floats, solver: BlockNewtonSolver, l1_ratio: float
    ) -> tuple[Floats, Floats] | None:
        """Return `path`, another fold's at `penalties`, on the solver's grid; None if it is no good start."""
        basis = self.basis
        if not (solver.small or self.n > MIN_WARM_START_ROWS * solver.xs[0].size):
            return None
        if path.nuisance[0].size != self.null.state.nuisance.size:
            return None
        # Among aliased columns a lasso's choice depends on its start, which has seen this fold's test rows.
        if (
            l1_ratio == 1
            and len(basis)
            and len(find_independent_columns(basis @ basis.T / self.n)[0]) < len(basis)
        ):
            return None
        nearest = np.abs(np.log(solver.grid[:, None] / penalties + TINY)).argmin(axis=1)
        return self._standardise_path(path)[nearest], path.nuisance[nearest]

    def _standardise_path(self, path: SparsePath) -> Floats:
        """Return a path's coefficients in the solver's parametrisation."""
        slopes = (self.columns[:, None] == path.columns) @ path.coefficients
        xs = slopes / self.scaling.factor[:, None]
        if self.likelihood.has_intercept:
            xs = np.concatenate([(path.intercepts + self.scaling.centre @ slopes)[:, None], xs], axis=1)
        return np.asarray(xs @ np.linalg.inv(self.rotation))


def _find_principal_axes(Z: Floats) -> Floats:
    """Return an orthonormal basis, columns x axes, in which the columns of Z are uncorrelated."""
    if len(Z) <= Z.shape[1]:
        return np.linalg.eigh(Z @ Z.T).eigenvectors
    eigenvalues, eigenvectors = np.linalg.eigh(Z.T @ Z)
    kept = eigenvalues > GRAM_ERROR * len(Z) * eigenvalues[-1]
    return np.asarray(Z @ eigenvectors[:, kept] / np.sqrt(eigenvalues[kept]))
