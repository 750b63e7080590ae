"""An additive model that learns each term's shape, a few interactions, and the link."""

from collections.abc import Callable, Sequence
from copy import replace
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from fitbrief.analyses.core.disclosure import find_near_constant, round_range
from fitbrief.analyses.core.intraclass_correlation import compute_fractional_ranks
from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.analyses.design.design_fit import (
    apply_overrides,
    fit_design_spec,
    format_interaction_name,
    list_forced_terms,
)
from fitbrief.analyses.design.design_spec import ColumnSpec, DesignSpec, Feature, TransformedColumns
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.models import FormulaModel, Model
from fitbrief.analyses.procedures.training import Procedure, TrainingSet
from fitbrief.analyses.solvers.additive.basis_functions import is_linear, is_nonlinear
from fitbrief.analyses.solvers.additive.selection import AdditiveFit, SearchProblem, SearchResult, learn
from fitbrief.analyses.solvers.likelihoods.base import RowLikelihood
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.counts import QuasiPoisson
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian

TUNING_SPLIT_COUNT = 3  # as accurate as five
# numeric columns: the count that triggers screening, and the count kept
SCREENING_THRESHOLD, SCREENED_COLUMN_COUNT = 300, 100
DUPLICATE_CORRELATION, MAX_COMPARED_ROWS = 0.9999, 2000  # for detecting duplicate columns

# By the name of a kind's likelihood, those under which curves may be learned. The first is the default.
CURVE_LIKELIHOODS: dict[str, Callable[[Floats], Sequence[type[RowLikelihood]]]] = {
    "gaussian": lambda y: [Gaussian, QuasiPoisson] if y.min() >= 0 else [Gaussian],
    "binomial": lambda y: [Binomial],
}


@dataclass(frozen=True)
class AdditiveModel(FormulaModel):
    selects_terms: bool = field(default=True, kw_only=True)
    # one for each search: a class of a multinomial model has its own
    search_results: tuple[SearchResult, ...] = field(default=(), kw_only=True)
    is_shrunk = True
    searches_shapes = True

    def make_bootstrap_procedure(self, procedure: Procedure, fold_models: Sequence[Model]) -> Procedure:
        """Fix the link, since effects on different link scales are not comparable, and offer the folds' features.

        A short search from this model's own features would stay near them, and make the bands a quarter too narrow.
        """
        starts = [
            [
                replace(final, features=fold.features)
                for final, fold in zip(self.search_results, model.search_results, strict=True)
            ]
            for model in fold_models
            if isinstance(model, AdditiveModel) and len(model.search_results) == len(self.search_results)
        ]
        return partial(_fit_bootstrap_sample, procedure=procedure, starts=starts or [self.search_results])


def _fit_bootstrap_sample(
    training_set: TrainingSet, procedure: Callable[..., Model], starts: Sequence[Sequence[SearchResult]]
) -> Model:
    """Run `procedure` from one of `starts`."""
    return procedure(training_set, choose_start(starts, training_set))


def choose_start[Start](starts: Sequence[Start], sample: TrainingSet) -> Start:
    """Return one of `starts` pseudo-randomly, by the rows of the bootstrap `sample`, so that runs agree."""
    return starts[int(sample.row_indices.sum()) % len(starts)]


def fit_additive_model(training_set: TrainingSet, starts: Sequence[SearchResult] = ()) -> AdditiveModel:
    """Fit a formula with learned curves, interactions and link. A bootstrap sample passes its `starts`."""
    likelihoods = [
        likelihood_class(training_set.y, sample_weight=training_set.sample_weight)
        for likelihood_class in CURVE_LIKELIHOODS[training_set.fitter.likelihood_class.name](training_set.y)
    ]
    design_spec, model = fit_curves(training_set, likelihoods, *starts)
    formula = to_formula(design_spec, model)
    if model.likelihood.link == "log" and not training_set.data.cv_strategy.is_time_series:
        formula = replace(formula, cap=float(np.log(round_range(np.exp(np.r_[-np.inf, model.eta]))[1])))
    return AdditiveModel(
        formula,
        is_nonlinear=model.likelihood.link != likelihoods[0].link or has_learned_curve(formula, training_set),
        search_results=(model.search_result,),
    )


