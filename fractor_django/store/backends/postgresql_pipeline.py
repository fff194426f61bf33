"""Sends a dedicated connection's statements to PostgreSQL several to a round trip.

This uses libpq's pipeline mode through `psycopg.pq`. psycopg's own `pipeline()` spends a round
trip on each BEGIN and another on leaving the block, which is most of what there is to save.
"""

import select
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

#: What takes the rows of a statement that was sent later.
Taker = Callable[[list[Any]], object]

# As in psycopg, the statements that a connection keeps prepared are bounded.
MOST_PREPARED = 500


class Answer(NamedTuple):
    """A statement's result, with as much of a cursor's interface as the store uses."""

    rows: list[Any]
    rowcount: int

    def fetchall(self) -> list[Any]:
        return self.rows


class _Prepared(NamedTuple):
    """A statement's name on the server, and the converter of its rows."""

    name: bytes
    transformer: Any


class Pipeline:
    """A queue of statements for `raw`, a psycopg connection. It is idle between flushes."""

    def __init__(self, raw: Any, driver: Any) -> None:
        self._raw, self._driver = raw, driver
        self._transformer = driver.adapt.Transformer(raw)
        self._queue: list[tuple[str, Sequence[Any], Taker | None]] = []
        self._prepared: dict[tuple[str, Any], _Prepared] = {}
        self._names = 0
        # psycopg drops all prepared statements at a rollback, if it has some of its own.
        raw.prepare_threshold = None
        raw.execute("BEGIN")
        raw.rollback()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, sql: str, values: Sequence[Any] = (), then: Taker | None = None) -> None:
        self._queue.append((sql, values, then))

    def discard(self) -> None:
        self._queue.clear()

    def flush(self) -> Answer:
        """Run the queue, and return its last statement's answer. The first error ends it."""
        raw, pgconn, pq = self._raw, self._raw.pgconn, self._driver.pq
        queue, self._queue = self._queue, []
        if not raw.autocommit and pgconn.transaction_status == pq.TransactionStatus.IDLE:
            queue.insert(0, ("BEGIN", (), None))
        if len(self._prepared) > MOST_PREPARED:
            self._prepared.clear()
            queue.insert(0, ("DEALLOCATE ALL", (), None))
        # A value that cannot be sent raises here, before anything has been.
        requests = [(sql, *self._dump(values)) for sql, values, _ in queue]
        try:
            pgconn.enter_pipeline_mode()
            fresh: dict[tuple[str, Any], _Prepared] = {}
            sent = [self._send(*request, fresh) for request in requests]
            pgconn.pipeline_sync()
            results = iter(self._receive())
            pgconn.exit_pipeline_mode()
        except BaseException:
            # Nothing more can be said on a connection that was left in the middle of this.
            raw.close()
            raise
        answers = []
        for key, prepared, is_new in sent:
            if is_new:
                self._check(next(results))
                self._prepared[key] = prepared
            answers.append(self._answer(self._check(next(results)), prepared.transformer))
        for (_, _, then), answer in zip(queue, answers, strict=True):
            if then:
                then(answer.rows)
        return answers[-1]

    def _dump(self, values: Sequence[Any]) -> tuple[Any, Any]:
        if not values:
            return (), None
        formats = [self._driver.adapt.PyFormat.TEXT] * len(values)
        dumped = self._transformer.dump_sequence(values, formats)
        return self._transformer.types, dumped

    def _send(
        self, sql: str, types: Any, values: Any, fresh: dict[tuple[str, Any], _Prepared]
    ) -> tuple[tuple[str, Any], _Prepared, bool]:
        pgconn, key = self._raw.pgconn, (sql, types)
        prepared = known = self._prepared.get(key) or fresh.get(key)
        if prepared is None:
            self._names += 1
            name = b"fractor_%d" % self._names
            prepared = fresh[key] = _Prepared(name, self._driver.adapt.Transformer(self._raw))
            pgconn.send_prepare(name, sql.encode(self._raw.info.encoding), types)
        pgconn.send_query_prepared(prepared.name, values)
        return key, prepared, known is None

    def _receive(self) -> list[Any]:
        """Wait without the GIL, and return the results that come before the pipeline's end."""
        pgconn, end = self._raw.pgconn, self._driver.pq.ExecStatus.PIPELINE_SYNC
        results: list[Any] = []
        poll = select.poll()
        while True:
            while pgconn.is_busy():
                unsent = select.POLLOUT if pgconn.flush() else 0
                poll.register(pgconn.socket, select.POLLIN | unsent)
                poll.poll()
                pgconn.consume_input()
            if (result := pgconn.get_result()) is None:
                if pgconn.status != self._driver.pq.ConnStatus.OK:
                    raise self._driver.OperationalError("The connection is lost.")
            elif result.status == end:
                return results
            else:
                results.append(result)

    def _check(self, result: Any) -> Any:
        if result.status == self._driver.pq.ExecStatus.FATAL_ERROR:
            raise self._driver.errors.error_from_result(result, self._raw.info.encoding)
        return result

    def _answer(self, result: Any, transformer: Any) -> Answer:
        rows = []
        if count := result.ntuples:
            transformer.set_pgresult(result, set_loaders=transformer.pgresult is None)
            rows = transformer.load_rows(0, count, tuple)
        return Answer(rows, result.command_tuples or 0)
