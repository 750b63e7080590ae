"""The log of a reader's conversions, whose length is bounded for any number of columns."""

from fitbrief.data.table import Conversion, ConversionCode

MAX_ITEMISED_COLUMNS = 50
MAX_EXAMPLE_LENGTH = 80


class ConversionLog:
    """Holds one entry per code and column, or one per code past `MAX_ITEMISED_COLUMNS` columns."""

    def __init__(self) -> None:
        self._conversions: dict[ConversionCode, list[Conversion]] = {}
        self._totals: dict[ConversionCode, int] = {}
        self._aggregated_codes: set[ConversionCode] = set()

    def add(self, code: ConversionCode, count: int, column: str = "", example: str = "") -> None:
        """Record `count` conversions of type `code` in `column`. A count of zero is ignored."""
        if not count:
            return
        self._totals[code] = self._totals.get(code, 0) + int(count)
        conversions = self._conversions.setdefault(code, [])
        if len(conversions) <= MAX_ITEMISED_COLUMNS:
            conversions.append(Conversion(code, int(count), column, truncate_text(example)))

    def add_total(self, code: ConversionCode, count: int, example: str) -> None:
        """Record conversions that belong to no known column. All entries for `code` are then aggregated."""
        self.add(code, count, example=example)
        if count:
            self._aggregated_codes.add(code)

    def get_entries(self) -> tuple[Conversion, ...]:
        """Return the conversions, grouped by code in order of first occurrence."""
        entries = []
        for code, conversions in self._conversions.items():
            is_aggregated = code in self._aggregated_codes or len(conversions) > MAX_ITEMISED_COLUMNS
            entries += (
                [Conversion(code, self._totals[code], "", conversions[0].example)]
                if is_aggregated
                else conversions
            )
        return tuple(entries)


def truncate_text(text: str) -> str:
    """Return `text` truncated to `MAX_EXAMPLE_LENGTH` characters, with an ellipsis."""
    return text if len(text) <= MAX_EXAMPLE_LENGTH else text[: MAX_EXAMPLE_LENGTH - 1] + "…"
