"""A supervisor's periodic duties. Each is idempotent and guarded, so there is no leader."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from django.db import connections

from fractor_django import signals
from fractor_django.conf import config
from fractor_django.core.loggers import logger
from fractor_django.engine.schedules.scheduler import POLL_SECONDS, Scheduler
from fractor_django.models import DeadLetter
from fractor_django.registry import registry
from fractor_django.store import prune
from fractor_django.store.backends.connect import database, giving_way, transact
from fractor_django.store.items import timers
from fractor_django.store.limits.sweep import Sweep
from fractor_django.store.runs import hooks
from fractor_django.store.runs.debounce import release_successors
from fractor_django.store.steps.events import deliver_overdue

from .claimer import set_foreign_work_aside
from .error_log import RETRY_SECONDS, ErrorLog
from .registration import Registration
from .rescue import bury_unknown, rescue


@dataclass(frozen=True)
class Duty:
    """A periodic task. `do` is called every `every` seconds, and again at once if it gives true."""

    name: str
    every: float
    do: Callable[[], object]
    #: Gives a shorter wait than `every`, where the duty knows when it is next needed.
    pause: Callable[[], float] | None = None


#: Duties that the layers above add, such as compacting metrics. `Workflow.run()` does not do them.
extra_duties: list[Duty] = []


class MaintenanceThread(threading.Thread):
    """A thread that does duties on its own connection. One that fails is logged and retried."""

    def __init__(
        self, name: str, duties: list[Duty], on_error: Callable[[], None] = lambda: None
    ) -> None:
        super().__init__(name=name, daemon=True)
        self.first_round_done = threading.Event()
        self._duties, self._on_error = duties, on_error
        self._stopping = threading.Event()

    def stop(self) -> None:
        self._stopping.set()

    @giving_way()
    def run(self) -> None:
        due = dict.fromkeys(self._duties, 0.0)
        errors = ErrorLog()
        while not self._stopping.wait(min(due.values()) - monotonic()):
            for duty in [duty for duty in due if due[duty] <= monotonic()]:
                try:
                    pause = 0 if duty.do() else duty.pause() if duty.pause else duty.every
                    due[duty] = monotonic() + pause
                    errors.succeeded(duty.name)
                # A signal receiver's `sys.exit()` would end the thread in silence.
                except BaseException as error:
                    errors.failed(duty.name, error)
                    due[duty] = monotonic() + min(duty.every, RETRY_SECONDS)
                    connections.close_all()
                    self._on_error()
            self.first_round_done.set()


def heartbeat_thread(registration: Registration) -> MaintenanceThread:
    duty = Duty("send a heartbeat", min(config().lease / 6, 5), registration.beat)
    return MaintenanceThread("fractor-heartbeat", [duty], registration.lost_contact)


def maintenance_thread(registration: Registration) -> MaintenanceThread:
    duties = [
        Duty("rescue lost work", 0.5, partial(rescue, registration)),
        Duty("find stranded work", 1, Sweep()),
        Duty("expire work", 0.5, timers.expire),
        Duty("start debounced runs", 0.25, release_successors),
        Duty("deliver events", 1, deliver_overdue),
        Duty("end work whose code is gone", 5, partial(bury_unknown, registration)),
        # A supervisor of 0.1.0 may record its last attempts after the upgrade, and free no hook.
        Duty("release hooks", 60, lambda: transact(hooks.release_hooks)),
        Duty("bound dead letters", 1, bound_dead_letters),
    ]
    duties += [
        Duty(f"age {name}", min(queue.aging / 4, 5), partial(timers.age, name, queue.aging))
        for name, queue in config().queues.items()
        if queue.aging
    ]
    if registration.claimant.only_run is None:
        aside = partial(set_foreign_work_aside, registration.claimant)
        duties.append(Duty("set aside work whose code is not here", 0.5, aside))
        duties.append(Duty("give held work today's limits", 1, registration.restate_limits))
        duties.append(Duty("prune limits", 60, lambda: transact(prune.prune_limits) >= prune.PAGE))
        if (keep := config().keep_finished) is not None:
            duties.append(Duty("prune finished work", min(max(keep / 2, 1), 600), _Pruning(keep)))
        scheduler = Scheduler(registration.claimant)
        duties.append(Duty("fire schedules", POLL_SECONDS, scheduler.tick, lambda: scheduler.pause))
        duties += extra_duties
    return MaintenanceThread("fractor-maintenance", duties)


def vacuum_thread() -> MaintenanceThread:
    """A vacuum can take minutes, so it has a thread. It is rare, so it keeps no connection."""
    logged: set[str] = set()

    def vacuum() -> None:
        warnings = set(database().vacuum()) - logged
        connections.close_all()
        if warnings:
            logged.update(warnings)
            logger.warning(
                "The queue's tables need a vacuum, and PostgreSQL answered: %s. Claims slow down "
                "until autovacuum comes. A supervisor can vacuum if its role owns the tables or, "
                "from PostgreSQL 17, has MAINTAIN on them.",
                "; ".join(sorted(warnings)),
            )

    return MaintenanceThread("fractor-vacuum", [Duty("vacuum", 10, vacuum)])


def bound_dead_letters() -> None:
    for name, definition in registry.workflows.items():
        if (most := definition.dead_letter_max_size) is None:
            continue
        letters = DeadLetter.objects.filter(
            name__in=[n for job in definition.specs for n in registry.all_names(f"{name}.{job}")]
        )
        while oldest := list(
            letters.order_by("-finished_at", "-id").values_list("id", flat=True)[most : most + 500]
        ):
            if count := DeadLetter.objects.filter(id__in=oldest).discard():
                logger.warning("Discarded %d dead letter(s) of %s, past %d.", count, name, most)
                signals.dead_letters_dropped.send_robust(DeadLetter, name=name, count=count)


class _Pruning:
    """A duty that prunes one page a call, so that the other duties get their turns."""

    def __init__(self, keep_seconds: float) -> None:
        self._keep_seconds = keep_seconds
        self._resting: list[prune.Resting] = []
        self._pages = prune.prune(keep_seconds, self._resting)

    def __call__(self) -> bool:
        if next(self._pages, None) is not None:
            return True
        self._pages = prune.prune(self._keep_seconds, self._resting)
        return False
