"""A fitted model as plain data: it predicts from raw columns, and is serialisable to JSON."""

from copy import replace
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fitbrief.analyses.core.records import Floats
from fitbrief.analyses.design.design_spec import ALL_ROWS, DesignSpec, RowSelector
from fitbrief.analyses.model.links import LINKS, Link, LinkName
from fitbrief.analyses.model.random_effects import RandomEffects, marginalise_eta
from fitbrief.data.table import Table

BATCH_ROW_COUNT = 2**15  # bounds the size of the design matrix in memory


@dataclass(frozen=True)
class LinearPredictor:
    """The intercept and coefficients of one additional linear predictor."""

    intercept: float
    coefficients: tuple[float, ...]


@dataclass(frozen=True)
class HorizonBaseline:
    """The baseline hazards of one stratum, up to one horizon."""

    horizon: float
    level: str  # of the strata; "" without strata
    shifts: tuple[
        float, ...
    ]  # per cause, the log cumulative hazard at `horizon` minus the formula's intercept
    timing: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Formula(DesignSpec):
    """A design specification with fitted coefficients: link(prediction) = intercept + features @ coefficients."""

    intercept: float
    coefficients: tuple[float, ...]
    link: LinkName
    power: float = 1.0
    # Upper limit of the linear predictor, less any exposure's offset. Under a log link, a row that is extreme in
    # several inputs would otherwise get an unbounded prediction.
    cap: float | None = None
    # further linear predictors on the same features: other classes, or competing events
    others: tuple[LinearPredictor, ...] = ()
    cutpoints: tuple[float, ...] = ()
    # per linear predictor, the fraction of the horizon's cumulative hazard at equally spaced times
    timing: tuple[tuple[float, ...], ...] = ()
    exposure: str = ""  # the last input and feature, if its coefficient is fixed at 1
    floor: float | None = None  # lower limit of the linear predictor
    # Of a mixed model with a logit or log link. Predictions are means over them; `compute_eta` sets them to 0.
    random_effects: RandomEffects | None = None
    strata: str = ""  # the last input, if its features hold the log ratios of the strata's baseline hazards
    baselines: tuple[HorizonBaseline, ...] = ()  # by horizon and then stratum, if there are several
    points: tuple[int, ...] = ()  # of each feature, if the coefficients are multiples of them
    # Of a Cox model on time-varying predictors, without its strata. `coefficients` then give risks from first values.
    current_coefficients: tuple[float, ...] = ()

    @classmethod
    def from_design(cls, design_spec: DesignSpec, intercept: float, coef: Floats, link: LinkName) -> Formula:
        """Return a formula with one linear predictor, from `coef` for each feature of `design_spec`.

        Features with a zero coefficient are dropped.
        """
        return cls((), (), float(intercept), tuple(coef.tolist()), link).with_design(design_spec)

    @classmethod
    def from_coefficients(cls, intercepts: ArrayLike, coef: Floats, link: LinkName) -> Formula:
        """Return a formula with parameters but no inputs or features; `with_design` attaches those.

        `coef` has shape (features,) or (features, linear predictors), with one of `intercepts` per linear predictor.
        """
        intercept_list = np.ravel(intercepts).tolist()
        first_coef, *other_coefs = map(tuple, coef.reshape(len(coef), len(intercept_list)).T.tolist())
        return cls(
            (),
            (),
            intercept_list[0],
            first_coef,
            link,
            others=tuple(map(LinearPredictor, intercept_list[1:], other_coefs, strict=False)),
        )

    def with_design(self, design_spec: DesignSpec) -> Formula:
        """Return these coefficients attached to the features of `design_spec`, without unused features,
        inputs and knots.
        """
        nonzero_indices = np.flatnonzero(self.coefficient_matrix.any(axis=1)).tolist()
        features = tuple(design_spec.features[j] for j in nonzero_indices)
        used_inputs = {basis_function.input for feature in features for basis_function in feature.parts}
        spline_inputs = {
            basis_function.input
            for feature in features
            for basis_function in feature.parts
            if basis_function.spline
        }
        inputs = tuple(
            replace(column_spec, knots=())
            if column_spec.knots and column_spec.name not in spline_inputs
            else column_spec
            for column_spec in design_spec.inputs
            if column_spec.name in used_inputs
        )
        return replace(self, inputs=inputs, features=features).with_coefficients(
            self.intercepts, self.coefficient_matrix[nonzero_indices]
        )

    def with_coefficients(self, intercepts: Floats, coef: Floats) -> Formula:
        """Return a copy with new `intercepts` (linear predictors,) and `coef` (features, linear predictors)."""
        updated = self.from_coefficients(intercepts, coef, self.link)
        return replace(
            self, intercept=updated.intercept, coefficients=updated.coefficients, others=updated.others
        )

    @property
    def link_function(self) -> Link:
        """The `Link` that `link` names, with this formula's power, cutpoints and timing."""
        return LINKS[self.link](self.power, self.cutpoints, self.timing)

    @property
    def terms(self) -> list[str]:
        return [term for term in super().terms if term not in (self.exposure, self.strata)]

    @property
    def without_exposure(self) -> Formula:
        """The formula without its exposure offset or strata, so that every coefficient is a regression's."""
        if not (name := self.exposure or self.strata):
            return self
        count = sum(feature.term != name for feature in self.features)
        inputs, features, coef = self.inputs[:-1], self.features[:count], self.coefficients[:count]
        return replace(self, inputs=inputs, features=features, coefficients=coef, exposure="", strata="")

    @property
    def for_current_values(self) -> Formula:
        """The formula whose coefficients are log hazard ratios of current values. It is for effects, not risks."""
        if not self.current_coefficients:
            return self
        coefficients = self.current_coefficients + self.coefficients[len(self.current_coefficients) :]
        return replace(self, coefficients=coefficients, current_coefficients=())

    def at_horizon(self, horizon: float) -> Formula:
        """Return the formula for the risk by `horizon`, which must be that of one of `baselines`."""
        reference, *others = (baseline for baseline in self.baselines if baseline.horizon == horizon)
        coef = self.coefficient_matrix
        coef[len(coef) - len(others) :, 0] = [other.shifts[0] - reference.shifts[0] for other in others]
        shifted = self.with_coefficients(self.intercepts + reference.shifts, coef)
        return replace(shifted, timing=reference.timing, baselines=())

    @property
    def intercepts(self) -> Floats:
        return np.array([self.intercept, *(other.intercept for other in self.others)])

    @property
    def coefficient_matrix(self) -> Floats:
        """The coefficients, with shape (features, linear predictors)."""
        return np.array([self.coefficients, *(other.coefficients for other in self.others)]).T

    def select_linear_predictor(self, index: int) -> Formula:
        """Return a formula that has only the linear predictor at `index`."""
        return self.with_coefficients(self.intercepts[index], self.coefficient_matrix[:, index])

    def compute_linear_predictors(self, X: Floats) -> Floats:
        """Return all linear predictors for the design matrix `X`, clipped, with shape (n, linear predictors)."""
        linear_predictors = (
            X @ self.coefficient_matrix + self.intercepts if self.others else self.compute_eta(X)[:, None]
        )
        if self.points:  # equal totals must tie, whichever conditions were summed
            linear_predictors = linear_predictors.round(12)
        if self.random_effects:
            variance = self.random_effects.compute_variance(X, self.features)
            linear_predictors = marginalise_eta(linear_predictors, variance[:, None], self.link)
        if self.exposure and self.cap is not None:
            caps = self.cap + X[:, -1:]
            capped: Floats = np.minimum(linear_predictors, caps)
            return capped
        return self.clip_linear_predictors(linear_predictors)

    def clip_linear_predictors(self, linear_predictors: Floats) -> Floats:
        """Return `linear_predictors` clipped to [`floor`, `cap`], where those are set."""
        return (
            linear_predictors
            if self.floor is None and self.cap is None
            else np.clip(linear_predictors, self.floor, self.cap)
        )

    def compute_eta(self, X: Floats) -> Floats:
        """Return the first linear predictor for the design matrix `X`, unclipped, with shape (n,)."""
        return np.asarray(X @ np.array(self.coefficients) + self.intercept)

    def predict_eta(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return the first linear predictor, unclipped, for `row_indices` of the raw `table`."""
        return self.compute_eta(self.encode(table, row_indices))

    def invert(self, eta: Floats) -> Floats:
        """Clip the linear predictor `eta`, which excludes any exposure's offset, and apply the inverse link."""
        return self.link_function.invert(self.clip_linear_predictors(eta))

    def predict_response(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return predictions on the outcome scale for `row_indices` of `table`: (n,), or probabilities (n, levels)."""
        indices = np.arange(len(table.values))[row_indices] if isinstance(row_indices, slice) else row_indices
        batches = (
            [row_indices]
            if len(indices) <= BATCH_ROW_COUNT
            else np.array_split(indices, len(indices) // BATCH_ROW_COUNT + 1)
        )
        return self.link_function.predict_response(
            np.concatenate([self.compute_linear_predictors(self.encode(table, batch)) for batch in batches])
        )

    def predict(self, table: Table, row_indices: RowSelector = ALL_ROWS) -> Floats:
        """Return one number per row: the prediction, or the link's scalar summary of level probabilities."""
        return self.link_function.to_scalar_prediction(self.predict_response(table, row_indices))

    def round_parameters(self, digits: int) -> Formula:
        """Return a copy with intercepts, coefficients and cutpoints rounded to `digits` significant digits."""
        round_values = np.vectorize(lambda value: float(f"{value:.{digits}g}"), otypes=[float])
        cutpoints = tuple(round_values(self.cutpoints).tolist())
        return replace(self, cutpoints=cutpoints).with_coefficients(
            round_values(self.intercepts), round_values(self.coefficient_matrix)
        )
