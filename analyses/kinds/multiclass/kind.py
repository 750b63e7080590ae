"""Multinomial logistic regression. The first class is the reference, by default the most frequent."""

from collections import Counter
from collections.abc import Sequence
from copy import replace
from functools import partial

import numpy as np

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.disclosure import MIN_CELL_SIZE
from fitbrief.analyses.core.encoder import OutcomeCoding
from fitbrief.analyses.core.options import Target
from fitbrief.analyses.core.records import Estimate, Floats, Indices, Points, caution, note
from fitbrief.analyses.core.study import Study
from fitbrief.analyses.design.design_fit import count_coefficients
from fitbrief.analyses.kinds.categorical_base import (
    CategoricalCoding,
    CategoricalEncoder,
    CategoricalEvaluator,
    CategoricalFitter,
    check_level_count,
    compute_log_loss,
    count_observed_levels,
    get_true_level_probability,
    is_top_prediction,
)
from fitbrief.analyses.kinds.classification.kind import calibrate_risks
from fitbrief.analyses.kinds.continuous_base import MAX_CLASS_CODES
from fitbrief.analyses.kinds.multiclass.additive import fit_multiclass_additive
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.importance import compute_importance
from fitbrief.analyses.model.intervals import Interval
from fitbrief.analyses.procedures.additive import AdditiveModel
from fitbrief.analyses.procedures.training import Procedure, TrainingSet
from fitbrief.analyses.solvers.additive.selection import SearchResult
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.multinomial import Multinomial
from fitbrief.analyses.validation.calibration import Calibration, compute_binned_residuals
from fitbrief.analyses.validation.metrics import (
    ConcordanceFunction,
    Metric,
    compute_auc_contributions,
    estimate_concordance,
    estimate_positive_mean,
    estimate_proportion,
    estimate_score_proportion,
)
from fitbrief.analyses.validation.model_comparison import ModelComparison
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.table import Table

MAX_COEFFICIENTS = {"backward": 120, "full": 600}  # for all the classes together


def compute_macro_auc_contributions(
    y: Floats, probabilities: Floats, sample_weight: Floats | None = None
) -> Floats:
    """Return per-row contributions whose weighted mean is the macro-averaged one-vs-rest AUC of the classes in `y`."""
    contributions = [
        compute_auc_contributions((y == k) * 1.0, probabilities[:, k].round(12), sample_weight)
        for k in np.unique(y).astype(np.intp)
    ]
    return np.asarray(np.mean(contributions, axis=0))


def is_in_top_two(y: Floats, probabilities: Floats) -> Floats:
    """Return 1.0 for each row whose true class is one of the two most probable, and 0.0 otherwise."""
    return np.asarray(
        (np.argsort(-probabilities, axis=-1, kind="stable")[..., :2] == y[:, None]).any(axis=-1), float
    )


def compute_brier_score(y: Floats, probabilities: Floats) -> Floats:
    """Return each row's multiclass Brier score: the squared error summed over classes, from 0 to 2."""
    return np.asarray(
        np.square(probabilities).sum(axis=-1) - 2 * get_true_level_probability(y, probabilities) + 1
    )


def estimate_balanced_accuracy(predictions: PredictionSet) -> Estimate:
    """Return the mean of the per-class sensitivities, with a confidence interval."""
    class_indices = np.unique_inverse(predictions.y).inverse_indices
    counts = np.bincount(class_indices, predictions.weights)
    is_correct = predictions.compute_row_scores(is_top_prediction)
    sensitivities = np.bincount(class_indices, is_correct * predictions.weights) / counts
    return estimate_proportion(
        sensitivities.mean()
        + (is_correct - sensitivities[class_indices]) * counts.mean() / counts[class_indices],
        predictions,
    )


def to_top_class_predictions(predictions: PredictionSet) -> PredictionSet:
    """Return binary predictions for the first repeat: the top class's probability, and whether that class is
    correct.
    """
    first_repeat = predictions.predicted[:1]
    folds = None if predictions.folds is None else predictions.folds[:1]
    return replace(
        predictions,
        y=is_top_prediction(predictions.y, first_repeat[0]),
        predicted=first_repeat.max(axis=-1),
        folds=folds,
    )


