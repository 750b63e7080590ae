"""The effects of any fitted formula: its contrasts, coefficient covariance, and conditional and marginal effects."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.records import make_even_indices
from fitbrief.analyses.core.splits import MAX_FOLD_ROWS
from fitbrief.analyses.core.weighted import select_population_rows
from fitbrief.analyses.inference.coefficient_inference import (
    CoefficientCovariance,
    Effect,
    estimate_contrasts,
)
from fitbrief.analyses.model.effects import Contrast, select_contrasts
from fitbrief.analyses.model.partial_dependence import MAX_AVERAGED_ROWS, PartialDependence
from fitbrief.analyses.procedures.models import FormulaModel
from fitbrief.analyses.procedures.training import Fitter


@dataclass(frozen=True)
class ModelEffects:
    """The effects of `model`, which `fitter` fitted to all of `data`. Each property is computed on first use."""

    model: FormulaModel
    data: Dataset
    fitter: Fitter

    @cached_property
    def ranked_terms(self) -> list[str]:
        """The model's terms, the most important first."""
        formula, data = self.model.formula, self.data
        max_count = min(MAX_FOLD_ROWS, max(data.row_count, MAX_AVERAGED_ROWS))
        row_indices = select_population_rows(data.sample_weight, len(data), max_count)
        return self.fitter.rank_terms(formula, formula.encode(data.table, row_indices))

    @cached_property
    def contrasts(self) -> list[Contrast]:
        """The changes of input for which effects are reported."""
        steps = self.fitter.settings.predictors.step
        return select_contrasts(
            self.model.formula, self.data.table, self.ranked_terms, steps, self.data.frequencies
        )

    @cached_property
    def covariance(self) -> CoefficientCovariance:
        """The coefficient covariance of the unpenalised refit, or the pooled one under multiple imputation."""
        return self.fitter.compute_coefficient_covariance(self.model, self.data)

    @cached_property
    def conditional(self) -> list[Effect]:
        """Each contrast's effect with the other inputs at their reference values; without an interval if shrunk."""
        covariance = None if self.model.is_shrunk else self.covariance
        return estimate_contrasts(
            self.model.formula, self.contrasts, covariance, self.fitter.settings.target.levels
        )

    @cached_property
    def marginal(self) -> list[Effect]:
        """Each contrast's effect, averaged over the rows on the link's scale and then converted to the reported one.

        It differs from `conditional` only if the formula has interactions.
        """
        formula, levels, averaged = (
            self.model.formula.for_current_values,
            self.fitter.settings.target.levels,
            [],
        )
        row_indices = make_even_indices(len(self.data), MAX_AVERAGED_ROWS)
        models = [
            PartialDependence(
                formula.select_linear_predictor(k), self.data.table, row_indices, self.data.sample_weight
            )
            for k in range(len(formula.intercepts))
        ]
        for effect in self.conditional:
            model = models[levels.index(effect.level) - 1 if effect.level else 0]
            size = effect.contrast.compute_effect(model.make_marginal_formula(effect.contrast.input))
            (value,) = formula.link_function.to_reported_scale(np.array([size]))
            averaged.append(replace(effect, size=replace(effect.size, value=float(value))))
        return averaged


def estimate_effects(model: FormulaModel, data: Dataset, fitter: Fitter) -> ModelEffects:
    """Return the effects of `model`, which `fitter` fitted to all of `data`."""
    return ModelEffects(model, data, fitter)
