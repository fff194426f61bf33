"""Brings a row's values into their usual form. What cannot be read is left for the rules."""

import re
import unicodedata
from contextlib import suppress

from .dates import DateOrder, read_date
from .records import Row

_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")
# How spreadsheets are told that digits are text: ="007" and '007.
_MARKED_AS_TEXT = re.compile(r"""="(.*)"|'([\d+].*)""")
_WITH_DECIMALS = re.compile(r"(\d+)[.,]00?")
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+?\d+", re.IGNORECASE)
_NO_VALUE = {"-", "\u2013", "\u2014", "n/a", "#n/a", "null", "none", "nan", "\\n"}


def tidy(row: Row, date_order: DateOrder | None = None) -> Row:
    """Never fails, and changes nothing in a row that is tidy already."""
    return Row(
        place=row.place,
        id=_whole(_trim(row.id)),
        name=" ".join(map(_capitalise, _trim(row.name).split())),
        email=_trim(row.email).lower(),
        phone=_digits(_whole(_optional(row.phone))),
        signup_date=_iso_date(_trim(row.signup_date), date_order),
        country=_optional(row.country).upper(),
        surplus=row.surplus,
    )


def is_rounded(number: str) -> bool:
    """Whether a spreadsheet has turned a long number into the likes of 4.47701E+11."""
    return bool(_ROUNDED.fullmatch(number))


def _trim(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", _INVISIBLE.sub("", text))
    text = " ".join(text.split())
    marked = _MARKED_AS_TEXT.fullmatch(text)
    return (marked[1] or marked[2] or "").strip() if marked else text


def _optional(text: str) -> str:
    text = _trim(text)
    return "" if text.lower() in _NO_VALUE else text


def _whole(number: str) -> str:
    match = _WITH_DECIMALS.fullmatch(number)
    return match[1] if match else number


def _capitalise(word: str) -> str:
    """McKay and DiMarco stay as they are."""
    return word if re.fullmatch(r"([A-Z][a-z]+){2}", word) else word.title()


def _digits(phone: str) -> str:
    if is_rounded(phone):
        return phone
    return "".join([str(int(each)) for each in phone if each.isdecimal()]) or phone


def _iso_date(text: str, order: DateOrder | None) -> str:
    with suppress(ValueError):
        return read_date(text, order).isoformat()
    return text