def has_learned_curve(formula: Formula, training_set: TrainingSet) -> bool:
    """Return whether `formula` has a nonlinear term or interaction other than those that the settings specify."""
    specified_interactions = set(map(format_interaction_name, training_set.settings.predictors.interactions))
    return any(
        is_nonlinear(f.parts) and not f.parts[0].spline and f.term not in specified_interactions
        for f in formula.features
    )


def fit_curves(
    training_set: TrainingSet, likelihoods: Sequence[RowLikelihood], start: SearchResult | None = None
) -> tuple[DesignSpec, AdditiveFit]:
    """Learn the design and the additive model, under the best of `likelihoods` of the training rows.

    A bootstrap sample keeps the link of its `start`, and on a large table revises that result.
    """
    data, (design_spec, problem) = training_set.data, make_search_problem(training_set)
    options = [option for option in likelihoods if not start or option.link == start.link]
    model = learn(problem, options, start if data.is_large else None)
    people = data.person_indices[training_set.row_indices]
    return design_spec, _remove_near_constant_products(model, problem.columns, people)


def make_search_problem(training_set: TrainingSet) -> tuple[DesignSpec, SearchProblem]:
    """Return the design of a curved formula's inputs, and their columns and splits for the search."""
    data, splits = training_set.data, training_set.inner_splits[-TUNING_SPLIT_COUNT:]
    screened = _screen_columns(training_set)
    selected_names = set[str]().union(*screened)
    names = [name for name in data.names if name in selected_names] if screened else data.names
    design_spec = fit_design_spec(
        data,
        training_set.row_indices,
        names,
        training_set.settings.with_predictors(transform="none"),
        pools_levels=True,
        frequencies=training_set.frequencies,
    )
    design_spec = apply_overrides(design_spec, training_set.settings.predictors)
    duplicates = _find_duplicate_columns(design_spec, training_set).difference(
        forced_names := list_forced_terms(training_set.settings)
    )
    inputs = tuple(
        _clip_to_training_range(column_spec)
        for column_spec in design_spec.inputs
        if column_spec.knots or column_spec.name not in duplicates
    )
    inputs = tuple(
        training_set.design_spec.get_column_spec(column_spec.name) if column_spec.scores else column_spec
        for column_spec in inputs
    )
    design_spec = replace(design_spec, inputs=inputs).with_imputers(training_set.design_spec.imputers)
    subjects, groups = np.unique_inverse(data.groups[training_set.row_indices])
    transformed = TransformedColumns(
        design_spec.inputs, data.table, training_set.row_indices, training_set.out_of_fold_scores
    )
    # A row with a sampling or bootstrap weight is one subject, so it needs the cluster-robust tests of repeated rows.
    is_independent = len(subjects) == len(groups) and (
        training_set.sample_weight is None or data.has_frequencies
    )
    return design_spec, SearchProblem(
        transformed,
        splits,
        None if is_independent else groups,
        forced=[feature.parts for feature in design_spec.features if feature.term in forced_names],
        transform=training_set.settings.predictors.transform,
        screened=screened,
    )


def _remove_near_constant_products(
    model: AdditiveFit, transformed: TransformedColumns, people: Indices
) -> AdditiveFit:
    """Fold into the intercept each product that differs from one value for only one or two `people`."""
    kept_indices, intercept = [], model.intercept
    for index, product in enumerate(model.products):
        value = find_near_constant(transformed.encode([product])[0], people)
        if value is None:
            kept_indices.append(index)
        else:
            intercept += value * float(model.slopes[index])
    products = tuple(model.products[index] for index in kept_indices)
    return replace(model, products=products, slopes=model.slopes[kept_indices], intercept=intercept)


