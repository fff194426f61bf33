"""Steps under `drain()`: results, attempts, replays, and where they are refused."""

import asyncio
from contextlib import suppress
from decimal import Decimal
from functools import partial

import pytest
from django.db import transaction

from fractor_django import (
    BusinessError,
    Context,
    ContextError,
    Retry,
    RetryLater,
    StepFailed,
    Workflow,
    WorkResult,
    current_context,
    job,
)
from fractor_django.engine.executor.steps import journal
from fractor_django.models import DeadLetter, Step
from fractor_django.store.backends.database import Database
from fractor_django.store.steps import records
from fractor_django.testing import drain
from tests.sample.models import Entry
from tests.sample.workflows.programs import DAY, Answer, book

TWICE = Retry(attempts=2, delay=DAY)


def step(*given, **options):
    return current_context().step(*given, **options)


def sleep():
    current_context().sleep(DAY)


def finished(item):
    drain(skip_waits=True)
    return item.wait(0)


def refuse():
    raise BusinessError("No.", code="declined", context={"left": 3})


def answer(amount) -> "Answer":
    return Answer(True, Decimal(amount))


class Asker:
    def __call__(self) -> Answer:
        return answer(3)

    def ask(self, amount: "Unknown") -> WorkResult[Answer]:  # noqa: F821
        return WorkResult(answer(amount))


def test_a_result_has_its_type_and_is_the_same_on_each_pass(define):
    passes = []

    @define
    def program() -> None:
        passes.append([step("a", answer, 1), step("a", partial(answer, 2)), step("a", Asker())])
        passes[-1] += [step("a", Asker().ask, amount=4), step("a", Answer, True, Decimal(5))]
        passes[-1] += [step("a", lambda: answer(6), returns=Answer), step("big", "x".zfill, 20_000)]
        sleep()

    assert finished(program.enqueue()).success
    assert passes == [[*map(answer, range(1, 7)), "x".zfill(20_000)]] * 2


def test_a_result_that_cannot_be_stored_is_no_failure_to_catch(define):
    @define
    def program() -> None:
        with suppress(Exception):
            step("a", lambda: answer(1))

    result = finished(program.enqueue())
    assert result.error_code == "unstorable_result"
    assert "pass returns=" in result.error_message


def test_each_step_has_its_own_attempts_and_key(define):
    calls = []

    def flaky(failures) -> None:
        ctx = current_context()
        calls.append((ctx.attempt, ctx.idempotency_key))
        if ctx.attempt <= failures:
            raise ConnectionError

    @define(retry=TWICE)
    def program() -> str:
        step("a", flaky, 1)
        step("a", flaky, 1)
        step("b", flaky, 2, retry=Retry(attempts=3))
        return current_context().idempotency_key

    item = program.enqueue()
    keys = {finished(item).result, *(key for _, key in calls)}
    attempts = [attempt for attempt, _ in calls]
    assert (attempts, len(keys), item.failed_attempts) == ([1, 2, 1, 2, 1, 2, 3], 4, 0)
    assert [failure.attempt for failure in item.failures] == [1, 1, 1, 2]
    assert item.failures[0].verdict.startswith("Step 'a': Attempt 2 follows")


def test_a_replay_tries_only_the_step_that_the_job_died_of(define):
    calls, caught = [], []

    def deliver(address) -> str:
        calls.append(address)
        if address == "nowhere":
            raise ConnectionError("No such street.")
        return address

    @define(retry=TWICE)
    def program(address: str) -> str:
        step("charge", calls.append, "charge")
        try:
            step("coupon", lambda: calls.append("coupon") or refuse())
        except StepFailed as error:
            caught.append((error.name, error.result.error_info))
        return step("deliver", deliver, address)

    item = program.enqueue("nowhere")
    result = finished(item)
    assert (result.error_category, result.error_class) == ("network", "ConnectionError")
    assert "in deliver" in result.traceback
    assert "deliver" in item.last_failure.place
    DeadLetter.objects.get().replay(input={"address": "home"})
    assert finished(item).result == "home"
    assert calls == ["charge", "coupon", "nowhere", "nowhere", "home"]
    assert caught == [caught[0]] * 3
    assert caught[0][1]["error_context"] == {"left": 3}
    assert item.steps[1].error.error_code == "declined"


def test_rerun_from_drops_the_records_and_a_fallback_has_its_own(define):
    calls = []

    @define
    def spare(_: None) -> None:
        step("a", calls.append, "spare")

    @define
    def main(_: None) -> None:
        step("a", calls.append, "main")
        step("b", refuse)

    @define
    class Flow(Workflow):
        only = job(main, input=lambda ctx: None, fallback=spare)

    run = Flow().enqueue()
    drain()
    run.rerun_from("only")
    drain()
    assert (calls, Step.objects.count()) == (["main", "spare"] * 2, 3)


