"""The settings that affect model fitting. Each class is a table of the study file."""

import math
from copy import replace
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    field_validator,
    model_validator,
)

from fitbrief.analyses.core.random_factors import RandomFactor
from fitbrief.analyses.core.study_design import StudyDesign
from fitbrief.analyses.core.traits import validate_kind_name

KindName = Annotated[str, AfterValidator(validate_kind_name)]
ModelName = Literal[
    "full", "forward", "backward", "best_subset", "ridge", "lasso", "elastic_net", "curved", "boosting"
]
Fraction = Annotated[float, Field(gt=0, lt=1)]
Positive = Annotated[float, Field(gt=0)]

# The anaesthetic weight is that of Data 100's donkey notebook (Berkeley, 2017).
OVERDOSE_WEIGHTS = {"anaesthetic": 3.0, "wormer": 1 / 3, "antibiotic": 1 / 3, "symmetric": 1.0}


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


def _validate_knots(knots: tuple[float, ...]) -> tuple[float, ...]:
    """Return `knots`, or raise ValueError unless there are at least three, strictly increasing."""
    if len(knots) < 3 or list(knots) != sorted(set(knots)):
        raise ValueError("give at least three knots, in rising order")
    return knots


def _validate_thresholds(bounds: tuple[float, float]) -> tuple[float, float]:
    """Return the risk `bounds`, or raise ValueError unless the first is below the second."""
    if bounds[0] >= bounds[1]:
        raise ValueError("give the lower risk first")
    return bounds


def _wrap_number(value: object) -> object:
    """Return a number as a 1-tuple, and any other `value` unchanged."""
    return (value,) if isinstance(value, int | float) else value


def _parse_steps(value: object) -> object:
    """Return the command line's "COL=AMOUNT" strings as a mapping, and any other `value` unchanged."""
    if not isinstance(value, str | list | tuple):
        return value
    pairs = [str(text).rpartition("=") for text in ([value] if isinstance(value, str) else value)]
    if not all(name for name, _, _ in pairs):
        raise ValueError("give each as COL=AMOUNT, such as age=10")
    return {name.strip(): amount for name, _, amount in pairs}


class Predictors(Options):
    include: tuple[str, ...] | None = Field(
        default=None, description="the candidates; by default every usable column"
    )
    drop: tuple[str, ...] = Field(default=(), description="columns to leave out")
    keep: tuple[str, ...] = Field(
        default=(), description="columns to use even if they look like an id or a leak"
    )
    as_typed: tuple[str, ...] = Field(
        default=(), description="columns whose values are all real, even 999 or one far from the rest"
    )
    categorical: tuple[str, ...] = Field(default=(), description="columns whose numbers are categories")
    force: tuple[str, ...] = Field(default=(), description="terms that every model must have")
    splines: tuple[str, ...] = Field(default=(), description="terms that get a restricted cubic spline")
    knots: dict[str, Annotated[tuple[float, ...], AfterValidator(_validate_knots)]] = Field(
        default_factory=dict, description="splines with fixed knots, in the column's units"
    )
    caps: dict[str, float] = Field(default_factory=dict, description="a higher value counts as this one")
    step: Annotated[dict[str, Positive], BeforeValidator(_parse_steps)] = Field(
        default_factory=dict, description="the increment for which a column's effects are given"
    )
    interactions: tuple[tuple[str, str], ...] = Field(
        default=(), description="pairs, forced in with their parts"
    )
    transform: Literal["auto", "none", "log"] = Field(default="auto", description="auto, none or log")
    missing: Literal["auto", "drop", "impute"] = Field(default="auto", description="auto, drop or impute")
    limits: Literal["auto", "common", "as-given"] = Field(
        default="auto", description="auto, common or as-given"
    )

    @property
    def spline_columns(self) -> tuple[str, ...]:
        """The columns that get a spline, with or without fixed knots."""
        return tuple(dict.fromkeys([*self.splines, *self.knots]))


