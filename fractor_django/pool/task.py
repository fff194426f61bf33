"""What a supervisor gives the pool, and what it gets back."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from fractor_django.core.attempt import raised
from fractor_django.core.exceptions import JobTimeout, ProcessCrashed
from fractor_django.core.result import WorkResult


class Task:
    """One item in the pool.

    `payload` and `outcome` cross the pipe, so they hold only what `marshal` takes. Tasks of one
    `kind` take about as long as each other. `tag` is the supervisor's own.
    """

    timeout: float | None = None
    # No other task shares its process, so that a crash there is its own.
    alone = False
    # It is sent on its own, and only to an idle slot.
    unchunked = False
    # Set by the pool where it had started, and was stopped through no fault of its own.
    interrupted = False
    # It starts only while fewer than `lanes` other slots work on its `group`.
    group: Hashable = None
    lanes = 0

    # Set by the pool: the handler's answer or a `Lost`, and when that came (`time.monotonic`).
    outcome: Any
    duration: float
    ended: float

    def __init__(self, payload: Any, kind: Hashable = None, tag: Any = None) -> None:
        self.payload = payload
        self.kind = kind
        self.tag = tag


@dataclass(frozen=True)
class Lost:
    """The outcome of a task whose process ended under it. No `error` means that it was stopped."""

    error: JobTimeout | ProcessCrashed | None = None

    @property
    def crashed(self) -> bool:
        return isinstance(self.error, ProcessCrashed)

    def as_result(self) -> WorkResult[Any]:
        assert self.error is not None
        result = raised(self.error)
        result.error_code = "crashed" if self.crashed else "timeout"
        return result
