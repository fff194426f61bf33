"""Finds the engine's database for the calling thread."""

from collections.abc import Callable
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connections

from fractor_django.conf import config

from .database import Database
from .postgresql import PostgreSQL
from .sqlite import SQLite

T = TypeVar("T")

DIALECTS: dict[str, type[Database]] = {"sqlite": SQLite, "postgresql": PostgreSQL}
_DEADLOCK = "40P01"


def database() -> Database:
    connection = connections[config().database]
    db: Database | None = vars(connection).get("fractor_database")
    if db is None:
        if connection.vendor not in DIALECTS:
            raise ImproperlyConfigured(unsupported(connection.alias, connection.vendor))
        db = vars(connection)["fractor_database"] = DIALECTS[connection.vendor](connection)
    return db


def unsupported(alias: str, vendor: str) -> str:
    return f"fractor_django needs SQLite or PostgreSQL, and the database {alias!r} is {vendor}."


def sqlstate_of(error: BaseException) -> str:
    """PostgreSQL's code for an error that Django has wrapped; empty where there is none."""
    return getattr(error.__cause__, "sqlstate", None) or ""


def transact(change: Callable[[Database], T]) -> T:
    """Run `change` in a transaction, and again if PostgreSQL ends a deadlock by aborting it."""
    db = database()
    while True:
        try:
            with db.transaction():
                return change(db)
        except OperationalError as error:
            deadlock = sqlstate_of(error) == _DEADLOCK
            if not deadlock or db.connection.in_atomic_block:
                raise
