"""Undoes child runs with their parent.

Each child that owes undos gets a work item in the parent, whose `each_index` is the child's id.
No supervisor claims it. At its turn it has the child undone, and it ends as that does.
"""

from fractor_django.models import blocked
from fractor_django.store.backends.database import Database
from fractor_django.store.states.discard import HAS_DEAD_UNDOS
from fractor_django.store.states.failures import FailedAttempt
from fractor_django.store.states.insert import insert_copies
from fractor_django.store.states.outcomes import Report
from fractor_django.store.states.transitions import Move, lock_items, move
from fractor_django.store.states.trees import LockedRuns, RunRow
from fractor_django.workflow.graph import Node
from fractor_django.workflow.states import (
    BlockReason,
    ItemState,
    Kind,
    Phase,
    RunState,
    Transition,
    UndoCause,
)
from fractor_django.workflow.unwind import CHILDREN, Progress

from .fanout import WINDOW
from .stop import stop_runs

# The children of a run that have succeeded, are undoing themselves, or have a dead undo.
_OWING = f"""fractor_run AS child CROSS JOIN fractor_item AS item
    WHERE child.parent_id = ? AND child.undoable AND item.id = {{looked_up:child.parent_item_id}}
      AND (child.state || '' NOT IN ('failed', 'cancelled') OR EXISTS (
          SELECT 1 FROM fractor_job AS part
          WHERE part.run_id = child.id AND {HAS_DEAD_UNDOS}))"""
# Text of one length that sorts the newest child first.
_NEWEST_FIRST = "CAST(2000000000000000000 - child.id AS text)"
_UNDER_WAY = f"""SELECT count(*) FROM fractor_item {{index: fractor_item_parked}}
                 WHERE {blocked.FOR_LIMIT_OR_CHILD} AND job_id = ?"""
_BEGIN = f"""UPDATE fractor_item
    SET blocked_for = 'child_run', child_run_id = each_index, started_at = {{now}}
    WHERE id {{in_query}}(SELECT id FROM fractor_item {{index: fractor_item_in_line}}
        WHERE {blocked.FOR_TURN} AND job_id = ? ORDER BY position LIMIT ?){{end_query}}
    RETURNING child_run_id, id"""
_ADVICE = "Replay the dead letters of the child run's undos, or this one, which replays them."


def jobs_with_debts(db: Database, run: RunRow) -> list[int]:
    """The ids of the run's jobs that have a child run to undo."""
    return db.column(f"SELECT DISTINCT item.job_id FROM {_OWING}", run.id) if run.undoable else []


def feed(locked: LockedRuns, run: RunRow, node: Node) -> None:
    """Have more of a job's child runs undone, if there is room."""
    db, part = locked.db, run.jobs[node.name + CHILDREN]
    if part.phase == Phase.WAITING:
        part.phase = Phase.OPEN
        item = run.new_item(node, kind=Kind.UNDO_CHILD, blocked_for=BlockReason.TURN)
        part.total = insert_copies(
            db,
            item._replace(job_id=part.id),
            f"{_OWING} AND item.job_id + 0 = ?",
            *(run.id, run.jobs[node.name].id),
            position=_NEWEST_FIRST,
            each_index="child.id",
        )
    room = (1 if part.serial else node.concurrency or WINDOW) - db.value(_UNDER_WAY, part.id)
    begun = dict(db.rows(_BEGIN, part.id, room)) if room > 0 else {}
    locked.include(begun)
    for child_id, item_id in begun.items():
        child = locked.runs[child_id]
        child.undo_item_id = item_id
        if child.state == RunState.SUCCEEDED:
            child.undoing = UndoCause.PARENT
        elif not (child.undoing or child.resuming):
            # A child of `ctx.run_child` that is replayed runs on while nobody waits for it.
            stop_runs(locked, [child_id], kill=False, code="cancelled")


def follow_undos(locked: LockedRuns, child: RunRow, progress: Progress) -> None:
    """Keep the item that waits for a child's undos in step with them."""
    where = "id = ? AND child_run_id = ? AND state || '' IN ('blocked', 'dead')"
    for item in lock_items(locked.db, where, child.undo_item_id, child.id):
        was = Progress.STUCK if item.state == ItemState.DEAD else Progress.BUSY
        if progress is was:
            return
        locked.include([item.run_id])
        if was is Progress.STUCK:
            waiting = Move(item, ItemState.BLOCKED, BlockReason.CHILD_RUN)
            move(locked, Transition.REPLAY, [waiting], last_failure_id="NULL")
        if progress is Progress.DONE:
            move(locked, Transition.END_WITH_CHILD, [Move(item, ItemState.SUCCEEDED)])
        elif progress is Progress.STUCK:
            message = f"An undo of {child} has failed."
            report = Report("unknown", "error", "child_undo_failed", "WorkflowFailed", message)
            failure = FailedAttempt(item.id, item.name, item.queue, 1, 0, _ADVICE, report)
            move(locked, Transition.END_WITH_CHILD, [Move(item, ItemState.DEAD, failure=failure)])
