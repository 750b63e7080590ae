"""The full model on raw, logged and row-normalised inputs, with detection limits as given."""

from copy import replace

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import Estimate, Result
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.metrics import estimate_skill_score
from fitbrief.analyses.validation.model_results import score_predictions
from fitbrief.analyses.validation.prediction_set import PredictionSet


class Scalings(Result):
    model: str
    metrics: dict[str, dict[str, Estimate]]
    best: str
    clear: list[str]  # the scalings that are significantly worse than the best


def normalise_rows(data: Dataset) -> Dataset:
    """Return `data` with each row's numeric predictors divided by their Euclidean norm.

    Nothing is estimated across rows, so this can precede cross-validation without leakage.
    """
    values = data.table.values.copy(order="F")
    numeric_mask = np.array(
        [column.kind == "number" and column.name not in data.offsets for column in data.table.columns]
    )
    row_norms = np.sqrt(np.nansum(values[:, numeric_mask] ** 2, axis=1, keepdims=True))
    values[:, numeric_mask] /= np.where(row_norms > 0, row_norms, 1)
    return replace(data, table=replace(data.table, values=values))


def analyse_scalings(evidence: Evidence) -> Scalings | None:
    """Cross-validate the reference model on raw, log and row-normalised inputs; None unless requested and fitted."""
    if not evidence.settings.analysis.scalings:
        return None
    model = evidence.reference_model
    variants = {
        "raw": (None, "none"),
        "log": (None, "log"),
        "row_normalised": (normalise_rows(evidence.data), "none"),
    }
    predictions: dict[str, PredictionSet] = {}
    for name, (data, transform) in variants.items():
        cv_results = evidence.cross_validate(
            {name: evidence.procedures[model]}, data, transform=transform, limits="as-given"
        )
        predictions |= {name: cv_results[name].scored} if cv_results else {}
    if not predictions:
        return None
    losses = {name: result.compute_losses(evidence.fitter) for name, result in predictions.items()}
    best = min(losses, key=lambda name: predictions[name].compute_mean(losses[name]))
    return Scalings(
        model=model,
        metrics={name: score_predictions(evidence, result) for name, result in predictions.items()},
        best=best,
        clear=[
            name
            for name in predictions
            if estimate_skill_score(losses[best], losses[name], predictions[best]).low > 0
        ],
    )
