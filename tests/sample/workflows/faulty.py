"""Workflows whose elements fail, and those that run other workflows."""

import os
import time

from fractor_django import Context, Limit, Retry, Tolerate, Worker, Workflow, WorkResult, job
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers.basic import Double, Echo, Post, Raise
from tests.sample.workflows.graphs import Branches, Deaf, fail_until_fixed

ONCE = Retry(attempts=1, crashes=0)


class MaybeRaise(Raise):
    retry = ONCE

    def process(self, work):
        return work.input if work.input == "fine" else super().process(work)


def _kinds(ctx):
    return ctx.arguments.kinds


class Tolerances(Workflow):
    kinds: list[str]

    none = job(MaybeRaise, each=_kinds)
    expected = job(MaybeRaise, each=_kinds, tolerate=True)
    one = job(MaybeRaise, each=_kinds, tolerate=Tolerate(count=1))
    half = job(MaybeRaise, each=_kinds, tolerate=Tolerate(ratio=0.5))
    chosen = job(MaybeRaise, each=_kinds, tolerate=Tolerate(on=[KeyError, "network"]))

    @job(needs=expected)
    def report(self, ctx):
        failures = ctx.failures["expected"]
        assert len(failures) == len(ctx.failures.all())
        return [[failure.work.input, failure.error_category] for failure in failures]


class Crashing(Workflow):
    crash = job(MaybeRaise, each=lambda ctx: ["segfault"], tolerate=True)


class Parsing(Workflow):
    topic: str
    texts: list[str]

    @job(each=lambda ctx: ctx.arguments.texts, tolerate=True)
    def parse(self, ctx: Context[str]) -> int:
        trace.note(self.topic, ctx.each_value)
        return int(ctx.each_value)

    double = job(Double, each=parse)

    @job(needs=double)
    def total(self, ctx) -> int:
        return sum(ctx.output["double"])

    publish = job(Echo, needs=total)


class StandIn(Worker):
    def process(self, work):
        if work.input == "bug":
            raise ValueError("so does the fallback")
        return f"stood in for {work.input}"


class FallingBack(Workflow):
    kinds: list[str]

    call = job(MaybeRaise, each=_kinds, retry=Retry(attempts=2, delay=0), fallback=StandIn)


class Posting(Workflow):
    account: str

    post = job(
        Post, each=lambda ctx: [[ctx.arguments.account, n] for n in (1, -1, 2, -2)], tolerate=True
    )

    @job(atomic=True, retry=Retry(attempts=3, delay=0))
    def flaky(self, ctx) -> int:
        Entry.objects.create(account=self.account, number=100 + ctx.attempt)
        return WorkResult(error="not yet") if ctx.attempt < 3 else 3


class Adding(Workflow):
    number: int

    @job
    def add(self, ctx) -> int:
        if self.number < 0:
            raise ValueError("negative")
        return self.number + 1


class Family(Workflow):
    number: int

    given = job(Adding, input=lambda ctx: Adding(number=10))
    shared = job(Adding)

    @job
    def make(self, ctx) -> Adding:
        return Adding(number=20)

    made = job(Adding, needs=make)
    listed = job(Adding, each=lambda ctx: [Adding(number=n) for n in (1, -1, 2)], tolerate=True)

    @job(each=listed)
    def unwrapped(self, ctx) -> int:
        return ctx.each_value["add"]

    @job(needs=[given, shared, made])
    def collect(self, ctx) -> list[int]:
        return [ctx.output[name][Adding.add] for name in ("given", "shared", "made")]


class Napping(Workflow):
    topic: str

    @job
    def nap(self, ctx) -> None:
        with trace.span(self.topic):
            time.sleep(0.03)


class Crowd(Workflow):
    """Each has more children waiting than there are slots."""

    topic: str

    every = job(Adding, each=lambda ctx: range(20), input=lambda ctx: Adding(number=ctx.each_value))
    few = job(Napping, each=lambda ctx: [Napping(topic=ctx.arguments.topic)] * 8, concurrency=2)


class Mother(Workflow):
    topic: str

    @job
    def before(self, ctx) -> None:
        trace.note(self.topic, "before")

    child = job(Branches, needs=before)

    @job(needs=child)
    def mother_ends(self, ctx) -> None:
        trace.note(self.topic, "mother")


class Grandmother(Workflow):
    topic: str

    child = job(Mother)


class DeafParent(Workflow):
    topic: str

    child = job(Deaf)


class Bounded(Workflow):
    topic: str
    size: int
    seconds: float

    @job(each=lambda ctx: range(ctx.arguments.size), concurrency=3)
    def element(self, ctx) -> None:
        with trace.span(self.topic):
            time.sleep(self.seconds)


class SingleFile(Workflow):
    """Its elements are quick, but for one that waits at the topic's gate."""

    topic: str

    @job(each=lambda ctx: range(600), concurrency=1, fair_by=lambda number: "all")
    def element(self, ctx) -> None:
        if ctx.each_value == 200:
            trace.note(self.topic)
            trace.pass_gate(self.topic)


class SharesALimit(Workflow):
    """Its first key is also that of `OneAtATime`."""

    topic: str

    @job(
        each=lambda ctx: [ctx.arguments.topic] * 6,
        limit=[Limit(lambda topic: topic, concurrency=1), Limit("wide", concurrency=100)],
    )
    def element(self, ctx) -> None:
        with trace.span(self.topic):
            time.sleep(0.01)


class Stampede(Workflow):
    """Some elements fail once and some kill their process once. Two branches end beside them."""

    topic: str

    @job(each=lambda ctx: range(500), retry=Retry(delay=0.01))
    def element(self, ctx) -> int:
        if ctx.attempt == 1 and ctx.each_value % 10 == 9:
            raise ConnectionError("once")
        if ctx.each_value in (250, 497) and not trace.is_open(f"{self.topic}{ctx.each_value}"):
            trace.open_gate(f"{self.topic}{ctx.each_value}")
            os.kill(os.getpid(), 9)
        if ctx.each_value == 499:
            trace.open_gate(self.topic)
        return ctx.each_value

    def _beside(self, ctx) -> None:
        trace.pass_gate(self.topic)

    left = job(_beside)
    right = job(_beside)

    @job(needs=[element, left, right])
    def join(self, ctx) -> list[int]:
        trace.note(self.topic, "join")
        return list(ctx.output["element"])


class Capped(Workflow):
    topic: str

    class Meta:
        dead_letter_max_size = 2

    @job(each=lambda ctx: range(5), parallel=False)
    def element(self, ctx) -> None:
        fail_until_fixed(self.topic, ctx.each_value)
