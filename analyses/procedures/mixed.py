"""A mixed model's design on rows of a dataset, its fit, and its coefficient covariance."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.random_factors import RandomFactor, index_combinations, is_nested
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.inference.coefficient_inference import CoefficientCovariance
from fitbrief.analyses.inference.mixed_df import BetweenWithinDF, SatterthwaiteDF
from fitbrief.analyses.model.random_effects import RandomEffects
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.solvers.linalg import find_independent_columns, standardise_columns
from fitbrief.analyses.solvers.mixed.fitting import MixedFit, VarianceComponents, fit_mixed_model
from fitbrief.analyses.solvers.mixed.responses import ConditionalModes, Response, find_conditional_modes
from fitbrief.analyses.solvers.mixed.structure import RandomDesign, RandomTerm

SEPARATION_PRIOR_SD = 2.5  # of a standardised coefficient: the scale of Gelman and others (2008)


@dataclass(frozen=True)
class MixedModel(FormulaModel):
    """A formula of fixed effects, with the variance components that predictions for a known cluster need."""

    components: VarianceComponents = field(kw_only=True)
    slope_features: tuple[tuple[Feature, ...], ...] = field(kw_only=True)  # of each grouping factor


def make_random_terms(
    factors: Sequence[RandomFactor], covariates: Sequence[Floats], data: Dataset, row_indices: Indices
) -> list[RandomTerm]:
    """Return each factor's term on `row_indices`, with an intercept and its slope `covariates`.

    If sorted `row_indices` repeat, as in a bootstrap sample, each copy of a resampled group has its own clusters.
    """
    assert data.role_table
    copy_indices = np.arange(len(row_indices)) - row_indices.searchsorted(row_indices)
    terms = []
    for factor, slopes in zip(factors, covariates, strict=True):
        clusters = factor.get_cluster_indices(data.role_table, row_indices)
        if copy_indices.any() and is_nested(clusters, data.groups[row_indices]):
            clusters = index_combinations([clusters, copy_indices])
        terms.append(RandomTerm(clusters, np.column_stack([np.ones(len(clusters)), slopes])))
    return terms


def find_modes(
    response: Response,
    design: RandomDesign,
    components: VarianceComponents,
    fixed_eta: Floats,
    row_weights: Floats | float = 1.0,
) -> ConditionalModes:
    """Return the conditional modes of the random effects at fitted `components`."""
    loadings = design.values @ block_diag(*components.factors)
    return find_conditional_modes(
        response, design, loadings, fixed_eta, components.dispersion, row_weights=row_weights
    )


@dataclass(frozen=True)
class MixedProblem:
    """The mixed model of `response` on `X`, the design matrix of `features` at `row_indices` of `data`."""

    factors: tuple[RandomFactor, ...]
    features: tuple[Feature, ...]
    X: Floats
    response: Response
    data: Dataset
    row_indices: Indices
    separated: bool = False
    is_approximate: bool = False  # see `fit_mixed_model`

    @cached_property
    def estimable_columns(self) -> Indices:
        """The columns of `X` that are not aliased with earlier ones."""
        Z = standardise_columns(self.X)[0]
        return find_independent_columns(Z @ Z.T / len(self.X))[0]

    @cached_property
    def slope_columns(self) -> list[list[int]]:
        """For each factor, the columns of `X` with a random slope: a number's linear part, or a factor's levels."""
        linear_columns = [
            j
            for j in self.estimable_columns.tolist()
            if not any(
                part.is_nonlinear or part.spike or part.shape == "blank" for part in self.features[j].parts
            )
        ]
        return [
            [j for j in linear_columns if self.features[j].term in factor.slopes] for factor in self.factors
        ]

    @cached_property
    def terms(self) -> list[RandomTerm]:
        covariates = [self.X[:, columns] for columns in self.slope_columns]
        return make_random_terms(self.factors, covariates, self.data, self.row_indices)

    @cached_property
    def fit(self) -> MixedFit:
        """The mixed model fitted to the estimable columns, with a weak normal prior under separation."""
        prior_sd = SEPARATION_PRIOR_SD if self.separated else np.inf
        return fit_mixed_model(
            self.X[:, self.estimable_columns],
            self.response,
            self.terms,
            prior_sd=prior_sd,
            approximate=self.is_approximate,
        )

    @cached_property
    def _expansion(self) -> Floats:
        """The matrix that maps the fit's parameters to the intercept and all columns of `X`."""
        return np.eye(self.X.shape[1] + 1)[:, np.r_[0, self.estimable_columns + 1]]

    @property
    def estimate(self) -> Floats:
        """The intercept and a coefficient for each column of `X`, which is 0 if it is aliased."""
        return np.asarray(self._expansion @ self.fit.estimate)

    def compute_coefficient_covariance(self) -> CoefficientCovariance:
        """Return the estimates with their covariance, and degrees of freedom that depend on the contrast."""
        expansion = self._expansion
        covariance = expansion @ self.fit.covariance @ expansion.T
        contrast_df = (
            SatterthwaiteDF(covariance, expansion @ self.fit.compute_covariance_perturbations() @ expansion.T)
            if self.response.family == "gaussian"
            else BetweenWithinDF.from_design(self.X * expansion[1:].any(axis=1), self.terms)
        )
        min_df = min(contrast_df(contrast[None]) for contrast in expansion.T)
        return CoefficientCovariance(
            "mixed", covariance, min_df, self.estimate, self.fit.converged, contrast_df=contrast_df
        )

    def sum_random_effects(self) -> RandomEffects:
        """Return the covariance of the sum of all factors' effects."""
        columns = sorted({j for factor_columns in self.slope_columns for j in factor_columns})
        total = np.zeros((len(columns) + 1, len(columns) + 1))
        for factor_columns, covariance in zip(
            self.slope_columns, self.fit.components.covariances, strict=True
        ):
            indices = [0, *(columns.index(j) + 1 for j in factor_columns)]
            total[np.ix_(indices, indices)] += covariance
        return RandomEffects(tuple(self.features[j] for j in columns), tuple(map(tuple, total.tolist())))
