"""The study: the declarative specification of a report, excluding its data. It executes no code."""

import datetime
from copy import replace
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from fitbrief.analyses.core.options import Analysis, Dose, KindName, Options, Positive, Predictors
from fitbrief.analyses.core.traits import KIND_NAMES, get_traits
from fitbrief.data.errors import InputError
from fitbrief.data.table import normalise_name


def _as_list(value: object) -> object:
    """Return a scalar, sequence or None as a list, with booleans converted to strings."""
    values = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [str(element) if isinstance(element, bool) else element for element in values]


def _unwrap_singleton(values: tuple[object, ...]) -> object:
    """Return None for no `values`, the element for one, and otherwise `values`: the inverse of `_as_list`."""
    return values if len(values) > 1 else next(iter(values), None)


Values = Annotated[tuple[str, ...], BeforeValidator(_as_list)]
SCALAR_SERIALIZER = PlainSerializer(_unwrap_singleton, when_used="json")


class Data(Options):
    path: str | None = Field(default=None, description="relative to this file")
    url: str | None = Field(default=None, description="in place of `path`; credentials are never copied here")
    sample: Literal["breast_cancer", "diabetes", "gbsg", "penguins"] | None = None
    file: str | None = Field(default=None, description="the download's name in the FITBRIEF_DATA folder")
    sha256: str | None = None
    timeout: Annotated[float, Field(gt=0, le=3600)] = 30
    retries: Annotated[int, Field(ge=0, le=10)] = 3
    sheet: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    separator: str | None = None
    encoding: str | None = None
    decimal: Literal[".", ","] | None = None
    numeric: Values = ()
    keep_text: Values = ()
    missing_text: Values = ()
    transpose: bool = False
    weights: str | None = Field(default=None, description="how many subjects each row stands for")
    survey_weights: str | None = Field(default=None, description="each row's sampling weight")
    survey_strata: str | None = Field(default=None, description="the survey's strata")
    survey_psu: str | None = Field(default=None, description="the primary sampling units, within strata")
    join: str | None = Field(default=None, description="a second file, with more columns for the same ids")
    join_on: str | None = None
    external: str | None = Field(default=None, description="a second file, for external validation")
    external_sheet: str | None = None
    report: str | None = Field(default=None, description="a stored report, whose model is validated here")
    group: str | Literal[False] | None = Field(
        default=None, description="rows that share it stay in one fold"
    )

    @model_validator(mode="after")
    def _check_single_source(self) -> Self:
        """Require exactly one of `path`, `url` and `sample`."""
        if sum(source is not None for source in (self.path, self.url, self.sample)) != 1:
            raise ValueError("give exactly one of path, url and sample")
        return self


class Outcome(Options):
    column: str
    kind: KindName | None = Field(default=None, description=", ".join(KIND_NAMES))
    positive: Values = Field(default=(), description="the levels that are the event")
    negative: Values = Field(default=(), description="the levels that are not")

    time: Annotated[Values, SCALAR_SERIALIZER] = Field(
        default=(), description="the follow-up time (the first present); `column` is its status"
    )
    entry: str | None = Field(default=None, description="when each row comes under observation")
    horizon: Annotated[tuple[Positive, ...], BeforeValidator(_as_list), SCALAR_SERIALIZER] = Field(
        default=(), description="the times by which risks are given; the first is the headline"
    )
    time_unit: Literal["days", "weeks", "months", "years"] | None = Field(
        default=None, description="the unit of `time`: days, weeks, months or years"
    )
    competing: Values = Field(default=(), description="the levels that rule the event out")
    strata: str | None = Field(default=None, description="Cox strata; for two classes, matched sets")
    exposure: str | None = Field(default=None, description="the time or population behind each count")
    trials: str | None = Field(default=None, description="the number of trials; `column` counts the events")

    @property
    def has_matched_sets(self) -> bool:
        """Whether `strata` identifies matched sets, which it does when no `time` is given."""
        return bool(self.strata and not self.time)

    @model_validator(mode="after")
    def _check_event_levels(self) -> Self:
        """Reject `positive` together with `negative`."""
        if self.positive and self.negative:
            raise ValueError("give positive or negative, not both")
        return self


class ColumnNotes(Options):
    label: str = ""
    unit: str = ""
    levels: Values = ()
    reference: str | None = None


class Exclusion(Options):
    column: str
    equals: Values = ()
    below: float | None = None
    above: float | None = None
    reason: str

    @model_validator(mode="after")
    def _check_condition(self) -> Self:
        """Require at least one of `equals`, `below` and `above`."""
        if not self.equals and self.below is None and self.above is None:
            raise ValueError("give equals, below or above")
        return self


class Repeat(Options):
    column: str
    of: str


class Drug(Options):
    name: str
    mg_per_kg: Positive
    mg_per_ml: Positive | None = None
    step: Positive = Field(
        default=0.1, description="the smallest amount that can be measured out, in ml (or mg)"
    )


class Published(Options):
    metric: str
    value: float
    source: str


class Given(Options):
    """Models to validate as they are."""

    prediction: Values = Field(default=(), description="columns of somebody's predictions or scores")
    intercept: float | None = None
    coefficients: dict[str, float] = Field(default_factory=dict)
    cutpoints: tuple[float, ...] = Field(default=(), description="between grades, from the lowest")

    @model_validator(mode="after")
    def _check_complete(self) -> Self:
        """Require `coefficients` if and only if `intercept` or `cutpoints` is given."""
        if bool(self.coefficients) != (self.intercept is not None or bool(self.cutpoints)):
            raise ValueError("a published model needs its coefficients, and its intercept or cutpoints")
        return self


