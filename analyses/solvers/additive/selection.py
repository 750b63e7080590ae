"""Additive model selection: a linear lasso, a search for nonlinear terms and interactions, and a penalised refit."""

import math
from collections.abc import Collection, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.splits import Split
from fitbrief.analyses.core.weighted import select_weights
from fitbrief.analyses.design.design_spec import BasisFunction, Product, TransformedColumns
from fitbrief.analyses.solvers.additive.basis_functions import (
    is_indicator,
    is_linear,
    is_nonlinear,
    make_candidates,
)
from fitbrief.analyses.solvers.additive.fitting import (
    Fit,
    compute_min_ridge,
    compute_ridge,
    fit_from_predictor,
    fit_null_model,
    fit_penalised,
    standardise_features,
    tune_lasso,
)
from fitbrief.analyses.solvers.additive.score_screening import ScoreScreener, sample_row_indices
from fitbrief.analyses.solvers.additive.search import MAX_ROUNDS, FeatureSearch
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood

# A larger table is subsampled for the feature search; to twice this if events are rarer than about this fraction.
MAX_SEARCH_ROWS, RARE_EVENT_RATE = 10_000, 0.15
MAX_FIT_CELLS = 2**24  # the final fit is subsampled to this many design matrix elements
SELECTED_LASSO_FRACTION = 0.25  # for a feature that the search has selected
MIN_CHI_SQUARED = 0.5  # in chi-squared: a coefficient shrunk to less only lengthens the formula
DUPLICATE_R_SQUARED, MAX_COMPARED_ROWS = 0.9999, 1000  # for detecting duplicate features
DF_PER_NONLINEAR_TERM = 3.5  # its coefficient, and the choice of its column and knot
# From this many rows, the link is chosen after this many rounds of the search under each, not at the end.
MIN_ROWS_FOR_EARLY_LINK, EARLY_LINK_ROUNDS = 2000, 3
LINK_PENALTY = 2.0
LINK_SE_MARGIN = 1.0  # the standard errors by which another link must win


@dataclass(frozen=True)
class SearchResult:
    """What a search selected, from which a search on similar rows can start."""

    link: str = ""
    features: tuple[Product, ...] = ()
    linear_penalty: float = 0.0  # the linear lasso's tuned penalty, over the square root of the sample size


@dataclass(frozen=True)
class AdditiveFit:
    likelihood: RowLikelihood
    products: tuple[Product, ...]
    slopes: Floats
    intercept: float
    eta: Floats  # of the rows that it was fitted on
    search_result: SearchResult = SearchResult()


@dataclass(frozen=True)
class SearchProblem:
    """The inputs of a search that do not depend on the outcome.

    `splits` tune the lasso, and keep subjects whole. `groups` gives each row's subject, as a code from 0. Copies of
    a row, as in a bootstrap sample, are one subject: taken as independent, they pass for curves. Of a wide table,
    `screened` has the columns that all the rows would pick, and then those that each split's training rows would.
    """

    columns: TransformedColumns
    splits: Sequence[Split]
    groups: Indices | None = None
    forced: Sequence[Product] = ()
    transform: str = "auto"
    screened: Sequence[Collection[str]] = ()


class SearchSpace:
    """The candidate features of `problem` on at most `max_rows` uniformly sampled rows, which keep their weights."""

    def __init__(self, problem: SearchProblem, sample_weight: Floats | None, max_rows: int) -> None:
        self.row_indices = rows = sample_row_indices(problem.columns.row_count, max_rows)
        sample_weight = select_weights(sample_weight, rows)
        self.subjects = None if problem.groups is None else problem.groups[rows]
        self.columns = problem.columns.select_rows(rows)
        splits = [
            (np.flatnonzero(np.isin(rows, a)), np.flatnonzero(np.isin(rows, b))) for a, b in problem.splits
        ]
        self.splits = [split for split in splits if len(split[0]) and len(split[1])]
        linear_parts, parts = make_candidates(self.columns, problem.transform, sample_weight)
        screened_columns, *tuned = problem.screened or [self.columns.inputs] * (len(self.splits) + 1)
        self.scanner = ScoreScreener(
            self.columns, [part for part in parts if part.input in screened_columns], sample_weight
        )
        # A linear term is centred, or its product with another would be nearly collinear with that other.
        self.lines = {part.input: part for part in linear_parts if is_linear(part) or part.shape == "log"}
        self.forced = [_centre_linear_parts(product, self.lines) for product in problem.forced]
        candidates = list(dict.fromkeys([*self.forced, *((part,) for part in linear_parts)]))
        self.design = self.columns.encode(candidates)
        scales = standardise_features(self.design, sample_weight)[1]
        self.penalty_factors = _compute_penalty_factors(candidates, scales, self.forced)
        self.screened_mask, *self.split_masks = (
            np.array([product[0].input in names for product in candidates], bool)
            for names in (screened_columns, *tuned[: len(self.splits)])
        )
        self.linear_terms = list(compress(candidates, self.screened_mask))

    def tune_penalty(self, likelihood: RowLikelihood) -> float:
        """Return the linear lasso's cross-validated penalty for `likelihood`, which is of the sampled rows."""
        ridge = compute_min_ridge(likelihood)
        return tune_lasso(likelihood, self.design, ridge, self.penalty_factors, self.splits, self.split_masks)

    def start_search(self, likelihood: RowLikelihood, penalty: float) -> FeatureSearch:
        """Return a search from the linear lasso at `penalty`, for `likelihood` of the sampled rows."""
        mask, ridge = self.screened_mask, compute_min_ridge(likelihood)
        fit = fit_penalised(likelihood, self.design[mask], ridge, penalty * self.penalty_factors[mask])
        lasso_terms = list(compress(self.linear_terms, fit.slopes))
        return FeatureSearch(likelihood, self.scanner, lasso_terms, fit.eta, self.subjects, self.forced)


