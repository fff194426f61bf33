"""Work that stops in each state. It goes on once the gate `upgraded` of its site is open."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal

from django.db import connection

import fractor_django
from fractor_django import (
    BusinessError,
    Cron,
    Limit,
    Retry,
    Worker,
    Workflow,
    current_context,
    job,
)
from tests.sample import trace

UPGRADED = f"{os.environ.get('TOPIC')} upgraded"
VERSION = "new" if hasattr(fractor_django, "worker") else "old"


def book(line):
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO ledger (line) VALUES (%s)", [line])


def wait_for_upgrade(name):
    trace.note(f"{UPGRADED} {name}")
    trace.pass_gate(UPGRADED)


def fail_before_upgrade():
    if not trace.is_open(UPGRADED):
        raise BusinessError("Not yet.", code="early")


@dataclass
class Bill:
    day: date
    amount: Decimal


class Double(Worker[Bill, Bill]):
    def process(self, work):
        return Bill(work.input.day, work.input.amount * 2)


class Version(Worker):
    def process(self, work):
        return VERSION


class Resumable(Worker):
    def process(self, work):
        ctx = current_context()
        if ctx.last_checkpoint:
            return [ctx.last_checkpoint, VERSION]
        ctx.checkpoint(VERSION)
        wait_for_upgrade("resumable")


class Limited(Worker):
    limit = Limit("one", concurrency=1)

    def process(self, work):
        wait_for_upgrade("limited")
        return VERSION


class Rated(Version):
    limit = Limit(lambda tenant: f"rate of {tenant}", rate="1/d")


class Refused(Worker):
    def process(self, work):
        fail_before_upgrade()


class Retried(Refused):
    retry = Retry(attempts=2, delay=3000, on=BusinessError)


class Nightly(Version):
    schedules = [Cron("0 3 1 1 *", input="paused"), Cron("0 4 1 1 *", input="due")]


class Numbers(Worker[int, Iterator[int]]):
    def process(self, work):
        yield from range(work.input)


class Import(Workflow):
    """Its serial map stops half way, with the later elements blocked or still in their pages."""

    size: int
    numbers = job(Numbers, input=lambda ctx: ctx.arguments.size)

    @job(each=numbers, parallel=False)
    def read(self, ctx) -> int:
        if ctx.each_value == 5:
            wait_for_upgrade("import")
        return ctx.each_value

    @job(each=read, atomic=True)
    def load(self, ctx) -> int:
        book(f"row {ctx.each_value}")
        return ctx.each_value

    @job(needs=load)
    def total(self, ctx) -> int:
        return sum(ctx.output["load"])

    def on_success(self, run):
        book("imported")


class Wide(Workflow):
    """Its map is on a queue that is paused, and is wider than a map's window."""

    @job(each=lambda ctx: range(2500))
    def square(self, ctx) -> int:
        return ctx.each_value**2

    @job(each=square, queue="paused")
    def halve(self, ctx) -> int:
        return ctx.each_value // 2

    @job(needs=halve)
    def total(self, ctx) -> int:
        return sum(ctx.output["halve"])


class Child(Workflow):
    word: str

    @job(atomic=True)
    def begin(self, ctx) -> None:
        book(f"child {self.word}")

    @job(needs=begin)
    def say(self, ctx) -> str:
        if self.word == "fails":
            fail_before_upgrade()
        if self.word == "waits":
            wait_for_upgrade("child")
        return self.word


class Parent(Workflow):
    words: list[str]
    children = job(
        Child, each=lambda ctx: [Child(word=word) for word in ctx.arguments.words], concurrency=1
    )

    @job(needs=children)
    def join(self, ctx) -> list[str]:
        return [each["say"] for each in ctx.output["children"]]


class Tolerant(Workflow):
    @job(each=lambda ctx: range(3), tolerate=True)
    def check(self, ctx) -> int:
        if ctx.each_value == 1:
            fail_before_upgrade()
        return ctx.each_value
