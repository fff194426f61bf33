"""Stores new runs with their jobs."""

from typing import NamedTuple

from fractor_django.store.backends.database import Database
from fractor_django.store.states.insert import Placement
from fractor_django.store.states.trees import JobRow, LockedRuns, RunRow, job_values
from fractor_django.workflow.graph import Graph

from .places import ask_for_next, own_limits


class NewRun(NamedTuple):
    """What differs among the runs that start together."""

    arguments_json: str
    #: The item that waits for it.
    item_id: int | None = None
    limits_json: str | None = None
    fair_key: str | None = None


def start_runs(
    locked: LockedRuns,
    name: str,
    graph: Graph,
    placement: Placement,
    new_runs: list[NewRun],
    parent: RunRow | None = None,
    behind_twin: bool = False,
) -> list[tuple[int, int | None]]:
    """Insert runs, and return the id of each with that of the item that waits for it.

    A run that has an unfinished twin is left out.
    """
    db, where = locked.db, placement
    root_id, parent_id = (parent.root_id or parent.id, parent.id) if parent else (None, None)
    fair_key = where.fair_key or (parent.fair_key if parent else None)
    if parent:
        new_runs = [
            new._replace(limits_json=own_limits(locked, new.limits_json, parent))
            for new in new_runs
        ]
    created = db.rows(
        """INSERT INTO fractor_run (behind_twin,
                                    name, queue, priority, unique_key, root_id, parent_id,
                                    graph_json, created_at, due_at, captured_json, arguments_json,
                                    parent_item_id, limits_json, fair_key, held_by)
           SELECT nullif(?, false), ?, ?, ?, ?, CAST(? AS bigint), CAST(? AS bigint), ?, {now},
                  coalesce(CAST(? AS double precision), {now} + ?),
                  coalesce(?, (SELECT captured_json FROM fractor_run WHERE id = ?)),
                  r.arguments, r.item, r.limits, coalesce(r.fair, ?),
                  CASE WHEN r.limits IS NOT NULL THEN '' END
           FROM {rows: arguments text, item int, limits text, fair text} AS r WHERE true
           ON CONFLICT DO NOTHING
           RETURNING id, created_at, due_at, parent_item_id, fair_key, limits_json""",
        behind_twin,
        *(name, where.queue, where.priority, where.unique_key, root_id, parent_id, graph.text),
        *(where.run_at, where.delay, where.captured_json, parent_id, fair_key, new_runs),
    )
    runs = {}
    for run_id, now, due_at, item_id, own_key, limits_json in sorted(created):
        run = runs[run_id] = RunRow(
            *(run_id, name, "pending", where.queue, where.priority, due_at),
            *(root_id, parent_id, item_id, own_key, limits_json),
            held_by=None,
            reopened=False,
            debounced=None,
            graph=graph,
        )
        run.expires_at = where.expires_at if where.expires_in is None else now + where.expires_in
    for job_id, run_id, job_name in db.rows(
        """INSERT INTO fractor_job (run_id, name, concurrency)
           SELECT r.* FROM {rows: run int, name text, concurrency int} AS r
           RETURNING id, run_id, name""",
        [
            # A map of child runs is bounded by its window, as its items use no slot.
            (run_id, node.name, 0 if node.child else node.concurrency)
            for run_id in runs
            for node in graph.nodes
        ],
    ):
        job = runs[run_id].jobs[job_name] = JobRow(id=job_id)
        runs[run_id].stored_jobs[job_id] = job_values(job)
    if limited := [run for run in runs.values() if run.limits_json and not behind_twin]:
        ask_for_next(db, limited)
    for run in runs.values():
        locked.adopt(run)
    return [(run.id, run.parent_item_id) for run in runs.values()]


def twin_of(db: Database, name: str, unique_key: str) -> int | None:
    """An unfinished run with that key: a successor, or else one that may yet be replaced."""
    # The unique index leaves out those that were reopened.
    twins = db.rows(
        """SELECT coalesce(behind_twin, false), true, id FROM fractor_run
           WHERE name = ? AND unique_key = ? AND finished_at IS NULL AND NOT reopened
           UNION ALL
           SELECT false, false, id FROM fractor_run
           WHERE state = 'running' AND reopened AND name || '' = ? AND unique_key = ?""",
        *(name, unique_key) * 2,
    )
    return int(max(twins)[-1]) if twins else None


def raise_if_changed(db: Database, run_id: int) -> None:
    """Raise the database's error if the run has changed since the transaction's snapshot."""
    with db.atomic():
        db.rows("SELECT 1 FROM fractor_run WHERE id = ? {lock}", run_id)
        # The rollback frees the lock, or supervisors would wait for the caller's transaction.
        db.connection.set_rollback(True)


def tree_is_idle(db: Database, run_id: int) -> bool:
    """Whether a run has finished, and so have its descendants and all their hooks."""
    tree = "SELECT id FROM fractor_run WHERE id = ? OR root_id = ?"
    return db.value(
        "SELECT finished_at FROM fractor_run WHERE id = ?", run_id
    ) is not None and not db.rows(
        f"""SELECT 1 FROM fractor_item WHERE run_id IN ({tree})
            AND state NOT IN ('succeeded', 'dead', 'cancelled') LIMIT 1""",
        *(run_id, run_id),
    )
