"""One `WorkerPool` at work: what waits for it, its processes, and its retries."""

import pickle
from functools import partial
from heapq import heappop, heappush
from time import monotonic
from typing import Any

from fractor_django.core.attempts.runner import raised
from fractor_django.core.exceptions import WorkerStartError
from fractor_django.core.function import worker_class
from fractor_django.core.options import optional_seconds, seconds
from fractor_django.core.policies.retry import Retry, log_if_repeated, next_attempt
from fractor_django.core.result import WorkResult
from fractor_django.core.worker import Worker
from fractor_django.memory.worker_pool import WorkerPool
from fractor_django.pool.loop import Loop
from fractor_django.pool.pace import CHUNK_SECONDS
from fractor_django.pool.pool import Pool
from fractor_django.pool.process import usable_cpus
from fractor_django.pool.task import Lost

from .handler import WorkerHandler
from .item import UNPACKED, Item, WaitingItems
from .optional_django import inherited_setup
from .serialization import SCALARS, Failure, cannot_travel, pack_work, unpack_outcome

# Nobody waits for one result of a batch, so the supervisor can be woken less often.
_BATCH_CHUNK_SECONDS = 0.025
_CHUNKS_AHEAD = 3
# Items pile up while they wait to retry, or while another pool's are looked for.
PILE_LIMIT = 20_000


