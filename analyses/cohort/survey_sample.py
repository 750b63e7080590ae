"""Reading and validation of a survey's weight, stratum and PSU columns."""

from dataclasses import dataclass

import numpy as np

from fitbrief.analyses.cohort.cluster_detection import Grouping
from fitbrief.analyses.cohort.missing_values import count_missing_by_row
from fitbrief.analyses.core.name_resolution import factorise_column
from fitbrief.analyses.core.records import Floats, Indices, count_distinct
from fitbrief.analyses.core.study_design import OUTCOME_ROLES, Role, StudyDesign, SurveySummary
from fitbrief.analyses.core.survey import SurveyDesign
from fitbrief.analyses.core.weighted import compute_weighting_effect
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

SURVEY_FLAGS: dict[Role, str] = {
    "survey_weight": "--survey-weights",
    "survey_stratum": "--survey-strata",
    "psu": "--survey-psu",
}
MIN_PSUS = 8  # to fill five folds, and five more within each


@dataclass(frozen=True)
class SurveySample:
    """A table's survey design, with the PSU index and the raw weight of each of the table's rows."""

    design: SurveyDesign
    groups: Indices
    weights: Floats

    def select_weights(self, row_indices: Indices) -> Floats:
        """Return the weights of `row_indices`, scaled to a mean of 1."""
        return np.asarray(self.weights[row_indices] / self.weights[row_indices].mean())

    def check_psu_count(self, row_indices: Indices) -> None:
        """Raise InputError if `row_indices` lie in too few PSUs to cross-validate."""
        if (psu_count := count_distinct(self.groups[row_indices])) < MIN_PSUS:
            raise InputError(
                f"The rows lie in only {psu_count} PSUs, and folds that keep PSUs whole need {MIN_PSUS}. "
                "If PSUs are numbered afresh in each stratum, add --survey-strata."
            )

    def summarise(self, row_indices: Indices, zero_weight_count: int) -> SurveySummary:
        """Return the size of the design within `row_indices`."""
        groups = self.groups[row_indices]
        return SurveySummary(
            stratum_count=count_distinct(self.design.psu_strata[groups]),
            psu_count=count_distinct(groups),
            degrees_of_freedom=self.design.count_degrees_of_freedom(groups),
            effective_size=round(len(groups) / compute_weighting_effect(self.weights[row_indices])),
            zero_weight_rows=zero_weight_count,
        )


def find_zero_weight_rows(table: Table, design: StudyDesign, keep_mask: np.ndarray) -> np.ndarray:
    """Return the mask of the rows in `keep_mask` whose sampling weight is 0; all false without weights.

    Raises InputError if a row in `keep_mask` has an outcome but lacks a design value or has an invalid weight.
    """
    is_analysed = keep_mask & (count_missing_by_row(table, design.get_columns(*OUTCOME_ROLES)) == 0)
    is_zero = np.zeros(len(keep_mask), bool)
    if name := design.get_column("survey_weight"):
        if table.get_column(name).kind != "number":
            raise InputError(
                f'--survey-weights needs numbers, but "{name}" holds text. '
                f'If those are stray words, add --numeric "{name}".'
            )
        if invalid_count := int((is_analysed & ((table[name] < 0) | np.isinf(table[name]))).sum()):
            raise InputError(
                f'--survey-weights "{name}" is negative or infinite in {invalid_count:,} of the rows. '
                "Correct them; a weight of 0 leaves a row out."
            )
        is_zero = keep_mask & (table[name] == 0)
        if is_analysed.any() and is_zero[is_analysed].all():
            raise InputError(
                f'--survey-weights "{name}" is 0 in every row. Give a column of positive weights.'
            )
    for role, flag in SURVEY_FLAGS.items():
        name = design.get_column(role)
        if name and (missing_count := int((is_analysed & ~is_zero & np.isnan(table[name])).sum())):
            raise InputError(
                f'{flag} "{name}" is missing in {missing_count:,} of the rows that have an outcome. '
                "Fill them in, or give those rows a weight of 0 if they are outside the sample."
            )
    return is_zero


def read_survey_sample(table: Table, design: StudyDesign, subjects: Grouping) -> SurveySample | None:
    """Return the survey that `design` declares, over all rows of `table`, or None if it declares none.

    PSU codes are nested within strata. Without a PSU column, the PSUs are the `subjects` if a column identifies
    them, and otherwise the rows. Raises InputError if a stratum has only one PSU.
    """
    weight_name, stratum_name, psu_name = map(design.get_column, SURVEY_FLAGS)
    if not (weight_name or stratum_name or psu_name):
        return None
    row_count = len(table.values)
    strata = table[stratum_name] if stratum_name else np.zeros(row_count)
    units = table[psu_name] if psu_name else subjects.groups if subjects.column else np.arange(row_count)
    # A row without design values is never analysed, so its index in `groups` is not read.
    is_sampled = count_missing_by_row(table, design.get_columns(*SURVEY_FLAGS)) == 0
    stratum_indices, unit_indices = (
        np.unique_inverse(x[is_sampled]).inverse_indices for x in (strata, units)
    )
    psu_keys, psu_indices = np.unique(stratum_indices * row_count + unit_indices, return_inverse=True)
    groups = np.zeros(row_count, np.intp)
    groups[is_sampled] = psu_indices
    survey = SurveyDesign(psu_keys // row_count, psus_are_people=not psu_name)
    if (is_lonely := survey.stratum_sizes < 2).any():
        if not stratum_name:
            raise InputError(
                f'"{psu_name or subjects.column}" has only one value, so it cannot identify the PSUs.'
            )
        column, level_indices = factorise_column(table, stratum_name)
        is_lonely_row = is_lonely[stratum_indices]
        level_index = level_indices[is_sampled][is_lonely_row][0]
        example = column.levels[level_index]
        raise InputError(
            f'Only one {"PSU" if psu_name else "subject"} is in {is_lonely.sum():,} of the strata of "{stratum_name}", '
            f'such as "{example}", so their variance cannot be estimated. Merge each with a similar stratum. '
            "To analyse part of a survey, give the whole file and exclude rows in a study file."
        )
    return SurveySample(survey, groups, table[weight_name] if weight_name else np.ones(row_count))
