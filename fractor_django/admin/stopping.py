"""Finds the attempts that a cancel has asked to stop, and that are still running."""

from collections import defaultdict

from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.workflow.states import ItemState


def stopping_by_run() -> dict[int, list[int]]:
    """The ids of such work items, under their run and under each of its ancestors."""
    items = WorkItem.objects.filter(state=ItemState.RUNNING, cancelling__gt=0)
    level = [(run_id, pk) for run_id, pk in items.values_list("run_id", "id") if run_id]
    found = defaultdict[int, list[int]](list)
    while level:
        for run_id, pk in level:
            found[run_id].append(pk)
        runs = WorkflowRun.objects.filter(id__in={run_id for run_id, _ in level})
        parents = dict(runs.values_list("id", "parent_id"))
        level = [(parents[run_id], pk) for run_id, pk in level if parents.get(run_id)]
    return dict(found)
