"""Takes a run that was undone back to where it can resume. The rules are in `workflow/unwind`."""

import json

from fractor_django.core.steps import StepKind
from fractor_django.store.states.discard import abandon
from fractor_django.store.states.holding import recheck_order
from fractor_django.store.states.packing import pack
from fractor_django.store.states.transitions import lock_items
from fractor_django.store.states.trees import JobRow, LockedRuns, RunRow
from fractor_django.workflow.states import JobState, Kind, Phase, Transition
from fractor_django.workflow.unwind import PART, redo

from .requeue import requeue
from .reset import children_of, delete_work, reset_jobs
from .stop import PAGE, held_children, stop_runs
from .undo import successes_of_batches

#: The error code of an item that was stopped because its run had failed. A replay revives it.
RUN_FAILED = "run_failed"
_STOPPED = f"job_id = ? AND state = {{unestimated:'cancelled'}} AND error_code = '{RUN_FAILED}'"
_SUCCEEDED = "job_id = ? AND state = {unestimated:'succeeded'} AND kind <> 'plan'"


def await_undos(locked: LockedRuns, run_id: int) -> list[RunRow]:
    """Have a replay in this run wait for the undos in and above it. Return the runs that wait."""
    runs = list(locked.lineage(run_id))
    while runs and not (runs[-1].undoing or runs[-1].resuming):
        runs.pop()
    for run in runs:
        run.resuming = True
    return runs


def resume(locked: LockedRuns, run: RunRow) -> None:
    """Go on with the replay of a run that owes no undo, unless it must wait for an ancestor."""
    # While a dead undo kept this run failed, an ancestor may have been cancelled, or have failed.
    if any(each.was_cancelled for each in locked.lineage(run.parent_id)):
        stop_runs(locked, [run.id], kill=False, code="cancelled")
    elif not (run.parent_id and await_undos(locked, run.parent_id)):
        rewind(locked, run)


def rewind(locked: LockedRuns, run: RunRow) -> None:
    """Call it once no undo is owed, neither in this run nor in an ancestor."""
    db = locked.db
    for node in run.graph.nodes:
        if run.jobs[node.name].cancelled:
            _requeue_all(locked, _STOPPED, run.jobs[node.name])
    plan = redo(run.graph, run.jobs)
    # A replay may have reopened a child whose input came from something that is now undone.
    replaced = children_of(db, [run.jobs[name].id for name in plan.anew | plan.behind])
    held = held_children(locked, run)
    locked.include(held)
    _forget_children(locked, run, replaced)
    abandon(locked, replaced)
    reset_jobs(locked, run, plan.anew)
    stop_runs(locked, held.intersection(replaced), kill=False, code="cancelled")
    for name in plan.again:
        job = run.jobs[name]
        _requeue_all(locked, _SUCCEEDED, job, afresh=True)
        job.state, job.stale_children = JobState.PENDING, 0
        job.started = job.readable = False
        job.stale = job.detached
        if name in plan.behind:
            job.phase = Phase.WAITING
    if behind := [run.jobs[name].id for name in plan.behind]:
        # The jobs that they wait for may need the same ordered key.
        recheck_order(db, behind)
        db.execute("UPDATE fractor_item SET order_key = NULL WHERE job_id {in_ids}", behind)
    if parts := [run.jobs.pop(name).id for name in list(run.jobs) if PART in name]:
        delete_work(db, parts)
        db.execute("DELETE FROM fractor_job WHERE id {in_ids}", parts)
    locked.replayed_jobs.update(job.id for job in run.jobs.values())
    run.undoing, run.resuming, run.undo_item_id = None, None, None
    locked.adopt(run)


def _forget_children(locked: LockedRuns, run: RunRow, replaced: list[int]) -> None:
    """Have `ctx.run_child` start anew where a child was undone, stopped or is being replaced."""
    db = locked.db
    children = db.rows(
        """SELECT id, parent_item_id FROM fractor_run WHERE parent_id = ? AND (
               state || '' = 'cancelled' OR undoing IN ('cancelled', 'parent')
               OR (state || '' <> 'succeeded' AND id + 0 {in_ids}))""",
        *(run.id, replaced),
    )
    # What this transaction has changed of a child is not stored yet.
    children += [
        (each.id, each.parent_item_id)
        for each in locked.runs.values()
        if each.parent_id == run.id and each.was_cancelled
    ]
    gone = {child_id for child_id, _ in children}
    records = db.rows(
        f"""SELECT item_id, position, value_json FROM fractor_step
            WHERE item_id {{in_ids}} AND kind || '' = '{StepKind.CHILD}'""",
        list({item_id for _, item_id in children}),
    )
    for item_id, position, text in records:
        if not gone.isdisjoint(json.loads(text or "[]")):
            db.execute(
                "DELETE FROM fractor_step WHERE item_id = ? AND position = ?", item_id, position
            )


def _requeue_all(locked: LockedRuns, where: str, job: JobRow, afresh: bool = False) -> None:
    page = f"id {{in_query}}(SELECT id FROM fractor_item WHERE {where} LIMIT ?){{end_query}}"
    while items := lock_items(locked.db, page, job.id, PAGE):
        batches = [each.id for each in items if each.kind == Kind.BATCH and afresh]
        # A batch's input still has the elements that failed, which have rows of their own.
        for item_id, succeeded, _ in successes_of_batches(locked.db, batches) if batches else ():
            sql = "UPDATE fractor_item SET input_json = ? WHERE id = ?"
            locked.db.execute(sql, pack(succeeded).text, item_id)
        requeue(locked, Transition.REDO, items, afresh=afresh)
