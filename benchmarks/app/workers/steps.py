"""Jobs that sleep or wait for an event."""

import time
from datetime import timedelta
from typing import Any

from benchmarks.ledger import mark
from benchmarks.systems.system import run_steps
from benchmarks.trial import current
from fractor_django import Work, Worker, current_context
from fractor_django.store.backends.database import Database


class Waiter(Worker[None, float]):
    """Marks the number that it is sent, and gives the time at which it had it."""

    def process(self, work: Work[None]) -> float:
        number = current_context().wait_for("go", int)
        resumed = time.monotonic()
        mark(number)
        return resumed


class Sleeper(Worker[None, None]):
    """Outsleeps the trial."""

    def process(self, work: Work[None]) -> None:
        current_context().sleep(timedelta(days=1))


class Resumer(Worker[tuple[int, int], tuple[float, int]]):
    """Waits after its steps. Gives the time at which it went on, and that pass's statements."""

    def process(self, work: Work[tuple[int, int]]) -> tuple[float, int]:
        ctx, before = current_context(), _statements
        run_steps(lambda number: ctx.step("mark", mark, number), *work.input)
        ctx.wait_for("go", int)
        return time.monotonic(), _statements - before


_statements = 0
_run = Database._run


def _counted_run(self: Database, *arguments: Any, **options: Any) -> Any:
    global _statements
    _statements += 1
    return _run(self, *arguments, **options)


# The store's statements do not pass through Django's `execute_wrapper`.
if current().load == "steps.resume":
    Database._run = _counted_run  # type: ignore[method-assign]
