"""Selection of the candidate predictors, with the reason for each excluded column."""

from collections.abc import Sequence

import numpy as np

from fitbrief.analyses.cohort.censoring import MAX_COLUMNS, TimeStatusPair, find_censored_pairs
from fitbrief.analyses.cohort.censoring_model import FollowUpSample
from fitbrief.analyses.cohort.follow_up_columns import (
    find_event_only_columns,
    find_follow_up_columns,
    find_repeated_outcomes,
)
from fitbrief.analyses.cohort.identifiers import find_identifiers
from fitbrief.analyses.cohort.identities import find_identities
from fitbrief.analyses.cohort.leakage import find_leaks
from fitbrief.analyses.cohort.missing_values import generate_missing_masks
from fitbrief.analyses.cohort.recodings import find_nested_codes, find_rank_codes, is_listed_in_blocks
from fitbrief.analyses.cohort.small_cells import find_near_constant_columns
from fitbrief.analyses.core.declared_roles import list_declared_roles
from fitbrief.analyses.core.encoder import AMBIGUOUS_LEAK
from fitbrief.analyses.core.name_resolution import resolve_column_names
from fitbrief.analyses.core.records import Finding, Floats, Indices, caution, note
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.core.traits import get_traits
from fitbrief.analyses.kinds.leakage import has_only_common_trend
from fitbrief.analyses.validation.evaluator import Kind
from fitbrief.data.column_heuristics import find_unusable_columns
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MAX_MISSING_FRACTION = 0.5
MIN_EVIDENCE_MARGIN = 2.0  # log odds, over the next pair


