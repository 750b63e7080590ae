"""Coverage of the metrics' intervals and the rate of false signals, by a seeded simulation with known truth.

    python benchmarks/interval_coverage.py [--small 3] [--large 15] [--jobs 2] [--log trials.jsonl]

Each count is per kind of outcome, and is drawn once with a signal and once without. The truth is the recommended
model's performance on 10,000 new rows, of new subjects. Exits 1 if a row of the table clearly misses a target.
Large tables compare every model that can be recommended, and the others only --models.
With --log, each trial is stored as it ends, and a later run with the same options resumes from there.
"""

import argparse
import json
import sys
from collections import defaultdict
from copy import replace
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from scipy import special, stats
from scipy.signal import lfilter

from fitbrief.analyses.cohort.size_checks import MIN_EVENTS
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings, Target
from fitbrief.analyses.core.splits import PERIOD_COUNT, CVStrategy, RollingOriginStrategy
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.registry import PROCEDURES
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.sections import performance
from fitbrief.analyses.validation.evidence import build_evidence
from fitbrief.analyses.validation.model_comparison import Cohort
from fitbrief.analyses.validation.model_results import compute_cv_metrics
from fitbrief.data.errors import InputError
from fitbrief.data.table import Column, Table

# The kind behind each simulation, where that is not its name.
SURVIVAL = dict.fromkeys(("light_censoring", "heavy_censoring", "competing"), "survival")
KINDS = ("regression", "classification", "dose", *SURVIVAL, "count", "ordinal", "multiclass")
TARGETS = dict.fromkeys(SURVIVAL, Target(time="time", horizon=0.7)) | {
    "count": Target(exposure="exposure"),
    "ordinal": Target(levels=tuple("1234")),
    "multiclass": Target(levels=tuple("abc")),
}
SHAPES = {  # rows and numeric columns of the tables whose rows are independent
    "small": [(30, 4), (50, 8), (100, 6)],
    "medium": [(150, 20), (300, 10), (700, 8)],
    "wide": [(60, 100), (100, 300)],
    "large": [
        (1000, 6),
        (1000, 25),
        (2000, 10),
    ],  # `Dataset.is_large` holds, so the fits take their shortcuts
}
# Tables of each kind of outcome, with a signal and again without.
DEFAULT_TABLE_COUNTS = {"small": 3, "medium": 3, "wide": 3, "clustered": 3, "series": 3, "large": 15}
CLUSTERED_SHAPES = [
    (12, 10, 4),
    (30, 4, 6),
    (40, 5, 20),
    (80, 3, 8),
    (20, 6, 30),
]  # subjects, rows each, columns
HEADLINE_METRICS = {
    "regression": ("mae", "rmse", "r2"),
    "classification": ("auc", "brier", "sensitivity", "specificity"),
    "dose": ("within_dose", "overdosed", "underdosed", "mae"),
    **dict.fromkeys(SURVIVAL, ("c_index", "uno_c", "auc", "brier")),
    "count": ("mae", "deviance_explained"),
    "ordinal": ("c_index", "rps", "accuracy"),
    "multiclass": ("auc", "accuracy", "log_loss"),
}
PREDICTION_INTERVAL_KINDS = ("regression", "dose")  # an interval of integers cannot have exact coverage
MIN_COVERAGE = 0.9  # of a nominal 95% interval
MAX_FALSE_SIGNAL_RATE = 0.05
TEST_ROW_COUNT = 10_000
# Boosting is never recommended, and a points score is fitted only on request.
MODELS = tuple(name for name in PROCEDURES if name not in ("boosting", "points"))


def simulate_ar1_series(innovations, row_count, autocorrelation):
    """Return an AR(1) series of `row_count` rows, followed by many alternative continuations of one period each."""
    past, period_length = (
        lfilter([1], [1, -autocorrelation], innovations[:row_count], axis=0),
        row_count // PERIOD_COUNT,
    )
    future = innovations[row_count:].reshape(-1, period_length, *innovations.shape[1:]).copy()
    future[:, 0] += autocorrelation * past[-1]
    return np.concatenate(
        [past, lfilter([1], [1, -autocorrelation], future, axis=1).reshape(innovations[row_count:].shape)]
    )


def get_table_shape(seed, design):
    if design == "series":
        return (150, 300, 600)[seed % 3], 0, 4
    if design == "clustered":
        return CLUSTERED_SHAPES[seed % len(CLUSTERED_SHAPES)]
    row_count, column_count = SHAPES[design][seed % len(SHAPES[design])]
    return row_count, 1, column_count


def make_settings(kind, models=MODELS):
    target = TARGETS.get(kind, Target())
    return Settings(kind=SURVIVAL.get(kind, kind), target=target, analysis=Analysis(models=tuple(models)))


