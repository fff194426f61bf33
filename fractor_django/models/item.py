"""Work items, their failed attempts, and dead letters."""

import json
from contextlib import suppress
from typing import Any, ClassVar, Generic, Self

from django.db import models
from django.db.models import Q
from django.db.models.sql import Query
from django.utils.translation import gettext_lazy as _

from fractor_django.core.backend import backend
from fractor_django.core.errors.classification import ErrorCategory, Severity
from fractor_django.core.log_entry import Logs
from fractor_django.core.options import Duration
from fractor_django.core.progress import Progress
from fractor_django.core.result import ResultT, WorkResult
from fractor_django.core.twins import call_blocking, twin
from fractor_django.core.work import Priority
from fractor_django.registry import registry
from fractor_django.workflow.states import ITEM_ENDS, BlockReason, ItemState, Kind, SnoozeReason

from .blocked import FOR_OTHER_REASON
from .failure import Failure
from .fields import InstantField, KeyField, choices, in_sql, link, partial_index
from .log import read_logs
from .page import input_page
from .routing import EngineModel, EngineQuerySet
from .step import HasSteps, waiting_for_event

_UNCHANGED: Any = object()

#: Every dead letter, by way of their index by id. The second term is always true: without it,
#: PostgreSQL would also walk that whole index to find the letters of one name.
DEAD_BY_ID = Q(state="dead", claim__gte=0)

_SCHEDULED, _BLOCKED = Q(state="scheduled"), Q(state="blocked")
_FOR_TURN = Q(state="blocked", held_by__isnull=True, child_run__isnull=True)
_FOR_LIMIT_OR_CHILD = _BLOCKED & (Q(held_by__isnull=False) | Q(child_run__isnull=False))
_FOR_OTHER_REASON = in_sql(FOR_OTHER_REASON)
_READY = Q(state="ready")
_WITH_FAIR_KEY = _READY & Q(fair_key__isnull=False) & Q(claim__gte=0)
_HAS_PLACE = Q(order_key__isnull=False) & ~Q(state="succeeded") & ~Q(state="cancelled")
_SNOOZED = Q(state="scheduled", snoozed_for__isnull=False)
_RETRYING = Q(state="scheduled", snoozed_for__isnull=True, claim__gt=0)


def _counter(**options: Any) -> Any:
    return models.IntegerField(db_default=0, **options)


class WorkItemQuerySet(EngineQuerySet["WorkItem"]):
    """A queryset of work items."""

    def cancel(self, kill: bool = False) -> int:
        """Cancel the unfinished items among these, and return their count."""
        return backend().cancel_items(self, kill)

    acancel = twin(cancel)

    def waiting_for_event(self) -> Self:
        """Those that are in `ctx.wait_for`, the longest waiting first."""
        waiting: Self = waiting_for_event(self)
        return waiting


class AttemptQuerySet(EngineQuerySet[Failure]):
    """An item's failures. They are few, so they also read like a list, as a run's failures do."""

    def __getitem__(self, key: Any) -> Any:
        return list(self)[key] if isinstance(key, int) and key < 0 else super().__getitem__(key)

    def __eq__(self, other: object) -> bool:
        return list(self) == other if isinstance(other, list) else NotImplemented

    __hash__ = EngineQuerySet.__hash__


