"""Fitting of mixed models by BFGS on analytic gradients. lme4 is the test oracle.

No library suffices: statsmodels has no Laplace fit and no Satterthwaite degrees of freedom, and GPBoost has no REML
and no correlated slopes.
"""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.linalg import block_diag
from scipy.special import chdtri, logit

from fitbrief.analyses.solvers.linalg import Floats, compute_damped_cholesky, standardise_columns
from fitbrief.analyses.solvers.mixed.criteria import Criterion, LaplaceCriterion, REMLCriterion
from fitbrief.analyses.solvers.mixed.responses import MODE_TOLERANCE, Response
from fitbrief.analyses.solvers.mixed.structure import PenalisedSystem, RandomDesign, RandomTerm

# Both are gradients in preconditioned parameters, whose unit is about one standard error.
GRADIENT_TOLERANCE, MAX_CONVERGED_GRADIENT = 1e-5, 1e-2
DIFFERENCE_STEP = 1e-3  # in the same unit
# An approximate fit needs no Hessian. Its modes' error must stay below the gain of its last step.
APPROXIMATE_GRADIENT_TOLERANCE, APPROXIMATE_MODE_TOLERANCE = 3e-3, 1e-6
INITIAL_SD = 0.7  # of each standardised effect, and of the residuals
SINGULAR_TOLERANCE = 1e-3  # of a standardised effect's SD, relative to any residual SD
MAX_PROFILE_STEPS, PROFILE_START, MAX_LOGLIK_DROP = 100, 0.3, 1e12
PROFILE_LOGLIK_DROP = float(chdtri(1, 0.05)) / 2


@dataclass(frozen=True)
class VarianceComponents:
    """The covariance of each term's effects, in the covariates' units, and `Response.differentiate`'s dispersion."""

    factors: tuple[Floats, ...]  # a term's covariance is factor @ factor.T
    dispersion: float

    @property
    def covariances(self) -> list[Floats]:
        return [factor @ factor.T for factor in self.factors]


