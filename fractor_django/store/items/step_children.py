"""Starts, reads and resumes the child runs of `ctx.run_child`."""

from collections import defaultdict
from typing import NamedTuple

from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import select_list
from fractor_django.store.limits.turns import given_key
from fractor_django.store.runs.settle import Settlement
from fractor_django.store.runs.start import NewRun, start_runs
from fractor_django.store.states.discard import abandon
from fractor_django.store.states.insert import Placement
from fractor_django.store.states.outcomes import Claim, Spawned
from fractor_django.store.states.trees import lock_trees
from fractor_django.workflow.states import RunState

from .replay import replay


class Child(NamedTuple):
    """A child run, as the job that started it reads it."""

    id: int
    name: str
    state: str


def read_children(db: Database, run_ids: list[int]) -> list[Child]:
    """In the order of `run_ids`."""
    sql = f"SELECT {select_list(Child)} FROM fractor_run WHERE id {{in_ids}} ORDER BY id"
    found = {row[0]: Child._make(row) for row in db.rows(sql, run_ids)}
    return [found[run_id] for run_id in run_ids]


def depth_of(db: Database, run_id: int | None) -> int:
    """How many runs there are from this one up to its root."""
    sql = """WITH RECURSIVE line (id) AS (
                 SELECT CAST(? AS bigint)
                 UNION ALL
                 SELECT (SELECT parent_id FROM fractor_run WHERE id = line.id)
                 FROM line WHERE line.id IS NOT NULL)
             SELECT count(id) FROM line"""
    return int(db.value(sql, run_id)) if run_id else 0


def start_children(
    db: Database, claim: Claim, wanted: list[Spawned], earlier: list[int]
) -> list[int]:
    """Return the id of a run for each of `wanted`. After a replay, `earlier` has their last runs.

    Those are kept or resumed where they can be, as a new run would do their finished jobs again.
    """
    lock_trees(db, [claim.run_id] if claim.run_id else earlier)
    ids = {
        at: run_id
        for at, (run_id, child) in enumerate(zip(earlier, wanted, strict=False))
        if _goes_on(db, run_id, child)
    }
    by_name: dict[str, list[int]] = defaultdict(list)
    for at, child in enumerate(wanted):
        if at not in ids:
            by_name[child.workflow].append(at)
    with Settlement(db, [claim.run_id]) as settlement:
        abandon(settlement, list(set(earlier) - set(ids.values())))
        parent = settlement.runs[claim.run_id] if claim.run_id else None
        for name, places in by_name.items():
            definition = registry.workflows[name]
            placement = Placement(
                definition.queue or claim.queue,
                claim.priority if definition.priority is None else int(definition.priority),
                captured_json=claim.captured_json,
                fair_key=given_key(claim.fair_key),
            )
            rows = [
                NewRun(each.arguments_json, claim.id, each.limits_json, each.fair_key)
                for each in map(wanted.__getitem__, places)
            ]
            started = start_runs(settlement, name, definition.graph, placement, rows, parent)
            ids.update(zip(places, (run_id for run_id, _ in started), strict=True))
    return [ids[at] for at in range(len(wanted))]


def _goes_on(db: Database, run_id: int, wanted: Spawned) -> bool:
    """Resume a run if it has failed. False where a new one has to take its place."""
    sql = "SELECT state, name, arguments_json FROM fractor_run WHERE id = ?"
    [(state, name, arguments_json)] = db.rows(sql, run_id)
    if state != RunState.FAILED:
        return bool(state != RunState.CANCELLED)
    if (registry.current_name(name), arguments_json) != (wanted.workflow, wanted.arguments_json):
        return False
    sql = "SELECT id FROM fractor_item WHERE run_id = ? AND state || '' = 'dead' AND job_id > 0"
    return replay(db, db.column(sql, run_id)).count > 0
