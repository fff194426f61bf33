"""The values that pass from stage to stage."""

from dataclasses import dataclass, field
from datetime import date
from pathlib import PurePath


@dataclass(frozen=True)
class Place:
    """Where a row was read. `file_number` is the file's turn in the import, from 0."""

    file: str
    file_number: int
    line: int

    def __str__(self) -> str:
        return f"{PurePath(self.file).name}, line {self.line}"


@dataclass(frozen=True)
class Row:
    """A row as text, so that a dead letter can hold any mistake, and an operator can correct it."""

    place: Place
    id: str = ""
    name: str = ""
    email: str = ""
    phone: str = ""
    signup_date: str = ""
    country: str = ""
    #: Values to the right of the header's last column.
    surplus: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class CustomerData:
    """A row that has passed every rule."""

    place: Place
    id: int
    name: str
    email: str
    phone: str
    signup_date: date
    country: str
