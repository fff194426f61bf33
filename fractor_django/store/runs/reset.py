"""Takes jobs back to before their start, for `rerun_from` and for `refresh`."""

from collections.abc import Collection

from fractor_django.store.backends.database import Database
from fractor_django.store.prune import delete_items
from fractor_django.store.states.discard import abandon
from fractor_django.store.states.holding import recheck_order
from fractor_django.store.states.trees import JobRow, LockedRuns, RunRow
from fractor_django.workflow.reading import readers_of
from fractor_django.workflow.states import Phase


def reset_jobs(locked: LockedRuns, run: RunRow, names: Collection[str]) -> None:
    """Delete the work items, outputs and dead letters of these jobs."""
    db, job_ids = locked.db, [run.jobs[name].id for name in names]
    abandon(locked, children_of(db, job_ids))
    delete_work(db, job_ids)
    sql = "UPDATE fractor_job SET started_at = NULL, finished_at = NULL WHERE id {in_ids}"
    db.execute(sql, job_ids)
    for name in names:
        run.jobs[name] = JobRow(id=run.jobs[name].id)
        # The row is then written, even if the job ends with the counts that it had.
        run.stored_jobs.pop(run.jobs[name].id, None)
    locked.adopt(run)


def delete_work(db: Database, job_ids: list[int]) -> None:
    recheck_order(db, job_ids)
    db.execute("DELETE FROM fractor_feed WHERE job_id {in_ids}", job_ids)
    delete_items(db, db.column("SELECT id FROM fractor_item WHERE job_id {in_ids}", job_ids))


def refresh(locked: LockedRuns, run: RunRow, name: str) -> None:
    """Reset one stale job. Its dependants keep what they have, which makes them stale."""
    readable = run.jobs[name].readable
    reset_jobs(locked, run, [name])
    # While a readable job runs again, the replayed items of its dependants stay blocked.
    run.jobs[name].readable = readable
    for reader in readers_of(run.graph, run.jobs, name):
        run.jobs[reader].stale = True
    for consumer in run.graph.consumers[name]:
        stage = run.jobs[consumer.name]
        stage.detached = stage.phase == Phase.OPEN


def children_of(db: Database, job_ids: list[int]) -> list[int]:
    """The child runs that these jobs' items have started, also by `ctx.run_child`."""
    return db.column(
        """SELECT run.id FROM fractor_item AS item CROSS JOIN fractor_run AS run
           WHERE item.job_id {in_ids} AND run.parent_item_id = {looked_up:item.id}""",
        job_ids,
    )
