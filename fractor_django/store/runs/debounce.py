"""Debounces runs. A twin that has not started is replaced, and one that has gets a successor.

A successor is marked `behind_twin`, and has no work items until no other run has its key.
"""

from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.states.insert import Placement
from fractor_django.store.states.trees import LockedRuns
from fractor_django.workflow.graph import Graph
from fractor_django.workflow.states import RunState

from .places import ask_anew
from .reset import reset_jobs
from .settle import Settlement
from .start import NewRun, start_runs

PAGE = 500
_UNFINISHED = "finished_at IS NULL AND NOT reopened"
_RELEASABLE = f"""behind_twin AND {_UNFINISHED}
    AND NOT EXISTS (SELECT 1 FROM fractor_run AS twin {{index: fractor_run_unique}}
                    WHERE name = fractor_run.name AND unique_key = fractor_run.unique_key
                      AND {_UNFINISHED} AND behind_twin IS NULL)
    AND NOT EXISTS (SELECT 1 FROM fractor_run AS twin
                    WHERE state = 'running' AND reopened AND name || '' = fractor_run.name
                      AND unique_key = fractor_run.unique_key)"""


def debounce_run(
    db: Database, twin_id: int, graph: Graph, where: Placement, new: NewRun, max_delay: float
) -> int | None:
    """Have these arguments run. Return the twin's id or its successor's, or `None` to try again."""
    if _is_pending(db, twin_id):
        if _lock_if_unstarted(db, twin_id):
            _replace(db, twin_id, where, new, max_delay)
            return twin_id
        if not _is_pending(db, twin_id):
            return None
    name = db.value("SELECT name FROM fractor_run WHERE id = ?", twin_id)
    # The successor takes its twin's stored name, under which it looks for that twin's end.
    started = start_runs(LockedRuns(db), name, graph, where, [new], behind_twin=True)
    for run_id, _ in started:
        _store_expiry(db, run_id, where)
        return run_id
    return None


def release_successors() -> bool:
    """Start a page of the runs whose twins have ended. Return whether there were any."""
    if not database().value(f"SELECT 1 FROM fractor_run WHERE {_RELEASABLE} LIMIT 1"):
        return False
    return transact(_release)


def _release(db: Database) -> bool:
    expiries = dict(
        db.rows(
            f"""UPDATE fractor_run SET behind_twin = NULL
                WHERE {unlocked_page("fractor_run", _RELEASABLE)} RETURNING id, expires_at""",
            PAGE,
        )
    )
    with Settlement(db, expiries) as settlement:
        for run_id, expires_at in expiries.items():
            settlement.runs[run_id].expires_at = expires_at
    return bool(expiries)


def _is_pending(db: Database, run_id: int) -> bool:
    return bool(db.value("SELECT state FROM fractor_run WHERE id = ?", run_id) == RunState.PENDING)


def _lock_if_unstarted(db: Database, run_id: int) -> bool:
    """The locks wait for a claim that is under way, and keep supervisors from making one."""
    with db.atomic():
        state = db.value("SELECT state FROM fractor_run WHERE id = ? {lock}", run_id)
        claims = db.column("SELECT claim FROM fractor_item WHERE run_id = ? {lock}", run_id)
        started = state != RunState.PENDING or any(claims)
        # A rollback frees the locks, or supervisors would wait for the caller's transaction.
        db.connection.set_rollback(started)
    return not started


def _replace(db: Database, run_id: int, where: Placement, new: NewRun, max_delay: float) -> None:
    [(behind_twin, created_at)] = db.rows(
        "SELECT behind_twin, created_at FROM fractor_run WHERE id = ?", run_id
    )
    db.execute(
        """UPDATE fractor_run
           SET arguments_json = ?, captured_json = ?, queue = ?, priority = ?, fair_key = ?,
               due_at = ?
           WHERE id = ?""",
        *(new.arguments_json, where.captured_json, where.queue, where.priority),
        new.fair_key or where.fair_key,
        *(min(db.now() + where.delay, created_at + max_delay), run_id),
    )
    ask_anew(db, run_id, where.queue, new.limits_json)
    expires_at = _store_expiry(db, run_id, where)
    if not behind_twin:
        with Settlement(db, [run_id]) as settlement:
            run = settlement.runs[run_id]
            reset_jobs(settlement, run, list(run.jobs))
            run.expires_at = expires_at


def _store_expiry(db: Database, run_id: int, where: Placement) -> float | None:
    expires_at: float | None = db.value(
        """UPDATE fractor_run
           SET expires_at = coalesce(CAST(? AS double precision), {now} + ?)
           WHERE id = ? RETURNING expires_at""",
        *(where.expires_at, where.expires_in, run_id),
    )
    return expires_at
