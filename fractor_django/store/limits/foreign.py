"""Sets a backlog whose code this host lacks aside, so that its claims need not read past it.

The items stay ready. Their fair keys get their name in front, which makes them one range of the
index that a supervisor without the code skips, and that one with the code takes in turn.
"""

from collections.abc import Collection

from fractor_django.core.policies.limit import ASIDE
from fractor_django.store.backends.database import Database, unlocked_page

from .turns import IN_LEVEL, NAME_ENDS, Turns, read_levels

# How many items at the head of a level are looked at, and how few are cheap enough to read past.
WINDOW, HARMLESS = 5000, 200
_AMONG = f"""SELECT id FROM (SELECT id, name FROM {IN_LEVEL} AND fair_key WHICH
                             ORDER BY fair_key, due_at, id LIMIT ?) AS head
             WHERE name {{in_texts}}"""
_KEYLESS, _KEYED = (_AMONG.replace("WHICH", w) for w in ("IS NULL", ">= ? AND fair_key < ?"))
_SET_ASIDE = f"""UPDATE fractor_item SET fair_key = ? || name || ? || coalesce(fair_key, '')
    WHERE {unlocked_page("fractor_item", "id {in_ids} AND {unindexed:state} = 'ready'")}
      AND coalesce(fair_key, '') < ?"""


def in_the_way(
    db: Database, turns: Turns, foreign: Collection[str], queues: Collection[str]
) -> list[int]:
    """The foreign items that claims from these queues would read past, if they are many."""
    names, found = sorted(foreign), set[int]()
    for level in read_levels(db, queues)[0]:
        at = level.queue, level.priority
        found.update(db.column(_KEYLESS, *at, WINDOW, names))
        for start in {"", turns.last.get(at, "")}:
            found.update(db.column(_KEYED, *at, start, ASIDE, WINDOW, names))
    return sorted(found)[:WINDOW] if len(found) > HARMLESS else []


def set_aside(db: Database, item_ids: list[int]) -> int:
    return db.execute(_SET_ASIDE, ASIDE, NAME_ENDS, item_ids, len(item_ids), ASIDE)
