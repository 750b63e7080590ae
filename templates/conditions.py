"""The conditions that templates branch on, so that they hold no thresholds or statistics: `facts` in the templates."""

from collections.abc import Iterable
from dataclasses import dataclass

from fitbrief.templates.labels import MAX_PLOTTED_EFFECTS, MAX_PRINTED_LEVELS
from fitbrief.templates.numbers import is_finite
from fitbrief.templates.tables import MAX_PRINTED_VIF
from fitbrief.templates.text_tables import format_subgroup_name
lazy from fitbrief.analyses.core.records import Estimate, Finding
lazy from fitbrief.analyses.inference.regression_diagnostics import (
    HIGH_VIF,
    RegressionDiagnostics,
    TermDiagnostics,
)
lazy from fitbrief.analyses.sections import selection
lazy from fitbrief.analyses.validation.evaluation import Assessment
lazy from fitbrief.templates.results import Results
lazy from fitbrief.templates.view import View

MIN_GAIN_DIFFERENCE = 0.1
MAX_FIRST_PAGE_CAUTIONS = 5
MAX_HEADLINE_LABEL_LENGTH = 80  # characters in total: two lines on a phone
MAX_COEFFICIENT_CELLS = 450  # printed coefficients, over all linear predictors
MIN_SUBGROUP_SIZE = 10  # subjects that a subgroup's estimate is based on


@dataclass(frozen=True)
class SubgroupRange:
    """The subgroups of `column` with the lowest and the highest `metric`, each as (value, name)."""

    column: str
    metric: str
    low: tuple[float, str]
    high: tuple[float, str]
    is_significant: bool | None  # None if it was not tested
    omits_small_groups: bool


