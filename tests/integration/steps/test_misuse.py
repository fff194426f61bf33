"""Calls that cannot do what their writer meant fail the job, and name the fix."""

import asyncio

import pytest

from fractor_django import Retry, current_context
from fractor_django.testing import drain
from tests.sample.workflows.programs import DAY

CALLS = {
    "astep('charge')": lambda ctx: ctx.astep("charge", str),
    "asleep(...)": lambda ctx: ctx.asleep(DAY),
    "await_for('approval')": lambda ctx: ctx.await_for("approval"),
    "arun_child('none')": lambda ctx: ctx.arun_child("none", []),
}


def finished(item):
    drain(skip_waits=True)
    return item.wait(0)


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("use", ["dropped", "tested", "kept"])
def test_a_call_with_no_await_fails_the_job(define, call, use):
    shipped = []

    @define
    async def program() -> None:
        ctx = current_context()
        if use == "dropped":
            CALLS[call](ctx)
        elif use == "kept":
            _answer = CALLS[call](ctx)
            return
        elif not CALLS[call](ctx):
            return
        await ctx.astep("ship", shipped.append, 1)

    result = finished(program.enqueue())
    assert (result.error_class, shipped) == ("ContextError", [])
    assert f"did not await ctx.{call}" in result.error_message


def test_calls_may_be_awaited_later_or_be_left_by_an_error(define):
    @define(retry=Retry(attempts=2))
    async def program() -> list[str]:
        ctx = current_context()
        later = [ctx.astep("a", str, number) for number in range(2)]
        if ctx.attempt == 1:
            raise ConnectionError
        asyncio.create_task(ctx.astep("never", str)).cancel()
        await ctx.asleep(DAY)
        return [await each for each in later]

    assert finished(program.enqueue()).result == ["0", "1"]


async def first_of(calls):
    await asyncio.wait(map(asyncio.create_task, calls), return_when=asyncio.FIRST_COMPLETED)


async def as_they_come(calls):
    await next(asyncio.as_completed(calls))


@pytest.mark.parametrize("race", [first_of, as_they_come])
@pytest.mark.parametrize("rival", ["asleep(...)", "await_for('approval')"])
def test_a_race_of_waits_is_refused(define, race, rival):
    @define
    async def program() -> None:
        ctx = current_context()
        await race([ctx.await_for("refusal"), CALLS[rival](ctx)])

    item = program.enqueue()
    result = finished(item)
    assert (result.error_class, item.steps.count()) == ("ContextError", 0)
    assert "give await_for a timeout=" in result.error_message


@pytest.mark.parametrize("join", [lambda tasks: asyncio.gather(*tasks), asyncio.wait])
def test_waiting_for_all_of_several_events_works_in_any_order(define, join):
    @define
    async def program() -> list[int]:
        tasks = [asyncio.create_task(current_context().await_for(name)) for name in "ab"]
        await join(tasks)
        return [task.result() for task in tasks]

    item = program.enqueue()
    for name, value in (("b", 2), ("a", 1)):
        drain()
        item.send(name, value)
    assert finished(item).result == [1, 2]


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda ctx: ctx.wait_for("x", 5), "ctx.wait_for('x', timeout=5)"),
        (lambda ctx: ctx.wait_for("x", DAY), "timeout=datetime.timedelta(days=1)"),
        (lambda ctx: ctx.step(abs, 1), 'name is missing. It comes first: ctx.step("abs", abs'),
        (lambda ctx: ctx.step(abs), "name is missing"),
        (lambda ctx: ctx.step("a"), "has no function"),
    ],
)
def test_an_argument_in_the_wrong_place_is_named(define, call, fix):
    @define
    def program() -> None:
        call(current_context())

    assert fix in finished(program.enqueue()).error_message


@pytest.mark.parametrize("timeout", [None, DAY])
def test_run_now_has_a_waiting_job_pick_up_a_renamed_event(define, timeout):
    names = ["old"]

    @define
    def program() -> int:
        return current_context().wait_for(names[-1], timeout=timeout)

    item = program.enqueue()
    drain()
    due_at = item.waiting_step.due_at
    assert item.run_now() and drain() == 1
    assert (item.waiting_for, item.waiting_step.due_at) == ("event 'old'", due_at)
    names.append("new")
    item.send("new", 1)
    assert item.run_now() and finished(item).result == 1
