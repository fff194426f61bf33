"""What a load asks of a queue, and the worker processes that it starts."""

import subprocess
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

import psutil

from benchmarks import ledger
from benchmarks.trial import TrialFailed, current

CHAIN_LENGTH = 50

#: Gives the result once the store has it, and `None` before.
Result = Callable[[], float | None]


class Racer(ABC):
    """A queue on an empty store. Each of its jobs calls `ledger.mark` with its number."""

    #: How long its workers get to stop by themselves.
    grace_seconds = 0
    #: The most jobs that one process takes before it has finished any.
    prefetch = 2

    def __init__(self) -> None:
        self._workers: list[psutil.Popen] = []

    @abstractmethod
    def commands(self) -> list[list[str]]:
        """Python's arguments for each command that, together, run the worker processes."""

    @abstractmethod
    def has_finished(self, jobs: int) -> bool:
        """Whether the store shows the end of all `jobs` that were enqueued. It must be cheap."""

    def verify(self, jobs: int) -> None:
        """Raise unless that many ran exactly once. This is off the clock."""
        ledger.verify(jobs)

    def start(self, *options: str) -> float:
        """Start the workers on a backlog, and return the time at which each had taken a job."""
        for arguments in self.commands():
            command = [sys.executable, *arguments, *options]
            self._workers.append(psutil.Popen(command, stdin=subprocess.DEVNULL))
        return ledger.started_at(self._check_alive)

    def finish(self, last: int, done: Callable[[], object]) -> float:
        """Wait for job number `last`, then for the store to say `done()`, and return the time."""
        ledger.await_run(last, self._check_alive)
        ledger.until(done, "the store to show the end")
        return time.monotonic()

    def cpu_seconds(self) -> float:
        """The CPU time that the workers and their children have used."""
        return sum(sum(process.cpu_times()[:2]) for process in self._processes())

    def stop(self) -> None:
        """End every process that `start` led to."""
        processes = self._processes()
        for worker in self._workers:
            with suppress(psutil.NoSuchProcess):
                worker.terminate()
        psutil.wait_procs(self._workers, self.grace_seconds)
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(self._workers)
        self._workers.clear()

    def _processes(self) -> list[psutil.Process]:
        found: list[psutil.Process] = []
        for worker in self._workers:
            with suppress(psutil.NoSuchProcess):
                found += [worker, *worker.children(recursive=True)]
        return found

    def _check_alive(self) -> None:
        if any(worker.poll() is not None for worker in self._workers):
            raise TrialFailed(f"A worker of {current().system} has exited.")


class StepRacer(Racer):
    """A system whose jobs commit a record of each of their steps."""

    @abstractmethod
    def enqueue_program(self, numbers: range) -> Result:
        """Store one job, whose result is that of `run_steps` over the numbers."""

    @abstractmethod
    def recorded_steps(self) -> int:
        """How many steps the store has a record of."""


class ModelRacer(Racer):
    """A system whose workers run Django."""

    @abstractmethod
    def enqueue_saves(self, numbers: range) -> None:
        """Store a job that calls `save_customer` for each number."""


class QueueRacer(Racer):
    """A queue of plain jobs."""

    @abstractmethod
    def enqueue_many(self, numbers: range) -> None:
        """Store a no-op job for each number, in the quickest way that it offers."""

    @abstractmethod
    def waiting(self) -> int:
        """How many jobs the store holds for workers."""


class JoinRacer(QueueRacer):
    """A queue that can start a job when many others have ended."""

    @abstractmethod
    def fan_out(self, numbers: range) -> Result:
        """A no-op for each number, then one job that marks `numbers.stop` and sums them."""


class FlowRacer(JoinRacer):
    """A queue that also stores results, and passes them along a chain."""

    @abstractmethod
    def enqueue(self, number: int) -> None:
        """Store one no-op job in a commit of its own."""

    @abstractmethod
    def enqueue_clock(self, number: int) -> Result:
        """A job whose result is the `time.monotonic()` at which it began."""

    @abstractmethod
    def chain(self, first: int) -> Result:
        """`CHAIN_LENGTH` jobs. Each marks its input, and passes on the next number."""


def in_django(function: Callable[..., None], *arguments: int) -> list[str]:
    """Python's arguments for a process that sets Django up, and then calls `function`."""
    module = function.__module__
    call = f"{module}.{function.__name__}(*{arguments})"
    return ["-c", f"import django; django.setup(); import {module}; {call}"]


def run_steps(step: Callable[[int], int], first: int, stop: int) -> float:
    """The body of a job of many steps. `step` records a call of `mark`. Gives their seconds."""
    began = time.monotonic()
    expect("the steps' results", sum(map(step, range(first, stop))), sum(range(first, stop)))
    return time.monotonic() - began


def expect(what: str, found: object, wanted: object) -> None:
    """Fail the trial unless the two are equal."""
    if found != wanted:
        raise TrialFailed(f"Expected {wanted} for {what}, and found {found}.")
