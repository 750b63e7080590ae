"""The study design in one sentence, for page one, the terminal and `--dry-run`."""

from collections.abc import Callable

from fitbrief.analyses.core.audit import Audit
from fitbrief.analyses.core.study_design import Role
from fitbrief.analyses.core.traits import get_traits
from fitbrief.templates.labels import format_list

type Labeller = Callable[[str], str]

MAX_LISTED_LEVELS = 4
ROLE_PHRASES: dict[Role, str] = {
    "weight": "as counted by {}",
    "survey_weight": "weighted by {} to describe the population",
    "psu": "sampled in clusters of {}",
    "survey_stratum": "sampled within {}",
    "cluster": "clustered by {}",
    "stratum": "compared within {}",
    "effect": "compared by {}",
}
GROUP_NOUNS: dict[Role, str] = {"cluster": "clusters", "stratum": "matched sets"}


def format_design_sentence(kind: str, data: Audit, label: Labeller = str) -> str:
    """Return who the rows are and what is counted in them; "" for a report that stores no design.

    `label` maps a column's name to its display label.
    """
    if not data.design.assignments:
        return ""
    phrases = [
        phrase.format(format_list(map(label, names)))
        for role, phrase in ROLE_PHRASES.items()
        if (names := data.design.get_columns(role)) and role != _find_group_role(data)
    ]
    phrases += [_format_time_scale(data, label)] if data.target.time else []
    return f"{', '.join([_format_rows(data, label), *phrases])}; {_format_outcome(kind, data, label)}."


def _find_group_role(data: Audit) -> Role | None:
    """Return "cluster" or "stratum" if the grouping column is a mixed model's clusters or the matched sets."""
    if data.group in data.design.get_columns("cluster"):
        return "cluster"
    return "stratum" if data.group and data.group == data.target.matched_set else None


def _get_row_noun(data: Audit) -> str:
    return "subjects" if data.design.get_column("weight") else "rows"


def _format_rows(data: Audit, label: Labeller) -> str:
    """Return the clause that gives the row count and the dependence between rows."""
    row_count = data.rows_used - data.rows_holdout
    rows = f"{row_count:,} {_get_row_noun(data)}" + f" (and {data.rows_holdout:,} held out)" * bool(
        data.rows_holdout
    )
    if data.forwards:
        return f"{rows} of one series in time"
    if data.group and (role := _find_group_role(data)):
        others = [label(name) for name in data.design.get_columns(role) if name != data.group]
        rows += f" in {data.subject_count:,} {GROUP_NOUNS[role]} by {label(data.group)}"
        return f"{rows}, also clustered by {format_list(others)}" if others else rows
    if data.group and data.subject_count != row_count:
        return f"{rows} from {data.subject_count:,} values of {label(data.group)}"
    if data.group:
        return f"{rows}, one for each {label(data.group)}"
    if data.rows_copied:
        return f"{rows}, of which {data.rows_copied:,} repeat another"
    is_independent = not data.design.get_columns("cluster", "psu", "stratum")
    return f"{rows}, taken as independent" if is_independent else rows


def _format_time_scale(data: Audit, label: Labeller) -> str:
    """Return the clause that gives the start, end and unit of follow-up."""
    target, entry = data.target, data.design.get_column("entry")
    stop = " or else ".join(map(label, data.design.get_columns("time")))
    unit = (
        f"in {target.time_unit}" + ", by a guess; see --time-unit" * target.time_unit_guessed
        if target.time_unit
        else f"in {data.units[target.time]}"
        if target.time in data.units
        else "no unit stated"
    )
    return f"followed from {label(entry) if entry else 'time zero'} to {stop} ({unit})"


def _format_outcome(kind: str, data: Audit, label: Labeller) -> str:
    """Return the clause that says how the outcome column is interpreted for `kind`."""
    outcome, target = label(data.outcome), data.target
    if data.events:
        events = format_list(data.events, MAX_LISTED_LEVELS, "or")
        count = "" if data.event_count is None else f", in {data.event_count:,} {_get_row_noun(data)}"
        competing = f", and {format_list(target.competing, MAX_LISTED_LEVELS, 'or')} rules it out"
        timing = data.possible_time and (
            f"; {label(data.possible_time)} is taken as known beforehand (if it is the follow-up, use --time)"
        )
        return f"the event is {outcome} = {events}{count}{competing * bool(target.competing)}{timing}"
    if target.trials:
        return f"{outcome} counts events out of {label(target.trials)}"
    if "exposure" in get_traits(kind).options:
        return f"{outcome} is a count" + (f" per unit of {label(target.exposure)}" if target.exposure else "")
    if get_traits(kind).is_ordered:
        return f"{outcome} has {len(target.levels)} grades, from {target.levels[0]} up to {target.levels[-1]}"
    if target.levels:
        return f"{outcome} has {len(target.levels)} classes, in no order"
    return f"{outcome} is a measured quantity"
