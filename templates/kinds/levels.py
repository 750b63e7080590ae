"""The wording that ordinal and multiclass outcomes share."""

from collections.abc import Sequence

from fitbrief.templates.kinds import KindWording
from fitbrief.templates.text_tables import TextTable, split_table
from fitbrief.templates.wording import MetricFormat
lazy from fitbrief.analyses.kinds.categorical_base import LevelContrast
lazy from fitbrief.analyses.sections.description import Description

MAX_LEVELS_WITH_QUARTILES = 3  # with more outcome levels, the table of characteristics has only medians
MAX_COMPACT_COLUMNS = 9  # per table of medians
MAX_ANNOTATED_COLUMNS = 14  # of a heat map whose cells are annotated with numbers
MAX_PLOTTED_LEVELS = 12  # in the calibration plot


def select_plotted_levels(binary_splits: Sequence[LevelContrast]) -> list[LevelContrast]:
    """Return up to `MAX_PLOTTED_LEVELS` of the `binary_splits` with a calibration: the most balanced, in
    their original order.
    """
    calibrated_splits = [split for split in binary_splits if split.calibration]
    selected_levels = {
        split.level
        for split in sorted(calibrated_splits, key=lambda split: abs(split.proportion - 0.5))[
            :MAX_PLOTTED_LEVELS
        ]
    }
    return [split for split in calibrated_splits if split.level in selected_levels]


class CategoricalWording(KindWording):
    shared_templates = ("kinds/levels.html.j2",)
    higher_is_better = True
    separation_remedy = "a weak ridge penalty"
    prediction = "probabilities"
    level: str  # "grade" or "class"
    select_plotted_levels = staticmethod(select_plotted_levels)

    @property
    def metrics(self) -> dict[str, MetricFormat]:
        return {
            "accuracy": MetricFormat("Accuracy", "share"),
            "auc": MetricFormat("AUC", phrase="AUC"),
            "log_loss": MetricFormat("Log loss"),
        }

    @property
    def has_many_levels(self) -> bool:
        return len(self.view.target.levels) > MAX_LEVELS_WITH_QUARTILES

    @property
    def predicted(self) -> tuple[str, str]:
        return f"Likeliest {self.view.outcome}", ""

    def get_level_weights(self, counts: Sequence[int]) -> list[float]:
        """Return the relative size of each outcome level: its population share in a survey, else its row count."""
        return list(self.view.population_proportions or counts)

    def find_modal_level(self, counts: Sequence[int]) -> tuple[str, float]:
        """Return the commonest outcome level, given each level's row count in `counts`, and its proportion."""
        weights = self.get_level_weights(counts)
        return self.view.target.levels[weights.index(max(weights))], max(weights) / sum(weights)

    def split_characteristics_table(self, table: TextTable) -> list[TextTable]:
        """Split `table` into tables of at most `MAX_COMPACT_COLUMNS` data columns."""
        return split_table(table, 1, MAX_COMPACT_COLUMNS)

    def get_group_sizes(self, section: Description, counts: Sequence[int]) -> list[tuple[str, int]]:
        """Return (heading, row count) for all rows and for each outcome level."""
        return [("All", section.rows), *zip(self.view.target.levels, counts, strict=True)]
