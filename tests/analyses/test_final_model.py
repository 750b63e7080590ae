import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.outliers_influence import variance_inflation_factor

from fitbrief.analyses.design.design_spec import BasisFunction, Feature
from fitbrief.analyses.inference.regression_diagnostics import (
    compute_cooks_distance,
    compute_nonlinearity_test,
    compute_vif,
)
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.model.importance import compute_importance
from fitbrief.analyses.solvers.likelihoods.binomial import Binomial
from fitbrief.analyses.solvers.likelihoods.gaussian import Gaussian
from fitbrief.analyses.solvers.model_fit import fit_model

pytestmark = pytest.mark.max_cv_repeats(1)

FAMILIES = {"gaussian": Gaussian, "binomial": Binomial}


def get_finding_codes(report):
    return {finding.code for finding in report.results.findings}


@pytest.mark.parametrize("binary", [False, True])
def test_effects_are_statsmodels_per_interquartile_range(make_sample, make_report, binary):
    frame = make_sample(binary=binary, noise=2)
    model = (smf.logit if binary else smf.ols)("y ~ x0 + x1 + x2 + x3", frame)
    fit = model.fit(disp=0) if binary else model.fit(cov_type="HC3", use_t=True)
    effects = make_report(frame, models=["full"]).results.sections["final"]["effects"]
    assert len(effects) == 4
    for effect in effects:
        name = effect["contrast"]["input"]
        step = frame[name].quantile(0.75) - frame[name].quantile(0.25)
        expected = np.array([fit.params[name], *fit.conf_int().loc[name]]) * step
        assert list(effect["size"].values()) == pytest.approx(
            np.exp(expected) if binary else expected, rel=1e-4
        )
        assert effect["p_value"] == pytest.approx(fit.pvalues[name], rel=1e-3, abs=1e-12)


def test_a_logged_predictor_gets_an_odds_ratio_per_doubling(make_sample, make_report):
    frame = make_sample(300, 1, binary=True, noise=3).assign(x0=lambda f: np.exp(f.x0))
    (effect,) = make_report(frame, models=["full"]).results.sections["final"]["effects"]
    expected = np.exp(smf.logit("y ~ np.log2(x0)", frame).fit(disp=0).params.iloc[1])
    assert (effect["contrast"]["step"], effect["size"]["value"]) == ("doubling", pytest.approx(expected))


