"""Restores a thread's database connections to what they were before an attempt."""

import asyncio
import re
import sys
from collections.abc import Collection
from contextlib import suppress
from threading import get_ident
from time import monotonic
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created
from django.db.transaction import TransactionManagementError

from fractor_django.pool.isolation.connections import Connections

# Statements, in lower case, whose effect on the connection ends with their transaction.
_TRANSIENT = re.compile(
    r"""(?:\s|\(|/\*.*?\*/|--.*?\n)*+
        (?:select|insert|update|delete|merge|with|values|explain|lock|notify|truncate|refresh
           |begin|commit|savepoint|release|rollback|set\s+(?:local|transaction|constraints))\b""",
    re.VERBOSE | re.DOTALL,
)
_LASTING_CONFIG = re.compile(r"set_config\s*\((?![^()]*,\s*true\s*\))")
# Statements that were found to leave the session alone. The ORM sends the same few over and over.
_harmless: set[str] = set()
_MOST_HARMLESS, _HARMLESS_CHARACTERS = 500, 4000
# libpq's states of a transaction.
_OPEN, _FAILED = 2, 3


class ThreadConnections(Connections):
    """Django's connections in the thread that makes this object.

    A healthy connection is kept between attempts, as connecting takes longer than many jobs do.
    """

    def __init__(self) -> None:
        #: The connections to restore. Asking Django each time would take longer than a fast job.
        self.watched: dict[Any, SessionWatch] = {}
        #: Those whose open transaction is a middleware's, and so not left open by the job.
        self.spared: Collection[Any] = ()
        self._thread = get_ident()
        connection_created.connect(self._note)
        if "django_tenants" in sys.modules:
            # A tenant can be set without connecting, so every connection is watched from the start.
            connections.all()
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None or hasattr(connection, "set_tenant"):
                self.watched[connection] = SessionWatch(connection)

    def restore(self) -> None:
        try:
            self.abandon_transactions()
        finally:
            for connection, watch in list(self.watched.items()):
                watch.restore()
                if watch.of_one_attempt:
                    self.watched.pop(connection).close()
                    connection.close()

    def in_transaction(self) -> list[Any]:
        return [each for each, watch in self.watched.items() if watch.is_left_open()]

    def abandon_transactions(self, but: Any = None) -> None:
        """Roll back and raise if a job left a transaction open: it would swallow later writes."""
        left_open = [
            each for each in self.in_transaction() if each is not but and each not in self.spared
        ]
        for connection in left_open:
            connection.in_atomic_block = False
            _discard(connection)
        if left_open:
            raise TransactionManagementError(
                f"The job left a transaction open on {left_open[0].alias!r}, which was rolled back."
            )

    def has_settings(self, connection: Any) -> bool:
        """Whether the attempt may have changed a session setting, even for one transaction."""
        watch = self.watched.get(connection)
        return watch is not None and watch.has_settings

    def drop_broken(self) -> None:
        for connection in self.watched:
            if connection.connection is not None and not connection.is_usable():
                connection.close()

    def disconnect(self) -> None:
        for connection in self.watched:
            connection.close()

    def release_pooled(self) -> None:
        for watch in self.watched.values():
            watch.release_if_pooled()

    def close(self, disconnect: bool = False) -> None:
        connection_created.disconnect(self._note)
        for watch in self.watched.values():
            watch.close()
        if disconnect and self.watched:
            connections.close_all()

    def _note(self, connection: Any, **_: Any) -> None:
        if get_ident() != self._thread:
            return
        if watch := self.watched.get(connection):
            # Settings made by earlier receivers of this signal are not the attempt's changes.
            watch.has_settings = watch.session_changed = False
        elif connection in connections.all(initialized_only=True):
            self.watched[connection] = SessionWatch(connection)


