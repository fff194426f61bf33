"""Grants waiting runs their places in the keys of `Meta.limit`, under the locks of those keys."""

from collections import defaultdict
from collections.abc import Collection

from fractor_django.core.work import Priority
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import select_list
from fractor_django.store.limits.current import most_runs
from fractor_django.store.limits.order import MOST_COUNTED, Stall
from fractor_django.store.limits.run_turns import Waiting, in_turns, note_turn
from fractor_django.store.limits.usage import RECHECK_SECONDS, Usage
from fractor_django.store.locks import locked_runs
from fractor_django.store.runs.places import ask_for_next
from fractor_django.store.runs.reopened_children import release_descendants
from fractor_django.store.runs.settle import Settlement

# How many runs of one key and priority a look grants at most.
PAGE = 64
# A key with waiting runs is checked this often, in case its holder's row has been deleted.
BACKSTOP_SECONDS = 30.0

_RUNS = "SELECT id, name, limits_json FROM fractor_run WHERE id {in_ids}"
_WAITING = f"""SELECT r.key, {select_list(Waiting)} FROM {{rows: key text, level int}} AS r
    CROSS JOIN {{top:fractor_place}} FROM fractor_place
    WHERE NOT granted AND key = r.key AND priority = r.level ORDER BY rank LIMIT ?{{end_top}}"""
_HOLDERS = """SELECT r.key, (
        SELECT count(*) FROM fractor_place AS place CROSS JOIN fractor_run AS run
        WHERE granted AND key = r.key AND run.id = {looked_up:place.run_id})
    FROM {rows: key text} AS r"""
_STALLS = """SELECT * FROM (
        SELECT place.key, item.id, item.name, (SELECT count(*) FROM (
            SELECT 1 FROM fractor_place WHERE NOT granted AND key = place.key LIMIT ?
        ) AS counted) AS behind
        FROM fractor_place AS place CROSS JOIN fractor_item AS item
        WHERE place.stalled AND item.id = (
            SELECT (SELECT id FROM fractor_item WHERE job_id = job.id
                      AND state = {unestimated:'dead'} ORDER BY position LIMIT 1)
            FROM fractor_job AS job WHERE job.run_id = place.run_id AND job.dead > 0 LIMIT 1)
        ORDER BY place.run_id) AS stall
    WHERE behind > 0 LIMIT ?"""


def grant(db: Database, usages: Collection[Usage]) -> None:
    """Let the next runs of these locked keys go, as far as there is room."""
    levels = [(usage.key, int(priority)) for usage in usages for priority in Priority]
    waiting: dict[str, list[Waiting]] = defaultdict(list)
    for key, *place in db.rows(_WAITING, levels, PAGE):
        waiting[key].append(Waiting(*place))
    holders, now = dict(db.rows(_HOLDERS, [(key,) for key in waiting])), db.now()
    for usage in usages:
        waiting[usage.key] = in_turns(db, usage, waiting[usage.key], PAGE)
    run_ids = [place.run_id for places in waiting.values() for place in places]
    runs = {row[0]: row[1:] for row in db.rows(_RUNS, run_ids)} if run_ids else {}
    chosen: dict[int, tuple[Waiting, Usage]] = {}
    for usage in usages:
        usage.wake_at = now + BACKSTOP_SECONDS if usage.key in holders else None
        count = 0
        for place in waiting[usage.key]:
            name, limits_json = runs.get(place.run_id, ("", None))
            if holders[usage.key] + count >= most_runs(name, limits_json, usage.key, place.most):
                break
            if place.due_at > now:
                usage.wake_by(place.due_at)
                # In an ordered key the rank is the run's id, and a delayed run keeps its place.
                if place.rank == place.run_id:
                    break
            else:
                chosen[place.run_id], count = (place, usage), count + 1
                note_turn(usage, place)
            if count >= PAGE:
                usage.wake_by(now)
                break
    # The trees come before the keys in the lock order, so one that is locked cannot be waited for.
    for run_id in locked_runs(db, chosen):
        chosen.pop(run_id)[1].wake_by(now + RECHECK_SECONDS / 20)
    if chosen:
        _open(db, chosen, now)


def _open(db: Database, chosen: dict[int, tuple[Waiting, Usage]], now: float) -> None:
    sql = "UPDATE fractor_place SET granted = true WHERE id {in_ids} RETURNING run_id"
    # A run that was cancelled since its place was read has left an arrival for its key.
    run_ids = db.column(sql, [place.id for place, _ in chosen.values()])
    with Settlement(db, run_ids) as settlement:
        runs = [settlement.runs[run_id] for run_id in run_ids if run_id in settlement.runs]
        ask_for_next(db, runs)
        release_descendants(settlement, [run for run in runs if run.reopened])
        settlement.replayed_jobs.update(job.id for run in runs for job in run.jobs.values())
        if deleted := [run_id for run_id in run_ids if run_id not in settlement.runs]:
            db.execute("DELETE FROM fractor_place WHERE run_id {in_ids}", deleted)
            for run_id in deleted:
                chosen[run_id][1].wake_by(now)


def skip_delay(db: Database, queues: Collection[str] | None) -> bool:
    """End the delay of the first run that waits for its time. False if there is none."""
    for place_id, key, queue in db.rows(
        """SELECT place.id, key, queue FROM fractor_place AS place CROSS JOIN fractor_run AS run
           WHERE NOT granted AND place.due_at > {now} AND run.id = place.run_id
           ORDER BY place.due_at"""
    ):
        if queues is None or queue in queues:
            db.execute("UPDATE fractor_place SET due_at = 0 WHERE id = ?", place_id)
            db.execute(
                """UPDATE fractor_run SET due_at = {now}
                   WHERE id = (SELECT run_id FROM fractor_place WHERE id = ?)""",
                place_id,
            )
            db.execute("UPDATE fractor_limit SET wake_at = 0 WHERE key = ?", key)
            return True
    return False


def stalls(db: Database, most: int) -> list[Stall]:
    """A dead letter of each of the oldest failed runs that hold other runs back."""
    return list(map(Stall._make, db.rows(_STALLS, MOST_COUNTED, most)))
