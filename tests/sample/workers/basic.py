import asyncio
import ctypes
import os
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from fractor_django import (
    Breaker,
    BusinessError,
    Limit,
    Retry,
    RetryLater,
    Work,
    Worker,
    WorkResult,
    current_context,
)
from tests.sample import trace
from tests.sample.models import Entry


class Echo(Worker):
    def process(self, work):
        return work.input


class Double(Worker[int, int]):
    def process(self, work: Work[int]) -> int:
        return work.input * 2


class Note(Worker):
    """Takes [topic, value]."""

    def process(self, work):
        trace.note(*work.input)


class Gated(Worker):
    """Notes its process, then waits for the topic's gate."""

    def process(self, work):
        trace.note(work.input, os.getpid())
        trace.pass_gate(work.input)
        return "passed"


@dataclass
class Invoice:
    due: date
    amount: Decimal
    entry: Entry | None = None


class Bill(Worker[Invoice, Invoice]):
    def process(self, work):
        invoice = work.input
        return Invoice(invoice.due, invoice.amount * invoice.entry.number, invoice.entry)


ERRORS = {
    "value": ValueError("bad value"),
    "business": BusinessError("no stock", code="stock", context={"sku": 7}),
    "bug": KeyError("oops"),
    "network": ConnectionError("refused"),
}


class Raise(Worker):
    def process(self, work):
        if work.input == "returned":
            return WorkResult(error="rejected", error_code="rule", error_context={"line": 3})
        if work.input == "lambda":
            return lambda: None
        if work.input == "segfault":
            ctypes.string_at(0)
        raise ERRORS[work.input]


class Flaky(Worker):
    """Takes [topic, how many attempts fail]."""

    retry = Retry(attempts=3, delay=0.01)

    def process(self, work):
        topic, failures = work.input
        trace.note(topic, current_context().attempt)
        if len(trace.notes(topic)) <= failures:
            raise ConnectionError("not yet")
        return "done"


class Patient(Worker):
    retry = Retry(attempts=1)

    def process(self, work):
        trace.note(work.input, current_context().attempt)
        if len(trace.notes(work.input)) < 4:
            raise RetryLater(after=0.01)


class Hang(Worker):
    timeout = 0.2
    retry = Retry(attempts=1)

    def process(self, work):
        time.sleep(600)


class Nap(Worker):
    async def process(self, work):
        await asyncio.sleep(0.001)
        return current_context().idempotency_key


class Count(Worker[int, int]):
    def process(self, work):
        yield from range(work.input)


class Post(Worker):
    """Takes [account, number]. A negative number fails after its write."""

    atomic = True

    def process(self, work):
        account, number = work.input
        Entry.objects.create(account=account, number=number)
        if number == -1:
            raise ValueError("negative")
        return WorkResult(error="negative") if number < 0 else number


class Resumable(Worker):
    retry = Retry(attempts=3, delay=0, on=Exception)

    def process(self, work):
        ctx = current_context()
        trace.note(work.input, [ctx.last_checkpoint, ctx.idempotency_key])
        ctx.checkpoint((ctx.last_checkpoint or 0) + 10)
        ctx.progress(ctx.attempt, 3, "going")
        if not trace.is_open(work.input):
            raise ValueError("again")


class Cooperative(Worker):
    def process(self, work):
        trace.note(work.input, "started")
        while not current_context().cancelled:
            time.sleep(0.005)
        trace.note(work.input, "stopped")


class OneAtATime(Worker):
    """Takes [topic, seconds]."""

    limit = Limit(lambda input: input[0], concurrency=1)

    def process(self, work):
        with trace.span(work.input[0]):
            time.sleep(work.input[1])


class Metered(Worker):
    limit = Limit(lambda topic: topic, rate="20/s")

    def process(self, work):
        trace.note(work.input, time.monotonic())


class Hourly(Worker):
    limit = Limit(lambda topic: topic, rate="1/h")

    def process(self, work):
        return work.input


class Guarded(Worker):
    """Fails until the topic's gate is open."""

    limit = Limit(lambda topic: topic, concurrency=1, breaker=Breaker(failures=3, cooldown=0.5))
    retry = Retry(attempts=1)

    def process(self, work):
        trace.note(work.input, time.monotonic())
        if not trace.is_open(work.input):
            raise ConnectionError("down")


class Hasty(Worker):
    """Takes [topic, whether it fails]. Only its breaker holds it back."""

    limit = Limit(lambda input: input[0], breaker=Breaker(failures=3, cooldown=600))
    retry = Retry(attempts=1)

    def process(self, work):
        if work.input[1]:
            raise ConnectionError("down")


class Stamp(Worker):
    """Takes [topic, seconds]."""

    def process(self, work):
        trace.note(work.input[0], time.monotonic())
        time.sleep(work.input[1])
