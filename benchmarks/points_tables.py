"""The tables of points.py, and FasterRisk's results on them."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from copy import replace
from pathlib import Path

import numpy as np
from accuracy_tables import DatasetSpec, Task, load_task

PEER_SCRIPT = Path(__file__).with_name("points_peer.py")
PEER_RESULTS_PATH = PEER_SCRIPT.with_suffix(".json")
MAX_TRAINING_ROWS, SPLIT_COUNT = 2000, 2

# Fixed before any score was fitted. Only the first suite was used to choose the method and its constants.
SUITES = {
    "tuning": (
        DatasetSpec("modeldata::mlc_churn", "churn"),
        DatasetSpec("modeldata::attrition", "Attrition"),
        DatasetSpec("ISLR::OJ", "Purchase", ("STORE",), ("StoreID",)),
        DatasetSpec("MASS::Pima.te", "type"),
        DatasetSpec("modeldata::stackoverflow", "Remote"),
        DatasetSpec("openintro::email", "spam", ("time",)),
        DatasetSpec("carData::Mroz", "lfp"),
        DatasetSpec("survival::flchain", "death", ("futime", "chapter")),
    ),
    "held-back": (
        DatasetSpec("modeldata::credit_data", "Status"),
        DatasetSpec("modeldata::cells", "class", ("case",)),
        DatasetSpec("DAAG::spam7", "yesno"),
        DatasetSpec("AER::HMDA", "deny"),
        DatasetSpec("modeldata::wa_churn", "churn"),
        DatasetSpec("AER::SwissLabor", "participation"),
        DatasetSpec("MASS::biopsy", "class", ("ID",)),
        DatasetSpec("survival::nwtco", "rel", ("seqno", "edrel", "in.subcohort")),
    ),
}


def generate_tasks(source: DatasetSpec) -> Iterator[Task]:
    """Yield random splits of `source`, with two thirds of the rows, or MAX_TRAINING_ROWS, for training."""
    task = load_task(source)
    for seed in range(SPLIT_COUNT):
        order = np.random.default_rng(seed).permutation(len(task.y))
        train, test = np.split(order, [min(2 * len(order) // 3, MAX_TRAINING_ROWS)])
        yield replace(task, train=np.sort(train), test=np.sort(test))


def binarise_columns(task: Task) -> np.ndarray:
    """Return FasterRisk's input: indicators of each level, of values up to each training decile, and of NaN."""
    indicators = []
    for j, x in enumerate(task.X.T):
        observed = x[task.train][~np.isnan(x[task.train])]
        if j in task.factors:
            indicators += [x == level for level in np.unique(observed)]
        else:
            deciles = np.quantile(observed, np.arange(1, 10) / 10, method="lower")
            indicators += [np.where(np.isnan(x), np.median(observed), x) <= q for q in np.unique(deciles)]
        indicators.append(np.isnan(x))
    return np.column_stack([x for x in indicators if np.ptp(x[task.train].astype(int))]).astype(float)


def get_peer_result(key: str, task: Task, condition_count: int, peer_python: str | None) -> list[float]:
    """Return FasterRisk's test skill and CPU seconds, cached by `key`; refitted if `peer_python` is given."""
    results = json.loads(PEER_RESULTS_PATH.read_text())
    if peer_python:
        X = binarise_columns(task)
        with tempfile.NamedTemporaryFile(suffix=".npz") as file:
            np.savez(file.name, X_train=X[task.train], y_train=task.y[task.train], X_test=X[task.test])
            command = [peer_python, str(PEER_SCRIPT), file.name, str(condition_count)]
            output = json.loads(subprocess.check_output(command))
        results[key] = [round(task.compute_skill(np.array(output["risks"])), 5), round(output["seconds"], 2)]
        lines = (f'  "{name}": {json.dumps(values)}' for name, values in results.items())
        PEER_RESULTS_PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return results[key]
