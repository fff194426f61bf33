"""Jobs that take turns, or keep an order."""

import time
from operator import itemgetter

from benchmarks.ledger import mark
from fractor_django import Limit, Retry, Work, Worker, current_context

from .plain import Clock, NoOp

NOISY_SECONDS = 0.002
ORDERED_KEYS = 1000
# Coprime with the keys, so that failures fall on all of them.
FAILS_EVERY = 101


class ForTenant(Worker[tuple[int, int], float]):
    """Takes its number and its tenant, and gives the time at which it began."""

    seconds = 0.0

    def process(self, work: Work[tuple[int, int]]) -> float:
        began = time.monotonic()
        mark(work.input[0])
        if self.seconds:
            time.sleep(self.seconds)
        return began


class Fair(ForTenant):
    """Its tenants take turns."""

    fair_by = itemgetter(1)


class SlowFair(Fair):
    """Is slow enough that its backlog outlasts the trial."""

    seconds = NOISY_SECONDS


class SlowLimited(ForTenant):
    """The same with no turns, and one job at a time for each tenant."""

    seconds = NOISY_SECONDS
    limit = Limit(itemgetter(1), concurrency=1)


class FewFairKeys(NoOp):
    """Ten keys take turns."""

    fair_by = staticmethod(lambda number: number % 10)


class ManyFairKeys(NoOp):
    """Up to 100,000 keys take turns."""

    fair_by = staticmethod(lambda number: number % 100_000)


class Ordered(Clock):
    """Keeps the order of each key. Some fail their first attempt, before they mark the ledger."""

    limit = Limit(lambda number: number % ORDERED_KEYS, ordered=True)
    retry = Retry(attempts=2, delay=0.01)

    def process(self, work: Work[int]) -> float:
        if work.input % FAILS_EVERY == 0 and current_context().attempt == 1:
            raise ConnectionError(f"Job {work.input} fails once on purpose.")
        return super().process(work)
