"""Keyed limits: admits claims under each key's lock, and wakes the items that a key blocks."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import lru_cache
from time import monotonic

import msgspec

from fractor_django.core.errors.classification import RETRIABLE
from fractor_django.core.policies.limit import Limit, Terms
from fractor_django.store.backends.database import RUNNING_UNINDEXED, Database
from fractor_django.store.columns import select_list
from fractor_django.store.states.outcomes import Claim, Completion, Failed, Released, Succeeded
from fractor_django.store.states.transitions import move_where
from fractor_django.workflow.states import Transition

# An admitted item starts within this time, or is given back. Until its real start is recorded,
# the rate assumes the latest.
START_MARGIN = 0.15
# A key with blocked items is checked this often, in case an item that it woke never started.
RECHECK_SECONDS = 1.0
MOST_WOKEN = 1000

_FIRST_BLOCKED = """
    SELECT r.key, item.id, item.queue,
           item.queue IN (SELECT q.name FROM fractor_queue AS q WHERE q.paused)
    FROM {rows: key text} AS r CROSS JOIN fractor_item AS item
    WHERE item.id {in_query}(SELECT id FROM fractor_item WHERE held_by = r.key
                             ORDER BY priority, id LIMIT ? {try_lock}){end_query}"""
_STILL_BLOCKING = """SELECT r.key FROM {rows: key text} AS r
                     WHERE (SELECT 1 FROM fractor_item WHERE held_by = r.key LIMIT 1) = 1"""


@dataclass
class Usage:
    """The locked row of one limit's key, with counts of what uses the key now."""

    key: str
    failures_in_a_row: int
    open_until: float
    terms_json: str | None
    check_at: float | None
    running: int = 0
    recent: int = 0
    #: When the oldest recent start stops counting.
    rate_frees_at: float | None = None

    def room(self, terms: Terms, now: float) -> int:
        room = MOST_WOKEN
        if terms.concurrency:
            room = min(room, terms.concurrency - self.running)
        if terms.starts:
            room = min(room, terms.starts - self.recent)
        if terms.failures and self.failures_in_a_row >= terms.failures:
            room = min(room, 0 if now < self.open_until else 1 - self.running)
        return max(room, 0)

    def next_check(self, terms: Terms, now: float) -> float:
        if terms.failures and self.failures_in_a_row >= terms.failures and now < self.open_until:
            return self.open_until
        if terms.starts and self.recent >= terms.starts:
            return self.rate_frees_at or now + terms.period
        return now + RECHECK_SECONDS


_USAGE = select_list(Usage, running="0", recent="0", rate_frees_at="NULL")


def encode_limits(limits: Iterable[Limit], input: object) -> str:
    all_terms: list[Terms] = []
    for terms in (limit.terms_for(input) for limit in limits):
        # A key counts its starts over one period, so a second rate gets a key of its own.
        if terms.period and any(each.period and each.key == terms.key for each in all_terms):
            terms = terms._replace(key=f"{terms.key} per {terms.period:g} s")
        all_terms.append(terms)
    return msgspec.json.encode(all_terms).decode()


@lru_cache(maxsize=4096)
def terms_of(limits_json: str | None) -> list[Terms]:
    return msgspec.json.decode(limits_json or "[]", type=list[Terms])


def admit(db: Database, claims: list[Claim]) -> dict[int, str | None]:
    """Return each refused claim's id with the key that is full, or `None` if a key is locked."""
    keys = sorted({terms.key for claim in claims for terms in terms_of(claim.limits_json)})
    db.execute(
        """INSERT INTO fractor_limit (key) SELECT r.key FROM {rows: key text} AS r
           WHERE NOT EXISTS (SELECT 1 FROM fractor_limit AS known WHERE known.key = r.key)
           ON CONFLICT DO NOTHING""",
        [(key,) for key in keys],
    )
    usages = _load(db, "key {in_texts} {try_lock}", keys)
    now = _measure(db, usages)
    refused: dict[int, str | None] = {}
    admissions = []
    for claim in claims:
        all_terms = terms_of(claim.limits_json)
        if any(terms.key not in usages for terms in all_terms):
            refused[claim.id] = None
        elif full := next((t for t in all_terms if not usages[t.key].room(t, now)), None):
            usage = usages[full.key]
            refused[claim.id] = full.key
            usage.terms_json = msgspec.json.encode([full]).decode()
            usage.check_at = usage.next_check(full, now)
        else:
            for key, period in _periods(all_terms).items():
                usages[key].running += 1
                usages[key].recent += bool(period)
                until = now + period + START_MARGIN if period else 0
                admissions.append((key, claim.id, claim.fencing_token, until))
    if admissions:
        db.execute(
            """INSERT INTO fractor_admission (key, item_id, claim, counts_until)
               SELECT r.* FROM {rows: key text, item int, claim int, until real} AS r""",
            admissions,
        )
    _save(db, usages.values())
    return refused


def lock_keys(db: Database, completions: list[Completion]) -> dict[str, Usage]:
    keys = {
        terms.key for completion in completions for terms in terms_of(completion.claim.limits_json)
    }
    return _load(db, "key {in_texts} ORDER BY key {lock}", list(keys)) if keys else {}


