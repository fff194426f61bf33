"""Runs the store's SQL on a Django connection.

Statements use `?` for parameters. What differs between the databases is written as marks, which
are the fields of `str.format`, so a literal brace is doubled:

- `{now}`, `{minute}`: the database's clock and the start of its minute, in seconds since 1970.
- `{in_ids}`, `{in_texts}`: membership of a list, which is one parameter.
- `{rows: id int, name text}`: a table made of a list of tuples, which is one parameter.
- `{often}`: the statement is worth preparing on a caller's or a job's connection.
- `{size: name}`: the length of a text, in whichever unit is quicker to find.
- `{row}`: the column that finds a locked row again most quickly.
- `{lock}`, `{try_lock}`: lock the selected rows, waiting for them or skipping them.

A queue's statistics are always out of date, so these marks keep the planner from a costly guess:

- `{in_query}(SELECT ...){end_query}`: membership of a query, which is run once and first.
- `CROSS JOIN {top:table} FROM table ... LIMIT ?{end_top}`: the query's rows, as `top`, for each row
  of the join's other side.
- `{index: name}`: after a table, the index that SQLite must use where another looks as good.
- `{looked_up:r.id}`: the other side of a join on a key, so that each row is looked up by its index.
  Given a plain equality, PostgreSQL may scan a table that was small when it was last analysed.
- `{unindexed:state}`: a text column whose indexes the planner must not use.
- `{unestimated:'ready'}`: a state that the planner cannot see. Otherwise PostgreSQL may walk that
  state's whole index to find the items of one job.
"""

import tempfile
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from string import Formatter
from typing import Any, ClassVar, Protocol

import msgspec
from django.db import transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.dispatch import Signal

from fractor_django.core.loggers import logger

to_json = msgspec.json.Encoder().encode

#: Functions that a transaction calls, before it commits, with the queues that it gave new work.
readied_listeners: list[Callable[["Database", Iterable[str]], None]] = []


class Watcher(Protocol):
    """Tells an idle supervisor that there may be new work."""

    #: The queues that were named in the last wait, as having new work. It is only a hint.
    named: Collection[str]

    def wait(self, timeout: float, wake_fd: int) -> bool:
        """Return true when it is time to look for work. A readable `wake_fd` ends the wait."""

    def close(self) -> None: ...


