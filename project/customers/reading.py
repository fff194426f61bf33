"""Reads the rows of a CSV file as people save it, one at a time."""

import csv
from collections.abc import Iterable, Iterator
from typing import Any

from charset_normalizer import from_bytes

from .header import Header, find_header
from .records import Place, Row

# Given every code page, a few accented names are too little to choose by.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
SAMPLE_BYTES = 2**18


class UnreadableFile(ValueError):
    """A file is missing, or cannot be read as a table of customers."""


def read_rows(path: str, file_number: int = 0, encoding: str | None = None) -> Iterator[Row]:
    """Yield each row that is not blank. Raise `UnreadableFile`, which names the cause."""
    try:
        with open(path, encoding=encoding or _encoding_of(path), newline="") as lines:
            header = find_header(lines)
            for line, cells in _records(lines, header):
                if any(map(str.strip, cells)) and not header.is_repeated_by(cells):
                    yield _row(Place(path, file_number, line), cells, header)
    except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
        raise UnreadableFile(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError as error:
        raise UnreadableFile(
            f"Cannot read {path}: it is not text in one known encoding ({error}). "
            "Save it as CSV in UTF-8, or pass --encoding."
        ) from None
    except (ValueError, csv.Error) as error:
        raise UnreadableFile(f"Cannot read {path}: {error}.") from None


def _encoding_of(path: str) -> str:
    # Scoring text as prose misjudges a column of names, so next to none of it is scored.
    match = from_bytes(
        _sample(path), cp_isolation=ENCODINGS, steps=1, chunk_size=1, preemptive_behaviour=False
    ).best()
    if match is None:
        raise UnicodeError("neither Unicode nor Windows-1252")
    return match.encoding


def _sample(path: str) -> bytearray:
    """The first block with more than ASCII in it, or else the last: a file may be huge."""
    sample = bytearray()
    with open(path, "rb") as file:
        while sample.isascii() and (block := file.read(SAMPLE_BYTES)):
            sample[:] = block
        # End on a whole character.
        while not sample[-2:].isascii() and (more := file.read(4)):
            sample += more
    return sample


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


def _row(place: Place, cells: list[str], header: Header) -> Row:
    values = {column: cells[at] for column, at in header.columns.items() if at < len(cells)}
    return Row(place, surplus=[cell for cell in cells[header.width :] if cell.strip()], **values)