class Analysis(Options):
    models: tuple[ModelName, ...] | None = Field(
        default=None, description="by default all that suit the table"
    )
    stop: Literal["auto", "aic", "bic", "cv"] = Field(default="auto", description="how selection stops")
    one_se: bool = Field(default=False, description="tune to the simplest model within one standard error")
    max_terms: Annotated[int, Field(ge=1)] | None = Field(
        default=None, description="where forward selection ends"
    )
    points: Annotated[int, Field(ge=1, le=20)] | None = Field(
        default=None, description="adds a points score with at most this many conditions"
    )
    holdout: Annotated[float, Field(ge=0, le=0.5)] = Field(
        default=0, description="share of rows kept for a last test"
    )
    seed: Annotated[int, Field(ge=0, lt=2**32)] = Field(default=0, description="of every random split")
    bootstraps: Annotated[int, Field(ge=0, le=10_000)] | None = Field(
        default=None, description="0 turns them off"
    )
    specificity: Fraction = Field(default=0.9, description="at which sensitivity is reported")
    prevalence: Fraction | None = Field(default=None, description="at which predictive values are reported")
    subgroups: tuple[str, ...] | None = Field(
        default=None, description="columns to break performance down by"
    )
    thresholds: Annotated[tuple[Fraction, Fraction], AfterValidator(_validate_thresholds)] | None = Field(
        default=None, description="the lowest and highest risk at which anyone would act"
    )
    cutoff: Annotated[tuple[float, ...], BeforeValidator(_wrap_number)] = Field(
        default=(), description="risks, or values of a given marker, at which accuracy is reported"
    )
    prespecified: bool = Field(default=False, description="fit the full model as written, and search nothing")
    added: tuple[str, ...] = Field(default=(), description="columns whose worth beside the others is asked")
    validate_by: str | None = Field(default=None, description="a centre to leave out in turn, or a date")
    effect: str | None = Field(default=None, description="the exposure whose effect is reported")
    reference: str | None = Field(default=None, description="its level that the others are compared with")
    adjust: tuple[str, ...] = Field(default=(), description="the columns that the effect is adjusted for")
    randomised: bool = Field(default=False, description="the exposure was allocated at random")
    random: tuple[str, ...] = Field(default=(), description="columns whose clusters get a random intercept")
    random_slope: tuple[str, ...] = Field(default=(), description="predictors whose slope differs by cluster")
    scalings: bool = Field(default=False, description="compare raw, log and row-normalised inputs")
    libraries: bool = Field(default=False, description="compare statsmodels with scikit-learn")

    @property
    def decision_cutoff(self) -> float | None:
        """The first `cutoff`, which is the decision threshold unless another `specificity` is requested."""
        is_default_specificity = self.specificity == Analysis.model_fields["specificity"].default
        return self.cutoff[0] if self.cutoff and is_default_specificity else None

    @field_validator("models", mode="before")
    @classmethod
    def _reject_points_model(cls, models: object) -> object:
        """Reject "points" among `models`, because that model needs its number of conditions."""
        if isinstance(models, list | tuple) and "points" in models:
            raise ValueError("a points score is added with --points N, its number of conditions")
        return models

    @model_validator(mode="after")
    def _check_effect_options(self) -> Self:
        """Reject `reference`, `adjust` and `randomised` without `effect`."""
        if not self.effect and (self.reference or self.adjust or self.randomised):
            raise ValueError("reference, adjust and randomised need effect, the exposure's column")
        return self

    @model_validator(mode="before")
    @classmethod
    def _prespecify_mixed_model(cls, values: Any) -> Any:
        """Set `prespecified` with `random`, because a mixed model is fitted as written."""
        if not isinstance(values, dict):
            return values
        if values.get("random_slope") and not values.get("random"):
            raise ValueError(
                "random_slope needs random, the column of the clusters between which the slope differs"
            )
        if values.get("random") and set(values.get("models") or ()) - {"full"}:
            raise ValueError(
                "random fits the full model alone, so leave models out, or use group in its place"
            )
        return values | {"prespecified": True} if values.get("random") else values

    @property
    def requested_models(self) -> tuple[ModelName, ...] | None:
        """The models to fit; None for all that are applicable to the table."""
        return ("full",) if self.prespecified else self.models


