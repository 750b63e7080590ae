"""Any scikit-learn estimator as a procedure, and gradient boosting as the benchmark model."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from textwrap import shorten
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController
lazy from sklearn.base import clone
lazy from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
lazy from sklearn.utils.validation import has_fit_parameter

from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.design.design_spec import ALL_ROWS, DesignSpec, RowSelector
from fitbrief.analyses.procedures.models import Model
from fitbrief.analyses.procedures.training import FitError, Fitter, TrainingSet
from fitbrief.data.table import Table

MAX_MESSAGE_LENGTH = 200
BIN_COUNT = 127


@lru_cache(1)
def _get_threadpool_controller(module_count: int) -> ThreadpoolController:
    """Return a controller, cached on `module_count` because finding thread pools takes longer than a small fit."""
    return ThreadpoolController()


@contextmanager
def wrap_estimator_errors() -> Iterator[None]:
    """Limit OpenMP to one thread, and convert any exception to FitError so that only this estimator's model is lost."""
    try:
        with _get_threadpool_controller(len(sys.modules)).limit(limits=1, user_api="openmp"):
            yield
    except Exception as error:
        # Only the first line: scikit-learn prints the rows themselves on later ones.
        lines = [type(error).__name__, *str(error).strip().splitlines()[:1]]
        raise FitError("raised", shorten(": ".join(lines), MAX_MESSAGE_LENGTH, placeholder="…")) from None


@dataclass(frozen=True)
class EstimatorModel:
    """A fitted scikit-learn estimator, with the design that encodes its input."""

    design_spec: DesignSpec
    estimator: Any
    fitter: Fitter

    @property
    def terms(self) -> list[str]:
        return self.design_spec.terms

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        X = self.design_spec.encode(table, row_indices)
        with wrap_estimator_errors():
            return self.fitter.predict_estimator(self.estimator, X, table, row_indices)


def resample_by_weight(sample_weight: Floats, seed: int) -> Indices:
    """Return a systematic sample of row indices, in which a row occurs `sample_weight` times, rounded at random."""
    ends = np.floor(np.r_[0, sample_weight.cumsum()] + np.random.default_rng(seed).random())
    return np.arange(len(sample_weight)).repeat(np.diff(ends).astype(np.intp))


def fit_estimator_model(training_set: TrainingSet, estimator: Any) -> Model:
    """Fit a seeded clone of `estimator` on the shared design matrix; return the null model if it has no columns."""
    if not training_set.design_spec.features:
        return training_set.fitter.fit_null_model(training_set)
    model = clone(estimator)
    unseeded_keys = [
        key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
    ]
    model.set_params(**dict.fromkeys(unseeded_keys, training_set.settings.analysis.seed))
    # Estimators count rows in their leaf sizes and penalties, so frequencies become copies.
    training_set = training_set.repeat_rows()
    X, y, weights = training_set.X, training_set.y, training_set.sample_weight
    with wrap_estimator_errors():
        if weights is not None and not has_fit_parameter(model, "sample_weight"):
            indices = resample_by_weight(weights, training_set.seed)
            X, y, weights = X[indices], y[indices], None
        training_set.fitter.fit_estimator(model, X, y, weights)
    return EstimatorModel(training_set.design_spec, model, training_set.fitter)


def make_booster(row_count: int, is_classifier: bool = False, **options: Any) -> Any:
    """Return an unfitted, untuned histogram gradient booster with shallow trees, sized for `row_count` rows.

    It is a cheap estimate of what nonlinearity and interactions could add. `options` go to scikit-learn.
    """
    return (HistGradientBoostingClassifier if is_classifier else HistGradientBoostingRegressor)(
        max_iter=50,
        learning_rate=0.2 if row_count > 1000 else 0.1,
        max_depth=4 if row_count > 1000 else 3,
        min_samples_leaf=int(np.clip(row_count // 20, 3, 20)),
        max_bins=BIN_COUNT,
        l2_regularization=1.0,
        early_stopping=False,
        **options,
    )


class RateBooster:
    """Weighted Poisson boosting. It bins the columns itself, as scikit-learn's weighted binning is slower
    than the trees.
    """

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fit(self, X: Floats, rates: Floats, sample_weight: Floats | None = None) -> RateBooster:
        """Fit Poisson gradient boosting to `rates`, on the columns of `X` binned at their quantiles."""
        self.edges = np.quantile(X, np.linspace(0, 1, BIN_COUNT)[1:-1], axis=0).T
        self.trees = make_booster(len(X), loss="poisson", random_state=self.seed)
        self.trees.fit(self._bin_columns(X), rates, sample_weight=sample_weight)
        return self

    def predict(self, X: Floats) -> Floats:
        return np.asarray(self.trees.predict(self._bin_columns(X)))

    def _bin_columns(self, X: Floats) -> Floats:
        return np.array(
            [np.unique(edges).searchsorted(x) for edges, x in zip(self.edges, X.T, strict=True)], float
        ).T


def fit_boosting(training_set: TrainingSet) -> Model:
    """Fit the kind's gradient boosting benchmark, or the null model if there are no features."""
    return (
        training_set.fitter.fit_benchmark_model(training_set.repeat_rows())
        if training_set.design_spec.features
        else training_set.fitter.fit_null_model(training_set)
    )


def fit_rate_booster(training_set: TrainingSet) -> Model:
    """Fit a `RateBooster` on the shared design matrix: the benchmark model for counts and proportions."""
    booster, fitter = RateBooster(training_set.seed), training_set.fitter
    with wrap_estimator_errors():
        fitter.fit_estimator(booster, training_set.X, training_set.y, training_set.sample_weight)
    return EstimatorModel(training_set.design_spec, booster, fitter)
