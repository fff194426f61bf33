"""No-ops in batches, and the same one by one."""

from benchmarks.ledger import mark
from fractor_django import Context, Workflow, job

from .plain import NoOp

BATCH = 1000


class UnbatchedMap(Workflow):
    """A no-op for each number."""

    first: int
    stop: int

    @job(each=lambda ctx: range(ctx.arguments.first, ctx.arguments.stop))
    def spread(self, ctx: Context[int]) -> int:
        return mark(ctx.each_value)


class BatchedMap(Workflow):
    """The same in batches."""

    first: int
    stop: int

    @job(each=lambda ctx: range(ctx.arguments.first, ctx.arguments.stop), batch=BATCH)
    def spread(self, ctx: Context[int]) -> int:
        return mark(ctx.each_value)


class Batched(NoOp):
    """Items that are enqueued apart, and run together."""

    batch = 100
