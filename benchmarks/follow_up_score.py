"""Fit the weights in analyses/cohort/pair_evidence.py, which recognise an undeclared follow-up time.

    python benchmarks/follow_up_score.py

The positives are the tuning half of survival_layouts.csv. The negatives are pairs of a number and a two-valued column
in 500 other tables, none of which survival_layouts.py counts. Each is used with and without its names.
"""

from itertools import islice, product

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from survival_layouts import OTHER_TABLE_COUNT, generate_other_tables, load_survival_tables

from fitbrief import InputError
from fitbrief.analyses.cohort.censoring import can_be_follow_up
from fitbrief.analyses.cohort.pair_evidence import measure_censoring, measure_context, measure_layout
from fitbrief.data.read import read_table

NEGATIVE_TABLE_COUNT, MAX_STATUS_COLUMNS, MAX_ROWS = 500, 6, 2000
NAME_EVIDENCE = ("time_name", "follow_up_name", "status_name", "other_time_name")
CENSORED_CODES = {"MASS::Melanoma": "2", "survival::transplant": "censored", "asaur::prostateSurvival": "0"}
# The packages' tables are tidier than users' files, so each positive is also used with these changes and weights.
VARIANTS = (
    ({}, 1.0),
    ({"adjacent": 0, "time_first": 0}, 0.3),
    ({"time_first": 0}, 0.2),
    ({"reversed_status": 1, "label_status": 0}, 0.1),
    ({"reversed_status": 0, "label_status": 1, "status_name": 0}, 0.2),
    ({"column_count": np.log(40)}, 0.2),
    ({"follow_up_name": 0}, 0.6),
    ({"status_name": 0}, 0.4),
)
POSITIVE_WEIGHT_RATIO = 0.05  # of all positives to all negatives; it sets how often a question is asked
STATUS_NAME_FRACTION = (
    0.25  # of ordinary outcomes, called "died" or "status" in clinical files but seldom here
)
PENALTY = 10.0  # ridge, on standardised evidence


def measure_pair(table, time_name, status_name, is_event, is_reversed):
    """Return all the evidence on one pair, or None if it cannot be a follow-up."""
    rows = np.flatnonzero(~np.isnan(table[time_name] + table[status_name])[: len(is_event)])
    time, is_event = table[time_name][rows], is_event[rows]
    if not can_be_follow_up(time, is_event):
        return None
    other_names = [column.name for column in table.columns if column.name not in (time_name, status_name)]
    return (
        measure_layout(table, time_name, status_name, is_reversed)
        | measure_censoring(time, is_event)
        | measure_context(table, other_names, rows, time, is_event)[0]
    )


def generate_positives():
    for label, frame in load_survival_tables():
        if label["half"] == "tuning":
            table, status = read_table(frame), frame[label["status"]].astype(str).to_numpy()
            censored_code = CENSORED_CODES.get(label["table"])
            is_event = status != censored_code if censored_code else status == label["event"]
            evidence = measure_pair(table, label["time"], label["status"], is_event, label["event"] == "0")
            yield from (evidence | changes | {"weight": weight} for changes, weight in VARIANTS)


def generate_negatives(tables):
    for table in tables:
        codes = {c.name: np.unique(table[c.name][~np.isnan(table[c.name])]) for c in table.columns}
        status_names = [name for name in codes if len(codes[name]) == 2][:MAX_STATUS_COLUMNS]
        time_names = [column.name for column in table.columns if column.kind == "number"]
        for time_name, status_name, index in product(time_names, status_names, (0, 1)):
            is_event = table[status_name][:MAX_ROWS] != codes[status_name][index]
            if evidence := measure_pair(table, time_name, status_name, is_event, bool(index)):
                yield evidence


def read_negative_tables():
    for _, frame, _ in islice(
        generate_other_tables(), OTHER_TABLE_COUNT, OTHER_TABLE_COUNT + NEGATIVE_TABLE_COUNT
    ):
        try:
            yield read_table(frame)
        except InputError:
            continue


def fit_weights(positives, negatives):
    """Return the intercept and the weight of each piece of evidence."""
    positives = positives.assign(
        weight=positives.weight * POSITIVE_WEIGHT_RATIO * len(negatives) / positives.weight.sum()
    )
    renamed = negatives.assign(status_name=1, label_status=0, weight=STATUS_NAME_FRACTION)
    negatives = pd.concat([negatives.assign(weight=1 - STATUS_NAME_FRACTION), renamed])
    named = pd.concat([positives.assign(y=1), negatives.assign(y=0)]).astype(float)
    X = pd.concat([named, named.assign(**dict.fromkeys(NAME_EVIDENCE, 0.0))])
    y, weight = X.pop("y"), X.pop("weight")
    model = LogisticRegression(alpha=PENALTY / weight.sum()).fit(
        (X - X.mean()) / X.std(), y, sample_weight=weight
    )
    coef = model.coef_[0] / X.std()
    return {"intercept": round(float(model.intercept_[0] - coef @ X.mean()), 1), **coef.round(1).to_dict()}


if __name__ == "__main__":
    print(
        fit_weights(
            pd.DataFrame(generate_positives()), pd.DataFrame(generate_negatives(read_negative_tables()))
        )
    )
