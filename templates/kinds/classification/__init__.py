"""The wording and tables of a binary outcome."""

from collections.abc import Mapping

from fitbrief.templates.kinds import KindWording
from fitbrief.templates.numbers import format_fixed, format_percent
from fitbrief.templates.text_tables import TextTable
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.core.records import Estimate
lazy from fitbrief.analyses.kinds.classification.libraries import Libraries
lazy from fitbrief.analyses.sections.description import Description
lazy from fitbrief.analyses.sections.selection import Selection
lazy from fitbrief.analyses.validation.evaluation import Subgroup

HIGH_SPECIFICITY = 0.95  # above it, the false positive rate is printed with a decimal
LIBRARY_SETUP_LABELS = {
    "defaults": "scikit-learn, defaults",
    "no_penalty": "scikit-learn, no penalty",
    "standardised": "scikit-learn, standardised inputs",
    "alike": "scikit-learn, set like statsmodels",
    "statsmodels": "statsmodels",
}


class Wording(KindWording):
    loss, method, prediction, result = "log loss", "logistic regression", "risk", "the risk"
    lead_metric, skill_metric = ("auc", "an", "AUC"), "auc"
    reported_metrics = ("auc", "log_loss", "brier", "accuracy")
    subgroup_metrics, subgroup_interval_count = ("observed_expected", "auc", "sensitivity", "specificity"), 3
    higher_is_better = True
    interval = "confidence interval"
    sections = ("selection", "full", "penalties", "libraries", "scalings")

    null_concordance, high_auc, near_perfect_auc = 0.5, 0.9, 0.97  # AUCs
    small_fold_auc_range, min_visible_auc_difference = 0.02, 0.0005  # differences in AUC
    max_tabulated_levels = 10

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        is_high_specificity = self.view.study.analysis.specificity > HIGH_SPECIFICITY
        return {
            "auc": MetricFormat("AUC", phrase="AUC"),
            "brier": MetricFormat("Brier score", short_name="Brier", phrase="Brier score"),
            "log_loss": MetricFormat("Log loss"),
            "accuracy": MetricFormat("Accuracy", "share"),
            "sensitivity": MetricFormat("Sensitivity", "share"),
            "specificity": MetricFormat("Specificity", "rare" if is_high_specificity else "share"),
        }

    def count_effective_rows(self, metric: str, group: Subgroup) -> int:
        events = group.events or 0
        return {"sensitivity": events, "observed_expected": events, "specificity": group.rows - events}.get(
            metric, group.rows
        )

    def select_headline_metrics(self, metrics: Mapping[str, Estimate]) -> dict[str, Estimate]:
        decisions = self.view.performance.decisions if self.view.performance else None
        threshold_metrics = (
            {"sensitivity": decisions.sensitivity, "specificity": decisions.specificity} if decisions else {}
        )
        return {"auc": metrics["auc"], **threshold_metrics, "brier": metrics["brier"]}

    @property
    def predicted(self) -> tuple[str, str]:
        return f"Risk of {self.view.event}", ""

    def format_false_positive_rate(self, specificity: float) -> str:
        """Format 1 - `specificity` as a percentage."""
        return format_percent(1 - specificity, int(specificity > HIGH_SPECIFICITY))

    def format_counts_per_thousand(
        self, prevalence: float, sensitivity: float, specificity: float
    ) -> list[str]:
        """Format the true positives, events, false positives and non-events per 1,000 rows; [] for fewer than
        10 events.
        """
        event_count = round(1000 * prevalence)
        counts = (
            event_count * sensitivity,
            event_count,
            (1000 - event_count) * (1 - specificity),
            1000 - event_count,
        )
        return list(map(format_fixed, counts)) if event_count >= 10 else []

    def get_group_sizes(self, section: Description) -> list[tuple[str, int]]:
        """Return (heading, row count) for all rows, the non-events and the events."""
        sizes = (section.rows, section.rows - (section.events or 0), section.events or 0)
        return list(zip(("All", *self.view.class_names), sizes, strict=True))

    def make_fold_table(self, section: Selection) -> TextTable:
        """Return each fold's selected term count, training log loss, AIC, BIC and test AUC."""
        return ["Fold", "Terms", "Training log loss", "AIC", "BIC", "AUC on its test rows"], [
            [
                *map(
                    format_fixed,
                    (k, fold.terms, fold.loss, fold.aic, fold.bic),
                    (0, 0, 3, 1, 1),
                    strict=False,
                ),
                self.view.value("auc", fold.score),
            ]
            for k, fold in enumerate(section.folds, 1)
        ]

    def make_library_table(self, section: Libraries) -> TextTable:
        """Return the cross-validated metrics and convergence count of each scikit-learn and statsmodels
        configuration.
        """
        return ["Settings", "AUC", "Log loss", "Accuracy", "Folds converged"], [
            [
                LIBRARY_SETUP_LABELS[name],
                *(format_fixed(setup.metrics[metric], 4) for metric in ("auc", "log_loss")),
                format_percent(setup.metrics["accuracy"], 1),
                f"{setup.converged} of {section.folds}",
            ]
            for name, setup in section.setups.items()
        ]

    def is_penalty_effect_minor(self, section: Libraries) -> bool:
        """Return whether removing scikit-learn's default penalty recovers less than a quarter of the AUC that
        its defaults lose.
        """
        return (
            section.setups["no_penalty"].metrics["auc"] - section.setups["defaults"].metrics["auc"]
            < section.default_gap / 4
        )
