"""Wakes the items that limits hold back.

Held items with the same limits, fair key, queue and priority form a line, which waits at one full
key. A key with room gives it to its lines in turn. A line that another of its keys would stop moves
there as a whole, so no held item is read to reach another.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from math import inf

import msgspec

from fractor_django.core.policies.limit import Terms, terms_of
from fractor_django.models import blocked
from fractor_django.store.backends.database import Database
from fractor_django.store.states.holding import ARRIVAL_COLUMNS, ARRIVALS, Arrival, add_arrivals
from fractor_django.store.states.transitions import move_where
from fractor_django.workflow.states import Transition

from .usage import RECHECK_SECONDS, Usage, load, measure

# How many of a key's lines one wake reads, and how many more than its room it considers.
MOST_LINES, SPARE_LINES = 128, 4
MOST_READY = 10_000
_TICK = 1e-6

_UNPAUSED = "queue NOT IN (SELECT name FROM fractor_queue WHERE paused)"
_NEXT_LINES = f"""
    SELECT top.id, top.key, queue, line, priority, terms_json, per_place, turn, woken_json
    FROM {{rows: key text}} AS r CROSS JOIN {{top:fractor_line}} FROM fractor_line
    WHERE key = r.key AND {_UNPAUSED} ORDER BY priority, turn LIMIT ?{{end_top}}"""
_HELD = f"FROM fractor_item {{index: fractor_item_held}} WHERE {blocked.FOR_LIMIT}"
_HEADS = f"""
    SELECT r.number, top.id FROM {{rows: number int, line int}} AS r CROSS JOIN {{top:fractor_item}}
    {_HELD} AND line = {{looked_up:r.line}} ORDER BY line, id LIMIT ? {{try_lock}}{{end_top}}"""
_DROP_EMPTY = f"""DELETE FROM fractor_line WHERE id {{in_ids}}
    AND (SELECT 1 {_HELD} AND line = fractor_line.line LIMIT 1) IS NULL RETURNING id"""
# Of a key with this many places in use, quickly freed ones wait this long to go with the rest.
MANY_PLACES, JOIN_SECONDS = 10, 0.02
_STILL_WAITED_AT = """SELECT r.key FROM {rows: key text} AS r
                      WHERE (SELECT 1 FROM fractor_line WHERE key = r.key LIMIT 1) = 1"""


@dataclass(slots=True, eq=False)
class _Line:
    """A row of `Line`, and what one wake decides for it."""

    id: int
    key: str
    queue: str
    line: int
    priority: int
    terms_json: str
    per_place: int
    turn: float
    woken_json: str | None
    #: The items that it has woken, and that no supervisor has claimed yet.
    ready: tuple[int, ...] = ()
    #: How many more it may wake.
    quota: int = 0

    def arrival(self, key: str) -> Arrival:
        return Arrival(key, self.queue, self.line, self.priority, self.terms_json, self.per_place)

    @property
    def ready_places(self) -> float:
        return len(self.ready) / self.per_place

    @property
    def most_places(self) -> int:
        return max(MOST_READY // self.per_place, 1)

    @property
    def terms(self) -> list[Terms]:
        return terms_of(self.terms_json)

    @property
    def own_terms(self) -> list[Terms]:
        return [terms for terms in terms_of(self.terms_json) if terms.key == self.key]


def park(db: Database, arrivals: Iterable[Arrival]) -> None:
    """Have lines wait at their keys, which must be locked, and be given a `wake_at`."""
    if rows := list(dict.fromkeys(arrivals)):
        db.later(
            f"""INSERT INTO fractor_line ({ARRIVAL_COLUMNS}, turn)
                SELECT r.*, {{now}} FROM {ARRIVALS} AS r WHERE true ON CONFLICT DO NOTHING""",
            rows,
        )


def wake(db: Database, usages: dict[str, Usage], freed_quickly: Mapping[str, int]) -> None:
    """Share the room of these locked keys among their lines, and say when to look again.

    `freed_quickly` has the places that work has just left which took less time than a commit.
    """
    if not usages:
        return
    by_key: dict[str, list[_Line]] = defaultdict(list)
    for row in db.rows(_NEXT_LINES, [(key,) for key in usages], MOST_LINES):
        by_key[row[1]].append(_Line(*row))
    own_terms = {key: {t for line in by_key[key] for t in line.own_terms} for key in by_key}
    every_term = [terms for each in own_terms.values() for terms in each]
    now = measure(db, {key: usages[key] for key in by_key}, every_term) if by_key else db.now()
    rooms, chosen = {}, {}
    for key, lines in by_key.items():
        usage = usages[key]
        usage.wake_at = min(usage.next_check(terms, now) for terms in own_terms[key])
        room_of = {line: min(usage.room(t, now) for t in line.own_terms) for line in lines}
        if usage.running >= max(freed_quickly.get(key, inf), MANY_PLACES):
            # Several supervisors with a part of the places each would only multiply the commits.
            usage.wake_at = now + JOIN_SECONDS
        elif room := max(room_of.values()):
            lines.sort(key=lambda line: (line.priority, line.turn, line.id))
            rooms[key], chosen[key] = room, [x for x in lines if room_of[x]][: room + SPARE_LINES]
    considered = [line for lines in chosen.values() for line in lines]
    _find_ready(db, considered)
    sharing = _Sharing({key: usages[key] for key in by_key}, now)
    sharing.read_other_keys(db, considered)
    for key, lines in chosen.items():
        sharing.share(rooms[key], lines, max(line.turn for line in by_key[key]))
    short = _make_ready(db, [line for line in considered if line.quota])
    gone = _move(db, sharing.moves) | _drop_empty(db, short)
    left = {key: [line for line in lines if line.id not in gone] for key, lines in by_key.items()}
    for key, lines in by_key.items():
        # Room that a line could not use is for the others.
        unused = len(left[key]) < len(lines) and (left[key] or len(lines) == MOST_LINES)
        if unused or (len(lines) == MOST_LINES < rooms.get(key, 0) and lines[-1].quota):
            usages[key].wake_at = now
    if idle := [(key,) for key in usages if not left.get(key)]:
        waited_at = set(db.column(_STILL_WAITED_AT, idle))
        for (key,) in idle:
            if key not in waited_at:
                usages[key].wake_at = None
            elif key not in by_key:
                usages[key].wake_at = now + RECHECK_SECONDS * 10


class _Sharing:
    """One wake's division of room. It promises no key more than the key has."""

    def __init__(self, usages: dict[str, Usage], now: float) -> None:
        #: The lines that another of their keys stops, with that key.
        self.moves: dict[_Line, str] = {}
        self._usages, self._now = usages, now
        self._promised: Counter[str] = Counter()

    def read_other_keys(self, db: Database, lines: list[_Line]) -> None:
        """These need no lock: a claim checks again, and a line that moves is looked at again."""
        if others := [terms for line in lines for terms in line.terms if terms.key != line.key]:
            keys = list({terms.key for terms in others} - self._usages.keys())
            self._usages |= {key: Usage(key) for key in keys} | load(db, "key {in_texts}", keys)
            measure(db, {terms.key: self._usages[terms.key] for terms in others}, others)

    def share(self, room: int, lines: list[_Line], last_turn: float) -> None:
        """Set the quotas of one key's lines, which come by priority and then by turn."""
        turn = max(last_turn, self._now)
        for _, level in groupby(lines, key=lambda line: line.priority):
            peers = list(level)
            even_share = -(-room // len(peers))
            for line in peers:
                most, tightest = min((self._room(terms), terms.key) for terms in line.terms)
                if room <= 0:
                    return
                if most <= 0 and tightest != line.key:
                    self.moves[line] = tightest
                # A line whose woken items nobody takes, as on an unserved queue, uses no room.
                elif (granted := min(most, even_share, room, line.most_places)) > line.ready_places:
                    line.quota, room = granted * line.per_place - len(line.ready), room - granted
                    line.turn = turn = turn + _TICK
                    self._promised.update(dict.fromkeys([t.key for t in line.terms], granted))

    def _room(self, terms: Terms) -> int:
        return self._usages[terms.key].room(terms, self._now) - self._promised[terms.key]


def _find_ready(db: Database, lines: list[_Line]) -> None:
    woken = {line: msgspec.json.decode(line.woken_json) for line in lines if line.woken_json}
    if woken:
        sql = "SELECT id FROM fractor_item WHERE id {in_ids} AND {unindexed:state} = 'ready'"
        ready = set(db.column(sql, [item_id for ids in woken.values() for item_id in ids]))
        for line, ids in woken.items() if ready else ():
            line.ready = tuple(ready.intersection(ids))


def _make_ready(db: Database, lines: list[_Line]) -> list[int]:
    """Ready each line's quota. Return the ids of the lines that had fewer items."""
    by_quota: dict[int, list[tuple[int, int]]] = defaultdict(list)
    for line in lines:
        by_quota[line.quota].append((line.id, line.line))
    woken: dict[int, list[int]] = defaultdict(list)
    for quota, rows in by_quota.items():
        for line_id, item_id in db.rows(_HEADS, rows, quota):
            woken[line_id].append(item_id)
    if woken:
        item_ids = [item_id for ids in woken.values() for item_id in ids]
        queues = [line.queue for line in lines for _ in woken.get(line.id, ())]
        move_where(db, Transition.UNBLOCK, "id {in_ids}", item_ids, queues=queues)
        db.later(
            """UPDATE fractor_line SET turn = r.turn, woken_json = r.woken
               FROM {rows: number int, turn real, woken text} AS r
               WHERE id = {looked_up:r.number}""",
            [(x.id, x.turn, str([*x.ready, *woken[x.id]])) for x in lines if x.id in woken],
        )
    return [line.id for line in lines if len(woken.get(line.id, ())) < line.quota]


def _drop_empty(db: Database, line_ids: list[int]) -> set[int]:
    return set(db.column(_DROP_EMPTY, line_ids)) if line_ids else set()


def _move(db: Database, moves: dict[_Line, str]) -> set[int]:
    """Send lines to other keys, by way of arrivals, as those keys are not locked."""
    line_ids = [line.id for line in moves]
    empty = _drop_empty(db, line_ids)
    if moving := {line: key for line, key in moves.items() if line.id not in empty}:
        db.execute("DELETE FROM fractor_line WHERE id {in_ids}", line_ids)
        add_arrivals(db, [line.arrival(key) for line, key in moving.items()])
    return set(line_ids)


def lift_waits(db: Database, queues: Collection[str] | None) -> bool:
    """End the rates' windows, cooldowns and holds for which work waits. False if there are none."""
    rows = db.rows(f"SELECT key, queue FROM fractor_line WHERE {_UNPAUSED}")
    keys = list({key for key, queue in rows if queues is None or queue in queues})
    lifted = keys and db.execute(
        "UPDATE fractor_admission SET counts_until = 0 WHERE key {in_texts} AND counts_until > 0",
        keys,
    ) + db.execute(
        """UPDATE fractor_limit SET open_until = 0, held_until = NULL
           WHERE key {in_texts} AND (open_until > 0 OR held_until > 0)""",
        keys,
    )
    if lifted:
        db.execute("UPDATE fractor_limit SET wake_at = 0, recent = NULL WHERE key {in_texts}", keys)
    return bool(lifted)
