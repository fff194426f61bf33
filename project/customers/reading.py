"""Reads the rows of a CSV file as people save it, one at a time."""

import codecs
import csv
from collections.abc import Iterable, Iterator
from functools import cache
from operator import itemgetter
from typing import Any

from .dates import DateOrder, is_ambiguous, order_of
from .header import COLUMNS, ENCODING_ADVICE, Header, find_header
from .records import Place, Row
from .tidying import iso_date, trim

_DATE = COLUMNS.index("signup_date")
# A lone surrogate, which no text holds, marks the bytes that could not be decoded.
_UNDECODED = "\ud800"
codecs.register_error("customers.mark", lambda error: (_UNDECODED, error.end))


class UnreadableFile(ValueError):
    """A file is missing, or cannot be read as a table of customers."""


def read_rows(
    path: str,
    file_number: int = 0,
    encoding: str | None = None,
    date_order: DateOrder | None = None,
) -> Iterator[Row]:
    """Yield each row that is not blank. Raise `UnreadableFile`, which names the cause.

    With no `date_order`, an ambiguous date is rewritten in the order that the file's others prove.
    """

    # The proof may be on the last line, so the first ambiguous date costs a pass over the file.
    @cache
    def proven_order() -> DateOrder | None:
        return order_of(trim(values[_DATE]) for _, values, _ in _table(path, encoding))

    for line, values, surplus in _table(path, encoding):
        id, name, email, phone, day, country = values
        if not date_order and is_ambiguous(trim(day)):
            day = iso_date(trim(day), proven_order())
        yield Row(Place(path, file_number, line), id, name, email, phone, day, country, surplus)


def _table(path: str, encoding: str | None) -> Iterator[tuple[int, tuple[str, ...], list[str]]]:
    """Each row's line, its values in the order of `COLUMNS`, and those beyond the header."""
    try:
        with open(path, encoding=encoding or "utf-8-sig", newline="") as lines:
            header = find_header(lines)
            # A column that the file or the row lacks is read from the padding.
            padding = [""] * header.width
            pick = itemgetter(*[header.columns.get(column, -1) for column in COLUMNS])
            for line, cells in _records(lines, header):
                values = pick(cells + padding)
                if values[0].isdecimal() or _is_row(cells, header):
                    beyond = cells[header.width :]
                    yield line, values, beyond and [cell for cell in beyond if cell.strip()]
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise UnreadableFile(
            f"Cannot read {path}: line {_undecodable_line(path, encoding)} is not "
            f"{encoding or 'UTF-8'} text. {ENCODING_ADVICE}."
        ) from None
    except (ValueError, csv.Error) as error:
        raise UnreadableFile(f"Cannot read {path}: {error}.") from None


def _is_row(cells: list[str], header: Header) -> bool:
    return any(map(trim, cells)) and not header.is_repeated_by(cells)


def _undecodable_line(path: str, encoding: str | None) -> int:
    """A file is decoded in blocks, so the error itself does not tell the line."""
    with open(path, encoding=encoding or "utf-8", errors="customers.mark") as lines:
        try:
            return next((at for at, line in enumerate(lines, 1) if _UNDECODED in line), 1)
        except UnicodeError:
            # UTF-16 and UTF-32 refuse a file that does not start with their mark.
            return 1


def _records(lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, after the number of the line that it starts on."""
    dialect: dict[str, Any] = {"delimiter": header.delimiter, "skipinitialspace": True}
    number, record = header.line + 1, []

    def remembered() -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    try:
        for cells in csv.reader(remembered(), **dialect):
            # A stray quote within a line harms no other row. One left open swallows those below.
            if len(record) > 1:
                next(csv.reader(record, strict=True, **dialect))
            yield number, cells
            number += len(record)
            record.clear()
    except csv.Error as error:
        raise ValueError(
            f"line {number} has a quote that is never closed, or a huge value ({error})"
        ) from None
