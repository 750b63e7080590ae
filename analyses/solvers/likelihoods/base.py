"""The interface between solvers and likelihoods.

A likelihood is a function of the linear predictors `eta` (predictors x rows) and of nuisance parameters (theta,
cutpoints), which are profiled out. Leading axes of `eta` hold several models. As in every solver, Z is
columns x rows. Coefficients are columns x predictors, and matrices over them follow their `ravel()`.

`sample_weight` holds positive frequency weights: a row of weight k is equivalent to k identical rows. Every
log-likelihood, score and curvature includes the weights, unless its docstring says otherwise.
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from fitbrief.analyses.solvers.linalg import Floats, Indices, check_sample_weight, compute_weighted_gram

# As in glmnet, the lower limit of a test row's probability, so that a level unseen in training has a finite loss.
MIN_PROBABILITY = 1e-5
# The lower limit of a row's working weight in IRLS, whose working response divides by it.
MIN_CURVATURE = 1e-5
# Log odds are capped here, where a probability is negligible but its products are not yet slow subnormal numbers.
MAX_LOG_ODDS = 60.0
# With fewer rows or events per coefficient (Vittinghoff and McCulloch, 2007), fits separate and are slow.
MIN_ROWS_PER_COEFFICIENT, MIN_TERM_LIMIT = 5, 3
# The limit for linear and logistic searches. Nearer to saturation, every information criterion falls without bound.
MIN_ROWS_PER_TERM = 3


class LikelihoodState:
    """A likelihood evaluated at `eta`. The methods assume independent rows; subclasses override them otherwise."""

    eta: Floats
    loglik: Any  # one per model; minus infinity where it cannot be computed
    score: Floats  # the derivative in eta, of the same shape
    nuisance: Floats  # in the solvers' parametrisation
    nuisance_gain: Any = 0.0  # the predicted gain of a Newton step in the nuisance parameters alone

    def __init__(self, eta: Floats) -> None:
        self.eta, self.nuisance = eta, eta[..., 0, :0]

    @property
    def reported_nuisance(self) -> Floats:
        """The nuisance parameters in the parametrisation that a model stores."""
        return self.nuisance

    @cached_property
    def curvature(self) -> Floats:
        """Minus the second derivative in each element of eta."""
        raise NotImplementedError

    def compute_nuisance_step(self, eta_step: Floats) -> Floats:
        """Return the nuisance parameters' part of the joint Newton step that changes eta by `eta_step`."""
        return np.zeros(self.nuisance.shape)

    def multiply_information(self, Z: Floats) -> Floats:
        """Return the information in eta times each column of Z: columns x predictors x predictors x rows."""
        return (Z * self.curvature)[:, None, None]

    def compute_information(self, Z: Floats) -> Floats:
        """Return the observed information (minus the Hessian) in the coefficients of Z."""
        return compute_weighted_gram(Z, self.curvature[..., 0, :])

    def estimate_information(self, Z: Floats) -> Floats:
        """Return an approximation of `compute_information` that is accurate enough for a search direction."""
        return self.compute_information(Z)

    def compute_expected_information(self, Z: Floats) -> Floats:
        """Return the information from which standard errors are computed."""
        return self.compute_information(Z)

    def compute_row_scores(self, Z: Floats) -> Floats:
        """Return each row's contribution to the profile score of the coefficients: coefficients x rows."""
        return (Z[:, None] * self.score).reshape(-1, Z.shape[1])


