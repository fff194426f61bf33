"""Reads a phone number as its digits, unless those would be another number."""

import re

FEWEST_DIGITS = 7
# E.164 allows 15 digits with the country's code. Two local numbers have at least 14.
MOST_INTERNATIONAL, MOST_NATIONAL = 15, 13

_PUNCTUATION = r" ().\-\u2010-\u2015\u2212"
_USUAL = re.compile(r"[1-9][0-9 -]{5,11}[0-9]")
_LABEL = re.compile(r"^(tel|phone|mobile|cell)[.: ]*", re.IGNORECASE)
# A slash may follow an area code. After a whole number it starts another.
_ONE_NUMBER = re.compile(
    rf"\(?\+?(([{_PUNCTUATION}]*+\d){{1,6}}[{_PUNCTUATION}]*+/)?([{_PUNCTUATION}]*+\d)++"
)
_EXIT_CODE = re.compile(r"\(?(\+|00|011(?=\D))")
# The 0 in +44 (0)20 is dialled only within the country. Italy's is part of the number.
_TRUNK_ZERO = re.compile(r"(\(?(?:\+|00) ?(?!39)[1-9]\d{0,2}\)?[ .-]*)\( ?0 ?(\)|(?=\d+\)))")
_EXTENSION = re.compile(r"\d[\W_]*(x|ext\w*|#)\W*\d+\W*$", re.IGNORECASE)
_ROUNDED = re.compile(r"\d([.,]\d+)?E\+?\d+", re.IGNORECASE)


def read_phone(text: str) -> str:
    """Raise `ValueError` with the reason, worded to follow the value."""
    if text.isdecimal() and text.isascii():
        digits = text
    elif _USUAL.fullmatch(text):
        digits = text.replace("-", "").replace(" ", "")
    else:
        digits = _digits_of_one_number(_LABEL.sub("", text))
    if len(digits) < FEWEST_DIGITS:
        raise ValueError(f"has fewer than {FEWEST_DIGITS} digits")
    return digits


def _digits_of_one_number(text: str) -> str:
    if trunk := _TRUNK_ZERO.match(text):
        text = trunk[1] + text[trunk.end() :]
    digits = "".join([str(int(each)) for each in text if each.isdecimal()])
    exit_code = _EXIT_CODE.match(text)
    most = MOST_INTERNATIONAL + len(exit_code[1].lstrip("+")) if exit_code else MOST_NATIONAL
    if len(digits) <= most and _ONE_NUMBER.fullmatch(text):
        return digits
    if _ROUNDED.fullmatch(text):
        raise ValueError("was rounded by a spreadsheet: format the column as text")
    if len(digits) < FEWEST_DIGITS:
        return digits
    if _EXTENSION.search(text):
        raise ValueError("has an extension, which cannot be stored: give the number alone")
    if len(digits) >= 2 * FEWEST_DIGITS:
        raise ValueError("holds more than one number: give only one")
    raise ValueError("holds more than a number: give the number alone")
