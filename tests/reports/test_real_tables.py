"""Faults that public data sets showed, each as a small table of the same kind."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from sklearn.neighbors import KNeighborsRegressor

import fitbrief
from fitbrief.analyses.cohort import size_checks
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.subgroups import compute_heterogeneity_p_value

pytestmark = pytest.mark.max_cv_repeats(1)


def get_findings_by_code(report):
    return {finding.code: finding for finding in report.results.findings}


def test_numbered_sites_are_categories_unless_the_study_says_otherwise(make_sample, make_report):
    frame = make_sample(160, 2).assign(site=np.tile([1, 2, 5, 7], 40))
    frame["y"] += frame.site.map({1: 0, 2: 4, 5: -3, 7: 1})
    for options, term in (({}, "C(site)"), ({"numeric": "site"}, "site")):
        report = make_report(frame, models=["full"], transform="none", **options)
        expected = smf.ols(f"y ~ x0 + x1 + {term}", frame).fit().fittedvalues
        assert fitbrief.predict(report, frame).prediction.to_numpy() == pytest.approx(expected.to_numpy())


def test_many_missing_values_in_a_factor_are_a_level(make_sample, make_report):
    frame = make_sample(150, 2).assign(fireplace=np.tile(["good", "good", "poor", None, None], 30))
    frame["y"] -= 5 * frame.fireplace.isna()
    expected = smf.ols("y ~ x0 + x1 + fireplace", frame.fillna("none")).fit().fittedvalues
    predicted = fitbrief.predict(make_report(frame, models=["full"]), frame).prediction
    assert predicted.to_numpy() == pytest.approx(expected.to_numpy())


def test_copied_rows_cannot_be_memorised(make_sample, make_report, render_text):
    frame = pd.concat([make_sample(80, noise=100)] * 3, ignore_index=True)
    grouped, ungrouped = (
        make_report(frame, estimators={"knn": KNeighborsRegressor(1)}, group=g) for g in (None, False)
    )
    assert grouped.results.models["knn"].metrics["r2"].value < 0
    assert ungrouped.results.models["knn"].metrics["r2"].value > 0.8
    assert "In 160 rows, the predictors are the same as in another row" in render_text(grouped)


def test_the_replicates_of_a_design_are_not_copies(make_report):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(np.tile(np.indices((4, 4, 3)).reshape(3, -1).T, (3, 1)), columns=["a", "b", "c"])
    assert make_report(frame.assign(y=frame.a + rng.normal(size=144))).results.data.rows_copied == 0


def test_a_skewed_calendar_year_is_not_logged(make_sample, make_report, render_text):
    year = 1995 + np.random.default_rng(0).geometric(0.5, 150)
    assert stats.skew(year) > 1.5
    report = make_report(make_sample().assign(enrolled=year, y=lambda f: f.y + year))
    assert not report.results.model.formula.get_column_spec("enrolled").log
    assert "The effect of enrolled may reflect how the data were gathered" in render_text(report)


def test_a_bare_time_with_few_values_is_no_follow_up(make_sample, make_report):
    frame = make_sample(binary=True).rename(columns={"y": "status"}).assign(time=np.tile([12, 24, 36], 50))
    assert make_report(frame, "status").results.data.excluded_columns == {}


def test_a_sum_that_logarithms_hide_is_named(make_report):
    frame = pd.DataFrame(
        np.random.default_rng(0).lognormal(size=(150, 3)), columns=["least", "most", "other"]
    )
    actual = get_findings_by_code(make_report(frame.assign(y=((frame.least + frame.most) / 2).round(2))))[
        "leak"
    ]
    assert sorted(actual.evidence["columns"]) == ["least", "most"]


def test_page_one_says_when_many_rows_or_values_are_missing(make_sample, make_report):
    frame = make_sample(300).assign(
        y=lambda f: f.y.where(f.index < 200), x1=lambda f: f.x1.where(f.index % 5 > 1)
    )
    actual = get_findings_by_code(make_report(frame))
    assert (actual["rows_lost"].evidence["rows"], actual["much_missing"].evidence["share"]) == (100, 0.4)
    assert {actual["rows_lost"].severity, actual["much_missing"].severity} == {"caution"}


def test_a_formula_that_loses_to_the_median_says_so(make_sample, make_report):
    frame = make_sample(1000, 2)
    frame["y"] = np.where(np.random.default_rng(1).random(1000) < 0.25, np.exp(0.4 * frame.y), 0)
    actual = get_findings_by_code(make_report(frame))["skewed_outcome"]
    assert actual.evidence["median_error"] == pytest.approx(frame.y.mean())


def test_a_separating_flag_is_named_and_its_rows_are_not_called_influential(make_sample, make_report):
    frame = make_sample(400, binary=True, noise=2).assign(sent=lambda f: (f.index % 4 == 0) * 1)
    frame.loc[frame.sent == 1, "y"], frame.loc[0, "x0"] = 0, 12
    actual = get_findings_by_code(make_report(frame, models=["full"]))
    assert actual["separation"].evidence["levels"] == [["sent", "1"]]
    assert "influential" not in actual


def test_subgroups_differ_clearly_only_where_they_do(make_sample, make_report, render_text):
    frame = make_sample(400, 2).assign(sex=np.tile([0, 1], 200), ward=np.repeat(list("abc"), [198, 198, 4]))
    frame["y"] += 3 * frame.sex * np.random.default_rng(1).normal(size=400)
    report = make_report(frame)
    performance = report.results.sections["performance"]
    assert performance["uneven"] == {"sex": ["mae"], "ward": []}
    assert [group["level"] for group in performance["subgroups"]["ward"]] == ["a", "b"]
    assert "a clear difference" in render_text(report)


def test_the_homogeneity_test_is_close_to_the_chi_squared_test_of_proportions():
    hits, subgroup_indices = (
        np.r_[np.arange(300) < 160, np.arange(300) < 190] * 1.0,
        np.arange(600).reshape(2, -1),
    )
    expected = stats.chi2_contingency([[160, 140], [190, 110]], correction=False).pvalue
    assert compute_heterogeneity_p_value(
        hits, list(subgroup_indices), PredictionSet(hits, hits[None], np.arange(600))
    ) == pytest.approx(expected, rel=0.1)


def test_factors_too_wide_for_the_memory_are_refused_before_any_fit(make_sample, make_report, monkeypatch):
    monkeypatch.setattr(size_checks, "get_available_memory", lambda: 10_000)
    with pytest.raises(fitbrief.InputError, match='--drop "shop"'):
        make_report(make_sample().assign(shop=[f"s{k % 20}" for k in range(150)]))


def test_a_dose_with_a_mistyped_measurement_fits_without_warnings(make_report, recwarn):
    rng = np.random.default_rng(0)
    beak = np.r_[rng.normal(12, 1, 100), rng.normal(27, 2, 100)]
    frame = pd.DataFrame({"beak": beak, "y": beak**2.3 * rng.lognormal(0, 0.1, 200)})
    frame.loc[0, "beak"] = 45
    assert make_report(frame, kind="dose").results.recommended == "dose"
    assert not [w for w in recwarn if w.category is RuntimeWarning]


def test_collinear_terms_that_cancel_do_not_lead(make_sample, make_report):
    frame = make_sample(400, 3).assign(
        x2=lambda f: f.x1 + 0.05 * f.x2, y=lambda f: f.y + f.x1 + 8 * (f.x2 - f.x1)
    )
    t_statistics = smf.ols("y ~ x0 + x1 + x2", frame).fit().tvalues.drop("Intercept").abs()
    effects = make_report(frame, models=["full"]).results.sections["final"]["effects"]
    assert effects[0]["contrast"]["input"] == t_statistics.idxmax() == "x0"


def test_an_amount_that_is_mostly_zero_steps_to_its_usual_size(make_sample, make_report):
    debt = np.r_[np.zeros(125), np.linspace(100, 900, 24), 3000]
    effects = make_report(make_sample().assign(debt=debt), models=["full"]).results.sections["final"][
        "effects"
    ]
    step = next(effect["contrast"] for effect in effects if effect["contrast"]["input"] == "debt")
    assert (step["start"], step["end"]) == (0, np.median(debt[125:]))


def test_missing_values_associated_with_the_outcome_are_named(make_sample, make_report):
    frame = make_sample(400).assign(x1=lambda f: f.x1.where((f.y < 1) | (f.index % 2 == 0)))
    evidence = get_findings_by_code(make_report(frame, models=["full"]))["telling_blanks"].evidence
    assert (evidence["column"], evidence["blank"]) == ("x1", pytest.approx(frame.y[frame.x1.isna()].mean()))


def test_an_imputed_measurement_sets_no_dose_and_its_overdoses_are_reported(make_report):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"girth": rng.uniform(10, 40, 200)})
    frame["y"] = frame.girth**2 * rng.lognormal(0, 0.05, 200)
    frame.loc[:19, "girth"] = np.nan
    report = make_report(frame, kind="dose", power=0)
    assert get_findings_by_code(report)["gross_overdose"].severity == "caution"
    assert fitbrief.predict(report, frame).prediction.isna().equals(frame.girth.isna())


def test_a_measurement_that_is_only_a_proxy_for_a_category_drops_out(make_report):
    rng = np.random.default_rng(0)
    male = rng.random(200) < 0.5
    frame = pd.DataFrame({"girth": rng.normal(100, 5, 200), "hb": rng.normal(13 + 3 * male, 0.7)})
    frame = frame.assign(sex=np.where(male, "m", "f"), y=frame.girth**2 * rng.lognormal(0.3 * male, 0.03))
    assert make_report(frame, kind="dose").results.model.terms == ["girth", "sex"]


def test_zero_padded_site_codes_are_found_again_in_another_file(make_sample, make_report, tmp_path):
    frame = make_sample(150, 2).assign(site=np.tile(["07", "08", "12"], 50))
    frame.assign(y=frame.y + 9 * (frame.site == "08")).to_csv(path := tmp_path / "sites.csv", index=False)
    report = make_report(path, external=path)
    assert report.results.model.external["mae"].value < report.results.model.metrics["mae"].value
    assert fitbrief.predict(report, path).prediction.notna().all()


def test_a_leak_does_not_hide_copied_rows(make_sample, make_report):
    frame = pd.concat([make_sample(60)] * 3, ignore_index=True).assign(y=lambda f: f.y + f.index / 1000)
    assert make_report(frame.assign(twice=2 * frame.y)).results.data.rows_copied == 120


def test_a_few_huge_rows_do_not_make_a_sum_exact(make_sample, make_report):
    frame = make_sample(200, 2)
    frame.loc[:4, ["x0", "x1"]] *= 3000
    frame["y"] = frame.x0 + frame.x1 + 2 * np.random.default_rng(1).normal(size=200)
    assert "leak" not in get_findings_by_code(make_report(frame))


def test_collinearity_is_checked_beside_a_factor_of_many_levels(make_sample, make_report):
    frame = make_sample(700, 2).assign(town=[f"t{k % 70}" for k in range(700)])
    frame["distance"] = frame.index % 70 + np.random.default_rng(1).normal(size=700)
    report = make_report(frame, models=["full"], force=["town"])  # so that each level has a coefficient
    assert get_findings_by_code(report)["collinear"].evidence["terms"] == ["distance"]


def test_a_range_over_subgroups_says_when_it_leaves_one_out(make_sample, make_report, render_text):
    frame = make_sample(300, binary=True).assign(ward=np.repeat(list("abc"), [144, 144, 12]))
    assert 0 < frame.y[frame.ward == "c"].sum() < 10
    assert "These ranges leave out" in render_text(make_report(frame))
    assert "These ranges leave out" not in render_text(make_report(frame[:288]))
