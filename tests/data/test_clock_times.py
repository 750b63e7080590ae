import numpy as np
import pandas as pd

import fitbrief
from fitbrief.data.read import read_table


def test_clock_times_are_hours():
    table = read_table(pd.DataFrame({"at": ["14:30", "9:05:24", None, "00:00"]}))
    np.testing.assert_allclose(table["at"], [14.5, 9.09, np.nan, 0])


def test_a_clock_time_is_learned_as_a_cycle_and_read_again_by_predict(make_report):
    rng = np.random.default_rng(0)
    minutes = rng.integers(1440, size=300)
    y = 3 * np.cos(2 * np.pi * minutes / 1440) + rng.normal(size=300)
    frame = pd.DataFrame({"at": [f"{minute // 60}:{minute % 60:02}" for minute in minutes], "y": y})
    report = make_report(frame, models=["full", "curved"])
    predictions = fitbrief.predict(report, pd.DataFrame({"at": ["23:50", "0:10", "12:00"]})).prediction
    np.testing.assert_allclose(predictions, [3, 3, -3], atol=0.4)