class SessionWatch:
    """One connection, with what an attempt's or a request's statements have done to its session."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        #: Under a running event loop, Django keeps a connection in the attempt's own context.
        self.of_one_attempt = asyncio._get_running_loop() is not None
        self.has_settings = self.session_changed = False
        # `testing.drain()` runs jobs inside a test's transaction, which must stay open.
        self._in_test = connection.in_atomic_block
        self._pooled = bool(connection.settings_dict["OPTIONS"].get("pool"))
        self._tenant = connection.tenant if hasattr(connection, "set_tenant") else None
        # This wrapper goes first, as Django's `execute_wrapper()` pops the last one when it exits.
        connection.execute_wrappers.insert(0, self._note_statement)

    def is_left_open(self) -> bool:
        connection, raw = self._connection, self._connection.connection
        if raw is None or self._in_test or not connection.settings_dict["AUTOCOMMIT"]:
            return False
        if not connection.autocommit:
            return True
        # Only the driver knows of a plain `BEGIN`.
        if connection.vendor == "postgresql":
            return raw.info.transaction_status in (_OPEN, _FAILED)
        return connection.vendor == "sqlite" and bool(raw.in_transaction)

    def is_replaceable(self) -> bool:
        """Whether a new connection would be as good: it has no transaction and no state."""
        in_transaction = not self._connection.autocommit or self.is_left_open()
        return not (in_transaction or self._connection.in_atomic_block or self.session_changed)

    def restore(self) -> None:
        connection = self._connection
        had_settings, self.has_settings = self.has_settings, False
        if self._tenant:
            if connection.tenant is not self._tenant:
                connection.set_tenant(self._tenant)
            connection.search_path_set_schemas = None
        if not connection.force_debug_cursor:
            connection.queries_log.clear()
        if connection.connection is None:
            return
        if self._in_test:
            if had_settings:
                self._reset_in_test()
        elif self.session_changed or self._is_spent():
            _discard(connection)
        else:
            connection.errors_occurred = connection.health_check_done = False
            self.release_if_pooled()

    def release_if_pooled(self) -> None:
        if self._pooled and not (self._connection.in_atomic_block or self.session_changed):
            self._connection.close()

    def close(self) -> None:
        with suppress(ValueError):
            self._connection.execute_wrappers.remove(self._note_statement)

    def _is_spent(self) -> bool:
        connection = self._connection
        if connection.settings_dict["CONN_MAX_AGE"] and monotonic() >= connection.close_at:
            return True
        return bool(connection.errors_occurred and not connection.is_usable())

    def _reset_in_test(self) -> None:
        connection = self._connection
        # A transaction that has failed is about to be rolled back to the start of the attempt.
        if (
            connection.vendor == "postgresql"
            and connection.connection.info.transaction_status != _FAILED
        ):
            with connection.connection.cursor() as cursor:
                cursor.execute("RESET ROLE; RESET ALL")
            connection._configure_connection(connection.connection)
        self.session_changed = False

    def _note_statement(self, execute: Any, sql: Any, *rest: Any) -> Any:
        text = str(sql)
        if text in _harmless:
            return execute(sql, *rest)
        lower = text.lower()
        # django-tenants sets its path before the next statement, whatever it was.
        if not (self._tenant and lower.startswith("set search_path")):
            if _outlasts_transaction(lower):
                self.has_settings = self.session_changed = True
            elif "set_config" in lower or lower.lstrip().startswith("set"):
                self.has_settings = True
            elif len(text) < _HARMLESS_CHARACTERS and len(_harmless) < _MOST_HARMLESS:
                _harmless.add(text)
        return execute(sql, *rest)


def _outlasts_transaction(sql: str) -> bool:
    """Whether a statement may change the session for good. A wrong yes costs a reconnection."""
    return (
        not _TRANSIENT.match(sql)
        or ";" in sql.rstrip("; \n")
        or "advisory_lock" in sql
        or "into temp" in sql
        or "pg_settings" in sql
        or ("set_config" in sql and _LASTING_CONFIG.search(sql) is not None)
    )


def _discard(connection: Any) -> None:
    if connection.settings_dict["OPTIONS"].get("pool"):
        # psycopg's pool replaces a closed connection, but would hand an open one out unchanged.
        connection.connection.close()
    connection.close()
