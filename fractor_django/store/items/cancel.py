"""Cancels work items and runs."""

from fractor_django.store.backends.database import RUNNING_UNINDEXED, Database
from fractor_django.store.runs import fanout
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.runs.stop import stop_items, stop_runs
from fractor_django.store.states.outcomes import Completion, Succeeded
from fractor_django.store.states.transitions import UNFINISHED, WAITING, succeed
from fractor_django.workflow.states import Kind

# The mark of an atomic job's commit, which no cancel overrides.
_KEEP_RESULT = f"""
    UPDATE fractor_item SET committed = true, result_json = r.result, error_code = NULL
    FROM {{rows: item int, token int, result text}} AS r
    WHERE id = {{looked_up:r.item}} AND claim = r.token AND {RUNNING_UNINDEXED} AND cancelling > 0
    RETURNING run_id, kind"""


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
        return stop_items(
            settlement, item_ids, WAITING if spare_running else UNFINISHED, kill, code
        )


def cancel_waiting(db: Database, item_ids: list[int]) -> int:
    """Cancel those that are not running, and count them as a queue's size does: in elements."""
    count = cancel_items(db, item_ids, spare_running=True)
    sql = """SELECT coalesce(sum(batch_size - 1), 0) FROM fractor_item
             WHERE id {in_ids} AND {unindexed:state} = 'cancelled'"""
    return count + int(db.value(sql, item_ids))


def cancel_runs(
    db: Database, run_ids: list[int], kill: bool = False, code: str = "cancelled"
) -> int:
    with Settlement(db, run_ids) as settlement:
        return stop_runs(settlement, run_ids, kill, code)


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


def succeed_despite_cancel(
    settlement: Settlement, completions: list[Completion]
) -> tuple[list[Completion], list[Completion]]:
    """Record the results that came after a cancel in a run with undos, as they have had effect.

    Return those completions, and the others.
    """
    late = [
        (claim.id, claim.fencing_token, outcome.result_json)
        for claim, outcome, _, _ in completions
        if type(outcome) is Succeeded
        and (run := settlement.runs.get(claim.run_id or 0))
        and claim.kind not in (Kind.PLAN, Kind.HOOK)
        and (claim.kind == Kind.UNDO or run.undoable or run.undos)
    ]
    rows = settlement.db.rows(_KEEP_RESULT, late) if late else []
    if not rows:
        return [], completions
    recorded = succeed(settlement, completions)
    # Where only the item was cancelled, its run must still not go on with that result.
    if run_ids := {r for r, kind in rows if kind != Kind.UNDO and not settlement.runs[r].undoing}:
        stop_runs(settlement, run_ids, kill=False, code="cancelled")
    return recorded
