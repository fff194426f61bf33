"""The loads that only our side runs. Those of the wide suite give seconds for each part."""

import io
import os
import random
import threading
import time
from bisect import bisect
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from statistics import median
from typing import Any

from django.core.management import call_command
from django.db import connection
from django.db.models import F

from benchmarks import ledger
from benchmarks.app import workflows
from benchmarks.app.saving import add_customers
from benchmarks.app.workers import plain
from benchmarks.proxy import Proxy
from benchmarks.row import Figures
from benchmarks.systems.fractor import System
from benchmarks.systems.system import CHAIN_LENGTH, expect
from benchmarks.trial import current
from fractor_django import Queue
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.store.prune import prune as prune_pages
from project.customers.models import Customer

from .shared import GAP_SECONDS, chain_step, warm_up, work_off

THREADS = 50


def prepare(system: None, size: int) -> Figures:
    """Make the database that trials get a copy of, with `size` finished work items in it."""
    call_command("migrate", verbosity=0, skip_checks=True)
    if size:
        _add_finished(size)
    connection.close()
    return {}


def cpu(system: System, size: int) -> float:
    """Times the ideal, which is the jobs' CPU time over two cores."""
    return backlog(system, plain.Burn, size)["work"] / (size * plain.CPU_SECONDS / 2)


