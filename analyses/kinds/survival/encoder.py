"""Checks and summaries of a time-to-event outcome. `y` is a `SurvivalOutcome` as an array."""

import numpy as np

from fitbrief.analyses.core.encoder import AMBIGUOUS_LEAK, Encoder, LeakCode, OutcomeCoding
from fitbrief.analyses.core.frequencies import count_rows
from fitbrief.analyses.core.intraclass_correlation import compute_correlation
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.core.records import Floats, Indices
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.leakage import detect_binary_leak, detect_numeric_leak
from fitbrief.analyses.kinds.survival.metrics import HorizonMetrics, make_cox
from fitbrief.analyses.kinds.survival.outcome_encoding import read_follow_up
from fitbrief.data.errors import InputError
from fitbrief.data.table import Table

MIN_DISTINCT_TIMES = 25
# Of the rows: a column that equals the time so often is another outcome's time.
MAX_EQUAL_TIME_FRACTION = 0.25


class SurvivalEncoder(Encoder):
    @property
    def horizon_metrics(self) -> HorizonMetrics:
        target = self.settings.target
        return HorizonMetrics(target.horizon, target.fitted_until, target.is_time_varying)

    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        return bool(study.outcome.time or study.outcome.entry)

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        return read_follow_up(study, table, row_indices, self.settings.design.get_column("subject"))

    def get_fitted_outcome(self, y: Floats, sample_weight: Floats | None = None) -> SurvivalOutcome:
        """Return the outcome `y` with only the events that models are fitted to."""
        return SurvivalOutcome.from_array(y, sample_weight).censor_at(self.settings.target.fitted_until)

    def check_outcome(self, y: Floats, name: str) -> None:
        target, outcome = self.settings.target, SurvivalOutcome.from_array(y)
        if negative_count := int((outcome.stop < 0).sum()):
            raise InputError(
                f'A follow-up time cannot be negative, but "{target.time}" is in {negative_count:,} of the rows. '
                "Correct them, or mark a code such as -1 with --missing-text."
            )
        for horizon in target.horizons:
            if horizon <= (subjects := outcome.to_subjects()).entry.min(initial=np.inf):
                raise InputError(
                    f"In {len(y):,} rows to fit or test on, nobody enters before the --horizon of {horizon:g}. "
                    f'Give a later one, on the scale of "{target.time}".'
                )
            if not HorizonMetrics(horizon).is_risk_identified(subjects):
                raise InputError(
                    f'In {len(y):,} rows to fit or test on, nobody is followed until a "{target.time}" of '
                    f"{horizon:g}, so the risk by then is unknown. Give an earlier --horizon, in that column's units."
                )

    def get_fold_strata(self, y: Floats) -> Floats:
        return self.to_scalar_outcome(y)

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        subjects, counts = SurvivalOutcome.from_array(y, frequencies).to_subjects(), []
        for metrics in map(HorizonMetrics, self.settings.target.horizons):
            events, phrase = metrics.get_event_indicators(subjects), f"by the --horizon of {metrics.time:g}"
            is_event_free = metrics.compute_censoring_weights(subjects) * (1 - events) > 0
            counts += [
                (count_rows(events == 1, subjects.sample_weight), f"training rows have the event {phrase}"),
                (count_rows(is_event_free, subjects.sample_weight), f"training rows are free of it {phrase}"),
            ]
        return min(counts)

    def can_fit(self, y: Floats) -> bool:
        return bool(
            self.horizon_metrics.get_event_indicators(SurvivalOutcome.from_array(y).to_subjects()).any()
        )

    def count_events(self, y: Floats, frequencies: Floats | None = None) -> int:
        return count_rows(self.to_scalar_outcome(y) == 1, frequencies)

    def to_scalar_outcome(self, y: Floats) -> Floats:
        return SurvivalOutcome.from_array(y).is_event

    def compute_null_residuals(self, y: Floats, frequencies: Floats | None = None) -> Floats:
        score = make_cox(self.get_fitted_outcome(y, frequencies)).null.score
        return score if frequencies is None else score / frequencies

    def make_imputation_covariates(self, y: Floats) -> Floats:
        return np.vstack([self.get_fitted_outcome(y).is_event, self.compute_null_residuals(y)])

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        """Detect a leak of the status or the time.

        A near-perfect positive correlation with the time is a leak. A negative one is only suspected, as a
        stress load can cause it.
        """
        outcome = SurvivalOutcome.from_array(y)
        time, status = outcome.stop, outcome.status
        if (
            not is_label
            and np.mean(x == time) > MAX_EQUAL_TIME_FRACTION
            and len(np.unique(x[x == time])) > MIN_DISTINCT_TIMES
        ):
            return "transform"
        indicators = (
            np.asarray(indicator, float)
            for indicator in (status == 1, status > 0)
            if 0 < indicator.sum() < len(indicator)
        )
        leak_code = next(
            filter(None, (detect_binary_leak(x, indicator, is_label) for indicator in indicators)), None
        )
        leak_code = leak_code or detect_numeric_leak(x, time, is_label)
        observed_mask = ~np.isnan(x)
        return (
            "transform"
            if leak_code == AMBIGUOUS_LEAK and compute_correlation(x[observed_mask], time[observed_mask]) > 0
            else leak_code
        )
