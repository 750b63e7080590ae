"""The command-line flags that map to study keys, grouped by help section. A new flag is one line here."""

import inspect
from collections import Counter
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from typer import Option
from typer.core import TyperCommand, TyperOption

from fitbrief.analyses.core.traits import KIND_NAMES
from fitbrief.data.errors import InputError

REPEATABLE = list[str]


class Flag(NamedTuple):
    name: str
    metavar: str | None
    help: str
    type: Any = str
    key: str = ""  # the study key, if it differs from `name`


# fmt: off
READ_FLAGS = [
    Flag("sheet", "NAME", "The workbook's sheet."),
    Flag("header-row", "N", "The row that holds the column names, from 1.", int),
    Flag("separator", "CHAR", "The text file's separator."),
    Flag("encoding", "NAME", "The text file's encoding."),
    Flag("decimal", "MARK", 'The decimal mark: "." or ",".'),
    Flag("keep-text", "WORD", "A word such as NA that is a level.", REPEATABLE),
    Flag("missing-text", "CODE", "A code such as -999 that means missing.", REPEATABLE),
    Flag("transpose", None, "The file has variables as rows.", bool),
]
STUDY_FLAGS = {
    "The outcome": [
        Flag("kind", None, "Inferred if not given; never as dose.", Literal[KIND_NAMES]),
        Flag("positive", "LEVEL", "The outcome's level that is the event.", REPEATABLE),
        Flag("negative", "LEVEL", "The level that is no event; all others are.", REPEATABLE),
        Flag("time", "COL", "The follow-up time; --outcome is then its status. It may repeat.", REPEATABLE),
        Flag("entry", "COL", "Delayed entry, or an interval's start; with dates, the time origin."),
        Flag("horizon", "T", "A time by which risks are given; the first is the headline.", list[float]),
        Flag("time-unit", None, "The unit of --time.", Literal["days", "weeks", "months", "years"]),
        Flag("competing", "LEVEL", "A status that rules the event out.", REPEATABLE),
        Flag("strata", "COL", "Cox strata; for two classes, matched sets."),
        Flag("exposure", "COL", "The time or population behind each count."),
        Flag("trials", "COL", "The outcome counts events out of this many."),
        Flag("weights", "COL", "How many subjects each row stands for: a count."),
    ],
    "A survey": [
        Flag("survey-weights", "COL", "Each row's sampling weight; figures then describe the population."),
        Flag("survey-strata", "COL", "The strata within which the sample was drawn."),
        Flag("survey-psu", "COL", "The primary sampling units, within those strata."),
    ],
    "The predictors": [
        Flag("drop", "COL", "A column to leave out.", REPEATABLE),
        Flag("keep", "COL", "A column to use though it looks like an id or a leak.", REPEATABLE),
        Flag("as-typed", "COL", "A column whose values are all real, even 999.", REPEATABLE),
        Flag("categorical", "COL", "A column whose numbers are categories.", REPEATABLE),
        Flag("numeric", "COL", "A column to read as numbers.", REPEATABLE),
        Flag("transform", None, "auto logs skewed predictors.", Literal["auto", "none", "log"]),
        Flag("missing", None, "auto drops up to 5% of rows.", Literal["auto", "drop", "impute"]),
        Flag("limits", None, "For detection limits.", Literal["auto", "common", "as-given"]),
    ],
    "An effect": [
        Flag("effect", "COL", "Report this exposure's effect, in place of a prediction model."),
        Flag("reference", "LEVEL", "Its level that the others are compared with."),
        Flag("adjust", "COL", "A column to adjust the effect for.", REPEATABLE),
        Flag("randomised", None, "It was allocated at random.", bool),
        Flag("step", "COL=AMOUNT", "In any report, the increment that a column's effect is for.", REPEATABLE),
    ],
    "The models": [
        Flag("force", "COL", "A term that every model must have.", REPEATABLE),
        Flag("spline", "COL", "A term that gets a restricted cubic spline.", REPEATABLE, key="splines"),
        Flag("model", "NAME", "A model to compare, in place of all that suit the table.", REPEATABLE, key="models"),
        Flag("prespecified", None, "Fit the full model as written, and search nothing.", bool),
        Flag("random", "COL", "Its clusters get a random intercept: a mixed model.", REPEATABLE),
        Flag("random-slope", "COL", "A predictor whose slope differs between them.", REPEATABLE),
        Flag("added", "COL", "A column whose worth beside the others is asked.", REPEATABLE),
        Flag("stop", None, "How selection stops.", Literal["auto", "aic", "bic", "cv"]),
        Flag("one-se", None, "Tune by the one-standard-error rule.", bool),
    ],
    "Validation": [
        Flag("group", "COL", "Rows that share its value stay in one fold."),
        Flag("no-group", None, "Treat rows as independent, even if an id repeats.", bool),
        Flag("holdout", "FRACTION", "The share of rows to keep for a last test.", float),
        Flag("external", "FILE", "A second file, for external validation."),
        Flag("validate-by", "COL", "Leave out one centre at a time; by a date, go forwards."),
        Flag("thresholds", "LOW HIGH", "The risks that the decision curve spans.", tuple[float, float]),
        Flag("points", "N", "Add a points score with at most N conditions.", int),
        Flag("cutoff", "VALUE", "A risk, or a marker's value, to give accuracy at. It may repeat.", list[float]),
        Flag("subgroup", "COL", "A column to break performance down by.", REPEATABLE, key="subgroups"),
        Flag("specificity", "FRACTION", "At which to report sensitivity. [default: 0.9]", float),
        Flag("prevalence", "FRACTION", "At which to report predictive values.", float),
        Flag("bootstraps", "N", "Resamples for the stability section; 0 for none.", int),
        Flag("seed", "N", "Of every random split. [default: 0]", int),
    ],
    "A dose": [
        Flag("loss", None, "Which error is worse.", Literal["anaesthetic", "wormer", "antibiotic", "symmetric"]),
        Flag("tolerance", "FRACTION", "The dosing error that is accepted. [default: 0.1]", float),
    ],
    "Reading the file": [
        *READ_FLAGS,
        Flag("join", "FILE", "A second file with more columns, such as the outcome."),
        Flag("join-on", "COL", "The id column to join by."),
    ],
    "The pages": [
        Flag("title", "TEXT", "The report's title."),
        Flag("paper", None, "[default: A4]", Literal["A4", "Letter"]),
    ],
}
VALIDATE_FLAG_NAMES = {"categorical", "numeric", "group", "no-group", "thresholds", "cutoff", "subgroup", "seed"}
VALIDATE_FLAGS = {
    "The model": [
        Flag("prediction", "COL", "A column of predictions or scores; for levels, COL_LEVEL.", REPEATABLE),
        Flag("report", "DIR", "A stored report, whose recommended model is applied."),
    ],
    "The outcome": STUDY_FLAGS["The outcome"],
    "Validation": [flag for flags in STUDY_FLAGS.values() for flag in flags if flag.name in VALIDATE_FLAG_NAMES],
    **{group: STUDY_FLAGS[group] for group in ("A survey", "Reading the file", "The pages")},
}
# fmt: on