def leave(db: Database, usages: dict[str, Usage], completions: list[Completion]) -> None:
    """Note how admitted claims ended, and wake the items that their keys block."""
    if not usages:
        return
    now, clock = db.now(), monotonic()
    ends = []
    for claim, outcome, duration, ended in sorted(
        completions, key=lambda completion: completion.ended
    ):
        all_terms = terms_of(claim.limits_json)
        for key, period in _periods(all_terms).items():
            until: float | None = now - (clock - ended + duration) + period if period else 0
            if isinstance(outcome, Released) or not ended:
                until = 0 if outcome == Released() else None
            ends.append((key, claim.id, claim.fencing_token, until))
        for terms in all_terms:
            if terms.failures and terms.key in usages:
                _trip_or_reset(usages[terms.key], terms, outcome, now)
    db.execute(
        """UPDATE fractor_admission AS admission
           SET ended = true, counts_until = coalesce(r.until, admission.counts_until)
           FROM {rows: key text, item int, claim int, until real} AS r
           WHERE admission.key = r.key AND admission.item_id = {looked_up:r.item}
             AND admission.claim = r.claim AND NOT admission.ended""",
        ends,
    )
    _wake(db, {key: usage for key, usage in usages.items() if usage.check_at is not None})
    _save(db, usages.values())


def wake_due(db: Database) -> None:
    usages = _load(db, "check_at <= {now} ORDER BY check_at LIMIT ? {try_lock}", MOST_WOKEN)
    _wake(db, usages)
    _save(db, usages.values())


def _periods(all_terms: list[Terms]) -> dict[str, float]:
    """The rate's period by key. An item is admitted once to a key that two limits share."""
    return {terms.key: terms.period for terms in sorted(all_terms, key=lambda each: each.period)}


def trips(outcome: object) -> bool:
    """Whether a breaker counts this outcome against its key."""
    return isinstance(outcome, Failed) and outcome.report.category in RETRIABLE


def _trip_or_reset(usage: Usage, terms: Terms, outcome: object, now: float) -> None:
    if trips(outcome):
        usage.failures_in_a_row += 1
        if usage.failures_in_a_row >= terms.failures:
            usage.open_until = now + terms.cooldown
    elif isinstance(outcome, Succeeded | Failed):
        usage.failures_in_a_row = 0


def _wake(db: Database, usages: dict[str, Usage]) -> None:
    if not usages:
        return
    now = _measure(db, usages)
    all_terms = {key: terms_of(usage.terms_json)[0] for key, usage in usages.items()}
    rooms = {key: usage.room(all_terms[key], now) for key, usage in usages.items()}
    all_woken = _make_ready(db, rooms)
    # An item that an application's transaction holds was skipped, and must be woken later.
    short = [(key,) for key, room in rooms.items() if len(all_woken[key]) < room]
    skipped = set(db.column(_STILL_BLOCKING, short)) if short and db.shared else ()
    for key, usage in usages.items():
        terms, room, woken = all_terms[key], rooms[key], all_woken[key]
        if any(woken):
            # Items on a paused queue cannot start, so wake the key's next waiters in their place.
            usage.check_at = now
        elif len(woken) < room:
            usage.check_at = now + RECHECK_SECONDS if key in skipped else None
        else:
            usage.recent += room
            usage.check_at = min(usage.next_check(terms, now), now + RECHECK_SECONDS * 10)


def _make_ready(db: Database, rooms: dict[str, int]) -> dict[str, list[bool]]:
    """Ready items up to each key's room. Return, by key, whether each item's queue is paused."""
    by_room: dict[int, list[tuple[str]]] = defaultdict(list)
    for key, room in rooms.items():
        if room:
            by_room[room].append((key,))
    woken: dict[str, list[bool]] = defaultdict(list)
    item_ids, queues = [], []
    for room, keys in by_room.items():
        for key, item_id, queue, paused in db.rows(_FIRST_BLOCKED, keys, room):
            woken[key].append(paused)
            item_ids.append(item_id)
            if not paused:
                queues.append(queue)
    if item_ids:
        move_where(db, Transition.UNBLOCK, "id {in_ids}", item_ids, queues=queues)
    return woken


def _load(db: Database, where: str, parameter: object) -> dict[str, Usage]:
    rows = db.rows(f"SELECT {_USAGE} FROM fractor_limit WHERE {where}", parameter)
    return {row[0]: Usage(*row) for row in rows}


def _measure(db: Database, usages: dict[str, Usage]) -> float:
    """Count what uses each key, after its lock was taken. Return the time."""
    now = db.now()
    for key, running, recent, frees_at in db.rows(
        f"""SELECT r.key,
                   (SELECT count(*) FROM fractor_admission AS a CROSS JOIN fractor_item AS item
                    WHERE a.key = r.key AND NOT a.ended
                      AND item.id = {{looked_up:a.item_id}} AND item.claim = a.claim
                        AND item.{RUNNING_UNINDEXED}),
                   (SELECT count(*) FROM fractor_admission AS a
                    WHERE a.key = r.key AND a.counts_until > ?),
                   (SELECT min(counts_until) FROM fractor_admission AS a
                    WHERE a.key = r.key AND a.counts_until > ?)
            FROM {{rows: key text}} AS r""",
        *(now, now, [(key,) for key in usages]),
    ):
        usage = usages[key]
        usage.running, usage.recent, usage.rate_frees_at = running, recent, frees_at
    return now


def _save(db: Database, usages: Collection[Usage]) -> None:
    if usages:
        db.execute(
            """UPDATE fractor_limit AS state
               SET failures_in_a_row = r.failures, open_until = r.until, terms_json = r.terms,
                   check_at = r.due, used_at = {now}
               FROM {rows: key text, failures int, until real, terms text, due real} AS r
               WHERE state.key = {looked_up:r.key}""",
            [(u.key, u.failures_in_a_row, u.open_until, u.terms_json, u.check_at) for u in usages],
        )
