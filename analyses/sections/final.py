"""The recommended model's printed precision, standard errors, worked example and effects."""

from collections.abc import Iterator
from copy import replace
from typing import Literal

import numpy as np

from fitbrief.analyses.core.disclosure import has_min_subjects
from fitbrief.analyses.core.records import Finding, Real, Result, caution, note
from fitbrief.analyses.core.weighted import compute_weighted_mean, select_weights
from fitbrief.analyses.design.design_spec import NOT_RECORDED
from fitbrief.analyses.inference.association import find_associated_columns
from fitbrief.analyses.inference.coefficient_inference import CovarianceMethod, Effect
from fitbrief.analyses.model.coefficient_rounding import Example, find_significant_digits, make_worked_example
from fitbrief.analyses.model.effects import make_input_contrasts
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.data.levels import UNKNOWN_LEVEL_PATTERN

MAX_MISSINGNESS_TESTS = 30
HIGH_MISSING_FRACTION = 0.25  # of a term's values


class Final(Result):
    digits: int
    inference: CovarianceMethod | Literal["none"]
    errors: list[Real]  # of the intercept, then of each coefficient
    effects: list[Effect]  # of the most important inputs first
    all_levels: bool = True  # of those inputs have their effect listed
    example: Example
    other_errors: tuple[list[Real], ...] = ()  # as `errors`, for each further class
    example_sums: tuple[Real, ...] = ()  # where there are several
    example_probabilities: tuple[Real, ...] = ()  # of each level
    imputations: int = 0  # that the coefficients and errors are pooled from


def analyse_final_model(evidence: Evidence) -> Final | None:
    """Return the recommended formula's precision, standard errors, effects and worked example, or None
    without a signal.
    """
    if not evidence.has_signal:
        return None
    formula, model = evidence.formula, evidence.formula_models[evidence.recommended]
    covariance = None if model.is_shrunk else evidence.coefficient_covariance
    X = formula.encode(evidence.data.table, evidence.data.sample_indices)
    digits = max(
        find_significant_digits(formula.select_linear_predictor(k), X) for k in range(len(formula.intercepts))
    )
    levels = evidence.settings.target.levels[1:] if formula.link_function.has_predictor_per_level else ()
    class_covariances = [
        covariance and covariance.select_linear_predictor(k, len(levels)) for k in range(len(levels))
    ] or [covariance]
    standard_errors = [
        np.sqrt(np.diag(class_covariance.covariance))
        for class_covariance in class_covariances
        if class_covariance
    ]
    for class_errors in standard_errors[: not evidence.fitter.likelihood_class.has_intercept]:
        class_errors[0] = np.nan
    example = make_worked_example(rounded_formula := formula.round_parameters(digits))
    numeric_values = {name: [value] for name, value in example.values.items() if not isinstance(value, str)}
    linear_predictor = rounded_formula.compute_linear_predictors(
        rounded_formula.encode(rounded_formula.make_reference_table(1, numeric_values))
    )
    predicted = rounded_formula.link_function.predict_response(linear_predictor)
    listed_inputs = [
        formula.get_column_spec(name) for name in {contrast.input for contrast in evidence.contrasts}
    ]
    return Final(
        findings=(
            *evidence.evaluator.get_findings("final", evidence),
            *_report_spikes(evidence),
            *_report_missingness(evidence),
        ),
        all_levels=sum(len(make_input_contrasts(formula, column_spec)) for column_spec in listed_inputs)
        == len(evidence.contrasts),
        digits=digits,
        inference=covariance.method if covariance else "none",
        errors=[
            *standard_errors[0].tolist(),
            *[np.nan] * (len(formula.features) - len(formula.without_exposure.features)),
        ]
        if covariance
        and not formula.current_coefficients  # the covariance is of those, and not of a landmark model's
        else [],
        other_errors=tuple(class_errors.tolist() for class_errors in standard_errors[1:]),
        # A curved formula's are averaged over the rows, as in its figures and its table of shapes.
        effects=evidence.effects.marginal if model.searches_shapes else evidence.effects.conditional,
        imputations=covariance.between_imputation.imputations
        if covariance and covariance.between_imputation
        else 0,
        example=replace(
            example, prediction=float(rounded_formula.link_function.to_scalar_prediction(predicted)[0])
        ),
        example_sums=tuple(linear_predictor[0].tolist()) if formula.others else (),
        example_probabilities=tuple(predicted[0].tolist()) if predicted.ndim > 1 else (),
    )


