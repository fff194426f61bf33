"""Finds a file's header, and with it the delimiter and the place of each column."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

DELIMITERS = ",;\t|"
MOST_TITLE_LINES = 50
REQUIRED = ("id", "name", "email", "signup_date")
ENCODING_ADVICE = (
    "Save the file as CSV in UTF-8, or name its encoding with --encoding "
    "or the upload form's Encoding"
)

_HEADINGS = {
    "id": ("id", "customerid"),
    "name": ("name", "fullname", "customername"),
    "email": ("email", "emailaddress"),
    "phone": ("phone", "phonenumber", "telephone", "tel"),
    "signup_date": ("signupdate", "signup", "signedup"),
    "country": ("country", "countrycode"),
}
COLUMNS = tuple(_HEADINGS)
_BY_HEADING = {heading: column for column, headings in _HEADINGS.items() for heading in headings}


@dataclass(frozen=True)
class Header:
    """The header on `line` of a file. `columns` gives each known column's index in a row."""

    line: int
    delimiter: str
    columns: dict[str, int]
    width: int

    def is_repeated_by(self, cells: Sequence[str]) -> bool:
        """Files that were joined end to end have their header more than once."""
        return all(at < len(cells) and _column(cells[at]) == c for c, at in self.columns.items())


def find_header(lines: Iterable[str]) -> Header:
    """Read `lines` up to and including the header. Raise `ValueError` if there is none."""
    closest: list[str | None] = []
    for number, line in enumerate(islice(lines, MOST_TITLE_LINES + 1), 1):
        # UTF-16 with no mark is valid UTF-8, with a NUL beside each letter.
        if "\0" in line:
            raise ValueError(f"line {number} holds NUL characters. {ENCODING_ADVICE}")
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            found = [_column(cell) for cell in cells]
            if not _missing(found):
                width = max(at for at, cell in enumerate(cells, 1) if cell.strip())
                return Header(number, delimiter, _indexes(found), width)
            closest = min(closest, found, key=lambda columns: len(_missing(columns)))
    if any(closest):
        raise ValueError(f"its header has no column named {' or '.join(_missing(closest))}")
    raise ValueError(f"it has no header. It must be CSV text that starts {','.join(_HEADINGS)}")


def _column(heading: str) -> str | None:
    return _BY_HEADING.get(re.sub(r"[\W_]", "", heading).lower())


def _missing(found: list[str | None]) -> list[str]:
    return [column for column in REQUIRED if column not in found]


def _indexes(found: list[str | None]) -> dict[str, int]:
    for column in _HEADINGS:
        if found.count(column) > 1:
            raise ValueError(f"its header has more than one {column} column")
    return {column: at for at, column in enumerate(found) if column}
