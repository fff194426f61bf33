"""The tables of what jobs have recorded as they ran, and of the events that were sent to them."""

import json
from typing import TYPE_CHECKING, Any, cast

from django.db import models
from django.db.models import Q

from fractor_django.core.backend import backend
from fractor_django.core.result import WorkResult
from fractor_django.core.serialization.type_paths import load_type
from fractor_django.core.steps import EventState, StepKind, StepState
from fractor_django.core.twins import call_blocking, twin

from .fields import InstantField, KeyField, choices, link, partial_index
from .routing import EngineModel, EngineQuerySet

if TYPE_CHECKING:
    from .item import WorkItem
    from .run import WorkflowRun

_WAITING = Q(state="waiting")
_FOR_EVENT = _WAITING & Q(kind="event")


class Step(EngineModel):
    """The record of one step, sleep, wait for an event, or `run_child` of a work item."""

    # Two attempts that record at once ask for the same position, so only one of them can.
    pk = models.CompositePrimaryKey("item", "position")
    item = link("WorkItem", "records")
    position = models.IntegerField()
    # A job finds its record by these four. `number` counts the earlier ones of its name.
    of_fallback = models.BooleanField()
    kind = KeyField(choices=choices(StepKind))
    name = KeyField()
    number = models.IntegerField()
    state = KeyField(choices=choices(StepState))
    failed_attempts = models.IntegerField(db_default=0)
    # Whether the job let this failure end it. A replay tries only such a step afresh.
    fatal = models.BooleanField(db_default=False)
    # How often a correction has followed its refusal, which gives it a new idempotency key.
    revision = models.IntegerField(db_default=0)
    run = link("WorkflowRun", null=True)
    started_at = InstantField()
    # When a sleep ends, or a wait times out.
    due_at = InstantField(null=True)
    finished_at = InstantField(null=True)
    type_json = models.TextField(null=True)
    error_json = models.TextField(null=True)
    value_json = models.TextField(null=True)

    class Meta(EngineModel.Meta):
        db_table = "fractor_step"
        # A step that succeeds at once is in none of these.
        indexes = [
            partial_index("fractor_step_waiting", "item", _WAITING),
            partial_index("fractor_step_oldest", "started_at", _FOR_EVENT),
            partial_index("fractor_step_of_run", "run name started_at", _FOR_EVENT),
        ]

    def __str__(self) -> str:
        if self.kind == StepKind.SLEEP:
            return f"sleep until {self.due_at:%Y-%m-%d %H:%M:%S %Z}"
        return f"{self.kind} {self.name!r}"

    @property
    def value(self) -> Any:
        """As plain JSON: a step's result, the event that was taken, or the ids of child runs."""
        return json.loads(self.value_json or "null")

    @property
    def error(self) -> WorkResult[Any] | None:
        """Its latest failure, if it has had one."""
        return backend().step_error(self)

    @property
    def event_type(self) -> Any:
        """The type that `wait_for` was given, or `Any` where that cannot be imported here."""
        return load_type(self.type_json) if self.type_json else Any


class Event(EngineModel):
    """An event that was sent to a work item, or else to a run."""

    item = link("WorkItem", null=True)
    run = link("WorkflowRun", null=True)
    name = KeyField()
    key = KeyField(null=True)
    state = KeyField(choices=choices(EventState), db_default="pending")
    created_at = InstantField()
    # Set while a job may be asleep that could take it: when a supervisor is to look for one.
    check_at = InstantField(null=True)
    # The item that took or refused it, and why it did not fit.
    taker = link("WorkItem", null=True)
    refusal = models.TextField(null=True)
    value_json = models.TextField()

    class Meta(EngineModel.Meta):
        db_table = "fractor_event"
        indexes = [
            partial_index("fractor_event_of_item", "item state name id", Q(item__isnull=False)),
            partial_index("fractor_event_of_run", "run state name id", Q(run__isnull=False)),
            partial_index("fractor_event_unchecked", "check_at", Q(check_at__isnull=False)),
        ]
        constraints = [
            models.UniqueConstraint(
                name=f"fractor_event_{target}_key",
                fields=[target, "key"],
                condition=Q(key__isnull=False, **{f"{target}__isnull": False}),
            )
            for target in ("item", "run")
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def value(self) -> Any:
        """What was sent, as plain JSON."""
        return json.loads(self.value_json)


class TakesEvents:
    """The methods that work items and runs share for events."""

    pk: Any
    #: The field by which an event names this model.
    _event_target: str

    @property
    def events(self) -> models.QuerySet[Event]:
        """The events that were sent to it, oldest first: pending, taken or refused."""
        return EngineQuerySet(Event).filter(**{self._event_target: self.pk}).order_by("id")

    def send(self, name: str, value: Any = None, key: str | None = None) -> bool:
        """Send it an event, as part of the caller's transaction. May raise `AlreadyFinished`.

        False, with no effect, if an event with this `key` has been sent to it before.
        """
        return backend().send(cast("WorkItem | WorkflowRun", self), name, value, key)

    asend = twin(send)


class HasSteps(TakesEvents):
    """The methods by which a work item shows its records."""

    _event_target = "item"

    @property
    def steps(self) -> models.QuerySet[Step]:
        """Its steps, sleeps, waits and child runs, in the order in which they were recorded."""
        return EngineQuerySet(Step).filter(item=self.pk).order_by("position")

    @property
    def waiting_step(self) -> Step | None:
        """The record of the sleep, the event or the child runs that it is waiting for now."""
        # With an order, the database would read all of the item's records to find it.
        return next(iter(self.steps.filter(_WAITING & parked("item__")).order_by()[:1]), None)

    @property
    def waiting_for(self) -> str | None:
        """`waiting_step` in words, such as "event 'approval'"."""
        return str(step) if (step := self.waiting_step) else None

    async def awaiting_step(self) -> Step | None:
        """`waiting_step`, for async code."""
        return await call_blocking(lambda: self.waiting_step)

    async def awaiting_for(self) -> str | None:
        """`waiting_for`, for async code."""
        return await call_blocking(lambda: self.waiting_for)


def waiting_for_event(items: EngineQuerySet[Any]) -> Any:
    waits = Q(records__state="waiting", records__kind="event")
    return items.filter(waits & parked("")).order_by("records__started_at")


def parked(item: str) -> Q:
    """An item that is ready or running again, or has ended, may still have a waiting record."""
    return Q(**{f"{item}state": "blocked", f"{item}blocked_for__in": ["event", "children"]}) | Q(
        **{f"{item}state": "scheduled", f"{item}snoozed_for__in": ["event", "sleep"]}
    )
