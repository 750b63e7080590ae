"""Fitting of any procedures on any sets of rows. All resampling goes through here, which prevents leakage."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import replace
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.splits import CVSplits, RowSample
from fitbrief.analyses.procedures.drift import predict_level
from fitbrief.analyses.procedures.intercept_update import update_intercept
from fitbrief.analyses.procedures.models import Model
from fitbrief.analyses.procedures.training import FitError, Fitter, Procedure, TrainingSet
from fitbrief.analyses.validation.prediction_set import PredictionSet

MAX_IN_PROCESS_BYTES = 200_000


class TaskMapper(Protocol):
    """Runs `task(shared, argument)` for each of `task_inputs`, possibly in other processes, and returns results
    in order.

    The iterable may be lazy, in which case the caller blocks only when it iterates.
    """

    def __call__[Shared, Item, Answer](
        self, task: Callable[[Shared, Item], Answer], shared: Shared, task_inputs: Sequence[Item]
    ) -> Iterable[Answer]: ...


def map_serially[Shared, Item, Answer](
    task: Callable[[Shared, Item], Answer], shared: Shared, task_inputs: Sequence[Item]
) -> list[Answer]:
    """Return `task(shared, argument)` for each of `task_inputs`, computed in this process."""
    return [task(shared, argument) for argument in task_inputs]


def _fit_procedures(
    data: Dataset, job: tuple[RowSample, Mapping[str, Procedure]], fitter: Fitter
) -> dict[str, Model | FitError]:
    """Fit each procedure of `job` to its sample of `data`; return the model or the FitError, by name."""
    sample, procedures = job
    training_set = TrainingSet(data, sample.row_indices, fitter, sample.frequencies)
    is_fittable = training_set.encoder.can_fit(training_set.y)
    models: dict[str, Model | FitError] = {}
    for name, procedure in procedures.items():
        try:
            if not is_fittable:
                raise FitError("one_class")
            model = (
                update_intercept(procedure(training_set), training_set)
                if data.cv_strategy.is_time_series
                else procedure(training_set)
            )
            models[name] = training_set.fitter.adjust_predictions(model, training_set)
        except FitError as error:
            models[name] = error
    return models


def submit_fits(
    data: Dataset,
    fitter: Fitter,
    procedures: Mapping[str, Procedure],
    samples: Sequence[RowSample],
    map_tasks: TaskMapper,
) -> Callable[[], dict[str, list[Any]]]:
    """Start fitting each of `procedures` on each of `samples`, and return a function that waits for the results.

    Call that function once. It maps each procedure's name to a list with one entry per sample: the model,
    or the FitError that was raised.
    """
    # On a small table, loading boosting's library in the other processes would cost more than its fits.
    local_names = {"boosting"} & procedures.keys() if data.nbytes < MAX_IN_PROCESS_BYTES else set()
    task = partial(_fit_procedures, fitter=fitter)
    remote_procedures = {name: procedure for name, procedure in procedures.items() if name not in local_names}
    fits = map_tasks(task, data, [(sample, remote_procedures) for sample in samples if remote_procedures])

    def collect_fits() -> dict[str, list[Any]]:
        results = [
            *(task(data, (sample, {name: procedures[name]})) for name in local_names for sample in samples),
            *fits,
        ]
        return {name: [models[name] for models in results if name in models] for name in procedures}

    return collect_fits


def find_failure(models: Sequence[Model | FitError]) -> FitError | None:
    """Return the first FitError in `models`, or None if all were fitted."""
    return next((model for model in models if isinstance(model, FitError)), None)


@dataclass(frozen=True)
class CVResult:
    """A procedure's model for each outer split, and their out-of-fold predictions."""

    models: list[Any]
    scored: PredictionSet

    @classmethod
    def from_models(cls, models: Sequence[Model], data: Dataset, cv_splits: CVSplits) -> CVResult:
        """Predict the test rows of each of `cv_splits` with the corresponding entry of `models`."""
        fold_predictions = [
            model.predict(data.table, test_indices)
            for model, (_, test_indices) in zip(models, cv_splits.splits, strict=True)
        ]
        naive_forecast = None
        if data.cv_strategy.is_time_series and data.y.ndim == 1:
            naive_forecast = cv_splits.collect_predictions(
                [
                    predict_level(data.y[train_indices], len(test_indices))
                    for train_indices, test_indices in cv_splits.splits
                ]
            )[0]
        predictions = replace(
            PredictionSet.from_dataset(
                data, cv_splits.collect_predictions(fold_predictions), cv_splits.test_slice
            ),
            folds=cv_splits.folds,
            is_small_sample=data.is_small_sample,
            naive_forecast=naive_forecast,
            has_block_folds=data.cv_strategy.has_heterogeneous_folds,
        )
        return cls(list(models), predictions)


def cross_validate(
    data: Dataset,
    fitter: Fitter,
    procedures: Mapping[str, Procedure],
    cv_splits: CVSplits,
    map_tasks: TaskMapper,
) -> dict[str, CVResult]:
    """Return the CVResult of each of `procedures` on `cv_splits`, omitting any procedure that fails in some fold."""
    fits = submit_fits(
        data,
        fitter,
        procedures,
        [RowSample(train_indices) for train_indices, _ in cv_splits.splits],
        map_tasks,
    )()
    return {
        name: CVResult.from_models(models, data, cv_splits)
        for name, models in fits.items()
        if not find_failure(models)
    }