class MulticlassEncoder(CategoricalEncoder):
    @staticmethod
    def is_applicable(study: Study, table: Table, row_indices: Indices) -> bool:
        return len(np.unique(table[study.outcome.column][row_indices])) > 2

    def fit_coding(self, study: Study, table: Table, row_indices: Indices) -> OutcomeCoding:
        column = table.get_column(study.outcome.column)
        level_counts = check_level_count(count_observed_levels(table, column.name, row_indices), column.name)
        requested_reference = self.settings.references.get(column.name, "")
        reference = (
            requested_reference
            if requested_reference in level_counts
            else max(level_counts, key=level_counts.__getitem__)
        )
        finding = (
            caution("outcome_codes", count=len(level_counts))
            if len(level_counts) > MAX_CLASS_CODES
            else note("other_kind", counts=False, distinct=len(level_counts))
        )
        is_numeric = not column.levels and study.outcome.kind is None
        return CategoricalCoding(
            target=Target(levels=(reference, *(level for level in level_counts if level != reference))),
            findings=(finding,) * is_numeric,
        )

    def count_minority_class(self, y: Floats, frequencies: Floats | None = None) -> tuple[int, str]:
        counts = np.bincount(y.astype(np.intp), frequencies, len(self.levels))
        advice = "(merge it with another, exclude it in a study file, or name one event with --positive)"
        name = (
            f'the class "{self.levels[counts.argmin()]}"'
            if counts.min() >= MIN_CELL_SIZE
            else "the rarest class"
        )
        return int(counts.min()), f"training rows have {name} {advice}"

    def to_scalar_outcome(self, y: Floats) -> Floats:
        """Return the 0/1 indicator of the reference class."""
        return np.asarray(y == 0, float)

    def compute_null_residuals(self, y: Floats, frequencies: Floats | None = None) -> Floats:
        return np.asarray(y == np.unique(y)[:, None], float)


class MulticlassFitter(CategoricalFitter):
    encoder: MulticlassEncoder
    link = "softmax"
    likelihood_class = Multinomial

    @property
    def linear_predictor_count(self) -> int:
        return len(self.encoder.levels) - 1

    def make_likelihood(self, y: Floats, sample_weight: Floats | None = None) -> Likelihood:
        return Multinomial(y, len(self.encoder.levels), sample_weight=sample_weight)

    def select_procedures(self, data: Dataset) -> tuple[dict[str, Procedure], dict[str, str]]:
        selected, skip_reasons = super().select_procedures(data)
        for name, max_coefficients in MAX_COEFFICIENTS.items():
            if (
                count_coefficients(data, self.settings) * self.linear_predictor_count > max_coefficients
                and name in selected
            ):
                del selected[name]
                skip_reasons[name] = "too_large"
        return selected, skip_reasons

    def fit_additive_model(
        self, training_set: TrainingSet, starts: Sequence[SearchResult] = ()
    ) -> AdditiveModel:
        return fit_multiclass_additive(training_set)

    def rank_terms(self, formula: Formula, X: Floats) -> list[str]:
        """Rank terms by their importance over all classes, which is invariant to the reference class.

        The information matrix is approximated by the Kronecker product of the mean class covariance and
        the column covariance. Along the eigenvectors of the former the linear predictors are independent,
        so their shares of variance add.
        """
        probabilities = formula.link_function.predict_response(formula.compute_linear_predictors(X))[:, 1:]
        eigenvalues, eigenvectors = np.linalg.eigh(
            np.diag(probabilities.mean(axis=0)) - probabilities.T @ probabilities / len(X)
        )
        shares: Counter[str] = Counter()
        for coef in (formula.coefficient_matrix @ eigenvectors * np.sqrt(np.abs(eigenvalues))).T:
            shares.update(compute_importance(replace(formula, coefficients=tuple(coef), link="identity"), X))
        return [term for term, _ in shares.most_common()]

    def compute_loss(self, y: Floats, predicted: Floats) -> Floats:
        return compute_log_loss(y, predicted)


class MulticlassEvaluator(CategoricalEvaluator):
    path_metric = "auc"
    skill_metric = "auc"
    null_skill = 0.5
    calibration_scale = "confidence"

    def fit_prediction_interval(self, evidence: ModelComparison, model_name: str) -> Interval:
        return Interval(form="classes")

    @property
    def metrics(self) -> dict[str, Metric]:
        return {
            "accuracy": Metric(partial(estimate_score_proportion, is_top_prediction), higher_is_better=True),
            "balanced_accuracy": Metric(estimate_balanced_accuracy, higher_is_better=True),
            "top_two": Metric(partial(estimate_score_proportion, is_in_top_two), higher_is_better=True),
            "auc": Metric(
                lambda predictions: estimate_concordance(
                    compute_macro_auc_contributions, predictions, 2 * predictions.row_count
                ),
                higher_is_better=True,
            ),
            "log_loss": Metric(partial(estimate_positive_mean, compute_log_loss)),
            "brier": Metric(partial(estimate_positive_mean, compute_brier_score)),
        }

    @property
    def concordance_function(self) -> ConcordanceFunction:
        return compute_macro_auc_contributions

    def to_calibration_scale(self, predictions: PredictionSet) -> PredictionSet:
        return to_top_class_predictions(predictions)

    def evaluate_calibration(self, predictions: PredictionSet) -> Calibration:
        return calibrate_risks(to_top_class_predictions(predictions))

    def compute_subgroup_metrics(self, predictions: PredictionSet) -> dict[str, Estimate]:
        return {name: self.metrics[name](predictions) for name in ("accuracy", "top_two")}

    def compute_subgroup_contributions(self, predictions: PredictionSet) -> dict[str, Floats]:
        return {"accuracy": predictions.compute_row_scores(is_top_prediction)}

    def compute_residual_points(self, predictions: PredictionSet) -> Points:
        return compute_binned_residuals(to_top_class_predictions(predictions))
