"""The rows of django-q2's table in which 0.1.0 keeps declared schedules.

They are read by SQL, as the deploy that brings this version may also drop django-q2's app.
"""

from datetime import datetime
from typing import NamedTuple

from django.utils import timezone

from fractor_django.store.backends.database import Database

#: The `cluster` of rows that start our workers. No `qcluster` has this name, so each leaves them.
CLUSTER = "fractor-schedules"
#: The start of the name of each declared row.
PREFIX = "declared "
_TABLE = "django_q_schedule"


class LegacyRow(NamedTuple):
    """A declared schedule, as 0.1.0 has left it."""

    target: str
    next_at: float | None
    paused: bool


def has_table(db: Database) -> bool:
    return _TABLE in db.connection.introspection.table_names()


def lock_rows(db: Database) -> dict[str, LegacyRow]:
    """The rows by their keys. This waits for a supervisor of 0.1.0 that is firing one."""
    rows = db.rows(
        f"""SELECT name, func, CAST(next_run AS text), repeats = 0
            FROM {_TABLE} WHERE cluster = ? AND substr(name, 1, {len(PREFIX)}) = ? {{lock}}""",
        *(CLUSTER, PREFIX),
    )
    return {
        key: LegacyRow(target, next_run and _instant(db, next_run), bool(paused))
        for key, target, next_run, paused in rows
    }


def remove(db: Database, key: str) -> None:
    db.execute(f"DELETE FROM {_TABLE} WHERE cluster = ? AND name = ?", CLUSTER, key)


def _instant(db: Database, text: str) -> float:
    if timezone.is_naive(moment := datetime.fromisoformat(text)):
        moment = moment.replace(tzinfo=db.connection.timezone or timezone.get_default_timezone())
    return moment.timestamp()
