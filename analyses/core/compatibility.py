"""The pairs of features that cannot be used together."""

from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import TRAITS
from fitbrief.data.errors import InputError

# A feature is a study key ("validate_by"), "kind=NAME", "missing=impute", "model=NAME", "horizons" (several),
# "effect+horizon" (both) or a command ("validate").
# Each row is a feature, the features that it excludes, and what to do instead.
INCOMPATIBLE_FEATURES: tuple[tuple[str, tuple[str, ...], str], ...] = (
    (
        "random",
        ("kind=ordinal", "kind=multiclass", "kind=survival", "kind=dose"),
        "Mixed models are for numbers, two classes, counts and trials. --group allows for clusters in any kind.",
    ),
    (
        "random",
        ("weights", "survey_weights", "survey_strata", "survey_psu"),
        "A mixed model takes no weights or sampling design. --group allows for clusters without one.",
    ),
    (
        "random",
        ("validate", "validate_by", "libraries", "scalings"),
        "Use --group for the clusters in place of --random.",
    ),
    (
        "validate",
        ("prespecified", "added", "validate_by", "holdout", "external"),
        "A given model is not refitted, so leave that option out.",
    ),
    (
        "kind=matched",
        ("predict", "export", "thresholds", "prevalence", "specificity"),
        "Matched sets give odds ratios and no absolute risk, since the design fixed the number of cases.",
    ),
    ("kind=matched", ("validate", "validate_by"), "To test the formula on other sets, use --external."),
    (
        "kind=matched",
        ("model=curved", "model=boosting"),
        "That model cannot condition on the sets. For a curve, use --spline.",
    ),
    (
        "kind=matched",
        ("missing=impute",),
        "Imputed values would ignore the sets and weaken the odds ratios. Leave it out to use the complete rows.",
    ),
    (
        "kind=matched",
        ("weights", "survey_weights", "survey_strata", "survey_psu", "random", "random_slope"),
        "Leave that option out: --prespecified gives odds ratios that are conditional on the sets.",
    ),
    *(
        (survey_feature, (other,), remedy)
        for survey_feature in ("survey_weights", "survey_strata", "survey_psu")
        for other, remedy in (("weights", "Give one row for each subject, with its sampling weight."),)
    ),
    ("survey_psu", ("group",), "Folds keep each PSU whole, with all its subjects, so leave --group out."),
    (
        "competing",
        ("strata",),
        "Use the strata's column as a predictor, or report on each stratum separately.",
    ),
    (
        "effect",
        ("predict", "export", "validate"),
        "An effect report has no prediction model. Make a report without --effect for that.",
    ),
    (
        "effect",
        (
            "models",
            "added",
            "validate_by",
            "holdout",
            "external",
            "stop",
            "one_se",
            "max_terms",
            "cutoff",
        ),
        "An effect report selects and validates no model, so leave that option out.",
    ),
    (
        "effect",
        ("thresholds", "specificity", "prevalence", "scalings", "libraries"),
        "That option is about predictions, so leave it out.",
    ),
    ("effect", ("horizons",), "An effect report has one horizon. Make a report for each."),
    (
        "effect+horizon",
        ("entry", "strata"),
        "That design gives a hazard ratio over all of the follow-up, and no risks, so leave --horizon out.",
    ),
    ("effect", ("force", "include"), "Name each column of the adjustment set with --adjust."),
    ("effect", ("kind=multiclass",), "Name one event with --positive, or use --kind ordinal for grades."),
    ("effect", ("kind=dose",), "Use --kind regression."),
    (
        "cutoff",
        tuple(f"kind={name}" for name, traits in TRAITS.items() if not traits.has_cutoffs),
        "Cut-offs are for an unmatched outcome with two classes. Leave it out, or make two of several with --positive.",
    ),
    (
        "points",
        tuple(f"kind={name}" for name, traits in TRAITS.items() if not traits.has_risk),
        "A score gives a risk, for two unmatched classes or survival. Leave it out, or make two classes of "
        "several with --positive.",
    ),
    (
        "points",
        ("strata",),
        "The total alone must give the risk. Matched sets give none; for survival, make the strata a predictor.",
    ),
    ("points", ("validate", "effect"), "That report fits no prediction model, so leave --points out."),
    (
        "points",
        ("random", "prespecified", "force", "interactions"),
        "A score chooses its own conditions, each on one column. Make it in a separate report.",
    ),
    ("step", ("validate",), "A given model's effects are not reported, so leave it out."),
)
KEYS_WITHOUT_FLAG = ("include", "max_terms", "scalings", "libraries")
COMMANDS = ("validate", "predict", "diff", "export")


def list_features(study: Study, kind: str | None = None) -> set[str]:
    """Return the features that `study` uses: its keys that differ from their defaults, its models and its `kind`."""
    sections = (study.data, study.outcome, study.predictors, study.analysis)
    features = {
        key
        for section in sections
        for key, value in section.model_dump(exclude_defaults=True).items()
        if value
    }
    features |= {f"kind={kind or study.outcome.kind}", f"missing={study.predictors.missing}"}
    features |= {f"model={name}" for name in study.analysis.models or ()}
    features |= {"horizons"} if len(set(study.outcome.horizon or ())) > 1 else set()
    features |= {"effect+horizon"} if {"effect", "horizon"} <= features else set()
    return features | ({"validate"} if study.is_validation_only else set())


def check_compatibility(study: Study, kind: str | None = None, *extra_features: str) -> None:
    """Raise InputError if `study`, with `kind` and `extra_features`, uses a pair of INCOMPATIBLE_FEATURES."""
    features = list_features(study, kind).union(extra_features)
    for feature, excluded_features, remedy in INCOMPATIBLE_FEATURES:
        if feature in features and (other := next((f for f in excluded_features if f in features), None)):
            raise InputError(
                f"{_format_feature(feature)} cannot be used with {_format_feature(other)}. {remedy}"
            )


def is_compatible(first: str, second: str) -> bool:
    """Return whether no row of INCOMPATIBLE_FEATURES refuses the features `first` and `second` together."""
    return not any(
        {first, second} == {feature, other}
        for feature, others, _ in INCOMPATIBLE_FEATURES
        for other in others
    )


def _format_feature(feature: str) -> str:
    """Return a "key" or "key=value" feature as error messages name it: a kind, a command or a flag."""
    key, _, value = feature.partition("=")
    if key == "kind":
        return f'an outcome of the kind "{value}"'
    if key == "horizons":
        return "a second --horizon"
    if key == "effect+horizon":
        return "--effect with --horizon"
    if key in KEYS_WITHOUT_FLAG:
        return f'the key "{key}"'
    key = "model" if key == "models" else key
    return f"fitbrief {key}" if key in COMMANDS else f"--{key.replace('_', '-')} {value}".strip()
