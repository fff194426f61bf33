"""What is particular to PostgreSQL: row locks, notifications, many hosts."""

import select
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from string import Formatter
from time import monotonic
from typing import Any

from django.db import Error

from fractor_django.conf import config
from fractor_django.core.loggers import logger

from .database import Database, columns_of, to_json
from .keepalive import tell_server
from .postgresql_pipeline import Pipeline, Taker
from .postgresql_session import Session, Statement

CHANNEL = "fractor"
_NOTIFY = f"SELECT pg_notify('{CHANNEL}', ?){{often}}"
# NOTIFY takes a lock of the whole server, so a connection sends at most one in this time. A
# listener polls again after this time, for the work that went unannounced.
QUIET_SECONDS = 0.01
# Notifications are only hints: PgBouncer's transaction mode drops them.
POLL_SECONDS = 0.5
RECONNECT_SECONDS = 5.0
# How long a supervisor waits for a lock. A peer's group commit is usually over by then.
LOCK_PATIENCE_SECONDS = 0.05

#: By the type of a column: the SQL that turns a list parameter into its values.
_UNPACK = {
    "int": "unnest(?::bigint[])",
    "real": "unnest(?::float8[])",
    "bool": "unnest(?::boolean[])",
    "text": "json_array_elements_text(?::json)",
}
_ELEMENT_TYPES = {"in_ids": "int", "in_texts": "text"}

# A table is vacuumed when its dead rows exceed its live ones by the first, or exceed the second.
FEWEST_DEAD_ROWS, MOST_DEAD_ROWS = 20_000, 300_000
_WARNING_SQLSTATE = "01000"
_PLAN_ONCE = {"plan_cache_mode": "force_generic_plan"}
_UNWANTED_PLANS = ("seqscan", "bitmapscan", "hashjoin", "mergejoin", "material")
# A queue's statistics are always stale, so the planner may only walk indexes.
_DISTRUST_STATISTICS = {f"enable_{plan}": "off" for plan in _UNWANTED_PLANS} | {"jit": "off"}
# The store locks a row and then reads what the last locker wrote, which an older snapshot hides.
_READ_COMMITTED = {"transaction_isolation": "'read committed'"}
_READ_COMMITTED_BY_DEFAULT = {"default_transaction_isolation": "'read committed'"}


