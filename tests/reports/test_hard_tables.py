import re

import numpy as np
import pytest

from fitbrief import InputError

pytestmark = pytest.mark.max_cv_repeats(1)

LEVELS = np.r_[["once"], np.tile(list("uvw"), 50)[1:]]
REFUSED_CASES = {
    "12 rows": (lambda s: s(12), {}, "Only 12 rows"),
    "3 events": (
        lambda s: s().assign(y=np.arange(150) < 3),
        {},
        "Only 3 training rows have the rarer outcome",
    ),
    "a constant outcome": (lambda s: s().assign(y=1), {}, "nothing to predict"),
    "a dose below zero": (lambda s: s(), {"kind": "dose"}, "above zero"),
    "no predictor": (lambda s: s()[["y"]].assign(same=1), {}, "No column is left"),
    "a mistyped column": (lambda s: s(), {"drop": "x11"}, 'Did you mean "x1"'),
    "a mistyped option": (lambda s: s(), {"holdot": 0.2}, 'Did you mean "holdout"'),
    "a mistyped level": (lambda s: s().assign(y=LEVELS), {"positive": "onse"}, 'Did you mean "once"'),
    "two subjects": (lambda s: s().assign(g=np.arange(150) % 2), {"group": "g"}, "Only 2 values"),
}
ACCEPTED_CASES = {
    "one predictor": (lambda s: s(80, 1), ["x0"]),
    "only factors, and a level seen once": (
        lambda s: s(150, 1).assign(x0=LEVELS, y=lambda f: f.y / 4 + 2 * (LEVELS == "u")),
        ["x0"],
    ),
    "far more columns than rows": (lambda s: s(60, 800, noise=0.5), ["x0", "x1"]),
    "exact collinearity": (lambda s: s().assign(sum=lambda f: f.x2 + f.x3), ["x0", "x1"]),
    "scales from 1e-9 to 1e12": (
        lambda s: s().assign(x0=lambda f: f.x0 * 1e-9, x1=lambda f: f.x1 * 1e12),
        ["x0", "x1"],
    ),
    "infinities": (lambda s: s().assign(x0=lambda f: f.x0.where(f.index > 2, np.inf)), ["x0", "x1"]),
    "an exact sum": (lambda s: s().assign(y=lambda f: f.x0 + f.x1 + f.x2), ["x0", "x1", "x2"]),
    "complete separation": (lambda s: s(80, binary=True, noise=0), ["x0", "x1"]),
}


@pytest.mark.parametrize("name", REFUSED_CASES)
def test_a_table_that_cannot_be_modelled_is_refused_with_the_cause(make_sample, make_report, name):
    make_frame, options, message = REFUSED_CASES[name]
    with pytest.raises(InputError, match=message):
        make_report(make_frame(make_sample), **options)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ACCEPTED_CASES)
def test_a_hard_table_gets_the_right_model_and_clean_text(make_sample, make_report, render_text, name):
    make_frame, terms = ACCEPTED_CASES[name]
    report = make_report(make_frame(make_sample), models=["full", "forward", "lasso"], bootstraps=5)
    assert sorted(report.results.model.terms) == terms
    assert not re.search(r"\b(nan|inf|None)\b|−0\.0+\b|[a-z]_[a-z]", render_text(report))
    assert report.html().count("<figure") > 5
