"""Efron's bootstrap estimate of the optimism of apparent performance, as in rms's `validate`."""

from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.order_statistics import repeat_by_frequency
from fitbrief.analyses.core.records import Floats, Indices, Real, Record
from fitbrief.analyses.core.splits import RowSample
from fitbrief.analyses.procedures.models import FormulaModel, Model, require_formula_model
from fitbrief.analyses.procedures.training import FitError, Procedure, TrainingSet
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.prediction_set import PredictionSet
lazy from fitbrief.analyses.validation.evaluator import Kind

# those that the kind has, after its skill metric
CORRECTED_METRICS = ("loss", "brier", "rmse", "calibration_slope")
# A slope at a horizon is not 1 even on the training rows, so it is no shrinkage factor. This one spans all follow-up.
LINEAR_SLOPE_METRIC = "linear_predictor_slope"


class CorrectedMetric(Record):
    apparent: Real
    optimism: Real

    @property
    def value(self) -> float:
        """The optimism-corrected estimate: apparent performance minus optimism."""
        return self.apparent - self.optimism


class Optimism(Record):
    resamples: int
    failed: int
    metrics: dict[str, CorrectedMetric]

    @property
    def shrinkage(self) -> float | None:
        """The uniform shrinkage factor: the corrected slope."""
        slope = self.metrics.get(LINEAR_SLOPE_METRIC) or self.metrics.get("calibration_slope")
        return slope.value if slope else None


def estimate_optimism(evidence: Evidence, resample_count: int) -> Optimism | None:
    """Return the recommended model's apparent metrics and their mean optimism over `resample_count` cluster
    bootstraps.

    Returns None if fewer than two resamples could be fitted.
    """
    kind, data, model_name = evidence.kind, evidence.data, evidence.recommended
    metric_names = [
        kind.evaluator.skill_metric,
        *(metric for metric in CORRECTED_METRICS if metric in kind.evaluator.metrics),
    ]
    if evidence.settings.target.time:
        metric_names[metric_names.index("calibration_slope")] = LINEAR_SLOPE_METRIC
    compute_optimism = partial(
        _compute_optimism, kind=kind, procedure=evidence.procedures[model_name], metric_names=metric_names
    )
    bootstrap_data, samples = data.draw_bootstrap_samples(
        data.row_indices, resample_count, evidence.settings.analysis.seed
    )
    fitted_models = _get_fitted_models(evidence)
    jobs = [(sample, fitted_models.get(index)) for index, sample in enumerate(samples)]
    optimisms = np.reshape(
        list(evidence.map_tasks(compute_optimism, (bootstrap_data, data.sample_weight), jobs)),
        (resample_count, len(metric_names)),
    )
    optimisms = optimisms[np.isfinite(optimisms).all(axis=1)]
    if len(optimisms) < 2:
        return None
    (apparent,) = _score_model(
        evidence.final[model_name], kind, data, metric_names, [(data.row_indices, data.sample_weight)]
    )
    return Optimism(
        resamples=len(optimisms),
        failed=resample_count - len(optimisms),
        metrics={
            metric: CorrectedMetric(apparent=value, optimism=optimism)
            for metric, value, optimism in zip(metric_names, apparent, optimisms.mean(axis=0), strict=True)
        },
    )


def _get_fitted_models(evidence: Evidence) -> dict[int, FormulaModel]:
    """Return the full model's fits in `evidence.bootstrap_fits`, by sample index. The same seed draws the same samples.

    Fits to a subsample are of other rows, and those of a series have updated intercepts. They keep only a
    formula, so they cannot stand for a model that overrides `predict`.
    """
    has_other_fits = evidence.cv_splits.is_subsampled or evidence.data.cv_strategy.is_time_series
    if has_other_fits or type(evidence.final[evidence.recommended]).predict is not FormulaModel.predict:
        return {}
    if evidence.recommended != "full" or not (fits := evidence.bootstrap_fits):
        return {}
    return dict(zip(fits.sample_indices, map(FormulaModel, fits.formulas["full"]), strict=True))


def _compute_optimism(
    shared: tuple[Dataset, Floats | None],
    job: tuple[RowSample, Model | None],
    kind: Kind,
    procedure: Procedure,
    metric_names: Sequence[str],
) -> Floats:
    """Return the metrics of a model on its sample minus those on all rows; NaN if the fit fails.

    `shared` is the dataset with the bootstrap's weights, and the original weights. `job` is the sample and its
    model, or None to fit `procedure`.
    """
    (data, original_weights), (sample, model) = shared, job
    training_set = TrainingSet(data, sample.row_indices, kind.fitter, sample.frequencies)
    try:
        if not training_set.encoder.can_fit(training_set.y):
            raise FitError("one_class")
        in_sample, original = _score_model(
            model or kind.fitter.adjust_predictions(procedure(training_set), training_set),
            kind,
            data,
            metric_names,
            [_weight_sample(data, sample), (data.row_indices, original_weights)],
        )
    except FitError:
        return np.full(len(metric_names), np.nan)
    return np.subtract(in_sample, original)


def _weight_sample(data: Dataset, sample: RowSample) -> tuple[Indices, Floats | None]:
    """Return the rows of a bootstrap `sample` as `_score_model` takes them: repeated, or with frequency weights."""
    if not data.has_frequencies:
        return repeat_by_frequency(*sample), data.sample_weight
    return sample.row_indices, np.bincount(sample.row_indices, sample.frequencies, len(data)).astype(float)


def _score_model(
    model: Model,
    kind: Kind,
    data: Dataset,
    metric_names: Sequence[str],
    row_sets: Sequence[tuple[Indices, Floats | None]],
) -> list[list[float]]:
    """Return the values of `metric_names` for `model` on each of `row_sets`: (indices, all rows' weights)."""
    predictions = PredictionSet(
        data.y, model.predict(data.table)[None], data.row_indices, has_frequencies=data.has_frequencies
    )

    def compute_metric(name: str, row_indices: Indices, sample_weight: Floats | None) -> float:
        subset = replace(predictions, sample_weight=sample_weight)[row_indices]
        if name != LINEAR_SLOPE_METRIC:
            return kind.evaluator.metrics[name](subset).value
        formula = require_formula_model(model).formula.for_current_values
        linear_predictor = formula.compute_eta(formula.encode(data.table, row_indices))
        return float(
            fit_model(
                linear_predictor[:, None], kind.fitter.make_likelihood(subset.y, subset.sample_weight)
            ).coefficients[0]
        )

    return [[compute_metric(name, *row_set) for name in metric_names] for row_set in row_sets]
