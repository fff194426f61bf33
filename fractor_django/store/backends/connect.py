"""Finds the engine's database for the calling thread, and runs transactions on it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError, connections
from django.db.transaction import TransactionManagementError

from fractor_django.conf import config

from .database import Database
from .keepalive import with_keepalive
from .postgresql import PostgreSQL
from .sqlite import SQLite

T = TypeVar("T")

DIALECTS: dict[str, type[Database]] = {"sqlite": SQLite, "postgresql": PostgreSQL}
_DEADLOCK, _LOCK_TIMEOUT = "40P01", "55P03"


def database() -> Database:
    connection = connections[config().database]
    db: Database | None = vars(connection).get("fractor_database")
    if db is None:
        if connection.vendor not in DIALECTS:
            raise ImproperlyConfigured(unsupported(connection.alias, connection.vendor))
        db = vars(connection)["fractor_database"] = DIALECTS[connection.vendor](connection)
    return db


@contextmanager
def own_connections() -> Iterator[None]:
    """Have this thread connect outside Django's pools, and close what it opened at the end.

    A supervisor's threads keep their connections for good and change their settings. In a pool
    they would starve each other and the application, and hand those settings on.
    """
    replaced = []
    for alias, settings in connections.settings.items():
        own = with_keepalive(alias, settings)
        if own["OPTIONS"].get("pool"):
            own = own | {"OPTIONS": own["OPTIONS"] | {"pool": False}}
        if own is not settings:
            connection = connections[alias]
            connection.close()
            replaced.append((connection, connection.settings_dict))
            connection.settings_dict = own
    try:
        yield
    finally:
        connections.close_all()
        for connection, settings in replaced:
            connection.settings_dict = settings


@contextmanager
def giving_way() -> Iterator[None]:
    """Wraps a thread of a supervisor, whose transactions give way to the application's.

    On SQLite they let waiting writers go first. On PostgreSQL they fail rather than wait long for
    a lock, which may be held for as long as a web request or a job lasts.
    """
    with own_connections():
        database().of_supervisor = True
        yield


def unsupported(alias: str, vendor: str) -> str:
    return f"fractor_django needs SQLite or PostgreSQL, and the database {alias!r} is {vendor}."


def sqlstate_of(error: BaseException) -> str:
    """PostgreSQL's code for an error that Django has wrapped; empty where there is none."""
    return getattr(error.__cause__, "sqlstate", None) or ""


def is_lock_timeout(error: BaseException) -> bool:
    return sqlstate_of(error) == _LOCK_TIMEOUT


def transact(change: Callable[[Database], T]) -> T:
    """Run `change` in a transaction, and again if PostgreSQL ends a deadlock by aborting it."""
    db = database()
    if db.in_transaction:
        _refuse_snapshot(db)
    while True:
        try:
            with db.transaction():
                return change(db)
        except OperationalError as error:
            deadlock = sqlstate_of(error) == _DEADLOCK
            if not deadlock or db.in_transaction:
                raise


@contextmanager
def exclusively(topic: str) -> Iterator[None]:
    """A transaction that excludes others of its `topic`, for changes with no row to lock."""
    db = database()
    with db.transaction():
        # SQLite has one writer at a time already.
        if db.shared:
            db.execute("SELECT pg_advisory_xact_lock(hashtext(?))", f"fractor {topic}")
        yield


def _refuse_snapshot(db: Database) -> None:
    """A change that is worked out from an old snapshot would miss what supervisors did since."""
    # No supervisor sees the rows of a `TestCase`, whose block Django marks for `durable=True`.
    in_test = any(block._from_testcase for block in db.connection.atomic_blocks)
    if not in_test and (level := db.snapshot_level()):
        raise TransactionManagementError(
            f"Work cannot be cancelled, replayed, discarded, rerun or paused inside a {level} "
            "transaction, which does not see what supervisors have done since it began. Make the "
            "call outside the transaction, or from transaction.on_commit()."
        )
