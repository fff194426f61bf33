"""Starts, reads and resumes the child runs of `ctx.run_child`."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec
from django.core.exceptions import ObjectDoesNotExist

from fractor_django.core.exceptions import PayloadError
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
from fractor_django.workflow.arguments import decode_arguments, encode_arguments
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
    ids = {at: run.id for at, run in _matches(db, earlier, wanted) if _goes_on(db, run)}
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


def _matches(
    db: Database, earlier: list[int], wanted: list[Spawned]
) -> Iterator[tuple[int, Child]]:
    """Pair places in `wanted` with earlier runs, by workflow, arguments and occurrence."""
    if not earlier:
        return
    places, runs = defaultdict(list), defaultdict(list)
    for at, child in enumerate(wanted):
        places[_identity(child.workflow, child.arguments_json)].append(at)
    texts = dict(db.rows("SELECT id, arguments_json FROM fractor_run WHERE id {in_ids}", earlier))
    for run in read_children(db, earlier):
        runs[_identity(registry.current_name(run.name), texts[run.id])].append(run)
    for identity, alike in runs.items():
        if len(alike) > len(places[identity]):
            # Where a correction has dropped a duplicate, the one that has had its effect counts.
            alike.sort(key=lambda run: run.state != RunState.SUCCEEDED)
        yield from zip(places[identity], alike, strict=False)


def _identity(name: str, arguments_json: str) -> tuple[str, bytes]:
    """Alike for equal arguments, also where a deploy has since added one or upgraded them."""
    if definition := registry.workflows.get(name):
        with suppress(PayloadError, ObjectDoesNotExist):
            values = decode_arguments(definition.cls, arguments_json, lazily=False).values
            arguments_json = encode_arguments(definition.cls, values)
    return name, msgspec.json.encode(msgspec.json.decode(arguments_json), order="sorted")


def _goes_on(db: Database, run: Child) -> bool:
    """Resume a run if it has failed. False where a new one has to take its place."""
    if run.state != RunState.FAILED:
        return run.state != RunState.CANCELLED
    sql = "SELECT id FROM fractor_item WHERE run_id = ? AND state || '' = 'dead' AND job_id > 0"
    return replay(db, db.column(sql, run.id)).count > 0
