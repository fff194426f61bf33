"""Claims from queues in which fair keys take turns.

The index of ready items has them by fair key, so the next key is one probe away however much the
last one has waiting. Each supervisor goes round the keys by itself, and nothing is stored.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from fractor_django.core.policies.limit import ASIDE, UNKEYED
from fractor_django.core.work import Priority
from fractor_django.models.ready import oldest_ready
from fractor_django.registry import registry
from fractor_django.store import distinct
from fractor_django.store.backends.database import Database
from fractor_django.store.states.outcomes import Claim

END = "\U0010ffff"
NAME_ENDS = "\x1f"
# Items whose fair key is still to be found go first, but for no longer than this at a stretch.
KEYING_SECONDS = 0.1

# Reading this many items of a key costs no more than a probe for the next key.
SHALLOW, MANY_KEYS = 6, 64

CLAIMABLE = "(expires_at IS NULL OR expires_at > {now})"
IN_LEVEL = (
    "fractor_item {index: fractor_item_ready} WHERE state = 'ready' AND queue = ? AND priority = ?"
)
_WALK = f"""{distinct.walk("fair_key", f"{IN_LEVEL} WANTED", ">", goes_on="value <= ?")}
    SELECT value FROM found WHERE value <= ?"""
_SCAN = f"""SELECT fair_key, count(*) FROM (
        SELECT fair_key FROM {IN_LEVEL} AND fair_key > ? AND fair_key <= ? ORDER BY fair_key LIMIT ?
    ) AS head GROUP BY fair_key ORDER BY fair_key"""
_OLDEST = ", ".join(probe for priority in Priority for probe in oldest_ready("r.name", priority))
_LEVELS = f"SELECT r.name, {_OLDEST} FROM {{rows: name text}} AS r"
_KEYLESS = """{row} {in_query}(
    SELECT {row} ITEMS IS NULL ORDER BY fair_key, due_at, id LIMIT ? {try_lock}){end_query}"""
_OF_KEYS = """{row} {in_query}(SELECT top.{row} FROM {rows: key text} AS r
    CROSS JOIN {top:fractor_item} ITEMS = r.key ORDER BY due_at, id LIMIT ? {try_lock}{end_top}
){end_query}"""

#: Claims the items that match a condition, given its parameters.
Take = Callable[..., list[Claim]]


class Level(NamedTuple):
    """The ready items of one queue and priority. Levels sort by how urgent they are."""

    priority: int
    oldest: float
    queue: str
    has_keyless: bool


@dataclass
class Turns:
    """One supervisor's place in the round of each queue and priority."""

    #: Whether the last claim met fair keys, so that the next had better look for them first.
    active: bool = False
    #: The key that last had its turn. Work with no key ends a round, and leaves `UNKEYED` here.
    last: dict[tuple[str, int], str] = field(default_factory=dict)
    #: The names whose work the last claim found set aside, and whose code this host lacks.
    skipped: set[str] = field(default_factory=set)
    #: About how many items each key has, or zero until the keys have been many.
    _depth: float = 0
    _keying_since: float = inf
    _before: dict[tuple[str, int], str] = field(default_factory=dict)

    def claim(
        self, db: Database, take: Take, queues: Collection[str], most: int, scope: tuple[str, Any]
    ) -> list[Claim]:
        """Claim up to `most` items, unless no fair key has any. `scope` narrows them."""
        claims: list[Claim] = []
        self.skipped, self._before = set(), {}
        levels, self.active = read_levels(db, queues)
        for level in levels if self.active else ():
            if len(claims) < most:
                claims += self._from_level(db, _Taker(take, level, *scope), most - len(claims))
        return claims

    def keep_only(self, claims: list[Claim]) -> None:
        """Go back in each round to where these claims end, as the rest have not had their turns."""
        self.last |= self._before
        for claim in claims if self.active else ():
            if claim.fair_key != UNKEYED:
                self.last[claim.queue, claim.priority] = claim.fair_key or UNKEYED

    def _from_level(self, db: Database, taker: "_Taker", most: int) -> list[Claim]:
        level, now, claims = taker.level, monotonic(), list[Claim]()
        keys_first = now - self._keying_since < KEYING_SECONDS
        if keys_first:
            claims = taker.heads([UNKEYED], most)[UNKEYED]
        self._keying_since = min(self._keying_since, now) if claims else inf
        place = level.queue, level.priority
        last = self._before[place] = self.last.get(place, UNKEYED)
        round_ = self._round(db, taker, last, lambda: most - len(claims))
        # The keys that gave all that was asked of them, and may have more.
        unspent: list[str | None] = []
        while len(claims) < most:
            keys = next(round_, None)
            if keys is None:
                keys, unspent = unspent[: most - len(claims)], unspent[most - len(claims) :]
                if not keys:
                    break
            quota = (most - len(claims)) // len(keys)
            heads = taker.heads(keys, quota)
            in_turn = chain.from_iterable(zip_longest(*[heads[key] for key in keys]))
            claims += filter(None, in_turn)
            unspent += [key for key in keys if len(heads[key]) == quota]
            self.last[place] = keys[-1] or UNKEYED
        if not keys_first and len(claims) < most:
            claims += taker.heads([UNKEYED], most - len(claims))[UNKEYED]
        return claims

    def _round(
        self, db: Database, taker: "_Taker", last: str, wanted: Callable[[], int]
    ) -> Iterator[list[str | None]]:
        """Each key of a level once, from the one after `last`, as many at a time as are wanted."""
        keys: list[str | None] = []

        def missing() -> int:
            return wanted() - len(keys)

        for key in chain(
            self._between(db, taker, last, END, missing),
            [None] if taker.level.has_keyless else [],
            self._between(db, taker, UNKEYED, last, missing),
        ):
            keys.append(key)
            if missing() <= 0:
                yield keys
                keys = []
        if keys:
            yield keys

    def _between(
        self, db: Database, taker: "_Taker", after: str, until: str, wanted: Callable[[], int]
    ) -> Iterator[str]:
        """The keys above `after` and up to `until`, but for those of code that this host lacks."""
        at = taker.level.queue, taker.level.priority
        while after < until:
            # The walk ends with the first key past `stop`, which may begin a foreign name's keys.
            most, stop = wanted(), ASIDE
            if after.startswith(ASIDE) and (name := _name_in(after)) in registry.specs:
                stop = _after_name(name)
            shallow = most >= MANY_KEYS and 0 < self._depth < SHALLOW and after < ASIDE
            if shallow and (keys := self._scan(db, at, after, min(ASIDE, until), most)):
                yield from keys
                after = keys[-1]
                continue
            keys = taker.walk(db, after, min(stop, until), most, until)
            if len(keys) >= MANY_KEYS:
                # Try a scan soon, or again after a while if the keys were too deep for one.
                self._depth = max(self._depth * 0.9, 1)
            if not keys:
                return
            ended = len(keys) < most and keys[-1] <= stop
            after = keys[-1]
            if after.startswith(ASIDE) and (name := _name_in(after)) not in registry.specs:
                self.skipped.add(name)
                keys, after = keys[:-1], _after_name(name)
            yield from keys
            if ended:
                return

    def _scan(
        self, db: Database, at: tuple[str, int], after: str, until: str, most: int
    ) -> list[str]:
        """Find the next keys by reading their items, where each has few."""
        rows = db.rows(_SCAN, *at, after, until, int(most * self._depth) + 1)
        if rows:
            self._depth = sum(count for _, count in rows) / len(rows)
        return [key for key, _ in rows[:most]]


