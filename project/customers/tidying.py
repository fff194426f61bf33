"""Brings a row's values into their usual form. What cannot be read is left for the rules."""

import re
import unicodedata

from .dates import DateOrder, read_date
from .names import capitalise
from .phones import read_phone
from .records import Row

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
# How spreadsheets are told that digits are text: ="007" and '007.
_MARKED_AS_TEXT = re.compile(r"""="(.*)"|'([\d+].*)""")
_WITH_DECIMALS = re.compile(r"(\d+)[.,]00?")
_NO_VALUE = {"-", "\u2013", "\u2014", "n/a", "#n/a", "null", "none", "nan", "\\n"}


def tidy(row: Row, date_order: DateOrder | None = None) -> Row:
    """Never fails, and changes nothing in a row that is tidy already."""
    return Row(
        row.place,
        _whole(trim(row.id)),
        capitalise(trim(row.name)),
        trim(row.email).lower(),
        _digits(_whole(_optional(row.phone))),
        iso_date(trim(row.signup_date), date_order),
        _optional(row.country).upper(),
        row.surplus,
    )


def trim(text: str) -> str:
    """The text without spare spaces, invisible characters or a spreadsheet's marks."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    text = " ".join(text.split())
    if text[:1] in "='" and (marked := _MARKED_AS_TEXT.fullmatch(text)):
        return (marked[1] or marked[2] or "").strip()
    return text


def iso_date(text: str, order: DateOrder | None) -> str:
    """The date as YYYY-MM-DD, or the text as it is if that is no single date."""
    try:
        return read_date(text, order).isoformat()
    except ValueError:
        return text


def _optional(text: str) -> str:
    text = trim(text)
    return "" if text.lower() in _NO_VALUE else text


def _whole(number: str) -> str:
    match = not number.isdecimal() and _WITH_DECIMALS.fullmatch(number)
    return match[1] if match else number


def _digits(phone: str) -> str:
    try:
        return phone and read_phone(phone)
    except ValueError:
        return phone