def with_flags[Command: Callable[..., None]](groups: dict[str, list[Flag]]) -> Callable[[Command], Command]:
    """Return a decorator that adds the flags in `groups` to a command's signature.

    The command receives them as keyword arguments, with None for a flag that was not given.
    """

    def make_parameter(flag: Flag, group: str) -> inspect.Parameter:
        help_text = flag.help + " Repeats." * (flag.type is REPEATABLE)
        option = Option(
            f"--{flag.name}",
            metavar=flag.metavar,
            help=help_text,
            case_sensitive=False,
            rich_help_panel=group,
        )
        name, annotation = flag.key or flag.name.replace("-", "_"), Annotated[flag.type | None, option]
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)

    def add_flags(command: Command) -> Command:
        *declared_parameters, _ = inspect.signature(command).parameters.values()
        flag_parameters = [make_parameter(flag, group) for group, flags in groups.items() for flag in flags]
        command.__signature__ = inspect.Signature([*declared_parameters, *flag_parameters])  # type: ignore[attr-defined]
        return command

    return add_flags


class StrictCommand(TyperCommand):
    """A command that rejects a repeated single-valued option. Typer would silently use the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse `args`, raising InputError if a single-valued option is given more than once."""
        _, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        for option, count in Counter(occurrences).items():
            if count > 1 and isinstance(option, TyperOption) and not (option.multiple or option.is_flag):
                raise InputError(f"{option.opts[0]} was given {count} times. Give it only once.")
        return super().parse_args(ctx, args)


class GroupedHelpCommand(StrictCommand):
    """A command whose help lists its options by group. Typer does that only with Rich, which is slow to import."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the options' help in one section for each `rich_help_panel`."""
        groups: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                groups.setdefault(getattr(parameter, "rich_help_panel", None) or "Options", []).append(record)
        for title, records in groups.items():
            with formatter.section(title):
                formatter.write_dl(records)
