"""The row of a key, which is the lock under which its work is admitted, and what uses the key."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cache
from operator import attrgetter
from typing import Any
from zlib import crc32

from fractor_django.core.policies.limit import Terms
from fractor_django.store.backends.database import RUNNING_UNINDEXED, Database
from fractor_django.store.columns import column_kinds, select_list, table_of

# A key with held items is checked this often, in case an item that it woke never started.
RECHECK_SECONDS = 1.0
MOST_ROOM = 1000
# From this many starts in a rate's window, the last count is brought up to date, not made anew.
LARGE_WINDOW = 1000
RECOUNT_SECONDS = 600.0
_CREATION_LOCKS, _LOCK_CLASS = 1024, 0x66726163


@dataclass(slots=True)
class _Stored:
    """The columns of `LimitState` that admission reads and writes."""

    key: str
    failures_in_a_row: int = 0
    open_until: float = 0.0
    held_until: float | None = None
    wake_at: float | None = None
    holder_id: int | None = None
    stalled: bool | None = None
    recent: int | None = None
    counted_at: float | None = None
    recounted_at: float | None = None
    turns_json: str | None = None


@dataclass(slots=True)
class Usage(_Stored):
    """One key's row, with what `measure` has found."""

    #: The row as it was loaded. Empty if it has to be written whatever changes.
    loaded: tuple[Any, ...] = ()
    running: int = 0
    #: When the oldest recent start stops counting.
    rate_frees_at: float | None = None

    def room(self, terms: Terms, now: float) -> int:
        if self.held_until and now < self.held_until:
            return 0
        room = MOST_ROOM
        if terms.concurrency:
            room = min(room, terms.concurrency - self.running)
        if terms.starts:
            room = min(room, terms.starts - (self.recent or 0))
        if terms.failures and self.failures_in_a_row >= terms.failures:
            room = min(room, 0 if now < self.open_until else 1 - self.running)
        return max(room, 0)

    def next_check(self, terms: Terms, now: float) -> float:
        """When time alone may next make room."""
        if self.held_until and now < self.held_until:
            return self.held_until
        if terms.failures and self.failures_in_a_row >= terms.failures and now < self.open_until:
            return self.open_until
        if terms.starts and (self.recent or 0) >= terms.starts:
            return self.rate_frees_at or now + min(terms.period, RECHECK_SECONDS)
        return min(now + RECHECK_SECONDS, self.rate_frees_at or now + RECHECK_SECONDS)

    def wake_by(self, when: float) -> None:
        self.wake_at = when if self.wake_at is None else min(self.wake_at, when)

    @property
    def has_large_window(self) -> bool:
        return (self.recent or 0) >= LARGE_WINDOW

    def count_stands(self, terms: Terms, now: float) -> bool:
        """Whether the last count of the rate's window may be brought up to date.

        Starts that were given back or pruned make such a count too high, and never too low. So it
        is made anew sooner where it says that the key is full.
        """
        if not (self.has_large_window and self.recounted_at and self.counted_at):
            return False
        full = (self.recent or 0) >= terms.starts
        patience = min(terms.period / 100, RECOUNT_SECONDS / 10) if full else RECOUNT_SECONDS
        return self.counted_at <= now < self.recounted_at + patience


_KINDS = column_kinds(_Stored)
_values = attrgetter(*_KINDS)
# A key in use is written at least this often, so that it is not pruned as idle.
_LOAD = f"SELECT {select_list(_Stored)}, used_at > {{now}} - 3600 FROM fractor_limit WHERE "
_CREATE = f"""INSERT INTO fractor_limit (key, used_at)
    SELECT r.key, {{now}} FROM {{rows: key text}} AS r
    WHERE (SELECT 1 FROM fractor_limit AS known WHERE known.key = r.key) IS NULL
    ON CONFLICT DO NOTHING RETURNING {select_list(_Stored)}, true"""
_RUNNING = f"""
    SELECT r.key, {{now}},
           (SELECT count(*) FROM fractor_admission AS a CROSS JOIN fractor_item AS item
            WHERE a.key = r.key AND NOT a.ended AND item.id = {{looked_up:a.item_id}}
              AND item.claim = a.claim AND item.{RUNNING_UNINDEXED})
         + CASE WHEN r.holder IS NULL THEN 0 ELSE (
               SELECT count(*) FROM fractor_item
               WHERE id = r.holder AND {{unindexed:order_key}} = r.key AND {RUNNING_UNINDEXED}) END
    FROM {{rows: key text, holder int}} AS r"""
