"""Makes the work items that undo a run, a window at a time. The order is in `workflow/unwind`."""

from collections.abc import Iterator

from msgspec.structs import replace

from fractor_django.core.errors.classification import ErrorCategory, Severity
from fractor_django.core.loggers import logger
from fractor_django.models import WorkflowRun
from fractor_django.store.backends.database import Database
from fractor_django.store.states.failures import FailedAttempt
from fractor_django.store.states.insert import insert_copies
from fractor_django.store.states.outcomes import Report
from fractor_django.store.states.packing import Elements, load_packed, paired, position_of
from fractor_django.store.states.transitions import Move, lock_items, move
from fractor_django.store.states.trees import JobRow, LockedRuns, RunRow
from fractor_django.workflow.graph import Node
from fractor_django.workflow.states import (
    BlockReason,
    ItemState,
    JobState,
    Kind,
    Phase,
    RunState,
    Transition,
)
from fractor_django.workflow.unwind import (
    CHILDREN,
    OWN,
    PART,
    Progress,
    Unwinding,
    is_done,
    is_stuck,
    unwind,
)

from . import fanout, undo_children
from .hooks import with_stopping_attempts

MOST_WARNINGS = 10
# One probe of the index on job, state and position for each state.
_LOWEST_POSITIONS = """SELECT (SELECT position FROM fractor_item
                               WHERE job_id = ? AND state = r.state ORDER BY position LIMIT 1)
                       FROM {rows: state text} AS r"""
_OF_BATCH = "{rows: position text, each_index int, input_json text, result text} AS item"
_CANCELLED = Report(
    ErrorCategory.SYSTEM.value, Severity.ERROR.value, "undo_cancelled", None, "It was cancelled."
)
_STILL_OWED = "An undo stays owed until it has run. Replay it, or discard it to give it up."


def proceed(locked: LockedRuns, run: RunRow) -> Unwinding:
    """Start the undos whose turn has come, and say how far the run's undoing is."""
    # An undo that a deploy has added binds a run whose undos have begun, but reopens no run.
    if run.undoing and run.state not in (RunState.FAILED, RunState.CANCELLED):
        has_begun = any(PART in name for name in run.jobs)
        if not has_begun and run.id in with_stopping_attempts(locked.db):
            return Unwinding(Progress.BUSY)
        _add_parts(
            locked.db, run, [] if has_begun else undo_children.jobs_with_debts(locked.db, run)
        )
        locked.adopt(run, settle=False)
        if not has_begun and any(run.jobs[name].cancelled for name in run.undos):
            locked.db.connection.on_commit(lambda: _warn_of_doubts(run.id), robust=True)
    parts = [job for name, job in run.jobs.items() if PART in name]
    for part in parts:
        if part.cancelled:
            _refuse_cancels(locked, part)
    step, fed = unwind(run.graph, run.jobs), set[str]()
    while due := step.due.keys() - fed:
        for name in sorted(due):
            feed = _feed if name.endswith(OWN) else undo_children.feed
            feed(locked, run, step.due[name])
        step, fed = unwind(run.graph, run.jobs), fed | due
    for part in parts:
        part.started = part.phase != Phase.WAITING
        part.state = _state_of(part)
    return step


def add_undo_items(db: Database, run: RunRow, node: Node, item_ids: list[int]) -> None:
    """Make the undo items of these succeeded items of one job.

    Each has its item's element as its input. Until it has succeeded, its `result_json` holds what
    it undoes: the item's result, or the item's id where its values are in pages.
    """
    part = run.jobs[node.name + OWN]
    undo = run.new_item(_as_job(node), kind=Kind.UNDO, blocked_for=BlockReason.TURN)
    place = {name: f"item.{name}" for name in ("position", "each_index", "input_json")}
    result = "CAST(item.id AS text)" if node.yields else "item.result_json"
    singles = "fractor_item AS item WHERE item.id {in_ids} AND item.kind <> 'batch'"
    part.total += insert_copies(db, undo, singles, item_ids, result_json=result, **place)
    for _, inputs, results in successes_of_batches(db, item_ids) if node.batch else ():
        rows = [
            (position_of(at), at[2], given, text)
            for at, given, text in zip(*inputs, results, strict=True)
        ]
        part.total += insert_copies(db, undo, _OF_BATCH, rows, result_json="item.result", **place)


