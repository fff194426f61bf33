"""pgqueuer on asyncpg and uvloop, in batches of 1,000. Run as a module, this is one worker."""

import asyncio
from typing import Any

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

from benchmarks.ledger import mark
from benchmarks.trial import current

from .system import QueueRacer, expect

BATCH = 1000


class System(QueueRacer):
    """It stores no results: a finished job's row moves to its log table."""

    def __init__(self) -> None:
        super().__init__()
        self._run = asyncio.Runner(loop_factory=uvloop.new_event_loop).run
        self._connection, self._queries = self._run(_connect())
        self._run(self._queries.install())

    def commands(self) -> list[list[str]]:
        return [["-m", __name__]] * current().processes

    def enqueue_many(self, numbers: range) -> None:
        payloads, count = [b"%d" % number for number in numbers], len(numbers)
        self._run(self._queries.enqueue(["no_op"] * count, payloads, [0] * count))

    def waiting(self) -> int:
        return self._value("SELECT count(*) FROM pgqueuer")

    def has_finished(self, jobs: int) -> bool:
        return not self._value("SELECT count(*) FROM (SELECT id FROM pgqueuer LIMIT 1) AS one")

    def verify(self, jobs: int) -> None:
        super().verify(jobs)
        logged = self._value("SELECT count(*) FROM pgqueuer_log WHERE status = 'successful'")
        expect("logged successes", logged, jobs)

    def _value(self, sql: str) -> int:
        return int(self._run(self._connection.fetchval(sql)))


async def _connect() -> tuple[Any, Any]:
    connection = await asyncpg.connect(current().url)
    return connection, Queries(AsyncpgDriver(connection))


async def _no_op(job: Any) -> None:
    mark(int(job.payload))


async def _work() -> None:
    _, queries = await _connect()
    manager = QueueManager(queries)
    manager.entrypoint("no_op")(_no_op)
    await manager.run(batch_size=BATCH)


if __name__ == "__main__":
    uvloop.run(_work())
