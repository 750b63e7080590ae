"""The errors that a user can act on. Each message says what is wrong and what to do."""

import difflib
from collections.abc import Iterable

DAMAGED = "The file is damaged or cut short. Save or download it again."


class FitbriefError(Exception):
    """A failure that the command line shows as one message, with this exit status."""

    status = 2


class InputError(FitbriefError, ValueError):
    """The file, the study or the options are wrong or ambiguous."""


class MachineError(FitbriefError):
    """Something is missing on this machine: a library, a program, the network or disk space."""

    status = 3


def make_unknown_name_error(entity_type: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for an invalid `name`, suggesting the closest of `valid_names`, or else listing them."""
    names = {candidate.casefold(): candidate for candidate in valid_names}
    nearest = difflib.get_close_matches(name.casefold(), names, n=1, cutoff=0.5)
    if nearest:
        return InputError(f'There is no {entity_type} "{name}". Did you mean "{names[nearest[0]]}"?')
    listing = ", ".join(f'"{candidate}"' for candidate in list(names.values())[:12])
    overflow_text = f" and {len(names) - 12:,} more" if len(names) > 12 else ""
    return InputError(f'There is no {entity_type} "{name}". Choose from: {listing}{overflow_text}.')