@dataclass(frozen=True)
class MixedFit:
    """A mixed model at its optimum. The criterion is in standardised units, and the properties in the original ones."""

    criterion: Criterion
    parameters: Floats
    preconditioner: Floats  # its columns are steps of about one standard error
    objective: float
    converged: bool
    coefficient_transform: Floats  # from standardised to original units, as are the next three
    intercept_shift: float
    outcome_scale: float
    effect_transforms: tuple[Floats, ...]

    def get_components(self, parameters: Floats) -> VarianceComponents:
        """Return each term's covariance factor and the dispersion at `parameters`, in the original units."""
        factor, dispersion, _ = self.criterion.unpack(parameters)
        blocks = zip(self.effect_transforms, self.criterion.design.term_slices, strict=True)
        return VarianceComponents(
            tuple(self.outcome_scale * transform @ factor[block, block] for transform, block in blocks),
            self.outcome_scale * dispersion,
        )

    @cached_property
    def components(self) -> VarianceComponents:
        return self.get_components(self.parameters)

    @property
    def singular_terms(self) -> list[bool]:
        """Whether each term has a variance of 0 or perfectly correlated effects."""
        factor, dispersion, _ = self.criterion.unpack(self.parameters)
        threshold = SINGULAR_TOLERANCE * (dispersion if isinstance(self.criterion, REMLCriterion) else 1)
        return [
            bool(np.linalg.svdvals(factor[block, block]).min() < threshold)
            for block in self.criterion.design.term_slices
        ]

    @cached_property
    def estimate(self) -> Floats:
        """The intercept, then the coefficients."""
        coef = (
            self.criterion.solve_fixed_effects(self.parameters)[0]
            if isinstance(self.criterion, REMLCriterion)
            else self.criterion.unpack(self.parameters)[2]
        )
        estimate = np.asarray(self.coefficient_transform @ coef)
        estimate[0] += self.intercept_shift
        return estimate

    def _differentiate(self, function: Callable[[Floats], Floats]) -> Floats:
        """Return central differences of `function` along each column of `preconditioner`, stacked on axis 0."""
        steps = DIFFERENCE_STEP * self.preconditioner.T
        differences = [function(self.parameters + step) - function(self.parameters - step) for step in steps]
        return np.array(differences) / (2 * DIFFERENCE_STEP)

    @cached_property
    def _covariance_root(self) -> Floats:
        """A square root of the inverse Hessian in preconditioned parameters, without its flat directions."""
        hessian = self._differentiate(lambda x: self.criterion.evaluate(x)[1]) @ self.preconditioner
        eigenvalues, eigenvectors = np.linalg.eigh((hessian + hessian.T) / 2)
        is_curved = eigenvalues > 1e-8
        scales = np.sqrt(eigenvalues[is_curved])
        return np.asarray(eigenvectors[:, is_curved] / scales)

    def _compute_reml_covariance(self, parameters: Floats) -> Floats:
        """Return the fixed effects' covariance at the variance `parameters`, in the original units."""
        assert isinstance(self.criterion, REMLCriterion)
        covariance = self.criterion.solve_fixed_effects(parameters)[1]
        return np.asarray(self.coefficient_transform @ covariance @ self.coefficient_transform.T)

    @cached_property
    def covariance(self) -> Floats:
        """The covariance of `estimate`: that of generalised least squares, or from the Hessian as in glmer."""
        if isinstance(self.criterion, REMLCriterion):
            return self._compute_reml_covariance(self.parameters)
        root = (self.preconditioner @ self._covariance_root)[self.criterion.variance_parameter_count :]
        root = self.coefficient_transform @ root
        return np.asarray(root @ root.T)

    def compute_covariance_perturbations(self) -> Floats:
        """Return the derivatives of a linear model's `covariance` along uncorrelated, unit-variance combinations of
        the variance parameters, with shape (combinations, coefficients, coefficients).
        """
        return np.tensordot(self._covariance_root.T, self._differentiate(self._compute_reml_covariance), 1)

    def compute_profile_interval(
        self, function: Callable[[VarianceComponents], float]
    ) -> tuple[float, float]:
        """Return the 95% profile likelihood interval of a smooth, nonnegative `function`; NaN for a bound that fails.

        Each bound is the extreme of `function` over the likelihood region (Neale and Miller, 1997), found by SLSQP.
        """
        cache: dict[bytes, tuple[float, Floats]] = {}

        def evaluate_slack(step: Floats) -> tuple[float, Floats]:
            """Return the constraint and its gradient. The logarithm keeps it well scaled far from the optimum."""
            if (key := step.tobytes()) not in cache:
                value, gradient = _evaluate_step(step, self.criterion, self.parameters, self.preconditioner)
                drop = 1 + np.clip(value - self.objective, -0.5, MAX_LOGLIK_DROP)
                cache[key] = np.log((1 + PROFILE_LOGLIK_DROP) / drop), -gradient / drop
            return cache[key]

        def evaluate_target(step: Floats) -> float:
            return function(self.get_components(self.parameters + self.preconditioner @ step))

        # A variance is stationary at 0, so the search starts beside the optimum, and away from 0.
        is_variance = np.arange(len(self.parameters)) < self.criterion.variance_parameter_count
        start = np.copysign(PROFILE_START, self.parameters) * is_variance
        scale = np.linalg.norm(scipy.optimize.approx_fprime(start, evaluate_target)) or 1.0

        def find_bound(sign: int) -> float:
            result = scipy.optimize.minimize(
                lambda step: sign * np.arcsinh(evaluate_target(step) / scale),
                start,
                method="SLSQP",
                constraints={
                    "type": "ineq",
                    "fun": lambda step: evaluate_slack(step)[0],
                    "jac": lambda step: evaluate_slack(step)[1],
                },
                options={"maxiter": MAX_PROFILE_STEPS, "ftol": 1e-7},
            )
            return evaluate_target(result.x) if result.success else np.nan

        with np.errstate(all="ignore"):
            return find_bound(1), find_bound(-1)


