"""The full-precision tables of an effect report, with one number in each cell."""

from fitbrief.analyses.effects.records import EffectResult
from fitbrief.templates.exact_tables import Row


def make_effect_tables(result: EffectResult) -> dict[str, list[Row]]:
    """Return the tables "effects" and, where they apply, "subgroups" and "dose-response", by name."""
    tables: dict[str, list[Row]] = {
        "effects": [
            {"level": c.level, "reference": c.reference, "analysis": analysis, "measure": name}
            | estimate.model_dump()
            for c in result.contrasts
            for analysis, measures in (("crude", c.crude), ("adjusted", c.adjusted), ("weighted", c.weighted))
            for name, estimate in measures.items()
        ],
        "subgroups": [
            {
                "column": analysis.column,
                "subgroup": effect.level,
                "rows": effect.rows,
                "level": contrast.level,
            }
            | {"measure": result.measure, **estimate.model_dump()}
            | {"interaction_p": analysis.p_value, "interaction_p_holm": analysis.holm_p_value}
            for analysis in result.subgroups
            for effect in analysis.effects
            for contrast, estimate in zip(result.contrasts, effect.estimates, strict=True)
        ],
    }
    if curve := result.dose_response:
        points = zip(
            *(values.tolist() for values in (curve.x, curve.value, curve.low, curve.high)), strict=True
        )
        tables["dose-response"] = [
            dict(zip(("exposure", "value", "low", "high"), p, strict=True)) for p in points
        ]
    return {name: rows for name, rows in tables.items() if rows}
