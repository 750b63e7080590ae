"""Regular expressions for missing values, failed readings, dates and other special strings."""

import re

# "Na" is sodium, and "Nan" a name.
MISSING = (
    r"^(?:NA|na|NaN|nan|NAN|NaT|\\N|\.[a-z]?|\.{2,3}|\?+|[-–—]{1,3}|(?i:n/a|n\.a\.?|<na>|\(?null\)?|missing"
    r"|\(blank\)|not (?:available|applicable|recorded|measured)"
    r"|#(?:n/a|nv|div/0!|value!|wert!|ref!|name\?|num!|null!|spill!|calc!)))$"
)
# Missing only in a numeric column. In a categorical one, "None" may be a treatment.
MISSING_NUMBER = r"(?i)^(?:none|unknown|unk|na|nan|-nan|not done)$"
# What an instrument writes in place of a number. These never make a column categorical.
NO_READING = (
    r"(?i)^(?:[-+−]?(?:inf|infinity|∞)|n\.?d\.?|not detected|undetermined|bdl|b?lo?q|oor ?[<>]?"
    r"|[<>]? ?[lu]?lo[dq]|#+)$"
)
_MONTH = r"(?:jan|feb|m[aä]r|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[ap]m)? ?(?:z|utc|[-+]\d\d:?\d\d)?"
CLOCK = r"^(?:[01]?\d|2[0-4]):[0-5]\d(?::[0-5]\d)?$"
DATE = (
    r"(?i)^(?:(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](?:\d\d|\d{4})|(?:19|20)\d\d-(?:0\d|1[0-2])"
    rf"|\d\d?(?:st|nd|rd|th|\.)?[- /]?{_MONTH}[- /,]*\d{{2,4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
    rf"|\d{{4}}年\d\d?月\d\d?日)(?:(?:t|,? ){_TIME})?|{_TIME})$"
)
BAND = r"(?i)^[\d.,]+ ?(?:(?:[-–]|to) ?<?[\d.,]+.*|\+|(?:or|and) (?:more|over|less|under|older|above))$"
# Not 007, 2E3 or a barcode, whose spelling matters among labels.
BARE_NUMBER = r"^-?(?:0|[1-9]\d{0,14})(?:[.,]\d+)?$"
BARCODE = r"^\d{17,}$"
# The Bidi_Control property of Unicode Standard Annex 9, as the body of a regular expression's character class.
BIDI_CONTROLS = "\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"


def remove_bidi_controls(text: str) -> str:
    """Return `text` without directional marks, embeddings, overrides and isolates."""
    return re.sub(f"[{BIDI_CONTROLS}]", "", text)
