"""Keeps one job's trouble with a database connection from the slot's later jobs.

Django is looked up and never imported, as a plain script's children do without it.
"""

import sys
from threading import get_ident
from typing import Any

from asgiref.sync import SyncToAsync


class SlotConnections:
    """Make it in the slot's thread."""

    def __init__(self) -> None:
        #: Those that this thread has opened. Asking Django would take longer than a fast job does.
        self.opened: list[Any] = []
        self._thread = get_ident()
        self._opened_elsewhere = False
        if _has_django():
            sys.modules["django.db.backends.signals"].connection_created.connect(self._note)
            self.opened += [each for each in _of_this_thread() if each.connection is not None]

    def drop_broken(self, check_all: bool = False) -> None:
        """Close those that had an error, or with `check_all` any, if they no longer work."""
        _drop_broken(check_all)
        if self._opened_elsewhere:
            # An async job's queries run there, in order. Waiting would be on a neighbour's too.
            SyncToAsync.single_thread_executor.submit(_drop_broken, check_all)

    def abandon_transactions(self, but: Any = None) -> None:
        """Roll back what a job left open and raise, or later jobs' writes would vanish with it."""
        left_open = [each for each in self.opened if each is not but and _in_transaction(each)]
        for connection in left_open:
            connection.in_atomic_block = False
            connection.close()
        if left_open:
            raise sys.modules["django.db.transaction"].TransactionManagementError(
                f"The job left a transaction open on {left_open[0].alias!r}, which was rolled back."
            )

    def _note(self, connection: Any, **_: Any) -> None:
        if get_ident() != self._thread:
            self._opened_elsewhere = True
        elif connection not in self.opened and connection in _of_this_thread():
            self.opened.append(connection)


def _has_django() -> bool:
    return "django.db.backends.signals" in sys.modules and (
        sys.modules["django.conf"].settings.configured
    )


def _of_this_thread() -> list[Any]:
    return sys.modules["django.db"].connections.all(initialized_only=True) if _has_django() else []


def _in_transaction(connection: Any) -> bool:
    raw = connection.connection
    if raw is None or not connection.settings_dict["AUTOCOMMIT"]:
        return False
    if not connection.autocommit:
        return True
    # Only the driver knows of a plain `BEGIN`. libpq's 2 and 3 are in a transaction, well or not.
    if connection.vendor == "postgresql":
        return raw.info.transaction_status in (2, 3)
    return connection.vendor == "sqlite" and bool(raw.in_transaction)


def _drop_broken(check_all: bool) -> None:
    """Unlike `close_old_connections`, it keeps a sound connection whatever `CONN_MAX_AGE` is."""
    for connection in _of_this_thread():
        if connection.connection is not None and (check_all or connection.errors_occurred):
            if not connection.is_usable():
                connection.close()
            connection.errors_occurred = False
