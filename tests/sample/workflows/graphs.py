"""Workflows that show how jobs depend on each other, and what they can read."""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from itertools import product

from fractor_django import Context, Priority, Retry, Worker, Workflow, current_context, job
from tests.sample import trace
from tests.sample.models import Entry
from tests.sample.workers.basic import Cooperative, Count, Double, Echo, Gated


def fail_until_fixed(topic, name):
    trace.note(topic, name)
    if not trace.is_open(topic):
        raise KeyError(f"{name} is broken")


class Diamond(Workflow):
    """`left` and `right` each wait until the other has started."""

    topic: str
    number: int = 1

    @job
    def top(self, ctx) -> int:
        return self.number

    @job(needs=top)
    def left(self, ctx) -> int:
        trace.open_gate(f"{self.topic}-left")
        trace.pass_gate(f"{self.topic}-right")
        return ctx.output[Diamond.top] + 1

    @job(needs="top")
    def right(self, ctx) -> int:
        trace.open_gate(f"{self.topic}-right")
        trace.pass_gate(f"{self.topic}-left")
        return ctx.output["top"] * 10

    @job(needs=[left, "right"])
    def bottom(self, ctx) -> list[int]:
        return [ctx.output[name] for name in ("top", "left", "right")]


class NumberOf(Worker):
    def process(self, work):
        return work.input.number


class Total(Worker[list[int], int]):
    def process(self, work):
        assert type(work.input) is list
        return sum(work.input)


class Inputs(Workflow):
    number: int

    from_arguments = job(NumberOf)
    from_need = job(Double, needs=from_arguments)
    from_lambda = job(Double, needs=from_need, input=lambda ctx: ctx.output["from_need"] + 1)
    from_element = job(Double, each=lambda ctx: [1, 2])
    from_map = job(Total, needs=from_element)
    from_two = job(NumberOf, needs=[from_need, from_map])
    over_element = job(Double, each=from_element, input=lambda ctx: ctx.each_value + ctx.each_index)


@dataclass(frozen=True)
class Payment:
    day: date
    amount: Decimal


class Typed(Workflow):
    day: date
    entry: Entry | None = None

    @job
    def payments(self, ctx) -> list[Payment]:
        assert ctx.arguments is self and ctx is current_context()
        return [Payment(self.day, Decimal("1.10") * self.entry.number)]

    @job(each=payments)
    def by_source(self, ctx) -> Decimal:
        return ctx.each_value.amount

    @job(each=lambda ctx: [ctx.arguments.day])
    def by_context(self, ctx: Context[date]) -> int:
        return ctx.each_value.year


class Squares(Workflow):
    topic: str
    size: int

    def _numbers(ctx):
        trace.note(ctx.arguments.topic, os.getpid())
        return (number for number in range(ctx.arguments.size))

    @job(each=_numbers)
    def square(self, ctx: Context[int]) -> int:
        assert ctx.each_index == ctx.each_value
        return ctx.each_value**2

    @job(needs=square)
    def join(self, ctx) -> list[int]:
        trace.note(self.topic, "join")
        return [len(ctx.output["square"]), sum(ctx.output["square"])]


class Matrix(Workflow):
    @job(each=lambda ctx: (p for p in product("ab", [1, 2]) if p != ("b", 1)))
    def cell(self, ctx: Context[tuple[str, int]]) -> str:
        letter, count = ctx.each_value
        return letter * count


class Streaming(Workflow):
    """The first element of `slow` ends only when the gate opens."""

    topic: str

    @job(each=lambda ctx: [0, 1, 2])
    def slow(self, ctx: Context[int]) -> int:
        if ctx.each_value == 0:
            trace.pass_gate(self.topic)
        return ctx.each_value + 1

    counted = job(Count, each=slow)

    @job(each=counted)
    def last(self, ctx) -> int:
        trace.note(self.topic, ctx.each_value)
        return ctx.each_value


class Ordered(Workflow):
    """The second element fails once, and the third for good."""

    topic: str
    parallel: bool = False

    def _step(self, ctx):
        with trace.span(self.topic, ctx.each_value):
            time.sleep(0.02)
            if ctx.each_value == 1 and ctx.attempt == 1:
                raise ConnectionError("once")
            if ctx.each_value == 2:
                raise ValueError("for good")

    step = job(
        _step,
        each=lambda ctx: range(5),
        parallel=lambda ctx: ctx.arguments.parallel,
        retry=Retry(delay=0.1),
        tolerate=True,
    )


class OrderedStream(Workflow):
    topic: str

    @job(each=lambda ctx: [3, 2, 1])
    def source(self, ctx) -> int:
        time.sleep(ctx.each_value * 0.01)
        if ctx.each_value == 2:
            fail_until_fixed(f"{self.topic}-source", "source")
        return ctx.each_value

    @job(each=source, parallel=False)
    def step(self, ctx) -> None:
        with trace.span(self.topic, ctx.each_value):
            time.sleep(0.01)


class Conditional(Workflow):
    topic: str
    wanted: bool

    def _is_wanted(ctx):
        trace.note(ctx.arguments.topic, "asked")
        return ctx.arguments.wanted

    single = job(Echo, input=lambda ctx: "single", when=lambda ctx: ctx.arguments.wanted)
    many = job(Double, each=lambda ctx: [1, 2, 3], when=_is_wanted)
    always = job(Echo, input=lambda ctx: "always")
    follower = job(Double, each=many)
    after_both = job(Echo, needs=[single, many], input=lambda ctx: "after")
    mixed = job(Echo, needs=[single, always], input=lambda ctx: ctx.output["single"])

    @job(needs=[single, many], run_if_skipped=True)
    def regardless(self, ctx):
        return [ctx.output["single"], list(ctx.output["many"])]


