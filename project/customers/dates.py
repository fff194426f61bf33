"""Reads a date in the spellings that people use, and never guesses between two readings."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import Literal, get_args

DateOrder = Literal["dmy", "mdy"]

_TIME = re.compile(
    r"(T|,? (at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?(Z|UTC|GMT)? ?([+-]\d\d(:?\d\d)?)?$",
    re.IGNORECASE,
)
_FILLER = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)( of)?\b")
_PARTS = re.compile(r"\d+|[^\d\s,./\-\u2010-\u2015年月日]+")
_MONTH_NAMES = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)
}
# The orders that each shape may have. Y is four digits, n is one or two, and M is a month's name.
_ORDERS = {
    **dict.fromkeys(("Ynn", "YMn"), ("ymd",)),
    **dict.fromkeys(("nMY", "nMn"), ("dmy",)),
    **dict.fromkeys(("MnY", "Mnn"), ("mdy",)),
    **dict.fromkeys(("nnY", "nnn"), ("dmy", "mdy")),
}
_FIRST = {"dmy": "day", "mdy": "month"}
# The key of a reading that holds whatever the order of day and month is.
_ANY_ORDER = "any"


def read_date(text: str, order: DateOrder | None = None) -> date:
    """Raise `ValueError` with the reason, worded to follow the value. A time of day is dropped."""
    readings = _readings(text)
    if day := readings.get(_ANY_ORDER) or readings.get(order or ""):
        return day
    if not readings:
        if re.fullmatch(r"\d{5}([.,]\d+)?", text):
            raise ValueError("is a spreadsheet's day number: format the column as dates")
        raise ValueError("is not a date: write it as YYYY-MM-DD")
    if order:
        raise ValueError(f"is not a date with the {_FIRST[order]} first: write it as YYYY-MM-DD")
    days = sorted(set(readings.values()))
    if len(days) > 1:
        raise ValueError(
            f"is ambiguous ({' or '.join(map(str, days))}): write it as YYYY-MM-DD, "
            "or give the file's order with --date-order or the upload form's Date order"
        )
    return days[0]


def is_ambiguous(text: str) -> bool:
    """Whether the text can be read as more than one day."""
    return len(set(_readings(text).values())) > 1


def order_of(texts: Iterable[str]) -> DateOrder | None:
    """The order that these dates prove, or `None` if none proves one, or if they disagree."""
    proven: set[str] = set()
    for text in texts:
        if len(readings := _readings(text)) == 1:
            proven.update(readings)
    orders = [order for order in get_args(DateOrder) if order in proven]
    return orders[0] if len(orders) == 1 else None


def _readings(text: str) -> dict[str, date]:
    """The day that the text gives in each order in which it is a date."""
    return _readings_of_day(_TIME.sub("", text) if ":" in text else text)


@lru_cache(maxsize=16384)
def _readings_of_day(text: str) -> dict[str, date]:
    if re.fullmatch(r"\d{8}", text):
        text = f"{text[:4]}-{text[4:6]}-{text[6:]}"
    parts = _PARTS.findall(_FILLER.sub("", text.lower()))
    orders = _ORDERS.get("".join(map(_shape, parts)), ())
    if re.fullmatch(r"\d\d-\d\d-\d\d", text):
        orders = (*orders, "ymd")
    readings = {}
    for order in orders:
        with suppress(ValueError):
            day = _day(*[parts[order.index(letter)] for letter in "ymd"])
            readings[order if len(orders) > 1 else _ANY_ORDER] = day
    return readings


def _shape(part: str) -> str:
    if part.isdecimal():
        return {1: "n", 2: "n", 4: "Y"}.get(len(part), "?")
    return "M" if part in _MONTHS else "?"


def _day(year: str, month: str, day: str) -> date:
    if len(year) == 1:
        raise ValueError(year)
    # Two digits are a year from 1969 to 2068, as in POSIX.
    number = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100
    return date(number, _MONTHS.get(month) or int(month), int(day))
