"""How often a floor or ceiling is detected in real columns, and how often unseen rows then pass it.

    python benchmarks/outcome_bounds.py [--tables 250] [--list]

Each numeric column of the tables that guesses.py draws is split at random. Bounds are detected in one half, and are a
false alarm if any row of the other half lies beyond them.
"""

import argparse
from collections import Counter
from itertools import islice

import numpy as np
from guesses import generate_tables

from fitbrief.analyses.kinds.regression.bounds import find_bounds

MIN_DISTINCT_VALUES, MIN_ROWS = 5, 40


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=250)
    parser.add_argument("--list", action="store_true")
    options, rng, totals = parser.parse_args(), np.random.default_rng(0), Counter()
    for table_name, frame, _ in islice(generate_tables(options.tables), options.tables):
        for name, column in frame.select_dtypes("number").items():
            values = rng.permutation(column[np.isfinite(column)].to_numpy(float))
            train, test = np.array_split(values, 2)
            if len(values) < MIN_ROWS or len(np.unique(train)) < MIN_DISTINCT_VALUES:
                continue
            bounds = find_bounds(train, np.arange(len(train)))
            totals["columns"] += 1
            for side, limit, sign in (("floor", bounds.floor, -1), ("ceiling", bounds.ceiling, 1)):
                if limit is not None:
                    proportion_beyond = np.mean(sign * test > sign * limit)
                    totals[side] += 1
                    totals[f"{side} passed"] += int(proportion_beyond > 0)
                    totals[f"{side} passed by over 5% of rows"] += int(proportion_beyond > 0.05)
                    if options.list:
                        print(f"{table_name} {name}: {side} {limit:g}, passed by {proportion_beyond:.1%}")
    print(*(f"{name}: {count}" for name, count in sorted(totals.items())), sep="\n")


if __name__ == "__main__":
    main()
