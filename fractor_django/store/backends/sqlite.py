"""What is particular to SQLite: one writer, one host."""

import select
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from time import monotonic
from typing import Any

from .database import Database, to_json
from .sqlite_bells import Bell, Ringer
from .sqlite_turns import Turns, is_write

# RETURNING came with this version.
MINIMUM_VERSION = (3, 35)
BUSY_SECONDS = 300
# How often an idle supervisor looks for work that no bell has told of, and one without a bell.
POLL_SECONDS, DEAF_POLL_SECONDS = 0.025, 0.003
# `update_each` counts changed rows from this size up. Below it, the savepoint costs too much.
COUNTED_ROWS = 100
# How often a dedicated connection looks whether the schema has changed.
SCHEMA_SECONDS = 1.0


class SQLite(Database):
    """The store's connection to SQLite."""

    shared = False
    marks = {
        "now": "((julianday('now') - 2440587.5) * 86400.0)",
        "minute": "(strftime('%s', 'now') / 60 * 60)",
        "in_ids": "IN (SELECT value FROM json_each(?))",
        "in_texts": "IN (SELECT value FROM json_each(?))",
        "in_query": "IN ",
        "end_query": "",
        # A write transaction locks the whole database.
        "lock": "",
        "try_lock": "",
        "top": "{} AS top WHERE top.id IN (SELECT id",
        "end_top": ")",
        "size": "length({})",
        "row": "id",
        "looked_up": "{}",
        "unestimated": "{}",
        "unindexed": "+{}",
        "often": "",
        "index": "INDEXED BY {}",
    }
    announced = False
    _dedicated: Any = None
    _schema: int | None = None
    _schema_at = 0.0

    @contextmanager
    def atomic(self) -> Iterator[None]:
        # A deferred transaction that reads and then writes fails at once if another has written.
        self.connection.ensure_connection()
        mode, self.connection.transaction_mode = self.connection.transaction_mode, "IMMEDIATE"
        try:
            with super().atomic():
                yield
        finally:
            self.connection.transaction_mode = mode

    @contextmanager
    def transaction(self, guarded: bool = True) -> Iterator[None]:
        turns = self.of_supervisor and self._turns_outside_transaction()
        with turns.serial() if turns else nullcontext(), super().transaction(guarded):
            if turns:
                # The first callback, so that no signal's receiver keeps other writers waiting.
                self.connection.on_commit(turns.end_turn)
            yield

    def turn_at_long_writes(self) -> AbstractContextManager[None]:
        turns = self._turns_outside_transaction()
        return turns.serial() if turns else nullcontext()

    def _turns_outside_transaction(self) -> Turns | None:
        return None if self.in_transaction else _turns_of(self.connection)

    @property
    def lock_directory(self) -> Path:
        """A folder beside the database's file, which every process that uses the file can reach."""
        if self.connection.is_in_memory_db():
            return super().lock_directory
        self._connect()
        with self.connection.wrap_database_errors:
            directory = Path(_lock_directory(self.connection))
        directory.mkdir(exist_ok=True)
        return directory

    def dedicate(self) -> None:
        self.connection.ensure_connection()
        if self._dedicated is not self.connection.connection:
            self._dedicated = self.connection.connection
            # A batch's changed pages and its temporary tables then stay in memory.
            self.execute("PRAGMA cache_size = -16000")
            self.execute("PRAGMA temp_store = MEMORY")
            self._schema, self._schema_at = None, 0.0
        # A connection reads the statistics anew whenever the schema has changed.
        if monotonic() >= self._schema_at:
            self._schema_at = monotonic() + SCHEMA_SECONDS
            if self._schema != (schema := self.value("PRAGMA schema_version")):
                self._distrust_statistics()
                self._schema = schema

    def _distrust_statistics(self) -> None:
        """Plan as for large tables, though an application's ANALYZE may have found them small.

        The planner keeps what it has loaded. The rollback leaves the stored statistics alone, as
        `PRAGMA optimize` would gather them again and again.
        """
        stored = self.column("SELECT name FROM sqlite_schema WHERE name GLOB 'sqlite_stat[14]'")
        if not stored:
            return
        with self.atomic():
            for table in stored:
                self.execute(f"DELETE FROM {table} WHERE tbl GLOB 'fractor_*'")
            self.execute(
                """INSERT INTO sqlite_stat1 SELECT name, NULL, '1048576' FROM sqlite_schema
                   WHERE type = 'table' AND name GLOB 'fractor_*'"""
            )
            self.execute("ANALYZE sqlite_schema")
            self.connection.set_rollback(True)

    def update_each(self, sql: str, rows: list[Any], keys: str) -> list[Any]:
        # Nearly always every row is changed, and counting is far cheaper than RETURNING.
        if len(rows) >= COUNTED_ROWS:
            with self.atomic():
                if self.execute(sql, rows) == len(rows):
                    return rows
                self.connection.set_rollback(True)
        return super().update_each(sql, rows, keys)

    def _send_statement(self, sql: str, parameters: Sequence[Any]) -> Any:
        if list in map(type, parameters):
            parameters = [to_json(p).decode() if type(p) is list else p for p in parameters]
        raw = self.connection.connection
        if not raw.in_transaction and is_write(sql) and (turns := _turns_of(self.connection)):
            return turns.write(raw.execute, self._translate(sql), parameters)
        return raw.execute(self._translate(sql), parameters)

    def _notify(self, queue: str) -> None:
        # `data_version` tells other connections, but ignores this connection's own commits.
        self.announced = True
        if ringer := getattr(self.connection, "fractor_ringer", None):
            ringer.ring()

    def watcher(self) -> "VersionWatcher":
        return VersionWatcher(self)

    @classmethod
    def _table(cls, columns: list[list[str]]) -> str:
        fields = (
            f"json_extract(value, '$[{at}]') AS {name}" for at, (name, _) in enumerate(columns)
        )
        return f"(SELECT {', '.join(fields)} FROM json_each(?))"


