"""Runs of workflows, and their jobs."""

from typing import Any, ClassVar, Self, TypeVar, overload

from django.db import models
from django.db.models import Count, Exists, OuterRef, Q, Value
from django.db.models.functions import Coalesce
from django.utils.translation import gettext_lazy as _

from fractor_django.core.backend import backend
from fractor_django.core.context import Failures, Outputs
from fractor_django.core.errors.classification import EXPECTED, UNREADABLE
from fractor_django.core.exceptions import ReplayRefused, WorkflowFailed, child_was_cancelled
from fractor_django.core.options import Duration
from fractor_django.core.result import WorkResult
from fractor_django.core.twins import call_blocking, twin
from fractor_django.core.work import Priority
from fractor_django.registry import registry
from fractor_django.workflow.drift import jobs_with_undo
from fractor_django.workflow.graph import Graph, load_graph
from fractor_django.workflow.job import Job, JobName, name_of
from fractor_django.workflow.states import (
    RUN_ENDS,
    ItemState,
    JobState,
    Kind,
    Phase,
    RunState,
    UndoCause,
)
from fractor_django.workflow.unwind import PART

from .fields import InstantField, KeyField, choices, in_sql, link, partial_index
from .item import DeadLetter, WorkItem
from .routing import EngineModel, EngineQuerySet
from .step import TakesEvents

T = TypeVar("T")

#: The jobs that make their run stale.
STALE = Q(stale=True) | Q(stale_children__gt=0)
MOST_NAMED = 10


class JobRunQuerySet(EngineQuerySet["JobRun"]):
    """A queryset of jobs, which can also be indexed by a job or its name."""

    def __getitem__(self, key: Any) -> Any:
        """A job or its name picks that job's row."""
        if not isinstance(key, Job | str):
            return super().__getitem__(key)
        row = self.filter(name=name_of(key)).first()
        if row is None and (other := self.first()):
            # The job may have been renamed since the run started.
            run = other.run
            row = self.filter(name=registry.job_in(run.name, run.graph, name_of(key))).first()
        if row is None:
            raise KeyError(f"This run has no job {name_of(key)!r}.")
        return row


class JobRun(EngineModel):
    """One job of one run. Its counts are those of its work items."""

    run = link("WorkflowRun")
    name = KeyField()
    state = KeyField(choices=choices(JobState), db_default="pending")
    phase = KeyField(choices=choices(Phase), db_default="waiting")
    serial = models.BooleanField(db_default=False)
    # The job read an output that a replay has added to since.
    stale = models.BooleanField(db_default=False)
    # The next three allow NULL, which is never stored, so that SQLite adds them in place.
    stale_children = models.BigIntegerField(null=True, db_default=Value(0))
    detached = models.BooleanField(null=True, db_default=Value(False))
    pruned = models.BooleanField(null=True, db_default=Value(False))
    total = models.BigIntegerField(db_default=0)
    succeeded = models.BigIntegerField(db_default=0)
    dead = models.BigIntegerField(db_default=0)
    discarded = models.BigIntegerField(db_default=0)
    cancelled = models.BigIntegerField(db_default=0)
    intolerable = models.BigIntegerField(db_default=0)
    # How many of `total` are still in pages, and are not work items yet.
    unmade = models.BigIntegerField(db_default=0)
    concurrency = models.IntegerField(db_default=0)
    # Since when the job's output can be read. A replay that reopens the job leaves this.
    readable_at = InstantField(null=True)
    started_at = InstantField(null=True)
    finished_at = InstantField(null=True)

    objects: ClassVar[Any] = JobRunQuerySet.as_manager()

    class Meta(EngineModel.Meta):
        db_table = "fractor_job"
        indexes = [models.Index(name="fractor_job_of_run", fields=["run", "name"])]

    def __str__(self) -> str:
        return self.name

    @property
    def ended(self) -> int:
        """How many of its `total` work items have finished."""
        return self.succeeded + self.dead + self.discarded + self.cancelled

    @property
    def unfinished(self) -> int:
        """How many of them have not."""
        return self.total - self.ended


