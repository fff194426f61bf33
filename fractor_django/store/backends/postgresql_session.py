"""Prepares statements on one PostgreSQL connection, where that is safe and pays."""

from time import monotonic
from typing import Any, NamedTuple

from .postgresql_pipeline import Pipeline

# A connection that serves one web request would spend more on preparing than it saves.
WARM_AFTER = 10
# A plan that was made while the tables were small is not kept for long.
REPLAN_SECONDS = 2.0


class Statement(NamedTuple):
    """A statement of the store, translated for PostgreSQL."""

    #: With `%s` for its parameters, as Django's cursors take it.
    text: str
    #: With `$1`, `$2`, ..., as a prepared statement takes it.
    numbered: str
    #: For each parameter: the types of its columns, the type of its elements, or `None`.
    list_types: list[list[str] | str | None]
    often: bool


class Session:
    """The state of `raw`, a psycopg connection. A `dedicated` one prepares every statement."""

    def __init__(self, raw: Any, driver: Any, may_prepare: bool) -> None:
        self.raw = raw
        self.dedicated = False
        self.pipeline: Pipeline | None = None
        self._driver = driver
        self._may_prepare = may_prepare
        self._cursor: Any = None
        self._direct: bool | None = None
        self._uses = 0
        self._planned_at = monotonic()

    def dedicate(self) -> None:
        self.dedicated = True
        if self._driver.Pipeline.is_supported():
            self.pipeline = Pipeline(self.raw, self._driver)

    def is_direct(self) -> bool:
        """Whether there is no pooler in between. A pooler tells clients a made-up process id."""
        if self._direct is None:
            [pid] = self.raw.execute("SELECT pg_backend_pid()").fetchone()
            self._direct = pid == self.raw.info.backend_pid
        return self._direct

    @property
    def begins_with_snapshot(self) -> bool:
        """Whether `OPTIONS` has psycopg begin each transaction above READ COMMITTED."""
        levels = self._driver.IsolationLevel
        return self.raw.isolation_level in (levels.REPEATABLE_READ, levels.SERIALIZABLE)

    @property
    def in_transaction(self) -> bool:
        return bool(self.raw.info.transaction_status != self._driver.pq.TransactionStatus.IDLE)

    def execute(self, statement: Statement, values: list[Any]) -> Any:
        raw, often = self.raw, statement.often
        self._uses += often and self._may_prepare
        if not (self.dedicated or (often and self._uses > WARM_AFTER and self.is_direct())):
            return raw.execute(statement.text, values)
        if monotonic() - self._planned_at > REPLAN_SECONDS:
            self._planned_at = monotonic()
            if self.pipeline is None:
                raw.execute("DISCARD PLANS")
            else:
                self.pipeline.add("DISCARD PLANS")
        if self.pipeline is not None:
            self.pipeline.add(statement.numbered, values)
            return self.pipeline.flush()
        self._cursor = self._cursor or self._driver.RawCursor(raw)
        # Django turns preparing off, and it must stay off for Django's own queries.
        threshold, raw.prepare_threshold = raw.prepare_threshold, 0
        try:
            return self._cursor.execute(statement.numbered, values)
        finally:
            raw.prepare_threshold = threshold
