"""The outcome and propensity models of an effect report's cohort."""

from copy import replace
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.frequencies import sum_rows
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.weighted import compute_weighted_mean, select_weights
from fitbrief.analyses.design.design_fit import list_basis_functions, with_knots
from fitbrief.analyses.design.design_spec import DesignSpec, Feature
from fitbrief.analyses.effects import confounding
from fitbrief.analyses.effects.baseline import compute_moments
from fitbrief.analyses.effects.cohort import EffectCohort
from fitbrief.analyses.effects.curves import choose_time_ticks, estimate_risk_curve
from fitbrief.analyses.effects.design import ExposureDesign, encode_values, make_exposure_design
from fitbrief.analyses.effects.measures import ExposureEffects, get_denominators, get_event_counts, get_family
from fitbrief.analyses.effects.records import DoseResponse, ExposureGroup
from fitbrief.analyses.effects.regression import compute_wald_p_value, get_row_weights
from fitbrief.analyses.effects.subgroups import split_at_quantiles
from fitbrief.analyses.effects.survival import get_follow_up
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.kinds.survival.proportional_hazards import compute_proportional_hazards_test
from fitbrief.analyses.procedures.training import Fitter
from fitbrief.data.errors import InputError

DOSE_GRID_SIZE, DOSE_GRID_QUANTILES = 15, (0.025, 0.975)
MIN_ROWS_PER_CUT_SIDE = 5


