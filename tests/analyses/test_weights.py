"""Frequency weights: a row may represent several subjects."""

import numpy as np
import pytest
import statsmodels.api as sm

import fitbrief
from fitbrief.analyses.core.splits import divide_among_folds


@pytest.fixture(scope="module")
def titanic_counts(load_public_table):
    return load_public_table("datasets::Titanic").assign(cell=np.arange(32) + 1)


def fit_reference_model(counts):
    formula = "I(1 * (Survived == 'Yes')) ~ Class + I(Sex == 'Female') + Age"
    return sm.formula.glm(formula, counts, family=sm.families.Binomial(), freq_weights=counts.Freq).fit()


def test_weights_give_the_expanded_tables_results_though_the_rows_are_numbered(
    make_report, titanic_counts, render_text
):
    weighted = make_report(titanic_counts, "Survived", weights="freq", models=["full"])
    expanded = titanic_counts.loc[
        titanic_counts.index.repeat(titanic_counts.Freq), ["Class", "Sex", "Age", "Survived"]
    ]
    expanded_results = make_report(expanded.reset_index(drop=True), "Survived", models=["full"]).results
    assert weighted.results.model.metrics == expanded_results.model.metrics
    assert weighted.results.data.group is None
    assert "Each of the file’s 32 rows is counted as many times as Freq says" in render_text(weighted)

    assert "2,201 subjects, taken as independent, as counted by Freq;" in render_text(weighted)

    fit = fit_reference_model(titanic_counts)
    formula, name = weighted.results.model.formula, "I(Sex == 'Female')[T.True]"
    j = [feature.term for feature in formula.features].index("Sex")
    actual = formula.coefficients[j], weighted.results.sections["final"]["errors"][j + 1]
    assert actual == pytest.approx((fit.params[name], fit.bse[name]), rel=1e-5)
    assert fitbrief.predict(weighted, titanic_counts).prediction.to_numpy() == pytest.approx(
        fit.predict(), abs=1e-6
    )


def test_an_external_file_is_weighted_too(make_report, titanic_counts, tmp_path):
    titanic_counts.assign(Freq=titanic_counts.Freq // 2).to_csv(tmp_path / "other.csv", index=False)
    report = make_report(
        titanic_counts, "Survived", weights="Freq", models=["full"], external=tmp_path / "other.csv"
    )
    assert report.results.data.rows_external == (titanic_counts.Freq // 2).sum()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda w: w / 3, {}, "not a whole number"),
        (lambda w: w - 1, {}, "zero or more"),
        (lambda w: w.mask(w == 0), {}, "is missing in 8 of the rows"),
        (lambda w: w * 1_000_000, {}, "adds up to 2,201,000,000"),
        (lambda w: w * 0, {}, "adds up to 0"),
        (lambda w: np.where(w > 9, "many", "few"), {}, "does not hold numbers"),
        (lambda w: w, {"force": ["Freq"]}, "holds the weights"),
        (lambda w: w, {"weights": "Frq"}, 'Did you mean "Freq"'),
    ],
)
def test_weights_that_are_no_counts_of_subjects_are_refused(
    make_report, titanic_counts, change, options, message
):
    with pytest.raises(fitbrief.InputError, match=message):
        make_report(
            titanic_counts.assign(Freq=change(titanic_counts.Freq)),
            "Survived",
            **{"weights": "Freq"} | options,
        )


def test_a_hundred_million_subjects_are_fitted_as_a_few_rows(make_report, titanic_counts):
    frame = titanic_counts.assign(Freq=titanic_counts.Freq * 50_000 + 1)
    results = make_report(frame, "Survived", weights="Freq", models=["full"], bootstraps=100).results
    fit = fit_reference_model(frame)
    name, terms = "I(Sex == 'Female')[T.True]", [feature.term for feature in results.model.formula.features]
    assert results.data.rows_training == frame.Freq.sum()
    assert results.model.formula.coefficients[terms.index("Sex")] == pytest.approx(fit.params[name], rel=1e-6)
    assert results.sections["final"]["errors"][terms.index("Sex") + 1] == pytest.approx(
        fit.bse[name], rel=1e-5
    )
    effects = results.sections["stability"]["effects"]
    (bootstrap,) = (effect["size"] for effect in effects if effect["contrast"]["input"] == "Sex")
    assert np.log(bootstrap["high"] / bootstrap["low"]) == pytest.approx(2 * 1.96 * fit.bse[name], rel=0.3)


def test_subjects_are_divided_among_folds_at_random_within_strata():
    counts, strata = np.r_[np.full(2000, 50), 7], np.r_[np.zeros(2000, int), 1]
    fold_counts = divide_among_folds(counts, strata, 0.0, seed=0)
    assert fold_counts.sum(axis=1).tolist() == counts.tolist()
    assert sorted(fold_counts[-1]) == [0, 1, 1, 1, 2, 2]
    assert fold_counts[:-1, :5].var() == pytest.approx(50 * 0.2 * 0.8, rel=0.05)  # binomial
    assert divide_among_folds(counts, strata, 0.25, seed=0)[:, -1].sum() == np.ceil(counts.sum() / 4)


@pytest.mark.parametrize("scale", [1, 100])
def test_a_weighted_rows_subjects_are_no_copies_or_series(make_report, make_sample, scale):
    frame = make_sample(100).assign(count=scale * np.resize([2, 3, 4], 100))
    results = make_report(frame, weights="count", models=["full"]).results
    assert (results.data.subject_count, results.data.forwards) == (frame["count"].sum(), False)


def test_weighted_subjects_of_one_cluster_are_no_repeated_visits(make_report, make_sample):
    frame = make_sample(90, binary=True).assign(
        time=np.arange(90) + 1.0, ward=np.arange(90) % 30 + 500, count=3
    )
    options = {"weights": "count", "time": "time", "positive": "1", "group": "ward", "models": ["full"]}
    assert make_report(frame, **options).results.data.rows_training == 270
    intervals = frame.assign(ward=np.arange(90) // 3, start=np.arange(90))
    with pytest.raises(
        fitbrief.InputError, match='--weights cannot be used with several intervals for one "ward"'
    ):
        make_report(intervals, entry="start", **options)


def test_a_level_of_two_weighted_subjects_is_withheld_and_one_of_three_is_not(make_report, make_sample):
    frame = make_sample(100).assign(count=100, colour=np.resize(["red", "blue"], 100))
    frame.loc[0, ["colour", "count"]] = ["mauve", 2]
    # Some of these rows' three subjects share a fold.
    names = ["teal", "ochre", "olive", "coral", "amber", "ivory"]
    frame.loc[1:6, "colour"], frame.loc[1:6, "count"] = names, 3
    stored_text = make_report(frame, weights="count", models=["full"]).results.model_dump_json()
    assert "mauve" not in stored_text
    assert all(name in stored_text for name in names)
