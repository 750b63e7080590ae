"""Display names of models, findings and exclusion reasons, and text formatters for templates and figures."""

import re
from collections.abc import Collection, Iterable, Sequence

MODEL_NAMES = {
    "baseline": "Baseline",
    "full": "Full model",
    "forward": "Forward selection",
    "backward": "Backward elimination",
    "best_subset": "Best subset",
    "ridge": "Ridge",
    "lasso": "Lasso",
    "elastic_net": "Elastic net",
    "curved": "Curved formula",
    "points": "Points score",
    "boosting": "Gradient boosting",
    "dose": "Dosing formula",
    "least_squares": "Same form, least squares",
}
MODEL_PHRASES = {
    "baseline": "the baseline",
    "full": "the full model",
    "forward": "forward selection",
    "backward": "backward elimination",
    "best_subset": "best-subset selection",
    "ridge": "ridge regression",
    "lasso": "the lasso",
    "elastic_net": "the elastic net",
    "curved": "the curved formula",
    "points": "the points score",
    "boosting": "gradient boosting",
    "dose": "the dosing formula",
    "least_squares": "least squares",
}
# What a formula comes from, where that differs from its phrase.
MODEL_SOURCES = MODEL_PHRASES | {"curved": "the search for curves", "points": "the search for a points score"}
SCALING_NAMES = {"raw": "raw values", "log": "logarithms", "row_normalised": "row-normalised values"}
CARDINALS = dict(
    enumerate(("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"), 1)
)
IRREGULAR_ORDINALS = {2: "second", 3: "third", 5: "fifth", 8: "eighth", 9: "ninth"}
FINDING_NAMES = {
    "no_signal": "no signal",
    "leak": "a leak of the outcome",
    "batch_limits": "detection limits that reveal the assay run",
    "separation": "separation",
    "collinear": "collinear predictors",
    "small_sample": "too small a sample",
    "unstable_selection": "unstable selection",
    "own_rows": "a test on the model’s own file",
    "poor_calibration": "poor calibration",
    "no_discrimination": "a given model no better than chance",
    "unpredicted": "many rows without a prediction",
    "centres_differ": "performance that differs by centre",
    "drift": "performance that drifts over time",
    "nonlinear": "a curved relation",
    "boosting_ahead": "boosting far ahead of the formula",
    "dominant": "one dominant column",
    "skewed_outcome": "a skewed outcome",
    "negative_predictions": "impossible negative predictions",
    "influential": "influential rows",
    "telling_blanks": "blanks that go with the outcome",
    "gross_overdose": "doses of over twice the right one",
    "rows_lost": "many incomplete rows",
    "much_missing": "a term that is often missing",
    "missing_code": "a code for missing values",
    "spike": "one value apart from the rest",
    "slip": "a slip of the decimal point",
    "extreme_limited": "an extreme value that was moved in",
    "extreme_kept": "an extreme value that was kept",
    "small_cells": "a grade or a competing event of one or two subjects",
    "rare_levels": "levels with hardly any rows",
    "constant_within_strata": "the same within each stratum",
    "matched_on": "columns that were matched on",
    "matched_sets": "matched sets that were inferred",
    "numbered_clusters": "clusters that were inferred",
    "numbered_categories": "numbers that were read as categories",
    "blocks_modelled": "a mixed model for few groups",
    "dependent_rows": "rows that belong together",
    "singular_fit": "a singular mixed model",
    "effect_few_clusters": "few clusters for robust intervals",
    "overdispersed_trials": "more variation than independent trials give",
    "time_order": "rows in time order",
    "odds_differ": "odds ratios that differ between cuts",
    "rare_classes": "classes with few rows",
    "misread": "a model that misses the average of its own rows",
    "terms_left_out": "columns left out of a prespecified model",
    "entry_time": "an entry time that was inferred",
    "split_time": "a follow-up time taken from two columns",
    "status_direction": "which level of the status is the event",
    "predicts_censoring": "a column that predicts censoring",
    "censored": "half of a censored outcome",
    "follow_up": "a follow-up time that was inferred",
    "taken_as_censored": "several levels taken as censored",
    "repeated_status": "a status that is repeated in every interval",
    "empty_intervals": "follow-up that ends before it starts",
    "omitted_horizons": "horizons that were left out",
    "zero_times": "follow-up times of zero",
    "other_outcomes": "other outcomes’ columns",
    "hazards_drift": "hazards that are not proportional",
    "excess_zeros": "more zeros than expected",
    "effect_reference": "a reference level that was inferred",
    "effect_unadjusted": "an observational comparison without adjustment",
    "effect_sparse": "a group with few rows or events",
    "effect_separation": "separation in the effect’s model",
    "poor_overlap": "groups that overlap poorly",
    "effect_imbalance": "imbalance after weighting",
    "effect_model_dependent": "an effect that depends on the model",
    "effect_overfitted": "too large an adjustment set",
    "few_clusters": "few clusters",
    "effect_rows_lost": "many rows left out of the comparison",
    "effect_hazards_drift": "a hazard ratio that changes over time",
    "effect_curved": "a curved dose-response relation",
    "effect_leak": "a term that nearly determines the outcome",
    "effect_series": "an effect in a time series",
    "effect_clusters": "clusters that were inferred",
    "effect_censored": "an effect on half of a censored outcome",
    "other_kind": "whole numbers that may be counts or grades",
    "outcome_codes": "an outcome whose numbers were read as classes",
}
MAX_PLOTTED_EFFECTS = 12  # a taller figure would only repeat its table
MAX_PRINTED_LEVELS = 30  # per set of pooled levels
REDACTED_VALUES_TEXT = "listed in the study file"
EXCLUSION_REASONS = {
    "id": "identifier",
    "row_number": "row number",
    "date": "date or time",
    "free_text": "free text",
    "constant": "the same in every row",
    "near_constant": "the same in nearly every row, so its effect would describe individuals",
    "duplicate": "a duplicate of another column",
    "empty": "empty",
    "unobserved": "empty in every row that is analysed",
    "leak": "gives the outcome away",
    "dropped": "the study’s choice",
    "not_included": "not among the study’s candidates",
    "validate_by": "what the folds are parted by",
    "repeat": "a repeat measurement",
    "mostly_missing": "missing in more than half of the rows",
    "other_outcome": "recorded during follow-up",
    "time": "the follow-up time",
    "exposure": "the exposure",
    "entry": "the start of follow-up",
    "cluster": "the cluster",
    "stratum": "the stratum",
    "constant_within_strata": "the same within each stratum",
    "matched_on": "the same within matched sets",
    "weight": "the weight",
    "survey_weight": "the survey weight",
    "survey_stratum": "the survey’s stratum",
    "psu": "the survey’s primary sampling unit",
    "trials": "the number of trials",
    "effect": "the column whose effect is estimated",
}


