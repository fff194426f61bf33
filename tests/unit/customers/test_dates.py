from datetime import date

import pytest

from project.customers.dates import read_date


@pytest.mark.parametrize(
    "text",
    [
        "2024-09-23",
        "2024/9/23",
        "20240923",
        "23/09/2024",
        "9/23/2024",
        "9/23/24",
        "23.09.2024",
        "23-Sep-24",
        "23 Sept 2024",
        "September 23rd, 2024",
        "Monday, 23 September 2024",
        "2024-09-23T23:30:00-05:00",
        "9/23/2024 1:05 PM",
    ],
)
def test_a_spelling_with_one_reading_is_read(text):
    assert read_date(text) == date(2024, 9, 23)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("03/04/2024", r"ambiguous \(2024-03-04 or 2024-04-03\)"),
        ("24-01-15", "ambiguous"),
        ("45306", "spreadsheet"),
        ("2024-02-30", "not a date"),
        ("2024-13-01", "not a date"),
        ("March 2024", "not a date"),
        ("soon", "not a date"),
    ],
)
def test_nothing_is_guessed(text, reason):
    with pytest.raises(ValueError, match=reason):
        read_date(text)


def test_an_order_settles_day_and_month():
    assert read_date("03/04/2024", "dmy") == date(2024, 4, 3)
    assert read_date("03/04/2024", "mdy") == date(2024, 3, 4)
    assert read_date("2024-03-04", "dmy") == date(2024, 3, 4)
    with pytest.raises(ValueError, match="not a date with the month first"):
        read_date("23/09/2024", "mdy")
