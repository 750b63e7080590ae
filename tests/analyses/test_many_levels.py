"""High-cardinality factors: level scores against statsmodels and a known truth, and end to end in the calculator."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit

import fitbrief
from fitbrief.analyses.core.dataset import Dataset
from fitbrief.analyses.core.options import Settings
from fitbrief.analyses.inference.association import compute_bonferroni_p_value
from fitbrief.analyses.kinds.dose import merging
from fitbrief.analyses.kinds.dose.procedure import fit_dose_model, refit_dose_model
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.procedures.full import fit_full_model
from fitbrief.analyses.procedures.multiple_imputation import fit_with_multiple_imputation
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.random_effects import fit_random_intercepts
from fitbrief.analyses.validation.global_association import encode_for_association_test
from fitbrief.data.table import Column, Table

pytestmark = pytest.mark.max_cv_repeats(2)

LEVEL_COUNT = 120
LEVEL_NAMES = tuple(f"{a}{b}{c}" for a in "bdgklm" for b in "aeiou" for c in "nrst")


def simulate_factor_data(effect_std, row_count=1500, seed=0, level_count=LEVEL_COUNT):
    """Return a numeric column, level codes, the true linear predictor and standard normal noise."""
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=row_count), rng.integers(level_count, size=row_count)
    return x, level, x + effect_std * rng.normal(size=level_count)[level], rng.normal(size=row_count)


def make_training_set(x, level, y, kind="regression", row_indices=None, factor_count=1, **predictors):
    columns = (Column("x"), *(Column(f"breed{k or ''}", "label", LEVEL_NAMES) for k in range(factor_count)))
    table = Table(np.asfortranarray(np.column_stack([x, *[level] * factor_count])), columns)
    data = Dataset(table, y, np.arange(len(y)))
    return TrainingSet(
        data,
        data.row_indices if row_indices is None else row_indices,
        make_kind(Settings(kind=kind, predictors=predictors)).fitter,
    )


def make_frame(effect_std, row_count=1200):
    x, level, signal, noise = simulate_factor_data(effect_std, row_count)
    return pd.DataFrame({"x": x.round(3), "breed": np.array(LEVEL_NAMES)[level]}), signal, noise


@pytest.mark.parametrize(("force", "left_out"), [((), set()), (("breed",), {"backward", "boosting"})])
def test_only_a_factor_that_keeps_its_coefficients_makes_a_table_large(force, left_out):
    x, level, signal, noise = simulate_factor_data(0.5)
    training_set = make_training_set(x, level, 1.0 * (signal > noise), "classification", force=force)
    reasons = training_set.fitter.select_procedures(training_set.data)[1]
    assert {name for name, reason in reasons.items() if reason == "too_large"} == left_out


def test_scores_are_a_mixed_models_random_effects():
    x, level, signal, noise = simulate_factor_data(0.5)
    y, Z = signal + noise, (x[None] - x.mean()) / x.std()
    (level_fit,) = fit_random_intercepts(Z, [level], Gaussian(y), np.arange(len(y)) % 10)
    reference_fit = sm.MixedLM(y, sm.add_constant(x), level).fit(reml=False)
    assert level_fit.effects == pytest.approx(
        [reference_fit.random_effects[k].item() for k in range(LEVEL_COUNT)], abs=0.05
    )
    variances = np.array([reference_fit.random_effects_cov[k].to_numpy().item() for k in range(LEVEL_COUNT)])
    assert level_fit.error == pytest.approx(np.sqrt(variances[level].mean()), rel=0.1)


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("resampled", [False, True])
def test_a_factor_of_noise_explains_nothing_of_the_training_rows(copies, resampled):
    x, level, signal, noise = simulate_factor_data(0)
    row_indices = np.repeat(np.arange(len(x)), 3) if resampled else None
    training_set = make_training_set(x, level, signal + noise, row_indices=row_indices, factor_count=copies)
    assert training_set.X.shape[1] == 1 + copies
    design, training_noise = sm.add_constant(training_set.X[:, 1:]), noise[training_set.row_indices]
    assert (design @ np.linalg.lstsq(design, training_noise)[0]).var() < 0.01


def test_the_test_for_a_relation_keeps_its_level():
    p = []
    for seed in range(200):
        x, level, _, noise = simulate_factor_data(0, 600, seed)
        training_set = make_training_set(x, level, noise)
        p.append(
            compute_bonferroni_p_value(
                encode_for_association_test(training_set, training_set.row_indices)[:, 1:],
                noise,
                training_set.row_indices,
                1,
            )
        )
    assert np.mean(np.array(p) < 0.1) < 0.15


@pytest.mark.parametrize("has_missing", [False, True])
def test_scores_predict_new_rows_better_than_free_coefficients(has_missing):
    x, level, signal, noise = simulate_factor_data(0.3, 6000)
    x[:1500:7] = np.nan if has_missing else x[:1500:7]
    errors, old, new = [], np.arange(1500), np.arange(1500, 6000)
    for force in ((), ("breed",)):
        training_set = make_training_set(x, level, signal + noise, row_indices=old, force=force)
        model = fit_with_multiple_imputation(training_set, fit_full_model)
        assert len(model.formula.features) == (101 if force else 2)
        errors.append(np.mean((model.predict(training_set.data.table, new) - signal[new]) ** 2))
    assert errors[0] < 0.7 * errors[1]


def test_a_level_of_two_rows_is_not_named_but_a_fold_uses_one_row_of_a_larger_level():
    x, level, signal, noise = simulate_factor_data(1, level_count=100)
    level[[0, 1]], level[[2, 1498, 1499]] = 100, 101
    column_spec = make_training_set(
        x, level, signal + noise, row_indices=np.arange(1400)
    ).design_spec.get_column_spec("breed")
    assert LEVEL_NAMES[100] not in column_spec.levels
    assert LEVEL_NAMES[101] in column_spec.levels


def test_a_dose_has_bands_of_levels_only_if_they_differ():
    def fit_level_bands(effect_std):
        x, level, signal, noise = simulate_factor_data(effect_std, 4500)
        training_set = make_training_set(
            np.exp(x), level, np.exp((signal + noise) / 10), "dose", np.arange(1500)
        )
        model, table = fit_dose_model(training_set), training_set.data.table
        refitted = refit_dose_model(
            model, training_set.data, training_set.row_indices, training_set.settings.dose.weight
        )
        assert refitted.formula.coefficients == pytest.approx(model.formula.coefficients)
        return model.blocks["breed"], (10 * np.log(model.predict(table)) - signal)[1500:].var()

    assert len(fit_level_bands(0)[0]) == 1
    bands, error = fit_level_bands(2)
    assert sorted(level for band in bands for level in band) == sorted(LEVEL_NAMES)
    assert 4 <= len(bands) <= 20
    assert error < 0.25  # of the levels' 4


def test_merging_without_refits_finds_the_groups_that_refits_do(monkeypatch):
    x, level, _, noise = simulate_factor_data(0, level_count=40)
    training_set = make_training_set(np.exp(x), level, np.exp((x + 3 * (level % 3) + noise) / 10), "dose")
    approximate_blocks = fit_dose_model(training_set).blocks
    monkeypatch.setattr(merging, "MAX_GROUPS_FOR_REFIT", 1000)
    assert (
        approximate_blocks
        == fit_dose_model(training_set).blocks
        == {"breed": [LEVEL_NAMES[k:40:3] for k in range(3)]}
    )


def simulate_follow_up(signal, rng):
    event_time, censoring_time = rng.exponential(np.exp(-signal)), rng.exponential(8, len(signal))
    return {"y": (event_time < censoring_time) * 1, "time": np.minimum(event_time, censoring_time) + 0.001}


OUTCOMES = {
    "classification": lambda s, e, rng: {"y": (rng.random(len(s)) < expit(s)) * 1},
    "count": lambda s, e, rng: {"y": rng.poisson(np.exp(s / 2))},
    "ordinal": lambda s, e, rng: {"y": np.digitize(s + e, [-1, 0, 1])},
    "multiclass": lambda s, e, rng: {"y": np.array(list("abc"))[np.digitize(s + e, [-1, 1])]},
    "survival": lambda s, e, rng: simulate_follow_up(s, rng),
}


@pytest.mark.parametrize("kind", OUTCOMES)
def test_every_kind_reports_its_scores(kind, make_report, render_text):
    data, signal, noise = make_frame(1.5)
    data = data.assign(**OUTCOMES[kind](signal, noise, np.random.default_rng(1)))
    report = make_report(data, kind=kind, models=["forward"], **{"time": "time"} if "time" in data else {})
    column_spec = report.results.model.formula.get_column_spec("breed")
    truth = pd.Series(signal - data.x).groupby(data.breed).mean()[list(column_spec.levels[:-1])]
    assert abs(np.corrcoef(truth, column_spec.scores[0][:-1])[0, 1]) > 0.75
    text = " ".join(render_text(report).split())
    assert "charged for each level" not in text
    assert "shrunk effect from a mixed model" in text
    assert "levels of breed enter by" in text


@pytest.mark.parametrize("kind", ["classification", "multiclass"])
def test_table_one_lists_the_commonest_levels_and_says_so(kind, make_report):
    data, signal, noise = make_frame(1.5)
    data.loc[:199, "breed"] = LEVEL_NAMES[-1]
    data = data.assign(**OUTCOMES[kind](signal, noise, np.random.default_rng(1)))
    report = make_report(data, kind=kind, models=["forward"])
    page = report.html()
    assert f"breed: {LEVEL_NAMES[-1]}" in page
    assert "ten commonest levels" in " ".join(page.split())


def test_the_files_predict_and_the_calculator_agree(make_report, tmp_path, open_page):
    data, signal, _ = make_frame(1.5)
    report = make_report(data.assign(y=(np.random.default_rng(1).random(len(data)) < expit(signal)) * 1))
    report.write(tmp_path, formats=["html"])
    coef = pd.read_csv(tmp_path / "tables/coefficients.csv").set_index("enters_as").coefficient
    scores = pd.read_csv(tmp_path / "tables/level-scores.csv").set_index("level").score
    new = pd.DataFrame({"x": 0.5, "breed": [*LEVEL_NAMES[:4], "unheard of"]})
    score_levels = [*LEVEL_NAMES[:4], "any other"]
    expected = expit(coef["1"] + 0.5 * coef["x"] + coef["score(breed)"] * scores[score_levels].to_numpy())
    predicted = fitbrief.predict(tmp_path, new)
    assert predicted.prediction.to_numpy() == pytest.approx(expected)
    # Ten rows leave a level's own effect unsure by about 0.6 on the logit scale.
    half_width = np.log(predicted.prediction_high / (1 - predicted.prediction_high)) - np.log(
        expected / (1 - expected)
    )
    assert (half_width > 0.7).all()
    with open_page(tmp_path / "report.html") as page:
        displayed = page.calculate([["0.5", level] for level in score_levels])
    assert [float(row[0]) for row in displayed] == pytest.approx(expected)


def test_the_curved_formula_fits_nonlinear_numeric_terms_and_multiplies_scores(make_report, render_text):
    data, signal, noise = make_frame(1.5)
    level_effect, x = signal - data.x, data.x
    report = make_report(
        data.assign(y=2 * abs(x) + level_effect + level_effect * x / 2 + noise), models=["curved", "lasso"]
    )
    formula = report.results.model.formula
    assert report.results.recommended == "curved"
    assert {len(f.parts) for f in formula.features if any(part.score for part in f.parts)} == {1, 2}
    curved, lasso = (report.results.models[name].metrics["rmse"].value for name in ("curved", "lasso"))
    assert curved < 0.75 * lasso
    assert "levels of breed enter by" in " ".join(render_text(report).split())