def format_list(items: Iterable[object], max_items: int = 6, conjunction: str = "and") -> str:
    """Join `items` as "a, b and c". If two or more exceed `max_items`, they are replaced by "N more"."""
    names = list(map(str, items))
    if len(names) > max_items + 1:
        names = [*names[:max_items], f"{len(names) - max_items:,} more"]
    separator = "; " if any(", " in name for name in names) else ", "
    return f"{separator.join(names[:-1])} {conjunction} {names[-1]}" if len(names) > 1 else "".join(names)


def format_sentence_start(text: str, verbatim_names: Collection[str] = ()) -> str:
    """Capitalise `text` to start a sentence, if its first word is all lower-case letters and not in
    `verbatim_names`.
    """
    first_token = re.match(r"[a-z]+(?:-[a-z]+)*(?=[ ,]|$)", text)
    return text[0].upper() + text[1:] if first_token and first_token[0] not in verbatim_names else text


def format_quantity(count: int, singular: str, plural: str | None = None) -> str:
    """Return `count` followed by its noun: "1 row" or "1,200 rows". `plural` defaults to `singular` + "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def format_event(outcome: str, events: Sequence[str], non_events: Sequence[str]) -> str:
    """Describe the event as "outcome = levels", or as "outcome other than levels" if `non_events` is the
    shorter list.
    """
    if len(events) > len(non_events):
        return f"{outcome} other than {format_list(non_events, conjunction='or')}"
    if [event.casefold() for event in events] == [outcome.casefold()]:
        return f"“{events[0]}”"
    return f"{outcome} = {format_list(events, conjunction='or')}"


def format_cardinal(count: int) -> str:
    """Return `count` as an English word from one to ten, and otherwise in digits."""
    return CARDINALS.get(count, str(count))


def format_ordinal(count: int) -> str:
    """Return the English ordinal of `count` from 2 to 10, and "last" beyond that."""
    return IRREGULAR_ORDINALS.get(count, f"{format_cardinal(count)}th" if count in CARDINALS else "last")


def format_at_least(levels: Sequence[str], index: int) -> str:
    """Return "LEVEL or higher" for `levels[index]`, or only its name if it is the highest."""
    return levels[index] + " or higher" * (index < len(levels) - 1)
