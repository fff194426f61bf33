"""Tells an outage from other errors, and logs what a supervisor keeps failing to do."""

import logging
import sqlite3
from math import inf
from time import monotonic

from django.db import DataError, Error, IntegrityError, InterfaceError, OperationalError

from fractor_django.core.loggers import logger
from fractor_django.store.backends.connect import is_lock_timeout, sqlstate_of

RETRY_SECONDS = 1.0
REMINDER_SECONDS = 300.0
# A lock is routine, and is logged only if it keeps a task from being done for this long.
LOCKED_SECONDS = 30.0

# PostgreSQL's codes. psycopg raises the first two as `OperationalError`, and the others not.
_LIMIT_EXCEEDED, _STATEMENT_CANCELLED = "54", "57014"
_READ_ONLY_SERVER, _SESSION_TIMED_OUT = "25006", "25P03"


def is_outage(error: BaseException) -> bool:
    """Whether the database is away, full or busy, so that waiting is the whole remedy."""
    state = sqlstate_of(error)
    if isinstance(error, InterfaceError) or state in (_READ_ONLY_SERVER, _SESSION_TIMED_OUT):
        return True
    return (
        isinstance(error, OperationalError)
        and not state.startswith((_LIMIT_EXCEEDED, _STATEMENT_CANCELLED))
        # SQLite's code for a statement that is wrong, such as one that names a missing column.
        and getattr(error.__cause__, "sqlite_errorcode", None) != sqlite3.SQLITE_ERROR
    )


def stops_everything(error: BaseException) -> bool:
    """Whether it is an outage that no other part of a supervisor's work can get past."""
    return is_outage(error) and not is_lock_timeout(error)


def is_about_data(error: BaseException) -> bool:
    """Whether the values being stored can be the cause. A missing grant, say, is not."""
    return (
        not isinstance(error, Error)
        or isinstance(error, DataError | IntegrityError)
        or sqlstate_of(error).startswith(_LIMIT_EXCEEDED)
    )


class ErrorLog:
    """A log of one thread's failing tasks. A task is named by the words after "Could not".

    A failure is logged when it begins, when its error changes, and now and then while it lasts.
    """

    def __init__(self) -> None:
        self._failed_at: dict[str, float] = {}
        self._failing_since: dict[str, float] = {}
        self._logged: dict[str, tuple[object, float]] = {}

    def __bool__(self) -> bool:
        return bool(self._failed_at)

    def failed(self, task: str, error: BaseException) -> None:
        now = self._failed_at[task] = monotonic()
        failing_for = now - self._failing_since.setdefault(task, now)
        if is_lock_timeout(error) and failing_for < LOCKED_SECONDS:
            return
        kind = type(error), sqlstate_of(error)
        logged_kind, logged_at = self._logged.get(task, (None, -inf))
        if kind != logged_kind or now - logged_at > REMINDER_SECONDS:
            self._logged[task] = kind, now
            away = is_outage(error)
            logger.log(
                logging.WARNING if away else logging.ERROR,
                "Could not %s, and will try again: %r",
                *(task, error),
                exc_info=None if away else error,
            )

    def succeeded(self, task: str) -> None:
        if self._failed_at.pop(task, None):
            del self._failing_since[task]
            if self._logged.pop(task, None):
                logger.info("Can %s again.", task)

    def wait(self, task: str) -> float:
        """The seconds until `task` is worth another try; 0 if it is now."""
        return max(self._failed_at.get(task, -inf) + RETRY_SECONDS - monotonic(), 0)
