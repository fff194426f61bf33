"""Stops the work of locked runs: cancels what waits, and tells or kills what runs."""

from collections.abc import Collection

from fractor_django.store.states.transitions import UNFINISHED, Move, lock_items, move
from fractor_django.store.states.trees import LockedRuns, RunRow, lock_trees
from fractor_django.store.steps.waits import unfinished_children
from fractor_django.workflow.states import RUN_ENDS, ItemState, Transition

PAGE = 5000
#: The values of an item's `cancelling` column, which only rises.
STOP, KILL = 1, 2
_CANCELLED_CHILDREN = """SELECT id FROM fractor_run WHERE parent_id {in_ids}
                         AND (state || '' = 'cancelled' OR undoing = 'cancelled')"""


def stop_runs(locked: LockedRuns, run_ids: Collection[int], kill: bool, code: str) -> int:
    """Cancel these runs, and return how many of them had not ended."""
    locked.include(run_ids)
    runs = [locked.runs[run_id] for run_id in run_ids if run_id in locked.runs]
    # A run that a dead undo has ended may still be waiting to resume.
    unfinished = [run.id for run in runs if run.state not in RUN_ENDS or run.resuming]
    locked.cancelled.update(unfinished)
    # A run that is cancelled already may still have attempts to kill.
    stop_jobs(locked, runs, kill, code)
    if held := [
        child_id for run in runs if run.resuming for child_id in held_children(locked, run)
    ]:
        stop_runs(locked, held, kill, code)
    if kill and (children := locked.db.column(_CANCELLED_CHILDREN, list(run_ids))):
        stop_runs(locked, children, kill, code)
    return len(unfinished)


def held_children(locked: LockedRuns, run: RunRow) -> set[int]:
    """The children that a replay has reopened, maybe just now, and that wait for undos."""
    stored = locked.db.column("SELECT id FROM fractor_run WHERE parent_id = ? AND resuming", run.id)
    return {*stored, *(r.id for r in locked.runs.values() if r.parent_id == run.id and r.resuming)}


def stop_jobs(locked: LockedRuns, runs: Collection[RunRow], kill: bool, code: str) -> None:
    """Cancel the unfinished items of these runs' jobs. Their undos and hooks go on."""
    jobs = [run.jobs[node.name] for run in runs for node in run.graph.nodes]
    job_ids = [job.id for job in jobs if job.unfinished]
    while item_ids := job_ids and locked.db.column(
        """SELECT id FROM fractor_item
           WHERE job_id {in_ids} AND state IN ('scheduled', 'blocked', 'ready', 'running')
             AND cancelling < ? LIMIT ?""",
        *(job_ids, KILL if kill else STOP, PAGE),
    ):
        stop_items(locked, item_ids, UNFINISHED, kill, code)


def stop_items(locked: LockedRuns, ids: list[int], states: str, kill: bool, code: str) -> int:
    db, level = locked.db, KILL if kill else STOP
    # The lock keeps an item from slipping between waiting and running.
    items = lock_items(db, f"id {{in_ids}} AND {states}", ids)
    moves = [Move(each, ItemState.CANCELLED) for each in items if each.state != ItemState.RUNNING]
    # The fencing token rises so that a cancelled item is nobody's twin.
    columns = {"cancelling": "?", "error_code": "?", "claim": "claim + 1"}
    move(locked, Transition.CANCEL, moves, level, code, **columns)
    if running := [each.id for each in items if each.state == ItemState.RUNNING]:
        db.execute(
            """UPDATE fractor_item SET error_code = ?, expires_at = NULL,
                   cancelling = CASE WHEN cancelling > ? THEN cancelling ELSE ? END
               WHERE id {in_ids}""",
            *(code, level, level, running),
        )
    if db.cancelled_in_attempt is not None:
        db.cancelled_in_attempt.update(each.id for each in items)
    if children := unfinished_children(db, [each.id for each in items]):
        # The children of a worker's own item are the roots of their trees.
        lock_trees(db, children)
        stop_runs(locked, children, kill, code)
    return len(items)
