"""Messages that explain a refused or flagged prediction, shared by the predictions CSV and the calculator."""

from collections.abc import Sequence

from fitbrief.templates.labels import format_list, format_quantity

REFUSAL_PREFIX, CAUTION_PREFIX = "No prediction: ", "Caution: "
RECALIBRATED_MODEL_PHRASE = "the recalibrated formula"
RECALIBRATION_ADVICE = (
    "It was poorly calibrated in the cohort that tested it; for rows like those, add --model recalibrated."
)
REASON_MESSAGES = {
    "missing": "{name} is missing",
    "unreadable": "{name} cannot be read as a number (write it in plain digits, as in 1250 or 0.5)",
    "ambiguous": "{name} could mean two numbers (write {larger} or {smaller})",
    "ambiguous_percent": "{name} had no percent sign in training (write a fraction, such as 0.2 for 20%)",
    "not_binary": "{name} must be 0 or 1",
    "not_integer": "{name} must be a whole number, as it always was in training",
    "unseen_level": "{name} has a level that the model was not fitted on (use {levels})",
    "not_positive": "{name} must be above zero",
    "below_zero": "{name} must not be negative, as it never was in training",
    "outside_domain": "the formula gives no possible value for these inputs (check each value and its unit)",
    "imputed": "{name} is missing, and was taken as {usual}",
    "other_level": "{name} has a rare or new level, which was taken as any other",
    "estimated": "{name} is missing, and was estimated from the other values",
    "outside_range": "{name} is outside the fitted range of {low} to {high}",
    "at_limit": "{name} is only a limit, and was taken at that limit",
    "unusual_pair": "no training row had a similar combination of {name}",
    "negative": "the prediction is below zero, which the outcome never was",
    "clipped": "the formula goes past the end of the outcome's range, so the prediction stops there",
    "other_unit": "{name} is in {given}, but the model takes {unit} (convert it)",
    "unknown_unit": "{name} is in {given}, and the model’s unit is not recorded (remove the unit if they are the same)",
}
BASELINE_MESSAGE = "no signal was found, so this is the baseline, the same for every row"
NO_SIGNAL_MESSAGE = "no signal was found, so this model may be no better than chance"


def format_summary(
    row_count: int,
    refused_count: int,
    flagged_count: int,
    model_phrase: str,
    has_signal: bool,
    remarks: Sequence[str],
) -> str:
    """Return the message after a prediction run: the rows predicted, refused and flagged, followed by `remarks`."""
    sentences = [
        f"Predicted {row_count - refused_count:,} of {format_quantity(row_count, 'row')} with {model_phrase}."
    ]
    if not has_signal:
        sentences.append("The report found no signal, so do not rely on these numbers.")
    if refused_count:
        sentences.append(f"{format_quantity(refused_count, 'row')} got no number.")
    if flagged_count and has_signal:
        sentences.append(f"{format_quantity(flagged_count, 'row')} got a number with a caution.")
    return " ".join([*sentences, *remarks])


def format_renamed_columns(names: Sequence[str]) -> str:
    """Return the remark that the output columns are called `names`, because the input already has predictions."""
    return f"The file already has predictions, so the new columns are {format_list(names)}."


def format_skipped_rows(row_count: int) -> str:
    """Return the remark that `row_count` non-data lines of the input were skipped."""
    return f"Left out {format_quantity(row_count, 'line')} of notes, totals or repeated headers."
