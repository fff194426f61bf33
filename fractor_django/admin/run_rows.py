"""The rows of runs, as every list shows them."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet
from django.utils.translation import gettext as _

from fractor_django.insights.masking import secrets_of_runs, start_of
from fractor_django.models import JobRun, WorkItem
from fractor_django.models.run import STALE
from fractor_django.workflow.states import JobState, Phase

from .item_rows import listed_items
from .run_jobs import UNFINISHED, first_items, label_among, waiter_among
from .stopping import stopping_by_run


def listed_runs(runs: QuerySet[Any]) -> list[Any]:
    """Load these runs without their large values. Each gets a masked preview of its arguments."""
    rows = light_runs(runs.annotate(arguments_start=start_of("arguments_json")))
    secrets = secrets_of_runs([row.pk for row in rows])
    for row in rows:
        row.arguments_preview = secrets[row.pk].preview(row.arguments_start)
    add_waits(rows)
    return rows


def light_runs(runs: QuerySet[Any]) -> list[Any]:
    """Load the state and the times of these runs."""
    stale = Exists(JobRun.objects.filter(STALE, run=OuterRef("pk")))
    rows = list(runs.defer("graph_json", "arguments_json").annotate(is_stale=stale))
    for row in rows:
        row.seconds = row.finished_at and seconds_of(row, row.finished_at)
    return rows


def add_waits(runs: Sequence[Any]) -> None:
    """Give each run a `label` for what holds all of it up, and as `waiter` the item that waits."""
    jobs = JobRun.objects.filter(
        run__in=[run.pk for run in runs if not run.finished],
        state__in=(JobState.PENDING, JobState.RUNNING),
    )
    items, stopping = defaultdict[int, list[Any]](list), stopping_by_run()
    job_ids = list(jobs.exclude(phase=Phase.WAITING).values_list("id", flat=True))
    for item in first_items(job_ids, UNFINISHED):
        items[item.run_id].append(item)
    for run in runs:
        run.stopping = stopping.get(run.pk, [])
        run.label = label_among(items[run.pk])
        run.waiter = waiter_among(items[run.pk]) if run.label else None
        if run.behind_twin and not run.finished:
            run.label = _("behind its twin")
        if run.undoing and not (run.finished or run.label):
            run.label = _("undoing")
        if run.stopping and run.finished:
            run.label = label_among(listed_items(WorkItem.objects.filter(id__in=run.stopping[:1])))


def seconds_of(run: Any, end: datetime) -> float | None:
    """How long a run has taken, without the time from an end to a replay or a rerun."""
    if run.started_at is None:
        return None
    return max(0.0, float((end - run.started_at).total_seconds() - (run.rested or 0)))