class PostgreSQL(Database):
    """The store's connection to PostgreSQL, through psycopg 3."""

    shared = True
    marks = {
        "now": "(SELECT date_part('epoch', statement_timestamp()))",
        "minute": "(floor(date_part('epoch', statement_timestamp()) / 60) * 60)",
        "in_ids": "= ANY(ARRAY(SELECT unnest(?::bigint[])))",
        "in_texts": "= ANY(ARRAY(SELECT json_array_elements_text(?::json)))",
        "in_query": "= ANY(ARRAY",
        "end_query": ")",
        "top": "LATERAL (SELECT ctid, *",
        "end_top": ") AS top",
        "size": "octet_length({})",
        "row": "ctid",
        "looked_up": "ANY(ARRAY[{}])",
        "unestimated": "(SELECT {})",
        "unindexed": "{} || ''",
        "index": "",
        "often": "",
        "lock": "FOR UPDATE",
        "try_lock": "FOR UPDATE SKIP LOCKED",
    }
    _announced_at = 0.0
    #: Set within a transaction of the engine's on a dedicated connection.
    _pipeline: Pipeline | None = None

    @contextmanager
    def transaction(self, guarded: bool = True) -> Iterator[None]:
        outer = self._pipeline
        try:
            with super().transaction(guarded):
                try:
                    yield
                except BaseException:
                    # Entering a savepoint has flushed all that came before it.
                    if self._pipeline is not None:
                        self._pipeline.discard()
                    raise
        finally:
            self._pipeline = outer

    def later(self, sql: str, *parameters: Any, then: Taker | None = None) -> None:
        if self._pipeline is None:
            super().later(sql, *parameters, then=then)
        else:
            statement = _compile(sql)
            self._pipeline.add(statement.numbered, _values(statement, parameters), then)

    def flush(self) -> None:
        if self._pipeline:
            with self.connection.wrap_database_errors:
                self._pipeline.flush()

    @contextmanager
    def by_indexes(self) -> Iterator[None]:
        # The settings would last to the end of a caller's transaction, and reach its own queries.
        if self.in_transaction:
            yield
            return
        with self.atomic():
            self._set_up(_DISTRUST_STATISTICS)
            yield

    def snapshot_level(self) -> str | None:
        level: str = self.value("SHOW transaction_isolation").upper()
        return level if level in ("REPEATABLE READ", "SERIALIZABLE") else None

    @contextmanager
    def as_connected(self) -> Iterator[None]:
        self._connect()
        [(role, path)] = self.rows("SELECT current_setting('role'), current_setting('search_path')")
        own_role = self.connection.settings_dict["OPTIONS"].get("assume_role") or "none"
        self.execute("SELECT set_config('role', ?, true)", own_role)
        if self.value("SELECT to_regclass('fractor_item') IS NULL"):
            self.execute("SET LOCAL search_path TO DEFAULT")
        yield
        # The job's role and path are put back for its deferred triggers, which run at the commit.
        self.execute(
            "SELECT set_config('role', ?, true), set_config('search_path', ?, true)", role, path
        )

    def _notify(self, queue: str) -> None:
        # NOTIFY follows the transaction, as commits that notify reach the disk one at a time.
        if monotonic() - self._announced_at > QUIET_SECONDS:
            # The work is stored, and a poll finds it without the hint.
            with suppress(Error):
                self.execute(_NOTIFY, queue)
            self._announced_at = monotonic()

    def watcher(self) -> "Listener":
        return Listener(self)

    def vacuum(self) -> list[str]:
        # Each change of state leaves a dead index entry that claims have to read past. Autovacuum
        # waits for a share of the whole table, which a long history makes far too many.
        tables = self.column(
            """SELECT relid::regclass::text FROM pg_stat_user_tables
               WHERE starts_with(relname, 'fractor_') AND pg_table_is_visible(relid)
                 AND n_dead_tup > least(?, ? + n_live_tup)""",
            *(MOST_DEAD_ROWS, FEWEST_DEAD_ROWS),
        )
        raw, warnings = self.connection.connection, []

        def note(notice: Any) -> None:
            # A table that is skipped for its lock has another code, and is being vacuumed already.
            if notice.sqlstate == _WARNING_SQLSTATE:
                warnings.append(notice.message_primary)

        raw.add_notice_handler(note)
        try:
            for table in tables:
                self.execute(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP ON, TRUNCATE OFF) {table}")
        finally:
            raw.remove_notice_handler(note)
        return warnings

    def dedicate(self) -> None:
        self.connection.ensure_connection()
        session = self._session()
        if not session.dedicated and session.is_direct():
            self._configure(_PLAN_ONCE | _READ_COMMITTED_BY_DEFAULT | self._guards(), local=False)
            session.dedicate()
            if self._flush_first not in self.connection.execute_wrappers:
                self.connection.execute_wrappers.insert(0, self._flush_first)

    def _flush_first(self, execute: Any, *arguments: Any) -> Any:
        """A wrapper of Django's queries and savepoints, which come after what `later` has left."""
        self.flush()
        return execute(*arguments)

    def _begin(self, guarded: bool) -> None:
        self._set_up(self._guards() if guarded else {})
        self._pipeline = self._session().pipeline

    def _end(self, outermost: bool) -> None:
        if outermost and (pipeline := self._pipeline) is not None:
            if self.connection.needs_rollback:
                pipeline.discard()
            elif pipeline:
                # Django's commit then finds no transaction, and sends nothing.
                pipeline.add("COMMIT")
                self.flush()
            # The commit's callbacks are outside the transaction.
            self._pipeline = None

    def _guards(self) -> dict[str, str]:
        """A guarded transaction's settings. A frozen host must not keep locks past its lease."""
        lease = config().lease
        patience = min(LOCK_PATIENCE_SECONDS, lease) if self.of_supervisor else lease
        return {
            "idle_in_transaction_session_timeout": f"{lease * 1000:.0f}",
            "lock_timeout": f"{patience * 1000:.0f}",
        } | _DISTRUST_STATISTICS

    def _set_up(self, settings: dict[str, str]) -> None:
        """Set a new transaction's level and `settings`, which a dedicated session has already."""
        session = self._session()
        if not session.dedicated:
            self._configure(_READ_COMMITTED | settings, local=True)
        elif session.begins_with_snapshot:
            self._configure(_READ_COMMITTED, local=True)

    def _configure(self, settings: dict[str, str], local: bool) -> None:
        scope = "LOCAL" if local else "SESSION"
        sql = "; ".join(f"SET {scope} {name} = {value}" for name, value in settings.items())
        # Not through `Session`: it may send a query first, after which the level cannot change.
        with self.connection.wrap_database_errors:
            self.connection.connection.execute(sql, prepare=False)

    def _session(self) -> Session:
        # The session lives on the driver's connection, which a pool lends from thread to thread.
        raw = self.connection.connection
        session: Session | None = getattr(raw, "fractor_session", None)
        if session is None:
            pool = self.connection.settings_dict["OPTIONS"].get("pool")
            # A pool's `reset` may drop prepared statements, and psycopg would not know.
            resets = isinstance(pool, dict) and pool.get("reset")
            session = raw.fractor_session = Session(raw, self.connection.Database, not resets)
        return session

    def _send_statement(self, sql: str, parameters: Sequence[Any]) -> Any:
        statement, session = _compile(sql), self._session()
        values = _values(statement, parameters)
        try:
            return session.execute(statement, values)
        except self.connection.Database.errors.SerializationFailure:
            if session.in_transaction:
                raise
        # Outside a transaction, a statement runs at the server's default isolation level. A
        # stricter one gives the same result or this error, so the level is set only to retry.
        with session.raw.transaction():
            self._configure(_READ_COMMITTED, local=True)
            return session.execute(statement, values)

    @classmethod
    def _table(cls, columns: list[list[str]]) -> str:
        # An array for each column parses several times faster than JSON. They are unnested in step.
        return f"(SELECT {', '.join(f'{_UNPACK[kind]} AS {name}' for name, kind in columns)})"


