"""The loads of plain jobs that the peers run too. Each is written once for all systems."""

import random
import statistics
import time
from collections.abc import Callable

from benchmarks import ledger
from benchmarks.systems.system import (
    CHAIN_LENGTH,
    FlowRacer,
    JoinRacer,
    ModelRacer,
    QueueRacer,
    Racer,
    expect,
)
from benchmarks.trial import current

#: Between jobs on an idle queue. Uneven, so that they fall anywhere within a poll.
GAP_SECONDS = (0.015, 0.035)


def drain(system: QueueRacer, size: int) -> float:
    """Jobs a second, from a backlog."""
    system.enqueue_many(range(size))
    seconds = work_off(system, size)
    system.verify(size)
    return size / seconds


def enqueue_many(system: QueueRacer, size: int) -> float:
    """Jobs a second, with no worker running."""
    return _enqueue_rate(system, size, system.enqueue_many)


def enqueue(system: FlowRacer, size: int) -> float:
    """Jobs a second, a commit each, with no worker running."""

    def one_by_one(numbers: range) -> None:
        for number in numbers:
            system.enqueue(number)

    return _enqueue_rate(system, size, one_by_one)


def latency(system: FlowRacer, size: int) -> float:
    """Median milliseconds from the call of enqueue to the job's first line."""
    first = warm_up(system)
    milliseconds = start_delay(system, range(first, first + size))
    ledger.until(lambda: system.has_finished(first + size), "the store to show the end")
    system.verify(first + size)
    return milliseconds


def idle(system: QueueRacer, size: int) -> float:
    """Percent of a core that the workers use over `size` seconds with nothing to do."""
    jobs = warm_up(system)
    share = idle_share(system, size)
    system.verify(jobs)
    return share


def chain(system: FlowRacer, size: int) -> float:
    """Milliseconds a step, from enqueue to the last result, for one chain at a time."""
    first = warm_up(system)
    milliseconds = chain_step(system, first, size // CHAIN_LENGTH)
    system.verify(first + size // CHAIN_LENGTH * CHAIN_LENGTH)
    return milliseconds


def fan_out(system: JoinRacer, size: int) -> float:
    """Milliseconds from enqueue to the join's result."""
    first = warm_up(system)
    numbers = range(first, first + size)
    began, result = time.monotonic(), system.fan_out(numbers)
    seconds = system.finish(numbers.stop, result) - began
    expect("the join's result", result(), sum(numbers))
    system.verify(numbers.stop + 1)
    return 1000 * seconds


def save_model(system: ModelRacer, size: int) -> float:
    """Jobs a second that each load a model and save it, from a backlog."""
    from benchmarks.app import saving

    saving.add_customers(range(size))
    system.enqueue_saves(range(size))
    seconds = work_off(system, size)
    system.verify(size)
    expect("saved models", saving.saved_customers(), size)
    return size / seconds


def save_model_connected(system: ModelRacer, size: int) -> float:
    """The same with `CONN_MAX_AGE = None`, so that a peer does not connect for each job."""
    return save_model(system, size)


def start_delay(system: FlowRacer, numbers: range) -> float:
    """Median milliseconds from enqueue to start, for these jobs one at a time."""
    gaps, sent = random.Random(0), []
    for number in numbers:
        time.sleep(gaps.uniform(*GAP_SECONDS))
        sent.append((time.monotonic(), system.enqueue_clock(number)))
    system.finish(numbers[-1], sent[-1][1])
    return 1000 * statistics.median((began() or 0) - called for called, began in sent)


def chain_step(system: FlowRacer, first: int, chains: int) -> float:
    """Median milliseconds a step over that many chains, whose jobs are numbered from `first`."""
    seconds = []
    for _ in range(chains):
        began, result = time.monotonic(), system.chain(first)
        first += CHAIN_LENGTH
        seconds.append(system.finish(first - 1, result) - began)
        expect("the chain's result", result(), first)
    return 1000 * statistics.median(seconds) / CHAIN_LENGTH


def idle_share(system: Racer, seconds: float) -> float:
    """Percent of a core that the workers use in that time."""
    before, began = system.cpu_seconds(), time.monotonic()
    time.sleep(seconds)
    return 100 * (system.cpu_seconds() - before) / (time.monotonic() - began)


def work_off(system: Racer, jobs: int, *options: str) -> float:
    """Start workers on a backlog, and return the seconds that it takes once they are all up."""
    began = system.start(*options)
    return system.finish(jobs - 1, lambda: system.has_finished(jobs)) - began


def warm_up(system: QueueRacer) -> int:
    """Leave idle workers that have each run a job, and return the next job's number."""
    jobs = (system.prefetch + 10) * current().processes
    system.enqueue_many(range(jobs))
    work_off(system, jobs)
    return jobs


def _enqueue_rate(system: QueueRacer, size: int, store: Callable[[range], None]) -> float:
    store(range(1))
    began = time.monotonic()
    store(range(1, size + 1))
    seconds = time.monotonic() - began
    expect("stored jobs", system.waiting(), size + 1)
    return size / seconds
