"""Survey designs. Expected values are from R's survey package (survey.R), scikit-learn or repeated rows."""

import json
from copy import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import stdtrit
from sklearn.metrics import roc_auc_score
from statsmodels.duration.survfunc import SurvfuncRight
from statsmodels.nonparametric.smoothers_lowess import lowess

import fitbrief
from fitbrief.analyses.cohort.preparation import prepare_cohort
from fitbrief.analyses.core.outcomes import SurvivalOutcome
from fitbrief.analyses.kinds.ordinal.proportional_odds import compute_brant_test
from fitbrief.analyses.kinds.registry import make_kind
from fitbrief.analyses.kinds.survival.proportional_hazards import compute_proportional_hazards_test
from fitbrief.analyses.model.partial_dependence import PartialDependence
from fitbrief.analyses.procedures.training import TrainingSet
from fitbrief.analyses.solvers.likelihoods.cox import Cox
from fitbrief.analyses.solvers.model_fit import fit_model
from fitbrief.analyses.validation.metrics import estimate_mean
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.analyses.validation.smoothing import fit_lowess
from fitbrief.data.errors import InputError
from fitbrief.data.read import read_table
from fitbrief.reports.study.keywords import make_study_from_options

DIRECTORY = Path(__file__).parent
FRAME = pd.read_csv(DIRECTORY / "survey.csv")
EXPECTED = json.loads((DIRECTORY / "survey.json").read_text())
DESIGN = {"survey_weights": "weight", "survey_strata": "stratum", "survey_psu": "psu"}
DOMAIN = {"exclude": [{"column": "eligible", "equals": "no", "reason": "not eligible"}]}
OUTCOMES = {
    "regression": ("amount", {}),
    "classification": ("case", {}),
    "count": ("visits", {"kind": "count"}),
    "ordinal": ("grade", {"kind": "ordinal"}),
    "survival": ("died", {"time": "months"}),
    "multiclass": ("grade", {"kind": "multiclass"}),
    "dose": ("months", {"kind": "dose"}),
    "weights_only": ("amount", {"survey_strata": None, "survey_psu": None}),
    "no_psu": ("amount", {"survey_psu": None}),
}


def prepare_survey(name="classification", frame=FRAME, **options):
    outcome, outcome_options = OUTCOMES[name]
    options = DESIGN | DOMAIN | {"include": ["x", "z"]} | outcome_options | options
    prepared = prepare_cohort(make_study_from_options(None, outcome, options), read_table(frame), {})
    return prepared.cohort.train, make_kind(prepared.settings)


def fit_full_model(data, kind):
    return kind.fitter.fit_full_model(TrainingSet(data, data.row_indices, kind.fitter))


def get_standard_error(estimate, transform=float):
    return (transform(estimate.high) - transform(estimate.value)) / stdtrit(EXPECTED["df"], 0.975)


@pytest.fixture(scope="module")
def report(make_report):
    return make_report(
        FRAME, "case", include=["x", "z", "sex"], models=["full"], bootstraps=4, **DESIGN, **DOMAIN
    )


@pytest.mark.parametrize("name", sorted(OUTCOMES.keys() & EXPECTED.keys()))
def test_coefficients_errors_and_degrees_of_freedom_match_r(name):
    data, kind = prepare_survey(name)
    model = fit_full_model(data, kind)
    covariance = kind.fitter.compute_coefficient_covariance(model, data)
    assert_allclose(model.formula.coefficients, EXPECTED[name]["coefficients"], atol=1e-5)
    assert_allclose(np.sqrt(np.diag(covariance.covariance))[1:], EXPECTED[name]["errors"], rtol=1e-4)
    assert covariance.df == EXPECTED[name]["df"]


def test_a_mean_and_its_error_match_svymean():
    data, _ = prepare_survey("regression")
    estimate = estimate_mean(data.y, PredictionSet.from_dataset(data, data.y[None]))
    assert_allclose([estimate.value, get_standard_error(estimate)], EXPECTED["mean"])


