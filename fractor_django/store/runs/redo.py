"""Takes a run that was undone back to where it can resume. The rules are in `workflow/unwind`."""

from fractor_django.store.states.discard import abandon
from fractor_django.store.states.holding import recheck_order
from fractor_django.store.states.packing import pack
from fractor_django.store.states.transitions import lock_items
from fractor_django.store.states.trees import JobRow, LockedRuns, RunRow
from fractor_django.store.steps import rounds
from fractor_django.workflow.states import JobState, Kind, Phase, Transition, UndoCause
from fractor_django.workflow.unwind import PART, redo

from .requeue import requeue
from .reset import children_of, delete_work, reset_jobs
from .stop import PAGE, held_children, stop_runs
from .undo import successes_of_batches

#: The error code of an item that was stopped because its run had failed. A replay revives it.
RUN_FAILED = "run_failed"
_STOPPED = f"job_id = ? AND state = {{unestimated:'cancelled'}} AND error_code = '{RUN_FAILED}'"
_SUCCEEDED = "job_id = ? AND state = {unestimated:'succeeded'} AND kind <> 'plan'"
_UNSUCCESSFUL = "SELECT id FROM fractor_item WHERE job_id {in_ids} AND state || '' <> 'succeeded'"
_GONE_CHILDREN = """SELECT id, parent_item_id, undoing FROM fractor_run WHERE parent_id = ?
                    AND (state || '' = 'cancelled' OR undoing IN ('cancelled', 'parent'))"""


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
    behind = [run.jobs[name].id for name in plan.behind]
    replaced += _forget(locked, run, behind)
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
    if behind:
        # The jobs that they wait for may need the same ordered key.
        recheck_order(db, behind)
        db.execute("UPDATE fractor_item SET order_key = NULL WHERE job_id {in_ids}", behind)
    if parts := [run.jobs.pop(name).id for name in list(run.jobs) if PART in name]:
        delete_work(db, parts)
        db.execute("DELETE FROM fractor_job WHERE id {in_ids}", parts)
    locked.replayed_jobs.update(job.id for job in run.jobs.values())
    run.undoing, run.resuming, run.undo_item_id = None, None, None
    locked.adopt(run)


def _forget(locked: LockedRuns, run: RunRow, behind: list[int]) -> list[int]:
    """Drop the records and events that came of something undone. Return the child runs in them.

    That is all of an unfinished job in `behind`, and what any other did after an undone child.
    """
    db = locked.db
    children = {child_id: rest for child_id, *rest in db.rows(_GONE_CHILDREN, run.id)}
    # What this transaction has changed of a child is not stored yet.
    children |= {
        each.id: [each.parent_item_id, each.undoing]
        for each in locked.runs.values()
        if each.parent_id == run.id and each.was_cancelled
    }
    undone = {child_id for child_id, (_, cause) in children.items() if cause == UndoCause.PARENT}
    parents = list({item_id for item_id, _ in children.values()})
    firsts, dropped = rounds.reopen_children(db, parents, set(children), undone)
    firsts |= dict.fromkeys(db.column(_UNSUCCESSFUL, behind), 0)
    rounds.start_anew(db, firsts)
    if parts := [job.id for name, job in run.jobs.items() if PART in name]:
        rounds.refuse_leftovers(db, run.id, firsts, parts)
    return dropped


def _requeue_all(locked: LockedRuns, where: str, job: JobRow, afresh: bool = False) -> None:
    page = f"id {{in_query}}(SELECT id FROM fractor_item WHERE {where} LIMIT ?){{end_query}}"
    while items := lock_items(locked.db, page, job.id, PAGE):
        batches = [each.id for each in items if each.kind == Kind.BATCH and afresh]
        # A batch's input still has the elements that failed, which have rows of their own.
        for item_id, succeeded, _ in successes_of_batches(locked.db, batches) if batches else ():
            sql = "UPDATE fractor_item SET input_json = ? WHERE id = ?"
            locked.db.execute(sql, pack(succeeded).text, item_id)
        requeue(locked, Transition.REDO, items, afresh=afresh)
