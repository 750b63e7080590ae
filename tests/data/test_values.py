import pytest

from fitbrief.data.errors import InputError
from fitbrief.data.levels import sort_levels


@pytest.fixture
def read_column(read_content):
    """Return a function that reads the given cells as column x of a table."""

    def read_cells_as_column(values, **options):
        return read_content("n\tx\n" + "".join(f"{i}\t{v}\n" for i, v in enumerate(values)), **options)

    return read_cells_as_column


@pytest.mark.parametrize(
    ("cell_text", "values", "code"),
    [
        (["1,5", "-2,25", "3"], [1.5, -2.25, 3], "decimal_comma"),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7], "thousands_separator"),
        (["1,234.5", "2,000", "1,23,456"], [1234.5, 2000, 123456], "thousands_separator"),
        (["1 234", "2\xa0000", "1'000.5"], [1234, 2000, 1000.5], "thousands_separator"),
        (["12%", "7.5 %"], [12, 7.5], "percent"),
        (["$1,200.50", "($4)", "-$3"], [1200.5, -4, -3], "unit_removed"),
        (["１２．５％", "－３％"], [12.5, -3], "percent"),
        (["70 kg", "8.5kg"], [70, 8.5], "unit_removed"),
        (["−1.5", "+2", ".5", "1E-9", "1e12", "3-"], [-1.5, 2, 0.5, 1e-9, 1e12, -3], None),
        (["1", "NA", "n/a", ".", "#DIV/0!", "None", "", "2"], [1, *[None] * 6, 2], "missing_text"),
    ],
)
def test_numbers_are_read_as_people_write_them(
    read_column, to_value_lists, count_conversions, cell_text, values, code
):
    table = read_column(cell_text)
    assert to_value_lists(table)["x"] == values
    assert code in count_conversions(table) if code else not table.conversions


@pytest.mark.parametrize(("cell_text", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_an_ambiguous_mark_is_refused_until_the_flag_settles_it(read_column, cell_text, point, comma):
    with pytest.raises(InputError, match=f'"{cell_text}" in column "x".*--decimal'):
        read_column([cell_text, "950"])
    assert read_column([cell_text, "950"], decimal=".")["x"][0] == point
    assert read_column([cell_text, "950"], decimal=",")["x"][0] == comma


def test_another_column_settles_the_mark_unless_the_file_uses_both(read_content):
    assert read_content("a;b\n1.234;2,5\n2.345;3\n")["a"].tolist() == [1234, 2345]
    with pytest.raises(InputError, match="--decimal"):
        read_content("a;b;c;d\n1.234;2,5;1,5;0.5\n2.345;3,5;2,5;1.5\n")


@pytest.mark.parametrize("cell_text", [["1 kg", "2 lb"], ["45%", "0.3", "60%"]])
def test_mixed_units_are_refused(read_column, cell_text):
    with pytest.raises(InputError, match="mixes the units"):
        read_column(cell_text)


def test_values_at_a_limit_hold_the_limit_and_are_marked(read_column):
    table = read_column(["*0.25", "<0.25", "≤ 0.5", "3.5", ">1000", "**900"])
    assert table["x"].tolist() == [0.25, 0.25, 0.5, 3.5, 1000, 900]
    assert table.limits["x"].tolist() == [-1, -1, -1, 0, 1, 1]


@pytest.mark.parametrize("invalid_text", ["haemolysed", "inf", "1e999", "<LOD", "2-5"])
def test_one_stray_word_is_marked_and_leaves_a_number_column(read_column, to_value_lists, invalid_text):
    table = read_column([*range(30), invalid_text, 1.5])
    assert to_value_lists(table)["x"] == [*range(30), None, 1.5]
    assert table.unreadable["x"].nonzero()[0].tolist() == [30]


@pytest.mark.parametrize(
    "levels",
    [
        ("<2", "2-5", "5-10", "10-15", ">20"),
        ("<50", ">=50"),
        ("0", "1", "2", ">2"),
        ("1", "2", "3", "4+"),
        ("1", "2", "3", "3a"),
        ("site 2", "site 10"),
        ("None", "Light", "Heavy"),
        ("+", "-"),
        ("AA", "Aa", "aa"),
        ("007", "A1", "B2", "C3"),
        ("12345678901234567890", "12345678901234567891"),
    ],
)
def test_labels_stay_labels_in_their_natural_order(read_column, to_value_lists, levels):
    cell_text = list(levels[::-1]) * 5
    table = read_column(cell_text)
    assert to_value_lists(table)["x"] == cell_text
    assert table.get_column("x").levels == levels


def test_stray_case_and_spaces_merge_to_the_commonest_spelling(
    read_column, to_value_lists, count_conversions
):
    table = read_column(["female ", "Female", "Female", "FEMALE", "m", "M", "M"])
    assert to_value_lists(table)["x"] == ["Female"] * 4 + ["M"] * 3
    assert count_conversions(table) == {"levels_merged": 3}


def test_na_is_missing_unless_kept(read_column, to_value_lists):
    assert to_value_lists(read_column(["EU", "NA"]))["x"] == ["EU", None]
    assert to_value_lists(read_column(["EU", "NA"], keep_text=("NA",)))["x"] == ["EU", "NA"]


def test_extra_missing_codes_match_however_they_are_spelled(read_column, to_value_lists, count_conversions):
    table = read_column(["-999", "-999.0", "Refused", "4"], missing_text=("-999", "refused"))
    assert to_value_lists(table)["x"] == [None, None, None, 4]
    assert count_conversions(table) == {"missing_text": 3}


def test_numbers_forced_to_labels_have_one_spelling_and_numeric_order(read_column):
    table = read_column(["10", "2.0", "2", "1.5", "-1"], categorical=(" X", "absent"))
    assert table.get_column("x").levels == ("-1", "1.5", "2", "10")
    assert table["x"].tolist() == [3, 2, 2, 1, 0]


def test_words_forced_to_numbers_are_unreadable(read_column, to_value_lists):
    table = read_column(["a", "b", "<3", "NA"], numeric=("x",))
    assert to_value_lists(table)["x"] == [None, None, 3, None]
    assert table.unreadable["x"].tolist() == [True, True, False, False]


@pytest.mark.parametrize(
    "date_template", ["2024-01-{}", "{}/01/2024", "{}.01.24", "{} Jan 2024", "2024-01-{}T10:00:00Z"]
)
def test_dates_are_recognised(read_column, date_template):
    assert read_column([date_template.format(day) for day in range(10, 20)]).get_column("x").kind == "date"


def test_months_and_weekdays_are_in_calendar_order():
    assert sort_levels({"April", "August", "February", "May"}) == ("February", "April", "May", "August")
    assert sort_levels({"Fri", "Mon", "Sat", "Wed"}) == ("Mon", "Wed", "Fri", "Sat")
