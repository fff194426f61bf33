"""Finds out whether all that is left of a run is asleep, or waits for an event.

A run with undos, one of whose jobs has failed, does not wait for such work: it might never end.
"""

from fractor_django.models import blocked
from fractor_django.store.backends.database import Database
from fractor_django.store.steps.waits import unfinished_children

_JOBS = """SELECT id FROM fractor_job
           WHERE run_id {in_ids} AND total > succeeded + dead + discarded + cancelled"""
_MOVING = """SELECT run_id FROM fractor_item
    WHERE job_id {in_ids} AND state IN ('ready', 'running', 'scheduled')
      AND (state || '' <> 'scheduled' OR coalesce(snoozed_for, '') NOT IN ('sleep', 'event'))
    LIMIT 1"""
_BLOCKED = " UNION ALL ".join(
    f"""SELECT id, run_id, blocked_for FROM fractor_item {{index: {index}}}
        WHERE {condition} AND blocked_for || '' <> 'event' AND job_id {{in_ids}}"""
    for index, condition in (
        ("fractor_item_parked", blocked.FOR_LIMIT_OR_CHILD),
        ("fractor_item_blocked", blocked.FOR_OTHER_REASON),
    )
)


def is_stalled(db: Database, run_id: int) -> bool:
    """If a descendant still moves, have its settling bring that run's turn to be asked again."""
    moving = _moving_run(db, run_id)
    if moving not in (None, run_id):
        db.execute("UPDATE fractor_run SET watched = true WHERE id = ? AND watched IS NULL", moving)
    return moving is None


def _moving_run(db: Database, run_id: int) -> int | None:
    level = [run_id]
    while job_ids := level and db.column(_JOBS, level):
        moving: int | None = db.value(_MOVING, job_ids)
        if moving:
            return moving
        parked = db.rows(_BLOCKED, job_ids, job_ids)
        for _, held_id, reason in parked:
            if reason not in ("child_run", "children"):
                return int(held_id)
        level = unfinished_children(db, [row[0] for row in parked])
    return None
