"""Has a django-q2 cluster work queues: each wake-up runs a burst of `fractor_worker`."""

import os
import subprocess
import sys
from collections.abc import Iterable
from functools import partial
from math import inf
from time import monotonic, sleep
from typing import Any

from django.conf import settings
from django_q.conf import Conf
from django_q.models import Schedule
from django_q.signals import post_spawn
from django_q.tasks import async_task

from fractor_django import ItemState
from fractor_django.core.loggers import logger
from fractor_django.engine.schedules.scheduler import Scheduler
from fractor_django.insights.status import is_served
from fractor_django.integrations.configured import cluster_queues
from fractor_django.models import WorkItem
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import database, exclusively
from fractor_django.store.backends.database import Database, readied_listeners
from fractor_django.store.items import timers
from fractor_django.store.items.claim import Claimant

from .scheduler import RowScheduler

# A process sends at most one wake-up a queue in this time. The burst waits that long too.
QUIET_SECONDS = 0.5
SHORTEST_BURST, LONGEST_BURST = 3.0, 30.0
BACKSTOP = "fractor_django backstop"
# A burst ends by itself, and the cluster's timeout would cut its last jobs short.
_OPTIONS = {"save": False, "ack_failure": True, "timeout": -1, "sync": False, "cached": False}

_sent_at: dict[str, float] = {}


def start() -> None:
    """Wake the cluster whenever one of its queues gets work."""
    readied_listeners.append(_wake_on_commit)
    post_spawn.connect(_prepare_cluster)


def burst(queue: str, sent_at: float) -> None:
    """The cluster's task. Its processes are daemonic and cannot start a pool, but a command can."""
    sleep(min(max(sent_at + QUIET_SECONDS - database().now(), 0), QUIET_SECONDS))
    if not _needs_a_burst(queue):
        return
    seconds, began = _burst_seconds(), monotonic()
    command = [sys.executable, "-m", "django", "fractor_worker", "--burst", "--processes=1"]
    subprocess.run(
        [*command, f"--queues={queue}", f"--max-time={seconds}"],
        env={
            **os.environ,
            "DJANGO_SETTINGS_MODULE": settings.SETTINGS_MODULE,
            "PYTHONPATH": os.pathsep.join(sys.path),
        },
        stdin=subprocess.DEVNULL,
        check=True,
    )
    # A burst that ended early has left only what it cannot run, such as code that it lacks.
    if monotonic() - began >= seconds and _needs_a_burst(queue):
        _send(queue)


def backstop() -> None:
    """The cluster's periodic task, for delayed work, lost wake-ups and lost bursts."""
    if not cluster_queues():
        Schedule.objects.filter(name=BACKSTOP).delete()
        return
    for scheduler in (Scheduler(), RowScheduler()):
        while scheduler.tick():
            pass
    for queue in filter(_needs_a_burst, cluster_queues()):
        _send(queue)


def _burst_seconds() -> float:
    # Brokers deliver a task again after `retry`.
    return min(LONGEST_BURST, max(SHORTEST_BURST, float(Conf.RETRY) / 2))


def _needs_a_burst(queue: str) -> bool:
    """A burst occupies a process of the cluster, so none is started only to wait."""
    if not supervisors.has_work(database(), Claimant(0), [queue]):
        return False
    items = WorkItem.objects.filter(queue=queue)
    if items.filter(state=ItemState.READY).exists():
        return True
    if is_served(queue):
        return False
    wait = timers.seconds_until_due(database())
    orphaned = items.filter(state=ItemState.RUNNING).exists()
    return orphaned or (wait is not None and wait < _burst_seconds())


def _wake_on_commit(db: Database, queues: Iterable[str]) -> None:
    for queue in set(queues).intersection(cluster_queues()):
        db.connection.on_commit(partial(_wake, queue))


def _wake(queue: str) -> None:
    if monotonic() - _sent_at.get(queue, -inf) < QUIET_SECONDS:
        return
    _sent_at[queue] = monotonic()
    try:
        _send(queue)
    except Exception as error:
        # The work is committed, so the caller must not see a failure.
        logger.warning("Could not wake the cluster for %r. Its backstop will: %r", queue, error)


def _send(queue: str) -> None:
    async_task(f"{__name__}.burst", queue, database().now(), q_options=dict(_OPTIONS))


def _prepare_cluster(**_: Any) -> None:
    """Called in each new process of a cluster. An exception would end that process."""
    try:
        with exclusively("backstop"):
            Schedule.objects.get_or_create(
                name=BACKSTOP,
                defaults={
                    "func": f"{__name__}.backstop",
                    "kwargs": repr({"q_options": _OPTIONS}),
                    "schedule_type": Schedule.MINUTES,
                    "minutes": 1,
                },
            )
        backstop()
    except Exception:
        logger.exception("Could not set up the backstop of the django-q2 queues.")
