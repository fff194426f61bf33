"""Jobs that are long-lived programs: steps, sleeps, events and child runs."""

import os
import signal
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

from fractor_django import (
    BusinessError,
    EventTimeout,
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
