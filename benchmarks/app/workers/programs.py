"""The job of many recorded steps."""

from functools import partial

from benchmarks.ledger import mark
from benchmarks.systems.system import run_steps
from fractor_django import current_context, worker


@worker
def program(first: int, stop: int) -> float:
    """Has a step for each number, and gives the seconds that they took."""
    return run_steps(partial(current_context().step, "mark", mark), first, stop)
