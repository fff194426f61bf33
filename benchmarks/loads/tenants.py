"""Many tenants on one queue: turns, limits and order."""

import json
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from statistics import mean
from typing import Any

from benchmarks import ledger
from benchmarks.app.workers import tenants
from benchmarks.row import Figures
from benchmarks.systems.fractor import System
from benchmarks.systems.system import expect
from fractor_django import Queue
from fractor_django.models import Failure, WorkItem

from .own import backlog, through
from .shared import warm_up

QUIET_ITEMS = 6
TENANTS = 10


def behind_fair_by(system: System, size: int, worker: Any = tenants.SlowFair) -> float:
    """The most seconds that a quiet tenant's item waits behind `size` of a noisy one.

    The first is there when the queue is resumed. The others come while the noisy one runs.
    """
    first, queue = warm_up(system), Queue("default")
    noisy = first + QUIET_ITEMS
    queue.pause()
    worker.enqueue_many((number, 0) for number in range(noisy, noisy + size))
    item, called = worker.enqueue((first, 1)), time.monotonic()
    queue.resume()
    delays: list[float] = [item.wait(120).result - called]
    for number in range(1, QUIET_ITEMS):
        time.sleep(0.2)
        called = time.monotonic()
        delays.append(worker.enqueue((first + number, 1 + number)).wait(120).result - called)
    runs = ledger.runs()
    expect("runs of the quiet items", list(runs[first:noisy]), [1] * QUIET_ITEMS)
    expect("the most runs of any job", max(runs), 1)
    expect("whether the noisy tenant ran, and has more", 0 < sum(runs[noisy:]) < size, True)
    return max(delays)


def behind_a_limit(system: System, size: int) -> float:
    """The same with a limit for each tenant, and no turns."""
    return behind_fair_by(system, size, tenants.SlowLimited)


def shares(system: System, size: int) -> float:
    """Whenever a tenant's work runs out, the percentage by which a share so far is most unequal.

    The backlogs are as 10 to 9 to 8 and so on, and are enqueued one after another.
    """
    unit = size // sum(range(TENANTS + 1))
    owners = [tenant for tenant in range(TENANTS) for _ in range(unit * (TENANTS - tenant))]
    through(system, len(owners), lambda: tenants.Fair.enqueue_many(enumerate(owners)))
    starts = [sorted(times) for times in _starts(tenants.Fair, lambda given: given[1])]
    worst = 0.0
    for end in (times[-1] for times in starts):
        counts = [bisect_right(times, end) for times in starts if times[-1] >= end]
        worst = max(worst, *(abs(count / mean(counts) - 1) for count in counts))
    return 100 * worst


def few_fair_keys(system: System, size: int) -> Figures:
    """No-ops of ten keys."""
    return backlog(system, tenants.FewFairKeys, size)


def many_fair_keys(system: System, size: int) -> Figures:
    """No-ops of up to 100,000 keys."""
    return backlog(system, tenants.ManyFairKeys, size)


def ordered(system: System, size: int) -> Figures:
    """No-ops that keep the order of their keys through retries."""
    figures = backlog(system, tenants.Ordered, size)
    starts = _starts(tenants.Ordered, lambda number: number % tenants.ORDERED_KEYS)
    expect("keys out of order", sum(times != sorted(times) for times in starts), 0)
    expect("failures", Failure.objects.count(), len(range(0, size, tenants.FAILS_EVERY)))
    return figures


def _starts(worker: Any, key: Callable[[Any], int]) -> list[list[float]]:
    """For each key, the times at which its jobs began, in the order of their enqueueing."""
    items: Any = WorkItem.objects.filter(name=f"app.{worker.__name__}").order_by("id")
    starts = defaultdict(list)
    for given, began in items.values_list("input_json", "result_json"):
        starts[key(json.loads(given))].append(float(began))
    expect("whether any job was found", bool(starts), True)
    return list(starts.values())
