"""The places that runs take in the keys of their `Meta.limit`, from settling's side.

A run takes its keys one after another, and `held_by` names the one that it waits for. Its work is
blocked until it has them all. Its places change only under its tree's lock, and go in the
transaction that ends it. `store/items/run_limits.py` grants them.
"""

from collections.abc import Iterable

from fractor_django.core.policies.limit import RunTerms, encode_terms, run_terms_of
from fractor_django.store.backends.database import Database
from fractor_django.store.states.discard import with_descendants
from fractor_django.store.states.holding import Arrival, add_arrivals
from fractor_django.store.states.trees import LockedRuns, RunRow
from fractor_django.workflow.states import RUN_ENDS, Phase, RunState
from fractor_django.workflow.unwind import CHILDREN, PART, unwind

#: The `held_by` of a run that has yet to ask for its places, or has given them up.
NO_PLACE = ""
_ORDERED_LETTER = """SELECT 1 FROM fractor_job AS job CROSS JOIN fractor_item AS item
    WHERE job.run_id {in_ids} AND job.dead > 0 AND item.job_id = {looked_up:job.id}
      AND item.state = {unestimated:'dead'} AND {unindexed:item.order_key} IS NOT NULL LIMIT 1"""


def own_limits(locked: LockedRuns, limits_json: str | None, parent: RunRow | None) -> str | None:
    """A child run's limits, without the keys that an ancestor holds: it would wait for ever."""
    if not (limits_json and parent):
        return limits_json
    ancestors = locked.lineage(parent.id)
    shared = {terms.key for run in ancestors for terms in run_terms_of(run.limits_json)}
    own = [terms for terms in run_terms_of(limits_json) if terms.key not in shared]
    return encode_terms(own) if own else None


def ask_for_next(db: Database, runs: list[RunRow]) -> None:
    """Have each run wait for the first of its keys that it lacks, or let it go if it has all."""
    sql = "SELECT run_id, key FROM fractor_place WHERE run_id {in_ids} AND granted"
    granted = set(map(tuple, db.rows(sql, [run.id for run in runs])))
    wanted: list[tuple[RunRow, RunTerms]] = []
    for run in runs:
        lacking = [t for t in run_terms_of(run.limits_json) if (run.id, t.key) not in granted]
        run.held_by = lacking[0].key if lacking else None
        wanted += [(run, terms) for terms in lacking[:1]]
    if wanted:
        db.execute(
            """INSERT INTO fractor_place (run_id, key, most, priority, rank, due_at, fair_key)
               SELECT r.* FROM
               {rows: run int, key text, most int, level int, rank real, due real, fair text}
               AS r""",
            [
                (
                    run.id,
                    key,
                    most,
                    *((0, run.id) if ordered else (run.priority, run.due_at)),
                    run.due_at,
                    "" if ordered else run.fair_key or "",
                )
                for run, (key, most, ordered) in wanted
            ],
        )
    _save(db, runs, {terms.key: run.queue for run, terms in wanted})


def rejoin(db: Database, run: RunRow, state: RunState) -> None:
    """Have a run that is to go on ask for its places, if it has none, as after a replay."""
    if run.held_by == NO_PLACE and state not in RUN_ENDS:
        sql = "UPDATE fractor_place SET stalled = false WHERE run_id = ? AND stalled"
        db.execute(sql, run.id)
        ask_for_next(db, [run])


def undos_must_wait(db: Database, run: RunRow) -> bool:
    """Have a run with undos to do ask for its places, if it has given them up."""
    if run.held_by is None:
        return False
    if parts := [job for name, job in run.jobs.items() if PART in name]:
        # After a discard, a part whose turn has come has no work items yet.
        due = [run.jobs[name] for name in unwind(run.graph, run.jobs).due]
        owed = any(part.unfinished for part in parts) or any(p.phase != Phase.OPEN for p in due)
    else:
        is_over = run.state in (RunState.FAILED, RunState.CANCELLED)
        owed = not is_over and any(run.jobs[name].succeeded for name in run.undos)
    if owed:
        rejoin(db, run, RunState.RUNNING)
    return owed and bool(run.held_by)


def ask_anew(db: Database, run_id: int, queue: str, limits_json: str | None) -> None:
    """Take an unstarted run's places from it. Its next settling asks for those of `limits_json`."""
    keys = db.column("DELETE FROM fractor_place WHERE run_id = ? RETURNING key", run_id)
    add_arrivals(db, [Arrival(key, queue) for key in keys])
    sql = "UPDATE fractor_run SET limits_json = ?, held_by = ? WHERE id = ?"
    db.execute(sql, limits_json, NO_PLACE if limits_json else None, run_id)


def leave(db: Database, runs: Iterable[RunRow]) -> None:
    """Give up the places of those runs that have ended, once their last attempts have too.

    A failed run keeps its place in an ordered key while it has a dead letter.
    """
    ended = [
        run
        for run in runs
        if run.limits_json
        and run.state in RUN_ENDS
        and not any(job.unfinished for job in run.jobs.values() if run.was_cancelled)
    ]
    kept, gone, keys = list[tuple[int, str]](), list[tuple[int, str]](), {}
    for run in ended:
        has_letters = any(job.dead for job in run.jobs.values())
        stalls = has_letters and run.state == RunState.FAILED
        keeps_all = has_letters and not run.held_by and _is_half_done(db, run)
        run.held_by = NO_PLACE
        for key, _, ordered in run_terms_of(run.limits_json):
            (kept if keeps_all or (ordered and stalls) else gone).append((run.id, key))
            keys[key] = run.queue
    which = """id {in_query}(SELECT place.id FROM {rows: run int, key text} AS r
        CROSS JOIN fractor_place AS place
        WHERE place.run_id = {looked_up:r.run} AND {unindexed:place.key} = r.key){end_query}"""
    if kept:
        db.execute(f"UPDATE fractor_place SET stalled = true WHERE {which}", kept)
    if gone:
        db.execute(f"DELETE FROM fractor_place WHERE {which}", gone)
    _save(db, ended, keys)


def _is_half_done(db: Database, run: RunRow) -> bool:
    """Whether a child of the run has a dead undo, or a letter in it holds a job's ordered key.

    That undo's replay waits for no place, and that letter's might wait for a run behind it.
    """
    if any(job.dead for name, job in run.jobs.items() if name.endswith(CHILDREN)):
        return True
    return bool(db.rows(_ORDERED_LETTER, with_descendants(db, [run.id])))


def _save(db: Database, runs: list[RunRow], queue_by_key: dict[str, str]) -> None:
    if runs:
        db.execute(
            """UPDATE fractor_run SET held_by = r.key FROM {rows: run int, key text} AS r
               WHERE id = {looked_up:r.run}""",
            [(run.id, run.held_by) for run in runs],
        )
    add_arrivals(db, map(Arrival, queue_by_key, queue_by_key.values()))
