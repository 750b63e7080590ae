"""A mixed model's variance components and cluster effects, and what knowing the cluster adds to prediction."""

from collections.abc import Callable, Iterator
from copy import replace
from functools import partial

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtri

from fitbrief.analyses.core.random_factors import RandomFactor, index_combinations
from fitbrief.analyses.core.records import (
    Array,
    Estimate,
    Finding,
    Floats,
    Real,
    Record,
    Result,
    caution,
    make_even_indices,
    note,
)
from fitbrief.analyses.core.splits import FOLD_COUNT
from fitbrief.analyses.design.design_spec import DesignSpec, Feature
from fitbrief.analyses.kinds.count.fitter import OVERDISPERSION_THRESHOLD
from fitbrief.analyses.kinds.mixed import MixedFitter
from fitbrief.analyses.model.random_effects import marginalise_eta
from fitbrief.analyses.procedures.mixed import MixedModel, MixedProblem, find_modes, make_random_terms
from fitbrief.analyses.solvers.mixed.fitting import VarianceComponents, fit_mixed_model
from fitbrief.analyses.solvers.mixed.responses import Family, estimate_cluster_effects
from fitbrief.analyses.solvers.mixed.structure import RandomDesign, RandomTerm
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.paired_comparison import compare_predictions
from fitbrief.analyses.validation.prediction_set import PredictionSet

MAX_PLOTTED_CLUSTERS = 60
EFFECT_RESOLUTION = 0.05  # in SDs of the effect: a stored value must not reveal one person's mean
FEW_CLUSTERS = 10
ZERO_TOLERANCE = 1e-5  # of a variance's upper limit; the optimiser stops just short of 0


class RandomEffect(Record):
    """A random intercept or slope. The arrays describe clusters at evenly spaced ranks, in ascending order."""

    feature: Feature | None  # None for the intercept
    sd: Estimate
    correlation: Real | None  # with the intercept
    modes: Array
    half_widths: Array  # of their 95% intervals


class FactorSummary(Record):
    factor: RandomFactor
    cluster_count: int
    is_singular: bool
    variance_fraction: Real  # of the variance that the fixed effects leave
    effects: list[RandomEffect]


class Mixed(Result):
    family: Family
    factors: list[FactorSummary]
    residual_sd: Estimate | None  # of a linear model
    icc: Estimate  # all factors' fraction of the variance that the fixed effects leave
    known_cluster_metrics: dict[str, Estimate]
    known_cluster_gain: Estimate  # skill score relative to the predictions for a new cluster


def analyse_mixed_model(evidence: Evidence) -> Mixed | None:
    """Return the random effects of the final model, or None if it has none."""
    if not isinstance(fitter := evidence.fitter, MixedFitter):
        return None
    problem = fitter.make_training_problem(evidence.training_set)
    fit, design = problem.fit, RandomDesign(problem.terms)

    def estimate_profile(function: Callable[[VarianceComponents], float], power: float = 1) -> Estimate:
        value, (low, high) = function(fit.components), fit.compute_profile_interval(function)
        value, low = (0.0 if x < ZERO_TOLERANCE * high else x for x in (value, low))
        return Estimate(value=value**power, low=low**power, high=high**power)

    modes = find_modes(
        problem.response, design, fit.components, problem.estimate[0] + problem.X @ problem.estimate[1:]
    )
    cluster_effects = estimate_cluster_effects(design, modes, block_diag(*fit.components.factors))
    compute_fractions = _make_fraction_function(problem)

    def summarise_effect(k: int, j: int) -> RandomEffect:
        sd = estimate_profile(lambda components: components.covariances[k][j, j], 0.5)
        covariance, (effects, sds) = fit.components.covariances[k], cluster_effects[k]
        plotted = np.argsort(effects[:, j])[make_even_indices(len(effects), MAX_PLOTTED_CLUSTERS)]
        step = float(f"{EFFECT_RESOLUTION * sd.value:.1g}")
        rounded = np.array([effects[plotted, j], ndtri(0.975) * sds[plotted, j]])
        rounded = np.round(rounded / step) * step if step else 0 * rounded
        scale = np.sqrt(covariance[0, 0]) * sd.value
        return RandomEffect(
            feature=problem.features[problem.slope_columns[k][j - 1]] if j else None,
            sd=sd,
            correlation=float(np.clip(covariance[0, j] / scale, -1, 1)) if j and scale else None,
            modes=rounded[0],
            half_widths=rounded[1],
        )

    factors = [
        FactorSummary(
            factor=factor,
            cluster_count=term.cluster_count,
            is_singular=fit.singular_terms[k],
            variance_fraction=compute_fractions(fit.components)[k].round(7),
            effects=[summarise_effect(k, j) for j in range(term.width)],
        )
        for k, (factor, term) in enumerate(zip(problem.factors, problem.terms, strict=True))
    ]
    known_cluster_predictions = predict_known_clusters(evidence, fitter)
    gain = compare_predictions(evidence.kind, known_cluster_predictions, evidence.scored).gain
    assert gain
    is_linear = problem.response.family == "gaussian"
    return Mixed(
        findings=(*_report_factors(factors), *_report_overdispersion(problem)),
        family=problem.response.family,
        factors=factors,
        residual_sd=estimate_profile(lambda components: components.dispersion**2, 0.5) if is_linear else None,
        icc=estimate_profile(lambda components: float(compute_fractions(components).sum())),
        known_cluster_metrics=evidence.evaluator.compute_metrics(known_cluster_predictions),
        known_cluster_gain=gain,
    )


