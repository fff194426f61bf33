"""The keys of limits and the fair keys that have work, with their use. Each key is masked."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from django.utils.crypto import salted_hmac

from fractor_django.core.policies.limit import ASIDE, RUNS_PREFIX, Terms, run_terms_of, terms_of
from fractor_django.models import WorkflowRun, WorkItem
from fractor_django.registry import registry
from fractor_django.store.backends.connect import database
from fractor_django.store.limits import usage
from fractor_django.store.limits.turns import given_key
from fractor_django.store.reads import keys as reads
from fractor_django.store.reads.keys import Waiting

from .masking import MASK, Secrets, secrets_of_items, secrets_of_runs
from .status import live_supervisors

T = TypeVar("T")

#: How many keys a list can page or search through. Any other is found by how it starts.
REACH = 500
#: How many waiting items are counted, shared out among a page's keys.
COUNTED = 10_000
# Below every key, and above the empty fair key of an item whose key is still to be found.
_LOWEST = "\x01"


@dataclass
class KeyRow:
    """A key as a page shows it. `handle` stands for it in the page, as it may hold a secret."""

    handle: str
    waiting: Waiting
    #: The seconds for which the oldest of `waiting` has been due.
    waited: float | None
    running: int
    shown: str = MASK


@dataclass
class LimitRow(KeyRow):
    """One key of a limit. With `of_runs`, what runs and waits are runs."""

    of_runs: bool = False
    terms: Terms = field(default=Terms(""))
    ordered: bool = False
    #: The item that is first in an ordered key.
    first: int | None = None
    starts: int = 0
    starts_capped: bool = False
    failures: int = 0
    tripped: bool = False
    open_until: datetime | None = None
    held_until: datetime | None = None


@dataclass
class TenantRow(KeyRow):
    """One fair key on one queue. `set_aside` work is of code that some supervisor lacks."""

    queue: str = ""
    set_aside: bool = False


@dataclass(frozen=True)
class KeyPage(Generic[T]):
    """Some keys, and the next page's cursor. If `bounded`, there are keys beyond `REACH`."""

    rows: list[T]
    next_cursor: int | None
    bounded: bool


def handle_of(key: str) -> str:
    """A name for a key that gives nothing of it away."""
    return salted_hmac(__name__, key, algorithm="sha256").hexdigest()[:24]


def limit_page(text: str, skip: int, size: int) -> KeyPage[LimitRow]:
    """The keys that show `text`: first those at which work waits, and then the others in use."""
    db = database()

    def walk(start: str, most: int) -> list[str]:
        keys = reads.waited_at(db, start, most)
        # Past the keys that begin with `start`, the first walk finds nothing of use to a search.
        enough = len(keys) == most and start == _LOWEST
        return keys if enough else [*keys, *reads.used(db, start, most)]

    return _page(walk, limit_rows, str, (text, RUNS_PREFIX + text), skip, size)


def tenant_page(text: str, skip: int, size: int) -> KeyPage[TenantRow]:
    """The fair keys that show `text` and have work that is ready or running, by queue."""
    db = database()
    levels, running = reads.keyed_levels(db), reads.running_by_fair_key(db, [*live_supervisors()])

    def walk(start: str, most: int) -> list[tuple[str, str]]:
        pairs: list[tuple[str, str]] = []
        for queue in sorted({at[0] for at in levels} | {pair[1] for pair in running}):
            found = {key for key, own in running if own == queue and key >= start}
            for level in (at for at in levels if at[0] == queue and len(pairs) < most):
                found.update(reads.fair_keys(db, level, start, most - len(pairs)))
            found = {key for key in found if key.startswith(start) or start == _LOWEST}
            pairs += [(key, queue) for key in sorted(found) if given_key(key)]
        return pairs[:most]

    def rows(pairs: list[tuple[str, str]]) -> list[TenantRow]:
        return _tenant_rows(pairs, running)

    return _page(walk, rows, lambda pair: pair[0], (text,), skip, size)


def limit_rows(keys: list[str]) -> list[LimitRow]:
    """Describe these keys, in a fixed number of queries."""
    if not keys:
        return []
    db, most = database(), COUNTED // len(keys)
    usages = {key: usage.Usage(key) for key in keys} | usage.load(db, "key {in_texts}", keys)
    now, traces = usage.measure(db, usages, ()), reads.traces(db, keys, most)
    held = reads.held_items(db, keys, most) | reads.held_runs(db, keys, most)
    rows, item_ids, run_ids = {}, dict[str, set[Any]](), dict[str, set[Any]]()
    for key in keys:
        used, trace, waiting = usages[key], traces[key], held.get(key, Waiting())
        of_runs, tripped = key.startswith(RUNS_PREFIX), used.open_until and used.failures_in_a_row
        rows[key] = LimitRow(
            *(handle_of(key), waiting, _waited(waiting, now)),
            running=trace.runs if of_runs else used.running,
            of_runs=of_runs,
            ordered=bool(trace.first_in_order),
            first=trace.first_in_order,
            starts=trace.starts,
            starts_capped=trace.starts == most,
            failures=used.failures_in_a_row,
            tripped=bool(tripped),
            open_until=_if_ahead(tripped and used.open_until, now),
            held_until=_if_ahead(used.held_until, now),
        )
        if of_runs:
            run_ids[key] = {waiting.first, trace.run_id} - {None}
        else:
            item_ids[key] = {waiting.first, trace.admitted, trace.first_in_order} - {None}
    if unknown := {key for key, ids in item_ids.items() if not ids}:
        for item_id, limits_json in reads.lately_failed(db):
            for key in unknown.intersection(each.key for each in terms_of(limits_json)):
                item_ids[key] = {item_id}
    _read_items(rows, item_ids)
    _read_runs(rows, run_ids)
    return list(rows.values())


