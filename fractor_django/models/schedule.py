"""Schedules: those that the code declares, and those that are made at run time."""

from typing import Any, ClassVar

from django.db import models
from django.db.models import Q
from django.utils.translation import gettext_lazy as _

from fractor_django.conf import config
from fractor_django.core.backend import backend
from fractor_django.core.policies.cron import Cron
from fractor_django.core.twins import call_blocking, twin
from fractor_django.middleware.tenancy import tenancy

from .fields import InstantField, KeyField, link, partial_index
from .item import WorkItem
from .routing import EngineModel, EngineQuerySet
from .run import WorkflowRun

#: The schedules whose slot is due and could not fire.
FAILING = Q(error__isnull=False, retry_at__isnull=False)


class ScheduleManager(models.Manager.from_queryset(EngineQuerySet)):  # type: ignore[misc]
    """The manager of schedules. Tenants may share a name, so each sees only its own rows."""

    def get_queryset(self) -> EngineQuerySet["Schedule"]:
        return tenancy().visible(EngineQuerySet(self.model))

    def set(self, name: str, target: Any, cron: Cron | str) -> "Schedule":
        """Make or change the schedule `name`, which starts the worker or workflow `target`."""
        return backend().set_schedule(name, target, cron)

    aset = twin(set)


class Schedule(EngineModel):
    """The times at which a worker or a workflow is started, and how far they have been served."""

    name = KeyField()
    # With django-tenants: the schema that owns the name.
    scope = KeyField(db_default="")
    # Of a declared schedule: the `Declaration.key` by which supervisors find its input.
    declared_key = KeyField(null=True)
    # Of a declared schedule: what tells it from another of its class with the same times.
    input_digest = KeyField(null=True)
    #: The stored name of the worker or workflow.
    target = KeyField()
    expression = models.TextField()
    tz = models.TextField(null=True)
    overlap = KeyField()
    catch_up = models.BigIntegerField()

    paused = models.BooleanField(db_default=False)
    #: The first slot that has not been served.
    next_at = InstantField()
    # When to look again at a slot that is due, but has to wait for the last work or has failed.
    retry_at = InstantField(null=True)
    #: Why the slot that is due could not fire, or the last one's input could not be loaded.
    error = models.TextField(null=True)
    #: The last slot that started work.
    last_slot = InstantField(null=True)
    last_item = link("WorkItem", null=True)
    last_run = link("WorkflowRun", null=True)

    input_json = models.TextField(null=True)
    captured_json = models.TextField(null=True)

    objects: ClassVar[Any] = ScheduleManager()

    class Meta(EngineModel.Meta):
        db_table = "fractor_schedule"
        verbose_name = _("schedule")
        verbose_name_plural = _("schedules")
        indexes = [
            partial_index("fractor_schedule_next", "next_at", "NOT paused AND retry_at IS NULL"),
            partial_index("fractor_schedule_retry", "retry_at", Q(retry_at__isnull=False)),
            partial_index("fractor_schedule_failing", "name", FAILING),
            partial_index("fractor_schedule_item", "last_item", Q(last_item__isnull=False)),
            partial_index("fractor_schedule_run", "last_run", Q(last_run__isnull=False)),
            partial_index(
                "fractor_schedule_declared", "declared_key", Q(declared_key__isnull=False)
            ),
        ]
        constraints = [
            models.UniqueConstraint(name="fractor_schedule_name", fields=["name", "scope"])
        ]

    def __str__(self) -> str:
        return str(self.name)

    @property
    def declared(self) -> bool:
        """Whether it comes from a `schedules` list in the code."""
        return self.declared_key is not None

    @property
    def last_work(self) -> WorkItem | WorkflowRun | None:
        """The item or run that it started last, as it is now. `None` once that is pruned."""
        model: Any = WorkflowRun if self.last_run_id else WorkItem
        work_id = self.last_run_id or self.last_item_id
        return model.objects.filter(pk=work_id).first() if work_id else None

    def pause(self) -> bool:
        """Fire no slot until `resume`. False if it was paused already."""
        changed = backend().pause_schedule(self)
        self.refresh_from_db()
        return changed

    def resume(self) -> bool:
        """Go on from the next slot to come. False if it was not paused."""
        changed = backend().resume_schedule(self)
        self.refresh_from_db()
        return changed

    def run_now(self) -> WorkItem | WorkflowRun:
        """Start its work once more, even if it is paused or its last work has not ended."""
        work = backend().run_schedule(self)
        self.refresh_from_db()
        return work

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        """Remove it, and leave the work that it has started. A declared schedule comes back."""
        return super().delete(config().database, keep_parents)

    apause = twin(pause)
    aresume = twin(resume)
    arun_now = twin(run_now)

    async def alast_work(self) -> WorkItem | WorkflowRun | None:
        """`last_work`, for async code."""
        return await call_blocking(lambda: self.last_work)
