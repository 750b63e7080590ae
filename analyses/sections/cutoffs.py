"""Cut-offs on a marker, a score or a risk, for two classes: the requested ones and Youden's."""

import math
from copy import replace
from typing import Literal

import numpy as np

from fitbrief.analyses.cohort.external_models import ValidationCohort
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import round_range
from fitbrief.analyses.core.records import Floats, Record, Result
from fitbrief.analyses.core.splits import CVSplits
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.validation.cutoffs import (
    Accuracy,
    CutoffRule,
    detect_low_positive,
    estimate_accuracy,
    fit_youden_rule,
)
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.errors import InputError


class Cutoff(Record):
    model: str
    scale: Literal["column", "risk"]  # the units of the column `model`, or a probability
    value: float
    is_low_positive: bool
    is_youden: bool
    # By source: "given" (rows that played no part in the choice), "apparent", "cross_validated", or a test set.
    accuracy: dict[str, Accuracy]


class Cutoffs(Result):
    cutoffs: list[Cutoff]  # for each model, the requested ones and then Youden's


def analyse_cutoffs(evidence: Evidence) -> Cutoffs | None:
    """Evaluate cut-offs on the recommended model's risk, out of fold and on each test set; None without `cutoff`."""
    if not (requested_values := evidence.kind.settings.analysis.cutoff):
        return None
    if not evidence.has_signal:
        return Cutoffs(cutoffs=[])
    data, name, out_of_fold = evidence.data, evidence.recommended, evidence.scored
    test_predictions = {
        source: evidence.predict_final(name, test_data) for source, test_data in evidence.cohort.tests.items()
    }

    def make_cutoff(rule: CutoffRule, is_positive: np.ndarray, is_youden: bool) -> Cutoff:
        accuracy = {"cross_validated": estimate_accuracy(out_of_fold, is_positive)} | {
            source: estimate_accuracy(predictions, rule.classify(predictions.predicted[0]))
            for source, predictions in test_predictions.items()
        }
        return Cutoff(
            model=name,
            scale="risk",
            value=rule.value,
            is_low_positive=False,
            is_youden=is_youden,
            accuracy=accuracy,
        )

    rules = map(CutoffRule, sorted(set(requested_values)))
    cutoffs = [make_cutoff(rule, rule.classify(out_of_fold.predicted[0]), False) for rule in rules]
    final_risks = evidence.predict_final(name, data).predicted[0]
    youden_rule = fit_youden_rule(data.y, final_risks, data.sample_weight, is_direction_known=True)
    if math.isfinite(youden_rule.value):
        fold_risks = [model.predict(data.table) for model in evidence.validated[name].models]
        is_positive = _classify_out_of_fold(data, evidence.cv_splits, fold_risks, is_direction_known=True)
        cutoffs.append(make_cutoff(youden_rule, is_positive, True))
    return Cutoffs(cutoffs=cutoffs)


def analyse_external_cutoffs(cohort: ValidationCohort) -> Cutoffs | None:
    """Evaluate cut-offs on each given model; None unless the outcome has two classes.

    A requested value applies to each model whose range contains it. Raises InputError if there is none.
    """
    if not get_traits(cohort.settings.kind).has_cutoffs:
        return None
    data, options = cohort.data, cohort.settings.analysis
    cv_splits = data.make_outer_splits(data.y, 1, options.seed)
    cutoffs, ranges = [], {}
    for name, model in cohort.models.items():
        # A column is read in its own units, since `predicted` divides percentages by 100.
        is_risk = model.formula is not None
        scores = model.predicted if is_risk else data.table[name]
        is_probability = not model.is_rank_only and scores.max() <= 1
        low, high = ranges[name] = (0.0, 1.0) if is_probability else round_range(scores)
        predictions = PredictionSet.from_dataset(data, scores[None])
        is_low_positive = not is_risk and detect_low_positive(data.y, scores, data.sample_weight)
        evaluations = [
            (rule, {"given": estimate_accuracy(predictions, rule.classify(scores))})
            for value in sorted(set(options.cutoff))
            if low <= value <= high
            for rule in [CutoffRule(value, is_low_positive)]
        ]
        youden_rule = fit_youden_rule(data.y, scores, data.sample_weight, is_risk)
        if math.isfinite(youden_rule.value):
            out_of_fold = replace(
                PredictionSet.from_dataset(data, scores[None, cv_splits.test_slice], cv_splits.test_slice),
                folds=cv_splits.folds[:1],
            )
            is_positive = _classify_out_of_fold(data, cv_splits, [scores] * len(cv_splits.splits), is_risk)
            accuracy = {
                "apparent": estimate_accuracy(predictions, youden_rule.classify(scores)),
                "cross_validated": estimate_accuracy(out_of_fold, is_positive),
            }
            evaluations.append((youden_rule, accuracy))
        cutoffs += [
            Cutoff(
                model=name,
                scale="risk" if is_risk else "column",
                value=rule.value,
                is_low_positive=rule.is_low_positive,
                is_youden=rule is youden_rule,
                accuracy=accuracy,
            )
            for rule, accuracy in evaluations
        ]
    for value in options.cutoff:
        if not any(low <= value <= high for low, high in ranges.values()):
            limits = "; ".join(f'"{name}": {low:g} to {high:g}' for name, (low, high) in ranges.items())
            raise InputError(f"--cutoff {value:g} is out of range ({limits}). Give it in those units.")
    return Cutoffs(cutoffs=cutoffs) if cutoffs else None


def _classify_out_of_fold(
    data: Dataset, cv_splits: CVSplits, fold_scores: list[Floats], is_direction_known: bool
) -> np.ndarray:
    """Return the first repeat's classification of the test rows, by Youden's rule on each split's training rows.

    `fold_scores` has the scores of all rows for each split.
    """
    fold_labels = [
        fit_youden_rule(data.y[train], scores[train], data.get_sample_weight(train), is_direction_known)
        .classify(scores[test])
        .astype(float)
        for scores, (train, test) in zip(fold_scores, cv_splits.splits, strict=True)
    ]
    return np.asarray(cv_splits.collect_predictions(fold_labels)[0] == 1)