class Handover(Workflow):
    """Passes a text on, unless that is empty."""

    text: str

    first = job(Echo, input=lambda ctx: ctx.arguments.text, when=lambda ctx: ctx.arguments.text)

    @job(needs=first, run_if_skipped=True)
    def second(self, ctx) -> list[str | None]:
        return [self.text, ctx.output["first"], ctx.idempotency_key]


class Branches(Workflow):
    topic: str

    @job
    def first(self, ctx) -> int:
        trace.note(self.topic, "first")
        return len(trace.notes(self.topic))

    @job(needs=first)
    def broken(self, ctx) -> None:
        fail_until_fixed(self.topic, "broken")

    @job(needs=broken)
    def after(self, ctx) -> None:
        trace.note(self.topic, "after")

    @job(needs=first)
    def beside(self, ctx) -> None:
        time.sleep(0.05)

    @job(needs=beside)
    def further(self, ctx) -> str:
        trace.note(self.topic, "further")
        return "went on"


class Misuse(Workflow):
    first = job(Echo, input=lambda ctx: 1)
    not_needed = job(Echo, input=lambda ctx: ctx.output["first"])
    not_known = job(Echo, input=lambda ctx: ctx.output["frist"])
    no_iterable = job(Echo, each=lambda ctx: 5)

    @job
    def value_outside(self, ctx):
        return ctx.each_value

    @job
    def index_outside(self, ctx):
        return ctx.each_index

    @job(each=lambda ctx: [1], tolerate=True)
    def unstorable(self, ctx):
        return {"when": [date(2024, 1, 1)]}

    @job(each=lambda ctx: [1], tolerate=True)
    def unstorable_yield(self, ctx):
        yield float("nan")

    @job(each=lambda ctx: [0, 1])
    def streams(self, ctx):
        if ctx.each_value:
            raise KeyError("never finishes")

    @job(each=streams)
    def too_early(self, ctx):
        return len(ctx.output["streams"])


class FragileLambdas(Workflow):
    """`each=` reads the ledger, and fails after 2,500 elements until it is fixed."""

    topic: str

    def _numbers(ctx):
        yield from Entry.objects.filter(account=ctx.arguments.topic).values_list(
            "number", flat=True
        )
        if not trace.is_open(ctx.arguments.topic):
            yield from range(2500)
            raise ValueError("half way")

    def _input(ctx):
        return int("1" if trace.is_open(ctx.arguments.topic) else "one")

    listed = job(Double, each=_numbers, tolerate=True)
    converted = job(Double, each=lambda ctx: [0], input=_input, tolerate=True)
    asked = job(Double, input=lambda ctx: 5, when=_input)


class Asynchronous(Workflow):
    @job
    async def numbers(self, ctx) -> Iterator[int]:
        for number in range(3):
            await asyncio.sleep(0)
            yield number

    @job(each=numbers)
    async def doubled(self, ctx) -> int:
        ctx.progress(1, 1)
        return ctx.each_value * 2

    @job(needs=doubled)
    async def total(self, ctx) -> int:
        return sum(ctx.output["doubled"])


class Hooked(Workflow):
    """`mode` is "succeed", "flaky", "fail" or "hang"."""

    topic: str
    mode: str

    @job(retry=Retry(attempts=2, delay=0))
    def only(self, ctx) -> int:
        while self.mode == "hang" and not ctx.cancelled:
            time.sleep(0.005)
        if self.mode == "fail" or (self.mode == "flaky" and ctx.attempt == 1):
            raise ConnectionError("down")
        return 7

    @contextmanager
    def around_job(self, ctx):
        trace.note(self.topic, f"enter {ctx.attempt}")
        try:
            yield
        finally:
            trace.note(self.topic, "exit")

    def on_error(self, ctx, result):
        trace.note(self.topic, f"error {result.error_category}")
        raise RuntimeError("A hook's own error changes nothing.")

    def on_success(self, run):
        fail_until_fixed(self.topic, f"success {run.output['only']}")

    def on_failure(self, run):
        trace.note(self.topic, f"failure {run.state}")

    def on_cancel(self, run):
        trace.note(self.topic, f"cancel {run.state}")


class Attributes(Worker):
    queue = "worker-queue"
    priority = Priority.LOW
    retry = Retry(attempts=2, delay=0)
    timeout = 60

    def process(self, work):
        time.sleep(work.input)
        raise ConnectionError(f"{work.priority.name} {current_context().run_id}")


class Placed(Workflow):
    class Meta:
        name = "placed"
        queue = "flow-queue"
        priority = Priority.HIGH

    plain = job(Echo, input=lambda ctx: 0)
    inherits = job(Attributes, input=lambda ctx: 0)
    overrides = job(
        Attributes,
        input=lambda ctx: 0,
        queue="job-queue",
        priority=Priority.CRITICAL,
        retry=Retry(attempts=3, delay=0),
    )


class TimedElements(Workflow):
    """Together the quick elements take longer than the timeout."""

    @job(
        each=lambda ctx: [0.3, 0.3, 0.3, 600], parallel=False, timeout=0.8, retry=Retry(attempts=1)
    )
    def nap(self, ctx) -> None:
        time.sleep(ctx.each_value)


class Stoppable(Workflow):
    topic: str

    listens = job(Cooperative, input=lambda ctx: ctx.arguments.topic)
    waits = job(Echo, each=lambda ctx: range(2500), queue="stoppable-paused")
    later = job(Echo, needs=listens)


class Deaf(Workflow):
    topic: str

    stuck = job(Gated, input=lambda ctx: ctx.arguments.topic)


class Million(Workflow):
    size: int

    elements = job(Double, each=lambda ctx: range(ctx.arguments.size))

    @job(needs=elements)
    def join(self, ctx) -> int:
        return sum(ctx.output["elements"])
