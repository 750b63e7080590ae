"""Time the solvers alone on generated tables of many shapes:  python benchmarks/solver_shapes.py"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from peers import measure_cpu_time, simulate_problem

from fitbrief.analyses.solvers.api import FAMILIES
from fitbrief.analyses.solvers.best_subset import fit_best_subset_path
from fitbrief.analyses.solvers.likelihoods.base import Likelihood
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.linalg import Floats
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.solvers.penalised.tuning import cross_validate_penalty
from fitbrief.analyses.solvers.screening import screen_by_correlation
from fitbrief.analyses.solvers.stepwise import fit_backward_path, fit_forward_path

RUN_COUNT = 2


def generate_jobs(family: str) -> Iterator[tuple[str, Callable[[], object]]]:
    def make_problem(row_count: int, column_count: int, events: float = 0.5) -> tuple[Floats, Likelihood]:
        X, y = simulate_problem(row_count, column_count, family, events)
        return X, FAMILIES[family](y)

    yield "`fit_model`, 100 x 5", partial(fit_model, *make_problem(100, 5))
    long_problem = make_problem(1_000_000, 50)
    yield "`fit_model`, 1,000,000 x 50", partial(fit_model, *long_problem)
    yield "`forward_path`, 1,000,000 x 50, 10 steps", partial(fit_forward_path, *long_problem, max_terms=10)
    yield "`penalty_cv`, 1,000,000 x 50, lasso", partial(cross_validate_penalty, *long_problem)
    for p in (500, 5000):
        high_dimensional_problem = make_problem(525, p)
        for name, ratio in (("ridge", 0), ("elastic net", 0.5), ("lasso", 1)):
            yield (
                f"`penalty_cv`, 525 x {p:,}, {name}",
                partial(cross_validate_penalty, *high_dimensional_problem, l1_ratio=ratio),
            )
    yield (
        "`forward_path`, 525 x 5,000, 20 steps",
        partial(fit_forward_path, *high_dimensional_problem, max_terms=20),
    )

    X, likelihood = make_problem(2000, 60)
    quartiles = np.quantile(X[:, :20], [0.25, 0.5, 0.75], axis=0).T
    factors, groups = (X[:, :20, None] > quartiles).reshape(2000, 60).astype(float), np.arange(60) // 3
    variants = {
        "": (X, likelihood, None),
        ", 20 factors": (factors, likelihood, groups),
        ", correlation 0.999": (X + 45 * simulate_problem(2000, 5)[0][:, :1], likelihood, None),
    }
    if family == "binomial":
        variants[", 1% events"] = (*make_problem(2000, 60, events=0.01), None)
    for name, (columns, outcome, terms) in variants.items():
        for search in (fit_forward_path, fit_backward_path):
            yield (
                f"`{search.__name__}`, 2,000 x 60{name}",
                partial(search, columns, outcome, groups=terms),
            )
        yield f"`penalty_cv`, 2,000 x 60{name}, lasso", partial(cross_validate_penalty, columns, outcome)

    if isinstance(likelihood, Gaussian):
        yield "`backward_path`, 2,000 x 500", partial(fit_backward_path, *make_problem(2000, 500))
        yield "`best_subset_path`, 20 columns", partial(fit_best_subset_path, X[:, :20], likelihood)
        yield (
            "`best_subset_path`, 20 factors",
            partial(fit_best_subset_path, factors, likelihood, groups=groups),
        )
        row_sets = list(np.random.default_rng(0).integers(0, 656, (36, 525)))
        array = simulate_problem(656, 470_000)
        yield (
            "`strongest`, 656 x 470,000, 36 sets of rows",
            partial(screen_by_correlation, *array, row_sets, 2000),
        )


def main() -> None:
    linear, logistic = (
        {name: f"{measure_cpu_time(job, RUN_COUNT)[0]:.2g}" for name, job in generate_jobs(family)}
        for family in ("gaussian", "binomial")
    )
    print("| Work | Linear, s | Logistic, s |\n|---|---|---|")
    for name in linear | logistic:
        print(f"| {name} | {linear.get(name, '')} | {logistic.get(name, '')} |")


if __name__ == "__main__":
    main()
