"""Bootstrap stability of term selection, effects and predictions (Heinze, Wallisch and Dunkler, 2018)."""

from collections import Counter
from itertools import combinations

import numpy as np
from pydantic import Field

from fitbrief.analyses.core.records import (
    Array,
    Estimate,
    Floats,
    Real,
    Record,
    Result,
    caution,
    note,
    round_for_plot,
)
from fitbrief.analyses.core.weighted import compute_weighted_mean, select_weights
from fitbrief.analyses.model.effects import Contrast
from fitbrief.analyses.validation.calibration import make_quantile_bins
from fitbrief.analyses.validation.evidence import Evidence

STABLE_INCLUSION_FREQUENCY = 0.8
UNSTABLE_INCLUSION_FREQUENCY = 0.5
MAX_UNSTABLE_FRACTION = 0.1  # of a model's terms
MAX_LISTED_TERMS, TOP_TERM_COUNT, UNCERTAIN_TERM_COUNT, MAX_SUBSTITUTE_CANDIDATES = 16, 10, 6, 40
MAX_INCLUSION_CORRELATION = -0.3  # the correlation of two terms' inclusion
MIN_VALUE_CORRELATION = 0.3  # and of their values
PREDICTION_BIN_COUNT = 200


class TermInclusion(Record):
    term: str
    frequency: Real = Field(validation_alias="share", serialization_alias="share")
    chosen: bool  # by the fit on all training rows


class BootstrapEffect(Record):
    """An effect's median, with its 2.5th and 97.5th percentiles. A term left out counts as no effect."""

    contrast: Contrast
    size: Estimate
    # in the model from all training rows
    final_size: Real = Field(validation_alias="own", serialization_alias="own")


class Stability(Result):
    resamples: int
    failed: int
    rows: int  # in each
    selector: str | None  # whose terms are counted
    inclusion: list[TermInclusion]
    stable_terms: list[str] = Field(validation_alias="solid", serialization_alias="solid")
    unstable_terms: list[str] = Field(validation_alias="shaky", serialization_alias="shaky")
    stand_ins: list[tuple[str, str]]
    commonest: list[tuple[list[str], Real]]
    same_model: Real
    sizes: tuple[int, int]
    effects: list[BootstrapEffect]
    subjects: Array  # per prediction bin: the mean prediction, and its 2.5th and 97.5th percentiles
    typical_change: Real  # the mean absolute change in one subject's prediction; for relative odds, a factor

    @property
    def has_varying_terms(self) -> bool:
        """Whether any resample selected other terms than the final model."""
        return self.same_model < 1