def test_repeated_rows_get_clustered_errors(make_sample, make_report):
    frame = make_sample(200, 2).assign(subject=np.arange(200) // 4)
    expected = smf.ols("y ~ x0 + x1", frame).fit(cov_type="cluster", cov_kwds={"groups": frame.subject}).bse
    errors = make_report(frame, models=["full"]).results.sections["final"]["errors"]
    assert errors == pytest.approx(expected.to_list())


def test_splines_and_interactions_span_what_patsys_do(make_sample, make_report):
    frame = make_sample(300, 2).assign(g=np.tile(list("abc"), 100))
    frame["y"] += frame.x0**2 + frame.x1 * (frame.g == "b")
    report = make_report(frame, splines=["x0"], interactions=[["x1", "g"]])
    knots = frame.x0.quantile([0.05, 0.35, 0.65, 0.95]).to_list()
    spline = (
        f"cr(x0, knots={knots[1:3]}, lower_bound={knots[0]}, upper_bound={knots[3]}, constraints='center')"
    )
    assert report.results.forward.terms[:3] == ["x1", "g", "x1 × g"]
    assert report.results.forward.loglik[-1] == pytest.approx(
        smf.ols(f"y ~ {spline} + x1 * g", frame).fit().llf
    )
    assert "nonlinear" not in get_finding_codes(report)
    assert "nonlinear" in get_finding_codes(make_report(frame))


def test_a_formula_has_knots_only_where_it_has_a_curve(make_sample, make_report, render_text):
    frame = make_sample(column_count=2).assign(x1=lambda f: (f.x1 > 0) * 1)
    report = make_report(frame, models=["full"], splines=["x0", "x1"])
    formula = report.results.model.formula
    assert [len(column_spec.knots) for column_spec in formula.inputs] == [4, 0]
    assert "x1 has none in this formula" in render_text(report)
    assert (
        Formula.from_design(formula, 0, np.array([1.0, 0, 0, 1]), "identity").get_column_spec("x0").knots
        == ()
    )


def test_weakly_correlated_terms_are_in_the_order_of_chi_squared(load_public_table, make_report):
    names, patients = ["age", "nodes", "pgr"], load_public_table("survival::rotterdam")
    frame = patients[names].assign(y=((patients.recur == 1) & (patients.rtime <= 1096)) * 1)
    results = make_report(frame, models=["full"], splines=names).results
    formula = results.model.formula
    X = formula.encode(
        formula.make_reference_table(len(frame), {name: frame[name].to_numpy() for name in names})
    )
    fit = sm.Logit(frame.y.to_numpy(), sm.add_constant(X / X.std(axis=0))).fit(disp=0)
    terms = np.array(["", *(feature.term for feature in formula.features)])
    chi_squared = {
        name: fit.wald_test(np.eye(len(terms))[terms == name], scalar=True).statistic for name in names
    }
    ranked = [effect["contrast"]["input"] for effect in results.sections["final"]["effects"]]
    assert ranked == sorted(names, key=chi_squared.get, reverse=True) and ranked[0] == "nodes"


def make_linear_formula(coefficients):
    """Return a formula with `coefficients` by term, in which the letters of a term's name are multiplied."""
    features = tuple(Feature(term, tuple(map(BasisFunction, term))) for term in coefficients)
    return Formula((), features, 0, tuple(coefficients.values()), "identity")


@pytest.mark.parametrize(
    ("noise_sd", "coefficients", "expected"),
    [
        (0.02, {"a": 1, "b": 1, "c": 0.7}, {"a": 2, "b": 2, "c": 0.49}),
        (0.7, {"a": 1, "b": 0.001, "c": 0.7}, {"a": 1, "b": 0, "c": 0.49}),
        (0.02, {"a": 5, "b": -5, "c": 0.7}, {"a": 0, "b": 0, "c": 0.49}),
    ],
)
def test_collinear_terms_divide_their_joint_variance(noise_sd, coefficients, expected):
    a, noise, c = np.random.default_rng(0).normal(size=(3, 20_000))
    importance = compute_importance(make_linear_formula(coefficients), np.c_[a, a + noise_sd * noise, c])
    assert importance["c"] == pytest.approx(expected["c"], rel=0.1)
    assert importance["a"] + importance["b"] == pytest.approx(expected["a"] + expected["b"], abs=0.15)
    assert (importance["b"] > importance["c"]) == (expected["b"] > expected["c"])


def test_importance_does_not_depend_on_the_origin_of_an_interactions_input():
    a, b = np.random.default_rng(0).normal(size=(2, 20_000))
    formula = make_linear_formula({"a": 2, "b": -50, "ab": 1})  # 2 a + (a - 50) b
    importance = compute_importance(formula, np.c_[a + 50, b, (a + 50) * b])
    assert importance == pytest.approx({"a": 5, "b": 1, "ab": 1}, rel=0.1)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_diagnostics_match_statsmodels(make_sample, family):
    frame = make_sample(binary=family == "binomial", noise=2).assign(x2=lambda f: f.x2 + f.x0)
    X, y = frame.drop(columns="y").to_numpy(), frame.y.to_numpy(float)
    design = sm.add_constant(X)
    model = sm.OLS if family == "gaussian" else lambda y, X: sm.GLM(y, X, sm.families.Binomial())
    full_fit, reduced_fit = model(y, design).fit(), model(y, design[:, :3]).fit()
    actual = compute_cooks_distance(X, likelihood := FAMILIES[family](y), fit_model(X, likelihood))
    np.testing.assert_allclose(actual, full_fit.get_influence().cooks_distance[0], rtol=1e-4, atol=1e-10)
    inflation = compute_vif(X, np.array(list("abcd")))
    assert list(inflation.values()) == pytest.approx(
        [variance_inflation_factor(design, j) for j in range(1, 5)]
    )
    expected = (
        full_fit.compare_f_test(reduced_fit)[1]
        if family == "gaussian"
        else np.exp(reduced_fit.llf - full_fit.llf)
    )  # χ² on 2 df
    likelihood = FAMILIES[family](y)
    assert compute_nonlinearity_test(X[:, :2], X[:, 2:], likelihood, fit_model(X[:, :2], likelihood))[
        0
    ] == pytest.approx(expected)


def test_a_level_with_only_events_is_named_and_gets_a_finite_odds_ratio(
    make_sample, make_report, render_text
):
    frame = make_sample(200, 2, binary=True, noise=3).assign(
        ward=np.repeat(["east", "west", "north"], [90, 80, 30])
    )
    frame.loc[frame.ward == "north", "y"] = 1
    report = make_report(frame)
    assert report.results.model.separated
    assert max(map(abs, report.results.model.formula.coefficients)) < 10
    assert "Where ward = north, every row has the same outcome" in render_text(report)


def test_collinear_columns_substitute_for_each_other_while_an_independent_effect_is_stable(
    make_sample, make_report
):
    frame = make_sample(200, 3)
    offset = np.random.default_rng(4).normal(0, 0.03, 200)
    frame["twin"], frame["x1"] = frame.x1 + offset, frame.x1 - offset
    stability = make_report(frame, models=["forward"], bootstraps=100).results.sections["stability"]
    assert "x0" in stability["solid"]
    assert [sorted(pair) for pair in stability["stand_ins"]] == [["twin", "x1"]]


def test_a_factor_is_selected_with_all_its_levels_and_a_forced_term_always_stays(make_sample, make_report):
    frame = make_sample(200).assign(site=np.tile(list("abcde"), 40))
    frame["y"] += 2 * (frame.site == "c")
    results = make_report(frame, models=["forward", "backward", "best_subset", "lasso"], force="x3").results
    for name in ("forward", "backward", "best_subset"):
        assert sorted(results.models[name].terms) == ["site", "x0", "x1", "x3"]
        assert sum(feature.term == "site" for feature in results.models[name].formula.features) == 4
    assert "x3" in results.models["lasso"].terms


def test_the_stopping_rules_order_themselves(make_sample, make_report):
    frame = make_sample(120, 15, seed=3)
    rules = {"aic": {"stop": "aic"}, "bic": {"stop": "bic"}, "cv": {"stop": "cv"}, "one_se": {"one_se": True}}
    results_by_rule = {
        name: make_report(frame, models=["forward"], **rule).results for name, rule in rules.items()
    }
    sizes = {name: len(results.models["forward"].terms) for name, results in results_by_rule.items()}
    assert sizes["aic"] == np.argmin(results_by_rule["aic"].forward.aic) > sizes["bic"] == 2
    assert sizes["one_se"] == 2 <= sizes["cv"]


def test_each_effect_is_paired_with_its_own_bootstrap_range(make_sample, make_report):
    sections = make_report(
        make_sample(3000, 6).assign(y=lambda f: f.y - f.x0 + f.x2 - f.x3), bootstraps=4
    ).results.sections
    for effect, bootstrap_effect in zip(
        sections["final"]["effects"], sections["stability"]["effects"], strict=True
    ):
        assert effect["contrast"] == bootstrap_effect["contrast"]


def test_copying_each_subjects_row_adds_no_certainty(make_sample, make_report):
    once = make_sample(40, 2).assign(y=lambda f: f.y + 20, subject=np.arange(40) * 7)
    copied = once.loc[once.index.repeat(15)]
    overrides = {"kind": "dose", "power": 0, "measurements": ["x0", "x1"]}
    single_errors, repeated_errors = (
        make_report(frame, **overrides).results.sections["final"]["errors"] for frame in (once, copied)
    )
    assert repeated_errors == pytest.approx(
        single_errors, rel=0.35
    )  # without clustering they would be a quarter
    assert "nonlinear" not in get_finding_codes(make_report(copied))
