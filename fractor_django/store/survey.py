"""Measures every queue at once, at a cost that does not grow with the backlog."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from fractor_django.core.work import Priority

from .connect import database
from .database import Database

_OVERDUE_SAMPLE = 1000


class Backlog(NamedTuple):
    """`ready` and `waiting` are capped. `unmade` are elements of maps that are not rows yet."""

    ready: int
    waiting: int
    unmade: int
    latency: float


@contextmanager
def by_indexes() -> Iterator[None]:
    """Hold PostgreSQL's planner to the indexes: a queue's statistics are always stale."""
    db = database()
    if not db.shared or db.connection.in_atomic_block:
        yield
        return
    with db.atomic():
        db.execute(
            "SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
        )
        yield


def backlogs(db: Database, queues: list[str], most: int) -> dict[str, Backlog]:
    """Counting stops at `most` ready items, and `most` others, a queue."""
    oldest = ", ".join(
        f"""{{now}} - (SELECT due_at FROM fractor_item
                       WHERE state = 'ready' AND queue = r.name AND priority = {priority:d}
                       ORDER BY due_at LIMIT 1)"""
        for priority in Priority
    )
    rows = db.rows(
        f"""SELECT r.name,
                (SELECT count(*) FROM (SELECT 1 FROM fractor_item
                    WHERE state = 'ready' AND queue = r.name
                    ORDER BY priority, due_at LIMIT ?) AS counted),
                (SELECT count(*) FROM (SELECT 1 FROM fractor_item
                    WHERE (state = 'scheduled' OR state = 'blocked') AND queue = r.name
                    ORDER BY state LIMIT ?) AS counted),
                (SELECT coalesce(sum(size), 0) FROM fractor_feed WHERE queue = r.name),
                {oldest}
            FROM {{rows: name text}} AS r""",
        *(most, most, [(name,) for name in queues]),
    )
    return {
        name: Backlog(ready, waiting, int(unmade), max([0.0, *filter(None, ages)]))
        for name, ready, waiting, unmade, *ages in rows
    }


def overdue_queues(db: Database) -> set[str]:
    """Queues with delayed work that is due. Only a supervisor makes that ready."""
    return set(
        db.column(
            """SELECT DISTINCT queue FROM (
                   SELECT queue FROM fractor_item WHERE state = 'scheduled' AND due_at <= {now}
                   ORDER BY due_at LIMIT ?) AS due""",
            _OVERDUE_SAMPLE,
        )
    )


def running(db: Database) -> list[tuple[int, str, str, int]]:
    """Claimed items, counted by supervisor, queue and name."""
    return db.rows(
        """SELECT supervisor_id, queue || '', name || '', count(*) FROM fractor_item
           WHERE state = 'running' GROUP BY 1, 2, 3"""
    )