def successes_of_batches(
    db: Database, item_ids: list[int]
) -> Iterator[tuple[int, Elements, list[str]]]:
    """For each batch among these succeeded items: its id, what succeeded in it, and the results."""
    sql = "SELECT id FROM fractor_item WHERE id {in_ids} AND kind = 'batch'"
    for item_id in db.column(sql, item_ids):
        [texts] = db.rows("SELECT input_json, result_json FROM fractor_item WHERE id = ?", item_id)
        inputs, results = zip(*paired(*texts), strict=True)
        yield item_id, Elements(load_packed(texts[1]).places, list(inputs)), list(results)


def _add_parts(db: Database, run: RunRow, with_children: list[int]) -> None:
    parts: dict[str, JobRow] = {}
    rows, undos = [], run.undos
    for node in run.graph.nodes:
        job = run.jobs[node.name]
        if node.name in undos and job.succeeded and node.name + OWN not in run.jobs:
            parts[node.name + OWN] = JobRow(serial=job.serial)
            rows.append((run.id, node.name + OWN, node.concurrency))
        if job.id in with_children:
            # A job's own code starts its children in an order that only it knows to matter.
            parts[node.name + CHILDREN] = JobRow(serial=job.serial or not node.child)
            rows.append((run.id, node.name + CHILDREN, 0))
    sql = """INSERT INTO fractor_job (run_id, name, concurrency)
             SELECT r.* FROM {rows: run int, name text, concurrency int} AS r RETURNING id, name"""
    for job_id, name in db.rows(sql, rows) if rows else ():
        run.jobs[name] = parts[name]
        run.jobs[name].id = job_id


def _warn_of_doubts(run_id: int) -> None:
    """A stopped item leaves no dead letter that would show it."""
    for run in WorkflowRun.objects.filter(pk=run_id):
        for item in run.in_doubt.filter(state=ItemState.CANCELLED).only("name")[:MOST_WARNINGS]:
            logger.warning(
                "%s #%d was stopped after an attempt whose effect is unknown, and its undo will "
                "not run. Check it by hand. The in_doubt of %s lists all such items.",
                *(item.name, item.pk, run),
            )


def _feed(locked: LockedRuns, run: RunRow, node: Node) -> None:
    """Give a job's undo its next page of items, last element first, and ready what has room."""
    db, part = locked.db, run.jobs[node.name + OWN]
    window = 1 if part.serial else fanout.WINDOW
    page = max(1, window // (node.batch or 1))
    while part.phase != Phase.OPEN and part.unfinished < window:
        item_ids = _next_successes(db, run.jobs[node.name], part, page)
        add_undo_items(db, run, node, item_ids)
        part.phase = Phase.PLANNED if node.each and len(item_ids) == page else Phase.OPEN
    fanout.refill(db, run, _as_job(node), locked.claims_ended[part.id], last_first=True)


def _next_successes(db: Database, job: JobRow, part: JobRow, most: int) -> list[int]:
    below, lowest = "", []
    if part.total:
        positions = db.column(_LOWEST_POSITIONS, part.id, [(state,) for state in ItemState])
        below, lowest = "AND position < ?", [min(filter(None, positions))]
    return db.column(
        f"""SELECT id FROM fractor_item AS item WHERE {fanout.SUCCESSES_OF_JOB} {below}
            ORDER BY position DESC LIMIT ?""",
        *(job.id, *lowest, most),
    )


def _as_job(node: Node) -> Node:
    """A job's undo as a job of its own, on the same queue and with the same concurrency."""
    return replace(node, name=node.name + OWN, child=None, batch=0)


def _refuse_cancels(locked: LockedRuns, part: JobRow) -> None:
    """Make dead letters of cancelled undos, so that clearing a queue drops no refund unseen."""
    # One that was cancelled as it ran has no code.
    where = """job_id = ? AND state = {unestimated:'cancelled'}
               AND coalesce(error_code, '') <> 'discarded'"""
    items = lock_items(locked.db, where, part.id)
    waiting = [Move(each, ItemState.BLOCKED, BlockReason.TURN) for each in items]
    move(locked, Transition.REDO, waiting, cancelling="0", child_run_id="NULL")
    deaths = [
        Move(
            each,
            ItemState.DEAD,
            failure=FailedAttempt(
                each.id, each.name, each.queue, each.failed_attempts + 1, 0, _STILL_OWED, _CANCELLED
            ),
        )
        for each in items
    ]
    move(locked, Transition.REFUSE_CANCEL, deaths)


def _state_of(part: JobRow) -> JobState:
    if is_done(part):
        return JobState.SUCCEEDED
    if is_stuck(part):
        return JobState.FAILED
    return JobState.RUNNING if part.started else JobState.PENDING