def simulate_other_outcome(kind, signal, X, rng):
    total_row_count = len(signal)
    if kind == "count":
        exposure, theta = rng.uniform(0.5, 3, total_row_count), rng.choice([2, 1e9])
        counts = rng.poisson(exposure * np.exp(0.4 * signal) * rng.gamma(theta, 1 / theta, total_row_count))
        return np.column_stack([counts, exposure])
    if kind == "ordinal":
        return np.searchsorted([-1.5, 0, 1], signal + rng.logistic(size=total_row_count)) * 1.0
    if kind == "multiclass":
        return (np.outer(signal, [0, 0.7, -0.7]) + rng.gumbel(size=(total_row_count, 3))).argmax(axis=1) * 1.0
    # About a fifth or three fifths are censored.
    times = [
        rng.uniform(0, 1.2 if kind == "heavy_censoring" else 6, total_row_count),
        rng.exponential(np.exp(-0.6 * signal)),
        rng.exponential(2 * np.exp(-0.4 * X[:, -1]))
        if kind == "competing"
        else np.full(total_row_count, np.inf),
    ]
    return np.column_stack([np.min(times, axis=0), np.argmin(times, axis=0)])


def simulate_datasets(kind, seed, is_null, design):
    """Return a training and a test `Dataset` from one population: correlated columns, a factor and 1 to 4
    true effects.
    """
    rng = np.random.default_rng([seed, KINDS.index(kind), is_null, list(DEFAULT_TABLE_COUNTS).index(design)])
    subject_count, rows_per_subject, column_count = get_table_shape(seed, design)
    row_count = subject_count * max(rows_per_subject, 1)
    total_row_count, correlation = row_count + TEST_ROW_COUNT, rng.uniform(0, 0.5)
    groups, latent_effect = (
        np.arange(total_row_count) // (rows_per_subject or row_count // PERIOD_COUNT),
        np.zeros(total_row_count),
    )
    X = np.sqrt(1 - correlation) * rng.normal(size=(total_row_count, column_count)) + np.sqrt(
        correlation
    ) * rng.normal(size=(total_row_count, 1))
    factor = rng.integers(3, size=total_row_count)
    if design == "clustered":
        # The factor and every other column belong to the subject, who also has an unexplained level.
        X[:, ::2], factor = X[groups, ::2], factor[groups]
        latent_effect = rng.uniform(0.5, 2) * rng.normal(size=total_row_count)[groups]
    if design == "series":
        autocorrelation = rng.choice([0.7, 0.9, 1])
        X[:, 1::2] = 0.3 * simulate_ar1_series(X[:, 1::2], row_count, autocorrelation)
        latent_effect = rng.uniform(0.2, 0.6) * simulate_ar1_series(
            rng.normal(size=total_row_count), row_count, autocorrelation
        )
    effect_count = int(rng.integers(1, 5))
    signal = X[:, :effect_count] @ rng.normal(size=effect_count) + 0.3 * (factor == 1)
    if design == "large" and seed % 2:  # a hinge and a product, for the curved formula to find
        signal += np.maximum(X[:, 0], 0) + 0.5 * X[:, 1] * X[:, 2]
    signal *= 0 if is_null else rng.uniform(0.5, 2.5) / signal.std()
    signal += latent_effect
    errors = rng.standard_t(8, total_row_count) if rng.random() < 0.5 else rng.normal(size=total_row_count)
    if kind == "classification":
        y = np.asarray(rng.random(total_row_count) < special.expit(signal + rng.uniform(-1.2, 0)), float)
    elif kind == "dose":
        X, y = np.exp(4 + 0.1 * X), np.exp(5 + 0.08 * (signal + errors))
    elif kind in TARGETS:
        y = simulate_other_outcome(kind, signal, X, rng)
    else:
        y = signal + errors
    outcome_kind = make_kind(make_settings(kind))
    if (minority := outcome_kind.encoder.count_minority_class(y[:row_count])) and minority[
        0
    ] < MIN_EVENTS:  # fitbrief refuses such a table; the new seed has the same shape
        return simulate_datasets(kind, seed + 30_000, is_null, design)
    columns = (*(Column(f"x{j}") for j in range(column_count)), Column("f", "label", ("a", "b", "c")))
    values = np.column_stack([X, factor])
    offsets = ("exposure",) * (kind == "count")
    if offsets:
        columns, values = (*columns, Column("exposure")), np.column_stack([values, y[:, 1]])
    row_slices = (slice(row_count), slice(row_count, None))
    return [
        Dataset(
            Table(np.asfortranarray(values[p]), columns),
            y[p],
            groups[p] - groups[p][0],
            CVStrategy() if rows_per_subject else RollingOriginStrategy(),
            outcome_kind.encoder.compute_null_residuals,
            offsets,
        )
        for p in row_slices
    ]


