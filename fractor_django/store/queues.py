"""Reads and pauses queues."""

from typing import NamedTuple

from fractor_django import signals
from fractor_django.core.work import Priority
from fractor_django.models import QueueState
from fractor_django.models.ready import oldest_ready

from .backends.database import Database
from .states.holding import FIRST_ARRIVALS, recheck_lines

# Each condition matches a partial index that starts with the queue.
_READY = "state = 'ready'"
_NOT_READY = "(state = 'scheduled' OR state = 'blocked')"
_ALL = 2**62

# The age of a queue's oldest ready item at each priority, by two index probes for each.
_AGES = ", ".join(
    f"{{now}} - {oldest}" for priority in Priority for oldest in oldest_ready("r.name", priority)
)


class Backlog(NamedTuple):
    """The counts of a queue's waiting items. Where `capped`, there may be more."""

    size: int
    ready: int
    capped: bool
    latency: float


class Shown(NamedTuple):
    """What waited on a queue at one moment: the items up to `newest` that were not `running`.

    `maps` are the jobs that had elements in pages, which may have become newer items since.
    """

    newest: int
    running: list[int]
    maps: list[int]


def set_paused(db: Database, queue: str, paused: bool) -> bool:
    """Pause or resume a queue, and return whether that changed anything."""
    if paused:
        sql = """INSERT INTO fractor_queue AS state (name, paused) VALUES (?, true)
                 ON CONFLICT (name) DO UPDATE SET paused = true WHERE NOT state.paused"""
    else:
        sql = "UPDATE fractor_queue SET paused = false WHERE name = ? AND paused"
    changed = db.execute(sql, queue) > 0
    if changed:
        db.readied[queue] += not paused
        if not paused:
            recheck_lines(db, queue)
        db.send(
            signals.queue_paused if paused else signals.queue_resumed, QueueState, queue_name=queue
        )
    return changed


def paused_names(db: Database) -> list[str]:
    return db.column("SELECT name FROM fractor_queue WHERE paused ORDER BY name")


def backlogs(db: Database, queues: list[str], most: int | None) -> dict[str, Backlog]:
    """Each queue's backlog. Counting stops at `most` ready items, and at `most` others."""
    most = _ALL if most is None else most
    with db.by_indexes():
        rows = db.rows(
            f"""SELECT r.name,
                    (SELECT count(*) FROM (SELECT 1 FROM fractor_item
                        WHERE {_READY} AND queue = r.name
                        ORDER BY priority, fair_key LIMIT ?) AS counted),
                    (SELECT count(*) FROM (SELECT 1 FROM fractor_item
                        WHERE {_NOT_READY} AND queue = r.name
                        ORDER BY state LIMIT ?) AS counted),
                    (SELECT coalesce(sum(size), 0) FROM fractor_feed WHERE queue = r.name)
                    + (SELECT coalesce(sum(batch_size - 1), 0) FROM fractor_item
                       {{index: fractor_item_batches}} WHERE batch_size IS NOT NULL
                       AND queue = r.name AND state IN ('scheduled', 'blocked', 'ready')),
                    {{now}} - (SELECT min(created_at) FROM {FIRST_ARRIVALS} WHERE queue = r.name),
                    {_AGES}
                FROM {{rows: name text}} AS r""",
            *(most, most, [(name,) for name in queues]),
        )
    return {
        name: Backlog(
            size=ready + not_ready + int(unexpanded),
            ready=ready,
            capped=most in (ready, not_ready),
            latency=max([0.0, *filter(None, ages)]),
        )
        for name, ready, not_ready, unexpanded, *ages in rows
    }


def waiting_ids(
    db: Database, queue: str, newest: int, most: int, shown: Shown | None = None
) -> list[int]:
    """A page of a queue's waiting items. Ready ones come last, or maps would refill them."""
    for state in (_NOT_READY, _READY):
        sql = f"""SELECT id FROM fractor_item WHERE queue = ? AND {state} AND id + 0 <= ?
                  AND (id + 0 <= ? AND NOT (id + 0 {{in_ids}}) OR job_id + 0 {{in_ids}}) LIMIT ?"""
        if ids := db.column(sql, queue, newest, *(shown or Shown(newest, [], [])), most):
            return ids
    return []


def walk_queues(state: str) -> str:
    """A `WITH` clause: `found` has each queue with items in that state, and then a NULL."""
    return f"""WITH RECURSIVE found (queue) AS (
        SELECT (SELECT queue FROM fractor_item WHERE {state} ORDER BY queue LIMIT 1)
        UNION ALL
        SELECT (SELECT queue FROM fractor_item WHERE {state} AND queue > found.queue
                ORDER BY queue LIMIT 1)
        FROM found WHERE queue IS NOT NULL)"""


def names_in_use(db: Database) -> set[str]:
    """Every queue that has unfinished work or has been paused. One index probe per queue."""
    names = set(db.column("SELECT name FROM fractor_queue"))
    names.update(db.column("SELECT DISTINCT queue FROM fractor_item WHERE state = 'running'"))
    for state in (_READY, _NOT_READY):
        names.update(
            db.column(walk_queues(state) + " SELECT queue FROM found WHERE queue IS NOT NULL")
        )
    return names
