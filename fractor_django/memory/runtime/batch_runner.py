"""A `WorkerPool` at work whose worker has `process_batch`: the pool's tasks are batches."""

from time import monotonic
from typing import Any

from fractor_django.core.function import worker_class
from fractor_django.core.policies.batch import Batch, as_batch
from fractor_django.core.policies.retry import splits_batch
from fractor_django.core.worker import takes_batches
from fractor_django.memory.worker_pool import WorkerPool
from fractor_django.pool.task import Task

from .batch_handler import BatchHandler
from .item import UNPACKED, Item
from .pool_runner import PoolRunner
from .serialization import Failure


class BatchTask(Task):
    """Items that share an attempt. Its outcome is a list of theirs, or one failure of them all."""

    payload: Any
    items: list[Item]


class BatchRunner(PoolRunner):
    """A pool runner that gathers its items into batches, and splits a batch that fails."""

    pool: Any
    handler = BatchHandler

    def __init__(self, spec: WorkerPool) -> None:
        super().__init__(spec)
        self._batch = as_batch(self.worker.batch) or Batch(1)
        #: The items of the batch that is not full yet.
        self._gathered: list[Item] = []

    @property
    def unfinished(self) -> int:
        return super().unfinished + len(self._gathered)

    def demand(self) -> int:
        return max(0, super().demand() * self._batch.size - len(self._gathered))

    def hand_over(self, items: list[Item]) -> None:
        for item in items:
            if item.payload is not UNPACKED or self.pack(item):
                self._add(item)

    def fill_pool(self, more_may_come: bool = True) -> None:
        super().fill_pool()
        if self._gathered and not (more_may_come and self._wait_left() > 0):
            self._send_gathered()

    def surplus(self) -> list[Item]:
        return []

    def withdraw(self) -> list[Item]:
        items, self._gathered = self._gathered, []
        return items + [item for task in self.pool.withdraw() for item in task.items]

    def poll_timeout(self) -> float | None:
        waits = [super().poll_timeout(), self._wait_left() if self._gathered else None]
        return min((wait for wait in waits if wait is not None), default=None)

    def _add(self, item: Item) -> None:
        # An item that has crashed runs alone, and the items of a batch are on the same attempt.
        if self._gathered and (item.crashes or item.failures != self._gathered[0].failures):
            self._send_gathered()
        self._gathered.append(item)
        if item.crashes or len(self._gathered) >= self._batch.size:
            self._send_gathered()

    def _wait_left(self) -> float:
        first = self._gathered[0]
        return 0 if first.failures else first.ready_at + self._batch.seconds - monotonic()

    def _send_gathered(self) -> None:
        self.pool.backlog.append(_task(self._gathered))
        self._gathered = []

    def _take_finished(self) -> list[Item]:
        finished = []
        for task in self.pool.take_finished():
            items, outcomes = task.items, task.outcome
            if type(outcomes) is not list:
                if len(items) > 1 and self._splits(self._unpack(outcomes), items[0]):
                    half = len(items) // 2
                    self.pool.backlog.extendleft([_task(items[half:]), _task(items[:half])])
                    continue
                outcomes = [outcomes] * len(items)
            for item, outcome in zip(items, outcomes, strict=True):
                item.outcome, item.ended = outcome, task.ended
                item.duration = task.duration / len(items)
            finished += items
        return finished

    def _splits(self, failure: Failure, item: Item) -> bool:
        if failure.snooze is not None:
            return False
        # The culprit is found at any rate, as a crash has no attempts by default in memory.
        if failure.crashed and self.worker.retry is None:
            return True
        is_final = self._next_wait(item, failure) is None
        return splits_batch(self._retry, failure.result, failure.covered, failure.crashed, is_final)


def runner_for(spec: WorkerPool) -> PoolRunner:
    """Without `process_batch` a batch would gain nothing, as fast work goes in chunks already."""
    return BatchRunner(spec) if takes_batches(worker_class(spec.worker)) else PoolRunner(spec)


def _task(items: list[Item]) -> BatchTask:
    task = BatchTask(tuple(item.payload for item in items), items)
    timeouts = [item.timeout for item in items if item.timeout is not None]
    task.timeout = min(timeouts, default=None)
    return task
