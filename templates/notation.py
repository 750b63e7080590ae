"""Text notation for a formula's features, contrasts and curves, precise enough to evaluate by hand."""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest

from fitbrief.templates.labels import format_list
from fitbrief.templates.numbers import format_exact, format_significant, is_finite
lazy from fitbrief.analyses.design.design_spec import OTHER_LEVEL, BasisFunction, ColumnSpec, Feature
lazy from fitbrief.analyses.model.effects import Contrast
lazy from fitbrief.analyses.model.partial_dependence import STEP_TRENDS, CurveSegment
lazy from fitbrief.analyses.sections.effect_curves import EffectCurve

MAX_REFERENCE_LEVELS = 4
MAX_TREND_PHRASES = 4
FULL_COVERAGE_THRESHOLD = 0.99  # below 1 because the stored proportions are rounded
SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def format_transformed_input(column_spec: ColumnSpec, name: str) -> str:
    """Return the expression for the numeric input `name`: its spike replaced by the median, then clipped,
    then logged.
    """
    if column_spec.spike is not None:
        name = f"{name}, or {format_exact(column_spec.median)} if it is {format_exact(column_spec.spike)}"
        name = name if column_spec.log and not column_spec.log_shift else f"({name})"
    if column_spec.floor is not None:
        name = f"max({name}; {format_exact(column_spec.floor)})"
    if column_spec.ceiling is not None:
        name = f"min({name}; {format_exact(column_spec.ceiling)})"
    if column_spec.log_shift:
        name = f"{name} + {format_exact(column_spec.log_shift)}"
    return f"ln({name})" if column_spec.log else name


def format_level_set(levels: Sequence[str], max_levels: int) -> str:
    """Join up to `max_levels` of `levels` with "or"."""
    return format_list(levels, max_levels, "or")


def format_extreme_levels(column_spec: ColumnSpec, count: int = 3) -> list[str]:
    """Return two texts: the `count` levels with the highest target-encoding scores, and the `count` with the lowest."""
    ranked = sorted(zip(column_spec.scores[0], column_spec.levels, strict=True))
    level_texts = [f"{level} ({format_exact(score)})" for score, level in ranked if level != OTHER_LEVEL]
    return [format_list(level_texts[::-1][:count]), format_list(level_texts[:count])]


def _format_basis_function(
    basis_function: BasisFunction, column_spec: ColumnSpec, name: str, max_levels: int | None
) -> str:
    """Return the expression for `basis_function` of the input `name`. Indicators are in Iverson brackets."""
    if basis_function.levels:
        included_levels = set(basis_function.levels)
        excluded_levels = [level for level in column_spec.levels if level not in included_levels]
        # The pooled level has no name, so a set that includes it is written as a complement.
        if OTHER_LEVEL in included_levels or (
            len(excluded_levels) + 1 < len(included_levels) and OTHER_LEVEL not in excluded_levels
        ):
            return f"[{name} is not {format_level_set(excluded_levels, max_levels or len(excluded_levels))}]"
        return f"[{name} is {format_level_set(basis_function.levels, max_levels or len(included_levels))}]"
    if basis_function.score:
        return (
            f"score{str(basis_function.score).translate(SUBSCRIPTS) * (len(column_spec.scores) > 1)}({name})"
        )
    if basis_function.spike and column_spec.spike is not None:
        return f"[{name} is {format_exact(column_spec.spike)}]"
    x, knot = format_transformed_input(column_spec, name), format_exact(basis_function.at)
    if basis_function.spline:
        return f"s{str(basis_function.spline).translate(SUBSCRIPTS)}({x})"
    shifted = (
        f"{x} {'−' if basis_function.at > 0 else '+'} {format_exact(abs(basis_function.at))}"
        if basis_function.at
        else x
    )
    return {
        "line": f"({shifted})" if basis_function.at else x,
        "log": f"ln({shifted})",
        "above": f"max({shifted}; 0)",
        "below": f"max({knot} − {x}; 0)",
        "over": f"[{x} > {knot}]",
        "upto": f"[{x} ≤ {knot}]",
        "wave": f"cos(2π × {f'({shifted})' if basis_function.at else x} / {format_exact(basis_function.period)})",
        "blank": f"[{name} is missing]",
    }[basis_function.shape]


def format_feature(
    feature: Feature,
    inputs: Mapping[str, ColumnSpec],
    get_label: Callable[[str], str],
    max_levels: int | None = None,
) -> str:
    """Return the expression for `feature`, a product of basis functions.

    `inputs` maps column names to their specifications, and `get_label` maps them to display names. At most `max_levels`
    levels of a set are listed; None lists all.
    """
    first_factor, *other_factors = (
        _format_basis_function(
            basis_function, inputs[basis_function.input], get_label(basis_function.input), max_levels
        )
        for basis_function in feature.parts
    )
    if other_factors == [first_factor]:
        return (
            f"{first_factor}²"
            if first_factor.endswith(")") or " " not in first_factor
            else f"({first_factor})²"
        )
    return " × ".join([first_factor, *other_factors])