_STARTS = """
    SELECT r.key,
           (SELECT count(*) FROM fractor_admission AS a
            WHERE a.key = r.key AND a.counts_until > r.after AND a.counts_until <= r.until),
           (SELECT counts_until FROM fractor_admission AS a
            WHERE a.key = r.key AND a.counts_until > ? ORDER BY counts_until LIMIT 1)
    FROM {rows: key text, after real, until real} AS r"""
_NEVER = 1e18
#: The condition that a key's row holds nothing worth keeping.
IDLE = """wake_at IS NULL AND used_at < {now} - 86400 AND coalesce(held_until, 0) < {now}
    AND (SELECT 1 FROM fractor_item WHERE id = holder_id
           AND {unindexed:state} NOT IN ('succeeded', 'cancelled')) IS NULL"""


def load(db: Database, where: str, *parameters: Any) -> dict[str, Usage]:
    return _usages(db.rows(_LOAD + where, *parameters))


def try_lock(db: Database, keys: Collection[str]) -> dict[str, Usage]:
    """Lock the rows of these keys, creating any that is missing. Skip those that a peer has."""
    usages = load(db, "key {in_texts} {try_lock}", list(keys)) if keys else {}
    missing = [key for key in keys if key not in usages]
    if missing and db.shared:
        # An insert would wait for a peer that is inserting the same key, and two could deadlock.
        known = set(db.column("SELECT key FROM fractor_limit WHERE key {in_texts}", missing))
        locks = {key: crc32(key.encode()) % _CREATION_LOCKS for key in missing if key not in known}
        sql = f"""SELECT r.number FROM {{rows: number int}} AS r
                  WHERE pg_try_advisory_xact_lock({_LOCK_CLASS}, CAST(r.number AS int))"""
        won = set(db.column(sql, [(number,) for number in set(locks.values())])) if locks else ()
        missing = [key for key, number in locks.items() if number in won]
    return usages | create(db, missing)


def create(db: Database, keys: Collection[str]) -> dict[str, Usage]:
    """Insert the rows that are missing, and return those."""
    return _usages(db.rows(_CREATE, [(key,) for key in sorted(keys)])) if keys else {}


def measure(
    db: Database, usages: dict[str, Usage], terms: Iterable[Terms], unadmitted: Collection[int] = ()
) -> float:
    """Count what uses each key, after its lock was taken. Return the time.

    The items in `unadmitted` are claimed, but use no key yet.
    """
    holders = [(k, None if u.holder_id in unadmitted else u.holder_id) for k, u in usages.items()]
    rows = db.rows(_RUNNING, holders)
    for key, _, running in rows:
        usages[key].running = running
    now: float = rows[0][1] if rows else db.now()
    rates = {each.key: each for each in terms if each.starts and each.key in usages}
    standing = {key for key in rates if usages[key].count_stands(rates[key], now)}
    spans = [(k, usages[k].counted_at, now) if k in standing else (k, now, _NEVER) for k in rates]
    for key, count, frees_at in db.rows(_STARTS, now, spans) if spans else ():
        usage = usages[key]
        if key in standing:
            usage.recent = (usage.recent or 0) - count
        else:
            usage.recent, usage.recounted_at = count, now
        usage.counted_at, usage.rate_frees_at = now, frees_at
    return now


def save(db: Database, usages: Iterable[Usage]) -> None:
    """Write the columns that have changed in any of these rows."""
    changed = [(values, u.loaded) for u in usages if (values := _values(u)) != u.loaded]
    if changed:
        now, before = (list(zip(*rows, strict=False)) for rows in zip(*changed, strict=True))
        which = [at for at, column in enumerate(now) if not at or column not in before[at : at + 1]]
        db.later(_save(tuple(which)), list(zip(*[now[at] for at in which], strict=True)))


@cache
def _save(columns: tuple[int, ...]) -> str:
    kinds = dict(map(list(_KINDS.items()).__getitem__, columns))
    changes = "".join(f"{name} = r.{name}, " for name in kinds if name != "key")
    return f"""UPDATE fractor_limit AS state SET {changes} used_at = {{now}}
               FROM {table_of(kinds)} AS r WHERE state.key = {{looked_up:r.key}}"""


def _usages(rows: list[Any]) -> dict[str, Usage]:
    return {row[0]: Usage(*row[:-1], row[:-1] if row[-1] else ()) for row in rows}  # type: ignore[call-arg]
