"""The methods of a durable `ctx` that record: steps, sleeps, events and child runs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from functools import partial
from threading import Lock
from typing import TYPE_CHECKING, Any, cast

from asgiref.sync import sync_to_async

from fractor_django.core.context import INFERRED, Context
from fractor_django.core.options import Duration
from fractor_django.core.policies.retry import Retry
from fractor_django.core.serialization.codec import Codec, codec_for
from fractor_django.core.steps import StepKind, Suspension

from . import calling, children, waiting
from .awaiting import must_be_awaited, refuse_race
from .journal import Journal, RunningStep, running_step
from .results import result_codec

if TYPE_CHECKING:
    from fractor_django.engine.executor.context import JobContext

_opening = Lock()


class RecordingContext(Context):
    """The part of `JobContext` that records. A job that uses none of it has no journal."""

    journal: Journal | None = None
    #: By alias: how many of a connection's open `atomic` blocks are those of a test.
    test_blocks: Mapping[str, int] = {}

    def step(
        self,
        name: str,
        function: Callable[..., Any] = INFERRED,
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> Any:
        journal, codec = self.journal or self._open(), _codec(name, function, retry, returns)
        key = journal.enter("step", StepKind.STEP, name)
        return calling.step(journal, key, partial(function, *args, **kwargs), codec, retry, atomic)

    @must_be_awaited
    async def astep(
        self,
        name: str,
        function: Callable[..., Any] = INFERRED,
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> Any:
        journal, codec = self._open(), _codec(name, function, retry, returns)
        async with _beside_others(journal):
            key = journal.enter("astep", StepKind.STEP, name)
            call = partial(function, *args, **kwargs)
            return await calling.astep(journal, key, call, codec, retry, atomic)

    def sleep(self, duration: Duration | datetime, name: str = "sleep") -> None:
        self._sleep("sleep", duration, name)()

    @must_be_awaited
    async def asleep(self, duration: Duration | datetime, name: str = "sleep") -> None:
        await self._off_loop(self._sleep, "asleep", duration, name)

    def wait_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any:
        return self._wait_for("wait_for", name, type, timeout)()

    @must_be_awaited
    async def await_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any:
        return await self._off_loop(self._wait_for, "await_for", name, type, timeout)

    def run_child(self, name: str, workflow: Any) -> Any:
        return self._run_child("run_child", name, workflow)()

    @must_be_awaited
    async def arun_child(self, name: str, workflow: Any) -> Any:
        return await self._off_loop(self._run_child, "arun_child", name, workflow)

    @property
    def _running_step(self) -> RunningStep | None:
        step = running_step.get()
        return step if step and step.journal is self.journal else None

    # These three count the call at once, so that calls are numbered in the order of the job's code.
    def _sleep(self, call: str, duration: Duration | datetime, name: str) -> Callable[[], None]:
        journal, end = self._open(), waiting.checked_end(duration, "The length of a sleep")
        return partial(waiting.sleep, journal, journal.enter(call, StepKind.SLEEP, name), end)

    def _wait_for(
        self, call: str, name: str, type: Any, timeout: Duration | datetime | None
    ) -> Callable[[], Any]:
        if isinstance(type, int | float | timedelta | datetime):
            raise TypeError(
                f"The second argument of ctx.{call} is the event's type. For a time limit, write "
                f"ctx.{call}({name!r}, timeout={type!r})."
            )
        journal, codec = self._open(), codec_for(type)
        end = None if timeout is None else waiting.checked_end(timeout, "timeout")
        key = journal.enter(call, StepKind.EVENT, name)
        return partial(waiting.wait_for, journal, key, codec, end)

    def _run_child(self, call: str, name: str, workflow: Any) -> Callable[[], Any]:
        journal = self._open()
        key = journal.enter(call, StepKind.CHILD, name)
        return partial(children.run_child, journal, key, workflow)

    async def _off_loop(
        self, enter: Callable[..., Callable[[], Any]], call: str, *args: Any
    ) -> Any:
        journal = self._open()

        def unless_ended() -> Any:
            # Calls that were gathered queue for the sync thread, and an item waits for one thing.
            if journal.ending:
                raise Suspension
            return wait()

        async with _beside_others(journal):
            wait = enter(call, *args)
            # An eager task starts before anything awaits it.
            await asyncio.sleep(0)
            refuse_race(journal, call)
            return await sync_to_async(unless_ended)()

    def _open(self) -> Journal:
        with _opening:
            self.journal = self.journal or Journal(cast("JobContext", self))
        return self.journal


def _codec(name: object, function: Callable[..., Any], retry: object, returns: Any) -> Codec:
    if callable(name):
        own = getattr(name, "__name__", "function")
        raise TypeError(
            f'A step\'s name is missing. It comes first: ctx.step("{own}", {own}, ...).'
        )
    if function is INFERRED:
        raise TypeError(f"Step {name!r} has no function: write ctx.step(name, function, ...).")
    if retry is not None and not isinstance(retry, Retry):
        raise TypeError(f"retry must be a Retry(...), not {retry!r}.")
    return result_codec(function) if returns is INFERRED else codec_for(returns)


@asynccontextmanager
async def _beside_others(journal: Journal) -> AsyncIterator[None]:
    """A suspension waits for the steps that are under way, or they would be cancelled half done."""
    done = asyncio.get_running_loop().create_future()
    journal.busy.add(done)
    try:
        try:
            yield
        finally:
            journal.busy.remove(done)
            done.set_result(None)
    except Suspension:
        if journal.busy:
            await asyncio.wait(journal.busy)
        raise
