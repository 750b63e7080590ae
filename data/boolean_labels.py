"""Recognises pairs of levels that mean yes and no, in common languages."""

import csv
import unicodedata
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

from fitbrief.data.table import normalise_level_text


def find_affirmative_level(levels: Sequence[str]) -> str | None:
    """Return the level that means yes, or None unless `levels` are one language's yes and no.

    A single level, such as "ano" or "ne", is ambiguous between languages.
    """
    pair = tuple(map(_normalise_label, levels))
    return (
        levels[0] if pair in _load_label_pairs() else levels[1] if pair[::-1] in _load_label_pairs() else None
    )


def _normalise_label(label: str) -> str:
    """Return `label` case-folded and without diacritics, which are often omitted: "si" for "sí"."""
    letters = unicodedata.normalize("NFKD", normalise_level_text(label)).replace("ı", "i")
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


@cache
def _load_label_pairs() -> set[tuple[str, ...]]:
    """Return the normalised (yes, no) label pairs of yes_no.csv, without those that also occur reversed."""
    lines = (files("fitbrief.data") / "yes_no.csv").read_text("utf-8").splitlines()
    rows = csv.reader(line for line in lines if not line.startswith("#"))
    pairs = {
        (_normalise_label(yes), _normalise_label(no))
        for _, yes_labels, no_labels in rows
        for yes in yes_labels.split("|")
        for no in no_labels.split("|")
    }
    # J/N and O/N are unambiguous. Other initials, such as E/H, could be two arms of a trial.
    pairs |= {(yes[0], no[0]) for yes, no in pairs if no[0] in "nн"}
    return {pair for pair in pairs if pair[::-1] not in pairs}
