"""Decides which errors are not the item's fault, so that it waits at the cost of no attempt."""

from datetime import timedelta
from math import inf
from time import monotonic
from traceback import walk_tb
from typing import Any

from django.db import DatabaseError, Error, InterfaceError, OperationalError, router
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.utils import CursorWrapper
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from fractor_django.conf import config
from fractor_django.core.errors.classification import ErrorCategory, causes
from fractor_django.core.exceptions import RetryLater, UnknownField
from fractor_django.core.loggers import logger
from fractor_django.core.policies.retry import log_if_repeated
from fractor_django.core.result import WorkResult
from fractor_django.core.text import printable
from fractor_django.store.backends.connect import database, sqlstate_of
from fractor_django.store.items.attempts import seconds_snoozed
from fractor_django.store.states.outcomes import Claim, Snoozed
from fractor_django.workflow.states import SnoozeReason

LONGEST_WAIT_SECONDS = 10.0
#: How long work waits for a deploy to bring code that can run it.
UNKNOWN_JOB_SECONDS = 300.0
# A whole backlog may be waiting, so a slot logs each name and reason only this often.
LOG_SECONDS = 60.0
# Reading the migrations takes a while, so a slot trusts that some are pending for this long.
RECHECK_SECONDS = 1.0

_UNDEFINED_TABLE_OR_COLUMN = ("42P01", "42703")
_SQLITE_UNDEFINED = ("no such table", "no such column", "has no column named")
# libpq gives no SQLSTATE for a refused connection. The last is psycopg_pool's.
_NO_CONNECTION_FREE = ("too many c", "connection slots", "couldn't get a connection")


class Snoozer:
    """One slot's decisions to snooze. Unless `patient` is set, only `RetryLater` snoozes."""

    def __init__(self, patient: bool = True) -> None:
        self._patient = patient
        self._last: tuple[Claim, Snoozed | None] | None = None
        self._logged_at: dict[tuple[str, str], float] = {}
        # By alias: when the migrations were last read, and the first that was pending.
        self._migrations: dict[str, tuple[float, str | None]] = {}

    def snooze(self, claim: Claim, result: WorkResult[Any], began: bool) -> Snoozed | None:
        """The snooze that follows a failure, if any. The same attempt always gets one answer.

        `began` is false where the item's own work had not been called.
        """
        if self._last is None or self._last[0] is not claim:
            self._last = claim, self._decide(claim, result, began)
        return self._last[1]

    def forget(self) -> None:
        """Decide anew for the same attempt, as a middleware has replaced its error."""
        self._last = None

    def _decide(self, claim: Claim, result: WorkResult[Any], began: bool) -> Snoozed | None:
        error = result.error
        if isinstance(error, RetryLater):
            log_if_repeated(f"{claim.name} #{claim.id}", claim.fencing_token)
            return Snoozed(error.after, SnoozeReason.RETRY_LATER, error.hold)
        if not (self._patient and isinstance(error, BaseException)):
            return None
        if isinstance(error, UnknownField):
            return self._for_deploy(claim, error)
        cause = next((each for each in causes(error) if isinstance(each, Error)), None)
        if cause is None:
            return None
        lost = isinstance(cause, OperationalError | InterfaceError) and (
            result.error_category is ErrorCategory.NETWORK
        )
        if _could_not_connect(cause) or (lost and not began and _is_queues(cause)):
            return self.for_database(claim, cause)
        if _lacks_table_or_column(cause) and (migration := self._pending_migration(cause)):
            return self._wait(claim, SnoozeReason.MIGRATION, f"the migration {migration}", cause)
        return None

    def for_database(self, claim: Claim, error: Exception) -> Snoozed:
        return self._wait(claim, SnoozeReason.DATABASE, "the database", error)

    def for_conflict(self, claim: Claim, error: Exception) -> Snoozed:
        """The transaction that won the conflict has committed, so the item can run at once."""
        self._wait(claim, SnoozeReason.DATABASE, "another transaction", error)
        return Snoozed(0, SnoozeReason.DATABASE)

    def _for_deploy(self, claim: Claim, error: UnknownField) -> Snoozed | None:
        try:
            waited = seconds_snoozed(database(), claim, SnoozeReason.DEPLOY.value)
        except (OperationalError, InterfaceError) as away:
            return self.for_database(claim, away)
        if waited >= UNKNOWN_JOB_SECONDS:
            return None
        return self._wait(claim, SnoozeReason.DEPLOY, "code that can take it", error)

    def _wait(self, claim: Claim, reason: SnoozeReason, what: str, error: Exception) -> Snoozed:
        if monotonic() - self._logged_at.get((claim.name, reason), -inf) > LOG_SECONDS:
            self._logged_at[claim.name, reason] = monotonic()
            logger.warning(
                "%s #%d waits for %s, at the cost of no attempt: %s",
                *(claim.name, claim.id, what, printable(str(error).partition("\n")[0])),
            )
        # The fencing token rises with each claim, so the waits grow.
        return Snoozed(min(claim.fencing_token, LONGEST_WAIT_SECONDS), reason)

    def _pending_migration(self, error: BaseException) -> str | None:
        connection = _connection_of(error)
        # A test's transaction is broken by the failed query, so nothing can be read in it.
        if connection is None or connection.in_atomic_block:
            return None
        read_at, before = self._migrations.get(connection.alias, (None, None))
        if before and read_at and monotonic() - read_at < RECHECK_SECONDS:
            return before
        try:
            pending, latest = _read_migrations(connection)
        except Exception:
            return None
        self._migrations[connection.alias] = monotonic(), pending
        # The migration may have been applied between the job's query and this read.
        return pending or before or (latest if read_at is None else None)


def _read_migrations(connection: BaseDatabaseWrapper) -> tuple[str | None, str | None]:
    """The first migration that is pending, and one that was applied a moment ago."""
    executor = MigrationExecutor(connection)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes())
    pending = (
        str(migration)
        for migration, _ in plan
        if router.allow_migrate(connection.alias, migration.app_label)
    )
    lately = timezone.now() - timedelta(seconds=1)
    applied = executor.recorder.applied_migrations().items()
    fresh = (".".join(key) for key, row in applied if row.applied > lately)
    return next(pending, None), next(fresh, None)


def _connection_of(error: BaseException) -> Any:
    """Django's errors do not say which of its connections raised them, but their frames do."""
    for frame, _ in reversed(list(walk_tb(error.__traceback__))):
        owner = frame.f_locals.get("self")
        if isinstance(owner, CursorWrapper):
            return owner.db
        if isinstance(owner, BaseDatabaseWrapper):
            return owner
    return None


def _is_queues(error: BaseException) -> bool:
    """Whether the error is of the queue's database. The store's pass no frame of Django's."""
    connection = _connection_of(error)
    return connection is None or connection.alias == config().database


def _could_not_connect(error: BaseException) -> bool:
    """Whether a connection failed for a passing reason. Another alias may be misconfigured."""
    frames = walk_tb(error.__traceback__)
    connecting = any(frame.f_code.co_name == "get_new_connection" for frame, _ in frames)
    return connecting and (
        _is_queues(error) or any(words in str(error) for words in _NO_CONNECTION_FREE)
    )


def _lacks_table_or_column(error: BaseException) -> bool:
    return isinstance(error, DatabaseError) and (
        sqlstate_of(error) in _UNDEFINED_TABLE_OR_COLUMN
        or any(words in str(error) for words in _SQLITE_UNDEFINED)
    )
