"""Workflows whose jobs read what a replay, a discard or a neighbour could change."""

from fractor_django import Context, Limit, Workflow, job
from tests.sample import trace
from tests.sample.workflows.graphs import fail_until_fixed


class Tallying(Workflow):
    """Only whole numbers parse, and "late" once the topic's gate is open."""

    topic: str
    texts: list[str]

    @job(each=lambda ctx: ctx.arguments.texts, tolerate=True)
    def parse(self, ctx: Context[str]) -> int:
        return 9 if ctx.each_value == "late" and trace.is_open(self.topic) else int(ctx.each_value)

    @job(each=parse)
    def load(self, ctx) -> int:
        return ctx.each_value

    @job(needs=load)
    def between(self, ctx) -> None:
        pass

    @job(needs=between)
    def report(self, ctx) -> list[int]:
        fail_until_fixed(self.topic, "report")
        return [len(ctx.output["load"]), len(ctx.failures.all())]


class Tallies(Workflow):
    topic: str
    texts: list[str]

    children = job(
        Tallying, each=lambda ctx: [Tallying(topic=ctx.arguments.topic, texts=ctx.arguments.texts)]
    )

    @job(each=children)
    def loaded(self, ctx) -> int:
        return len(ctx.each_value["load"])

    @job(needs=loaded)
    def total(self, ctx) -> int:
        return sum(ctx.output["loaded"])


class Popping(Workflow):
    numbers: list[int] = []

    @job
    def source(self, ctx) -> list[int]:
        return self.numbers

    @job(needs=source, each=lambda ctx: range(5))
    def pop(self, ctx) -> list[int]:
        self.numbers.pop()
        ctx.output["source"].pop()
        return [len(self.numbers), len(ctx.output["source"])]


class Spreading(Workflow):
    numbers: list[int]
    factor: int = 2

    @job(each=lambda ctx: ctx.arguments.numbers)
    def scale(self, ctx: Context[int]) -> int:
        return ctx.each_value * self.factor


class Summing(Workflow):
    numbers: list[int]

    @job(each=lambda ctx: range(3), tolerate=True)
    def add(self, ctx) -> int:
        return sum(self.numbers)


class Sharing(Workflow):
    """Its stages wait for their whole source, and read it."""

    texts: list[str]

    @job(each=lambda ctx: ctx.arguments.texts, tolerate=True)
    def parse(self, ctx: Context[str]) -> int:
        return int(ctx.each_value)

    @job(each=parse, parallel=False)
    def share(self, ctx) -> float:
        if ctx.each_value < 0:
            raise ValueError("negative")
        return ctx.each_value / sum(ctx.output["parse"])

    @job(each=parse, when=lambda ctx: sum(ctx.output["parse"]) < 5)
    def small(self, ctx) -> int:
        return ctx.each_value


class Shares(Workflow):
    children = job(Sharing, each=lambda ctx: [Sharing(texts=["3", "x"])], tolerate=True)

    @job(needs=children)
    def count(self, ctx) -> int:
        return len(ctx.output["children"])


class Rationed(Workflow):
    @job(limit=Limit("rationed", rate="1/h"))
    def only(self, ctx) -> None:
        pass