@dataclass(frozen=True)
class EffectAnalysis:
    """The models of one cohort, each fitted on first use."""

    cohort: EffectCohort

    @property
    def data(self) -> Dataset:
        return self.cohort.prepared.cohort.train

    @cached_property
    def fitter(self) -> Fitter:
        return make_kind(self.cohort.prepared.settings).fitter

    @property
    def family(self) -> str:
        return get_family(self.fitter)

    @property
    def has_risk_curves(self) -> bool:
        return self.family == "cox" and not self.data.design.get_columns("entry", "stratum")

    @cached_property
    def design(self) -> ExposureDesign:
        return make_exposure_design(self.data, self.fitter, self.cohort.exposure)

    @cached_property
    def grouping(self) -> tuple[list[str], Indices]:
        """The groups that are described, and each row's: the levels, or the thirds of a continuous exposure."""
        if self.design.level_indices is None:
            return split_at_quantiles(
                self.data.table[self.cohort.exposure], 3, self.data.representative_indices
            )
        return self.design.labels, self.design.level_indices

    @cached_property
    def baseline_indices(self) -> Indices:
        """The rows that Table 1 describes: all, or of start-stop intervals each subject's first in each group."""
        if not self.fitter.settings.target.subject:
            return self.data.row_indices
        order = np.argsort(SurvivalOutcome.from_array(self.data.y).entry, kind="stable")
        keys = np.column_stack([self.data.groups, self.grouping[1]])[order]
        return np.asarray(order[np.unique(keys, axis=0, return_index=True)[1]])

    @cached_property
    def event_indicators(self) -> Floats | None:
        """Each row's number of events; None for a numeric or ordinal outcome."""
        return get_event_counts(self.fitter, self.data.y)

    @cached_property
    def grade_cuts(self) -> list[int]:
        """The indices of the grades that have enough rows both below them and at or above them."""
        grades = range(1, len(self.fitter.settings.target.levels))
        return [
            k
            for k in grades
            if min(self.data.count_rows(self.data.y < k), self.data.count_rows(self.data.y >= k))
            >= MIN_ROWS_PER_CUT_SIDE
        ]

    @cached_property
    def headline_cut(self) -> int | None:
        """The cut that divides all rows most evenly, whatever their exposure; None without grades."""
        return min(
            self.grade_cuts,
            key=lambda k: abs(compute_weighted_mean(self.data.y >= k, self.data.frequencies) - 0.5),
            default=None,
        )

    @cached_property
    def propensity_sets(self) -> list[Floats]:
        """The propensities for each imputation; empty unless the study is observational, adjusted and has groups."""
        levels, options = self.design.level_indices, self.fitter.settings.analysis
        if levels is None or options.randomised or not self.cohort.adjusted_for:
            return []
        if self.data.design.get_columns("entry", "stratum", "cluster"):  # those models take no row weights
            return []
        weights = get_row_weights(self.data)
        return [
            confounding.fit_propensities(covariates, levels, weights)
            for covariates in self.design.covariate_sets
        ]

    @cached_property
    def weight_sets(self) -> list[Floats]:
        """The propensity weights of the rows, for each of `propensity_sets`."""
        weights = get_row_weights(self.data)
        return [
            confounding.compute_propensity_weights(p, self.grouping[1], weights) for p in self.propensity_sets
        ]

    def fit_effects(
        self,
        *,
        adjusted: bool,
        weighted: bool = False,
        cut: int | None = None,
        design: ExposureDesign | None = None,
    ) -> ExposureEffects:
        """Fit the outcome, or its indicator of grade `cut` and above, on the exposure and optionally the covariates."""
        design, fitter, data = design or self.design, self.fitter, self.data
        if cut is not None:
            fitter = make_kind(replace(fitter.settings, kind="classification")).fitter
            data = replace(data, y=(data.y >= cut).astype(float))
        design = design if adjusted else replace(design, covariate_sets=[np.empty((len(data), 0))])
        return ExposureEffects.fit(fitter, data, design, self.weight_sets if weighted else ())

    def fit_model_pair(
        self, *, adjusted: bool, weighted: bool = False
    ) -> tuple[ExposureEffects, ExposureEffects]:
        """Return the outcome's model, and the model of its absolute measures: the same one, except for grades."""
        effects = self.fit_effects(adjusted=adjusted, weighted=weighted)
        if self.headline_cut is None:
            return effects, effects
        return effects, self.fit_effects(adjusted=adjusted, weighted=weighted, cut=self.headline_cut)

    def check_groups(self) -> None:
        """Raise InputError if a group has no events in a model without a remedy, or no follow-up to the horizon."""
        if self.design.level_indices is None or self.family not in ("poisson", "quasi_binomial", "cox"):
            return
        assert self.event_indicators is not None
        for index, level in enumerate(self.design.labels):
            mask, group = self.design.level_indices == index, f'"{self.cohort.exposure}" is "{level}"'
            if not self.event_indicators[mask].any():
                raise InputError(
                    f"There are no events in the {self.data.count_rows(mask):,} rows where {group}, so the ratio is "
                    "zero or infinite. Merge that level with another, or analyse whether the event occurred as two "
                    "classes, for which Firth's method gives an interval."
                )
            if self.has_risk_curves:
                time, status = (values[mask] for values in get_follow_up(self.data))
                if time.max() < self.fitter.settings.target.horizon and not status[time == time.max()].all():
                    raise InputError(
                        f"Where {group}, nobody is followed until the horizon of "
                        f"{self.fitter.settings.target.horizon:g}. Give an earlier --horizon."
                    )

    def describe_group(
        self, index: int, crude: ExposureEffects, adjusted: ExposureEffects | None
    ) -> ExposureGroup:
        """Return the size and observed outcome of group `index`, with its standardised outcome if it is a level."""
        level, mask, target = self.grouping[0][index], self.grouping[1] == index, self.fitter.settings.target
        weights, y, has_levels = (
            get_row_weights(self.data),
            self.data.y[mask],
            self.design.level_indices is not None,
        )
        row_count, frequencies = self.data.count_rows(mask), select_weights(self.data.frequencies, mask)
        eligible_count, without_outcome = self.cohort.eligible_counts.get(level, (row_count, 0))
        group = ExposureGroup(
            level=level,
            rows=row_count,
            rows_eligible=eligible_count,
            rows_without_outcome=without_outcome,
            events=None
            if self.event_indicators is None
            else int(sum_rows(self.event_indicators[mask], frequencies)),
            subjects=int(mask[self.baseline_indices].sum()) if target.subject else None,
            crude=crude.estimate_quantities(index),
            adjusted=adjusted.estimate_quantities(index) if adjusted and has_levels else {},
        )
        match self.family:
            case "gaussian":
                return replace(group, sd=compute_moments(y, weights[mask], frequencies)[1] ** 0.5)
            case _ if (denominators := get_denominators(self.fitter, y)) is not None:
                return replace(group, denominator=sum_rows(denominators, frequencies))
            case _ if self.has_risk_curves:
                return replace(
                    group, curve=estimate_risk_curve(self.data, weights * mask, target, self.time_ticks)
                )
            case "proportional_odds":
                counts, totals = (
                    np.bincount(y.astype(np.intp), w, len(target.levels))
                    for w in (frequencies, weights[mask])
                )
                return replace(
                    group,
                    grade_counts=[int(count) for count in counts],
                    grade_proportions=(totals / totals.sum()).tolist(),
                )
            case _:
                return group

    @cached_property
    def time_ticks(self) -> list[float]:
        target = self.fitter.settings.target
        return choose_time_ticks(target) if self.has_risk_curves else []

    def estimate_dose_response(self) -> DoseResponse | None:
        """Return the curve of a continuous exposure; None for groups, or with too few distinct values for a spline."""
        if self.design.level_indices is not None:
            return None
        column_spec, x = self.design.spec.inputs[0], self.data.table[self.cohort.exposure]
        column_spec = (
            column_spec
            if column_spec.knots
            else with_knots(column_spec, column_spec.transform(x), self.data.frequencies)
        )
        if not column_spec.knots:
            return None
        features = tuple(Feature(column_spec.name, (part,)) for part in list_basis_functions(column_spec))
        spec = DesignSpec((column_spec,), features)
        low, high = np.quantile(x[self.data.representative_indices], DOSE_GRID_QUANTILES).tolist()
        grid = np.linspace(low, high, DOSE_GRID_SIZE)
        design = replace(
            self.design, spec=spec, exposure=spec.encode(self.data.table), settings=encode_values(spec, grid)
        )
        effects = self.fit_effects(adjusted=True, design=design)
        absolute = (
            effects
            if self.headline_cut is None
            else self.fit_effects(adjusted=True, design=design, cut=self.headline_cut)
        )
        points = [
            absolute.estimate_quantities(k)[absolute.quantities[0]]
            if absolute.quantities
            else effects.estimate_conditional(
                setting - encode_values(spec, np.array([float(design.labels[0])]))[0]
            )
            for k, setting in enumerate(design.settings)
        ]
        hypotheses = np.eye(len(features))
        return DoseResponse(
            x=grid,
            value=np.array([point.value for point in points]),
            low=np.array([point.low for point in points]),
            high=np.array([point.high for point in points]),
            curvature_p_value=compute_wald_p_value(effects.coefficients, hypotheses[1:]),
            overall_p_value=compute_wald_p_value(effects.coefficients, hypotheses),
            knot_count=len(column_spec.knots),
        )

    def compute_hazards_p_value(self, effects: ExposureEffects) -> float:
        """Return the exposure's Grambsch-Therneau p-value in the first imputation; NaN without times."""
        if self.family != "cox":
            return np.nan
        model = effects.models[0]
        term_indices = (np.arange(model.X.shape[1]) >= model.exposure_count).astype(np.intp)
        outcome = SurvivalOutcome.from_array(self.data.y, self.data.sample_weight).select_cause(1)
        linear_predictor = model.X @ model.coefficients
        return float(compute_proportional_hazards_test(model.X, outcome, linear_predictor, term_indices).p[0])
