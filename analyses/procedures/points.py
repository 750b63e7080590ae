"""The procedure "points": a few yes-or-no conditions, each worth a few whole points."""

from copy import replace
from dataclasses import dataclass, field

import numpy as np

from fitbrief.analyses.core.records import Floats, Indices, make_even_indices
from fitbrief.analyses.design.conditions import ColumnSample
from fitbrief.analyses.design.design_spec import ColumnSpec, DesignSpec, Feature, TransformedColumns
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.points import fit_integer_score, fit_reference_target

MAX_COLUMNS = 60  # with more, those most correlated with the outcome are searched
MAX_ROWS_PER_CLASS = 10_000  # bounds the memory of the conditions' indicators
TOTAL_DESIGN = DesignSpec((), (Feature("total", ()),))


@dataclass(frozen=True)
class PointsModel(FormulaModel):
    """A formula whose linear predictors depend only on the total of `formula.points`."""

    selects_terms: bool = field(default=True, kw_only=True)
    is_shrunk = True


def fit_points_score(training_set: TrainingSet) -> PointsModel:
    """Fit a score of at most `settings.analysis.points` conditions, or the null model if none is useful.

    A missing number counts as the median, with no regression on other columns. The card can state that rule, so
    validation scores exactly what its user would add up.
    """
    data, settings = training_set.data, training_set.settings
    assert settings.analysis.points
    row_indices, likelihood = _sample_rows(training_set)
    source_specs = _screen_columns(training_set)
    specs = tuple(replace(spec, log=False, log_shift=0.0, knots=(), fill=None) for spec in source_specs)
    columns = TransformedColumns(specs, data.table, row_indices)
    weights = likelihood.apply_weights(np.ones(len(row_indices)))
    people = data.person_indices[row_indices]
    samples = [ColumnSample(spec, columns, weights, people) for spec in source_specs]
    features = [
        Feature(condition.input, (condition,))
        for sample in samples
        for condition in sample.list_conditions(
            likelihood.null_residual, likelihood.null.curvature[0], sample.spec.name in settings.ordered
        )
    ]
    if not features:
        return PointsModel(training_set.fitter.fit_null_model(training_set).formula)
    bases = [sample.make_smooth_basis() for sample in samples]
    target = fit_reference_target(
        likelihood, np.vstack(bases), np.arange(len(bases)).repeat(list(map(len, bases)))
    )
    indicators = columns.encode([feature.parts for feature in features])
    score = fit_integer_score(
        target, indicators, settings.analysis.points, _find_conflicts(features, indicators)
    )
    if not len(score.indices):
        return PointsModel(training_set.fitter.fit_null_model(training_set).formula)
    design_spec = DesignSpec(specs, tuple(features[j] for j in score.indices))
    totals = training_set.encode(design_spec) @ score.points
    # Baseline hazards and competing events are fitted to the total, so that it alone determines the risk.
    formula = training_set.fitter.make_formula(
        TOTAL_DESIGN,
        score.intercept,
        np.array([score.slope]),
        totals[:, None],
        training_set.y,
        training_set.sample_weight,
    )
    coef = np.outer(score.points, formula.coefficient_matrix)
    formula = formula.with_coefficients(formula.intercepts, coef).with_design(design_spec)
    return PointsModel(replace(formula, points=tuple(score.points.tolist())), misfit=score.misfit)


def _sample_rows(training_set: TrainingSet) -> tuple[Indices, Likelihood]:
    """Return the table rows to search, with at most MAX_ROWS_PER_CLASS events and non-events, and their likelihood.

    Sampled rows are weighted by their inverse sampling fraction, relative to that of the smaller class.
    """
    is_event = training_set.encoder.to_scalar_outcome(training_set.y) == 1
    classes = [np.flatnonzero(is_event), np.flatnonzero(~is_event)]
    if max(map(len, classes)) <= MAX_ROWS_PER_CLASS:
        return training_set.row_indices, training_set.likelihood
    weights = np.zeros(len(is_event))
    for indices in filter(len, classes):
        sampled = indices[make_even_indices(len(indices), MAX_ROWS_PER_CLASS)]
        weights[sampled] = len(indices) / len(sampled)
    sampled = np.flatnonzero(weights)
    weights = training_set.likelihood.apply_weights(weights)[sampled] / weights[sampled].min()
    likelihood = training_set.fitter.make_likelihood(training_set.y[sampled], weights)
    return training_set.row_indices[sampled], likelihood


def _screen_columns(training_set: TrainingSet) -> list[ColumnSpec]:
    """Return at most MAX_COLUMNS inputs, by their score tests. Target-encoded factors are too long for a card."""
    design_spec = training_set.design_spec
    specs = [spec for spec in design_spec.inputs if not spec.scores]
    if len(specs) <= MAX_COLUMNS:
        return specs
    X, likelihood = training_set.X.T, training_set.likelihood
    variances = likelihood.average_rows((X - likelihood.average_rows(X)[:, None]) ** 2)
    statistics = (X @ likelihood.null_residual) ** 2 / np.maximum(variances, 1e-300)
    names = {spec.name for spec in specs}
    ranked_terms = dict.fromkeys(design_spec.features[j].term for j in np.argsort(-statistics, kind="stable"))
    kept_names = set([term for term in ranked_terms if term in names][:MAX_COLUMNS])
    return [spec for spec in specs if spec.name in kept_names]


def _find_conflicts(features: list[Feature], indicators: Floats) -> np.ndarray:
    """Return the mask of the pairs of one column's conditions under which no value would score zero."""
    conflicts, terms = np.zeros((len(features),) * 2, bool), np.array([feature.term for feature in features])
    for term in dict.fromkeys(terms):
        is_unmet = 1 - indicators[indices := np.flatnonzero(terms == term)]
        conflicts[np.ix_(indices, indices)] = is_unmet @ is_unmet.T == 0
    return conflicts
