"""The rows of a run's page: each job's progress, its place in time, and its output or its wait."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from fractor_django.insights.status import live_supervisors
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.store.backends.connect import database
from fractor_django.store.reads import dashboard
from fractor_django.workflow.graph import Node
from fractor_django.workflow.states import JOB_DONE, ItemState, JobState, Phase
from fractor_django.workflow.unwind import OWN, PART

from .diagram import traits
from .item_rows import listed_items
from .timeline import Timeline, replays_among, stretches_of

#: The states of unfinished items, from the one that says most of why their job waits.
UNFINISHED = (ItemState.RUNNING, ItemState.SCHEDULED, ItemState.READY, ItemState.BLOCKED)


class JobRow:
    """One job's row. Bars are in percent: `segments` (state, left, width), `spans` (left, width).

    `items` has the job's first work item in each state.
    """

    def __init__(self, job: Any, node: Node, items: dict[str, Any], needs: list[str]) -> None:
        self.job, self.node, self.traits = job, node, traits(node)
        self.stale = bool(job.stale or job.stale_children)
        # Until a map's elements are known, it counts only the item that lists them.
        self.counted = bool(node.each) and job.phase == Phase.OPEN
        self.segments = _segments(job)
        dead, running = items.get(ItemState.DEAD), items.get(ItemState.RUNNING)
        self.failure = dead and dead.last_failure
        self.progress = running and running.report
        self.done = None if node.yields or node.child else items.get(ItemState.SUCCEEDED)
        self.waiter = waiter_among(list(items.values()))
        #: What its badge says in place of its state, which would hide that nothing is running.
        self.label = label_among(list(items.values()))
        #: The jobs that it has yet to start for.
        self.needs = needs if job.phase == Phase.WAITING and job.state == JobState.PENDING else []
        self.seconds: float | None = None
        self.spans: list[tuple[float, float]] = []
        #: The rows of its undo and of its child runs' undoing, while its run has those.
        self.undos: list[JobRow] = []
        if PART in job.name:
            self.traits = "" if job.name.endswith(OWN) else _("undoes its child runs")
            self.counted = job.total > 1

    @property
    def given_up(self) -> str:
        """For an undo that has ended only by a discard: what its badge says in place of success."""
        if not (PART in self.job.name and self.job.state == JobState.SUCCEEDED):
            return ""
        words = _("partly discarded") if self.job.succeeded else _("discarded")
        return words if self.job.discarded else ""

    @property
    def undoing(self) -> tuple[str, str] | None:
        """While the job is owed an undo: words for that, and the state whose colour they have."""
        owed = [row for row in self.undos if row.job.state != JobState.SUCCEEDED]
        if not owed:
            return None
        if any(row.job.dead for row in owed):
            return _("undo failed"), "failed"
        if owed[0].job.state == JobState.PENDING:
            return _("to be undone"), "warning"
        if owed[0].label:
            return _("undo: %s") % owed[0].label, "warning"
        return _("undoing"), "running"


def waiter_among(items: Sequence[Any]) -> Any:
    """The item whose wait says most of them all. While one runs, only a failure is news."""
    waiting = sorted(
        (item for item in items if item.wait),
        key=lambda item: (not item.wait.label, UNFINISHED.index(item.state)),
    )
    if any(item.state == ItemState.RUNNING and not item.wait for item in items):
        return next((item for item in waiting if item.wait.failed), None)
    return next(iter(waiting), None)


def label_among(items: Sequence[Any]) -> str:
    """A word for what holds up all of these items. It is empty if one of them can get on."""
    # A blocked item with no label only follows the others.
    ahead = [e for e in items if not e.finished and (e.state != ItemState.BLOCKED or e.wait.label)]
    held = ahead and all(item.wait and item.wait.label for item in ahead)
    return waiter_among(ahead).wait.label if held else ""


def first_items(job_ids: list[int], states: Sequence[str]) -> list[Any]:
    """The first work item of each of these jobs in each of these states, as lists show it."""
    ids = dashboard.first_items(database(), job_ids, states)
    return listed_items(WorkItem.objects.filter(id__in=ids))


def job_rows(run: WorkflowRun, now: datetime) -> list[JobRow]:
    """Build a run's rows in a fixed number of queries, however many jobs and items it has."""
    jobs: list[Any] = [*run.jobs, *run.undos]
    items = defaultdict[int, dict[str, Any]](dict)
    states = (*UNFINISHED, ItemState.SUCCEEDED, ItemState.DEAD)
    for item in first_items([job.pk for job in jobs], states):
        items[item.job_id][item.state] = item
    done = {job.name for job in jobs if job.state in JOB_DONE}
    rows: dict[str, JobRow] = {}
    for job in jobs:
        name, is_part, _part = job.name.partition(PART)
        node = run.graph.by_name[name]
        needs = [] if is_part else [n for n in node.needs if n not in done]
        rows[job.name] = JobRow(job, node, items[job.pk], needs)
        if is_part:
            rows[name].undos.append(rows[job.name])
    _place(list(rows.values()), run, now)
    return [row for name, row in rows.items() if PART not in name]


def _place(rows: list[JobRow], run: WorkflowRun, now: datetime) -> None:
    """Give each job that has worked its duration, and its bars on the run's timeline."""
    samples = defaultdict[int, list[dashboard.Worked]](list)
    # A claim that only works out its item's keys does not start the job.
    job_ids = [row.job.pk for row in rows if row.job.started_at]
    for each in dashboard.worked(database(), job_ids, now.timestamp(), live_supervisors()):
        samples[each.job_id].append(each)
    replays = replays_among(each for sample in samples.values() for each in sample)
    stretches = [
        stretches_of(row.job, bool(row.node.each), samples[row.job.pk], run.reopened, replays)
        for row in rows
    ]
    squeezed = run.reopened or bool(replays)
    timeline = Timeline((each for own in stretches for each in own), squeezed)
    for row, own in zip(rows, stretches, strict=True):
        row.seconds = sum(end - start for start, end in own) if own else None
        row.spans = list(map(timeline.bar, own))


def _segments(job: Any) -> list[tuple[str, float, float]]:
    counts = {
        "succeeded": job.succeeded,
        "dead": job.dead,
        "cancelled": job.discarded + job.cancelled,
    }
    segments, offset = [], 0.0
    for state, count in counts.items():
        if count:
            # One dead element in a million must still show.
            width = max(1.0, 100 * count / job.total)
            segments.append((state, round(min(offset, 100 - width), 2), round(width, 2)))
            offset += width
    return segments
