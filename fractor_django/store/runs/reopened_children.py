"""Holds a child run that a replay has reopened back until its ancestors have their places again."""

from itertools import pairwise

from fractor_django.store.states.trees import LockedRuns, RunRow
from fractor_django.workflow.states import RUN_ENDS

_FOLLOWED = "SELECT 1 FROM fractor_item WHERE id = ? AND child_run_id = ? AND state <> 'cancelled'"
_UNFINISHED = "SELECT id FROM fractor_run WHERE parent_id {in_ids} AND finished_at IS NULL"


def is_behind_ancestor(locked: LockedRuns, run: RunRow) -> bool:
    """Whether an ancestor lacks a place of its `Meta.limit`, and waits for one or is about to."""
    runs = [run, *locked.lineage(run.parent_id)]
    while runs and runs[-1].held_by is None:
        runs.pop()
    for child, parent in pairwise(runs):
        # An ended parent reopens only with a child that its job's item follows.
        ended = parent.state in RUN_ENDS
        if ended and not locked.db.rows(_FOLLOWED, child.parent_item_id, child.id):
            return False
        if parent.held_by is not None:
            return True
    return False


def release_descendants(locked: LockedRuns, runs: list[RunRow]) -> None:
    """Let the descendants go on of those runs that have got their places again."""
    level = {run.id for run in runs if run.held_by is None}
    while level:
        # What this transaction has reopened is not stored yet.
        loaded = [each for each in locked.runs.values() if each.parent_id in level]
        level = set(locked.db.column(_UNFINISHED, list(level)))
        level.update(each.id for each in loaded if each.state not in RUN_ENDS)
        locked.include(level)
        jobs = (job for run_id in level for job in locked.runs[run_id].jobs.values())
        locked.replayed_jobs.update(job.id for job in jobs)
