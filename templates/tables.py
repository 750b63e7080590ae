"""Builders of the report's tables, each a header and rows of formatted cells: `tables` in the templates."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from fitbrief.templates import numbers
from fitbrief.templates.claims import Claims
from fitbrief.templates.cohort_tables import CohortTableBuilder
from fitbrief.templates.formula_tables import FormulaTableBuilder
from fitbrief.templates.labels import SCALING_NAMES, format_sentence_start
from fitbrief.templates.missing_tables import MissingTableBuilder
from fitbrief.templates.notation import describe_curve, format_contrast
from fitbrief.templates.numbers import DASH, format_fixed, format_p_value
from fitbrief.templates.text_tables import TextTable, drop_columns, format_subgroup_name
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.inference.regression_diagnostics import TermDiagnostics
lazy from fitbrief.analyses.sections import final, scalings, shapes, stability
lazy from fitbrief.analyses.validation.evaluation import Assessment

MIN_PRINTED_GAIN = -3  # a lower skill score is printed as "far worse"
MAX_PRINTED_VIF = 1000


@dataclass(frozen=True)
class TableBuilder(CohortTableBuilder, FormulaTableBuilder):
    """Builds the tables that all outcome kinds share."""

    @property
    def missing(self) -> MissingTableBuilder:
        """The builder of the missing-data tables."""
        return MissingTableBuilder(self.view, self.results.data.rows_training)

    def _format_scores(
        self, names: Sequence[str], scores: Mapping[str, Estimate], interval_count: int = 1
    ) -> list[str]:
        """Format the metrics `names` from `scores`, the first `interval_count` with intervals; a dash for an
        absent one.
        """
        return [
            (self.view.format_with_interval if k < interval_count else self.view.value)(name, scores[name])
            if name in scores
            else DASH
            for k, name in enumerate(names)
        ]

    def make_scaling_table(self, section: scalings.Scalings) -> TextTable:
        """Return the cross-validated metrics under each scaling of the inputs."""
        metric_names = self.view.reported_metrics
        rows = [
            [format_sentence_start(SCALING_NAMES[name]), *self._format_scores(metric_names, scores)]
            for name, scores in section.metrics.items()
        ]
        return ["Inputs", *map(self.view.get_metric_name, metric_names)], rows

    def make_model_table(self, source: str = "metrics") -> TextTable:
        """Return each model's metrics from `source`: "metrics" (cross-validated, with term counts and gains),
        "holdout" or "external".
        """
        view, rows = self.view, []
        for name, model in self.results.models.items():
            gain_estimate, scores = (
                model.gain,
                self._format_scores(view.reported_metrics, getattr(model, source)),
            )
            gain_text = (
                "far worse"
                if gain_estimate.high < MIN_PRINTED_GAIN
                else "{} ({})".format(
                    *numbers.format_gain(gain_estimate.value, gain_estimate.low, gain_estimate.high)
                )
            )
            rows.append(
                [
                    view.get_model_name(name),
                    format_fixed(len(model.terms)),
                    *scores,
                    DASH if name == "baseline" else gain_text,
                ]
            )
        header = [
            "Model",
            "Terms",
            *map(view.get_metric_short_name, view.reported_metrics),
            "Gain over baseline",
        ]
        return drop_columns(dict.fromkeys(("Terms", header[-1]), source != "metrics"), header, rows)

    def make_effect_table(
        self, section: final.Final, bootstrap_effects: Sequence[stability.BootstrapEffect], input_header: str
    ) -> TextTable:
        """Return each effect's contrast, size and p-value, and its bootstrap median and range if
        `bootstrap_effects` is not empty.
        """
        view, rows = self.view, []
        for k, effect in enumerate(section.effects):
            contrast, bootstrap_text = (
                effect.contrast,
                view.format_effect(bootstrap_effects[k].size) if bootstrap_effects else "",
            )
            contrast_text = Claims(view).format_step(contrast)
            rows.append(
                [
                    view.label(contrast.input),
                    contrast_text,
                    view.format_effect(effect.size),
                    format_p_value(effect.p_value),
                    bootstrap_text,
                ]
            )
        p_header = "p" if self.results.recommended == "full" else "p (optimistic)"
        header = [input_header, "Step", view.link.effect_name, p_header, "Bootstrap median (95% range)"]
        return drop_columns(
            {p_header: section.inference == "none", header[-1]: not bootstrap_effects}, header, rows
        )

    def make_shape_table(self, section: shapes.Shapes) -> TextTable:
        """Return a description of each partial dependence curve, with its contrast and effect size."""
        view, rows = self.view, []
        for curve in section.curves:
            contrast = curve.contrast
            description = describe_curve(
                curve, view.formula.get_column_spec(contrast.input).spike, view.link.format_effect_size
            )
            description += f"; depends on {view.format_labels(curve.partners, 1)}" * bool(curve.partners)
            contrast_text = (
                format_contrast(contrast)
                if contrast.levels
                else view.append_unit(format_contrast(contrast), contrast.input)
            )
            name = view.label(contrast.input) + f", for “{curve.level}”" * bool(curve.level)
            rows.append([name, description, contrast_text, view.format_effect(curve.size)])
        shape_header = "Its odds ratio…" if section.curves[0].level else "The prediction…"
        return [format_sentence_start(view.predictor), shape_header, "Step", view.link.effect_name], rows

    def make_subgroup_table(self, section: Assessment) -> TextTable:
        """Return the size and the metrics of each subgroup."""
        view, groups = (
            self.view,
            [(name, group) for name, column_groups in section.subgroups.items() for group in column_groups],
        )
        available_metrics = {metric for _, group in groups for metric in group.metrics}
        names = [name for name in view.wording.subgroup_metrics if name in available_metrics - {"bias"}]
        is_bias_tested = view.wording.subgroup_metrics[0] == "bias"
        format_bias = partial(view.format_with_interval if is_bias_tested else view.value, "mae")
        rows = [
            [
                *(
                    view.label(name),
                    format_subgroup_name(group),
                    format_fixed(group.rows),
                    DASH if group.events is None else format_fixed(group.events),
                ),
                *self._format_scores(names, group.metrics, view.wording.subgroup_interval_count),
                format_bias(group.metrics["bias"]) if "bias" in group.metrics else DASH,
            ]
            for name, group in groups
        ]
        header = ["Column", "Subgroup", "Rows", "Events", *map(view.get_metric_name, names), "Bias"]
        return drop_columns(
            {
                "Events": all(group.events is None for _, group in groups),
                "Bias": "bias" not in available_metrics,
            },
            header,
            rows,
        )

    def make_term_set_table(self, section: stability.Stability) -> TextTable:
        """Return the term sets selected most often in bootstrap samples, as differences from the selector's
        final set.
        """

        def format_set_difference(terms: list[str], other_terms: list[str]) -> str:
            return self.view.format_labels(term for term in terms if term not in other_terms) or DASH

        final_terms = self.results.models[section.selector or ""].terms
        return ["Adds", "Omits", "Terms", "Share of samples"], [
            [
                format_set_difference(terms, final_terms),
                format_set_difference(final_terms, terms),
                format_fixed(len(terms)),
                numbers.format_percent(frequency),
            ]
            for terms, frequency in section.commonest
        ]

    def make_diagnostics_table(self, term_checks: Iterable[TermDiagnostics]) -> TextTable:
        """Return each term's variance inflation factor and spline test of nonlinearity."""
        return ["Term", "Variance inflation", "p for a spline", "Curved"], [
            [
                self.view.label(term_check.term),
                format_fixed(term_check.vif, 1)
                if term_check.vif < MAX_PRINTED_VIF
                else f">{MAX_PRINTED_VIF:,}",
                format_p_value(term_check.curve_p),
                "Yes" if term_check.curved else "No",
            ]
            for term_check in term_checks
        ]
