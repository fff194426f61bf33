"""The task that a supervisor gives the pool, and the outcome of one that is lost."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from fractor_django.core.attempts.runner import raised
from fractor_django.core.exceptions import JobTimeout, ProcessCrashed
from fractor_django.core.result import WorkResult


# `gc=False`, as the collector would scan every task in flight, and none is part of a cycle.
class Task(msgspec.Struct, kw_only=True, eq=False, gc=False):
    """One item in the pool.

    `payload` and `outcome` cross the pipe, so they hold only values of built-in types. Tasks of one
    `pace_key` take about as long as each other.
    """

    payload: Any
    pace_key: Hashable = None
    timeout: float | None = None
    # Whether the task needs a process to itself, so that a crash there can be blamed on it.
    alone: bool = False
    # Whether the task is sent in a chunk of its own, and only to an idle slot.
    unchunked: bool = False
    # The tasks that are sent in this one's chunk, which `unchunked` must keep for them.
    followers: Sequence["Task"] = ()
    # Whether the task belongs to such a chunk. It is never sent again, and finishes as `Lost()`.
    sent_once: bool = False
    # Set by the pool if the task had started, and was stopped through no fault of its own.
    interrupted: bool = False
    # The task starts only while fewer than `max_slots` other slots work on its `group`.
    group: Hashable = None
    max_slots: int = 0

    # Set by the pool: the handler's answer or a `Lost`, and when that came (`time.monotonic`).
    outcome: Any = None
    duration: float = 0.0
    ended: float = 0.0


@dataclass(frozen=True)
class Lost:
    """The outcome of a task whose process ended. It has no `error` if the supervisor stopped it."""

    error: JobTimeout | ProcessCrashed | None = None
    started: bool = True

    @property
    def crashed(self) -> bool:
        return isinstance(self.error, ProcessCrashed)

    def as_result(self) -> WorkResult[Any]:
        assert self.error is not None
        return raised(self.error)