class Likelihood(ABC):
    """A log-likelihood bound to an outcome `y` and its `sample_weight`, which is None for equal weights."""

    name: ClassVar[str]
    has_intercept: ClassVar[bool] = True  # false where cutpoints or a baseline hazard absorb it
    has_coupled_rows: ClassVar[bool] = False  # true where a row's loss depends on other rows
    is_least_squares: ClassVar[bool] = False  # so that searches update exactly, and best subsets exist
    is_categorical: ClassVar[bool] = False  # so that a perfect fit has a log-likelihood of zero
    supports_float32: ClassVar[bool] = False  # whether `evaluate` computes in the precision of eta
    penalty_count: ClassVar[int] = 25  # the length of a tuning grid; larger where a specialised solver exists
    predictor_count = 1
    nuisance_df = 0
    y: Any

    def __init__(self, y: ArrayLike, *, sample_weight: ArrayLike | None = None) -> None:
        self.y = np.asarray(y)
        self.row_count = len(self.y)
        self.sample_weight = check_sample_weight(sample_weight, self.row_count)
        self.total_weight = float(self.row_count if self.sample_weight is None else self.sample_weight.sum())

    @abstractmethod
    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        """Return the state at `eta`. The nuisance parameters are maximised out, or else start from `nuisance`."""

    @abstractmethod
    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return the weighted sum of the `test` rows' tuning loss, for each of several models fitted on `train`.

        `eta` is models x predictors x the test rows, followed by the training rows if `has_coupled_rows`.
        `nuisance` holds each model's `reported_nuisance`.
        """

    def __getitem__(self, rows: Indices) -> Self:
        """Return the likelihood of `rows`, which may repeat, with their weights."""
        return type(self)(self.y[rows], sample_weight=self.get_weights(rows))

    def get_weights(self, rows: Indices | None) -> Floats | None:
        """Return the weights of `rows` (None for all rows), or None if the likelihood is unweighted."""
        return self.sample_weight if self.sample_weight is None or rows is None else self.sample_weight[rows]

    def apply_weights(self, values: Floats, rows: Indices | None = None) -> Floats:
        """Return `values` (last axis: `rows`, or all rows) times the weights; `values` itself if unweighted."""
        weights = self.get_weights(rows)
        return values if weights is None else values * weights

    def sum_rows(self, values: Floats, rows: Indices | None = None) -> Any:
        """Return the weighted sum of `values` over their last axis: `rows`, or all rows."""
        weights = self.get_weights(rows)
        return values.sum(axis=-1) if weights is None else values @ weights

    def average_rows(self, values: Floats) -> Any:
        """Return the weighted mean of `values` over their last axis."""
        return self.sum_rows(values) / self.total_weight

    def compute_variance(self, values: Floats) -> float:
        """Return the weighted variance of one value per row, with the total weight as divisor."""
        return float(self.average_rows((values - self.average_rows(values)) ** 2))

    def scale_rows(self, values: Floats) -> Floats:
        """Return `values` times sqrt(weight / mean weight), so that plain mean products are weighted ones."""
        if self.sample_weight is None:
            return values
        return np.asarray(values * np.sqrt(self.sample_weight * (self.row_count / self.total_weight)))

    def compute_gram(self, Z: Floats) -> Floats:
        """Return the weighted mean products of the columns of Z."""
        scaled = self.scale_rows(Z)
        return np.asarray(scaled @ scaled.T / self.row_count)

    def count_observations(self, rows: Indices) -> float:
        """Return the divisor of `compute_test_loss`: the total weight of `rows`."""
        return float(self.sum_rows(np.ones(len(rows)), rows))

    def convert_nuisance(self, nuisance: Floats) -> Floats:
        """Return `LikelihoodState.reported_nuisance` for the solvers' `nuisance` parameters."""
        return nuisance

    def has_costly_information(self, column_count: int) -> bool:
        """Return whether an exact information matrix of `column_count` columns costs as much as many gradients."""
        return False

    def is_separated_by(self, eta: Floats) -> bool:
        """Return whether `eta` proves complete separation, so that the supremum of the log-likelihood is 0."""
        return False

    @property
    def sample_size(self) -> float:
        """The sample size in BIC."""
        return self.total_weight

    @property
    def max_term_count(self) -> int:
        """The default limit on the terms of a subset search."""
        return max(int(self.sample_size // (MIN_ROWS_PER_COEFFICIENT * self.predictor_count)), MIN_TERM_LIMIT)

    @property
    def initial_intercepts(self) -> Floats:
        """The null model's intercepts, or an approximation, one per predictor."""
        return np.zeros(self.predictor_count)

    @cached_property
    def rotation(self) -> Floats:
        """Coefficients are b @ rotation, for the b whose norm a penalty measures."""
        return np.eye(self.predictor_count)

    @cached_property
    def null(self) -> LikelihoodState:
        """The state of the model without columns."""
        return self.evaluate(np.repeat(self.initial_intercepts[:, None], self.row_count, axis=1))

    @property
    def null_residual(self) -> Floats:
        """One value per row, whose product with a column is that column's score in the null model."""
        return np.asarray(self.null.score[0])

    @property
    def outcome_scale(self) -> float:
        """The divisor of y that makes an elastic net's mixture independent of y's units."""
        return 1.0

    def evaluate_predictor(self, linear_predictor: ArrayLike) -> LikelihoodState:
        """Return the state at a fitted model's `linear_predictor`: rows, or rows x predictors."""
        shape = self.row_count, self.predictor_count
        return self.evaluate(np.asarray(linear_predictor, dtype=float).reshape(shape).T)

    def check_design(self, X: ArrayLike) -> Floats:
        """Return X as a float array of rows x columns, or raise ValueError."""
        X = np.asarray(X, dtype=float)
        if X.ndim != 2 or len(X) != self.row_count:
            raise ValueError(f"X must be rows x columns, with y's {self.row_count} rows, got shape {X.shape}")
        return X

    @staticmethod
    def compute_mean(eta: Floats) -> Floats:
        """Return the inverse link of `eta`, where that needs no nuisance parameter."""
        raise NotImplementedError

    def compute_r2(self, loglik_gain: Floats, loglik: float) -> Floats:
        """Return the R² of `loglik_gain` over a model with `loglik`: McFadden's if categorical, else Cox-Snell."""
        if self.is_categorical:
            return loglik_gain / -loglik
        return 1 - np.exp(-2 * loglik_gain / self.total_weight)

    def compute_residual_df(self, parameter_count: int) -> float:
        """Return the degrees of freedom of t and F statistics; infinite where no dispersion is estimated."""
        return np.inf

    def compute_p_value(self, loglik_gain: float, df: int, parameter_count: int) -> float:
        """Return the likelihood-ratio test of `df` of the larger model's `parameter_count` parameters."""
        return float(chdtrc(df, 2 * loglik_gain))


class RowLikelihood(Likelihood):
    """A sum over independent rows with one linear predictor, which IRLS can fit. Here `eta` is one value per row."""

    link: ClassVar[Literal["identity", "logit", "log", "cutpoints"]]
    has_dispersion: ClassVar[bool] = False  # whether the variance has a scale parameter to estimate

    @abstractmethod
    def compute_unit_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return each row's unweighted score, and its unweighted working weight, which is positive."""

    @abstractmethod
    def compute_unit_deviance(self, eta: Floats) -> Floats:
        """Return each row's unweighted deviance."""

    def compute_derivatives(self, eta: Floats) -> tuple[Floats, Floats]:
        """Return `compute_unit_derivatives` times the sample weights."""
        score, curvature = self.compute_unit_derivatives(eta)
        return self.apply_weights(score), self.apply_weights(curvature)

    def compute_deviance(self, eta: Floats) -> float:
        """Return the weighted sum of the rows' deviances."""
        return float(self.sum_rows(self.compute_unit_deviance(eta)))

    def evaluate(self, eta: Floats, nuisance: Floats | None = None) -> LikelihoodState:
        """Return the state whose log-likelihood is minus half the deviance."""
        state = LikelihoodState(eta)
        state.score, state.curvature = self.compute_derivatives(eta)
        state.loglik = -self.sum_rows(self.compute_unit_deviance(eta))[..., 0] / 2
        return state

    def compute_test_loss(self, eta: Floats, nuisance: Floats, train: Indices, test: Indices) -> Floats:
        """Return half the deviance."""
        return np.asarray(self.sum_rows(self[test].compute_unit_deviance(eta[:, 0]), test) / 2)

    @property
    def is_constant(self) -> bool:
        """Whether all rows have the same outcome."""
        return bool((self.y == self.y[0]).all())

    def estimate_dispersion(self, eta: Floats, slope_count: int) -> float:
        """Return Pearson's dispersion estimate, kept above the rounding error that an exact fit leaves."""
        if not self.has_dispersion:
            return 1.0
        score, curvature = self.compute_unit_derivatives(eta)
        residual_df = max(self.total_weight - slope_count - 1, self.total_weight / 4)
        rounding_error = 1e-8 * self.average_rows(curvature) * self.compute_variance(eta)
        return float(max(self.sum_rows(score**2 / curvature) / residual_df, rounding_error, 1e-200))


def check_vector(y: ArrayLike) -> Floats:
    """Return `y` as a float vector of finite values, or raise ValueError."""
    y = np.asarray(y, dtype=float)
    if y.ndim != 1 or not y.size:
        raise ValueError(f"y must have one value per row, got shape {y.shape}")
    if not np.isfinite(y).all():
        raise ValueError("y holds missing or infinite values")
    return y


def check_levels(y: ArrayLike, levels: int | None) -> tuple[Indices, int]:
    """Return `y` as integer codes from 0, and the number of levels, or raise ValueError."""
    y = check_vector(y)
    if not ((y >= 0) & (y == np.floor(y))).all():
        raise ValueError("y must give each row's level as a whole number, counted from 0")
    levels = int(y.max()) + 1 if levels is None else levels
    if levels < 2 or y.max() >= levels:
        raise ValueError(f"levels must be at least 2 and above y's maximum of {y.max():g}, got {levels}")
    return y.astype(np.intp), levels
