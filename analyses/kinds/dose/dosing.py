"""The dosing section: the search over measurements and powers, and the trade-off between overdosing and underdosing."""

from collections import Counter
from contextlib import suppress

import numpy as np

from fitbrief.analyses.core.options import OVERDOSE_WEIGHTS
from fitbrief.analyses.core.records import (
    Array,
    Floats,
    Real,
    Record,
    Result,
    make_even_indices,
    round_for_plot,
)
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.inference.coefficient_inference import Effect, estimate_effect
from fitbrief.analyses.kinds.dose.procedure import DoseModel, refit_dose_model
from fitbrief.analyses.kinds.dose.solver import compute_relative_error
from fitbrief.analyses.model.coefficient_rounding import find_significant_digits
from fitbrief.analyses.model.effects import make_input_contrasts
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import FitError
from fitbrief.analyses.solvers.linalg import Mask
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.resample import CVResult

SPIKE_RATIO = 1.4  # a loss above this multiple of the previous power's is a spike
ALTERNATIVE_WEIGHTS = (0.1, 0.2, 1 / 3, 0.5, 1, 2, 3, 5, 10)
TOLERANCES = np.arange(0, 31) / 100


class WeightAlternative(Record):
    """The final formula refitted with another overdose weight, and its cross-validated proportions over,
    within and under.
    """

    weight: Real
    over: Real
    within: Real
    under: Real
    formula: Formula


class Dosing(Result):
    weight: Real
    subsets: list[tuple[str, ...]]
    powers: Array
    loss: Array  # subsets x powers, on the inner folds
    exhaustive: bool
    measurements: tuple[str, ...]
    power: Real
    best_measurements: tuple[str, ...]
    best_power: Real
    given_up: Real  # relative excess of the chosen form's loss over the minimum
    agreeing_folds: int  # that chose the same measurements and power
    folds: int
    categories: list[Effect]  # before merging
    blocks: dict[str, list[tuple[str, ...]]]
    trade_off: list[WeightAlternative]
    anaesthetic: WeightAlternative | None  # None if its fit did not converge
    wormer: WeightAlternative | None
    digits: int
    tolerances: Array
    accuracy: Array

    @property
    def spiking(self) -> Mask:
        """Mask of shape (subsets, ascending powers): where the loss exceeds SPIKE_RATIO times that of the
        previous power.
        """
        sorted_loss = self.loss[:, np.argsort(self.powers)]
        return np.asarray(
            sorted_loss > SPIKE_RATIO * np.column_stack([sorted_loss[:, 0], sorted_loss[:, :-1]])
        )

    @property
    def spikes(self) -> bool:
        return bool(self.spiking.any())


def analyse_dosing(evidence: Evidence) -> Dosing | None:
    """Summarise the dose search, and refit the formula over a grid of overdose weights. Return None without a
    dose model.
    """
    if "dose" not in evidence.validated:
        return None
    model = evidence.get_model("dose", DoseModel)
    data, search, validated = evidence.data, model.search, evidence.validated["dose"]
    options, power = evidence.settings.dose, model.formula.power
    best_subset, best_power = np.unravel_index(search.loss.argmin(), search.loss.shape)
    chosen_loss = search.loss[search.subsets.index(model.measurements), search.powers.tolist().index(power)]
    form_counts = Counter((frozenset(fold.measurements), fold.formula.power) for fold in validated.models)

    def evaluate_weight(weight: float) -> WeightAlternative:
        pairs = zip(validated.models, evidence.cv_splits.splits, strict=True)
        predictions, final = validated.scored, model  # a refit would lose their multiple imputation
        if weight != options.weight:
            models = [
                refit_dose_model(fold, data, train_indices, weight) for fold, (train_indices, _) in pairs
            ]
            predictions = CVResult.from_models(models, data, evidence.cv_splits).scored
            final = refit_dose_model(model, data, make_even_indices(len(data), MAX_FOLD_ROWS), weight)
        over, within, under = (
            predictions.compute_mean(
                has_dose_direction(predictions.y, predictions.predicted, options.tolerance, direction)
            )
            for direction in (-1, 0, 1)
        )
        return WeightAlternative(weight=weight, over=over, within=within, under=under, formula=final.formula)

    alternatives = {}
    for weight in sorted({*ALTERNATIVE_WEIGHTS, options.weight}):
        with suppress(FitError):
            alternatives[weight] = evaluate_weight(weight)
    anaesthetic, wormer = (alternatives.get(OVERDOSE_WEIGHTS[name]) for name in ("anaesthetic", "wormer"))
    unmerged, X = model.unmerged, model.formula.encode(data.table, data.sample_indices)
    contrasts = [
        c
        for column_spec in unmerged.inputs
        if column_spec.levels
        for c in make_input_contrasts(unmerged, column_spec)
    ]
    covariance = (
        evidence.fitter.compute_coefficient_covariance(FormulaModel(unmerged), data) if contrasts else None
    )
    return Dosing(
        weight=options.weight,
        subsets=search.subsets,
        powers=search.powers,
        loss=round_for_plot(search.loss),
        exhaustive=search.exhaustive,
        measurements=model.measurements,
        power=power,
        best_measurements=search.subsets[best_subset],
        best_power=search.powers[best_power],
        given_up=chosen_loss / search.loss.min() - 1 if search.loss.min() > 0 else 0,
        agreeing_folds=form_counts[frozenset(model.measurements), power],
        folds=len(validated.models),
        categories=[estimate_effect(unmerged, contrast, covariance) for contrast in contrasts],
        blocks=model.blocks,
        trade_off=list(alternatives.values()),
        anaesthetic=anaesthetic,
        wormer=wormer,
        digits=max(
            find_significant_digits((version or model).formula, X) for version in (anaesthetic, wormer)
        ),
        tolerances=TOLERANCES,
        accuracy=round_for_plot(
            [
                validated.scored.compute_mean(
                    has_dose_direction(validated.scored.y, validated.scored.predicted, t, 0)
                )
                for t in TOLERANCES
            ]
        ),
    )


# metric name to `direction` of `has_dose_direction`
DOSE_DIRECTIONS = {"within_dose": 0, "overdosed": -1, "underdosed": 1}
ROUNDING_MARGIN = 1e-12  # an error of exactly the tolerance is within it


def has_error_direction(y: Floats, predicted: Floats, tolerance: float, direction: int) -> Floats:
    """Return 1.0 where `predicted` is too high (`direction` -1), within `tolerance` (0) or too low (1), else 0.0.

    The error is relative to `predicted`.
    """
    error = compute_relative_error(y, predicted)
    return np.asarray(np.sign(error) * (np.abs(error) > tolerance + ROUNDING_MARGIN) == direction, float)


def has_dose_direction(y: Floats, predicted: Floats, tolerance: float, direction: int) -> Floats:
    """Return 1.0 where `predicted` is an overdose (`direction` -1), within `tolerance` (0) or an underdose
    (1), else 0.0.

    Unlike in `has_error_direction`, the error is relative to the true dose `y`, as in "10% too much".
    """
    return has_error_direction(predicted, y, tolerance, -direction)
