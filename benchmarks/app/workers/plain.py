"""The jobs. Each takes its number, and marks the ledger with it."""

import asyncio
import time
from datetime import date

from benchmarks.app.saving import save_customer
from benchmarks.ledger import mark
from fractor_django import Limit, Work, Worker, worker
from project.customers.models import Customer

CPU_SECONDS = 0.001
SLEEP_SECONDS = 0.05


class NoOp(Worker[int, int]):
    """Does nothing else."""

    def process(self, work: Work[int]) -> int:
        return mark(work.input)


@worker
def no_op(number: int) -> int:
    """`NoOp` as a function."""
    return mark(number)


class Step(Worker[int, int]):
    """Gives the number of the next job in a chain."""

    def process(self, work: Work[int]) -> int:
        return mark(work.input) + 1


class Clock(Worker[int, float]):
    """Gives the time at which it began."""

    def process(self, work: Work[int]) -> float:
        began = time.monotonic()
        mark(work.input)
        return began


class Burn(Worker[int, int]):
    """Uses CPU time, not wall time, so that whatever else takes the CPU shows."""

    def process(self, work: Work[int]) -> int:
        mark(work.input)
        end = time.thread_time() + CPU_SECONDS
        while time.thread_time() < end:
            pass
        return work.input


class Sleep(Worker[int, int]):
    """Holds its thread."""

    def process(self, work: Work[int]) -> int:
        mark(work.input)
        time.sleep(SLEEP_SECONDS)
        return work.input


class AsyncSleep(Worker[int, int]):
    """Awaits."""

    async def process(self, work: Work[int]) -> int:
        mark(work.input)
        await asyncio.sleep(SLEEP_SECONDS)
        return work.input


class Atomic(Worker[int, int]):
    """Inserts a row through the ORM."""

    atomic = True

    def process(self, work: Work[int]) -> int:
        Customer.objects.create(id=mark(work.input), signup_date=date(2024, 1, 1))
        return work.input


class Save(Worker[int, int]):
    """Loads a model and saves it."""

    def process(self, work: Work[int]) -> int:
        return save_customer(work.input)


class OneKey(NoOp):
    """All share a limit that is wider than the pool."""

    limit = Limit("one", concurrency=100)


class ManyKeys(NoOp):
    """They are spread over 10,000 limits."""

    limit = Limit(lambda number: number % 10_000, concurrency=1)


class Fail(Worker[int, int]):
    """Is dead after one attempt."""

    def process(self, work: Work[int]) -> int:
        raise ValueError(f"Job {mark(work.input)} fails on purpose.")


class Large(Worker[tuple[int, str], int]):
    """Takes a long text beside its number."""

    def process(self, work: Work[tuple[int, str]]) -> int:
        mark(work.input[0])
        return len(work.input[1])
