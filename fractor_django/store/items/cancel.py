"""Cancels work items and runs."""

from collections.abc import Collection

from fractor_django.store.backends.database import Database
from fractor_django.store.runs import fanout
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.states.transitions import UNFINISHED, WAITING, Move, lock_items, move
from fractor_django.store.states.trees import lock_trees
from fractor_django.store.steps.waits import unfinished_children
from fractor_django.workflow.states import RUN_ENDS, ItemState, Transition

PAGE = 5000
#: The values of an item's `cancelling` column, which only rises.
STOP, KILL = 1, 2
_CANCELLED_CHILDREN = """SELECT id FROM fractor_run
                         WHERE parent_id {in_ids} AND state || '' = 'cancelled'"""


def runs_of(db: Database, item_ids: list[int]) -> list[int | None]:
    """The runs to lock before these items: their own, and the children of those that have none."""
    return db.column(
        """SELECT run_id FROM fractor_item WHERE id {in_ids}
           UNION SELECT id FROM fractor_run WHERE parent_item_id {in_ids} AND root_id IS NULL""",
        *(item_ids, item_ids),
    )


def cancel_items(
    db: Database,
    item_ids: list[int],
    kill: bool = False,
    spare_running: bool = False,
    code: str = "cancelled",
) -> int:
    with Settlement(db, runs_of(db, item_ids)) as settlement:
        return _cancel(settlement, item_ids, WAITING if spare_running else UNFINISHED, kill, code)


def cancel_runs(
    db: Database, run_ids: list[int], kill: bool = False, code: str = "cancelled"
) -> int:
    with Settlement(db, run_ids) as settlement:
        return _cancel_runs(settlement, run_ids, kill, code)


def cancel_unexpanded(db: Database, queue: str, only: list[int] | None = None) -> int:
    """Cancel the elements bound for `queue` that are still in pages: all, or `only` these jobs'."""
    jobs = db.rows(
        """SELECT run_id, id FROM fractor_job
           WHERE id IN (SELECT job_id FROM fractor_feed WHERE queue = ?)""",
        queue,
    )
    jobs = [(run_id, job_id) for run_id, job_id in jobs if only is None or job_id in only]
    with Settlement(db, [run_id for run_id, _ in jobs]) as settlement:
        count = sum(settlement.job(job_id).unexpanded for _, job_id in jobs)
        for _, job_id in jobs:
            fanout.drop_unexpanded(db, settlement.job(job_id))
    return count


def _cancel_runs(settlement: Settlement, run_ids: Collection[int], kill: bool, code: str) -> int:
    db = settlement.db
    settlement.include(run_ids)
    runs = [settlement.runs[run_id] for run_id in run_ids if run_id in settlement.runs]
    unfinished = [run for run in runs if run.state not in RUN_ENDS]
    for run in unfinished:
        settlement.cancel(run.id)
    # A run that is cancelled already may still have attempts to kill.
    jobs = [job.id for run in runs for job in run.jobs.values() if job.unfinished]
    while item_ids := jobs and db.column(
        """SELECT id FROM fractor_item
           WHERE job_id {in_ids} AND state IN ('scheduled', 'blocked', 'ready', 'running')
             AND cancelling < ? LIMIT ?""",
        *(jobs, KILL if kill else STOP, PAGE),
    ):
        _cancel(settlement, item_ids, UNFINISHED, kill, code)
    if kill and (children := db.column(_CANCELLED_CHILDREN, list(run_ids))):
        _cancel_runs(settlement, children, kill, code)
    return len(unfinished)


def _cancel(settlement: Settlement, ids: list[int], states: str, kill: bool, code: str) -> int:
    db, level = settlement.db, KILL if kill else STOP
    # The lock keeps an item from slipping between waiting and running.
    items = lock_items(db, f"id {{in_ids}} AND {states}", ids)
    moves = [Move(each, ItemState.CANCELLED) for each in items if each.state != ItemState.RUNNING]
    # The fencing token rises so that a cancelled item is nobody's twin.
    columns = {"cancelling": "?", "error_code": "?", "claim": "claim + 1"}
    move(settlement, Transition.CANCEL, moves, level, code, **columns)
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
        _cancel_runs(settlement, children, kill, code)
    return len(items)
