"""The pools of one in-memory supervisor, driven by one loop."""

from dataclasses import dataclass
from time import monotonic

from fractor_django.core.exceptions import WorkerStartError
from fractor_django.core.loggers import logger
from fractor_django.pool.loop import EXIT_SECONDS, Loop

from .aggregator import ResultAggregator
from .intake.inputs import Intake
from .runtime.item import Item
from .runtime.pool_runner import PoolRunner


@dataclass(frozen=True)
class Status:
    """A supervisor's counts at one moment. `waiting` leaves out what iterators have yet to give."""

    succeeded: int
    failed: int
    running: int
    waiting: int
    slots: int
    busy_seconds: float  # over all slots
    pids: tuple[int, ...]

    def __str__(self) -> str:
        return (
            f"{self.succeeded:,} succeeded, {self.failed:,} failed, {self.waiting:,} waiting, "
            f"{self.running} running on {self.slots} slots in {len(self.pids)} processes"
        )


class PoolGroup:
    """A supervisor's pool runners and their loop. Only `wake` and `status` are thread-safe."""

    def __init__(self, runners: list[PoolRunner], intake: Intake, continuous: bool) -> None:
        self._runners, self._intake, self._continuous = runners, intake, continuous
        self._loop: Loop | None = None
        self._proven: set[PoolRunner] = set()

    @property
    def done(self) -> bool:
        return self._intake.exhausted and not any(r.unfinished for r in self._runners)

    @property
    def busy(self) -> bool:
        return any(slot.tasks for runner in self._runners for slot in runner.pool.slots())

    def open(self) -> None:
        """Start the processes, unless they are running."""
        if self._loop is None:
            loop = Loop()
            self._proven.clear()
            try:
                for runner in self._runners:
                    runner.open(loop, batch=not self._continuous)
                    runner.pool.dispatch()
            except BaseException:
                loop.close(0)
                raise
            self._loop = loop

    def await_ready(self) -> None:
        """Wait until every process can take work, or raise if a worker cannot start."""
        pools = [runner.pool for runner in self._runners]
        while any(sum(child.ready for child in p.children) < p.processes for p in pools):
            self.wait(None)
            self.check_starts()

    def close(self, grace: float = EXIT_SECONDS) -> None:
        """End the processes. Their unfinished items stay with the runners."""
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close(grace)

    def wake(self) -> None:
        if loop := self._loop:
            loop.wake()

    def work(self) -> None:
        """Read new work and send it to the pools, then wait for an event."""
        waits = [self._intake.read()]
        for runner in self._runners:
            runner.fill_pool(self._continuous or not self._intake.exhausted)
            waits.append(runner.poll_timeout())
        if self._continuous or not self.done:
            self.wait(min((wait for wait in waits if wait is not None), default=None))

    def top_up(self) -> None:
        """Give the slots their next items, before the caller spends time on the last results."""
        for runner in self._runners:
            runner.fill_pool()
            runner.pool.dispatch()

    def wait(self, timeout: float | None) -> None:
        assert self._loop is not None
        self._loop.turn(timeout)

    def withdraw_unstarted(self) -> None:
        """Take back from the pools every item that has not started."""
        for runner in self._runners:
            for item in runner.withdraw():
                runner.waiting.add(item)

    def collect(self) -> list[Item]:
        items: list[Item] = []
        for runner in self._runners:
            items += runner.collect()
        return items

    def check_starts(self) -> None:
        """Raise if a worker cannot start. A continuous run only logs it, if it once started."""
        for runner in self._runners:
            if self._continuous and any(child.ready for child in runner.pool.children):
                self._proven.add(runner)
            while runner.start_failures:
                message = f"{runner.name}: {runner.start_failures.pop(0)}"
                if runner not in self._proven:
                    raise WorkerStartError(message)
                logger.error(message)

    def status(self, counts: ResultAggregator) -> Status:
        loop, now = self._loop, monotonic()
        pools = loop.pools if loop else []
        children = [child for pool in pools for child in list(pool.children)]
        busy = [slot.since or now for child in children for slot in child.slots if slot.tasks]
        in_runners = sum(len(r.waiting) + len(r.delayed) for r in self._runners)
        return Status(
            succeeded=counts.succeeded,
            failed=counts.failed,
            running=len(busy),
            waiting=self._intake.waiting
            + in_runners
            + max(0, sum(p.load() for p in pools) - len(busy)),
            slots=sum(runner.processes * runner.spec.threads for runner in self._runners),
            busy_seconds=sum(r.busy_seconds for r in self._runners) + now * len(busy) - sum(busy),
            pids=tuple(child.pid for child in children),
        )
