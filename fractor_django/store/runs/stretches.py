"""Claims a stretch of a chain at once, so that one slot runs it with no trip to the supervisor.

The first job of a stretch is its head, and the others are followers. A follower gets its item and
its claim early, and is *reached* once the job before it has committed its result. The slot starts
no other, and a claim that ends unreached is deleted. Settling then goes as for any other jobs.
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import takewhile

from fractor_django.registry import registry
from fractor_django.store.backends.database import RUNNING_UNINDEXED, Database
from fractor_django.store.locks import locked_runs
from fractor_django.store.states.insert import insert_numbered
from fractor_django.store.states.outcomes import OWN_ROW, Claim
from fractor_django.store.states.transitions import claim_where
from fractor_django.store.states.trees import LockedRuns, RunRow, save_jobs
from fractor_django.workflow.advance import Changes
from fractor_django.workflow.graph import Graph, Node
from fractor_django.workflow.states import JobState, Kind, Phase

from .reset import reset_jobs

#: Takes a head and a graph of its run, and gives the followers to claim.
Chooser = Callable[[Claim, Graph], list[Node]]

# A row that another transaction holds ends the stretch, as the slot must not wait for it.
_COMMIT = f"""
    UPDATE fractor_item
    SET committed = true, result_json = ?, duration = ?, started_at = {{now}} - ?
    WHERE {OWN_ROW} AND NOT EXISTS (SELECT 1 FROM fractor_queue WHERE name = ? AND paused)
      AND 2 = (SELECT count(*) FROM (
          SELECT 1 FROM fractor_item WHERE id IN (?, ?) AND claim = 1 AND cancelling = 0
             AND {RUNNING_UNINDEXED} {{try_lock}}) AS standing){{often}}"""
_COMMITTED = """SELECT job_id FROM fractor_item WHERE job_id {in_ids}
                AND ({unindexed:state} = 'succeeded' OR committed)"""


def claim_followers(db: Database, supervisor_id: int, head: Claim, choose: Chooser) -> list[Claim]:
    """Claim the jobs that can follow a claim of this transaction. It never waits for a lock."""
    definition = registry.definition(head.name.rpartition(".")[0])
    if not (head.run_id and definition and _is_first_claim(head)):
        return []
    if not choose(head, definition.graph) or locked_runs(db, [head.run_id]):
        return []
    locked = LockedRuns(db, [head.run_id], [head])
    run = locked.runs[head.run_id]
    if run.was_cancelled or run.undoing or run.resuming or run.reopened or run.held_by is not None:
        return []
    nodes = choose(head, run.graph)
    locked.load(run, [node.name for node in nodes])
    if not (nodes := list(takewhile(lambda node: _is_untouched(run, node), nodes))):
        return []
    for node in nodes:
        job = run.jobs[node.name]
        job.phase, job.total = Phase.OPEN, 1
    save_jobs(db, [run])
    item_ids = insert_numbered(db, [run.new_item(node) for node in nodes])
    claims = claim_where(db, supervisor_id, "id {in_ids}", item_ids, started_at="{now}")
    db.readied.subtract([each.queue for each in claims])
    return sorted(claims, key=lambda each: each.id)


def commit_for(db: Database, claim: Claim, result_json: str, took: float, follower: Claim) -> bool:
    """Commit a result from its slot. False, with nothing stored, unless `follower` may start."""
    own = result_json, took, took, claim.id, claim.fencing_token
    with db.turn_at_long_writes():
        return db.execute(_COMMIT, *own, follower.queue, claim.id, follower.id) > 0


def unreached_among(locked: LockedRuns, claims: Collection[Claim]) -> list[Claim]:
    """Those of these ended, locked claims that are followers, and were not reached."""
    by_run: dict[int, dict[str, Claim]] = defaultdict(dict)
    for claim in claims:
        if (run := locked.runs.get(claim.run_id or 0)) and _is_first_claim(claim):
            node = run.graph.by_name.get(claim.name.rpartition(".")[2])
            if node and node.needs and run.graph.followers.get(node.needs[0]) is node:
                by_run[run.id][node.needs[0]] = claim
    unreached = []
    for run_id, by_need in by_run.items():
        run = locked.runs[run_id]
        locked.load(run, by_need)
        unsure = {run.jobs[need].id: need for need in by_need if not run.jobs[need].readable}
        done = locked.db.column(_COMMITTED, list(unsure)) if unsure else []
        unreached += [by_need[need] for job_id, need in unsure.items() if job_id not in done]
    return unreached


def drop(locked: LockedRuns, unreached: list[Claim], cancelling: Collection[int]) -> set[int]:
    """Delete the items of unreached followers, and return their ids.

    One that was cancelled on its own is kept, or a new item would run in spite of that.
    """
    by_run: dict[int, dict[int, str]] = defaultdict(dict)
    for claim in unreached:
        run = locked.runs[claim.run_id or 0]
        if run.was_cancelled or claim.id not in cancelling:
            by_run[run.id][claim.id] = claim.name.rpartition(".")[2]
    for run_id, names in by_run.items():
        run = locked.runs[run_id]
        states = {name: run.jobs[name].state for name in names.values()}
        reset_jobs(locked, run, states)
        # A job that a cancel has ended does not end, and send its signal, again.
        for name in states if run.was_cancelled else ():
            run.jobs[name].state = states[name]
    return {item_id for names in by_run.values() for item_id in names}


def start_reached(locked: LockedRuns, ended: Collection[int | None]) -> None:
    """Mark as started each follower of a job that has just succeeded, unless it is in `ended`."""
    for run in locked.runs.values():
        for name, job in run.jobs.items() if run.graph.followers else ():
            if job.id in locked.successes and (node := run.graph.followers.get(name)):
                after = run.jobs[node.name]
                if after.phase == Phase.OPEN and after.unfinished and after.id not in ended:
                    after.started = True


def spare_committed(locked: LockedRuns, run: RunRow, changes: Changes) -> None:
    """Keep a cancel from ending the plain jobs whose results have committed, as a record will."""
    cut = {
        job.id: node.name
        for node in changes.nodes
        if changes.states[node.name] is JobState.CANCELLED
        and (job := run.jobs[node.name]).unfinished
        and job.state != JobState.CANCELLED
        and node.is_plain
    }
    for job_id in locked.db.column(_COMMITTED, list(cut)) if cut else ():
        changes.states[cut[job_id]] = JobState(locked.job(job_id).state)
        # Its follower was reached, and so is known to have begun before it ends here.
        if (node := run.graph.followers.get(cut[job_id])) and run.jobs[node.name].id in cut:
            locked.attempted(run.jobs[node.name].id)


def _is_first_claim(claim: Claim) -> bool:
    return claim.kind == Kind.WORK and claim.fencing_token == 1


def _is_untouched(run: RunRow, node: Node) -> bool:
    job = run.jobs[node.name]
    return job.phase == Phase.WAITING and not (job.total or job.readable)
