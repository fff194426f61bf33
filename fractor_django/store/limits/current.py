"""Works out what today's code makes of the keys that waiting work was stored with.

It calls none of the user's code. Keys that only a key function can give are left to a slot.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import inf
from typing import NamedTuple

import msgspec

from fractor_django.core.policies.limit import RUNS_PREFIX, Limit, Terms, run_terms_of, terms_of
from fractor_django.registry import registry
from fractor_django.store.backends.database import Database
from fractor_django.store.states.outcomes import Claim, Keyed
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import Kind

from .keys import counts_starts, encode_limits, own_key

# The specs whose limits a child has read otherwise, as the code on disk has changed since.
_outdated: set[JobSpec] = set()


class Restated(NamedTuple):
    """An item's new columns. With no `limits_json`, a slot finds any keys that it needs."""

    limits_json: str | None
    order_key: str | None


@dataclass
class Say:
    """Whose limits one supervisor may restate. Of those that have a name, the newest decides."""

    #: False for a supervisor that leaves all stored keys as they are.
    decides: bool = False
    #: The names to which a newer supervisor's code gives other limits.
    overruled: set[str] = field(default_factory=set)
    #: The workers of which it has claimed items whose ordered key a slot had yet to find.
    keying: set[str] = field(default_factory=set)
    _newer: list[int] = field(default_factory=list)

    def refresh(self, db: Database, supervisor_id: int) -> None:
        newer = "FROM fractor_supervisor WHERE only_run_id IS NULL AND id > ? ORDER BY id"
        if (ids := db.column(f"SELECT id {newer}", supervisor_id)) == self._newer:
            return
        own, latest = declared_limits(), dict[str, str | None]()
        for names, limits in db.rows(f"SELECT names_json, limits_json {newer}", supervisor_id):
            latest |= dict.fromkeys(msgspec.json.decode(names))
            latest |= msgspec.json.decode(limits or "{}")
        self.overruled = {name for name, text in latest.items() if text != own.get(name)}
        self._newer = ids

    def covers(self, name: str) -> bool:
        spec = registry.specs.get(name)
        return self.decides and not (spec is None or name in self.overruled or spec in _outdated)

    def restated(self, item: Claim) -> Restated | None:
        """`None` where the item is to stay as it is."""
        if not self.covers(item.name):
            return None
        return _restated(registry.specs[item.name], item.kind, item.limits_json, item.order_key)


def declared_limits() -> dict[str, str]:
    """By name: the limits of this code, in the form in which supervisors compare them."""
    return {
        name: repr([(each.ordered, *_bare(each)) for each in limits])
        for name, spec in registry.specs.items()
        if (limits := all_limits(spec))
    }


def all_limits(spec: JobSpec) -> tuple[Limit, ...]:
    return spec.limits + (for_kind(spec, Kind.FALLBACK).limits if spec.fallback else ())


def note_keyed(claim: Claim, keyed: Keyed) -> None:
    """A supervisor that disagreed with its children would have them find keys for ever."""
    spec = registry.specs.get(claim.name)
    if spec and _restated(spec, claim.kind, keyed.limits_json, keyed.order_key or claim.order_key):
        _outdated.add(spec)


@lru_cache(maxsize=16_384)
def _restated(
    spec: JobSpec, kind: str, limits_json: str | None, order_key: str | None
) -> Restated | None:
    limits, stored = for_kind(spec, kind).limits, terms_of(limits_json)
    if ordered := next((each for each in limits if each.ordered), None):
        order = _bare(ordered).key or order_key
    else:
        # A fallback keeps the place of the item that it stands in for.
        order = order_key if any(each.ordered for each in spec.limits) else None
    text = None
    if limits_json and (order or not ordered):
        text = _limits_json([each for each in limits if counts_starts(each)], stored, order)
    same = terms_of(text) == stored if text else limits_json is None
    return None if same and order == order_key else Restated(text if limits else None, order)


def _limits_json(limits: list[Limit], stored: list[Terms], order_key: str | None) -> str | None:
    """The limits under the keys of the `stored` terms, or `None` if those do not tell."""
    bare = list(map(_bare, limits))
    keys = [t.key or (order_key if x.ordered else None) for x, t in zip(limits, bare, strict=True)]
    if not all(keys):
        if not _are_aligned(bare, stored):
            return None
        keys = [key or own_key(was, stored) for key, was in zip(keys, stored, strict=True)]
    return encode_limits([t._replace(key=key or "") for t, key in zip(bare, keys, strict=True)])


def _are_aligned(bare: Sequence[Terms], stored: list[Terms]) -> bool:
    """Whether each limit seems to be the one that was stored in its position."""
    if len(bare) != len(stored):
        return False
    return all(
        now.key == own_key(was, stored)
        if now.key
        else len(bare) == 1 or list(map(bool, now[1:-1])) == list(map(bool, was[1:-1]))
        for now, was in zip(bare, stored, strict=True)
    )


def _bare(limit: Limit) -> Terms:
    """A limit's terms, with an empty key where a function gives that."""
    return limit._terms_at("" if callable(limit.key) else limit.key)


def longest_periods() -> dict[str, float]:
    """The longest period of a rate in this code, by fixed key. Key functions share the key ""."""
    periods: dict[str, float] = {}
    for spec in registry.specs.values():
        for terms in map(_bare, all_limits(spec)):
            periods[terms.key] = max(terms.period, periods.get(terms.key, 0))
    return periods


def most_runs(name: str, limits_json: str | None, key: str, stored: int) -> float:
    """How many runs of a workflow may have a key of its `Meta.limit` today."""
    if (definition := registry.workflows.get(registry.current_name(name))) is None:
        return stored
    fixed, of_functions = _run_limits(definition.limits)
    if key in fixed:
        return fixed[key]
    if not of_functions:
        return inf
    others = [terms for terms in run_terms_of(limits_json) if terms.key not in fixed]
    return of_functions[0] if len(of_functions) == len(others) == 1 else stored


def _run_limits(limits: Sequence[Limit]) -> tuple[dict[str, int], list[int]]:
    tightest_last = sorted(((x.concurrency or 1, _bare(x).key) for x in limits), reverse=True)
    fixed = {RUNS_PREFIX + key: most for most, key in tightest_last if key}
    return fixed, [most for most, key in tightest_last if not key]
