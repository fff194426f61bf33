"""System checks: the settings, the database, and every worker and workflow."""

import sqlite3
from typing import Any

from django.core.checks import CheckMessage, Error, Warning
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS, connections

from .conf import config
from .registry import registry
from .store.connect import DIALECTS, unsupported
from .store.sqlite import MINIMUM_VERSION


def check_settings(**_: Any) -> list[CheckMessage]:
    try:
        alias = config().database
    except ImproperlyConfigured as error:
        return [Error(str(error), id="fractor.E001")]
    if alias not in connections:
        return [
            Error(f"FRACTOR['DATABASE'] is {alias!r}, which DATABASES lacks.", id="fractor.E002")
        ]
    if problem := _database_problem(connections[alias]):
        return [Error(problem, id="fractor.E003")]
    atomic = sorted(name for name, routine in registry.routines.items() if routine.atomic)
    if atomic and alias != DEFAULT_DB_ALIAS:
        message = (
            f"atomic covers only writes to the queue's database, {alias!r}. Writes of these jobs "
            f"to any other database happen at least once: {', '.join(atomic)}."
        )
        return [Warning(message, id="fractor.W001")]
    return []


def check_definitions(**_: Any) -> list[CheckMessage]:
    return [Error(str(fault), obj=cls, id="fractor.E004") for cls, fault in registry.faults.items()]


def _database_problem(connection: Any) -> str | None:
    if connection.vendor not in DIALECTS:
        return unsupported(connection.alias, connection.vendor)
    if connection.vendor == "sqlite" and sqlite3.sqlite_version_info < MINIMUM_VERSION:
        return f"fractor_django needs SQLite 3.35 or later, and this is {sqlite3.sqlite_version}."
    if connection.vendor == "postgresql" and connection.Database.__name__ != "psycopg":
        return "fractor_django needs psycopg 3. Install fractor-django[postgres]."
    return None


ALL = [check_settings, check_definitions]