def _read_items(rows: dict[str, LimitRow], item_ids: dict[str, set[int]]) -> None:
    """Take each key's terms from its items, and mask it with their secrets.

    A key that was made of an input which is no longer stored stays masked whole.
    """
    every = set[int]().union(*item_ids.values())
    limits = dict(WorkItem.objects.filter(id__in=every).values_list("id", "limits_json"))
    secrets = secrets_of_items(every, briefly=True)
    fixed = {
        limit.key: limit.terms_for(None)
        for spec in registry.specs.values()
        for limit in spec.limits
        if isinstance(limit.key, str)
    }
    for key, ids in item_ids.items():
        row, stored = rows[key], [pk for pk in ids if pk in limits]
        found = [each for pk in stored for each in terms_of(limits[pk]) if each.key == key]
        row.terms = _merged(found) or fixed.get(key, row.terms)
        if stored or key in fixed:
            row.shown = Secrets(others=[secrets[pk] for pk in stored]).text(key)


def _read_runs(rows: dict[str, LimitRow], run_ids: dict[str, set[int]]) -> None:
    every = set[int]().union(*run_ids.values())
    limits = dict(WorkflowRun.objects.filter(id__in=every).values_list("id", "limits_json"))
    secrets = secrets_of_runs(every)
    for key, ids in run_ids.items():
        row, stored = rows[key], [pk for pk in ids if pk in limits]
        for terms in (each for pk in stored for each in run_terms_of(limits[pk])):
            if terms.key == key:
                row.terms, row.ordered = Terms(key, terms.concurrency), terms.ordered
                row.shown = Secrets(others=[secrets[pk] for pk in stored]).text(key)


def _merged(terms: list[Terms]) -> Terms | None:
    """Several limits may share a key, each with a part of its terms."""
    parts = [next(filter(None, values), 0) for values in zip(*terms, strict=True)]
    return Terms._make(parts) if terms else None


def _tenant_rows(
    pairs: list[tuple[str, str]], running: dict[tuple[str, str], tuple[int, int]]
) -> list[TenantRow]:
    if not pairs:
        return []
    db = database()
    ready = defaultdict(Waiting, reads.ready_by_fair_key(db, pairs, COUNTED // len(pairs)))
    item_ids = {pair: ready[pair].first or running.get(pair, (0, 0))[1] for pair in pairs}
    secrets, now = secrets_of_items(list(item_ids.values()), briefly=True), db.now()
    return [
        TenantRow(
            *(handle_of(repr(pair)), ready[pair], _waited(ready[pair], now)),
            running=running.get(pair, (0, 0))[0],
            shown=secrets[item_id].text(given_key(pair[0])),
            queue=pair[1],
            set_aside=pair[0].startswith(ASIDE),
        )
        for pair, item_id in item_ids.items()
        # Its work may have started since the keys were read.
        if item_id in secrets
    ]


def _page(
    walk: Callable[[str, int], list[Any]],
    describe: Callable[[list[Any]], Iterable[Any]],
    key_of: Callable[[Any], str],
    beginnings: tuple[str, ...],
    skip: int,
    size: int,
) -> KeyPage[Any]:
    """`beginnings` has the text that is searched for, and then what else a match may start with."""
    text = beginnings[0].casefold()
    found = list(dict.fromkeys(walk(_LOWEST, (REACH if text else min(REACH, skip + size)) + 1)))
    bounded, found = len(found) > REACH, found[:REACH]
    if text:
        found = [each for each in found if text in key_of(each).casefold()]
        for start in beginnings if bounded else ():
            found += [each for each in walk(start, size) if key_of(each).startswith(start)]
        found = list(dict.fromkeys(found))
    # A match that is masked would tell what the mask hides.
    rows = [row for row in describe(found[skip : skip + size]) if text in row.shown.casefold()]
    return KeyPage(rows, skip + size if len(found) > skip + size else None, bounded)


def _waited(waiting: Waiting, now: float) -> float | None:
    return now - waiting.since if waiting.since and waiting.since <= now else None


def _if_ahead(time: float | None, now: float) -> datetime | None:
    return datetime.fromtimestamp(time, UTC) if time and time > now else None