def _report_spikes(evidence: Evidence) -> Iterator[Finding]:
    """Yield a caution that lists the formula's inputs with a point mass, if there are any."""
    spike_values = {
        column_spec.name: column_spec.spike
        for column_spec in evidence.formula.inputs
        if column_spec.spike is not None
    }
    if names := [name for name in evidence.ranked_terms if name in spike_values]:
        row_count = evidence.data.count_rows(evidence.data.table[names[0]] == spike_values[names[0]])
        yield caution(
            "spike", column=names[0], rows=row_count, spikes={name: spike_values[name] for name in names}
        )


def _report_missingness(evidence: Evidence) -> Iterator[Finding]:
    """Yield findings for inputs that are heavily imputed, and for missingness that is associated with the outcome."""
    formula, table = evidence.formula, evidence.data.table
    missing_fractions = {
        name: evidence.data.count_rows(missing_mask) / evidence.data.row_count
        for name, missing_mask in formula.find_missing_values(table).items()
    }
    if names := sorted(
        (name for name in missing_fractions if missing_fractions[name] > HIGH_MISSING_FRACTION),
        key=lambda name: -missing_fractions[name],
    ):
        yield caution("much_missing", terms=list(names), share=missing_fractions[names[0]])
    yield from _report_informative_missingness(evidence, list(missing_fractions))


def _report_informative_missingness(evidence: Evidence, imputed_names: list[str]) -> Iterator[Finding]:
    """Yield a finding for one input whose blanks, or level such as "unknown", are associated with the outcome.

    It is a caution if the formula has a level for them in its leading term.
    """
    data, table, inputs = evidence.data, evidence.data.table, evidence.formula.inputs
    missing_level_factors = [
        column_spec.name for column_spec in inputs if column_spec.commonest == NOT_RECORDED
    ]
    unknown_levels = {
        column_spec.name: level
        for column_spec in inputs
        for level in filter(UNKNOWN_LEVEL_PATTERN.fullmatch, column_spec.levels)
        if level in table.get_column(column_spec.name).levels
    }
    # Keyed by column and level, which is None for blanks.
    masks: dict[tuple[str, str | None], np.ndarray] = {
        (name, None): np.isnan(table[name]) for name in (*missing_level_factors, *imputed_names)
    }
    masks |= {
        (name, level): table[name] == table.get_column(name).levels.index(level)
        for name, level in unknown_levels.items()
    }
    keys = [key for key, mask in masks.items() if has_min_subjects(data.person_indices[mask])]
    if not (keys := keys[:MAX_MISSINGNESS_TESTS]):
        return
    sample = data.select_copies(row_indices := data.representative_indices)
    associated_indices = find_associated_columns(
        np.column_stack([masks[key][row_indices] for key in keys]).astype(float),
        sample.null_residuals[0],
        np.unique_inverse(sample.groups)[1],
        len(keys),
        sample.sample_weight,
    )
    if not (associated_keys := [keys[j] for j in associated_indices]):
        return
    leading_keys = [
        (name, level)
        for name, level in associated_keys
        if name == evidence.ranked_terms[0] and (level or name in missing_level_factors)
    ]
    name, level = key = (leading_keys or associated_keys)[0]
    y = evidence.encoder.to_scalar_outcome(data.y)
    missing_mean, known_mean = (
        compute_weighted_mean(y[mask], select_weights(data.sample_weight, mask))
        for mask in (masks[key], ~masks[key])
    )
    yield (caution if leading_keys else note)(
        "telling_blanks", column=name, level=level, blank=missing_mean, known=known_mean
    )
