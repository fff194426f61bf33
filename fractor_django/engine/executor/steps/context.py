"""The methods of a durable `ctx` that record: steps, sleeps, events and child runs."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from datetime import datetime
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
        function: Callable[..., Any],
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> Any:
        journal, codec = self.journal or self._open(), _codec(function, retry, returns)
        key = journal.enter("step", StepKind.STEP, name)
        return calling.step(journal, key, partial(function, *args, **kwargs), codec, retry, atomic)

    async def astep(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retry: Retry | None = None,
        atomic: bool = False,
        returns: Any = INFERRED,
        **kwargs: Any,
    ) -> Any:
        journal, codec = self._open(), _codec(function, retry, returns)
        async with _beside_others(journal):
            key = journal.enter("astep", StepKind.STEP, name)
            call = partial(function, *args, **kwargs)
            return await calling.astep(journal, key, call, codec, retry, atomic)

    def sleep(self, duration: Duration | datetime, name: str = "sleep") -> None:
        self._sleep("sleep", duration, name)()

    async def asleep(self, duration: Duration | datetime, name: str = "sleep") -> None:
        await self._off_loop(partial(self._sleep, "asleep", duration, name))

    def wait_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any:
        return self._wait_for("wait_for", name, type, timeout)()

    async def await_for(
        self, name: str, type: Any = Any, timeout: Duration | datetime | None = None
    ) -> Any:
        return await self._off_loop(partial(self._wait_for, "await_for", name, type, timeout))

    def run_child(self, name: str, workflow: Any) -> Any:
        return self._run_child("run_child", name, workflow)()

    async def arun_child(self, name: str, workflow: Any) -> Any:
        return await self._off_loop(partial(self._run_child, "arun_child", name, workflow))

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
        journal, codec = self._open(), codec_for(type)
        end = None if timeout is None else waiting.checked_end(timeout, "timeout")
        key = journal.enter(call, StepKind.EVENT, name)
        return partial(waiting.wait_for, journal, key, codec, end)

    def _run_child(self, call: str, name: str, workflow: Any) -> Callable[[], Any]:
        journal = self._open()
        key = journal.enter(call, StepKind.CHILD, name)
        return partial(children.run_child, journal, key, workflow)

    async def _off_loop(self, enter: Callable[[], Callable[[], Any]]) -> Any:
        journal = self._open()

        def unless_ended() -> Any:
            # Calls that were gathered queue for the sync thread, and an item waits for one thing.
            if journal.ending:
                raise Suspension
            return wait()

        async with _beside_others(journal):
            wait = enter()
            return await sync_to_async(unless_ended)()

    def _open(self) -> Journal:
        with _opening:
            self.journal = self.journal or Journal(cast("JobContext", self))
        return self.journal


def _codec(function: Callable[..., Any], retry: object, returns: Any) -> Codec:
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