class WorkflowRun(EngineModel, TakesEvents):
    """One run of a workflow. It keeps the graph that it started with."""

    name = KeyField()
    state = KeyField(choices=choices(RunState), db_default="pending")
    queue = KeyField()
    priority = models.SmallIntegerField(choices=choices(Priority))
    # Of a child run: the top of its tree, whose row is the tree's lock, and who waits for it.
    root = link("WorkflowRun", null=True)
    parent = link("WorkflowRun", null=True)
    parent_item = link("WorkItem", null=True)
    unique_key = KeyField(null=True)
    debounced = models.BooleanField(null=True)
    # The key by which its items take turns.
    fair_key = KeyField(null=True)
    # Of a debounced run: whether it waits for its twin's end, and its `expires` meanwhile.
    behind_twin = models.BooleanField(null=True)
    expires_at = InstantField(null=True)
    # The terms of its `Meta.limit`, and the key that it waits for: see `store/runs/places.py`.
    limits_json = models.TextField(null=True)
    held_by = KeyField(null=True)
    reopened = models.BooleanField(db_default=False)
    created_at = InstantField()
    due_at = InstantField()
    started_at = InstantField(null=True)
    finished_at = InstantField(null=True)
    # The seconds for which it had ended before replays or reruns reopened it.
    rested = models.FloatField(null=True)
    # Since when the run's finished items are being deleted. Reopening the run clears it.
    pruned_at = InstantField(null=True)
    graph_json = models.TextField()
    arguments_json = models.TextField()
    # What middleware captured at its enqueue. Its items and its child runs go by it too.
    captured_json = models.TextField(null=True)
    # Whether a child run of it has undos, or it is such a child.
    undoable = models.BooleanField(null=True)
    # Why it is being undone, or has been. It is cleared when the run resumes.
    undoing = KeyField(null=True, choices=choices(UndoCause))
    # Whether a replay waits for its undos, or for an ancestor's.
    resuming = models.BooleanField(null=True)
    # The item of its parent that waits for its undos.
    undo_item = link("WorkItem", null=True)
    # Whether an ancestor is to be undone as soon as nothing in this run moves.
    watched = models.BooleanField(null=True)
    # Whether it has many jobs, and a step need read only a few: see `workflow/nearby.py`.
    steady = models.BooleanField(null=True)

    #: False where `enqueue` found an unfinished twin with the same `unique_key`.
    created = True
    _event_target = "run"

    class Meta(EngineModel.Meta):
        db_table = "fractor_run"
        verbose_name = _("run")
        verbose_name_plural = _("runs")
        indexes = [
            models.Index(name="fractor_run_by_name", fields=["name", "id"]),
            models.Index(name="fractor_run_by_state", fields=["state", "id"]),
            partial_index("fractor_run_behind", "id", "behind_twin AND finished_at IS NULL"),
            partial_index("fractor_run_debounced", "unique_key id", "debounced"),
            partial_index("fractor_run_root", "root", Q(root__isnull=False)),
            partial_index("fractor_run_parent", "parent", Q(parent__isnull=False)),
            partial_index(
                "fractor_run_of_item", "parent_item finished_at", Q(parent_item__isnull=False)
            ),
        ]
        constraints = [
            models.UniqueConstraint(
                *("name", "unique_key", Coalesce("behind_twin", Value(False))),
                name="fractor_run_unique",
                condition=in_sql("finished_at IS NULL AND NOT reopened AND unique_key IS NOT NULL"),
            )
        ]

    def __str__(self) -> str:
        return f"{self.name} #{self.pk}"

    @property
    def finished(self) -> bool:
        """Whether it had succeeded, failed or been cancelled when the row was loaded."""
        return self.state in RUN_ENDS

    @property
    def graph(self) -> Graph:
        """Its jobs and their dependencies, as they were when it started."""
        return load_graph(self.graph_json)

    @property
    def jobs(self) -> JobRunQuerySet:
        """Its jobs in the graph's order. `run.jobs["load"]` picks one."""
        return self._rows().exclude(name__contains=PART)

    @property
    def undos(self) -> JobRunQuerySet:
        """While it is undone, rows like `jobs` that count `<job>:undo` and `<job>:children`."""
        return self._rows().filter(name__contains=PART)

    @property
    def in_doubt(self) -> models.QuerySet[WorkItem]:
        """The items of its jobs with an undo that may have had an effect, but are not undone.

        Each has begun, and then died or was stopped, with no refusal as its last word.
        """
        names = jobs_with_undo(self.graph_json, registry.definition(self.name))
        refused = Q(last_failure__error_category__in=EXPECTED) & ~Q(
            last_failure__error_class__endswith=UNREADABLE
        )
        return WorkItem.objects.filter(
            # A claim sets `started_at`, even if no attempt follows.
            Q(duration__isnull=False) | Q(state=ItemState.DEAD, started_at__isnull=False),
            job__in=self.jobs.filter(name__in=names).order_by(),
            state__in=[ItemState.DEAD, ItemState.CANCELLED],
        ).exclude(refused | Q(kind=Kind.PLAN))

    def _rows(self) -> JobRunQuerySet:
        return JobRunQuerySet(JobRun).filter(run_id=self.pk).order_by("id")

    @property
    def stale(self) -> bool:
        """Whether a job of it, or of a child run, has read an output that has changed since."""
        counts = self.jobs.aggregate(jobs=Count("id"), outdated=Count("id", filter=STALE))
        if not counts["jobs"]:
            raise self.DoesNotExist(f"{self} has been pruned, so whether it was stale is unknown.")
        return bool(counts["outdated"])

    @property
    def children(self) -> "models.QuerySet[WorkflowRun]":
        """The child runs that its jobs started."""
        return EngineQuerySet(WorkflowRun).filter(parent_id=self.pk).order_by("id")

    @property
    def arguments(self) -> Any:
        """The workflow instance that it was started with."""
        return backend().run_view(self).arguments

    @property
    def output(self) -> Outputs:
        """`run.output[job]` is the output of a job that has succeeded or was skipped."""
        return backend().run_view(self).output

    @property
    def failures(self) -> Failures:
        """`run.failures[job]` and `run.failures.all()`: a `WorkResult` per dead element."""
        return backend().run_view(self).failures

    def wait(self, timeout: Duration | None = None) -> Self:
        """Block until it has finished, in whatever state. May raise `TimeoutError`."""
        backend().wait(self, timeout)
        return self

    async def await_result(self, timeout: Duration | None = None) -> Self:
        """`wait`, for async code. It holds no thread and no connection while it waits."""
        await backend().await_end(self, timeout)
        return self

    def raise_for_state(self) -> None:
        """Raise `WorkflowFailed` if it failed, was cancelled, or has succeeded but is stale."""
        if self.state == RunState.CANCELLED:
            raise WorkflowFailed(f"{self} was cancelled.", self)
        if self.state == RunState.FAILED:
            reasons = []
            for job in self._rows().filter(state=JobState.FAILED):
                letter = DeadLetter.objects.filter(job=job).order_by("tolerated", "id").first()
                cause = letter.failure if letter else "its dead letters were discarded"
                reasons.append(f"job {job.name!r}: {cause}")
            raise WorkflowFailed(f"{self} failed in {'; '.join(reasons)}", self)
        if self.state == RunState.SUCCEEDED and self.stale:
            names = [f"job {job.name!r} of {job.run}" for job in stale_jobs(self)]
            raise WorkflowFailed(
                f"{self} is stale. A replay has changed what these had read: "
                f"{', '.join(names)}. "
                "Call rerun_from() with the first. With refresh=True, later replays rerun a job.",
                self,
            )

    def cancel(self, kill: bool = False) -> bool:
        """Drop what waits, cancel child runs, and tell or `kill` what runs. False once ended."""
        cancelled = backend().cancel_run(self, kill)
        self.refresh_from_db()
        return cancelled

    def replay(self) -> int:
        """Replay its dead letters, and return their count. May raise `ReplayRefused`."""
        count: int = DeadLetter.objects.filter(run_id=self.pk).replay()
        self.refresh_from_db()
        if not count and (refusal := why_not_resumable(self)):
            raise refusal
        return count

    def rerun_from(self, job: JobName) -> Self:
        """Run `job` of this finished run anew, and every job that depends on it."""
        backend().rerun_from(self, job)
        self.refresh_from_db()
        return self

    araise_for_state = twin(raise_for_state)
    acancel = twin(cancel)
    areplay = twin(replay)
    arerun_from = twin(rerun_from)

    async def astale(self) -> bool:
        """`stale`, for async code."""
        return await call_blocking(lambda: self.stale)

    async def aarguments(self) -> Any:
        """`arguments`, for async code."""

        def read() -> Any:
            arguments = self.arguments
            # This decodes the large ones, which would otherwise wait for their first use.
            vars(arguments)
            return arguments

        return await call_blocking(read)

    @overload
    async def aoutput(self, job: Job[T]) -> T: ...
    @overload
    async def aoutput(self, job: str) -> Any: ...
    async def aoutput(self, job: JobName) -> Any:
        """`output[job]`, for async code. Read a map's with `async for`."""
        return await call_blocking(lambda: self.output[job])

    async def afailures(self, job: JobName | None = None) -> list[WorkResult[Any]]:
        """`failures[job]`, or else `failures.all()`, as a list for async code."""
        return await call_blocking(
            lambda: list(self.failures.all() if job is None else self.failures[job])
        )


