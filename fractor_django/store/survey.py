"""Reads many queues, error groups or workflows at once, whatever the size of the backlog."""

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


class Sightings(NamedTuple):
    """Of an error group. With `more`, it has older failures than those counted in `dead`."""

    first_at: float
    newest_id: int
    dead: int
    more: bool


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


def sightings(db: Database, fingerprints: list[str], most: int) -> dict[str, Sightings]:
    """Of the groups that still have a failure's row. Only the `most` newest are looked into."""
    newest = f"FROM fractor_failure {_of('fingerprint', db)} ORDER BY fingerprint DESC, id DESC"
    rows = db.rows(
        f"""SELECT r.key,
                (SELECT created_at FROM fractor_failure {_of("fingerprint", db)}
                 ORDER BY fingerprint, id LIMIT 1),
                (SELECT id {newest} LIMIT 1),
                (SELECT count(*) FROM (SELECT id, item_id {newest} LIMIT ?) AS failure
                 WHERE failure.id = (SELECT last_failure_id FROM fractor_item
                                     WHERE id = failure.item_id AND state || '' = 'dead')),
                (SELECT id {newest} LIMIT 1 OFFSET ?) IS NOT NULL
            FROM {{rows: key text}} AS r""",
        *(most, most, [(each,) for each in fingerprints]),
    )
    return {row[0]: Sightings(*row[1:]) for row in rows if row[2]}


def newest_runs(db: Database, names: list[str], most: int) -> list[int]:
    """The ids of the `most` newest runs of each of these workflows."""
    newest = f"SELECT id FROM fractor_run {_of('name', db)} ORDER BY name DESC, id DESC"
    places = ", ".join(f"({newest} LIMIT 1 OFFSET {place:d})" for place in range(most))
    rows = db.rows(f"SELECT {places} FROM {{rows: key text}} AS r", [(name,) for name in names])
    return [run_id for row in rows for run_id in row if run_id]


def _of(column: str, db: Database) -> str:
    # Given an equality, PostgreSQL may walk the whole primary key in search of a rare value.
    return f"WHERE {column} BETWEEN r.key AND r.key" if db.shared else f"WHERE {column} = r.key"