def test_the_metrics_of_given_predictions_match_r():
    options = {"prediction": "score", "jobs": 1, **DESIGN, **DOMAIN}
    metrics = fitbrief.report(FRAME, "case", **options).results.model.metrics
    for name in ("brier", "observed_expected"):
        actual = np.array([1, get_standard_error(metrics[name], np.log)]) * metrics[name].value
        assert_allclose(actual, EXPECTED[name], rtol=1e-6)
    slope, domain = metrics["calibration_slope"], FRAME[FRAME.eligible == "yes"]
    assert_allclose([slope.value, get_standard_error(slope)], EXPECTED["calibration_slope"], rtol=1e-5)
    assert metrics["auc"].value == pytest.approx(
        roc_auc_score(domain.case, domain.score, sample_weight=domain.weight)
    )


@pytest.mark.parametrize("name", list(OUTCOMES)[:7])
def test_every_metric_under_integer_weights_equals_that_of_repeated_rows(name):
    data, kind = prepare_survey(name)
    counts = np.random.default_rng(0).integers(1, 5, len(data))
    unweighted = PredictionSet(data.y, fit_full_model(data, kind).predict(data.table)[None], data.groups)
    weighted = replace(unweighted, sample_weight=counts / counts.mean(), survey=data.survey)
    expected = kind.evaluator.compute_metrics(unweighted[np.repeat(data.row_indices, counts)])
    for metric, estimate in kind.evaluator.compute_metrics(weighted).items():
        # Efron's approximation treats a row's copies as ties.
        tolerance = 0.02 if name == "survival" and metric == "calibration_slope" else 1e-6
        assert estimate.value == pytest.approx(expected[metric].value, abs=tolerance), metric


def test_the_description_is_of_the_population(report, render_text):
    description = report.results.sections["description"]
    characteristics = {item["name"]: item for item in description["characteristics"]}
    assert description["population_proportions"][1]["value"] == pytest.approx(EXPECTED["prevalence"])
    assert characteristics["sex"]["shares"][0][1] == pytest.approx(EXPECTED["male_share"], rel=1e-4)
    assert characteristics["x"]["columns"][0][2:5] == EXPECTED["quartiles"]
    weights = FRAME.weight[FRAME.eligible == "yes"]
    text = " ".join(render_text(report).split())
    assert f"worth about {weights.sum() ** 2 / (weights**2).sum():.0f} rows" in text
    assert "In the population, the share is 27.3%" in text
    assert "23 degrees of freedom" in text


def test_the_scale_of_the_weights_changes_nothing(report, make_report):
    frame = FRAME.assign(weight=FRAME.weight / 1024)
    options = {"include": ["x", "z", "sex"], "models": ["full"], "bootstraps": 4, **DESIGN, **DOMAIN}
    scaled = make_report(frame, "case", **options).results
    assert scaled.sections == report.results.sections
    assert scaled.model.metrics == report.results.model.metrics


def test_folds_keep_psus_whole_and_disclosure_counts_rows():
    data, _ = prepare_survey()
    psu_codes = (FRAME.stratum * 10 + FRAME.psu)[FRAME.eligible == "yes"].to_numpy()
    for train, test in data.cv_strategy.make_outer_splits(data.groups, data.y, 2, 0).splits:
        assert set(psu_codes[train]).isdisjoint(psu_codes[test])
    assert len(set(data.person_indices)) == len(data)


def test_the_bootstrap_has_the_design_based_variance():
    data, _ = prepare_survey("regression")
    bootstrap_data, samples = data.draw_bootstrap_samples(data.row_indices, 3000, 0)
    means = [np.average(data.y[s.row_indices], weights=bootstrap_data.get_sample_weight(*s)) for s in samples]
    assert np.std(means) == pytest.approx(EXPECTED["mean"][1], rel=0.05)


@pytest.mark.parametrize("name", ["ordinal", "survival"])
def test_assumption_tests_keep_their_size_under_informative_sampling(name):
    template, rng, p_values = prepare_survey(name)[0], np.random.default_rng(0), []
    for _ in range(150):
        x, noise = rng.normal(size=4000), rng.logistic(size=4000)
        probability = np.where((noise > 1) & (x > 0), 0.9, 0.2)
        rows = np.flatnonzero(rng.random(4000) < probability)[: len(template)]
        x, noise, weights = x[rows], noise[rows], 1 / probability[rows]
        data, terms = replace(template, sample_weight=weights / weights.mean()), np.zeros(1, int)
        if name == "ordinal":
            p_values.append(
                compute_brant_test(x[:, None], np.digitize(x + noise, [-1, 0.5, 2]), terms, data).p[-1]
            )
        else:
            y = np.column_stack([np.logaddexp(0, noise) * np.exp(-0.5 * x), np.ones(len(x))])
            slope = fit_model(x[:, None], Cox(y, sample_weight=data.sample_weight)).coefficients[0]
            outcome = SurvivalOutcome.from_array(y, data.sample_weight)
            p_values.append(
                compute_proportional_hazards_test(x[:, None], outcome, slope * x, terms, data=data).p[-1]
            )
    assert 0.1 < np.mean(np.less(p_values, 0.2)) < 0.3


