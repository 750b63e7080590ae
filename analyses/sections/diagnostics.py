"""Checks of the recommended model: its residuals, its terms, and the size of the sample."""

from collections.abc import Iterator

import numpy as np

from fitbrief.analyses.core.records import (
    Finding,
    Points,
    Real,
    Record,
    Result,
    caution,
    count_distinct,
    note,
)
from fitbrief.analyses.core.weighted import compute_weighted_variance
from fitbrief.analyses.design.knots import choose_knots
from fitbrief.analyses.inference import sample_size
from fitbrief.analyses.inference.regression_diagnostics import (
    HIGH_VIF,
    RegressionDiagnostics,
    compute_diagnostics,
)
from fitbrief.analyses.validation.evidence import Evidence
from fitbrief.analyses.validation.prediction_set import PredictionSet
from fitbrief.data.table import Table

MAX_CHECKED_COLUMNS = 60
MAX_OLS_TERMS, MAX_OLS_COLUMNS = 30, 300
SMALL_SAMPLE_SUBJECTS = 50
MIN_SAMPLE_SIZE_RATIO = 0.9  # of the required sample size, which depends on an estimated R²
SEVERE_SAMPLE_SIZE_RATIO = 0.5  # of the size required against overfitting; below it, a caution


class SampleSize(Record):
    parameters: int
    subjects: int
    r2: Real
    assumed: bool
    needed: dict[str, int]
    effective: int | None = None  # effective sample size, if rows are clustered

    @property
    def available(self) -> int:
        """The effective sample size if there is one, and otherwise the subject count."""
        return self.effective or self.subjects


class Diagnostics(Result):
    residuals: Points | None  # cross-validated; relative for a dose, and in bins for classification
    checks: RegressionDiagnostics | None
    sample_size: SampleSize


def analyse_diagnostics(evidence: Evidence) -> Diagnostics:
    """Return the recommended model's residuals, regression diagnostics and sample size assessment."""
    size = _compute_sample_size(evidence)
    findings = [*_check_sample_size(size), *evidence.evaluator.get_findings("diagnostics", evidence)]
    formula = evidence.formula.without_exposure
    column_count = len(formula.features)
    # Each numeric term costs a refit, which for least squares is cheap even beside a factor of many levels.
    is_refit_cheap = (
        evidence.fitter.likelihood_class.is_least_squares and len(evidence.formula.terms) <= MAX_OLS_TERMS
    )
    max_columns = min(MAX_OLS_COLUMNS if is_refit_cheap else MAX_CHECKED_COLUMNS, evidence.data.row_count / 2)
    # The checks refit unpenalised linear terms, so they do not apply to the curved formula or a score.
    max_columns = (
        0 if formula.points or evidence.formula_models[evidence.recommended].searches_shapes else max_columns
    )
    checks = (
        compute_diagnostics(formula, evidence.data, evidence.fitter.make_likelihood)
        if 0 < column_count <= max_columns
        else None
    )
    if checks:
        if nonlinear_terms := [check.term for check in checks.terms if check.curved]:
            findings.append(_make_nonlinear_finding(nonlinear_terms, evidence.data.table))
        if collinear_terms := [check.term for check in checks.terms if check.vif > HIGH_VIF]:
            findings.append(note("collinear", exact=False, terms=list(collinear_terms)))
        if checks.influential:
            findings.append(caution("influential", rows=checks.influential))
    residuals = evidence.evaluator.compute_residual_points(evidence.scored) if evidence.has_signal else None
    return Diagnostics(findings=tuple(findings), residuals=residuals, checks=checks, sample_size=size)


def _make_nonlinear_finding(terms: list[str], table: Table) -> Finding:
    """Return the "nonlinear" note. `discrete` is whether the first of `terms` has too few values for a spline."""
    x = table[terms[0]]
    return note("nonlinear", terms=[*terms], discrete=not choose_knots(x[~np.isnan(x)]))


def _check_sample_size(size: SampleSize) -> Iterator[Finding]:
    """Yield a "small_sample" finding if the available size is under `MIN_SAMPLE_SIZE_RATIO` of that required."""
    overfitting_minimum = max(size.needed["shrinkage"], size.needed["optimism"])
    overfits = size.available < MIN_SAMPLE_SIZE_RATIO * overfitting_minimum
    required_size = overfitting_minimum if overfits else max(size.needed.values())
    if size.available < MIN_SAMPLE_SIZE_RATIO * required_size:
        make_finding = (
            caution
            if size.available < max(SEVERE_SAMPLE_SIZE_RATIO * overfitting_minimum, SMALL_SAMPLE_SUBJECTS)
            else note
        )
        yield make_finding(
            "small_sample",
            subjects=size.subjects,
            needed=required_size,
            parameters=size.parameters,
            overfits=overfits,
            effective=size.effective,
            aim=max(size.needed, key=lambda criterion: size.needed[criterion]),
        )


def _compute_sample_size(evidence: Evidence) -> SampleSize:
    """Return the available and effective sample sizes, and the size that each of the kind's criteria requires."""
    data = evidence.data
    parameter_count = max(
        data.parameter_count
        if evidence.training_set.screened_column_count
        else len(evidence.training_set.design_spec.features),
        1,
    )
    r2, required_sizes = evidence.evaluator.compute_required_sample_sizes(evidence, parameter_count)
    subject_count = evidence.data.subject_count
    effective_size = (
        sample_size.compute_effective_sample_size(data.null_residuals[0], data.groups, data.frequencies)
        # Start-stop intervals add nothing to the subject count, which the survival criteria are stated in.
        if data.has_clusters and not evidence.settings.target.subject
        else None
    )
    if data.survey:
        subject_count = count_distinct(data.person_indices)
        residuals = data.null_residuals[0]
        variance = compute_weighted_variance(residuals, data.sample_weight)
        mean_variance = (
            PredictionSet.from_dataset(data, residuals[None]).compute_standard_error(residuals) ** 2
        )
        # The size of a simple random sample that gives as precise a mean outcome, and at most the row count.
        effective_size = round(variance / max(mean_variance, variance / len(data)))
    return SampleSize(
        parameters=parameter_count,
        subjects=subject_count,
        r2=r2,
        assumed=not evidence.has_signal,
        needed=required_sizes,
        effective=effective_size,
    )