def learn(
    problem: SearchProblem, likelihoods: Sequence[RowLikelihood], start: SearchResult | None = None
) -> AdditiveFit:
    """Learn a formula under the first of `likelihoods`, unless another clearly predicts the outcome's mean better.

    They share the outcome and the sample weights. With `start`, its lasso penalty is kept, and one round of the
    search revises its features.
    """
    if (default := likelihoods[0]).is_constant:
        null = fit_null_model(default, 0)
        return AdditiveFit(default, (), null.slopes, null.intercept, null.eta, SearchResult(default.link))
    null_curvature = default.compute_unit_derivatives(fit_null_model(default, 0).eta)[1]
    has_rare_events = not default.has_dispersion and default.average_rows(null_curvature) < RARE_EVENT_RATE
    space = SearchSpace(problem, default.sample_weight, MAX_SEARCH_ROWS * (2 if has_rare_events else 1))
    columns, row_indices, subjects = problem.columns, space.row_indices, space.subjects
    forced, linear_terms = space.forced, space.linear_terms

    def start_search(all_rows: RowLikelihood) -> _LinkSearch:
        likelihood = all_rows[row_indices]
        root_size = math.sqrt(likelihood.total_weight)
        penalty = start.linear_penalty * root_size if start else space.tune_penalty(likelihood)
        search = space.start_search(likelihood, penalty)
        residual_std = math.sqrt(likelihood.estimate_dispersion(search.eta, len(search.features)))
        if start:
            features = adapt_features(start.features, space.columns, space.lines)
            search.features = list(dict.fromkeys([*forced, *features]))
        is_large = likelihood.total_weight >= MIN_ROWS_FOR_EARLY_LINK
        search.run_rounds(1 if start else EARLY_LINK_ROUNDS if is_large else MAX_ROUNDS)
        return _LinkSearch(all_rows, search, penalty / root_size, residual_std)

    def refit_selected(link_search: _LinkSearch, subset_indices: Indices) -> AdditiveFit:
        search, penalty = link_search.search, link_search.linear_penalty
        model = _refit_lasso(
            link_search.likelihood[subset_indices],
            columns.select_rows(subset_indices),
            search.features,
            linear_terms,
            forced,
            penalty / link_search.residual_std,
            search.eta if len(subset_indices) == len(row_indices) else None,
        )
        return replace(
            model, search_result=SearchResult(model.likelihood.link, tuple(search.features), penalty)
        )

    searches = [start_search(option) for option in likelihoods]
    best = searches[0]
    if len(searches) > 1:
        best = searches[_choose_link([refit_selected(search, row_indices) for search in searches], subjects)]
    if not start:
        best.search.run_rounds()
    max_fit_rows = MAX_FIT_CELLS // (len(linear_terms) + len(best.search.features) + 1)
    return refit_selected(best, sample_row_indices(default.row_count, max(max_fit_rows, len(row_indices))))


@dataclass(frozen=True)
class _LinkSearch:
    """The search under one link, and the linear lasso that it started from."""

    likelihood: RowLikelihood  # of all rows
    search: FeatureSearch
    linear_penalty: float  # as in `SearchResult`
    residual_std: float


def adapt_features(
    features: Sequence[Product], columns: TransformedColumns, lines: Mapping[str, BasisFunction]
) -> list[Product]:
    """Return the `features` of another fit that `columns` can evaluate, with linear parts centred as in `lines`."""
    return [
        _centre_linear_parts(feature, lines)
        for feature in features
        if all(
            part.input in columns.inputs and part.score <= len(columns.inputs[part.input].scores)
            for part in feature
        )
    ]


def _centre_linear_parts(product: Product, lines: Mapping[str, BasisFunction]) -> Product:
    """Return `product` with each linear part replaced by its column's centred one in `lines`."""
    return tuple(
        lines.get(part.input, part) if is_linear(part) and not part.score else part for part in product
    )