def analyse_stability(evidence: Evidence) -> Stability | None:
    """Return bootstrap inclusion frequencies and the variability of effects and predictions, or None without
    bootstrap fits.
    """
    data, name, refits = evidence.data, evidence.recommended, evidence.bootstrap_fits
    if not refits:
        return None
    formulas, selector = refits.formulas[name], refits.selector

    final_terms = evidence.formula_models[selector or name].terms
    selected_term_sets = [formula.terms for formula in refits.formulas[selector or name]]
    inclusion_frequencies = {
        term: n / len(formulas)
        for term, n in Counter(term for terms in selected_term_sets for term in terms).most_common()
    }
    listed_terms = sorted(
        dict.fromkeys([*inclusion_frequencies, *final_terms]),
        key=lambda term: -inclusion_frequencies.get(term, 0),
    )
    # List the model's most important and least often selected terms, then the most frequent others up to the
    # limit.
    uncertain_terms = [term for term in listed_terms if term in final_terms][-UNCERTAIN_TERM_COUNT:]
    top_terms = [term for term in evidence.ranked_terms[:TOP_TERM_COUNT] if term in listed_terms]
    displayed_terms = list(dict.fromkeys([*top_terms, *uncertain_terms, *listed_terms]))[:MAX_LISTED_TERMS]
    substitute_candidates = [
        term
        for term in listed_terms[:MAX_SUBSTITUTE_CANDIDATES]
        if 0.05 <= inclusion_frequencies.get(term, 0) <= 0.95
    ]
    listed_terms = [term for term in listed_terms if term in displayed_terms]
    # A sample has fewer distinct rows than the table, and so finds fewer interactions than a new table would.
    searches_shapes = evidence.formula_models[name].searches_shapes
    assessed_terms = [term for term in final_terms if not searches_shapes or term in data.table]
    unstable_terms = [
        term for term in assessed_terms if inclusion_frequencies.get(term, 0) < UNSTABLE_INCLUSION_FREQUENCY
    ]
    stable_terms = [
        term
        for term in inclusion_frequencies
        if term in final_terms and inclusion_frequencies[term] >= STABLE_INCLUSION_FREQUENCY
    ]
    model_counts = Counter(tuple(sorted(terms)) for terms in selected_term_sets)

    row_indices = data.sample_rows(10 * PREDICTION_BIN_COUNT)
    sample_weight = data.select_copies(row_indices).sample_weight
    final_predictions = evidence.formula.predict(data.table, row_indices)
    bootstrap_predictions = np.ma.masked_invalid(
        [formula.predict(data.table, row_indices) for formula in formulas]
    )
    # One subject's exact prediction could be solved for its predictors.
    bins = make_quantile_bins(final_predictions, PREDICTION_BIN_COUNT)
    # nanpercentile loops over the rows in Python.
    percentile_bounds = (
        np.nanpercentile(bootstrap_predictions.filled(np.nan), [2.5, 97.5], axis=0)
        if np.ma.is_masked(bootstrap_predictions)
        else np.percentile(bootstrap_predictions.data, [2.5, 97.5], axis=0)
    )
    effects = []
    for contrast in evidence.contrasts:
        sizes = np.array([contrast.compute_effect(formula) for formula in formulas])
        effect_summary = (
            np.percentile(sizes[~np.isnan(sizes)], [50, 2.5, 97.5])
            if np.isfinite(sizes).any()
            else sizes[[0] * 3]
        )
        effect_summary = np.r_[effect_summary, contrast.compute_effect(evidence.formula)]
        value, low, high, size = evidence.formula.link_function.to_reported_scale(effect_summary)
        effects.append(
            BootstrapEffect(
                contrast=contrast, final_size=size, size=Estimate(value=value, low=low, high=high)
            )
        )

    is_unstable = selector == name and len(unstable_terms) > MAX_UNSTABLE_FRACTION * len(final_terms)
    make_finding = caution if len(unstable_terms) >= len(final_terms) / 3 else note
    return Stability(
        findings=(make_finding("unstable_selection", shaky=len(unstable_terms), terms=len(final_terms)),)
        if is_unstable
        else (),
        resamples=len(formulas),
        failed=refits.failed_count,
        rows=refits.row_count,
        selector=selector,
        inclusion=[
            TermInclusion(term=term, frequency=inclusion_frequencies.get(term, 0), chosen=term in final_terms)
            for term in listed_terms
        ],
        stable_terms=stable_terms,
        unstable_terms=unstable_terms,
        stand_ins=_find_substitute_pairs(evidence, substitute_candidates, selected_term_sets),
        commonest=[(list(terms), n / len(formulas)) for terms, n in model_counts.most_common(3) if n > 1],
        same_model=model_counts[tuple(sorted(final_terms))] / len(formulas),
        sizes=(min(map(len, selected_term_sets)), max(map(len, selected_term_sets))),
        effects=effects,
        subjects=round_for_plot(
            [
                [compute_weighted_mean(values[rows], select_weights(sample_weight, rows)) for rows in bins]
                for values in (final_predictions, *percentile_bounds)
            ]
        ),
        typical_change=_compute_typical_change(
            final_predictions,
            bootstrap_predictions,
            sample_weight,
            bool(evidence.settings.target.matched_set),
        ),
    )


def _compute_typical_change(
    final: Floats, resampled: Floats, sample_weight: Floats | None, is_ratio: bool
) -> float:
    """Return the mean absolute change from `final` to `resampled`; if `is_ratio`, the geometric mean factor."""
    changes = np.ma.log(resampled / final) if is_ratio else resampled - final
    mean = np.ma.average(np.ma.masked_invalid(np.abs(changes)).mean(axis=0), weights=sample_weight)
    return float(np.exp(mean) if is_ratio else mean)


def _find_substitute_pairs(
    evidence: Evidence, terms: list[str], selected_term_sets: list[list[str]]
) -> list[tuple[str, str]]:
    """Return up to four pairs of related `terms` whose inclusion across resamples is negatively correlated."""
    table = evidence.data.select_copies(evidence.data.representative_indices).table
    inclusion_indicators = {
        term: np.array([term in selected_terms for selected_terms in selected_term_sets], float)
        for term in terms
        if term in table
    }

    def compute_correlation(a: Floats, b: Floats) -> float:
        a, b = a[~np.isnan(a + b)], b[~np.isnan(a + b)]
        return float(np.corrcoef(a, b)[0, 1]) if len(a) and np.ptp(a) and np.ptp(b) else 0.0

    threshold = min(MAX_INCLUSION_CORRELATION, -3 / np.sqrt(len(selected_term_sets)))
    pairs = sorted(
        (compute_correlation(inclusion_indicators[a], inclusion_indicators[b]), a, b)
        for a, b in combinations(inclusion_indicators, 2)
    )
    factors = evidence.data.factors
    return [
        (a, b)
        for inclusion_correlation, a, b in pairs
        if inclusion_correlation <= threshold
        and (
            a in factors
            or b in factors
            or abs(compute_correlation(table[a], table[b])) >= MIN_VALUE_CORRELATION
        )
    ][:4]
