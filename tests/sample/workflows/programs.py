"""Jobs that are long-lived programs: steps, sleeps, events and child runs."""

import os
import signal
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal
from typing import Any

from fractor_django import (
    BusinessError,
    EventTimeout,
    Retry,
    StepFailed,
    Workflow,
    current_context,
    job,
    worker,
)
from tests.sample import trace
from tests.sample.models import Entry

DAY = timedelta(days=1)


@dataclass(frozen=True)
class Answer:
    ok: bool
    amount: Decimal = Decimal(0)


def noted(topic: str, word: str) -> str:
    trace.note(topic, word)
    return word


def book(topic: str, number: int) -> Entry:
    return Entry.objects.create(account=topic, number=number)


def die_once(topic: str) -> None:
    if not trace.is_open(topic):
        trace.open_gate(topic)
        os.kill(os.getpid(), signal.SIGKILL)


class Greeting(Workflow):
    """It fails while `topic` has a gate to wait for and that is shut."""

    topic: str
    word: str = "hello"
    fails: bool = False

    @job
    def prepare(self, ctx) -> str:
        return noted(self.topic, f"prepare {self.word}")

    @job(needs=prepare)
    def send(self, ctx) -> str:
        if self.fails and not trace.is_open(self.topic):
            raise BusinessError("No such address.", code="address")
        return noted(self.topic, self.word)


@worker
def onboarding(topic: str, timeout: float | None = None) -> str:
    ctx = current_context()
    entry = ctx.step("open", book, topic, 1, atomic=True)
    ctx.sleep(DAY)
    try:
        answer = ctx.wait_for("approval", Answer, timeout=timeout)
    except EventTimeout:
        return ctx.step("close", noted, topic, "closed")
    return ctx.run_child("welcome", Greeting(topic=topic, word=f"{answer.amount} {entry.number}"))[
        "send"
    ]


@worker
def listener(topic: str, count: int = 1, timeout: float | None = None) -> list[int | None]:
    ctx, heard = current_context(), []
    for _ in range(count):
        try:
            heard.append(ctx.wait_for("number", int, timeout))
        except EventTimeout:
            heard.append(None)
    return heard


@worker
def parent_of(topic: str, words: list[str], failing: str = "", catches: bool = False) -> list[str]:
    children = [Greeting(topic=topic, word=word, fails=word == failing) for word in words]
    try:
        return [each["send"] for each in current_context().run_child("greet", children)]
    except StepFailed as error:
        if not catches:
            raise
        return [error.result.error_code]


class Countdown(Workflow):
    left: int

    @job
    def count(self, ctx) -> int:
        return self.left and 1 + ctx.run_child("rest", Countdown(left=self.left - 1))["count"]


class Ballot(Workflow):
    voters: int

    @job(each=lambda ctx: range(ctx.arguments.voters))
    def vote(self, ctx) -> int:
        return ctx.wait_for("vote", int)


@worker
def slow_to_suspend(topic: str) -> int:
    """It stands at the gate after its wait is recorded, and before its supervisor knows of it."""
    try:
        return current_context().wait_for("number", int)
    finally:
        trace.note(topic)
        trace.pass_gate(topic)


class SlowToSuspend(Workflow):
    topic: str

    listen = job(slow_to_suspend, input=lambda ctx: ctx.arguments.topic)


@worker
def impatient(timeout: float) -> list[int]:
    """What it hears up to the number 0. It waits again after each timeout."""
    ctx, heard = current_context(), []
    while 0 not in heard:
        with suppress(EventTimeout):
            heard.append(ctx.wait_for("number", int, timeout))
    return heard


@worker
def killed_in_a_step(topic: str, atomic: bool) -> str:
    def effect() -> str:
        book(topic, 2)
        trace.note(topic, key := ctx.idempotency_key)
        die_once(topic)
        return key

    ctx = current_context()
    ctx.step("before", book, topic, 1)
    return ctx.step("effect", effect, atomic=atomic)


def gated(topic: str) -> int:
    """Each process has a gate of its own."""
    trace.note(topic, os.getpid())
    trace.pass_gate(f"{topic}.{os.getpid()}")
    return os.getpid()


@worker
def held_in_a_step(topic: str) -> int:
    ctx = current_context()
    try:
        pid = ctx.step("held", gated, topic)
        ctx.step("after", book, topic, pid)
        return pid
    finally:
        trace.note(f"{topic}.left", os.getpid())


class Sleeper(Workflow):
    """A process with `DEPLOYED` in its environment has the next version of it."""

    topic: str

    @job
    def before(self, ctx) -> str:
        return "before"

    @job(needs=before)
    def rest(self, ctx) -> list[str]:
        words = [ctx.output[self.before]]
        if "DEPLOYED" in os.environ:
            words.append(ctx.step("added", noted, self.topic, "added"))
        words.append(ctx.step("first", noted, self.topic, "first"))
        words.append(ctx.run_child("greet", Greeting(topic=self.topic))["send"])
        ctx.sleep(DAY)
        return [*words, ctx.wait_for("word", str)]


class Script(Workflow):
    """Follows `lines`, each a list that starts with what to do, and gives what each gave."""

    account: str
    lines: list[Any]

    @job(retry=Retry(attempts=2, delay=DAY))
    def follow(self, ctx) -> list[Any]:
        return follow(self.account, self.lines)


@worker(retry=Retry(attempts=2, delay=DAY))
def follow(account: str, lines: list[Any]) -> list[Any]:
    ctx, said = current_context(), []

    def booked(number: int, failures: int) -> int:
        book(account, number)
        # A crash counts in `ctx.attempt`, and must not change how the step ends.
        if ctx.attempt - ctx.claim.crashes <= failures:
            raise ConnectionError
        return number

    for what, name, *rest in lines:
        try:
            match what:
                case "atomic":
                    said.append(ctx.step(name, booked, *rest, atomic=True))
                case "plain":
                    said.append(ctx.step(name, len, said, returns=int))
                case "sleep":
                    said.append(ctx.sleep(DAY))
                case "wait":
                    said.append(ctx.wait_for(name, int))
                case "timeout":
                    ctx.wait_for("never", timeout=DAY)
                case "children":
                    scripts = [Script(account=account, lines=each) for each in rest]
                    said.append([each["follow"] for each in ctx.run_child(name, scripts)])
        except (StepFailed, EventTimeout) as error:
            said.append(type(error).__name__)
    return said


@worker(timeout=1, retry=Retry(attempts=2, delay=0))
def hangs_once(topic: str) -> str:
    """It sleeps for longer than its timeout, and then its step hangs once."""

    def hang() -> str:
        if not trace.notes(topic):
            trace.note(topic)
            trace.pass_gate(topic)
        return "done"

    current_context().sleep(1.1)
    try:
        return current_context().step("hang", hang, retry=Retry(attempts=1))
    except Exception:
        return "caught"
