"""Admits claims under the locks of their keys, and wakes what those keys hold when claims end."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from time import monotonic

from fractor_django.core.errors.classification import RETRIABLE
from fractor_django.core.policies.limit import RUNS_PREFIX, Terms, encode_terms, terms_of
from fractor_django.store.backends.database import Database
from fractor_django.store.states.holding import (
    ARRIVAL_COLUMNS,
    IN_ORDER,
    Arrival,
    Hold,
    held_keys,
    line_at,
)
from fractor_django.store.states.outcomes import (
    Claim,
    Completion,
    Failed,
    Released,
    Snoozed,
    Succeeded,
)

from . import lines, order
from .usage import Usage, create, load, measure, save, try_lock

# An admitted item starts within this time, or is given back. Until its real start is recorded,
# the rate assumes the latest.
START_MARGIN = 0.15
# Work that takes less than this in all is not worth a commit of its own.
QUICK_SECONDS = 0.005
MOST_KEYS, MOST_ARRIVALS = 1000, 4000

#: Whether `wake_due` has an arrival to take.
KEY_IS_DUE = "(SELECT id FROM fractor_arrival ORDER BY id LIMIT 1) IS NOT NULL"
#: The seconds until a key needs a look, or NULL if none does.
SECONDS_UNTIL_DUE = f"""CASE WHEN {KEY_IS_DUE} THEN 0 ELSE (
    SELECT wake_at FROM fractor_limit WHERE wake_at IS NOT NULL ORDER BY wake_at LIMIT 1
) - {{now}} END"""
_UNKEYED = "kind = 'work' AND limits_json IS NULL AND order_key IS NULL"
# A look-up for each claim. Given a join, PostgreSQL may compare every admission with every claim.
_OF_CLAIM = """FROM fractor_admission AS a
    WHERE a.key = r.key AND a.item_id = r.item AND a.claim = r.claim AND NOT a.ended LIMIT 1"""
_DELETE = f"""DELETE FROM fractor_admission WHERE {{row}} {{in_query}}(
    SELECT (SELECT a.{{row}} {_OF_CLAIM}) FROM {{rows: key text, item int, claim int}} AS r
){{end_query}}"""
# The LIMIT cuts nothing off. It has each admission found once.
_KEEP_COUNTING = f"""UPDATE fractor_admission SET ended = true, counts_until = coalesce(
        CASE WHEN counts_until > found.since THEN found.until END, counts_until)
    FROM (SELECT (SELECT a.id {_OF_CLAIM}) AS number, r.until, r.since
          FROM {{rows: key text, item int, claim int, until real, since real}} AS r LIMIT ?
    ) AS found WHERE id = {{looked_up:found.number}}"""


def admit(db: Database, claims: list[Claim], keying: Container[str] = ()) -> dict[int, Hold | None]:
    """Return each refused claim's id with where it waits, or `None` if it is to be tried again.

    Each claim takes one place, so a batch is given as its first. `keying` names the workers whose
    older items may be without their ordered key, as a job's can always be.
    """
    gate, refused, admissions = _Gate(db, claims, keying), dict[int, Hold | None](), []
    for claim in claims:
        if not gate.can_judge(claim):
            refused[claim.id] = None
        elif hold := gate.behind_another(claim) or gate.without_room(claim):
            refused[claim.id] = hold
        else:
            admissions += gate.take_place(claim)
    if admissions:
        db.later(
            """INSERT INTO fractor_admission (key, item_id, claim, counts_until)
               SELECT r.* FROM {rows: key text, item int, claim int, until real} AS r""",
            admissions,
        )
    gate.close()
    return refused


def screen(db: Database, items: list[Claim]) -> dict[int, Hold]:
    """Of these locked, ready items, return those that would be refused now, and where they wait."""
    gate = _Gate(db, items)
    holds = {
        item.id: hold
        for item in items
        if gate.can_judge(item) and (hold := gate.behind_another(item) or gate.without_room(item))
    }
    gate.close()
    return holds


class _Gate:
    """The locked and measured keys of some items, for one round of decisions."""

    def __init__(self, db: Database, claims: list[Claim], keying: Container[str] = ()) -> None:
        self._db = db
        self._held = {claim.id: held_keys(claim) for claim in claims}
        terms = {t for text in {claim.limits_json for claim in claims} for t in terms_of(text)}
        held = {key for keys in self._held.values() for key in keys}
        keys = held | {each.key for each in terms}
        self._usages = usages = try_lock(db, keys)
        self._all_locked = len(usages) == len(keys)
        self._now = measure(db, usages, terms, self._held) if usages else 0.0
        # A key whose holder is among these items is known to be that one's.
        given = {
            key: i
            for i, keys in self._held.items()
            for key in keys
            if key in usages and usages[key].holder_id == i
        }
        found = order.firsts(db, [usages[key] for key in held - given.keys() if key in usages])
        self._first = given | {key: first.id for key, first in found.items()}
        unsure = [c for c in claims if c.order_key and (c.job_id or c.name in keying)]
        self._being_keyed = _being_keyed(db, unsure)
        self._parked: list[Arrival] = []

    def can_judge(self, claim: Claim) -> bool:
        if claim.id in self._being_keyed and self._first.get(claim.order_key or "") == claim.id:
            return self._usages[claim.order_key or ""].holder_id == claim.id and self._has(claim)
        return self._all_locked or self._has(claim)

    def _has(self, claim: Claim) -> bool:
        return all(key in self._usages for key in keys_used(claim))

    def behind_another(self, claim: Claim) -> Hold | None:
        for key in self._held[claim.id]:
            if self._first.get(key, claim.id) != claim.id:
                return Hold(key, IN_ORDER) if key == claim.order_key else order.behind_twin(key)
        return None

    def without_room(self, claim: Claim) -> Hold | None:
        """Where the claim waits if one of its keys is full. Its line is then parked there."""
        text, usages, now = claim.limits_json, self._usages, self._now
        full = next((t for t in terms_of(text) if not usages[t.key].room(t, now)), None)
        if full is None and claim.order_key:
            # Work that is not ordered may share the key, and `RetryLater` may hold it.
            usage = usages[claim.order_key]
            if usage.running or now < (usage.held_until or 0):
                full = Terms(claim.order_key, concurrency=1)
                text = encode_terms([*terms_of(text), full])
        if full is None:
            return None
        arrival = line_at(full.key, claim, text, claim.fair_key)
        self._parked.append(arrival)
        usages[full.key].wake_by(usages[full.key].next_check(full, now))
        return Hold(full.key, arrival.line)

    def take_place(self, claim: Claim) -> list[tuple[str, int, int, float]]:
        """Use one place of each key, and return the admissions to store."""
        for key in self._held[claim.id]:
            usage = self._usages[key]
            self._first[key] = usage.holder_id = claim.id
            usage.stalled, usage.running = None, usage.running + 1
        admissions = []
        for key, period in _periods(claim.limits_json).items():
            usage, until = self._usages[key], 0.0
            usage.running += 1
            if period:
                usage.recent, until = (usage.recent or 0) + 1, self._now + period + START_MARGIN
            admissions.append((key, claim.id, claim.fencing_token, until))
        return admissions

    def close(self) -> None:
        lines.park(self._db, self._parked)
        save(self._db, self._usages.values())


def keys_used(claim: Claim) -> list[str]:
    return [*held_keys(claim), *[terms.key for terms in terms_of(claim.limits_json)]]


def _being_keyed(db: Database, claims: list[Claim]) -> set[int]:
    """The ordered items of jobs that may turn out to be behind one whose key is not known yet."""
    if not claims:
        return set()
    running = dict(
        db.rows(
            f"""SELECT name || '', min(id + 0) FROM fractor_item
                WHERE state = 'running' AND {_UNKEYED} GROUP BY 1"""
        )
    )
    ready = {
        job_id: (due_at, item_id)
        for job_id, due_at, item_id in db.rows(
            f"""SELECT job_id, due_at, id FROM fractor_item
                WHERE job_id {{in_ids}} AND state = {{unestimated:'ready'}} AND {_UNKEYED}
                ORDER BY due_at DESC, id + 0 DESC""",
            list({claim.job_id for claim in claims if claim.job_id}),
        )
    }
    return {
        claim.id
        for claim in claims
        if running.get(claim.name, claim.id) < claim.id
        or (claim.job_id in ready and ready[claim.job_id] < (claim.due_at, claim.id))
    }


def lock_keys(db: Database, completions: list[Completion]) -> dict[str, Usage]:
    """Lock the keys that these completions leave or hold, before their items are locked."""
    if not completions:
        return {}
    holds = {key for each in completions if (key := hold_of(each.outcome))}
    create(db, holds)
    keys = holds.union(*[keys_used(each.claim) for each in completions])
    return load(db, "key {in_texts} ORDER BY key {lock}", list(keys)) if keys else {}


def with_keys(completions: list[Completion]) -> list[Completion]:
    """The completions that bear on any key."""
    return [
        each
        for each in completions
        if (claim := each.claim).limits_json
        or claim.unique_key
        or claim.order_key
        or (type(each.outcome) is Snoozed and each.outcome.hold)
    ]


def leave(db: Database, usages: dict[str, Usage], completions: list[Completion]) -> None:
    """Note how admitted claims ended, and wake the items that their keys hold."""
    if not usages:
        return
    # Only rates, breakers and holds go by the time, and asking for it costs a round trip.
    texts = {each.claim.limits_json for each in completions}
    timed = any(terms.period or terms.failures for text in texts for terms in terms_of(text))
    timed = timed or any([hold_of(each.outcome) for each in completions])
    now, clock = db.now() if timed else 0.0, monotonic()
    spent, counting, held = [], [], set[str]()
    for claim, outcome, duration, ended in sorted(completions, key=lambda each: each.ended):
        for key in held_keys(claim):
            held.add(key)
            if type(outcome) is Succeeded and key in usages and usages[key].holder_id == claim.id:
                usages[key].holder_id = None
        if type(outcome) is Snoozed and (usage := usages.get(outcome.hold or "")):
            usage.held_until = max(usage.held_until or 0, now + outcome.wait)
        for terms in terms_of(claim.limits_json):
            if terms.failures and terms.key in usages:
                _trip_or_reset(usages[terms.key], terms, outcome, now)
        for key, period in _periods(claim.limits_json).items():
            if not period or outcome == Released():
                spent.append((key, claim.id, claim.fencing_token))
                continue
            known = ended and not isinstance(outcome, Released)
            until = now - (clock - ended + duration) + period if known else None
            # A large window's count has let go of a start that has expired, which must stay so.
            since = now if key in usages and usages[key].has_large_window else 0
            counting.append((key, claim.id, claim.fencing_token, until, since))
    _end_admissions(db, spent, counting)
    is_quick = db.shared and sum([each.duration for each in completions]) < QUICK_SECONDS
    _wake(db, usages, held, Counter([key for key, _, _ in spent] if is_quick else ()))


def _end_admissions(
    db: Database,
    spent: list[tuple[str, int, int]],
    counting: list[tuple[str, int, int, float | None, float]],
) -> None:
    if spent:
        db.later(_DELETE, spent)
    if counting:
        db.later(_KEEP_COUNTING, counting, len(counting))


def is_due(db: Database) -> bool:
    return bool(db.value(f"SELECT {SECONDS_UNTIL_DUE} <= 0"))


def wake_due(db: Database, grant_runs: Callable[[Database, list[Usage]], None]) -> None:
    """Look at the keys whose time has come, and at those that others have left an arrival for."""
    usages = load(db, "wake_at <= {now} ORDER BY wake_at LIMIT ? {try_lock}", MOST_KEYS)
    sql = f"SELECT id, {ARRIVAL_COLUMNS} FROM fractor_arrival ORDER BY id LIMIT ? {{try_lock}}"
    arrivals = {row[0]: Arrival(*row[1:]) for row in db.rows(sql, MOST_ARRIVALS)}
    keys = list(dict.fromkeys(each.key for each in arrivals.values() if each.key not in usages))
    usages |= try_lock(db, keys[:MOST_KEYS])
    if taken := {number: each for number, each in arrivals.items() if each.key in usages}:
        db.later("DELETE FROM fractor_arrival WHERE id {in_ids}", list(taken))
        new_lines = [each for each in taken.values() if each.terms_json]
        lines.park(db, new_lines)
        for each in new_lines:
            usages[each.key].wake_by(0)
    if of_runs := [usage for key, usage in usages.items() if key.startswith(RUNS_PREFIX)]:
        grant_runs(db, of_runs)
        save(db, of_runs)
    of_items = {key: usage for key, usage in usages.items() if not key.startswith(RUNS_PREFIX)}
    _wake(db, of_items, of_items, {})


def _wake(
    db: Database,
    usages: dict[str, Usage],
    held: Iterable[str],
    freed_quickly: Mapping[str, int],
) -> None:
    waited_at = {key: usage for key, usage in usages.items() if usage.wake_at is not None}
    lines.wake(db, waited_at, freed_quickly)
    order.wake(db, [usages[key] for key in held if key in usages])
    save(db, usages.values())


@lru_cache(maxsize=16_384)
def _periods(limits_json: str | None) -> dict[str, float]:
    """The rate's period by key. An item is admitted once to a key that two limits share."""
    periods: dict[str, float] = {}
    for terms in terms_of(limits_json):
        periods[terms.key] = terms.period or periods.get(terms.key, 0)
    return periods


def hold_of(outcome: object) -> str | None:
    """The key whose work an outcome holds back."""
    return outcome.hold if type(outcome) is Snoozed else None


def trips(outcome: object) -> bool:
    """Whether a breaker counts this outcome against its key."""
    return isinstance(outcome, Failed) and outcome.report.category in RETRIABLE


def _trip_or_reset(usage: Usage, terms: Terms, outcome: object, now: float) -> None:
    if trips(outcome):
        usage.failures_in_a_row += 1
        if usage.failures_in_a_row >= terms.failures:
            usage.open_until = now + terms.cooldown
    elif isinstance(outcome, Succeeded | Failed):
        usage.failures_in_a_row, usage.open_until = 0, 0.0
