import math

import pytest

from fitbrief.data.read import ReadOptions, read_table


@pytest.fixture
def read_content(tmp_path):
    """Return a function that saves text or bytes as a file and reads it with the given options."""

    def write_and_read(content, name="table.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, ReadOptions(**options))

    return write_and_read


@pytest.fixture(scope="session")
def to_value_lists():
    """Return a function that converts a table to a dict of lists, with level names, and None where missing."""

    def convert_table(table):
        return {
            column.name: [
                None if math.isnan(value) else column.levels[int(value)] if column.levels else value
                for value in values
            ]
            for column, values in zip(table.columns, table.values.T.tolist(), strict=True)
        }

    return convert_table


@pytest.fixture(scope="session")
def count_conversions():
    """A function that returns the total count of each conversion code in a table's log."""
    return lambda table: {
        entry.code: sum(
            other_entry.count for other_entry in table.conversions if other_entry.code == entry.code
        )
        for entry in table.conversions
    }