class Text(Options):
    subject: str = "row"
    subjects: str = ""
    predictor: str = "predictor"
    predictors: str = ""
    event: str = ""
    caution: str = ""
    background: str = ""
    population: str = ""
    limits: Values = ()
    references: Values = ()
    credit: str = ""
    sections: dict[str, str] = Field(default_factory=dict)


class Style(Options):
    paper: Literal["A4", "Letter"] = Field(default="A4", description="A4 or Letter")
    colour: Annotated[str, Field(pattern=r"^#[0-9a-fA-F]{6}$")] = "#17547e"
    logo: str | None = None
    templates: str | None = None


class Checks(Options):
    floor: dict[str, float] = Field(default_factory=dict)
    ceiling: dict[str, float] = Field(default_factory=dict)
    max_drop: dict[str, Annotated[float, Field(ge=0)]] = Field(default_factory=dict)
    forbid: Values = ()


class Study(Options):
    format: Literal[1] = 1
    title: str = ""
    question: str = ""
    authors: Values = ()
    date: datetime.date | None = None
    data: Data
    outcome: Outcome
    predictors: Predictors = Predictors()
    columns: dict[str, ColumnNotes] = Field(default_factory=dict)
    exclude: tuple[Exclusion, ...] = ()
    repeats: tuple[Repeat, ...] = ()
    analysis: Analysis = Analysis()
    dose: Dose = Dose()
    drug: Drug | None = None
    given: Given = Given()
    published: tuple[Published, ...] = ()
    text: Text = Text()
    style: Style = Style()
    checks: Checks = Checks()

    @model_validator(mode="after")
    def _validate_kind_options(self) -> Self:
        self.check_kind_options(self.outcome.kind)
        return self

    @property
    def is_validation_only(self) -> bool:
        """Whether its models are given, so that none is fitted."""
        return bool(self.data.report or self.given.prediction or self.given.coefficients)

    @model_validator(mode="after")
    def _check_compatible_options(self) -> Self:
        """Reject `prespecified` with other models than "full", and a `cutoff` outside (0, 1) when fitting."""
        analysis = self.analysis
        if analysis.prespecified and analysis.models not in (None, ("full",)):
            raise ValueError("prespecified fits the full model alone, so leave models out")
        if not self.is_validation_only and not all(0 < value < 1 for value in analysis.cutoff):
            raise ValueError(
                "cutoff is a risk between 0 and 1, such as 0.2. For a cut-off on one column, "
                "use fitbrief validate with --prediction COL"
            )
        return self

    def check_kind_options(self, kind: str | None) -> None:
        """Raise InputError for study keys that `kind` does not accept; if it is None, that no inferable kind
        accepts.
        """
        explicit_settings = self.model_dump(exclude_defaults=True)
        keys = {
            *explicit_settings,
            *explicit_settings.get("outcome", ()),
            *explicit_settings.get("analysis", ()),
        }
        possible_kinds = {kind} if kind else {name for name in KIND_NAMES if get_traits(name).is_inferable}
        for key in sorted(keys):
            accepting_kinds = [name for name in KIND_NAMES if key in get_traits(name).options]
            if accepting_kinds and possible_kinds.isdisjoint(accepting_kinds):
                raise InputError(
                    f"{key} needs the outcome's kind to be " + " or ".join(f'"{n}"' for n in accepting_kinds)
                )
        if (
            kind
            and get_traits(kind).is_hand_calculable
            and (self.predictors.spline_columns or self.predictors.interactions)
        ):
            raise InputError(
                "a dosing formula takes no splines or interactions. Leave them out, or use --kind regression"
            )
        if self.analysis.prespecified and (self.dose.measurements, self.dose.categories) != (None, None):
            raise InputError(
                "prespecified keeps every predictor and level, so name the columns with include under "
                "[predictors], and leave measurements and categories out of [dose]"
            )

    def serialise_fit_settings(self) -> str:
        """Return as JSON the settings that can change numerical results, omitting those that affect only
        presentation.
        """
        presentation_keys = {
            "title",
            "question",
            "authors",
            "date",
            "drug",
            "published",
            "text",
            "style",
            "checks",
        }
        # The unit of the follow-up time decides which horizon is round.
        time_names = set(map(normalise_name, self.outcome.time))
        unit_names = {
            name for name, notes in self.columns.items() if notes.unit and normalise_name(name) in time_names
        }
        nested_presentation_keys = {
            "data": {"path", "url", "file", "timeout", "retries", "join", "external", "report"},
            "columns": {
                name: {"label"} if name in unit_names else {"label", "unit"} for name in self.columns
            },
            "exclude": {"__all__": {"reason"}},
        }
        # An entry with only a label or unit is presentation too. Its column name is validated separately.
        structural_columns = {
            name: notes
            for name, notes in self.columns.items()
            if notes.levels or notes.reference or name in unit_names
        }
        structural_study = replace(self, columns=structural_columns)
        excluded_keys: Any = dict.fromkeys(presentation_keys, True) | nested_presentation_keys
        return structural_study.model_dump_json(exclude=excluded_keys)
