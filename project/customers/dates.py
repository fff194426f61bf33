"""Reads a date in the spellings that people use, and never guesses between two readings."""

import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_TIME = re.compile(
    r"(T|,? (at )?)\d\d?:\d\d(:\d\d([.,]\d+)?)? ?([AP]M)? ?(Z|UTC|GMT)? ?([+-]\d\d(:?\d\d)?)?$",
    re.IGNORECASE,
)
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", re.IGNORECASE)
_ORDINAL = re.compile(r"(?<=\d)(st|nd|rd|th)( of)?\b|(?<=sep)t\b", re.IGNORECASE)
_SEPARATORS = re.compile(r"[\s,./\-\u2010-\u2015年月日]+")

_PLAIN = (
    "%Y %m %d",
    *(
        spelling.replace("%b", month)
        for spelling in ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%d%b%Y")
        for month in ("%b", "%B")
    ),
)
_ORDERED = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}


@lru_cache(maxsize=4096)
def read_date(text: str, order: DateOrder | None = None) -> date:
    """Raise `ValueError` with the reason, worded to follow the value. A time of day is dropped."""
    day = _TIME.sub("", text)
    if re.fullmatch(r"\d{4}-\d\d-\d\d|\d{8}", day):
        with suppress(ValueError):
            return date.fromisoformat(day)
    if re.fullmatch(r"\d{5}([.,]\d+)?", day):
        raise ValueError("is a spreadsheet's day number: format the column as dates")
    spellings = [*_PLAIN, *(_ORDERED[order] if order else _ORDERED["dmy"] + _ORDERED["mdy"])]
    if not order and re.fullmatch(r"\d\d-\d\d-\d\d", day):
        spellings.append("%y %m %d")
    words = _SEPARATORS.sub(" ", _ORDINAL.sub("", _WEEKDAY.sub("", day))).strip()
    readings = set()
    for spelling in spellings:
        with suppress(ValueError):
            readings.add(datetime.strptime(words, spelling).date())
    if not readings:
        raise ValueError("is not a date: write it as YYYY-MM-DD")
    if len(readings) > 1:
        raise ValueError(
            f"is ambiguous ({' or '.join(map(str, sorted(readings)))}): "
            "write it as YYYY-MM-DD, or pass --date-order"
        )
    return readings.pop()