@cache
def _compile(sql: str) -> Statement:
    types: list[list[str] | str | None] = []
    for text, mark, argument, _ in Formatter().parse(sql):
        types += [None] * f"{text}{argument}".count("?")
        if mark == "rows":
            types.append([kind for _, kind in columns_of(argument)])
        elif mark in _ELEMENT_TYPES:
            types.append(_ELEMENT_TYPES[mark])
    first, *rest = pieces = PostgreSQL._translate(sql).split("?")
    numbered = first + "".join(f"${number}{piece}" for number, piece in enumerate(rest, 1))
    return Statement("%s".join(pieces), numbered, types, often="{often}" in sql)


def _values(statement: Statement, parameters: Sequence[Any]) -> list[Any]:
    values = []
    for kinds, parameter in zip(statement.list_types, parameters, strict=True):
        if kinds is None:
            values.append(parameter)
        elif isinstance(kinds, str):
            values.append(_array(kinds, parameter))
        else:
            columns = zip(*parameter, strict=True) if parameter else [()] * len(kinds)
            values += map(_array, kinds, columns)
    return values


def _array(kind: str, elements: Sequence[Any]) -> str:
    text = to_json(elements).decode()
    return text if kind == "text" else f"{{{text[1:-1]}}}"


class Listener:
    """A `Watcher` that LISTENs on its own connection, outside any pool, or polls without one."""

    def __init__(self, db: PostgreSQL) -> None:
        self.named: Collection[str] = ()
        self._wrapper = db.connection
        self._raw: Any = None
        self._next_connect = 0.0
        self._poll_times = [0.0]

    def wait(self, timeout: float, wake_fd: int) -> bool:
        self.named = ()
        if self._raw is None and monotonic() >= self._next_connect:
            self._connect()
        with self._wrapper.wrap_database_errors:
            poll = select.poll()
            poll.register(wake_fd, select.POLLIN)
            if self._raw:
                poll.register(self._raw.fileno(), select.POLLIN)
            ready = dict(poll.poll(max(0, min(timeout, self._poll_times[0] - monotonic())) * 1000))
            now = monotonic()
            if self._raw and self._raw.fileno() in ready:
                self._read()
                self._poll_times = [now + QUIET_SECONDS * factor for factor in (0.5, 1.5, 5)]
                return True
        if now < self._poll_times[0]:
            return False
        self._poll_times = self._poll_times[1:] or [now + POLL_SECONDS]
        return True

    def close(self) -> None:
        if self._raw:
            self._raw.close()

    def _read(self) -> None:
        try:
            self._raw.pgconn.consume_input()
            notices = iter(self._raw.pgconn.notifies, None)
            self.named = {each.extra.decode(errors="replace") for each in notices} - {""}
        except self._wrapper.Database.OperationalError:
            # The server also ends a connection that a busy supervisor has long left unread.
            self.close()
            self._raw = None

    def _connect(self) -> None:
        driver = self._wrapper.Database
        try:
            self._raw = driver.connect(**self._wrapper.get_connection_params(), autocommit=True)
        except driver.OperationalError as error:
            # If this were raised, the supervisor would drop its own connection as in an outage.
            if not self._next_connect:
                logger.warning("Cannot listen for new work, and polls for it meanwhile: %s", error)
            self._next_connect = monotonic() + RECONNECT_SECONDS
            return
        with self._wrapper.wrap_database_errors:
            tell_server(self._wrapper.settings_dict, self._raw, driver)
            self._raw.execute(f"LISTEN {CHANNEL}")
