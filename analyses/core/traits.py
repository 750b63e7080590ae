"""The registry of outcome kinds, with the traits that are needed before the statistical modules are imported."""

from dataclasses import dataclass

from fitbrief.data.errors import make_unknown_name_error


@dataclass(frozen=True)
class Traits:
    """Properties of an outcome kind that study validation and prediction need without importing the kind."""

    options: tuple[str, ...] = ()  # the study's keys that not every kind takes
    is_inferable: bool = True
    is_ordered: bool = False  # its levels are grades
    has_cutoffs: bool = False  # a 0/1 outcome, which a cut-off on a score classifies
    has_risk: bool = False  # each subject gets one absolute risk
    requires_sets: bool = False  # cases are compared with controls within matched sets
    is_hand_calculable: bool = False  # log-transformed measurements; no spline, spike or imputation


# If a study names no kind, the first of these that matches its outcome is used.
TRAITS = frozendict(
    regression=Traits(),
    ordinal=Traits(is_ordered=True),
    multiclass=Traits(),
    matched=Traits(options=("strata", "positive", "negative"), requires_sets=True),
    classification=Traits(options=("positive", "negative", "libraries"), has_cutoffs=True, has_risk=True),
    survival=Traits(
        options=("time", "entry", "strata", "horizon", "time_unit", "competing", "positive", "negative"),
        has_risk=True,
    ),
    count=Traits(options=("exposure",)),
    proportion=Traits(options=("trials",)),
    dose=Traits(options=("dose", "drug"), is_inferable=False, is_hand_calculable=True),
)
KIND_NAMES = tuple(TRAITS)


def validate_kind_name(name: str) -> str:
    """Return `name`, or raise InputError if it is not a registered outcome kind."""
    if name not in KIND_NAMES:
        raise make_unknown_name_error("kind of outcome", name, KIND_NAMES)
    return name


def get_traits(name: str) -> Traits:
    """Return the traits of the outcome kind `name`; raise InputError if it is unknown."""
    return TRAITS[validate_kind_name(name)]