class Dose(Options):
    loss: Literal["anaesthetic", "wormer", "antibiotic", "symmetric"] = Field(
        default="anaesthetic", description="anaesthetic, wormer, antibiotic or symmetric"
    )
    overdose_weight: Positive | None = Field(default=None, description="your own weights, in place of `loss`")
    underdose_weight: Positive | None = None
    tolerance: Fraction = Field(default=0.1, description="the relative error that counts as accurate")
    simplicity: Annotated[float, Field(ge=0, le=1)] = Field(
        default=0.05, description="loss given up for plainness"
    )
    measurements: tuple[str, ...] | None = Field(default=None, description="pins the measurements")
    power: Annotated[float, Field(ge=-3, le=3)] | None = Field(
        default=None, description="pins the power; 0 is the log"
    )
    categories: dict[str, tuple[tuple[str, ...], ...]] | None = Field(
        default=None, description="pins the factors, each with the levels to merge"
    )

    @property
    def has_custom_weights(self) -> bool:
        return self.overdose_weight is not None or self.underdose_weight is not None

    @property
    def weight(self) -> float:
        """The loss of an overdose divided by that of an underdose of the same size."""
        if self.has_custom_weights:
            return (self.overdose_weight or 1) / (self.underdose_weight or 1)
        return OVERDOSE_WEIGHTS[self.loss]

    @model_validator(mode="after")
    def _check_weight_ratio(self) -> Self:
        """Reject overdose and underdose weights that differ by a factor of more than 1,000."""
        if not 1e-3 <= self.weight <= 1e3:
            raise ValueError("one weight may be at most 1,000 times the other")
        return self


class Target(Options):
    """The prediction target's parameters beyond the outcome column. They are determined once, on the training rows."""

    time: str = ""  # the column of follow-up times
    horizon: float = 0.0  # in that column's units,
    horizon_chosen: bool = False  # chosen automatically, not set by the study
    time_unit: Literal["days", "weeks", "months", "years", ""] = ""
    time_unit_guessed: bool = False  # from the size of the times alone
    competing: tuple[str, ...] = ()
    other_horizons: tuple[float, ...] = ()
    entry: str = ""  # the column of entry times, or of the dates from which time counts
    start: float = 0.0  # the rounded earliest entry, from which risks count
    subject: str = ""  # the column that links one subject's intervals
    is_time_varying: bool = False  # a predictor changes between those intervals
    strata: str = ""
    strata_levels: tuple[str, ...] = ()
    is_stopped: bool = False  # effects change after the horizon, so models are fitted to the events before it
    omitted_horizons: tuple[float, ...] = ()  # requested, but later than a stopped fit reaches
    exposure: str = ""
    matched_set: str = ""
    trials: str = ""
    dispersion: float = 1.0  # the variance inflation of events out of trials
    theta: float | None = None  # the negative binomial's, where counts are overdispersed
    levels: tuple[str, ...] = ()  # grades from the lowest, or classes from the reference

    @property
    def horizons(self) -> tuple[float, ...]:
        """The main prediction horizon, followed by the others."""
        return self.horizon, *self.other_horizons

    @property
    def fitted_until(self) -> float:
        """The latest event time that models are fitted to."""
        return self.horizon if self.is_stopped else math.inf


class Settings(Options):
    """A procedure's configuration. Column names are resolved to the table's spelling."""

    kind: KindName
    target: Target = Target()
    design: StudyDesign = StudyDesign()
    predictors: Predictors = Predictors()
    analysis: Analysis = Analysis()
    dose: Dose = Dose()
    references: dict[str, str] = Field(default_factory=dict)
    ordered: tuple[str, ...] = ()
    random_factors: tuple[RandomFactor, ...] = ()  # the first is the one that validation leaves out

    def with_predictors(self, **changes: Any) -> Settings:
        """Return a copy with the given fields of `predictors` replaced."""
        return replace(self, predictors=replace(self.predictors, **changes))
