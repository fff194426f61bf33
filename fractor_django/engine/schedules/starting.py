"""Enqueues the work of schedules, with a few statements for all those of one target."""

from dataclasses import replace
from datetime import UTC, datetime

from fractor_django.core.backend import backend
from fractor_django.core.exceptions import DefinitionError
from fractor_django.middleware.chain import without_enqueuer
from fractor_django.middleware.tenancy import tenancy
from fractor_django.models import WorkflowRun
from fractor_django.store.schedules.firing import ScheduleRow

from . import slot
from .declared import Declaration, declaration_of
from .target import Target, target_named

#: A schedule, and the time of the slot that it starts work for.
Firing = tuple[ScheduleRow, float]


def start(firings: list[Firing], declared: dict[str, Declaration]) -> None:
    """Enqueue for rows that share their `source`, and note each one's last work on it."""
    first = firings[0][0]
    if first.declared_key is None:
        _start_stored(target_named(first.target), firings)
    elif not (declaration := declaration_of(first, declared)):
        raise DefinitionError(f"The code here does not declare the schedule {first.name!r}.")
    else:
        with without_enqueuer():
            tenancy().reader(None)(_start_declared, declaration, firings)


def _start_declared(declared: Declaration, firings: list[Firing]) -> None:
    for row, time in firings:
        if callable(declared.cron.input):
            slot.register()
            own = replace(_slot(row, time), schedule=declared.keys[0])
            work = slot.StartSlot.enqueue(own, queue=declared.options.queue)
            row.note_work(work.pk, False)
        else:
            started = declared.enqueue(declared.cron.input)
            row.note_work(started.pk, isinstance(started, WorkflowRun))


def _start_stored(target: Target, firings: list[Firing]) -> None:
    options, inputs = target.options, [row.input_json or "null" for row, _ in firings]
    if target.has_keys:
        target = target_named(slot.register())
        inputs = [target.encode(_slot(row, time)) for row, time in firings]
    rows = [(text, row.captured_json) for text, (row, _) in zip(inputs, firings, strict=True)]
    ids = backend().enqueue_stored(target.name, options.queue, options.priority, rows)
    for (row, _), work_id in zip(firings, ids, strict=True):
        row.note_work(work_id, target.is_workflow)


def _slot(row: ScheduleRow, time: float) -> slot.Slot:
    return slot.Slot(row.source, datetime.fromtimestamp(time, UTC), row.id, row.input_json)