def to_formula(design_spec: DesignSpec, model: AdditiveFit) -> Formula:
    """Convert the learned `model` to a formula: main effects grouped by input in table order, then interactions."""
    input_indices = {column_spec.name: j for j, column_spec in enumerate(design_spec.inputs)}
    term_names = {
        frozenset(basis_function.input for basis_function in f.parts): f.term for f in design_spec.features
    }
    features, intercept = [], model.intercept
    for basis_functions, coefficient in zip(model.products, model.slopes.tolist(), strict=True):
        if len(basis_functions) == 1 and is_linear(basis_functions[0]):
            intercept, basis_functions = (
                intercept - coefficient * basis_functions[0].at,
                (replace(basis_functions[0], at=0.0),),
            )
        basis_functions = tuple(
            sorted(basis_functions, key=lambda basis_function: input_indices[basis_function.input])
        )
        names = list(dict.fromkeys(basis_function.input for basis_function in basis_functions))
        features.append(
            Feature(term_names.get(frozenset(names), format_interaction_name(names)), basis_functions)
        )

    def get_sort_key(k: int) -> tuple[object, ...]:
        basis_functions = features[k].parts
        columns = list(
            dict.fromkeys(input_indices[basis_function.input] for basis_function in basis_functions)
        )
        return (
            len(columns),
            columns,
            is_nonlinear(basis_functions),
            [
                (basis_function.spline, basis_function.at, basis_function.levels)
                for basis_function in basis_functions
            ],
        )

    order = sorted(range(len(features)), key=get_sort_key)
    ordered_design = DesignSpec(design_spec.inputs, tuple(features[k] for k in order))
    return Formula.from_design(ordered_design, intercept, model.slopes[order], model.likelihood.link)


def _find_duplicate_columns(design_spec: DesignSpec, training_set: TrainingSet) -> set[str]:
    """Return the numeric inputs that are rescaled copies of an earlier one, and would split its effect."""
    numeric_inputs = [column_spec for column_spec in design_spec.inputs if not column_spec.levels]
    if len(numeric_inputs) < 2:
        return set()
    row_indices = training_set.row_indices[
        make_even_indices(len(training_set.row_indices), MAX_COMPARED_ROWS)
    ]
    values = np.array(
        [column_spec.read_transformed(training_set.data.table, row_indices) for column_spec in numeric_inputs]
    )
    # Require rank correlation too, as one outlier can make any two columns correlate. A near-constant column
    # may be constant in the sample.
    with np.errstate(invalid="ignore", divide="ignore"):
        is_duplicate = (
            np.minimum(*(np.abs(np.corrcoef(x)) for x in (values, [*map(compute_fractional_ranks, values)])))
            > DUPLICATE_CORRELATION
        )
    return {numeric_inputs[j].name for j in np.flatnonzero(np.triu(is_duplicate, 1).any(axis=0))}


def _clip_to_training_range(column_spec: ColumnSpec) -> ColumnSpec:
    """Return `column_spec` with its floor and ceiling at the training range, so that curves are not extrapolated."""
    if column_spec.levels:
        return column_spec
    floor, ceiling = (
        replace(column_spec, spike=None)
        .transform(np.array(round_range(np.r_[column_spec.low, column_spec.high])))
        .tolist()
    )
    return replace(column_spec, floor=floor, ceiling=ceiling, held=True)


def _screen_columns(training_set: TrainingSet) -> list[set[str]]:
    """Return the column names kept on the training rows and then on each tuning split; empty if no screening
    is needed.
    """
    data, options = training_set.data, training_set.settings.predictors
    if len(data.names) - len(data.factors) <= SCREENING_THRESHOLD:
        return []
    numeric_names = [
        column_spec.name for column_spec in training_set.design_spec.inputs if not column_spec.levels
    ]
    values = data.table.values[:, [data.table.get_column_index(name) for name in numeric_names]]
    forced_names = {*data.factors, *list_forced_terms(training_set.settings), *options.splines}
    selected_sets = training_set.screen_columns(
        values, training_set.inner_splits[-TUNING_SPLIT_COUNT:], SCREENED_COLUMN_COUNT
    )
    return [
        forced_names.union(numeric_names[j] for j in selected_indices) for selected_indices in selected_sets
    ]
