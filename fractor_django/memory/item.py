"""One piece of work on its way through the supervisor."""

from typing import Any

from fractor_django.core.result import WorkResult
from fractor_django.core.work import Work
from fractor_django.pool.task import Task

UNPACKED: Any = object()


class Item(Task):
    """`number` is its place in the input, and `ready_at` when it began to wait."""

    __slots__ = ("duration", "ended", "number", "outcome", "payload", "ready_at", "result", "work")

    kind = None
    failures = 0
    crashes = 0
    #: Whether it came from the supervisor's `WorkQueue`.
    queued = False
    result: WorkResult[Any]

    def __init__(
        self, work: Work[Any], number: int, ready_at: float, payload: Any = UNPACKED
    ) -> None:
        self.payload = payload
        self.work = work
        self.number = number
        self.ready_at = ready_at