def _evaluate_step(
    step: Floats, criterion: Criterion, origin: Floats, preconditioner: Floats
) -> tuple[float, Floats]:
    """Return `criterion` at `origin` + `preconditioner` @ `step`, and its gradient in `step`.

    The value is infinite if the step overflows, so that a line search retreats.
    """
    try:
        value, gradient = criterion.evaluate(origin + preconditioner @ step)
    except np.linalg.LinAlgError, FloatingPointError:
        value = np.nan
    return (value, gradient @ preconditioner) if np.isfinite(value) else (np.inf, np.ones(len(step)))


def _standardise_design(X: Floats) -> tuple[Floats, Floats]:
    """Return [1, standardised `X`], and the matrix that maps its coefficients to those of [1, `X`]."""
    Z, scaling = standardise_columns(X)
    transform = np.diag(np.r_[1, scaling.factor])
    transform[0, 1:] = -scaling.centre * scaling.factor
    return np.column_stack([np.ones(len(X)), Z.T]), transform


def fit_mixed_model(
    X: Floats,
    response: Response,
    terms: Sequence[RandomTerm],
    *,
    prior_sd: float = np.inf,
    approximate: bool = False,
) -> MixedFit:
    """Fit a mixed model: by REML if `response` is Gaussian, and otherwise by Laplace's approximation.

    `X` has linearly independent columns and no intercept. `prior_sd` is that of a normal prior on each standardised
    coefficient of a Laplace fit, which keeps it finite under separation. If `approximate`, the fit ends within about
    a hundredth of a standard error, which suits point estimates only. A fit takes 10 to 40 evaluations of its
    criterion, each a few `PenalisedSystem`s.
    """
    X, coefficient_transform = _standardise_design(X)
    covariates, effect_transforms = zip(
        *(_standardise_design(term.covariates[:, 1:]) for term in terms), strict=True
    )
    design = RandomDesign([replace(term, covariates=z) for term, z in zip(terms, covariates, strict=True)])
    initial_factor = INITIAL_SD * np.eye(len(design.factor_mask))
    start = np.r_[initial_factor[design.factor_mask], [np.log(INITIAL_SD)] * response.has_dispersion]
    information = [term.cluster_count for term in terms for _ in range(term.width * (term.width + 1) // 2)]
    preconditioner = np.diag(np.r_[information, [len(X)] * response.has_dispersion] ** -0.5)
    criterion: Criterion
    shift, scale = 0.0, 1.0
    if response.family == "gaussian":
        centred = response.y - (shift := float(response.y.mean()))
        scale = float(np.std(centred - X @ np.linalg.lstsq(X, centred)[0])) or 1.0
        criterion = REMLCriterion(X, replace(response, y=centred / scale), design)
    else:
        prior_precision = np.r_[0, np.full(X.shape[1] - 1, prior_sd**-2)]
        mode_tolerance = APPROXIMATE_MODE_TOLERANCE if approximate else MODE_TOLERANCE
        criterion = LaplaceCriterion(X, response, design, prior_precision, mode_tolerance)
        mean = (response.y.sum() + 0.5) / (response.size.sum() + (response.family == "binomial"))
        intercept = logit(mean) if response.family == "binomial" else np.log(mean)
        weights = response.differentiate(np.full(len(X), intercept), INITIAL_SD).weight
        gram = PenalisedSystem(design, design.values @ initial_factor, weights).residualise(X, weights)[2]
        cholesky = compute_damped_cholesky(gram + np.diag(prior_precision))
        start = np.r_[start, intercept, np.zeros(X.shape[1] - 1)]
        preconditioner = block_diag(preconditioner, np.linalg.inv(cholesky).T)

    with np.errstate(all="ignore"):
        result = scipy.optimize.minimize(
            _evaluate_step,
            np.zeros(len(start)),
            (criterion, start, preconditioner),
            jac=True,
            method="BFGS",
            tol=APPROXIMATE_GRADIENT_TOLERANCE if approximate else GRADIENT_TOLERANCE,
        )
    return MixedFit(
        criterion,
        start + preconditioner @ result.x,
        preconditioner,
        float(result.fun),
        bool(np.abs(result.jac).max() < MAX_CONVERGED_GRADIENT),
        scale * coefficient_transform,
        shift,
        scale,
        effect_transforms,
    )
