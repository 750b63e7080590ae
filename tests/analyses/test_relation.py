import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.inference import association
from fitbrief.analyses.inference.association import compute_global_p_value
from fitbrief.analyses.kinds.registry import make_kind


@pytest.fixture
def reduced_permutation_count(monkeypatch):
    monkeypatch.setattr(association, "MAX_PERMUTATIONS", 499)


def test_with_one_column_it_is_the_test_of_a_correlation():
    rng = np.random.default_rng(1)
    x = rng.normal(size=50)
    y = 0.3 * x + rng.normal(size=50)
    assert compute_global_p_value(x[:, None], y, np.arange(50)) == pytest.approx(
        stats.pearsonr(x, y).pvalue, abs=0.015
    )


@pytest.mark.usefixtures("reduced_permutation_count")
@pytest.mark.parametrize("rows_per_subject", [1, 6])
def test_noise_passes_about_as_often_as_the_level_says(rows_per_subject):
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(30), rows_per_subject)
    p = [
        compute_global_p_value(rng.normal(size=(30, 5))[groups], (rng.random(30) < 0.3)[groups] * 1.0, groups)
        for _ in range(150)
    ]
    assert 0.04 <= np.mean(np.array(p) <= 0.1) <= 0.16


@pytest.mark.usefixtures("reduced_permutation_count")
def test_reordered_batches_of_permutations_give_the_p_value_of_a_correlation(monkeypatch):
    monkeypatch.setattr(association, "BATCH_CELL_COUNT", 20 * 50)  # 25 batches
    samples = np.random.default_rng(2).normal(size=(40, 2, 50))
    p_values = [compute_global_p_value(x[:, None], y, np.arange(50)) for x, y in samples]
    assert p_values == pytest.approx([stats.pearsonr(x, y).pvalue for x, y in samples], abs=0.07)


def test_it_sees_a_contrast_that_no_single_column_shows():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 1)) + 0.005 * rng.normal(size=(60, 2))
    y = 160 * (X[:, 0] - X[:, 1]) + rng.normal(size=60)
    y = sm.OLS(y, sm.add_constant(X.sum(axis=1))).fit().resid
    assert min(stats.pearsonr(x, y).pvalue for x in X.T) > 0.9
    assert sm.OLS(y, sm.add_constant(X)).fit().f_pvalue < 1e-4
    assert compute_global_p_value(X, y, np.arange(60)) < 0.003


def test_a_constant_relates_to_nothing():
    assert compute_global_p_value(np.ones((20, 2)), np.arange(20.0), np.arange(20)) == 1


def test_a_likelihood_ratio_of_32_on_3_df_gets_its_formula(load_public_table, make_report, render_text):
    report = make_report(
        load_public_table("Stat2Data::ICU")[["Survive", "Age", "SysBP", "Emergency"]],
        "Survive",
        models=["full"],
    )
    assert report.results.recommended == "full"
    assert report.results.model.metrics["auc"].value == pytest.approx(0.764, abs=0.02)  # rms's corrected C
    assert "Yes: chance is an unlikely explanation" in render_text(report)
    assert "the formula is provisional" in report.summary()


@pytest.mark.parametrize("seed", range(4))
def test_the_verdict_does_not_depend_on_the_seed(load_public_table, make_report, seed):
    report = make_report(
        load_public_table("Stat2Data::ICU"), "Survive", models=["full", "forward", "ridge"], seed=seed
    )
    assert report.results.recommended != "baseline"


def test_a_relation_does_not_justify_a_formula_that_is_worse_than_the_baseline(
    make_sample, make_report, render_text
):
    report = make_report(make_sample(60, 40, noise=1.5), models=["full"])
    assert report.results.recommended == "baseline"
    assert "Yes: chance is an unlikely explanation" in render_text(report)
    assert "No: none is shown to beat" in render_text(report)


def test_page_one_answers_both_questions_for_a_strong_signal_and_for_noise(
    make_sample, make_report, render_text
):
    strong, none = (render_text(make_report(make_sample(noise=noise))) for noise in (0.5, 200))
    assert "if its accuracy is enough" in strong
    assert "None was shown" in none


@pytest.mark.parametrize("kind", ["count", "proportion"])
def test_rows_count_by_their_exposure_or_trials_as_in_rao_s_score_test(kind):
    rng = np.random.default_rng(0)
    x, size = rng.normal(size=200), np.ceil(rng.lognormal(4, 1.2, 200))
    # Underdispersed, so that the null model is Poisson or binomial.
    events = np.round(0.3 * size + rng.normal(size=200) * np.sqrt(size) / 5 + 0.002 * x * size)
    if kind == "count":
        null_model = sm.GLM(events, np.ones(200), sm.families.Poisson(), exposure=size)
    else:
        null_model = sm.GLM(np.c_[events, size - events], np.ones(200), sm.families.Binomial())
    expected = null_model.fit().score_test(exog_extra=x[:, None], observed=False)[0]
    encoder, y = make_kind(Settings(kind=kind)).encoder, np.c_[events, size]
    design = encoder.make_score_design(np.c_[x, np.full(200, 0.1)], y)
    score = encoder.compute_null_residuals(y)[0] @ design[:, 0]
    unit_variance = 1 if kind == "count" else (p := events.sum() / size.sum()) * (1 - p)
    assert score**2 / (unit_variance * design[:, 0] @ design[:, 0]) == pytest.approx(expected, rel=1e-3)
    assert not design[:, 1].any()
