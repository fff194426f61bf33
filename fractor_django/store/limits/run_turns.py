"""Puts the runs that wait for a key of `Meta.limit` in the order in which fair keys take turns."""

from collections import Counter
from typing import NamedTuple

import msgspec

from fractor_django.store import distinct
from fractor_django.store.backends.database import Database
from fractor_django.store.columns import select_list

from .usage import Usage


class Waiting(NamedTuple):
    """A place that has not been granted. They sort by priority and then by age."""

    priority: int
    rank: float
    id: int
    run_id: int
    most: int
    due_at: float
    fair_key: str


_IN_LEVEL = """fractor_place {index: fractor_place_turns}
    WHERE NOT granted AND key = ? AND priority = ?"""
_WALK = distinct.walk("fair_key", _IN_LEVEL, ">=") + distinct.VALUES
_HEADS = f"""SELECT {select_list(Waiting)} FROM {{rows: fair text}} AS r
    CROSS JOIN {{top:fractor_place}} FROM {_IN_LEVEL} AND fair_key = r.fair
    ORDER BY rank LIMIT ?{{end_top}}"""


def in_turns(db: Database, usage: Usage, oldest: list[Waiting], page: int) -> list[Waiting]:
    """`oldest` has up to `page` places of each priority, and may lack a quiet fair key's."""
    last, places = _last_turns(usage), set(oldest)
    for priority, count in Counter(place.priority for place in oldest).items():
        if count >= page:
            places.update(_heads(db, (usage.key, priority), last.get(priority, ""), page))
    ahead, turn = Counter[tuple[int, str]](), {}
    for place in sorted(places):
        priority, fair_key = own = place.priority, place.fair_key
        turn[place] = priority, ahead[own], fair_key <= last.get(priority, ""), fair_key
        ahead[own] += 1
    return sorted(places, key=turn.__getitem__)


def note_turn(usage: Usage, place: Waiting) -> None:
    if place.fair_key or usage.turns_json:
        turns = _last_turns(usage) | {place.priority: place.fair_key}
        usage.turns_json = msgspec.json.encode(turns).decode()


def _last_turns(usage: Usage) -> dict[int, str]:
    return msgspec.json.decode(usage.turns_json or "{}", type=dict[int, str])


def _heads(db: Database, level: tuple[str, int], last: str, page: int) -> list[Waiting]:
    """The oldest places of the fair keys whose turns come next. Each key is one probe away."""
    keys = db.column(_WALK, *level, last, *level, page)
    if last and len(keys) < page:
        keys = list({*keys, *db.column(_WALK, *level, "", *level, page - len(keys))})
    if len(keys) < 2:
        return []
    rows = db.rows(_HEADS, [(key,) for key in keys], *level, page // len(keys) + 1)
    return list(map(Waiting._make, rows))
