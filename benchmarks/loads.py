"""The loads of the race. Each is written once for all systems, and gives one figure."""

import random
import statistics
import time
from collections.abc import Callable

from .systems.system import CHAIN_LENGTH, FlowRacer, JoinRacer, Racer, expect
from .trial import current


def drain(system: Racer, size: int) -> float:
    """Jobs a second, from a backlog."""
    system.enqueue_many(range(size))
    seconds = work_off(system, size)
    system.verify(size)
    return size / seconds


def enqueue_many(system: Racer, size: int) -> float:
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
    first, gaps, sent = warm_up(system), random.Random(0), []
    for number in range(first, first + size):
        # Uneven, so that they fall anywhere within a poll.
        time.sleep(gaps.uniform(0.015, 0.035))
        sent.append((time.monotonic(), system.enqueue_clock(number)))
    system.finish(first + size - 1, lambda: system.has_finished(first + size))
    system.verify(first + size)
    return 1000 * statistics.median((began() or 0) - called for called, began in sent)


def idle(system: Racer, size: int) -> float:
    """Percent of a core that the workers use over `size` seconds with nothing to do."""
    jobs = warm_up(system)
    before, began = system.cpu_seconds(), time.monotonic()
    time.sleep(size)
    share = (system.cpu_seconds() - before) / (time.monotonic() - began)
    system.verify(jobs)
    return 100 * share


def chain(system: FlowRacer, size: int) -> float:
    """Milliseconds a step, from enqueue to the last result, for one chain at a time."""
    first, seconds = warm_up(system), []
    for _ in range(size // CHAIN_LENGTH):
        began, result = time.monotonic(), system.chain(first)
        first += CHAIN_LENGTH
        seconds.append(system.finish(first - 1, result) - began)
        expect("the chain's result", result(), first)
    system.verify(first)
    return 1000 * statistics.median(seconds) / CHAIN_LENGTH


def fan_out(system: JoinRacer, size: int) -> float:
    """Milliseconds from enqueue to the join's result."""
    first = warm_up(system)
    numbers = range(first, first + size)
    began, result = time.monotonic(), system.fan_out(numbers)
    seconds = system.finish(numbers.stop, result) - began
    expect("the join's result", result(), sum(numbers))
    system.verify(numbers.stop + 1)
    return 1000 * seconds


def work_off(system: Racer, jobs: int, *options: str) -> float:
    """Start workers on a backlog, and return the seconds that it takes once they are all up."""
    began = system.start(*options)
    return system.finish(jobs - 1, lambda: system.has_finished(jobs)) - began


def warm_up(system: Racer) -> int:
    """Leave idle workers that have each run a job, and return the next job's number."""
    jobs = (system.prefetch + 10) * current().processes
    system.enqueue_many(range(jobs))
    work_off(system, jobs)
    return jobs


def _enqueue_rate(system: Racer, size: int, store: Callable[[range], None]) -> float:
    store(range(1))
    began = time.monotonic()
    store(range(1, size + 1))
    seconds = time.monotonic() - began
    expect("stored jobs", system.waiting(), size + 1)
    return size / seconds
