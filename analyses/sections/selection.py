"""The forward selection path, with its information criteria and its nested and non-nested cross-validation curves."""

from copy import replace

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.records import Array, Floats, Indices, Real, Record, Result, make_even_indices
from fitbrief.analyses.core.splits import FOLD_COUNT, MAX_FOLD_ROWS
from fitbrief.analyses.procedures.array_fitter import TrainingData
from fitbrief.analyses.procedures.selection import SubsetModel, choose_stopping_rule
from fitbrief.analyses.solvers.stepwise import fit_forward_path
from fitbrief.analyses.validation.curves import TrainTestScatter, make_train_test_scatter
from fitbrief.analyses.validation.evidence import Evidence


class FoldModel(Record):
    """A fold's own model of the chosen size: its fit to its training rows, and its score on the others."""

    terms: int
    loss: Real  # minus the log-likelihood, over the rows
    aic: Real
    bic: Real
    score: Real


class Selection(Result):
    rule: str
    size: int
    aic_size: int
    bic_size: int
    cv_size: int
    complete: bool  # the path went through every candidate
    ended_early: bool = False  # a few steps after BIC's minimum
    bic_penalty: Real = Field(validation_alias="bic_charge", serialization_alias="bic_charge")
    design_effects: tuple[Real, Real] | None = None  # the terms' least and greatest, if the criteria use them
    aic_break_even: Real  # the fraction of residual error that a parameter must remove to lower AIC
    r2: Array  # McFadden's, for classification
    loss: Array
    metric: str
    # selected inside each fold
    nested_cv: Array = Field(validation_alias="honest", serialization_alias="honest")
    nested_cv_se: Array = Field(validation_alias="honest_se", serialization_alias="honest_se")
    # selected on all rows, and only refitted inside each fold
    non_nested_cv: Array = Field(validation_alias="flattering", serialization_alias="flattering")
    flatters: bool  # non-nested CV is over one standard error better at the chosen size
    folds: list[FoldModel]
    separated_from: int | None
    fit: TrainTestScatter | None


def analyse_selection(evidence: Evidence) -> Selection | None:
    """Return the forward path's criteria and cross-validated metric at each model size, or None if it was not
    validated.
    """
    if "forward" not in evidence.validated:
        return None
    model = evidence.get_model("forward", SubsetModel)
    data, likelihood, path = (
        evidence.data,
        evidence.fitter.make_likelihood(evidence.data.y, evidence.data.sample_weight),
        model.path,
    )
    n, size_count = data.row_count, len(path.df)
    column_terms = evidence.training_set.term_of_column
    column_indices = np.concatenate(
        [np.empty(0, np.intp), *(np.flatnonzero(column_terms == term) for term in path.terms)]
    )
    order = np.cumsum(np.diff(column_terms[column_indices], prepend=-1) != 0) - 1
    fixed_design_spec = replace(
        model.design_spec, features=tuple(model.design_spec.features[j] for j in column_indices)
    )

    def score_path(fold: SubsetModel | None, train_indices: Indices, test_indices: Indices) -> Floats:
        test_indices = test_indices[make_even_indices(len(test_indices), MAX_FOLD_ROWS)]
        design_spec = fold.design_spec if fold else fixed_design_spec

        def encode_training_rows() -> TrainingData:
            X = design_spec.encode(data.table, train_indices)
            return X, data.y[train_indices], data.get_sample_weight(train_indices)

        fold_path = (
            fold.path
            if fold
            else fit_forward_path(
                encode_training_rows()[0],
                likelihood[train_indices],
                groups=order,
                forced=range(size_count - 1),
            )
        )
        predicted = evidence.fitter.predict_by_size(
            fold_path,
            size_count,
            design_spec.encode(data.table, test_indices),
            data.y[test_indices],
            encode_training_rows,
        )
        return evidence.evaluator.compute_path_metric(
            data.y[test_indices], predicted, data.get_sample_weight(test_indices)
        )

    pairs = list(zip(evidence.validated["forward"].models, evidence.cv_splits.splits, strict=True))
    nested_cv = np.ma.masked_invalid([score_path(fold, *split) for fold, split in pairs])
    non_nested_cv = np.ma.masked_invalid([score_path(None, *split) for _, split in pairs])
    nested_mean = nested_cv.mean(axis=0).filled(np.nan)
    folds = []
    for (fold, (train_indices, _)), scores in zip(pairs[:FOLD_COUNT], nested_cv.filled(np.nan), strict=False):
        k = min(model.size, len(fold.path.df) - 1)
        loss = -fold.path.loglik[k] / data.count_rows(train_indices)
        folds.append(
            FoldModel(
                terms=k, loss=loss, aic=fold.path.aic[k], bic=fold.path.bic[k], score=scores[model.size]
            )
        )
    standard_error = nested_cv.std(axis=0, ddof=1).filled(0) / np.sqrt(FOLD_COUNT)
    non_nested_mean = non_nested_cv.mean(axis=0).filled(np.nan)
    design_effects = model.design_effects
    sign = 1 if evidence.evaluator.metrics[evidence.evaluator.path_metric].higher_is_better else -1
    return Selection(
        rule=choose_stopping_rule(data, evidence.settings),
        size=model.size,
        aic_size=int(path.aic.argmin()),
        bic_size=int(path.bic.argmin()),
        cv_size=int((sign * nested_mean).argmax()),
        complete=len(path.terms) == len(model.design_spec.terms),
        ended_early=data.is_large
        and not likelihood.is_least_squares
        and int(path.bic.argmin()) < size_count - 1,
        bic_penalty=np.log(likelihood.sample_size),
        design_effects=(design_effects.min(), design_effects.max())
        if design_effects.max(initial=1) > 1
        else None,
        aic_break_even=1 - np.exp(-2 / n),
        r2=likelihood.compute_r2(path.loglik - path.loglik[0], path.loglik[0]),
        loss=-path.loglik / n,
        metric=evidence.evaluator.path_metric,
        nested_cv=nested_mean,
        nested_cv_se=standard_error,
        non_nested_cv=non_nested_mean,
        flatters=((non_nested_mean - nested_mean) * sign > standard_error)[model.size],
        folds=folds,
        separated_from=int(path.separated.argmax()) if path.separated.any() else None,
        fit=make_train_test_scatter(evidence, "forward"),
    )
