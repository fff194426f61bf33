"""The queues and the supervisors, as they are now."""

import json
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.db.models import Q

from fractor_django.api.queue import all_names, paused_names
from fractor_django.conf import QueueSettings, config
from fractor_django.core.queue_filter import QueueFilter
from fractor_django.models import AttemptFigure, Schedule, SupervisorState, WorkItem
from fractor_django.models.item import DEAD_BY_ID
from fractor_django.models.routing import EngineQuerySet
from fractor_django.models.schedule import FAILING
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from fractor_django.store.items import run_limits, snoozes
from fractor_django.store.limits import order
from fractor_django.store.queues import backlogs
from fractor_django.store.reads import dashboard
from fractor_django.store.supervisors import is_alive_here, seconds_since_pulse

COUNT_CAP = 10_000
MOST_STALLS = MOST_SCHEDULES = 10
_REMEMBERED_SECONDS = 900
_NEWEST_LETTERS = 100


@dataclass(frozen=True)
class SupervisorSummary:
    """A supervisor. `silence` is the seconds since its heartbeat; `running` counts by name."""

    state: SupervisorState
    silence: float
    running: Counter[str]

    @cached_property
    def gone(self) -> bool:
        """Whether its process is known to have ended, which its own host sees at once."""
        return is_alive_here(database(), self.state.host, self.state.lock_path) is False

    @cached_property
    def live(self) -> bool:
        """Whether it has shown life within its lease. On SQLite, writes delay its heartbeats."""
        db, state = database(), self.state
        return not self.gone and (
            self.silence <= state.lease
            or seconds_since_pulse(db, state.host, state.lock_path) <= state.lease
        )

    @cached_property
    def names(self) -> set[str]:
        """The stored names whose code it has."""
        return set(json.loads(self.state.names_json))

    @property
    def busiest(self) -> list[tuple[str, int]]:
        """What it is running, the most numerous first."""
        return self.running.most_common()

    def serves(self, queue: str) -> bool:
        """Whether it would take any work on `queue`."""
        return (
            self.live
            and self.state.only_run_id is None
            and any(queue in QueueFilter(pool.get("queues")) for pool in self.state.pools)
        )


@dataclass(frozen=True)
class QueueSummary:
    """A queue. If `capped`, it has `size` items or more. If `unattended`, nobody serves it."""

    name: str
    settings: QueueSettings
    paused: bool
    unattended: bool
    running: int
    size: int
    ready: int
    capped: bool
    latency: float
    #: Of a sample of its ready work: the names whose code none of its supervisors has.
    unknown: list[str]
    #: Whether that sample has any work that can start.
    startable: bool
    #: How many of its `running` items have a live supervisor.
    in_hand: int

    @property
    def late(self) -> bool:
        """Whether its latency is past its `max_latency`."""
        return self.settings.max_latency is not None and self.latency > self.settings.max_latency


@dataclass(frozen=True)
class SystemStatus:
    """Every queue and every supervisor, and the work that has been snoozed for longest."""

    queues: list[QueueSummary]
    supervisors: list[SupervisorSummary]
    snoozed: list[snoozes.Snooze]
    #: An item for each reason why a queue's work is not ready.
    waiters: list[dashboard.Waiter]
    #: Some of the dead letters that hold an ordered key, with work behind them.
    stalls: list[order.Stall]
    #: The id, name and error of schedules that cannot fire: one past `MOST_SCHEDULES` at most.
    failing_schedules: list[tuple[int, str, Any]]
    #: The same of some schedules that fire, but whose last work died of the schedule's input.
    fruitless_schedules: list[tuple[int, str, Any]]


