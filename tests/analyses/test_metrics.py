import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk
from statsmodels.stats.proportion import proportion_confint

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings
from fitbrief.analyses.core.splits import CVSplits
from fitbrief.analyses.inference.sample_size import (
    compute_binary_sample_sizes,
    compute_continuous_sample_sizes,
)
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.full import fit_null_model
from fitbrief.analyses.validation.curves import compute_precision_recall
from fitbrief.analyses.validation.decisions import compute_predictive_values
from fitbrief.analyses.validation.metrics import compute_wilson_interval
from fitbrief.analyses.validation.net_benefit import compute_decision_curve
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.resample import cross_validate, map_serially
from fitbrief.data.table import Column, Table

SEEDS = range(5)


@pytest.mark.parametrize("seed", SEEDS)
def test_classification_metrics_match_scikit_learn_with_auc_by_fold(seed):
    rng = np.random.default_rng(seed)
    risk, folds = rng.uniform(0.05, 0.95, 200).round(1).clip(0.05, 0.95), np.arange(200) % 5
    y = (rng.random(200) < risk).astype(float)
    actual = make_kind(Settings(kind="classification")).evaluator.compute_metrics(
        PredictionSet(y, risk[None], np.arange(200), folds[None])
    )
    assert {name: actual[name].value for name in ("auc", "brier", "log_loss", "accuracy")} == pytest.approx(
        {
            "auc": np.mean([sk.roc_auc_score(y[folds == k], risk[folds == k]) for k in range(5)]),
            "brier": sk.brier_score_loss(y, risk),
            "log_loss": sk.log_loss(y, risk),
            "accuracy": sk.accuracy_score(y, risk >= 0.5),
        }
    )
    assert compute_precision_recall(y, risk)[1] == pytest.approx(sk.average_precision_score(y, risk))


@pytest.mark.parametrize("seed", SEEDS)
def test_regression_metrics_match_scikit_learn(seed):
    y, noise = np.random.default_rng(seed).normal(size=(2, 80))
    actual = make_kind(Settings(kind="regression")).evaluator.compute_metrics(
        PredictionSet(y, (y + noise)[None], np.arange(80))
    )
    expected = {"rmse": sk.root_mean_squared_error, "mae": sk.mean_absolute_error, "r2": sk.r2_score}
    expected["calibration_slope"] = lambda y, predicted: np.polyfit(predicted, y, 1)[0]
    expected["calibration_in_the_large"] = lambda y, predicted: np.mean(y - predicted)
    for name, estimate in actual.items():
        assert estimate.low < estimate.value == pytest.approx(expected[name](y, y + noise))
        assert estimate.value < estimate.high


def test_copies_of_a_subjects_row_do_not_narrow_an_interval():
    y, predicted = np.random.default_rng(0).normal(size=(2, 40))
    once = make_kind(Settings(kind="regression")).evaluator.compute_metrics(
        PredictionSet(y, predicted[None], np.arange(40))
    )["mae"]
    thrice = make_kind(Settings(kind="regression")).evaluator.compute_metrics(
        PredictionSet(np.tile(y, 3), np.tile(predicted, 3)[None], np.tile(np.arange(40), 3))
    )["mae"]
    assert (thrice.low, thrice.high) == pytest.approx((once.low, once.high))


def test_a_perfect_auc_still_has_an_interval():
    y = np.repeat([0.0, 1.0], 10)
    assert (
        make_kind(Settings(kind="classification"))
        .evaluator.compute_metrics(PredictionSet(y, y[None], np.arange(20)))["auc"]
        .low
        < 0.9
    )


def test_wilsons_interval_matches_statsmodels():
    actual = compute_wilson_interval(7 / 30, 30)
    assert (actual.low, actual.high) == pytest.approx(proportion_confint(7, 30, method="wilson"), abs=1e-4)


def test_predictive_values_and_net_benefit_by_hand():
    # Of 10,000 people, 100 are ill: 62 found and 38 missed, with 99 false alarms and 9,801 cleared.
    assert compute_predictive_values(0.62, 0.99, 0.01) == pytest.approx((62 / 161, 9801 / 9839))
    y, risk = np.array([1.0, 1, 0, 0]), np.array([0.9, 0.1, 0.3, 0.1])
    benefit = compute_decision_curve(
        PredictionSet(y, risk[None], np.arange(4)), Analysis(thresholds=(0.2, 0.5))
    )
    assert benefit.model[0] == pytest.approx(1 / 4 - 1 / 4 * 0.2 / 0.8)


def test_sample_sizes_are_those_of_pmsampsizes_examples():
    assert compute_binary_sample_sizes(24, 0.288, 0.174) == {
        "shrinkage": 623,
        "optimism": 662,
        "overall_risk": 221,
    }
    assert compute_continuous_sample_sizes(25, 0.2) == {"shrinkage": 918, "optimism": 401, "residual_sd": 259}


@pytest.mark.parametrize(
    ("subject_count", "rows_per_subject", "column_count", "inflation"),
    [(40, 1, 3, 1.3), (40, 1, 60, 1.6), (20, 5, 3, 1.6), (60, 5, 3, 1.3)],
)
def test_intervals_widen_further_where_subjects_are_few(
    subject_count, rows_per_subject, column_count, inflation
):
    groups = np.repeat(np.arange(subject_count), rows_per_subject)
    X = np.random.default_rng(0).normal(size=(len(groups), column_count))
    data = Dataset(Table(X, tuple(Column(f"x{j}") for j in range(column_count))), X[:, 0], groups)
    actual = cross_validate(
        data,
        make_kind(Settings(kind="regression")).fitter,
        {"m": fit_null_model},
        CVSplits.from_groups(groups, None, column_count, 1, 0),
        map_serially,
    )
    assert actual["m"].scored.get_critical_value() == pytest.approx(
        inflation * stats.t.ppf(0.975, subject_count - 1)
    )