def threads(system: System, size: int, worker: Any = plain.Sleep) -> float:
    """Times the ideal, in which every thread always sleeps."""
    system.worker = worker
    system.enqueue_many(range(size))
    seconds = work_off(system, size, f"--threads={THREADS}")
    system.verify(size)
    return seconds / (-(-size // (2 * THREADS)) * plain.SLEEP_SECONDS)


def coroutines(system: System, size: int) -> float:
    """The same as `threads`, for `async def`."""
    return threads(system, size, plain.AsyncSleep)


def far_chain(system: System, size: int) -> Figures:
    """A step of a chain, with the workers 1 ms from PostgreSQL. All their connections count.

    The median is of the round trips between two steps' starts. The mean also has those of the
    run's own start and end, and of maintenance.
    """
    chains = size // CHAIN_LENGTH
    with Proxy(current().url) as proxy:
        os.environ["DATABASE_URL"] = proxy.url
        first = warm_up(system)
        # The first chain makes the children's connections, and prepares statements.
        chain_step(system, first, 1)
        proxy.round_trips.clear()
        milliseconds = chain_step(system, first + CHAIN_LENGTH, chains)
        trips = sorted(proxy.round_trips)
        system.stop()
    system.verify(first + (chains + 1) * CHAIN_LENGTH)
    steps: Any = WorkItem.objects.filter(run__isnull=False, kind="work").order_by("-id")
    before = [bisect(trips, step.started_at.timestamp()) for step in steps[: chains * CHAIN_LENGTH]]
    return {
        "ms": milliseconds,
        "round trips": median(later - earlier for later, earlier in pairwise(before)),
        "on average": len(trips) / len(before),
    }


def web_write(system: System, size: int) -> Figures:
    """The drain rate while this process inserts a row 40 times a second, and how long one takes."""
    system.enqueue_many(range(size))
    gaps, drained = random.Random(0), threading.Event()
    writes: list[float] = []

    def write() -> None:
        while not drained.wait(gaps.uniform(*GAP_SECONDS)):
            writes.append(_time(lambda: add_customers(range(len(writes), len(writes) + 1))))

    with ThreadPoolExecutor(1) as writer:
        began, writing = system.start(), writer.submit(write)
        try:
            seconds = system.finish(size - 1, system.has_finished) - began
        finally:
            drained.set()
        writing.result()
    system.verify(size)
    expect("written rows", Customer.objects.count(), len(writes))
    p99 = sorted(writes)[len(writes) * 99 // 100]
    return {"jobs/s": size / seconds, "ms a write, p99": 1000 * p99, "writes": len(writes)}


def no_ops(system: System, size: int) -> Figures:
    """What the others are compared with."""
    return backlog(system, plain.NoOp, size)


def functions(system: System, size: int) -> Figures:
    """The no-ops as a `@worker` function."""
    # Built off the clock, which the class's `range` does not weigh on either.
    calls = [{"number": number} for number in range(size)]
    return through(system, size, lambda: plain.no_op.enqueue_many(calls))


def middleware(system: System, size: int) -> Figures:
    """The no-ops inside a middleware that carries a tenant's name."""
    return no_ops(system, size)


def single_no_ops(system: System, size: int) -> Figures:
    """The no-ops, enqueued with a commit each."""
    return _one_by_one(system, size, plain.NoOp.enqueue)


def single_functions(system: System, size: int) -> Figures:
    """The function's no-ops, enqueued with a commit each."""
    return _one_by_one(system, size, plain.no_op.enqueue)


def atomic(system: System, size: int) -> Figures:
    """Jobs that each insert a row."""
    # On SQLite one that waited for the other process would hold the write lock against it.
    figures = {"work": release(system, plain.Atomic, warm_up(system), size)}
    expect("inserted rows", Customer.objects.count(), size)
    return figures


def one_key(system: System, size: int) -> Figures:
    """Jobs under one limit."""
    return backlog(system, plain.OneKey, size)


def many_keys(system: System, size: int) -> Figures:
    """Jobs under up to 10,000 limits."""
    return backlog(system, plain.ManyKeys, size)


def large_inputs(system: System, size: int) -> Figures:
    """Jobs of 1 MB each."""
    return backlog(system, plain.Large, size, ((n, "x" * 10**6) for n in range(size)))


def failing(system: System, size: int) -> Figures:
    """Jobs that die, the report of their errors, and their replay."""
    system.expects_dead = True
    figures = through(system, size, lambda: plain.Fail.enqueue_many(range(size)), "dead")
    system.stop()
    figures["fractor_errors"] = _time(lambda: call_command("fractor_errors", stdout=io.StringIO()))
    figures["replay"] = _time(DeadLetter.objects.all().replay)
    expect("replayed items", system.waiting(), size)
    return figures


def runs(system: System, size: int) -> Figures:
    """Runs of three jobs in a row."""
    flows = (workflows.ThreeJobs(first=3 * number) for number in range(size))
    return through(system, 3 * size, lambda: workflows.ThreeJobs.enqueue_many(flows))


def stream(system: System, size: int) -> Figures:
    """Elements through a streamed map of three stages."""
    first = warm_up(system)
    jobs, began = first + 1 + 3 * size, time.monotonic()
    workflows.Stream(first=first, count=size).enqueue()
    seconds = system.finish(jobs - 1, system.has_finished) - began
    system.verify(jobs)
    return {"work": seconds}


def tasks_api(system: System, size: int) -> Figures:
    """No-ops through Django's Tasks API, a commit each."""
    from benchmarks.app.tasks import no_op

    return _one_by_one(system, size, no_op.enqueue)  # type: ignore[attr-defined]


def async_task(system: System, size: int) -> Figures:
    """No-ops through django-q2's `async_task`, a commit each."""
    from django_q import tasks

    return _one_by_one(system, size, lambda n: tasks.async_task("benchmarks.ledger.mark", n))


def prune(system: System, size: int) -> Figures:
    """Deleting finished work items. Any history goes too, and is allowed for."""
    _add_finished(size)
    count = WorkItem.objects.count()
    seconds = _time(lambda: sum(prune_pages(0)))
    expect("items left", WorkItem.objects.count(), 0)
    return {"work": seconds * size / count}


def start_up(system: System, size: int) -> Figures:
    """From starting `fractor_worker` on a backlog until each process is in its first job."""
    system.enqueue_many(range(size))
    began = time.monotonic()
    work_off(system, size)
    system.verify(size)
    return {"whole": ledger.started_at() - began}


def release(system: System, worker: Any, first: int, jobs: int) -> float:
    """Seconds for running workers to work off a backlog, from the resuming of its queue."""
    queue = Queue("default")
    queue.pause()
    worker.enqueue_many(range(first, first + jobs))
    began = time.monotonic()
    queue.resume()
    seconds = system.finish(first + jobs - 1, system.is_idle) - began
    system.verify(first + jobs)
    return seconds


def backlog(system: System, worker: Any, size: int, inputs: Iterable[Any] = ()) -> Figures:
    """Seconds to enqueue the worker's jobs in bulk, and to work them off."""
    return through(system, size, lambda: worker.enqueue_many(inputs or range(size)))


def _one_by_one(system: System, size: int, enqueue: Callable[[int], object]) -> Figures:
    return through(system, size, lambda: sum(1 for _ in map(enqueue, range(size))))


def through(
    system: System, jobs: int, enqueue: Callable[[], object], state: str = "succeeded"
) -> Figures:
    """Seconds for `enqueue`, and for new workers to bring that many jobs to `state`."""
    figures = {"enqueue": _time(enqueue), "work": work_off(system, jobs)}
    system.verify(jobs, state)
    return figures


def _time(action: Callable[[], object]) -> float:
    began = time.monotonic()
    action()
    return time.monotonic() - began


def _add_finished(count: int) -> None:
    plain.NoOp.enqueue_many(range(count))
    now = F("created_at")
    WorkItem.objects.filter(state="ready").update(
        state="succeeded", claim=1, started_at=now, finished_at=now, result_json=F("input_json")
    )
    if not current().on_sqlite:
        # As autovacuum would have left a table that grew over days.
        connection.cursor().execute("VACUUM ANALYZE fractor_item")