class WorkItem(EngineModel, HasSteps, Generic[ResultT]):
    """One call of a worker or a job: its input, its state and its result."""

    name = KeyField()
    queue = KeyField()
    priority = models.SmallIntegerField(choices=choices(Priority))
    state = KeyField(choices=choices(ItemState))
    kind = KeyField(choices=choices(Kind), db_default="work")

    run = link("WorkflowRun", "items", null=True)
    job = link("JobRun", "items", null=True)
    # An element's place in its map's output, and its `each_index`.
    position = KeyField(null=True)
    each_index = models.BigIntegerField(null=True)

    # How many elements an item of the kind `batch` holds: see `store/states/packing.py`.
    batch_size = models.IntegerField(null=True)
    # The largest batch that the item may join, since one with it in failed.
    batch_limit = models.IntegerField(null=True)

    created_at = InstantField()
    # When the item becomes ready, or became so.
    due_at = InstantField()
    expires_at = InstantField(null=True)
    started_at = InstantField(null=True)
    finished_at = InstantField(null=True)
    duration = models.FloatField(null=True)

    # The fencing token. Every claim raises it, and it guards every write for an attempt.
    claim = _counter()
    supervisor_id = models.BigIntegerField(null=True)
    # Counted since the enqueue or the last replay: failed attempts, lost ones, lost supervisors.
    failed_attempts = _counter()
    crashes = _counter()
    rescues = _counter()
    replays = _counter()
    # How often a replay has replaced the input.
    revision = _counter()
    # How often it has started anew behind an undo, which gives its steps new keys.
    redone = models.IntegerField(null=True)
    # Whether the running attempt is to stop or be killed: see `store/runs/stop.py`.
    cancelling = _counter()
    # An atomic job sets this, with its result, in its own transaction.
    committed = models.BooleanField(db_default=False)
    tolerated = models.BooleanField(db_default=False)
    # The concurrency share: how many slots the item's supervisor may give to the item's job.
    lanes = _counter()
    # How many levels the item's priority has risen by waiting.
    aged = _counter()

    unique_key = KeyField(null=True)
    debounced = models.BooleanField(null=True)
    limits_json = models.TextField(null=True)
    # Why a blocked item waits, and for a limit or a child run, which one.
    blocked_for = KeyField(null=True, choices=choices(BlockReason))
    held_by = KeyField(null=True)
    # Among which items a limit holds it: see `store/states/holding.py`.
    line = models.BigIntegerField(null=True)
    # The key by which it takes turns, and that of its ordered limit.
    fair_key = KeyField(null=True)
    order_key = KeyField(null=True)
    child_run = link("WorkflowRun", null=True)

    # The error that made the item dead, or the reason that it was cancelled.
    error_category = KeyField(null=True, choices=choices(ErrorCategory))
    error_severity = KeyField(null=True, choices=choices(Severity))
    error_code = KeyField(null=True)
    last_failure = link("Failure", null=True)

    # Why the item was last snoozed, and since when for that reason. A failure clears them.
    snoozed_for = KeyField(null=True, choices=choices(SnoozeReason))
    snoozed_at = InstantField(null=True)

    progress_json = models.TextField(null=True)
    checkpoint_json = models.TextField(null=True)
    result_json = models.TextField(null=True)
    input_json = models.TextField(null=True)
    # What middleware captured at its enqueue. An item of a run goes by the run's.
    captured_json = models.TextField(null=True)

    objects: ClassVar[Any] = WorkItemQuerySet.as_manager()

    #: False where `enqueue` found an unstarted twin with the same `unique_key`.
    created = True

    class Meta(EngineModel.Meta):
        db_table = "fractor_item"
        verbose_name = _("work item")
        verbose_name_plural = _("work items")
        # Each index is partial, so that a state change touches only the indexes of its two states.
        indexes = [
            partial_index("fractor_item_ready", "queue priority fair_key due_at id", _READY),
            partial_index("fractor_item_ready_keyed", "queue priority due_at", _WITH_FAIR_KEY),
            partial_index("fractor_item_ordered", "order_key id", _HAS_PLACE),
            partial_index("fractor_item_running", "supervisor_id", Q(state="running")),
            partial_index("fractor_item_scheduled", "due_at", _SCHEDULED),
            partial_index("fractor_item_waiting", "queue state", _SCHEDULED | _BLOCKED),
            partial_index("fractor_item_held", "line id", Q(held_by__isnull=False)),
            partial_index("fractor_item_dead", "name id", Q(state="dead")),
            partial_index("fractor_item_dead_by_id", "id", DEAD_BY_ID),
            partial_index("fractor_item_expiring", "expires_at", Q(expires_at__isnull=False)),
            partial_index("fractor_item_snoozed", "snoozed_for snoozed_at", _SNOOZED),
            partial_index("fractor_item_retrying", "id", _RETRYING),
            partial_index("fractor_item_of_job", "job state position", Q(job__isnull=False)),
            partial_index("fractor_item_in_line", "job state position", _FOR_TURN),
            partial_index("fractor_item_parked", "job state", _FOR_LIMIT_OR_CHILD),
            partial_index("fractor_item_blocked", "job blocked_for", _FOR_OTHER_REASON),
            partial_index("fractor_item_batches", "queue state", Q(batch_size__isnull=False)),
            partial_index("fractor_item_debounced", "unique_key id", "debounced"),
            partial_index("fractor_item_of_run", "run", Q(run__isnull=False)),
        ]
        constraints = [
            # A twin counts until its first claim, so a retry, rescue or replay never meets one.
            models.UniqueConstraint(
                name="fractor_item_unique",
                fields=["name", "unique_key"],
                condition=Q(unique_key__isnull=False, claim=0),
            )
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"

    @classmethod
    def from_db(cls, *row: Any, **options: Any) -> Self:
        """Load a row as Django does, with a large input that SQLite keeps beside it."""
        item: Self = super().from_db(*row, **options)
        if vars(item).get("input_json") == "":
            item.input_json = input_page(item.pk).first()
        return item

    @property
    def finished(self) -> bool:
        """Whether it had succeeded, died or been cancelled when the row was loaded."""
        return self.state in ITEM_ENDS

    @property
    def input(self) -> Any:
        """The input, as its annotated type. For an element of a map, the element."""
        return backend().item_input(self)

    @property
    def result(self) -> ResultT | None:
        """The value of a succeeded item as its annotated type, else `None`."""
        return self.outcome().result if self.state == ItemState.SUCCEEDED else None

    @property
    def progress(self) -> Progress | None:
        """The job's latest report when the row was loaded. It outlasts a retry, and the end."""
        return Progress(**json.loads(self.progress_json)) if self.progress_json else None

    @property
    def failures(self) -> models.QuerySet[Failure]:
        """A row per failed attempt, oldest first."""
        return AttemptQuerySet(Failure).filter(item_id=self.pk).order_by("id")

    @property
    def logs(self) -> Logs:
        """What its attempts have logged so far, oldest first. Each use reads them anew."""
        return read_logs(self.pk)

    def outcome(self) -> WorkResult[ResultT]:
        """How a finished item ended."""
        return backend().item_result(self)

    def wait(self, timeout: Duration | None = None) -> WorkResult[ResultT]:
        """Block until it has finished, and say how it ended. May raise `TimeoutError`."""
        backend().wait(self, timeout)
        return self.outcome()

    async def await_result(self, timeout: Duration | None = None) -> WorkResult[ResultT]:
        """`wait`, for async code. It holds no thread and no connection while it waits."""
        await backend().await_end(self, timeout)
        return await self.aoutcome()

    def cancel(self, kill: bool = False) -> bool:
        """Drop it if it waits; else set `ctx.cancelled`, or `kill` it. False if it has ended."""
        cancelled = WorkItem.objects.filter(pk=self.pk).cancel(kill)
        self._refresh_if_kept()
        return bool(cancelled)

    def run_now(self) -> bool:
        """End its delay or its sleep, or rerun it up to its wait for an event. Else false."""
        readied = backend().run_now(self)
        self._refresh_if_kept()
        return readied

    def _refresh_if_kept(self) -> None:
        """A run that resumes deletes its undos, and the items of the jobs that start anew."""
        with suppress(WorkItem.DoesNotExist):
            self.refresh_from_db()

    aoutcome = twin(outcome)
    acancel = twin(cancel)
    arun_now = twin(run_now)

    async def ainput(self) -> Any:
        """`input`, for async code."""
        return await call_blocking(lambda: self.input)

    async def alogs(self) -> Logs:
        """`logs`, for async code."""
        return await call_blocking(lambda: self.logs)

    async def aresult(self) -> ResultT | None:
        """`result`, for async code."""
        return await call_blocking(lambda: self.result)


class QueryByName(Query):
    """A query in which a name stands for all the stored names that it covers.

    Every condition passes through `build_filter`, whether from `filter`, `exclude`, `get` or a `Q`.
    """

    def build_filter(self, filter_expr: Any, *args: Any, **options: Any) -> Any:
        match filter_expr:
            case ("name" | "name__exact", str(name)):
                filter_expr = "name__in", registry.stored_names(name)
            case ("name__in", names) if not hasattr(names, "resolve_expression"):
                covered = [registry.stored_names(n) if isinstance(n, str) else [n] for n in names]
                filter_expr = "name__in", [each for stored in covered for each in stored]
        return super().build_filter(filter_expr, *args, **options)


class ByNameQuerySet(EngineQuerySet["DeadLetter"]):
    """A queryset whose `name` also takes a workflow's name, for all its jobs, or a job's own."""

    def __init__(self, model: Any = None, query: Any = None, *args: Any, **options: Any) -> None:
        super().__init__(model, query or QueryByName(model), *args, **options)


class AnyLetterQuerySet(ByNameQuerySet, WorkItemQuerySet):  # type: ignore[override]
    """Dead letters, and the work items that are dead no more."""


class DeadLetterQuerySet(ByNameQuerySet):
    """A queryset of dead letters."""

    def replay(self) -> int:
        """Give these fresh attempts, reopen their runs, and return their count."""
        return backend().replay(self)

    def discard(self) -> int:
        """Give these up for good, and return their count."""
        return backend().discard(self)

    areplay = twin(replay)
    adiscard = twin(discard)

    def dead(self) -> Self:
        """Those that are dead now."""
        return self.filter(state=ItemState.DEAD)


class DeadLetterManager(models.Manager.from_queryset(DeadLetterQuerySet)):  # type: ignore[misc]
    """The manager that sees only the items that are dead now."""

    def get_queryset(self) -> DeadLetterQuerySet:
        return DeadLetterQuerySet(self.model).dead()


class DeadLetter(WorkItem):
    """A work item that has no attempts left. It is kept until it is replayed or discarded."""

    objects: ClassVar[Any] = DeadLetterManager()
    any_state = AnyLetterQuerySet.as_manager()

    class Meta:
        proxy = True
        base_manager_name = "any_state"
        verbose_name = _("dead letter")
        verbose_name_plural = _("dead letters")
        default_permissions = ()

    @property
    def failure(self) -> Failure:
        """The failed attempt that made it dead."""
        failure: Failure = self.last_failure
        return failure

    @property
    def error_class(self) -> str | None:
        """The name of the exception's class, or `None` where the error was text."""
        return self.failure.error_class

    @property
    def error_message(self) -> str:
        """The text of the error that made it dead."""
        return self.failure.error_message

    @property
    def error_context(self) -> dict[str, Any]:
        """The details that came with that error."""
        return self.failure.error_context

    def replay(self, input: Any = _UNCHANGED) -> int:
        """Give it fresh attempts, with a corrected `input` if one is given. 0 if it is not dead."""
        if input is _UNCHANGED:
            count: int = DeadLetter.objects.filter(pk=self.pk).replay()
        else:
            count = backend().replay_with(self, input)
        self._refresh_if_kept()
        return count

    def discard(self) -> int:
        """Give it up for good. 0 if it is not dead."""
        count: int = DeadLetter.objects.filter(pk=self.pk).discard()
        self._refresh_if_kept()
        return count

    areplay = twin(replay)
    adiscard = twin(discard)

    async def afailure(self) -> Failure:
        """`failure`, for async code. After it the `error_` properties need no query."""
        return await call_blocking(lambda: self.failure)
