"""How often an undeclared sampling design is used or asked about in real tables.

    python benchmarks/design_alarms.py [--tables 250] [--skip 0]

The tables and their outcomes are those of guesses.py. Every detection is printed, for a reader to judge.
"""

import argparse
from collections import Counter
from itertools import islice

from guesses import generate_tables

from fitbrief import InputError
from fitbrief.analyses.cohort.design_detection import UNDECLARED_DESIGN_DETECTORS
from fitbrief.reports.study.keywords import make_study_from_options
from fitbrief.reports.study.loading import load_table


def generate_detections(frame, outcome):
    """Yield (detector name, "used" or "asked", evidence) for each detector that triggers on `frame`."""
    study = make_study_from_options(None, outcome, {})
    try:
        table = load_table(study, {}, frame)
    except InputError:  # the file itself raises a question
        return
    for detect_design in UNDECLARED_DESIGN_DETECTORS:
        try:
            study, findings = detect_design(study, table)
        except InputError as error:
            yield detect_design.__name__, "asked", str(error).split(". ")[0]
        else:
            yield from ((detect_design.__name__, "used", finding.evidence["column"]) for finding in findings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=250)
    parser.add_argument("--skip", type=int, default=0)
    options, counts = parser.parse_args(), Counter()
    for name, frame, outcome in islice(generate_tables(options.skip + options.tables), options.skip, None):
        for detector, action, evidence in generate_detections(frame, outcome):
            counts[detector, action] += 1
            print(f"{name} ({len(frame)} rows, {outcome}): {action}: {evidence}")
    for (detector, action), count in sorted(counts.items()):
        print(f"{detector} {action}: {count} of {options.tables}")


if __name__ == "__main__":
    main()