class PoolRunner:
    """One pool of an in-memory supervisor, with its waiting items. `open` makes `pool`."""

    pool: Pool[Item]
    handler = WorkerHandler

    def __init__(self, spec: WorkerPool) -> None:
        self.spec = spec
        self.worker: type[Worker[Any, Any]] = worker_class(spec.worker)
        self.name = self.worker.__name__
        self.processes = spec.processes or usable_cpus()
        self.waiting = WaitingItems()
        #: A heap of (when due, number, item).
        self.delayed: list[tuple[float, int, Item]] = []
        self.start_failures: list[str] = []
        self.busy_seconds = self._busy_before = 0.0
        self.timeout = optional_seconds(self.worker.timeout, "timeout")
        self._refused: list[Item] = []
        self._retried = False
        self._retry = self.worker.retry or Retry(attempts=1, crashes=0)

    def open(self, loop: Loop, batch: bool) -> None:
        spec = self.spec
        self.start_failures.clear()
        self._busy_before = self.busy_seconds
        try:
            self.pool = Pool(
                loop,
                partial(self.handler, self.worker, dict(spec.kwargs), batch),
                processes=self.processes,
                threads=spec.threads,
                prepare=inherited_setup(),
                max_items=spec.max_items,
                max_memory_mb=spec.max_memory_mb,
                on_start_failure=self.start_failures.append,
                chunk_seconds=_BATCH_CHUNK_SECONDS if batch else CHUNK_SECONDS,
                uniform=True,
            )
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise WorkerStartError(
                f"{self.name} cannot be sent to a child process: {error}. Define it at the top "
                "level of a module, and give it kwargs that can be pickled."
            ) from error

    @property
    def unfinished(self) -> int:
        return len(self.waiting) + len(self.delayed) + len(self._refused) + self.pool.load()

    @property
    def piled_up(self) -> bool:
        """Whether so many items wait that no more should be taken in."""
        return len(self.waiting) + len(self.delayed) >= PILE_LIMIT

    def demand(self) -> int:
        """How many more items its pool can use: one per idle slot, more where work is fast."""
        return self.pool.demand(max(1, self.pool.chunk_size() * _CHUNKS_AHEAD))

    def room(self) -> int:
        """How many more items it could start on now."""
        return max(0, self.demand() - len(self.waiting))

    def pack(self, item: Item) -> bool:
        """Make the item ready for the pool, or fail it."""
        work = item.work
        try:
            item.payload = pack_work(work)
        except Exception as error:
            self.refuse(item, cannot_travel("input", error))
            return False
        try:
            # A subclass may have set `timeout` without `Work.__init__`.
            item.timeout = (
                self.timeout if work.timeout is None else seconds(work.timeout, "timeout")
            )
        except (TypeError, ValueError) as error:
            self.refuse(item, raised(error))
            return False
        return True

    def refuse(self, item: Item, result: WorkResult[Any]) -> None:
        result.work, item.result = item.work, result
        self._refused.append(item)

    def fill_pool(self, more_may_come: bool = True) -> None:
        """Hand the pool as much as it can use, the most urgent first."""
        while self.delayed and self.delayed[0][0] <= monotonic():
            self.waiting.add(heappop(self.delayed)[2])
        if self.waiting:
            self.hand_over(self.waiting.take(self.demand()))

    def hand_over(self, items: list[Item]) -> None:
        self.pool.backlog.extend(
            [item for item in items if item.payload is not UNPACKED or self.pack(item)]
        )

    def surplus(self) -> list[Item]:
        """Take back what was handed over as fast work and is stuck, so that it can be outranked."""
        backlog = self.pool.backlog
        if not backlog or backlog[0].alone or any(slot.fast for slot in self.pool.slots()):
            return []
        items = list(backlog)
        backlog.clear()
        return items

    def poll_timeout(self) -> float | None:
        """How long the supervisor may sleep before this runner needs a look."""
        if self._refused:
            return 0
        return self.delayed[0][0] - monotonic() if self.delayed else None

    def collect(self) -> list[Item]:
        """The items that have ended for good, each with its `result`."""
        ended, self._refused = self._refused, []
        finished = self._take_finished()
        self.busy_seconds = self._busy_before + self.pool.busy_seconds
        blank = WorkResult.__new__
        for item in finished:
            outcome = item.outcome
            if type(outcome) in SCALARS or type(outcome := self._unpack(outcome)) is not Failure:
                # Twice as fast as the constructor, in the loop that bounds a batch's speed.
                result = blank(WorkResult)
                result.result = outcome
            elif self._retries(item, outcome):
                continue
            else:
                result = outcome.result
            result.work = item.work
            result.duration = item.duration
            item.result = result
            ended.append(item)
        if self._retried:
            for item in ended:
                item.result.attempt = item.failures + item.crashes + 1
        return ended

    def take_unfinished(self) -> list[Item]:
        items = self.waiting.take(len(self.waiting)) + [item for _, _, item in self.delayed]
        self.delayed.clear()
        return items + self.withdraw()

    def withdraw(self) -> list[Item]:
        """Take back from the pool the items that have not started."""
        return self.pool.withdraw()

    def _take_finished(self) -> list[Item]:
        return self.pool.take_finished()

    def _next_wait(self, item: Item, failure: Failure) -> float | None:
        result, covered, _, crashed = failure
        return next_attempt(self._retry, result, covered, crashed, item.failures, item.crashes)[0]

    def _unpack(self, outcome: bytes | Lost) -> Any:
        """The worker's value, or a `Failure`."""
        if not isinstance(outcome, Lost):
            return unpack_outcome(outcome)
        result = outcome.as_result()
        return Failure(result, self._retry.covers(result), crashed=outcome.crashed)

    def _retries(self, item: Item, failure: Failure) -> bool:
        """Return whether the item gets another attempt, and if so delay it until then."""
        wait, crashed = failure.snooze, failure.crashed
        if wait is not None:
            item.snoozes += 1
            log_if_repeated(f"Item {item.number} of {self.name}", item.snoozes)
        else:
            if (wait := self._next_wait(item, failure)) is None:
                return False
            item.crashes += crashed
            item.failures += not crashed
        self._retried = True
        packed = item.payload[1] if type(item.payload) is list else item.payload
        item.payload = [item.failures + item.crashes + 1, packed]
        item.ready_at = item.ended + wait
        heappush(self.delayed, (item.ready_at, item.number, item))
        return True
