"""Starts a slot whose enqueue needs the user's code: an input function, or keys of the input."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

from django.conf import settings

from fractor_django import DefinitionError, Work, Worker, current_context
from fractor_django.engine.executor.context import JobContext
from fractor_django.models import WorkflowRun
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.items.attempts import commit_result
from fractor_django.store.schedules import firing

from .declared import declarations, declarations_by_key
from .target import Target, all_targets, target_named


@dataclass(frozen=True)
class Slot:
    """One firing. `schedule` is a declared schedule's key, or the target of `input_json`."""

    schedule: str
    time: datetime
    schedule_id: int | None = None
    input_json: str | None = None


class StartSlot(Worker[Slot, None]):
    """A worker that enqueues in a child, where a failure or a hang harms no other job."""

    def process(self, work: Work[Slot]) -> None:
        slot, ctx, db = work.input, current_context(), database()
        assert isinstance(ctx, JobContext)
        target, input = _resolve(slot)
        # The enqueue commits with this item's result, so it happens exactly once.
        with db.transaction():
            row = firing.lock_one(db, slot.schedule_id) if slot.schedule_id else None
            started = target.enqueue(input)
            if row and row.last_item_id == ctx.claim.id:
                row.note_work(started.pk, isinstance(started, WorkflowRun))
                firing.save(db, [row])
            commit_result(db, ctx.claim, "null")


def register() -> str:
    """Register `StartSlot`, and return its stored name."""
    registry.register(StartSlot, "fractor_django")
    return registry.name_of(StartSlot)


def register_if_needed() -> None:
    computed = any(callable(each.cron.input) for each in declarations()[0])
    if computed or any(target.has_keys for target in all_targets()):
        register()


def _resolve(slot: Slot) -> tuple[Target, object]:
    if slot.input_json is not None:
        target = target_named(slot.schedule)
        return target, target.decode(slot.input_json)
    declared = declarations_by_key().get(slot.schedule)
    if declared is None:
        raise DefinitionError(f"The schedule {slot.schedule!r} is declared no more.")
    input = declared.cron.input
    if callable(input):
        input = input(slot.time.astimezone(ZoneInfo(declared.cron.tz or settings.TIME_ZONE)))
    return declared, input
