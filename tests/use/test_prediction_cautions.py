"""Predictions that must not pass without a caution."""

import pandas as pd

import fitbrief


def test_a_value_in_the_wrong_unit_is_flagged_though_a_detection_limit_censors_it(get_fitted_study):
    report = get_fitted_study("curved")[1]
    column_spec = report.results.model.formula.get_column_spec("c")
    assert (column_spec.low, column_spec.floor) == (0.2, 0.3)
    new = fitbrief.predict(report, pd.DataFrame({"a": 1, "b": 10, "c": [0.25, 0.002], "group": "west"}))
    assert new.prediction[0] == new.prediction[1] and new.prediction_flag[0] == ""
    assert "c is outside the fitted range of 0.2 to" in new.prediction_flag[1]


def test_a_prediction_stops_at_zero_with_a_caution_only_where_the_outcome_did(make_report, make_sample):
    frame = make_sample(column_count=2)
    unbounded = fitbrief.predict(make_report(frame, models=["full"]), frame)
    assert (unbounded.prediction < 0).any() and (unbounded.prediction_flag == "").all()
    bounded = fitbrief.predict(make_report(frame.assign(y=frame.y.clip(0)), models=["full"]), frame)
    assert bounded.prediction.min() == 0
    assert list(bounded.prediction_flag.str.contains("stops there")) == list(bounded.prediction == 0)


def test_a_spike_is_neither_outside_the_range_nor_too_small_for_a_logarithm(get_fitted_study):
    report = get_fitted_study("spiked")[1]
    assert report.results.model.formula.get_column_spec("a").log
    new = fitbrief.predict(
        report, pd.DataFrame({"a": [0, 1, 50, 50], "b": [40, 10, 30, 10], "c": [5, 5, 5, -3]})
    )
    reasons = ["a is outside", "b is outside", "c is missing"]
    assert new.prediction_flag[0] == ""
    assert all(reason in flag for reason, flag in zip(reasons, new.prediction_flag[1:], strict=True))
