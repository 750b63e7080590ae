import re

import numpy as np
import pytest
import statsmodels.formula.api as smf

from fitbrief.templates import labels, numbers
from fitbrief.templates.text_tables import format_range

pytestmark = pytest.mark.max_cv_repeats(1)


def test_opposite_results_get_opposite_answers(make_sample, make_report):
    strong, none = (make_report(make_sample(noise=noise)).summary() for noise in (0.5, 200))
    assert strong.startswith("A formula in x0 and x1 predicts y")
    assert "found nothing" in none
    assert "predicts y with" not in none


def test_overfitting_is_said_only_where_it_happens(make_sample, make_report, render_text):
    assert "It overfits" in render_text(make_report(make_sample(60, 35)))
    assert "does not overfit badly" in render_text(make_report(make_sample(300, 3)))


def test_the_sample_size_sentence_follows_the_numbers(make_sample, make_report, render_text):
    assert "The 400 here meet them all" in render_text(make_report(make_sample(400)))
    assert "The 40 here fall short" in render_text(make_report(make_sample(40)))


def test_a_dose_says_which_way_it_errs(make_sample, make_report):
    frame = make_sample().assign(y=lambda f: f.y + 20)
    assert "errs low on purpose" in make_report(frame, kind="dose").summary()
    assert (
        "errs high on purpose, as an underdose counts 5 times"
        in make_report(frame, kind="dose", underdose_weight=5).summary()
    )


def test_removing_every_term_is_a_result(make_sample, make_report, render_text):
    report = make_report(make_sample(noise=500), models=["forward", "backward", "best_subset"])
    assert [model.terms for model in report.results.models.values()] == [[]] * 4
    assert "forward selection keeps no predictor at all" in render_text(report)
    assert "<svg" not in report.html()  # it draws, and figures are images


@pytest.mark.parametrize("reference", ["north", "south"])
def test_each_level_has_its_own_effect_against_the_true_reference(
    make_sample, make_report, render_text, reference
):
    frame = make_sample(300, 1).assign(site=np.tile(["north", "south", "west"], 100))
    frame["y"] += frame.site.map({"north": 0, "south": 5, "west": -9})
    text = render_text(make_report(frame, columns={"site": {"reference": reference}}))
    expected = smf.ols(f"y ~ x0 + C(site, Treatment('{reference}'))", frame).fit().params
    actual = dict(re.findall(rf"site ?(\w+) against {reference} ?(−?[\d.]+) \(", text))
    assert len(actual) == 2
    for level, printed in actual.items():
        assert float(printed.replace("−", "-")) == pytest.approx(
            expected.filter(like=f"[T.{level}]").item(), abs=0.05
        )


def test_the_report_says_which_class_is_the_event(make_sample, make_report, render_text):
    frame = make_sample(binary=True).assign(y=lambda f: f.y.map({0: "benign", 1: "malignant"}))
    assert "The event is y = malignant" in render_text(make_report(frame))
    assert "The event is y = benign" in render_text(make_report(frame, positive="Benign"))


def test_the_appendix_never_claims_compliance(make_sample, make_report, render_text):
    text = render_text(make_report(make_sample()))
    assert "not a claim of compliance" in text
    assert "External validation, and any updating" in text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (numbers.format_fixed(-0.001, 2), "0.00"),
        (numbers.format_fixed(-1234.56, 1), "−1,234.6"),
        (numbers.format_fixed(float("nan")), "–"),
        (numbers.format_significant(2.5e-9, 2), "2.5\xa0×\xa010⁻⁹"),
        (numbers.format_percent(0.9996), ">99%"),
        (numbers.format_percent(0.001), "<1%"),
        (numbers.format_odds_ratio(4e8), ">1,000"),
        (numbers.format_odds_ratio(157.4), "157"),
        (numbers.format_odds_ratio(0.00456), "0.0046"),
        (numbers.format_odds_ratio(2e-5), "<0.001"),
        (numbers.format_reciprocal(0.016), "60"),
        (numbers.format_significant(1126), "1,126"),
        (numbers.format_significant(1997), "1997"),
        (format_range(1997, 2014), "1997 to 2014"),
        (format_range(2014, 2601), "2,014 to 2,601"),
        (numbers.format_gain(0.002, -0.008, 0.004)[1], "−0.8% to 0.4%"),
        (numbers.align_decimal_points(["1.25", "10.5"])[1], "10.5\N{FIGURE SPACE}"),
        (labels.format_list(["a (3,244)", "b", "c"]), "a (3,244), b and c"),
        (labels.format_list([]), ""),
        (labels.format_list("ab"), "a and b"),
        (labels.format_list(range(200), 2), "0, 1 and 198 more"),
        (labels.format_quantity(1, "site"), "1 site"),
        (labels.format_sentence_start("pH"), "pH"),
    ],
)
def test_numbers_and_lists_read_right(text, expected):
    assert text == expected


def test_a_real_relation_in_too_few_rows_is_not_called_nothing(make_sample, make_report):
    frame = make_sample(60, 12, noise=2.5)
    assert smf.ols("y ~ x0", frame).fit().f_pvalue < 1e-4
    assert "found nothing" not in make_report(frame).summary()