def run_trial(kind, seed, is_null, design, models=MODELS):
    train, test = simulate_datasets(kind, seed, is_null, design)
    cohort = Cohort(train, Table(np.empty((len(train), 0)), ()))
    settings = make_settings(kind, models)
    target = make_kind(settings).fitter.resolve_target(
        TrainingSet(train, train.row_indices, make_kind(settings).fitter)
    )
    try:
        evidence = build_evidence(cohort, make_kind(replace(settings, target=target)))
    except InputError:  # a series in which one class stops, or starts late
        return {}
    if is_null:
        return {"signal": evidence.has_association}
    # Page one shows the recommended model or, without a signal, the best formula.
    name = evidence.recommended if evidence.has_signal else evidence.best_model
    estimates, test_predictions = compute_cv_metrics(evidence, name), evidence.predict_final(name, test)
    if test_predictions.naive_forecast is not None:  # each continuation starts again at the end of `train`
        forecast = np.resize(test_predictions.naive_forecast[: len(train) // PERIOD_COUNT], len(test))
        test_predictions = replace(test_predictions, naive_forecast=forecast)
    metrics = {m: metric for m, metric in evidence.evaluator.metrics.items() if m in HEADLINE_METRICS[kind]}
    truth = {m: metric(test_predictions).value for m, metric in metrics.items()}
    trial_result = {"signal": evidence.has_signal}
    if kind in PREDICTION_INTERVAL_KINDS:
        y, formula = evidence.encoder.to_scalar_outcome(test.y), evidence.final[name].formula
        _, low, high = evidence.evaluator.fit_prediction_interval(evidence, name).predict_with_bounds(
            formula, formula.encode(test.table)
        )
        trial_result["prediction"] = np.mean((low <= y) & (y <= high))
    elif evidence.has_signal and kind == "classification":
        decisions = performance.analyse_performance(evidence).decisions
        flagged = test_predictions.predicted[0] > decisions.threshold
        estimates |= {"sensitivity": decisions.sensitivity, "specificity": decisions.specificity}
        truth |= {"sensitivity": flagged[test.y == 1].mean(), "specificity": 1 - flagged[test.y == 0].mean()}
    return trial_result | {
        m: estimates[m].low <= truth[m] <= estimates[m].high for m in HEADLINE_METRICS[kind] if m in estimates
    }


def print_summary_row(name, trials):
    """Print the pooled results of `trials`, a list of (kind, is_null, result). Return whether a target is missed.

    A table's intervals are dependent, so the binomial test of coverage counts tables, and not intervals.
    """
    signal_trials = [(kind, result) for kind, is_null, result in trials if result and not is_null]
    false_signals = [result["signal"] for _, is_null, result in trials if result and is_null]
    covered = [result[m] for kind, result in signal_trials for m in HEADLINE_METRICS[kind] if m in result]
    prediction_coverages = [
        result["prediction"] for kind, result in signal_trials if kind in PREDICTION_INTERVAL_KINDS
    ]
    table_count, coverage = len(signal_trials), np.mean(covered)
    cells = [
        name,
        f"{coverage:.1%} of {len(covered)}",
        f"{np.mean(prediction_coverages):.1%} in {len(prediction_coverages)}" if prediction_coverages else "",
        f"{sum(result['signal'] for _, result in signal_trials):.0f} of {table_count}",
        f"{sum(false_signals):.0f} of {len(false_signals)}",
    ]
    print("|", " | ".join(cells), "|")
    p_values = (
        stats.binom.cdf(round(coverage * table_count), table_count, MIN_COVERAGE),
        stats.binom.sf(sum(false_signals) - 1, len(false_signals), MAX_FALSE_SIGNAL_RATE),
    )
    return min(p_values) < 0.01


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for design, table_count in DEFAULT_TABLE_COUNTS.items():
        parser.add_argument(f"--{design}", type=int, default=table_count, metavar="TABLES")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--wide-kinds", nargs="+", choices=KINDS, default=["regression"])  # others are slow
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["full", "forward", "lasso"])
    parser.add_argument("--log", type=Path)
    options = parser.parse_args()
    counts = {design: getattr(options, design) for design in DEFAULT_TABLE_COUNTS}
    # Seed by seed, so that an interrupted run has as many trials of each kind.
    keys = [
        (kind, options.first_seed + k, is_null, design)
        for k in range(max(counts.values()))
        for design, count in counts.items()
        for kind in (options.wide_kinds if design == "wide" else options.kinds)
        for is_null in (0, 1)
        if k < count and (design != "series" or kind not in SURVIVAL)
    ]
    log_lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    completed = {tuple(key): trial_result for key, trial_result in map(json.loads, log_lines)}
    pending = [key for key in keys if key not in completed]
    parallel = Parallel(options.jobs, return_as="generator")
    tasks = (delayed(run_trial)(*key, MODELS if key[-1] == "large" else options.models) for key in pending)
    for key, trial_result in zip(pending, parallel(tasks), strict=True):
        completed[key] = {name: float(value) for name, value in trial_result.items()}
        if options.log:
            with options.log.open("a") as log:
                print(json.dumps([key, completed[key]]), file=log)
    trials_by_row = defaultdict(list)
    for key in keys:
        kind, _, is_null, design = key
        for name in (design, f"kind: {SURVIVAL.get(kind, kind)}"):
            trials_by_row[name].append((kind, is_null, completed[key]))
    print(
        "| Tables | 95% intervals cover | 90% prediction intervals | Signal found | Noise called a signal |"
    )
    print("|---" * 5 + "|")
    missed = [print_summary_row(name, trials) for name, trials in sorted(trials_by_row.items())]
    sys.exit(int(any(missed)))


if __name__ == "__main__":
    main()
