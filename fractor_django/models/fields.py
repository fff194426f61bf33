"""Columns and indexes that behave alike on SQLite and PostgreSQL."""

from datetime import UTC, datetime
from enum import Enum
from typing import Any

from django.db import models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.expressions import RawSQL

LARGEST_ID = 2**63 - 1


class InstantField(models.Field):
    """An aware datetime, stored as seconds since 1970.

    The engine's SQL can then add and compare times alike on both databases, whatever `USE_TZ` is.
    """

    def get_internal_type(self) -> str:
        return "FloatField"

    def from_db_value(self, value: float | None, *_: Any) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)

    def to_python(self, value: Any) -> datetime | None:
        if isinstance(value, str):
            return datetime.fromisoformat(value)
        return value if isinstance(value, datetime) else self.from_db_value(value)

    def get_prep_value(self, value: Any) -> Any:
        value = self.to_python(value) if isinstance(value, str) else value
        return value.timestamp() if isinstance(value, datetime) else value


class KeyField(models.TextField):
    """Text that sorts by its bytes, which is quicker and is the same in every locale."""

    def db_type(self, connection: BaseDatabaseWrapper) -> str:
        return 'text COLLATE "C"' if connection.vendor == "postgresql" else "text"


def choices(members: type[Enum]) -> list[tuple[Any, str]]:
    return [(member.value, member.name.lower()) for member in members]


def in_sql(condition: str) -> models.Q:
    """An index's condition in our own words, which one on a boolean needs.

    SQLite uses the index only for a query that words it alike, and Django's versions differ.
    """
    return models.Q(RawSQL(condition, [], models.BooleanField()))


def partial_index(name: str, fields: str, condition: models.Q | str) -> models.Index:
    """An index of the rows that match, on the fields that `fields` lists with spaces between."""
    condition = in_sql(condition) if isinstance(condition, str) else condition
    return models.Index(name=name, fields=fields.split(), condition=condition)


def link(to: str, related_name: str = "+", **options: Any) -> Any:
    """A foreign key with no constraint or index of its own: each would slow every write.

    The store deletes rows in order, and declares the indexes that it uses.
    """
    return models.ForeignKey(
        to,
        on_delete=models.DO_NOTHING,
        db_constraint=False,
        db_index=False,
        related_name=related_name,
        **options,
    )
