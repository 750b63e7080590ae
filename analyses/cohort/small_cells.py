"""The disclosure check's first stage: remove from a cohort whatever would make a model describe one or two people.

It runs before any fit, and no option disables it. `reports/builds/disclosure.py` is the second stage.
"""

from collections.abc import Collection, Sequence
from copy import replace

import numpy as np

from fitbrief.analyses.core.disclosure import (
    MIN_CELL_SIZE,
    RARE_LEVEL,
    count_people,
    find_near_constant,
    is_small_cell,
)
from fitbrief.analyses.core.encoder import OutcomeCoding
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.records import Floats, Indices, count_distinct, note
from fitbrief.analyses.design.design_fit import MISSING_LEVEL_MIN_ROWS
from fitbrief.data.column_heuristics import SUBJECT_NAME, tokenise_name
from fitbrief.data.errors import InputError
from fitbrief.data.grid import iter_column_chunks
from fitbrief.data.table import Table

MAX_ROWS_PER_PERSON = 20  # on average; larger groups are taken for centres
SCREENING_SAMPLE_SIZE = 100


def is_grouped_by_person(groups: Indices, group_column: str | None, row_count: int) -> bool:
    """Return whether each of the `groups` of `row_count` rows is one person, and not a centre with many people."""
    has_subject_name = bool(SUBJECT_NAME.match(tokenise_name(group_column or "")))
    return has_subject_name or row_count <= MAX_ROWS_PER_PERSON * count_distinct(groups)


def find_rare_levels(table: Table, name: str, row_indices: Indices, people: Indices) -> dict[str, int]:
    """Map each level of `name` that fewer than FEWEST people in `row_indices` have to that count, which may be 0.

    `people` has the person index of each of the `row_indices`.
    """
    column, codes = factorise_column(table, name)
    observed = codes[row_indices] >= 0
    counts = count_people(codes[row_indices][observed], people[observed], len(column.levels)).tolist()
    return {level: count for level, count in zip(column.levels, counts, strict=True) if count < MIN_CELL_SIZE}


def find_near_constant_columns(
    table: Table, names: Sequence[str], row_indices: Indices, people: Indices
) -> list[str]:
    """Return the columns in which only one or two people differ from the rest, or have a value at all."""
    # Screening one row per sampled person eliminates most columns without a pass over all rows.
    sample_rows = row_indices[np.unique(people, return_index=True)[1][:SCREENING_SAMPLE_SIZE]]
    column_indices, suspects = np.array([table.get_column_index(name) for name in names], np.intp), []
    for chunk in iter_column_chunks(len(sample_rows), len(names)):
        sample = np.sort(table.values[np.ix_(sample_rows, column_indices[chunk])], axis=0)
        medians = sample[(~np.isnan(sample)).sum(axis=0) // 2, np.arange(sample.shape[1])]
        is_suspect = (np.abs(sample - medians) > 0).sum(axis=0) < MIN_CELL_SIZE
        suspects += [name for name, suspect in zip(names[chunk], is_suspect, strict=True) if suspect]
    return [name for name in suspects if _is_near_constant(table, name, row_indices, people)]


def _is_near_constant(table: Table, name: str, row_indices: Indices, people: Indices) -> bool:
    """Return whether column `name` is observed in, or differs from one value in, too few distinct `people`."""
    x = table[name][row_indices]
    if (
        table.get_column(name).levels and np.isnan(x).sum() >= MISSING_LEVEL_MIN_ROWS
    ):  # missing may become a level
        x = np.nan_to_num(x, nan=-1)
    return is_small_cell(people[~np.isnan(x)]) or find_near_constant(x, people) is not None


def pool_rare_levels(
    table: Table, names: Sequence[str], row_indices: Indices, people: Indices, ordered: Collection[str]
) -> tuple[Table, list[str]]:
    """Merge each factor's rare levels into RARE, in place, or set them to NaN if RARE would be rare too.

    A rare level of an `ordered` factor joins its neighbour instead. Returns the table and the changed factors.
    """
    columns, pooled = list(table.columns), []
    for name in (name for name in names if table.get_column(name).levels):
        x, levels = table[name], table.get_column(name).levels
        rare_levels = find_rare_levels(table, name, row_indices, people)
        if not any(rare_levels.values()):
            continue
        pooled.append(name)
        if name in ordered and len(levels) - len(rare_levels) > 1:
            for level, neighbour in _find_neighbours(levels, rare_levels).items():
                x[x == levels.index(level)] = levels.index(neighbour)
            continue
        is_rare = np.isin(x, [code for code, level in enumerate(levels) if level in rare_levels])
        has_pool = not is_small_cell(people[is_rare[row_indices]])
        x[is_rare] = len(levels) if has_pool else np.nan
        columns[table.get_column_index(name)] = replace(
            table.get_column(name), levels=levels + (RARE_LEVEL,) * has_pool
        )
    return replace(table, columns=tuple(columns)) if pooled else table, pooled


def _find_neighbours(levels: Sequence[str], rare_levels: Collection[str]) -> dict[str, str]:
    """Map each rare one of the ordered `levels` to the nearest that is not rare."""
    common = [index for index, level in enumerate(levels) if level not in rare_levels]
    return {
        level: levels[min(common, key=lambda other: abs(other - index))]
        for index, level in enumerate(levels)
        if level in rare_levels
    }


def suppress_rare_outcome_levels(
    coding: OutcomeCoding, table: Table, name: str, row_indices: Indices, people: Indices, is_ordered: bool
) -> OutcomeCoding:
    """Return `coding` without a grade or a competing event that one or two people have.

    Such a grade is merged with its neighbour, and such an event is censored. An unordered class has no neighbour,
    so it raises InputError.
    """
    target = coding.target
    if not (target.levels or target.competing):
        return coding
    rare_levels = find_rare_levels(table, name, row_indices, people)
    column, codes = factorise_column(table, name)
    competing_codes = [column.levels.index(level) for level in target.competing]
    if is_small_cell(people[np.isin(codes[row_indices], competing_codes)]):
        return replace(
            coding,
            target=replace(target, competing=()),
            non_events=(*coding.non_events, *target.competing),
            findings=(*coding.findings, note("small_cells", change="competing_censored")),
        )
    common_levels = [level for level in target.levels if level not in rare_levels]
    if len(common_levels) == len(target.levels):
        return coding
    if not is_ordered or len(common_levels) < 2:
        raise InputError(
            f'The rarest class of "{name}" has only one or two subjects, whom a report would describe. Merge it '
            "with another, exclude it in a study file, or name one event with --positive."
        )
    return replace(
        coding,
        target=replace(target, levels=tuple(common_levels)),
        merged_levels=frozendict(_find_neighbours(target.levels, rare_levels)),
        findings=(*coding.findings, note("small_cells", change="grades_merged")),
    )


def find_rare_outcome_levels(
    coding: OutcomeCoding, table: Table, name: str, row_indices: Indices, people: Indices
) -> frozenset[str]:
    """Return the classes, grades or statuses that one or two people have. A quantity has none."""
    if not (coding.events or coding.target.levels):
        return frozenset()
    return frozenset(
        level for level, count in find_rare_levels(table, name, row_indices, people).items() if count
    )


def check_outcome_varies(y: Floats, people: Indices, name: str) -> None:
    """Raise InputError if a model of the scalar outcome `y` would describe one or two people."""
    if find_near_constant(y, people) is not None:
        raise InputError(
            f'All but one or two subjects have the same value of "{name}", so a report would describe those subjects.'
        )
