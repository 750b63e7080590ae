"""The model with every candidate: how far it overfits or, for classification, its ROC curve in each fold."""

import numpy as np

from fitbrief.analyses.core.records import Points, Real, Result, note
from fitbrief.analyses.validation.curves import TrainTestScatter, compute_roc_curve, make_train_test_scatter
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.metrics import compute_auc

OVERFIT_ERROR_RATIO = 1.25  # the error on new rows over the error on training rows
MAX_LOST_GAIN_FRACTION = (
    0.3  # of the apparent gain; the error of a weak model barely rises, however it overfits
)


class Full(Result):
    parameters: int
    aliased: list[str]  # terms with a column that earlier ones determine exactly
    separated: bool
    apparent: dict[str, Real]
    overfits: bool  # judged without the hold-out
    fit: TrainTestScatter | None
    curves: list[Points]
    areas: list[Real]
    area_sd: Real


def _is_overfitted(evidence: Evidence) -> bool:
    """Return whether cross-validation raises the full model's error, or lowers its gain over the baseline, by much."""
    apparent_loss, validated_loss = evidence.compute_apparent_loss("full"), evidence.mean_losses["full"]
    apparent_gain = evidence.mean_losses["baseline"] - apparent_loss
    return bool(
        validated_loss > OVERFIT_ERROR_RATIO**2 * apparent_loss
        or (evidence.has_signal and validated_loss - apparent_loss > MAX_LOST_GAIN_FRACTION * apparent_gain)
    )


def analyse_full_model(evidence: Evidence) -> Full | None:
    """Return the full model's apparent metrics, aliased terms and per-fold ROC curves, or None if the section
    does not apply.
    """
    if "full" not in evidence.formula_models:
        return None
    model = evidence.formula_models["full"]
    fitted_features = set(model.formula.without_exposure.features)
    aliased = list(
        dict.fromkeys(f.term for f in evidence.training_set.design_spec.features if f not in fitted_features)
    )
    apparent_predictions = evidence.predict_final("full", evidence.data)
    curves, areas, overfits = [], [], True
    if "full" in evidence.validated:
        overfits = _is_overfitted(evidence)
        predictions = evidence.validated["full"].scored
        for repeat_index, row_indices in (
            predictions.iter_folds() if evidence.fitter.prediction_type == "risk" else ()
        ):
            fold = predictions[row_indices]
            if repeat_index == 0 and 0 < fold.y.sum() < len(row_indices):
                curves.append(compute_roc_curve(fold.y, fold.predicted[0], fold.sample_weight))
                areas.append(compute_auc(fold.y, fold.predicted[0], fold.sample_weight))
    findings = [note("collinear", exact=True, terms=list(aliased))] if aliased else []
    final_findings = (
        evidence.evaluator.get_findings("final", evidence) if evidence.has_signal and model.separated else ()
    )
    if model.separated and not any(
        f.code == "separation" and f.severity == "caution" for f in final_findings
    ):
        findings.append(note("separation", model="full", levels=[]))
    if evidence.settings.analysis.prespecified and not findings:
        return None  # it is the final model, whose overfitting has a section of its own
    return Full(
        findings=tuple(findings),
        parameters=len(fitted_features),
        aliased=aliased,
        separated=model.separated,
        apparent={
            name: estimate.value
            for name, estimate in evidence.evaluator.compute_metrics(apparent_predictions).items()
        },
        overfits=overfits,
        fit=make_train_test_scatter(evidence, "full"),
        curves=curves,
        areas=areas,
        area_sd=float(np.std(areas, ddof=1)) if len(areas) > 1 else np.nan,
    )
