"""How often the finding `misread` is a false alarm on real tables: python benchmarks/misread_alarms.py [--tables 120]

Each table gets the full model alone. Tables that fitbrief asks about, or refuses, are not counted.
"""

import argparse
from collections import Counter
from itertools import islice

from survival_layouts import generate_other_tables, load_survival_tables

import fitbrief

MAX_CELL_COUNT = 15_000


def generate_studies(table_count):
    """Yield the name, frame, outcome and options of `table_count` ordinary tables, and then of the survival tables."""
    small_tables = (table for table in generate_other_tables() if table[1].size <= MAX_CELL_COUNT)
    for name, frame, outcome in islice(small_tables, table_count):
        yield name, frame, outcome, {}
    for label, frame in load_survival_tables():
        if frame.size <= MAX_CELL_COUNT:
            yield label["table"], frame, label["status"], {"time": label["time"], "positive": label["event"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=120)
    counts, alarms = Counter(), []
    for name, frame, outcome, options in generate_studies(parser.parse_args().tables):
        try:
            results = fitbrief.report(
                frame, outcome, models=["full"], bootstraps=0, jobs=1, **options
            ).results
        except fitbrief.InputError:
            continue
        counts[results.kind] += 1
        for finding in (finding for finding in results.findings if finding.code == "misread"):
            alarms.append(name)
            print(name, outcome, results.kind, finding.evidence, flush=True)
    print(f"{len(alarms)} alarms on {counts.total()} tables: {dict(counts)}")


if __name__ == "__main__":
    main()
