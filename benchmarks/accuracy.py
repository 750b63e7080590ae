"""Compare the recommended formula with a lasso and two boosted models: python benchmarks/accuracy.py
skill|straight|time

The peers need lightgbm and interpret-core. Their scores are cached in accuracy_peers.json; --refit recomputes them.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from accuracy_tables import SUITES, DatasetSpec, Task, load_task
from scipy.special import expit

import fitbrief
from fitbrief.data.table import Column, Table

PEER_SCORES_PATH = Path(__file__).with_name("accuracy_peers.json")
SKILL_MARGIN = 0.02
EBM_TIMEOUT_SECONDS = 150
TIMED_DATASETS = ("ISLR::Auto", "ISLR::OJ")
# Boosting is never recommended, and the bootstrap comes after the choice.
FORMULA_MODELS = ["full", "forward", "backward", "best_subset", "ridge", "lasso", "elastic_net", "curved"]
FAST_OPTIONS = {"jobs": 1, "bootstraps": 0, "models": FORMULA_MODELS}


def make_report(source: DatasetSpec, task: Task, **options: object) -> fitbrief.Report:
    kind = "classification" if task.binary else "regression"
    return fitbrief.report(
        task.frame.iloc[task.train], "outcome", kind=kind, categorical=source.factors, **options
    )


def make_model_table(frame: pd.DataFrame, formula) -> Table:
    """Encode `frame` for `formula` as cross-validation does; `predict` would refuse rows with an unseen level."""
    columns, values = [], []
    for column_spec in formula.inputs:
        codes, levels = pd.factorize(frame[column_spec.name])
        columns.append(
            Column(column_spec.name, "label", tuple(map(str, levels)))
            if column_spec.levels
            else Column(column_spec.name)
        )
        values.append(
            np.where(codes < 0, np.nan, codes)
            if column_spec.levels
            else pd.to_numeric(frame[column_spec.name], errors="coerce").to_numpy(float)
        )
    return Table(np.array(values, float).reshape(-1, len(frame)).T, tuple(columns))


def get_peer_scores(source: DatasetSpec, task: Task, refit: bool) -> dict[str, float]:
    cached_scores = json.loads(PEER_SCORES_PATH.read_text())
    if refit or source.name not in cached_scores:
        from accuracy_peers import PEERS

        cached_scores[source.name] = {
            name: round(task.compute_skill(peer(task)), 5) for name, peer in PEERS.items()
        }
        PEER_SCORES_PATH.write_text(
            "{\n"
            + ",\n".join(f'  "{n}": {json.dumps(scores)}' for n, scores in cached_scores.items())
            + "\n}\n"
        )
    return cached_scores[source.name]


def format_summary(scores: pd.DataFrame) -> str:
    mean = scores.drop(columns="model").astype(float).mean()
    gap_closed = (mean.fitbrief - mean.lasso) / (mean.lightgbm - mean.lasso)
    skills = ", ".join(f"{name} {value:.3f}" for name, value in mean.drop("coefficients").items())
    return (
        f"{skills}; {gap_closed:.0%} of the gap closed; "
        f"{(scores.fitbrief < scores.lasso - SKILL_MARGIN).sum()} behind; "
        f"a median of {scores.coefficients.median():g} coefficients"
    )


def compare_skill(suite_names: list[str], refit: bool) -> None:
    tables = []
    for suite_name in suite_names:
        scores_by_dataset = {}
        for source in SUITES[suite_name]:
            task = load_task(source)
            results = make_report(source, task, **FAST_OPTIONS).results
            formula = results.model.formula
            scores_by_dataset[source.name] = get_peer_scores(source, task, refit) | {
                "fitbrief": task.compute_skill(
                    formula.predict(make_model_table(task.frame.iloc[task.test], formula))
                ),
                "model": results.recommended,
                "coefficients": len(formula.coefficients) + 1,
            }
        tables.append(pd.DataFrame.from_dict(scores_by_dataset, orient="index"))
        print(
            tables[-1].round(3).to_string(),
            f"{suite_name}: {format_summary(tables[-1])}\n",
            sep="\n",
            flush=True,
        )
    print(f"all: {format_summary(pd.concat(tables))}")


def simulate_linear_table(seed: int) -> pd.DataFrame:
    """Simulate a linear truth with correlated columns, a skewed column and a factor.

    The outcome is binary for an odd `seed`; every third seed has t(3) errors.
    """
    rng = np.random.default_rng(1000 + seed)
    row_count, column_count = rng.choice([100, 200, 600]), rng.choice([5, 8])
    X = rng.normal(size=(row_count, column_count)) + 0.6 * rng.normal(size=(row_count, 1))
    X[:, 1], level = np.exp(0.4 * X[:, 1]), rng.integers(0, 4, row_count)
    eta = X[:, :5] @ [0.8, -0.6, 0, 0.5, 0.3] + 0.3 * level
    y = eta + (rng.standard_t(3, row_count) if seed % 3 == 0 else rng.normal(size=row_count))
    # A continuous outcome is made positive, so that the log link is a candidate.
    y = (rng.random(row_count) < expit(eta - 1)).astype(int) if seed % 2 else y - y.min() + 1
    return pd.DataFrame(X).add_prefix("x").assign(site=np.array(list("abcd"))[level], y=y)


def count_false_curves(table_count: int) -> None:
    options = FAST_OPTIONS | {"models": ["full", "forward", "lasso", "curved"]}
    all_results = [
        fitbrief.report(simulate_linear_table(seed), "y", **options).results for seed in range(table_count)
    ]
    detected_count = sum(results.sections["shapes"]["bent"] for results in all_results)
    recommended_count = sum(bool(results.sections["shapes"]["curves"]) for results in all_results)
    print(
        f"Of {table_count} straight tables, the search found a curve in {detected_count}, "
        f"and one was recommended in {recommended_count}."
    )


def fit_ebm(task: Task, seconds) -> None:
    from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

    model = ExplainableBoostingClassifier if task.binary else ExplainableBoostingRegressor
    start = time.process_time()
    model(n_jobs=1).fit(task.frame.iloc[task.train].drop(columns="outcome"), task.y[task.train])
    seconds.value = time.process_time() - start


def compare_cpu_times() -> None:
    """Print the single-core CPU time of a default report, written as HTML and PDF, and of an EBM fit."""
    for source in (
        source for suite_name in SUITES.values() for source in suite_name if source.name in TIMED_DATASETS
    ):
        task, start = load_task(source), time.process_time()
        with tempfile.TemporaryDirectory() as directory:
            make_report(source, task, jobs=1).write(Path(directory) / "report")
        report_seconds, seconds = time.process_time() - start, multiprocessing.Value("d", np.nan)
        process = multiprocessing.Process(target=fit_ebm, args=(task, seconds))
        process.start()
        process.join(EBM_TIMEOUT_SECONDS)
        ebm = f"over {EBM_TIMEOUT_SECONDS}" if process.is_alive() else f"{seconds.value:.0f}"
        process.kill()
        print(f"{source.name}: a whole report {report_seconds:.0f} s, EBM {ebm} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["skill", "straight", "time"])
    parser.add_argument("--halves", nargs="+", choices=list(SUITES), default=["tuning", "held-back"])
    parser.add_argument("--refit", action="store_true")
    parser.add_argument("--tables", type=int, default=100, help="how many straight ones")
    arguments = parser.parse_args()
    if arguments.what == "skill":
        compare_skill(arguments.halves, arguments.refit)
    elif arguments.what == "straight":
        count_false_curves(arguments.tables)
    else:
        compare_cpu_times()
