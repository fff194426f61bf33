"""Keys that one item holds from its first claim to its end: an ordered limit's, a `unique_key`'s.

The key's row names the item that it last went to. That item holds it only while its own row says
that it has not ended, so nothing can leak. An ordered key that is free goes to its oldest item.
"""

from collections.abc import Collection
from typing import NamedTuple

from fractor_django.models import blocked
from fractor_django.store.backends.database import Database, unlocked_page
from fractor_django.store.columns import select_list
from fractor_django.store.states.holding import (
    HAS_PLACE,
    IN_ORDER,
    UNIQUE_PREFIX,
    Hold,
    line_of,
)
from fractor_django.store.states.transitions import UNFINISHED, move_where
from fractor_django.workflow.states import ItemState, Transition

from .usage import RECHECK_SECONDS, Usage


class First(NamedTuple):
    """The item that holds a key, or else the one that is to take it next."""

    id: int
    state: str
    queue: str
    line: int | None
    job_id: int | None


class Stall(NamedTuple):
    """A dead letter that holds an ordered key, with work behind it."""

    key: str
    item_id: int
    name: str
    #: How many items wait behind it. Counting stops at `MOST_COUNTED`.
    behind: int


MOST_COUNTED = 1000
_FIRST = f"SELECT r.key, {select_list(First)}"
_HOLDERS = "{rows: key text, holder int} AS r"
# The inner LIMIT cuts nothing off. It has each key's item found once, and then looked up.
_FIRST_IN_ORDER = f"""{_FIRST} FROM (
    SELECT r.key, coalesce(
        (SELECT id FROM fractor_item WHERE id = r.holder AND {{unindexed:order_key}} = r.key
           AND {{unindexed:state}} NOT IN ('succeeded', 'cancelled')),
        (SELECT id FROM fractor_item {{index: fractor_item_ordered}}
         WHERE {HAS_PLACE} AND order_key = {{looked_up:r.key}} ORDER BY order_key, id LIMIT 1)
    ) AS item FROM {_HOLDERS} LIMIT ?) AS r
    CROSS JOIN fractor_item WHERE id = {{looked_up:r.item}}"""
_UNIQUE_HOLDER = f"""{_FIRST} FROM {_HOLDERS} CROSS JOIN fractor_item
                     WHERE id = {{looked_up:r.holder}} AND {UNFINISHED}"""
_BEHIND_TWINS = f"""SELECT id, line, queue FROM fractor_item
                    WHERE {blocked.FOR_LIMIT} AND line {{in_ids}}"""
_UNLOCKED = unlocked_page("fractor_item", "id {in_ids}", "{row}")
_STALLS = f"""
    SELECT * FROM (
        SELECT held.key, held.holder_id, (
            SELECT name FROM fractor_item
            WHERE id = {{looked_up:held.holder_id}} AND {{unindexed:state}} = 'dead'
        ) AS name, (SELECT count(*) - 1 FROM (
            SELECT 1 FROM fractor_item WHERE {HAS_PLACE} AND order_key = held.key LIMIT ?
        ) AS counted) AS behind
        FROM fractor_limit AS held WHERE held.stalled ORDER BY held.key) AS stall
    WHERE name IS NOT NULL AND behind > 0 LIMIT ?"""


def behind_twin(key: str) -> Hold:
    """Where an item waits for the one that holds its `unique_key`."""
    return Hold(key, -line_of(key))


def firsts(db: Database, usages: Collection[Usage]) -> dict[str, First]:
    """By locked key: the one item that may run. A key that is left out is free for any."""
    ordered: list[tuple[str, int | None]] = []
    unique: list[tuple[str, int | None]] = []
    for usage in usages:
        if not usage.key.startswith(UNIQUE_PREFIX):
            ordered.append((usage.key, usage.holder_id))
        elif usage.holder_id:
            unique.append((usage.key, usage.holder_id))
    rows = db.rows(_FIRST_IN_ORDER, ordered, len(ordered)) if ordered else []
    rows += db.rows(_UNIQUE_HOLDER, unique) if unique else []
    return {row[0]: First(*row[1:]) for row in rows}


def wake(db: Database, usages: Collection[Usage]) -> None:
    """Ready the item whose turn it is, for each of these locked keys."""
    found = firsts(db, usages)
    waiting: dict[int, tuple[Usage, str]] = {}
    free = {}
    for usage in usages:
        first = found.get(usage.key)
        usage.stalled = (first and first.state == ItemState.DEAD) or None
        if first is None:
            if usage.key.startswith(UNIQUE_PREFIX):
                free[behind_twin(usage.key).line] = usage
        elif usage.stalled:
            usage.holder_id = first.id
        elif first.state == ItemState.BLOCKED and first.line == IN_ORDER:
            waiting[first.id] = usage, first.queue
            # Its claim then has nothing to look up. A job's may yet turn out not to be first.
            if first.job_id is None:
                usage.holder_id = first.id
    if free:
        for item_id, line, queue in db.rows(_BEHIND_TWINS, list(free)):
            waiting[item_id] = free[line], queue
    if waiting:
        queues = [queue for _, queue in waiting.values()]
        woken = move_where(
            db, Transition.UNBLOCK, _UNLOCKED, list(waiting), len(waiting), queues=queues
        )
        # An application's transaction has the row of an item that was skipped.
        if woken < len(waiting):
            again = db.now() + RECHECK_SECONDS / 10
            for usage, _ in waiting.values():
                usage.wake_by(again)


def stalls(db: Database, most: int) -> list[Stall]:
    """Some of the dead letters that hold work back."""
    return list(map(Stall._make, db.rows(_STALLS, MOST_COUNTED + 1, most)))
