"""Runs one attempt, for both supervisors."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextlib import aclosing, closing
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, Protocol

from fractor_django.core.exceptions import JobTimeout, ProcessCrashed
from fractor_django.core.result import WorkResult

from .deadline import Deadline
from .event_loop import SlotLoop, unmark

_UNFINISHED = frozenset({CoroutineType, GeneratorType, AsyncGeneratorType})
_CODES: dict[type, str] = {JobTimeout: "timeout", ProcessCrashed: "crashed"}
_running_loop = asyncio._get_running_loop


class Sink(Protocol):
    """Takes what a generator yields."""

    def append(self, value: Any, /) -> None: ...


class Attempts:
    """The caller of one worker's functions in one slot, be they plain, async or generators."""

    def __init__(self, loop: SlotLoop, deadline: Deadline) -> None:
        self._loop, self._deadline = loop, deadline
        # A loop that this worker has left marked as running, and that is marked again for it.
        self._own_loop: asyncio.AbstractEventLoop | None = None

    def run(self, function: Callable[[Any], Any], argument: Any, sink: Sink | None = None) -> Any:
        """Return the function's value, or a `WorkResult` if and only if the attempt failed.

        A generator's value is `sink`, or else a new list, with what it yielded, unless it
        returns an error.
        """
        try:
            if self._deadline.at is None:
                value = self.call(function, argument, sink)
            else:
                value = self._deadline.call(self.call, function, argument, sink)
        except BaseException as error:
            return raised(error)
        if isinstance(value, WorkResult) and value.error is None:
            return value.result
        return value

    def call(self, function: Callable[[Any], Any], argument: Any, sink: Sink | None = None) -> Any:
        """Return the function's value once it is awaited or exhausted, or raise what it raises."""
        if self._own_loop and not self._own_loop.is_closed():
            asyncio._set_running_loop(self._own_loop)
        try:
            value = function(argument)
            if type(value) in _UNFINISHED:
                return self._finish(value, [] if sink is None else sink)
            return value
        finally:
            if loop := _running_loop():
                self._own_loop = None if unmark(loop) else loop

    def _finish(self, value: Any, sink: Sink) -> Any:
        if isinstance(value, CoroutineType):
            value = self._await(value)
        if isinstance(value, AsyncGeneratorType):
            self._await(_drain(value, sink))
        elif isinstance(value, GeneratorType):
            with closing(value):
                returned = _exhaust(value, sink)
            if isinstance(returned, WorkResult) and returned.error is not None:
                return returned
        else:
            return value
        return sink

    def _await(self, awaitable: Awaitable[Any]) -> Any:
        self._deadline.stop_interrupting()
        return self._loop.run(awaitable, self._deadline.at)


def raised(error: BaseException) -> WorkResult[Any]:
    """The result of an attempt that ended in `error`."""
    if isinstance(error, SystemExit):
        result: WorkResult[Any] = WorkResult(error=error, error_category="system")
        result.error_message = f"The job called sys.exit({error.code!r})."
    else:
        result = WorkResult(error=error, error_code=_CODES.get(type(error)))
    result.raised = True
    return result


def _exhaust(values: Generator[Any, None, Any], sink: Sink) -> Any:
    """Give what the generator returns, which a `for` loop would drop."""
    while True:
        try:
            value = next(values)
        except StopIteration as end:
            return end.value
        sink.append(value)


async def _drain(values: AsyncGenerator[Any, Any], sink: Sink) -> None:
    """In one task, so that context variables and `asyncio.timeout` last across a `yield`."""
    async with aclosing(values):
        async for value in values:
            sink.append(value)