def _compute_penalty_factors(
    products: Sequence[Product], scales: Floats, forced: Collection[Product]
) -> Floats:
    """Return lasso penalty factors: 0 if `forced`, and larger for rare indicators, halfway to a random
    intercept's penalty.
    """
    indicator_mask = np.array([len(product) == 1 and is_indicator(product[0]) for product in products], bool)
    weights = np.where(indicator_mask, np.sqrt(0.5 / np.minimum(scales, 0.5)), 1.0)
    return np.asarray(weights * [product not in forced for product in products])


def _refit_lasso(
    likelihood: RowLikelihood,
    columns: TransformedColumns,
    selected: Sequence[Product],
    linear_terms: Sequence[Product],
    forced: Collection[Product],
    relative_penalty: float,
    start_eta: Floats | None,
) -> AdditiveFit:
    """Refit the lasso with the `selected` features, at `relative_penalty` rescaled by the new dispersion.

    Retuning would shrink too little, because every split's test rows took part in the selection. `start_eta` is
    a similar model's linear predictor, if there is one.
    """
    products, linear_set = list(dict.fromkeys([*selected, *linear_terms])), set(linear_terms)
    design = columns.encode(products)
    means, scales = standardise_features(design, likelihood.sample_weight)
    start_eta = fit_null_model(likelihood, 0).eta if start_eta is None else start_eta
    fit = fit_from_predictor(likelihood, design[: len(selected)], compute_min_ridge(likelihood), start_eta)
    eta = fit.eta  # measures the noise
    dispersion = likelihood.estimate_dispersion(eta, len(selected))
    penalty = relative_penalty * np.sqrt(likelihood.total_weight * dispersion)
    penalty_factors = _compute_penalty_factors(products, scales, forced) * [
        1 if p in linear_set else SELECTED_LASSO_FRACTION for p in products
    ]
    ridge = compute_ridge(likelihood, eta, len(selected))
    fit = replace(fit, slopes=np.pad(fit.slopes, (0, len(products) - len(selected))))
    fit = fit_penalised(likelihood, design, ridge, penalty * penalty_factors, fit)
    curvature = likelihood.compute_derivatives(fit.eta)[1]
    chi_squared = fit.slopes**2 * np.array([row**2 @ curvature for row in design]) / dispersion
    kept = np.flatnonzero((chi_squared > MIN_CHI_SQUARED) | (penalty_factors == 0))
    kept = kept[~_find_duplicate_features(design[kept]) | (penalty_factors[kept] == 0)]
    design, slopes = design[kept], fit.slopes[kept]
    fit = Fit(fit.intercept, slopes, fit.intercept + slopes @ design)
    fit = fit_penalised(likelihood, design, ridge, penalty * penalty_factors[kept], fit)
    used, slopes = kept[fit.slopes != 0], fit.slopes[fit.slopes != 0]
    slopes /= scales[used]
    return AdditiveFit(
        likelihood,
        tuple(products[k] for k in used),
        slopes,
        fit.intercept - float(slopes @ means[used]),
        fit.eta,
    )


def _find_duplicate_features(design: Floats) -> np.ndarray:
    """Return the mask of features in the standardised `design` that repeat an earlier one, or its negative.

    A ridge penalty would share one effect among them, as among the same level of two factors.
    """
    sample = design[:, :: max(design.shape[1] // MAX_COMPARED_ROWS, 1)]
    gram = sample @ sample.T
    is_similar = gram**2 > DUPLICATE_R_SQUARED * np.outer(gram.diagonal(), gram.diagonal())
    is_duplicate = np.zeros(len(design), bool)
    for j, k in np.argwhere(np.triu(is_similar, 1)):  # confirmed on all rows: rare levels agree in a sample
        a, b = design[j], design[k]
        is_duplicate[k] |= (a @ b) ** 2 > DUPLICATE_R_SQUARED * (a @ a) * (b @ b)
    return is_duplicate


def _choose_link(models: Sequence[AdditiveFit], groups: Indices | None) -> int:
    """Return the index of the best model by generalised cross-validation, with Vuong's standard error as a margin."""
    likelihood = models[0].likelihood
    y, total_weight = likelihood.y, likelihood.total_weight
    min_error = 1e-16 * likelihood.compute_variance(y) + 1e-300
    errors = np.array([(y - model.likelihood.compute_mean(model.eta)) ** 2 + min_error for model in models])
    mean_errors = likelihood.average_rows(errors)
    df = np.array(
        [
            sum(DF_PER_NONLINEAR_TERM if is_nonlinear(product) else 1 for product in model.products)
            for model in models
        ]
    )
    residual_fractions = np.maximum(1 - df / total_weight, 0.01)
    scores = total_weight * np.log(mean_errors / residual_fractions**2)
    for index in range(1, len(models)):
        difference = errors[index] / mean_errors[index] - errors[0] / mean_errors[0]
        weighted = likelihood.apply_weights(difference)
        variance = weighted @ difference if groups is None else np.square(np.bincount(groups, weighted)).sum()
        scores[index] += LINK_PENALTY + LINK_SE_MARGIN * np.sqrt(variance)
    return int(scores.argmin())
