"""Makes schedules at run time, and operates any schedule."""

from typing import Any

import msgspec
from django.conf import settings

from fractor_django.core.exceptions import DefinitionError
from fractor_django.core.function import worker_class
from fractor_django.core.options import checked_name
from fractor_django.core.policies.cron import Cron
from fractor_django.core.worker import Worker
from fractor_django.engine.schedules.declared import declarations_by_key, terms_of
from fractor_django.engine.schedules.rules import next_slot
from fractor_django.engine.schedules.starting import start
from fractor_django.engine.schedules.target import Target, target_named
from fractor_django.middleware.chain import capture
from fractor_django.middleware.tenancy import tenancy
from fractor_django.middleware.tracing.active import TRACER_NAMES
from fractor_django.models import Schedule, WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.backends.database import Database
from fractor_django.store.schedules import editing, firing
from fractor_django.workflow.workflow import Workflow


def set_schedule(name: str, target: Any, cron: Cron | str) -> Schedule:
    checked_name(name, "A schedule's name")
    cron, found, db = Cron(cron) if isinstance(cron, str) else cron, _target(target), database()
    if not isinstance(cron, Cron):
        raise TypeError(f"A schedule's times are a Cron or its expression, not {cron!r}.")
    if callable(cron.input):
        raise TypeError(
            "A schedule that is made at run time stores its input, so that cannot be a function. "
            "Give a value, or declare the schedule in the code."
        )
    next_at = _next_at(db, cron.expression, cron.tz)
    terms = terms_of(name, found, cron)._replace(
        scope=tenancy().unique_key(""),
        input_json=found.encode(cron.input),
        captured_json=_captured_without_trace(),
    )
    with db.transaction():
        if not (schedule_id := editing.put(db, terms, next_at)):
            raise ValueError(f"The code declares {name!r}. Change it there, or use another name.")
        schedule: Schedule = Schedule.objects.get(pk=schedule_id)
    return schedule


def pause(schedule: Schedule) -> bool:
    return editing.pause(database(), schedule.pk)


def resume(schedule: Schedule) -> bool:
    with (db := database()).transaction():
        row = _lock(db, schedule)
        return editing.resume(db, row.id, _next_at(db, row.expression, row.tz))


def run_now(schedule: Schedule) -> WorkItem | WorkflowRun:
    with (db := database()).transaction():
        row = _lock(db, schedule)
        start([(row, db.now())], declarations_by_key() if row.declared_key else {})
        firing.save(db, [row])
        work = Schedule(last_item_id=row.last_item_id, last_run_id=row.last_run_id).last_work
    assert work
    return work


def _target(given: Any) -> Target:
    if isinstance(given, str):
        return target_named(given)
    cls = worker_class(given)
    if not (isinstance(cls, type) and issubclass(cls, Worker | Workflow)):
        raise DefinitionError(
            f"A schedule starts a worker or a Workflow class, not {given!r}. "
            "Its input goes in Cron(..., input=)."
        )
    return target_named(registry.name_of(cls))


def _next_at(db: Database, expression: str, tz: str | None) -> float:
    # Slots are whole seconds, so this finds the same one and lets `next_slot` remember it.
    return next_slot(expression, settings.TIME_ZONE if tz is None else tz, db.now() // 1)


def _lock(db: Database, schedule: Schedule) -> firing.ScheduleRow:
    if row := firing.lock_one(db, schedule.pk):
        return row
    raise Schedule.DoesNotExist(f"The schedule {schedule.name!r} has been deleted.")


def _captured_without_trace() -> str | None:
    """Years of slots do not belong to the trace of the request that made their schedule."""
    values = msgspec.json.decode(capture() or "{}", type=dict[str, msgspec.Raw])
    kept = {name: value for name, value in values.items() if name not in TRACER_NAMES}
    return msgspec.json.encode(kept).decode() if kept else None
