"""Reads which keys of limits and which fair keys have work. Each read has a bound."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from fractor_django.core.work import Priority
from fractor_django.models import blocked
from fractor_django.store import distinct
from fractor_django.store.backends.database import Database
from fractor_django.store.limits.turns import IN_LEVEL, read_levels
from fractor_django.store.queues import walk_queues
from fractor_django.store.states.holding import HAS_PLACE, IN_ORDER

_ARRIVALS = _RECENT = 200
# Each source is a column, and rows that an index has in the order of that column.
_WAITED_AT = (
    ("key", "fractor_line WHERE true"),
    ("key", "fractor_place WHERE NOT granted"),
    ("order_key", f"fractor_item {{index: fractor_item_ordered}} WHERE {HAS_PLACE}"),
)
_USED = (("key", "fractor_admission WHERE true"), ("key", "fractor_place WHERE granted"))
_HELD = f"item.{blocked.FOR_LIMIT}"
_ORDERED = f"""fractor_item {{index: fractor_item_ordered}}
               WHERE {HAS_PLACE} AND order_key = {{looked_up:r.key}} ORDER BY order_key, id"""
_UNPARKED = f"""SELECT DISTINCT key, line FROM (
        SELECT key, line FROM fractor_arrival ORDER BY id LIMIT {_ARRIVALS}) AS arrival
    WHERE line > 0 AND (SELECT 1 FROM fractor_line WHERE line = arrival.line LIMIT 1) IS NULL"""
_TALLY = "count(*), sum(coalesce(item.batch_size, 1)), min(item.due_at), min(item.id + 0)"


class Waiting(NamedTuple):
    """Some waiting work: `size` counts elements. If `capped`, there may be more, and older."""

    size: int = 0
    since: float | None = None
    #: The id of the oldest item or run among them.
    first: int | None = None
    capped: bool = False

    def plus(self, other: "Waiting") -> "Waiting":
        older = min(self, other, key=lambda each: each.since or float("inf"))
        return older._replace(size=self.size + other.size, capped=self.capped or other.capped)


class Traces(NamedTuple):
    """A key's starts within its rate's period, and items and runs that have or had the key."""

    starts: int
    admitted: int | None
    first_in_order: int | None
    runs: int
    run_id: int | None


def waited_at(db: Database, start: str, most: int) -> list[str]:
    """The first keys from `start` on at which work waits, or that keep work in order."""
    keys = {key for source in _WAITED_AT for key in _walk(db, *source, start, most)}
    return sorted(keys | {key for key, _ in db.rows(_UNPARKED) if key >= start})[:most]


def used(db: Database, start: str, most: int) -> list[str]:
    """The first keys from `start` on that work is using, or that count its starts."""
    return sorted({key for source in _USED for key in _walk(db, *source, start, most)})[:most]


def held_items(db: Database, keys: list[str], most: int) -> dict[str, Waiting]:
    """By key: the items that it holds back. Counting stops at `most` for each."""
    rows = db.rows(
        f"""SELECT r.key, {_TALLY} FROM {{rows: key text}} AS r CROSS JOIN fractor_item AS item
            WHERE item.id {{in_query}}(
                SELECT id FROM (
                    SELECT item.id FROM fractor_line AS waiting
                    CROSS JOIN fractor_item AS item {{index: fractor_item_held}}
                    WHERE waiting.key = r.key AND {_HELD} AND item.line = {{looked_up:waiting.line}}
                    LIMIT ?) AS in_lines
                UNION ALL
                SELECT id FROM (SELECT id, line FROM {_ORDERED} LIMIT ?) AS in_order
                WHERE line = {IN_ORDER}){{end_query}}
            GROUP BY r.key""",
        *([(key,) for key in keys], most, most + 1),
    )
    # A line waits at no key until a supervisor has seen its arrival.
    if unparked := [(key, line) for key, line in db.rows(_UNPARKED) if key in keys]:
        rows += db.rows(
            f"""SELECT r.key, {_TALLY} FROM {{rows: key text, line int}} AS r
                CROSS JOIN fractor_item AS item WHERE item.id {{in_query}}(
                    SELECT id FROM fractor_item AS item {{index: fractor_item_held}}
                    WHERE {_HELD} AND line = {{looked_up:r.line}} ORDER BY line, id LIMIT ?
                ){{end_query}} GROUP BY r.key, r.line""",
            *(unparked, most),
        )
    return _summed(rows, most)


def held_runs(db: Database, keys: list[str], most: int) -> dict[str, Waiting]:
    """By key: the runs that wait for a place in it. Counting stops at `most` for each."""
    rows = db.rows(
        """SELECT r.key, count(*), count(*), min(place.due_at), min(place.run_id + 0)
           FROM {rows: key text} AS r CROSS JOIN fractor_place AS place
           WHERE place.id {in_query}(SELECT id FROM fractor_place WHERE NOT granted AND key = r.key
                                     ORDER BY priority, rank LIMIT ?){end_query}
           GROUP BY r.key""",
        *([(key,) for key in keys], most),
    )
    return _summed(rows, most)


def traces(db: Database, keys: list[str], most: int) -> dict[str, Traces]:
    """Counting starts stops at `most` for each key."""
    rows = db.rows(
        f"""SELECT r.key,
                (SELECT count(*) FROM (SELECT 1 FROM fractor_admission
                    WHERE key = r.key AND counts_until > {{now}} LIMIT ?) AS counted),
                (SELECT item_id FROM fractor_admission WHERE key = r.key
                 ORDER BY counts_until DESC LIMIT 1),
                (SELECT id FROM {_ORDERED} LIMIT 1),
                (SELECT count(*) FROM fractor_place WHERE granted AND key = r.key),
                (SELECT run_id FROM fractor_place WHERE granted AND key = r.key LIMIT 1)
            FROM {{rows: key text}} AS r""",
        *(most, [(key,) for key in keys]),
    )
    return {key: Traces(*rest) for key, *rest in rows}


def lately_failed(db: Database) -> list[tuple[int, str]]:
    """The id and the limits of the items with the newest failures, which is what trips breakers."""
    return db.rows(
        f"""SELECT id, limits_json FROM fractor_item WHERE limits_json IS NOT NULL
            AND id {{in_query}}(
                SELECT item_id FROM fractor_failure ORDER BY id DESC LIMIT {_RECENT}
            ){{end_query}}"""
    )


def keyed_levels(db: Database) -> list[tuple[str, int]]:
    """Each queue and priority that has ready items, unless no fair key has any."""
    ready = walk_queues("state = 'ready'")
    levels, keyed = read_levels(db, db.column(f"{ready} SELECT queue FROM found WHERE queue > ''"))
    return [(level.queue, level.priority) for level in levels if keyed]


def fair_keys(db: Database, level: tuple[str, int], start: str, most: int) -> list[str]:
    """The first fair keys from `start` on that have ready items in this queue and priority."""
    return _walk(db, "fair_key", IN_LEVEL, start, most, *level)


def ready_by_fair_key(
    db: Database, pairs: Sequence[tuple[str, str]], most: int
) -> dict[tuple[str, str], Waiting]:
    """By fair key and queue: the ready items. Counting stops at `most` for each priority."""
    rows = db.rows(
        f"""SELECT r.key, r.queue, {_TALLY}
            FROM {{rows: key text, queue text, level int}} AS r CROSS JOIN fractor_item AS item
            WHERE item.id {{in_query}}(SELECT id FROM fractor_item {{index: fractor_item_ready}}
                WHERE state = 'ready' AND queue = r.queue AND priority = r.level
                  AND fair_key = r.key ORDER BY due_at, id LIMIT ?){{end_query}}
            GROUP BY r.key, r.queue, r.level""",
        *([(*pair, int(priority)) for pair in pairs for priority in Priority], most),
    )
    return _summed([((key, queue), *rest) for key, queue, *rest in rows], most)


def running_by_fair_key(db: Database, live: list[int]) -> dict[tuple[str, str], tuple[int, int]]:
    """By fair key and queue: how many elements the `live` supervisors run, and one item's id."""
    rows = db.rows(
        """SELECT fair_key || '', queue || '', sum(coalesce(batch_size, 1)), min(id + 0)
           FROM fractor_item WHERE state = 'running' AND fair_key || '' > ''
             AND supervisor_id + 0 {in_ids} GROUP BY 1, 2""",
        live,
    )
    return {(key, queue): (int(size), item_id) for key, queue, size, item_id in rows}


def _walk(db: Database, column: str, rows: str, start: str, most: int, *given: Any) -> list[str]:
    """The distinct values of a column from `start` on."""
    sql = distinct.walk(column, rows, ">=") + distinct.VALUES
    return db.column(sql, *given, start, *given, most)


def _summed(rows: list[Any], most: int) -> dict[Any, Waiting]:
    found: dict[Any, Waiting] = {}
    for key, count, size, since, first in rows:
        found[key] = Waiting(int(size), since, first, count >= most).plus(found.get(key, Waiting()))
    return found
