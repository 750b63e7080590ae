"""The points score: the observed risk at each total, and its cost against the best ordinary formula."""

from collections.abc import Iterator

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE, has_min_subjects
from fitbrief.analyses.core.records import Estimate, Floats, Indices, Real, Record, Result
from fitbrief.analyses.model.points import list_totals, predict_totals
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.model_comparison import POINTS_MODEL
from fitbrief.analyses.validation.paired_comparison import PairedComparison, compare_predictions
from fitbrief.analyses.validation.prediction_set import PredictionSet

MAX_GRADE_RANGE = 10
MIN_BAND_PEOPLE = 20  # adjacent totals are pooled up to this, as in a calibration plot's bins


class TotalBand(Record):
    """The training subjects whose totals are from `low` to `high`."""

    low: int
    high: int
    count: int
    mean_total: Real
    observed: Estimate


class TotalRisk(Record):
    total: int
    risk: Estimate  # at the level of the model's `interval`
    is_extrapolated: bool  # fewer than MIN_CELL_SIZE training subjects have so extreme a total


class PointsScore(Result):
    risks: tuple[TotalRisk, ...] = ()  # of every possible total
    bands: tuple[TotalBand, ...] = ()  # empty if the score has no condition
    reference: str = ""  # the model that it is compared with
    comparison: PairedComparison | None = None  # positive values favour the score
    graded_columns: tuple[str, ...] = ()  # numeric inputs with only a few consecutive whole values
    incomplete_columns: tuple[str, ...] = ()  # inputs that are missing for several people


def analyse_points_score(evidence: Evidence) -> PointsScore | None:
    """Describe the model "points"; None if it was not requested or could not be validated."""
    if POINTS_MODEL not in evidence.validated:
        return None
    data, formula = evidence.data, evidence.formula_models[POINTS_MODEL].formula
    if not formula.points:
        return PointsScore()
    # With the row index as the prediction, the subjects' rows can be identified after selection.
    subjects = evidence.evaluator.select_subjects(
        PredictionSet.from_dataset(data, 1.0 * data.row_indices[None])
    )
    row_indices = subjects.predicted[0].astype(np.intp)
    totals, people = (
        formula.encode(data.table, row_indices) @ formula.points,
        data.person_indices[row_indices],
    )
    # A pseudo-value above one half is taken for an event by the horizon.
    is_event = evidence.evaluator.to_calibration_scale(evidence.predict_final(POINTS_MODEL, data)).y > 0.5
    bands = []
    for low, high in _pool_totals(totals, is_event, data.select_rows(row_indices), sum(formula.points)):
        indices = np.flatnonzero((low <= totals) & (totals <= high))
        band = subjects[indices]
        observed, mean_total = (
            evidence.evaluator.estimate_observed_risk(band),
            band.compute_mean(totals[indices]),
        )
        bands.append(
            TotalBand(
                low=low, high=high, count=band.row_count, mean_total=round(mean_total, 1), observed=observed
            )
        )
    reference = evidence.recommended
    if reference == POINTS_MODEL:
        rivals = (name for name in evidence.candidate_models if name != POINTS_MODEL)
        reference = min(rivals, key=evidence.mean_losses.__getitem__, default="baseline")
    return PointsScore(
        bands=tuple(bands),
        risks=tuple(_generate_risks(evidence, totals, people)),
        reference=reference,
        comparison=compare_predictions(
            evidence.kind, evidence.validated[POINTS_MODEL].scored, evidence.validated[reference].scored
        ),
        graded_columns=tuple(
            spec.name
            for spec in formula.inputs
            if not spec.levels
            and spec.high - spec.low <= MAX_GRADE_RANGE
            and not np.nan_to_num(data.table[spec.name] % 1).any()
        ),
        incomplete_columns=tuple(
            name
            for name, is_missing in formula.find_missing_values(data.table).items()
            if has_min_subjects(data.person_indices[is_missing])
        ),
    )


def _generate_risks(evidence: Evidence, totals: Floats, people: Indices) -> Iterator[TotalRisk]:
    """Yield the risk at each possible total. `totals` and `people` are those of the training subjects."""
    formula = evidence.formula_models[POINTS_MODEL].formula
    interval, possible_totals = (
        evidence.evaluator.fit_prediction_interval(evidence, POINTS_MODEL),
        list_totals(formula),
    )
    lowest, highest = -_find_supported_maximum(-totals, people), _find_supported_maximum(totals, people)
    for total, value, low, high in zip(
        possible_totals, *predict_totals(formula, interval, possible_totals), strict=True
    ):
        risk = Estimate(value=value, low=low, high=high)
        yield TotalRisk(total=total, risk=risk, is_extrapolated=not lowest <= total <= highest)


def _find_supported_maximum(totals: Floats, people: Indices) -> int:
    """Return the highest total that at least MIN_CELL_SIZE `people` reach."""
    order = np.argsort(-totals, kind="stable")
    first_indices = np.sort(np.unique(people[order], return_index=True)[1])
    rank = int(first_indices[:MIN_CELL_SIZE][-1])
    return int(totals[order[rank]])


def _pool_totals(
    totals: Floats, is_event: np.ndarray, data: Dataset, max_total: int
) -> Iterator[tuple[int, int]]:
    """Yield consecutive (low, high) totals from 0 to `max_total`.

    Each band has at least MIN_BAND_PEOPLE people of `data`, and neither its events nor its non-events are one or two
    people's.
    """

    def is_reportable(mask: np.ndarray) -> bool:
        class_counts = [data.count_people(mask & class_mask) for class_mask in (is_event, ~is_event)]
        has_small_cell = any(0 < count < MIN_CELL_SIZE for count in class_counts)
        return data.count_people(mask) >= MIN_BAND_PEOPLE and not has_small_cell

    low = 0
    for high in map(int, np.unique(totals)):
        if is_reportable((totals >= low) & (totals <= high)) and is_reportable(totals > high):
            yield low, high
            low = high + 1
    yield low, max_total
