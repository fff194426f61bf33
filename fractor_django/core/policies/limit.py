"""Limits that everything with the same key shares, over all hosts."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from fractor_django.core.errors.classification import RETRIABLE, classify
from fractor_django.core.exceptions import PayloadError, RetryLater
from fractor_django.core.options import (
    Duration,
    check_count,
    check_optional_count,
    checked_name,
    seconds,
)

from .key_text import UnusableKey, key_text, warn_of_none

_RATE = re.compile(r"([1-9]\d*)\s*/\s*([1-9]\d*)?\s*(s|sec|second|m|min|minute|h|hour|d|day)s?")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}

#: The fair key of a job's item until a child process has called the job's `fair_by`.
UNKEYED = ""
#: A noncharacter. The fair keys from here on are those of work that is set aside by its name.
ASIDE = "\U0010fffe"

#: What the keys of runs begin with, so that a run and its jobs can have limits with one key.
RUNS_PREFIX = "runs: "

FairBy = Callable[[Any], object]


@dataclass(frozen=True)
class Breaker:
    """A circuit breaker.

    After `failures` retriable errors in a row, work waits for `cooldown`, and one probe follows.
    """

    failures: int = 5
    cooldown: Duration = 60

    def __post_init__(self) -> None:
        check_count(self.failures, "failures")
        seconds(self.cooldown, "cooldown")


class Terms(NamedTuple):
    """A limit as it binds one item. Zero means that a part is absent."""

    key: str
    concurrency: int = 0
    starts: int = 0
    period: float = 0
    failures: int = 0
    cooldown: float = 0


class RunTerms(NamedTuple):
    """A limit of `Meta` as it binds one run."""

    key: str
    concurrency: int
    ordered: bool


def encode_terms(terms: Sequence[Terms] | Sequence[RunTerms]) -> str:
    return msgspec.json.encode(terms).decode()


def run_terms_of(limits_json: str | None) -> list[RunTerms]:
    return msgspec.json.decode(limits_json or "[]", type=list[RunTerms])


@lru_cache(maxsize=16_384)
def terms_of(limits_json: str | None) -> list[Terms]:
    return msgspec.json.decode(limits_json or "[]", type=list[Terms])


@dataclass(frozen=True)
class Limit:
    """A limit: at most `concurrency` at once and `rate` starts (`"100/m"`) for each key.

    `key` is text or a function of the input. With `ordered`, a key's work runs one at a time in
    the order of its enqueueing, and keeps its place until it has succeeded or is given up.
    """

    key: str | Callable[[Any], object]
    concurrency: int | None = None
    rate: str | None = None
    breaker: Breaker | None = None
    ordered: bool = False

    def __post_init__(self) -> None:
        if not callable(self.key):
            checked_name(self.key, "A limit's key")
        if not isinstance(self.ordered, bool):
            raise TypeError(f"ordered takes True or False, not {self.ordered!r}.")
        if (self.concurrency, self.rate, self.breaker, self.ordered) == (None, None, None, False):
            raise ValueError("A Limit needs concurrency=, rate= or breaker=, or ordered=True.")
        check_optional_count(self.concurrency, "concurrency")
        if self.ordered and self.concurrency not in (None, 1):
            raise ValueError("ordered=True runs one at a time. Leave concurrency= out.")
        if not isinstance(self.breaker, Breaker | None):
            raise TypeError(f"breaker must be a Breaker(...), not {self.breaker!r}.")
        self._starts_per_period()

    def terms_for(self, input: object, owner: str = "this work") -> Terms:
        """This limit as it binds the item of `owner` with that input."""
        key = key_for(self.key, input, "limit's key", owner) if callable(self.key) else self.key
        return self._terms_at(key or "")

    def _terms_at(self, key: str) -> Terms:
        breaker = self.breaker
        return Terms(
            key,
            self.concurrency or 0,
            *self._starts_per_period(),
            breaker.failures if breaker else 0,
            seconds(breaker.cooldown, "cooldown") if breaker else 0,
        )

    def _starts_per_period(self) -> tuple[int, float]:
        if self.rate is None:
            return 0, 0
        match = _RATE.fullmatch(str(self.rate))
        if not match:
            raise ValueError(f"rate must look like '20/s', '100/m' or '5/10s', not {self.rate!r}.")
        return int(match[1]), int(match[2] or 1) * _UNIT_SECONDS[match[3][0]]


Limits = Limit | Sequence[Limit]


def as_limits(limit: Limits | None) -> tuple[Limit, ...]:
    """Check a `limit` option, and return its limits."""
    limits = tuple(limit) if isinstance(limit, Iterable) else (limit,) if limit else ()
    if not all(isinstance(each, Limit) for each in limits):
        raise TypeError(f"limit must be a Limit(...) or a list of them, not {limit!r}.")
    if sum(each.ordered for each in limits) > 1:
        raise ValueError("Only one limit can be ordered, as work has one place in one order.")
    return limits


def as_run_limits(limit: Limits | None) -> tuple[Limit, ...]:
    """Check the `limit` of a workflow's `Meta`, and return its limits."""
    limits = as_limits(limit)
    if any(each.rate or each.breaker for each in limits):
        raise ValueError(
            "Meta.limit bounds whole runs, by concurrency= or ordered=True. "
            "Give a rate or a breaker to the job that it guards."
        )
    return limits


def checked_fair_by(fair_by: object) -> FairBy | None:
    if not (fair_by is None or callable(fair_by)):
        raise TypeError(
            f"fair_by takes a function of the input, not {fair_by!r}. "
            "For a key that the caller knows, pass fair_key= at enqueue."
        )
    return fair_by


def checked_key(key: object, what: str) -> str:
    if (text := checked_name(key, what)) >= ASIDE:
        raise ValueError(f"{what} cannot start with the noncharacter {text[0]!r}.")
    return text


def key_for(
    function: FairBy, input: object, option: str, owner: str, optional: bool = False
) -> str | None:
    """Call a key function of the user's. If the key is `optional`, `None` and "" mean no key."""
    try:
        key = function(input)
        text = "" if optional and key is None else key_text(key)
    except UnusableKey as error:
        raise PayloadError(f"The {option} of {owner} gave no usable key: {error}") from None
    except Exception as error:
        # A passing error keeps its class, so that a job's item is tried again.
        if isinstance(error, RetryLater) or classify(error)[0] in RETRIABLE:
            error.add_note(f"Raised by the {option} of {owner}.")
            raise
        raise PayloadError(f"The {option} of {owner} raised {error!r}.") from error
    if key is None and not optional:
        warn_of_none(option, owner)
    try:
        return None if optional and not text else checked_key(text, "its result")
    except ValueError as error:
        raise PayloadError(f"The {option} of {owner} gave no usable key: {error}") from None
