"""Checks the promises against the rows and against what the jobs themselves recorded."""

from collections import Counter

from django.db.models import Count, Sum
from django.db.models.functions import Coalesce

from fractor_django.models import JobRun, WorkflowRun, WorkItem
from tests.processes import until
from tests.sample.models import Entry

UNFINISHED = ["scheduled", "blocked", "ready", "running"]


def states():
    return dict(WorkItem.objects.values_list("state").annotate(Count("id")))


def drained(timeout=90):
    until(lambda: not WorkItem.objects.filter(state__in=UNFINISHED).exists(), timeout)


def most_at_once(spans):
    running = most = 0
    for _, step in sorted(edge for start, end in spans for edge in ((start, 1), (end, -1))):
        running += step
        most = max(most, running)
    return most


def bookkeeping_violations():
    """Everything ended, no atomic effect came twice, and each job's counts are its rows'."""
    found = [
        f"{item} is {item.state} ({item.blocked_for}, {item.held_by}) in run {item.run_id}"
        for item in WorkItem.objects.filter(state__in=UNFINISHED)
    ]
    found += [f"{run} is {run.state}" for run in WorkflowRun.objects.filter(finished_at=None)]
    twice = Entry.objects.values_list("account", "number").annotate(n=Count("id")).filter(n__gt=1)
    found += [f"{account} got {number} {count} times" for account, number, count in twice]
    items = WorkItem.objects.exclude(kind="plan", state="succeeded")
    elements = items.values_list("job", "state").annotate(n=Sum(Coalesce("batch_size", 1)))
    rows = Counter({row[:2]: row[2] for row in elements})
    for job in JobRun.objects.all():
        counted = job.succeeded, job.dead, job.total
        actual = rows[job.pk, "succeeded"], rows[job.pk, "dead"], job.ended
        # Elements that were cancelled while still in pages never had a row.
        if counted != actual or job.cancelled + job.discarded < rows[job.pk, "cancelled"]:
            found.append(f"job {job.name} of run {job.run_id} counts {counted}, and has {actual}")
    return found


def ledger_violations():
    found = []
    for run in WorkflowRun.objects.filter(name="sample.Ledger"):
        account, size = run.arguments.account, run.arguments.size
        entries = set(Entry.objects.filter(account=account).values_list("number", flat=True))
        if {number for number in entries if number >= 0} != set(run.output["post"]):
            found.append(f"the entries of {run} are not those of its succeeded items")
        if run.state == "succeeded" and not (
            entries == set(range(-2, size)) and run.output["join"]
        ):
            found.append(f"{run} succeeded without every entry, or its join missed some")
        if run.state == "failed":
            found.append(f"{run} failed")
        if run.items.filter(name="sample.Ledger.join").count() > 1:
            found.append(f"the join of {run} fired twice")
        if most_at_once(run.output["bounded"]) > 3:
            found.append(f"{run} passed its concurrency")
    limited = WorkItem.objects.filter(
        name="sample.LedgerAudit.limited", state="succeeded", kind="work"
    )
    if most_at_once([item.result for item in limited]) > 2:
        found.append("the keyed limit was passed")
    return found
