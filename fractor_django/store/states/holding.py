"""Stores new items as held where work of their key waits already, and tells the supervisors.

An enqueuer takes no key's lock, as its transaction may stay open for long. It adds an arrival
instead, which commits with its items, and on which a supervisor looks at that key again.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple

from fractor_django.core.policies.limit import terms_of
from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import column_kinds, table_of
from fractor_django.workflow.states import Kind

#: The `line` of an item that waits for those before it in its ordered key.
IN_ORDER = 0
#: This condition matches the partial index of the items that have a place in an ordered key.
HAS_PLACE = "order_key IS NOT NULL AND NOT (state = 'succeeded') AND NOT (state = 'cancelled')"
UNIQUE_PREFIX = "unique_key: "
# This many items of a line are stored as ready. Most keys never fill, and holding costs a write.
READY_AT_FIRST = 16


class Hold(NamedTuple):
    """Where a blocked item waits."""

    key: str
    line: int


class Arrival(NamedTuple):
    """A note that a key needs a look. With `terms_json`, a line of items has come to wait there."""

    key: str
    queue: str
    line: int = IN_ORDER
    priority: int = 0
    terms_json: str | None = None
    #: How many of the line's items take one place: the size of their batches.
    per_place: int = 1


#: Among the first arrivals, those of runs that are due, and whose work only a supervisor can ready.
FIRST_ARRIVALS = """(
    SELECT queue, created_at FROM (SELECT * FROM fractor_arrival ORDER BY id LIMIT 100) AS earliest
    WHERE (SELECT due_at FROM fractor_place WHERE NOT granted AND key = earliest.key
           ORDER BY priority, rank LIMIT 1) <= {now}) AS arrival"""
ARRIVAL_COLUMNS = ", ".join(Arrival._fields)
ARRIVALS = table_of(column_kinds(Arrival))
_AHEAD_IN_LINE = """
    SELECT r.line, CASE WHEN (SELECT 1 FROM fractor_line WHERE line = r.line LIMIT 1) = 1 THEN ?
                        ELSE (SELECT count(*) FROM (SELECT 1 FROM fractor_arrival
                                                    WHERE line = r.line LIMIT ?) AS counted) END
    FROM {rows: line int} AS r"""
_TAKEN = f"""SELECT r.key FROM {{rows: key text}} AS r WHERE (
    SELECT 1 FROM fractor_item WHERE {HAS_PLACE} AND order_key = r.key LIMIT 1) = 1"""


@lru_cache(maxsize=4096)
def line_of(*traits: object) -> int:
    """The positive number of the line whose items have these traits."""
    return (int.from_bytes(blake2b(repr(traits).encode(), digest_size=8).digest()) >> 2) + 1


def line_at(key: str, item: Any, terms_json: str | None, fair_key: str | None) -> Arrival:
    """The line in which an item with these limits and this fair key waits at `key`."""
    spec = registry.specs.get(item.name)
    size = spec.batch.size if spec and spec.batch and item.kind == Kind.WORK else 1
    line = line_of(terms_json, fair_key, item.queue, item.priority, size)
    return Arrival(key, item.queue, line, item.priority, terms_json, size)


def held_keys(item: Any) -> tuple[str, ...]:
    """The keys that an item holds from its first claim to its end, and not only while it runs."""
    keys = (item.order_key,) if item.order_key else ()
    if item.unique_key:
        return *keys, f"{UNIQUE_PREFIX}{item.unique_key} of {registry.current_name(item.name)}"
    return keys


def hold_new(
    db: Database, item: Any, keys: Sequence[tuple[str | None, str | None, str | None]]
) -> list[Hold | None]:
    """Where a new copy of `item` waits, if it does, for each of these sets of keys."""
    ordered = {order_key for _, order_key, _ in keys if order_key}
    taken = set(db.column(_TAKEN, [(key,) for key in ordered])) if ordered else set()
    lines = {
        (limits, fair_key): line_at(terms[0].key, item, limits, fair_key)
        for limits, _, fair_key in set(keys)
        if (terms := terms_of(limits))
    }
    numbers = [(each.line,) for each in lines.values()]
    ahead = dict(db.rows(_AHEAD_IN_LINE, READY_AT_FIRST, READY_AT_FIRST, numbers)) if lines else {}
    holds: list[Hold | None] = []
    arrivals: dict[Arrival, None] = {}
    for limits, order_key, fair_key in keys:
        hold = None
        if order_key and order_key in taken:
            hold, arrivals[Arrival(order_key, item.queue)] = Hold(order_key, IN_ORDER), None
        elif at := lines.get((limits, fair_key)):
            hold = Hold(at.key, at.line) if ahead[at.line] >= READY_AT_FIRST else None
            ahead[at.line] += 1
            # Items that are enqueued one by one are counted by their arrivals.
            if hold or len(keys) == 1:
                arrivals[at] = None
        taken.add(order_key)
        holds.append(hold)
    add_arrivals(db, arrivals)
    return holds


def pass_on_keys(db: Database, ended: Iterable[Any]) -> None:
    """Have the ordered and unique keys of these items, which have ended, go to the next."""
    keys = {key: item.queue for item in ended for key in held_keys(item)}
    add_arrivals(db, map(Arrival, keys, keys.values()))


def recheck_order(db: Database, job_ids: list[int]) -> None:
    """Have supervisors look again at the ordered keys of these jobs, whose items are to go."""
    sql = """SELECT DISTINCT order_key, queue || '' FROM fractor_item
             WHERE job_id {in_ids} AND {unindexed:order_key} IS NOT NULL"""
    add_arrivals(db, [Arrival(*row) for row in db.rows(sql, job_ids)])


def recheck_lines(db: Database, queue: str) -> None:
    """Have supervisors look again at the keys that hold work of a queue."""
    keys = db.column("SELECT DISTINCT key FROM fractor_line WHERE queue = ?", queue)
    add_arrivals(db, [Arrival(key, queue) for key in keys])


def add_arrivals(db: Database, arrivals: Iterable[Arrival]) -> None:
    if rows := list(arrivals):
        sql = f"""INSERT INTO fractor_arrival ({ARRIVAL_COLUMNS}, created_at)
                  SELECT r.*, {{now}} FROM {ARRIVALS} AS r"""
        db.execute(sql, rows)
        db.readied.update(each.queue for each in rows)
