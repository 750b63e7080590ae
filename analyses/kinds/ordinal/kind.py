"""Proportional-odds regression for ordered grades."""

import re
from copy import replace
from functools import partial

import numpy as np
from scipy.special import logit

from fitbrief.analyses.core.encoder import LeakCode, OutcomeCoding
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.records import UNDEFINED, Estimate, Floats, Indices, Points
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.kinds.categorical_base import (
    CategoricalCoding,
    CategoricalEncoder,
    CategoricalEvaluator,
    CategoricalFitter,
    check_level_count,
    compute_log_loss,
    count_observed_levels,
    is_top_prediction,
)
from fitbrief.analyses.kinds.leakage import is_grouping
from fitbrief.analyses.kinds.likelihood_base import fit_pilot_coefficients
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.model.links import CumulativeLogitLink
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.base import Likelihood, RowLikelihood
from fitbrief.analyses.solvers.likelihoods.ordinal import FixedCutpoints, ProportionalOdds
from fitbrief.analyses.validation.calibration import (
    Calibration,
    compute_binned_residuals,
    fit_calibration_line,
    has_varying_predictions,
    summarise_calibration,
)
from fitbrief.analyses.validation.concordance import compute_harrell_contributions
from fitbrief.analyses.validation.metrics import (
    ConcordanceFunction,
    Metric,
    estimate_concordance,
    estimate_mean,
    estimate_positive_mean,
    estimate_proportion,
    estimate_score_proportion,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.errors import InputError
from fitbrief.data.levels import BOUND_PATTERN, ORDINAL_SCALES, sort_levels
from fitbrief.data.table import Table, normalise_name

STAGE_PATTERN = re.compile(
    r"(?:grade?|stage|stadium|level|score|nyha|asa) ?_?(\d+|[iv]+)[a-c]?$|([iv]+)[a-c]?$"
)
EMPTY_GRADE_OFFSET = 30.0  # distance from the finite cutpoints, for an extreme grade with no training rows
compute_mean_grade = CumulativeLogitLink().to_scalar_prediction


def has_known_order(study: Study, table: Table, levels: list[str]) -> bool:
    """Return whether the study or the file declares an order for `levels`, or they are ranges, stages or a
    known scale.
    """
    name, normalised_levels = table.get_column(study.outcome.column).name, list(map(normalise_name, levels))
    is_declared = any(
        column_options.levels
        for column_name, column_options in study.columns.items()
        if normalise_name(column_name) == normalise_name(name)
    )
    is_declared |= table.get_column(name).ordered
    is_known_scale = any(set(normalised_levels) <= set(scale) for scale in ORDINAL_SCALES)
    return (
        is_declared
        or is_known_scale
        or all(map(BOUND_PATTERN.match, normalised_levels))
        or all(map(STAGE_PATTERN.match, normalised_levels))
    )


def compute_concordance_contributions(
    y: Floats, probabilities: Floats, sample_weight: Floats | None = None
) -> Floats:
    """Return per-row contributions to Harrell's C between the observed grade `y` and the mean predicted grade."""
    return compute_harrell_contributions(
        -y, np.ones(len(y)), compute_mean_grade(probabilities).round(12), sample_weight=sample_weight
    )


def is_within_one_grade(y: Floats, probabilities: Floats) -> Floats:
    """Return 1.0 for each row whose most probable grade is within one of `y`, and 0.0 otherwise."""
    return np.asarray(np.abs(probabilities.argmax(axis=-1) - y) <= 1, float)


class OrdinalEncoder(CategoricalEncoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        if not table.get_column(study.outcome.column).levels:
            return False
        observed_levels = list(count_observed_levels(table, study.outcome.column, row_indices))
        return len(observed_levels) > 2 and has_known_order(study, table, observed_levels)

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        column = table.get_column(study.outcome.column)
        observed_levels = list(
            check_level_count(count_observed_levels(table, column.name, row_indices), column.name)
        )
        are_codes = all(len(level) == 1 or any(map(str.isdigit, level)) for level in observed_levels)
        has_file_order = tuple(observed_levels) != sort_levels(set(observed_levels))
        if not (
            len(observed_levels) == 2
            or are_codes
            or has_file_order
            or has_known_order(study, table, observed_levels)
        ):
            raise InputError(
                f'The order of the levels of "{column.name}" is not known. List them from the lowest in the '
                f"""study's [columns], as in "{column.name}" = """
                f"""{{ levels = ["{observed_levels[0]}", "{observed_levels[1]}", …] }}, """
                "or use --kind multiclass."
            )
        return CategoricalCoding(target=Target(levels=tuple(observed_levels)))

    def detect_leakage(self, x: Floats, y: Floats, is_label: bool) -> LeakCode | None:
        """Also detect a column that merges grades, as a dichotomised copy of the outcome does.

        Unordered classes have no such test, since their true attributes are often constant within a class.
        """
        return super().detect_leakage(x, y, is_label) or ("grouping" if is_grouping(x, y) else None)

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        counts = np.bincount(y.astype(np.intp), frequencies)
        return int(counts.sum() - counts.max()), "training rows are outside the commonest grade"


class OrdinalFitter(CategoricalFitter):
    encoder: OrdinalEncoder
    link = "cutpoints"
    linear_predictor_count = 1
    likelihood_class = ProportionalOdds

    def make_likelihood(self, y: Floats, sample_weight: Floats | None = None) -> Likelihood:
        return ProportionalOdds(y, len(self.encoder.levels), sample_weight=sample_weight)

    def add_nuisance_parameters(
        self, linear_formula: Formula, X: Floats, y: Floats, sample_weight: Floats | None = None
    ) -> Formula:
        cutpoints = (
            self.make_likelihood(y, sample_weight)
            .evaluate_predictor(X @ np.array(linear_formula.coefficients))
            .reported_nuisance
        )
        finite_cutpoints = cutpoints[np.isfinite(cutpoints)]
        return replace(
            linear_formula,
            intercept=0.0,
            cutpoints=tuple(
                np.clip(
                    cutpoints,
                    finite_cutpoints[0] - EMPTY_GRADE_OFFSET,
                    finite_cutpoints[-1] + EMPTY_GRADE_OFFSET,
                ).tolist()
            ),
        )

    def make_additive_target(self, training_set: TrainingSet) -> RowLikelihood:
        likelihood, grade_indices = training_set.likelihood, training_set.y.astype(np.intp)
        linear_predictor = training_set.X @ fit_pilot_coefficients(training_set.X, likelihood)
        cutpoints = np.r_[
            -np.inf,
            likelihood.evaluate_predictor(
                linear_predictor - likelihood.average_rows(linear_predictor)
            ).reported_nuisance,
            np.inf,
        ]
        return FixedCutpoints(
            np.column_stack([cutpoints[grade_indices], cutpoints[grade_indices + 1]]),
            sample_weight=training_set.sample_weight,
        )

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_ranked_probability_score(y, predicted)


class OrdinalEvaluator(CategoricalEvaluator):
    path_metric = "c_index"
    skill_metric = "c_index"
    null_skill = 0.5
    calibration_scale = "place"

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        predictions, grade_interval = evidence.validated[model_name].scored, Interval(form="grades")
        low, high = grade_interval.compute_outcome_bounds(predictions.predicted)
        is_covered = (low <= predictions.y) & (predictions.y <= high)
        return replace(grade_interval, coverage=estimate_proportion(is_covered.mean(axis=0), predictions))

    def _estimate_calibration_slope(self, predictions: PredictionSet) -> Estimate:
        """Return the slope on the log odds of reaching the median grade, which equals the linear predictor up
        to a shift.
        """
        if not (has_varying_predictions(predictions) and np.ptp(predictions.y)):
            return UNDEFINED
        split_grade = max(
            int(np.median(predictions.y[predictions.representative_indices])), int(predictions.y.min()) + 1
        )
        upper_probability = np.clip(predictions.predicted[..., split_grade:].sum(axis=-1), 1e-12, 1 - 1e-12)
        return fit_calibration_line(predictions, self.fitter.make_likelihood, logit(upper_probability))[1]

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "c_index": Metric(
                lambda predictions: estimate_concordance(
                    compute_concordance_contributions, predictions, 3 * predictions.row_count
                ),
                higher_is_better=True,
            ),
            "rps": Metric(partial(estimate_positive_mean, compute_ranked_probability_score)),
            "log_loss": Metric(partial(estimate_positive_mean, compute_log_loss)),
            "accuracy": Metric(partial(estimate_score_proportion, is_top_prediction), higher_is_better=True),
            "within_one": Metric(
                partial(estimate_score_proportion, is_within_one_grade), higher_is_better=True
            ),
            "calibration_slope": Metric(self._estimate_calibration_slope, ideal=1),
        }

    @property
    def concordance_function(self) -> ConcordanceFunction:
        return compute_concordance_contributions

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        """Return calibration in bins of the mean predicted grade index."""
        mean_grades = replace(predictions, predicted=compute_mean_grade(predictions.predicted))
        return summarise_calibration(
            mean_grades,
            UNDEFINED,
            self._estimate_calibration_slope(predictions),
            lambda row_indices: estimate_mean(mean_grades.y[row_indices], mean_grades[row_indices]),
        )

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        estimates = {name: self.metrics[name](predictions) for name in ("c_index", "rps", "accuracy")}
        estimates["bias"] = estimate_mean(
            self.compute_subgroup_contributions(predictions)["bias"], predictions
        )
        return estimates

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        return {"bias": compute_mean_grade(predictions.predicted).mean(axis=0) - predictions.y}

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return compute_binned_residuals(
            replace(predictions, predicted=compute_mean_grade(predictions.predicted))
        )


def compute_ranked_probability_score(y: Floats, probabilities: Floats) -> Floats:
    """Return each row's Brier score of the cumulative probabilities, averaged over cutpoints: from 0 to 1."""
    cumulative = probabilities.cumsum(axis=-1)[..., :-1]
    return np.asarray(np.square(cumulative - (y[:, None] <= np.arange(cumulative.shape[-1]))).mean(axis=-1))
