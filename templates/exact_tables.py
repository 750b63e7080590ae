"""Full-precision tables for the CSV files in `tables/` and for `Results.frames`."""

from fitbrief.analyses.design.design_spec import Feature
from fitbrief.analyses.model.formula import Formula
from fitbrief.analyses.validation.model_results import ForwardPathResult, ModelResult
from fitbrief.templates.notation import format_feature

Row = dict[str, str | float | int | None]
CAUSES = ("event", "competing")


def _make_coefficient_rows(formula: Formula, levels: tuple[str, ...]) -> list[Row]:
    """Return a row per coefficient. With several linear predictors, the "sum" column names the class or the cause."""
    if formula.others:
        names = (levels[1:] or CAUSES)[: len(formula.intercepts)]
        return [
            {"sum": name, **row}
            for k, name in enumerate(names)
            for row in _make_coefficient_rows(formula.select_linear_predictor(k), ())
        ]
    inputs = {column_spec.name: column_spec for column_spec in formula.inputs}
    constants = [
        ("(cutpoint)", f"above {level}", x) for level, x in zip(levels, formula.cutpoints, strict=False)
    ]
    terms = zip(formula.features, formula.coefficients, strict=True)
    rows = [
        *(constants or [("(intercept)", "1", formula.intercept)]),
        *((feature.term, format_feature(feature, inputs, str), value) for feature, value in terms),
    ]
    return [{"term": term, "enters_as": name, "coefficient": value} for term, name, value in rows]


def _make_level_score_rows(formula: Formula) -> list[Row]:
    """Return a row for each level of each target-encoded factor in `formula`, with its score."""
    rows: list[Row] = []
    for basis_function in dict.fromkeys(
        basis_function
        for feature in formula.features
        for basis_function in feature.parts
        if basis_function.score
    ):
        column_spec = formula.get_column_spec(basis_function.input)
        name = format_feature(
            Feature(column_spec.name, (basis_function,)), {column_spec.name: column_spec}, str
        )
        pairs = zip(column_spec.levels, column_spec.scores[basis_function.score - 1], strict=True)
        rows += [
            {"term": column_spec.name, "enters_as": name, "level": level, "score": x} for level, x in pairs
        ]
    return rows


def make_exact_tables(
    model_results: dict[str, ModelResult],
    recommended: str,
    forward_path: ForwardPathResult | None,
    levels: tuple[str, ...],
) -> dict[str, list[Row]]:
    """Return the exported tables by name, each as a list of records.

    "models" (every metric of `model_results`) and "coefficients" (of the `recommended` model) are always present.
    "baseline-hazard", "baseline-hazards" (by horizon and stratum), "level-scores" and "forward" are added where they
    apply. `levels` are the outcome's levels.
    """
    metric_rows: list[Row] = [
        {
            "model": name,
            "terms": len(model.terms),
            "source": source,
            "metric": metric,
            **estimate.model_dump(),
        }
        for name, model in model_results.items()
        for source, scores in (
            ("cross-validated", None if model.metrics == model.external else model.metrics),  # a given model
            ("hold-out", model.holdout),
            ("external", model.external),
        )
        for metric, estimate in (scores or {}).items()
    ]
    formula = model_results[recommended].formula
    tables = {
        "models": metric_rows,
        "coefficients": _make_coefficient_rows(formula, levels) if formula else [],
    }
    if formula and formula.baselines:
        tables["baseline-hazards"] = [
            {
                "horizon": baseline.horizon,
                "stratum": baseline.level,
                "cause": cause,
                "log_hazard_minus_intercept": shift,
                "share_of_horizon": k / (len(fractions) - 1),
                "share_of_hazard": fraction,
            }
            for baseline in formula.baselines
            for cause, shift, fractions in zip(CAUSES, baseline.shifts, baseline.timing, strict=False)
            for k, fraction in enumerate(fractions)
        ]
    if formula and formula.timing and not formula.strata:
        tables["baseline-hazard"] = [
            {
                "share_of_horizon": k / (len(formula.timing[0]) - 1),
                **dict(zip(CAUSES, hazard_fractions, strict=False)),
            }
            for k, hazard_fractions in enumerate(zip(*formula.timing, strict=True))
        ]
    if formula and (scores := _make_level_score_rows(formula)):
        tables["level-scores"] = scores
    if forward_path:
        steps = zip(
            [None, *forward_path.terms], forward_path.loglik, forward_path.aic, forward_path.bic, strict=True
        )
        tables["forward"] = [
            {"size": k, "term": t, "loglik": ll, "aic": a, "bic": b} for k, (t, ll, a, b) in enumerate(steps)
        ]
    return tables
