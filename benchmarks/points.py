"""Compare points scores with FasterRisk's and with the full model: python benchmarks/points.py

FasterRisk's results are cached in points_peer.json. To recompute them, install fasterrisk 0.1.10 with --no-deps in a
separate environment, replace `tostring` by `tobytes` in it, and pass that environment's interpreter as --peer-python.
"""

import argparse
import time

import numpy as np
import pandas as pd
from accuracy_tables import Task
from points_tables import SUITES, generate_tasks, get_peer_result
from scipy.special import logit

from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Analysis, Settings
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.full import fit_full_model
from fitbrief.analyses.procedures.points import fit_points_score
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.data.table import Column, Table

CONDITION_COUNTS = (5, 10)


def make_training_set(task: Task, condition_count: int) -> TrainingSet:
    columns = tuple(
        Column(name, "label", tuple(map(str, range(int(np.nanmax(task.X[:, j])) + 1))))
        if j in task.factors
        else Column(name)
        for j, name in enumerate(task.frame.columns[:-1])
    )
    data = Dataset(Table(np.asfortranarray(task.X), columns), task.y, np.arange(len(task.y)))
    settings = Settings(kind="classification", analysis=Analysis(points=condition_count))
    return TrainingSet(data, task.train, make_kind(settings).fitter)


def measure_score(task: Task, condition_count: int) -> dict[str, float]:
    """Return the test skill and calibration slope of a score, its CPU seconds, and the full model's skill."""
    training_set, start = make_training_set(task, condition_count), time.process_time()
    model = fit_points_score(training_set)
    seconds, table = time.process_time() - start, training_set.data.table
    risks = model.predict(table, task.test)
    return {
        "fitbrief": task.compute_skill(risks),
        "full": task.compute_skill(fit_full_model(training_set).predict(table, task.test)),
        "seconds": seconds,
        "slope": fit_model(logit(risks)[:, None], Binomial(task.y[task.test])).coefficients[0],
    }


def summarise_tables(tables: pd.DataFrame) -> pd.Series:
    """Return one line of the manual's table, from the means of each table in `tables`."""
    mean, behind = tables.mean(), tables[tables.full > tables.fasterrisk].mean()
    return pd.Series(
        {
            **mean[["fasterrisk", "fitbrief", "full"]],
            "tables won": (tables.fitbrief > tables.fasterrisk).sum(),
            "full ahead": (tables.full > tables.fasterrisk).sum(),
            "gap closed there": (behind.fitbrief - behind.fasterrisk) / (behind.full - behind.fasterrisk),
            "gap closed": (mean.fitbrief - mean.fasterrisk) / (mean.full - mean.fasterrisk),
            **mean[["peer_seconds", "seconds"]],
            "least speed-up": (tables.peer_seconds / tables.seconds).min(),
            "median slope": tables.slope.median(),
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python")
    peer_python, records = parser.parse_args().peer_python, []
    for suite, source in ((suite, source) for suite, sources in SUITES.items() for source in sources):
        for split_index, task in enumerate(generate_tasks(source)):
            for count in CONDITION_COUNTS:
                key = f"{source.name} split {split_index}, {count} conditions"
                skill, seconds = get_peer_result(key, task, count, peer_python)
                record = {"suite": suite, "conditions": count, "table": source.name}
                records.append(
                    record | {"fasterrisk": skill, "peer_seconds": seconds} | measure_score(task, count)
                )
    tables = pd.DataFrame(records).groupby(["suite", "conditions", "table"]).mean()
    print(tables.round(3).to_string(), end="\n\n")
    print(tables.groupby(["suite", "conditions"]).apply(summarise_tables).round(3).to_string())


if __name__ == "__main__":
    main()