def test_an_atomic_step_that_fails_leaves_no_writes_and_runs_no_callbacks(define):
    called = []

    def write() -> None:
        attempt = current_context().attempt
        book("a", attempt)
        transaction.on_commit(partial(called.append, attempt))
        if attempt == 1:
            Entry.objects.create(account="a", number=None)

    @define(retry=TWICE)
    def program() -> None:
        step("write", write, atomic=True)
        with suppress(StepFailed):
            step("plain", lambda: Entry.objects.create(account="a", number=None))

    assert finished(program.enqueue()).success
    assert ([entry.number for entry in Entry.objects.all()], called) == ([2], [2])


def test_a_job_cannot_swallow_a_suspension_or_record_during_one(define):
    calls = []

    def later() -> None:
        calls.append("later")
        if calls.count("later") == 1:
            raise RetryLater(DAY)

    @define(retry=Retry(attempts=1))
    def program() -> str:
        with suppress(BaseException):
            try:
                sleep()
                calls.append("woke")
            finally:
                step("clean up", calls.append, "clean up")
        with suppress(BaseException):
            step("later", later)
        return "done"

    item = program.enqueue()
    drain()
    assert (calls, item.steps.count()) == ([], 1)
    assert finished(item).result == "done"
    assert calls == ["woke", "clean up", "later", "woke", "later"]


def in_transaction(call):
    with transaction.atomic():
        call()


async def on_loop(call):
    call()


CALLS = {
    "step": lambda: step("inner", str),
    "sleep": sleep,
    "wait_for": lambda: current_context().wait_for("x"),
    "run_child": lambda: current_context().run_child("x", []),
}


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize(
    ("place", "options", "words"),
    [
        (lambda call: call(), {"atomic": True}, "Take atomic=True off"),
        (in_transaction, {}, "outside the transaction"),
        (lambda call: step("outer", call), {}, "between steps"),
        (lambda call: asyncio.run(on_loop(call)), {}, "await ctx.a"),
    ],
)
def test_a_call_in_the_wrong_place_names_the_fix(define, call, place, options, words):
    @define(**options)
    def program() -> None:
        place(CALLS[call])

    result = finished(program.enqueue())
    assert result.error_class == "ContextError"
    assert f"ctx.{call} in" in result.error_message
    assert words in result.error_message


def test_in_memory_a_step_just_calls_and_a_wait_is_refused():
    ctx = Context()
    assert ctx.step("a", answer, 1, atomic=True) == asyncio.run(ctx.astep("a", answer, 1))
    for call in (ctx.sleep, ctx.wait_for, partial(ctx.run_child, "a")):
        with pytest.raises(ContextError, match="Enqueue it"):
            call(1)


def test_an_async_job_lets_the_steps_beside_a_suspension_finish(define):
    calls = []

    async def fetch(number) -> int:
        calls.append(number)
        await asyncio.sleep(0.02)
        return number

    @define
    async def program() -> list[int]:
        ctx = current_context()
        fetches = [ctx.astep("fetch", fetch, number) for number in (1, 2)]
        *numbers, _ = await asyncio.gather(*fetches, ctx.asleep(DAY))
        entry = await ctx.astep("book", book, "a", 3, atomic=True)
        async with asyncio.TaskGroup() as group:
            heard = group.create_task(ctx.await_for("number", int))
        assert await ctx.arun_child("none", []) == []
        return [*numbers, entry.number, heard.result()]

    item = program.enqueue()
    drain(skip_waits=True, raise_errors=True)
    item.send("number", 4)
    assert (finished(item).result, calls, Entry.objects.count()) == ([1, 2, 3, 4], [1, 2], 1)


def test_a_step_is_one_statement_and_a_pass_reads_a_page_with_one(define, monkeypatch):
    statements, run = [], Database._run
    monkeypatch.setattr(records, "PAGE", 20)
    monkeypatch.setattr(journal, "TRUSTED_SECONDS", 3600)
    monkeypatch.setattr(Database, "_run", lambda *given: statements.append(1) or run(*given))
    costs = []

    @define
    def program() -> None:
        statements.clear()
        assert [step("a", abs, -number) for number in range(50)] == list(range(50))
        costs.append(len(statements))
        sleep()

    assert finished(program.enqueue()).success
    assert costs == [50, 3]


def test_an_endless_loop_fails_at_the_bound_whatever_it_catches(define, monkeypatch):
    monkeypatch.setattr(journal, "MOST_RECORDS", 5)
    calls = []

    @define
    def program() -> None:
        while True:
            with suppress(Exception):
                step("a", calls.append, 1)

    item = program.enqueue()
    assert "into child runs" in finished(item).error_message
    assert item.steps.count() == len(calls) == 5
