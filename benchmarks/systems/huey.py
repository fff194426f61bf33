"""huey, on SQLite with `fsync=True` and a 10 ms poll, or on PostgreSQL with LISTEN."""

import time

from huey import PostgresHuey, SqliteHuey, chord

from benchmarks.ledger import mark
from benchmarks.trial import current

from .system import CHAIN_LENGTH, FlowRacer, Result

OPTIONS = ["--quiet", "--no-periodic", "-w2", "-kprocess", "--delay=0.01", "--max-delay=0.01"]

if current().on_sqlite:
    huey = SqliteHuey(filename=current().url.removeprefix("sqlite:///"), fsync=True, timeout=60)
else:
    huey = PostgresHuey(dsn=current().url)


def _clock(number: int) -> float:
    began = time.monotonic()
    mark(number)
    return began


def _step(number: int) -> int:
    return mark(number) + 1


def _join(number: int, results: list[int]) -> int:
    mark(number)
    return sum(results)


no_op, clock, step, join = (huey.task()(function) for function in (mark, _clock, _step, _join))


class System(FlowRacer):
    """It has no bulk insert, so `enqueue_many` commits each job."""

    def commands(self) -> list[list[str]]:
        return [["-m", "huey.bin.huey_consumer", f"{__name__}.huey", *OPTIONS]]

    def enqueue_many(self, numbers: range) -> None:
        no_op.map(numbers)

    def enqueue(self, number: int) -> None:
        no_op(number)

    def enqueue_clock(self, number: int) -> Result:
        result = clock(number)
        return lambda: result.get(blocking=True, timeout=10, preserve=True)

    def chain(self, first: int) -> Result:
        pipeline = step.s(first)
        for _ in range(CHAIN_LENGTH - 1):
            pipeline = pipeline.then(step)
        *_, last = huey.enqueue(pipeline)
        return lambda: last.get(preserve=True)

    def fan_out(self, numbers: range) -> Result:
        result = huey.enqueue(chord([no_op.s(n) for n in numbers], join.s(numbers.stop)))
        return lambda: result.get(preserve=True)

    def waiting(self) -> int:
        return int(huey.pending_count())

    def has_finished(self, jobs: int) -> bool:
        return bool(huey.result_count() >= jobs)