class VersionWatcher:
    """A `Watcher` of `data_version`, which changes when another connection commits.

    It looks when its bell is rung, and polls for the writers that do not ring.
    """

    named: Collection[str] = ()

    def __init__(self, db: SQLite) -> None:
        self._db = db
        self._version = None
        self._bell: Bell | None = None
        with suppress(OSError):
            self._bell = None if db.connection.is_in_memory_db() else Bell(db.lock_directory)

    def wait(self, timeout: float, wake_fd: int) -> bool:
        self._db.connection.ensure_connection()
        execute, bell = self._db.connection.connection.execute, self._bell
        poll = select.poll()
        poll.register(wake_fd, select.POLLIN)
        if bell:
            poll.register(bell.descriptor, select.POLLIN)
        deadline, every = monotonic() + timeout, POLL_SECONDS if bell else DEAF_POLL_SECONDS
        with self._db.connection.wrap_database_errors:
            while True:
                version = execute("PRAGMA data_version").fetchall()
                if version != self._version or self._db.announced:
                    self._version, self._db.announced = version, False
                    return True
                left = deadline - monotonic()
                if left <= 0 or wake_fd in (ready := dict(poll.poll(min(left, every) * 1000))):
                    return False
                if ready and bell:
                    bell.silence()

    def close(self) -> None:
        if self._bell:
            self._bell.close()


def prepare_connection(connection: Any) -> None:
    """Make `startproject`'s settings safe for several writers. What `OPTIONS` sets is kept."""
    options, raw = connection.settings_dict["OPTIONS"], connection.connection
    own_pragmas = options.get("init_command", "").lower()
    if "timeout" not in options and "busy_timeout" not in own_pragmas:
        raw.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")
    if "transaction_mode" not in options:
        connection.transaction_mode = "IMMEDIATE"
    if "journal_mode" not in own_pragmas:
        raw.execute("PRAGMA journal_mode = WAL")
    if "synchronous" not in own_pragmas:
        raw.execute("PRAGMA synchronous = FULL")
    directory = None if connection.is_in_memory_db() else _lock_directory(connection)
    connection.fractor_turns = directory and Turns(raw, directory)
    connection.fractor_ringer = directory and Ringer(directory)
    if _write_in_turn not in connection.execute_wrappers:
        # This wrapper goes first, as Django's `execute_wrapper()` pops the last one when it exits.
        connection.execute_wrappers.insert(0, _write_in_turn)


def _lock_directory(connection: Any) -> str:
    [(_, _, file), *_] = connection.connection.execute("PRAGMA database_list").fetchall()
    return f"{file}-locks"


def _turns_of(connection: Any) -> Turns | None:
    return getattr(connection, "fractor_turns", None)


def _write_in_turn(execute: Any, sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """A wrapper of Django's queries, which puts the application's own writes in the queue."""
    connection = context["connection"]
    if is_write(sql) and (turns := _turns_of(connection)):
        return turns.write(execute, sql, params, many, context)
    return execute(sql, params, many, context)
