from dataclasses import dataclass

from fractor_django import Context, Workflow, job
from tests.sample.models import Entry
from tests.sample.workers.basic import Count


@dataclass
class Row:
    number: int


class Pipeline(Workflow):
    """Yields `sizes` rows from each source, rejects each seventh, and posts the rest."""

    account: str
    sizes: list[int]

    extract = job(Count, each=lambda ctx: ctx.arguments.sizes)

    @job(each=extract, tolerate=True)
    def check(self, ctx: Context[int]) -> Row:
        if ctx.each_value % 7 == 6:
            raise ValueError("a seventh")
        return Row(ctx.each_value)

    @job(each=check, concurrency=2, atomic=True)
    def post(self, ctx: Context[Row]) -> int:
        Entry.objects.create(account=self.account, number=ctx.each_value.number)
        return ctx.each_value.number

    @job(needs=post)
    def report(self, ctx) -> list[int]:
        return [len(ctx.output["post"]), sum(ctx.output["post"]), len(ctx.failures.all())]