def system_status(count_cap: int | None = COUNT_CAP) -> SystemStatus:
    """Read the status in a fixed number of queries. Counting a queue stops at `count_cap`."""
    db = database()
    with db.by_indexes():
        now, paused = db.now(), paused_names()
        by_queue = backlogs(db, [*{*all_names(), *_lately_used(now)}], count_cap)
        overdue, claims = dashboard.overdue_queues(db), dashboard.running(db)
        snoozed, waiters = snoozes.longest(db), dashboard.waiters(db, list(by_queue))
        stalls = stalls_of(db, MOST_STALLS)
        ready = dashboard.ready_names(db, [name for name, each in by_queue.items() if each.ready])
        failing = EngineQuerySet[Schedule](Schedule).filter(FAILING).order_by("name")
        schedules = list(failing.values_list("id", "name", "error")[: MOST_SCHEDULES + 1])
        supervisors, fruitless = supervisors_by_id(now), _fruitless_schedules()
    # Only a supervisor lets work through a limit, as it makes delayed work ready.
    overdue.update(each.queue for each in waiters if each.limited)
    running: Counter[str] = Counter()
    in_hand: Counter[str] = Counter()
    for supervisor_id, queue, name, count in claims:
        running[queue] += count
        if owner := supervisors.get(supervisor_id):
            owner.running[name] += count
            # `Workflow.run()` serves no queue, but it does attend to its own run's items.
            if owner.live:
                in_hand[queue] += count
    queues = []
    for name, backlog in sorted(by_queue.items()):
        settings = config().queues.get(name, QueueSettings())
        has_work = bool(backlog.ready or running[name] or name in overdue)
        serving = [each for each in supervisors.values() if each.serves(name)]
        attended = name in in_hand or settings.engine != "fractor" or bool(serving)
        sample = ready.get(name, {}) if settings.engine == "fractor" else {}
        unknown = [each for each in sample if serving and lack_code(serving, each)]
        waiters += [dashboard.Waiter(name, sample[each], False) for each in unknown]
        startable = bool(backlog.ready) and not (unknown and len(unknown) == len(sample))
        counts: dict[str, Any] = backlog._asdict() | {"unknown": unknown, "startable": startable}
        counts["in_hand"] = in_hand[name]
        unattended = has_work and not attended and name not in paused
        queues.append(
            QueueSummary(name, settings, name in paused, unattended, running[name], **counts)
        )
    return SystemStatus(
        queues, list(supervisors.values()), snoozed, waiters, stalls, schedules, fruitless
    )


def lack_code(supervisors: list[SupervisorSummary], name: str) -> bool:
    """Whether none of these supervisors could run work of this stored name."""
    # A task of Django's Tasks API has a spec, but is in no list of names.
    return not (
        any(name in each.names for each in supervisors)
        or (name in registry.specs and name not in set(registry.specs))
    )


def stalls_of(db: Database, most: int) -> list[order.Stall]:
    """The oldest dead letters that hold an ordered key: `most` of items, and `most` of runs."""
    return order.stalls(db, most) + run_limits.stalls(db, most)


def is_served(queue: str) -> bool:
    """Whether any live supervisor would take work on `queue`."""
    return any(each.serves(queue) for each in live_supervisors().values())


def live_supervisors() -> dict[int, SupervisorSummary]:
    """By id. A claim of any other supervisor is not running, and waits for a rescue."""
    return {pk: each for pk, each in supervisors_by_id(database().now()).items() if each.live}


def supervisors_by_id(now: float) -> dict[int, SupervisorSummary]:
    """Every registered supervisor, live or not."""
    return {
        row.pk: SupervisorSummary(row, max(0, now - row.heartbeat_at.timestamp()), Counter())
        for row in SupervisorState.objects.order_by("host", "pid")
    }


def _fruitless_schedules() -> list[tuple[int, str, Any]]:
    """No index has these schedules, so they are found by way of the newest dead letters."""
    letters = WorkItem.objects.filter(DEAD_BY_ID).order_by("-id")[:_NEWEST_LETTERS]
    work = list(letters.values_list("id", "run_id"))
    last = Q(last_item__in=[pk for pk, _ in work]) | Q(last_run__in={pk for _, pk in work if pk})
    rows = EngineQuerySet[Schedule](Schedule).filter(last).order_by()
    found = rows.values_list("id", "name", "error", "retry_at", "paused")
    return sorted(row[:3] for row in found if row[2] and not any(row[3:]))[:MOST_SCHEDULES]


def _lately_used(now: float) -> list[str]:
    """The queues with recent attempts, so that one which no code names stays listed when empty."""
    metrics = AttemptFigure.objects.filter(start__gte=int(now) - _REMEMBERED_SECONDS)
    return list(metrics.values_list("queue", flat=True).distinct())
