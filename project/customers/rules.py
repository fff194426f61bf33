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
from .phones import read_phone
from .records import CustomerData, Place, Row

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
    if reasons := [reason for _, reason in faults(row, as_of, date_order)]:
        raise RejectedRow(row.place, reasons)
    phone, signup_date = row.phone and read_phone(row.phone), read_date(row.signup_date, date_order)
    return CustomerData(
        row.place, int(row.id), row.name, row.email, phone, signup_date, row.country
    )


def faults(row: Row, as_of: date, date_order: DateOrder | None = None) -> list[tuple[str, str]]:
    """Each rule that the row breaks, as the column and the reason."""
    found = [(column, f"{column} is missing") for column in REQUIRED if not getattr(row, column)]
    for column, fault in _bad_values(row, as_of, date_order):
        found.append((column, f"{column} {_SHORT.repr(getattr(row, column))} {fault}"))
    return found


def is_id(text: str) -> bool:
    """Whether the text is a number that a customer can have as its id."""
    return text.isdecimal() and len(text) < 100 and int(text) <= BigIntegerField.MAX_BIGINT


def _bad_values(row: Row, as_of: date, date_order: DateOrder | None) -> Iterator[tuple[str, str]]:
    if row.id and not is_id(row.id):
        yield "id", f"is not a whole number from 0 to {BigIntegerField.MAX_BIGINT}"
    if row.email:
        try:
            validate_email(row.email)
        except ValidationError:
            yield "email", "is not an e-mail address"
    if row.phone:
        try:
            if len(read_phone(row.phone)) > WIDTHS["phone"]:
                yield "phone", f"is longer than {WIDTHS['phone']} digits"
        except ValueError as error:
            yield "phone", str(error)
    if row.signup_date:
        try:
            if read_date(row.signup_date, date_order) > as_of:
                yield "signup_date", f"is after {as_of}"
        except ValueError as error:
            yield "signup_date", str(error)
    for column, text in (("name", row.name), ("email", row.email), ("country", row.country)):
        if len(text) > WIDTHS[column]:
            yield column, f"is longer than {WIDTHS[column]} characters"
        if _DAMAGED.search(text):
            yield column, "holds a control character or a lost letter"
    if row.surplus:
        yield "surplus", "lies beyond the last column: quote any value that holds the delimiter"