def test_an_external_file_is_weighted_by_its_own_design(make_report, tmp_path):
    external = FRAME.assign(weight=FRAME.weight[::-1].to_numpy())
    external.to_csv(tmp_path / "external.csv", index=False)
    options = {"include": ["x", "z"], "models": ["full"], "external": tmp_path / "external.csv", **DESIGN}
    model = make_report(FRAME, "amount", **options).results.model
    errors = external.amount - model.formula.intercept - external[["x", "z"]] @ model.formula.coefficients
    assert model.external["mae"].value == pytest.approx(np.average(errors.abs(), weights=external.weight))


def test_a_row_of_weight_zero_is_left_out_but_stays_in_the_design():
    frame = FRAME.assign(weight=FRAME.weight.where(FRAME.eligible == "yes", 0))
    data, _ = prepare_survey("regression", frame, exclude=[])
    estimate = estimate_mean(data.y, PredictionSet.from_dataset(data, data.y[None]))
    assert_allclose([estimate.value, get_standard_error(estimate)], EXPECTED["mean"])


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (FRAME.assign(weight=FRAME.weight.mask(FRAME.index == 20, -1)), {}, "negative or infinite in 1 of"),
        (FRAME.assign(weight=FRAME.weight.mask(FRAME.index == 20)), {}, '"weight" is missing in 1 of'),
        (FRAME.assign(psu=FRAME.psu.mask(FRAME.index == 20)), {}, '--survey-psu "psu" is missing'),
        (FRAME.assign(weight=0), {}, "is 0 in every row"),
        (FRAME, {"survey_weights": "sex"}, "needs numbers"),
        (FRAME[15:], {}, 'Only one PSU is in 1 of the strata of "stratum", such as "1"'),
        (FRAME, {"survey_strata": None}, "only 4 PSUs"),
        (FRAME, {"weights": "visits"}, "--survey-weights cannot be used with --weights"),
        (FRAME, {"group": "visits"}, "--survey-psu cannot be used with --group"),
    ],
)
def test_an_invalid_design_is_refused(frame, options, message):
    with pytest.raises(InputError, match=message):
        prepare_survey(frame=frame, **options)


@pytest.mark.parametrize("decimals", [0, 1, 9])
def test_the_smoother_matches_statsmodels(decimals):
    rng = np.random.default_rng(0)
    x, y = np.sort(rng.lognormal(size=300).round(decimals)), rng.random(300)
    assert_allclose(fit_lowess(x, y, None), lowess(y, x, it=0, delta=0.01 * np.ptp(x))[:, 1])


def test_partial_dependence_under_integer_weights_equals_that_of_repeated_rows():
    data, kind = prepare_survey("regression", interactions=[("x", "z")])
    formula, weights = fit_full_model(data, kind).formula, 1 + 4 * (data.table["z"] > data.table["z"].mean())
    weighted, repeated = (
        PartialDependence(formula, data.table, *rows).compute_effect(["x"], data.table)
        for rows in ((data.row_indices, weights), (np.repeat(data.row_indices, weights),))
    )
    assert_allclose(weighted, repeated)


def test_median_follow_up_is_the_populations(make_report):
    frame = FRAME.assign(weight=1 + 8 * (FRAME.months > FRAME.months.median()))
    report = make_report(frame, "died", time="months", include=["x"], models=["full"], bootstraps=0, **DESIGN)
    population = frame.loc[frame.index.repeat(frame.weight)]
    expected = SurvfuncRight(population.months, 1 - population.died).quantile(0.5)
    assert report.results.sections["follow_up"]["median_follow_up"] == pytest.approx(expected, rel=0.01)


def test_stored_profiles_are_the_populations(report):
    domain = FRAME[FRAME.eligible == "yes"]
    assert report.results.data.profiles["x"].mean == pytest.approx(
        np.average(domain.x, weights=domain.weight)
    )