def stale_jobs(run: WorkflowRun) -> list[JobRun]:
    """The first stale jobs of a run and of its descendants, in the order in which to rerun them."""
    found: list[JobRun] = []
    jobs = run.jobs
    while level := list(jobs.filter(STALE).select_related("run").order_by("id")[:MOST_NAMED]):
        parents = [job.pk for job in level if job.stale_children and not job.stale]
        waited = WorkItem.objects.filter(job__in=parents, state=ItemState.SUCCEEDED)
        kept = waited.filter(Exists(JobRun.objects.filter(STALE, run=OuterRef("child_run"))))
        # A job stands for its stale children once they have been pruned.
        passed_on = set(kept.values_list("job", flat=True).distinct())
        # Rerunning a child's job makes its readers in the parent stale, so children come first.
        found = [job for job in level if job.pk not in passed_on] + found
        jobs = JobRun.objects.filter(run__in=waited.values("child_run"))
    return found[:MOST_NAMED]


def why_not_resumable(run: WorkflowRun) -> ReplayRefused | None:
    """The refusal for a run that a cancelled child has ended, which leaves it no letter."""
    # `cancelling` is set where the cancel came down from the run itself.
    items = WorkItem.objects.filter(
        job__in=run.jobs.filter(cancelled__gt=0), state=ItemState.CANCELLED, cancelling=0
    )
    item = items.filter(child_run__state=RunState.CANCELLED).first()
    return child_was_cancelled(item.child_run, item.job.name) if item else None