class Database:
    """One thread's connection to the queue's database. A subclass holds what is particular."""

    marks: ClassVar[dict[str, str]]
    #: Whether supervisors can be on other hosts.
    shared: ClassVar[bool]
    _on_commit: weakref.ref[Any] | None = None

    def __init__(self, connection: Any) -> None:
        self.connection = connection
        #: By queue: how many items this transaction has made ready and has not claimed.
        self.readied: Counter[str] = Counter()
        #: Within an atomic job's transaction: the items that it has cancelled.
        self.cancelled_in_attempt: set[int] | None = None
        #: Set in a supervisor's threads. Their transactions give way to the application's.
        self.of_supervisor = False
        # A backend that overrides `cursor()` may set up the session there, as django-tenants does.
        self._has_own_cursor = any(
            getattr(type(connection), name) is not getattr(BaseDatabaseWrapper, name)
            for name in ("cursor", "_cursor")
        )

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        with self.connection.wrap_database_errors:
            rows: list[Any] = self._run(sql, parameters).fetchall()
        return rows

    def column(self, sql: str, *parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(sql, *parameters)]

    def value(self, sql: str, *parameters: Any) -> Any:
        rows = self.rows(sql, *parameters)
        return rows[0][0] if rows else None

    def execute(self, sql: str, *parameters: Any) -> int:
        """Return how many rows changed."""
        with self.connection.wrap_database_errors:
            count: int = self._run(sql, parameters).rowcount
        return count

    def later(
        self, sql: str, *parameters: Any, then: Callable[[list[Any]], object] | None = None
    ) -> None:
        """Run a statement in its order, but perhaps only with the next one or with the commit.

        That saves a round trip. `then` gets the rows, and the statement's error may come as late.
        """
        if then:
            then(self.rows(sql, *parameters))
        else:
            self.execute(sql, *parameters)

    def flush(self) -> None:
        """Run what `later` has left."""

    def update_each(self, sql: str, rows: list[Any], keys: str) -> list[Any]:
        """Run an UPDATE by `rows`, which start with `keys`. Return the keys of those it changed."""
        return self.rows(f"{sql} RETURNING {keys}", rows)

    def now(self) -> float:
        return float(self.value("SELECT {now}"))

    @contextmanager
    def transaction(self, guarded: bool = True) -> Iterator[None]:
        """A write transaction of the engine's, or a savepoint in the caller's.

        The engine's own is READ COMMITTED. `guarded` adds the engine's timeouts and planner
        settings, which a transaction that runs the user's code must not have.
        """
        outermost = not self.in_transaction
        with self.atomic():
            if outermost:
                self.readied.clear()
                self._begin(guarded)
            yield
            if +self.readied:
                self.announce(next(iter(+self.readied)))
                for listener in readied_listeners:
                    listener(self, +self.readied)
                self.readied.clear()
            self._end(outermost)

    @property
    def in_transaction(self) -> bool:
        """Whether a block begun now would be part of the caller's transaction."""
        return bool(self.connection.in_atomic_block or not self.connection.get_autocommit())

    def snapshot_level(self) -> str | None:
        """The open transaction's isolation level, if that hides what others commit meanwhile."""
        return None

    def atomic(self) -> Any:
        """Django's `atomic`, at the project's isolation level. Safe for reading before writing."""
        return transaction.atomic(self.connection.alias)

    def by_indexes(self) -> AbstractContextManager[None]:
        """Wraps reads that must walk indexes, whatever the planner's statistics say."""
        return nullcontext()

    def as_connected(self) -> AbstractContextManager[None]:
        """Wraps the store's statements in a job's transaction, undoing a `SET ROLE` meanwhile."""
        return nullcontext()

    def announce(self, queue: str = "") -> None:
        """Hint to supervisors that there is work, or will be once the transaction commits."""
        if not self.connection.in_atomic_block:
            self._notify(queue)
        elif not (self._on_commit and self._on_commit()):
            callback = partial(self._notify, queue)
            # Django drops the callback at a commit or a rollback, and one is enough until then.
            self._on_commit = weakref.ref(callback)
            self.connection.on_commit(callback)

    def dedicate(self) -> None:
        """Tune a connection that only the engine uses. Call it between transactions."""

    @property
    def lock_directory(self) -> Path:
        """Where processes of one host keep their lock files."""
        return Path(tempfile.gettempdir())

    def vacuum(self) -> list[str]:
        """Clear the engine's tables of dead rows, which slow claims. Never in a transaction.

        Return the database's warnings, its only sign that it has skipped a table.
        """
        return []

    def turn_at_long_writes(self) -> AbstractContextManager[None]:
        """Wraps a job's transaction, which is one of a long series, so that others get between."""
        return nullcontext()

    def watcher(self) -> Watcher:
        raise NotImplementedError

    def send(self, signal: Signal, sender: type, **arguments: Any) -> None:
        """Send a Django signal once the transaction has committed."""
        if signal.receivers:
            self.connection.on_commit(partial(_send, signal, sender, arguments))

    def _begin(self, guarded: bool) -> None:
        """Give a new transaction of the engine's its settings."""

    def _end(self, outermost: bool) -> None:
        """Called last in a transaction or a savepoint of the engine's that has not raised."""

    def _notify(self, queue: str) -> None:
        raise NotImplementedError

    def _run(self, sql: str, parameters: Sequence[Any]) -> Any:
        # The driver's own cursor, so that `DEBUG=True` keeps no log of the engine's statements.
        connection = self.connection
        # A supervisor's transaction has done these checks at its start, and sends many statements.
        begun = self.of_supervisor and connection.in_atomic_block and connection.connection
        if not begun or self._has_own_cursor or connection.closed_in_transaction:
            self._connect()
        connection.validate_no_broken_transaction()
        return self._send_statement(sql, parameters)

    def _connect(self) -> None:
        """Do all that Django does before it hands out a cursor."""
        connection = self.connection
        if self._has_own_cursor:
            connection.cursor().close()
        else:
            connection.close_if_health_check_failed()
            connection.ensure_connection()
            connection.validate_thread_sharing()

    def _send_statement(self, sql: str, parameters: Sequence[Any]) -> Any:
        raise NotImplementedError

    @classmethod
    @cache
    def _translate(cls, sql: str) -> str:
        """`sql` with its marks expanded. Its parameters are still `?`."""
        parts = []
        for text, mark, argument, _ in Formatter().parse(sql):
            parts.append(text)
            if mark == "rows":
                parts.append(cls._table(columns_of(argument)))
            elif mark is not None:
                parts.append(cls.marks[mark].format(argument))
        return "".join(parts)

    @classmethod
    def _table(cls, columns: list[list[str]]) -> str:
        raise NotImplementedError


def _send(signal: Signal, sender: type, arguments: dict[str, Any]) -> None:
    # The change is committed, so nothing may be raised. `send_robust` lets some things through.
    try:
        signal.send_robust(sender, **arguments)
    except (Exception, SystemExit):
        logger.exception("A signal's receiver raised.")


def columns_of(argument: str | None) -> list[list[str]]:
    """The name and the type of each column that a `rows` mark lists."""
    return [column.split() for column in (argument or "").split(",")]


# The condition that an item is running. The `||` keeps planners off the index of running items,
# which they would otherwise walk once for each row of a batch.
RUNNING_UNINDEXED = "state || '' = 'running'"


def unlocked_page(table: str, where: str, key: str = "id") -> str:
    """A condition that locks up to `?` matching rows, skipping those that others have locked."""
    rows = f"SELECT {key} FROM {table} WHERE {where} LIMIT ? {{try_lock}}"
    return f"{key} {{in_query}}({rows}){{end_query}}"
