"""Time fitbrief beside its peers, on one thread, and check that their answers agree.

    python benchmarks/peers.py --data FOLDER [--adelie PYTHON] [BENCHMARK ...]

Prints a Markdown table. Exits with 1 if answers disagree, and 3 if a peer or a file is missing.
A benchmark is a function in `BENCHMARKS` that yields one `Comparison` for each peer.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scale import BYTECODE_CACHE_ENVIRONMENT
from threadpoolctl import threadpool_limits

from fitbrief.analyses import forward_path, penalty_cv
from fitbrief.analyses.solvers.linalg import Floats

HERE = Path(__file__).parent
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
# Maximum relative excess of fitbrief's objective over a peer's, at any penalty.
OBJECTIVE_TOLERANCE = 1e-9
# Maximum relative difference of CV curves: the peers stop early at their default tolerances.
CURVE_TOLERANCE = 2e-2


@dataclass(frozen=True)
class BenchmarkSettings:
    data: Path
    adelie: str | None
    runs: int


@dataclass(frozen=True)
class Comparison:
    peer: str
    peer_seconds: float
    our_seconds: float
    target: float  # the minimum speed-up required
    agrees: bool
    evidence: str

    def format_row(self, description: str) -> str:
        ratio = self.peer_seconds / self.our_seconds
        target = f"{self.target:g}x{'' if ratio >= self.target else ', missed'}"
        verdict = f"{'agree' if self.agrees else 'DISAGREE'}: {self.evidence}"
        times = f"{self.peer_seconds:.3g} | {self.our_seconds:.3g} | {ratio:.1f}x"
        return f"| {description} | {self.peer} | {times} | {target} | {verdict} |"


def measure_cpu_time[T](function: Callable[[], T], run_count: int) -> tuple[float, T]:
    """Return the minimum CPU time of `run_count` single-threaded calls of `function`, and its last result."""
    times = []
    with threadpool_limits(1):
        for _ in range(run_count):
            start = time.process_time()
            result = function()
            times.append(time.process_time() - start)
    return min(times), result


def run_external_peer(command: list[str], X: Floats, **task: object) -> dict[str, Any]:
    """Run `command` on `X` and `task` in a temporary directory, and return its output, which includes its own
    timing.
    """
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        X.T.tofile(directory / "X.bin")
        (directory / "task.json").write_text(
            json.dumps(task | {"width": X.shape[1]}, default=np.ndarray.tolist)
        )
        subprocess.run([*command, name], check=True, env=os.environ | ONE_THREAD)
        peer_output: dict[str, Any] = json.loads((directory / "answer.json").read_text())
        if (directory / "path.bin").exists():
            peer_output["path"] = np.fromfile(directory / "path.bin").reshape(-1, X.shape[1] + 1)
    return peer_output


run_r_peer = partial(run_external_peer, ["Rscript", str(HERE / "peers.R")])


def load_methylation(settings: BenchmarkSettings) -> tuple[Floats, Floats]:
    sites = pd.read_csv(settings.data / "small_met.csv", sep="\t", index_col="id")
    age = sites.pop("age")
    return sites.to_numpy(float), age.to_numpy(float)


def load_cancerseek_logs(settings: BenchmarkSettings) -> tuple[Floats, Floats]:
    sheet = pd.read_excel(settings.data / "cancerseek.xlsx", "Table S6", header=2, engine="calamine")
    cells = sheet.iloc[:, 4:43].astype(str)
    proteins = cells.apply(lambda column: pd.to_numeric(column.str.lstrip("*"), errors="coerce")).dropna()
    return np.log(proteins.to_numpy(float)), (sheet["Tumor type"] != "Normal")[proteins.index].to_numpy(float)


def simulate_problem(
    n: int, p: int, family: str = "gaussian", event_rate: float = 0.5
) -> tuple[Floats, Floats]:
    """Columns correlated 0.5 within up to 20 blocks; up to 30 of them explain 70% of the outcome."""
    rng = np.random.default_rng(0)
    X, block_count = rng.normal(size=(p, n)), min(20, p // 5)
    for block in range(block_count):
        X[block::block_count] += rng.normal(size=n)
    informative_indices = rng.choice(p, min(30, p // 2), replace=False)
    signal = rng.normal(size=len(informative_indices)) @ X[informative_indices]
    y = np.sqrt(0.7) * signal / signal.std() + np.sqrt(0.3) * rng.normal(size=n)
    return X.T, y if family == "gaussian" else (y > np.quantile(y, 1 - event_rate)).astype(float)


def compare_linear_forward(settings: BenchmarkSettings) -> Iterator[Comparison]:
    X, y = load_methylation(settings)
    seconds, path = measure_cpu_time(lambda: forward_path(X, y, max_terms=150), settings.runs)
    leaps = run_r_peer(X, peer="leaps", y=y, steps=150, runs=settings.runs)
    yield Comparison(
        "leaps", leaps["seconds"], seconds, 5, path.terms == leaps["terms"], "order of 150 terms"
    )


def compare_logistic_forward(settings: BenchmarkSettings) -> Iterator[Comparison]:
    X, y = load_cancerseek_logs(settings)

    def refit_every_candidate() -> list[int]:
        design = sm.add_constant((X - X.mean(axis=0)) / X.std(axis=0))
        selected = [0]
        while candidates := [j for j in range(design.shape[1]) if j not in selected]:
            selected.append(
                max(candidates, key=lambda j: sm.Logit(y, design[:, [*selected, j]]).fit(disp=0).llf)
            )
        return [j - 1 for j in selected[1:]]

    seconds, path = measure_cpu_time(lambda: forward_path(X, y, "binomial"), settings.runs)
    loop_seconds, terms = measure_cpu_time(refit_every_candidate, settings.runs)
    yield Comparison("statsmodels loop", loop_seconds, seconds, 12, path.terms == terms, "order of 39 terms")


def compare_penalised(
    settings: BenchmarkSettings,
    X: Floats,
    y: Floats,
    family: str,
    l1_ratio: float,
    target: float,
    run_count: int,
) -> Iterator[Comparison]:
    """Five folds and the final fit, at the same 100 penalties for everyone."""
    folds = np.random.default_rng(0).permutation(len(y)) % 5
    # glmnet's own grid, except that the linear lasso's stops at 1% of the largest penalty.
    max_penalty = np.abs((y - y.mean()) @ X / X.std(axis=0)).max() / len(y) / max(l1_ratio, 1e-3)
    penalties = max_penalty * np.geomspace(1, 1e-2 if l1_ratio and family == "gaussian" else 1e-4, 100)
    seconds, cv_result = measure_cpu_time(
        lambda: penalty_cv(X, y, family, l1_ratio, folds, penalties), run_count
    )

    def compute_objective(path: Floats) -> Floats:
        linear_predictor, coef = path[:, 1:] @ X.T + path[:, :1], path[:, 1:] * X.std(axis=0)
        loss = (
            (linear_predictor - y) ** 2 / 2
            if family == "gaussian"
            else np.logaddexp(0, linear_predictor) - y * linear_predictor
        )
        penalty_norms = l1_ratio * np.abs(coef).sum(axis=1) + (1 - l1_ratio) / 2 * np.square(coef).sum(axis=1)
        return np.asarray(loss.mean(axis=1) + penalties * penalty_norms)

    def compare_with_peer(peer: str, peer_output: dict[str, Any], target: float) -> Comparison:
        excess = (
            compute_objective(peer_output["path"])
            / compute_objective(np.c_[cv_result.intercepts, cv_result.coefficients])
            - 1
        )
        curve_difference = np.abs(peer_output["cv_loss"] / cv_result.cv_loss - 1).max()
        agrees = (
            cv_result.converged.all()
            and excess.min() > -OBJECTIVE_TOLERANCE
            and curve_difference < CURVE_TOLERANCE
        )
        evidence = f"peer's objective {excess.min():+.0e} to {excess.max():+.0e}; curves within {curve_difference:.0e}"
        return Comparison(peer, peer_output["seconds"], seconds, target, bool(agrees), evidence)

    task = {"y": y, "family": family, "l1_ratio": l1_ratio, "folds": folds, "penalties": penalties}
    yield compare_with_peer("cv.glmnet", run_r_peer(X, peer="glmnet", runs=run_count, **task), target)
    if settings.adelie and l1_ratio:
        yield compare_with_peer(
            "adelie",
            run_external_peer([settings.adelie, str(HERE / "adelie_peer.py")], X, runs=run_count, **task),
            2,
        )


def compare_lasso(settings: BenchmarkSettings) -> Iterator[Comparison]:
    yield from compare_penalised(settings, *load_methylation(settings), "gaussian", 1, 2, settings.runs)


def compare_ridge(settings: BenchmarkSettings) -> Iterator[Comparison]:
    X, y = load_methylation(settings)
    # At unit variance, glmnet's own scaling of y leaves its objective the same as ours.
    yield from compare_penalised(settings, X, y / y.std(), "gaussian", 0, 2, settings.runs)


def compare_logistic_lasso(settings: BenchmarkSettings) -> Iterator[Comparison]:
    yield from compare_penalised(settings, *load_cancerseek_logs(settings), "binomial", 1, 2, settings.runs)


def compare_high_dimensional_lasso(settings: BenchmarkSettings) -> Iterator[Comparison]:
    yield from compare_penalised(
        settings, *simulate_problem(656, 100_000), "gaussian", 1, 3, min(settings.runs, 2)
    )


def compare_full_report(settings: BenchmarkSettings) -> Iterator[Comparison]:
    """Wall time from a cold start, with every core open to both."""

    def measure_wall_time(*arguments: str | Path) -> tuple[float, str]:
        start = time.perf_counter()
        process = subprocess.run(
            [sys.executable, *arguments],
            check=True,
            capture_output=True,
            text=True,
            env=os.environ | BYTECODE_CACHE_ENVIRONMENT,
        )
        return time.perf_counter() - start, process.stdout

    file, fitbrief_seconds, peer_runs = settings.data / "small_met.csv", [], []
    for _ in range(min(settings.runs, 2)):
        peer_runs.append(measure_wall_time(HERE / "nested_peer.py", file))
        with tempfile.TemporaryDirectory() as directory:
            fitbrief_seconds.append(
                measure_wall_time("-m", "fitbrief", "report", file, "--outcome", "age", "-o", directory)[0]
            )
            models = json.loads((Path(directory) / "results.json").read_text())["models"]
    error, peer_error = (
        min(model["metrics"]["mae"]["value"] for model in models.values()),
        float(peer_runs[0][1]),
    )
    evidence = f"best MAE {error:.2f} against {peer_error:.2f}, on other folds"
    yield Comparison(
        "scikit-learn script",
        min(peer_runs)[0],
        min(fitbrief_seconds),
        3,
        abs(error / peer_error - 1) < 0.03,
        evidence,
    )


BENCHMARKS: dict[str, tuple[str, Callable[[BenchmarkSettings], Iterator[Comparison]]]] = {
    "linear-forward": ("Linear forward path, methylation, 150 steps", compare_linear_forward),
    "logistic-forward": ("Logistic forward path, CancerSEEK logs, 39 steps", compare_logistic_forward),
    "lasso": ("Lasso, methylation", compare_lasso),
    "ridge": ("Ridge, methylation", compare_ridge),
    "logistic-lasso": ("Logistic lasso, CancerSEEK logs", compare_logistic_lasso),
    "wide-lasso": ("Lasso, 656 x 100,000", compare_high_dimensional_lasso),
    "report": ("The whole report, methylation, wall time", compare_full_report),
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="BENCHMARK", help=f"of {', '.join(BENCHMARKS)}")
    data = os.environ.get("FITBRIEF_DATA")
    parser.add_argument("--data", type=Path, default=data, required=not data, help="the case-study files")
    parser.add_argument("--adelie", metavar="PYTHON", help="an interpreter that can import adelie")
    parser.add_argument("--runs", type=int, default=7, help="the fastest of this many runs counts")
    options = parser.parse_args()
    if unknown := set(options.names) - set(BENCHMARKS):
        parser.error(f"no such benchmark: {', '.join(sorted(unknown))}")
    settings, agreed = BenchmarkSettings(options.data, options.adelie, options.runs), True
    print("| Work | Peer | Peer, s | fitbrief, s | Speed-up | Target | Answers |\n" + "|---" * 7 + "|")
    for name in options.names or BENCHMARKS:
        description, benchmark = BENCHMARKS[name]
        for result in benchmark(settings):
            print(result.format_row(description), flush=True)
            agreed &= result.agrees
    return 0 if agreed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (FileNotFoundError, subprocess.CalledProcessError) as error:
        print(
            f"{error}\nThis needs the case-study files, and R with leaps, glmnet and jsonlite.",
            file=sys.stderr,
        )
        sys.exit(3)
