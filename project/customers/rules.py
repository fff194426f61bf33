"""Decides whether a tidy row is a customer, and gives every reason why not."""

import re
import reprlib
from collections.abc import Iterator
from datetime import date

from django.core.exceptions import ValidationError
from django.core.validators import validate_email
from django.db.models import BigIntegerField

from .dates import DateOrder, read_date
from .header import REQUIRED
from .models import WIDTHS
from .records import CustomerData, Place, Row
from .tidying import is_rounded

FEWEST_PHONE_DIGITS = 7
#: The `error_code` of a rejected row's dead letter.
REJECTED = "rejected_row"

_DAMAGED = re.compile("[\x00-\x1f\x7f-\x9f\ufffd]")
_SHORT = reprlib.Repr()
_SHORT.maxstring = 60


class RejectedRow(ValueError):
    """A row breaks the rules. The message names its file, its line and every reason."""

    def __init__(self, place: Place, reasons: list[str]) -> None:
        super().__init__(place, reasons)
        self.place, self.reasons = place, reasons

    def __str__(self) -> str:
        return f"{self.place}: {'; '.join(self.reasons)}"


def check(row: Row, as_of: date, date_order: DateOrder | None = None) -> CustomerData:
    """Return the customer, or raise `RejectedRow`."""
    reasons = [f"{column} is missing" for column in REQUIRED if not getattr(row, column)]
    reasons += [
        f"{column} {_SHORT.repr(getattr(row, column))} {fault}"
        for column, fault in _faults(row, as_of, date_order)
    ]
    if reasons:
        raise RejectedRow(row.place, reasons)
    signup_date = read_date(row.signup_date, date_order)
    return CustomerData(
        row.place, int(row.id), row.name, row.email, row.phone, signup_date, row.country
    )


def _faults(row: Row, as_of: date, date_order: DateOrder | None) -> Iterator[tuple[str, str]]:
    if row.id and not _is_id(row.id):
        yield "id", f"is not a whole number from 0 to {BigIntegerField.MAX_BIGINT}"
    if row.email:
        try:
            validate_email(row.email)
        except ValidationError:
            yield "email", "is not an e-mail address"
    if is_rounded(row.phone):
        yield "phone", "was rounded by a spreadsheet: format the column as text"
    elif row.phone and not (row.phone.isdecimal() and len(row.phone) >= FEWEST_PHONE_DIGITS):
        yield "phone", f"has fewer than {FEWEST_PHONE_DIGITS} digits"
    if row.signup_date:
        try:
            if read_date(row.signup_date, date_order) > as_of:
                yield "signup_date", f"is after {as_of}"
        except ValueError as error:
            yield "signup_date", str(error)
    for column, width in WIDTHS.items():
        if len(getattr(row, column)) > width:
            yield column, f"is longer than {width} characters"
        if _DAMAGED.search(getattr(row, column)):
            yield column, "holds a control character or a lost letter"
    if row.surplus:
        yield "surplus", "lies beyond the last column: quote any value that holds the delimiter"


def _is_id(text: str) -> bool:
    return text.isdecimal() and len(text) < 100 and int(text) <= BigIntegerField.MAX_BIGINT
