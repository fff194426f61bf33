"""The workflows. Each job marks the ledger with a number of its own."""

from collections.abc import Iterator
from typing import Any

from benchmarks.ledger import mark
from benchmarks.systems.system import CHAIN_LENGTH
from fractor_django import Context, Workflow, job

from .workers.plain import NoOp, Step


def _chain(name: str, length: int) -> Any:
    """A workflow of that many steps from the argument `first`. The final one is named `last`."""
    step = job(Step, input=lambda ctx: ctx.arguments.first)
    body: dict[str, Any] = {"__module__": __name__, "__annotations__": {"first": int}}
    for number in range(1, length):
        body[f"step_{number}"] = step
        step = job(Step, needs=step)
    return type(name, (Workflow,), {**body, "last": step})


Chain = _chain("Chain", CHAIN_LENGTH)
ThreeJobs = _chain("ThreeJobs", 3)


class FanOut(Workflow):
    """A map, and a join that reads every result."""

    first: int
    stop: int

    spread = job(NoOp, each=lambda ctx: range(ctx.arguments.first, ctx.arguments.stop))

    @job(needs=spread)
    def join(self, ctx: Context) -> int:
        mark(self.stop)
        return sum(ctx.output["spread"])


class Stream(Workflow):
    """Three element-wise stages behind a job that yields."""

    first: int
    count: int

    @job
    def source(self, ctx: Context) -> Iterator[int]:
        mark(self.first)
        yield from range(self.first + 1, self.first + 1 + 3 * self.count, 3)

    one = job(Step, each=source)
    two = job(Step, each=one)
    three = job(Step, each=two)