class _Taker:
    """Claims the oldest items of some keys of one level."""

    def __init__(self, take: Take, level: Level, scope: str, parameters: list[Any]) -> None:
        self.level, self._take, self._parameters = level, take, parameters
        self._items = f"FROM {IN_LEVEL} AND {CLAIMABLE}{scope} AND fair_key"
        self._scope, self._met_nothing = scope, False

    def walk(self, db: Database, after: str, stop: str, most: int, until: str) -> list[str]:
        """Up to `most` keys above `after` and up to `until`, ending with the first past `stop`."""
        wanted, probe = "", [self.level.queue, self.level.priority]
        # Keys whose items have all expired or are foreign must not each cost a statement.
        if self._met_nothing:
            wanted = f"AND (fair_key >= ? OR {CLAIMABLE}{self._scope})"
            probe += [ASIDE, *self._parameters]
        return db.column(_WALK.replace("WANTED", wanted), *probe, after, *probe, stop, most, until)

    def heads(self, keys: list[str | None], quota: int) -> dict[str | None, list[Claim]]:
        given = [self.level.queue, self.level.priority, *self._parameters, quota]
        claims = []
        if None in keys:
            claims += self._take(_KEYLESS.replace("ITEMS", self._items), *given)
        if rows := [(key,) for key in keys if key is not None]:
            claims += self._take(_OF_KEYS.replace("ITEMS", self._items), rows, *given)
        self._met_nothing |= not claims and keys != [UNKEYED]
        by_key: dict[str | None, list[Claim]] = defaultdict(list)
        for claim in claims:
            by_key[claim.fair_key].append(claim)
        return by_key


def read_levels(db: Database, queues: Collection[str]) -> tuple[list[Level], bool]:
    """The levels of these queues, most urgent first, and whether any has a fair key."""
    levels, keyed = [], False
    for queue, *ages in db.rows(_LEVELS, [(queue,) for queue in queues]):
        for priority, keyless, with_key in zip(Priority, ages[::2], ages[1::2], strict=True):
            if found := [age for age in (keyless, with_key) if age is not None]:
                levels.append(Level(int(priority), min(found), queue, keyless is not None))
                keyed = keyed or with_key is not None
    return sorted(levels), keyed


def given_key(fair_key: str | None) -> str | None:
    """An item's fair key as its user gave it, also if the item has been set aside since."""
    if fair_key and fair_key.startswith(ASIDE):
        fair_key = fair_key.partition(NAME_ENDS)[2]
    return fair_key or None


def _name_in(aside_key: str) -> str:
    return aside_key[len(ASIDE) :].partition(NAME_ENDS)[0]


def _after_name(name: str) -> str:
    return f"{ASIDE}{name}{NAME_ENDS}{END}"