def _make_fraction_function(problem: MixedProblem) -> Callable[[VarianceComponents], Floats]:
    """Return a function for each factor's fraction of the unexplained variance on the link scale.

    A slope's variance is averaged over the rows (Johnson, 2014). The residual variance of a logit or log link is
    that of Nakagawa and others (2017): π²/3, or the lognormal approximation at the mean count.
    """
    moments = [term.covariates.T @ term.covariates / len(term.covariates) for term in problem.terms]
    family, mean = problem.response.family, problem.response.y.mean()

    def compute_fractions(components: VarianceComponents) -> Floats:
        variances = np.array(list(map(np.vdot, components.covariances, moments, strict=True)))
        residual_variance = components.dispersion**2
        if family == "binomial":
            residual_variance = np.pi**2 / 3
        elif family != "gaussian":
            residual_variance = np.log1p(1 / mean + residual_variance * (family == "negative_binomial"))
        return np.asarray(variances / (variances.sum() + residual_variance))

    return compute_fractions


def predict_known_clusters(evidence: Evidence, fitter: MixedFitter) -> PredictionSet:
    """Return out-of-fold predictions that also use the other rows of each row's clusters.

    A test cluster's rows are dealt into FOLD_COUNT parts. Each part is predicted by the fold's model, averaged over
    the random effects' distribution given all rows outside that part.
    """
    data, cv_result = evidence.data, evidence.validated[evidence.recommended]
    response, rng = fitter.make_response(data.y), np.random.default_rng(evidence.settings.analysis.seed)
    # Rows are dealt in turn within the finest clusters, so that each has rows in other parts.
    factors = evidence.settings.random_factors
    assert data.role_table
    finest = max((f.get_cluster_indices(data.role_table, data.row_indices) for f in factors), key=np.max)
    order = np.lexsort((rng.random(len(data)), index_combinations([data.groups, finest])))
    parts = np.argsort(order) % FOLD_COUNT

    def predict_fold(model: MixedModel, test_indices: np.ndarray) -> Floats:
        formula = model.formula
        covariates = [
            DesignSpec(formula.inputs, features).encode(data.table) for features in model.slope_features
        ]
        design = RandomDesign(make_random_terms(factors, covariates, data, data.row_indices))
        find_part_modes = partial(
            find_modes, response, design, model.components, formula.without_exposure.predict_eta(data.table)
        )
        eta, variance = formula.predict_eta(data.table), np.zeros(len(data))
        for part in np.unique(parts[test_indices]):
            rows, row_weights = test_indices[parts[test_indices] == part], np.ones(len(data))
            row_weights[rows] = 0
            modes = find_part_modes(row_weights)
            eta[rows] += design.multiply(modes.system.loadings, modes.effects)[rows]
            variance[rows] = np.vecdot(modes.system.solve_loadings(), modes.system.loadings)[rows]
        return formula.invert(marginalise_eta(eta[test_indices], variance[test_indices], formula.link))

    test_sets = [test_indices for _, test_indices in evidence.cv_splits.splits]
    fold_predictions = list(map(predict_fold, cv_result.models, test_sets, strict=True))
    return replace(cv_result.scored, predicted=evidence.cv_splits.collect_predictions(fold_predictions))


def _report_factors(factors: list[FactorSummary]) -> Iterator[Finding]:
    """Yield a caution for each singular random factor, and a note if any has fewer than `FEW_CLUSTERS` clusters."""
    for summary in factors:
        name = summary.factor.name
        if summary.is_singular:
            yield caution("singular_fit", column=name, has_slopes=len(summary.effects) > 1)
    if (cluster_count := min(summary.cluster_count for summary in factors)) < FEW_CLUSTERS:
        yield note("few_clusters", count=cluster_count)


def _report_overdispersion(problem: MixedProblem) -> Iterator[Finding]:
    """Yield a caution if a random effect for each row clearly improves a model of events out of trials."""
    response, row_count = problem.response, len(problem.X)
    if response.family != "binomial" or response.size.max() == 1 or problem.separated:
        return
    terms = [*problem.terms, RandomTerm(np.arange(row_count), np.ones((row_count, 1)))]
    if max(term.cluster_count for term in problem.terms) < row_count:
        extended_fit = fit_mixed_model(problem.X[:, problem.estimable_columns], response, terms)
        if problem.fit.objective - extended_fit.objective > OVERDISPERSION_THRESHOLD:
            yield caution("overdispersed_trials")