@dataclass(frozen=True)
class ReportConditions:
    """Thresholds and predicates on the results, which select the sentences and layouts of a report."""

    view: View
    results: Results

    penalised_models = ("ridge", "lasso", "elastic_net")
    max_named_inputs = 4  # in the first page's answer
    max_inline_terms, max_table_terms, max_printed_terms, max_card_terms = 8, 45, 150, 12  # coefficients
    max_plotted_effects, max_plotted_paths = MAX_PLOTTED_EFFECTS, 500
    small_sampling_gap = 0.005
    small_incomplete_fraction = 0.05  # of the rows
    min_term_set_frequency = 0.1  # of the bootstrap samples
    max_printed_vif = MAX_PRINTED_VIF

    @property
    def has_curves(self) -> bool:
        """Whether the recommended formula has partial dependence curves to report."""
        shapes = self.results.sections.get("shapes")
        return isinstance(shapes, dict) and bool(shapes["curves"])

    @property
    def has_nonlinear_parts(self) -> bool:
        """Whether the recommended formula bends in some input, as opposed to having only interactions."""
        return any(part.is_nonlinear for feature in self.view.formula.features for part in feature.parts)

    @property
    def can_list_inputs(self) -> bool:
        """Whether the formula's inputs are few and short enough to be listed in the first sentence."""
        labels = [
            self.view.label(column_spec.name) for column_spec in self.view.formula.without_exposure.inputs
        ]
        return len(labels) <= self.max_named_inputs and sum(map(len, labels)) <= MAX_HEADLINE_LABEL_LENGTH

    @property
    def is_external_primary(self) -> bool:
        """Whether page one's first sentence and key figures are those of the external cohort."""
        scores = self.results.model.external
        return bool(
            self.view.has_signal and scores and is_finite(scores[self.view.reported_metrics[0]].value)
        )

    @property
    def is_external_figure_primary(self) -> bool:
        """Whether the first figure is of the external cohort. Early releases stored its scores but no section
        to plot.
        """
        transfer = self.results.sections.get("transfer")
        tests = transfer["tests"] if isinstance(transfer, dict) else None
        return self.is_external_primary and isinstance(tests, dict) and "external" in tests

    @property
    def formula_layout(self) -> str:
        """How the formula is printed: "line", "table" (with a worked example), "packed" (three terms per row)
        or "file".
        """
        formula = self.view.formula
        feature_count = len(formula.features)
        if (
            feature_count > self.max_printed_terms
            or feature_count * len(formula.intercepts) > MAX_COEFFICIENT_CELLS
        ):
            return "file"
        if formula.others or formula.cutpoints:
            return "table"
        return (
            "line"
            if feature_count <= self.max_inline_terms
            else "table"
            if feature_count <= self.max_table_terms
            else "packed"
        )

    @property
    def has_indicators(self) -> bool:
        """Whether the formula has an indicator, which is printed in Iverson brackets."""
        parts = (basis_function for feature in self.view.formula.features for basis_function in feature.parts)
        return any(
            basis_function.levels or basis_function.spike or basis_function.shape in ("over", "upto", "blank")
            for basis_function in parts
        )

    @property
    def has_truncated_levels(self) -> bool:
        """Whether a set of levels in the formula is too long to print in full."""
        formula = self.view.formula
        basis_functions = (basis_function for feature in formula.features for basis_function in feature.parts)
        return any(len(basis_function.levels) > MAX_PRINTED_LEVELS + 1 for basis_function in basis_functions)

    @property
    def is_shrinkage_better(self) -> bool:
        """Whether a penalised model is recommended, and its skill score exceeds forward selection's by
        `MIN_GAIN_DIFFERENCE`.
        """
        forward = self.results.models.get("forward")
        if not forward or forward.tied or self.results.recommended not in self.penalised_models:
            return False
        return forward.gain.value < self.results.model.gain.value - MIN_GAIN_DIFFERENCE

    def select_first_page_cautions(self) -> tuple[list[Finding], int]:
        """Return the cautions for the first page, which include one of every code, and the number omitted."""
        cautions = [finding for finding in self.results.findings if finding.severity == "caution"]
        first_by_code = list({finding.code: finding for finding in reversed(cautions)}.values())
        selected = [*first_by_code, *(finding for finding in cautions if finding not in first_by_code)][
            : max(MAX_FIRST_PAGE_CAUTIONS, len(first_by_code))
        ]
        return [finding for finding in cautions if finding in selected], len(cautions) - len(selected)

    def classify_alternatives(self, best_name: str) -> tuple[list[str], list[str], bool]:
        """Compare the formula models with the model `best_name`.

        Returns
        -------
        tied : list of str
            The other models that are statistically tied with it.
        worse : list of str
            Those that are not.
        has_smaller_tied_model : bool
            Whether a tied model, other than the curved formula, has fewer terms than the recommended one.
        """
        term_counts = {
            name: len(model.terms)
            for name, model in self.results.models.items()
            if model.formula and model.terms
        }
        tied_names = [name for name in term_counts if self.results.models[name].tied]
        has_smaller_tied_model = any(
            term_counts[name] < len(self.results.model.terms) for name in tied_names if name != "curved"
        )
        return (
            [name for name in tied_names if name != best_name],
            [name for name in term_counts if name not in tied_names],
            has_smaller_tied_model,
        )

    def has_excess_terms(self, section: selection.Selection) -> bool:
        """Return whether the stopping criterion keeps more than five terms, and over twice as many as
        cross-validation would.
        """
        return section.size > max(2 * section.cv_size, 5)

    def has_clipped_intervals(self, effect_sizes: Iterable[Estimate]) -> bool:
        """Return whether the interval of any plotted effect in `effect_sizes` extends past the axis limits."""
        axis_min, axis_max = self.view.link.limits
        return any(
            effect_size.low < axis_min or effect_size.high > axis_max
            for effect_size in list(effect_sizes)[:MAX_PLOTTED_EFFECTS]
        )

    def select_failed_checks(self, checks: RegressionDiagnostics) -> list[TermDiagnostics]:
        """Return the nonlinear terms, then those with a VIF above `HIGH_VIF`; [] if there are fewer than
        three, too few for a table.
        """
        failed = [
            term_check
            for term_check in checks.terms
            if term_check.curved or (is_finite(term_check.vif) and term_check.vif > HIGH_VIF)
        ]
        return sorted(failed, key=lambda term_check: not term_check.curved) if len(failed) > 2 else []

    def find_sensitivity_gaps(self, section: Assessment) -> list[SubgroupRange]:
        """Return the range of sensitivity over the subgroups of each formula input, if the extremes' intervals are
        disjoint. `find_subgroup_ranges` omits these, because a calibrated model has them too.
        """
        input_names = {column_spec.name for column_spec in self.view.formula.inputs}
        gaps = []
        for column, groups in section.subgroups.items():
            estimates = {
                format_subgroup_name(group): group.metrics["sensitivity"]
                for group in groups
                if "sensitivity" in group.metrics and (group.events or 0) >= MIN_SUBGROUP_SIZE
            }
            values = [(estimate.value, name) for name, estimate in estimates.items()]
            if (
                column in input_names
                and values
                and estimates[min(values)[1]].high < estimates[max(values)[1]].low
            ):
                gaps.append(SubgroupRange(column, "sensitivity", min(values), max(values), None, False))
        return gaps

    def find_subgroup_ranges(self, section: Assessment) -> list[SubgroupRange]:
        """Return the range over each column's subgroups, of the metrics that are heterogeneous or else of the
        first one.

        Subgroups smaller than `MIN_SUBGROUP_SIZE` are ignored.
        """
        available_metrics = {
            metric for groups in section.subgroups.values() for group in groups for metric in group.metrics
        }
        default_metrics, ranges = (
            [name for name in self.view.wording.subgroup_metrics if name in available_metrics][:1],
            [],
        )
        for column, groups in section.subgroups.items():
            heterogeneous_metrics = (section.uneven or {}).get(column)
            for metric in heterogeneous_metrics or default_metrics:
                scored_groups = [group for group in groups if metric in group.metrics]
                reliable_values = [
                    (group.metrics[metric].value, format_subgroup_name(group))
                    for group in scored_groups
                    if self.view.wording.count_effective_rows(metric, group) >= MIN_SUBGROUP_SIZE
                ]
                if len(reliable_values) > 1:
                    is_significant = None if heterogeneous_metrics is None else bool(heterogeneous_metrics)
                    ranges.append(
                        SubgroupRange(
                            column,
                            metric,
                            min(reliable_values),
                            max(reliable_values),
                            is_significant,
                            len(reliable_values) < len(scored_groups),
                        )
                    )
        return ranges