class CandidateColumns:
    """The mutable set of candidate predictors: initially all non-outcome columns. Each exclusion records its reason."""

    def __init__(self, study: Study, table: Table) -> None:
        options, dose = study.predictors, study.dose
        self.study, self.outcome = study, table.get_column(study.outcome.column).name
        pairs = (name for pair in options.interactions for name in pair)
        terms = (
            *options.force,
            *options.spline_columns,
            *options.caps,
            *pairs,
            *(dose.measurements or ()),
            *(dose.categories or ()),
        )
        self.required_names = resolve_column_names(table, terms)
        self.protected_names = {*resolve_column_names(table, options.keep), *self.required_names}
        included = (
            None
            if options.include is None
            else {*resolve_column_names(table, options.include), *self.protected_names}
        )
        if self.outcome in (included or self.protected_names):
            raise InputError(f'"{self.outcome}" is the outcome, so it cannot also be a predictor.')
        roles = [
            (role, table.get_column(name).name)
            for role, name in list_declared_roles(study)
            if role != "outcome"
        ]
        # A treatment may label the parts of each cluster and be a predictor too.
        shared_names = {name for role, name in roles if role == "cluster"} & self.protected_names
        for role, name in roles:
            if name == self.outcome or name in self.protected_names - shared_names:
                raise InputError(
                    f'"{name}" is the {role.replace("_", " ")} column, so it cannot also be the outcome or a term.'
                )
        self.role_names = tuple(dict.fromkeys(name for _, name in roles))  # all but the outcome
        self.all_names = [
            c.name
            for c in table.columns
            if c.name in shared_names or c.name not in (self.outcome, *self.role_names)
        ]
        self.exclusion_reasons = (
            {} if included is None else {n: "not_included" for n in self.all_names if n not in included}
        )
        self.exclusion_reasons |= dict.fromkeys(resolve_column_names(table, options.drop), "dropped")
        self.exclusion_reasons |= dict.fromkeys(
            resolve_column_names(table, (repeat.column for repeat in study.repeats)), "repeat"
        )
        self.findings: list[Finding] = []
        self.ambiguous_leaks: list[str] = []  # suspected leaks that may be valid, strong predictors

    @property
    def names(self) -> list[str]:
        """The columns that have not been excluded, in their original order."""
        return [name for name in self.all_names if name not in self.exclusion_reasons]

    @property
    def excluded_columns(self) -> dict[str, str]:
        return {
            name: self.exclusion_reasons[name] for name in self.all_names if name in self.exclusion_reasons
        }

    def _exclude_columns(self, reasons: dict[str, str]) -> None:
        """Record `reasons` by column name, except for protected columns; an earlier reason takes precedence."""
        self.exclusion_reasons = {
            name: reason for name, reason in reasons.items() if name not in self.protected_names
        } | self.exclusion_reasons

    def exclude_identifiers(self, table: Table, group: str | None) -> list[str]:
        """Exclude `group`, identifiers and unusable columns, and return the names of the detected id columns.

        Ids that the study drops are returned too, because they still define clusters.
        """
        self._exclude_columns({group: "id"} if group else {})
        unusable_reasons = find_unusable_columns(table, self.names)
        self.exclusion_reasons |= {
            name: reason
            for name, reason in unusable_reasons.items()
            if reason in ("constant", "empty", "date")
        }
        factors = self.protected_names.union(resolve_column_names(table, self.study.predictors.categorical))
        testable_names = [n for n in self.all_names if unusable_reasons.get(n, "duplicate") == "duplicate"]
        testable_names = [
            n for n in testable_names if n not in factors and table.get_column(n).kind != "date"
        ]
        roles = find_identifiers(table, testable_names, self.outcome)
        self._exclude_columns(unusable_reasons | roles)
        id_names = [name for name, role in roles.items() if role == "id"]
        free_names = [name for name in self.names if name not in factors]
        for name in find_rank_codes(table, self.names):
            if name in free_names:
                is_id = not (group or id_names) and is_listed_in_blocks(table[name])
                self._exclude_columns({name: "id" if is_id else "duplicate"})
                id_names += [name] * is_id
        nested_names = find_nested_codes(table, free_names, [group] if group else id_names)
        self._exclude_columns(dict.fromkeys(nested_names, "id"))
        return id_names

    def exclude_unobserved(self, table: Table, row_indices: Indices) -> None:
        """Exclude the columns that are missing in all of `row_indices`, even those that the study keeps."""
        names = self.names
        observed_flags = (
            x
            for block in generate_missing_masks(table, names)
            for x in ~block.take(row_indices, axis=1).all(axis=1)
        )
        self.exclusion_reasons |= {
            name: "unobserved" for name, x in zip(names, observed_flags, strict=True) if not x
        }

    def _list_pair_candidates(self) -> list[str]:
        """Return the remaining columns and those that only the study's drop or include list excludes."""
        return [
            n for n in self.all_names if self.exclusion_reasons.get(n) in (None, "dropped", "not_included")
        ]

    def detect_follow_up(
        self, table: Table, row_indices: Indices, y: Floats, kind: str
    ) -> TimeStatusPair | None:
        """Return the (time, status) pair that the outcome unambiguously belongs to, if the study names none;
        else None.

        An ambiguous pair raises InputError. If the study requires one column of a censored outcome to be
        modelled alone,
        the other column is excluded and a finding is recorded.
        """
        outcome_options = self.study.outcome
        allows_survival = outcome_options.kind is None or "time" in get_traits(outcome_options.kind).options
        pairs = (
            []
            if outcome_options.time
            or outcome_options.exposure
            or outcome_options.trials
            or outcome_options.strata
            else find_censored_pairs(table, self._list_pair_candidates(), self.outcome, y, row_indices)
        )
        counterpart_names = [pair.time if pair.status == self.outcome else pair.status for pair in pairs]
        if not pairs or counterpart_names[0] in self.protected_names:
            return None
        if counterpart_names[0] in self.names and allows_survival:
            competing_pairs = [
                pair for pair in pairs[1:] if pair.log_odds > pairs[0].log_odds - MIN_EVIDENCE_MARGIN
            ]
            # The counterpart may pair better with a third column.
            x, names = (
                table[counterpart_names[0]],
                [self.outcome, *(n for n in self._list_pair_candidates() if n != counterpart_names[0])],
            )
            x = x - np.nanmin(x) * (counterpart_names[0] == pairs[0].status)
            counterpart_pairs = find_censored_pairs(
                table, names, counterpart_names[0], x, row_indices[~np.isnan(x[row_indices])]
            )
            competing_pairs += [pair for pair in counterpart_pairs[:1] if pair != pairs[0]]
            status_count = len(np.unique(table[pairs[0].status][~np.isnan(table[pairs[0].status])]))
            has_named_event = pairs[0].status == self.outcome and (
                outcome_options.positive or outcome_options.negative
            )
            if (
                (pairs[0].is_unambiguous or outcome_options.kind)
                and not competing_pairs
                and (status_count == 2 or has_named_event)
            ):
                return pairs[0]
            raise _make_censored_outcome_error(pairs[0], self.outcome, kind, status_count > 2)
        severity = caution if counterpart_names[0] in self.names or pairs[0].time == self.outcome else note
        self.findings.append(severity("censored", time=pairs[0].time, status=pairs[0].status))
        self._exclude_counterparts(table, row_indices, counterpart_names)
        return None

    def _exclude_counterparts(self, table: Table, row_indices: Indices, counterpart_names: list[str]) -> None:
        """Exclude `counterpart_names` and the time or status columns paired with them: none is known at baseline."""
        for counterpart in counterpart_names[:]:
            observed_rows, names = (
                row_indices[~np.isnan(table[counterpart][row_indices])],
                [n for n in self._list_pair_candidates() if n != counterpart],
            )
            pairs = find_censored_pairs(table, names, counterpart, table[counterpart], observed_rows)
            counterpart_names += [name for pair in pairs[:2] for name in (pair.time, pair.status)]
        self._exclude_columns(dict.fromkeys(counterpart_names, "other_outcome"))

    def list_undeclared_names(self) -> list[str]:
        """Return the columns that a detector may give a role: those that the study neither keeps nor drops."""
        return [
            name
            for name in self.all_names
            if name not in self.protected_names
            and self.exclusion_reasons.get(name) not in ("dropped", "repeat")
        ]

    def exclude_follow_up_columns(self, sample: FollowUpSample) -> None:
        """Exclude the columns that were recorded during the follow-up of `sample`."""
        # Of repeated visits only the first is kept, so the visit's time becomes constant.
        self._exclude_columns({n: "constant" for n in self.names[:MAX_COLUMNS] if np.ptp(sample[n]) == 0})
        # A dropped time still identifies its status.
        later_names = find_follow_up_columns(sample, self._list_pair_candidates())
        later_names += find_event_only_columns(sample, self.names)
        later_names += find_repeated_outcomes(
            sample, self._list_pair_candidates(), self.study.outcome.time[0], self.outcome
        )
        self._exclude_columns(dict.fromkeys(later_names, "other_outcome"))
        if names := [name for name, reason in self.excluded_columns.items() if reason == "other_outcome"]:
            self.findings.append(caution("other_outcomes", columns=[*names]))

    def exclude_leaks(
        self,
        table: Table,
        row_indices: Indices,
        y: Floats,
        kind: Kind,
        trusted_columns: Sequence[str],
        is_series: bool,
    ) -> None:
        """Exclude the columns that leak `y` in `row_indices`, except trusted or protected ones, and record findings."""
        leaks = find_leaks(table, self.names, row_indices, y[row_indices], kind)
        if is_series:  # then `row_indices` are in time order
            leaks = {
                n: leak_code
                for n, leak_code in leaks.items()
                if not has_only_common_trend(table[n][row_indices], y[row_indices])
            }
        if len(leaks) == len(self.names):  # then these columns are the intended predictors
            trusted_columns = [name for name, leak_code in leaks.items() if leak_code == AMBIGUOUS_LEAK]
            leaks = {
                name: leak_code for name, leak_code in leaks.items() if leak_code != "cut" or len(leaks) > 1
            }
        names = [name for name in self.names if leaks.get(name) in (None, AMBIGUOUS_LEAK)]
        for identity in find_identities(table, names, row_indices, self.outcome):
            if (name := identity.derived) in leaks:
                continue  # an ambiguous leak is reported both ways
            self.findings.append(
                caution(
                    "leak",
                    column=name,
                    how="identity",
                    partner=identity.partner,
                    kept=name in self.protected_names,
                )
            )
            self._exclude_columns({name: "leak"})
        for name, leak_code in leaks.items():
            if leak_code != AMBIGUOUS_LEAK and name not in self.protected_names:
                self._exclude_leak_components(
                    table, name, [n for n in self.names if n not in leaks], row_indices
                )
        ambiguous_names = (
            name
            for name, leak_code in leaks.items()
            if leak_code == AMBIGUOUS_LEAK and name not in self.protected_names
        )
        self.ambiguous_leaks = [
            name for name in ambiguous_names if np.isnan(table[name]).mean() <= MAX_MISSING_FRACTION
        ]
        for name, leak_code in leaks.items():
            if name not in self.ambiguous_leaks:
                self.findings.append(
                    caution("leak", column=name, how=leak_code, kept=name in self.protected_names)
                )
            if leak_code == "cut" and name not in self.protected_names:
                self.findings.append(note("separation", column=name))
        self._exclude_columns({name: "leak" for name in leaks if name not in trusted_columns})

    def _exclude_leak_components(
        self, table: Table, leak: str, names: Sequence[str], row_indices: Indices
    ) -> None:
        """Exclude one of each two `names` from which a formula could compute the excluded column `leak` again."""
        for identity in find_identities(table, names, row_indices, leak):
            name = identity.derived
            self.findings.append(
                caution(
                    "leak",
                    column=name,
                    how="component",
                    partner=identity.partner,
                    source=leak,
                    kept=name in self.protected_names,
                )
            )
            self._exclude_columns({name: "leak"})

    def exclude_sparse_columns(
        self, table: Table, row_indices: Indices, trusted_columns: Sequence[str]
    ) -> None:
        """Exclude the columns, except `trusted_columns`, that are missing in over MAX_MISSING_FRACTION of
        `row_indices`.
        """
        names = [name for name in self.names if name not in trusted_columns]
        missing_fractions = np.concatenate(
            [
                [],
                *(
                    block.take(row_indices, axis=1).sum(axis=1) / len(row_indices)
                    for block in generate_missing_masks(table, names)
                ),
            ]
        )
        self._exclude_columns(
            {names[j]: "mostly_missing" for j in np.flatnonzero(missing_fractions > MAX_MISSING_FRACTION)}
        )

    def exclude_near_constant(self, table: Table, row_indices: Indices, people: Indices) -> None:
        """Leave out the columns whose effect would rest on one or two `people`, even if the study keeps them."""
        names = find_near_constant_columns(table, self.names, row_indices, people)
        for name in (name for name in self.required_names if name in names):
            raise InputError(
                f'All but one or two subjects have the same value of "{name}", so its effect would describe those '
                "subjects. Remove it from the terms that the study asks for."
            )
        self.exclusion_reasons |= dict.fromkeys(names, "near_constant")
        self.check_remaining()

    def exclude_constant_within_strata(self, table: Table, row_indices: Indices, strata_name: str) -> None:
        """Exclude the columns that have one value in each stratum, whose baseline hazard absorbs their effect."""
        strata = table[strata_name][row_indices]
        for name in self.names:
            is_observed = ~np.isnan(values := table[name][row_indices])
            _, first_indices, stratum_indices, _ = np.unique_all(strata[is_observed])
            if np.array_equal(values[is_observed], values[is_observed][first_indices][stratum_indices]):
                self.exclusion_reasons[name] = "constant_within_strata"

    def check_remaining(self) -> None:
        """Raise InputError if a required term was excluded, or if no candidate remains."""
        for name in (name for name in self.required_names if name in self.exclusion_reasons):
            reason = self.exclusion_reasons[name].replace("_", " ")
            raise InputError(f'The study needs "{name}" as a term, but it is left out ({reason}).')
        if not self.names:
            exclusion_summary = "; ".join(
                f'"{n}": {reason.replace("_", " ")}' for n, reason in list(self.excluded_columns.items())[:8]
            )
            reason = f" ({exclusion_summary}). To use one anyway, add --keep COL" if exclusion_summary else ""
            raise InputError(f"No column is left to predict from{reason}.")


def _make_censored_outcome_error(
    pair: TimeStatusPair, outcome: str, kind: str, has_multiple_events: bool
) -> InputError:
    other = pair.time if outcome == pair.status else pair.status
    level_hint = (
        " --positive LEVEL, with --competing LEVEL for one that rules the event out" * has_multiple_events
    )
    return InputError(
        f'"{pair.time}" and "{pair.status}" look like a follow-up time and its status, which are one censored '
        f'outcome. For a survival model, use --outcome "{pair.status}" --time "{pair.time}"{level_hint}. '
        f'To model "{outcome}" alone, without "{other}", add --kind {kind}. '
        f'If "{other}" is an ordinary predictor, add --keep "{other}".'
    )
