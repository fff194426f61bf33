"""Reads and pauses queues."""

from fractor_django import signals
from fractor_django.core.work import Priority
from fractor_django.models import QueueState

from .database import Database

# Each matches a partial index that starts with the queue.
_WAITING = ("state = 'ready'", "(state = 'scheduled' OR state = 'blocked')")
_ALL = 2**62


def set_paused(db: Database, queue: str, paused: bool) -> bool:
    """Return whether that changed anything."""
    if paused:
        sql = """INSERT INTO fractor_queue AS state (name, paused) VALUES (?, true)
                 ON CONFLICT (name) DO UPDATE SET paused = true WHERE NOT state.paused"""
    else:
        sql = "UPDATE fractor_queue SET paused = false WHERE name = ? AND paused"
    changed = db.execute(sql, queue) > 0
    if changed:
        db.readied[queue] += not paused
        db.send(
            signals.queue_paused if paused else signals.queue_resumed, QueueState, queue_name=queue
        )
    return changed


def size(db: Database, queue: str, most: int | None = None) -> int:
    """Unfinished items that are not running. Counting stops at `most`."""
    most = _ALL if most is None else most
    counts = " + ".join(
        f"""(SELECT count(*) FROM (
                 SELECT 1 FROM fractor_item WHERE queue = ? AND {state} LIMIT ?) AS counted)"""
        for state in _WAITING
    )
    count = db.value(
        f"SELECT {counts} + (SELECT coalesce(sum(size), 0) FROM fractor_feed WHERE queue = ?)",
        *(queue, most, queue, most, queue),
    )
    return min(int(count), most)


def latency(db: Database, queue: str) -> float:
    """The age of the oldest ready item: one index probe per priority."""
    ages = db.column(
        """SELECT {now} - (SELECT due_at FROM fractor_item
                           WHERE state = 'ready' AND queue = ? AND priority = r.level
                           ORDER BY due_at LIMIT 1)
           FROM {rows: level int} AS r""",
        *(queue, [(int(priority),) for priority in Priority]),
    )
    return max([0.0, *(age for age in ages if age is not None)])


def waiting_ids(db: Database, queue: str, newest: int, most: int) -> list[int]:
    """Blocked items come first, so that clearing a map's window does not refill it."""
    for state in reversed(_WAITING):
        sql = f"SELECT id FROM fractor_item WHERE queue = ? AND {state} AND id + 0 <= ? LIMIT ?"
        if ids := db.column(sql, queue, newest, most):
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
    for state in _WAITING:
        names.update(
            db.column(walk_queues(state) + " SELECT queue FROM found WHERE queue IS NOT NULL")
        )
    return names
