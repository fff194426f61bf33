"""Events, resumed jobs and long waits, which only our side runs."""

import random
import statistics
import time
from typing import Any

from benchmarks import ledger
from benchmarks.app.workers import plain, steps
from benchmarks.cloning import clone_item, settle
from benchmarks.row import Figures
from benchmarks.systems.fractor import System
from benchmarks.systems.system import expect
from fractor_django.models import WorkItem

from .own import release
from .shared import GAP_SECONDS, idle_share, start_delay, warm_up

IDLE_SECONDS = 3
PICK_UPS = 40
SLEEPERS_A_JOB = 20


def send(system: System, size: int) -> float:
    """Median milliseconds from the call of `send` to the line after the job's `wait_for`."""
    first, gaps, sent = warm_up(system), random.Random(0), []
    for number, item in enumerate(_suspended([steps.Waiter.enqueue(None) for _ in range(size)])):
        time.sleep(gaps.uniform(*GAP_SECONDS))
        sent.append((time.monotonic(), item))
        item.send("go", first + number)
    delays: list[float] = [item.wait(10).result - called for called, item in sent]
    system.verify(first + size)
    return 1000 * statistics.median(delays)


def resume(system: System, size: int) -> Figures:
    """Seconds from `send` until a job is past its `size` recorded steps and its wait."""
    first = warm_up(system)
    item = steps.Resumer.enqueue((first, first + size))
    system.finish(first + size - 1, lambda: _suspended([item]))
    called = time.monotonic()
    item.send("go", 0)
    resumed, statements = item.wait(60).result or (0, 0)
    ledger.verify(first + size)
    expect("whether any read was counted", statements > 0, True)
    return {"s": resumed - called, "reads a 1,000 steps": 1000 * statements / size}


def sleepers(system: System, size: int, present: bool = True) -> Figures:
    """Plain work beside `size` items, of which half sleep and half wait for an event."""
    first, jobs = warm_up(system), size // SLEEPERS_A_JOB
    if present:
        for item in _suspended([steps.Sleeper.enqueue(None), steps.Waiter.enqueue(None)]):
            clone_item(item, size // 2 - 1)
    settle()
    system.counts_server = True
    figures = {"% of a core": idle_share(system, IDLE_SECONDS)}
    figures["ms to start"] = start_delay(system, range(first, first + PICK_UPS))
    figures["jobs/s"] = jobs / release(system, plain.NoOp, first + PICK_UPS, jobs)
    undisturbed = WorkItem.objects.filter(finished_at=None, claim=1).count()
    expect("undisturbed sleepers", undisturbed, size // 2 * 2 if present else 0)
    return figures


def no_sleepers(system: System, size: int) -> Figures:
    """What `sleepers` is compared with."""
    return sleepers(system, size, present=False)


def _suspended(items: list[Any]) -> list[Any]:
    """Wait until each of these sleeps or waits."""
    for item in items:
        fresh = WorkItem.objects.filter(pk=item.pk)
        ledger.until(lambda: fresh.get().waiting_for, f"{item} to wait", 60)  # noqa: B023
    return items
