"""Time adelie on the problem that a benchmark wrote to a directory:  python adelie_peer.py DIRECTORY

adelie needs NumPy 1, so this runs under a separate interpreter and does not import fitbrief.
Only its six solver calls are timed; standardising and scoring the folds are excluded.
"""

import json
import sys
import time
from pathlib import Path

import adelie  # type: ignore[import-untyped]
import numpy as np


def make_glm(family: str, y: np.ndarray) -> object:
    if family == "cox":
        return adelie.glm.cox(np.zeros(len(y)), y[:, 0].copy(), y[:, 1].copy())
    return getattr(adelie.glm, family)(y)


def main(directory: Path) -> None:
    task = json.loads((directory / "task.json").read_text())
    y, folds, penalties = (np.array(task[name]) for name in ("y", "folds", "penalties"))
    X = np.fromfile(directory / "X.bin").reshape(-1, len(y)).T
    is_cox = task["family"] == "cox"
    seconds, losses = 0.0, np.zeros(len(penalties))
    for fold in [*np.unique(folds), -1]:
        train = folds != fold
        Z = np.asfortranarray(X[train])
        centre, std = Z.mean(axis=0), Z.std(axis=0)
        Z -= centre
        Z /= std
        times = []
        for _ in range(task["runs"]):
            start = time.process_time()
            glm = make_glm(task["family"], y[train])
            fit = adelie.grpnet(
                Z, glm, lmda_path=penalties, intercept=not is_cox, early_exit=False, progress_bar=False
            )
            times.append(time.process_time() - start)
        seconds += min(times)
        coef = fit.betas.toarray() / std
        intercepts = fit.intercepts - coef @ centre
        if is_cox:  # its folds cannot be scored row by row, so only its fits are compared
            continue
        linear_predictor, y_test = coef @ X[~train].T + intercepts[:, None], y[~train]
        loss = (
            (linear_predictor - y_test) ** 2
            if task["family"] == "gaussian"
            else np.logaddexp(0, linear_predictor) - y_test * linear_predictor
        )
        losses += loss.sum(axis=1) / len(y)
    np.c_[intercepts, coef].tofile(directory / "path.bin")
    curve = {} if is_cox else {"cv_loss": losses.tolist()}
    (directory / "answer.json").write_text(json.dumps({"seconds": seconds} | curve))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