def describe_curve(curve: EffectCurve, spike: float | None, format_effect: Callable[[float], str]) -> str:
    """Describe a partial dependence curve as a predicate, such as "rises until about 5, then levels off".

    The effects of a missing value and of the point mass at `spike` are appended, formatted by `format_effect`.
    """
    description = _describe_trends(curve.stretches, format_effect)
    if len(levels := curve.axis.levels) == 2 and len(levels[1]) < len(levels[0]):
        description = f"is lower for {format_level_set(levels[1], 3)}"
    elif levels:
        description = f"is {'highest' if len(levels) > 2 else 'higher'} for {format_level_set(levels[0], 3)}"
        description += f", and lowest for {format_level_set(levels[-1], 3)}" * (len(levels) > 2)
        description += ", of those drawn" * bool(curve.spread.sum() < FULL_COVERAGE_THRESHOLD)
    elif len(curve.axis.x) == 2 and curve.stretches:
        description = f"is higher at {format_exact(curve.axis.x[curve.effect.argmax()])}"
    elif curve.cycle:
        description = "cycles, with its peak at about {} and its low at about {}".format(
            *map(format_exact, curve.cycle)
        )
    special_values = [("a blank", curve.missing_effect), (f"exactly {format_exact(spike or 0)}", curve.spike)]
    return "; ".join(
        [
            description,
            *(
                f"{name} has an effect of {format_effect(effect_size)}"
                for name, effect_size in special_values
                if is_finite(effect_size)
            ),
        ]
    )


def _describe_trends(segments: Sequence[CurveSegment], format_effect: Callable[[float], str]) -> str:
    """Describe consecutive curve `segments` in at most `MAX_TREND_PHRASES` phrases."""
    trends = [segment.trend for segment in segments]
    if trends[1:] in (["steepens"], ["eases"]):
        adverb = "steeply" if trends[1] == "steepens" else "slowly"
        return f"{trends[0]}, more {adverb} above about {format_exact(segments[0].end)}"
    phrases: list[str] = []
    for k, (trend, next_trend) in enumerate(zip_longest(trends, trends[1:])):
        if trend in STEP_TRENDS and k and trends[k - 1] == trend:
            phrases[-1] += f" and {format_exact(segments[k].end)}"
        elif trend in STEP_TRENDS:
            phrases.append(f"{trend} above {format_exact(segments[k].end)}")
        elif trend != "level":
            phrases.append(
                trend
                if next_trend in (None, *STEP_TRENDS)
                else f"{trend} until about {format_exact(segments[k].end)}"
            )
        elif next_trend and next_trend not in STEP_TRENDS:
            phrases.append(f"is level until about {format_exact(segments[k].end)}")
        elif not next_trend and k and trends[k - 1] not in STEP_TRENDS:
            last_segment = segments[k]
            end_text = format_exact(last_segment.end)
            effect_text = f" (an effect of {format_effect(last_segment.effect)} from there to {end_text})"
            phrases.append("levels off" + effect_text * is_finite(last_segment.effect))
    if len(phrases) > MAX_TREND_PHRASES:
        return f"{', then '.join(phrases[: MAX_TREND_PHRASES - 1])}, and changes course again"
    return (
        phrases[0] + " steadily"
        if trends in (["rises"], ["falls"])
        else ", then ".join(phrases) or "is level"
    )


def format_contrast(contrast: Contrast) -> str:
    """Describe the change of input that `contrast` compares: "B against A", "doubled" or "from 1 to 3"."""
    if contrast.step == "level":
        reference_levels, base_level = contrast.reference, contrast.base or contrast.reference[0]
        reference_text = (
            format_list(reference_levels, conjunction="or")
            if len(reference_levels) <= MAX_REFERENCE_LEVELS
            else f"{base_level} and {len(reference_levels) - 1} more"
        )
        return f"{format_list(contrast.levels, 4, 'or')} against {reference_text}"
    if contrast.step == "spike":
        return f"{format_exact(contrast.end)} against {format_exact(contrast.start, 4)}"
    if contrast.step == "doubling":
        return "doubled"
    digits = next(
        (
            d
            for d in range(3, 15)
            if format_significant(contrast.start, d) != format_significant(contrast.end, d)
        ),
        3,
    )
    prefix = "from score" if contrast.step == "scores" else "from"
    return (
        f"{prefix} {format_significant(contrast.start, digits)} to {format_significant(contrast.end, digits)}"
    )
